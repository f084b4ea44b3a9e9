//! Where a product's sums go, and what is done to them on the way.

use tensorproof_ir::{DType, OpError};

use super::arrange;
use crate::program::Post;
use crate::schedule::{Layout, Placed, Schedule};
use crate::simd::dense::Dense;
use crate::simd::*;

/// The layout of a result, and the steps of its epilogue with their operands, all of one shape.
#[derive(Clone, Debug)]
pub(super) struct Destination {
    pub layout: Layout,
    pub epilogue: Vec<(Post, Placed)>,
}

impl Destination {
    pub(super) fn new(layout: Layout, epilogue: &[Post], operands: &[&Placed]) -> Destination {
        let epilogue = epilogue.iter().copied().zip(operands.iter().copied().cloned()).collect();
        Destination { layout, epilogue }
    }

    /// The result's layout, and then each operand's.
    pub(super) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(self.operands().map(|operand| &operand.layout))
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Placed> {
        self.epilogue.iter().map(|step| &step.1)
    }

    /// The same elements, with every layout changed alike.
    pub(super) fn viewed(&self, view: impl Fn(&Layout) -> Layout) -> Destination {
        let step =
            |(post, operand): &(Post, Placed)| (*post, operand.with_layout(view(&operand.layout)));
        Destination {
            layout: view(&self.layout),
            epilogue: self.epilogue.iter().map(step).collect(),
        }
    }

    /// Copies each operand that a vector cannot read along `axis`.
    pub(super) fn align(&mut self, schedule: &mut Schedule, axis: usize) -> Result<(), OpError> {
        let mut order = self.layout.order();
        order.retain(|other| *other != axis);
        order.push(axis);
        for (_, operand) in &mut self.epilogue {
            if operand.shape()[axis] > 1 && !matches!(operand.layout.strides[axis], 0 | 1) {
                *operand = arrange::in_order(schedule, operand, DType::F32, &order, &order)?;
            }
        }
        Ok(())
    }

    /// The epilogue for vectors that run along the last axis, which must be aligned.
    pub(super) fn terms(&self) -> Vec<Term> {
        let term = |(post, operand): &(Post, Placed)| Term {
            post: *post,
            varies: operand.layout.strides.last() == Some(&1),
            streams: !operand.layout.is_broadcast(),
        };
        self.epilogue.iter().map(term).collect()
    }
}

/// One step of an epilogue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    post: Post,
    /// Whether the operand differs from column to column.
    varies: bool,
    /// Whether each of its elements is read only once, and so is unlikely to be in the cache.
    pub streams: bool,
}

/// The part of an operand that meets one vector of sums.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub row: *const f32,
    pub column: usize,
    pub lanes: usize,
}

impl Term {
    /// # Safety
    /// `spot` must give valid elements for each pair of indices into `sums`.
    #[inline(always)]
    pub(super) unsafe fn apply<S: Dense, const R: usize, const V: usize>(
        self,
        simd: S,
        sums: &mut [[S::f32s; V]; R],
        spot: impl Fn(usize, usize) -> Spot,
    ) {
        macro_rules! each {
            (|$sum:ident, $spot:pat_param| $new:expr) => {
                for (r, row) in sums.iter_mut().enumerate() {
                    for (v, place) in row.iter_mut().enumerate() {
                        let ($sum, $spot) = (*place, spot(r, v));
                        *place = $new;
                    }
                }
            };
        }
        // SAFETY: the caller vouches for each spot.
        unsafe {
            match (self.post, self.varies) {
                (Post::Add, true) => each!(|sum, at| sum + at.read(simd)),
                (Post::Mul, true) => each!(|sum, at| sum * at.read(simd)),
                (Post::Add, false) => each!(|sum, at| sum + simd.read_splat(at.row)),
                (Post::Mul, false) => each!(|sum, at| sum * simd.read_splat(at.row)),
                (Post::AtLeast, _) => {
                    let floor = simd.read_splat(spot(0, 0).row);
                    each!(|sum, _| sum.at_least(floor));
                }
                (Post::AtMost, _) => {
                    let ceiling = simd.read_splat(spot(0, 0).row);
                    each!(|sum, _| sum.at_most(ceiling));
                }
            }
        }
    }
}

/// Writes a tile, whose vectors are all whole if the last of its first row is.
///
/// # Safety
/// As for [`Term::apply`], and nothing else may use the spots.
#[inline(always)]
pub(super) unsafe fn store<S: Dense, const R: usize, const V: usize>(
    simd: S,
    sums: &[[S::f32s; V]; R],
    spot: impl Fn(usize, usize) -> Spot,
) {
    macro_rules! each {
        (|$spot:ident| $lanes:expr) => {
            for (r, row) in sums.iter().enumerate() {
                for (v, &sum) in row.iter().enumerate() {
                    let $spot = spot(r, v);
                    // SAFETY: the caller vouches for each spot.
                    unsafe { Spot { lanes: $lanes, ..$spot }.write(simd, sum) };
                }
            }
        };
    }
    if spot(0, V - 1).lanes == S::LANES {
        each!(|at| S::LANES);
    } else {
        each!(|at| at.lanes);
    }
}

impl Spot {
    #[inline(always)]
    pub(super) unsafe fn read<S: Dense>(self, simd: S) -> S::f32s {
        // SAFETY: the caller vouches for the spot.
        unsafe { simd.read_first(self.row.wrapping_add(self.column), self.lanes) }
    }

    #[inline(always)]
    pub(super) unsafe fn write<S: Dense>(self, simd: S, value: S::f32s) {
        // SAFETY: the caller vouches for the spot, and that it is its own to write.
        unsafe {
            simd.write_first(value, self.row.cast_mut().wrapping_add(self.column), self.lanes)
        }
    }
}
