//! An accumulator machine for runs of cheap element-wise operations.
//!
//! The accumulator is several vectors that stay in registers from one instruction to the next, so
//! a run costs about what compiled code would, with one predictable jump per instruction on top.
//! It holds `f32`s, or masks of all ones or zeros for bools.

mod execute;
mod opcode;

use smallvec::SmallVec;

use self::execute::{Address, execute};
pub(crate) use self::opcode::Opcode;
use super::{Isa, MAX_LANES, dispatch};

/// As many as leave a few of AVX2's 16 registers to work in.
const VECTORS: usize = 12;

/// The fewest elements that a chain handles.
pub(crate) const CHUNK: usize = VECTORS * MAX_LANES;

/// Memory that the machine reads or writes.
pub(crate) enum Register<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
    /// Rows that start `step` elements apart. If they are uniform, each is one element repeated.
    Rows {
        bytes: &'a [u8],
        step: usize,
        are_uniform: bool,
    },
    /// One chunk, for a value that is read only by the chain that writes it.
    Local(&'a mut [u8]),
}

impl<'a> Register<'a> {
    /// The element that `bytes` start with, everywhere.
    pub(crate) fn uniform(bytes: &'a [u8]) -> Self {
        Register::Rows { bytes, step: 0, are_uniform: true }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Register::Read(bytes) | Register::Rows { bytes, .. } => bytes,
            Register::Write(bytes) | Register::Local(bytes) => bytes,
        }
    }
}

/// Loading and storing `f32`s ride on an instruction, since a branch costs less than a jump.
/// Each number is a position in [`Chain::operands`].
struct Instruction {
    load: Option<u16>,
    opcode: Opcode,
    operands: [u16; 3],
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
        let mut positions = [0; 3];
        for (position, &register) in positions.iter_mut().zip(operands) {
            *position = self.operand(register, opcode.operand_width(), opcode.stores());
        }
        let load = load.map(|register| self.operand(register, 4, false));
        let store = store.map(|register| self.operand(register, 4, true));
        if let Some(last) = self.code.last_mut().filter(|last| last.store.or(load).is_none())
            && let Some(both) = last.opcode.then(opcode)
        {
            (last.opcode, last.operands[1], last.store) = (both, positions[0], store);
            return;
        }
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

    /// Runs on `rows` rows of `len` elements, or of one chunk if that is more. Every register must
    /// have that room.
    pub(crate) fn run(&self, isa: Isa, registers: &mut [Register], [rows, len]: [usize; 2]) {
        let len = len.max(CHUNK);
        let unset =
            Address { start: std::ptr::null_mut(), moves: 0, next_row: 0, is_uniform: false };
        let mut addresses = SmallVec::<[Address; 8]>::from_elem(unset, self.operands.len());
        for (address, &Operand { register, width, written }) in
            addresses.iter_mut().zip(&self.operands)
        {
            let register = &mut registers[register];
            let (step, in_row, moves) = match *register {
                Register::Read(_) | Register::Write(_) => (len, len, usize::MAX),
                Register::Rows { step, are_uniform: false, .. } => (step, len, usize::MAX),
                Register::Rows { step, are_uniform: true, .. } => (step, 1, 0),
                Register::Local(_) => (0, CHUNK, 0),
            };
            assert!(register.bytes().len() >= width * ((rows - 1) * step + in_row));
            let start = match register {
                Register::Write(bytes) | Register::Local(bytes) => bytes.as_mut_ptr(),
                Register::Read(bytes) | Register::Rows { bytes, .. } => {
                    assert!(!written);
                    bytes.as_ptr().cast_mut()
                }
            };
            assert!(start.addr() & (width - 1) == 0);
            *address = Address { start, moves, next_row: step * width, is_uniform: in_row == 1 };
        }
        let (code, addresses) = (&self.code[..], &mut addresses[..]);
        // SAFETY: `push` listed every operand, and each one's size, alignment and mutability has
        // just been checked.
        dispatch!(isa, simd => unsafe { execute(simd, code, addresses, [rows, len]) });
    }
}
