//! Recognises a Cast whose rounding a runtime skips. That is one fault, whichever op comes next.

use tensorproof_ir::{DType, Node, Op, Tensor};
use tensorproof_reference::codec;

use crate::backend::{Failure, Symptom};
use crate::{Case, Judge, Trial, Verdict};

/// Whether `failure` goes away once the operands of the inner Casts have nothing to round off.
pub(super) fn is_skipped(judge: &mut Judge, trial: &Trial, failure: &Failure) -> bool {
    failure.symptom == Symptom::Output
        && failure.liberties().is_empty()
        && rounded_beforehand(&trial.case)
            .is_some_and(|case| matches!(judge.verdict(&trial.with_case(case)), Verdict::Passed(_)))
}

/// `case` with each leaf that an inner Cast rounds holding the rounded numbers, if any differ.
fn rounded_beforehand(case: &Case) -> Option<Case> {
    let graph = &case.model.graph;
    let target = |node: &Node| match node.op {
        Op::Cast => node.dtype("to").ok().flatten(),
        Op::CastLike => case.leaves(0).find(|it| *it.0 == node.inputs[1]).map(|it| it.1.dtype()),
        _ => None,
    };
    let is_read = |name: &str| graph.nodes.iter().any(|node| node.uses().any(|it| it == name));
    let mut changed = None::<Case>;
    for node in &graph.nodes {
        let is_inner = |to: &DType| to.is_float() && node.results().any(is_read);
        let Some(to) = target(node).filter(is_inner) else { continue };
        let operand = &node.inputs[0];
        for run in 0..case.runs.len() {
            let Some((_, leaf)) = case.leaves(run).find(|it| it.0 == operand) else { continue };
            let Some(rounded) = rounded(leaf, to).filter(|it| it != leaf) else { continue };
            let changed = changed.get_or_insert_with(|| case.clone());
            match graph.inputs.iter().position(|input| input.name == *operand) {
                Some(position) => changed.runs[run][position] = rounded,
                None => _ = changed.model.graph.constants.insert(operand.clone(), rounded),
            }
        }
    }
    changed
}

/// The same tensor, with each finite number that `to` holds only roughly replaced by the nearest.
fn rounded(leaf: &Tensor, to: DType) -> Option<Tensor> {
    let from = Some(leaf.dtype()).filter(|from| from.is_float())?;
    let round = |bits: u64| {
        let number = codec::decode(from, bits);
        let nearest = codec::decode(to, codec::encode(to, number));
        if number.is_finite() && nearest != number { codec::encode(from, nearest) } else { bits }
    };
    Tensor::from_bits(leaf.ty().clone(), leaf.bits().map(round)).ok()
}
