//! Which findings matter: ranks, liberties, passes, and what a user leaves out.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tensorproof_conformance::Liberty;
use tensorproof_conformance::campaign::Scope;
use tensorproof_conformance::finding::{Rank, Standard};
use tensorproof_conformance::report::page;
use tensorproof_ir::{DType, Node, Tensor};
use tensorproof_reference::codec;

use super::*;

/// A [`Planted`] backend that changes each element of its results in `f32`, if it computes.
struct Altering(Box<dyn Backend>, fn(f64) -> f64);

impl Backend for Altering {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let mut outputs = self.0.run(case, settings, limit)?;
        let mut ops = case.model.graph.nodes.iter().map(|node| node.op);
        let computes = ops.any(|op| !matches!(op, Op::Constant | Op::Identity));
        for tensor in outputs.iter_mut().flatten().filter(|it| computes && it.dtype() == DType::F32)
        {
            let values = codec::values(tensor).map(self.1);
            *tensor = codec::tensor(tensor.dtype(), tensor.shape(), values).unwrap();
        }
        Ok(outputs)
    }
}

pub(super) fn altering(fault: Fault, change: fn(f64) -> f64) -> Box<dyn Backend> {
    Box::new(Altering(planted(fault), change))
}

pub(super) fn flush(x: f64) -> f64 {
    if x.abs() < f32::MIN_POSITIVE.into() { 0.0 * x } else { x }
}

#[test]
fn a_liberty_is_one_finding_and_hides_no_fault() {
    let mut campaign = campaign(&["*/Neg", "*/Abs", "*/Relu", "*/Floor"], 40);
    let run = |it: &Campaign, fault| it.run(&|_| Ok(altering(fault, flush))).unwrap();
    let report = run(&campaign, floor_rounds);
    assert_eq!(names(&report), ["wrong-floor", "wrong-subnormals-flushed"]);
    let liberty = &report.findings[1];
    assert_eq!(liberty.declaration().unwrap(), "--profile flush_subnormals=true");
    assert_eq!((liberty.rank, liberty.breaks), (Rank::Imprecise, Standard::Ieee754));
    assert!(liberty.properties.len() >= 3 && liberty.hits > 10, "{liberty}");
    let report = run(&campaign, SOUND);
    assert!(report.total.wrong <= 2, "it was not admitted: {}", report.total);

    campaign.terms.profile = vec![Liberty::SubnormalsFlushed.declaration()];
    assert_eq!(names(&run(&campaign, floor_rounds)), ["wrong-floor"]);
    campaign.terms.profile = vec![("flush_subnormals".into(), "false".into())];
    assert!(names(&run(&campaign, SOUND)).contains(&"wrong-abs-tiny-flushed"));
}

#[test]
fn each_kind_of_wrong_value_has_its_rank() {
    use {Rank::*, Standard::*};
    type Change = fn(f64) -> f64;
    let changes: [(Change, _, _, _); 6] = [
        (|x| if x < 0.0 { x - 1.0 } else { x }, "*/Neg", Wrong, Onnx),
        (|x| if x.is_infinite() { 0.0 } else { x }, "*/Ceil", Extreme, Ieee754),
        (|x| if x.abs() > 1e9 && x.is_finite() { 0.0 } else { x }, "*/Neg", Extreme, Onnx),
        (|x| x * 0.9999, "*/Atan", Imprecise, Profile),
        (|x| if x.is_nan() { 0.0 } else { x }, "*/Neg", ZeroOrNan, Ieee754),
        (|x| x + 0.0, "*/Neg", ZeroOrNan, Ieee754),
    ];
    for (change, only, rank, breaks) in changes {
        let report = campaign(&[only], 30).run(&|_| Ok(altering(SOUND, change))).unwrap();
        let has_it = report.findings.iter().any(|it| (it.rank, it.breaks) == (rank, breaks));
        let worst = &report.findings[0];
        assert!(has_it && worst.rank == rank, "{rank} {breaks}: {worst}");
    }
}

#[test]
fn the_worst_come_first_and_only_they_need_fail_the_run() {
    let fault: Fault = |model, settings| match model.graph.nodes.last().map(|node| node.op) {
        Some(Op::Abs) => Err(Failure::new(Kind::Crashed, "no")),
        Some(Op::Ceil) if settings.is_empty() => Err(refusal("no")),
        _ => floor_rounds(model, settings),
    };
    let campaign = campaign(&["*/Abs", "*/Ceil", "*/Floor", "*/Neg"], 20);
    let mut report = campaign.run(&|_| Ok(altering(fault, flush))).unwrap();
    let all = ["wrong-floor", "crashed-abs", "refused-ceil", "wrong-subnormals-flushed"];
    assert_eq!(names(&report), all);
    report.fail_on = Some(Rank::Crash);
    let failing = report.findings.iter().map(|finding| report.fails_on(finding));
    assert_eq!(failing.collect::<Vec<_>>(), [true, true, false, false]);
    let out = tempfile::tempdir().unwrap();
    report.save(out.path()).unwrap();
    let junit = std::fs::read_to_string(out.path().join("junit.xml")).unwrap();
    assert!(junit.contains(r#"failures="2""#), "{junit}");
}

/// The reference, but for a LayerNormalization of `f32` over the last axis, whose variance it takes
/// in one pass.
struct OnePass(Box<dyn Backend>);

impl Backend for OnePass {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let (graph, mut outputs) = (&case.model.graph, self.0.run(case, settings, limit)?);
        for (feeds, results) in case.runs.iter().zip(&mut outputs) {
            let names = graph.inputs.iter().map(|input| &input.name);
            let leaves: Vec<_> = names.zip(feeds).chain(&graph.constants).collect();
            let leaf = |name: &String| leaves.iter().find(|it| it.0 == name).map(|it| it.1);
            for (output, result) in graph.outputs.iter().zip(results) {
                let node = graph.nodes.iter().find(|node| node.outputs[0] == output.name);
                let node =
                    node.filter(|it| it.op == Op::LayerNormalization && it.inputs.len() == 2);
                let is_plain =
                    |it: &&Node| it.int("axis").is_none() && result.dtype() == DType::F32;
                let Some(node) = node.filter(is_plain) else { continue };
                let Some(x) = leaf(&node.inputs[0]) else { continue };
                *result = rescaled(x, result, node.float("epsilon").unwrap_or(1e-5));
            }
        }
        Ok(outputs)
    }
}

/// `y`, had the variance of each row of `x` been `E[x²] - E[x]²` in `f32`.
fn rescaled(x: &Tensor, y: &Tensor, epsilon: f32) -> Tensor {
    let (length, values) = (x.shape()[x.shape().len() - 1], codec::values(x).collect::<Vec<_>>());
    let factor = |row: &[f64]| {
        let mean =
            |f: &dyn Fn(f32) -> f32| row.iter().map(|&x| f(x as f32)).sum::<f32>() / length as f32;
        let (rough, centre) =
            (mean(&|x| x * x) - mean(&|x| x).powi(2), row.iter().sum::<f64>() / length as f64);
        let exact = row.iter().map(|x| (x - centre).powi(2)).sum::<f64>() / length as f64;
        ((exact + f64::from(epsilon)) / f64::from(rough + epsilon)).sqrt()
    };
    let factors: Vec<f64> = values.chunks(length).map(factor).collect();
    let scaled = codec::values(y).enumerate().map(|(at, y)| y * factors[at / length]);
    codec::tensor(y.dtype(), y.shape(), scaled).unwrap()
}

#[test]
fn a_variance_that_cancels_is_a_finding_of_low_rank_until_it_is_declared() {
    let mut campaign = campaign(&["normalize/LayerNormalization"], 150);
    let run = |it: &Campaign| it.run(&|_| Ok(Box::new(OnePass(planted(SOUND))))).unwrap();
    let report = run(&campaign);
    assert_eq!(names(&report), ["wrong-one-pass-variance"]);
    assert_eq!(
        (report.findings[0].rank, report.findings[0].breaks),
        (Rank::Imprecise, Standard::Profile)
    );
    assert_eq!(names(&check(&campaign, SOUND)), [""; 0]);
    campaign.terms.profile = vec![Liberty::OnePassVariance.declaration()];
    assert_eq!(names(&run(&campaign)), [""; 0]);
}

#[test]
fn the_passes_at_fault_are_named() {
    /// Its fault needs "fold" to go first, and either of the two fusions.
    const FAULT: Fault = |model, settings| {
        let is_on = |pass| !settings.get(Knob::DISABLE).is_some_and(|all| all.contains(pass));
        let is_optimised = !settings.contains_key(Knob::OPTIMISATION);
        let is_faulty = is_optimised && is_on("fold") && (is_on("fuse") || is_on("again"));
        if is_faulty { floor_rounds(model, settings) } else { Ok(()) }
    };
    let passes = ["first", "fold", "second", "fuse", "third", "again", "last"];
    let description = planted(FAULT).description().clone().with_passes(passes);
    let launch = |_: &Limit| Ok(Box::new(Planted(FAULT, description.clone())) as Box<dyn Backend>);
    let report = campaign(&["*/Floor"], 10).run(&launch).unwrap();
    assert_eq!(report.findings[0].passes, ["fuse", "again"]);
    assert!(report.findings[0].to_string().contains("goes away with disable=fuse,again"));
}

#[test]
fn one_pass_has_one_finding_whichever_op_moves_the_data() {
    /// Its pass loses a Neg that follows a move.
    const FAULT: Fault = |model, settings| {
        let is_on =
            !settings.contains_key(Knob::DISABLE) && !settings.contains_key(Knob::OPTIMISATION);
        let nodes = &mut model.graph.nodes;
        let moves =
            nodes.iter().filter(|it| matches!(it.op, Op::Transpose | Op::Reshape | Op::Slice));
        let moved: BTreeSet<_> = moves.map(|it| it.outputs[0].clone()).collect();
        let is_lost = |it: &&mut Node| is_on && it.op == Op::Neg && moved.contains(&it.inputs[0]);
        nodes.iter_mut().filter(is_lost).for_each(|node| node.op = Op::Identity);
        Ok(())
    };
    let count = |passes: &[&str]| {
        let description = planted(FAULT).description().clone().with_passes(passes.iter().copied());
        let launch =
            |_: &Limit| Ok(Box::new(Planted(FAULT, description.clone())) as Box<dyn Backend>);
        Campaign { jobs: 1, ..campaign(&["graph/moves"], 60) }.run(&launch).unwrap().findings.len()
    };
    assert!(count(&[]) >= 3);
    assert_eq!(count(&["push"]), 1);
}

#[test]
fn types_and_opsets_that_are_left_out_are_not_sent() {
    static SENT: Mutex<BTreeSet<(u32, String)>> = Mutex::new(BTreeSet::new());
    let notes: Fault = |model, _| {
        // The first model, which shows a backend's pace, is an Add.
        let is_case = nodes_of(model, Op::Add).count() == 0;
        let values = model.graph.outputs.iter().chain(&model.graph.inputs);
        let dtypes = values.filter(|_| is_case).flat_map(|it| it.dtype);
        SENT.lock().unwrap().extend(dtypes.map(|dtype| (model.opset, dtype.to_string())));
        Ok(())
    };
    let scope = Scope { opsets: Some(12..=13), skipped_types: vec![DType::F16, DType::Bool] };
    let report =
        check(&Campaign { scope, ..campaign(&["cast/Cast", "*/Abs", "*/Less"], 30) }, notes);
    let (opsets, dtypes): (BTreeSet<_>, BTreeSet<_>) = SENT.lock().unwrap().iter().cloned().unzip();
    assert_eq!(opsets, [12, 13].into());
    assert!(
        dtypes.contains("f64") && !dtypes.contains("f16") && !dtypes.contains("bool"),
        "{dtypes:?}"
    );
    assert_eq!((report.total.passed(), report.properties["logic/Less"].skipped), (60, 30));
    assert_eq!(report.left_out, ["opsets outside 12-13", "f16", "bool"]);
}

#[test]
fn an_op_whose_cases_are_mostly_vacuous_is_not_coloured_as_passed() {
    let mut report = check(&campaign(&["*/Not"], 3), SOUND);
    let square = |report: &Report, class| {
        page(std::slice::from_ref(report))
            .contains(&format!(r#"class="{class}" title="planted: Not"#))
    };
    assert!(square(&report, "passed"));
    report.grid.get_mut("Not").unwrap().get_mut("bool").unwrap().vacuous = 9;
    assert!(square(&report, "vacuous") && !square(&report, "passed"));
}
