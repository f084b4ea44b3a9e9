//! Pooling.

use bytemuck::Pod;

use tensorproof_ir::{DType, OpError};

use super::epilogue::Destination;
use super::part;
use super::stencil::{self, Combine, Stencil};
use super::window::{all_normalized, channels_last, within};
use crate::operation::{Dims, Pooling, Window};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, step_index, unravel, width};

pub(crate) fn pool(
    schedule: &mut Schedule,
    pooling: Pooling,
    windows: &[Window],
    input: &Operand,
    Request { dtype, shape, .. }: Request,
) -> Result<Operand, OpError> {
    let windows = all_normalized(windows, &shape[2..]);
    if dtype != DType::F32 || !stencil::suits(&windows) {
        let layout = Layout::row_major(shape);
        let taps = windows.iter().fold(8, |taps: usize, window| taps.saturating_mul(window.size));
        let per_task = schedule.items_per_task(layout.count(), taps);
        let (input_type, outputs) = (input.dtype, shape.into());
        let kernel = ByElement {
            pooling,
            windows,
            input: input.layout.clone(),
            input_type,
            dtype,
            outputs,
            per_task,
        };
        return Ok(schedule.emit(kernel, &[input], dtype, layout));
    }
    let is_planar = stencil::prefers_planes(schedule.config.isa, input, shape);
    let layout = if is_planar {
        Layout::row_major(shape)
    } else {
        Layout::dense(shape, &channels_last(shape.len()))
    };
    let stencil = Stencil {
        combine: if pooling == Pooling::Max { Combine::Max } else { Combine::Sum },
        input: input.clone(),
        weights: None,
        windows,
        destination: Destination::new(layout.clone(), &[], &[]),
        is_planar,
    };
    let part = stencil.plan(schedule)?;
    Ok(part::emit(schedule, vec![part], dtype, layout))
}

/// Visits just the taps that meet the input. It serves `f64`, positions and very large windows.
struct ByElement {
    pooling: Pooling,
    windows: Vec<Window>,
    input: Layout,
    input_type: DType,
    dtype: DType,
    outputs: Dims,
    per_task: usize,
}

impl Kernel for ByElement {
    fn name(&self) -> String {
        "pool by element".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let bytes = width(self.dtype);
        workers.for_each_chunk(output, self.per_task * bytes, |start, chunk| {
            match self.input_type {
                DType::F32 => {
                    self.fill::<f32>(bytemuck::cast_slice(inputs[0]), start / bytes, chunk)
                }
                _ => self.fill::<f64>(bytemuck::cast_slice(inputs[0]), start / bytes, chunk),
            }
        });
        Ok(())
    }
}

impl ByElement {
    fn fill<T: Pod + Into<f64>>(&self, input: &[T], first: usize, output: &mut [u8]) {
        let mut index = unravel(&self.outputs, first);
        for element in output.chunks_exact_mut(width(self.dtype)) {
            let [image, channel] =
                [0, 1].map(|axis| index[axis] as isize * self.input.strides[axis]);
            let (mut sum, mut greatest, mut place) = (0.0, f64::NEG_INFINITY, -1);
            self.visit(
                &index,
                2,
                (self.input.offset as isize + image + channel, 0),
                &mut |address, position| {
                    let x: f64 = input[address].into();
                    sum += x;
                    if x > greatest || place < 0 || x.is_nan() && !greatest.is_nan() {
                        (greatest, place) = (x, position as i64);
                    }
                },
            );
            let value = if self.pooling == Pooling::Sum { sum } else { greatest };
            match self.dtype {
                DType::F32 => element.copy_from_slice(&(value as f32).to_le_bytes()),
                DType::F64 => element.copy_from_slice(&value.to_le_bytes()),
                _ => element.copy_from_slice(&place.to_le_bytes()),
            }
            step_index(&self.outputs, &mut index, 1);
        }
    }

    /// Calls `tap` with each tap's address, and its row-major position within its channel.
    fn visit(
        &self,
        output: &[usize],
        axis: usize,
        (address, position): (isize, usize),
        tap: &mut impl FnMut(usize, usize),
    ) {
        let Some(window) = self.windows.get(axis - 2) else {
            return tap(address as usize, position);
        };
        let (size, stride) = (self.input.shape[axis], self.input.strides[axis]);
        let first = (output[axis] * window.stride) as isize - window.before;
        for index in within(first, window.dilation, window.size, size) {
            let at = first + (index * window.dilation) as isize;
            let (address, position) = (address + at * stride, position * size + at as usize);
            if axis + 1 == output.len() {
                tap(address as usize, position);
            } else {
                self.visit(output, axis + 1, (address, position), tap);
            }
        }
    }
}
