//! Exact conversions of rows whose elements are neighbours.

use bytemuck::{Pod, Zeroable};
use tensorproof_ir::DType;

use super::axis::{Axis, Conversion, each_row, fill_rows};
use crate::simd::dense::Dense;
use crate::simd::floats::{Format, with_format};
use crate::simd::*;

/// # Safety
/// As for [`Conversion::copy`].
pub(super) unsafe fn convert(types: Conversion, from: *const u8, to: *mut u8, axes: [Axis; 3]) {
    use DType::*;
    let isa = types.isa;
    // SAFETY: each routine is given the two types that the caller's elements have.
    unsafe {
        match (types.from, types.to) {
            (U8, I16) => each_element(from, to, axes, <i16 as From<u8>>::from),
            (I8, I16) => each_element(from, to, axes, <i16 as From<i8>>::from),
            (U8, I32) => each_element(from, to, axes, <i32 as From<u8>>::from),
            (I8, I32) => each_element(from, to, axes, <i32 as From<i8>>::from),
            (I16, I32) => each_element(from, to, axes, <i32 as From<i16>>::from),
            (source, F32) => with_format!(source, F => dispatch!(isa, simd => {
                fill_rows::<_, _, 1>(simd, from.cast(), to.cast(), axes, #[inline(always)] |from, lanes| {
                    read_floats::<_, F>(simd, from, lanes)
                });
            }), else unreachable!("{source} does not widen to f32")),
            (source, BF16) => with_format!(source, F => dispatch!(isa, simd => {
                to_bf16::<_, F>(simd, from.cast(), to.cast(), axes);
            }), else unreachable!("{source} does not widen to bf16")),
            (source, target) => unreachable!("no product reads {source} as {target}"),
        }
    }
}

/// Widens `lanes` elements, at any alignment.
///
/// # Safety
/// `from` must have `lanes` elements, which are no more than a vector.
#[inline(always)]
pub(crate) unsafe fn read_floats<S: Dense, F: Format>(
    simd: S,
    from: *const F::Bits,
    lanes: usize,
) -> S::F32s {
    let mut aligned = [F::Bits::zeroed(); MAX_LANES];
    let bytes = lanes * size_of::<F::Bits>();
    // SAFETY: the caller vouches for `lanes` elements, and no vector has more than `MAX_LANES`.
    unsafe { from.cast::<u8>().copy_to_nonoverlapping(aligned.as_mut_ptr().cast(), bytes) };
    F::load(simd, &aligned)
}

/// Keeps the upper half of each `f32`, which must be all of it.
///
/// # Safety
/// As for [`Conversion::copy`]. The columns must be neighbours on both sides.
#[inline(always)]
unsafe fn to_bf16<S: Dense, F: Format>(
    simd: S,
    from: *const F::Bits,
    to: *mut u16,
    axes: [Axis; 3],
) {
    if const { size_of::<F::Bits>() == 2 } {
        unreachable!("f16 is not read as bf16");
    }
    let columns = axes[2];
    let mut halves = [0; MAX_LANES];
    each_row!(axes, |from, to| {
        let whole = columns.size - columns.size % S::LANES;
        let mut piece = std::convert::identity(
            #[inline(always)]
            |column: usize, lanes: usize| {
                // SAFETY: these are `lanes` of the row's elements.
                unsafe {
                    let wide = read_floats::<S, F>(simd, from.add(column), lanes);
                    simd.store_u16(wide.to_bits() >> 16, &mut halves);
                    to.add(column)
                        .cast::<u8>()
                        .copy_from_nonoverlapping(halves.as_ptr().cast(), 2 * lanes);
                }
            },
        );
        for column in (0..whole).step_by(S::LANES) {
            piece(column, S::LANES);
        }
        if whole < columns.size {
            piece(whole, columns.size - whole);
        }
    });
}

/// # Safety
/// As for [`Conversion::copy`]. The columns must be neighbours on both sides.
unsafe fn each_element<A: Pod, B: Pod>(
    from: *const u8,
    to: *mut u8,
    axes: [Axis; 3],
    convert: impl Fn(A) -> B,
) {
    let (from, to) = (from.cast::<A>(), to.cast::<B>());
    each_row!(axes, |from, to| for column in 0..axes[2].size {
        // SAFETY: this is one of the caller's elements.
        unsafe { to.add(column).write_unaligned(convert(from.add(column).read_unaligned())) };
    });
}
