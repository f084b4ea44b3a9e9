//! Judging groups of nodes with their inner values hidden, so that the backend may fuse them.
//!
//! The exposed values have been judged already, so a group that gives the same again needs no
//! reference. One that drifts from them is narrowed to the fewest nodes that still do. The oracle
//! judges those if it can. If not, the drift is set against what disturbing their values causes.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::Op;

use super::Study;
use super::drift::{Drifts, LUCK, RESHAPED};
use super::faults::share;
use super::flow::{Span, may_be_random};
use super::piece::Piece;
use super::probing::Probed;
use super::subject::{Shown, Subject};
use crate::backend::{Failure, Kind, Outputs, Symptom};
use crate::case::{cut, has_non_finite_value};
use crate::judge::{Allowance, Assessment, is_vacuous};
use crate::report::{Reason, Unchecked};
use crate::{Case, Verdict};

/// The nodes that each window is for, and the most of their nearest ancestors that it adds.
const ROOTS: usize = 16;
const ANCESTORS: usize = 32;

/// The bytes of those ancestors' weights at which no more are added.
const ANCESTOR_BYTES: usize = 1 << 26;

/// The most nodes that the oracle is asked about at once.
const BOUNDED: usize = 48;

/// The most nodes for which bounds that hold are the last word.
const TIGHT: usize = 8;

/// How many causes of an output's drift are looked into.
const CAUSES: usize = 8;

/// How the note on an output that rounding can move anywhere begins.
const SENSITIVE: &str = "Legal rounding moves the output";

impl Study<'_> {
    /// Runs windows that hold each node of `slice` together with the nodes that lead to it.
    pub(super) fn judge_windows(&mut self, slice: Range<usize>) {
        let live = slice.filter(|&position| self.subject.flow.is_live(position)).collect_vec();
        for roots in live.chunks(ROOTS) {
            let window = self.window(roots);
            if self.subject.with_decoders(&window).len() > 1 && !self.has_stopped() {
                self.pursue(window.clone(), self.subject.noise(&window), window.len());
            }
        }
    }

    fn window(&self, roots: &[usize]) -> Span {
        let (subject, scope) = (&self.subject, self.subject.flow.scope(roots[0]));
        let may_join = |&position: &usize| {
            subject.flow.is_live(position)
                && subject.flow.scope(position) == scope
                && !may_be_random(subject.node(position))
                && subject.node(position).subgraphs().next().is_none()
                && subject.can_feed(position)
                && !subject.random.contains(&position)
                && !self.settled.contains(&position)
        };
        let mut nodes = roots.iter().copied().filter(may_join).collect_vec();
        let (mut window, most) = (Span::from_iter(nodes.clone()), nodes.len() + ANCESTORS);
        let constants = &subject.flow.model.graph.constants;
        let weight = |nodes: &[usize]| -> usize {
            let used = nodes.iter().flat_map(|&position| subject.node(position).uses());
            used.filter_map(|name| constants.get(name)).map(|it| it.bytes().len()).sum()
        };
        let (mut next, own) = (0, nodes.len());
        while next < nodes.len() && nodes.len() < most && weight(&nodes[own..]) < ANCESTOR_BYTES {
            nodes.extend(
                subject.flow.makers(nodes[next]).filter(may_join).filter(|&at| window.insert(at)),
            );
            next += 1;
        }
        window
    }

    /// Looks into one cause after another of a drift of `span` past `limit`, and says whether that
    /// was the end of it.
    fn pursue(&mut self, mut span: Span, limit: f64, causes: usize) -> bool {
        for _ in 0..causes {
            let Some(piece) = self.subject.fused_piece(&span, Shown::NEEDED) else { return true };
            let output = match self.subject.furthest(&piece) {
                Ok((output, drift)) if drift > limit => output,
                Err(failure) if matches!(failure.kind, Kind::Crashed | Kind::TimedOut) => {
                    return self.locate(&span, failure).is_ok();
                }
                outcome => return outcome.is_ok(),
            };
            let drifts = &mut |subject: &mut Subject, span: &Span| {
                let piece = subject.fused_piece(span, Shown::NEEDED);
                piece.is_some_and(|it| subject.furthest(&it).is_ok_and(|it| it.1 > limit))
            };
            let mut cause = self.subject.flow.ancestors(&output, &span);
            if cause == span || !drifts(&mut self.subject, &cause) {
                cause.clone_from(&span);
            }
            let cause = self.subject.narrow(&cause, drifts);
            let last = self.examine(cause, limit);
            self.settled.extend(last);
            span.retain(|&position| Some(position) != last);
        }
        false
    }

    /// Decides whether a span that drifts past `limit` is at fault. Gives the node at which it does.
    fn examine(&mut self, mut span: Span, limit: f64) -> Option<usize> {
        let mut piece = self.subject.fused_piece(&span, Shown::NEEDED)?;
        let (output, mut drift) = self.subject.furthest(&piece).ok()?;
        let mut alone = piece.clone();
        alone.case.model.graph.outputs.retain(|it| it.name == output);
        cut::prune(&mut alone.case);
        if let Some((_, own)) = self.subject.furthest(&alone).ok().filter(|it| it.1 > limit) {
            (span, piece, drift) = (self.subject.flow.ancestors(&output, &span), alone, own);
        }
        let last = self.subject.flow.maker(&output);
        let fault = match self.bound(&span, &piece) {
            Probed::Failed(fault) => fault,
            Probed::Passed(_) if span.len() <= TIGHT => return last,
            _ => {
                let usual = self.subject.sensitivity(&span).and_then(|it| it.get(&output).copied());
                let usual = usual.unwrap_or(0.0).max(self.subject.noise(&span) / 4.0);
                if drift <= (LUCK * usual).min(RESHAPED) || self.is_excused(&span, drift, limit) {
                    return last;
                }
                self.accuse(&span, piece, drifted(&output, drift, usual))
            }
        };
        self.charge(fault, &span);
        last
    }

    /// What the oracle makes of a piece, on its own operands and on probes.
    fn bound(&mut self, span: &Span, piece: &Piece) -> Probed {
        let is_known = piece.case.model.graph.nodes.iter().all(|node| node.op != Op::Unknown);
        let outputs = (is_known && span.len() <= BOUNDED).then(|| self.subject.run(piece));
        let Some(Ok(outputs)) = outputs else { return Probed::Nothing };
        let Assessment { verdict, allowance } =
            self.subject.assessor().assess_runs(&piece.case, &outputs);
        match verdict {
            Verdict::Failed(failure) if failure.kind == Kind::Wrong => {
                Probed::Failed(self.accuse(span, piece.clone(), failure))
            }
            Verdict::Passed(it) if allowance == Allowance::None && !is_vacuous(it.coverage) => {
                Probed::Passed(it)
            }
            Verdict::Passed(it) => self.probe(span, piece, it.error, allowance),
            _ => Probed::Nothing,
        }
    }

    /// Whether a node of `span` has tipped the other way, after which a legal difference can grow to
    /// any size. Only an overflow explains an infinity or a NaN.
    fn is_excused(&mut self, span: &Span, drift: f64, limit: f64) -> bool {
        let mut tipped = span.intersection(&self.subject.overflows).next().copied();
        let steps = self.subject.steps(span);
        if tipped.is_none() && drift.is_finite() && !steps.is_empty() {
            let piece = self.subject.fused_piece(span, Shown::Needed(&steps));
            let drifts = piece.and_then(|it| self.subject.run_drifts(&it).ok()).unwrap_or_default();
            let has_tipped = |&step: &usize| {
                self.subject.node(step).results().any(|name| drifts.get(name) > Some(&0.0))
            };
            let persists = drifts.values().any(|&it| it > limit.max(drift / LUCK));
            tipped = steps.into_iter().find(has_tipped).filter(|_| persists);
        }
        self.excuses.extend(tipped);
        tipped.is_some()
    }

    /// Catches what no window holds, in the `outputs` of the untouched model. Gives their drifts.
    pub(super) fn judge_whole(&mut self, whole: Case, outputs: &Outputs) -> Drifts {
        let whole = Piece::from(whole);
        let fused = self.subject.drifts_of_runs(&whole, outputs);
        let (mut drifts, mut span) = (fused.clone(), self.subject.flow.originals(self.judged));
        let faulty: Span = self.faults.positions().collect();
        if !faulty.is_empty() || !self.subject.random.is_empty() {
            // Those nodes' exposed results are fed in, and the rest is run as it stands.
            span.retain(|at| !faulty.contains(at) && !self.subject.random.contains(at));
            let rest = self.subject.fused_piece(&span, Shown::NEEDED);
            drifts = match rest.map_or(Ok(Drifts::new()), |it| self.subject.run_drifts(&it)) {
                Ok(drifts) => drifts,
                Err(failure) => {
                    self.leave_whole(failure.message);
                    return fused;
                }
            };
            for (name, actual) in outputs.iter().flat_map(|run| whole.named(run)) {
                let was_finite =
                    self.subject.values.get(name).is_some_and(|it| !has_non_finite_value(it));
                if faulty.is_empty() && was_finite && has_non_finite_value(actual) {
                    drifts.insert(name.clone(), f64::INFINITY);
                }
            }
        }
        let noise = self.subject.noise(&span);
        drifts.retain(|_, drift| *drift > noise);
        if drifts.is_empty() || self.has_stopped() {
            return fused;
        }
        let Some(usual) = self.subject.sensitivity(&span) else {
            self.leave_whole("the outputs drift, and the pieces that would say why do not run");
            return fused;
        };
        for (output, drift) in drifts.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1)) {
            let usual = usual.get(&output).map_or(0.0, |it| *it).max(noise / 4.0);
            let (limit, found) = ((LUCK * usual).min(RESHAPED), self.faults.positions().count());
            if drift > limit {
                self.explain(&whole, &span, (&output, drift), usual);
            } else if limit >= 1.0 && !self.model.notes.iter().any(|it| it.starts_with(SENSITIVE)) {
                self.model.notes.push(format!(
                    "{SENSITIVE} {output} so far that only a NaN would show end to end."
                ));
            }
            if self.faults.positions().count() > found {
                break;
            }
        }
        fused
    }

    /// Accounts for an output that drifts further than rounding `usual`ly moves it.
    fn explain(&mut self, whole: &Piece, all: &Span, (output, drift): (&str, f64), usual: f64) {
        let (limit, ancestors) =
            ((LUCK * usual).min(RESHAPED), self.subject.flow.ancestors(output, all));
        let shows = |span: &&Span| {
            let piece = self.subject.fused_piece(span, Shown::NEEDED);
            let drifts = piece.and_then(|it| self.subject.run_drifts(&it).ok()).unwrap_or_default();
            drifts.get(output) > Some(&limit)
        };
        let (failure, found) = (drifted(output, drift, usual), self.faults.positions().count());
        let is_explained = match [&ancestors, all].into_iter().find(shows) {
            Some(span) => {
                self.pursue(span.clone(), limit, CAUSES) || self.faults.positions().count() > found
            }
            None if drift.is_finite() && !self.subject.steps(&ancestors).is_empty() => false,
            None => {
                let fault = self.accuse(&Span::new(), whole.clone(), failure.clone());
                self.charge(fault, &ancestors);
                true
            }
        };
        if !is_explained {
            self.report.leave(Unchecked::new(Reason::Unexplained, failure.message).of(output));
        }
    }
}

fn drifted(output: &str, drift: f64, usual: f64) -> Failure {
    let how = match drift {
        f64::INFINITY => "gains or loses a NaN or an infinity".into(),
        RESHAPED => "has another type or shape".into(),
        _ => format!("moves by {}, where rounding explains {usual:.1e},", share(drift)),
    };
    Failure::observed(Symptom::Drift, format!("{output} {how} when no inner value is exposed"))
}

impl Subject<'_> {
    /// The furthest that each output of `piece` lies from the exposed value in any run.
    fn drifts_of_runs(&self, piece: &Piece, outputs: &Outputs) -> Drifts {
        let each = outputs.iter().dedup().flat_map(|run| self.drifts(piece.named(run)));
        each.into_grouping_map().reduce(|a, _, b| a.max(b)).into_iter().collect()
    }

    fn run_drifts(&mut self, piece: &Piece) -> Result<Drifts, Failure> {
        self.run(piece).map(|outputs| self.drifts_of_runs(piece, &outputs))
    }

    /// The output of `piece` that drifts furthest, and how far.
    fn furthest(&mut self, piece: &Piece) -> Result<(String, f64), Failure> {
        let drifts = self.run_drifts(piece)?.into_iter();
        Ok(drifts.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default())
    }
}
