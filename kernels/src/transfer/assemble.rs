//! The step that fills a buffer from regions of others.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::OpError;

use super::{Conversion, Fill, Region};
use crate::runtime::Workers;
use crate::schedule::{Buffers, Extent, Extents, Kernel, Operand};

/// A piece of this many elements stays in the cache while it is padded or transposed.
const PIECE: usize = 16384;
/// Bounds the time that binding takes, and the memory of its result.
const MOST_PIECES: usize = 4096;

pub(crate) struct Assemble {
    name: &'static str,
    /// Each with the position of the input that it reads.
    pieces: Vec<(usize, Fill)>,
    tasks: Vec<Range<usize>>,
    /// What is read of each input up to the last that is, and what is written.
    read: Vec<Extent>,
    written: Extent,
}

impl Assemble {
    /// Cuts `regions` into pieces, each with its region's input.
    pub(crate) fn cut(
        regions: impl IntoIterator<Item = (usize, Region)>,
        len: usize,
        per_task: usize,
    ) -> Vec<(usize, Region)> {
        let (limit, mut pieces) = (per_task.min(PIECE).max(len / MOST_PIECES), Vec::new());
        for (input, region) in regions.into_iter().filter(|(_, region)| region.count() > 0) {
            region.cut(limit, &mut |piece| pieces.push((input, piece)));
        }
        pieces
    }

    /// Deals `pieces`, which must not overlap, in order to `tasks` that each have as much to do.
    pub(crate) fn new(
        name: &'static str,
        conversion: Conversion,
        pieces: &[(usize, Region)],
        tasks: usize,
    ) -> Assemble {
        let inputs = pieces.iter().map(|(input, _)| input + 1).max().unwrap_or(0);
        let (mut read, mut written, mut done) =
            (vec![Extent::default(); inputs], Extent::default(), 0);
        let total: usize = pieces.iter().map(|(_, piece)| piece.count()).sum();
        let task_of = |(input, piece): &(usize, Region)| {
            let [from, to] = piece.extents(conversion);
            (read[*input], written) = (read[*input].join(from), written.join(to));
            done += piece.count();
            (done - piece.count().div_ceil(2)) / total.div_ceil(tasks)
        };
        let lengths = pieces.iter().map(task_of).dedup_with_count().map(|(length, _)| length);
        let range = |end: &mut usize, length| Some(std::mem::replace(end, *end + length)..*end);
        let tasks = lengths.scan(0, range).collect();
        let pieces = pieces.iter().map(|(input, piece)| (*input, piece.plan(conversion))).collect();
        Assemble { name, pieces, tasks, read, written }
    }
}

impl Kernel for Assemble {
    fn name(&self) -> String {
        self.name.into()
    }

    fn extents(&self, inputs: &[&Operand]) -> Extents {
        let read = |position| self.read.get(position).copied().unwrap_or_default();
        Extents { inputs: (0..inputs.len()).map(read).collect(), output: self.written }
    }

    fn table_bytes(&self) -> usize {
        size_of_val(&self.pieces[..])
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.tasks.len(), |task| {
            for (input, piece) in &self.pieces[self.tasks[task].clone()] {
                // SAFETY: the buffers hold every piece, and each piece has one task.
                unsafe { piece.run(buffers.input(*input), buffers.output(), Some(0)) };
            }
        });
        Ok(())
    }

    fn only_rearranges(&self) -> bool {
        true
    }

    fn needs_alignment(&self) -> bool {
        false
    }
}
