//! Nests of loops that copy.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::axis::{Axis, Conversion};
use super::convert::convert;
use super::shuffle::shuffle;
use crate::schedule::width;

impl Conversion {
    /// Copies planes of rows of columns. It is fastest if the target's columns are neighbours,
    /// and so are the source's columns or rows.
    ///
    /// # Safety
    /// Every element that `axes` reach must be valid, and the target's must be in no other use.
    pub(crate) unsafe fn copy(self, from: *const u8, to: *mut u8, axes: [Axis; 3]) {
        let [planes, rows, columns] = axes;
        // SAFETY: each call covers the caller's elements, or a part of them.
        unsafe {
            if self.from == self.to {
                shuffle(self.isa, width(self.to), from, to, axes);
            } else if columns.from == 1 && columns.to == 1 {
                convert(self, from, to, axes);
            } else {
                for plane in 0..planes.size {
                    let (from, to) = self.step(planes, plane, from, to);
                    self.copy_in_stages(from, to, rows, columns);
                }
            }
        }
    }

    fn step(self, axis: Axis, index: usize, from: *const u8, to: *mut u8) -> (*const u8, *mut u8) {
        let (from_bytes, to_bytes) = (width(self.from) as isize, width(self.to) as isize);
        Axis { from: axis.from * from_bytes, to: axis.to * to_bytes, ..axis }.step(index, from, to)
    }

    /// Converts pieces in the source's order, and then moves them to their places.
    ///
    /// # Safety
    /// As for [`Conversion::copy`].
    unsafe fn copy_in_stages(self, from: *const u8, to: *mut u8, rows: Axis, columns: Axis) {
        const RUNS: usize = 32;
        const LENGTH: usize = 128;
        let mut stages = MaybeUninit::<[[u32; RUNS * LENGTH]; 2]>::uninit();
        let gathered = stages.as_mut_ptr().cast::<u8>();
        let converted = gathered.wrapping_add(4 * RUNS * LENGTH);
        let transposes = rows.from == 1 && rows.size > 1;
        let (across, along) = if transposes { (columns, rows) } else { (rows, columns) };
        for run in (0..across.size).step_by(RUNS) {
            for start in (0..along.size).step_by(LENGTH) {
                let (from, to) = self.step(across, run, from, to);
                let (mut from, to) = self.step(along, start, from, to);
                let along = Axis { size: LENGTH.min(along.size - start), ..along };
                let (size, pitch) = (RUNS.min(across.size - run), along.size as isize);
                let mut runs = Axis { size, from: across.from, to: pitch };
                let mut out =
                    [Axis { size, from: pitch, to: across.to }, Axis { from: 1, ..along }];
                if transposes {
                    out.reverse();
                }
                // SAFETY: a piece lies within the caller's elements, and fits either stage.
                unsafe {
                    if along.from != 1 {
                        let axes = [Axis::UNIT, runs, Axis { to: 1, ..along }];
                        shuffle(self.isa, width(self.from), from, gathered, axes);
                        (from, runs.from) = (gathered, pitch);
                    }
                    convert(self, from, converted, [Axis::UNIT, runs, Axis::run(along.size)]);
                    shuffle(self.isa, width(self.to), converted, to, [Axis::UNIT, out[0], out[1]]);
                }
            }
        }
    }
}

/// A copy along any number of axes, put in a good order.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    conversion: Conversion,
    /// The first element's positions in the source and in the target.
    start: Axis,
    outer: SmallVec<[Axis; 2]>,
    inner: [Axis; 3],
}

impl Transfer {
    pub(crate) fn new(
        conversion: Conversion,
        (from, to): (isize, usize),
        axes: impl Iterator<Item = Axis>,
    ) -> Transfer {
        let mut sorted: SmallVec<[Axis; 8]> = axes.filter(|axis| axis.size > 1).collect();
        sorted.sort_by_key(|axis| axis.to);
        sorted.dedup_by(|outer, inner| {
            let size = inner.size as isize;
            let continues = outer.from == inner.from * size && outer.to == inner.to * size;
            inner.size *= if continues { outer.size } else { 1 };
            continues
        });
        // The innermost axis follows the target's order, and the others the source's.
        if let Some((columns, others)) = sorted.split_first_mut() {
            // The rows of a repeated element are best written in order too.
            if columns.from != 0 {
                others.sort_by_key(|axis| axis.from.unsigned_abs());
            }
            // Starting the inner loops costs as much as a few dozen elements.
            if let [rows, rest @ ..] = others
                && columns.size * rows.size < 64
            {
                rest.sort_by_key(|axis| std::cmp::Reverse(axis.size));
            }
        }
        let inner = [2, 1, 0].map(|depth| sorted.get(depth).copied().unwrap_or(Axis::UNIT));
        let outer = sorted.iter().skip(3).rev().copied().collect();
        Transfer { conversion, start: Axis { size: 1, from, to: to as isize }, outer, inner }
    }

    /// # Safety
    /// As for [`Conversion::copy`].
    pub(crate) unsafe fn run(&self, source: *const u8, target: *mut u8) {
        let (from, to) = self.conversion.step(self.start, 1, source, target);
        // SAFETY: the caller vouches for these elements.
        unsafe { self.walk(&self.outer, from, to) }
    }

    /// # Safety
    /// As for [`Conversion::copy`].
    unsafe fn walk(&self, outer: &[Axis], from: *const u8, to: *mut u8) {
        // SAFETY: each call covers a part of the caller's elements.
        unsafe {
            let [axis, rest @ ..] = outer else {
                return self.conversion.copy(from, to, self.inner);
            };
            for index in 0..axis.size {
                let (from, to) = self.conversion.step(*axis, index, from, to);
                self.walk(rest, from, to);
            }
        }
    }
}
