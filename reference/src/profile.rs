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
    /// A float may be rounded to a narrow type only where the graph gives it that type, and not
    /// after regrouping. A cast between floats of 16 bits or more may be left out.
    #[serde(skip_serializing_if = "is_off")]
    pub local_rounding: bool,
    /// Softplus and ReduceLogSumExp may not overflow on the way to a finite result.
    #[serde(skip_serializing_if = "is_off")]
    pub stable_exponentials: bool,
    /// `exp(x - max)` may be `exp2(x·c - max·c)`, which errs in proportion to `|x| + |max|`.
    #[serde(skip_serializing_if = "is_off")]
    pub scaled_exponents: bool,
    /// The `f32` factors of a product may be truncated or rounded to 10 fraction bits.
    #[serde(skip_serializing_if = "is_off")]
    pub tf32_products: bool,
    /// The same for a convolution.
    #[serde(skip_serializing_if = "is_off")]
    pub tf32_convolutions: bool,
    /// The fraction bits to which a tensor core cuts the addends of a block, or 0 for none.
    #[serde(skip_serializing_if = "is_off")]
    pub tensor_core_bits: u32,
    /// The products of 16-bit floats in such a block.
    #[serde(skip_serializing_if = "is_off")]
    pub tensor_core_block: u32,
    /// The fraction bits that a sum of float8 products keeps, if it keeps fewer than others.
    #[serde(skip_serializing_if = "is_off")]
    pub float8_sum_bits: u32,
    /// How often a term of a dot product of 16-bit floats may pass through a partial sum in that type.
    #[serde(skip_serializing_if = "is_off")]
    pub narrow_partial_sums: u32,
}

/// Files leave out the later fields when they are off, so that every reader of the format opens them.
fn is_off<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Profile {
    /// The names that [`Profile::on`] knows.
    pub const ACCELERATORS: [&str; 5] = ["tf32", "v100", "a100", "h100", "b200"];

    /// This profile, with the arithmetic of one of the [accelerators](Self::ACCELERATORS) as well.
    pub fn on(self, accelerator: &str) -> Option<Profile> {
        let (tensor_core_bits, tensor_core_block, float8_sum_bits) = match accelerator {
            "tf32" => {
                // The first chip with TF32 is the coarsest.
                let chip = if self.tensor_core_bits > 0 { self } else { self.on("a100")? };
                return Some(Profile { tf32_products: true, tf32_convolutions: true, ..chip });
            }
            "v100" => (23, 4, 0),
            "a100" => (24, 8, 0),
            "h100" => (25, 16, 13),
            "b200" => (25, 16, 0),
            _ => return None,
        };
        Some(Profile { tensor_core_bits, tensor_core_block, float8_sum_bits, ..self })
    }

    /// What PyTorch's own kernels promise: sums in `f32`, a stable softmax and variance, and a
    /// result anywhere between rounding at every step and rounding once.
    pub fn of_kernels() -> Profile {
        Profile {
            wide_accumulator: true,
            one_pass_variance: false,
            signed_zeros: false,
            propagates_nan: true,
            wraps_integers: true,
            rounds_bf16: true,
            local_rounding: true,
            stable_exponentials: true,
            scaled_exponents: true,
            // Its log-sum-exp adds the small terms to 1.
            textbook_formulas: true,
            // Its vectorised erf is formula 7.1.26 of Abramowitz and Stegun: 1.5e-7, and roundings.
            absolute_erf_ulps: 5.0,
            ..Profile::default()
        }
    }

    /// Whether a sum may err by more than its roundings in IEEE arithmetic.
    pub(crate) fn has_accelerator_sums(&self) -> bool {
        self.tensor_core_bits > 0 || self.float8_sum_bits > 0 || self.narrow_partial_sums > 0
    }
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
            local_rounding: false,
            stable_exponentials: false,
            scaled_exponents: false,
            tf32_products: false,
            tf32_convolutions: false,
            tensor_core_bits: 0,
            tensor_core_block: 0,
            float8_sum_bits: 0,
            narrow_partial_sums: 0,
        }
    }
}
