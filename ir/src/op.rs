//! The ops that a graph may hold.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// A family of ops, as ONNX models import them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString)]
pub enum Domain {
    /// ONNX's standard ops.
    #[strum(to_string = "", serialize = "ai.onnx")]
    Onnx,
    /// PopART's ops.
    #[strum(to_string = "ai.graphcore")]
    Graphcore,
    /// onnxruntime's ops.
    #[strum(to_string = "com.microsoft")]
    Microsoft,
    /// What has no spelling in the others.
    #[strum(to_string = "tensorproof")]
    Tensorproof,
}

/// What a node computes, named as in its [`Domain`]. [`Op::schema`] gives its signature. One that
/// shares its name with a standard op prints with its domain, as `com.microsoft.Attention`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[expect(missing_docs, reason = "a specification or docs/graphcore.md documents each op")]
#[rustfmt::skip]
pub enum Op {
    // Functions of one element.
    Abs, Acos, Acosh, Asin, Asinh, Atan, Atanh, Ceil, Cos, Cosh, Erf, Exp, Expm1, Floor, IsInf,
    IsNaN, Log, Log1p, Neg, Reciprocal, Round, Sign, Sin, Sinh, Sqrt, Tan, Tanh,
    // Arithmetic.
    Add, Clip, Div, Max, Mean, Min, Mod, Mul, Pow, Sub, Sum,
    // Comparison, logic and bits.
    And, BitShift, BitwiseAnd, BitwiseNot, BitwiseOr, BitwiseXor, Equal, Greater, GreaterOrEqual,
    Less, LessOrEqual, Not, Or, Where, Xor,
    // Activations.
    Celu, Elu, GeGLU, Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish, PRelu, Relu, Selu, Shrink,
    Sigmoid, Softplus, Softsign, SwiGLU, Swish, ThresholdedRelu,
    // Casts.
    BitCast, Cast, CastLike,
    // Reductions, scans and ranking.
    ArgMax, ArgMin, CumProd, CumSum, LogCumSumExp, ReduceL1, ReduceL2, ReduceLogSum,
    ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, ReduceSumSquare, TopK,
    // Softmax and losses.
    Hardmax, LogSoftmax, NegativeLogLikelihoodLoss, Softmax, SoftmaxCrossEntropyLoss,
    // Normalisation.
    BatchNormalization, GroupNormalization, InstanceNormalization, LRN, LayerNormalization,
    LpNormalization, MeanVarianceNormalization, RMSNormalization,
    // Products.
    Attention, Det, Einsum, Gemm, GroupedMatMul, LinearAttention, MatMul, RotaryEmbedding,
    // Recurrent layers.
    GRU, LSTM, RNN,
    // Convolution, pooling and resampling.
    AffineGrid, AveragePool, CausalConvWithState, Col2Im, Conv, ConvTranspose, GlobalAveragePool,
    GlobalLpPool, GlobalMaxPool, GridSample, LpPool, MaxPool, MaxUnpool, Resize, Upsample,
    // Shapes and data movement.
    CenterCropPad, Concat, DepthToSpace, Dropout, Expand, Flatten, Identity, Pad, Reshape,
    ReverseSequence, Shape, Size, Slice, SpaceToDepth, Split, Squeeze, Tile, Transpose, Trilu,
    Unsqueeze,
    // Indexing.
    Compress, Gather, GatherElements, GatherND, NonZero, OneHot, Scatter, ScatterElements,
    ScatterND, TensorScatter, Unique,
    // New tensors.
    BlackmanWindow, Constant, ConstantOfShape, EyeLike, HammingWindow, HannWindow, Range,
    // Quantisation.
    ConvInteger, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, QLinearConv,
    QLinearMatMul, QuantizeLinear,
    // Packed codes.
    DequantizePacked, Pack, Unpack,
    // Spectra.
    DFT, MelWeightMatrix, STFT,
    // Object detection.
    DeformConv, MaxRoiPool, NonMaxSuppression, RoiAlign,
    // Random numbers.
    Bernoulli, Multinomial, RandomNormal, RandomNormalLike, RandomUniform, RandomUniformLike,
    // Sequences and optionals.
    ConcatFromSequence, Optional, OptionalGetElement, OptionalHasElement, SequenceAt,
    SequenceConstruct, SequenceEmpty, SequenceErase, SequenceInsert, SequenceLength,
    SplitToSequence,
    // Control flow.
    If, Loop, Scan, SequenceMap,
    // PopART's ops.
    CastThenPow2Scale, L1, MultiConv, Pow2ScaleThenCast,
    // What PopLibs computes and no domain spells.
    Elementwise, GeneralConv, MaskedOneHot, ScaledCast, ScaledMatMul,
    // onnxruntime's own ops.
    BiasGelu, DynamicQuantizeLSTM, DynamicQuantizeMatMul, EmbedLayerNormalization, FastGelu,
    FusedConv, FusedGemm, FusedMatMul, GatherBlockQuantized, GroupQueryAttention,
    MatMulIntegerToFloat, MatMulNBits, MultiHeadAttention, QuickGelu, SimplifiedLayerNormalization,
    SkipLayerNormalization, SkipSimplifiedLayerNormalization,
    #[strum(to_string = "com.microsoft.Attention")] MsAttention,
    #[strum(to_string = "com.microsoft.DequantizeLinear")] MsDequantizeLinear,
    #[strum(to_string = "com.microsoft.Gelu")] MsGelu,
    #[strum(to_string = "com.microsoft.QuantizeLinear")] MsQuantizeLinear,
    #[strum(to_string = "com.microsoft.RotaryEmbedding")] MsRotaryEmbedding,
    /// Anything else. It has no schema, and [`Node::unknown_op`](crate::Node::unknown_op) says what it is.
    Unknown,
}

impl Op {
    /// Every op but [`Op::Unknown`].
    pub const ALL: &[Op] = Self::VARIANTS.split_at(Op::Unknown as usize).0;

    /// The op's name within its domain.
    pub fn name(self) -> &'static str {
        let printed: &str = self.into();
        printed.rsplit_once('.').map_or(printed, |(_, name)| name)
    }

    /// The op that `domain` calls `name`.
    pub fn named(domain: &str, name: &str) -> Option<Op> {
        let is_it = |op: &Op| op.name() == name && domain.parse() == Ok(op.domain());
        name.parse()
            .ok()
            .filter(is_it)
            .or_else(|| format!("{domain}.{name}").parse().ok().filter(is_it))
    }

    /// Whether equal operands may give another result at each run.
    #[rustfmt::skip]
    pub fn is_random(self) -> bool {
        use Op::*;
        matches!(
            self,
            Bernoulli | Multinomial | RandomNormal | RandomNormalLike | RandomUniform
                | RandomUniformLike
        )
    }

    /// Whether its result is always a sequence or an optional. Those of `Identity`, `If`, `Loop`
    /// and `OptionalGetElement` may be, depending on their operands.
    #[rustfmt::skip]
    pub fn makes_container(self) -> bool {
        use Op::*;
        matches!(
            self,
            Optional | SequenceConstruct | SequenceEmpty | SequenceErase | SequenceInsert
                | SequenceMap | SplitToSequence
        )
    }

    /// Whether it is there to make or to read a sequence or an optional.
    #[rustfmt::skip]
    pub fn is_container_op(self) -> bool {
        use Op::*;
        self.makes_container() || matches!(
            self,
            ConcatFromSequence | OptionalGetElement | OptionalHasElement | SequenceAt
                | SequenceLength
        )
    }
}
