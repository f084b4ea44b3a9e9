//! What the kernels compute, apart from any operand.

#![expect(missing_docs, reason = "most variants and fields are named as in mathematics or ONNX")]

mod elementwise;
mod indexing;
mod plain;
mod scale;
pub(crate) mod signature;
mod view;

use smallvec::SmallVec;

pub use self::elementwise::{
    Affine, Binary, ExponentRounding, Expression, Map, Rounding, Term, Unary,
};
pub use self::indexing::{Rank, Scan, out_of_range, position_of};
pub use self::plain::{Digits, Plain, RegionPooling, Stream};
pub use self::scale::Log2Scale;
pub use self::signature::{sum_type, widens_exactly};
pub use self::view::{Move, View};

/// Sizes, or a list of axes.
pub type Dims = SmallVec<[usize; 6]>;

/// How the weights of [`Operation::LowBitMatMul`] are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LowBit {
    /// The bits of a code: 2, 4 or 8. The first code in a byte has its low bits.
    pub bits: usize,
    /// The codes that share a scale: a power of two from 16 up, which divides K.
    pub block: usize,
    /// Whether each block of the left factor is quantised to `i8` first.
    pub quantizes: bool,
}

impl LowBit {
    /// The longest block that may be quantised: its sum is exact in `f32`.
    pub const LONGEST_QUANTIZED: usize = 512;
}

/// A way of computing a tensor from arguments. The result's type and shape are given beside it, in
/// a [`Request`](crate::Request). The result is never empty, though the arguments may be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The `i64`s 0, 1, 2 and so on, along the only axis.
    Iota,
    /// The argument, in memory of its own.
    Copy,
    /// The arguments side by side, each with its first element at one of these corners. Together
    /// they cover the result once.
    Concat(Vec<Dims>),
    /// Spreads the bytes of a packed tensor to one element each.
    Unpack,
    /// Packs a narrow type's elements into bytes.
    Pack,
    /// Two to the power of an `i32` scalar, as an `f32`. An exponent out of range fails the run.
    Scale(Log2Scale),

    /// An element-wise expression. Every argument has the result's shape.
    Map(Expression),
    /// Combines the elements along `axes`, which the result keeps with size 1. The type is
    /// `f32`, `f64` or an integer of 32 or 64 bits; `Min` and `Max` also take `u8`.
    Reduce { reduction: Reduction, axes: Dims },
    /// The softmax, or its logarithm, along an axis of an `f32` or `f64` tensor.
    Softmax { axis: usize, log: bool },
    /// `(x - mean) / sqrt(variance + epsilon)` over the axes from `axis` on, for `f32` or `f64`.
    /// Unless `centred`, the mean counts as zero. `epsilon` holds the bits of an `f64`.
    Normalize { axis: usize, centred: bool, epsilon: u64, epilogue: Vec<PostOp> },

    /// `[batch.., M, K]` times `[batch.., K, N]`, summed in the result's type: `f32`, `f64` or an
    /// integer of 32 or 64 bits. An operand has that type or one that widens to it exactly: any
    /// narrower float but E8M0 for `f32`; `u8`, `i8` or `i16` for `i32`. Those three may also
    /// give `f32`: they are then summed in `i32`, and converted before the epilogue.
    MatMul { epilogue: Vec<PostOp> },
    /// `[rows.., K]` in `f32`, times weights that are `(code - zero) * scale`. The other arguments are
    /// the codes, as `[N, bytes]` in `u8`, the scales, as `[N, blocks]` in a float that widens to
    /// `f32`, and perhaps the zeros, as `[N, blocks]` in `f32`. Without those, zero is the middle code.
    LowBitMatMul { form: LowBit, epilogue: Vec<PostOp> },
    /// The scale and the zero point, as two `f32`s, with which `u8` spans 0 and an `f32` tensor.
    ByteRange,
    /// A cache `[batch, heads, rows, size]`. The arguments are each batch entry's number of rows
    /// before and after, as `i64`, the new rows, and the old cache unless it is empty. The rows
    /// that remain are zeros.
    Append,
    /// Correlates `[N, C, field..]` with `[M, C / groups, window..]`. Types are as for `MatMul`.
    Conv { convolution: Convolution, epilogue: Vec<PostOp> },
    /// Slides a window over each channel of an `f32` or `f64` tensor `[N, C, field..]`.
    Pool { pooling: Pooling, windows: Vec<Window> },

    /// Adds each element of `[N, C, window.., field..]` to the one of `[N, C, ..]` that its tap
    /// would read. Types are as for `Scan`.
    Col2Im(Vec<Window>),
    /// For each `i64` index of the second argument, the first argument's element at the same
    /// place but for this axis, where the index says. Broadcast indices take whole rows.
    Gather(usize),
    /// `[A, N, B]` with `[A, M, B]` updates (the third argument) written along axis 1 at `i64`
    /// indices of that shape, in order. With a reduction, types are as for `Scan`.
    Scatter(Option<Reduction>),
    /// The row-major position in a tensor of `sizes` of each `i64` tuple along the last axis.
    /// A negative index is out of range unless it counts `from_end`.
    Locate { sizes: Dims, from_end: bool },
    /// How many of the bools are true, as an `i64`.
    CountTrue,
    /// The `[rank, count]` coordinates of all the bools that are true, in row-major order.
    FindTrue,
    /// Combines each element with those before it along an axis. The type is `f32`, `f64` or an
    /// integer of 32 or 64 bits.
    Scan { scan: Scan, axis: usize },
    /// The `i64` positions of the elements that rank first along an axis, as many as the result
    /// has there. Types are as for `Scan`.
    Top { rank: Rank, axis: usize },
    /// Weighted sums along an axis of an `f32` or `f64` tensor. The other two arguments are each
    /// result position's `[positions, taps]` sources, as `i64`, and weights. `taps` is even.
    Resample(usize),
    /// Turns pairs of elements along the last axis of an `f32` tensor. The other two arguments
    /// have a cosine and a sine there for each pair. The pairs are neighbours if `interleaved`,
    /// and else lie in two halves; any elements after them stay as they are.
    Rotate { interleaved: bool },
    /// `softmax(queries * keys + bias) * values` in `f32`. The first three
    /// arguments are as for `MatMul`, and not empty. The bias may be left out.
    Attention(Attention),
    /// An operation whose kernel reads its arguments as plain slices.
    Plain(Plain),
    /// One step of an LSTM with the usual activations, in `f32`. From the gates' sums
    /// `[batch, 4 * hidden]`, in ONNX's order, and the cell state `[batch, hidden]`, it gives the
    /// new hidden and cell states as `[2, batch, hidden]`.
    LstmCell,
    /// One step of a GRU with the usual activations, which resets after the product, in `f32`. From
    /// the recurrence's and the input's shares of the gates, each `[batch, 3 * hidden]`, and the
    /// state `[batch, hidden]`, it gives the new state.
    GruCell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The bits of the `f32` factors on the queries, on the keys and on their product.
    pub scales: [u32; 3],
    /// Whether the last of those divides instead.
    pub divides: bool,
    /// Whether a softmax of NaN counts as zeros.
    pub clears_nan: bool,
}

impl Attention {
    /// With fewer, most lanes would be idle if each worked for one query.
    pub const FEWEST_QUERIES: usize = 8;
    /// Fewer are taken one by one, if the sizes of a key and of a value are multiples of this.
    pub const FEATURES_BY_QUERY: usize = 16;

    /// Whether queries are taken one by one, given the sizes of a key and of a value.
    pub(crate) fn goes_by_query(queries: usize, sizes: [usize; 2]) -> bool {
        queries < Self::FEWEST_QUERIES
            && sizes.iter().all(|size| size.is_multiple_of(Self::FEATURES_BY_QUERY))
    }
}

/// Up to this length a row costs more to fold across its lanes than to transpose twice. The
/// normalisation of such rows has no epilogue.
pub const SHORT_ROW: usize = 24;

/// `Min` and `Max` give NaN if any element is NaN. No elements give the identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    /// Of `f32`s only.
    SumOfSquares,
    /// Of `f32`s only.
    SumOfMagnitudes,
    Product,
    Min,
    Max,
}

/// One spatial axis of a convolution or pooling. Tap `k` of output `p` reads position
/// `p * stride + k * dilation - before` of the input, once that is spread out by `input_dilation`.
/// A tap that falls between or outside the input's elements is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Padding before the first element. Negative padding crops.
    pub before: isize,
    /// Above 1 only for transposed convolutions.
    pub input_dilation: usize,
}

impl Window {
    /// The window that gives each element as it is.
    pub const POINT: Window =
        Window { size: 1, stride: 1, dilation: 1, before: 0, input_dilation: 1 };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub groups: usize,
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    Sum,
    /// NaN if any tap is; negative infinity if there is none.
    Max,
    /// The row-major `i64` position within its channel of the first greatest tap.
    ArgMax,
}

/// A step that an `f32` operation applies to its results before storing them. It rounds just
/// as the separate operation would. Each step takes the next argument after the operation's own: an
/// tensor of the result's shape, often a broadcast one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PostOp {
    /// Subtracts `i32`s from integer sums, before they are converted. No other step may come before.
    Centre,
    Add,
    Mul,
    /// Raises to a constant that is the same everywhere, and not NaN. A NaN result stays.
    AtLeast,
    /// Lowers to such a constant.
    AtMost,
}
