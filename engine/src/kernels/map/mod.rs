//! Fused element-wise expressions, in one pass over memory.
//!
//! The result is computed in blocks that fit the first-level cache. Within a block, runs of cheap
//! float operations go through the [accumulator machine](crate::simd::chain), and everything else
//! is a vectorised loop.

mod call;
mod casts;
mod functions;
mod routine;
mod select;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use tensorproof_ir::OpError;

use self::routine::{Content, Routine, Source};
use super::copy::{self, with_width};
use crate::program::{Dims, Expression};
use crate::runtime::{Buffer, Workers, with_scratch};
use crate::schedule::{
    Kernel, Layout, Placed, Request, Schedule, coalesce, row_major_order, width,
};
use crate::simd::chain::{CHUNK, Register};

/// The usual number of elements in a block.
const BLOCK: usize = 1024;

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
    let routine = Routine::new(isa, operations);

    let feeds: Vec<Feed> = args.iter().map(|arg| Feed::new(arg, &order)).collect();
    let layout = Layout::dense(request.shape, &order);
    let block = block_length(&feeds).min(layout.count().next_multiple_of(CHUNK));
    let blocks_per_task = schedule.items_per_task(layout.count().div_ceil(block), block * cost / 2);
    let kernel = MapKernel {
        terms: expression.terms.len() - args.len(),
        has_chain: routine.has_chain(),
        follows_rows: follows_rows(&routine, &feeds, block),
        streams: routine.streams(),
        routine,
        feeds,
        width: width(request.dtype),
        block,
        task: blocks_per_task * block,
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
    let [layout] = coalesce([arg.layout.permuted(order)]);
    let crosses_rows = layout
        .strides
        .split_last()
        .is_some_and(|(inner, outer)| inner.abs() > 1 && outer.contains(&1));
    if crosses_rows && !layout.is_broadcast() && layout.count() > BLOCK {
        copy::copy(schedule, arg, order)
    } else {
        arg.clone()
    }
}

fn uniform_constant(arg: &Placed) -> Option<&[u8]> {
    let bytes = arg.constant_bytes().filter(|_| arg.layout.is_uniform())?;
    Some(&bytes[arg.layout.offset * width(arg.dtype)..][..width(arg.dtype)])
}

/// A multiple of the operands' rows where possible: a block then lies within one row, or repeats
/// the block before it.
fn block_length(feeds: &[Feed]) -> usize {
    let rows = feeds.iter().filter(|feed| feed.layout.shape.len() > 1).map(Feed::row);
    let unit = rows
        .min()
        .and_then(|row| (1..=2 * BLOCK / CHUNK).map(|n| n * CHUNK).find(|n| n % row == 0));
    unit.map_or(BLOCK, |unit| unit * (BLOCK / unit).max(1))
}

/// Whether starting a block at each row costs less than staging the operands that have rows.
fn follows_rows(routine: &Routine, feeds: &[Feed], block: usize) -> bool {
    const SHORTEST: usize = 3 * CHUNK;
    let is_direct = |source: &Source| match source.content {
        Content::Argument(arg) => feeds[arg].is_direct(source) && feeds[arg].row() >= SHORTEST,
        Content::Literal(_) => true,
    };
    let mut with_rows = feeds.iter().filter(|feed| feed.layout.shape.len() > 1).peekable();
    let is_staged_once =
        with_rows.peek().is_some() && with_rows.all(|feed| block.is_multiple_of(feed.period));
    routine.sources.iter().all(is_direct) && !is_staged_once
}

/// How one argument is read.
struct Feed {
    /// Coalesced, in the result's order.
    layout: Layout,
    width: usize,
    /// The elements after which the argument repeats.
    period: usize,
}

/// What a staging area holds, so that it need not be filled with the same again.
#[derive(Clone, Copy, PartialEq)]
enum Staged {
    Nothing,
    Repeated { offset: usize },
    Range { phase: usize, len: usize },
}

impl Feed {
    fn new(arg: &Placed, order: &[usize]) -> Feed {
        let [layout] = coalesce([arg.layout.permuted(order)]);
        let period = layout.count() / if layout.strides[0] == 0 { layout.shape[0] } else { 1 };
        Feed { layout, width: width(arg.dtype), period }
    }

    fn row(&self) -> usize {
        self.layout.shape[self.layout.shape.len() - 1]
    }

    fn stride(&self) -> isize {
        self.layout.strides[self.layout.strides.len() - 1]
    }

    /// Whether a stretch of one row can be read without copying it.
    fn is_direct(&self, source: &Source) -> bool {
        self.stride() == 1 || self.stride() == 0 && !source.read_by_loop
    }

    /// The elements from `first` to the end of its row.
    fn rest_of_row(&self, first: usize) -> usize {
        self.row() - if first < self.row() { first } else { first % self.row() }
    }

    /// The register for `block`: the input itself if it can be, else a copy in `staging`.
    #[inline]
    fn fetch<'a>(
        &self,
        input: &'a [u8],
        source: &Source,
        block: Block,
        staging: &'a mut [u8],
        staged: &mut Staged,
    ) -> Register<'a> {
        let Block { first, len, padded } = block;
        let in_one_row = len <= self.rest_of_row(first);
        let stride = self.stride();
        let offset = self.layout.locate(first);
        if in_one_row && stride == 1 && (offset + padded) * self.width <= input.len() {
            return Register::Read(&input[offset * self.width..][..padded * self.width]);
        }
        let is_uniform = in_one_row && stride == 0 && !source.read_by_loop;
        let wanted = if is_uniform {
            Staged::Repeated { offset }
        } else {
            Staged::Range { phase: first % self.period, len }
        };
        if std::mem::replace(staged, wanted) != wanted {
            with_width!(self.width, T => {
                let (input, staging) = (cast_slice::<u8, T>(input), cast_slice_mut::<u8, T>(staging));
                match wanted {
                    Staged::Repeated { offset } => staging[..CHUNK].fill(input[offset]),
                    _ => copy::read_range(input, &self.layout, first, &mut staging[..len]),
                }
            });
        }
        if is_uniform { Register::Uniform(staging) } else { Register::Read(staging) }
    }
}

#[derive(Clone, Copy)]
struct Block {
    first: usize,
    len: usize,
    /// The elements that a register must have room for.
    padded: usize,
}

struct MapKernel {
    routine: Routine,
    feeds: Vec<Feed>,
    terms: usize,
    has_chain: bool,
    /// Whether blocks end with the operands' rows, and so need no staging.
    follows_rows: bool,
    /// Whether such a block may be of any length.
    streams: bool,
    /// The bytes in an element of the result.
    width: usize,
    /// The elements in a block, and in a task.
    block: usize,
    task: usize,
}

impl Kernel for MapKernel {
    fn name(&self) -> String {
        format!("map of {}", self.terms)
    }

    fn works_in_place(&self) -> bool {
        true
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        // The odd line keeps the registers from all falling into the same cache sets.
        let area = self.block * self.routine.widest + Buffer::ALIGNMENT;
        let areas = self.routine.sources.len() + 1 + self.routine.temporaries.len();
        workers.for_each_chunk(output, self.task * self.width, |start, output| {
            with_scratch(areas * area, |scratch| {
                self.run_task(inputs, start / self.width, output, scratch, area)
            });
        });
        Ok(())
    }
}

impl MapKernel {
    fn next_block(&self, inputs: &[&[u8]], first: usize, end: usize) -> usize {
        // An operand that is overwritten in place is staged.
        let is_unbounded =
            self.follows_rows && self.streams && !inputs.iter().any(|input| input.is_empty());
        let longest = if is_unbounded { end - first } else { self.block.min(end - first) };
        if !self.follows_rows {
            return longest;
        }
        self.feeds.iter().map(|feed| feed.rest_of_row(first)).fold(longest, usize::min)
    }

    fn run_task(
        &self,
        inputs: &[&[u8]],
        mut first: usize,
        mut output: &mut [u8],
        scratch: &mut [u8],
        area: usize,
    ) {
        let Routine { sources, temporaries, .. } = &self.routine;
        for (source, staging) in sources.iter().zip(scratch.chunks_exact_mut(area)) {
            if let Content::Literal(value) = source.content {
                cast_slice_mut(staging)[..if source.read_by_loop { self.block } else { CHUNK }]
                    .fill(value);
            }
        }
        let mut staged: SmallVec<[Staged; 8]> = smallvec::smallvec![Staged::Nothing; sources.len()];
        let end = first + output.len() / self.width;
        while first < end {
            let len = self.next_block(inputs, first, end);
            let output =
                output.split_off_mut(..len * self.width).expect("a block lies within its task");
            let block =
                Block { first, len, padded: if self.has_chain { len.max(CHUNK) } else { len } };
            let (for_sources, rest) = scratch.split_at_mut(sources.len() * area);
            let (for_result, for_temporaries) = rest.split_at_mut(area);
            let mut registers = SmallVec::<[Register; 12]>::new();
            for ((source, staging), staged) in
                sources.iter().zip(for_sources.chunks_exact_mut(area)).zip(&mut staged)
            {
                registers.push(match source.content {
                    Content::Argument(arg) if inputs[arg].is_empty() => {
                        staging[..output.len()].copy_from_slice(output);
                        Register::Read(staging)
                    }
                    Content::Argument(arg) => {
                        self.feeds[arg].fetch(inputs[arg], source, block, staging, staged)
                    }
                    Content::Literal(_) if source.read_by_loop => Register::Read(staging),
                    Content::Literal(_) => Register::Uniform(staging),
                });
            }
            registers.push(Register::Write(if block.padded == len { output } else { for_result }));
            for (&local, area) in temporaries.iter().zip(for_temporaries.chunks_exact_mut(area)) {
                registers.push(if local { Register::Local(area) } else { Register::Write(area) });
            }
            self.routine.run(&mut registers, len);
            drop(registers);
            if block.padded != len {
                output.copy_from_slice(&for_result[..output.len()]);
            }
            first += len;
        }
    }
}
