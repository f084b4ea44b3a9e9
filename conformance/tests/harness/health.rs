//! Backends that decay, are slow, or take only some opsets.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tensorproof_conformance::report::Reason;

use super::*;

/// A sound backend behind a gate, which sees each request and how many came since the last start.
struct Gated<F> {
    inner: Box<dyn Backend>,
    gate: F,
    requests: usize,
}

impl<F: Fn(&Case, &Limit, usize) -> Result<(), Failure> + Send> Backend for Gated<F> {
    fn description(&self) -> &Description {
        self.inner.description()
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        self.requests += 1;
        (self.gate)(case, limit, self.requests)?;
        self.inner.run(case, settings, limit)
    }

    fn restart(&mut self) {
        self.requests = 0;
    }
}

type Gate = fn(&Case, &Limit, usize) -> Result<(), Failure>;

fn check_gated(campaign: &Campaign, gate: Gate) -> Report {
    campaign
        .run(&|_| Ok(Box::new(Gated { inner: planted(|_, _| Ok(())), gate, requests: 0 })))
        .unwrap()
}

fn reasons(report: &Report) -> Vec<Reason> {
    report.left_unchecked().map(|part| part.reason).collect()
}

#[test]
fn a_restart_cures_a_leak_and_no_case_is_lost() {
    let leaks: Gate =
        |_, _, requests| if requests > 9 { Err(refusal("no memory")) } else { Ok(()) };
    let leaks_in_one_op: Gate = |case, _, requests| match case.model.graph.nodes[0].op {
        Op::Abs if requests > 9 => Err(refusal("the kernel cache is full")),
        _ => Ok(()),
    };
    for gate in [leaks, leaks_in_one_op] {
        let report = check_gated(&campaign(&["*/Abs", "*/Neg"], 20), gate);
        assert_eq!((report.total.passed(), reasons(&report)), (40, vec![]));
        assert!(report.restarts > 1);
    }
}

#[test]
fn a_backend_that_a_restart_does_not_cure_leaves_the_run_incomplete() {
    static MODELS: AtomicUsize = AtomicUsize::new(0);
    let report = check_gated(&campaign(&["*/Abs"], 1000), |_, _, _| {
        if MODELS.fetch_add(1, Relaxed) > 9 { Err(refusal("no space left")) } else { Ok(()) }
    });
    assert_eq!((reasons(&report), report.total.refused), (vec![Reason::BackendDown], 0));
    assert!(report.unchecked[0].message.contains("no space left") && report.total.cases < 20);
}

#[test]
fn opsets_are_probed_only_after_a_refusal() {
    let no_more_than_needed: Gate = |_, _, requests| {
        assert!(requests <= 21, "one model warms it up, and the rest are cases");
        Ok(())
    };
    assert_eq!(check_gated(&campaign(&["*/Abs"], 20), no_more_than_needed).total.passed(), 20);

    let mut strict = campaign(&["*/Abs", "*/Mish"], 20);
    strict.terms.strict = true;
    let report = check_gated(&strict, |case, _, _| match case.model.opset {
        11..=13 => Ok(()),
        _ => Err(refusal("bad version")),
    });
    let [abs, mish] = ["unary/Abs", "activation/Mish"].map(|name| report.properties[name]);
    assert_eq!((abs.passed(), mish.unsupported, names(&report)), (20, 20, vec![]));
}

#[test]
fn a_backend_slower_than_the_timeout_is_waited_for() {
    const COMPILING: Duration = Duration::from_millis(20);
    let impatient = Campaign { timeout: COMPILING / 10, ..campaign(&["*/Abs"], 5) };
    let report = check_gated(&impatient, |_, limit, _| {
        std::thread::sleep(COMPILING);
        if limit.timeout < COMPILING { Err(Failure::new(Kind::TimedOut, "slow")) } else { Ok(()) }
    });
    assert_eq!(report.total.passed(), 5);
}

#[test]
fn a_panic_in_judging_leaves_the_run_incomplete() {
    let report = check_gated(&campaign(&["*/Abs", "*/Neg"], 3), |case, _, _| {
        assert!(case.model.graph.nodes.iter().all(|node| node.op != Op::Neg));
        Ok(())
    });
    assert_eq!((reasons(&report), report.total.passed()), (vec![Reason::Defect], 3));
}
