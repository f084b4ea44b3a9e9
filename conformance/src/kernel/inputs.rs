//! What each input of a kernel may be given, as far as its example and its uses tell.
//!
//! A kernel may rely on what its reference does not: that a decay lies below 1, that both halves of
//! a table are equal, that offsets ascend. So whatever looks deliberate in an example is kept.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorproof_ir::{DType, Op, Tensor};
use tensorproof_reference::codec;

use super::plan::Plan;
use super::reference::Reference;
use super::tiles::DEAREST;

/// A score this low has no share in a softmax, and every type of 16 bits holds about it.
pub(super) const MASKED: f64 = -9984.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It stays as in the example.
    Kept,
    /// Any finite numbers.
    Free,
    /// Numbers of this sign, such as scales.
    Signed(f64),
    /// Only the example's own values, such as decays or codes.
    Listed,
    /// Integers within the example's range.
    Integer,
    /// One of two values, the second of which is not zero.
    Mask(f64),
}

pub(super) struct Input {
    pub(super) example: Tensor,
    pub(super) role: Role,
    /// The axes along which one result depends on many of its elements, the longest first.
    pub(super) summed: Vec<usize>,
    /// For each axis, how many of its indices one result depends on.
    pub(super) spans: Vec<usize>,
    /// A power of two near the example's typical magnitude.
    pub(super) scale: f64,
    /// The least and the greatest finite value of the example.
    pub(super) range: (f64, f64),
    pub(super) has_infinity: bool,
    /// Whether it reaches an exponential before any sum.
    pub(super) is_logit: bool,
}

/// The values that come of `input` by steps that `passes` lets through, and the steps that use them.
fn uses<'a>(
    reference: &'a Reference,
    input: &'a str,
    passes: impl Fn(Op) -> bool,
) -> FxHashSet<(Op, usize)> {
    let (mut reached, mut uses) = (FxHashSet::from_iter([input]), FxHashSet::default());
    for step in &reference.steps {
        let operands = step.operands();
        let used = operands.iter().positions(|name| reached.contains(name)).collect_vec();
        uses.extend(used.iter().map(|&at| (step.op(), at.min(2))));
        if !used.is_empty() && passes(step.op()) {
            reached.extend(step.results());
        }
    }
    uses
}

/// Reads the role of each input off `example`. Those at the positions in `keep` stay as they are.
pub(super) fn study(reference: &Reference, example: &[Tensor], keep: &[usize]) -> Vec<Input> {
    use Op::*;
    let last_element = |output: usize| {
        let shape = reference.shape(&reference.outputs[output]);
        let region = shape.iter().map(|&size| size.saturating_sub(1)..size).collect();
        Plan::new(reference, output, &region, DEAREST)
    };
    let plans = (0..reference.outputs.len()).filter_map(last_element).collect_vec();
    let floats = || example.iter().filter(|it| it.dtype().is_float());
    let largest = floats().map(Tensor::count).max().unwrap_or(0);
    let are_all_whole = floats().all(|it| sample(it).all(|x| x.fract() == 0.0));
    let is_loop = reference.is_recurrence();
    let study = |(at, (name, tensor)): (usize, (&String, &Tensor))| {
        let finite = codec::values(tensor).filter(|x| x.is_finite());
        let range = finite.fold((f64::MAX, f64::MIN), |(lo, hi), x| (lo.min(x), hi.max(x)));
        let sizes = sample(tensor).filter(|&x| x != 0.0 && x > MASKED && x.is_finite());
        let (sum, count) = sizes.fold((0.0, 0.0), |(sum, count), x| (sum + x.abs(), count + 1.0));
        let scale = if count > 0.0 { (1.25 * sum / count).log2().round().exp2() } else { 1.0 };
        let direct = uses(reference, name, |op| matches!(op, Identity | Cast | Add | Mul | Neg));
        let scores = uses(reference, name, |op| {
            matches!(op, Identity | Cast | Add | Sub | Mul | Div | Where | Tanh)
        });
        let is_used_by = |ops: &[Op]| direct.iter().any(|it| ops.contains(&it.0));
        let is_one_signed = range.0 >= 0.0 && range.1 > 0.0 || range.1 <= 0.0 && range.0 < 0.0;
        let is_small = tensor.count() * 8 <= largest;
        // Offsets are compared or subtracted, and sorted labels repeat.
        let is_positions = || {
            !is_used_by(&[Less, LessOrEqual, Greater, GreaterOrEqual, Sub, ScatterElements])
                && tensor.bits().all_unique()
        };
        let mask = mask_value(tensor);
        let role = match tensor.dtype() {
            _ if keep.contains(&at) || tensor.count() == 0 => Role::Kept,
            DType::Bool => Role::Mask(1.0),
            DType::F8E8M0 => Role::Listed,
            dtype if !dtype.is_float() && is_ordered(tensor) && !is_positions() => Role::Kept,
            dtype if !dtype.is_float() => Role::Integer,
            _ if mask.is_some() => mask.map_or(Role::Kept, Role::Mask),
            _ if range.0 > range.1 => Role::Kept,
            _ if range.0 < range.1 && has_structure(tensor) => Role::Kept,
            _ if range.0 < range.1 && !are_all_whole && holds_codes(tensor) => Role::Listed,
            _ if !is_one_signed => Role::Free,
            _ if is_loop || is_used_by(&[CumSum, CumProd]) && example.len() > 1 => Role::Listed,
            _ if is_used_by(&[CumProd]) => Role::Listed,
            _ if is_small || is_used_by(&[Log, Sqrt, Pow]) || direct.contains(&(Div, 1)) => {
                Role::Signed(if range.1 > 0.0 { 1.0 } else { -1.0 })
            }
            _ => Role::Free,
        };
        let widest =
            |a: Vec<usize>, b: Vec<usize>| a.iter().zip(b).map(|(&a, b)| a.max(b)).collect();
        let spans = plans
            .iter()
            .filter_map(|plan| plan.spans(at))
            .fold(vec![1; tensor.shape().len()], widest);
        let summed = spans.iter().positions(|&span| span > 1);
        Input {
            example: tensor.clone(),
            role,
            summed: summed.sorted_by_key(|&axis| (tensor.shape()[axis], axis)).rev().collect(),
            spans,
            scale,
            range,
            has_infinity: sample(tensor).any(|x| x == f64::NEG_INFINITY),
            is_logit: scores
                .iter()
                .any(|it| matches!(it.0, Softmax | LogSoftmax | ReduceLogSumExp))
                || scores.contains(&(Exp, 0)) && scores.contains(&(ReduceMax, 0)),
        }
    };
    reference.inputs.iter().zip(example).enumerate().map(study).collect()
}

/// All the elements of a small tensor, and a spread of a large one's.
fn sample(tensor: &Tensor) -> impl Iterator<Item = f64> + '_ {
    let step = (tensor.count() >> 16) | 1;
    (0..tensor.count()).step_by(step).map(|at| codec::decode(tensor.dtype(), tensor.bits_at(at)))
}

/// The value that hides a score, if the tensor holds only that and zeros.
fn mask_value(tensor: &Tensor) -> Option<f64> {
    let off = sample(tensor).filter(|&x| x != 0.0).all_equal_value().ok()?;
    let has_both = sample(tensor).contains(&0.0);
    (off <= MASKED || off == 1.0 && has_both).then_some(off)
}

/// Whether integers ascend, as offsets and sorted indices do.
fn is_ordered(tensor: &Tensor) -> bool {
    let values = || codec::values(tensor);
    tensor.count() > 2 && values().is_sorted() && !values().all_equal()
}

/// Whether floats stand for integers or for powers of two, as zero points and shared exponents do.
fn holds_codes(tensor: &Tensor) -> bool {
    let is_power = |x: f64| x > 0.0 && x.log2().fract() == 0.0;
    tensor.count() >= 8
        && tensor.dtype().bits() >= 16
        && (sample(tensor).all(|x| x.fract() == 0.0) || sample(tensor).all(is_power))
}

/// Whether each row repeats itself as a rotary table does, or sums to 1, or is part of a triangle.
fn has_structure(tensor: &Tensor) -> bool {
    let Some(&width) = tensor.shape().last().filter(|&&width| width >= 2) else { return false };
    let value = |at: usize| codec::decode(tensor.dtype(), tensor.bits_at(at));
    let rows = || (0..tensor.count()).step_by(width);
    let repeats = |twin: &dyn Fn(usize) -> usize| {
        let is_twin = |row: usize, at: usize| value(row + at).abs() == value(row + twin(at)).abs();
        width.is_multiple_of(2) && rows().all(|row| (0..width).all(|at| is_twin(row, at)))
    };
    let is_distribution = |row: usize| {
        let values = || (row..row + width).map(value);
        values().all(|x| x >= 0.0) && (values().sum::<f64>() - 1.0).abs() < 0.01
    };
    let height = tensor.shape().iter().nth_back(1).copied().filter(|&height| height == width);
    let is_triangle = |is_outside: fn(usize, usize) -> bool| {
        let is_clear = |at: usize| !is_outside(at / width % width, at % width) || value(at) == 0.0;
        height.is_some() && (0..tensor.count()).all(is_clear)
    };
    let is_flat = || sample(tensor).map(f64::abs).all_equal();
    (repeats(&|at| (at + width / 2) % width) || repeats(&|at| at ^ 1)) && !is_flat()
        || rows().all(is_distribution)
        || is_triangle(|row, column| row < column)
        || is_triangle(|row, column| row > column)
}
