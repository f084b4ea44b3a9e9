//! Nodes that rearrange a tensor of known shape, spelled so that every opset takes them.

use tensorproof_ir::{DType, GraphBuilder, Op, Result, Tensor, TensorType};

pub(crate) fn integers(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

pub(crate) fn reshape(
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

pub(crate) fn transpose(graph: &mut GraphBuilder, x: &str, order: &[usize]) -> String {
    graph.node(Op::Transpose, [x]).with("perm", integers(order)).output()
}
