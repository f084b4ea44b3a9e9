//! Rearrangements that move no data.

use smallvec::{SmallVec, smallvec};

/// Says which element of the argument each element of the result is. Positions have the type `P`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View<P = usize> {
    /// The argument's index of the result's first element.
    pub start: SmallVec<[P; 4]>,
    /// An axis of the result that has no move is broadcast.
    pub moves: SmallVec<[Move; 4]>,
}

impl<P: Clone + From<usize>> View<P> {
    /// A view from the first element of an argument of `rank` on.
    pub fn new(rank: usize, moves: impl IntoIterator<Item = Move>) -> Self {
        View { start: smallvec![0.into(); rank], moves: moves.into_iter().collect() }
    }

    pub fn identity(rank: usize) -> Self {
        View::new(rank, (0..rank).map(|axis| Move::along(axis, axis)))
    }
}

/// One step along the result's `axis` is `step` steps along the argument's axis `source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Move {
    pub axis: usize,
    pub source: usize,
    pub step: isize,
}

impl Move {
    /// Step for step.
    pub fn along(axis: usize, source: usize) -> Move {
        Move { axis, source, step: 1 }
    }
}
