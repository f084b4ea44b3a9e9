//! Lists of known failures that were written from an earlier run.

use tempfile::TempDir;
use tensorproof_conformance::report::Expectations;
use tensorproof_ir::{DType, Tensor};
use tensorproof_reference::codec;

use super::*;

/// A [`Planted`] backend whose Relu flushes tiny results to zero.
struct Flushing(Box<dyn Backend>);

impl Backend for Flushing {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let flush = |tensor: &mut Tensor| {
            let values = codec::values(tensor).map(|x| if x.abs() < 1e-30 { 0.0 * x } else { x });
            *tensor = codec::tensor(tensor.dtype(), tensor.shape(), values).unwrap();
        };
        let mut outputs = self.0.run(case, settings, limit)?;
        if case.model.graph.nodes.iter().any(|node| node.op == Op::Relu) {
            outputs.iter_mut().flatten().filter(|it| it.dtype() == DType::F32).for_each(flush);
        }
        Ok(outputs)
    }
}

fn flushing(fault: Fault) -> Box<dyn Backend> {
    Box::new(Flushing(planted(fault)))
}

const SOUND: Fault = |_, _| Ok(());

/// Checks Relu with the list in `folder`, and adds the new findings to it.
fn check_listed(
    folder: &TempDir,
    seed: u64,
    backend: impl Fn() -> Box<dyn Backend> + Sync,
) -> Report {
    let path = folder.path().join("known.txt");
    let list = Expectations::read_or_empty(&path).unwrap();
    let known = list.cases(folder.path()).unwrap();
    let campaign = Campaign { known, seed, ..campaign(&["activation/Relu"], 60) };
    let mut report = campaign.run(&|_| Ok(backend())).unwrap();
    list.apply(&mut report);
    list.extend(&report, folder.path()).unwrap();
    report
}

fn new_names(report: &Report) -> Vec<&str> {
    report.new_findings().map(|finding| finding.name.as_str()).collect()
}

#[test]
fn a_known_corner_keeps_its_name_and_excuses_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let first = check_listed(&folder, 0, || flushing(SOUND));
    assert_eq!(new_names(&first), ["wrong-relu-tiny-flushed"]);
    for seed in 1..4 {
        let again = check_listed(&folder, seed, || flushing(SOUND));
        assert_eq!((names(&again), new_names(&again)), (names(&first), vec![]));
        assert!(again.now_passing.is_empty());
    }
    let computes_abs: Fault = |model, _| {
        nodes_of(model, Op::Relu).for_each(|node| node.op = Op::Abs);
        Ok(())
    };
    let regressed = check_listed(&folder, 0, || flushing(computes_abs));
    assert!(new_names(&regressed).contains(&"wrong-relu"), "{:?}", names(&regressed));
}

#[test]
fn only_a_stored_case_that_passes_now_passes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("known.txt"), "wrong-relu-rare  never stored").unwrap();
    check_listed(&folder, 0, || flushing(SOUND));
    let lacks_relu: Fault = |_, _| Err(Failure::new(Kind::Unsupported, "no Relu"));
    assert!(check_listed(&folder, 0, || planted(lacks_relu)).now_passing.is_empty());
    assert_eq!(
        check_listed(&folder, 0, || planted(SOUND)).now_passing,
        ["wrong-relu-tiny-flushed"]
    );
}

#[test]
fn one_message_from_unrelated_ops_is_two_findings() {
    let report = check(&campaign(&["*/Floor", "*/Ceil"], 5), |model, _| {
        match model.graph.nodes.iter().any(|node| matches!(node.op, Op::Floor | Op::Ceil)) {
            true => Err(Failure::new(Kind::Crashed, "the index is out of range")),
            false => Ok(()),
        }
    });
    assert_eq!(names(&report), ["crashed-ceil", "crashed-floor"]);
}
