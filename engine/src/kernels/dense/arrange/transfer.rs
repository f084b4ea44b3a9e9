//! Strided copies that may change the element type.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::axis::{Axis, Conversion, fill_rows};
use super::convert::convert;
use crate::kernels::copy::with_width;
use crate::schedule::width;
use crate::simd::dense::Dense;
use crate::simd::*;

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
pub(super) struct Transfer {
    conversion: Conversion,
    /// The first element's positions in the source and in the target.
    start: Axis,
    outer: SmallVec<[Axis; 2]>,
    inner: [Axis; 3],
}

impl Transfer {
    pub(super) fn new(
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
        if let Some((_, others)) = sorted.split_first_mut() {
            others.sort_by_key(|axis| axis.from.unsigned_abs());
        }
        let inner = [2, 1, 0].map(|depth| sorted.get(depth).copied().unwrap_or(Axis::UNIT));
        let outer = sorted.iter().skip(3).rev().copied().collect();
        Transfer { conversion, start: Axis { size: 1, from, to: to as isize }, outer, inner }
    }

    /// # Safety
    /// As for [`Conversion::copy`].
    pub(super) unsafe fn run(&self, source: *const u8, target: *mut u8) {
        let (from, to) = self.conversion.step(self.start, 1, source, target);
        // SAFETY: the caller vouches for these elements.
        unsafe { self.walk(&self.outer, from, to) }
    }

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

/// Moves elements of `width` bytes as they are.
unsafe fn shuffle(isa: Isa, mut width: usize, from: *const u8, to: *mut u8, mut axes: [Axis; 3]) {
    // Rows of other elements often move as whole words.
    let [planes, rows, columns] = axes;
    let lengths = [planes, rows].map(|axis| if axis.size > 1 { axis.from | axis.to } else { 0 });
    if width != 4
        && (columns.from, columns.to) == (1, 1)
        && (lengths[0] | lengths[1] | columns.size as isize) * width as isize % 4 == 0
    {
        let in_words = |axis: Axis| Axis {
            size: axis.size,
            from: axis.from * width as isize / 4,
            to: axis.to * width as isize / 4,
        };
        (axes, width) =
            ([in_words(planes), in_words(rows), Axis::run(columns.size * width / 4)], 4);
    }

    // SAFETY: the caller vouches for the elements, and both routines touch no others.
    unsafe {
        let vectors = width == 4 && axes[2].to == 1;
        if !(vectors && dispatch!(isa, simd => shuffle_vectors(simd, from.cast(), to.cast(), axes)))
        {
            with_width!(width, T => shuffle_elements::<T>(from.cast(), to.cast(), axes));
        }
    }
}

unsafe fn shuffle_elements<T: Copy>(from: *const T, to: *mut T, axes: [Axis; 3]) {
    let [planes, mut rows, mut columns] = axes;
    if columns.size <= 4 && rows.size > columns.size {
        std::mem::swap(&mut rows, &mut columns);
    }
    for plane in 0..planes.size {
        let (from, to) = planes.step(plane, from, to);
        for row in 0..rows.size {
            let (from, to) = rows.step(row, from, to);
            // SAFETY: these are the elements of one row.
            unsafe {
                let each = |columns: Axis| {
                    for column in 0..columns.size {
                        let (from, to) = columns.step(column, from, to);
                        to.write_unaligned(from.read_unaligned());
                    }
                };
                // Strides that the compiler can see let it use vectors.
                match (columns.from, columns.to) {
                    (1, 1) => each(Axis::run(columns.size)),
                    (0, 1) => each(Axis { from: 0, ..Axis::run(columns.size) }),
                    _ => each(columns),
                }
            }
        }
    }
}

/// Moves words to neighbouring columns, unless vectors cannot do it.
#[inline(always)]
unsafe fn shuffle_vectors<S: Dense>(
    simd: S,
    from: *const f32,
    to: *mut f32,
    axes: [Axis; 3],
) -> bool {
    let [planes, rows, columns] = axes;
    // SAFETY: each closure reads just the elements for `lanes` columns.
    unsafe {
        match columns.from {
            0 => fill_rows::<S, _, 0>(
                simd,
                from,
                to,
                axes,
                #[inline(always)]
                |from, _| simd.read_splat(from),
            ),
            1 => fill_rows::<S, _, 1>(
                simd,
                from,
                to,
                axes,
                #[inline(always)]
                |from, lanes| simd.read_first(from, lanes),
            ),
            2 => fill_rows::<S, _, 2>(
                simd,
                from,
                to,
                axes,
                #[inline(always)]
                |from, lanes| {
                    let low = (2 * lanes - 1).min(S::LANES);
                    let high = simd.read_first(from.wrapping_add(S::LANES), 2 * lanes - 1 - low);
                    simd.read_first(from, low).unzip_low(high)
                },
            ),
            _ if rows.from == 1
                && rows.size.min(S::LANES) * columns.size.min(S::LANES) >= 4 * S::LANES =>
            {
                for plane in 0..planes.size {
                    let (from, to) = planes.step(plane, from, to);
                    transpose(simd, from, to, rows, columns);
                }
            }
            _ => return false,
        }
    }
    true
}

/// The last square of each axis overlaps the one before it, if there is one.
#[inline(always)]
unsafe fn transpose<S: Dense>(simd: S, from: *const f32, to: *mut f32, rows: Axis, columns: Axis) {
    let (height, length) = (rows.size.min(S::LANES), columns.size.min(S::LANES));
    for down in 0..rows.size.div_ceil(S::LANES) {
        let (from, to) = rows.step((down * S::LANES).min(rows.size - height), from, to);
        for across in 0..columns.size.div_ceil(S::LANES) {
            let (from, to) = columns.step((across * S::LANES).min(columns.size - length), from, to);
            // SAFETY: the square, or the part of it that is touched, lies within both axes.
            unsafe {
                if height.min(length) == S::LANES {
                    let square = simd.read_transposed(from, columns.from);
                    for (row, &vector) in square.iter().enumerate().take(S::LANES) {
                        simd.write(vector, to.wrapping_offset(row as isize * rows.to));
                    }
                    continue;
                }
                let mut square = [simd.splat(0.0); MAX_LANES];
                for (column, vector) in square.iter_mut().enumerate().take(length) {
                    *vector = simd
                        .read_first(from.wrapping_offset(column as isize * columns.from), height);
                }
                let square = simd.read_transposed(square.as_ptr().cast(), S::LANES as isize);
                for (row, &vector) in square.iter().enumerate().take(height) {
                    simd.write_first(vector, to.wrapping_offset(row as isize * rows.to), length);
                }
            }
        }
    }
}
