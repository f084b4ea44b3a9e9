//! The parts that ops play in a conversion.

use tensorproof_ir::{Node, Op};

use crate::case::axes::is_dequantize;

pub(super) fn is_quantize(op: Op) -> bool {
    matches!(op, Op::QuantizeLinear | Op::MsQuantizeLinear | Op::DynamicQuantizeLinear)
}

/// Whether `op` gives the numbers of its operand again, in another type.
pub(super) fn is_wrapper(op: Op) -> bool {
    is_quantize(op) || is_dequantize(op) || matches!(op, Op::Cast | Op::CastLike | Op::Identity)
}

/// Whether `op` only moves the elements of its first operand.
#[rustfmt::skip]
pub(super) fn is_move(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Dropout | Expand | Flatten | Gather | GatherElements | Reshape | Slice | Split | Squeeze
            | Transpose | Unsqueeze
    )
}

/// Whether `node` makes, reads or multiplies quantised numbers.
#[rustfmt::skip]
pub(super) fn is_quantised(node: &Node) -> bool {
    use Op::*;
    let is_named_so = |name: &str| name.starts_with('Q') || name.contains("Quant") || name.ends_with("Bnb4");
    is_quantize(node.op) || is_dequantize(node.op)
        || node.unknown_op().is_some_and(|op| is_named_so(&op.name))
        || matches!(
            node.op,
            ConvInteger | DequantizePacked | DynamicQuantizeLSTM | DynamicQuantizeMatMul
                | GatherBlockQuantized | MatMulInteger | MatMulIntegerToFloat | MatMulNBits
                | QLinearConv | QLinearMatMul
        )
}

/// The scale and the zero point of a node whose result is quantised, as in onnxruntime's
/// `QOperator` format.
pub(super) fn result_scale(node: &Node) -> Option<&[String]> {
    let first = match node.unknown_op().map_or(node.op.name(), |op| &op.name) {
        "QLinearConcat" => 0,
        "QLinearAveragePool"
        | "QLinearGlobalAveragePool"
        | "QLinearLeakyRelu"
        | "QLinearSigmoid"
        | "QLinearSoftmax" => 3,
        "QLinearAdd" | "QLinearConv" | "QLinearMatMul" | "QLinearMul" => 6,
        "QGemm" | "QLinearWhere" => 7,
        _ => return None,
    };
    node.inputs.get(first..first + 2).filter(|names| names.iter().all(|name| !name.is_empty()))
}

/// Whether onnxruntime's quantisers touch `op`, so that it is worth excluding.
pub(super) fn is_quantisable(op: Op) -> bool {
    quantises_operands(op) || follows_operand(op)
}

/// Whether onnxruntime's static quantiser quantises the operands of `op` as well as its result.
#[rustfmt::skip]
pub(super) fn quantises_operands(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Add | ArgMax | BatchNormalization | Concat | Conv | ConvTranspose | CumSum
            | EmbedLayerNormalization | Gemm | GlobalAveragePool | InstanceNormalization
            | LayerNormalization | LeakyRelu | LSTM | MatMul | MsAttention | Mul | Pad | Sigmoid
            | Softmax | Split
    )
}

/// Whether it quantises the result of `op` only where the operand is quantised already.
#[rustfmt::skip]
fn follows_operand(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        AveragePool | Clip | Flatten | Gather | GatherElements | MaxPool | Relu | Reshape | Resize
            | Slice | Squeeze | TopK | Transpose | Unsqueeze | Where
    )
}
