//! How a strided copy is described.

use tensorproof_ir::DType;

use crate::simd::Isa;
use crate::simd::dense::Dense;

/// One axis of a copy: its length, and its strides in the source and in the target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    pub(crate) const UNIT: Axis = Axis::run(1);

    /// Neighbouring elements on both sides.
    pub(crate) const fn run(size: usize) -> Axis {
        Axis { size, from: 1, to: 1 }
    }

    /// The same axis, with its strides in parts of an element.
    pub(super) fn scaled(self, parts: usize) -> Axis {
        Axis { from: self.from * parts as isize, to: self.to * parts as isize, ..self }
    }

    /// Where step `index` lies in the source and in the target.
    #[inline(always)]
    pub(super) fn step<A, B>(self, index: usize, from: *const A, to: *mut B) -> (*const A, *mut B) {
        let index = index as isize;
        (from.wrapping_offset(index * self.from), to.wrapping_offset(index * self.to))
    }
}

/// The types at the two ends of a copy. The target must hold every value of the source.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Conversion {
    pub isa: Isa,
    pub from: DType,
    pub to: DType,
}

/// `each_row!(axes, |from, to| body)` runs `body` with both pointers moved to the start of each
/// row.
macro_rules! each_row {
    ($axes:expr, |$from:ident, $to:ident| $body:expr) => {{
        let [planes, rows, _]: [Axis; 3] = $axes;
        for plane in 0..planes.size {
            let ($from, $to) = planes.step(plane, $from, $to);
            for row in 0..rows.size {
                let ($from, $to) = rows.step(row, $from, $to);
                $body
            }
        }
    }};
}
pub(super) use each_row;

/// Writes each row from `read`, which is given an element of the source and a number of lanes.
/// The source's columns are `STRIDE` apart.
///
/// # Safety
/// As for [`Conversion::copy`]. The columns of the target must be neighbours, and `read` must touch
/// only the lanes that it is asked for.
#[inline(always)]
pub(super) unsafe fn fill_rows<S: Dense, T, const STRIDE: usize>(
    simd: S,
    from: *const T,
    to: *mut f32,
    axes: [Axis; 3],
    read: impl Fn(*const T, usize) -> S::F32s,
) {
    macro_rules! copy {
        ($from:ident, $to:ident, $column:expr) => {
            simd.write(read($from.wrapping_add($column * STRIDE), S::LANES), $to.add($column))
        };
    }
    let size = axes[2].size;
    // SAFETY: the vectors stay within the row, the last by overlapping the others.
    unsafe {
        match size.checked_sub(S::LANES) {
            None => each_row!(axes, |from, to| simd.write_first(read(from, size), to, size)),
            // The rows of a panel are too short for a loop.
            Some(last) if last <= S::LANES => each_row!(axes, |from, to| {
                copy!(from, to, 0);
                copy!(from, to, last);
            }),
            Some(last) => each_row!(axes, |from, to| {
                for vector in 0..last.div_ceil(S::LANES) {
                    copy!(from, to, vector * S::LANES);
                }
                copy!(from, to, last);
            }),
        }
    }
}
