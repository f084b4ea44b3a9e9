//! A generator for each op.
//!
//! A generator is given the op's main operand, which may be [blank](Value::is_blank), and makes up
//! the other operands and the attributes to fit it.

mod attention;
mod cast;
mod containers;
mod contrib;
mod control;
mod create;
mod data;
mod detection;
mod elementwise;
mod general_conv;
mod graphcore;
mod index;
mod movement;
mod normalize;
mod packing;
mod product;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod spectrum;
mod window;

use tensorproof_ir::Op;

pub(crate) use self::data::SUMMABLE;
pub(crate) use self::movement::{
    pad_with, reshape_to, slice_of, slice_range, transpose_by, unsqueeze_at,
};
pub(crate) use self::quantize::Quantizer;
pub(crate) use self::window::{Window, convolve};
use super::draft::{Draft, Generated, Value};

/// How an op is tested.
pub(crate) struct Generator {
    pub(crate) family: &'static str,
    /// Higher for ops that more models use, and for those with more ways to go wrong.
    pub(crate) weight: usize,
    build: fn(Op, Value) -> Generated,
}

#[rustfmt::skip]
pub(crate) fn generator(op: Op) -> Generator {
    use Op::*;
    let (family, weight, build): (_, _, fn(Op, Value) -> Generated) = match op {
        Acos | Acosh | Asin | Asinh | Atan | Atanh | Cosh | Expm1 | IsInf | IsNaN | Log1p | Sinh
        | Tan => ("unary", 3, elementwise::unary),
        Abs | Ceil | Cos | Floor | Neg | Reciprocal | Sign | Sin | Sqrt => ("unary", 5, elementwise::unary),
        Erf | Exp | Log | Round | Tanh => ("unary", 7, elementwise::unary),

        Add | Mul | Sub => ("arithmetic", 10, elementwise::binary),
        Div | Mod => ("arithmetic", 14, elementwise::divide),
        Pow => ("arithmetic", 12, elementwise::power),
        Max | Min => ("arithmetic", 7, elementwise::variadic),
        Mean | Sum => ("arithmetic", 4, elementwise::variadic),
        Clip => ("arithmetic", 10, elementwise::clip),

        Equal | Greater | GreaterOrEqual | Less | LessOrEqual => ("logic", 5, elementwise::binary),
        And | BitwiseAnd | BitwiseOr | BitwiseXor | Or | Xor => ("logic", 3, elementwise::binary),
        BitwiseNot | Not => ("logic", 2, elementwise::unary),
        BitShift => ("logic", 3, elementwise::shift),
        Where => ("logic", 10, elementwise::select),

        Celu | HardSwish | Mish | Selu | Shrink | Softsign | Swish | ThresholdedRelu => ("activation", 4, elementwise::unary),
        Elu | Gelu | HardSigmoid | LeakyRelu | Relu | Sigmoid | Softplus => ("activation", 6, elementwise::unary),
        GeGLU | SwiGLU => ("activation", 1, elementwise::gated),
        PRelu => ("activation", 5, elementwise::prelu),

        Cast => ("cast", 36, cast::cast),
        CastLike => ("cast", 4, cast::cast),
        BitCast => ("cast", 1, cast::bit_cast),

        ReduceMax | ReduceMean | ReduceMin | ReduceSum => ("reduce", 14, reduce::reduce),
        ReduceL2 | ReduceLogSumExp | ReduceProd => ("reduce", 7, reduce::reduce),
        ReduceL1 | ReduceLogSum | ReduceSumSquare => ("reduce", 3, reduce::reduce),
        ArgMax | ArgMin => ("reduce", 11, reduce::arg_extreme),
        CumSum => ("reduce", 9, reduce::scan),
        CumProd | LogCumSumExp => ("reduce", 2, reduce::scan),
        TopK => ("reduce", 12, reduce::top_k),

        Softmax => ("softmax", 16, normalize::softmax),
        LogSoftmax => ("softmax", 8, normalize::softmax),
        Hardmax => ("softmax", 3, normalize::softmax),
        NegativeLogLikelihoodLoss | SoftmaxCrossEntropyLoss => ("softmax", 3, normalize::loss),

        BatchNormalization => ("normalize", 8, normalize::batch),
        LayerNormalization => ("normalize", 14, normalize::layer),
        RMSNormalization => ("normalize", 4, normalize::layer),
        GroupNormalization | InstanceNormalization => ("normalize", 6, normalize::group),
        LRN => ("normalize", 4, normalize::local_response),
        LpNormalization => ("normalize", 3, normalize::unit_length),
        MeanVarianceNormalization => ("normalize", 2, normalize::mean_variance),

        MatMul => ("matmul", 24, product::matmul),
        Gemm => ("matmul", 18, product::gemm),
        Einsum => ("matmul", 8, product::einsum),
        GroupedMatMul => ("matmul", 1, product::grouped),
        Attention => ("attention", 6, attention::attention),
        RotaryEmbedding => ("attention", 2, attention::rotary),
        GRU | LSTM | RNN => ("recurrent", 5, recurrent::layer),

        Conv => ("conv", 36, window::conv),
        ConvTranspose => ("conv", 16, window::conv_transpose),
        CausalConvWithState => ("conv", 1, window::causal),
        Col2Im => ("conv", 3, window::col2im),
        AveragePool | MaxPool => ("pool", 22, window::pool),
        LpPool => ("pool", 4, window::pool),
        GlobalAveragePool | GlobalMaxPool => ("pool", 4, window::global_pool),
        GlobalLpPool => ("pool", 1, window::global_pool),
        MaxUnpool => ("pool", 2, window::unpool),
        Resize => ("resize", 32, resize::resize),
        Upsample => ("resize", 1, resize::resize),
        GridSample => ("resize", 8, sampling::grid_sample),
        AffineGrid => ("resize", 2, sampling::affine_grid),

        Slice => ("move", 20, movement::slice),
        Pad => ("move", 18, movement::pad),
        Transpose => ("move", 12, movement::transpose),
        Concat => ("move", 10, movement::concat),
        Split => ("move", 8, movement::split),
        Reshape => ("move", 10, movement::reshape),
        Expand => ("move", 7, movement::expand),
        Tile => ("move", 6, movement::tile),
        Trilu => ("move", 5, movement::triangle),
        Squeeze => ("move", 4, movement::squeeze),
        Unsqueeze => ("move", 4, movement::unsqueeze),
        Flatten => ("move", 3, movement::flatten),
        DepthToSpace | SpaceToDepth => ("move", 4, movement::blocks),
        CenterCropPad => ("move", 2, movement::center_crop),
        ReverseSequence => ("move", 2, movement::reverse_sequence),
        Dropout => ("move", 2, movement::dropout),
        Identity | Size => ("move", 1, elementwise::unary),
        Shape => ("move", 3, movement::shape),

        Gather => ("index", 14, index::gather),
        GatherElements => ("index", 7, index::elements),
        ScatterElements => ("index", 9, index::elements),
        Scatter => ("index", 1, index::elements),
        GatherND | ScatterND => ("index", 7, index::tuples),
        OneHot => ("index", 5, index::one_hot),
        Compress => ("index", 3, index::compress),
        NonZero => ("index", 3, index::non_zero),
        TensorScatter => ("index", 1, index::tensor_scatter),

        Constant => ("create", 1, create::constant),
        ConstantOfShape => ("create", 2, create::constant_of_shape),
        EyeLike => ("create", 2, create::eye),
        Range => ("create", 5, create::range),
        BlackmanWindow | HammingWindow | HannWindow => ("create", 1, create::window),

        QuantizeLinear => ("quantize", 10, quantize::quantize),
        DequantizeLinear => ("quantize", 7, quantize::dequantize),
        DynamicQuantizeLinear => ("quantize", 3, quantize::dynamic),
        MatMulInteger | QLinearMatMul => ("quantize", 4, quantize::matmul),
        ConvInteger | QLinearConv => ("quantize", 4, quantize::conv),

        CastThenPow2Scale | Pow2ScaleThenCast => ("graphcore", 2, graphcore::scaled_cast),
        ScaledCast => ("graphcore", 5, graphcore::scaled_cast),
        ScaledMatMul => ("graphcore", 3, graphcore::scaled_matmul),
        Elementwise => ("graphcore", 16, graphcore::elementwise),
        L1 => ("graphcore", 2, graphcore::l1),
        MaskedOneHot => ("graphcore", 2, graphcore::masked_one_hot),
        GeneralConv => ("graphcore", 14, general_conv::general),
        MultiConv => ("graphcore", 5, general_conv::multi),

        MatMulNBits => ("contrib", 8, contrib::blocks::matmul),
        GatherBlockQuantized => ("contrib", 3, contrib::blocks::gather),
        GroupQueryAttention => ("contrib", 6, contrib::attention::group_query),
        MultiHeadAttention => ("contrib", 4, contrib::attention::multi_head),
        MsAttention => ("contrib", 3, contrib::attention::projecting),
        MsRotaryEmbedding => ("contrib", 2, contrib::attention::rotary),
        SimplifiedLayerNormalization => ("contrib", 2, normalize::layer),
        SkipLayerNormalization | SkipSimplifiedLayerNormalization => ("contrib", 2, contrib::normalize::skip),
        EmbedLayerNormalization => ("contrib", 2, contrib::normalize::embed),
        BiasGelu | FastGelu | MsGelu | QuickGelu => ("contrib", 1, contrib::fused::gelu),
        FusedConv => ("contrib", 2, contrib::fused::conv),
        FusedGemm => ("contrib", 2, contrib::fused::gemm),
        FusedMatMul => ("contrib", 2, contrib::fused::matmul),
        DynamicQuantizeMatMul | MatMulIntegerToFloat => ("contrib", 2, contrib::quantize::matmul),
        DynamicQuantizeLSTM => ("contrib", 2, recurrent::layer),
        MsDequantizeLinear | MsQuantizeLinear => ("contrib", 1, contrib::quantize::linear),

        If => ("control", 4, control::branch),
        Loop => ("control", 6, control::repeat),
        Scan => ("control", 3, control::scan),
        ConcatFromSequence | SequenceAt | SequenceConstruct | SequenceEmpty | SequenceErase | SequenceInsert | SequenceLength | SequenceMap => ("sequence", 1, containers::sequence),
        SplitToSequence => ("sequence", 2, containers::sequence),
        Optional | OptionalGetElement | OptionalHasElement => ("sequence", 1, containers::optional),
        DFT => ("spectrum", 3, spectrum::dft),
        STFT => ("spectrum", 2, spectrum::stft),
        MelWeightMatrix => ("spectrum", 1, spectrum::mel),
        NonMaxSuppression => ("detection", 4, detection::suppression),
        RoiAlign => ("detection", 3, detection::regions),
        MaxRoiPool => ("detection", 1, detection::regions),
        DeformConv => ("detection", 2, detection::deform),
        RandomNormal | RandomNormalLike | RandomUniform | RandomUniformLike => ("random", 1, random::real),
        Bernoulli => ("random", 1, random::bernoulli),
        Multinomial => ("random", 1, random::multinomial),
        Pack | Unpack => ("quantize", 1, packing::repack),
        DequantizePacked => ("quantize", 2, packing::dequantize),
        Det => ("matmul", 2, product::determinant),
        LinearAttention => ("attention", 2, recurrent::linear_attention),
        Unique => ("index", 3, index::unique),
        Unknown => unreachable!("it is not among `Op::ALL`"),
    };
    Generator { family, weight, build }
}

/// `op` applied to new operands.
pub(crate) fn sample(g: &Draft, op: Op) -> Generated<'_> {
    let schema = g.schema(op)?;
    let dtypes = match op {
        Op::Constant | Op::ConstantOfShape | Op::If | Op::OneHot | Op::Where => {
            &schema.outputs[0].dtypes
        }
        Op::Loop | Op::Scan | Op::RandomNormal | Op::RandomUniform => &schema.outputs[0].dtypes,
        _ if op.is_container_op() => &g.schema(Op::SequenceConstruct)?.inputs[0].dtypes,
        _ => &schema.inputs[0].dtypes,
    };
    // The usual weights would favour int32 and float8 over bytes.
    let dtype = if matches!(op, Op::DequantizeLinear | Op::QLinearMatMul) {
        quantize::stored_dtype(g, dtypes)
    } else if op == Op::Cast && g.is_first_sample() && g.chance(20) {
        // Each pair of types has code of its own.
        g.pick(dtypes)
    } else {
        g.main_dtype(dtypes)
    };
    let is_mutated = g.rarely_mutate();
    let y = g.blank(dtype).apply(op)?;
    // Optimisers leave alone many a node that makes an output.
    Some(if is_mutated { y.perhaps(60, &[Op::Neg, Op::Not]) } else { y })
}

impl<'g> Value<'g> {
    /// Applies `op`, with generated attributes and further operands.
    pub(crate) fn apply(self, op: Op) -> Generated<'g> {
        self.draft.schema(op)?;
        (generator(op).build)(op, self)
    }

    /// Applies one of `ops` that fits.
    pub(crate) fn apply_any(self, ops: &[Op]) -> Generated<'g> {
        let g = self.draft;
        (0..4).find_map(|_| g.attempt(|| self.apply(g.pick(ops))))
    }

    /// As [`apply_any`](Self::apply_any), `percent` times in a hundred.
    pub(crate) fn perhaps(self, percent: usize, ops: &[Op]) -> Self {
        self.draft.sometimes(percent, || self.apply_any(ops)).flatten().unwrap_or(self)
    }
}
