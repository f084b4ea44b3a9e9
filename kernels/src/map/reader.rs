//! How a map reads one of its arguments.

use super::blocks::Blocks;
use crate::schedule::{Layout, Operand, row_major_order, width};
use crate::simd::Isa;
use crate::simd::chain::Register;
use crate::transfer::{Axis, Conversion, Transfer};

pub(super) struct Reader {
    /// Has the axes that the blocks were cut from.
    layout: Layout,
    width: usize,
    /// The bytes that the argument's buffer must hold.
    end: usize,
    access: Access,
}

enum Access {
    /// A block is one run of the argument.
    Run,
    /// A block is [`Register::Rows`].
    Rows { step: usize, are_uniform: bool },
    /// A block is copied out: the last along its axis, or else a whole one. Each has its length.
    Gathered(Box<[(usize, Transfer); 2]>),
}

/// One block of a task.
pub(super) struct Block<'a> {
    /// Of its first sheet.
    pub index: &'a [usize],
    pub len: usize,
    /// The elements that a register must have room for.
    pub padded: usize,
}

/// The position and length of what a staging area holds, so that it is not filled twice alike.
pub(super) type Staged = (usize, usize);

impl Reader {
    /// `arg` has the axes of `blocks`. A loop needs a whole block even of one repeated element.
    pub(super) fn new(isa: Isa, arg: &Operand, blocks: &Blocks, read_by_loop: bool) -> Reader {
        let transfer = |steps: usize| {
            let Layout { shape, strides, .. } = blocks.part(&arg.layout, steps);
            let staged = Layout::row_major(&shape).strides;
            let axis = |at| Axis { size: shape[at], from: strides[at], to: staged[at] };
            let conversion = Conversion { isa, from: arg.dtype, to: arg.dtype };
            (steps * blocks.sheet, Transfer::new(conversion, (0, 0), (0..shape.len()).map(axis)))
        };
        let part = blocks.part(&arg.layout, blocks.size());
        let access = match part.strides[..] {
            _ if part.is_dense(&row_major_order(part.shape.len())) => Access::Run,
            _ if part.is_uniform() && !read_by_loop => Access::Rows { step: 0, are_uniform: true },
            [step @ (0..), along @ (0 | 1)] if blocks.by_rows && !read_by_loop => {
                Access::Rows { step: step as usize, are_uniform: along == 0 }
            }
            _ => {
                let last = (blocks.size() - 1) % blocks.steps + 1;
                Access::Gathered(Box::new([last, blocks.steps].map(transfer)))
            }
        };
        let width = width(arg.dtype);
        Reader { layout: arg.layout.clone(), width, end: arg.layout.end() * width, access }
    }

    /// Whether a block may be longer than its staging area.
    pub(super) fn streams(&self) -> bool {
        !matches!(self.access, Access::Gathered(_))
    }

    /// Whether most blocks must be gathered anew.
    pub(super) fn is_restaged(&self, blocks: &Blocks) -> bool {
        let moves = self.layout.strides[blocks.outer.len() - 1] != 0;
        !self.streams() && (moves || blocks.size() <= 2 * blocks.steps)
    }

    /// The register for `block`: the input itself if it can be, else a copy in `staging`.
    #[inline]
    pub(super) fn fetch<'a>(
        &self,
        input: &'a [u8],
        block: &Block,
        staging: &'a mut [u8],
        staged: &mut Staged,
    ) -> Register<'a> {
        let start = self.layout.position(block.index) as usize * self.width;
        let is_stale = staged.0 != start || staged.1 < block.len;
        match &self.access {
            Access::Run => match input[start..].get(..block.padded * self.width) {
                Some(run) => return Register::Read(run),
                None => staging[..input.len() - start].copy_from_slice(&input[start..]),
            },
            &Access::Rows { step, are_uniform } => {
                return Register::Rows { bytes: &input[start..], step, are_uniform };
            }
            Access::Gathered(transfers) if is_stale => {
                let (len, transfer) = &transfers[usize::from(block.len > transfers[0].0)];
                assert!(self.end <= input.len() && len * self.width <= staging.len());
                // SAFETY: the block is a part of the layout, and both buffers have been measured.
                unsafe { transfer.run(input[start..].as_ptr(), staging.as_mut_ptr()) };
                *staged = (start, *len);
            }
            Access::Gathered(_) => {}
        }
        Register::Read(staging)
    }
}
