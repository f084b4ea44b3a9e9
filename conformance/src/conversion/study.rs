//! The course of a comparison, from matched regions to a report.

use std::time::{Duration, Instant};

use itertools::{Either, Itertools};
use tensorproof_ir::{Result, Tensor};

use super::SOUND;
use super::effects::within;
use super::noise::{self, Snr};
use super::proof::{Outcome, Proof};
use super::region::{Change, Pairing};
use super::remedy::Search;
use super::report::{Comparison, Damage, Measured, Output, Remedy, Verdict};
use super::step::{Runtime, Source};
use super::witness::Witness;
use crate::backend::{self, Limit};
use crate::case::cut::Values;
use crate::report::{Reason, Unchecked};

/// The most proofs that are shrunk to findings.
const FINDINGS: usize = 3;

/// An error whose effect alone is this many decibels worse than all errors together has been undone.
const UNDONE: f64 = 40.0;

/// An error whose effect is this many decibels below that of all together is no cause.
const MINOR: f64 = 20.0;

pub(super) struct Study<'a> {
    pairing: Pairing<'a>,
    runtime: String,
    min_snr: Snr,
    outputs: Vec<Output>,
    /// The worst error in the outputs when each node is rounded, whatever a backend makes of them.
    stepwise: Snr,
    nodes: Vec<Measured>,
    proofs: Vec<(usize, Proof)>,
    remedy: Option<Remedy>,
    notes: Vec<String>,
    unchecked: Vec<Unchecked>,
}

impl<'a> Study<'a> {
    /// Measures the outputs and each region, on `runtime` if there is one.
    pub(super) fn new(
        mut pairing: Pairing<'a>,
        runtime: Option<&Runtime>,
        min_snr: Snr,
    ) -> Result<Self> {
        let Pairing { before, after, .. } = pairing;
        let observed = runtime.map(|runtime| observe(&mut pairing, runtime)).transpose()?;
        let [whole, exposed] = observed.as_ref().map_or([&after.values; 2], |it| it.each_ref());
        let outputs =
            before.outputs.iter().map(|name| output(name, &before.values[name], whole.get(name)));
        let outputs = outputs.sorted_by(|a, b| a.snr.0.total_cmp(&b.snr.0)).collect();
        let name = |runtime: &Runtime| {
            let judge = runtime.judge.lock().expect("a backend does not panic");
            format!("{} {}", judge.backend.description().name, judge.backend.description().version)
        };
        let (proofs, remedy, notes, unchecked) = Default::default();
        Ok(Study {
            runtime: runtime.map_or("the engine, rounding at every node".into(), name),
            stepwise: pairing.output_snr(|name| after.values.get(name)),
            nodes: pairing.measure(exposed),
            pairing,
            min_snr,
            outputs,
            proofs,
            remedy,
            notes,
            unchecked,
        })
    }

    fn snr(&self) -> Snr {
        self.outputs[0].snr
    }

    pub(super) fn run(&mut self, time: Duration) {
        let after = |time| Limit { deadline: Some(Instant::now() + time), ..Limit::default() };
        self.prove(&after(time / 4));
        if self.snr().min(self.stepwise) < SOUND.max(self.min_snr) {
            let (halfway, end) = (after(time / 2), after(time));
            let suspects = self.rank(&halfway);
            // No precision mends another function.
            if self.proofs.is_empty() {
                let search = Search::new(&self.pairing);
                self.remedy = search.run(&suspects, [self.stepwise, self.min_snr], &end);
            }
            if end.has_expired() && self.remedy.is_some() {
                self.notes.push(
                    "Time ran out, so a shorter list may do. Give it more with --time.".into(),
                );
            }
        }
    }

    /// Looks for regions whose function has changed. Only once there is a proof does `limit` apply.
    fn prove(&mut self, limit: &Limit) {
        let Study { pairing, nodes, .. } = self;
        let is_suspect = |&number: &usize| {
            let region = &pairing.regions[number];
            region.change == Change::Rewritten
                || pairing.differs(region)
                    && nodes[number].own.is_some()
                    && pairing.diagnose(region, Snr::LOST).0 == Damage::DifferentFunction
        };
        let own = |number: &usize| nodes[*number].own.unwrap_or(Snr::EXACT).0;
        let suspects =
            (0..nodes.len()).filter(is_suspect).sorted_by(|a, b| own(a).total_cmp(&own(b)));
        for (done, number) in suspects.enumerate() {
            if backend::is_interrupted() || !self.proofs.is_empty() && limit.has_expired() {
                let note = format!(
                    "The search for proofs ended after {done} regions. Give it more with --time."
                );
                return self.notes.push(note);
            }
            let (region, node) = (&pairing.regions[number], &mut nodes[number]);
            let outcome = pairing.prove(region);
            if matches!(outcome, Outcome::Alike) {
                continue;
            }
            let effect = *node.effect.insert(pairing.effect(region));
            match outcome {
                _ if effect.0 + UNDONE < self.stepwise.0 => node.effect = None,
                Outcome::Proved(proof) => self.proofs.push((number, *proof)),
                Outcome::Undecided(reason) => {
                    let message = format!("its results differ from BEFORE's, but {reason}");
                    leave(
                        &mut self.unchecked,
                        Unchecked::for_op(Reason::Vacuous, &node.op, message),
                        &node.node,
                    );
                }
                Outcome::Alike => {}
            }
        }
    }

    /// Measures effects, the likeliest first. Gives the regions that err, the worst first.
    fn rank(&mut self, limit: &Limit) -> Vec<usize> {
        let Study { pairing, nodes, .. } = self;
        let enough = SOUND.max(self.min_snr);
        let guess =
            |number: usize| Some((number, pairing.likely_effect(&pairing.regions[number])?));
        let guesses = (0..nodes.len()).filter(|&it| nodes[it].own.is_some()).filter_map(guess);
        let guesses = guesses.sorted_by(|a, b| a.1.0.total_cmp(&b.1.0));
        let (mild, mut suspects): (Vec<_>, Vec<_>) = guesses.partition_map(|(number, guess)| {
            if guess >= enough { Either::Left(number) } else { Either::Right(number) }
        });
        // Mild errors are many, and need no look if all together do no harm.
        let is_kept = (0..nodes.len()).map(|it| nodes[it].own.is_none() || suspects.contains(&it));
        if pairing.run_mixed(&is_kept.collect_vec()) < enough {
            suspects.extend(mild);
        }
        let effects = within(limit, &suspects, |number| pairing.effect(&pairing.regions[number]));
        if effects.len() < suspects.len() {
            let (some, all) = (effects.len(), suspects.len());
            let note = format!("Effects were measured for the likeliest {some} of {all} nodes.");
            self.notes.push(format!("{note} Give it more with --time."));
        }
        effects.into_iter().for_each(|(number, effect)| nodes[number].effect = Some(effect));
        let effect = |number: &usize| nodes[*number].effect.unwrap_or(enough).0;
        suspects.into_iter().sorted_by(|a, b| effect(a).total_cmp(&effect(b))).collect()
    }

    pub(super) fn conclude(mut self, [before, after]: [String; 2]) -> Comparison {
        self.remark();
        let snr = self.snr();
        let Study { pairing, nodes, min_snr, mut proofs, .. } = self;
        let proved = proofs.iter().map(|it| it.0).collect_vec();
        let minor = Snr(self.stepwise.max(min_snr).0 + MINOR);
        let causes = pairing.causes(&nodes, &proved, minor.min(SOUND.max(min_snr)));
        let effect = |number: usize| nodes[number].effect.unwrap_or(Snr::EXACT).0;
        proofs.sort_by(|a, b| effect(a.0).total_cmp(&effect(b.0)));
        let witness = |((number, proof), ordinal): ((usize, Proof), usize)| {
            Witness::new(proof, pairing.principal(&pairing.regions[number]), ordinal)
        };
        let proofs = proofs.into_iter().unique_by(|it| &nodes[it.0].node);
        let findings = proofs.zip(1..=FINDINGS).map(witness).collect_vec();
        for cause in
            causes.iter().filter(|it| it.kind == Damage::DifferentFunction && !it.is_proved)
        {
            let message = "its results differ from BEFORE's by more than rounding explains";
            let part = Unchecked::for_op(
                Reason::Vacuous,
                &cause.at.op,
                format!("{message}, but not provably"),
            );
            leave(&mut self.unchecked, part, &cause.at.node);
        }
        let verdict = match () {
            _ if snr < min_snr || !findings.is_empty() => Verdict::Damaged,
            _ if !self.unchecked.is_empty() => Verdict::Incomplete,
            _ => Verdict::Passed,
        };
        let Study { runtime, outputs, remedy, notes, unchecked, .. } = self;
        Comparison {
            before,
            after,
            runtime,
            verdict,
            min_snr,
            snr,
            outputs,
            causes,
            remedy,
            findings,
            notes,
            unchecked,
            nodes,
            seconds: 0.0,
        }
    }

    /// Says what limits the answer.
    fn remark(&mut self) {
        let Pairing { before, after, .. } = self.pairing;
        self.notes.extend(
            after.failure.iter().map(|error| format!("On its own values AFTER fails: {error}.")),
        );
        let (actual, stepwise) = (self.snr(), self.stepwise);
        if actual.min(stepwise) < SOUND && (actual.0 - stepwise.0).abs() > 6.0 {
            let meaning = match actual > stepwise {
                true => "The backend hides damage that another may show",
                false => "The backend adds errors of its own, which `diff` can find",
            };
            self.notes.push(format!("{meaning}: as it is written, AFTER gives {stepwise}."));
        }
        if after.unreached > 0 {
            self.notes.push(format!(
                "These inputs do not reach {} nodes in other branches.",
                after.unreached
            ));
        }
        for step in after.steps.iter().filter(|step| step.is_unrounded()) {
            let message =
                "its body is too large to be rounded at every node, which may hide an overflow";
            let part = Unchecked::for_op(Reason::Skipped, &step.node().op_name(), message);
            leave(&mut self.unchecked, part, step.node().label());
        }
        for name in before.outputs.iter().filter(|name| is_all_nan(&before.values[*name])) {
            let message = "on these inputs BEFORE gives nothing but NaN";
            leave(&mut self.unchecked, Unchecked::for_op(Reason::Vacuous, "output", message), name);
        }
        if backend::is_interrupted() {
            self.unchecked
                .push(Unchecked::new(Reason::Interrupted, "a signal ended the run early"));
        }
    }
}

/// Adds `node` to the `part` that was not checked, which joins any of the same name.
fn leave(unchecked: &mut Vec<Unchecked>, part: Unchecked, node: &str) {
    match unchecked.iter_mut().find(|known| known.name == part.name) {
        Some(known) => _ = known.properties.insert(node.into()),
        None => unchecked.push(part.of(node)),
    }
}

fn is_all_nan(tensor: &Tensor) -> bool {
    tensor.count() > 0 && tensorproof_reference::codec::values(tensor).all(f64::is_nan)
}

/// Has `runtime` run each region for its own error. Gives AFTER's outputs when it runs whole, and its
/// matched values when they are exposed.
fn observe(pairing: &mut Pairing, runtime: &Runtime) -> Result<[Values; 2]> {
    let Pairing { after, regions, matching, .. } = pairing;
    let all = after.steps.iter().positions(|step| step.source != Source::Constants).collect_vec();
    let outputs = after.outputs.iter().map(String::as_str).collect_vec();
    let mut whole = after.run_on(runtime, (&all, &outputs), &after.values)?;
    for name in outputs {
        // An output may be an input or a constant.
        if let Some(value) = after.values.get(name) {
            whole.entry(name.into()).or_insert(value.clone());
        }
    }
    let matched = regions.iter().flat_map(|region| &region.results).map(|it| it.0).collect_vec();
    let exposed = after.run_on(runtime, (&all, &matched), &after.values)?;
    // What has not changed is judged by `diff`. A region that a runtime takes only as part of a
    // larger one keeps the engine's result.
    for region in
        regions.iter().filter(|it| matches!(it.change, Change::Narrowed(_) | Change::Quantised))
    {
        let results = region.results.iter().map(|it| it.0).collect_vec();
        let own = after.run_on(runtime, (&region.steps, &results), &matching.values);
        matching.own.extend(own.unwrap_or_default());
    }
    Ok([whole, exposed])
}

fn output(name: &str, expected: &Tensor, actual: Option<&Tensor>) -> Output {
    let remark = |actual: &Tensor| {
        let [old, new] = [expected, actual].map(noise::numbers);
        let broken = old.iter().zip(&new).filter(|(x, y)| x.is_finite() && !y.is_finite()).count();
        let is_zero = |all: &[f64]| all.iter().all(|&x| x == 0.0);
        match () {
            _ if expected.shape() != actual.shape() => {
                Some(format!("{} in BEFORE and {} in AFTER", expected.ty(), actual.ty()))
            }
            _ if broken > 0 => {
                Some(format!("{broken} of {} values are NaN or infinite", new.len()))
            }
            _ => (is_zero(&new) && !is_zero(&old)).then(|| "all zeros".into()),
        }
    };
    let snr = actual.map_or(Snr::LOST, |actual| noise::output_snr(expected, actual));
    Output { name: name.into(), snr, remark: actual.map_or(Some("not computed".into()), remark) }
}
