//! Ranges, zeros and tails of functions, and the liberties that loosen them.

use std::f64::consts::{FRAC_PI_2, PI};

use rstest::rstest;
use tensorproof_ir::DType::{self, *};
use tensorproof_ir::{ErrorKind, Op, Tensor};
use tensorproof_reference::Profile;
use tensorproof_reference::codec::{Format, decode, encode};

use crate::sheet::Sheet;
use crate::{INF, NAN, ULP, differ};

/// The number of `dtype` that is `steps` further from zero than `x`.
fn beyond(dtype: DType, x: f64, steps: u64) -> f64 {
    decode(dtype, encode(dtype, x) + steps)
}

#[rstest]
fn no_error_leaves_the_range(#[values(F16, BF16, F32, F64)] dtype: DType) {
    let profile = Profile { absolute_ulps: 16.0, rounds_bf16: true, ..Profile::default() };
    let ends: [(Op, &[f64], f64); 13] = [
        (Op::Erf, &[9.0], 1.0),
        (Op::Tanh, &[-30.0], -1.0),
        (Op::Sin, &[FRAC_PI_2], 1.0),
        (Op::Cos, &[PI], -1.0),
        (Op::Sigmoid, &[50.0], 1.0),
        (Op::Expm1, &[-50.0], -1.0),
        (Op::Elu, &[-50.0], -1.0),
        (Op::Celu, &[-50.0], -1.0),
        (Op::Softsign, &[1e30f64.min(Format::of(dtype).unwrap().max)], 1.0),
        (Op::Softmax, &[50.0, 0.0], 1.0),
        (Op::Atan, &[INF], FRAC_PI_2),
        (Op::Asin, &[-1.0], -FRAC_PI_2),
        (Op::Acos, &[-1.0], PI),
    ];
    for (op, x, end) in ends {
        let mut sheet = Sheet::at(29, profile);
        let y = sheet.apply(op, dtype, &[x]);
        sheet.expect(&y, &[end], &[beyond(dtype, end, 1)]);
    }
    let tiny = Format::of(dtype).unwrap().min_subnormal();
    let below_one = decode(dtype, encode(dtype, 1.0) - 1);
    let others: [(Op, &[f64], f64); 6] = [
        (Op::Sigmoid, &[-800.0], -tiny),
        (Op::Softplus, &[-800.0], -tiny),
        (Op::Elu, &[-tiny], tiny),
        (Op::Gelu, &[-20.0], tiny),
        (Op::LogSoftmax, &[800.0, 0.0], tiny),
        (Op::Cosh, &[0.0], below_one),
    ];
    for (op, x, outside) in others {
        let mut sheet = Sheet::with(profile);
        let y = sheet.apply(op, dtype, &[x]);
        sheet.expect(&y, &[], &[outside]);
    }
}

#[rstest]
fn a_function_is_relatively_accurate_where_it_passes_through_zero(
    #[values(F16, BF16, F32, F64)] dtype: DType,
) {
    use Op::*;
    let format = Format::of(dtype).unwrap();
    for op in [Asin, Asinh, Atan, Atanh, Erf, Expm1, Log1p, Sin, Sinh, Tan, Tanh] {
        let slope = if op == Erf { std::f64::consts::FRAC_2_SQRT_PI } else { 1.0 };
        for x in [format.min_subnormal(), -format.min_normal(), format.ulp(1.0) / 4.0] {
            let mut sheet = Sheet::at(29, Profile::default());
            let y = sheet.apply(op, dtype, &[&[x]]);
            sheet.expect(&y, &[slope * x], &[0.0, -x, beyond(dtype, slope * x, 40)]);
        }
    }
}

#[rstest]
#[case::softplus_overflows(Op::Softplus, F16, &[20.0], 20.0, INF)]
#[case::softplus_cancels(Op::Softplus, F32, &[-20.0], 2.061_153_6e-9, 0.0)]
#[case::mish_cancels(Op::Mish, F32, &[-20.0], -4.122_307e-8, -0.0)]
#[case::elu_cancels(Op::Elu, F32, &[-1e-9], -1e-9, 0.0)]
#[case::celu_cancels(Op::Celu, F32, &[-1e-9], -1e-9, 0.0)]
#[case::selu_cancels(Op::Selu, F32, &[-1e-9], -1.758_099_3e-9, 0.0)]
#[case::log_sum_exp_overflows(Op::ReduceLogSumExp, F64, &[800.0], 800.0, INF)]
#[case::log_sum_exp_underflows(Op::ReduceLogSumExp, F32, &[-800.0], -800.0, -INF)]
#[case::log_sum_exp_cancels(Op::ReduceLogSumExp, F32, &[0.0, -20.0], 2.061_153_6e-9, 0.0)]
#[case::log_softmax_cancels(Op::LogSoftmax, F32, &[0.0, -20.0], -2.061_153_6e-9, 0.0)]
fn opset_29_is_stable(
    #[case] op: Op,
    #[case] dtype: DType,
    #[case] x: &[f64],
    #[case] right: f64,
    #[case] textbook: f64,
) {
    let default = Profile::default();
    for (opset, profile, is_allowed) in [
        (28, default, true),
        (29, default, false),
        (29, Profile { textbook_formulas: true, ..default }, true),
        (28, Profile { strict_functions: true, ..default }, false),
    ] {
        let mut sheet = Sheet::at(opset, profile);
        let y = sheet.apply(op, dtype, &[x]);
        match is_allowed {
            true => sheet.expect(&y, &[right, textbook], &[]),
            false => sheet.expect(&y, &[right], &[textbook]),
        }
    }
}

#[rstest]
#[case(28, &[NAN], &[])]
#[case(29, &[], &[NAN, -1.0])]
fn opset_29_takes_two_passes(#[case] opset: u32, #[case] legal: &[f64], #[case] wrong: &[f64]) {
    let mut sheet = Sheet::at(opset, Profile::default());
    let x = sheet.shaped(F32, &[4, 1, 1, 1], &[10000.0, 10001.0, 10002.0, 10003.0]);
    let y = sheet.op(Op::MeanVarianceNormalization, &[&x]);
    sheet.expect(&y, &[&[-1.341_640_8], legal].concat(), wrong);
}

#[test]
fn each_liberty_admits_what_the_default_does_not() {
    let default = Profile::default();
    for (profile, op, x, result) in [
        (Profile { absolute_ulps: 16.0, ..default }, Op::Sigmoid, -14.0, 0.0),
        (Profile { absolute_erf_ulps: 16.0, ..default }, Op::Erf, 1e-6, 0.0),
        (Profile { absolute_sine_ulps: 4.0, ..default }, Op::Sin, PI, 0.0),
        (Profile { absolute_sine_ulps: 4.0, ..default }, Op::Cos, FRAC_PI_2, 0.0),
        (Profile { rational_tanh: true, ..default }, Op::Tanh, 9.0, 1.0 + ULP),
        (Profile { rational_tanh: true, ..default }, Op::Tanh, 1e-43, 0.0),
        (Profile { reflected_softplus: true, ..default }, Op::Softplus, -30.0, -16.0 * ULP),
    ] {
        differ(profile, default, result, |s| s.apply(op, F32, &[&[x]]));
    }
    differ(Profile { running_lrn_sum: true, ..default }, default, 1.0, |s| {
        let x = s.shaped(F32, &[1, 2], &[1e4, 1.0]);
        let y = s.try_op(Op::LRN, &[&x], &[("size", 1.into())]).unwrap();
        let (second, shape) = (s.tensor(Tensor::scalar(1i64)), s.tensor(Tensor::vector([2i64])));
        let y = s.op(Op::Reshape, &[&y, &shape]);
        s.op(Op::Gather, &[&y, &second])
    });
}

#[rstest]
#[case::last_places(Op::Exp, 0.5, 1.648_721_270_700_128)]
#[case::large_argument(Op::Exp, 80.0, 5.540_622_384_393_51e34)]
#[case::subnormal(Op::Exp, -95.0, 5.521_082_277_028_732e-42)]
#[case::tail(Op::Sigmoid, -20.0, 2.061_153_618_190_204e-9)]
fn strict_functions_count_last_places(#[case] op: Op, #[case] x: f64, #[case] exact: f64) {
    let loose = Profile { function_ulps: 4.0, ..Profile::default() };
    let strict = Profile { strict_functions: true, ..loose };
    differ(loose, strict, beyond(F32, exact, 5), |s| s.apply(op, F32, &[&[x]]));
    let mut sheet = Sheet::with(strict);
    let y = sheet.apply(op, F32, &[&[x]]);
    sheet.expect(&y, &[beyond(F32, exact, 4)], &[]);
}

#[test]
fn an_integer_log_sum_exp_may_truncate_each_term() {
    let mut sheet = Sheet::new();
    let y = sheet.apply(Op::ReduceLogSumExp, I32, &[&[1., 1., 1., 1., 1., 1., 1., 0., 0.]]);
    assert_eq!(sheet.describe(&y), "2 or 3");
}

#[rstest]
#[case("SAME_UPPER", 2, false)]
#[case("SAME_UPPER", 3, true)]
#[case("SAME_LOWER", 2, true)]
fn a_negative_same_padding_is_open_where_it_would_crop_the_start(
    #[case] auto_pad: &str,
    #[case] stride: usize,
    #[case] is_open: bool,
) {
    for clamps_padding in [false, true] {
        let mut sheet = Sheet::with(Profile { clamps_padding, ..Profile::default() });
        let x = sheet.shaped(F32, &[1, 1, stride], &[1.0, 2.0, 3.0][..stride]);
        let w = sheet.shaped(F32, &[1, 1, 1], &[1.0]);
        let attributes = [("auto_pad", auto_pad.into()), ("strides", [stride as i64].into())];
        let y = sheet.try_op(Op::Conv, &[&x, &w], &attributes);
        let expected =
            if is_open && !clamps_padding { Err(ErrorKind::Undecided) } else { Ok("1.0") };
        assert_eq!(y.map(|y| sheet.describe(&y)).as_deref().map_err(|e| e.kind()), expected);
    }
}
