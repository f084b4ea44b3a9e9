//! Edits that make the elements of tensors plainer.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Attribute, DType, Op, Tensor};
use tensorproof_reference::codec;

use super::attributes::names_a_type;
use super::{Edit, leaf};
use crate::case::{Case, Traced};

/// Integers that are nearer than `value` to 0 or 1, the nearest first.
pub(super) fn simpler_integers(value: i64) -> impl Iterator<Item = i64> + use<> {
    let step = (value.unsigned_abs() < 16).then(|| value - value.signum());
    let options = [0, 1, value.signum(), 2, value / 64, value / 2].into_iter().chain(step);
    let complexity = |number: i64| (number.unsigned_abs(), number < 0);
    options.filter(move |&option| complexity(option) < complexity(value)).unique()
}

/// Simplifies shapes, axes and counts, one element at a time.
pub(super) fn parameters(traced: &Traced) -> Vec<Edit<'_>> {
    let mut edits: Vec<Edit> = Vec::new();
    for (name, tensor) in traced.case.leaves(0) {
        // A Reshape that works a size out for itself lets its operand shrink.
        let nodes = &traced.graph().nodes;
        let reshapes = nodes.iter().any(|node| node.op == Op::Reshape && node.inputs[1] == *name);
        for (place, &value) in leaf::as_parameters(tensor).into_iter().flatten().enumerate() {
            for simpler in simpler_integers(value).chain((reshapes && value > 2).then_some(-1)) {
                edits.push(Box::new(move |case| {
                    leaf::replace(case, name, |tensor| {
                        rewrite(tensor, &(place..place + 1), |_, _| Some(simpler as f64))
                    })
                }));
            }
        }
    }
    edits
}

/// Moves each element type to f32, or failing that to i32, so that one which stays matters.
pub(super) fn types(traced: &Traced) -> Vec<Edit<'_>> {
    let is_data = |tensor: &&Tensor| leaf::as_parameters(tensor).is_none();
    let tensors = || traced.values[0].values();
    let unusual =
        tensors().map(Tensor::dtype).filter(|&dtype| dtype != DType::F32).sorted().dedup();
    let mut edits: Vec<Edit> = Vec::new();
    for (from, to) in unusual.cartesian_product([DType::F32, DType::I32]) {
        if from != to && (to.is_float() || from.is_integer()) {
            edits.push(Box::new(move |case| retype(case, from, to, &|_| true)));
            edits.push(Box::new(move |case| retype(case, from, to, &|tensor| is_data(&tensor))));
        }
    }
    edits
}

/// Sets stretches of data to 1 or 0, or to small distinct numbers, or rounds them.
pub(super) fn data(traced: &Traced) -> Vec<Edit<'_>> {
    /// A plainer value for the element at some place, if it has one.
    type Change = fn(usize, f64) -> Option<f64>;
    fn is_trivial(value: f64) -> bool {
        value == 1.0 || value.to_bits() == 0
    }
    fn is_small(value: f64) -> bool {
        (0.0..100.0).contains(&value) && value.fract() == 0.0 && value.is_sign_positive()
    }
    const CHANGES: [Change; 6] = [
        |_, value| (!is_trivial(value)).then_some(1.0),
        |_, value| (!is_trivial(value)).then_some(0.0),
        |place, value| (!is_small(value)).then_some((place % 98 + 2) as f64),
        |_, value| (!is_small(value)).then_some(-1.0),
        |_, value| format!("{value:.0e}").parse().ok(),
        |_, value| Some((value * 2.0).round() / 2.0),
    ];
    let mut edits: Vec<Edit> = Vec::new();
    for (name, tensor) in traced.case.leaves(0) {
        let is_constant = traced.graph().constants.contains_key(name);
        let runs = if is_constant { 1 } else { traced.values.len() };
        for (run, change) in (0..runs).cartesian_product(CHANGES) {
            let count = traced.values[run][name].count().max(tensor.count());
            for stretch in stretches(count) {
                edits.push(Box::new(move |case| {
                    let tensor = leaf::tensors(case, name).swap_remove(run);
                    let plainer = rewrite(tensor, &stretch, change).filter(|new| new != tensor)?;
                    *tensor = plainer;
                    Some(())
                }));
            }
        }
    }
    edits
}

/// The whole of `count` elements, then its halves, and so on down to sixteenths.
fn stretches(count: usize) -> impl Iterator<Item = Range<usize>> {
    let parts =
        move |parts| (0..parts).map(move |part| count * part / parts..count * (part + 1) / parts);
    [1, 2, 4, 8, 16].into_iter().flat_map(parts).filter(|stretch| !stretch.is_empty()).unique()
}

fn rewrite(
    tensor: &Tensor,
    stretch: &Range<usize>,
    change: impl Fn(usize, f64) -> Option<f64>,
) -> Option<Tensor> {
    let dtype = tensor.dtype();
    let bits = tensor.bits().enumerate().map(|(place, bits)| {
        let new = stretch.contains(&place).then(|| change(place, codec::decode(dtype, bits)));
        new.flatten().map_or(bits, |value| codec::encode(dtype, value))
    });
    leaf::rebuild(tensor, tensor.shape(), bits)
}

fn retype(case: &mut Case, from: DType, to: DType, wanted: &dyn Fn(&Tensor) -> bool) -> Option<()> {
    let graph = &mut case.model.graph;
    let mut tensors =
        graph.constants.values_mut().chain(case.runs.iter_mut().flatten()).collect_vec();
    for (name, value) in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        match value {
            Attribute::Tensor(tensor) => tensors.push(tensor),
            _ if names_a_type(name) && *value == from.into() => *value = to.into(),
            _ => {}
        }
    }
    for tensor in tensors.into_iter().filter(|tensor| tensor.dtype() == from && wanted(tensor)) {
        *tensor = codec::tensor(to, tensor.shape(), codec::values(tensor)).ok()?;
    }
    Some(())
}
