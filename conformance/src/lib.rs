//! Property tests that tell whether a tensor runtime computes the right answer.

mod case;
mod generate;
mod property;
mod source;
pub mod test_folder;
pub mod vector;

pub use case::{Case, Target};
pub use property::{Law, Property};
pub use source::Source;
