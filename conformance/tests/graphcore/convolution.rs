//! The general convolution: its rules, canonical form, gradients and planning cache.

use itertools::Itertools;
use rstest::rstest;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::conv::{
    ConvArgs, ConvOptions, ConvParams, Convolver, Operand, Transform,
};
use tensorproof_engine::{CacheCounts, Options, Session};
use tensorproof_ir::DType::{self, F16, F32, F64, I32};
use tensorproof_ir::{ErrorKind, Tensor, TensorType};
use tensorproof_reference as reference;

use crate::{assert_allowed, assert_refused, small, split, tensor, values};

/// Small parameters with any transforms, valid or not.
fn any_params(source: &Source, dtype: DType) -> ConvParams {
    let rank = source.weighted(&[(1, 0), (10, 1), (6, 2), (2, 3)]);
    let size = |most| if source.chance(2) { 0 } else { source.size(1..=most) };
    let sizes = |most| (0..rank).map(|_| size(most)).collect_vec();
    let (field, kernel) = (sizes(14 / rank.max(1)), sizes(4 - rank / 2));
    let mut params = ConvParams::new(dtype, size(2), field, kernel, size(3), size(3), size(2));
    let amounts = |percent, least| {
        (0..rank)
            .map(|_| least + source.sometimes(percent, || source.size(1..=2)).unwrap_or(0))
            .collect()
    };
    let transform = |padding| Transform {
        truncation_lower: amounts(15, 0),
        truncation_upper: amounts(15, 0),
        dilation: amounts(35, 1),
        padding_lower: amounts(padding, 0),
        padding_upper: amounts(padding, 0),
        flip: (0..rank).map(|_| source.chance(35)).collect(),
    };
    (params.input_transform, params.kernel_transform) = (transform(60), transform(25));
    let (like, output) = (transform(25), &mut params.output_transform);
    (output.truncation_lower, output.truncation_upper) =
        (like.truncation_lower, like.truncation_upper);
    (output.padding_lower, output.padding_upper) = (like.padding_lower, like.padding_upper);
    output.stride = like.dilation;
    params
}

pub(crate) fn valid_params(source: &Source, dtype: DType) -> ConvParams {
    std::iter::repeat_with(|| any_params(source, dtype))
        .find(|params| params.validate().is_ok())
        .unwrap()
}

pub(crate) fn operands(source: &Source, params: &ConvParams) -> [Tensor; 2] {
    [params.input(), params.weights()].map(|ty| small(source, &ty.unwrap()))
}

fn by_reference(params: &ConvParams, operands: &[Tensor]) -> Vec<f64> {
    values(&reference::run(&params.model().unwrap(), operands).unwrap()[0])
}

#[test]
fn engine_and_reference_agree_on_validity_and_results() {
    let (convolver, mut valid) = (Convolver::new(&split()), 0);
    for source in (0..1500).map(Source::from_seed) {
        let params = any_params(&source, source.pick(&[F32, F32, F16, F64, DType::F143]));
        let (model, inputs) = (params.model().unwrap(), operands(&source, &params));
        let [x, w] = inputs.clone().map(Operand::from);
        match convolver.convolve(&ConvArgs::new(&params, &x, &w)) {
            Ok(result) => {
                assert_allowed(&model, &inputs, &result.output);
                valid += 1;
            }
            Err(error) => {
                let theirs = reference::run(&model, &inputs).unwrap_err();
                assert_eq!([error.kind(), theirs.kind()], [ErrorKind::Invalid; 2], "{params:?}");
            }
        }
    }
    assert!((500..1300).contains(&valid), "{valid}");
}

#[test]
fn canonical_equals_original() {
    for source in (0..2000).map(Source::from_seed) {
        let params = valid_params(&source, F64);
        let (canonical, inputs) = (params.canonical().unwrap(), operands(&source, &params));
        assert_eq!(canonical.output().unwrap(), params.output().unwrap());
        assert_eq!(by_reference(&canonical, &inputs), by_reference(&params, &inputs), "{params:?}");
        assert_eq!(canonical.canonical().unwrap(), canonical);
    }
}

/// A convolution is linear in each operand, so a difference of one unit is the exact derivative.
#[test]
fn gradients_match_finite_differences() {
    let convolver = Convolver::new(&split());
    for source in (0..400).map(Source::from_seed) {
        let params = valid_params(&source, F64);
        let (inputs, dy) = (operands(&source, &params), small(&source, &params.output().unwrap()));
        let loss = |inputs: &[Tensor]| -> f64 {
            by_reference(&params, inputs).iter().zip(values(&dy)).map(|(y, dy)| y * dy).sum()
        };
        let gradients = [
            convolver.input_gradient(&params, dy.view(), inputs[1].view()).unwrap(),
            convolver.weight_gradient(&params, dy.view(), inputs[0].view()).unwrap(),
        ];
        for (which, gradient) in gradients.iter().enumerate() {
            assert_eq!(gradient.ty(), inputs[which].ty());
            // A random direction tests every element at once.
            let direction = (0..gradient.count()).map(|_| source.int(1..=999) as f64).collect_vec();
            let moved =
                values(&inputs[which]).into_iter().zip(&direction).map(|(x, step)| x + step);
            let mut others = inputs.clone();
            others[which] = tensor(F64, gradient.shape(), moved);
            let predicted: f64 =
                values(gradient).iter().zip(&direction).map(|(g, step)| g * step).sum();
            assert_eq!(predicted, loss(&others) - loss(&inputs), "operand {which} of {params:?}");
        }
    }
}

#[test]
fn forward_weights_are_transposed_and_flipped_for_the_backward_convolution() {
    let forward = ConvParams::new(F32, 1, [3], [2], 2, 1, 1);
    let backward = forward.input_gradient().unwrap();
    let (dy, w) =
        (tensor(F32, &[1, 1, 2], [1, 10]).into(), tensor(F32, &[1, 2, 2], [1, 2, 3, 4]).into());
    let args = ConvArgs { transpose_and_flip_weights: true, ..ConvArgs::new(&backward, &dy, &w) };
    let dx = Convolver::default().convolve(&args).unwrap().output;
    assert_eq!(dx, tensor(F32, &[1, 2, 3], [1, 12, 20, 3, 34, 40]));
}

#[rstest]
#[case(|p: &mut ConvParams| p.kernel.push(1), "differ in rank")]
#[case(|p: &mut ConvParams| p.output_transform.stride[0] = 0, "the stride [0]")]
#[case(|p: &mut ConvParams| p.input_transform.dilation[0] = 0, "the input dilation [0]")]
#[case(|p: &mut ConvParams| p.kernel_transform.dilation[0] = 0, "the kernel dilation [0]")]
#[case(|p: &mut ConvParams| p.kernel_transform.flip.clear(), "kernel_flip [] must have 1")]
#[case(|p: &mut ConvParams| p.output_transform.padding_upper.push(0), "output_padding_upper [0, 0]")]
#[case(|p: &mut ConvParams| p.input_transform.truncation_lower[0] = 6, "input truncation 6 + 0")]
#[case(|p: &mut ConvParams| p.kernel_transform.truncation_upper[0] = 4, "kernel truncation 0 + 4")]
#[case(|p: &mut ConvParams| p.kernel_transform.truncation_upper[0] = 3, "kernel is empty")]
#[case(|p: &mut ConvParams| p.kernel_transform.dilation[0] = 3, "kernel (7) is larger")]
#[case(|p: &mut ConvParams| p.output_transform.truncation_lower[0] = 4, "output truncation 4 + 0")]
#[case(|p: &mut ConvParams| p.input_type = I32, "cannot be i32")]
#[case(|p: &mut ConvParams| p.output_type = F64, "cannot give f64")]
fn each_rule_has_its_error(#[case] spoil: fn(&mut ConvParams), #[case] reason: &str) {
    let mut params = ConvParams::new(F32, 1, [5], [3], 1, 1, 1);
    spoil(&mut params);
    assert_refused(params.validate(), reason);
    let (model, inputs) = (params.model().unwrap(), operands(&Source::from_seed(0), &params));
    assert_eq!(reference::run(&model, &inputs).unwrap_err().kind(), ErrorKind::Invalid);
    assert!(Session::new(model, &Options::default()).is_err());
}

#[test]
fn sizes_near_overflow_are_refused_or_harmless() {
    let mut params = ConvParams::new(F32, 1, [1], [1], 1, 1, 1);
    params.input_transform.dilation = vec![usize::MAX];
    params.output_transform.stride = vec![usize::MAX];
    let x = Operand::from(tensor(F32, &[1, 1, 1], [3]));
    let square = Convolver::default().convolve(&ConvArgs::new(&params, &x, &x)).unwrap();
    assert_eq!(values(&square.output), [9.0]);

    params.field = vec![usize::MAX];
    params.input_transform.padding_lower = vec![usize::MAX];
    params.output_transform.padding_upper = vec![usize::MAX];
    assert_eq!(params.canonical().unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn the_planning_cache_is_keyed_on_canonical_parameters() {
    let (convolver, plain) = (Convolver::default(), ConvParams::new(F32, 1, [6], [1], 2, 2, 1));
    let mut same = plain.clone();
    same.kernel_transform.flip = vec![true];
    same.kernel_transform.dilation = vec![5];
    let mut other = plain.clone();
    other.input_transform.flip = vec![true];
    for params in [&plain, &same, &other, &plain] {
        convolver.plan(params).unwrap();
    }
    assert_eq!(convolver.plan_counts(), CacheCounts { hits: 2, misses: 2 });
}

#[test]
fn a_cached_plan_equals_a_fresh_one_on_any_number_of_threads() {
    let (seasoned, source) = (Convolver::new(&split()), Source::from_seed(0));
    let all = (0..40).map(|_| valid_params(&source, F32)).collect_vec();
    for params in all.iter().chain(&all) {
        let noise = |ty: TensorType| {
            tensor(F32, ty.shape(), (0..ty.count()).map(|_| source.int(-999..=999) as f64 / 7.0))
        };
        let [x, w] = [params.input(), params.weights()].map(|ty| noise(ty.unwrap()).into());
        let fresh = Convolver::new(&Options { threads: 1, ..Options::default() });
        let [cached, fresh] =
            [&seasoned, &fresh].map(|c| c.convolve(&ConvArgs::new(params, &x, &w)));
        assert_eq!(cached.unwrap().output, fresh.unwrap().output);
    }
    assert!(seasoned.plan_counts().hits >= 40);
}

#[test]
fn operands_in_the_planned_layout_spare_transforms() {
    let (convolver, source) = (Convolver::default(), Source::from_seed(0));
    let params = ConvParams::new(F32, 1, [14, 14], [3, 3], 32, 32, 1);
    let inputs = operands(&source, &params);
    let plain = inputs.clone().map(Operand::from);
    let x = convolver.create_input(&params, inputs[0].clone()).unwrap();
    let w = convolver.create_weights(&params, inputs[1].clone()).unwrap();
    let plan = convolver.plan(&params).unwrap();
    assert_eq!(x.order(), plan.input_order());

    let options = ConvOptions::parse([("insertTransformsCycleCountProgs", "true")]).unwrap();
    let both = [ConvArgs::new(&params, &plain[0], &plain[1]), ConvArgs::new(&params, &x, &w)];
    let [as_given, as_planned] = both.each_ref().map(|args| plan.steps(args).unwrap());
    let packs = |steps: &[String]| steps.iter().any(|step| step.starts_with("pack"));
    assert!(packs(&as_given) && !packs(&as_planned), "{as_planned:?} against {as_given:?}");
    for args in both {
        let result = convolver.convolve(&ConvArgs { options, ..args }).unwrap();
        assert_allowed(&params.model().unwrap(), &inputs, &result.output);
        assert!(result.transform_time.is_some());
        assert!(convolver.convolve(&args).unwrap().transform_time.is_none());
    }
}

#[test]
fn only_float8_is_scaled_and_operands_must_fit() {
    let convolver = Convolver::default();
    let run = |dtype, weights_type, length| {
        let params =
            ConvParams { output_type: F32, ..ConvParams::new(dtype, 1, [2], [2], 1, 1, 1) };
        let x = tensor(dtype, &[1, 1, length], vec![3; length]).into();
        let w = tensor(weights_type, &[1, 1, 1, 2], [2, 4]).into();
        convolver.convolve(&ConvArgs { log2_scale: Some(-2), ..ConvArgs::new(&params, &x, &w) })
    };
    assert_eq!(run(DType::F143, DType::F152, 2).unwrap().output, tensor(F32, &[1, 1, 1], [4.5]));
    assert_refused(run(F16, F16, 2), "only float8 has a scale");
    assert_refused(run(F16, F32, 2), "the weights must be f16[1,1,1,2], not f32[1,1,1,2]");
    assert_refused(run(F16, F16, 3), "the input must be f16[1,1,2], not f16[1,1,3]");
}
