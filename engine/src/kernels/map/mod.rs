//! Fused element-wise expressions, in one pass over memory.
//!
//! The result is computed in blocks that fit the first-level cache. Within a block, runs of cheap
//! float operations go through the [accumulator machine](crate::simd::chain), and everything else
//! is a vectorised loop.

mod blocks;
mod call;
mod casts;
mod feed;
mod functions;
mod select;
mod stages;

use bytemuck::{bytes_of, cast_slice_mut};
use smallvec::{SmallVec, smallvec};
use tensorproof_ir::OpError;

use self::blocks::Blocks;
use self::feed::{Block, Feed, Staged};
use self::stages::{Content, Stages};
use super::copy;
use crate::Options;
use crate::program::{Dims, Expression};
use crate::runtime::{CACHE_LINE, SharedSlice, Workers, with_scratch};
use crate::schedule::{
    InPlace, Kernel, Layout, Placed, Request, Schedule, coalesce, row_major_order, share,
    step_index, unravel, width,
};
use crate::simd::chain::{CHUNK, Register};

/// The most elements in a block, which is halved if more than a few registers must hold one.
const BLOCK: usize = 16 * CHUNK;
/// Starting a block, and starting a row, cost as much as gathering this many elements of an
/// operand.
const BLOCK_COST: usize = 1536;
const ROW_COST: usize = 256;

pub(crate) fn plan(
    schedule: &mut Schedule,
    expression: &Expression,
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    let order = choose_order(args, request);
    let args: Vec<Placed> = args.iter().map(|arg| untransposed(schedule, arg, &order)).collect();
    let uniform: Vec<Option<&[u8]>> = args.iter().map(uniform_constant).collect();
    let isa = schedule.options.isa;
    let operations = select::operations(isa, expression, &uniform)?;
    let cost = operations.len().div_ceil(2)
        + 2 * operations.iter().filter(|o| matches!(o.work, select::Work::Loop(_))).count();
    let stages = Stages::new(isa, operations);

    let layout = Layout::dense(request.shape, &order);
    let layouts = args.iter().map(|arg| &arg.layout).chain([&layout]);
    let mut layouts = coalesce(layouts.map(|layout| layout.permuted(&order)).collect::<Vec<_>>());
    let shape = layouts.pop().expect("the result's comes last").shape;
    let joined: Vec<_> = args.iter().zip(layouts).map(|(arg, to)| arg.with_layout(to)).collect();
    let (blocks, feeds) = choose_blocks(schedule.options, &shape, &joined, &stages);
    let count = blocks.count(layout.count());
    let kernel = MapKernel {
        terms: expression.terms.len() - args.len(),
        has_chain: stages.has_chain(),
        streams: stages.streams() && feeds.iter().all(Feed::streams),
        tasks: count.div_ceil(schedule.items_per_task(count, layout.count() / count * cost / 2)),
        width: width(request.dtype),
        stages,
        feeds,
        blocks,
    };
    Ok(schedule.emit(kernel, &args.iter().collect::<Vec<_>>(), request.dtype, layout))
}

/// Follows the operands that fill memory, and among them the wish.
fn choose_order(args: &[&Placed], request: Request) -> Dims {
    let mut orders = args
        .iter()
        .filter(|arg| !arg.layout.is_broadcast())
        .map(|arg| arg.layout.order())
        .peekable();
    let first = orders.peek().cloned();
    let wished =
        request.order.filter(|&wish| first.is_none() || orders.any(|order| order == *wish));
    wished.cloned().or(first).unwrap_or_else(|| row_major_order(request.shape.len()))
}

/// Transposing tile by tile beforehand beats reading across rows element by element.
fn untransposed(schedule: &mut Schedule, arg: &Placed, order: &[usize]) -> Placed {
    let layout = arg.layout.permuted(order).coalesced();
    let crosses_rows = layout
        .strides
        .split_last()
        .is_some_and(|(inner, outer)| inner.abs() > 1 && outer.contains(&1));
    if crosses_rows && !layout.is_broadcast() && layout.count() > BLOCK_COST {
        copy::copy(schedule, arg, order)
    } else {
        arg.clone()
    }
}

fn uniform_constant(arg: &Placed) -> Option<&[u8]> {
    let bytes = arg.constant_bytes().filter(|_| arg.layout.is_uniform())?;
    Some(&bytes[arg.layout.offset * width(arg.dtype)..][..width(arg.dtype)])
}

/// Boxes, unless it costs less to go row by row than to gather operands.
fn choose_blocks(
    options: &Options,
    shape: &[usize],
    args: &[Placed],
    stages: &Stages,
) -> (Blocks, Vec<Feed>) {
    let fed = |blocks: Blocks| {
        let feed =
            |(position, arg)| Feed::new(options.isa, arg, &blocks, stages.loops_read(position));
        let feeds: Vec<Feed> = args.iter().enumerate().map(feed).collect();
        (blocks, feeds)
    };
    let cost = |(blocks, feeds): &(Blocks, Vec<Feed>)| {
        let gathered = feeds.iter().filter(|feed| feed.is_restaged(blocks)).count();
        let rows = if blocks.by_rows { blocks.steps } else { 0 };
        gathered as f64 + (BLOCK_COST + rows * ROW_COST) as f64 / blocks.len() as f64
    };
    let held = args.len() + stages.temporaries.iter().filter(|&&local| !local).count();
    let most =
        (if held * stages.widest > 24 { BLOCK / 2 } else { BLOCK }).min(options.task_size.max(1));
    let boxes = fed(Blocks::boxes(shape, most));
    let rows = Blocks::rows(shape, most).map(fed);
    rows.filter(|rows| cost(rows) < cost(&boxes)).unwrap_or(boxes)
}

struct MapKernel {
    stages: Stages,
    feeds: Vec<Feed>,
    blocks: Blocks,
    terms: usize,
    has_chain: bool,
    /// Whether the blocks along one axis may be run as one, since nothing is held for a whole
    /// block.
    streams: bool,
    /// The bytes in an element of the result.
    width: usize,
    tasks: usize,
}

impl Kernel for MapKernel {
    fn name(&self) -> String {
        format!("map of {}{}", self.terms, if self.blocks.by_rows { ", by rows" } else { "" })
    }

    fn in_place(&self) -> Option<&dyn InPlace> {
        Some(self)
    }

    /// A map of one axis also takes a shorter `output`, with inputs that are no shorter.
    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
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
        let (tasks, output) = (self.tasks.min(count), SharedSlice::new(output));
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
        let (Stages { inputs: sources, temporaries, .. }, blocks) = (&self.stages, &self.blocks);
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
                        Some(input) => self.feeds[arg].fetch(input, &block, staging, staged),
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
