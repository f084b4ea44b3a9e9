//! What the oracle allows and what it does not, on cases small enough to work by hand.

mod functions;
mod sheet;

use rstest::rstest;
use tensorproof_ir::DType::{self, *};
use tensorproof_ir::{ErrorKind, Op, Tensor};
use tensorproof_reference::{Allowed, AllowedTensor, Coverage, Mismatch, Profile, codec};

use self::sheet::Sheet;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
/// The spacing of `f32` just above 1.
const ULP: f64 = f32::EPSILON as f64;

#[rstest]
#[case::one_rounding(Op::Add, &[&[1.0][..], &[ULP * 0.75]], "1.0000001")]
#[case::tie_to_even(Op::Add, &[&[1.0][..], &[ULP / 2.0]], "1.0")]
#[case::zeros_of_both_signs(Op::Add, &[&[-0.0][..], &[0.0]], "0.0")]
#[case::negative_zero(Op::Mul, &[&[-1.0][..], &[0.0]], "-0.0")]
#[case::overflow(Op::Mul, &[&[3e38][..], &[2.0]], "inf")]
#[case::invalid(Op::Sub, &[&[INF][..], &[INF]], "NaN")]
#[case::power_of_two_divisor(Op::Div, &[&[7.0][..], &[4.0]], "1.75")]
#[case::rounded_reciprocal(Op::Div, &[&[6.0][..], &[3.0]], "[1.9999999, 2.0000002]")]
#[case::root_of_negative_zero(Op::Sqrt, &[&[-0.0][..]], "-0.0")]
#[case::ceil_keeps_the_sign(Op::Ceil, &[&[-0.5][..]], "-0.0")]
#[case::round_to_even(Op::Round, &[&[2.5][..]], "2.0")]
#[case::either_nan_rule(Op::Max, &[&[NAN][..], &[3.0]], "3.0 or NaN")]
#[case::either_zero(Op::Min, &[&[-0.0][..], &[0.0]], "[-0.0, 0.0]")]
#[case::certified_sum(Op::ReduceSum, &[&[8_388_608.0, 1.0, -3.0, 5.0][..]], "8388611.0")]
#[case::certified_dot(Op::MatMul, &[&[1.5, -2.0, 3.0][..], &[4.0, 0.25, 7.0]], "26.5")]
#[case::partial_sums_overflow(Op::ReduceSum, &[&[3e38, 3e38, -3e38][..]], "anything")]
#[case::opposite_infinities(Op::ReduceSum, &[&[INF, 1.0, -INF][..]], "NaN")]
#[case::empty_maximum(Op::ReduceMax, &[&[][..]], "-inf")]
#[case::skipped_zero(Op::MatMul, &[&[0.0, 1.0][..], &[INF, 2.0]], "2.0 or NaN")]
#[case::first_of_equals(Op::ArgMax, &[&[1.0, 5.0, 5.0][..]], "1")]
fn single_ops_in_f32(#[case] op: Op, #[case] operands: &[&[f64]], #[case] expected: &str) {
    let mut sheet = Sheet::new();
    let y = sheet.apply(op, F32, operands);
    assert_eq!(sheet.describe(&y), expected);
}

#[rstest]
#[case::wrap_or_saturate(Op::Add, I8, 100.0, 100.0, "-56 or 127")]
#[case::truncation(Op::Div, I32, -11.0, 3.0, "-3")]
#[case::by_zero(Op::Div, I32, 1.0, 0.0, "anything")]
#[case::sign_of_the_divisor(Op::Mod, I16, -7.0, 3.0, "2")]
#[case::beyond_f64(Op::Pow, I64, 3.0, 39.0, "4052555153018976267")]
#[case::beyond_i128(Op::Mul, U64, 2e19, 2e19, "1 or 18446744073709551615")]
#[case::or(Op::Add, Bool, 1.0, 1.0, "true")]
fn integers_are_exact(
    #[case] op: Op,
    #[case] dtype: DType,
    #[case] a: f64,
    #[case] b: f64,
    #[case] expected: &str,
) {
    let mut sheet = Sheet::new();
    let y = sheet.apply(op, dtype, &[&[a], &[b]]);
    assert_eq!(sheet.describe(&y), expected);
}

#[rstest]
#[case::coarse_exp(Op::Exp, &[1.0], &[std::f64::consts::E + 8.0 * ULP], &[2.71830])]
#[case::cancelling_tanh(Op::Tanh, &[1e-10], &[1e-10], &[0.0])]
#[case::careless_softplus(Op::Softplus, &[100.0], &[100.0], &[INF])]
#[case::careless_sigmoid(Op::Sigmoid, &[100.0], &[1.0], &[NAN])]
#[case::careless_softmax(Op::Softmax, &[1000.0, 1000.0], &[0.5], &[NAN, 0.50001])]
#[case::log_of_softmax(Op::LogSoftmax, &[-200.0, 0.0], &[-200.0], &[-INF])]
#[case::tanh_for_erf(Op::Gelu, &[2.0], &[1.954_499_7], &[1.954_597_7])]
#[case::lost_nan(Op::LeakyRelu, &[NAN], &[NAN], &[0.0])]
#[case::any_order(Op::ReduceSum, &[16_777_216.0, 1.0, 1.0], &[16_777_216.0, 16_777_218.0], &[16_777_224.0])]
fn faults_fall_outside(
    #[case] op: Op,
    #[case] x: &[f64],
    #[case] legal: &[f64],
    #[case] wrong: &[f64],
) {
    let mut sheet = Sheet::new();
    let y = sheet.apply(op, F32, &[x]);
    sheet.expect(&y, legal, wrong);
}

#[test]
fn a_product_may_be_fused_into_the_next_sum() {
    let mut sheet = Sheet::new();
    let square = sheet.apply(Op::Mul, F32, &[&[1.0 + ULP], &[1.0 + ULP]]);
    let rounded_square = sheet.vector(F32, &[1.0 + 2.0 * ULP]);
    let residue = sheet.op(Op::Sub, &[&square, &rounded_square]);
    sheet.expect(&residue, &[0.0, ULP * ULP], &[2.0 * ULP]);
}

#[test]
fn a_sum_may_be_fused_into_the_next_logarithm() {
    let mut sheet = Sheet::new();
    let sum = sheet.apply(Op::Add, F32, &[&[1.0], &[1e-20]]);
    let y = sheet.op(Op::Log, &[&sum]);
    sheet.expect(&y, &[0.0, 1e-20], &[1e-12]);
}

#[test]
fn the_sign_of_a_summed_zero_stays_open() {
    let mut sheet = Sheet::new();
    let zero = sheet.apply(Op::MatMul, F32, &[&[-0.0], &[1.0]]);
    let factor = sheet.vector(F32, &[-1.0]);
    let y = sheet.op(Op::Mul, &[&zero, &factor]);
    assert_eq!(sheet.describe(&y), "[-0.0, 0.0]");
}

#[rstest]
fn a_negated_sum_of_zeros_may_be_summed_to_minus_zero(#[values(&[][..], &[-0.0])] zeros: &[f64]) {
    let mut sheet = Sheet::new();
    let zero = sheet.apply(Op::ReduceSum, F32, &[zeros]);
    let negated = sheet.op(Op::Neg, &[&zero]);
    let y = sheet.op(Op::ReduceSum, &[&negated]);
    assert_eq!(sheet.describe(&y), "[-0.0, 0.0]");
}

#[test]
fn a_bias_may_start_the_sum() {
    let mut sheet = Sheet::new();
    let sum = sheet.apply(Op::MatMul, F32, &[&[1.0; 8], &[1.0; 8]]);
    let bias = sheet.vector(F32, &[16_777_216.0]);
    let y = sheet.op(Op::Add, &[&sum, &bias]);
    // Added to the bias one at a time, each of the ones is rounded away.
    sheet.expect(&y, &[16_777_216.0, 16_777_224.0], &[16_777_240.0]);
}

#[test]
fn an_intermediate_may_stay_wide_but_a_cast_rounds() {
    let mut sheet = Sheet::new();
    let base = sheet.vector(F16, &[2048.0]);
    let sum = sheet.apply(Op::Add, F16, &[&[2048.0], &[0.5]]);
    let is_greater = sheet.op(Op::Greater, &[&sum, &base]);
    assert_eq!(sheet.describe(&is_greater), "anything");

    let wide = sheet.vector(F32, &[2048.5]);
    let narrow = sheet.cast(&wide, F16);
    let is_greater = sheet.op(Op::Greater, &[&narrow, &base]);
    assert_eq!(sheet.describe(&is_greater), "false");
}

#[rstest]
#[case::once_to_float8(F8E4M3FN, 1.0625 + 1e-12, "1.125")]
#[case::perhaps_twice_to_f16(F16, 1.0 + 1.0 / 2048.0 + 1e-12, "[1.0, 1.0009766]")]
#[case::perhaps_truncated_to_bf16(BF16, 1.007, "[1.0, 1.0078125]")]
#[case::saturating(F8E5M2, INF, "57344.0")]
#[case::up_to_a_power(F8E8M0, 4.1, "8.0")]
#[case::out_of_range(U8, 256.0, "anything")]
#[case::nan_is_true(Bool, NAN, "true")]
fn casts_from_f64(#[case] to: DType, #[case] x: f64, #[case] expected: &str) {
    let mut sheet = Sheet::new();
    let x = sheet.vector(F64, &[x]);
    let y = sheet.cast(&x, to);
    assert_eq!(sheet.describe(&y), expected);
}

/// Asserts that `strict` forbids a result that `lax` allows.
#[track_caller]
fn differ(lax: Profile, strict: Profile, result: f64, build: impl Fn(&mut Sheet) -> String) {
    let (mut lax, mut strict) = (Sheet::with(lax), Sheet::with(strict));
    let (y, _) = (build(&mut lax), build(&mut strict));
    lax.expect(&y, &[result], &[]);
    strict.expect(&y, &[], &[result]);
}

#[test]
fn each_switch_of_a_profile_matters() {
    let default = Profile::default();
    differ(default, Profile { wide_accumulator: true, ..default }, 2048.0, |s| {
        s.apply(Op::ReduceSum, F16, &[&[1.0; 3000]])
    });
    differ(default, Profile { wide_accumulator: true, ..default }, 2048.0, |s| {
        let [data, updates] = [&[2048.0][..], &[1.0; 8]].map(|values| s.vector(F16, values));
        let indices = s.vector(I64, &[0.0; 8]);
        let add = [("reduction", "add".into())];
        s.try_op(Op::ScatterElements, &[&data, &indices, &updates], &add).unwrap()
    });
    differ(default, Profile { propagates_nan: true, ..default }, 0.0, |s| {
        s.apply(Op::Relu, F32, &[&[NAN]])
    });
    differ(default, Profile { wraps_integers: true, ..default }, 255.0, |s| {
        s.apply(Op::Add, U8, &[&[200.0], &[100.0]])
    });
    differ(default, Profile { rounds_bf16: true, ..default }, 1.0, |s| {
        let x = s.vector(F32, &[1.007]);
        s.cast(&x, BF16)
    });
    differ(default, Profile { one_pass_variance: false, ..default }, -0.5, |s| {
        s.apply(Op::LayerNormalization, F32, &[&[9999.0, 10001.0], &[1.0, 1.0]])
    });
    differ(Profile { flush_subnormals: true, ..default }, default, 0.0, |s| {
        s.apply(Op::Mul, F32, &[&[1e-40], &[1e10]])
    });
    differ(Profile { signed_zeros: false, ..default }, default, 0.0, |s| {
        s.apply(Op::Neg, F32, &[&[0.0]])
    });
    differ(Profile { function_ulps: 100.0, ..default }, default, 1.0 + 90.0 * ULP, |s| {
        s.apply(Op::Exp, F32, &[&[0.0]])
    });
    differ(Profile { fast_convolution: true, ..default }, default, 6.01, |s| {
        let (x, w) = (
            s.shaped(F32, &[1, 1, 4], &[1.0, 2.0, 3.0, 1000.0]),
            s.shaped(F32, &[1, 1, 3], &[1.0; 3]),
        );
        s.op(Op::Conv, &[&x, &w])
    });
}

/// Numbers of mixed sign and magnitude, from a xorshift generator.
fn noise(state: &mut u64, count: usize) -> Vec<f32> {
    let next = |_| {
        *state ^= *state << 13;
        *state ^= *state >> 7;
        *state ^= *state << 17;
        (*state >> 32) as i32 as f32 / (1u32 << (16 + *state % 16)) as f32
    };
    (0..count).map(next).collect()
}

#[test]
fn every_grouping_of_a_scaled_and_shifted_dot_product_is_allowed() {
    let mut state = 1;
    for length in (1..=24).cycle().take(2000) {
        let x = noise(&mut state, length);
        let w = noise(&mut state, length);
        let affine = noise(&mut state, 2);
        let (scale, bias) = (affine[0], affine[1]);
        let mut sheet = Sheet::new();
        let [a, b, s, c] =
            [&x[..], &w, &[scale], &[bias]].map(|values| sheet.tensor(Tensor::vector(values)));
        let dot = sheet.op(Op::MatMul, &[&a, &b]);
        let shifted = sheet.op(Op::Add, &[&dot, &c]);
        let y = sheet.op(Op::Mul, &[&shifted, &s]);
        let pairs = || x.iter().zip(&w);
        let groupings = [
            (pairs().fold(0.0, |sum, (x, w)| sum + x * w) + bias) * scale,
            pairs().rfold(bias, |sum, (x, w)| x.mul_add(*w, sum)) * scale,
            pairs().fold(bias * scale, |sum, (x, w)| sum + x * (w * scale)),
        ];
        sheet.expect(&y, &groupings.map(f64::from), &[]);
    }
}

#[rstest]
#[case::mixed_types(Op::Add, &[(F32, &[1][..]), (F16, &[1])])]
#[case::no_broadcast(Op::Add, &[(F32, &[2][..]), (F32, &[3])])]
#[case::bool_subtraction(Op::Sub, &[(Bool, &[1][..]), (Bool, &[1])])]
#[case::inner_sizes(Op::MatMul, &[(F32, &[2, 3][..]), (F32, &[2, 3])])]
#[case::index_out_of_range(Op::Gather, &[(F32, &[1][..]), (I64, &[1])])]
#[case::missing_input(Op::Where, &[(Bool, &[1][..])])]
fn bad_operands_are_invalid(#[case] op: Op, #[case] operands: &[(DType, &[usize])]) {
    let mut sheet = Sheet::new();
    let ones = |&(dtype, shape): &(DType, &[usize])| {
        sheet.shaped(dtype, shape, &vec![1.0; shape.iter().product()])
    };
    let names: Vec<_> = operands.iter().map(ones).collect();
    let error =
        sheet.try_op(op, &names.iter().map(String::as_str).collect::<Vec<_>>(), &[]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
}

#[test]
fn an_inexact_value_cannot_decide_a_shape() {
    let mut sheet = Sheet::new();
    let about_two = sheet.apply(Op::Div, F32, &[&[6.0], &[3.0]]);
    let size = sheet.cast(&about_two, I64);
    assert_eq!(sheet.describe(&size), "1 or 2");
    assert_eq!(
        sheet.try_op(Op::ConstantOfShape, &[&size], &[]).unwrap_err().kind(),
        ErrorKind::Undecided
    );
}

#[rstest]
#[case::many_elements(&[1 << 16, 1 << 16])]
#[case::many_empty_rows(&[1 << 32, 0])]
#[case::many_axes(&[1; 100])]
fn huge_results_are_refused(#[case] shape: &[i64]) {
    let mut sheet = Sheet::new();
    let shape = sheet.tensor(Tensor::vector(shape));
    assert_eq!(
        sheet.try_op(Op::ConstantOfShape, &[&shape], &[]).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
}

#[test]
fn a_check_reports_offenders_and_coverage() {
    let bits = |x| codec::encode(F32, x);
    let between = |low, high| Allowed::Between { low: bits(low), high: bits(high), nan: false };
    let actual = Tensor::vector([f32::NAN, 11.0, 0.0, 5.0]);
    let elements = vec![
        Allowed::Exactly(bits(-NAN)),
        between(7.0, 9.0),
        between(-9.0, 9.0),
        Allowed::Anything,
    ];
    let allowed = AllowedTensor::new(actual.ty().clone(), elements).unwrap();
    assert_eq!(allowed.coverage(), Coverage { exact: 1, bounded: 1, vacuous: 2 });
    let Err(Mismatch::Values { count: 1, first, worst }) = allowed.check(&actual) else {
        panic!("11 is not in [7, 9]")
    };
    assert_eq!((first[0].index, worst), (1, 3.0));
    assert!(matches!(allowed.check(&Tensor::scalar(0f32)), Err(Mismatch::Type { .. })));
}
