//! Folding, copy removal and anchors.

use itertools::{Itertools, iproduct};
use rstest::rstest;
use tensorproof_conformance::{Property, Source, Target};
use tensorproof_engine::graphcore::prepare::{Anchor, Preparation};
use tensorproof_engine::{Options, Pass, Session};
use tensorproof_ir::DType::{self, Bool, F16, F32, I32, U32};
use tensorproof_ir::{Dim, GraphBuilder, Model, Op, Tensor, TensorType};
use tensorproof_reference::AllowedTensor;

use crate::{agreed, assert_refused, small, tensor, values};

/// `y = x . weights`, where `weights` casts the `sum` of the column 1 to 5 and the row 1 to 3.
fn add_cast_matmul(from: DType, to: DType) -> Model {
    let mut graph = GraphBuilder::new();
    let [column, row] = [([5, 1], 5), ([1, 3], 3)].map(|(shape, count)| {
        graph.node(Op::Constant, [""; 0]).with("value", tensor(from, &shape, 1..=count)).output()
    });
    let x = graph.input("x", to, [7, 5]);
    let sum = graph.node(Op::Add, [column, row]).output_named("sum");
    let weights = graph.node(Op::Cast, [sum]).with("to", to).output_named("weights");
    let y = graph.node(Op::MatMul, [x, weights]).output_named("y");
    graph.node(Op::L1, [&y]).with("lambda", 0.1).with("reduction", "Mean").output_named("loss");
    graph.output(&y);
    graph.finish(9).unwrap()
}

fn with_passes(names: &[&str]) -> Options {
    Options {
        passes: names.iter().map(|name| name.parse::<Pass>().unwrap()).collect(),
        ..Options::default()
    }
}

#[rstest]
fn a_broadcast_sum_and_its_cast_fold_into_the_weights(
    #[values(I32, U32, Bool)] from: DType,
    #[values(F32, F16)] to: DType,
) {
    let model = add_cast_matmul(from, to);
    let preparation = Preparation::new(model.clone()).options(&with_passes(&["fold", "PostNRepl"]));
    let mut prepared = preparation.anchor("y", Anchor::All).sgd("loss", 0.01).prepare().unwrap();

    let [matmul] = prepared.ops_of_type(Op::MatMul)[..] else { panic!("there is one MatMul") };
    let weights = &matmul.inputs[1];
    assert_eq!(prepared.shape("y").unwrap(), [7, 3]);
    assert_eq!(prepared.shape(weights).unwrap(), [5, 3]);
    assert!(prepared.is_constant(weights) && !prepared.is_constant("y"));
    let sums = iproduct!(1..=5, 1..=3).map(|(a, b)| if from == Bool { 1 } else { a + b });
    assert_eq!(prepared.data(weights), Some(&tensor(to, &[5, 3], sums)));
    assert!(prepared.ops_of_type(Op::Add).is_empty() && prepared.ops_of_type(Op::Cast).is_empty());
    assert_refused(prepared.shape("sum"), "does not have it");

    let batch = [small(&Source::from_seed(0), &TensorType::new(to, [7, 5]).unwrap())];
    assert_eq!(prepared.step(&[&batch]).unwrap()["y"], [agreed(&model, &batch)]);
}

#[test]
fn anchors_and_variables_are_never_folded() {
    let anchored = Preparation::new(add_cast_matmul(I32, F32)).anchor("sum", Anchor::Final);
    let prepared = anchored.anchor("y", Anchor::Final).prepare().unwrap();
    let counts = [Op::Add, Op::Cast, Op::L1].map(|op| prepared.ops_of_type(op).len());
    assert_eq!((counts, prepared.is_constant("weights")), ([1, 1, 0], false));

    let mut graph = GraphBuilder::new();
    let w = graph.named_constant("w", Tensor::scalar(2.0f32));
    let negated = graph.node(Op::Neg, [w]).output_named("negated");
    let y = graph.op(Op::Exp, [negated]);
    graph.output(&y);
    let preparation = Preparation::new(graph.finish(21).unwrap());
    assert!(preparation.clone().prepare().unwrap().is_constant("negated"));
    let prepared = preparation.clone().variables(["w"]).prepare().unwrap();
    assert!(!prepared.is_constant("negated") && !prepared.is_constant("w"));
    assert_refused(preparation.clone().variables(["v"]).prepare(), "no initializer named 'v'");
    assert_refused(preparation.anchor("v", Anchor::All).prepare(), "nothing computes output 'v'");
}

#[test]
fn passes_are_chosen_by_name() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", F32, [2]);
    let pads = graph.constant(Tensor::vector([0i64, 0]));
    let one = graph.constant(Tensor::scalar(1.0f32));
    let (copy, minus_one) = (graph.op(Op::Identity, [x]), graph.op(Op::Neg, [one]));
    let copy = graph.op(Op::Sum, [copy]);
    let copy = graph.op(Op::Pad, [copy, pads]);
    let product = graph.op(Op::Mul, [copy, minus_one]);
    let y = graph.op(Op::Identity, [product]);
    graph.output(&y);
    let model = graph.finish(21).unwrap();
    let left = |passes: &[&str]| {
        let prepared =
            Preparation::new(model.clone()).options(&with_passes(passes)).prepare().unwrap();
        prepared.model().graph.nodes.iter().map(|node| node.op).join(" ")
    };
    assert_eq!(left(&[]), "Identity Neg Sum Pad Mul Identity");
    assert_eq!(left(&["fold"]), "Identity Sum Pad Mul Identity");
    assert_eq!(left(&["PostNRepl"]), "Neg Mul Identity");
}

#[test]
fn a_small_model_does_not_fold_into_a_huge_tensor() {
    let folds = |side: i64| {
        let mut graph = GraphBuilder::new();
        let x = graph.dynamic_input("x", F32, [Dim::Unknown]);
        let shape = graph.constant(Tensor::vector([side, side]));
        let zeros = graph.op(Op::ConstantOfShape, [shape]);
        let ones = graph.op(Op::Exp, [zeros]);
        let y = graph.op(Op::Mul, [&x, &ones]);
        graph.output(&y);
        let prepared = Preparation::new(graph.finish(21).unwrap()).prepare().unwrap();
        assert_refused(prepared.shape(&y), "known only in a run");
        prepared.is_constant(&ones)
    };
    assert_eq!([100, 100_000].map(folds), [true, false]);
}

#[test]
fn each_kind_of_anchor_keeps_its_batches() {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", F16, ["n".into()]);
    for name in ["all", "final", "every", "sum"] {
        graph.node(Op::Identity, [&x]).output_named(name);
    }
    graph.node(Op::IsNaN, [&x]).output_named("any");
    let mut prepared = Preparation::new(graph.finish(21).unwrap())
        .input_shape("x", [1])
        .anchor("all", Anchor::All)
        .anchor("final", Anchor::Final)
        .anchor("every", Anchor::EveryN(2))
        .anchor("sum", Anchor::Sum)
        .anchor("any", Anchor::Sum)
        .prepare()
        .unwrap();
    let batches = [2048, 1, 1, 2].map(|x| [tensor(F16, &[1], [x])]);
    let anchors = prepared.step(&batches).unwrap();
    let kept = |name: &str| anchors[name].iter().flat_map(values).collect_vec();
    assert_eq!(kept("all"), [2048.0, 1.0, 1.0, 2.0]);
    assert_eq!((kept("final"), kept("every")), (vec![2.0], vec![1.0, 2.0]));
    // Summed in `f16`, each 1 would be lost.
    assert_eq!((kept("sum"), anchors["sum"][0].dtype()), (vec![2052.0], F16));
    assert_eq!(anchors["any"], [Tensor::vector([false])]);
    assert_refused(prepared.step(&batches[..3]), "3 batches are no multiple of 2");
}

#[rstest]
fn a_prepared_graph_equals_the_model_unfolded(
    #[values("fold/same-as-unfolded", "fuse/same-as-unfused", "control/If", "cast/Cast")] property: &str,
) {
    for seed in 0..100 {
        let case = Property::named(property).unwrap().case(seed, &Target::default());
        let session = Session::new(case.model.clone(), &with_passes(&[])).unwrap();
        let folding = with_passes(&["fold", "remove-copies"]);
        let mut prepared =
            Preparation::new(case.model.clone()).options(&folding).prepare().unwrap();
        let anchors = prepared.step(&case.runs[..1]).unwrap();
        for (output, expected) in
            case.model.graph.outputs.iter().zip(session.run(&case.runs[0]).unwrap())
        {
            let outcome = AllowedTensor::exactly(&expected).check(&anchors[&output.name][0]);
            assert_eq!(outcome, Ok(()), "seed {seed}");
        }
    }
}
