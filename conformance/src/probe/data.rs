//! The tensors that probes are made of.

use tensorproof_ir::{Tensor, TensorType};
use tensorproof_reference::codec;

use crate::Source;

/// Draws one element.
pub(crate) type Draw<'a> = &'a dyn Fn(&Source) -> f64;

/// A number in `[1, 2)` that uses every bit of any type.
pub(crate) fn mantissa(source: &Source) -> f64 {
    f64::from_bits(1f64.to_bits() | source.bits() >> 12)
}

pub(crate) fn sign(source: &Source) -> f64 {
    if source.chance(50) { 1.0 } else { -1.0 }
}

pub(crate) fn signed_mantissa(source: &Source) -> f64 {
    sign(source) * mantissa(source)
}

pub(crate) fn dense(ty: &TensorType, source: &Source, draw: Draw) -> Tensor {
    fill(ty, (0..ty.count()).map(|_| draw(source)))
}

/// Any elements of an integer type.
pub(crate) fn any_bits(ty: &TensorType, source: &Source) -> Tensor {
    Tensor::from_bits(ty.clone(), (0..ty.count()).map(|_| source.bits())).expect("they fill it")
}

fn fill(ty: &TensorType, values: impl Iterator<Item = f64>) -> Tensor {
    codec::tensor(ty.dtype(), ty.shape(), values).expect("they fill it")
}

/// A series of tensors in which one element in `period` of each lane is live.
///
/// Each lane starts at another offset, so that any `period` lanes in a row, counted on from one run
/// to the next, have a live element at every position.
pub(crate) struct Sweep<'a> {
    pub(crate) ty: &'a TensorType,
    /// The axes that a lane runs along.
    pub(crate) axes: &'a [usize],
    pub(crate) period: usize,
}

impl Sweep<'_> {
    pub(crate) fn lanes(&self) -> usize {
        let sizes = self.ty.shape().iter().enumerate();
        sizes.filter(|(axis, _)| !self.axes.contains(axis)).map(|it| it.1).product()
    }

    /// The runs that it takes to touch every position.
    pub(crate) fn runs(&self) -> usize {
        self.period.div_ceil(self.lanes().max(1))
    }

    pub(crate) fn tensor(&self, run: usize, source: &Source, live: Draw, dead: f64) -> Tensor {
        let (shape, period) = (self.ty.shape(), self.period.max(1));
        // A stride near the golden section spreads the live elements of neighbouring lanes, as in
        // a convolution's window, most evenly.
        let is_coprime = |stride: &usize| num_integer::gcd(*stride, period) == 1;
        let stride = (period * 618 / 1000..).find(is_coprime).expect("one more than it is");
        // The phase of an element is a sum of one term for each of its coordinates.
        let (mut steps, mut along, mut across) = (vec![0; shape.len()], 1, stride);
        for (axis, &size) in shape.iter().enumerate().rev() {
            let step = if self.axes.contains(&axis) { &mut along } else { &mut across };
            (steps[axis], *step) =
                (*step, (*step as u128 * size as u128 % period as u128) as usize);
        }
        let first = vec![run * across % period];
        let phases = shape.iter().zip(steps).fold(first, |outer, (&size, step)| {
            let inner = move |phase| (0..size).map(move |index| (phase + index * step) % period);
            outer.into_iter().flat_map(inner).collect()
        });
        fill(self.ty, phases.into_iter().map(|phase| if phase == 0 { live(source) } else { dead }))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use tensorproof_ir::DType;

    use super::*;

    #[test]
    fn a_sweep_touches_every_position_with_few_elements_in_each_lane() {
        for (rows, length, period) in [(1, 10, 4), (3, 100, 25), (32, 384, 96), (7, 5, 45)] {
            let ty = TensorType::new(DType::F16, [length, rows]).unwrap();
            let (sweep, source) = (Sweep { ty: &ty, axes: &[0], period }, Source::from_seed(0));
            let mut touched = vec![false; length];
            for run in 0..sweep.runs() {
                let tensor = sweep.tensor(run, &source, &mantissa, 0.0);
                let live = codec::values(&tensor).positions(|value| value != 0.0).collect_vec();
                let most = live.iter().counts_by(|at| at % rows).into_values().max();
                assert!(most.unwrap_or(0) <= length.div_ceil(period));
                live.iter().for_each(|at| touched[at / rows] = true);
            }
            assert!(!touched.contains(&false), "{rows} lanes of {length}");
        }
    }
}
