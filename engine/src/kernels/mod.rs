//! The code that computes each primitive.

pub(crate) mod attention;
pub(crate) mod copy;
pub(crate) mod dense;
mod fold;
pub(crate) mod index;
pub(crate) mod lines;
pub(crate) mod map;
pub(crate) mod reduce;
pub(crate) mod rotate;
pub(crate) mod rows;
pub(crate) mod scale;
pub(crate) mod storage;
mod transfer;
