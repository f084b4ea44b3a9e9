//! Counterparts of Graphcore's PopART and PopLibs. Each call here writes a small graph, or rewrites
//! yours, and runs it through the same pipeline as a [`Session`](crate::Session).
//!
//! `docs/graphcore.md` says where they differ from the originals.

pub mod conv;
pub mod encode;
pub mod expr;
pub mod float8;
mod graphs;
mod inference;
pub mod prepare;
pub mod train;
