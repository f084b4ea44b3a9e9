//! NonMaxSuppression.

use std::cmp::Reverse;

use itertools::Itertools;
use tensorproof_ir::{Tensor, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Math, Scalar};
use crate::refusal::undecided;
use crate::value::Value;

/// The low and the high edge along each axis.
type Edges = [[Scalar; 2]; 2];

pub(super) fn non_max_suppression(call: &Call) -> Result<Value> {
    let (m, [batch, classes, count]) = (&call.math, call.dimensions(1)?);
    call.expect_shape(0, &[batch, count, 4])?;
    let (boxes, scores) = (call.operand(0)?, call.operand(1)?);
    let most = call.optional(2).map_or(Ok(0), |_| call.integer(2))?.max(0) as usize;
    let (overlap, floor) = (call.scalar(3)?.unwrap_or(m.zero()), call.scalar(4)?);
    let is_fraction = 0.0 <= overlap.bounds().hi && overlap.bounds().lo <= 1.0;
    require!(is_fraction || most == 0, "'iou_threshold' is outside 0 to 1");
    let is_centred = call.switch("center_point_box")?;
    let edges = |image: usize, index: usize| -> Edges {
        [0, 1].map(|axis| {
            let [a, b] = [axis, axis + 2].map(|at| boxes[[image, index, at]]);
            let half = || m.mul(b, 0.5.into());
            let [a, b] = if is_centred { [m.sub(a, half()), m.add(a, half())] } else { [a, b] };
            [m.min(a, b), m.max(a, b)]
        })
    };
    let mut selected = Vec::new();
    for (image, class) in (0..batch).cartesian_product(0..classes).filter(|_| most > 0) {
        let score = |index: usize| scores[[image, class, index]];
        // Of equal scores the first wins, as ONNX's test of identical boxes has it.
        let ranked =
            (0..count).sorted_by_key(|&index| Reverse(score(index).places().1)).collect_vec();
        let mut kept: Vec<Edges> = Vec::new();
        for (rank, &index) in ranked.iter().enumerate() {
            if kept.len() == most || !is_candidate(m, score(index), floor)? {
                continue;
            }
            if let Some(&next) = ranked.get(rank + 1) {
                let is_ahead = if index < next { Scalar::at_most } else { Scalar::less };
                let is_sure = is_ahead(score(next), score(index)).int().only() == Some(1);
                decided(is_sure.then_some(true), m, "the order of the scores")?;
            }
            call.budget.spend(&[kept.len()], 256)?;
            let own = edges(image, index);
            let exceeds = |other| overlap.less(intersection_over_union(m, &own, other)).int();
            let verdicts = kept.iter().map(exceeds).map(|it| (it.lo, it.hi));
            let (surely, perhaps) = verdicts.fold((0, 0), |a, b| (a.0 | b.0, a.1 | b.1));
            if !decided((surely == perhaps).then_some(surely == 1), m, "whether two boxes overlap")?
            {
                kept.push(own);
                selected.extend([image, class, index].map(|at| at as i64));
            }
        }
    }
    Ok(Tensor::new([selected.len() / 3, 3], selected)?.into())
}

/// The text removes a score below the threshold, and ONNX's own code one that equals it too.
fn is_candidate(m: &Math, score: Scalar, floor: Option<Scalar>) -> Result<bool> {
    let truths = match floor {
        Some(floor) => [floor.less(score), floor.at_most(score)].map(|it| it.int().only()),
        None => [Some(1); 2],
    };
    let agreed = truths[0].filter(|_| truths[0] == truths[1] && !score.bounds().nan);
    decided(agreed.map(|truth| truth == 1), m, "whether a score is high enough")
}

/// An answer, of which the usual one is no.
fn decided(answer: Option<bool>, m: &Math, question: &str) -> Result<bool> {
    answer.or(m.rules.concrete.then_some(false)).ok_or_else(|| undecided(question.into()))
}

fn intersection_over_union(m: &Math, a: &Edges, b: &Edges) -> Scalar {
    let area = |edges: &Edges| {
        let [height, width] = edges.map(|[low, high]| m.max(m.sub(high, low), m.zero()));
        m.mul(height, width)
    };
    let shared = [0, 1].map(|axis| [m.max(a[axis][0], b[axis][0]), m.min(a[axis][1], b[axis][1])]);
    let intersection = area(&shared).settled();
    if intersection.bounds().only() == Some(0.0) {
        return m.zero();
    }
    let ratio = m.div(intersection, m.sum([area(a), area(b), m.neg(intersection)]));
    // A threshold is an `f32`, and a ratio that rounds to it does not exceed it.
    if m.rules.concrete { m.cast(ratio) } else { ratio }
}
