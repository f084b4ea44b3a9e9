//! Scatters elements or whole rows. Each task copies its own part of the data and then applies, in
//! order, the updates that land there, so repeated indices give one result for any thread count.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tensorproof_ir::{OpError, unsupported};

use super::{advance, try_each_chunk};
use crate::copy;
use crate::fold::{Fold, with_fold};
use crate::operation::{Reduction, out_of_range, position_of};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule, width, with_width};
use crate::simd::{Isa, dispatch};

pub(crate) fn scatter(
    schedule: &mut Schedule,
    reduction: Option<Reduction>,
    [data, indices, updates]: [&Operand; 3],
) -> Result<Operand, OpError> {
    let function: Function = match reduction {
        None => with_width!(width(data.dtype), T => Scatter::replace::<T>),
        Some(reduction) => with_fold!(reduction, data.dtype, Scatter::fold)
            .ok_or_else(|| unsupported!("scattering {} by {reduction:?}", data.dtype))?,
    };
    let ([slabs, size, inner], count) = ([0, 1, 2].map(|a| data.shape()[a]), updates.shape()[1]);
    let takes_rows = inner > 1 && indices.layout.strides[2] == 0;
    let reads = if takes_rows { count } else { count * inner };
    let slab_cost = size * inner + count * inner + 4 * reads;
    let mut rows_per_task = schedule.items_per_task(slabs * size, slab_cost.div_ceil(size));
    // Tasks that share a slab all read its every index, which must then be a small cost.
    if rows_per_task > size || reads * 16 > size * inner {
        rows_per_task = rows_per_task.next_multiple_of(size);
    }
    let is_uniform = data.layout.is_uniform();
    let data = &if is_uniform { data.clone() } else { copy::row_major(schedule, data) };
    let kernel = Scatter {
        function,
        isa: schedule.config.isa,
        start: data.layout.offset,
        is_uniform,
        indices: indices.layout.clone(),
        updates: updates.layout.clone(),
        size,
        takes_rows,
        task: rows_per_task * inner,
    };
    Ok(schedule.emit(
        kernel,
        &[data, indices, updates],
        data.dtype,
        Layout::row_major(data.shape()),
    ))
}

type Function = fn(&Scatter, &Workers, &[&[u8]], &mut [u8]) -> Result<(), OpError>;

struct Scatter {
    function: Function,
    isa: Isa,
    /// Where the data starts. It is row-major, unless it repeats one element.
    start: usize,
    is_uniform: bool,
    indices: Layout,
    updates: Layout,
    /// The rows of one slab of the data.
    size: usize,
    takes_rows: bool,
    /// The elements that one task owns, which are whole rows.
    task: usize,
}

impl Kernel for Scatter {
    fn name(&self) -> String {
        if self.takes_rows { "scatter rows" } else { "scatter elements" }.into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        (self.function)(self, workers, inputs, output)
    }
}

impl Scatter {
    fn replace<T: Pod + Send + Sync>(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        self.run_with(workers, inputs, output, |_, update: T| update)
    }

    fn fold<T: Pod + Send + Sync, F: Fold<T>>(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        self.run_with(workers, inputs, output, F::combine)
    }

    fn run_with<T: Pod + Send + Sync>(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<(), OpError> {
        let (indices, updates, inner) =
            (cast_slice(inputs[1]), cast_slice(inputs[2]), self.updates.shape[2]);
        try_each_chunk(workers, cast_slice_mut::<u8, T>(output), self.task, |first, mut owned| {
            let data = &cast_slice::<u8, T>(inputs[0])[self.start..];
            if self.is_uniform {
                dispatch!(self.isa, _ => owned.fill(data[0]));
            } else {
                owned.copy_from_slice(&data[first..][..owned.len()]);
            }
            let (mut slab, mut top) = (first / inner / self.size, first / inner % self.size);
            while !owned.is_empty() {
                let (rows, rest) = owned.split_at_mut(((self.size - top) * inner).min(owned.len()));
                self.update(rows, slab, top, indices, updates, &combine)?;
                (slab, top, owned) = (slab + 1, 0, rest);
            }
            Ok(())
        })
    }

    /// Applies the updates of `slab` that land in `rows`, which start at its row `top`.
    #[inline(always)]
    fn update<T: Copy>(
        &self,
        rows: &mut [T],
        slab: usize,
        top: usize,
        indices: &[i64],
        updates: &[T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<(), OpError> {
        let (count, inner, size) = (self.updates.shape[1], self.updates.shape[2], self.size);
        let places = |layout: &Layout| {
            let (start, down, across) = (
                advance(layout.offset, slab, layout.strides[0]),
                layout.strides[1],
                layout.strides[2],
            );
            move |row, column| advance(advance(start, row, down), column, across)
        };
        let (index_at, update_at) = (places(&self.indices), places(&self.updates));
        // A row above `top` wraps around to a place beyond `rows`.
        let target = |row, column| {
            let index = indices[index_at(row, column)];
            let position = position_of(index, size).ok_or_else(|| out_of_range(index, size))?;
            Ok::<_, OpError>(position.wrapping_sub(top).wrapping_mul(inner).wrapping_add(column))
        };

        if self.takes_rows && self.updates.strides[2] == 1 {
            for row in 0..count {
                let Some(owned) = rows.get_mut(target(row, 0)?..) else { continue };
                for (element, &update) in
                    owned.iter_mut().zip(&updates[update_at(row, 0)..][..inner])
                {
                    *element = combine(*element, update);
                }
            }
            return Ok(());
        }
        let mut apply = |row, column| {
            if let Some(element) = rows.get_mut(target(row, column)?) {
                *element = combine(*element, updates[update_at(row, column)]);
            }
            Ok(())
        };
        match inner {
            1 => (0..count).try_for_each(|row| apply(row, 0)),
            _ => {
                (0..count).try_for_each(|row| (0..inner).try_for_each(|column| apply(row, column)))
            }
        }
    }
}
