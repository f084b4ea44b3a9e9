//! The course of a comparison, from matched regions to a report.

use std::time::{Duration, Instant};

use itertools::{Either, Itertools};
use tensorproof_ir::{DType, Result, Tensor};

use super::effects::within;
use super::noise::Snr;
use super::observed::{observe, output};
use super::proof::{Outcome, Proof};
use super::region::{Change, Pairing};
use super::{SOUND, remedy};

use super::report::{Cause, Comparison, Damage, Measured, Output, Remedy, Verdict};
use super::step::Runtime;
use super::witness::Witness;
use crate::backend::{self, Limit};

use crate::report::{Reason, Unchecked};

/// The most proofs that are shrunk to findings.
const FINDINGS: usize = 3;

/// By how many decibels an effect must be worse than all errors together, to have been undone.
const UNDONE: f64 = 10.0;

/// An error whose effect is this many decibels below that of all together is no cause.
const MINOR: f64 = 20.0;

/// The decibels by which a backend must part from the model as written to be remarked on.
const DISAGREEMENT: f64 = 6.0;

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
        let outputs = outputs.sorted_by_key(|output| output.snr).collect();
        let (proofs, remedy, notes, unchecked) = Default::default();
        Ok(Study {
            runtime: runtime.map_or("the engine, rounding at every node".into(), Runtime::name),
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

    /// The error that there is to explain.
    fn overall(&self) -> Snr {
        self.snr().min(self.stepwise)
    }

    pub(super) fn run(&mut self, time: Duration) {
        let after = |time| Limit { deadline: Some(Instant::now() + time), ..Limit::default() };
        self.prove(&after(time / 4));
        if self.overall() < SOUND.max(self.min_snr) {
            let (halfway, end) = (after(time / 2), after(time));
            let suspects = self.rank(&halfway);
            // No precision mends another function.
            if self.proofs.is_empty() {
                let ratios = [self.stepwise, self.min_snr];
                self.remedy = remedy::find(&self.pairing, &suspects, ratios, end);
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
        let overall = self.overall();
        let Study { pairing, nodes, .. } = self;
        let is_suspect = |&number: &usize| {
            let region = &pairing.regions[number];
            region.change == Change::Rewritten
                || pairing.differs(region)
                    && nodes[number].own.is_some()
                    && pairing.diagnose(region, Snr::LOST).0 == Damage::DifferentFunction
        };
        let own = |number: &usize| nodes[*number].own.unwrap_or(Snr::EXACT);
        let suspects = (0..nodes.len()).filter(is_suspect).sorted_by_key(own);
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
                _ if is_undone(effect, overall) => node.effect = None,
                Outcome::Proved(proof) => self.proofs.push((number, *proof)),
                Outcome::Undecided(reason) => leave_unproved(&mut self.unchecked, node, &reason),
                Outcome::Alike => {}
            }
        }
    }

    /// Measures effects, the likeliest first. Gives the regions that err, the worst first.
    fn rank(&mut self, limit: &Limit) -> Vec<usize> {
        let overall = self.overall();
        let Study { pairing, nodes, .. } = self;
        let enough = SOUND.max(self.min_snr);
        let guess =
            |number: usize| Some((number, pairing.likely_effect(&pairing.regions[number])?));
        let guesses = (0..nodes.len()).filter(|&it| nodes[it].own.is_some()).filter_map(guess);
        let guesses = guesses.sorted_by_key(|it| it.1);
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
        for (number, effect) in effects {
            nodes[number].effect = Some(effect).filter(|&it| !is_undone(it, overall));
        }
        let effect = |number: &usize| nodes[*number].effect.unwrap_or(enough);
        suspects.into_iter().sorted_by_key(effect).collect()
    }

    pub(super) fn conclude(mut self, [before, after]: [String; 2]) -> Comparison {
        self.remark();
        let snr = self.snr();
        let Study { pairing, nodes, min_snr, mut proofs, .. } = self;
        let proved = proofs.iter().map(|it| it.0).collect_vec();
        let minor = self.stepwise.max(min_snr) + MINOR;
        let causes = pairing.causes(&nodes, &proved, minor.min(SOUND.max(min_snr)));
        proofs.sort_by_key(|it| nodes[it.0].effect);
        let witness = |((number, proof), ordinal): ((usize, Proof), usize)| {
            Witness::new(proof, pairing.principal(&pairing.regions[number]), ordinal)
        };
        let proofs = proofs.into_iter().unique_by(|it| &nodes[it.0].node);
        let findings = proofs.zip(1..=FINDINGS).map(witness).collect_vec();
        let is_unproved = |it: &&Cause| it.kind == Damage::DifferentFunction && !it.is_proved;
        for cause in causes.iter().filter(is_unproved) {
            leave_unproved(&mut self.unchecked, &cause.at, "its types have changed too");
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
        if actual.min(stepwise) < SOUND && (actual.0 - stepwise.0).abs() > DISAGREEMENT {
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

/// Whether another change must make up for the one with this `effect`, as when a scale has moved
/// between two weights. Among ruined outputs, or at the level of rounding, ratios differ by chance.
fn is_undone(effect: Snr, overall: Snr) -> bool {
    effect.max(Snr::ZERO) + UNDONE < overall && effect + UNDONE < Snr::clean(DType::F32)
}

/// Adds `node` to the `part` that was not checked, which joins any of the same name.
fn leave(unchecked: &mut Vec<Unchecked>, part: Unchecked, node: &str) {
    match unchecked.iter_mut().find(|known| known.name == part.name) {
        Some(known) => _ = known.properties.insert(node.into()),
        None => unchecked.push(part.of(node)),
    }
}

fn leave_unproved(unchecked: &mut Vec<Unchecked>, node: &Measured, reason: &str) {
    let message = format!("it seems to compute another function, but there is no proof: {reason}");
    leave(unchecked, Unchecked::for_op(Reason::Vacuous, &node.op, message), &node.node);
}

fn is_all_nan(tensor: &Tensor) -> bool {
    tensor.count() > 0 && tensorproof_reference::codec::values(tensor).all(f64::is_nan)
}
