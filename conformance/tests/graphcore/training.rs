//! Gradients and SGD.

use itertools::Itertools;
use rstest::rstest;
use tensorproof_conformance::{Property, Source, Target};
use tensorproof_engine::Session;
use tensorproof_engine::graphcore::prepare::{Anchor, Preparation};
use tensorproof_engine::graphcore::train;
use tensorproof_ir::DType::{self, F16, F32, F64, I32};
use tensorproof_ir::{GraphBuilder, Model, Op, Tensor, ValueInfo};
use tensorproof_reference as reference;

use crate::{assert_refused, split, tensor, values};

/// Numbers that keep clear of zero, where Relu and L1 have kinks and Div a pole.
fn away_from_zero(source: &Source, shape: &[usize]) -> Tensor {
    let number = |_| source.int(500..=2000) as f64 / 997.0 * source.pick(&[1.0, -1.0]);
    tensor(F64, shape, (0..shape.iter().product()).map(number))
}

/// A generated case for one op, in `f64` with every float fed, ending in a weighted sum.
fn with_loss(property: &str, seed: u64) -> Option<(Model, Vec<Tensor>)> {
    let case = Property::named(property).unwrap().case(seed, &Target::default());
    let (source, Model { mut graph, opset }) = (Source::from_seed(seed), case.model);
    let is_float = |tensor: &Tensor| tensor.dtype().is_float();
    for node in graph.nodes.extract_if(.., |node| node.op == Op::Constant) {
        graph.constants.insert(node.outputs[0].clone(), node.tensor("value")?.clone());
    }
    let fed = std::mem::take(&mut graph.inputs).into_iter().map(|input| input.name);
    graph.constants.extend(fed.zip(case.runs[0].clone()));
    let mut inputs = Vec::new();
    for (name, old) in graph.constants.extract_if(.., |_, tensor| is_float(tensor)) {
        inputs.push(away_from_zero(&source, old.shape()));
        graph.inputs.push(ValueInfo::typed(name, inputs.last()?.ty()));
    }
    let last = graph.nodes.iter().rposition(|it| property.ends_with(&format!("/{}", it.op)))?;
    graph.nodes.truncate(last + 1);
    let y = graph.nodes[last].outputs[0].clone();
    graph.outputs = vec![ValueInfo::untyped(&y)];
    let result = reference::run(&Model { graph: graph.clone(), opset }, &inputs).ok()?.remove(0);
    let is_finite = values(&result).iter().all(|y| y.is_finite());
    (result.dtype() == F64 && is_finite && result.count() < 5000).then_some(())?;

    graph.outputs.clear();
    let mut graph = GraphBuilder::extending(graph);
    let weights = graph.constant(away_from_zero(&source, result.shape()));
    let weighted = graph.op(Op::Mul, [y, weights]);
    let loss = graph.node(Op::ReduceSum, [weighted]).output_named("loss");
    graph.output(&loss);
    Some((graph.finish(opset).unwrap(), inputs))
}

#[rustfmt::skip]
#[rstest]
fn gradients_match_finite_differences(
    #[values(
        "MatMul", "Gemm", "Conv", "Add", "Sub", "Mul", "Div", "Neg", "Sum", "Mean", "Relu", "L1",
        "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "ReduceSum",
        "ReduceMean"
    )]
    op: &str,
) {
    const STEP: f64 = 1e-5;
    let property = Property::all().iter().find(|it| it.name.ends_with(&format!("/{op}"))).unwrap();
    let cases = (0..400).filter_map(|seed| Some((seed, with_loss(&property.name, seed)?)));
    let cases = cases.take(30).collect_vec();
    assert_eq!(cases.len(), 30);
    for (seed, (model, inputs)) in cases {
        let names = model.graph.inputs.iter().map(|input| input.name.as_str()).collect_vec();
        let backward = train::gradients(&model, "loss", &names).unwrap();
        let gradients = Session::new(backward, &split()).unwrap().run(&inputs).unwrap();
        for (at, (x, gradient)) in inputs.iter().zip(&gradients[1..]).enumerate() {
            assert_eq!(gradient.ty(), x.ty());
            let direction = values(&away_from_zero(&Source::from_seed(at as u64), x.shape()));
            let loss_at = |step: f64| {
                let mut moved = inputs.clone();
                let numbers = values(x).into_iter().zip(&direction).map(|(x, d)| x + step * d);
                moved[at] = tensor(F64, x.shape(), numbers);
                values(&reference::run(&model, &moved).unwrap()[0])[0]
            };
            let terms = values(gradient).iter().zip(&direction).map(|(g, d)| g * d).collect_vec();
            let (slope, mass): (f64, f64) =
                (terms.iter().sum(), terms.iter().map(|t| t.abs()).sum());
            let measured = (loss_at(STEP) - loss_at(-STEP)) / (2.0 * STEP);
            // The difference errs by about the step squared, and by the loss's rounding over it.
            let bound = 1e-7 * (mass + loss_at(0.0).abs() + 1.0);
            assert!(
                (slope - measured).abs() <= bound,
                "seed {seed}, input {at}: {slope}, {measured}"
            );
        }
    }
}

/// `loss = mean |relu(x . w + b) - target|`, computed in `f32` from variables of `dtype`.
fn layer(dtype: DType, activation: Op) -> Model {
    let mut graph = GraphBuilder::new();
    let (x, target) = (graph.input("x", F32, [4, 2]), graph.input("target", F32, [4, 1]));
    let [w, b] = [("w", &[2, 1][..]), ("b", &[1])].map(|(name, shape)| {
        let variable = graph.named_constant(name, tensor(dtype, shape, vec![0.5; shape[0]]));
        graph.node(Op::Cast, [variable]).with("to", F32).output()
    });
    let sums = graph.op(Op::Gemm, [x, w, b]);
    let y = graph.node(activation, [sums]).named("activation").output_named("y");
    let error = graph.op(Op::Sub, [y, target]);
    graph.node(Op::L1, [error]).with("lambda", 1.0).with("reduction", "Mean").output_named("loss");
    graph.finish(13).unwrap()
}

fn batch() -> [Tensor; 2] {
    [tensor(F32, &[4, 2], [0, 0, 0, 1, 1, 0, 1, 1]), tensor(F32, &[4, 1], [1, 3, 2, 4])]
}

#[rstest]
fn a_step_moves_each_variable_against_its_gradient(#[values(F32, F16, F64)] dtype: DType) {
    let (of_w, of_y) = (train::gradient_name("w"), train::gradient_name("y"));
    let mut prepared = Preparation::new(layer(dtype, Op::Relu))
        .variables(["w", "b"])
        .sgd("loss", 0.03125)
        .anchor("loss", Anchor::Final)
        .anchor(&of_w, Anchor::Final)
        .anchor(&of_y, Anchor::Final)
        .prepare()
        .unwrap();
    let anchors = prepared.step(&[batch()]).unwrap();
    assert_eq!(anchors["loss"], [Tensor::scalar(1.5f32)]);
    assert_eq!(anchors[&of_y], [tensor(F32, &[4, 1], [-0.25; 4])]);
    assert_eq!(anchors[&of_w], [tensor(dtype, &[2, 1], [-0.5; 2])]);
    assert_eq!(prepared.data("w"), Some(&tensor(dtype, &[2, 1], [0.515625; 2])));
    assert_eq!(prepared.data("b"), Some(&tensor(dtype, &[1], [0.53125])));

    let before = prepared.data("w").cloned();
    assert_refused(prepared.step(&[&batch()[..], &[]]), "a batch has 2 inputs");
    assert_eq!(prepared.data("w"), before.as_ref());

    let loss = values(&prepared.step(&vec![batch(); 400]).unwrap()["loss"][0])[0];
    assert!(loss < 0.05, "{loss}");
}

#[test]
fn what_has_no_gradient_is_refused_by_name() {
    let of_w = |model: &Model, loss| train::gradients(model, loss, &["w"]);
    assert_refused(of_w(&layer(F32, Op::Softmax), "loss"), "'activation' (Softmax): unsupported");
    assert_refused(of_w(&layer(I32, Op::Relu), "loss"), "a gradient for i32[2,1]");
    assert_refused(of_w(&layer(F32, Op::Relu), "y"), "must be one number");
    assert_refused(of_w(&layer(F32, Op::Relu), "cost"), "'cost'");
    // An op that lies on no path from the tensor to the loss needs none.
    train::gradients(&layer(F32, Op::Softmax), "loss", &["target"]).unwrap();
}
