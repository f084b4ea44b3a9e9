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

pub(super) use self::assemble::Assemble;
pub(super) use self::axis::{Axis, Conversion};
pub(super) use self::convert::read_floats;
pub(super) use self::nest::Transfer;
pub(super) use self::region::{Fill, Region, Span};
pub(super) use self::shuffle::transpose;
