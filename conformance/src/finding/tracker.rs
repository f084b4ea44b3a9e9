//! The findings of a campaign so far, and the failures that have yet to be looked into.

use std::cell::LazyCell;
use std::time::Duration;

use itertools::Itertools;

use super::cause::{Cause, Conditions};
use super::{Counterexample, Finding, Origin, rank};
use crate::backend::{Failure, Kind};
use crate::report::{Reason, Unchecked};
use crate::{Case, Evidence, Liberties, Trial, Verdict};

/// The suspects of one property that may wait at once.
const WAITING: usize = 3;

/// The further cases of a known fault that are shrunk in the hope of a smaller one.
const RETRIES: u32 = 3;

/// The suspects that are reported unshrunk when time runs out.
const UNSHRUNK: usize = 3;

/// A failure as it first happened.
pub(crate) struct Suspect {
    pub(super) origin: Origin,
    pub(super) example: Counterexample,
    pub(super) cause: Cause,
    /// Nodes, then elements.
    size: (usize, usize),
}

impl Suspect {
    pub(crate) fn new(origin: Origin, example: Counterexample) -> Suspect {
        let case = &example.trial.case;
        let size = (case.model.graph.nodes.len(), case.elements());
        Suspect { origin, cause: example.cause(), example, size }
    }

    /// The name that it would have as a finding, were it not shrunk.
    pub(crate) fn name(&self) -> String {
        self.cause.name()
    }

    pub(crate) fn case(&self) -> &Case {
        &self.example.trial.case
    }
}

struct Known {
    finding: Finding,
    /// Other conditions under which the same pass has shown the same fault.
    aliases: Vec<Cause>,
    /// Cases that met its conditions and passed.
    misses: u64,
    /// How many of its [`RETRIES`] it has had.
    retries: u32,
    /// Whether it is on the user's list, under a name that it must therefore keep.
    is_listed: bool,
}

#[derive(Default)]
pub(crate) struct Tracker {
    known: Vec<Known>,
    suspects: Vec<Suspect>,
    /// The failures that were given up before anything explained them.
    abandoned: Vec<(Origin, Cause)>,
    /// The time spent looking into crashes, and into other failures.
    on_crashes: Duration,
    on_others: Duration,
}

impl Tracker {
    /// The number of distinct findings.
    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    /// Makes a pass of a failure that needs only liberties which have been reported. It then counts
    /// among their hits.
    pub(crate) fn admit(&mut self, verdict: Verdict, origin: &Origin) -> Verdict {
        let Verdict::Failed(Failure { output: Some(bad), .. }) = &verdict else { return verdict };
        let Some((needed, coverage)) = &bad.excuse else { return verdict };
        let reports =
            |it: &Known| it.finding.is_shrunk && !it.finding.liberties().is_disjoint(needed);
        let reported = self.known.iter().filter(|it| reports(it));
        let admitted: Liberties = reported.flat_map(|it| it.finding.liberties()).copied().collect();
        let is_admitted = needed.is_subset(&admitted);
        for known in self.known.iter_mut().filter(|it| is_admitted && reports(it)) {
            known.finding.hits += 1;
            known.finding.properties.insert(origin.property.clone());
        }
        let evidence = Evidence { coverage: *coverage, error: None };
        if is_admitted { Verdict::Passed(evidence) } else { verdict }
    }

    /// Queues a failure. Only each property's most promising few are kept.
    pub(crate) fn file(&mut self, suspect: Suspect) {
        let Some(suspect) = self.screen(suspect) else { return };
        let property = suspect.origin.property.clone();
        self.suspects.push(suspect);
        let rivals = self.suspects.iter().positions(|s| s.origin.property == property);
        let rivals = rivals.sorted_by_key(|&position| self.rank(&self.suspects[position]));
        if let Some(worst) = rivals.skip(WAITING).last() {
            let Suspect { cause, origin, .. } = self.suspects.swap_remove(worst);
            self.abandon(origin, cause);
        }
    }

    /// Gives up on a failure, which is reported as unchecked unless a finding explains it.
    pub(super) fn abandon(&mut self, origin: Origin, cause: Cause) {
        if !self.attribute(&cause, &origin) {
            self.abandoned.push((origin, cause));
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

    /// Notes the time that a suspect of this `kind` took.
    pub(super) fn charge(&mut self, kind: Kind, time: Duration) {
        *if kind == Kind::Crashed { &mut self.on_crashes } else { &mut self.on_others } += time;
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

    /// Whether [recording](Self::record) `finding` would keep its case.
    pub(super) fn would_keep(&self, finding: &Finding) -> bool {
        let mut rivals = self.known.iter().filter(|known| known.absorbs(&finding.cause));
        rivals.all(|known| !known.is_listed && is_better(finding, &known.finding))
    }

    /// The names and cases of the findings that differ from `finding` only in how they move data.
    pub(super) fn lookalikes(&self, finding: &Finding) -> Vec<(String, Trial)> {
        let findings = self.known.iter().map(|known| &known.finding);
        let alike = findings.filter(|it| it.cause.explains_but_for_moves(&finding.cause));
        alike.filter_map(|it| Some((it.name.clone(), it.example.as_ref()?.trial.clone()))).collect()
    }

    /// Counts `finding` among the hits of the one called `name`, or else enters it.
    pub(super) fn record_under(&mut self, name: &str, finding: Finding) {
        match self.known.iter_mut().find(|known| known.finding.name == name) {
            Some(known) => {
                known.aliases.push(finding.cause.clone());
                known.finding.absorb(finding);
            }
            None => self.record(finding),
        }
    }

    /// Enters a finding, united with any that have the same cause.
    pub(crate) fn record(&mut self, finding: Finding) {
        match self.known.iter_mut().find(|it| it.is_listed && it.absorbs(&finding.cause)) {
            Some(listed) => listed.finding.absorb(finding),
            None => self.enter(finding, false),
        }
    }

    /// Enters a finding that the user has listed. It keeps its name, and takes in those that it
    /// explains. One with fewer conditions stays apart, since it may be a regression.
    pub(crate) fn record_listed(&mut self, finding: Finding) {
        self.enter(finding, true);
    }

    fn enter(&mut self, finding: Finding, is_listed: bool) {
        let mut new = Known { finding, aliases: Vec::new(), misses: 0, retries: 0, is_listed };
        let is_same = |old: &Known, new: &Known| {
            !old.is_listed
                && (new.absorbs(&old.finding.cause)
                    || !is_listed && old.absorbs(&new.finding.cause))
        };
        while let Some(position) = self.known.iter().position(|old| is_same(old, &new)) {
            let mut old = self.known.remove(position);
            (new.misses, new.retries) = (new.misses.max(old.misses), new.retries.max(old.retries));
            if !is_listed && !is_better(&new.finding, &old.finding) {
                std::mem::swap(&mut new.finding, &mut old.finding);
            }
            new.aliases.extend(old.aliases);
            new.finding.absorb(old.finding);
        }
        self.known.push(new);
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
        self.known.iter_mut().find(|known| known.explains(cause))
    }

    /// The findings, the worst first, and the failures that there was no time to account for.
    ///
    /// What is not shrunk is a finding only if its ops are not already at fault. Otherwise it is
    /// most likely more of the same, but that has not been shown.
    pub(crate) fn close(mut self) -> (Vec<Finding>, Vec<Unchecked>) {
        let rough = self.known.extract_if(.., |known| !known.finding.is_shrunk).collect_vec();
        for Known { finding, .. } in rough.into_iter().sorted_by_key(|it| it.finding.nodes.len()) {
            if self.is_unlike_any(&finding.cause) || self.explanation(&finding.cause).is_some() {
                self.record(finding);
            } else {
                self.abandon(finding.origin, finding.cause);
            }
        }
        let most = self.known.len() + UNSHRUNK;
        let waiting = std::mem::take(&mut self.suspects).into_iter();
        for suspect in waiting.sorted_by_cached_key(|it| self.rank(it)) {
            let Suspect { origin, example, cause, .. } = suspect;
            // A timeout is not a finding until it has been confirmed.
            let is_proof = example.failure.kind != Kind::TimedOut;
            if is_proof && self.known.len() < most && self.is_unlike_any(&cause) {
                self.record(Finding::new(origin, example));
            } else {
                self.abandon(origin, cause);
            }
        }
        let mut unchecked = Vec::new();
        for (origin, cause) in std::mem::take(&mut self.abandoned) {
            if !self.attribute(&cause, &origin) {
                let (name, Origin { property, seed }) = (cause.name(), origin);
                let message = format!("a failure was not looked into: {name}, seed {seed}");
                unchecked.push(Unchecked::new(Reason::Unexplained, message).of(property));
            }
        }
        (self.into_findings(), unchecked)
    }

    fn into_findings(self) -> Vec<Finding> {
        let mut findings = self.known.into_iter().map(|known| known.finding).collect();
        rank::sort(&mut findings);
        findings
    }

    fn is_unlike_any(&self, cause: &Cause) -> bool {
        !self.known.iter().any(|Known { finding, is_listed, .. }| {
            let known = &finding.cause;
            known.explains(cause)
                || known.is_akin(cause)
                || *is_listed && known.conditions.share_an_op(&cause.conditions)
        })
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

    /// Counts a failure as a hit of the finding that explains it, and says whether one does.
    fn attribute(&mut self, cause: &Cause, origin: &Origin) -> bool {
        let Some(known) = self.explanation(cause) else { return false };
        known.finding.hits += 1;
        known.finding.properties.insert(origin.property.clone());
        true
    }

    /// The lowest is the most worth looking into: unexplained, unlike any finding, grave and small.
    fn rank(&self, Suspect { cause, size, .. }: &Suspect) -> ([bool; 4], (usize, usize)) {
        let any = |test: &dyn Fn(&Cause) -> bool| self.known.iter().any(|k| test(&k.finding.cause));
        let is_known = [any(&|known| known.explains(cause)), any(&|known| known.is_akin(cause))];
        // A crash that is not steered around costs a restart each time. So does each step of
        // shrinking it, and a runtime with many would leave no time for its wrong results.
        let is_due = (cause.kind == Kind::Crashed) == (2 * self.on_crashes <= self.on_others);
        ([is_known[0], !is_due, is_known[1], cause.is_mild()], *size)
    }
}

impl Known {
    fn explains(&self, cause: &Cause) -> bool {
        self.aliases.iter().chain([&self.finding.cause]).any(|known| known.explains(cause))
    }

    /// Whether a finding with this `cause` is the same fault.
    fn absorbs(&self, cause: &Cause) -> bool {
        self.finding.cause.explains(cause) || self.finding.name == cause.name()
    }

    fn wants_retry(&self) -> bool {
        let is_settled = self.is_listed || self.finding.is_costly() || self.finding.is_small();
        !is_settled && self.retries < RETRIES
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

    fn absorb(&mut self, other: Finding) {
        self.hits += other.hits;
        self.properties.extend(other.properties);
    }
}

/// Leaves one finding for each cause, the worst first.
pub(crate) fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let mut tracker = Tracker::default();
    findings.into_iter().for_each(|finding| tracker.record(finding));
    tracker.into_findings()
}

/// Whether `new` shows a fault better than `old`: under fewer conditions, or on a smaller case.
fn is_better(new: &Finding, old: &Finding) -> bool {
    let rank = |finding: &Finding, other: &Finding| {
        let is_narrower = !finding.cause.explains(&other.cause);
        let is_special = !finding.cause.conditions.hold_in(&other.cause.conditions);
        let size = (finding.nodes.len(), finding.largest_tensor);
        (is_narrower, is_special, !finding.is_shrunk, finding.rank, size)
    };
    rank(new, old) < rank(old, new)
}
