//! Made-up inputs for a user's model.

use itertools::Itertools;
use tensorproof_ir::{Dim, Error, Graph, Result, Tensor, TensorType, ValueInfo, invalid};
use tensorproof_reference::codec;

use crate::Source;

/// Inputs that fit the declarations of `graph`, the same on every call.
///
/// Floats lie in [-1, 1] and other types are 0 or 1, which suits images, token ids and masks.
/// `sizes` gives symbolic dimensions by name. Any other is 1 if it comes first, and else 32.
pub fn sample_inputs(graph: &Graph, sizes: &[(String, usize)]) -> Result<Vec<Tensor>> {
    let dims = graph.inputs.iter().flat_map(|input| input.shape.iter().flatten().enumerate());
    let symbols = dims.filter(|(_, dim)| matches!(dim, Dim::Symbolic(_)));
    let usual = |axis| if axis == 0 { 1 } else { 32 };
    let symbols = symbols.map(|(axis, dim)| (dim.to_string(), usual(axis))).collect_vec();
    if let Some((name, _)) = sizes.iter().find(|given| symbols.iter().all(|own| own.0 != given.0)) {
        let known = symbols.into_iter().map(|(name, _)| name).unique().collect();
        return Err(Error::UnknownName { role: "dimension", name: name.clone(), known });
    }
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        _ => sizes
            .iter()
            .chain(&symbols)
            .find(|named| named.0 == dim.to_string())
            .map_or(usual(axis), |named| named.1),
    };
    let source = Source::from_seed(0);
    let sample = |input: &ValueInfo| {
        let (dtype, dims) = input.dtype.zip(input.shape.as_ref()).ok_or_else(|| {
            invalid!("it is declared only as {}, so it must be given", input.describe_type())
        })?;
        let ty = TensorType::new(dtype, dims.iter().enumerate().map(size).collect_vec())?;
        Error::check_limit("a made-up input's element count", ty.count() as u128, 1 << 28)?;
        let value = |place| match dtype.is_float() {
            true => source.int(-(1 << 24)..=1 << 24) as f64 / f64::from(1 << 24),
            // A mask with nothing set makes for NaN.
            false => f64::from(place == 0 || source.chance(75)),
        };
        codec::tensor(dtype, ty.shape(), (0..ty.count()).map(value))
    };
    graph.inputs.iter().map(|input| sample(input).map_err(|e| e.in_tensor(&input.name))).collect()
}
