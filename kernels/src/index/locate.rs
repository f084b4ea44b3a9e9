//! Turns tuples of indices into single positions, checking each index against its own axis.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError};

use super::try_each_chunk;
use crate::copy;
use crate::operation::{Dims, out_of_range, position_of};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule};

pub(crate) fn locate(
    schedule: &mut Schedule,
    sizes: &Dims,
    from_end: bool,
    tuples: &Operand,
    request: Request,
) -> Operand {
    let (tuples, layout) = (copy::row_major(schedule, tuples), Layout::row_major(request.shape));
    let task = schedule.items_per_task(layout.count(), 4 * sizes.len());
    let kernel = Locate { sizes: sizes.clone(), from_end, offset: tuples.layout.offset, task };
    schedule.emit(kernel, &[&tuples], DType::I64, layout)
}

struct Locate {
    sizes: Dims,
    from_end: bool,
    offset: usize,
    task: usize,
}

impl Kernel for Locate {
    fn name(&self) -> String {
        "locate".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (indices, sizes) = (&cast_slice::<u8, i64>(inputs[0])[self.offset..], &self.sizes[..]);
        try_each_chunk(workers, cast_slice_mut::<u8, u64>(output), self.task, |first, output| {
            let tuples = indices[first * sizes.len()..].chunks_exact(sizes.len());
            for (located, tuple) in output.iter_mut().zip(tuples) {
                *located = tuple.iter().zip(sizes).try_fold(0, |outer, (&index, &size)| {
                    let position = position_of(index, size).filter(|_| self.from_end || index >= 0);
                    let position = position.ok_or_else(|| out_of_range(index, size))?;
                    Ok::<_, OpError>(outer * size + position)
                })? as u64;
            }
            Ok(())
        })
    }
}
