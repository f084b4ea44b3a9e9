//! Generators: from a stream of choices to a [`Case`](crate::Case).
//!
//! Each [`Property`] has a [`recipe`]. That is a generator of one op from [`ops`], or a graph: what
//! optimisers look for ([`patterns`]), blocks of [`networks`], what reaches fast paths ([`kernels`]), what needs
//! probes ([`long_sums`]), what tests the engine against itself ([`laws`]) or what breaks the rules ([`invalid`]). All of them take their
//! choices from a [`Source`] and write to a [`draft`], and [`runs`] adds further runs to the
//! finished graph.

mod arbitrary;
mod draft;
mod invalid;
mod kernels;
mod laws;
mod long_sums;
mod networks;
mod ops;
mod patterns;
mod property;
mod recipe;
mod runs;
mod sample_inputs;
mod source;

use self::draft::{Draft, Generated};
pub use self::property::{Property, case_seed};
pub(crate) use self::property::{glob, select, sibling_seed};
pub use self::sample_inputs::sample_inputs;
pub use self::source::Source;

/// A generator of a graph.
type Pattern = fn(&Draft) -> Generated;

/// A row in a table of properties: the name, the weight, the oldest opset and the generator.
type Entry = (&'static str, usize, u32, Pattern);
