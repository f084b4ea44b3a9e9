//! The step that fills a buffer from regions of others.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::OpError;

use super::{Conversion, Fill, Region};
use crate::runtime::Workers;
use crate::schedule::{Buffers, Kernel, width};

/// A piece of this many elements stays in the cache while it is padded or transposed.
const PIECE: usize = 16384;
const MOST_PIECES: usize = 4096;

pub(crate) struct Assemble {
    name: &'static str,
    /// Each with the position of the input that it reads.
    pieces: Vec<(usize, Fill)>,
    tasks: Vec<Range<usize>>,
    /// What each input, and then the output, must hold.
    bytes: Vec<usize>,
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
        let (mut bytes, mut done) = (vec![0; inputs + 1], 0);
        let total: usize = pieces.iter().map(|(_, piece)| piece.count()).sum();
        let task_of = |(input, piece): &(usize, Region)| {
            let [read, written] = piece.ends();
            bytes[*input] = bytes[*input].max(read * width(conversion.from));
            bytes[inputs] = bytes[inputs].max(written * width(conversion.to));
            done += piece.count();
            (done - piece.count().div_ceil(2)) / total.div_ceil(tasks)
        };
        let lengths = pieces.iter().map(task_of).dedup_with_count().map(|(length, _)| length);
        let range = |end: &mut usize, length| Some(std::mem::replace(end, *end + length)..*end);
        let tasks = lengths.scan(0, range).collect();
        let pieces = pieces.iter().map(|(input, piece)| (*input, piece.plan(conversion))).collect();
        Assemble { name, pieces, tasks, bytes }
    }
}

impl Kernel for Assemble {
    fn name(&self) -> String {
        self.name.into()
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        let lengths = inputs[..self.bytes.len() - 1].iter().map(|input| input.len());
        assert!(lengths.chain([output.len()]).zip(&self.bytes).all(|(has, &needs)| has >= needs));
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.tasks.len(), |task| {
            for (input, piece) in &self.pieces[self.tasks[task].clone()] {
                // SAFETY: the buffers have just been measured, and each piece has one task.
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
