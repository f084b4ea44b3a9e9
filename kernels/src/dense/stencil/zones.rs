//! Which taps each output takes, and in what order.

use std::ops::Range;

use itertools::{Itertools, izip};

use super::tile::Run;
use crate::dense::window::{Overlap, within};
use crate::operation::Window;

/// A box of outputs whose windows all meet the input with the same taps.
pub(super) struct Zone {
    pub outputs: Vec<Range<usize>>,
    /// Those of one, two and three taps.
    pub runs: [Vec<Run>; 3],
}

pub(super) struct Taps<'a> {
    /// Where each lies in the input, in row-major order.
    pub offsets: Vec<isize>,
    pub axes: &'a [(Window, Overlap)],
    /// The axis along which the rows of a tile lie.
    pub row_axis: usize,
    pub weight_stride: usize,
    /// Whether the taps must be taken in row-major order, so that a sum is the same in any layout.
    pub in_order: bool,
}

impl Taps<'_> {
    /// The one zone of a padded input.
    pub(super) fn everywhere(&self, outputs: &[usize]) -> Zone {
        let taps = self.axes.iter().map(|(window, _)| 0..window.size).collect_vec();
        Zone { outputs: outputs.iter().map(|&size| 0..size).collect(), runs: self.runs(&taps) }
    }

    /// The interior, and each edge and corner where windows overhang the input.
    pub(super) fn zones(&self, inputs: &[usize], outputs: &[usize]) -> Vec<Zone> {
        let along = |((window, _), &inputs, &outputs): (&(Window, Overlap), &usize, &usize)| {
            let taps = |output: usize| {
                let first = (output * window.stride) as isize - window.before;
                (output..output + 1, within(first, window.dilation, window.size, inputs))
            };
            let join = |a: (Range<usize>, _), b: (Range<usize>, _)| {
                if a.1 == b.1 { Ok((a.0.start..b.0.end, a.1)) } else { Err((a, b)) }
            };
            (0..outputs).map(taps).coalesce(join).collect_vec()
        };
        let zone = |segments: Vec<_>| {
            let (outputs, taps): (_, Vec<_>) = segments.into_iter().unzip();
            Zone { outputs, runs: self.runs(&taps) }
        };
        izip!(self.axes, inputs, outputs).map(along).multi_cartesian_product().map(zone).collect()
    }

    /// Groups the taps in a box of the window.
    fn runs(&self, taps: &[Range<usize>]) -> [Vec<Run>; 3] {
        let (Overlap { period, shift }, along_rows) =
            (self.axes[self.row_axis].1, &taps[self.row_axis]);
        let is_one_run_a_row = self.row_axis + 1 == self.axes.len()
            && period == 1
            && self.axes[self.row_axis].0.size <= 3;
        let most = if shift == 1 && (!self.in_order || is_one_run_a_row) { 3 } else { 1 };
        let next = period
            * self.axes[self.row_axis + 1..].iter().map(|axis| axis.0.size).product::<usize>();
        let mut runs: [Vec<Run>; 3] = Default::default();
        for index in taps.iter().cloned().multi_cartesian_product() {
            let tap =
                izip!(self.axes, &index).fold(0, |tap, (axis, index)| tap * axis.0.size + index);
            let row = index[self.row_axis];
            if ((row - along_rows.start) / period).is_multiple_of(most) {
                let len = (along_rows.end - row).div_ceil(period).min(most);
                let weights = [0, 1, 2].map(|step| (tap + step * next) * self.weight_stride);
                runs[len - 1].push(Run { input: self.offsets[tap], weights });
            }
        }
        runs
    }
}
