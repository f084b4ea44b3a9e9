//! Kernels that turn each line along one axis into another line.

mod order;
mod resample;
mod scan;
mod top;

use bytemuck::Pod;
use tensorproof_ir::OpError;

pub(crate) use self::resample::resample;
pub(crate) use self::scan::scan;
pub(crate) use self::top::top;
use super::copy;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule};
use crate::simd::Isa;

/// A dense `[outer, length, inner]` operand, and a result `[outer, results, inner]`.
struct Lines {
    name: &'static str,
    function: Function,
    isa: Isa,
    /// Where each input starts in its buffer.
    offsets: [usize; 3],
    length: usize,
    results: usize,
    inner: usize,
    /// The entries that a table has for each result of a line.
    taps: usize,
    /// The results that one task computes.
    task: usize,
}

type Function = fn(&Lines, &Workers, &[&[u8]], &mut [u8]);

/// How a kernel's work may be shared out.
struct Work {
    name: &'static str,
    function: Function,
    /// Tasks take a multiple of this many results.
    grain: usize,
    /// The cost of one result, in simple elements.
    cost: usize,
}

impl Lines {
    /// Lays `args[0]` and the result out in `order`, and the other arguments in rows. `work` is
    /// told the operand's inner size.
    fn plan(
        schedule: &mut Schedule,
        args: &[&Operand],
        axis: usize,
        order: &[usize],
        request: Request,
        work: impl FnOnce(usize) -> Work,
    ) -> Operand {
        let mut dense = vec![copy::arrange(schedule, args[0], order)];
        dense.extend(args[1..].iter().map(|table| copy::row_major(schedule, table)));
        let layout = Layout::dense(request.shape, order);
        let inner = layout.strides[axis] as usize;
        let Work { name, function, grain, cost } = work(inner);
        let kernel = Lines {
            name,
            function,
            isa: schedule.config.isa,
            offsets: std::array::from_fn(|at| dense.get(at).map_or(0, |arg| arg.layout.offset)),
            length: args[0].shape()[axis],
            results: request.shape[axis],
            inner,
            taps: args.get(1).map_or(0, |table| table.shape()[1]),
            task: schedule.items_per_task(layout.count().div_ceil(grain), grain * cost) * grain,
        };
        schedule.emit(kernel, &dense.iter().collect::<Vec<_>>(), request.dtype, layout)
    }

    fn input<'a, T: Pod>(&self, inputs: &[&'a [u8]], position: usize) -> &'a [T] {
        &bytemuck::cast_slice(inputs[position])[self.offsets[position]..]
    }
}

impl Kernel for Lines {
    fn name(&self) -> String {
        format!("{} {}", self.name, if self.inner == 1 { "rows" } else { "columns" })
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        (self.function)(self, workers, inputs, output);
        Ok(())
    }
}
