//! Moves elements as they are. Each pattern of strides has a loop of its own.
//!
//! Where a length is not a multiple of what a loop moves at once, its last move overlaps the one
//! before.

use std::mem::MaybeUninit;

use bytemuck::Pod;
use fearless_simd::{u8x16, u16x8, u32x4};

use super::axis::{Axis, each_row, fill_rows};
use crate::schedule::with_width;
use crate::simd::dense::Dense;
use crate::simd::*;

/// The bytes that one move of a run takes at most.
const WIDEST_MOVE: usize = 32;
/// From this many bytes on, a run repays the call to the system's copy.
const LONG_RUN: usize = 2048;
/// Loops over no more elements than this are unrolled.
const FEW: usize = 4;
/// The side of a square that is transposed by way of a buffer.
const STAGE: usize = 64;

/// Fills `to` with the transpose of `from`, whose rows are `length` long.
pub(crate) fn transpose<T: Pod>(isa: Isa, from: &[T], length: usize, to: &mut [T]) {
    assert_eq!(from.len(), to.len());
    let height = from.len() / length;
    let rows = Axis { size: length, from: 1, to: height as isize };
    let axes = [Axis::UNIT, rows, Axis { size: height, from: length as isize, to: 1 }];
    // SAFETY: the axes cover each slice once.
    unsafe { shuffle(isa, size_of::<T>(), from.as_ptr().cast(), to.as_mut_ptr().cast(), axes) }
}

/// Moves elements of `width` bytes.
///
/// # Safety
/// As for [`Conversion::copy`](super::Conversion::copy).
pub(super) unsafe fn shuffle(
    isa: Isa,
    width: usize,
    from: *const u8,
    to: *mut u8,
    axes: [Axis; 3],
) {
    let [planes, rows, columns] = axes;
    // SAFETY: each routine is given the caller's elements, and touches no others.
    unsafe {
        if (columns.from, columns.to) == (1, 1) {
            let bytes = [planes.scaled(width), rows.scaled(width), Axis::run(columns.size * width)];
            return dispatch!(isa, _ => runs::<u8, false>(from, to, bytes));
        }
        let transposes = (width, rows.from, columns.to) == (4, 1, 1);
        if transposes
            && crowds(columns.from)
            && crowds(rows.to)
            && rows.size.min(columns.size) >= STAGE
        {
            return in_stages(isa, from.cast(), to.cast(), axes);
        }
        with_width!(width, T => dispatch!(isa, simd => scattered::<_, T>(simd, from.cast(), to.cast(), axes)));
    }
}

/// Moves rows that are not runs on both sides.
///
/// # Safety
/// As for [`shuffle`].
#[inline(always)]
unsafe fn scattered<S: Dense, T: Copy>(simd: S, from: *const T, to: *mut T, axes: [Axis; 3]) {
    let [planes, rows, columns] = axes;
    let side = if (rows.from, columns.to) == (1, 1) { rows.size.min(columns.size) } else { 0 };
    let interleaves = side > 1 && rows.to == columns.size as isize && columns.size <= FEW;
    let deinterleaves = side > 1 && columns.from == rows.size as isize && rows.size <= FEW;
    let turned = [planes, columns, rows];
    // SAFETY: each routine is given the caller's elements, and touches no others.
    unsafe {
        match size_of::<T>() {
            _ if interleaves && rows.size > FEW => few_columns(from, to, axes, Pattern::Interleave),
            _ if deinterleaves && columns.size > FEW => {
                few_columns(from, to, turned, Pattern::Deinterleave)
            }
            _ if (columns.from, columns.to) == (0, 1) => runs::<T, true>(from, to, axes),
            4 if side >= S::LANES => whole_squares(simd, from.cast(), to.cast(), axes),
            4 if side >= 4 => small_squares::<S, u32x4<S>>(from.cast(), to.cast(), axes),
            2 if side >= 8 => small_squares::<S, u16x8<S>>(from.cast(), to.cast(), axes),
            1 if side >= 16 => small_squares::<S, u8x16<S>>(from.cast(), to.cast(), axes),
            4 if (columns.from, columns.to) == (2, 1) => halve(simd, from.cast(), to.cast(), axes),
            _ if (2..=FEW).contains(&columns.size) => few_columns(from, to, axes, Pattern::Any),
            _ => one_by_one(from, to, axes),
        }
    }
}

/// Fills runs of the target from runs of the source or, if it `REPEATS`, from one element each.
///
/// # Safety
/// As for [`shuffle`], and the columns must lie as that says.
#[inline(always)]
unsafe fn runs<T: Copy, const REPEATS: bool>(from: *const T, to: *mut T, axes: [Axis; 3]) {
    let size = axes[2].size;
    macro_rules! in_moves_of {
        ($($count:literal)*) => {$(
            if const { $count * size_of::<T>() <= WIDEST_MOVE } && size >= $count {
                // SAFETY: a row holds at least one move.
                return unsafe { in_moves::<T, REPEATS, $count>(from, to, axes) };
            }
        )*};
    }
    if !REPEATS && size * size_of::<T>() >= LONG_RUN {
        // SAFETY: these are the elements of one row.
        return each_row!(axes, |from, to| unsafe { from.copy_to_nonoverlapping(to, size) });
    }
    in_moves_of!(32 16 8 4 2 1);
}

/// # Safety
/// As for [`shuffle`], and a row must be a run of at least `N` elements.
#[inline(always)]
unsafe fn in_moves<T: Copy, const REPEATS: bool, const N: usize>(
    from: *const T,
    to: *mut T,
    axes: [Axis; 3],
) {
    let last = axes[2].size - N;
    // SAFETY: no move starts past `last`, so each lies within its row.
    each_row!(axes, |from, to| unsafe {
        let repeated = [from.read_unaligned(); N];
        let step = |column: usize| {
            let source = from.wrapping_add(column).cast::<[T; N]>();
            let elements = if REPEATS { repeated } else { source.read_unaligned() };
            to.add(column).cast::<[T; N]>().write_unaligned(elements);
        };
        step(0);
        // Only the widest move can be needed more than twice.
        let mut column = N;
        while const { N * size_of::<T>() == WIDEST_MOVE } && column < last {
            step(column);
            column += N;
        }
        step(last);
    });
}

/// What is known of the strides of a few columns. The compiler vectorises the first two cases.
enum Pattern {
    /// Each column is a run of the source, and the target has no gaps.
    Interleave,
    /// The source has no gaps, and each column is a run of the target.
    Deinterleave,
    Any,
}

/// Moves rows of two to [`FEW`] columns.
///
/// # Safety
/// As for [`shuffle`], and the strides must be as `pattern` says.
#[inline(always)]
unsafe fn few_columns<T: Copy>(
    from: *const T,
    to: *mut T,
    [planes, rows, columns]: [Axis; 3],
    pattern: Pattern,
) {
    macro_rules! unrolled {
        ($size:literal) => {{
            let (rows, columns) = match pattern {
                Pattern::Interleave => {
                    (Axis { from: 1, to: $size, ..rows }, Axis { to: 1, ..columns })
                }
                Pattern::Deinterleave => {
                    (Axis { from: $size, to: 1, ..rows }, Axis { from: 1, ..columns })
                }
                Pattern::Any => (rows, columns),
            };
            // SAFETY: these are the caller's axes, with the strides that it promised spelled out.
            unsafe { one_by_one(from, to, [planes, rows, Axis { size: $size, ..columns }]) }
        }};
    }
    match columns.size {
        2 => unrolled!(2),
        3 => unrolled!(3),
        _ => unrolled!(4),
    }
}

/// # Safety
/// As for [`shuffle`].
#[inline(always)]
unsafe fn one_by_one<T: Copy>(from: *const T, to: *mut T, axes: [Axis; 3]) {
    each_row!(axes, |from, to| for column in 0..axes[2].size {
        let (from, to) = axes[2].step(column, from, to);
        // SAFETY: this is one of the caller's elements.
        unsafe { to.write_unaligned(from.read_unaligned()) };
    });
}

/// Takes every second word.
///
/// # Safety
/// As for [`shuffle`], and columns must be two apart in the source and neighbours in the target.
#[inline(always)]
unsafe fn halve<S: Dense>(simd: S, from: *const f32, to: *mut f32, axes: [Axis; 3]) {
    // SAFETY: the closure reads no further than the last of its `lanes` elements.
    unsafe {
        fill_rows::<S, _, 2>(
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
        );
    }
}

/// `each_square!(axes, side, |from, to| body)` runs `body` at the corner of each square, going along
/// the last axis first.
macro_rules! each_square {
    ($axes:expr, $side:expr, |$from:ident, $to:ident| $body:expr) => {
        let [planes, outer, inner]: [Axis; 3] = $axes;
        for plane in 0..planes.size {
            let ($from, $to) = planes.step(plane, $from, $to);
            for down in 0..outer.size.div_ceil($side) {
                let ($from, $to) = outer.step((down * $side).min(outer.size - $side), $from, $to);
                for across in 0..inner.size.div_ceil($side) {
                    let index = (across * $side).min(inner.size - $side);
                    let ($from, $to) = inner.step(index, $from, $to);
                    $body
                }
            }
        }
    };
}

/// Whether rows of words this far apart crowd into a few sets of the cache. A line of such a row
/// is evicted unless it is finished at once.
fn crowds(pitch: isize) -> bool {
    pitch % 512 == 0
}

/// Transposes words in squares of whole vectors.
///
/// # Safety
/// As for [`shuffle`], and the source's rows and the target's columns must be neighbours, a
/// square's worth of each at least.
#[inline(always)]
unsafe fn whole_squares<S: Dense>(simd: S, from: *const f32, to: *mut f32, axes: [Axis; 3]) {
    let [planes, rows, columns] = axes;
    let walk = if crowds(columns.from) { [planes, columns, rows] } else { axes };
    // SAFETY: each square lies within both axes.
    each_square!(walk, S::LANES, |from, to| unsafe {
        let square = simd.read_transposed(from, columns.from);
        for (row, &vector) in square.iter().enumerate().take(S::LANES) {
            simd.write(vector, to.wrapping_offset(row as isize * rows.to));
        }
    });
}

/// Transposes words by way of a buffer, for when the rows of both sides crowd.
///
/// # Safety
/// As for [`shuffle`], with strides and sizes as for [`whole_squares`].
unsafe fn in_stages(isa: Isa, from: *const u32, to: *mut u32, axes: [Axis; 3]) {
    const PITCH: isize = (STAGE + MAX_LANES) as isize;
    let mut stage = MaybeUninit::<[u32; STAGE * PITCH as usize]>::uninit();
    let stage = stage.as_mut_ptr().cast::<u8>();
    let [_, rows, columns] = axes.map(|axis| Axis { size: STAGE, ..axis });
    // SAFETY: each square lies within both axes, and fits the stage.
    each_square!(axes, STAGE, |from, to| unsafe {
        shuffle(isa, 4, from.cast(), stage, [Axis::UNIT, Axis { to: PITCH, ..rows }, columns]);
        shuffle(
            isa,
            4,
            stage,
            to.cast(),
            [Axis::UNIT, Axis { from: PITCH, ..rows }, Axis::run(STAGE)],
        );
    });
}

/// Transposes the elements of `V` in squares of such vectors.
///
/// # Safety
/// As for [`shuffle`], with strides and sizes as for [`whole_squares`].
#[inline(always)]
unsafe fn small_squares<S: Dense, V: SimdBase<S>>(
    from: *const V::Element,
    to: *mut V::Element,
    axes: [Axis; 3],
) {
    // SAFETY: each square lies within both axes, and a vector is just its lanes.
    each_square!(axes, V::LEN, |from, to| unsafe {
        let mut square = [from.cast::<V>().read_unaligned(); MAX_LANES];
        for (column, vector) in square.iter_mut().enumerate().take(V::LEN) {
            *vector = axes[2].step(column, from, to).0.cast::<V>().read_unaligned();
        }
        transpose_square(&mut square);
        for (row, &vector) in square.iter().enumerate().take(V::LEN) {
            axes[1].step(row, from, to).1.cast::<V>().write_unaligned(vector);
        }
    });
}
