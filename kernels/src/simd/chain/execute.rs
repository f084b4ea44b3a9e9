//! The machine's inner loop.

use super::{Instruction, Opcode, VECTORS};
use crate::simd::dense::in_memory;
use crate::simd::floats::{BF16, F16, F32, Format, Overflow};
use crate::simd::*;

/// Where an operand lies.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub start: *mut u8,
    /// All ones if the operand moves on with each chunk, else zero.
    pub moves: usize,
    /// The bytes from one row to the next.
    pub next_row: usize,
    /// Whether one element stands for the whole row.
    pub is_uniform: bool,
}

impl Address {
    /// # Safety
    /// The register must be uniform, and of this type.
    #[inline(always)]
    unsafe fn element<T>(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.start.cast::<T>().read() }
    }

    /// The elements of vector number `vector` of the chunk at element `first`.
    ///
    /// # Safety
    /// They must lie within the register, and nothing else may borrow them.
    #[inline(always)]
    unsafe fn lanes<'a, S: Lanes, T>(self, first: usize, vector: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at::<S, T>(first, vector), S::LANES) }
    }

    /// As [`Address::lanes`], for `vectors` vectors of a register that is writable.
    ///
    /// # Safety
    /// As for [`Address::lanes`].
    #[inline(always)]
    unsafe fn lanes_mut<'a, S: Lanes, T>(
        self,
        first: usize,
        vector: usize,
        vectors: usize,
    ) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe {
            std::slice::from_raw_parts_mut(self.at::<S, T>(first, vector), vectors * S::LANES)
        }
    }

    /// # Safety
    /// As for [`Address::lanes`].
    #[inline(always)]
    unsafe fn at<S: Lanes, T>(self, first: usize, vector: usize) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.start.cast::<T>().add(first & self.moves).add(vector * S::LANES) }
    }
}

/// Runs `code` on each of `rows` rows of `len` elements.
///
/// # Safety
/// Each operand must have an address that is aligned and, in each row, holds `len` elements of its
/// opcode's width: one chunk if it does not move, and one element if it is uniform. Those that are
/// stored to must be writable. `len` must be at least a chunk.
#[inline(always)]
pub(super) unsafe fn execute<S: Lanes>(
    simd: S,
    code: &[Instruction],
    addresses: &mut [Address],
    [rows, len]: [usize; 2],
) {
    for _ in 0..rows {
        // SAFETY: the caller's promise.
        unsafe { execute_row(simd, code, addresses, len) };
        for address in &mut *addresses {
            address.start = address.start.wrapping_add(address.next_row);
            // Or else AVX-512 gets a scatter, which takes longer than a short row.
            in_memory(address);
        }
    }
}

/// # Safety
/// As for [`execute`], with `addresses` at the start of the row.
#[inline(always)]
unsafe fn execute_row<S: Lanes>(simd: S, code: &[Instruction], addresses: &[Address], len: usize) {
    let mut accumulator = [simd.splat(0.0); VECTORS];
    // The last turn overlaps the one before it. No register is both an input and an output.
    for first in (0..len).step_by(VECTORS * S::LANES) {
        let first = first.min(len - VECTORS * S::LANES);
        for &Instruction { load, opcode, operands: [x, y, z], store } in code {
            // Unrolled by hand: one loop that the compiler kept would put the accumulator in
            // memory.
            macro_rules! each {
                (|$a:pat_param, $v:pat_param| $body:expr) => { each!($a, $v, $body, 0 1 2 3 4 5 6 7 8 9 10 11) };
                ($a:pat_param, $v:pat_param, $body:expr, $($index:literal)*) => {
                    accumulator = [$({ let ($a, $v) = (accumulator[$index], $index); $body }),*]
                };
            }
            macro_rules! address {
                ($operand:expr) => {
                    // SAFETY: the caller's promise.
                    unsafe { *addresses.get_unchecked(usize::from($operand)) }
                };
            }
            macro_rules! widened {
                (|$lanes:ident| $widen:expr) => {{
                    let address = address!(x);
                    if address.is_uniform {
                        // SAFETY: the caller's promise.
                        let $lanes = &[unsafe { address.element() }; MAX_LANES];
                        accumulator = [$widen; VECTORS];
                    } else {
                        each!(|_, v| {
                            // SAFETY: the caller's promise; the borrow ends with this vector's
                            // load.
                            let $lanes = unsafe { address.lanes::<S, _>(first, v) };
                            $widen
                        })
                    }
                }};
            }
            // Has code for each choice of the operands that are uniform.
            macro_rules! with_floats {
                (|$a:pat_param, $($x:ident),+| $body:expr) => { with_floats!($a, v, $body, $($x)+) };
                ($a:pat_param, $v:ident, $body:expr,) => { each!(|$a, $v| { _ = $v; $body }) };
                ($a:pat_param, $v:ident, $body:expr, $x:ident $($others:ident)*) => {{
                    let address = address!($x);
                    if address.is_uniform {
                        // SAFETY: the caller's promise.
                        let splat = simd.splat(unsafe { address.element() });
                        with_floats!($a, $v, { let $x = splat; $body }, $($others)*)
                    } else {
                        with_floats!($a, $v, {
                            // SAFETY: the caller's promise; the borrow ends with this vector's
                            // load.
                            let $x = simd.load(unsafe { address.lanes::<S, _>(first, $v) });
                            $body
                        }, $($others)*)
                    }
                }};
            }
            macro_rules! store {
                ($format:ty, $operand:expr) => {{
                    let address = address!($operand);
                    each!(|a, v| {
                        // SAFETY: the caller's promise; the borrow ends with this vector's store.
                        let lanes = unsafe { address.lanes_mut::<S, _>(first, v, 1) };
                        <$format>::store(simd, a, Overflow::NonFinite, lanes);
                        a
                    })
                }};
            }
            macro_rules! store_bytes {
                (|$a:ident| $byte:expr) => { store_bytes!($a, $byte, [0 1 2 3] [4 5 6 7] [8 9 10 11]) };
                ($a:ident, $byte:expr, $([$($index:literal)*])*) => {{
                    let address = address!(x);
                    // SAFETY: the caller's promise; the borrow ends with these stores.
                    let mut bytes = unsafe { address.lanes_mut::<S, u8>(first, 0, VECTORS) };
                    $(store_four::<S>([$({ let $a = accumulator[$index]; $byte }),*], &mut bytes);)*
                }};
            }
            if let Some(source) = load {
                with_floats!(|_, source| source);
            }
            match opcode {
                Opcode::LoadF16 => widened!(|lanes| F16::load(simd, lanes)),
                Opcode::LoadBF16 => widened!(|lanes| BF16::load(simd, lanes)),
                Opcode::LoadBool => widened!(|lanes| truth::<S>(
                    simd.load_u8(lanes).bitcast::<S::I32s>().simd_gt(0)
                )),
                Opcode::LoadU8 => widened!(|lanes| <u8 as Format>::load(simd, lanes)),
                Opcode::LoadI8 => widened!(|lanes| <i8 as Format>::load(simd, lanes)),
                Opcode::StoreF16 => store!(F16, x),
                Opcode::StoreBF16 => store!(BF16, x),
                Opcode::StoreBool => store_bytes!(|a| a.bitcast::<S::I32s>() & 1),
                Opcode::StoreByte => store_bytes!(|a| a.to_int::<S::I32s>() & 0xff),
                Opcode::SaturateU8 => each!(|a, _| saturated(simd, a, [0.0, 255.0])),
                Opcode::SaturateI8 => each!(|a, _| saturated(simd, a, [-128.0, 127.0])),
                Opcode::Neg => each!(|a, _| -a),
                Opcode::Abs => each!(|a, _| a.abs()),
                Opcode::Floor => each!(|a, _| a.floor()),
                Opcode::Ceil => each!(|a, _| a.ceil()),
                Opcode::Trunc => each!(|a, _| a.trunc()),
                Opcode::RoundEven => each!(|a, _| a.round_ties_even()),
                Opcode::Sqrt => each!(|a, _| a.sqrt()),
                Opcode::Not => each!(|a, _| S::F32s::from_bits(!a.to_bits())),
                Opcode::Square => each!(|a, _| a * a),
                Opcode::RoundF16 => each!(|a, _| {
                    let mut halves = [0; MAX_LANES];
                    F16::store(simd, a, Overflow::NonFinite, &mut halves);
                    F16::load(simd, &halves)
                }),
                Opcode::Add => with_floats!(|a, x| a + x),
                Opcode::Sub => with_floats!(|a, x| a - x),
                Opcode::SubFrom => with_floats!(|a, x| x - a),
                Opcode::Mul => with_floats!(|a, x| a * x),
                Opcode::Div => with_floats!(|a, x| a / x),
                Opcode::DivInto => with_floats!(|a, x| x / a),
                Opcode::Min => with_floats!(|a, x| a.minimum(x)),
                Opcode::Max => with_floats!(|a, x| a.maximum(x)),
                Opcode::AtLeast => with_floats!(|a, x| a.at_least(x)),
                Opcode::AtMost => with_floats!(|a, x| a.at_most(x)),
                Opcode::And => with_floats!(|a, x| S::F32s::from_bits(a.to_bits() & x.to_bits())),
                Opcode::Or => with_floats!(|a, x| S::F32s::from_bits(a.to_bits() | x.to_bits())),
                Opcode::Xor => with_floats!(|a, x| S::F32s::from_bits(a.to_bits() ^ x.to_bits())),
                Opcode::Equal => with_floats!(|a, x| truth::<S>(a.simd_eq(x))),
                Opcode::Less => with_floats!(|a, x| truth::<S>(a.simd_lt(x))),
                Opcode::LessOrEqual => with_floats!(|a, x| truth::<S>(a.simd_le(x))),
                Opcode::Greater => with_floats!(|a, x| truth::<S>(a.simd_gt(x))),
                Opcode::GreaterOrEqual => with_floats!(|a, x| truth::<S>(a.simd_ge(x))),
                Opcode::Select => with_floats!(|a, x, y| a.is_sign_negative().select(x, y)),
                Opcode::IfEqual => with_floats!(|a, x, y, z| x.simd_eq(y).select(a, z)),
                Opcode::IfLess => with_floats!(|a, x, y, z| x.simd_lt(y).select(a, z)),
                Opcode::IfLessOrEqual => with_floats!(|a, x, y, z| x.simd_le(y).select(a, z)),
                Opcode::Affine => with_floats!(|a, x, y| a * x + y),
                Opcode::Clamp => with_floats!(|a, x, y| a.at_least(x).at_most(y)),
                Opcode::DivRound => with_floats!(|a, x| (a / x).round_ties_even()),
                Opcode::Quantize => with_floats!(|a, x, y, z| quantized::<S>(a / x, [y, z])),
                Opcode::AddMul => with_floats!(|a, x, y| (a + x) * y),
            }
            if let Some(target) = store {
                store!(F32, target);
            }
        }
    }
}

#[inline(always)]
fn truth<S: Lanes>(mask: S::Mask32s) -> S::F32s {
    mask.to_vector().bitcast()
}

/// Adding zero turns -0 into the only zero that an integer has.
#[inline(always)]
fn saturated<S: Lanes>(simd: S, a: S::F32s, [lowest, highest]: [f32; 2]) -> S::F32s {
    let bounded = a.at_least(lowest).at_most(highest).trunc() + 0.0;
    a.is_nan().select(simd.splat(0.0), bounded)
}

#[inline(always)]
fn quantized<S: Lanes>(a: S::F32s, [lowest, highest]: [S::F32s; 2]) -> S::F32s {
    /// A sum of this size has no bits for a fraction.
    const ROUNDER: f32 = (3 << 22) as f32;
    a.simd_gt(lowest).select(a, lowest).at_most(highest) + ROUNDER - ROUNDER
}

/// Writes four vectors of numbers below 256 to the start of `to`, and moves that on.
#[inline(always)]
fn store_four<S: Lanes>([a, b, c, d]: [S::I32s; 4], to: &mut &mut [u8]) {
    let [low, high] = [a.saturating_narrow(b), c.saturating_narrow(d)];
    let (bytes, rest) = std::mem::take(to).split_at_mut(4 * S::LANES);
    low.cast_unsigned().narrow(high.cast_unsigned()).store_slice(bytes);
    *to = rest;
}
