//! Matrix products and sliding windows. Results have the [`wide`] form of the operands' type.

use tensorproof_ir::{DType, require};

use super::formula::cast;
use super::{Builder, Built, broadcast_shapes, spliced, wide};
use crate::Pass;
use crate::program::{
    Convolution, Map, Operation, Pooling, Shape, Size, Value, Window, widens_exactly,
};

impl Builder<'_> {
    /// NumPy's `matmul`.
    pub(crate) fn matmul(&mut self, a: Value, b: Value) -> Built {
        let (left, right) = (self.dims(a), self.dims(b));
        require!(!left.is_empty() && !right.is_empty(), "cannot multiply {left:?} by {right:?}");
        if right.len() == 1 {
            let column = self.unsqueeze(b, 1)?;
            let product = self.matmul(a, column)?;
            return self.squeeze(product, &[self.rank(product) - 1]);
        }
        if left.len() == 1 {
            let row = self.unsqueeze(a, 0)?;
            let product = self.matmul(row, b)?;
            return self.squeeze(product, &[self.rank(product) - 2]);
        }
        let (left_batch, rows) = left.split_at(left.len() - 2);
        let (right_batch, columns) = right.split_at(right.len() - 2);
        require!(rows[1] == columns[0], "cannot multiply {left:?} by {right:?}");
        let batch = broadcast_shapes([left_batch, right_batch])?;
        let batched = |matrix: &[Size]| spliced(matrix, 0..0, &batch);
        let (dtype, [a, b]) = self.factors(a, b)?;
        let args = [self.broadcast(a, &batched(rows))?, self.broadcast(b, &batched(columns))?];
        let shape = batched(&[rows[0], columns[1]]);
        self.push(Operation::MatMul { epilogue: Vec::new() }, &args, dtype, &shape)
    }

    /// Correlates `[N, C, ..]` with `[M, C / groups, ..]`, giving `[N, M, field..]`.
    pub(crate) fn conv(
        &mut self,
        x: Value,
        weights: Value,
        convolution: Convolution,
        field: &[Size],
    ) -> Built {
        let (input, kernel, groups) = (self.dims(x), self.dims(weights), convolution.groups);
        require!(
            kernel[1] * groups == input[1] && kernel[0].is_multiple_of(groups),
            "weights {kernel:?} in {groups} groups do not fit input {input:?}"
        );
        let (dtype, args) = self.factors(x, weights)?;
        let shape = spliced(field, 0..0, &[input[0], kernel[0]]);
        let is_point = |w: &Window| (w.size, w.stride, w.input_dilation, w.before) == (1, 1, 1, 0);
        if kernel[1] == 1 && convolution.windows.iter().all(is_point) && shape == input {
            let scales = self.reshape(args[1], &kernel[..1])?;
            let scales = self.align(scales, 1, shape.len())?;
            return self.compute(cast(args[0], dtype) * cast(scales, dtype));
        }
        self.push(Operation::Conv { convolution, epilogue: Vec::new() }, &args, dtype, &shape)
    }

    /// Pools `[N, C, ..]` to `[N, C, field..]`. Integers are pooled as `f32`.
    pub(crate) fn pool(
        &mut self,
        x: Value,
        pooling: Pooling,
        windows: &[Window],
        field: &[Size],
    ) -> Built {
        let is_arithmetic = pooling != Pooling::ArgMax && self.dtype(x).is_float();
        let x = match self.dtype(x) {
            _ if is_arithmetic => self.widen(x)?,
            DType::F64 => x,
            _ => self.cast(x, DType::F32)?,
        };
        let dtype = if pooling == Pooling::ArgMax { DType::I64 } else { self.dtype(x) };
        let shape: Shape = spliced(field, 0..0, &self.shape(x)[..2]);
        self.push(Operation::Pool { pooling, windows: windows.to_vec() }, &[x], dtype, &shape)
    }

    /// See [`Operation::Col2Im`].
    pub(crate) fn col2im(&mut self, blocks: Value, windows: Vec<Window>, image: &[Size]) -> Built {
        let (blocks, shape) = (self.widen(blocks)?, spliced(image, 0..0, &self.shape(blocks)[..2]));
        self.push(Operation::Col2Im(windows), &[blocks], self.dtype(blocks), &shape)
    }

    /// See [`Operation::Rotate`].
    pub(crate) fn rotate(&mut self, x: Value, [cos, sin]: [Value; 2], interleaved: bool) -> Built {
        self.push(Operation::Rotate { interleaved }, &[x, cos, sin], DType::F32, &self.dims(x))
    }

    /// The type in which a product is summed, and its operands as the kernel should read them.
    fn factors(&mut self, a: Value, b: Value) -> Built<(DType, [Value; 2])> {
        let (left, right) = (self.dtype(a), self.dtype(b));
        let dtype = wide(left);
        require!(wide(right) == dtype, "cannot multiply {left} by {right}");
        let mut factors = [a, b];
        for factor in &mut factors {
            // Some CPUs multiply bf16 faster than f32, so only that is worth rounding to.
            if self.dtype(*factor) == DType::F16 {
                *factor = self.unrounded(*factor).unwrap_or(*factor);
            }
            if !self.planner.options.uses(Pass::NarrowOperands) {
                *factor = self.cast(*factor, dtype)?;
                continue;
            }
            while let Some(narrower) = self.before_widening(*factor)? {
                *factor = narrower;
            }
            if !widens_exactly(self.dtype(*factor), dtype) {
                *factor = self.cast(*factor, dtype)?;
            }
        }
        Ok((dtype, factors))
    }

    /// The same numbers as `x` in a narrower type, if `x` rearranges the result of an exact cast.
    fn before_widening(&mut self, x: Value) -> Built<Option<Value>> {
        self.replay_views(x, |b, source| {
            Ok(b.mapped(source).and_then(|(map, narrow)| {
                let is_exact = widens_exactly(b.dtype(narrow), b.dtype(source));
                (matches!(map, Map::Cast(_)) && is_exact).then_some(narrow)
            }))
        })
    }
}
