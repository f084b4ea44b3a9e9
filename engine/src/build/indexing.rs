//! Reading and writing at positions that are data. An index may count from the end of its axis,
//! and one that is out of range fails the run.

use tensorproof_ir::{DType, require};

use super::formula::{cast, less, less_or_equal, select};
use super::{Builder, Built, resized, spliced};
use crate::program::{Operation, Primitive, Reduction, Shape, Size, Value, out_of_range, shape};

impl Builder<'_> {
    /// NumPy's `take`: the axes of `indices` replace `axis`.
    pub(crate) fn take(&mut self, x: Value, axis: usize, indices: Value) -> Built {
        let shape = spliced(self.shape(x), axis..axis + 1, self.shape(indices));
        let taken = if self.is_constant(indices) && self.count(indices) == 1 {
            let (index, size) = (self.known_integers(indices)?[0], self.shape(x)[axis]);
            let position = if index < 0 { size + index } else { index.into() };
            if position < 0 || position >= size {
                return Err(out_of_range(index, size.concrete()).into());
            }
            self.slice(x, axis, position..position + 1)?
        } else {
            let list = self.reshape(indices, &[self.count(indices)])?;
            let list = self.align(list, axis, self.rank(x))?;
            self.take_along(x, axis, list)?
        };
        self.reshape(taken, &shape)
    }

    /// Like [`Builder::gather`], but the other axes of `indices` broadcast to those of `x`.
    pub(crate) fn take_along(&mut self, x: Value, axis: usize, indices: Value) -> Built {
        let indices = self.cast(indices, DType::I64)?;
        let shape = resized(self.shape(x), axis, self.shape(indices)[axis]);
        let indices = self.broadcast(indices, &shape)?;
        self.gather(x, axis, indices)
    }

    /// For each index, the element at its own place but for `axis`, where the index says.
    pub(crate) fn gather(&mut self, x: Value, axis: usize, indices: Value) -> Built {
        self.require_within(x, axis, indices)?;
        let indices = self.cast(indices, DType::I64)?;
        self.push(Operation::Gather(axis), &[x, indices], self.dtype(x), &self.dims(indices))
    }

    /// `x` with each update written where [`Builder::gather`] would read, or combined with what is
    /// there. `indices` broadcast to the shape of `updates`. A reduction's result is left wide.
    pub(crate) fn scatter(
        &mut self,
        mut x: Value,
        axis: usize,
        indices: Value,
        mut updates: Value,
        reduction: Option<Reduction>,
    ) -> Built {
        self.require_within(x, axis, updates)?;
        if reduction.is_some() {
            (x, updates) = (self.widen(x)?, self.widen(updates)?);
        }
        let (shape, reach) = (self.dims(x), self.dims(updates));
        if self.count(updates) == 0 {
            return Ok(x);
        }
        if let Some(short) = (0..shape.len()).find(|&a| a != axis && reach[a] < shape[a]) {
            let reached = self.prefix(x, short, reach[short])?;
            let reached = self.scatter(reached, axis, indices, updates, reduction)?;
            let rest = self.slice(x, short, reach[short]..shape[short])?;
            return self.concat(&[reached, rest], short);
        }
        require!(shape[axis] > 0, "there is no position to update in {shape:?}");
        let indices = self.cast(indices, DType::I64)?;
        let mut args = [x, self.broadcast(indices, &reach)?, updates];
        for arg in &mut args {
            let trailing = self.flatten(*arg, axis + 1..shape.len())?;
            *arg = self.flatten(trailing, 0..axis)?;
        }
        let flat = self.dims(args[0]);
        let scattered = self.push(Operation::Scatter(reduction), &args, self.dtype(x), &flat)?;
        self.reshape(scattered, &shape)
    }

    /// A cache of `capacity` rows along axis 2. Each batch entry has its first `before` rows from
    /// `past`, those up to `after` from `new`, and then zeros. Both bounds are `[batch, 1]`.
    pub(crate) fn append(
        &mut self,
        past: Value,
        new: Value,
        [before, after]: [Value; 2],
        capacity: Size,
    ) -> Built {
        let shape = resized(self.shape(past), 2, capacity);
        let new = if self.shape(new)[2] > 0 { new } else { self.pad_with(new, 2, [0, 1], 0.0)? };
        let args = [before, after, new, past];
        let args = &args[..if self.count(past) > 0 { 4 } else { 3 }];
        self.push(Operation::Append, args, self.dtype(new), &shape)
    }

    /// `on` at each index and `off` elsewhere, in `depth` positions along `axis`, where `indices`
    /// has size 1. An index outside `0..depth` marks nothing.
    pub(crate) fn one_hot(
        &mut self,
        indices: Value,
        axis: usize,
        depth: Size,
        [off, on]: [Value; 2],
    ) -> Built {
        let blank = self.broadcast(off, &resized(self.shape(indices), axis, depth))?;
        if depth == 0 {
            return Ok(blank);
        }
        let marks = self.compute(less_or_equal(0.0, indices) & less(indices, depth))?;
        let indices = self.compute(select(marks, indices, 0.0))?;
        let updates = self.compute(select(marks, on, off))?;
        self.scatter(blank, axis, indices, updates, None)
    }

    /// The row-major position in a tensor of `sizes` of each tuple along the last axis.
    pub(crate) fn locate(&mut self, tuples: Value, sizes: &[Size]) -> Built {
        self.positions(tuples, sizes, true)
    }

    /// `indices` as `i64`, failing the run unless each lies in `0..size`.
    pub(crate) fn checked_indices(&mut self, indices: Value, size: Size) -> Built {
        let tuples = self.unsqueeze(indices, self.rank(indices))?;
        self.positions(tuples, &[size], false)
    }

    fn positions(&mut self, tuples: Value, sizes: &[Size], from_end: bool) -> Built {
        let shape: Shape = self.shape(tuples)[..self.rank(tuples) - 1].into();
        if sizes.is_empty() {
            return self.full(DType::I64, &shape, 0.0);
        }
        let tuples = self.cast(tuples, DType::I64)?;
        let primitive = Primitive::Locate { sizes: sizes.into(), from_end };
        self.push(primitive, &[tuples], DType::I64, &shape)
    }

    /// The `[rank, count]` coordinates of the elements that are not zero, in row-major order.
    pub(crate) fn non_zero(&mut self, x: Value) -> Built {
        let mask = self.compute(cast(x, DType::Bool))?;
        let count = self.push(Operation::CountTrue, &[mask], DType::I64, &[])?;
        let count = self.known_sizes(count)?[0];
        self.push(Operation::FindTrue, &[mask], DType::I64, &shape![self.rank(x), count])
    }

    /// Position `p` of `axis` becomes the sum over `t` of `weights[p, t]` times position
    /// `sources[p, t]`. The caller sees to it that the sources are in range.
    pub(crate) fn resample(
        &mut self,
        x: Value,
        axis: usize,
        sources: Value,
        weights: Value,
    ) -> Built {
        let weights = self.cast(weights, self.dtype(x))?;
        let shape = resized(self.shape(x), axis, self.shape(sources)[0]);
        self.push(Operation::Resample(axis), &[x, sources, weights], self.dtype(x), &shape)
    }

    fn require_within(&self, x: Value, axis: usize, indices: Value) -> Built<()> {
        let (shape, reach) = (self.shape(x), self.shape(indices));
        let fits = |other: usize| other == axis || reach[other] <= shape[other];
        require!(
            reach.len() == shape.len() && (0..shape.len()).all(fits),
            "indices {reach:?} along axis {axis} do not fit in {shape:?}"
        );
        Ok(())
    }
}
