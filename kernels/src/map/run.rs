//! Runs a bound map, block by block.

use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice_mut};
use smallvec::{SmallVec, smallvec};
use tensorproof_ir::OpError;

use super::blocks::Blocks;
use super::reader::{Block, Reader, Staged};
use super::stages::{Content, Stages};
use crate::runtime::{CACHE_LINE, SharedSlice, Workers, with_scratch};
use crate::schedule::{InPlace, Kernel, share, step_index, unravel};
use crate::simd::chain::{CHUNK, Register};

pub(super) struct MapKernel {
    pub stages: Arc<Stages>,
    pub readers: Vec<Reader>,
    pub blocks: Blocks,
    pub terms: usize,
    pub has_chain: bool,
    /// Whether the blocks along one axis may be run as one, since nothing is held for a whole
    /// block.
    pub streams: bool,
    /// The bytes in an element of the result.
    pub width: usize,
    pub tasks: usize,
}

impl Kernel for MapKernel {
    fn name(&self) -> String {
        format!("map of {}{}", self.terms, if self.blocks.by_rows { ", by rows" } else { "" })
    }

    fn in_place(&self) -> Option<&dyn InPlace> {
        Some(self)
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let inputs: SmallVec<[_; 8]> = inputs.iter().copied().map(Some).collect();
        self.run_in_place(workers, &inputs, output);
        Ok(())
    }
}

impl InPlace for MapKernel {
    fn run_in_place(&self, workers: &Workers, inputs: &[Option<&[u8]>], output: &mut [u8]) {
        let MapKernel { stages, blocks, .. } = self;
        // The odd line keeps the registers from all falling into the same cache sets.
        let area = blocks.len().next_multiple_of(CHUNK) * stages.widest + CACHE_LINE;
        let bytes = area * (stages.inputs.len() + 1 + stages.temporaries.len());
        if self.tasks == 1 {
            return with_scratch(bytes, |scratch| self.run_task(inputs, 0, output, scratch, area));
        }
        let (len, count) = (output.len(), blocks.count(output.len() / self.width));
        let (tasks, output) = (self.tasks, SharedSlice::new(output));
        workers.for_each(tasks, |task| {
            let own = share(count, task, tasks);
            let [first, end] = [own.start, own.end].map(|block| blocks.start(block));
            let [start, end] = [first, end].map(|sheet| len.min(sheet * blocks.sheet * self.width));
            // SAFETY: the tasks' blocks are disjoint.
            let output = unsafe { output.part(start..end) };
            with_scratch(bytes, |scratch| self.run_task(inputs, first, output, scratch, area));
        });
    }
}

impl MapKernel {
    /// Fills `output`, which starts with sheet number `first`.
    fn run_task(
        &self,
        inputs: &[Option<&[u8]>],
        first: usize,
        mut output: &mut [u8],
        scratch: &mut [u8],
        area: usize,
    ) {
        let (Stages { inputs: sources, temporaries, .. }, blocks) = (&*self.stages, &self.blocks);
        for (source, staging) in sources.iter().zip(scratch.chunks_exact_mut(area)) {
            if let (Content::Literal(value), true) = (&source.content, source.read_by_loop) {
                cast_slice_mut(staging)[..blocks.len()].fill(*value);
            }
        }
        // An operand that is overwritten in place is staged.
        let streams = self.streams && !inputs.contains(&None);
        let mut staged: SmallVec<[Staged; 8]> = smallvec![(0, 0); sources.len()];
        let (mut index, mut sheets) =
            (unravel(&blocks.outer, first), output.len() / self.width / blocks.sheet);
        while sheets > 0 {
            let rest = sheets.min(blocks.size() - index[index.len() - 1]);
            let steps = if streams { rest } else { rest.min(blocks.steps) };
            let len = steps * blocks.sheet;
            let output =
                output.split_off_mut(..len * self.width).expect("a block lies within its task");
            let padded = if self.has_chain { len.max(CHUNK) } else { len };
            let block = Block { index: &index, len, padded };
            let mut free = &mut scratch[..];
            let mut next_area = || free.split_off_mut(..area).expect("each register has an area");
            let mut registers = SmallVec::<[Register; 12]>::new();
            for (source, staged) in sources.iter().zip(&mut staged) {
                let staging = next_area();
                registers.push(match source.content {
                    Content::Argument(arg) => match inputs[arg] {
                        Some(input) => self.readers[arg].fetch(input, &block, staging, staged),
                        None => {
                            staging[..output.len()].copy_from_slice(output);
                            Register::Read(staging)
                        }
                    },
                    Content::Literal(_) if source.read_by_loop => Register::Read(staging),
                    Content::Literal(ref value) => Register::uniform(bytes_of(value)),
                });
            }
            let for_result = next_area();
            registers.push(Register::Write(if padded == len { output } else { for_result }));
            for &local in temporaries {
                let area = next_area();
                registers.push(if local { Register::Local(area) } else { Register::Write(area) });
            }
            self.stages
                .run(&mut registers, if blocks.by_rows { [steps, blocks.sheet] } else { [1, len] });
            drop(registers);
            if padded != len {
                output.copy_from_slice(&for_result[..output.len()]);
            }
            step_index(&blocks.outer, &mut index, steps);
            sheets -= steps;
        }
    }
}
