//! Checks each ONNX op's operands, works out its result's shape, and spells it in primitives.
//!
//! An op made of several steps widens `f16` and `bf16` to `f32` first, and rounds once at the end.
//! `precision` says which readers skip that rounding.

mod activation;
mod arithmetic;
mod attention;
mod call;
mod cast;
pub(crate) mod containers;
mod contrib;
mod convolution;
mod create;
mod deform;
mod detection;
mod einsum;
mod fourier;
mod gather;
mod graphcore;
mod linear_attention;
mod loss;
mod movement;
mod normalization;
mod packing;
mod pooling;
mod precision;
mod product;
mod quantize;
mod random;
mod ranking;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod scatter;
mod shape;
mod signature;
mod spectrum;
mod unique;
mod window;

use tensorproof_ir::{Node, Op, unsupported};

use self::call::Call;
pub(crate) use self::call::axis_of;
pub(crate) use self::graphcore::conv_params;
pub(crate) use self::graphcore::convolution::params_of_conv;
use crate::build::{Builder, Built};
use crate::program::{Binary, Rank, Scan, Unary, Value};

/// The value of each of `node`'s outputs, but perhaps not of unnamed ones at the end. The node
/// must come from a validated model.
pub(crate) fn node(
    builder: &mut Builder,
    node: &Node,
    opset: u32,
    inputs: &[Option<Value>],
) -> Built<Vec<Value>> {
    let call = Call { node, opset, inputs };
    signature::check_inputs(builder, &call)?;
    let mut outputs = match precision::widened_inputs(builder, &call)? {
        Some((inputs, dtype)) => {
            let result = outputs(builder, &Call { inputs: &inputs, ..call })?[0];
            vec![builder.narrow(result, dtype)?]
        }
        None => outputs(builder, &call)?,
    };
    outputs.truncate(node.outputs.len());
    signature::check_outputs(builder, &call, &outputs)?;
    Ok(outputs)
}

/// Arms that `return` give several outputs.
fn outputs(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    use arithmetic::{binary, unary};
    let only = match call.op {
        Op::Abs => unary(b, call, Unary::Abs),
        Op::Acos => unary(b, call, Unary::Acos),
        Op::Acosh => unary(b, call, Unary::Acosh),
        Op::Asin => unary(b, call, Unary::Asin),
        Op::Asinh => unary(b, call, Unary::Asinh),
        Op::Atan => unary(b, call, Unary::Atan),
        Op::Atanh => unary(b, call, Unary::Atanh),
        Op::Ceil => unary(b, call, Unary::Ceil),
        Op::Cos => unary(b, call, Unary::Cos),
        Op::Cosh => unary(b, call, Unary::Cosh),
        Op::Erf => arithmetic::erf(b, call),
        Op::Exp => unary(b, call, Unary::Exp),
        Op::Expm1 => unary(b, call, Unary::Expm1),
        Op::Floor => unary(b, call, Unary::Floor),
        Op::IsInf => arithmetic::is_inf(b, call),
        Op::IsNaN => arithmetic::is_nan(b, call),
        Op::Log => unary(b, call, Unary::Log),
        Op::Log1p => unary(b, call, Unary::Log1p),
        Op::Neg => unary(b, call, Unary::Neg),
        Op::Reciprocal => b.compute(1.0 / call.input(0)),
        Op::Round => unary(b, call, Unary::RoundEven),
        Op::Sign => unary(b, call, Unary::Sign),
        Op::Sin => unary(b, call, Unary::Sin),
        Op::Sinh => unary(b, call, Unary::Sinh),
        Op::Sqrt => unary(b, call, Unary::Sqrt),
        Op::Tan => unary(b, call, Unary::Tan),
        Op::Tanh => unary(b, call, Unary::Tanh),

        Op::Add => binary(b, call, Binary::Add),
        Op::Clip => arithmetic::clip(b, call),
        Op::Div => binary(b, call, Binary::Div),
        Op::Max => arithmetic::variadic(b, call, Binary::Max),
        Op::Mean | Op::Sum => arithmetic::variadic(b, call, Binary::Add),
        Op::Min => arithmetic::variadic(b, call, Binary::Min),
        Op::Mod => arithmetic::modulo(b, call),
        Op::Mul => binary(b, call, Binary::Mul),
        Op::Pow => arithmetic::pow(b, call),
        Op::Sub => binary(b, call, Binary::Sub),

        Op::And | Op::BitwiseAnd => binary(b, call, Binary::And),
        Op::BitShift => arithmetic::bit_shift(b, call),
        Op::Equal => binary(b, call, Binary::Equal),
        Op::Greater => arithmetic::swapped(b, call, Binary::Less),
        Op::GreaterOrEqual => arithmetic::swapped(b, call, Binary::LessOrEqual),
        Op::Less => binary(b, call, Binary::Less),
        Op::LessOrEqual => binary(b, call, Binary::LessOrEqual),
        Op::Not | Op::BitwiseNot => unary(b, call, Unary::Not),
        Op::Or | Op::BitwiseOr => binary(b, call, Binary::Or),
        Op::Where => arithmetic::choose(b, call),
        Op::Xor | Op::BitwiseXor => binary(b, call, Binary::Xor),

        Op::Celu => activation::apply(b, call, activation::celu),
        Op::Elu => activation::apply(b, call, activation::elu),
        Op::GeGLU => activation::gated(b, call, activation::gelu),
        Op::Gelu => activation::apply(b, call, activation::gelu),
        Op::HardSigmoid => activation::apply(b, call, activation::hard_sigmoid),
        Op::HardSwish => activation::apply(b, call, activation::hard_swish),
        Op::LeakyRelu => activation::apply(b, call, activation::leaky_relu),
        Op::Mish => activation::apply(b, call, activation::mish),
        Op::PRelu => activation::prelu(b, call),
        Op::Relu => activation::relu(b, call),
        Op::Selu => activation::apply(b, call, activation::selu),
        Op::Shrink => activation::shrink(b, call),
        Op::Sigmoid => unary(b, call, Unary::Sigmoid),
        Op::Softplus => activation::apply(b, call, activation::softplus),
        Op::Softsign => activation::apply(b, call, activation::softsign),
        Op::SwiGLU => activation::gated(b, call, activation::swish),
        Op::Swish => activation::apply(b, call, activation::swish),
        Op::ThresholdedRelu => activation::apply(b, call, activation::thresholded_relu),

        Op::BitCast => cast::bit_cast(b, call),
        Op::Cast | Op::CastLike => cast::cast(b, call),

        Op::ArgMax => ranking::arg(b, call, Rank::Greatest),
        Op::ArgMin => ranking::arg(b, call, Rank::Least),
        Op::CumProd => reduction::cumulative(b, call, Scan::Product),
        Op::CumSum => reduction::cumulative(b, call, Scan::Sum),
        Op::LogCumSumExp => reduction::cumulative(b, call, Scan::LogSumExp),
        Op::ReduceL1 => reduction::reduce(b, call, reduction::l1),
        Op::ReduceL2 => reduction::reduce(b, call, reduction::l2),
        Op::ReduceLogSum => reduction::reduce(b, call, reduction::log_sum),
        Op::ReduceLogSumExp => reduction::reduce(b, call, reduction::log_sum_exp),
        Op::ReduceMax => reduction::reduce(b, call, reduction::greatest),
        Op::ReduceMean => reduction::reduce(b, call, reduction::mean),
        Op::ReduceMin => reduction::reduce(b, call, reduction::least),
        Op::ReduceProd => reduction::reduce(b, call, reduction::product),
        Op::ReduceSum => reduction::reduce(b, call, reduction::sum),
        Op::ReduceSumSquare => reduction::reduce(b, call, reduction::sum_square),
        Op::TopK => return ranking::top_k(b, call),

        Op::Hardmax | Op::LogSoftmax | Op::Softmax => loss::softmax(b, call),
        Op::NegativeLogLikelihoodLoss => loss::negative_log_likelihood(b, call),
        Op::SoftmaxCrossEntropyLoss => return loss::cross_entropy(b, call),

        Op::BatchNormalization => return normalization::batch(b, call),
        Op::GroupNormalization | Op::InstanceNormalization => normalization::group(b, call),
        Op::LRN => normalization::local_response(b, call),
        Op::LayerNormalization => return normalization::layer(b, call),
        Op::LpNormalization => normalization::lp(b, call),
        Op::MeanVarianceNormalization => normalization::mean_variance(b, call),
        Op::RMSNormalization => return normalization::root_mean_square(b, call),

        Op::Attention => return attention::attention(b, call),
        Op::Det => product::determinant(b, call),
        Op::Einsum => einsum::einsum(b, call),
        Op::Gemm => product::gemm(b, call),
        Op::GroupedMatMul => product::grouped(b, call),
        Op::LinearAttention => return linear_attention::linear_attention(b, call),
        Op::MatMul => product::matmul(b, call),
        Op::RotaryEmbedding => attention::rotary_embedding(b, call),

        Op::GRU | Op::LSTM | Op::RNN => return recurrent::layer(b, call),

        Op::AffineGrid => sampling::affine_grid(b, call),
        Op::AveragePool => pooling::average(b, call),
        Op::CausalConvWithState => return convolution::causal(b, call),
        Op::Col2Im => pooling::blocks_to_image(b, call),
        Op::Conv => convolution::conv(b, call),
        Op::ConvTranspose => convolution::transposed(b, call),
        Op::GlobalAveragePool => pooling::global(b, call, reduction::mean),
        Op::GlobalLpPool => pooling::global_lp(b, call),
        Op::GlobalMaxPool => pooling::global(b, call, reduction::greatest),
        Op::GridSample => sampling::grid_sample(b, call),
        Op::LpPool => pooling::lp(b, call),
        Op::MaxPool => return pooling::max(b, call),
        Op::MaxUnpool => pooling::unpool(b, call),
        Op::Resize | Op::Upsample => resize::resize(b, call),

        Op::CenterCropPad => movement::center_crop_pad(b, call),
        Op::Concat => movement::concat(b, call),
        Op::DepthToSpace => shape::depth_to_space(b, call),
        Op::Dropout => return movement::dropout(b, call),
        Op::Expand => shape::expand(b, call),
        Op::Flatten => shape::flatten(b, call),
        Op::Identity => movement::unchanged(b, call.input(0)),
        Op::Pad => movement::pad(b, call),
        Op::Reshape => shape::reshape(b, call),
        Op::ReverseSequence => gather::reverse_sequence(b, call),
        Op::Shape => shape::shape(b, call),
        Op::Size => shape::size(b, call),
        Op::Slice => movement::slice(b, call),
        Op::SpaceToDepth => shape::space_to_depth(b, call),
        Op::Split => return movement::split(b, call),
        Op::Squeeze => shape::squeeze(b, call),
        Op::Tile => shape::tile(b, call),
        Op::Transpose => shape::transpose(b, call),
        Op::Trilu => create::trilu(b, call),
        Op::Unsqueeze => shape::unsqueeze(b, call),

        Op::Compress => gather::compress(b, call),
        Op::Gather => gather::gather(b, call),
        Op::GatherElements => gather::elements(b, call),
        Op::GatherND => gather::tuples(b, call),
        Op::NonZero => b.non_zero(call.input(0)),
        Op::OneHot => scatter::one_hot(b, call),
        Op::Scatter | Op::ScatterElements => scatter::elements(b, call),
        Op::ScatterND => scatter::tuples(b, call),
        Op::TensorScatter => scatter::cache(b, call),
        Op::Unique => return unique::unique(b, call),

        Op::BlackmanWindow | Op::HammingWindow | Op::HannWindow => create::cosine_window(b, call),
        Op::ConstantOfShape => create::constant_of_shape(b, call),
        Op::EyeLike => create::eye_like(b, call),
        Op::Range => create::range(b, call),

        Op::ConvInteger => quantize::products::conv_integer(b, call),
        Op::DequantizeLinear => quantize::dequantize(b, call),
        Op::DynamicQuantizeLinear => return quantize::dynamic(b, call),
        Op::MatMulInteger => quantize::products::matmul_integer(b, call),
        Op::QLinearConv => quantize::products::linear_conv(b, call),
        Op::QLinearMatMul => quantize::products::linear_matmul(b, call),
        Op::QuantizeLinear => quantize::quantize(b, call),

        Op::DequantizePacked => quantize::gguf::dequantize(b, call),
        Op::Pack | Op::Unpack => packing::repack(b, call),

        Op::DFT => spectrum::dft(b, call),
        Op::MelWeightMatrix => spectrum::mel_weights(b, call),
        Op::STFT => spectrum::stft(b, call),

        Op::DeformConv => deform::convolution(b, call),
        Op::MaxRoiPool => detection::max_roi_pool(b, call),
        Op::NonMaxSuppression => detection::non_max_suppression(b, call),
        Op::RoiAlign => detection::roi_align(b, call),

        Op::Bernoulli => random::bernoulli(b, call),
        Op::Multinomial => random::multinomial(b, call),
        Op::RandomNormal | Op::RandomNormalLike => random::normal(b, call),
        Op::RandomUniform | Op::RandomUniformLike => random::uniform(b, call),

        Op::CastThenPow2Scale | Op::Pow2ScaleThenCast => graphcore::float8::popart_cast(b, call),
        Op::Elementwise => graphcore::elementwise::apply(b, call),
        Op::GeneralConv => graphcore::convolution::general(b, call),
        Op::L1 => graphcore::l1(b, call),
        Op::MaskedOneHot => graphcore::masked_one_hot(b, call),
        Op::MultiConv => return graphcore::convolution::multi(b, call),
        Op::ScaledCast => graphcore::float8::scaled_cast(b, call),
        Op::ScaledMatMul => graphcore::float8::scaled_matmul(b, call),

        Op::BiasGelu | Op::FastGelu | Op::MsGelu | Op::QuickGelu => contrib::fused::gelu(b, call),
        Op::DynamicQuantizeLSTM => return recurrent::layer(b, call),
        Op::DynamicQuantizeMatMul => contrib::quantized::dynamic_matmul(b, call),
        Op::EmbedLayerNormalization => return contrib::normalization::embed(b, call),
        Op::FusedConv => contrib::fused::conv(b, call),
        Op::FusedGemm => contrib::fused::gemm(b, call),
        Op::FusedMatMul => contrib::fused::matmul(b, call),
        Op::GatherBlockQuantized => contrib::blocks::gather(b, call),
        Op::GroupQueryAttention => return contrib::group_query::attention(b, call),
        Op::MatMulIntegerToFloat => contrib::quantized::matmul_to_float(b, call),
        Op::MatMulNBits => contrib::blocks::matmul(b, call),
        Op::MsAttention => return contrib::attention::projecting(b, call),
        Op::MsDequantizeLinear => contrib::quantized::linear(b, call, quantize::dequantize),
        Op::MsQuantizeLinear => contrib::quantized::linear(b, call, quantize::quantize),
        Op::MsRotaryEmbedding => contrib::rotary::embedding(b, call),
        Op::MultiHeadAttention => return contrib::attention::multi_head(b, call),
        Op::SimplifiedLayerNormalization => return normalization::root_mean_square(b, call),
        Op::SkipLayerNormalization | Op::SkipSimplifiedLayerNormalization => {
            return contrib::normalization::skip(b, call);
        }

        Op::Constant
        | Op::If
        | Op::Loop
        | Op::Scan
        | Op::SequenceMap
        | Op::ConcatFromSequence
        | Op::Optional
        | Op::OptionalGetElement
        | Op::OptionalHasElement
        | Op::SequenceAt
        | Op::SequenceConstruct
        | Op::SequenceEmpty
        | Op::SequenceErase
        | Op::SequenceInsert
        | Op::SequenceLength
        | Op::SplitToSequence => Err(unsupported!("lowering it outside a session").into()),
        Op::Unknown => Err(unsupported!("op {}", call.op_name()).into()),
    };
    Ok(vec![only?])
}
