//! Tests a Rust tensor runtime, which is given as a [function](RunModel) from a model's bytes and
//! inputs to its outputs.
//!
//! A [`Suite`] makes each property a test of `cargo test`. For properties and fuzz targets of your
//! own, a [`Case`] comes from the proptest strategy [`Cases`] or from `arbitrary`, and
//! [`Suite::check`] judges it.

mod strategy;
mod suite;

pub use tensorproof_conformance::backend::RunModel;
pub use tensorproof_conformance::{self as conformance, Case, Property, Target};
pub use tensorproof_ir::{self as ir, DType, Tensor, TensorType};

pub use self::strategy::{CaseTree, Cases};
pub use self::suite::Suite;

/// What a [`RunModel`] returns.
pub type Outputs = Result<Vec<Tensor>, Box<dyn std::error::Error>>;
