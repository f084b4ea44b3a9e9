//! Strided copies that may widen their elements. Transposition, concatenation, padding, the packing
//! of weights and the staging of broadcast operands all come down to these.
//!
//! A [`Region`] is cut into pieces that suit the cache. Each becomes a [`Transfer`], a nest of
//! loops whose innermost three are one [`Conversion::copy`].

mod assemble;
mod axis;
mod convert;
mod nest;
mod region;
mod shuffle;
#[cfg(test)]
mod tests;

pub(crate) use self::assemble::Assemble;
pub(crate) use self::axis::{Axis, Conversion};
pub(crate) use self::convert::read_floats;
pub(crate) use self::nest::Transfer;
pub(crate) use self::region::{Fill, Region, Span};
pub(crate) use self::shuffle::transpose;
