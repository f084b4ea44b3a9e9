//! Depthwise convolution and pooling, where each channel is on its own.
//!
//! Vectors run along the lines of a plane, or along the channels if those come last. Whole vectors
//! of channels are read where they lie. Otherwise a task first copies each block of the input into
//! padded strips in its scratch.

mod slide;
mod tile;
mod zones;

use itertools::{Itertools, chain};
use tensorproof_ir::OpError;

use self::slide::StencilKernel;
pub(super) use self::tile::Combine;
use self::zones::Taps;
use super::arithmetic::{Arithmetic, lanes};
use super::arrange::{self, Strips};
use super::epilogue::Destination;
use super::part::Part;
use super::window::{Overlap, channels_last, first_taps, tap_offsets};
use crate::operation::{Dims, Window};
use crate::schedule::{Layout, Operand, Schedule, row_major_order};
use crate::simd::{Isa, MAX_LANES};
use crate::transfer::{Conversion, Region, Span};

const CHANNEL: usize = 1;
/// The rows of a tile. Four rows of three taps need six loads, where one at a time would need twelve.
const ROWS: usize = 4;

/// Whether a window is small enough for the strips of one tile to fit in scratch.
pub(super) fn suits(windows: &[Window]) -> bool {
    let taps = windows.iter().fold(1, |taps: usize, window| taps.saturating_mul(window.size));
    (1..=4096).contains(&taps)
}

/// Whether to make a planar result of `shape` from `input`, rather than one with its channels last.
pub(super) fn prefers_planes(isa: Isa, input: &Operand, shape: &[usize]) -> bool {
    let used = |count: usize| count as f64 / count.next_multiple_of(lanes(isa)) as f64;
    let line = if shape.len() > 2 { shape[shape.len() - 1] } else { 0 };
    // Changing the order costs as much as wasting half of the lanes.
    let advantage =
        if input.layout.strides[CHANNEL] == 1 && shape[CHANNEL] > 1 { 0.4 } else { 2.5 };
    line > 0 && used(line) * advantage >= used(shape[CHANNEL])
}

impl Combine {
    /// The sum of products in this arithmetic, if there is code for it.
    pub(super) fn weighted(arithmetic: Arithmetic) -> Option<Combine> {
        [Combine::Weighted, Combine::WeightedIntegers]
            .into_iter()
            .find(|combine| combine.arithmetic() == arithmetic)
    }

    pub(super) fn arithmetic(self) -> Arithmetic {
        if self == Combine::WeightedIntegers { Arithmetic::I32 } else { Arithmetic::F32 }
    }
}

/// Windows over `[N, C, field..]`.
pub(super) struct Stencil {
    pub combine: Combine,
    pub input: Operand,
    /// `[C, window..]`.
    pub weights: Option<Operand>,
    pub windows: Vec<Window>,
    pub destination: Destination,
    pub is_planar: bool,
}

impl Stencil {
    pub(super) fn plan(mut self, schedule: &mut Schedule) -> Result<Part, OpError> {
        while self.windows.len() < 2 {
            self.add_axis();
        }
        let (isa, rank) = (schedule.config.isa, self.input.shape().len());
        let order = if self.is_planar { row_major_order(rank) } else { channels_last(rank) };
        self.destination.align(schedule, order[rank - 1])?;
        // Pooling reads no weights, but its input keeps their place.
        let arranged = self.weights.as_ref().map(|weights| self.arrange(schedule, weights));
        let mut inputs = vec![self.input.clone(), arranged.unwrap_or(Ok(self.input.clone()))?];
        let bias_clamp = self.destination.take_bias_clamp(order[rank - 1], &mut inputs);
        let shape = self.destination.layout.shape.clone();
        let windows = chain!([Window::POINT; 2], self.windows.iter().copied()).collect_vec();
        let types = Conversion {
            isa,
            from: self.input.dtype,
            to: self.combine.arithmetic().operand(self.input.dtype),
        };
        let count: usize = windows.iter().map(|window| window.size).product();
        let is_in_place = !self.is_planar
            && types.from == types.to
            && self.input.layout.strides[CHANNEL] == 1
            && shape[CHANNEL].is_multiple_of(lanes(isa))
            // The zones at the edges multiply with the taps.
            && count <= 64
            // Planning visits each index of each axis.
            && shape.iter().all(|&size| size <= 1 << 20);
        let mut block = if is_in_place { shape.clone() } else { self.block(&windows) };
        let axes = windows
            .iter()
            .zip(&block)
            .map(|(&window, &outputs)| (window, Overlap::of(&window, outputs)))
            .collect_vec();
        // The order of the taps is settled, so tasks may cut the block further.
        let per_task = schedule.items_per_task(self.destination.layout.count(), 2 + count / 8);
        for &axis in &order[..rank - 2] {
            let most = if is_in_place { per_task.min(32 << 10) } else { per_task };
            let parts = block.iter().product::<usize>().div_ceil(most);
            block[axis] = block[axis].div_ceil(parts);
        }

        let strips = (!is_in_place)
            .then(|| Strips::new(&self.input.layout, axes.clone(), &block, &order, None))
            .transpose()?;
        let first_taps = first_taps(&self.input.layout, &windows, &shape);
        let weight_stride = if self.is_planar { lanes(isa) } else { shape[CHANNEL] };
        let taps = |offsets| Taps {
            offsets,
            axes: &axes,
            row_axis: order[rank - 2],
            weight_stride,
            in_order: self.combine == Combine::Sum,
        };
        let zones = match &strips {
            Some(strips) => vec![taps(strips.taps()).everywhere(&shape)],
            None => taps(tap_offsets(&self.input.layout.strides, &windows))
                .zones(self.input.shape(), &shape),
        };
        let mut weights = Layout { shape: shape.clone(), strides: vec![0; rank].into(), offset: 0 };
        weights.strides[CHANNEL] =
            if self.is_planar { (count * weight_stride) as isize } else { 1 };

        let blocks: usize =
            shape.iter().zip(&block).map(|(size, block)| size.div_ceil(*block)).product();
        let cost = block.iter().product::<usize>() * (2 + count / 8);
        let kernel = StencilKernel {
            types,
            combine: self.combine,
            is_planar: self.is_planar,
            lanes: lanes(isa),
            strips,
            zones,
            first_taps,
            weights,
            results: self.destination.layouts().cloned().collect(),
            terms: self.destination.viewed(|layout| layout.permuted(&order)).terms(),
            bias_clamp,
            order,
            block,
            blocks,
            tasks: blocks.div_ceil(schedule.items_per_task(blocks, cost)),
        };
        Ok(Part { kernel: Box::new(kernel), inputs })
    }

    /// Adds a first spatial axis of size 1.
    fn add_axis(&mut self) {
        fn with_axis(layout: &Layout) -> Layout {
            let mut layout = layout.clone();
            layout.shape.insert(2, 1);
            layout.strides.insert(2, 0);
            layout
        }
        self.input.layout = with_axis(&self.input.layout);
        self.destination = self.destination.viewed(with_axis);
        self.windows.insert(0, Window::POINT);
    }

    /// The most outputs whose strips suit the cache.
    fn block(&self, windows: &[Window]) -> Dims {
        let staged = |block: &Dims| {
            let along = windows.iter().zip(block).map(|(window, &outputs)| {
                let overlap = Overlap::of(window, outputs);
                overlap.period * overlap.strip_len(window, outputs)
            });
            along.fold(1, usize::saturating_mul)
        };
        let mut block = self.destination.layout.shape.clone();
        let last = block.len() - 1;
        // Halves an axis, in multiples of `unit`, while it is longer and the strips exceed `limit`.
        let mut shrink = |axis: usize, unit: usize, limit: usize| {
            while staged(&block) > limit && block[axis] > unit {
                block[axis] = block[axis].div_ceil(2).next_multiple_of(unit);
            }
        };
        // Planes fit the first-level cache. Whole pixels do not, and their blocks go for few edges.
        let (channels, line, small, large) = if self.is_planar {
            (1, 4 * MAX_LANES, 6 << 10, 16 << 10)
        } else {
            (256, 2 * ROWS, 32 << 10, 32 << 10)
        };
        shrink(0, 1, small);
        shrink(CHANNEL, channels, small);
        (2..last).for_each(|axis| shrink(axis, 2 * ROWS, large));
        shrink(last, line, large);
        shrink(CHANNEL, channels.min(MAX_LANES), 4 * large);
        (2..last).for_each(|axis| shrink(axis, 1, 4 * large));
        block
    }

    /// Weights as `[C, taps, lanes]` for planes, and otherwise as `[taps, C]`.
    fn arrange(&self, schedule: &mut Schedule, weights: &Operand) -> Result<Operand, OpError> {
        let Layout { shape, strides, offset } = &weights.layout;
        let (channels, repeats) = ((shape[0], strides[0]), (lanes(schedule.config.isa), 0));
        let window = shape.iter().copied().zip(strides.iter().copied()).skip(1).rev();
        let (inner, outer) = if self.is_planar { (repeats, channels) } else { (channels, (1, 0)) };
        let mut region = Region { spans: Default::default(), from: *offset as isize, to: 0 };
        for (size, stride) in chain!([inner], window, [outer]) {
            region.spans.push(Span::whole(size, stride, region.count()));
        }
        let dtype = self.combine.arithmetic().operand(weights.dtype);
        arrange::assemble(
            schedule,
            "pack",
            weights,
            (dtype, region.count() + MAX_LANES),
            &[region],
            &[],
        )
    }
}
