//! Adds windows back into the image that they slid over.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::izip;
use tensorproof_ir::{OpError, unsupported};

use super::window::within;
use crate::copy;
use crate::fold::{Fold, with_fold};
use crate::operation::{Dims, Reduction, Window};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, step_index};
use crate::simd::{Isa, dispatch};

pub(crate) fn col2im(
    schedule: &mut Schedule,
    windows: &[Window],
    blocks: &Operand,
    Request { dtype, shape, .. }: Request,
) -> Result<Operand, OpError> {
    let function = with_fold!(Reduction::Sum, dtype, Col2Im::add_planes)
        .ok_or_else(|| unsupported!("adding blocks of {dtype}"))?;
    let (blocks, layout) = (copy::row_major(schedule, blocks), Layout::row_major(shape));
    let field = &blocks.shape()[2 + windows.len()..];
    let axis = |(&window, &places, &pixels)| Axis { window, places, pixels };
    let mut axes: Vec<Axis> = izip!(windows, field, &shape[2..]).map(axis).collect();
    if axes.len() == 1 {
        axes.insert(0, Axis { window: Window::POINT, places: 1, pixels: 1 });
    }
    let (planes, area) = (shape[0] * shape[1], shape[2..].iter().product::<usize>());
    let kernel = Col2Im {
        function,
        isa: schedule.config.isa,
        taps: axes.iter().map(|axis| axis.window.size).collect(),
        axes,
        offset: blocks.layout.offset,
        places: field.iter().product(),
        area,
        planes_per_task: schedule.items_per_task(planes, area + blocks.layout.count() / planes),
    };
    Ok(schedule.emit(kernel, &[&blocks], dtype, layout))
}

type Function = fn(&Col2Im, &Workers, &[u8], &mut [u8]);

struct Axis {
    window: Window,
    /// The positions of the window, and the size of the image.
    places: usize,
    pixels: usize,
}

struct Col2Im {
    function: Function,
    isa: Isa,
    axes: Vec<Axis>,
    /// The window's shape.
    taps: Dims,
    offset: usize,
    /// The elements of one tap, and of one plane of the image.
    places: usize,
    area: usize,
    planes_per_task: usize,
}

impl Kernel for Col2Im {
    fn name(&self) -> String {
        "col2im".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        (self.function)(self, workers, inputs[0], output);
        Ok(())
    }
}

impl Col2Im {
    fn add_planes<T: Pod + Send + Sync, F: Fold<T>>(
        &self,
        workers: &Workers,
        input: &[u8],
        output: &mut [u8],
    ) {
        let (blocks, taps) =
            (&cast_slice(input)[self.offset..], self.taps.iter().product::<usize>());
        let task = self.planes_per_task * self.area;
        workers.for_each_chunk(cast_slice_mut::<u8, T>(output), task, |first, planes| {
            let mut tap = Dims::from_elem(0, self.taps.len());
            let mut layers = blocks[first / self.area * taps * self.places..].chunks(self.places);
            for plane in planes.chunks_exact_mut(self.area) {
                plane.fill(F::EMPTY);
                for layer in layers.by_ref().take(taps) {
                    add::<T, F>(self.isa, &self.axes, &tap, layer, plane);
                    step_index(&self.taps, &mut tap, 1);
                }
            }
        });
    }
}

impl Axis {
    /// The places whose `tap` meets the image, and the pixel that the first of them meets.
    fn meeting(&self, tap: usize) -> (Range<usize>, usize) {
        let Axis { window, places, pixels } = *self;
        let first = (tap * window.dilation) as isize - window.before;
        let inside = within(first, window.stride, places, pixels);
        let pixel = (inside.start * window.stride).wrapping_add_signed(first);
        (inside, pixel)
    }
}

/// Adds the elements of one `tap` to their pixels. There are at least two axes.
fn add<T: Copy, F: Fold<T>>(isa: Isa, axes: &[Axis], tap: &[usize], layer: &[T], image: &mut [T]) {
    let (outer, (inside, top)) = (&axes[0], axes[0].meeting(tap[0]));
    let (from, to) = (layer.len() / outer.places, image.len() / outer.pixels);
    let parts = layer.chunks_exact(from).take(inside.end).skip(inside.start);
    let parts = parts.zip(image.chunks_exact_mut(to).skip(top).step_by(outer.window.stride));
    let [_, inner] = axes else {
        return parts
            .for_each(|(layer, image)| add::<T, F>(isa, &axes[1..], &tap[1..], layer, image));
    };
    let (columns, left) = inner.meeting(tap[1]);
    if columns.is_empty() {
        return;
    }
    dispatch!(isa, _ => for (row, line) in parts {
        let (row, line) = (&row[columns.clone()], &mut line[left..]);
        let add_element = |(pixel, &x): (&mut T, &T)| *pixel = F::combine(*pixel, x);
        match inner.window.stride {
            1 => for pair in line.iter_mut().zip(row) { add_element(pair) },
            stride => line.iter_mut().step_by(stride).zip(row).for_each(add_element),
        }
    });
}
