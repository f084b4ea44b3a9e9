//! The findings of a campaign so far, and the failures that have yet to be looked into.

use std::cell::LazyCell;

use itertools::Itertools;

use super::cause::{Cause, Conditions};
use super::{Exhibit, Finding, Origin};
use crate::Case;
use crate::backend::Kind;

/// The suspects of one property that may wait at once.
const WAITING: usize = 3;

/// The further cases of a known fault that are shrunk in the hope of a smaller one.
const RETRIES: u32 = 3;

/// The suspects that are reported unshrunk when time runs out.
const UNSHRUNK: usize = 3;

/// A failure as it first happened.
pub(crate) struct Suspect {
    pub(super) origin: Origin,
    pub(super) exhibit: Exhibit,
    cause: Cause,
    /// Nodes, then elements.
    size: (usize, usize),
}

struct Known {
    finding: Finding,
    /// Cases that met its conditions and passed.
    misses: u64,
    /// How many of its [`RETRIES`] it has had.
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

    /// Queues a failure. Only each property's most promising few are kept.
    pub(crate) fn file(&mut self, origin: Origin, exhibit: Exhibit) {
        let (case, property) = (&exhibit.trial.case, origin.property.clone());
        let elements = case.all_leaves().map(|(_, tensor)| tensor.count()).sum();
        let size = (case.model.graph.nodes.len(), elements);
        let cause = Cause::of(&exhibit.trial, &exhibit.failure);
        let Some(suspect) = self.screen(Suspect { origin, exhibit, cause, size }) else { return };
        self.suspects.push(suspect);
        let rivals = self.suspects.iter().positions(|s| s.origin.property == property);
        let rivals = rivals.sorted_by_key(|&position| self.rank(&self.suspects[position]));
        if let Some(worst) = rivals.skip(WAITING).last() {
            let Suspect { cause, origin, .. } = self.suspects.swap_remove(worst);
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
        let Some(known) = self.explanation(cause) else { return false };
        if known.wants_retry() {
            known.retries += 1;
            return false;
        }
        self.attribute(cause, origin);
        true
    }

    /// Enters a finding, united with any that have the same cause.
    pub(crate) fn record(&mut self, mut finding: Finding) {
        let (cause, mut misses, mut retries) = (finding.cause.clone(), 0, 0);
        for known in self.known.extract_if(.., |known| is_same(&known.finding.cause, &cause)) {
            (misses, retries) = (misses.max(known.misses), retries.max(known.retries));
            finding = unite(known.finding, finding);
        }
        self.known.push(Known { finding, misses, retries });
    }

    /// Notes that `case` passed, whatever conditions of known faults it meets.
    pub(crate) fn note_pass(&mut self, case: &Case) {
        self.met_by(case).for_each(|known| known.misses += 1);
    }

    /// From 0 to 1, how worthwhile `case` is, given that it may only meet a known fault again.
    pub(crate) fn appeal(&mut self, case: &Case) -> f32 {
        self.met_by(case).map(|known| known.appeal()).product()
    }

    /// The known faults whose conditions `case` meets.
    fn met_by(&mut self, case: &Case) -> impl Iterator<Item = &mut Known> {
        let conditions = LazyCell::new(|| Conditions::of(case));
        self.known.iter_mut().filter(move |it| it.finding.cause.conditions.hold_in(&conditions))
    }

    fn explanation(&mut self, cause: &Cause) -> Option<&mut Known> {
        self.known.iter_mut().find(|known| known.finding.cause.explains(cause))
    }

    /// The findings, by name. What there was no time to shrink is among them only if its ops are
    /// not already at fault, as it is most likely more of the same.
    pub(crate) fn close(self) -> Vec<Finding> {
        let known = self.known.into_iter().map(|known| known.finding);
        let (mut findings, rough): (Vec<_>, Vec<_>) = known.partition(|finding| finding.is_shrunk);
        // A timeout is not a finding until it has been confirmed.
        let suspects =
            self.suspects.into_iter().filter(|s| s.exhibit.failure.kind != Kind::TimedOut);
        let suspects = suspects.sorted_by_key(|suspect| suspect.size).collect_vec();
        let is_new =
            |findings: &[Finding], cause: &Cause| !findings.iter().any(|f| f.cause.is_akin(cause));
        for finding in rough.into_iter().sorted_by_key(|finding| finding.nodes.len()) {
            if is_new(&findings, &finding.cause) {
                findings.push(finding);
            }
        }
        let most = findings.len() + UNSHRUNK;
        for Suspect { origin, exhibit, cause, .. } in suspects {
            if findings.len() < most && is_new(&findings, &cause) {
                findings.push(Finding::new(origin, exhibit));
            }
        }
        merge(findings)
    }

    /// Gives a suspect back unless a known fault accounts for it. In a graph of several ops a
    /// known fault may be an innocent bystander, so it takes isolating the nodes to tell.
    fn screen(&mut self, suspect: Suspect) -> Option<Suspect> {
        let is_settled = self.explanation(&suspect.cause).is_some_and(|known| {
            let is_plain = suspect.cause.conditions.has_one_op()
                || known.finding.cause.has_same_mark(&suspect.cause);
            known.finding.is_costly() || (is_plain && !known.wants_retry())
        });
        if is_settled {
            self.attribute(&suspect.cause, &suspect.origin);
        }
        (!is_settled).then_some(suspect)
    }

    /// Counts a failure as a hit of the finding that explains it, if one does.
    fn attribute(&mut self, cause: &Cause, origin: &Origin) {
        if let Some(known) = self.explanation(cause) {
            known.finding.hits += 1;
            known.finding.properties.insert(origin.property.clone());
        }
    }

    /// The lowest is the most worth looking into: unexplained, unlike any finding, and small.
    fn rank(&self, Suspect { cause, size, .. }: &Suspect) -> (bool, bool, (usize, usize)) {
        let any = |test: &dyn Fn(&Cause) -> bool| self.known.iter().any(|k| test(&k.finding.cause));
        (any(&|known| known.explains(cause)), any(&|known| known.is_akin(cause)), *size)
    }
}

impl Known {
    fn wants_retry(&self) -> bool {
        !self.finding.is_costly() && !self.finding.is_small() && self.retries < RETRIES
    }

    /// The share of the cases that meet its conditions which is still worth running. A costly
    /// fault is let through about once in 200 such cases, and a cheap one is never avoided wholly.
    fn appeal(&self) -> f32 {
        let rate = self.finding.hits as f32 / (self.finding.hits + self.misses) as f32;
        if self.finding.is_costly() { (0.005 / rate).min(1.0) } else { (1.0 - rate).max(0.1) }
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
