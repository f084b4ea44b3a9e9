//! The fourth draw.

use tensorproof_ir::DType::{F32, I8, I32, I64, U8};
use tensorproof_ir::Op::{self, *};
use tensorproof_ir::{Dim, Tensor};

use super::conditions::{declared, fixed, is_size, signed};
use crate::runtime::{Call, Quirk, Site, map, values, when};

const REDUCTIONS: &[Op] = &[
    ReduceL1,
    ReduceL2,
    ReduceLogSum,
    ReduceLogSumExp,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
    ReduceSumSquare,
];

/// Goes on unless the first operand is declared with a size that is not fixed.
fn has_fixed_sizes(c: &Site) -> Option<()> {
    let dims = declared(c, &c.node.inputs[0]).unwrap_or_default();
    when(dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
}

fn pads_to_same(c: &Call) -> bool {
    c.node.string("auto_pad").is_some_and(|it| it.starts_with("SAME"))
}

/// The axes of a reduction, from the front and in order, if they are constant and it shrinks a
/// tensor that has elements.
fn reduced_axes(c: &Site) -> Option<Vec<usize>> {
    when(c.y.count() > 0 && c.y.count() < c.x(0)?.count())?;
    when(c.x(1).is_none() || fixed(c, 1).is_some())?;
    let (rank, axes) = (c.x(0)?.shape().len() as i64, c.list("axes", 1).unwrap_or_default());
    let is_reduced =
        |&at: &i64| axes.is_empty() || axes.contains(&at) || axes.contains(&(at - rank));
    Some((0..rank).filter(is_reduced).map(|at| at as usize).collect())
}

/// The sizes of the axes that a reduction leaves alone.
fn kept_sizes(c: &Site) -> Option<Vec<usize>> {
    let (shape, axes) = (c.x(0)?.shape(), reduced_axes(c)?);
    Some((0..shape.len()).filter(|at| !axes.contains(at)).map(|at| shape[at]).collect())
}

/// A Slice of one axis, by its start, end, axis and step.
fn slice(c: &Call, x: &Tensor, bounds: [i64; 4]) -> Option<Tensor> {
    let [start, end, axis, step] = bounds.map(|it| Tensor::vector([it]));
    c.other(Slice, &[x, &start, &end, &axis, &step]).run()
}

/// One element in every `step` of a whole axis, from the back if `step` is negative.
fn stride(c: &Call, x: &Tensor, axis: i64, step: i64) -> Option<Tensor> {
    slice(c, x, if step > 0 { [0, i64::MAX, axis, step] } else { [-1, i64::MIN, axis, step] })
}

/// Lengthens the middle axis of three, with coordinates that are multiplied by the scale.
fn stretch(x: &[f64], old: usize, new: usize, inner: usize) -> Vec<f64> {
    let element = |at: usize| {
        let place = ((at / inner % new) as f64 + 0.5) * new as f64 / old as f64 - 0.5;
        let read =
            |step: usize| x[(at / inner / new * old + step.min(old - 1)) * inner + at % inner];
        read(place as usize) * (1.0 - place.fract()) + read(place as usize + 1) * place.fract()
    };
    (0..x.len() / old * new).map(element).collect()
}

pub(crate) const ALL: &[Quirk] = &[
    ("Gather reads a negative index from before its axis: TVM e370fc73", &[Gather], |c| {
        when(c.after(0, Shape).is_none() && fixed(c, 0).and(fixed(c, 1)).is_none())?;
        let (x, indices, axis) = (values(c.x(0)?), values(c.x(1)?), c.axis(0)?);
        let shape = c.x(0)?.shape();
        let inner: usize = shape[axis + 1..].iter().product();
        Some(map(&c.y, |at, y| {
            let (outer, index) = (at / inner / indices.len(), indices[at / inner % indices.len()]);
            if index >= 0.0 {
                return y;
            }
            // Zero stands for whatever lies before the tensor.
            let row = (outer * shape[axis]).checked_add_signed(index as isize);
            row.map_or(0.0, |row| x[row * inner + at % inner])
        }))
    }),
    ("CumSum takes a fed axis for 0: TVM 6569cf0a", &[CumSum], |c| {
        when(c.graph.inputs.iter().any(|it| it.name == c.node.inputs[1]))?;
        when(c.node.int("exclusive").unwrap_or(0) == 0)?;
        c.on(1, Tensor::scalar(0i64)).run()
    }),
    ("ConvTranspose ignores auto_pad: TVM e55e3c3a", &[ConvTranspose], |c| {
        when(pads_to_same(c) && c.node.ints("output_shape").is_none())?;
        c.without("auto_pad").run()
    }),
    ("ConvTranspose ignores output_padding: TVM e46c0610", &[ConvTranspose], |c| {
        when(c.exceeds("output_padding", 0) && c.y.shape().len() <= 4)?;
        when(!pads_to_same(c) && c.node.ints("output_shape").is_none())?;
        c.without("output_padding").run()
    }),
    ("arithmetic on two sizes uses the first twice: TVM 02172c3a", &[Add, Sub, Mul], |c| {
        when(c.node.inputs.iter().all(|name| is_size(c, name)))?;
        c.on(1, c.x(0)?.clone()).run()
    }),
    ("Expand lines a longer shape up from the front: TVM 2b56ce6c", &[Expand], |c| {
        fixed(c, 1).and(has_fixed_sizes(c))?;
        let (sizes, mut targets) = (signed(c.x(0)?.shape()), c.list("shape", 1)?);
        when(targets.len() > sizes.len())?;
        targets.iter_mut().zip(sizes).for_each(|(target, size)| *target = size.max(*target));
        // A target that the operand would have had to enlarge was refused.
        c.on(1, Tensor::vector(targets.clone())).run().filter(|y| signed(y.shape()) == targets)
    }),
    ("MatMul keeps the axis that it lends to a vector: tract 1221c014", &[MatMul], |c| {
        let axis: i64 = match (c.x(0)?.shape().len(), c.x(1)?.shape().len()) {
            (1, 2..) => -2,
            (2.., 1) => -1,
            _ => return None,
        };
        c.other(Unsqueeze, &[&c.y, &Tensor::vector([axis])]).run()
    }),
    ("a half_pixel Resize multiplies by its scale: tract 5a536bb8", &[Resize], |c| {
        let is =
            |name: &str, known: &[&str]| c.node.string(name).is_none_or(|it| known.contains(&it));
        c.is(F32).and(when(c.opset >= 11 && c.node.string("mode")? == "linear"))?;
        when(is("coordinate_transformation_mode", &["half_pixel"]))?;
        when(is("nearest_mode", &["floor", "round_prefer_floor"]))?;
        let (old, new) = (c.x(0)?.shape(), c.y.shape());
        when(c.node.ints("axes").is_none() && c.x(0)?.count() > 0 && old != new)?;
        when(old.iter().zip(new).all(|(old, new)| old <= new))?;
        let y = (0..old.len()).filter(|&at| old[at] < new[at]).fold(values(c.x(0)?), |x, at| {
            stretch(&x, old[at], new[at], old[at + 1..].iter().product())
        });
        Some(map(&c.y, |at, _| y[at]))
    }),
    ("Slice steps along an axis's place in its list: tract 20cb252a", &[Slice], |c| {
        (1..5).try_for_each(|at| fixed(c, at))?;
        let (starts, ends) = (c.list("starts", 1)?, c.list("ends", 2)?);
        let (axes, steps) = (c.list("axes", 3)?, c.list("steps", 4)?);
        (0..axes.len()).try_fold(c.x(0)?.clone(), |x, at| {
            let sign = steps[at].signum();
            let range = slice(c, &x, [starts[at], ends[at], axes[at], sign])?;
            stride(c, &stride(c, &range, axes[at], sign)?, at as i64, steps[at])
        })
    }),
    ("Unsqueeze counts negative axes in its operand: tract 12c8ffb7", &[Unsqueeze], |c| {
        when(c.opset < 13 || fixed(c, 1).is_some())?;
        let (mut sizes, mut axes) = (signed(c.x(0)?.shape()), c.list("axes", 1)?);
        axes.iter_mut().filter(|it| **it < 0).for_each(|axis| *axis += sizes.len() as i64);
        axes.sort_unstable();
        for axis in axes {
            let at = usize::try_from(axis).ok().filter(|&at| at <= sizes.len())?;
            sizes.insert(at, 1);
        }
        c.other(Reshape, &[c.x(0)?, &Tensor::vector(sizes)]).with("allowzero", 1).run()
    }),
    (
        "ConvTranspose fits output_shape to the batch and channels: tract 7ed11ae7",
        &[ConvTranspose],
        |c| {
            c.node.ints("output_shape").and(c.is(F32)).and(fixed(c, 1)).and(has_fixed_sizes(c))?;
            when(!pads_to_same(c) && c.x(2).is_none() && c.node.int("group").unwrap_or(1) == 1)?;
            let sizes = signed(c.x(0)?.shape());
            let step = |at: usize| c.node.ints("strides").map_or(1, |it| it[at]);
            let excess = (0..sizes.len() - 2).map(|at| step(at) * (sizes[at + 2] - sizes[at]));
            let pads = [vec![0; sizes.len() + 2], excess.collect()].concat();
            c.other(Pad, &[&c.y, &Tensor::vector(pads)]).run()
        },
    ),
    ("Xor reads a repeated left operand for the right: onnxruntime 8934", &[Xor], |c| {
        let (a, shape) = (c.x(0)?, c.y.shape());
        let ones = a.shape().iter().rev().take_while(|&&size| size == 1).count();
        let repeated = if ones == a.shape().len() { shape.len() } else { ones };
        let span: usize = shape[shape.len() - repeated..].iter().product();
        // The kernel also took it for repeated where all the axes that both have are of size 1.
        when(span > 1 || a.count() == 1 || ones >= c.x(1)?.shape().len().max(1))?;
        let places = Tensor::new(a.shape(), (0..a.count() as i64).collect()).ok()?;
        let places = values(&c.other(Expand, &[&places, &Tensor::vector(signed(shape))]).run()?);
        let bits = values(a);
        // False stands for whatever lies after the tensor.
        let read = |at: usize, ahead: usize| bits.get(places[at] as usize + ahead) == Some(&1.0);
        Some(map(&c.y, |at, _| f64::from(u8::from(read(at, 0) != read(at, at % span)))))
    }),
    // The old result is that of ONNX's function body, which departs from the operator's formula.
    ("Celu swaps its branches for a negative alpha: onnxruntime 6995", &[Celu], |c| {
        let alpha = f64::from(c.node.float("alpha").filter(|&alpha| alpha < 0.0)?);
        c.each(|x, _| if x > 0.0 { alpha * (x / alpha).exp_m1() } else { x })
    }),
    ("Selu picks its branch by a minimum, not a sign: onnxruntime 10771", &[Selu], |c| {
        let alpha = f64::from(c.is(F32).and(c.node.float("alpha")).filter(|&alpha| alpha < 0.0)?);
        let gamma = c.node.float("gamma").map_or(1.050_701, f64::from);
        c.each(
            |x, y| {
                if x.is_nan() { y } else { gamma * (x.max(0.0) + (alpha * x.exp_m1()).min(0.0)) }
            },
        )
    }),
    (
        "a broadcast byte fills one lane in four of a bitwise op: OpenVINO 34639",
        &[BitwiseAnd, BitwiseOr, BitwiseXor],
        |c| {
            c.is(I8).or(c.is(U8))?;
            let width = *c.y.shape().last().filter(|&&width| width >= 32)?;
            let is_spread = |x: &Tensor| x.shape().last().is_none_or(|&size| size == 1);
            let spread = (0..2).find(|&at| c.x(at).is_some_and(is_spread))?;
            let blank = values(&c.on(spread, map(c.x(spread)?, |_, _| 0.0)).run()?);
            let is_lost = |column: usize| column < width / 32 * 32 && !column.is_multiple_of(4);
            Some(map(&c.y, |at, y| if is_lost(at % width) { blank[at] } else { y }))
        },
    ),
    ("an integer ReduceSum is a rounded mean times the count: OpenVINO 2016", &[ReduceSum], |c| {
        c.is(I32).or(c.is(I64)).and(has_fixed_sizes(c))?;
        when(reduced_axes(c)?.windows(2).all(|pair| pair[0] + 1 == pair[1]))?;
        let count = (c.x(0)?.count() / c.y.count()) as f64;
        Some(map(&c.y, |_, sum| (sum / count).round_ties_even() * count))
    }),
    ("a reduction that keeps three axes carries to index 1: OpenCV 25120", REDUCTIONS, |c| {
        let (kept, right) = (c.is(F32).and(kept_sizes(c))?, values(&c.y));
        let outer = kept.len().checked_sub(2)?;
        let step = |axis: usize| kept[axis + 1..].iter().product::<usize>();
        let plane = kept[outer] * kept[outer + 1];
        Some(map(&c.y, |at, _| {
            let carried = (0..outer).rfind(|&axis| !(at / step(axis)).is_multiple_of(kept[axis]));
            right[carried.map_or(0, step) + at % plane]
        }))
    }),
    ("a reduction's later stripes start in the wrong column: OpenCV 24108", REDUCTIONS, |c| {
        let (width, last) = (*c.is(F32).and(kept_sizes(c))?.last()?, *reduced_axes(c)?.last()?);
        let (shape, right) = (c.x(0)?.shape(), values(&c.y));
        let work = c.x(0)?.count() / shape[last] * shape[last + 1..].iter().product::<usize>();
        // Two threads share at most eight stripes.
        let stripes = ((work + 512) / 1024).min(right.len()).min(8);
        when(stripes > 1)?;
        let bound = |stripe: usize| (stripe * right.len() + stripes / 2) / stripes;
        let mut read = Vec::new();
        for stripe in 0..stripes {
            let (mut row, mut column) = (bound(stripe) / width, bound(stripe) / width);
            for _ in bound(stripe)..bound(stripe + 1) {
                read.push(right.get(row * width + column).copied().unwrap_or(0.0));
                (row, column) = if column + 1 < width { (row, column + 1) } else { (row + 1, 0) };
            }
        }
        Some(map(&c.y, |at, _| read[at]))
    }),
    (
        "a neutral constant of one element goes with the axes it adds: onnxscript 5be9d3b1",
        &[Add, Sub, Mul, Div],
        |c| {
            let (unit, slack) =
                if matches!(c.node.op, Add | Sub) { (0.0, 1e-8) } else { (1.0, 1e-5) };
            let is_neutral = |x: &Tensor| x.count() == 1 && (values(x)[0] - unit).abs() <= slack;
            let first = usize::from(matches!(c.node.op, Sub | Div));
            let at = (first..2).rfind(|&at| fixed(c, at).and(c.x(at)).is_some_and(is_neutral))?;
            c.x(1 - at).filter(|x| x.shape() != c.y.shape()).cloned()
        },
    ),
    (
        "a Reshape to zeros under allowzero passes for a no-op: onnx/optimizer f7eda5e4",
        &[Reshape],
        |c| {
            let (dims, targets) = (declared(c, &c.node.inputs[0])?, c.list("shape", 1)?);
            fixed(c, 1).and(when(c.node.int("allowzero") == Some(1) && targets.contains(&0)))?;
            // The pass never joins an input straight to an output.
            when(
                dims.len() == targets.len()
                    && (c.maker(&c.node.inputs[0]).is_some() || !c.is_output()),
            )?;
            let mut unknown = 0;
            for (dim, &target) in dims.iter().zip(&targets).filter(|(_, it)| **it != 0) {
                match dim {
                    Dim::Fixed(size) => when(target == *size as i64)?,
                    _ => unknown += 1,
                }
            }
            when(unknown <= 1).and(c.x(0).cloned())
        },
    ),
];
