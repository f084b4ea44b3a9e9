//! The number model: a [`Scalar`] is every value that a legal runtime may hold for one element,
//! and [`Math`] is arithmetic on such sets.
//!
//! The sets are in `interval`, `real`, `integer` and `scalar`. `math` says what one rounding does
//! to a set, and the other modules add the operations.

mod accumulator;
mod arithmetic;
mod convert;
mod dot;
mod elementary;
mod functions;
mod integer;
mod interval;
mod leeway;
mod math;
mod order;
mod real;
mod scalar;

pub(crate) use accumulator::{Origin, is_convolution};
pub(crate) use convert::{Conversion, PowerRounding};
pub(crate) use dot::Row;
pub(crate) use elementary::Elementary;
pub(crate) use integer::Int;
pub(crate) use interval::Interval;
pub use leeway::Leeway;
pub(crate) use math::{Math, Rules};
pub(crate) use order::Extreme;
pub(crate) use scalar::Scalar;
