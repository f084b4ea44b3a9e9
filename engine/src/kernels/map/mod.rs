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
mod operands;
mod run;
mod select;
mod stages;

use tensorproof_ir::OpError;

use self::blocks::{BLOCK, BLOCK_COST, Blocks, ROW_COST};
use self::feed::Feed;
use self::operands::{choose_order, untransposed, with_long_rows};
use self::run::MapKernel;
use self::stages::Stages;
use crate::Options;
use crate::program::Expression;
use crate::schedule::{Layout, Placed, Request, Schedule, coalesce, width};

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
    let joined = args.iter().zip(layouts).map(|(arg, to)| arg.with_layout(to));
    let args: Vec<_> = joined.map(|arg| with_long_rows(schedule, arg)).collect();
    let (blocks, feeds) = choose_blocks(schedule.options, &shape, &args, &stages);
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
