//! The engine, on trial under options that the fuzzer chooses.

use std::cell::RefCell;

use tensorproof_ir::{Result, invalid};

use crate::backend::{Kind, Limit, Settings, Spec};
use crate::{Judge, Source, Trial, Verdict, text};

thread_local! {
    static JUDGE: RefCell<Judge> =
        Judge::new(Spec::Engine.start(&Limit::default()).expect("the engine is built in")).into();
}

pub(super) fn with_judge<T>(work: impl FnOnce(&mut Judge) -> T) -> T {
    JUDGE.with_borrow_mut(work)
}

/// A value for each of the engine's options, mostly the default.
pub(super) fn settings(source: &Source) -> Settings {
    with_judge(|judge| {
        let varied =
            judge.backend.description().knobs.iter().filter(|knob| source.chance(knob.varied));
        varied
            .fold(Settings::new(), |settings, knob| knob.set(&settings, &source.pick(&knob.values)))
    })
}

/// Fails if the trial's law is broken. Lacking something is no fault, if the engine says so.
pub(super) fn uphold(trial: &Trial) -> Result<()> {
    match with_judge(|judge| judge.verdict(trial)) {
        Verdict::Failed(failure) if failure.kind != Kind::Unsupported => {
            Err(invalid!("{failure}\nunder {:?}\n{}", trial.settings, text::case(&trial.case))
                .into())
        }
        _ => Ok(()),
    }
}
