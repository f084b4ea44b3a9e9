//! Runs a bound stencil, block by block.

use smallvec::SmallVec;
use tensorproof_ir::OpError;

use super::tile::{Combine, Planes, Stack, Stream};
use super::zones::Zone;
use crate::dense::arrange::Strips;
use crate::dense::epilogue::{BiasClamp, Term};
use crate::operation::Dims;
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Buffers, Kernel, Layout, share, width};
use crate::transfer::{Conversion, Fill, Region};

/// Its inputs are the input, the weights, each term's operand and those of the bias_clamp.
pub(super) struct StencilKernel {
    pub types: Conversion,
    pub combine: Combine,
    pub is_planar: bool,
    pub lanes: usize,
    /// For one block, unless the input is read in place.
    pub strips: Option<Strips>,
    pub zones: Vec<Zone>,
    /// Where each output's first tap lies in the input, or would if it were not padding.
    pub first_taps: Layout,
    pub weights: Layout,
    /// The result, and each term's operand.
    pub results: Vec<Layout>,
    pub terms: Vec<Term>,
    pub bias_clamp: BiasClamp,
    /// The axes from the outermost to the one along vectors.
    pub order: Dims,
    pub block: Dims,
    pub blocks: usize,
    pub tasks: usize,
}

impl Kernel for StencilKernel {
    fn name(&self) -> String {
        let work = match self.combine {
            Combine::Weighted | Combine::WeightedIntegers => "depthwise",
            Combine::Sum => "sum pool",
            Combine::Max => "max pool",
        };
        let across = if self.is_planar { "pixels" } else { "channels" };
        format!("{work} across {across}{}", if self.strips.is_some() { "" } else { ", in place" })
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.tasks, |task| {
            with_scratch(
                self.strips.as_ref().map_or(0, |strips| strips.len() + self.lanes),
                |scratch: &mut [f32]| {
                    let mut task_state = Task {
                        slide: self,
                        buffers: &buffers,
                        scratch: scratch.as_mut_ptr(),
                        staged: None,
                    };
                    for block in share(self.blocks, task, self.tasks) {
                        // SAFETY: the scratch holds a block's strips, and each block has one task.
                        unsafe { task_state.run(&self.locate(block)) };
                    }
                },
            );
        });
        Ok(())
    }
}

/// A box of outputs.
#[derive(Clone)]
struct Area {
    origin: Dims,
    shape: Dims,
}

impl StencilKernel {
    fn locate(&self, mut block: usize) -> Area {
        let mut area = Area { origin: self.block.clone(), shape: self.block.clone() };
        for &axis in self.order.iter().rev() {
            let (whole, size) = (self.weights.shape[axis], self.block[axis]);
            let count = whole.div_ceil(size);
            (area.origin[axis], block) = (block % count * size, block / count);
            area.shape[axis] = size.min(whole - area.origin[axis]);
        }
        area
    }
}

struct Task<'a> {
    slide: &'a StencilKernel,
    buffers: &'a Buffers<'a>,
    scratch: *mut f32,
    /// The block for which the scratch was last padded, and how it was filled.
    staged: Option<(Area, Vec<Fill>)>,
}

impl Task<'_> {
    /// # Safety
    /// The buffers must hold the operands and the scratch a block's strips, and nothing else may use
    /// the block's outputs.
    unsafe fn run(&mut self, block: &Area) {
        let slide = self.slide;
        let streams = self.streams(block);
        // SAFETY: the block lies within the buffers, and so does its part of each zone.
        unsafe {
            let input = match &slide.strips {
                Some(strips) => {
                    self.stage(strips, block);
                    let origin =
                        self.scratch.wrapping_offset(-strips.layout.position(&block.origin));
                    (origin.cast_const(), &strips.layout)
                }
                None => (self.buffers.input(0), &slide.first_taps),
            };
            for zone in &slide.zones {
                let mut area = block.clone();
                for (axis, outputs) in zone.outputs.iter().enumerate() {
                    let end = outputs.end.min(area.origin[axis] + area.shape[axis]);
                    area.origin[axis] = area.origin[axis].max(outputs.start);
                    area.shape[axis] = end.saturating_sub(area.origin[axis]);
                }
                if !area.shape.contains(&0) {
                    self.compute(zone, &area, input, &streams);
                }
            }
        }
    }

    /// Fills the scratch. A block that differs from the last only in its images and channels
    /// needs the same copies from elsewhere, and no new padding.
    ///
    /// # Safety
    /// As for [`Task::run`].
    unsafe fn stage(&mut self, strips: &Strips, block: &Area) {
        let StencilKernel { types, first_taps, .. } = self.slide;
        let is_alike = |(last, _): &(Area, _)| {
            last.shape == block.shape && last.origin[2..] == block.origin[2..]
        };
        let needs_padding = !self.staged.as_ref().is_some_and(is_alike);
        let (planned, fills) = match &mut self.staged {
            Some(staged) if !needs_padding => staged,
            staged => {
                let fills = strips
                    .regions(&block.origin, &block.shape)
                    .map(|region: Region| region.plan(*types));
                staged.insert((block.clone(), fills.collect()))
            }
        };
        let shift =
            first_taps.position(&block.origin[..2]) - first_taps.position(&planned.origin[..2]);
        let source =
            self.buffers.input::<u8>(0).wrapping_offset(shift * width(types.from) as isize);
        let padding = if self.slide.combine == Combine::Max { f32::NEG_INFINITY } else { 0.0 };
        for fill in fills {
            // SAFETY: the block's regions lie within the input and the scratch.
            unsafe {
                fill.run(
                    source,
                    self.scratch.cast(),
                    needs_padding.then_some(padding.to_bits().into()),
                )
            };
        }
    }

    /// The next block of planes follows this one, in the input and in the result.
    fn streams(&self, block: &Area) -> Option<[Stream; 2]> {
        let slide = Some(self.slide).filter(|slide| slide.is_planar && slide.blocks > 1)?;
        let last: Dims =
            block.origin.iter().zip(&block.shape).map(|(origin, size)| origin + size - 1).collect();
        let vectors = block.shape.iter().product::<usize>().div_ceil(slide.lanes);
        let after = |buffer: *const u8, layout: &Layout, bytes: usize| {
            let (start, end) =
                (layout.position(&block.origin), layout.position(&last).wrapping_add(1));
            let len = end.wrapping_sub(start).clamp(0, 1 << 20) as usize;
            Stream::new(
                buffer.wrapping_offset(end.wrapping_mul(bytes as isize)),
                len * bytes,
                vectors,
            )
        };
        let input = after(self.buffers.input(0), &slide.first_taps, width(slide.types.from));
        Some([input, after(self.buffers.output(), &slide.results[0], 4)])
    }

    /// # Safety
    /// As for [`Task::run`]. `area` must lie within `zone`, and `input` must have each of its taps.
    unsafe fn compute(
        &self,
        zone: &Zone,
        area: &Area,
        input: (*const f32, &Layout),
        streams: &Option<[Stream; 2]>,
    ) {
        let slide = self.slide;
        let Some((outer, &[plane, row, column])) = slide.order.split_last_chunk() else { return };
        // SAFETY: these are the buffers of the plan.
        let bias_clamp = unsafe { slide.bias_clamp.bind(self.buffers, area.origin[column]) };
        let mut index = area.origin.clone();
        for stack in 0..outer.iter().map(|&axis| area.shape[axis]).product() {
            outer.iter().rev().fold(stack, |rest: usize, &axis| {
                index[axis] = area.origin[axis] + rest % area.shape[axis];
                rest / area.shape[axis]
            });
            let planes = |buffer: *const f32, layout: &Layout| Planes {
                start: buffer.wrapping_offset(layout.position(&index)),
                plane: layout.strides[plane],
                row: layout.strides[row],
            };
            let result = |(operand, layout)| planes(self.buffers.result(operand, 2), layout);
            let results: SmallVec<[Planes; 8]> =
                slide.results.iter().enumerate().map(result).collect();
            let stack = Stack {
                sizes: [plane, row, column].map(|axis| area.shape[axis]),
                runs: zone.runs.each_ref().map(Vec::as_slice),
                input: planes(input.0, input.1),
                weights: planes(self.buffers.input(1), &slide.weights),
                weights_vary: !slide.is_planar,
                results: &results,
                terms: &slide.terms,
                bias_clamp,
                streams: streams.as_ref(),
            };
            // SAFETY: the stack is a part of the area. Strips and weights have room to spare, and
            // an input that is read in place has whole vectors.
            unsafe { stack.compute(slide.types.isa, slide.combine) };
        }
    }
}
