//! Lists of known failures that were written from an earlier run.

use tempfile::TempDir;
use tensorproof_conformance::report::Expectations;

use super::triage::{altering, flush};
use super::*;

fn flushing(fault: Fault) -> Box<dyn Backend> {
    altering(fault, flush)
}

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
    assert_eq!(new_names(&first), ["wrong-subnormals-flushed"]);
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
fn a_liberty_that_is_listed_by_one_op_keeps_that_name() {
    let folder = tempfile::tempdir().unwrap();
    let mut strict = campaign(&["activation/Relu"], 60);
    strict.terms.profile = vec![("flush_subnormals".into(), "false".into())];
    let report = strict.run(&|_| Ok(flushing(SOUND))).unwrap();
    Expectations::read_or_empty(&folder.path().join("known.txt"))
        .unwrap()
        .extend(&report, folder.path())
        .unwrap();
    let again = check_listed(&folder, 1, || flushing(SOUND));
    assert_eq!((names(&again), new_names(&again)), (vec!["wrong-relu-tiny-flushed"], vec![]));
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
        ["wrong-subnormals-flushed"]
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
