//! The code that computes each primitive.

pub(crate) mod copy;
