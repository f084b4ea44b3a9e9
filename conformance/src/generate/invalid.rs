//! Graphs that break one of ONNX's rules, and must be refused rather than run.

use itertools::Itertools;
use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::Entry;
use super::draft::Fill::*;
use super::draft::{Draft, Generated, Role, Value, signed};
use super::ops::{Window, convolve, reshape_to, transpose_by, unsqueeze_at};

pub(super) const ALL: &[Entry] = &[
    ("invalid/shapes", 3, 13, shapes),
    ("invalid/axes", 2, 13, axes),
    ("invalid/types", 1, 13, types),
    ("invalid/windows", 1, 13, windows),
    ("invalid/convolution-plans", 1, 13, general_conv),
    ("invalid/indices", 1, 13, indices),
];

/// An operand whose sizes are all above one, so that nothing broadcasts by luck.
fn operand(g: &Draft, rank: usize) -> (Value<'_>, Vec<usize>) {
    let shape: Vec<usize> = (0..rank).map(|_| g.size(2..=5)).collect();
    (g.leaf(Role::Data, g.float(), &shape, Dyadic), shape)
}

fn shapes(g: &Draft) -> Generated<'_> {
    let (x, shape) = operand(g, g.size(2..=4));
    let (rank, axis, mut wrong) = (shape.len(), g.below(shape.len()), shape.clone());
    wrong[axis] += g.size(1..=2);
    let last = shape[rank - 1];
    Some(match g.below(9) {
        0 | 1 => {
            let op = g.pick(&[Add, Mul, Div, Max, Less, Pow]);
            x.either_way(op, x.peer(&wrong))
        }
        2 => x.and(MatMul, x.weights(&[last + 1, 2])),
        3 => reshape_to(x, &wrong),
        4 => {
            let target = g.pick(&[vec![-1, -1], vec![-1, 7], vec![-2, 1]]);
            g.node(Reshape, [x]).list("shape", target).output()
        }
        5 => {
            let other_axis = ((axis + 1) % rank) as i64;
            g.node(Concat, [x, x.peer(&wrong)]).with("axis", other_axis).output()
        }
        6 => g.node(Expand, [x]).list("shape", signed(&wrong)).output(),
        7 => g.node(Split, [x]).list("split", vec![1, shape[0] as i64]).outputs(2)[0],
        _ => g.node(Squeeze, [x]).list("axes", vec![axis as i64]).output(),
    })
}

fn axes(g: &Draft) -> Generated<'_> {
    let (x, shape) = operand(g, g.size(2..=4));
    let rank = shape.len() as i64;
    let axis = g.pick(&[rank, -rank - 1, rank + 5, i64::MAX, i64::MIN]);
    let any_of = |ops: &[Op]| g.node(g.pick(ops), [x]);
    Some(match g.below(5) {
        0 | 1 => any_of(&[Softmax, LogSoftmax, ArgMax, Concat]).with("axis", axis).output(),
        2 => any_of(&[ReduceSum, ReduceMax, ReduceMean]).list("axes", vec![axis]).output(),
        3 => unsqueeze_at(x, g.pick(&[vec![rank + 1], vec![0, 0]])),
        _ => {
            let mut order = g.shuffled(0..shape.len());
            order[0] = g.pick(&[order[1], shape.len()]);
            transpose_by(x, &order)
        }
    })
}

fn types(g: &Draft) -> Generated<'_> {
    let dtypes = g.shuffled([DType::F32, DType::F16, DType::F64, DType::I32, DType::I64]);
    let [x, y] = [0, 1].map(|at| g.leaf(Role::Peer, dtypes[at], &[2, 2], Dyadic));
    Some(x.and(g.pick(&[Add, Mul, MatMul, Max, Equal]), y))
}

fn windows(g: &Draft) -> Generated<'_> {
    let (x, shape) = operand(g, 4);
    let weights = |channels| x.weights(&[2, channels, 2, 2]);
    let conv = || g.node(Conv, [x, weights(shape[1])]);
    Some(match g.below(6) {
        0 => x.and(Conv, weights(shape[1] + 1)),
        1 => convolve(x, 7, 1, &Window::square(1, 1, 0))?,
        2 => conv().input(x.weights(&[3])).output(),
        3 => conv()
            .with(g.pick(&["strides", "dilations"]), g.pick(&[vec![0, 1], vec![1, -1], vec![1]]))
            .output(),
        4 => conv().with("pads", vec![1; 3]).output(),
        _ => g
            .node(MaxPool, [x])
            .with("kernel_shape", g.pick(&[vec![2], vec![0, 1], vec![1; 3]]))
            .output(),
    })
}

/// A general convolution that breaks one rule, by as little as it can.
fn general_conv(g: &Draft) -> Generated<'_> {
    let field = (0..g.size(1..=3)).map(|_| g.size(3..=6)).collect_vec();
    let x = g.leaf(Role::Data, g.float(), &[&[2, 4], &field[..]].concat(), Dyadic);
    let (rank, axis) = (field.len(), g.below(field.len()));
    let (size, end) = (field[axis] as i64, g.pick(&["lower", "upper"]));
    let (mut weights, mut dtype) = ([vec![2, 3, 2], vec![3; rank]].concat(), x.dtype());
    // An attribute that is `usual` except along one axis. A `*` in its name stands for an end.
    let list = |name: &str, usual: i64, entry: i64| {
        let entries =
            (0..rank).map(|other| if other == axis { entry } else { usual }).collect_vec();
        Some((name.replace('*', end), entries))
    };
    let step = g.pick(&["output_stride", "input_dilation", "kernel_dilation"]);
    let attribute = match g.below(12) {
        0 | 1 => list(step, 1, 0),
        2 => {
            Some((g.pick(&[step, "input_flip", "output_padding_upper"]).into(), vec![1; rank + 1]))
        }
        3 => list("input_truncation_*", 0, size + 1),
        4 => list("kernel_truncation_*", 0, 4),
        5 => list("kernel_truncation_*", 0, 3),
        6 => list(g.pick(&["kernel_padding_*", "input_truncation_*"]), 0, size - 2),
        7 => list("output_truncation_*", 0, size - 1),
        8 => list(g.pick(&["input_padding_*", "output_truncation_*"]), 0, -1),
        fault => {
            match fault {
                9 => weights.push(1),
                10 => weights[g.pick(&[0, 2])] += 1,
                _ => dtype = DType::BF16,
            }
            None
        }
    };
    let node = g.node(GeneralConv, [x, g.leaf(Role::Weight, dtype, &weights, Dyadic)]);
    let node = attribute.into_iter().fold(node, |node, (name, list)| node.with(&name, list));
    Some(node.giving(x.dtype()).output())
}

fn indices(g: &Draft) -> Generated<'_> {
    let (x, shape) = operand(g, 1);
    let size = shape[0] as i64;
    let values = g.shuffled([0, g.pick(&[size, -size - 1, 1 << 32, i64::MAX, i64::MIN])]);
    let (picks, tuples) =
        (g.integers(DType::I64, &[2], &values), g.integers(DType::I64, &[2, 1], &values));
    Some(match g.below(5) {
        0 => x.and(Gather, picks),
        1 => x.and(GatherElements, picks),
        2 => x.and(GatherND, tuples),
        3 => g.node(ScatterElements, [x, picks, x.peer(&[2])]).output(),
        _ => g.node(ScatterND, [x, tuples, x.peer(&[2])]).output(),
    })
}
