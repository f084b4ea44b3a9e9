//! The tensors that a case spells out: its inputs and constants.

use tensorproof_ir::{Tensor, TensorType};

use crate::Case;

/// The tensors called `name`: one if it is a constant, and one for each run if it is an input.
pub(super) fn tensors<'a>(case: &'a mut Case, name: &str) -> Vec<&'a mut Tensor> {
    let graph = &mut case.model.graph;
    match graph.inputs.iter().position(|input| input.name == name) {
        Some(position) => case.runs.iter_mut().map(|run| &mut run[position]).collect(),
        None => graph.constants.get_mut(name).into_iter().collect(),
    }
}

/// Replaces each of the [`tensors`] called `name`.
pub(super) fn replace(
    case: &mut Case,
    name: &str,
    change: impl Fn(&Tensor) -> Option<Tensor>,
) -> Option<()> {
    tensors(case, name).into_iter().try_for_each(|tensor| change(tensor).map(|new| *tensor = new))
}

/// A tensor of the same element type as `like`.
pub(super) fn rebuild(
    like: &Tensor,
    shape: impl Into<Vec<usize>>,
    bits: impl IntoIterator<Item = u64>,
) -> Option<Tensor> {
    Tensor::from_bits(TensorType::new(like.dtype(), shape).ok()?, bits).ok()
}

/// The elements of a tensor that looks like a shape, a list of axes or a count.
pub(super) fn as_parameters(tensor: &Tensor) -> Option<&[i64]> {
    tensor.as_slice().ok().filter(|values| tensor.shape().len() <= 1 && values.len() <= 10)
}
