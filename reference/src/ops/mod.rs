//! The ops, a file to each family.

mod activation;
mod cast;
mod elementwise;

use tensorproof_ir::{Op, unsupported};

use self::elementwise::{binary, bitwise, comparison, function, to_whole, unary};
use crate::Result;
use crate::call::Call;
use crate::number::{Extreme, Function, Scalar};
use crate::value::Value;

/// The outputs of any node but `If`, which needs the interpreter.
pub(crate) fn eval(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    let output = match call.node.op {
        Op::Abs => unary(call, |x| m.abs(x)),
        Op::Acos => function(call, Function::Acos),
        Op::Acosh => function(call, Function::Acosh),
        Op::Asin => function(call, Function::Asin),
        Op::Asinh => function(call, Function::Asinh),
        Op::Atan => function(call, Function::Atan),
        Op::Atanh => function(call, Function::Atanh),
        Op::Ceil => to_whole(call, f64::ceil),
        Op::Cos => function(call, Function::Cos),
        Op::Cosh => function(call, Function::Cosh),
        Op::Erf => function(call, Function::Erf),
        Op::Exp => function(call, Function::Exp),
        Op::Expm1 => function(call, Function::Expm1),
        Op::Floor => to_whole(call, f64::floor),
        Op::IsInf => elementwise::is_inf(call),
        Op::IsNaN => elementwise::is_nan(call),
        Op::Log => function(call, Function::Log),
        Op::Log1p => function(call, Function::Log1p),
        Op::Neg => unary(call, |x| m.neg(x)),
        Op::Reciprocal => unary(call, |x| m.div(m.one(), x)),
        Op::Round => to_whole(call, f64::round_ties_even),
        Op::Sign => elementwise::sign(call),
        Op::Sin => function(call, Function::Sin),
        Op::Sinh => function(call, Function::Sinh),
        Op::Sqrt => unary(call, |x| m.sqrt(x)),
        Op::Tan => function(call, Function::Tan),
        Op::Tanh => function(call, Function::Tanh),

        Op::Add => binary(call, |a, b| m.add(a, b)),
        Op::Clip => elementwise::clip(call),
        Op::Div => binary(call, |a, b| m.div(a, b)),
        Op::Max => elementwise::extreme(call, Extreme::Max),
        Op::Mean => call.zip_inputs(m.dtype, &|x| m.mean(x.iter().copied())),
        Op::Min => elementwise::extreme(call, Extreme::Min),
        Op::Mod => elementwise::modulo(call),
        Op::Mul => binary(call, |a, b| m.mul(a, b)),
        Op::Pow => binary(call, |a, b| m.pow(a, b)),
        Op::Sub => binary(call, |a, b| m.sub(a, b)),
        Op::Sum => call.zip_inputs(m.dtype, &|x| m.sum(x.iter().copied())),

        Op::And | Op::BitwiseAnd => bitwise(call, |a, b| a & b),
        Op::BitShift => elementwise::bit_shift(call),
        Op::Equal => comparison(call, Scalar::equals),
        Op::Greater => comparison(call, |a, b| b.less(a)),
        Op::GreaterOrEqual => comparison(call, |a, b| b.at_most(a)),
        Op::Less => comparison(call, Scalar::less),
        Op::LessOrEqual => comparison(call, Scalar::at_most),
        Op::Not | Op::BitwiseNot => elementwise::invert(call),
        Op::Or | Op::BitwiseOr => bitwise(call, |a, b| a | b),
        Op::Where => elementwise::select(call),
        Op::Xor | Op::BitwiseXor => bitwise(call, |a, b| a ^ b),

        Op::Celu
        | Op::Elu
        | Op::Gelu
        | Op::HardSigmoid
        | Op::HardSwish
        | Op::LeakyRelu
        | Op::Mish
        | Op::Relu
        | Op::Selu
        | Op::Shrink
        | Op::Softsign
        | Op::Swish
        | Op::ThresholdedRelu => activation::activation(call),
        Op::GeGLU | Op::SwiGLU => activation::gated_unit(call),
        Op::PRelu => activation::prelu(call),
        Op::Sigmoid => function(call, Function::Sigmoid),
        Op::Softplus => function(call, Function::Softplus),

        Op::BitCast => cast::bit_cast(call),
        Op::Cast | Op::CastLike => cast::cast(call),

        op => Err(unsupported!("{op} in the reference")),
    };
    Ok(vec![output?])
}
