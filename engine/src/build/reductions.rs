//! Operations that combine or compare the elements along axes. Those that return elements widen
//! a narrow operand, and leave the result wide.

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use super::formula::exp;
use super::{Builder, Built, Formula, resized};
use crate::program::{Dims, Operation, Rank, Reduction, Scan, Size, Value};

impl Builder<'_> {
    /// Keeps each of `axes` with size 1.
    pub(crate) fn reduce(&mut self, x: Value, reduction: Reduction, axes: &[usize]) -> Built {
        let compares = matches!(reduction, Reduction::Min | Reduction::Max);
        let x = if compares && self.dtype(x) == DType::U8 { x } else { self.widen(x)? };
        let mut shape = self.dims(x);
        let axes: Dims = axes.iter().copied().filter(|&axis| shape[axis] != 1).sorted().collect();
        if axes.is_empty() {
            return Ok(x);
        }
        axes.iter().for_each(|&axis| shape[axis] = Size::ONE);
        self.push(Operation::Reduce { reduction, axes }, &[x], self.dtype(x), &shape)
    }

    pub(crate) fn sum(&mut self, x: impl Into<Formula>, axes: &[usize]) -> Built {
        let x = self.compute(x)?;
        self.reduce(x, Reduction::Sum, axes)
    }

    pub(crate) fn mean(&mut self, x: impl Into<Formula>, axes: &[usize]) -> Built {
        let x = self.compute(x)?;
        let count: Size = axes.iter().map(|&axis| self.shape(x)[axis]).product();
        let sum = self.sum(x, axes)?;
        self.compute(sum / count)
    }

    pub(crate) fn softmax(&mut self, x: Value, axis: usize, log: bool) -> Built {
        /// With this many lines side by side, working across them beats transposing twice.
        const MANY: usize = 16;
        let x = self.widen(x)?;
        if !log && self.shape(x)[axis + 1..].iter().product::<Size>() >= MANY {
            let top = self.reduce(x, Reduction::Max, &[axis])?;
            let powers = self.compute(exp(x - top))?;
            let total = self.sum(powers, &[axis])?;
            return self.compute(powers * (1.0 / total));
        }
        self.push(Operation::Softmax { axis, log }, &[x], self.dtype(x), &self.dims(x))
    }

    /// See [`Operation::Normalize`].
    pub(crate) fn normalize(
        &mut self,
        x: Value,
        axis: usize,
        centred: bool,
        epsilon: f64,
    ) -> Built {
        let x = self.widen(x)?;
        let primitive =
            Operation::Normalize { axis, centred, epsilon: epsilon.to_bits(), epilogue: vec![] };
        self.push(primitive, &[x], self.dtype(x), &self.dims(x))
    }

    /// Each element combined with all those before it along `axis`.
    pub(crate) fn scan(&mut self, x: Value, scan: Scan, axis: usize) -> Built {
        let x = if scan == Scan::LogSumExp { self.cast(x, DType::F64)? } else { self.widen(x)? };
        self.push(Operation::Scan { scan, axis }, &[x], self.dtype(x), &self.dims(x))
    }

    /// The positions along `axis` of the `count` elements that rank first, in that order.
    pub(crate) fn top(&mut self, x: Value, rank: Rank, axis: usize, count: Size) -> Built {
        let size = self.shape(x)[axis];
        require!(count <= size, "cannot choose {count} of the {size} positions of axis {axis}");
        let x = self.widen_stored(x)?;
        let shape = resized(self.shape(x), axis, count);
        self.push(Operation::Top { rank, axis }, &[x], DType::I64, &shape)
    }
}
