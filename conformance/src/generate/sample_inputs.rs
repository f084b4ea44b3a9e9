//! Generated-up inputs for a user's model.

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorproof_ir::{Dim, Error, Graph, Result, Tensor, TensorType, ValueInfo, invalid};
use tensorproof_reference::codec;

use super::Source;

/// Inputs that fit the declarations of `graph`, the same on every call.
///
/// Floats lie in [-1, 1] and other types are 0 or 1, which suits images, token ids and masks.
/// `sizes` gives symbolic dimensions by name. Any other is 1 if it comes first, and else 32.
pub fn sample_inputs(graph: &Graph, sizes: &[(String, usize)]) -> Result<Vec<Tensor>> {
    let symbols = symbol_sizes(graph, sizes)?;
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        Dim::Symbolic(name) => symbols[name],
        Dim::Unknown => usual_size(axis),
    };
    let source = Source::from_seed(0);
    let sample = |input: &ValueInfo| {
        let (dtype, dims) = input.dtype.zip(input.shape.as_ref()).ok_or_else(|| {
            invalid!("it is declared only as {}, so it must be given", input.describe_type())
        })?;
        fill(&TensorType::new(dtype, dims.iter().enumerate().map(size).collect_vec())?, &source)
    };
    graph.inputs.iter().map(|input| sample(input).map_err(|e| e.in_tensor(&input.name))).collect()
}

fn usual_size(axis: usize) -> usize {
    if axis == 0 { 1 } else { 32 }
}

/// The size of each symbolic dimension: as `given`, or else the usual one where it first appears.
fn symbol_sizes(graph: &Graph, given: &[(String, usize)]) -> Result<BTreeMap<String, usize>> {
    let mut sizes = BTreeMap::new();
    for (axis, dim) in graph.inputs.iter().flat_map(|it| it.shape.iter().flatten().enumerate()) {
        if let Dim::Symbolic(name) = dim {
            sizes.entry(name.clone()).or_insert(usual_size(axis));
        }
    }
    for (name, size) in given {
        let Some(slot) = sizes.get_mut(name) else {
            let known = sizes.into_keys().collect();
            return Err(Error::UnknownName { role: "dimension", name: name.clone(), known });
        };
        *slot = *size;
    }
    Ok(sizes)
}

fn fill(ty: &TensorType, source: &Source) -> Result<Tensor> {
    Error::check_limit("a made-up input's element count", ty.count() as u128, 1 << 28)?;
    let value = |place| match ty.dtype().is_float() {
        true => source.int(-(1 << 24)..=1 << 24) as f64 / f64::from(1 << 24),
        // A mask with nothing set makes for NaN.
        false => f64::from(place == 0 || source.chance(75)),
    };
    codec::tensor(ty.dtype(), ty.shape(), (0..ty.count()).map(value))
}
