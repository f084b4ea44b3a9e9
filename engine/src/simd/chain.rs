//! An accumulator machine for runs of cheap element-wise operations.
//!
//! The accumulator is several vectors that stay in registers from one instruction to the next, so
//! a run costs about what compiled code would, with one predictable jump per instruction on top.
//! It holds `f32`s, or masks of all ones or zeros for bools.

use std::ptr::NonNull;

use smallvec::SmallVec;

use super::floats::{BF16, F16, F32, Format, Overflow};
use super::*;

const VECTORS: usize = 8;

/// The fewest elements that a chain handles.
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
    LoadF16, LoadBF16, LoadBool,
    StoreF16, StoreBF16, StoreBool,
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

    fn operand_count(self) -> usize {
        use Opcode::*;
        match self {
            Neg | Abs | Floor | Ceil | Trunc | RoundEven | Sqrt | Not | Square | RoundF16 => 0,
            Select => 2,
            _ => 1,
        }
    }

    pub(crate) fn loads(self) -> bool {
        matches!(self, Opcode::LoadF16 | Opcode::LoadBF16 | Opcode::LoadBool)
    }

    pub(crate) fn stores(self) -> bool {
        matches!(self, Opcode::StoreF16 | Opcode::StoreBF16 | Opcode::StoreBool)
    }
}

/// Loading and storing `f32`s ride on an instruction, since a branch costs less than a jump.
/// Each number is a position in [`Chain::operands`].
struct Instruction {
    load: Option<u16>,
    opcode: Opcode,
    operands: [u16; 2],
    store: Option<u16>,
}

/// A register that a chain uses, and what it asks of it.
struct Operand {
    register: usize,
    width: usize,
    written: bool,
}

/// A run of instructions.
#[derive(Default)]
pub(crate) struct Chain {
    code: Vec<Instruction>,
    operands: Vec<Operand>,
}

#[derive(Clone, Copy)]
struct Address {
    start: NonNull<u8>,
    /// All ones if the operand moves on with each chunk, else zero.
    moves: usize,
}

impl Chain {
    /// Adds an instruction on the registers `operands`. The accumulator is first loaded from
    /// `load`, if given, and afterwards stored to `store`.
    pub(crate) fn push(
        &mut self,
        load: Option<usize>,
        opcode: Opcode,
        operands: &[usize],
        store: Option<usize>,
    ) {
        assert_eq!(operands.len(), opcode.operand_count());
        let mut positions = [0; 2];
        for (position, &register) in positions.iter_mut().zip(operands) {
            *position = self.operand(register, opcode.operand_width(), opcode.stores());
        }
        let load = load.map(|register| self.operand(register, 4, false));
        let store = store.map(|register| self.operand(register, 4, true));
        self.code.push(Instruction { load, opcode, operands: positions, store });
    }

    fn operand(&mut self, register: usize, width: usize, written: bool) -> u16 {
        let known = self.operands.iter().position(|operand| operand.register == register);
        let position = known.unwrap_or_else(|| {
            self.operands.push(Operand { register, width, written });
            self.operands.len() - 1
        });
        let operand = &mut self.operands[position];
        (operand.width, operand.written) = (operand.width.max(width), operand.written | written);
        position.try_into().expect("an expression has few terms")
    }

    /// Runs on `len` elements, or one chunk if that is more. Every register must have that room.
    pub(crate) fn run(&self, isa: Isa, registers: &mut [Register], len: usize) {
        let len = len.max(CHUNK);
        let unset = Address { start: NonNull::dangling(), moves: 0 };
        let mut addresses = SmallVec::<[Address; 16]>::from_elem(unset, self.operands.len());
        for (address, &Operand { register, width, written }) in
            addresses.iter_mut().zip(&self.operands)
        {
            let register = &mut registers[register];
            let moves = matches!(register, Register::Read(_) | Register::Write(_));
            assert!(register.bytes().len() >= width * if moves { len } else { CHUNK });
            address.moves = if moves { usize::MAX } else { 0 };
            address.start = match register {
                Register::Write(bytes) | Register::Local(bytes) => NonNull::from_mut(*bytes).cast(),
                Register::Read(bytes) | Register::Uniform(bytes) => {
                    assert!(!written);
                    NonNull::from_ref(*bytes).cast()
                }
            };
            assert!(address.start.addr().get() & (width - 1) == 0);
        }
        let (code, addresses) = (&self.code[..], &addresses[..]);
        // SAFETY: `push` listed every operand, and each one's size, alignment and mutability has
        // just been checked.
        dispatch!(isa, simd => unsafe { execute(simd, code, addresses, len) });
    }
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

    /// # Safety
    /// As for [`Address::lanes`].
    #[inline(always)]
    unsafe fn at<S: Lanes, T>(self, first: usize, vector: usize) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.start.cast::<T>().add(first & self.moves).add(vector * S::LANES).as_ptr() }
    }
}

/// # Safety
/// Each operand must have an address that is aligned and holds `len` elements of its opcode's width, or one chunk if it
/// does not move. Those that are stored to must be writable. `len` must be at least a chunk.
#[inline(always)]
unsafe fn execute<S: Lanes>(simd: S, code: &[Instruction], addresses: &[Address], len: usize) {
    let mut accumulator = [simd.splat(0.0); VECTORS];
    // The last turn overlaps the one before it. No register is both an input and an output.
    for first in (0..len).step_by(VECTORS * S::LANES) {
        let first = first.min(len - VECTORS * S::LANES);
        for &Instruction { load, opcode, operands: [x, y], store } in code {
            // Unrolled by hand: one loop that the compiler kept would put the accumulator in memory.
            macro_rules! each {
                (|$a:pat_param, $v:pat_param| $body:expr) => { each!($a, $v, $body, 0 1 2 3 4 5 6 7) };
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
            macro_rules! with_operand {
                ($operand:expr, |$a:pat_param, $lanes:ident| $body:expr) => {{
                    let address = address!($operand);
                    each!(|$a, v| {
                        // SAFETY: the caller's promise; the borrow ends with this vector's load.
                        let $lanes = unsafe { address.lanes::<S, _>(first, v) };
                        $body
                    })
                }};
            }
            macro_rules! binary {
                (|$a:ident, $x:ident| $body:expr) => {
                    with_operand!(x, |$a, lanes| {
                        let $x = simd.load(lanes);
                        $body
                    })
                };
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
            if let Some(source) = load {
                with_operand!(source, |_, lanes| simd.load(lanes));
            }
            match opcode {
                Opcode::LoadF16 => with_operand!(x, |_, lanes| F16::load(simd, lanes)),
                Opcode::LoadBF16 => with_operand!(x, |_, lanes| BF16::load(simd, lanes)),
                Opcode::LoadBool => with_operand!(x, |_, lanes| truth::<S>(
                    simd.load_u8(lanes).bitcast::<S::i32s>().simd_gt(0)
                )),
                Opcode::StoreF16 => store!(F16, x),
                Opcode::StoreBF16 => store!(BF16, x),
                Opcode::StoreBool => {
                    let ([a, b, c, d, e, f, g, h], address) = (accumulator, address!(x));
                    // SAFETY: the caller's promise; the borrow ends with these stores.
                    let bools = unsafe { address.lanes_mut::<S, u8>(first, 0, VECTORS) };
                    let (low, high) = bools.split_at_mut(4 * S::LANES);
                    store_bools::<S>(a, b, c, d, low);
                    store_bools::<S>(e, f, g, h, high);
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
                Opcode::Min => binary!(|a, x| a.minimum(x)),
                Opcode::Max => binary!(|a, x| a.maximum(x)),
                Opcode::AtLeast => binary!(|a, x| a.at_least(x)),
                Opcode::AtMost => binary!(|a, x| a.at_most(x)),
                Opcode::And => binary!(|a, x| S::f32s::from_bits(a.to_bits() & x.to_bits())),
                Opcode::Or => binary!(|a, x| S::f32s::from_bits(a.to_bits() | x.to_bits())),
                Opcode::Xor => binary!(|a, x| S::f32s::from_bits(a.to_bits() ^ x.to_bits())),
                Opcode::Equal => binary!(|a, x| truth::<S>(a.simd_eq(x))),
                Opcode::Less => binary!(|a, x| truth::<S>(a.simd_lt(x))),
                Opcode::LessOrEqual => binary!(|a, x| truth::<S>(a.simd_le(x))),
                Opcode::Greater => binary!(|a, x| truth::<S>(a.simd_gt(x))),
                Opcode::GreaterOrEqual => binary!(|a, x| truth::<S>(a.simd_ge(x))),
                Opcode::Select => {
                    let (yes, no) = (address!(x), address!(y));
                    each!(|a, v| {
                        // SAFETY: the caller's promise; the borrows end with this vector's loads.
                        let (yes, no) =
                            unsafe { (yes.lanes::<S, _>(first, v), no.lanes::<S, _>(first, v)) };
                        a.is_sign_negative().select(simd.load(yes), simd.load(no))
                    })
                }
            }
            if let Some(target) = store {
                store!(F32, target);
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
