//! Gathers elements or whole rows, from data in any layout and at any alignment.

use tensorproof_ir::OpError;

use super::{advance, try_each_chunk};
use crate::operation::{out_of_range, position_of};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, coalesce, width, with_width};

pub(crate) fn gather(
    schedule: &mut Schedule,
    axis: usize,
    [data, indices]: [&Operand; 2],
    request: Request,
) -> Operand {
    let order = if indices.layout.is_broadcast() { &data.layout } else { &indices.layout }.order();
    let mut lines = Layout { shape: request.shape.into(), ..data.layout.clone() };
    let stride = std::mem::take(&mut lines.strides[axis]);
    let mut layouts = coalesce([lines.permuted(&order), indices.layout.permuted(&order)]);
    for layout in layouts.iter_mut().filter(|layout| layout.shape.len() == 1) {
        layout.shape.insert(0, 1);
        layout.strides.insert(0, 0);
    }
    let (size, width, count) = (data.shape()[axis], width(data.dtype), lines.count());
    let mut kernel = Gather { layouts, size, stride, width, task: 0 };
    kernel.task = match kernel.takes_rows() {
        true => schedule.items_per_task(count.div_ceil(8), width) * 8,
        false => schedule.items_per_task(count, 4),
    };
    schedule.emit(kernel, &[data, indices], data.dtype, Layout::dense(request.shape, &order))
}

struct Gather {
    /// For each element of the result, where its line of the data starts and where its index is.
    /// There are at least two axes.
    layouts: [Layout; 2],
    /// The length of a line, and the distance between its elements.
    size: usize,
    stride: isize,
    width: usize,
    /// The elements that one task gathers.
    task: usize,
}

/// An `i64` at any alignment.
type Index = [u8; 8];

impl Kernel for Gather {
    fn name(&self) -> String {
        if self.takes_rows() { "gather rows" } else { "gather elements" }.into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        with_width!(self.width, T => {
            let data = inputs[0].as_chunks::<{ size_of::<T>() }>().0;
            try_each_chunk(workers, output.as_chunks_mut().0, self.task, |first, output| {
                self.run_task(data, inputs[1].as_chunks().0, first, output)
            })
        })
    }

    fn needs_alignment(&self) -> bool {
        false
    }
}

impl Gather {
    fn takes_rows(&self) -> bool {
        self.layouts[1].strides.last() == Some(&0)
    }

    fn run_task<T: Copy>(
        &self,
        data: &[T],
        indices: &[Index],
        mut first: usize,
        mut output: &mut [T],
    ) -> Result<(), OpError> {
        let last = self.layouts[0].shape.len() - 1;
        let [height, length] = [last - 1, last].map(|axis| self.layouts[0].shape[axis]);
        let [down, across] =
            [last - 1, last].map(|axis| self.layouts.each_ref().map(|layout| layout.strides[axis]));
        while !output.is_empty() {
            let mut column = first % length;
            let mut row = self.layouts.each_ref().map(|layout| layout.locate(first - column));
            for _ in first / length % height..height {
                let (run, rest) = output.split_at_mut((length - column).min(output.len()));
                let starts = [0, 1].map(|side| advance(row[side], column, across[side]));
                self.fill(run, data, indices, starts, across)?;
                row = [0, 1].map(|side| advance(row[side], 1, down[side]));
                (first, column, output) = (first + run.len(), 0, rest);
                if output.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fills part of a row, along which lines and indices lie `strides` apart from `starts` on.
    #[inline(always)]
    fn fill<T: Copy>(
        &self,
        run: &mut [T],
        data: &[T],
        indices: &[Index],
        [line, index]: [usize; 2],
        strides: [isize; 2],
    ) -> Result<(), OpError> {
        let Gather { size, stride, .. } = *self;
        let position = |index: Index| {
            let index = i64::from_le_bytes(index);
            position_of(index, size).ok_or_else(|| out_of_range(index, size))
        };
        match strides {
            [across, 0] => {
                let start = advance(line, position(indices[index])?, stride);
                if across == 1 {
                    run.copy_from_slice(&data[start..][..run.len()]);
                    return Ok(());
                }
                for (step, element) in run.iter_mut().enumerate() {
                    *element = data[advance(start, step, across)];
                }
            }
            [0, 1] if stride == 1 && size > 0 => {
                let line = &data[line..][..size];
                for (element, &index) in run.iter_mut().zip(&indices[index..]) {
                    *element = line[position(index)?];
                }
            }
            _ => {
                for (step, element) in run.iter_mut().enumerate() {
                    let position = position(indices[advance(index, step, strides[1])])?;
                    *element = data[advance(advance(line, step, strides[0]), position, stride)];
                }
            }
        }
        Ok(())
    }
}
