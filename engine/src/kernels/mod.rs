//! The code that computes each primitive.

pub(crate) mod copy;
pub(crate) mod dense;
