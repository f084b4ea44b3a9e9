//! ONNX files, from import to a run.

use tensorproof_engine::{Options, Session};
use tensorproof_ir::{Dim, ErrorKind, Graph, Result, Tensor, TensorType, ValueInfo, onnx, require};
use tensorproof_reference::{self as reference, codec};

use super::engine;
use crate::{Case, Law, Trial};

/// Larger inputs are only planned for.
const MOST_ELEMENTS: usize = 1 << 12;

pub(super) fn check(input: &[u8]) -> Result<()> {
    let Ok(model) = onnx::decode(input.to_vec()) else { return Ok(()) };
    // Bytes are compared, because a NaN attribute makes a model differ from itself.
    let encoded = onnx::encode(&model);
    require!(onnx::encode(&onnx::decode(encoded.clone())?) == encoded, "writing changes {model:?}");

    let Some(types) = input_types(&model.graph) else { return Ok(()) };
    let is_small = types.iter().all(|ty| ty.count() <= MOST_ELEMENTS);
    let inputs = is_small
        .then(|| types.iter().map(small_numbers).collect::<Result<Vec<_>>>())
        .transpose()?;
    let verdict =
        inputs.as_ref().map(|inputs| reference::run(&model, inputs).map_err(|error| error.kind()));
    let law = match verdict {
        Some(Ok(_)) => Law::Allowed,
        Some(Err(ErrorKind::Invalid)) => Law::Refused,
        // Nothing is known of the results, but planning must still end, and without a panic.
        _ => {
            let options = Options { threads: 1, ..Options::default() };
            let _ = Session::new(model, &options).and_then(|session| session.steps(&types));
            return Ok(());
        }
    };
    engine::uphold(&Trial { law, ..Trial::of(Case { model, runs: inputs.into_iter().collect() }) })
}

/// The declared types, with 2 for each size that is left open.
fn input_types(graph: &Graph) -> Option<Vec<TensorType>> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
    let ty = |input: &ValueInfo| {
        TensorType::new(input.dtype?, input.shape.iter().flatten().map(size).collect::<Vec<_>>())
            .ok()
    };
    graph.inputs.iter().map(ty).collect()
}

/// Integers are 0 or 1, so that most indices are valid.
fn small_numbers(ty: &TensorType) -> Result<Tensor> {
    let values: &[f64] =
        if ty.dtype().is_float() { &[1.0, -2.0, 0.5, 3.0, 0.0] } else { &[1.0, 0.0, 0.0] };
    codec::tensor(ty.dtype(), ty.shape(), values.iter().copied().cycle().take(ty.count()))
}
