//! Element-wise operations as loops over slices, and the means of making one from a closure.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::simd::*;

/// Fills its output from operands that hold at least as many elements.
pub(crate) type Call = Box<dyn Fn(&[&[u8]], &mut [u8]) + Send + Sync>;

pub(super) trait Shareable: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Shareable for T {}

/// A loop that the compiler vectorises for each instruction set.
pub(super) fn unary<A: Pod, R: Pod>(isa: Isa, f: impl Fn(A) -> R + Shareable) -> Call {
    Box::new(
        move |operands, output| dispatch!(isa, _ => each(cast_slice(operands[0]), cast_slice_mut(output), &f)),
    )
}

pub(super) fn binary<A: Pod, R: Pod>(isa: Isa, f: impl Fn(A, A) -> R + Shareable) -> Call {
    Box::new(move |operands, output| {
        let (a, b) = (cast_slice(operands[0]), cast_slice(operands[1]));
        dispatch!(isa, _ => each_pair(a, b, cast_slice_mut(output), &f));
    })
}

/// For functions that no vector instruction helps with, and so need compiling only once.
pub(super) fn scalar_unary<A: Pod, R: Pod>(f: impl Fn(A) -> R + Shareable) -> Call {
    Box::new(move |operands, output| each(cast_slice(operands[0]), cast_slice_mut(output), &f))
}

pub(super) fn scalar_binary<A: Pod>(f: impl Fn(A, A) -> A + Shareable) -> Call {
    Box::new(move |operands, output| {
        each_pair(cast_slice(operands[0]), cast_slice(operands[1]), cast_slice_mut(output), &f)
    })
}

pub(super) fn select<T: Pod>(isa: Isa) -> Call {
    Box::new(move |operands, output| {
        let choices = cast_slice::<u8, T>(operands[1]).iter().zip(cast_slice::<u8, T>(operands[2]));
        let elements = cast_slice_mut::<u8, T>(output).iter_mut().zip(operands[0]).zip(choices);
        dispatch!(isa, _ => for ((result, &condition), (&yes, &no)) in elements {
            *result = std::hint::select_unpredictable(condition != 0, yes, no);
        });
    })
}

pub(super) fn copy() -> Call {
    Box::new(|operands, output| output.copy_from_slice(&operands[0][..output.len()]))
}

#[inline(always)]
fn each<A: Copy, R>(from: &[A], to: &mut [R], f: &impl Fn(A) -> R) {
    for (result, &a) in to.iter_mut().zip(from) {
        *result = f(a);
    }
}

#[inline(always)]
fn each_pair<A: Copy, R>(a: &[A], b: &[A], to: &mut [R], f: &impl Fn(A, A) -> R) {
    for (result, (&a, &b)) in to.iter_mut().zip(a.iter().zip(b)) {
        *result = f(a, b);
    }
}

/// `vectorised!(isa, f32x16<_>, |simd, a, b| body)` makes a [`Call`] of a function on vectors.
macro_rules! vectorised {
    ($isa:expr, $vector:ty, |$simd:ident, $($operand:ident),+| $body:expr) => {{
        let isa: $crate::simd::Isa = $isa;
        Box::new(move |operands: &[&[u8]], output: &mut [u8]| {
            $crate::simd::dispatch!(isa, $simd => $crate::simd::map_vectors::<_, $vector, _>(
                $simd, std::array::from_fn(|index| bytemuck::cast_slice(operands[index])), bytemuck::cast_slice_mut(output), #[inline(always)] |[$($operand),+]| $body
            ))
        }) as $crate::map::call::Call
    }};
}
pub(super) use vectorised;
