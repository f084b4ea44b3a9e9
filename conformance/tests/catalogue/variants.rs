//! Ways to compute that differ from the reference's and that ONNX allows.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;
use tensorproof_ir::{Tensor, f16};
use tensorproof_reference::codec;

use crate::runtime::{Call, Quirk, integers, map, values, when};

pub(crate) const ALL: &[Quirk] = &[
    ("MatMul sums backwards", &[MatMul], |c| {
        matmul(c, |terms| terms.iter().rfold(0.0, |sum, (a, b)| sum + a * b))
    }),
    ("MatMul uses FMA", &[MatMul], |c| {
        matmul(c, |terms| terms.iter().fold(0.0, |sum, &(a, b)| a.mul_add(b, sum)))
    }),
    ("an f16 MatMul sums in f16", &[MatMul], |c| {
        let round = |value: f32| f16::from_f32(value).to_f32();
        c.is(F16)
            .and(matmul(c, |terms| terms.iter().fold(0.0, |sum, (a, b)| round(sum + round(a * b)))))
    }),
    ("ReduceSum and ReduceMean sum pairwise", &[ReduceSum, ReduceMean], |c| {
        let rank = c.x(0)?.shape().len() as i64;
        when(matches!(c.list("axes", 1)?[..], [axis] if axis == -1 || axis == rank - 1))?;
        let scale =
            |row: &[f32]| if c.node.op == ReduceMean { 1.0 / row.len() as f32 } else { 1.0 };
        by_rows(c, |row| vec![pairwise(row) * scale(row)])
    }),
    ("Conv sums its odd and even weights apart", &[Conv, ConvTranspose], |c| {
        let half =
            |parity| Some(map(c.x(1)?, |at, weight| if at % 2 == parity { weight } else { 0.0 }));
        when(
            [c.x(0)?, c.x(1)?]
                .iter()
                .all(|operand| values(operand).iter().all(|value| value.is_finite())),
        )?;
        c.other(Add, &[&c.on(1, half(0)).run()?, &c.on(1, half(1)).on(2, None).run()?]).run()
    }),
    ("Gemm scales its right operand first", &[Gemm], |c| {
        let alpha = f64::from(c.node.float("alpha").filter(|_| c.y.dtype().is_float())?);
        c.without("alpha").on(1, map(c.x(1)?, |_, weight| weight * alpha)).run()
    }),
    ("BatchNormalization is one scale and one shift", &[BatchNormalization], |c| {
        c.is(F32).and(when(c.node.outputs.len() == 1))?;
        let [x, scale, bias, mean, variance] =
            [0, 1, 2, 3, 4].map(|at| c.x(at).map(singles).unwrap_or_default());
        let (inner, epsilon) =
            (c.y.shape()[2..].iter().product::<usize>(), c.node.float("epsilon").unwrap_or(1e-5));
        Some(map(&c.y, |at, _| {
            let channel = at / inner % scale.len();
            let factor = scale[channel] / (variance[channel] + epsilon).sqrt();
            x[at].mul_add(factor, bias[channel] - mean[channel] * factor).into()
        }))
    }),
    ("a Mul after Conv is folded into its weights and bias", &[Mul], |c| {
        let conv = c.after(0, Conv).filter(|conv| conv.y.ty() == c.y.ty())?;
        let [scale] = values(c.constant(1)?)[..] else { return None };
        let scaled = |at| conv.x(at).map(|operand| map(operand, |_, value| value * scale));
        conv.on(1, scaled(1)).on(2, scaled(2)).run()
    }),
    ("an element-wise result reaches the next op unrounded", &[Add, Sub, Mul, Div], |c| {
        let first =
            c.maker(&c.node.inputs[0]).filter(|first| [Add, Sub, Mul].contains(&first.node.op))?;
        when(c.y.dtype().is_float())?;
        let cast = |x: &Tensor, to| c.other(Cast, &[x]).with("to", to).run();
        let wide = first.on(0, cast(first.x(0)?, F64)).on(1, cast(first.x(1)?, F64)).run()?;
        cast(&c.on(0, wide).on(1, cast(c.x(1)?, F64)).run()?, c.y.dtype())
    }),
    ("Max and Min ignore NaN", &[Max, Min], |c| {
        when(c.inputs.len() == 2 && c.y.dtype().is_float())?;
        c.zip(|a, b, _| if c.node.op == Max { a.max(b) } else { a.min(b) })
    }),
    ("Max is a comparison and a choice", &[Max], |c| {
        when(c.inputs.len() == 2 && c.y.dtype().is_float())?;
        c.zip(|a, b, _| if a > b { a } else { b })
    }),
    ("Relu turns NaN and -0 into 0", &[Relu], |c| {
        when(c.y.dtype().is_float())?;
        c.each(|x, _| if x > 0.0 { x } else { 0.0 })
    }),
    ("functions are two ULPs off", &[Exp, Log, Tanh, Sigmoid, Erf, Sin, Cos, Pow], |c| {
        c.is(F32)?;
        Some(map(&c.y, |at, y| match (y as f32, at % 2) {
            // No error may leave the range, which for several ends at 1.
            (y, _) if (y.abs() - 1.0).abs() < 2.0 * f32::EPSILON => y.into(),
            (y, _) if !y.is_normal() || y.abs() > 1e38 => y.into(),
            (y, 0) => y.next_up().next_up().into(),
            (y, _) => y.next_down().next_down().into(),
        }))
    }),
    ("Pow by a half is Sqrt", &[Pow], |c| {
        when(c.y.dtype().is_float() && values(c.constant(1)?) == [0.5])?;
        c.zip(|base, _, _| base.sqrt())
    }),
    ("Sigmoid is made from tanh", &[Sigmoid], |c| {
        c.is(F32).and(c.each(|x, _| (0.5 * (0.5 * x as f32).tanh() + 0.5).into()))
    }),
    ("Softmax multiplies by a reciprocal", &[Softmax], |c| {
        when(c.opset >= 13 && c.axis(-1)? + 1 == c.y.shape().len())?;
        by_rows(c, |row| {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let powers: Vec<f32> = row.iter().map(|x| (x - largest).exp()).collect();
            let share = 1.0 / powers.iter().sum::<f32>();
            powers.iter().map(|power| power * share).collect()
        })
    }),
    ("LayerNormalization finds its variance in one pass", &[LayerNormalization], |c| {
        c.is(F32).and(when(c.axis(-1)? + 1 == c.y.shape().len()))?;
        let normalized = by_rows(c, |row| {
            let mean = |f: fn(&f32) -> f32| row.iter().map(f).sum::<f32>() / row.len() as f32;
            let (centre, square) = (mean(|x| *x), mean(|x| x * x));
            let variance =
                (square - centre * centre).max(0.0) + c.node.float("epsilon").unwrap_or(1e-5);
            row.iter().map(|x| (x - centre) / variance.sqrt()).collect()
        })?;
        let scaled = c.other(Mul, &[&normalized, c.x(1)?]).run()?;
        c.x(2).map_or(Some(scaled.clone()), |bias| c.other(Add, &[&scaled, bias]).run())
    }),
    ("integer Add saturates", &[Add], |c| {
        let (a, b, dtype) = (c.x(0)?, c.x(1)?, c.y.dtype());
        when(dtype.is_integer() && a.ty() == b.ty())?;
        let (min, max) = codec::integer_range(dtype);
        let sums = integers(a).zip(integers(b)).map(|(a, b)| (a + b).clamp(min, max) as u64);
        Tensor::from_bits(a.ty().clone(), sums).ok()
    }),
];

fn singles(tensor: &Tensor) -> Vec<f32> {
    codec::values(tensor).map(|value| value as f32).collect()
}

fn pairwise(terms: &[f32]) -> f32 {
    match terms.split_at(terms.len() / 2) {
        ([], rest) => rest.iter().sum(),
        (left, right) => pairwise(left) + pairwise(right),
    }
}

/// A result computed in f32 from each row of the first operand.
fn by_rows(c: &Call, f: impl Fn(&[f32]) -> Vec<f32>) -> Option<Tensor> {
    let x = c.x(0).filter(|x| x.count() > 0 && matches!(x.dtype(), F32 | F16))?;
    let results: Vec<f32> = singles(x).chunks(*x.shape().last()?).flat_map(f).collect();
    codec::tensor(x.dtype(), c.y.shape(), results.into_iter().map(f64::from)).ok()
}

/// A product with a matrix, each element of which is `dot` of its pairs of factors.
fn matmul(c: &Call, dot: impl Fn(&[(f32, f32)]) -> f32) -> Option<Tensor> {
    let [_, columns] = *c.x(1)?.shape() else { return None };
    let right = singles(c.x(1)?);
    by_rows(c, |row| {
        let terms =
            |column| row.iter().copied().zip(right.iter().copied().skip(column).step_by(columns));
        (0..columns).map(|column| dot(&terms(column).collect::<Vec<_>>())).collect()
    })
}
