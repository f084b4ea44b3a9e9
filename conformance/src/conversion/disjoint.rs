//! Whether the two sides of a pair have no allowed result in common.
//!
//! The question is of functions and not of runtimes, so any sets that hold the exact results will do,
//! and the tightest are taken. A constant of one side alone may have been folded from the other's, or
//! be a rounded √2, and so stands for anything that rounds to it.

use tensorproof_ir::{DType, Op, Result, Tensor, TensorType, invalid};
use tensorproof_reference::codec::{self, Format};
use tensorproof_reference::{Allowed, AllowedTensor, Interpreter, Profile};

use super::noise;
use super::pair::{Pair, cast};
use crate::{Case, text};

/// The most elements of a constant that is taken as rounded. Sets are many times the size of bits.
const UNROUNDED_ELEMENTS: usize = 1 << 22;

/// The ULPs of their largest element by which two spellings of a function may part. Folding a
/// constant takes a few roundings, which bounds in `f64` know nothing of.
pub(super) const USUAL_ULPS: f64 = 32.0;

/// The types in which both sides are bounded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Declared,
    /// `f64`, for a region as deep as an attention, whose bounds in `f32` allow too much.
    Wide,
}

/// BEFORE's allowed result and AFTER's, of which no tensor is both.
pub(super) struct Disjoint {
    pub(super) allowed: [AllowedTensor; 2],
    pub(super) arithmetic: Arithmetic,
    /// The element that shows it best, unless it is their sizes that differ.
    pub(super) index: Option<usize>,
}

impl Disjoint {
    pub(super) fn find(pair: &Pair, arithmetic: Arithmetic) -> Result<Option<Disjoint>> {
        let (shared, sides) = (pair.shared(), pair.sides());
        let [old, new] =
            sides.each_ref().map(|side| bound(side, &|it| shared.contains(it), arithmetic));
        let allowed = [old?, new?];
        let [old, new] = allowed.each_ref().map(ranges);
        if old.len() != new.len() {
            return Ok(Some(Disjoint { allowed, arithmetic, index: None }));
        }
        let [was, is] = sides.map(|side| side.model.graph.outputs[0].dtype);
        let finite = old.iter().map(|it| it.low.abs()).filter(|x| x.is_finite());
        let largest = finite.fold(0.0, f64::max);
        let slack = |range: &Range| match (arithmetic, is.and_then(Format::of)) {
            (Arithmetic::Wide, Some(format)) => USUAL_ULPS * format.ulp(largest),
            // Rounding the result to a narrower type is no change of function.
            (_, Some(format)) if was != is => format.ulp(range.high.abs().min(format.max)),
            _ => 0.0,
        };
        let gaps = old.iter().zip(&new).map(|(old, new)| old.gap(new) - slack(old)).enumerate();
        let widest = gaps.filter(|it| it.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1));
        Ok(widest.map(|(index, _)| Disjoint { allowed, arithmetic, index: Some(index) }))
    }

    /// What the result called `name` is on each side.
    pub(super) fn describe(&self, name: &str) -> String {
        let [old, new] = &self.allowed;
        let Some(index) = self.index else {
            return format!("{name} is {} in BEFORE and {} in AFTER", old.ty(), new.ty());
        };
        let place = text::subscript(index, new.ty().shape());
        let [old, new] = [old, new].map(|it| it.elements()[index].describe(it.ty().dtype()));
        let wide = if self.arithmetic == Arithmetic::Wide { "in f64, " } else { "" };
        format!("{wide}{name}{place} must be {old} in BEFORE and {new} in AFTER")
    }
}

fn bound(
    side: &Case,
    is_shared: &dyn Fn(&str) -> bool,
    arithmetic: Arithmetic,
) -> Result<AllowedTensor> {
    let profile =
        Profile { wide_accumulator: true, one_pass_variance: false, ..Profile::default() };
    let (graph, mut interpreter) =
        (&side.model.graph, Interpreter::new(side.model.opset, &profile));
    for (name, leaf) in side.leaves(0) {
        let is_wide = arithmetic == Arithmetic::Wide && leaf.dtype().is_float();
        if graph.constants.contains_key(name) && !is_shared(name) && may_be_rounded(leaf) {
            interpreter.insert_unrounded(name, leaf.clone());
            is_wide.then(|| interpreter.eval(&cast(name, name, DType::F64))).transpose()?;
        } else {
            let dtype = if is_wide { DType::F64 } else { leaf.dtype() };
            interpreter.insert(name, noise::convert(leaf, &TensorType::new(dtype, leaf.shape())?));
        }
    }
    for node in &graph.nodes {
        let makes_float = node.op == Op::Cast && node.dtype("to")?.is_some_and(DType::is_float);
        match makes_float && arithmetic == Arithmetic::Wide {
            true => interpreter.eval(&cast(&node.inputs[0], &node.outputs[0], DType::F64))?,
            false => interpreter.eval(node)?,
        }
        // In `(1 - mask) * -3e38`, the reference allows for multiplying out, which leaves nothing.
        let Some(result) = node.results().next() else { continue };
        let is_sum = matches!(node.op, Op::Add | Op::Sub);
        let sets = is_sum.then(|| interpreter.allowed(result)).flatten();
        if sets.is_some_and(|it| ranges(&it).iter().all(Range::is_zero_or_one))
            && let Some(bits) = interpreter.tensor(result)
        {
            interpreter.insert(result, bits);
        }
    }
    let result = interpreter.allowed(&graph.outputs[0].name);
    Ok(result.ok_or_else(|| invalid!("its result is no tensor"))?)
}

/// Whether a constant may be the rounding of another. Exponents, masks and scales such as ½ are not.
fn may_be_rounded(constant: &Tensor) -> bool {
    let is_plain = |x: f64| (x * 16.0).fract() == 0.0;
    constant.dtype().is_float()
        && constant.count() <= UNROUNDED_ELEMENTS
        && !codec::values(constant).all(is_plain)
}

/// The least and the greatest number of a set, which are NaN if it has none.
struct Range {
    low: f64,
    high: f64,
    has_nan: bool,
}

fn ranges(tensor: &AllowedTensor) -> Vec<Range> {
    let range = |&set: &Allowed| {
        let (ends, nan) = match set {
            Allowed::Exactly(only) => ([only, only], false),
            Allowed::Either(first, second) => ([first, second], false),
            Allowed::Between { low, high, nan } => ([low, high], nan),
            Allowed::Anything => {
                return Range { low: f64::NEG_INFINITY, high: f64::INFINITY, has_nan: true };
            }
        };
        let [a, b] = ends.map(|bits| codec::decode(tensor.ty().dtype(), bits));
        Range { low: a.min(b), high: a.max(b), has_nan: nan || a.is_nan() || b.is_nan() }
    };
    tensor.elements().iter().map(range).collect()
}

impl Range {
    fn is_zero_or_one(&self) -> bool {
        !self.has_nan && self.low == self.high && [0.0, 1.0].contains(&self.low.abs())
    }

    /// The distance to another set, which is positive only if they have nothing in common.
    fn gap(&self, other: &Range) -> f64 {
        match () {
            _ if self.has_nan && other.has_nan => 0.0,
            _ if self.low.is_nan() || other.low.is_nan() => f64::INFINITY,
            _ if self.low > other.high => self.low - other.high,
            _ if other.low > self.high => other.low - self.high,
            _ => 0.0,
        }
    }
}
