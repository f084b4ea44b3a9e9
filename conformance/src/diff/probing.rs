//! Putting [probes](crate::probe) to the backend, once for each kind of node.

use std::fmt::Write;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::DType;

use super::Study;
use super::flow::Span;
use super::piece::Piece;
use super::subject::Shown;
use crate::Verdict;
use crate::backend::{BadOutput, Kind};
use crate::judge::{Allowance, Assessment, Evidence, is_vacuous};
use crate::probe::{self, Gauge, Probe};

/// How many times the error of the node that was probed another of its kind may have, before it is
/// taken to run another kernel.
const SUSPICIOUS: f64 = 8.0;

/// The elements up to which a constant is a parameter, such as an axis or an epsilon.
const PARAMETER: usize = 8;

/// What came of a piece's probes.
#[derive(Clone, Copy)]
pub(super) enum Probed {
    Passed(Evidence),
    /// With the number of the fault.
    Failed(usize),
    /// There are none, or none was a real check.
    Nothing,
}

/// By signature, what came of the probes, and the error on real data that prompted them.
pub(super) type Probing = FxHashMap<String, (Probed, f64)>;

impl Study<'_> {
    pub(super) fn probe_node(
        &mut self,
        position: usize,
        real: Evidence,
        allowance: Allowance,
    ) -> Probed {
        let (subject, span) = (&self.subject, Span::from([position]));
        // With quantised weights alone a runtime has one kernel, and with activations too another,
        // which only a window can reach.
        let decoders = subject.with_decoders(&span);
        let takes_weights = decoders.iter().all(|&at| at == position || !subject.flow.is_live(at));
        let nodes = if takes_weights { &decoders } else { &span };
        let piece =
            subject.piece_on(nodes, &span, Shown::All, std::slice::from_ref(&subject.values));
        piece.map_or(Probed::Nothing, |it| self.probe(&span, &it, real.error, allowance))
    }

    /// Probes `piece` unless its like has been. `error` is the share of its bound that it used up
    /// on real data, under `allowance`.
    pub(super) fn probe(
        &mut self,
        span: &Span,
        piece: &Piece,
        error: Option<f64>,
        allowance: Allowance,
    ) -> Probed {
        let (signature, error) =
            (format!("{allowance:?} {}", signature(piece)), error.unwrap_or(0.0));
        match self.probing.get(&signature) {
            Some(&(probed @ Probed::Failed(_), usual)) if error * SUSPICIOUS >= usual => probed,
            Some(&(probed @ (Probed::Passed(_) | Probed::Nothing), usual))
                if error <= usual * SUSPICIOUS =>
            {
                probed
            }
            _ => {
                let probed = self.run_probes(span, piece);
                self.probing.insert(signature, (probed, error));
                probed
            }
        }
    }

    fn run_probes(&mut self, span: &Span, piece: &Piece) -> Probed {
        let mut probed = Probed::Nothing;
        for Probe { case, gauge } in probe::of(&piece.case, &self.subject.types) {
            let mut probe = Piece { case, ..*piece };
            let assessment = match self.subject.run(&probe) {
                Ok(outputs) => self.subject.assessor().assess_runs(&probe.case, &outputs),
                Err(failure) => {
                    Assessment { verdict: Verdict::Failed(failure), allowance: Allowance::None }
                }
            };
            if let (Some(gauge), Verdict::Passed(_)) = (gauge, &assessment.verdict) {
                self.measurements.pass(&probe, gauge, assessment.allowance);
            }
            match assessment.verdict {
                Verdict::Passed(evidence) if !is_vacuous(evidence.coverage) => {
                    probed = Probed::Passed(evidence);
                }
                Verdict::Failed(mut failure)
                    if !failure.is_declined() && failure.kind != Kind::Skipped =>
                {
                    if let Some(bad) = failure.output.take() {
                        probe.case.runs = vec![probe.case.runs.swap_remove(bad.run)];
                        let name = &probe.case.model.graph.outputs[bad.position].name;
                        failure = BadOutput { run: 0, ..*bad }.into_failure(name);
                    }
                    if gauge == Some(Gauge::Operands) {
                        self.measure_fault(piece);
                    }
                    return Probed::Failed(self.accuse(span, probe, failure));
                }
                _ => {}
            }
        }
        probed
    }
}

/// All that a runtime may choose a kernel by.
pub(super) fn signature(Piece { case, nest }: &Piece) -> String {
    let (graph, mut text) = (&case.model.graph, format!("{nest:?}"));
    let has_weights = graph.nodes.iter().any(|node| probe::has_long_sums(node.op));
    for node in &graph.nodes {
        write!(text, " {} {:?} {}", node.op, node.attributes, node.outputs.len())
            .expect("strings grow");
        for name in &node.inputs {
            let leaf = case.leaves(0).find(|leaf| leaf.0 == name).map(|leaf| leaf.1);
            let constant = graph.constants.get(name).map(|it| {
                let is_parameter =
                    it.count() <= PARAMETER && !has_weights || it.dtype() == DType::I64;
                it.bits().take(if is_parameter { PARAMETER } else { 0 }).collect_vec()
            });
            write!(text, " {:?} {constant:?}", leaf.map(|it| it.ty())).expect("strings grow");
        }
    }
    text
}
