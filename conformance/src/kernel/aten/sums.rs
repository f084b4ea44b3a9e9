//! The ATen ops that combine many elements: reductions, scans, softmax and products.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, Result, Tensor, invalid};
use tensorproof_reference::Leeway;

use super::build::Builder;
use super::trace::Call;
use crate::kernel::reference::is_half;

impl Builder {
    pub(super) fn extreme(
        &mut self,
        call: &Call,
        of_value: Op,
        of_index: Op,
    ) -> Result<Vec<String>> {
        let place = call.place("self")?;
        let mut x = self.read(place)?;
        if call.optional("dim").is_none() || place.shape.is_empty() {
            x = self.reshape(&x, &[place.shape.iter().product()])?;
        }
        let axis = call.axis(self.shape(&x).len());
        let value = self.reduce(of_value, &x, &[axis])?;
        let (attributes, shape) = ([("axis", (axis as i64).into())], self.shape(&value));
        let index = self.node_of(of_index, &[&x], &attributes, &[(DType::I64, &shape)])?;
        Ok(if call.op.starts_with("arg") { index } else { [vec![value], index].concat() })
    }

    pub(super) fn scan(&mut self, call: &Call, op: Op) -> Result<String> {
        let x = self.get(call, "self")?;
        let shape = self.shape(&x);
        let axis = call.axis(shape.len()) as i64;
        if op == Op::LogCumSumExp {
            return self.node(op, &[&x], &[("axis", axis.into())], &shape);
        }
        let axis = self.constant(Tensor::scalar(axis))?;
        self.node(op, &[&x, &axis], &[], &shape)
    }

    /// ONNX leaves a row of only `-inf` open. PyTorch makes it NaN, or zeros in the safe form.
    pub(super) fn softmax(&mut self, call: &Call) -> Result<String> {
        let (x, dtype) = (self.get(call, "self")?, call.result()?.dtype);
        let (shape, axis) = (self.shape(&x), call.axis(self.shape(&x).len()));
        let greatest = self.reduce(Op::ReduceMax, &x, &[axis])?;
        // Attention has roundings of its own, and its scores are too loose to be shifted first.
        let is_attention = self.has_product && axis + 1 == shape.len();
        let shares = if is_half(dtype) && !is_attention {
            let shifted = self.map(Op::Sub, &[&x, &greatest])?;
            let shifted = self.inner_step(&shifted, dtype)?;
            let powers = self.map(Op::Exp, &[&shifted])?;
            let powers = self.inner_step(&powers, dtype)?;
            let sum = self.reduce(Op::ReduceSum, &powers, &[axis])?;
            let sum = self.inner_step(&sum, dtype)?;
            self.map(Op::Div, &[&powers, &sum])?
        } else {
            self.node(Op::Softmax, &[&x], &[("axis", (axis as i64).into())], &shape)?
        };
        let is_hidden = self.with_number(Op::Equal, &greatest, f64::NEG_INFINITY)?;
        let hidden = if call.op == "_softmax" { f64::NAN } else { 0.0 };
        let hidden = self.scalar(hidden, self.dtype(&x))?;
        self.map(Op::Where, &[&is_hidden, &hidden, &shares])
    }

    /// The type to which the parts of a log-sum-exp may be rounded. PyTorch's CPU kernels round them
    /// to that of their result, so a reference in `f32` whose result is narrow must admit as much.
    pub(super) fn type_of_log_sum(&self, call: &Call) -> Result<DType> {
        let dtype = call.result()?.dtype;
        let is_wide = !is_half(dtype) && self.holder(dtype) == DType::F32;
        Ok(self.narrow_end.filter(|_| is_wide).unwrap_or(dtype))
    }

    /// The log-sum-exp of `x`, as a shift and the logarithm of a sum. In a 16-bit type that sum and
    /// its logarithm may be rounded.
    fn log_sum(&mut self, call: &Call, x: &str) -> Result<(String, String)> {
        let (axes, dtype) = (call.axes("dim", self.shape(x).len()), self.type_of_log_sum(call)?);
        let total = self.reduce(Op::ReduceLogSumExp, x, &axes)?;
        if !is_half(dtype) {
            return Ok((self.scalar(0.0, self.dtype(x))?, total));
        }
        let greatest = self.reduce(Op::ReduceMax, x, &axes)?;
        let (is_infinite, zero) =
            (self.map(Op::IsInf, &[&greatest])?, self.scalar(0.0, DType::F32)?);
        let shift = self.map(Op::Where, &[&is_infinite, &zero, &greatest])?;
        let excess = self.map(Op::Sub, &[&total, &shift])?;
        let sum = self.map(Op::Exp, &[&excess])?;
        // Its terms and itself may be rounded, and so may the exponents, which are mostly below 2.
        let sum = self.loosened(&sum, Leeway::Rescaled(dtype, 4))?;
        let logarithm = self.map(Op::Log, &[&sum])?;
        // Of loose scores, the difference may be too wide for its exponential.
        let (low, high) =
            (self.with_number(Op::Sub, &excess, 1.0)?, self.with_number(Op::Add, &excess, 1.0)?);
        let logarithm = self.map(Op::Max, &[&logarithm, &low])?;
        let logarithm = self.map(Op::Min, &[&logarithm, &high])?;
        Ok((shift, self.inner_step(&logarithm, dtype)?))
    }

    pub(super) fn log_sum_exp(&mut self, call: &Call) -> Result<String> {
        let x = self.get(call, "self")?;
        let (shift, logarithm) = self.log_sum(call, &x)?;
        self.map(Op::Add, &[&logarithm, &shift])
    }

    pub(super) fn log_softmax(&mut self, call: &Call) -> Result<String> {
        let x = self.get(call, "self")?;
        let parts = self.log_sum(call, &x)?;
        let shares = self.log_shares(&x, &parts, self.type_of_log_sum(call)?)?;
        self.log_softmaxes.insert(shares.clone(), (x, parts));
        Ok(shares)
    }

    pub(super) fn log_shares(
        &mut self,
        x: &str,
        (shift, logarithm): &(String, String),
        dtype: DType,
    ) -> Result<String> {
        let mut shifted = x.into();
        if is_half(dtype) {
            shifted = self.map(Op::Sub, &[x, shift])?;
            shifted = self.inner_step(&shifted, dtype)?;
        }
        let shares = self.map(Op::Sub, &[&shifted, logarithm])?;
        self.stored(&shares, dtype)
    }

    pub(super) fn variance(&mut self, call: &Call) -> Result<Vec<String>> {
        let x = self.get(call, "self")?;
        let (shape, axes) = (self.shape(&x), call.axes("dim", self.shape(&x).len()));
        let count = axes.iter().map(|&axis| shape[axis]).product::<usize>() as f64;
        let mean = self.reduce(Op::ReduceMean, &x, &axes)?;
        let deviations = self.map(Op::Sub, &[&x, &mean])?;
        let squares = self.map(Op::Mul, &[&deviations, &deviations])?;
        let sum = self.reduce(Op::ReduceSum, &squares, &axes)?;
        let freedom = count - call.number("correction", call.number("unbiased", 1.0));
        let mut spread = self.with_number(Op::Div, &sum, freedom.max(0.0))?;
        if call.op.starts_with("std") {
            spread = self.map(Op::Sqrt, &[&spread])?;
        }
        let values = [spread, mean].into_iter().zip(&call.results);
        values.map(|(value, result)| self.stored(&value, result.dtype)).collect()
    }

    pub(super) fn rank(&mut self, call: &Call) -> Result<Vec<String>> {
        let (x, shape) = (self.get(call, "self")?, &call.result()?.shape);
        let axis = call.axis(shape.len());
        let count = self.constant(Tensor::vector([shape.get(axis).map_or(1, |&it| it as i64)]))?;
        let largest = call.flag(if call.op == "topk" { "largest" } else { "descending" });
        let sorted = call.op == "sort" || call.flag("sorted");
        let attributes = [
            ("axis", (axis as i64).into()),
            ("largest", largest.into()),
            ("sorted", sorted.into()),
        ];
        self.node_of(
            Op::TopK,
            &[&x, &count],
            &attributes,
            &[(self.dtype(&x), shape), (DType::I64, shape)],
        )
    }

    pub(super) fn product(&mut self, call: &Call) -> Result<String> {
        let factors = ["self", "mat", "mat1", "batch1", "mat2", "batch2", "vec", "tensor"];
        let given = factors.into_iter().filter(|name| call.optional(name).is_some()).collect_vec();
        let [.., a, b] = given[..] else { return Err(invalid!("it lacks a factor").into()) };
        let (a, b) = (self.get(call, a)?, self.get(call, b)?);
        self.has_product = true;
        let product = self.node(Op::MatMul, &[&a, &b], &[], &call.result()?.shape)?;
        let product = self.with_number(Op::Mul, &product, call.number("alpha", 1.0))?;
        let beta = call.number("beta", 1.0);
        if given.len() == 2 || beta == 0.0 {
            return Ok(product);
        }
        let addend = self.get(call, "self")?;
        let addend = self.with_number(Op::Mul, &addend, beta)?;
        self.map(Op::Add, &[&product, &addend])
    }

    pub(super) fn convolution(&mut self, call: &Call) -> Result<String> {
        let (x, weights) = (self.get(call, "input")?, self.get(call, "weight")?);
        let shape = &call.result()?.shape;
        let spatial = shape.len().saturating_sub(2);
        let each = |name| call.ints(name).into_iter().cycle().take(spatial).collect_vec();
        let mut attributes = vec![
            ("strides", each("stride").into()),
            ("dilations", each("dilation").into()),
            ("pads", each("padding").repeat(2).into()),
            ("group", (call.number("groups", 1.0) as i64).into()),
        ];
        let op = if call.flag("transposed") { Op::ConvTranspose } else { Op::Conv };
        attributes.extend(
            call.flag("transposed").then(|| ("output_padding", each("output_padding").into())),
        );
        let sums = self.node(op, &[&x, &weights], &attributes, shape)?;
        if call.optional("bias").is_none() {
            return Ok(sums);
        }
        let bias = self.get(call, "bias")?;
        let bias = self.reshape(&bias, &[self.shape(&bias), vec![1; spatial]].concat())?;
        self.map(Op::Add, &[&sums, &bias])
    }
}
