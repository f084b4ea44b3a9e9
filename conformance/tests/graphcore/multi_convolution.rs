//! Sets of convolutions.

use itertools::Itertools;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::conv::{
    ConvArgs, ConvOptions, ConvParams, Convolver, MultiConvOptions, MultiConvPlan, Operand,
    PlanType,
};
use tensorproof_engine::{CacheCounts, Options, Session};
use tensorproof_ir::DType::{self, F16, F32};
use tensorproof_ir::{GraphBuilder, Op, Tensor, TensorType};
use tensorproof_reference::{self as reference, Profile};

use crate::convolution::{operands, valid_params};
use crate::{assert_allowed, assert_refused, small, split};

/// Depthwise in `f16`, pointwise in `f32`, and depthwise again in float8.
fn mixed_types() -> [ConvParams; 3] {
    let depthwise = |dtype| ConvParams::new(dtype, 4, [8, 8], [4, 4], 1, 1, 10);
    [depthwise(F16), ConvParams::new(F32, 4, [5, 5], [1, 1], 11, 5, 1), depthwise(DType::F143)]
}

fn parallel() -> MultiConvOptions {
    MultiConvOptions::parse([("planType", "parallel"), ("perConvReservedTiles", "16")]).unwrap()
}

fn created(convolver: &Convolver, params: &ConvParams, [x, w]: [Tensor; 2]) -> [Operand; 2] {
    [convolver.create_input(params, x).unwrap(), convolver.create_weights(params, w).unwrap()]
}

fn set_of<'a>(all: &'a [ConvParams], operands: &'a [[Operand; 2]]) -> Vec<ConvArgs<'a>> {
    all.iter().zip(operands).map(|(params, [x, w])| ConvArgs::new(params, x, w)).collect()
}

#[test]
fn one_parallel_plan_holds_three_types() {
    let (convolver, source, all) = (Convolver::new(&split()), Source::from_seed(0), mixed_types());
    let tensors = all.each_ref().map(|params| operands(&source, params));
    let operands = [0, 1, 2].map(|at| created(&convolver, &all[at], tensors[at].clone()));
    let results = convolver.multi_convolve(&set_of(&all, &operands), &parallel()).unwrap();
    assert_eq!(convolver.plan_counts(), CacheCounts { hits: 6, misses: 3 });
    let types = results.iter().map(|result| result.output.ty().to_string()).collect_vec();
    assert_eq!(types, ["f16[4,10,5,5]", "f32[4,5,5,5]", "f16[4,10,5,5]"]);
    for ((params, inputs), result) in all.iter().zip(&tensors).zip(results) {
        assert_allowed(&params.model().unwrap(), inputs, &result.output);
    }
}

#[test]
fn only_a_parallel_plan_needs_one_choice_of_timing() {
    let (convolver, source, all) =
        (Convolver::default(), Source::from_seed(0), &mixed_types()[..2]);
    let operands = all.iter().map(|p| created(&convolver, p, operands(&source, p))).collect_vec();
    let mut set = set_of(all, &operands);
    for (args, value) in set.iter_mut().zip(["true", "false"]) {
        args.options = ConvOptions::parse([("insertTransformsCycleCountProgs", value)]).unwrap();
    }
    assert_refused(convolver.multi_convolve(&set, &parallel()), "must be the same");
    let serial = MultiConvOptions { plan_type: PlanType::Serial, ..parallel() };
    let results = convolver.multi_convolve(&set, &serial).unwrap();
    assert_eq!(
        results.iter().map(|result| result.transform_time.is_some()).collect_vec(),
        [true, false]
    );
}

#[test]
fn unknown_options_and_bad_values_are_errors() {
    assert_refused(MultiConvOptions::parse([("plantype", "serial")]), "no option 'plantype'");
    assert_refused(MultiConvOptions::parse([("planType", "both")]), "cannot be 'both'");
    assert_refused(MultiConvOptions::parse([("perConvReservedTiles", "-1")]), "cannot be '-1'");
    assert_refused(MultiConvOptions::parse([("cycleBackOff", "NaN")]), "cannot be NaN");
    assert_refused(ConvOptions::parse([("planType", "serial")]), "no option 'planType'");
    assert_refused(ConvOptions::parse([("partialsType", "quarter")]), "cannot be 'quarter'");
    let hints =
        [("partialsType", "half"), ("pass", "FC_TRAINING_WU"), ("enableFastReduce", "true")];
    assert_eq!(ConvOptions::parse(hints).unwrap(), ConvOptions::default());
}

/// Never gives up a parallel plan for being slow.
fn insistent(reserved_tiles: usize) -> MultiConvOptions {
    MultiConvOptions {
        plan_type: PlanType::Parallel,
        reserved_tiles,
        cycle_back_off: f32::INFINITY,
    }
}

#[test]
fn each_convolution_has_its_reserve_and_one_crew() {
    for source in (0..200).map(Source::from_seed) {
        let (threads, count) = (source.size(2..=12), source.size(2..=6));
        let any = |_| ConvParams::new(F32, source.size(1..=9).pow(3), [9], [3], 8, 8, 1);
        let (all, reserved) = ((0..count).map(any).collect_vec(), source.pick(&[0, 16, 300, 9999]));
        let convolver = Convolver::new(&Options { threads, ..Options::default() });
        let MultiConvPlan { tiles, crews } =
            convolver.plan_multi(&all, &insistent(reserved)).unwrap();

        let available = threads * MultiConvPlan::TILES_PER_THREAD;
        assert!(tiles.iter().all(|&share| share >= reserved.min(available / count)));
        assert!(tiles.iter().sum::<usize>() <= available);
        assert_eq!(crews.iter().map(|crew| crew.threads).sum::<usize>(), threads);
        assert!(crews.iter().flat_map(|crew| crew.convolutions.clone()).sorted().eq(0..count));
    }
}

#[test]
fn a_parallel_plan_that_would_be_slower_is_given_up() {
    let convolver = Convolver::new(&Options { threads: 2, ..Options::default() });
    let of_batch = |batch| ConvParams::new(F32, batch, [8, 8], [3, 3], 16, 16, 1);
    let crews = |batches: [usize; 2]| {
        convolver.plan_multi(&batches.map(of_batch), &parallel()).unwrap().crews.len()
    };
    assert_eq!([crews([8, 8]), crews([64, 1])], [2, 1]);
}

#[test]
fn parallel_equals_serial() {
    for source in (0..40).map(Source::from_seed) {
        let convolver = Convolver::new(&Options { threads: source.size(2..=5), ..split() });
        let any = |_| valid_params(&source, source.pick(&[F32, F16, DType::F152]));
        let all = (0..source.size(0..=5)).map(any).collect_vec();
        let operands = all.iter().map(|p| operands(&source, p).map(Operand::from)).collect_vec();
        let serial = MultiConvOptions { plan_type: PlanType::Serial, ..Default::default() };
        let [serial, parallel] = [serial, insistent(source.pick(&[1, 50, 400]))].map(|options| {
            let results = convolver.multi_convolve(&set_of(&all, &operands), &options).unwrap();
            results.into_iter().map(|result| result.output).collect_vec()
        });
        assert_eq!((parallel.len(), parallel), (all.len(), serial));
    }
}

#[test]
fn a_multi_conv_node_gives_the_same_under_either_plan() {
    let (source, mut tensors) = (Source::from_seed(0), Vec::new());
    for params in mixed_types() {
        let shape =
            [&[params.groups * params.out_channels, params.in_channels], &params.kernel[..]];
        let weights = TensorType::new(params.input_type, shape.concat());
        tensors.extend([params.input(), weights].map(|ty| small(&source, &ty.unwrap())));
    }
    let [serial, parallel] = ["serial", "parallel"].map(|plan| {
        let mut graph = GraphBuilder::new();
        let declare =
            |(at, x): (usize, &Tensor)| graph.input(&format!("x{at}"), x.dtype(), x.shape());
        let x = tensors.iter().enumerate().map(declare).collect_vec();
        let bias = graph.constant(Tensor::vector([1.0f32, 2.0, 3.0, 4.0, 5.0]));
        let node =
            graph.node(Op::MultiConv, [&x[0], &x[1], "", &x[2], &x[3], &bias, &x[4], &x[5], ""]);
        let node = node.with("numConvs", 3).with("planType", plan).with("cycleBackOff", 1e9);
        node.outputs(3).iter().for_each(|y| graph.output(y));
        let model = graph.finish(11).unwrap();
        let outputs = Session::new(model.clone(), &split()).unwrap().run(&tensors).unwrap();
        let allowed = reference::allowed(&model, &tensors, &Profile::default()).unwrap();
        assert!(
            allowed.iter().zip(&outputs).all(|(allowed, actual)| allowed.check(actual).is_ok())
        );
        outputs
    });
    assert_eq!(serial, parallel);
}
