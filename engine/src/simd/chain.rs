//! An accumulator machine for runs of cheap element-wise operations.
//!
//! The accumulator is several vectors that stay in registers from one instruction to the next, so
//! a run costs about what compiled code would, with one predictable jump per instruction on top.
//! It holds `f32`s, or masks of all ones or zeros for bools.

use smallvec::SmallVec;

use super::floats::{BF16, F16, Format, Overflow};
use super::*;

const VECTORS: usize = 8;

/// A chain handles elements in multiples of this.
pub(crate) const CHUNK: usize = VECTORS * MAX_LANES;

/// Memory that the machine reads or writes.
pub(crate) enum Register<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
    /// One chunk that stands for every chunk.
    Uniform(&'a [u8]),
    /// One chunk, for a value that is read only by the chain that writes it.
    Local(&'a mut [u8]),
}

impl Register<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Register::Read(bytes) | Register::Uniform(bytes) => bytes,
            Register::Write(bytes) | Register::Local(bytes) => bytes,
        }
    }
}

/// What an instruction does to the accumulator `a`, given its operands `x` and `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub(crate) enum Opcode {
    Load, LoadF16, LoadBF16, LoadBool,
    Store, StoreF16, StoreBF16, StoreBool,
    Neg, Abs, Floor, Ceil, Trunc, RoundEven, Sqrt, Not, Square, RoundF16,
    Add, Sub, Mul, Div, Min, Max, And, Or, Xor, Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
    /// `x - a`.
    SubFrom,
    /// `x / a`.
    DivInto,
    /// `Max`, for an `x` that is not NaN.
    AtLeast,
    /// `Min`, for an `x` that is not NaN.
    AtMost,
    /// `x` where `a` is true, else `y`.
    Select,
}

impl Opcode {
    fn operand_width(self) -> usize {
        match self {
            Opcode::LoadBool | Opcode::StoreBool => 1,
            Opcode::LoadF16 | Opcode::LoadBF16 | Opcode::StoreF16 | Opcode::StoreBF16 => 2,
            _ => 4,
        }
    }

    pub(crate) fn loads(self) -> bool {
        matches!(self, Opcode::Load | Opcode::LoadF16 | Opcode::LoadBF16 | Opcode::LoadBool)
    }

    pub(crate) fn stores(self) -> bool {
        matches!(self, Opcode::Store | Opcode::StoreF16 | Opcode::StoreBF16 | Opcode::StoreBool)
    }
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub opcode: Opcode,
    /// Numbers of registers.
    pub operands: SmallVec<[usize; 2]>,
}

/// An instruction whose operands have been checked and turned into addresses.
struct Bound {
    opcode: Opcode,
    operands: [Address; 2],
}

#[derive(Clone, Copy)]
struct Address {
    start: *mut u8,
    /// All ones if the operand moves on with each chunk, else zero.
    moves: usize,
}

/// Runs `code` on `len` elements, rounded up to whole chunks, for which every register must have
/// room.
pub(crate) fn run(isa: Isa, code: &[Instruction], registers: &mut [Register], len: usize) {
    let len = len.next_multiple_of(CHUNK);
    // Each pointer is taken once, since borrowing a register again would invalidate it.
    let raw = registers.iter_mut().map(|register| match register {
        Register::Read(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), false, len),
        Register::Uniform(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), false, CHUNK),
        Register::Write(bytes) => (bytes.as_mut_ptr(), bytes.len(), true, len),
        Register::Local(bytes) => (bytes.as_mut_ptr(), bytes.len(), true, CHUNK),
    });
    let raw: SmallVec<[_; 16]> = raw.collect();
    static UNUSED: [f32; CHUNK] = [0.0; CHUNK];
    let bind = |&Instruction { opcode, ref operands }: &Instruction| {
        let mut addresses = [Address { start: UNUSED.as_ptr().cast_mut().cast(), moves: 0 }; 2];
        assert!(!opcode.stores() || !operands.is_empty());
        for (address, &operand) in addresses.iter_mut().zip(operands) {
            let ((start, bytes, writable, used), width) = (raw[operand], opcode.operand_width());
            assert!(bytes >= used * width && start.addr() & (width - 1) == 0);
            assert!(writable || !opcode.stores());
            *address = Address { start, moves: if used == len { usize::MAX } else { 0 } };
        }
        Bound { opcode, operands: addresses }
    };
    let code: SmallVec<[Bound; 24]> = code.iter().map(bind).collect();
    // SAFETY: binding checked each operand's size, alignment and mutability.
    dispatch!(isa, simd => unsafe { execute(simd, &code, len) });
}

impl Address {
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

    #[inline(always)]
    fn at<S: Lanes, T>(self, first: usize, vector: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(first & self.moves).wrapping_add(vector * S::LANES)
    }
}

/// # Safety
/// Each operand must be aligned and hold `len` elements of its opcode's width, or one chunk if it
/// does not move. Those that are stored to must be writable.
#[inline(always)]
unsafe fn execute<S: Lanes>(simd: S, code: &[Bound], len: usize) {
    let mut accumulator = [simd.splat(0.0); VECTORS];
    for first in (0..len).step_by(VECTORS * S::LANES) {
        for &Bound { opcode, operands: [x, y] } in code {
            // Unrolled by hand: one loop that the compiler kept would put the accumulator in memory.
            macro_rules! each {
                (|$a:pat_param, $v:pat_param| $body:expr) => { each!($a, $v, $body, 0 1 2 3 4 5 6 7) };
                ($a:pat_param, $v:pat_param, $body:expr, $($index:literal)*) => {
                    accumulator = [$({ let ($a, $v) = (accumulator[$index], $index); $body }),*]
                };
            }
            macro_rules! read {
                ($address:ident, $v:ident) => {
                    // SAFETY: the caller's promise; the borrow ends with this vector's load.
                    unsafe { $address.lanes::<S, _>(first, $v) }
                };
            }
            macro_rules! written {
                ($v:expr, $vectors:expr) => {
                    // SAFETY: the caller's promise; the borrow ends with this vector's store.
                    unsafe { x.lanes_mut::<S, _>(first, $v, $vectors) }
                };
            }
            macro_rules! binary {
                (|$a:ident, $x:ident| $body:expr) => {
                    each!(|$a, v| {
                        let $x = simd.load(read!(x, v));
                        $body
                    })
                };
            }
            macro_rules! store {
                ($format:ty) => {
                    each!(|a, v| {
                        <$format>::store(simd, a, Overflow::NonFinite, written!(v, 1));
                        a
                    })
                };
            }
            match opcode {
                Opcode::Load => each!(|_, v| simd.load(read!(x, v))),
                Opcode::LoadF16 => each!(|_, v| F16::load(simd, read!(x, v))),
                Opcode::LoadBF16 => each!(|_, v| BF16::load(simd, read!(x, v))),
                Opcode::LoadBool => each!(|_, v| truth::<S>(
                    simd.load_u8(read!(x, v)).bitcast::<S::i32s>().simd_gt(0)
                )),
                Opcode::Store => store!(floats::F32),
                Opcode::StoreF16 => store!(F16),
                Opcode::StoreBF16 => store!(BF16),
                Opcode::StoreBool => {
                    let [a, b, c, d, e, f, g, h] = accumulator;
                    store_bools::<S>(a, b, c, d, written!(0, 4));
                    store_bools::<S>(e, f, g, h, written!(4, 4));
                }
                Opcode::Neg => each!(|a, _| -a),
                Opcode::Abs => each!(|a, _| a.abs()),
                Opcode::Floor => each!(|a, _| a.floor()),
                Opcode::Ceil => each!(|a, _| a.ceil()),
                Opcode::Trunc => each!(|a, _| a.trunc()),
                Opcode::RoundEven => each!(|a, _| a.round_ties_even()),
                Opcode::Sqrt => each!(|a, _| a.sqrt()),
                Opcode::Not => each!(|a, _| S::f32s::from_bits(!a.to_bits())),
                Opcode::Square => each!(|a, _| a * a),
                Opcode::RoundF16 => each!(|a, _| {
                    let mut halves = [0; MAX_LANES];
                    F16::store(simd, a, Overflow::NonFinite, &mut halves);
                    F16::load(simd, &halves)
                }),
                Opcode::Add => binary!(|a, x| a + x),
                Opcode::Sub => binary!(|a, x| a - x),
                Opcode::SubFrom => binary!(|a, x| x - a),
                Opcode::Mul => binary!(|a, x| a * x),
                Opcode::Div => binary!(|a, x| a / x),
                Opcode::DivInto => binary!(|a, x| x / a),
                Opcode::Min => binary!(|a, x| minimum::<S>(a, x)),
                Opcode::Max => binary!(|a, x| maximum::<S>(a, x)),
                Opcode::AtLeast => binary!(|a, x| at_least::<S>(a, x)),
                Opcode::AtMost => binary!(|a, x| at_most::<S>(a, x)),
                Opcode::And => binary!(|a, x| S::f32s::from_bits(a.to_bits() & x.to_bits())),
                Opcode::Or => binary!(|a, x| S::f32s::from_bits(a.to_bits() | x.to_bits())),
                Opcode::Xor => binary!(|a, x| S::f32s::from_bits(a.to_bits() ^ x.to_bits())),
                Opcode::Equal => binary!(|a, x| truth::<S>(a.simd_eq(x))),
                Opcode::Less => binary!(|a, x| truth::<S>(a.simd_lt(x))),
                Opcode::LessOrEqual => binary!(|a, x| truth::<S>(a.simd_le(x))),
                Opcode::Greater => binary!(|a, x| truth::<S>(a.simd_gt(x))),
                Opcode::GreaterOrEqual => binary!(|a, x| truth::<S>(a.simd_ge(x))),
                Opcode::Select => each!(|a, v| {
                    a.is_sign_negative().select(simd.load(read!(x, v)), simd.load(read!(y, v)))
                }),
            }
        }
    }
}

#[inline(always)]
fn truth<S: Lanes>(mask: S::mask32s) -> S::f32s {
    mask.to_vector().bitcast()
}

#[inline(always)]
fn store_bools<S: Lanes>(a: S::f32s, b: S::f32s, c: S::f32s, d: S::f32s, to: &mut [u8]) {
    let low = a.bitcast::<S::i32s>().saturating_narrow(b.bitcast());
    let high = c.bitcast::<S::i32s>().saturating_narrow(d.bitcast());
    (low.saturating_narrow(high).bitcast::<S::u8s>() & 1).store_slice(to);
}
