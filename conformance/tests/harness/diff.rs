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
    let model = network();
    let inputs = sample_inputs(&model.graph, &[("batch".into(), 3)])?;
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
