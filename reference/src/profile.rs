//! What a backend is allowed to do.

use serde::{Deserialize, Serialize};

/// The liberties that a backend may take.
///
/// The default admits IEEE arithmetic in the declared type or wider, in any order, fused or not,
/// and every choice that ONNX leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// A subnormal of 16 bits or more may become zero at any step.
    pub flush_subnormals: bool,
    /// Within a node, floats narrower than `f32` must be computed and summed in `f32`.
    pub wide_accumulator: bool,
    /// Convolutions that are neither pointwise nor depthwise may use Winograd's method.
    pub fast_convolution: bool,
    /// A variance may be computed as `E[x²] - E[x]²`, where ONNX's function bodies do so.
    pub one_pass_variance: bool,
    /// A zero must have the sign that IEEE 754 gives it.
    pub signed_zeros: bool,
    /// Max, Min and the ops built on them must return NaN for a NaN operand.
    pub propagates_nan: bool,
    /// Integer overflow must wrap. Otherwise it may also saturate.
    pub wraps_integers: bool,
    /// A result in `bf16` must be rounded to nearest. Otherwise it may also be truncated.
    pub rounds_bf16: bool,
    /// A `SAME` padding that the formula makes negative must be taken as none.
    pub clamps_padding: bool,
    /// `function_ulps` is all the error of a function, counted in the last place of its result, and
    /// no op may overflow or cancel as the formula in its text does.
    pub strict_functions: bool,
    /// The relative error of a transcendental function in `f32` or `f64`, in ULPs of 1.
    pub function_ulps: f64,
    /// The same for a function computed in a narrower type.
    pub narrow_function_ulps: f64,
    /// The further absolute error of sigmoid, softplus, erf, sine and cosine, in ULPs of 1.
    pub absolute_ulps: f64,
    /// The same for erf alone, which may be 1 less an approximation of its complement.
    pub absolute_erf_ulps: f64,
    /// The same for sine and cosine alone, which may reduce their argument by a rounded π.
    pub absolute_sine_ulps: f64,
    /// Tanh may be a quotient of polynomials, which underflows early and may err past 1.
    pub rational_tanh: bool,
    /// Softplus may be `x + ln(1 + exp(-x))`, which cancels for a negative `x` and may err below 0.
    pub reflected_softplus: bool,
    /// The formulas in the ops' texts may overflow and cancel in opset 29 as they may before it,
    /// although its function bodies do not.
    pub textbook_formulas: bool,
    /// LRN may keep a running sum along the channels, and with it the roundings of earlier ones.
    pub running_lrn_sum: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Profile {
            flush_subnormals: false,
            wide_accumulator: false,
            fast_convolution: false,
            one_pass_variance: true,
            signed_zeros: true,
            propagates_nan: false,
            wraps_integers: false,
            rounds_bf16: false,
            clamps_padding: false,
            strict_functions: false,
            function_ulps: 8.0,
            narrow_function_ulps: 4.0,
            absolute_ulps: 0.0,
            absolute_erf_ulps: 0.0,
            absolute_sine_ulps: 0.0,
            rational_tanh: false,
            reflected_softplus: false,
            textbook_formulas: false,
            running_lrn_sum: false,
        }
    }
}
