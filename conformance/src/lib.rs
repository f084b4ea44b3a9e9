//! Property tests that tell whether a tensor runtime computes the right answer.
//!
//! A [`Property`] generates [`Case`]s. A [`Judge`] puts each to a [`backend`] and sets the results
//! against what the reference allows. A [`campaign`] does so on every core, shrinks each failure
//! to a [`finding`], and ends in a [`report`]. [`diff()`] does the same for a user's own model.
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

pub mod backend;
pub mod campaign;
mod case;
mod diff;
pub mod export;
pub mod finding;
mod forgery;
pub mod fuzz;
mod generate;
mod inputs;
pub mod judge;
mod panics;
mod parallel;
mod property;
pub mod replay;
pub mod report;
mod shrink;
mod source;
mod surgery;
mod terms;
pub mod test_folder;
pub mod text;
pub mod vector;

pub use case::{Case, Law, Target};
pub use diff::diff;
pub use inputs::sample_inputs;
pub use judge::{Evidence, Judge, Trial, Verdict};
pub use property::Property;
pub use source::Source;
pub use terms::Terms;
