//! Writing the small graphs that this module's calls run.

use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::{DType, GraphBuilder, Model, Op, Result, Tensor, TensorType};

/// A model with inputs of the given types, and the one output that `build` computes from them.
pub(super) fn model_of(
    inputs: &[TensorType],
    build: impl FnOnce(&mut GraphBuilder, &[&str]) -> Result<String>,
) -> Result<Model> {
    let mut graph = GraphBuilder::new();
    let declare =
        |(ty, at): (&TensorType, usize)| graph.input(&format!("x{at}"), ty.dtype(), ty.shape());
    let names: Vec<String> = inputs.iter().zip(0..).map(declare).collect();
    let output = build(&mut graph, &names.iter().map(String::as_str).collect::<Vec<_>>())?;
    graph.output(&output);
    graph.finish(*OPSETS.end())
}

pub(super) fn integers(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

pub(super) fn reshape(
    graph: &mut GraphBuilder,
    x: &str,
    dtype: DType,
    shape: &[usize],
) -> Result<String> {
    // To `Reshape`, a 0 means the operand's own size.
    if shape.contains(&0) {
        return Ok(graph.constant(Tensor::from_bits(TensorType::new(dtype, shape)?, [])?));
    }
    let shape = graph.constant(Tensor::vector(integers(shape)));
    Ok(graph.op(Op::Reshape, [x, &shape]))
}

pub(super) fn transpose(graph: &mut GraphBuilder, x: &str, order: &[usize]) -> String {
    graph.node(Op::Transpose, [x]).with("perm", integers(order)).output()
}
