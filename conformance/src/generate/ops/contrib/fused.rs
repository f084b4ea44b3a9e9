//! Products and activations with a neighbouring op folded into them.

use tensorproof_ir::Op;

use crate::generate::draft::{Generated, Value, signed, volume};
use crate::generate::ops::data::{ANYTHING, SUMMABLE};
use crate::generate::ops::product::right_shape;
use crate::generate::ops::window::{Window, filters};

pub(in crate::generate::ops) fn gelu(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(ANYTHING).elementwise()?);
    let has_bias = op == Op::BiasGelu || op == Op::FastGelu && g.chance(60);
    let bias = if has_bias { Some(x.weights(&[*shape.last()?])) } else { None };
    Some(g.node(op, [x]).input(bias).maybe("alpha", g.coefficient()).output())
}

pub(in crate::generate::ops) fn matmul(op: Op, x: Value) -> Generated {
    let (g, mut left) = (x.draft, x.prefer(SUMMABLE).ranked(1..=4)?);
    let rank = left.len();
    let [batch_a, batch_b] = [(); 2].map(|()| g.chance(30) && rank > 2);
    let [flip_a, flip_b] = [(); 2].map(|()| g.chance(40));
    if rank > 1 {
        left[..rank - 1].rotate_left(batch_a.into());
        left[rank - 2..].rotate_left(flip_a.into());
    }
    let mut right = match batch_a || batch_b {
        true => [&left[..rank - 2], &[left[rank - 1], g.extent(volume(&left))]].concat(),
        false => right_shape(x, &left),
    };
    if let rank @ 2.. = right.len() {
        right[rank - 2..].rotate_right(flip_b.into());
        right[..rank - 1].rotate_right(batch_b.into());
    }
    let node = g.node(op, [x, x.weights(&right)]).maybe("alpha", g.coefficient());
    let node = node.or_default("transA", flip_a, false).or_default("transB", flip_b, false);
    Some(
        node.or_default("transBatchA", batch_a, false)
            .or_default("transBatchB", batch_b, false)
            .output(),
    )
}

pub(in crate::generate::ops) fn gemm(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).ranked(2..=2)?);
    let (flip_a, flip_b, columns) = (g.chance(30), g.chance(50), g.extent(volume(&shape)));
    let (rows, depth) = (shape[usize::from(flip_a)], shape[usize::from(!flip_a)]);
    let weights = x.weights(&if flip_b { [columns, depth] } else { [depth, columns] });
    let node = g
        .node(op, [x, weights])
        .input(g.sometimes(75, || x.weights(&g.narrower(&[rows, columns]))));
    let node = node.or_default("transA", flip_a, false).or_default("transB", flip_b, false);
    if !x.dtype().is_float() {
        return Some(node.output());
    }
    let (name, parameters): (_, &[&str]) = g.pick(&[
        ("Relu", &[][..]),
        ("Sigmoid", &[]),
        ("Tanh", &[]),
        ("Softplus", &[]),
        ("Softsign", &[]),
        ("Elu", &["activation_alpha"]),
        ("LeakyRelu", &["activation_alpha"]),
        ("ThresholdedRelu", &["activation_alpha"]),
        ("HardSigmoid", &["activation_alpha", "activation_beta"]),
        ("Selu", &["activation_alpha", "activation_gamma"]),
    ]);
    let node = node
        .maybe("alpha", g.coefficient())
        .maybe("beta", g.coefficient())
        .with("activation", name);
    Some(
        parameters
            .iter()
            .fold(node, |node, name| node.with(name, g.pick(&[0.25f32, 0.5, 1.5])))
            .output(),
    )
}

pub(in crate::generate::ops) fn conv(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).image()?);
    let window = Window::over(g, op, &shape[2..]);
    let (groups, each) = filters(g, &shape, &window);
    let weights = x.weights(&[&[groups * each, shape[1] / groups], &window.kernel[..]].concat());
    let bias = g.sometimes(60, || x.weights(&[groups * each]));
    let plain = || {
        let node = g.node(op, [x, weights]).input(bias).or_default("group", groups as i64, 1);
        window.describe(node.maybe("kernel_shape", signed(&window.kernel)))
    };
    let addend = if g.chance(35) { Some(x.peer(&plain().output().shape()?)) } else { None };
    let (name, parameters) = g.pick(&[
        (Some("Relu"), &[][..]),
        (Some("Sigmoid"), &[]),
        (Some("Tanh"), &[]),
        (Some("LeakyRelu"), &[0.25f32]),
        (Some("HardSigmoid"), &[0.25, 0.5]),
        (Some("Clip"), &[-1.0, 6.0]),
        (None, &[]),
    ]);
    let node = plain().input(addend).given("activation", name);
    Some(
        node.given("activation_params", (!parameters.is_empty()).then(|| parameters.to_vec()))
            .output(),
    )
}
