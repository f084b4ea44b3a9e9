//! Adds windows back into the image that they slid over.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::izip;
use tensorproof_ir::{OpError, unsupported};

use super::window::within;
use crate::kernels::copy;
use crate::kernels::fold::{Fold, with_fold};
use crate::program::{Dims, Reduction, Window};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Placed, Request, Schedule, step_index};

pub(crate) fn overlay(
    schedule: &mut Schedule,
    windows: &[Window],
    blocks: &Placed,
    Request { dtype, shape, .. }: Request,
) -> Result<Placed, OpError> {
    let function = with_fold!(Reduction::Sum, dtype, Overlay::add_planes)
        .ok_or_else(|| unsupported!("adding blocks of {dtype}"))?;
    let (blocks, layout) = (copy::row_major(schedule, blocks), Layout::row_major(shape));
    let (taps, field) = blocks.shape()[2..].split_at(windows.len());
    let axis = |(&window, &places, &pixels)| Axis { window, places, pixels };
    let (planes, area) = (shape[0] * shape[1], shape[2..].iter().product::<usize>());
    let kernel = Overlay {
        function,
        axes: izip!(windows, field, &shape[2..]).map(axis).collect(),
        taps: taps.into(),
        offset: blocks.layout.offset,
        places: field.iter().product(),
        area,
        planes_per_task: schedule.items_per_task(planes, area + blocks.layout.count() / planes),
    };
    Ok(schedule.emit(kernel, &[&blocks], dtype, layout))
}

type Function = fn(&Overlay, &Workers, &[u8], &mut [u8]);

struct Axis {
    window: Window,
    /// The positions of the window, and the size of the image.
    places: usize,
    pixels: usize,
}

struct Overlay {
    function: Function,
    axes: Vec<Axis>,
    /// The window's shape.
    taps: Dims,
    offset: usize,
    /// The elements of one tap, and of one plane of the image.
    places: usize,
    area: usize,
    planes_per_task: usize,
}

impl Kernel for Overlay {
    fn name(&self) -> String {
        "overlay".into()
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        (self.function)(self, workers, inputs[0], output);
        Ok(())
    }
}

impl Overlay {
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
                    add::<T, F>(&self.axes, &tap, layer, plane);
                    step_index(&self.taps, &mut tap, 1);
                }
            }
        });
    }
}

/// Adds the elements of one `tap` to their pixels.
fn add<T: Copy, F: Fold<T>>(axes: &[Axis], tap: &[usize], layer: &[T], image: &mut [T]) {
    let Axis { window, places, pixels } = axes[0];
    let first = (tap[0] * window.dilation) as isize - window.before;
    let inside = within(first, window.stride, places, pixels);
    if inside.is_empty() {
        return;
    }
    let start = (inside.start * window.stride).wrapping_add_signed(first);
    let add_element = |(pixel, &x): (&mut T, &T)| *pixel = F::combine(*pixel, x);
    match (axes.len(), window.stride) {
        (1, 1) => image[start..].iter_mut().zip(&layer[inside]).for_each(add_element),
        (1, stride) => {
            image[start..].iter_mut().step_by(stride).zip(&layer[inside]).for_each(add_element)
        }
        (_, stride) => {
            let (from, to) = (layer.len() / places, image.len() / pixels);
            for (place, pixel) in inside.zip((start..).step_by(stride)) {
                let (layer, image) =
                    (&layer[place * from..][..from], &mut image[pixel * to..][..to]);
                add::<T, F>(&axes[1..], &tap[1..], layer, image);
            }
        }
    }
}
