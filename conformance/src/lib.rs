//! Property tests that tell whether a tensor runtime computes the right answer.
//!
//! ```text
//! generate -> backend -> judge -> shrink -> finding -> report
//! ```
//!
//! A [`Property`] generates [`Case`]s. A [`Judge`] puts each to a [`backend`] and sets the results
//! against what the reference allows. A [`campaign`] does so on every core, shrinks each failure
//! to a [`finding`], and ends in a [`report`]. [`diff()`] does the same for a user's own model,
//! and [`conversion`] sets a converted model against its original.
//! [`export`] and [`replay`] keep cases as files, and [`fuzz`] lets a fuzzer choose them.
//!
//! ```
//! use tensorproof_conformance::backend::Spec;
//! use tensorproof_conformance::campaign::{Budget, Campaign};
//!
//! let only = vec!["arithmetic/Add".into()];
//! let campaign = Campaign { only, budget: Budget::Cases(20), ..Campaign::default() };
//! let report = campaign.run(&|limit| Spec::Engine.start(limit))?;
//! assert_eq!((report.total.cases, report.findings.len()), (20, 0));
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

#![cfg_attr(
    not(feature = "engine"),
    allow(dead_code, unused_imports, reason = "some of what is shared serves only `diff`")
)]

pub mod backend;
pub mod campaign;
mod case;
#[cfg(feature = "engine")]
pub mod conversion;
#[cfg(feature = "engine")]
mod diff;
pub mod finding;
#[cfg(feature = "engine")]
pub mod fuzz;
mod generate;
mod judge;
#[cfg(feature = "engine")]
pub mod kernel;
mod probe;
pub mod report;
mod shrink;
mod stored;
mod threads;

pub use case::{Case, Expected, Law, Target, text};
#[cfg(feature = "engine")]
pub use diff::{diff, diff_with_progress};
pub use generate::{Property, Source, case_seed, sample_inputs};
pub use judge::{Deviation, Evidence, Judge, Liberties, Liberty, Terms, Trial, Verdict, compare};
pub use shrink::Shrinker;
#[cfg(feature = "engine")]
pub use stored::{export, replay};
pub use stored::{test_folder, vector};
