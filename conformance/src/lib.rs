//! Property tests that tell whether a tensor runtime computes the right answer.

mod case;
mod generate;
mod property;
mod source;

pub use case::{Case, Target};
pub use property::{Law, Property};
pub use source::Source;
