//! The ops, a file to each family.

mod activation;
mod attention;
mod cast;
mod col2im;
pub(crate) mod containers;
mod contrib;
mod convolution;
mod creation;
mod deform;
mod detection;
mod determinant;
mod einsum;
mod elementwise;
mod gguf;
mod graphcore;
mod indexing;
mod interpolation;
mod layout;
mod linear_attention;
mod loss;
mod movement;
mod normalization;
mod packing;
mod padding;
mod pooling;
mod product;
mod quantization;
mod quantized_product;
mod random;
mod ranking;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod rotary;
mod sampling;
mod scatter;
mod softmax;
mod spectrum;
mod taper;
mod unique;
mod window;

use tensorproof_ir::{Op, invalid, unsupported};

use self::elementwise::{binary, bitwise, comparison, function, to_whole, unary, variadic};
use self::reduction::reduce;
use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Extreme, Scalar};
use crate::value::Value;

/// The outputs of a node that has no subgraph, and works on tensors alone.
pub(crate) fn eval(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    let output = match call.node.op {
        Op::Abs => unary(call, |x| m.abs(x)),
        Op::Acos => function(call, Elementary::Acos),
        Op::Acosh => function(call, Elementary::Acosh),
        Op::Asin => function(call, Elementary::Asin),
        Op::Asinh => function(call, Elementary::Asinh),
        Op::Atan => function(call, Elementary::Atan),
        Op::Atanh => function(call, Elementary::Atanh),
        Op::Ceil => to_whole(call, f64::ceil),
        Op::Cos => function(call, Elementary::Cos),
        Op::Cosh => function(call, Elementary::Cosh),
        Op::Erf => function(call, Elementary::Erf),
        Op::Exp => function(call, Elementary::Exp),
        Op::Expm1 => function(call, Elementary::Expm1),
        Op::Floor => to_whole(call, f64::floor),
        Op::IsInf => elementwise::is_inf(call),
        Op::IsNaN => elementwise::is_nan(call),
        Op::Log => function(call, Elementary::Log),
        Op::Log1p => function(call, Elementary::Log1p),
        Op::Neg => unary(call, |x| m.neg(x)),
        Op::Reciprocal => unary(call, |x| m.reciprocal(x)),
        Op::Round => to_whole(call, f64::round_ties_even),
        Op::Sign => elementwise::sign(call),
        Op::Sin => function(call, Elementary::Sin),
        Op::Sinh => function(call, Elementary::Sinh),
        Op::Sqrt => unary(call, |x| m.sqrt(x)),
        Op::Tan => function(call, Elementary::Tan),
        Op::Tanh => function(call, Elementary::Tanh),

        Op::Add => binary(call, |a, b| m.add(a, b)),
        Op::Clip => elementwise::clip(call),
        Op::Div => binary(call, |a, b| m.div(a, b)),
        Op::Max => variadic(call, |x| m.extreme(Extreme::Max, x)),
        Op::Mean => variadic(call, |x| m.mean(x)),
        Op::Min => variadic(call, |x| m.extreme(Extreme::Min, x)),
        Op::Mod => elementwise::modulo(call),
        Op::Mul => binary(call, |a, b| m.mul(a, b)),
        Op::Pow => binary(call, |a, b| m.pow(a, b)),
        Op::Sub => binary(call, |a, b| m.sub(a, b)),
        Op::Sum => variadic(call, |x| m.sum(x)),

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
        Op::Sigmoid => function(call, Elementary::Sigmoid),
        Op::Softplus => activation::softplus(call),

        Op::BitCast => cast::bit_cast(call),
        Op::Cast | Op::CastLike => cast::cast(call),

        Op::ArgMax => ranking::arg_extreme(call, Extreme::Max),
        Op::ArgMin => ranking::arg_extreme(call, Extreme::Min),
        Op::CumProd | Op::CumSum => reduction::cumulative(call),
        Op::LogCumSumExp => softmax::log_cum_sum_exp(call),
        Op::ReduceL1 => reduce(call, |x| reduction::norm(m, x, 1)),
        Op::ReduceL2 => reduce(call, |x| reduction::norm(m, x, 2)),
        Op::ReduceLogSum => reduce(call, |x| reduction::log_sum(m, x)),
        Op::ReduceLogSumExp => reduce(call, |x| softmax::log_sum_exp(&m.at_opset(call.opset), x)),
        Op::ReduceMax => reduce(call, |x| m.running_extreme(Extreme::Max, x)),
        Op::ReduceMean => reduce(call, |x| m.mean(x)),
        Op::ReduceMin => reduce(call, |x| m.running_extreme(Extreme::Min, x)),
        Op::ReduceProd => reduce(call, |x| m.product(x)),
        Op::ReduceSum => reduce(call, |x| m.sum(x)),
        Op::ReduceSumSquare => reduce(call, |x| m.sum(x.iter().map(|&x| m.square(x)))),
        Op::TopK => return ranking::top_k(call),

        Op::Hardmax => softmax::along_axis(call, ranking::hardmax),
        Op::LogSoftmax => softmax::along_axis(call, softmax::log_softmax),
        Op::NegativeLogLikelihoodLoss => loss::negative_log_likelihood(call, &call.operand(0)?),
        Op::Softmax => softmax::along_axis(call, softmax::softmax),
        Op::SoftmaxCrossEntropyLoss => return loss::softmax_cross_entropy(call),

        Op::BatchNormalization => return normalization::batch(call),
        Op::GroupNormalization | Op::InstanceNormalization => normalization::group(call),
        Op::LRN => normalization::local_response(call),
        Op::LayerNormalization => return normalization::layer(call),
        Op::LpNormalization => normalization::lp(call),
        Op::MeanVarianceNormalization => normalization::mean_variance(call),
        Op::RMSNormalization => return normalization::root_mean_square(call),

        Op::Attention => return attention::attention(call),
        Op::Det => determinant::det(call),
        Op::Einsum => einsum::einsum(call),
        Op::Gemm => product::gemm(call),
        Op::GroupedMatMul => product::grouped_mat_mul(call),
        Op::LinearAttention => return linear_attention::linear_attention(call),
        Op::MatMul => product::mat_mul(call, call.input(0)?, call.input(1)?),
        Op::RotaryEmbedding => rotary::rotary_embedding(call),

        Op::GRU | Op::LSTM | Op::RNN => return recurrent::recurrent(call),

        Op::AffineGrid => sampling::affine_grid(call),
        Op::AveragePool => pooling::average_pool(call),
        Op::CausalConvWithState => return convolution::causal_conv_with_state(call),
        Op::Col2Im => col2im::col2im(call),
        Op::Conv => convolution::conv(call, call.input(0)?, call.input(1)?, call.optional(2)),
        Op::ConvTranspose => convolution::conv_transpose(call),
        Op::GlobalAveragePool => pooling::global(call, |x| m.mean(x)),
        Op::GlobalLpPool => pooling::global_lp_pool(call),
        Op::GlobalMaxPool => pooling::global(call, |x| m.running_extreme(Extreme::Max, x)),
        Op::GridSample => sampling::grid_sample(call),
        Op::LpPool => pooling::lp_pool(call),
        Op::MaxPool => return pooling::max_pool(call),
        Op::MaxUnpool => pooling::max_unpool(call),
        Op::Resize | Op::Upsample => resize::resize(call),

        Op::CenterCropPad => padding::center_crop_pad(call),
        Op::Concat => movement::concat(call, &call.all_inputs()?, call.axis(0)?),
        Op::DepthToSpace => layout::depth_to_space(call),
        Op::Dropout => return layout::dropout(call),
        Op::Expand => movement::expand(call),
        Op::Flatten => layout::flatten(call),
        Op::Identity => call.input(0).cloned(),
        Op::Pad => padding::pad(call),
        Op::Reshape => layout::reshape(call),
        Op::ReverseSequence => movement::reverse_sequence(call),
        Op::Shape => layout::shape(call),
        Op::Size => layout::size(call),
        Op::Slice => movement::slice(call),
        Op::SpaceToDepth => layout::space_to_depth(call),
        Op::Split => return movement::split(call),
        Op::Squeeze => layout::squeeze(call),
        Op::Tile => movement::tile(call),
        Op::Transpose => layout::transpose(call),
        Op::Trilu => movement::trilu(call),
        Op::Unsqueeze => layout::unsqueeze(call),

        Op::Compress => indexing::compress(call),
        Op::Gather => indexing::gather(call),
        Op::GatherElements => indexing::gather_elements(call),
        Op::GatherND => indexing::gather_nd(call),
        Op::NonZero => indexing::non_zero(call),
        Op::OneHot => indexing::one_hot(call),
        Op::Scatter | Op::ScatterElements => scatter::scatter_elements(call),
        Op::ScatterND => scatter::scatter_nd(call),
        Op::TensorScatter => scatter::tensor_scatter(call),
        Op::Unique => return unique::unique(call),

        Op::BlackmanWindow | Op::HammingWindow | Op::HannWindow => taper::cosine_sum(call),
        Op::Constant => creation::constant(call),
        Op::ConstantOfShape => creation::constant_of_shape(call),
        Op::EyeLike => creation::eye_like(call),
        Op::Range => creation::range(call),

        Op::ConvInteger => quantized_product::conv_integer(call),
        Op::DequantizeLinear => quantization::dequantize_linear(call),
        Op::DynamicQuantizeLinear => return quantization::dynamic_quantize_linear(call),
        Op::MatMulInteger => quantized_product::mat_mul_integer(call),
        Op::QLinearConv => quantized_product::q_linear_conv(call),
        Op::QLinearMatMul => quantized_product::q_linear_mat_mul(call),
        Op::QuantizeLinear => quantization::quantize_linear(call),

        Op::DequantizePacked => gguf::dequantize_packed(call),
        Op::Pack | Op::Unpack => packing::repack(call),

        Op::DFT => spectrum::dft(call),
        Op::MelWeightMatrix => spectrum::mel_weight_matrix(call),
        Op::STFT => spectrum::stft(call),

        Op::DeformConv => deform::deform_conv(call),
        Op::MaxRoiPool => regions::max_roi_pool(call),
        Op::NonMaxSuppression => detection::non_max_suppression(call),
        Op::RoiAlign => regions::roi_align(call),

        Op::Bernoulli => random::bernoulli(call),
        Op::Multinomial => random::multinomial(call),
        Op::RandomNormal | Op::RandomNormalLike | Op::RandomUniform | Op::RandomUniformLike => {
            random::real(call)
        }

        Op::CastThenPow2Scale | Op::Pow2ScaleThenCast | Op::ScaledCast => {
            graphcore::float8::cast(call)
        }
        Op::Elementwise => graphcore::elementwise::apply(call),
        Op::GeneralConv => graphcore::convolution::general(call),
        Op::L1 => graphcore::l1(call),
        Op::MaskedOneHot => graphcore::masked_one_hot(call),
        Op::MultiConv => return graphcore::convolution::multi(call),
        Op::ScaledMatMul => graphcore::float8::scaled_mat_mul(call),

        Op::BiasGelu | Op::FastGelu | Op::MsGelu | Op::QuickGelu => contrib::gelu::gelu(call),
        Op::DynamicQuantizeLSTM => return contrib::quantized::lstm(call),
        Op::DynamicQuantizeMatMul => contrib::quantized::dynamic_mat_mul(call),
        Op::EmbedLayerNormalization => return contrib::normalization::embed(call),
        Op::FusedConv => contrib::fused::conv(call),
        Op::FusedGemm => contrib::fused::gemm(call),
        Op::FusedMatMul => contrib::fused::mat_mul(call),
        Op::GatherBlockQuantized => contrib::blocks::gather(call),
        Op::GroupQueryAttention => return contrib::group_query::attention(call),
        Op::MatMulIntegerToFloat => contrib::quantized::mat_mul_to_float(call),
        Op::MatMulNBits => contrib::blocks::mat_mul(call),
        Op::MsAttention => return contrib::attention::projecting(call),
        Op::MsDequantizeLinear => contrib::quantized::linear(call, Op::DequantizeLinear),
        Op::MsQuantizeLinear => contrib::quantized::linear(call, Op::QuantizeLinear),
        Op::MsRotaryEmbedding => contrib::rotary::embedding(call),
        Op::MultiHeadAttention => return contrib::attention::multi_head(call),
        Op::SimplifiedLayerNormalization => return normalization::root_mean_square(call),
        Op::SkipLayerNormalization | Op::SkipSimplifiedLayerNormalization => {
            return contrib::normalization::skip(call);
        }

        Op::If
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
        | Op::SplitToSequence => Err(invalid!("it needs the interpreter")),
        Op::Unknown => Err(unsupported!("op {}", call.node.op_name())),
    };
    Ok(vec![output?])
}
