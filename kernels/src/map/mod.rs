//! Fused element-wise expressions, in one pass over memory.
//!
//! The result is computed in blocks that fit the first-level cache. Within a block, runs of cheap
//! float operations go through the [accumulator machine](crate::simd::chain), and everything else
//! is a vectorised loop.

mod blocks;
mod call;
mod casts;
mod compiled;
mod functions;
mod operands;
mod reader;
mod run;
mod select;
mod stages;

use smallvec::SmallVec;
use tensorproof_ir::OpError;

use self::blocks::{BLOCK, BLOCK_COST, Blocks, ROW_COST};
pub(crate) use self::compiled::Compiled;
use self::operands::{choose_order, untransposed, with_long_rows};
use self::reader::Reader;
use self::run::MapKernel;
use self::stages::Stages;
use crate::operation::Expression;
use crate::schedule::{Config, Layout, Operand, Request, Schedule, coalesce, width};

pub(crate) fn bind(
    schedule: &mut Schedule,
    expression: &Expression,
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let order = choose_order(args, request);
    let args: Vec<Operand> = args.iter().map(|arg| untransposed(schedule, arg, &order)).collect();
    let uniform: SmallVec<[Option<&[u8]>; 8]> =
        args.iter().map(|arg| schedule.inquiries.uniform(arg)).collect();
    let stages = schedule.cache.expressions.get(schedule.config.isa, expression, &uniform)?;

    let layout = Layout::dense(request.shape, &order);
    let layouts = args.iter().map(|arg| &arg.layout).chain([&layout]);
    let mut layouts = coalesce(layouts.map(|layout| layout.permuted(&order)).collect::<Vec<_>>());
    let shape = layouts.pop().expect("the result's comes last").shape;
    let joined = args.iter().zip(layouts).map(|(arg, to)| arg.with_layout(to));
    let args: Vec<_> = joined.map(|arg| with_long_rows(schedule, arg)).collect();
    let (blocks, readers) = choose_blocks(schedule.config, &shape, &args, &stages);
    let count = blocks.count(layout.count());
    let kernel = MapKernel {
        terms: expression.terms.len() - args.len(),
        has_chain: stages.has_chain(),
        streams: stages.streams() && readers.iter().all(Reader::streams),
        tasks: count
            .div_ceil(schedule.items_per_task(count, layout.count() / count * stages.cost / 2)),
        width: width(request.dtype),
        stages,
        readers,
        blocks,
    };
    Ok(schedule.emit(kernel, &args.iter().collect::<Vec<_>>(), request.dtype, layout))
}

/// Boxes, unless it costs less to go row by row than to gather operands.
fn choose_blocks(
    config: &Config,
    shape: &[usize],
    args: &[Operand],
    stages: &Stages,
) -> (Blocks, Vec<Reader>) {
    let fed = |blocks: Blocks| {
        let reader =
            |(position, arg)| Reader::new(config.isa, arg, &blocks, stages.loops_read(position));
        let readers: Vec<Reader> = args.iter().enumerate().map(reader).collect();
        (blocks, readers)
    };
    let cost = |(blocks, readers): &(Blocks, Vec<Reader>)| {
        let gathered = readers.iter().filter(|reader| reader.is_restaged(blocks)).count();
        let rows = if blocks.by_rows { blocks.steps } else { 0 };
        gathered as f64 + (BLOCK_COST + rows * ROW_COST) as f64 / blocks.len() as f64
    };
    let held = args.len() + stages.temporaries.iter().filter(|&&local| !local).count();
    let most =
        (if held * stages.widest > 24 { BLOCK / 2 } else { BLOCK }).min(config.task_size.max(1));
    let boxes = fed(Blocks::boxes(shape, most));
    let rows = Blocks::rows(shape, most).map(fed);
    rows.filter(|rows| cost(rows) < cost(&boxes)).unwrap_or(boxes)
}
