//! Reductions and cumulative ops.

use itertools::Itertools;
use tensorproof_ir::Op;

use crate::Result;
use crate::call::Call;
use crate::number::{Interval, Math, Scalar};
use crate::shape::{self, Lanes};
use crate::value::Value;

/// The `Reduce` ops, given what each makes of one lane.
pub(super) fn reduce(call: &Call, f: impl Fn(&[Scalar]) -> Scalar) -> Result<Value> {
    let rank = call.input(0)?.rank();
    let given = call.list("axes", 1)?.unwrap_or_default();
    let axes = match given.is_empty() && !call.flag("noop_with_empty_axes", false) {
        true => (0..rank).collect(),
        false => shape::axes(&given, rank)?,
    };
    reduce_axes(call, &axes, call.flag("keepdims", true), &f)
}

pub(super) fn reduce_axes(
    call: &Call,
    axes: &[usize],
    keep: bool,
    f: &dyn Fn(&[Scalar]) -> Scalar,
) -> Result<Value> {
    let (m, x) = (&call.math, call.input(0)?);
    // Sets are far larger than bits, so only one lane is read at a time.
    let of_lane = |lane: &[usize]| f(&lane.iter().map(|&at| m.read(x.get(at))).collect_vec());
    let results = Lanes::new(x.shape(), axes).iter().map(of_lane).collect();
    call.result(m.dtype, &shape::reduced_shape(x.shape(), axes, keep), results)
}

/// `sum(|x|^p)^(1/p)`.
pub(super) fn norm(m: &Math, x: &[Scalar], p: usize) -> Scalar {
    if p == 1 {
        return m.sum(x.iter().map(|&x| m.abs(x)));
    }
    if !m.is_float() {
        // The squares may be summed in the integer type, and overflow there.
        let squares = m.sum(x.iter().map(|&x| m.square(x)));
        let float = |m: &Math| norm(m, &x.iter().map(|&x| m.store(x)).collect_vec(), p);
        return m.either(m.on_floats(float), m.on_floats(|m| m.sqrt(m.store(squares))));
    }
    // A runtime may divide the terms by the largest, so not even small integers stay exact.
    let terms = x.iter().map(|&x| m.blur(m.abs(x), 2.0));
    let root = if p == 2 {
        m.sqrt(m.sum(terms.map(|x| m.square(x))))
    } else {
        let sum = m.sum(terms.map(|x| m.pow(x, (p as f64).into())));
        m.pow(sum.bounds().within(0.0, f64::INFINITY).into(), m.constant(1.0 / p as f64))
    };
    if root.bounds().hi < f64::INFINITY {
        return m.either_zero(root);
    }
    // A runtime that scales its terms does not overflow.
    let largest = x.iter().map(|x| x.bounds().abs().lo).fold(0.0, f64::max);
    m.either(root, m.blur(Interval::new(largest, f64::INFINITY).into(), m.function_roundings()))
}

pub(super) fn log_sum(m: &Math, x: &[Scalar]) -> Scalar {
    let sum = m.sum(x);
    m.on_floats(|m| m.log(m.store(sum)))
}

/// CumSum and CumProd.
pub(super) fn cumulative(call: &Call) -> Result<Value> {
    let m = &call.math;
    let axis = shape::axis(call.integer(1)?, call.input(0)?.rank())?;
    let (exclusive, reverse) = (call.flag("exclusive", false), call.flag("reverse", false));
    let scan = |lane: &[Scalar]| {
        let (mut total, mut product) = (m.total(), m.running_product());
        let mut results = vec![m.zero(); lane.len()];
        for step in 0..lane.len() {
            let at = |step| if reverse { lane.len() - 1 - step } else { step };
            let newest = step.checked_sub(exclusive.into()).map(|step| lane[at(step)]);
            results[at(step)] = if call.node.op == Op::CumSum {
                newest.into_iter().for_each(|x| total.push(x));
                total.value()
            } else {
                newest.into_iter().for_each(|x| product.push(x));
                product.value()
            };
        }
        results
    };
    call.map_lanes(&[axis], scan)
}
