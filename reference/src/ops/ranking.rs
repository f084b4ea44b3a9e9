//! ArgMax, ArgMin, Hardmax and TopK. Where inexact values are too close to rank, any may win.

use std::cmp::Reverse;

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Extreme, Int, Math, Scalar};
use crate::shape::{self, Lanes};
use crate::value::Value;

/// Which of several equal extremes wins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ties {
    First,
    Last,
    Any,
}

/// The positions in `lane` that may hold its extreme.
pub(super) fn winners(m: &Math, lane: &[Scalar], extreme: Extreme, ties: Ties) -> Vec<usize> {
    if !m.rules.concrete && lane.iter().any(|x| x.bounds().nan) {
        return (0..lane.len()).collect();
    }
    let priority = |position: usize| match ties {
        Ties::Last => position as i64,
        Ties::Any if !m.rules.concrete => 0,
        _ => -(position as i64),
    };
    let places = |position: usize| lane[position].towards(extreme).places();
    let to_beat = (0..lane.len()).map(|i| (places(i).0, priority(i))).max();
    (0..lane.len()).filter(|&i| Some((places(i).1, priority(i))) >= to_beat).collect()
}

/// Any of these indices.
pub(super) fn any_index(indices: impl IntoIterator<Item = usize>) -> Option<Scalar> {
    indices.into_iter().map(|index| Int::point(index as i128)).reduce(Int::union).map(Scalar::Int)
}

pub(super) fn arg_extreme(call: &Call, extreme: Extreme) -> Result<Value> {
    let (m, x, axis) = (&call.math, call.operand(0)?, call.axis(0)?);
    require!(x.shape()[axis] > 0, "axis {axis} is empty");
    let ties = if call.flag("select_last_index", false) { Ties::Last } else { Ties::First };
    let indices =
        Lanes::new(x.shape(), &[axis]).map(&x, |lane| any_index(winners(m, lane, extreme, ties)));
    let shape = shape::reduced_shape(x.shape(), &[axis], call.flag("keepdims", true));
    Value::new(DType::I64, &shape, indices.into_iter().flatten().collect())
}

pub(super) fn hardmax(m: &Math, lane: &[Scalar]) -> Vec<Scalar> {
    let winners = winners(m, lane, Extreme::Max, Ties::First);
    let is_sure = winners.len() == 1 && !lane[winners[0]].bounds().nan;
    let mark = if is_sure { m.one() } else { m.either(m.one(), m.zero()) };
    let mut marks = vec![m.zero(); lane.len()];
    winners.into_iter().for_each(|winner| marks[winner] = mark);
    marks
}

pub(super) fn top_k(call: &Call) -> Result<Vec<Value>> {
    let (m, x, axis) = (&call.math, call.operand(0)?, call.axis(-1)?);
    call.expect_shape(1, &[1])?;
    let k = shape::size("k", call.node.int("k").map_or_else(|| call.integer(1), Ok)?)?;
    let size = x.shape()[axis];
    require!(k <= size, "k is {k}, but axis {axis} has only {size} elements");
    let extreme = if call.flag("largest", true) { Extreme::Max } else { Extreme::Min };
    let is_sorted = call.flag("sorted", true) || m.rules.concrete;
    let rank = |lane: &[Scalar]| -> Result<(Vec<Scalar>, Vec<Scalar>)> {
        let is_open = !m.rules.concrete && lane.iter().any(|x| x.bounds().nan);
        let ranks = if is_open { vec![(0, k); lane.len()] } else { rank_ranges(lane, extreme) };
        // Slots that no runtime tells apart share one set.
        let slot_count = if is_sorted && !is_open { k } else { k.min(1) };
        let mut slots: Vec<Option<(Scalar, Scalar)>> = vec![None; slot_count];
        for (i, &(first, last)) in ranks.iter().enumerate().filter(|(_, ranks)| ranks.0 < k) {
            let reach = first.min(slot_count - 1)..=last.min(slot_count - 1);
            call.budget.spend(&[reach.end() - reach.start()], 4)?;
            let (value, index) = (lane[i], Scalar::integer(i as i64));
            for slot in &mut slots[reach] {
                *slot =
                    Some(slot.map_or((value, index), |(v, i)| (v.union(value), i.union(index))));
            }
        }
        Ok(slots.into_iter().flatten().cycle().take(k).unzip())
    };
    let lanes = Lanes::new(x.shape(), &[axis]).map(&x, rank);
    let (values, indices) = lanes.into_iter().collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let mut shape = x.shape().to_vec();
    shape[axis] = k;
    let lanes = Lanes::new(&shape, &[axis]);
    Ok(vec![
        Value::new(m.dtype, &shape, lanes.assemble(values))?,
        Value::new(DType::I64, &shape, lanes.assemble(indices))?,
    ])
}

/// The first and the last rank that each element may have. Ties go to the lower index.
fn rank_ranges(lane: &[Scalar], extreme: Extreme) -> Vec<(usize, usize)> {
    let keys = |(i, x): (usize, &Scalar)| {
        let (lo, hi) = x.towards(extreme).places();
        ((Reverse(hi), i), (Reverse(lo), i))
    };
    let (earliest, latest): (Vec<_>, Vec<_>) = lane.iter().enumerate().map(keys).unzip();
    let all_earliest = earliest.iter().sorted().collect_vec();
    let all_latest = latest.iter().sorted().collect_vec();
    let range = |(earliest, latest)| {
        let surely_before = all_latest.partition_point(|&other| other < earliest);
        (surely_before, all_earliest.partition_point(|&other| other <= latest) - 1)
    };
    earliest.iter().zip(&latest).map(range).collect()
}
