//! `diff` on a deep model.

use tensorproof_conformance::{Judge, report, sample_inputs};
use tensorproof_ir::{DType, GraphBuilder, Tensor};

use super::*;

const AWKWARD: &str = "<script>alert('\"')</script>";

/// Twelve layers, which is too deep for any bound from end to end.
fn network() -> Model {
    let mut graph = GraphBuilder::new();
    let mut x = graph.dynamic_input("x", DType::F32, ["batch".into(), 16.into()]);
    for layer in 0..12 {
        let weights = (0..256).map(|i| ((i * i + layer) % 23) as f32 / 27.0 - 0.37).collect();
        let weights = graph.constant(Tensor::new([16, 16], weights).unwrap());
        let product =
            graph.node(Op::MatMul, [&x, &weights]).named(&format!("product{layer}")).output();
        let name = if layer == 7 { AWKWARD.into() } else { format!("tanh{layer}") };
        x = graph.node(Op::Tanh, [product]).named(&name).output();
    }
    graph.output(&x);
    graph.finish(21).unwrap()
}

fn diff(fault: Fault) -> tensorproof_ir::Result<Report> {
    diff_of(network(), fault)
}

fn diff_of(model: Model, fault: Fault) -> tensorproof_ir::Result<Report> {
    let inputs = sample_inputs(&model.graph, &[])?;
    tensorproof_conformance::diff(&mut Judge::new(planted(fault)), &Settings::new(), model, inputs)
}

fn awkward_node(model: &mut Model) -> Option<&mut Node> {
    model.graph.nodes.iter_mut().find(|node| node.name == AWKWARD && node.op == Op::Tanh)
}

#[test]
fn a_sound_backend_passes_on_every_node() {
    let report = diff(|_, _| Ok(())).unwrap();
    assert_eq!((report.findings.len(), report.total.passed()), (0, 24));
}

#[test]
fn a_missing_input_is_an_error() {
    let judge = &mut Judge::new(planted(|_, _| Ok(())));
    let error = tensorproof_conformance::diff(judge, &Settings::new(), network(), Vec::new());
    assert!(error.unwrap_err().to_string().contains("1 inputs, but 0 were given"));
}

#[test]
fn a_corrupted_node_is_named_and_its_name_stays_text() {
    let report = diff(|model, _| {
        awkward_node(model).into_iter().for_each(|node| node.op = Op::Atan);
        Ok(())
    })
    .unwrap();
    let [finding] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!(Vec::from_iter(&finding.properties), [AWKWARD]);
    assert_eq!((report.total.wrong, finding.largest_tensor), (1, 1));
    let page = report::page(&[report]);
    assert!(!page.contains("<script") && page.contains("script"));
}

#[test]
fn a_fault_that_exposure_hides_is_found_with_fusions_intact() {
    let report = diff(|model, _| {
        let Some(operand) = awkward_node(model).map(|node| node.inputs[0].clone()) else {
            return Ok(());
        };
        let is_exposed =
            model.graph.inputs.iter().chain(&model.graph.outputs).any(|v| v.name == operand);
        if !is_exposed && position_after(model, Op::MatMul, Op::Tanh).is_some() {
            awkward_node(model).unwrap().op = Op::Atan;
        }
        Ok(())
    })
    .unwrap();
    assert_eq!((names(&report), report.total.wrong), (vec!["wrong-matmul-tanh"], 0));
    assert!(report.findings[0].properties.contains(&format!("product7 to {AWKWARD}")));
}

#[test]
fn a_crash_is_traced_to_its_node_and_a_gap_is_an_error() {
    fn fail(model: &mut Model, kind: Kind) -> Result<(), Failure> {
        awkward_node(model).map_or(Ok(()), |_| Err(Failure::new(kind, "no")))
    }
    let report = diff(|model, _| fail(model, Kind::Crashed)).unwrap();
    assert_eq!(names(&report), ["crashed-tanh"]);
    let error = diff(|model, _| fail(model, Kind::Unsupported)).unwrap_err();
    assert!(error.to_string().contains(AWKWARD), "{error}");
}

/// `network`, with the position of each row's greatest element as a second output.
fn classifier() -> Model {
    let Model { graph, opset } = network();
    let scores = graph.outputs[0].name.clone();
    let mut graph = GraphBuilder::extending(graph);
    let best = graph.node(Op::ArgMax, [scores]).with("axis", 1).output();
    graph.output(&best);
    graph.finish(opset).unwrap()
}

/// Spoils the last layer, but only of a long graph that exposes nothing else.
fn spoil_when_whole(model: &mut Model, op: Op) -> Result<(), Failure> {
    if model.graph.nodes.len() > 20 && model.graph.outputs.len() <= 2 {
        let last = model.graph.nodes.iter_mut().find(|node| node.name == "tanh11");
        last.into_iter().for_each(|node| node.op = op);
    }
    Ok(())
}

#[test]
fn a_step_that_does_not_lie_before_a_drift_is_no_excuse_for_it() {
    let faults: [Fault; 2] =
        [|model, _| spoil_when_whole(model, Op::Log), |model, _| spoil_when_whole(model, Op::Neg)];
    for fault in faults {
        let report = diff_of(classifier(), fault).unwrap();
        let [finding] = &report.findings[..] else { panic!("{report:#?}") };
        assert!(finding.properties.iter().all(|nodes| nodes.ends_with("tanh11")));
        assert!(finding.effect > Some(1e-3), "{finding}");
    }
}

#[test]
fn findings_are_sorted_by_their_effect_on_the_outputs() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [64]);
    let (faint, plain) = (graph.op(Op::Asin, [&x]), graph.op(Op::Sin, [&x]));
    let weight = graph.constant(Tensor::scalar(1e-4f32));
    let faint = graph.op(Op::Mul, [faint, weight]);
    let y = graph.op(Op::Add, [faint, plain]);
    graph.output(&y);
    let report = diff_of(graph.finish(21).unwrap(), |model, _| {
        for op in [Op::Asin, Op::Sin] {
            nodes_of(model, op).for_each(|node| node.op = Op::Atan);
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(names(&report), ["wrong-sin", "wrong-asin"]);
    assert!(report.findings[0].effect > Some(0.01) && report.findings[1].effect < Some(1e-3));
}

#[test]
fn a_fusion_of_nodes_that_lie_far_apart_in_the_file_is_found() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [16]);
    let early = graph.op(Op::Abs, [&x]);
    let long = (0..200).fold(x, |x, _| graph.op(Op::Neg, [x]));
    let late = graph.op(Op::Sqrt, [early]);
    [long, late].iter().for_each(|output| graph.output(output));
    let report = diff_of(graph.finish(21).unwrap(), |model, _| {
        let fused = position_after(model, Op::Abs, Op::Sqrt).filter(|&at| {
            let operand = &model.graph.nodes[at].inputs[0];
            model.graph.outputs.iter().all(|output| output.name != *operand)
        });
        fused.into_iter().for_each(|at| model.graph.nodes[at].op = Op::Identity);
        Ok(())
    })
    .unwrap();
    assert_eq!(names(&report), ["wrong-abs-sqrt"]);
}

/// A convolution that is large enough to be judged in tiles, with windows that span their edges.
fn long_convolution() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [1, 1, 800_003]);
    let weights = graph.constant(Tensor::new([1, 1, 3], vec![0.3f32, -0.7, 0.9]).unwrap());
    let node = graph.node(Op::Conv, [x, weights]).with("pads", [5, 2]);
    let y = node.with("strides", [2]).with("dilations", [3]).output();
    graph.output(&y);
    graph.finish(21).unwrap()
}

#[test]
fn tiles_pass_a_right_result_and_do_not_hide_a_short_one() {
    let sound = diff_of(long_convolution(), |_, _| Ok(())).unwrap();
    assert_eq!((names(&sound), sound.total.passed()), (vec![], 1));
    let short = diff_of(long_convolution(), |model, _| {
        let is_long = model.graph.inputs[0].describe_type().contains("800003");
        for node in nodes_of(model, Op::Conv).filter(|_| is_long) {
            node.attributes.insert("pads".into(), [5, 0].into());
        }
        Ok(())
    })
    .unwrap();
    assert!(short.findings[0].message.contains("but must be f32["), "{}", short.findings[0]);
}

#[test]
fn the_first_node_to_overflow_is_mentioned_though_it_is_right() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [8]);
    let huge = graph.constant(Tensor::scalar(1e30f32));
    let large = graph.op(Op::Mul, [x, huge]);
    let square = graph.node(Op::Mul, [&large, &large]).named("square").output();
    let y = graph.op(Op::Sqrt, [square]);
    graph.output(&y);
    let report = diff_of(graph.finish(21).unwrap(), |_, _| Ok(())).unwrap();
    assert!(report.findings.is_empty() && report.unchecked.is_empty());
    assert_eq!(
        report.model.unwrap().notes,
        ["The first result to turn infinite is that of square (Mul)."]
    );
}
