//! Lays an input out so that sliding a window over it needs neither bounds checks nor strides.
//!
//! Along each axis the taps are sorted into strips. A strip holds every `stride`th element of the
//! padded input, so one tap reads neighbouring elements of one strip for neighbouring outputs.

use itertools::Itertools;
use tensorproof_ir::{Error, OpError, TensorType};

use crate::dense::window::{Overlap, within};
use crate::operation::{Dims, Window};
use crate::schedule::Layout;
use crate::simd::MAX_LANES;
use crate::transfer::{Region, Span};

/// The strips for a block of outputs. Every axis has a window, the identity if it is not spatial.
pub(crate) struct Strips {
    source: Layout,
    axes: Vec<(Window, Overlap)>,
    /// Where the first tap of each output of the block lies.
    pub layout: Layout,
    /// The distance from each combination of strips to the next.
    pitch: usize,
}

impl Strips {
    /// `order` lists the axes from the outermost in memory. Products jump along `depth`, and so
    /// strides from there outwards are spread over the cache.
    pub(crate) fn new(
        source: &Layout,
        axes: Vec<(Window, Overlap)>,
        block: &[usize],
        order: &[usize],
        depth: Option<usize>,
    ) -> Result<Strips, OpError> {
        let lens =
            axes.iter().zip(block).map(|((window, overlap), &n)| overlap.strip_len(window, n));
        let lens: Dims = lens.collect();
        let count = lens.iter().fold(1, |count: usize, &len| count.saturating_mul(len));
        let strips: usize = axes.iter().map(|axis| axis.1.period).product();
        Error::check_limit("the number of taps that share no inputs", strips as u128, 1 << 16)?;
        TensorType::check_size(&[count, strips])?;

        let (mut layout, mut pitch) = (Layout::dense(block, order), 1);
        let mut is_past_depth = false;
        for &axis in order.iter().rev() {
            is_past_depth |= Some(axis) == depth;
            if is_past_depth && lens[axis] > 1 {
                pitch = spread(pitch);
            }
            layout.strides[axis] = pitch as isize;
            pitch *= lens[axis];
        }
        Ok(Strips { source: source.clone(), axes, layout, pitch })
    }

    /// The elements of all the strips.
    pub(crate) fn len(&self) -> usize {
        self.pitch * self.axes.iter().map(|axis| axis.1.period).product::<usize>()
    }

    /// How far each tap lies from the first, in row-major order.
    pub(crate) fn taps(&self) -> Vec<isize> {
        let mut strip_stride = self.len();
        let mut taps = vec![0];
        for ((window, Overlap { period, shift }), &stride) in
            self.axes.iter().zip(&self.layout.strides)
        {
            strip_stride /= period;
            let offset = |tap| {
                (tap % period * strip_stride) as isize + (tap / period * shift) as isize * stride
            };
            taps = taps
                .iter()
                .cartesian_product(0..window.size)
                .map(|(base, tap)| base + offset(tap))
                .collect();
        }
        taps
    }

    /// What to write for the outputs from `origin` on, of which there are `shape`.
    pub(crate) fn regions(
        &self,
        origin: &[usize],
        shape: &[usize],
    ) -> impl Iterator<Item = Region> {
        let count = self.axes.iter().map(|axis| axis.1.period).product();
        (0..count).map(move |combination: usize| {
            let (from, to) = (self.source.offset as isize, combination * self.pitch);
            let mut region = Region { spans: Default::default(), from, to };
            let mut rest = combination;
            for (axis, (window, overlap)) in self.axes.iter().enumerate().rev() {
                let (strip, size) = (rest % overlap.period, overlap.strip_len(window, shape[axis]));
                rest /= overlap.period;
                let first = (origin[axis] * window.stride + strip * window.dilation) as isize
                    - window.before;
                let valid = within(first, window.stride, size, self.source.shape[axis]);
                let stride = self.source.strides[axis];
                if !valid.is_empty() {
                    region.from += (first + (valid.start * window.stride) as isize) * stride;
                }
                let from = if valid.len() > 1 { window.stride as isize * stride } else { 0 };
                region
                    .spans
                    .insert(0, Span { size, valid, from, to: self.layout.strides[axis] as usize });
            }
            region
        })
    }
}

/// Lengthens a stride that would send many rows to the same set of the cache.
pub(crate) fn spread(stride: usize) -> usize {
    if stride > 0 && stride.is_multiple_of(256) { stride + MAX_LANES } else { stride }
}
