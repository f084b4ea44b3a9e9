//! Graphs that break one of ONNX's rules, and must be refused rather than run.

use tensorproof_ir::{DType, Op};

use super::Entry;
use super::draft::Fill::*;
use super::draft::{Draft, Made, Role, Value, signed};
use super::ops::{Window, broken_conv, convolve, reshape_to, transpose_by};

pub(super) const ALL: &[Entry] = &[
    ("invalid/shapes", 3, 13, shapes),
    ("invalid/axes", 2, 13, axes),
    ("invalid/types", 1, 13, types),
    ("invalid/windows", 1, 13, windows),
    ("invalid/convolution-plans", 1, 13, broken_conv),
    ("invalid/indices", 1, 13, indices),
];

/// An operand whose sizes are all above one, so that nothing broadcasts by luck.
fn operand(g: &Draft, rank: usize) -> (Value<'_>, Vec<usize>) {
    let shape: Vec<usize> = (0..rank).map(|_| g.size(2..=5)).collect();
    (g.leaf(Role::Data, g.float(), &shape, Dyadic), shape)
}

fn shapes(g: &Draft) -> Made<'_> {
    let (x, shape) = operand(g, g.size(2..=4));
    let (rank, axis, mut wrong) = (shape.len(), g.below(shape.len()), shape.clone());
    wrong[axis] += g.size(1..=2);
    let last = shape[rank - 1];
    Some(match g.below(9) {
        0 | 1 => x.either_way(
            g.pick(&[Op::Add, Op::Mul, Op::Div, Op::Max, Op::Less, Op::Pow]),
            x.peer(&wrong),
        ),
        2 => x.and(Op::MatMul, x.weights(&[last + 1, 2])),
        3 => reshape_to(x, &wrong),
        4 => g
            .node(Op::Reshape, [x])
            .list("shape", g.pick(&[vec![-1, -1], vec![-1, 7], vec![-2, 1]]))
            .output(),
        5 => g
            .node(Op::Concat, [x, x.peer(&wrong)])
            .with("axis", ((axis + 1) % rank) as i64)
            .output(),
        6 => g.node(Op::Expand, [x]).list("shape", signed(&wrong)).output(),
        7 => g.node(Op::Split, [x]).list("split", vec![1, shape[0] as i64]).outputs(2)[0],
        _ => g.node(Op::Squeeze, [x]).list("axes", vec![axis as i64]).output(),
    })
}

fn axes(g: &Draft) -> Made<'_> {
    let (x, shape) = operand(g, g.size(2..=4));
    let rank = shape.len() as i64;
    let axis = g.pick(&[rank, -rank - 1, rank + 5, i64::MAX, i64::MIN]);
    Some(match g.below(5) {
        0 | 1 => g
            .node(g.pick(&[Op::Softmax, Op::LogSoftmax, Op::ArgMax, Op::Concat]), [x])
            .with("axis", axis)
            .output(),
        2 => g
            .node(g.pick(&[Op::ReduceSum, Op::ReduceMax, Op::ReduceMean]), [x])
            .list("axes", vec![axis])
            .output(),
        3 => {
            g.node(Op::Unsqueeze, [x]).list("axes", g.pick(&[vec![rank + 1], vec![0, 0]])).output()
        }
        _ => {
            let mut order = g.shuffled(0..shape.len());
            order[0] = g.pick(&[order[1], shape.len()]);
            transpose_by(x, &order)
        }
    })
}

fn types(g: &Draft) -> Made<'_> {
    let dtypes = g.shuffled([DType::F32, DType::F16, DType::F64, DType::I32, DType::I64]);
    let [x, y] = [0, 1].map(|at| g.leaf(Role::Peer, dtypes[at], &[2, 2], Dyadic));
    Some(x.and(g.pick(&[Op::Add, Op::Mul, Op::MatMul, Op::Max, Op::Equal]), y))
}

fn windows(g: &Draft) -> Made<'_> {
    let (x, shape) = operand(g, 4);
    let weights = |channels| x.weights(&[2, channels, 2, 2]);
    let conv = || g.node(Op::Conv, [x, weights(shape[1])]);
    Some(match g.below(6) {
        0 => x.and(Op::Conv, weights(shape[1] + 1)),
        1 => convolve(x, 7, 1, &Window::square(1, 1, 0))?,
        2 => conv().input(x.weights(&[3])).output(),
        3 => conv()
            .with(g.pick(&["strides", "dilations"]), g.pick(&[vec![0, 1], vec![1, -1], vec![1]]))
            .output(),
        4 => conv().with("pads", vec![1; 3]).output(),
        _ => g
            .node(Op::MaxPool, [x])
            .with("kernel_shape", g.pick(&[vec![2], vec![0, 1], vec![1; 3]]))
            .output(),
    })
}

fn indices(g: &Draft) -> Made<'_> {
    let (x, shape) = operand(g, 1);
    let size = shape[0] as i64;
    let values = g.shuffled([0, g.pick(&[size, -size - 1, 1 << 32, i64::MAX, i64::MIN])]);
    let (picks, tuples) =
        (g.integers(DType::I64, &[2], &values), g.integers(DType::I64, &[2, 1], &values));
    Some(match g.below(5) {
        0 => x.and(Op::Gather, picks),
        1 => x.and(Op::GatherElements, picks),
        2 => x.and(Op::GatherND, tuples),
        3 => g.node(Op::ScatterElements, [x, picks, x.peer(&[2])]).output(),
        _ => g.node(Op::ScatterND, [x, tuples, x.peer(&[2])]).output(),
    })
}
