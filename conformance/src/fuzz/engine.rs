//! The engine, on trial under options that the fuzzer chooses.

use std::cell::{Cell, RefCell};

use tensorproof_engine::{Options, Session, interruptible};
use tensorproof_ir::{Model, Result, TensorType, invalid};

use crate::backend::{Kind, Settings};
use crate::{Judge, Source, Trial, Verdict, text};

/// A case with a larger tensor is only planned, as the reference would take too long over it.
pub(super) const MOST_ELEMENTS: usize = 1 << 13;

thread_local! {
    static JUDGE: RefCell<Judge> =
        Judge::of_engine().into();
}

pub(super) fn with_judge<T>(work: impl FnOnce(&mut Judge) -> T) -> T {
    JUDGE.with_borrow_mut(work)
}

/// A value for each of the engine's options, mostly the default.
pub(super) fn settings(source: &Source) -> Settings {
    with_judge(|judge| judge.backend.description().random_settings(source))
}

/// Fails if the trial's law is broken. Lacking something is no fault, if the engine says so.
pub(super) fn uphold(trial: &Trial) -> Result<()> {
    uphold_unless(trial, Kind::Unsupported)
}

/// As [`uphold`], with one more kind of failure excused.
pub(super) fn uphold_unless(trial: &Trial, excused: Kind) -> Result<()> {
    match with_judge(|judge| judge.verdict(trial)) {
        Verdict::Failed(failure) if ![Kind::Unsupported, excused].contains(&failure.kind) => {
            let case = text::case(&trial.case);
            Err(invalid!("{failure}\nunder {:?}\n{case}", trial.settings).into())
        }
        _ => Ok(()),
    }
}

pub(super) fn session(model: Model) -> Result<Session> {
    Session::new(model, &Options { threads: 1, ..Options::default() })
}

/// Plans what is too large to run. Any answer will do, if it comes without a panic.
pub(super) fn plan(model: Model, inputs: &[TensorType]) {
    let _ = briefly(|| session(model)?.steps(inputs));
}

/// Does `work`, but stops a model's loops early, since they need not end.
pub(super) fn briefly<T>(work: impl FnOnce() -> T) -> T {
    const MOST_ITERATIONS: usize = 1 << 10;
    let count = Cell::new(0);
    interruptible(move || count.replace(count.get() + 1) >= MOST_ITERATIONS, work)
}
