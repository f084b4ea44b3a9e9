//! Attention in one step, so that the scores never leave the cache.
//!
//! Each lane of a vector works for one query. The softmax then needs no sum across lanes, and both
//! products read the keys and values one element at a time, in the order in which they are stored.
//!
//! The keys come a chunk at a time, with an online softmax as in FlashAttention: each query keeps
//! its greatest score and its sum of exponentials, and rescales its result when those change.

mod block;
mod head;
mod query;
mod rows;

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError};

use self::block::BLOCK;
use self::head::Head;
use self::rows::Matrices;
use super::{copy, map};
use crate::operation::{Attention, Expression, Map, Rounding};
use crate::runtime::{SharedSlice, Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, row_major_order, share};
use crate::simd::{Isa, dispatch};

/// Blocks of queries that share one packing of the keys and values, which then costs little.
const MOST_BLOCKS: usize = 16;

pub(crate) fn bind(
    schedule: &mut Schedule,
    attention: Attention,
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let last = request.shape.len() - 1;
    let by_query = Attention::goes_by_query(
        request.shape[last - 1],
        [args[0], args[2]].map(|x| x.shape()[last]),
    );
    let mut operands = Vec::new();
    // The keys are read transposed, and so is the bias if lanes are queries.
    for (&arg, is_transposed) in args.iter().zip([false, true, false, !by_query]) {
        let matrices = if is_transposed { arg.swapped(last - 1, last) } else { arg.clone() };
        let may_repeat = operands.len() == 3;
        operands.push(in_rows(schedule, &matrices, may_repeat)?);
    }
    let preference = request.order.filter(|order| order[last] == last);
    let layout = Layout::dense(request.shape, preference.unwrap_or(&row_major_order(last + 1)));

    let [queries, keys, values] = [0, 1, 2].map(|at| Matrices::new(&operands[at].layout));
    let (heads, blocks) = (queries.count(), queries.rows.div_ceil(BLOCK));
    let cost = keys.rows * (keys.columns + values.columns + 32);
    let cost = if by_query { cost * queries.rows / 8 } else { cost };
    let blocks_per_task = schedule.items_per_task(heads * blocks, cost);
    let parts = blocks.div_ceil(blocks_per_task.min(MOST_BLOCKS));
    let kernel = Attend {
        isa: schedule.config.isa,
        attention,
        queries,
        keys,
        values,
        bias: operands.get(3).map(|bias| Matrices::new(&bias.layout)),
        output: Matrices::new(&layout),
        by_query,
        parts,
        tasks: (heads * blocks).div_ceil(blocks_per_task).min(heads * parts),
    };
    Ok(schedule.emit(kernel, &operands.iter().collect::<Vec<_>>(), DType::F32, layout))
}

/// `x` as `f32`, with each row's elements side by side or, if it `may_repeat`, all one. What is
/// broadcast stays so.
fn in_rows(schedule: &mut Schedule, x: &Operand, may_repeat: bool) -> Result<Operand, OpError> {
    let last = x.shape().len() - 1;
    let rows = row_major_order(last + 1);
    let distinct = x.layout.without_repeats(|axis| axis != last || may_repeat);
    let mut stored = x.with_layout(distinct.clone());
    if x.dtype != DType::F32 {
        let cast = Map::Cast(Rounding::default());
        let widen = Expression::of_one(cast, [x.dtype].into_iter(), DType::F32);
        let request = Request { dtype: DType::F32, shape: &distinct.shape, order: Some(&rows) };
        stored = map::bind(schedule, &widen, &[&stored], request)?;
    }
    if distinct.shape[last] > 1 && stored.layout.strides[last] != 1 {
        stored = copy::copy(schedule, &stored, &rows);
    }
    Ok(stored.with_layout(stored.layout.repeated(x.shape())))
}

struct Attend {
    isa: Isa,
    attention: Attention,
    queries: Matrices,
    keys: Matrices,
    values: Matrices,
    bias: Option<Matrices>,
    output: Matrices,
    by_query: bool,
    /// The parts that each head's queries are cut into.
    parts: usize,
    tasks: usize,
}

impl Kernel for Attend {
    fn name(&self) -> String {
        if self.by_query { "attention by query" } else { "attention" }.into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let output = SharedSlice::new(cast_slice_mut::<u8, f32>(output));
        let (units, blocks) =
            (self.queries.count() * self.parts, self.queries.rows.div_ceil(BLOCK));
        workers.for_each(self.tasks, |task| {
            for unit in share(units, task, self.tasks) {
                let (index, part) = (unit / self.parts, unit % self.parts);
                let head = Head {
                    attention: self.attention,
                    queries: self.queries.get(cast_slice(inputs[0]), index),
                    keys: self.keys.get(cast_slice(inputs[1]), index),
                    values: self.values.get(cast_slice(inputs[2]), index),
                    bias: self.bias.as_ref().map(|bias| bias.get(cast_slice(inputs[3]), index)),
                };
                let blocks = share(blocks, part, self.parts);
                let first = self.output.start(index);
                let mut store = |query: usize, row: &[f32]| {
                    let start = first + query * self.output.pitch as usize;
                    // SAFETY: the output is dense, and each of its rows belongs to one unit.
                    unsafe { output.part(start..start + row.len()) }.copy_from_slice(row);
                };
                if self.by_query {
                    with_scratch(head.query_scratch_len(), |scratch| {
                        dispatch!(self.isa, simd => for query in 0..self.queries.rows {
                            store(query, head.attend_one(simd, query, scratch));
                        });
                    });
                    continue;
                }
                with_scratch(head.scratch_len(blocks.len()), |scratch| {
                    dispatch!(self.isa, simd => head.attend(simd, blocks, scratch, &mut store));
                });
            }
        });
        Ok(())
    }
}
