//! Extends a cache of keys or values, by a number of rows that each batch entry has as data.

use bytemuck::cast_slice;
use tensorproof_ir::{OpError, require};

use crate::copy;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, width};

pub(crate) fn bind(schedule: &mut Schedule, args: &[&Operand], request: Request) -> Operand {
    let args: Vec<Operand> = args.iter().map(|arg| copy::row_major(schedule, arg)).collect();
    let ([batch, heads, capacity, depth], bytes) =
        ([0, 1, 2, 3].map(|axis| request.shape[axis]), width(request.dtype));
    let source =
        |at: usize| args.get(at).map_or([0; 2], |x| [x.layout.offset * bytes, x.shape()[2]]);
    let kernel = Append {
        bounds: [args[0].layout.offset, args[1].layout.offset],
        sources: [source(2), source(3)],
        batch,
        heads,
        capacity,
        row: depth * bytes,
        task: schedule.items_per_task(batch * heads, capacity * depth / 2),
    };
    schedule.emit(
        kernel,
        &args.iter().collect::<Vec<_>>(),
        request.dtype,
        Layout::row_major(request.shape),
    )
}

struct Append {
    /// Where the two lists of lengths start.
    bounds: [usize; 2],
    /// The first byte and the rows to a head, of what is new and of the past.
    sources: [[usize; 2]; 2],
    batch: usize,
    heads: usize,
    capacity: usize,
    /// The bytes of a row.
    row: usize,
    /// The heads in a task.
    task: usize,
}

impl Kernel for Append {
    fn name(&self) -> String {
        "append to cache".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let Append { sources: [new, past], row, capacity, .. } = *self;
        let [befores, afters] =
            [0, 1].map(|at| &cast_slice::<u8, i64>(inputs[at])[self.bounds[at]..][..self.batch]);
        for (&before, &after) in befores.iter().zip(afters) {
            let fits = (0..=past[1] as i64).contains(&before)
                && (before..=(before + new[1] as i64).min(capacity as i64)).contains(&after);
            require!(
                fits,
                "{} rows cannot take a cache of {} from {before} rows to {after}",
                new[1],
                past[1]
            );
        }
        let size = capacity * row;
        workers.for_each_chunk(output, self.task * size, |first, output: &mut [u8]| {
            for (head, cache) in (first / size..).zip(output.chunks_exact_mut(size)) {
                let [before, after] =
                    [befores, afters].map(|rows| rows[head / self.heads] as usize * row);
                if before > 0 {
                    cache[..before]
                        .copy_from_slice(&inputs[3][past[0] + head * past[1] * row..][..before]);
                }
                cache[before..after]
                    .copy_from_slice(&inputs[2][new[0] + head * new[1] * row..][..after - before]);
                cache[after..].fill(0);
            }
        });
        Ok(())
    }
}
