//! A convolution with its groups as an axis of their own.

use std::ops::Range;

use itertools::{Itertools, iproduct, izip};
use num_integer::gcd;

use crate::dense::epilogue::Destination;
use crate::dense::window::{first_taps, normalized};
use crate::operation::Window;
use crate::schedule::{Layout, Operand};

/// The axes of the input and of the result. The spatial ones follow.
pub(crate) const IMAGE: usize = 0;
pub(crate) const GROUP: usize = 1;
pub(crate) const CHANNEL: usize = 2;
pub(crate) const FIELD: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// `[N, G, C, field..]`.
    pub input: Operand,
    /// `[G, M, C, window..]`.
    pub weights: Operand,
    pub windows: Vec<Window>,
    /// `[N, G, M, field..]`.
    pub destination: Destination,
}

impl Problem {
    pub(crate) fn groups(&self) -> usize {
        self.input.shape()[GROUP]
    }

    /// The input channels of a group.
    pub(crate) fn channels(&self) -> usize {
        self.input.shape()[CHANNEL]
    }

    /// The output channels of a group.
    pub(crate) fn filters(&self) -> usize {
        self.destination.layout.shape[CHANNEL]
    }

    pub(crate) fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.size).product()
    }

    /// The result's spatial sizes.
    pub(crate) fn outputs(&self) -> &[usize] {
        &self.destination.layout.shape[FIELD..]
    }

    /// A window for every axis of the input.
    pub(crate) fn all_windows(&self) -> impl Iterator<Item = Window> {
        [Window::POINT; FIELD].into_iter().chain(self.windows.iter().copied())
    }

    /// Where the first tap of each output lies in the input, unless some tap lies outside it.
    pub(crate) fn unpadded(&self) -> Option<Layout> {
        let fits = |(window, &inputs, &outputs): (&Window, &usize, &usize)| {
            let reach =
                (outputs - 1) * window.stride + window.size.saturating_sub(1) * window.dilation;
            usize::try_from(-window.before).is_ok_and(|first| first + reach < inputs)
        };
        let (input, windows) = (&self.input.layout, self.all_windows().collect_vec());
        let shape = [&input.shape[..FIELD], self.outputs()].concat();
        izip!(&self.windows, &input.shape[FIELD..], self.outputs())
            .all(fits)
            .then(|| first_taps(input, &windows, &shape))
    }

    /// The same problem with no input dilation. Every few outputs meet the input with the same
    /// taps, and each such phase is an ordinary convolution.
    pub(crate) fn phases(&self) -> Vec<Problem> {
        let mut phases = vec![self.clone()];
        let mut has_gaps = false;
        for (axis, (window, &outputs)) in (FIELD..).zip(self.windows.iter().zip(self.outputs())) {
            let spread = window.input_dilation;
            let [period, tap_period] =
                [window.stride, window.dilation].map(|step| spread / gcd(step, spread));
            let phase = |output: usize| {
                let position = |tap: usize| {
                    (output * window.stride + tap * window.dilation) as isize - window.before
                };
                let tap = (0..tap_period.min(window.size))
                    .find(|&tap| position(tap) % spread as isize == 0)?;
                let window = Window {
                    size: (window.size - tap).div_ceil(tap_period),
                    stride: window.stride / (spread / period),
                    dilation: window.dilation / (spread / tap_period),
                    before: -position(tap) / spread as isize,
                    input_dilation: 1,
                };
                Some((output, tap, normalized(window, (outputs - output).div_ceil(period))))
            };
            let along: Vec<_> = (0..period.min(outputs)).filter_map(phase).collect();
            has_gaps |= along.len() < period.min(outputs);
            let narrow = |(outer, &(output, tap, window)): (&Problem, &(usize, usize, Window))| {
                let mut inner = outer.clone();
                inner.windows[axis - FIELD] = window;
                inner.weights.layout = every(&outer.weights.layout, axis, tap, tap_period);
                inner.destination =
                    outer.destination.viewed(|layout| every(layout, axis, output, period));
                inner
            };
            phases = iproduct!(&phases, &along).map(narrow).collect();
        }
        if has_gaps || self.channels() == 0 {
            phases.retain(|phase| phase.channels() > 0);
            phases.insert(0, self.without_terms());
        }
        phases
    }

    /// Only these `outputs` along the first spatial axis.
    pub(crate) fn stretch(&self, outputs: Range<usize>) -> Problem {
        let mut part = self.clone();
        part.windows[0].before -= (outputs.start * self.windows[0].stride) as isize;
        part.destination = self.destination.viewed(|layout| {
            let mut rest = every(layout, FIELD, outputs.start, 1);
            rest.shape[FIELD] = outputs.len();
            rest
        });
        part
    }

    /// A problem with the same destination, whose sums are all empty.
    fn without_terms(&self) -> Problem {
        let mut empty = self.clone();
        empty.windows.fill(Window::POINT);
        empty.weights.layout.shape[CHANNEL..].fill(1);
        empty.weights.layout.shape[CHANNEL] = 0;
        empty.input.layout.shape[CHANNEL] = 0;
        empty.input.layout.shape[FIELD..].copy_from_slice(self.outputs());
        empty.input.layout.strides.fill(0);
        empty
    }
}

/// Splits `axis` into `outer` parts.
pub(crate) fn split(layout: &Layout, axis: usize, outer: usize) -> Layout {
    let mut split = layout.clone();
    split.shape[axis] /= outer;
    split.strides.insert(axis, layout.strides[axis] * split.shape[axis] as isize);
    split.shape.insert(axis, outer);
    split
}

/// Every `step`th element along `axis`, from `first` on.
fn every(layout: &Layout, axis: usize, first: usize, step: usize) -> Layout {
    let mut part = layout.clone();
    part.offset = part.offset.wrapping_add_signed(first as isize * layout.strides[axis]);
    part.shape[axis] = (layout.shape[axis] - first).div_ceil(step);
    part.strides[axis] *= if part.shape[axis] > 1 { step as isize } else { 1 };
    part
}
