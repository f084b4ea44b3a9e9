//! Depthwise convolution and pooling, where each channel is on its own.
//!
//! A task copies a block of the input into padded strips in its scratch, and slides the window
//! over those. Vectors run along the lines of a plane, or along the channels if those come last.

mod tile;

use itertools::{Itertools, chain};
use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

pub(super) use self::tile::Combine;
use self::tile::{Run, Sheets, Stack, Stream};
use super::arithmetic::{Arithmetic, lanes};
use super::arrange::{self, Conversion, Region, Span, Strips};
use super::epilogue::{Destination, Term};
use super::part::{Buffers, Part, share};
use super::window::{IDENTITY, Overlap, channels_last};
use crate::program::{Dims, Window};
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Placed, Schedule, row_major_order, width};
use crate::simd::{Isa, MAX_LANES};

const CHANNEL: usize = 1;
/// The rows of a tile.
const ROWS: usize = 4;

/// Whether a window is small enough for the strips of one tile to fit in scratch.
pub(super) fn suits(windows: &[Window]) -> bool {
    let taps = windows.iter().fold(1, |taps: usize, window| taps.saturating_mul(window.size));
    (1..=4096).contains(&taps)
}

/// Whether to make a planar result of `shape` from `input`, rather than one with its channels last.
pub(super) fn prefers_planes(isa: Isa, input: &Placed, shape: &[usize]) -> bool {
    let used = |count: usize| count as f64 / count.next_multiple_of(lanes(isa)) as f64;
    let line = if shape.len() > 2 { shape[shape.len() - 1] } else { 0 };
    // Changing the order costs as much as wasting half of the lanes.
    let loyalty = if input.layout.strides[CHANNEL] == 1 && shape[CHANNEL] > 1 { 0.4 } else { 2.5 };
    line > 0 && used(line) * loyalty >= used(shape[CHANNEL])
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
    pub input: Placed,
    /// `[C, window..]`.
    pub weights: Option<Placed>,
    pub windows: Vec<Window>,
    pub destination: Destination,
    pub is_planar: bool,
}

impl Stencil {
    pub(super) fn plan(mut self, schedule: &mut Schedule) -> Result<Part, OpError> {
        while self.windows.len() < 2 {
            self.add_axis();
        }
        let (isa, rank) = (schedule.options.isa, self.input.shape().len());
        let order: Dims = if self.is_planar { row_major_order(rank) } else { channels_last(rank) };
        self.destination.align(schedule, order[rank - 1]);
        let shape = self.destination.layout.shape.clone();
        let windows = chain!([IDENTITY; 2], self.windows.iter().copied()).collect_vec();
        let block = self.block(schedule, &windows);
        let axes = windows
            .iter()
            .zip(&block)
            .map(|(&window, &outputs)| (window, Overlap::of(&window, outputs)))
            .collect_vec();
        let (row_axis, taps_after_row) = (
            order[rank - 2],
            windows[order[rank - 2] + 1..].iter().map(|window| window.size).product(),
        );
        let chained = (axes[row_axis].1.shift == 1).then_some((axes[row_axis], taps_after_row));
        let strips = Strips::new(&self.input.layout, axes, &block, &order, 0)?;

        let weights =
            self.weights.as_ref().map(|weights| self.arrange(schedule, weights)).transpose()?;
        let tap_stride = if self.is_planar { lanes(isa) } else { shape[CHANNEL] };
        let taps = strips.taps();
        let mut weight_layout =
            Layout { shape: shape.clone(), strides: vec![0; rank].into(), offset: 0 };
        weight_layout.strides[CHANNEL] =
            if self.is_planar { (taps.len() * tap_stride) as isize } else { 1 };

        let blocks: usize =
            shape.iter().zip(&block).map(|(size, block)| size.div_ceil(*block)).product();
        let cost = block.iter().product::<usize>() * (2 + taps.len() / 8);
        let mut sources = self.input.layout.clone();
        for (stride, window) in sources.strides.iter_mut().zip(&windows) {
            *stride = stride.wrapping_mul(window.stride.min(4) as isize);
        }
        let kernel = Slide {
            types: Conversion {
                isa,
                from: self.input.dtype,
                to: self.combine.arithmetic().operand(self.input.dtype),
            },
            combine: self.combine,
            is_planar: self.is_planar,
            runs: runs(&taps, tap_stride, chained),
            staged: strips.layout.permuted(&order),
            strips,
            weights: weight_layout.permuted(&order),
            results: self.destination.layouts().map(|layout| layout.permuted(&order)).collect(),
            terms: self.destination.viewed(|layout| layout.permuted(&order)).terms(),
            streams: [sources, self.destination.layout.clone()],
            lanes: lanes(isa),
            order,
            blocks,
            tasks: blocks.div_ceil(schedule.items_per_task(blocks, cost)),
        };
        // Pooling reads no weights, but its input keeps their place.
        let weights = weights.unwrap_or_else(|| self.input.clone());
        let inputs = chain!([self.input, weights], self.destination.operands().cloned());
        Ok(Part { kernel: Box::new(kernel), inputs: inputs.collect() })
    }

    /// Adds a first spatial axis of size 1.
    fn add_axis(&mut self) {
        let with_axis = |layout: &Layout| {
            let mut layout = layout.clone();
            layout.shape.insert(2, 1);
            layout.strides.insert(2, 0);
            layout
        };
        self.input.layout = with_axis(&self.input.layout);
        self.destination = self.destination.viewed(with_axis);
        self.windows.insert(0, IDENTITY);
    }

    /// The outputs whose strips are staged at once. Tasks affect only its images and channels,
    /// because its field decides the order of the taps.
    fn block(&self, schedule: &Schedule, windows: &[Window]) -> Dims {
        let shape = &self.destination.layout.shape;
        let staged = |block: &Dims| {
            let along = windows.iter().zip(block).map(|(window, &outputs)| {
                let overlap = Overlap::of(window, outputs);
                overlap.period * overlap.strip_len(window, outputs)
            });
            along.fold(1, usize::saturating_mul)
        };
        let mut block = shape.clone();
        let mut shrink = |axis: usize,
                          least: usize,
                          unit: usize,
                          limit: usize,
                          measure: &dyn Fn(&Dims) -> usize| {
            while measure(&block) > limit && block[axis] > least {
                block[axis] = (block[axis].div_ceil(2).next_multiple_of(unit))
                    .min(block[axis] - 1)
                    .max(least);
            }
        };
        // Planes fit the first-level cache. Whole pixels do not, and their blocks go for few edges.
        let (channels, unit, small, large) = if self.is_planar {
            (1, 1, 4 << 10, 16 << 10)
        } else {
            (256, 4 * MAX_LANES, 32 << 10, 32 << 10)
        };
        shrink(0, 1, 1, small, &staged);
        shrink(CHANNEL, channels, unit, small, &staged);
        for least in [2 * ROWS, ROWS] {
            let last = shape.len() - 1;
            for axis in 2..=last {
                let unit = if self.is_planar && axis == last { 4 * MAX_LANES } else { ROWS };
                shrink(axis, least.max(unit), unit, large, &staged);
            }
        }
        for axis in 2..shape.len() - 2 {
            shrink(axis, 1, 1, 4 * large, &staged);
        }
        shrink(CHANNEL, channels.min(MAX_LANES), channels.min(MAX_LANES), 4 * large, &staged);

        let per_task = schedule.items_per_task(self.destination.layout.count(), 3);
        let count = |block: &Dims| block.iter().product();
        shrink(0, 1, 1, per_task, &count);
        shrink(CHANNEL, unit, unit, per_task, &count);
        block
    }

    /// Weights as `[C, taps, lanes]` for planes, and otherwise as `[taps, C]`.
    fn arrange(&self, schedule: &mut Schedule, weights: &Placed) -> Result<Placed, OpError> {
        let Layout { shape, strides, offset } = &weights.layout;
        let (channels, repeats) = ((shape[0], strides[0]), (lanes(schedule.options.isa), 0));
        let window = shape.iter().copied().zip(strides.iter().copied()).skip(1).rev();
        let (inner, outer) = if self.is_planar { (repeats, channels) } else { (channels, (1, 0)) };
        let mut region = Region { spans: Default::default(), from: *offset as isize, to: 0 };
        for (size, stride) in chain!([inner], window, [outer]) {
            region.spans.push(Span::whole(size, stride, region.count()));
        }
        let dtype: DType = self.combine.arithmetic().operand(weights.dtype);
        arrange::assemble(schedule, "pack", weights, (dtype, region.count() + MAX_LANES), &[region])
    }
}

/// Groups the taps. `chained` is the window along the rows, if its taps can share loads, and the
/// distance between the numbers of its taps.
fn runs(
    taps: &[isize],
    weight_stride: usize,
    chained: Option<((Window, Overlap), usize)>,
) -> Vec<Run> {
    let run = |tap: usize| {
        let (len, step) = match chained {
            Some(((window, overlap), distance)) => {
                let index = tap / distance % window.size;
                if !(index / overlap.period).is_multiple_of(3) {
                    return None;
                }
                ((window.size - index).div_ceil(overlap.period).min(3), overlap.period * distance)
            }
            None => (1, 0),
        };
        Some(Run {
            input: taps[tap],
            len,
            weights: [0, 1, 2].map(|next| (tap + next * step) * weight_stride),
        })
    };
    (0..taps.len()).filter_map(run).collect()
}

/// Layouts have their axes in `order`.
struct Slide {
    types: Conversion,
    combine: Combine,
    is_planar: bool,
    strips: Strips,
    runs: Vec<Run>,
    order: Dims,
    /// One block, in scratch.
    staged: Layout,
    weights: Layout,
    /// The result, and each term's operand.
    results: Vec<Layout>,
    terms: Vec<Term>,
    /// Roughly where each output's input lies, and where the output does, with axes unpermuted.
    streams: [Layout; 2],
    lanes: usize,
    blocks: usize,
    tasks: usize,
}

impl Kernel for Slide {
    fn name(&self) -> String {
        let work = match self.combine {
            Combine::Weighted | Combine::WeightedIntegers => "depthwise",
            Combine::Sum => "sum pool",
            Combine::Max => "max pool",
        };
        format!("{work} across {}", if self.is_planar { "pixels" } else { "channels" })
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.tasks, |task| {
            with_scratch(self.strips.len(), |scratch: &mut [f32]| {
                let mut written = Vec::new();
                for block in share(self.blocks, task, self.tasks) {
                    // SAFETY: the scratch holds a block's strips, and each block has one task.
                    unsafe { self.block(&buffers, block, scratch.as_mut_ptr(), &mut written) };
                }
            });
        });
        Ok(())
    }
}

impl Slide {
    /// `written` are the regions that the scratch holds.
    unsafe fn block(
        &self,
        buffers: &Buffers,
        mut block: usize,
        scratch: *mut f32,
        written: &mut Vec<Region>,
    ) {
        let rank = self.order.len();
        let (mut origin, mut shape) = (Dims::from_elem(0, rank), Dims::from_elem(0, rank));
        for (index, &axis) in self.order.iter().enumerate().rev() {
            let (whole, size) = (self.weights.shape[index], self.staged.shape[index]);
            let count = whole.div_ceil(size);
            (origin[axis], block) = (block % count * size, block / count);
            shape[axis] = size.min(whole - origin[axis]);
        }
        let padding = if self.combine == Combine::Max { f32::NEG_INFINITY } else { 0.0 };
        for (index, region) in self.strips.regions(&origin, &shape).enumerate() {
            let fill = region.plan_over(self.types, written.get(index));
            match written.get_mut(index) {
                Some(earlier) => *earlier = region,
                None => written.push(region),
            }
            // SAFETY: the region lies within the input and the scratch.
            unsafe { fill.run(buffers.input(0), scratch.cast(), padding.to_bits().into()) };
        }

        // Where blocks are contiguous the next follows this one. Elsewhere the guess does no harm.
        let vectors = shape.iter().product::<usize>().div_ceil(self.lanes);
        let after = |buffer: *const u8, layout: &Layout, bytes: usize| {
            let [first, last] = [0, 1].map(|end| {
                layout.offset as isize
                    + (0..rank)
                        .map(|axis| {
                            (origin[axis] + end * (shape[axis] - 1)) as isize * layout.strides[axis]
                        })
                        .sum::<isize>()
            });
            Stream::new(
                buffer.wrapping_offset((last + 1) * bytes as isize),
                (last + 1 - first).max(0) as usize * bytes,
                vectors,
            )
        };
        let streams = [
            after(buffers.input(0), &self.streams[0], width(self.types.from)),
            after(buffers.output(), &self.streams[1], 4),
        ];

        let (outer, inner) = self.order.split_at(rank - 3);
        for stack in 0..outer.iter().map(|&axis| shape[axis]).product() {
            let sheets = |buffer: *const f32, layout: &Layout, is_whole: bool| {
                let (mut position, mut rest) = (layout.offset as isize, stack);
                for (index, &axis) in self.order.iter().enumerate().rev() {
                    let mut at = if is_whole { origin[axis] } else { 0 };
                    if index < outer.len() && rest > 0 {
                        (at, rest) = (at + rest % shape[axis], rest / shape[axis]);
                    }
                    position += at as isize * layout.strides[index];
                }
                Sheets {
                    start: buffer.wrapping_offset(position),
                    sheet: layout.strides[rank - 3],
                    row: layout.strides[rank - 2],
                }
            };
            let result = |(operand, layout)| {
                sheets(
                    if operand == 0 { buffers.output() } else { buffers.input(1 + operand) },
                    layout,
                    true,
                )
            };
            let results: SmallVec<[Sheets; 8]> =
                self.results.iter().enumerate().map(result).collect();
            let stack = Stack {
                sizes: [0, 1, 2].map(|index| shape[inner[index]]),
                runs: &self.runs,
                input: sheets(scratch, &self.staged, false),
                weights: sheets(buffers.input(1), &self.weights, true),
                weights_vary: !self.is_planar,
                results: &results,
                terms: &self.terms,
                streams: &streams,
            };
            // SAFETY: the stack is a part of the block, whose strips and weights have room to spare.
            unsafe { stack.compute(self.types.isa, self.combine) };
        }
    }
}
