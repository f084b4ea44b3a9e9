//! One spelling for the many that mean the same convolution.
//!
//! Along each dimension the input's elements, the kernel's elements and the sums that are kept each
//! lie at evenly spaced positions. The sum at `p` pairs the input at `p + q` with the kernel at
//! `q`, so each of the three bounds what matters of the other two.

use tensorproof_ir::Result;

use super::{ConvParams, OutputTransform, Transform};
use crate::program::{Convolution, Dims, Window};

/// Trimming settles at once unless two large spacings keep missing each other. Stopping early then leaves
/// a correct convolution that is merely not the smallest.
const ROUNDS: usize = 64;

impl ConvParams {
    /// Parameters with the same tensors and the same result, in which whatever cannot reach the
    /// result is truncated, outputs known to be zero are padding, and the kernel has no padding.
    ///
    /// ```
    /// use tensorproof_engine::graphcore::conv::ConvParams;
    /// use tensorproof_ir::DType;
    ///
    /// let plain = ConvParams::new(DType::F32, 1, [9], [3], 4, 4, 1);
    /// let mut padded = plain.clone();
    /// padded.input_transform.padding_lower = vec![2];
    /// padded.kernel_transform.padding_lower = vec![2];
    /// assert_eq!(padded.canonical()?, plain);
    /// # Ok::<(), tensorproof_ir::Error>(())
    /// ```
    pub fn canonical(&self) -> Result<ConvParams> {
        self.validate()?;
        let field = &self.output()?.shape()[2..].to_vec();
        let trimmed = (0..field.len()).map(|dim| self.trimmed(dim, field[dim]));
        let Some(dims) = trimmed.collect::<Option<Vec<_>>>().filter(|_| !self.lacks_terms()) else {
            return Ok(self.all_zero(field));
        };
        let mut canonical = self.clone();
        for (dim, [input, kernel, sums]) in dims.into_iter().enumerate() {
            let before = input.first - kernel.first - sums.first;
            let after = sums.last() + kernel.last() - input.last();
            let [padding, cropping] =
                [1, -1].map(|sign| [before, after].map(|amount| (sign * amount).max(0) as usize));
            input.describe(&mut canonical.input_transform, dim, padding);
            kernel.describe(&mut canonical.kernel_transform, dim, [0, 0]);
            let output = &mut canonical.output_transform;
            [output.truncation_lower[dim], output.truncation_upper[dim]] = cropping;
            output.stride[dim] = sums.spacing();
            [output.padding_lower[dim], output.padding_upper[dim]] = sums.dropped;
        }
        Ok(canonical)
    }

    /// Whether canonical parameters multiply nothing, so that every output is zero.
    pub(crate) fn is_all_zero(&self) -> bool {
        let mut truncations = self.input_transform.truncation_upper.iter().zip(&self.field);
        self.lacks_terms() || truncations.any(|(truncation, size)| truncation == size)
    }

    /// For canonical parameters that are not all zero: the convolution of the truncated and
    /// flipped operands, and the spatial shape of its result, which has yet to be padded. With no
    /// spatial dimension, that is a convolution over one of size 1.
    pub(crate) fn core(&self) -> Result<(Convolution, Dims)> {
        let ConvParams {
            input_transform: input,
            kernel_transform: kernel,
            output_transform: output,
            ..
        } = self;
        let (mut windows, mut field) = (Vec::new(), Dims::new());
        for (dim, size) in self.output()?.shape()[2..].iter().enumerate() {
            let padding = if input.flip[dim] { &input.padding_upper } else { &input.padding_lower };
            windows.push(Window {
                size: self.kernel[dim]
                    - kernel.truncation_lower[dim]
                    - kernel.truncation_upper[dim],
                stride: output.stride[dim],
                dilation: kernel.dilation[dim],
                before: padding[dim] as isize - output.truncation_lower[dim] as isize,
                input_dilation: input.dilation[dim],
            });
            field.push(size - output.padding_lower[dim] - output.padding_upper[dim]);
        }
        if windows.is_empty() {
            windows.push(Window::POINT);
            field.push(1);
        }
        Ok((Convolution { groups: self.groups, windows }, field))
    }

    fn lacks_terms(&self) -> bool {
        [self.batch, self.groups, self.in_channels, self.out_channels].contains(&0)
    }

    /// What matters of the input, the kernel and the `size` outputs, unless nothing does.
    fn trimmed(&self, dim: usize, size: usize) -> Option<[Comb; 3]> {
        let output = &self.output_transform;
        let dropped = [output.padding_lower[dim], output.padding_upper[dim]];
        let mut combs = [
            Comb::of(&self.input_transform, dim, self.field[dim]),
            Comb::of(&self.kernel_transform, dim, self.kernel[dim]),
            Comb::new(output.truncation_lower[dim], output.stride[dim], size, dropped),
        ];
        if combs.iter().any(|comb| comb.count == 0) {
            return None;
        }
        for _ in 0..ROUNDS {
            let [input, kernel, sums] = combs;
            // Odd positions never meet even ones, however far they are trimmed.
            let steps = combs.iter().filter(|comb| comb.count > 1).map(|comb| comb.step);
            let period = steps.fold(0, num_integer::gcd);
            if period > 0 && (input.first - kernel.first - sums.first) % period != 0 {
                return None;
            }
            let sums = sums.within(input.first - kernel.last(), input.last() - kernel.first)?;
            let kernel = kernel.within(input.first - sums.last(), input.last() - sums.first)?;
            let input = input.within(sums.first + kernel.first, sums.last() + kernel.last())?;
            if std::mem::replace(&mut combs, [input, kernel, sums]) == combs {
                break;
            }
        }
        Some(combs)
    }

    /// Both operands become a single zero, whose product is dropped.
    fn all_zero(&self, output_field: &[usize]) -> ConvParams {
        let rank = output_field.len();
        let emptied = |sizes: &[usize]| Transform {
            truncation_upper: sizes.into(),
            padding_upper: vec![1; rank],
            ..Transform::identity(rank)
        };
        ConvParams {
            input_transform: emptied(&self.field),
            kernel_transform: emptied(&self.kernel),
            output_transform: OutputTransform {
                truncation_upper: vec![1; rank],
                padding_upper: output_field.into(),
                ..OutputTransform::identity(rank)
            },
            ..self.clone()
        }
    }
}

/// Some of a tensor's elements along one dimension, and the positions at which they lie.
#[derive(Clone, Copy, PartialEq)]
struct Comb {
    first: i128,
    step: i128,
    count: usize,
    /// The elements that would lie before the first and after the last.
    dropped: [usize; 2],
}

impl Comb {
    fn new(first: usize, step: usize, size: usize, dropped: [usize; 2]) -> Comb {
        let count = size - dropped[0] - dropped[1];
        Comb { first: first as i128, step: step as i128, count, dropped }
    }

    fn of(transform: &Transform, dim: usize, size: usize) -> Comb {
        let mut dropped = [transform.truncation_lower[dim], transform.truncation_upper[dim]];
        let mut first = transform.padding_lower[dim];
        if transform.flip[dim] {
            dropped.reverse();
            first = transform.padding_upper[dim];
        }
        Comb::new(first, transform.dilation[dim], size, dropped)
    }

    /// The reverse of [`Comb::of`], with `padding` zeros before and after the positions.
    fn describe(mut self, transform: &mut Transform, dim: usize, mut padding: [usize; 2]) {
        if transform.flip[dim] {
            self.dropped.reverse();
        }
        transform.flip[dim] &= self.count > 1;
        if transform.flip[dim] {
            padding.reverse();
        }
        [transform.truncation_lower[dim], transform.truncation_upper[dim]] = self.dropped;
        transform.dilation[dim] = self.spacing();
        [transform.padding_lower[dim], transform.padding_upper[dim]] = padding;
    }

    fn last(self) -> i128 {
        self.first + (self.count as i128 - 1) * self.step
    }

    fn spacing(self) -> usize {
        if self.count > 1 { self.step as usize } else { 1 }
    }

    /// The part from position `low` to `high`, unless it is empty.
    fn within(self, low: i128, high: i128) -> Option<Comb> {
        let steps = |distance: i128| ((distance.max(0) + self.step - 1) / self.step) as usize;
        let (front, back) = (steps(low - self.first), steps(self.last() - high));
        Some(Comb {
            count: self.count.checked_sub(front + back).filter(|&count| count > 0)?,
            first: self.first + front as i128 * self.step,
            dropped: [self.dropped[0] + front, self.dropped[1] + back],
            ..self
        })
    }
}
