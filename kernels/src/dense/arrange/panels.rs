//! Packs a matrix into panels, which are bands of its columns that each lie in one run of memory.

use smallvec::smallvec;
use tensorproof_ir::{DType, OpError};

use super::{assembler, derive, release};
use crate::schedule::{Layout, Operand, Schedule};
use crate::transfer::{Region, Span};

/// How to pack `[batch.., K, depth.., N]`. Steps take groups of `K`, and run through the other depth
/// axes for each. The last panel is padded with zeros.
#[derive(Clone, Copy, Hash)]
pub(in crate::dense) struct Panels {
    pub batch_axes: usize,
    /// The neighbours along `K` that lie side by side. `K` must be a multiple.
    pub group: usize,
    pub width: usize,
    /// It must hold every element exactly.
    pub dtype: DType,
}

impl Panels {
    /// Where each matrix of the batch starts, and the distance from one panel to the next.
    pub(in crate::dense) fn pack(
        self,
        schedule: &mut Schedule,
        value: &Operand,
    ) -> Result<(Operand, usize), OpError> {
        let (Layout { shape, strides, .. }, last) = (&value.layout, value.shape().len() - 1);
        let panel = self.width * shape[self.batch_axes..last].iter().product::<usize>();
        let mut batch = Layout::row_major(&shape[..self.batch_axes]);
        let mut len = panel * shape[last].div_ceil(self.width);
        for axis in (0..self.batch_axes).rev() {
            let size = if strides[axis] == 0 { 1 } else { shape[axis] };
            batch.strides[axis] = if size == 1 { 0 } else { len as isize };
            len *= size;
        }
        let regions = || self.regions(&value.layout, &batch, panel);
        let packed = derive(schedule, value, (self.dtype, len), self, |schedule| {
            assembler(schedule, "pack", value, (self.dtype, len), &regions(), &[])
        })?;
        release(schedule.config.isa, value, &packed, regions);
        Ok((packed.with_layout(batch), panel))
    }

    /// The whole panels, and then any other.
    fn regions(self, source: &Layout, batch: &Layout, panel: usize) -> Vec<Region> {
        let (Panels { batch_axes, group, width, .. }, Layout { shape, strides, offset }) =
            (self, source);
        let last = shape.len() - 1;
        let (columns, column) = (shape[last], strides[last]);
        let spans = smallvec![
            Span::whole(group, strides[batch_axes], 1),
            Span::whole(width, column, group)
        ];
        let (mut region, mut len) =
            (Region { spans, from: *offset as isize, to: 0 }, width * group);
        for axis in (batch_axes..last).rev() {
            let taken = if axis == batch_axes { group } else { 1 };
            let steps = shape[axis] / taken;
            region.spans.push(Span::whole(steps, strides[axis] * taken as isize, len));
            len *= steps;
        }
        for axis in (0..batch_axes).rev() {
            let size = if strides[axis] == 0 { 1 } else { shape[axis] };
            region.spans.push(Span::whole(size, strides[axis], batch.strides[axis] as usize));
        }
        let (whole, mut rest) = (columns / width, region.clone());
        region.spans.push(Span::whole(whole, width as isize * column, panel));
        rest.spans[1].valid.end = columns % width;
        (rest.from, rest.to) = (rest.from + (whole * width) as isize * column, whole * panel);
        [Some(region), (columns % width > 0).then_some(rest)].into_iter().flatten().collect()
    }
}
