//! The findings of a campaign so far, and the failures that have yet to be looked into.

use itertools::Itertools;
use tensorproof_reference::Profile;

use super::cause::{Cause, Conditions};
use super::{Exhibit, Finding, Origin};
use crate::backend::{Failure, Kind};
use crate::{Case, Trial};

/// A failure as it first happened.
pub(crate) struct Suspect {
    pub(super) origin: Origin,
    pub(super) trial: Trial,
    pub(super) failure: Failure,
    profile: Profile,
    cause: Cause,
    /// Nodes, then elements.
    size: (usize, usize),
}

impl Suspect {
    pub(crate) fn new(origin: Origin, trial: Trial, failure: Failure, profile: Profile) -> Suspect {
        let graph = &trial.case.model.graph;
        let tensors = trial.case.all_leaves();
        let size = (graph.nodes.len(), tensors.map(|(_, tensor)| tensor.count()).sum());
        Suspect { cause: Cause::of(&trial, &failure), origin, trial, failure, profile, size }
    }
}

struct Known {
    finding: Finding,
    /// Cases that met its conditions and passed.
    misses: u64,
    /// Further cases that were shrunk in the hope of a smaller one.
    retries: u32,
}

#[derive(Default)]
pub(crate) struct Casebook {
    known: Vec<Known>,
    suspects: Vec<Suspect>,
}

impl Casebook {
    /// The number of distinct findings.
    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    /// Queues a failure. Only each property's smallest few are kept.
    pub(crate) fn file(&mut self, suspect: Suspect) {
        let Some(suspect) = self.screen(suspect) else { return };
        let property = suspect.origin.property.clone();
        self.suspects.push(suspect);
        let rivals =
            self.suspects.iter().positions(|s| s.origin.property == property).collect_vec();
        if rivals.len() > 3 {
            let worst =
                rivals.into_iter().max_by_key(|&position| self.rank(&self.suspects[position]));
            let Suspect { cause, origin, .. } =
                self.suspects.swap_remove(worst.expect("there are four"));
            self.attribute(&cause, &origin);
        }
    }

    /// The failure that is likeliest to be new, and quickest to shrink.
    pub(crate) fn next_suspect(&mut self) -> Option<Suspect> {
        loop {
            let best = self.suspects.iter().map(|suspect| self.rank(suspect)).position_min()?;
            let suspect = self.suspects.swap_remove(best);
            if let Some(suspect) = self.screen(suspect) {
                return Some(suspect);
            }
        }
    }

    /// Counts a failure whose nodes have been isolated against the finding that explains it,
    /// unless there is none or that one could do with a smaller case.
    pub(super) fn settles(&mut self, cause: &Cause, origin: &Origin) -> bool {
        let Some(known) = self.known.iter_mut().find(|k| k.finding.cause.explains(cause)) else {
            return false;
        };
        if known.wants_retry() {
            known.retries += 1;
            return false;
        }
        self.attribute(cause, origin);
        true
    }

    pub(crate) fn record(&mut self, mut finding: Finding) {
        let (mut misses, mut retries) = (0, 0);
        for known in self.known.extract_if(.., {
            let cause = finding.cause.clone();
            move |known| is_same(&known.finding.cause, &cause)
        }) {
            (misses, retries) = (misses.max(known.misses), retries.max(known.retries));
            finding = unite(known.finding, finding);
        }
        self.known.push(Known { finding, misses, retries });
    }

    /// Notes that `case` passed, whatever conditions of known faults it meets.
    pub(crate) fn note_pass(&mut self, case: &Case) {
        if !self.known.is_empty() {
            let conditions = Conditions::of(case);
            let met =
                self.known.iter_mut().filter(|k| k.finding.cause.conditions.hold_in(&conditions));
            met.for_each(|known| known.misses += 1);
        }
    }

    /// From 0 to 1, how worthwhile `case` is given the chance that it only meets a known fault again.
    pub(crate) fn appeal(&self, case: &Case) -> f32 {
        if self.known.is_empty() {
            return 1.0;
        }
        let conditions = Conditions::of(case);
        let appeal = |Known { finding, misses, .. }: &Known| {
            let rate = finding.hits as f32 / (finding.hits + misses) as f32;
            if finding.is_costly() { (0.005 / rate).min(1.0) } else { (1.0 - rate).max(0.1) }
        };
        let met = self.known.iter().filter(|k| k.finding.cause.conditions.hold_in(&conditions));
        met.map(appeal).product()
    }

    /// The findings, by name. What there was no time to shrink is among them only if its ops are
    /// not already at fault, as it is most likely more of the same.
    pub(crate) fn close(self) -> Vec<Finding> {
        let known = self.known.into_iter().map(|known| known.finding);
        let (mut findings, rough): (Vec<_>, Vec<_>) = known.partition(|finding| finding.is_shrunk);
        // A timeout is not a finding until it has been confirmed.
        let suspects = self.suspects.into_iter().filter(|s| s.failure.kind != Kind::TimedOut);
        let suspects = suspects.sorted_by_key(|suspect| suspect.size).collect_vec();
        let is_new =
            |findings: &[Finding], cause: &Cause| !findings.iter().any(|f| f.cause.is_akin(cause));
        for finding in rough.into_iter().sorted_by_key(|finding| finding.nodes.len()) {
            if is_new(&findings, &finding.cause) {
                findings.push(finding);
            }
        }
        let most = findings.len() + 3;
        for Suspect { origin, trial, failure, profile, cause, .. } in suspects {
            if findings.len() < most && is_new(&findings, &cause) {
                findings.push(Finding::new(origin, Exhibit::new(trial, failure, profile)));
            }
        }
        merge(findings)
    }

    /// Gives a suspect back unless a known fault accounts for it. In a graph of several ops a
    /// known fault may be an innocent bystander, so it takes isolating the nodes to tell.
    fn screen(&mut self, suspect: Suspect) -> Option<Suspect> {
        let known = self.known.iter().find(|known| known.finding.cause.explains(&suspect.cause));
        let is_settled = known.is_some_and(|known| {
            let is_plain = suspect.cause.conditions.has_one_op()
                || known.finding.cause.has_same_mark(&suspect.cause);
            known.finding.is_costly() || (is_plain && !known.wants_retry())
        });
        if is_settled {
            self.attribute(&suspect.cause, &suspect.origin);
        }
        (!is_settled).then_some(suspect)
    }

    fn attribute(&mut self, cause: &Cause, origin: &Origin) {
        if let Some(known) = self.known.iter_mut().find(|k| k.finding.cause.explains(cause)) {
            known.finding.hits += 1;
            known.finding.properties.insert(origin.property.clone());
        }
    }

    /// The lowest is the most worth looking into.
    fn rank(&self, Suspect { cause, size, .. }: &Suspect) -> (bool, bool, (usize, usize)) {
        let any = |test: &dyn Fn(&Cause) -> bool| self.known.iter().any(|k| test(&k.finding.cause));
        (any(&|known| known.explains(cause)), any(&|known| known.is_akin(cause)), *size)
    }
}

impl Known {
    fn wants_retry(&self) -> bool {
        !self.finding.is_costly() && !self.finding.is_small() && self.retries < 3
    }
}

impl Finding {
    /// Whether each occurrence costs a restart of the backend.
    fn is_costly(&self) -> bool {
        matches!(self.kind, Kind::Crashed | Kind::TimedOut)
    }
}

/// Leaves one finding for each cause, in the order of their names.
pub(crate) fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut casebook = Casebook::default();
    findings.into_iter().for_each(|finding| casebook.record(finding));
    let merged = casebook.known.into_iter().map(|known| known.finding);
    merged.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
}

fn is_same(a: &Cause, b: &Cause) -> bool {
    a.explains(b) || b.explains(a) || a.name() == b.name()
}

/// Keeps the case with fewer conditions, or else the smaller.
fn unite(a: Finding, b: Finding) -> Finding {
    let rank = |finding: &Finding, other: &Finding| {
        let is_special = !finding.cause.conditions.hold_in(&other.cause.conditions);
        (is_special, !finding.is_shrunk, finding.nodes.len(), finding.largest_tensor)
    };
    let (mut kept, other) = if rank(&a, &b) <= rank(&b, &a) { (a, b) } else { (b, a) };
    kept.hits += other.hits;
    kept.properties.extend(other.properties);
    kept
}
