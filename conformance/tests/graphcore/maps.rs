//! Map expressions.

use itertools::Itertools;
use rstest::rstest;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::expr::{Expr, Mapper, arg};
use tensorproof_engine::{CacheCounts, Options, Pass, Passes, TensorMut};
use tensorproof_ir::DType::{self, Bool, F16, F32, F64, I32, U32};
use tensorproof_ir::{Function, Tensor, TensorType, TensorView};

use crate::{agreed, assert_allowed, assert_refused, small, split, tensor};

fn types(tensors: &[Tensor]) -> Vec<TensorType> {
    tensors.iter().map(|tensor| tensor.ty().clone()).collect()
}

fn views(tensors: &[Tensor]) -> Vec<TensorView<'_>> {
    tensors.iter().map(Tensor::view).collect()
}

/// Lends `write` an aligned copy of `tensor`, and returns what it leaves there.
fn overwritten(tensor: &Tensor, write: impl FnOnce(TensorMut)) -> Tensor {
    let mut words = vec![0u64; tensor.bytes().len().div_ceil(8)];
    let shape = [words.len()];
    let bytes = &mut TensorMut::new(&shape, &mut words).bytes[..tensor.bytes().len()];
    bytes.copy_from_slice(tensor.bytes());
    write(TensorMut { dtype: tensor.dtype(), shape: tensor.shape(), bytes });
    Tensor::from_bytes(tensor.ty().clone(), bytes.to_vec()).unwrap()
}

fn hundred(dtype: DType, element: impl Fn(f64) -> f64) -> Tensor {
    tensor(dtype, &[100], (0..100).map(|index| element(index.into())))
}

#[rstest]
#[case::constant(2.5f32.into(), vec![], hundred(F32, |_| 2.5))]
#[case::cast(arg(0).cast(F32), vec![hundred(U32, |i| i + 1.0)], hundred(F32, |i| i + 1.0))]
#[case::unary(arg(0).floor(), vec![hundred(F32, |i| i + 1.5)], hundred(F32, |i| i + 1.0))]
#[case::binary(
    arg(0) + arg(1),
    vec![hundred(F32, |i| i + 1.0), Tensor::vector([10.0f32])],
    hundred(F32, |i| i + 11.0),
)]
#[case::ternary(
    arg(0).select(arg(1), arg(2)),
    vec![hundred(F32, |i| i + 10.0), hundred(F32, |_| 5.0), hundred(Bool, |i| 1.0 - i % 2.0)],
    hundred(F32, |i| if i % 2.0 == 0.0 { i + 10.0 } else { 5.0 }),
)]
#[case::constants_take_the_outputs_type(Expr::from(1) / 4, vec![], hundred(F16, |_| 0.25))]
fn an_output_is_overwritten(
    #[case] expr: Expr,
    #[case] inputs: Vec<Tensor>,
    #[case] expected: Tensor,
) {
    let (mapper, stale) = (Mapper::new(&expr, &split()), hundred(expected.dtype(), |_| -1.0));
    let actual =
        overwritten(&stale, |output| mapper.map_with_output(&views(&inputs), output).unwrap());
    assert_eq!(actual, expected);
    let model = expr.model(&types(&inputs), Some(expected.ty())).unwrap();
    assert_eq!(agreed(&model, &inputs), expected);
}

const NAN: f64 = f64::NAN;

#[rstest]
#[case(arg(0).signum(), F32, [NAN, -0.0, -7.0], [0.0, 0.0, -1.0])]
#[case(arg(0).round(), F16, [0.5, -2.5, 1.25], [1.0, -3.0, 1.0])]
#[case(arg(0).round_ties_even(), F16, [0.5, -2.5, 1.5], [0.0, -2.0, 2.0])]
#[case(arg(0).sqrt(), I32, [15.0, 16.0, 2147483647.0], [3.0, 4.0, 46340.0])]
#[case(arg(0).pow(-1), I32, [1.0, -1.0, 2.0], [0.0, 0.0, 0.0])]
#[case(arg(0).pow(0), I32, [0.0, -1.0, 2.0], [1.0, 1.0, 1.0])]
#[case(arg(0) % 3, I32, [-7.0, 7.0, 0.0], [-1.0, 1.0, 0.0])]
#[case(arg(0) / -2, I32, [-7.0, 7.0, 0.0], [3.0, -3.0, 0.0])]
#[case(arg(0) >> 28, I32, [-1.0, 1.0, -2147483648.0], [15.0, 0.0, 8.0])]
#[case(arg(0).shr_sign_extend(28), I32, [-1.0, 1.0, -2147483648.0], [-1.0, 0.0, -8.0])]
#[case(1 << arg(0), U32, [31.0, 32.0, 0.0], [2147483648.0, 0.0, 1.0])]
#[case(arg(0).leading_zeros(), U32, [0.0, 1.0, 4294967295.0], [32.0, 31.0, 0.0])]
#[case(arg(0).xnor(5).count_ones(), I32, [5.0, 4.0, -6.0], [32.0, 31.0, 0.0])]
#[case(arg(0).max(1), F32, [NAN, 0.0, 2.0], [NAN, 1.0, 2.0])]
#[case(arg(0).clamp(2, 1), F32, [NAN, 0.0, 3.0], [NAN, 1.0, 1.0])]
#[case(arg(0).variance_to_inv_std_dev(1), F32, [0.0, 3.0, 15.0], [1.0, 0.5, 0.25])]
#[case(arg(0).inv_std_dev_to_variance(1), F32, [1.0, 0.5, 0.25], [0.0, 3.0, 15.0])]
#[case::a_constant_takes_its_siblings_type(arg(0) * 2.9, I32, [1.0, 2.0, -3.0], [2.0, 4.0, -6.0])]
#[case::so_do_several(arg(0) + Expr::from(1) / 2, F64, [1.0, 2.0, 3.0], [1.5, 2.5, 3.5])]
#[case::a_choice_keeps_its_literals(
    Expr::from(1).select(2, arg(0).is_nan()).cast(F32), F32, [NAN, 0.0, 1.0], [1.0, 2.0, 2.0],
)]
fn functions_mean_what_poplibs_says(
    #[case] expr: Expr,
    #[case] dtype: DType,
    #[case] x: [f64; 3],
    #[case] expected: [f64; 3],
) {
    let (inputs, expected) = ([tensor(dtype, &[3], x)], tensor(dtype, &[3], expected));
    let exactly = tensorproof_reference::AllowedTensor::exactly(&expected);
    assert_eq!(exactly.check(&Mapper::new(&expr, &split()).map(&views(&inputs)).unwrap()), Ok(()));
    assert_eq!(
        exactly.check(&agreed(&expr.model(&types(&inputs), None).unwrap(), &inputs)),
        Ok(())
    );
}

#[test]
fn every_function_runs_on_every_type_that_it_takes() {
    let arities = Function::ALL.iter().counts_by(|function| function.arity());
    assert_eq!([arities[&1], arities[&2], arities[&3]], [34, 26, 2]);
    let source = Source::from_seed(0);
    for (&function, &dtype) in Function::ALL.iter().cartesian_product(DType::ALL) {
        let last = if function == Function::Select { Bool } else { dtype };
        let operands = [(dtype, &[2, 19][..]), (dtype, &[1]), (last, &[19])];
        let fill = |&(dtype, shape): &(DType, &[usize])| {
            small(&source, &TensorType::new(dtype, shape).unwrap())
        };
        let inputs = operands[..function.arity()].iter().map(fill).collect_vec();
        let expr = Expr::apply(function, (0..inputs.len()).map(arg));
        let result = Mapper::new(&expr, &split()).map(&views(&inputs));
        assert_eq!(result.is_ok(), function.takes(dtype), "{function} of {dtype}: {result:?}");
        if let Ok(actual) = result {
            assert_allowed(&expr.model(&types(&inputs), None).unwrap(), &inputs, &actual);
        }
    }
}

fn any_expr(source: &Source, dtype: DType, depth: usize) -> Expr {
    use Function::*;
    let operand = || any_expr(source, dtype, depth - 1);
    match if depth == 0 { source.below(2) } else { source.size(1..=9) } {
        0 => arg(source.below(3)).max(source.int(-2..=2)),
        1 => arg(source.pick(&[0, 0, 1, 2])),
        2 => operand().select(operand(), operand().less_than(operand())),
        3 => operand().cast(source.pick(&[F64, F32])).cast(dtype),
        4 | 5 => Expr::apply(source.pick(&[Absolute, Negate, Signum, Square]), [operand()]),
        _ => Expr::apply(source.pick(&[Add, Subtract, Multiply, Minimum]), [operand(), operand()]),
    }
}

#[test]
fn new_in_place_and_with_output_agree_fused_or_not() {
    for seed in 0..150 {
        let source = Source::from_seed(seed);
        let dtype = source.pick(&[F32, F16, I32, F64]);
        let [rows, columns] = [source.size(0..=4), source.pick(&[1, 7, 64, 700])];
        let shapes = [vec![rows, columns], source.pick(&[vec![columns], vec![rows, 1]]), vec![]];
        let inputs = shapes.map(|shape| small(&source, &TensorType::new(dtype, shape).unwrap()));
        let expr = any_expr(&source, dtype, source.size(0..=4));
        let expected = Mapper::new(&expr, &split()).map(&views(&inputs)).unwrap();
        assert_allowed(&expr.model(&types(&inputs), None).unwrap(), &inputs, &expected);

        for passes in [Passes::all(), Passes::all().without(Pass::FuseMaps), Passes::none()] {
            let (mapper, all) =
                (Mapper::new(&expr, &Options { passes, ..split() }), views(&inputs));
            let in_place = overwritten(&inputs[0], |x| mapper.map_in_place(x, &all[1..]).unwrap());
            let apart = overwritten(&inputs[0], |y| mapper.map_with_output(&all, y).unwrap());
            assert_eq!([&in_place, &apart], [&expected; 2], "seed {seed}");
        }
    }
}

#[rstest]
fn a_long_vector_is_mapped_in_place(#[values(1, 3)] threads: usize) {
    let mut data = (0..70_001).map(|i| i as f32).collect_vec();
    let (shape, other) = ([data.len()], Tensor::vector(data.clone()));
    let mapper = Mapper::new(arg(0) * 2 + arg(1), &Options { threads, ..Options::default() });
    mapper.map_in_place(TensorMut::new(&shape, &mut data), &[other.view()]).unwrap();
    assert!(data.into_iter().eq((0..70_001).map(|i| 3.0 * i as f32)));
}

#[test]
fn a_map_is_one_pass_that_is_planned_once() {
    let (a, b) = (arg(0), arg(1));
    let expr =
        (4 * &a + 10).floor().select((b.clone().abs() - &a).max(0.5).exp(), a.greater_than(b));
    let mapper = Mapper::new(expr, &Options::default());
    let x = hundred(F16, |i| i);
    for _ in 0..3 {
        mapper.map(&[x.view(), x.view()]).unwrap();
    }
    assert_eq!(mapper.plan_counts(), CacheCounts { hits: 2, misses: 1 });
    assert_eq!(mapper.steps(&[x.view(), x.view()]).unwrap().len(), 1);
}

#[test]
fn only_a_bare_product_may_mix_f16_with_one_f32() {
    let map = |expr: Expr, scale: Tensor| {
        Mapper::new(expr, &split()).map(&[tensor(F16, &[2], [1024.0, 3.0]).view(), scale.view()])
    };
    let tiny = 2f32.powi(-30);
    let scaled = map(arg(1) * arg(0), Tensor::vector([tiny])).unwrap();
    assert_eq!(scaled, tensor(F16, &[2], [1024.0 * tiny, 0.0]));
    assert_refused(map(arg(0) * arg(1), Tensor::vector([tiny; 2])), "must be f16, not f32");
    assert_refused(map(arg(0) + arg(1), Tensor::scalar(tiny)), "must be f16, not f32");
}

#[test]
fn misfits_are_refused_and_leave_the_output_alone() {
    let (x, mut output) = (Tensor::vector([1.0f32, 2.0]), [7.0f32; 2]);
    let mut write = |expr: Expr, shape: &[usize]| {
        let output = TensorMut::new(shape, &mut output[..shape[0]]);
        Mapper::new(expr, &split()).map_with_output(&[x.view()], output)
    };
    assert_refused(write(arg(1), &[2]), "no argument 1");
    assert_refused(write(arg(0).is_nan(), &[2]), "bool[2], but its destination is f32[2]");
    assert_refused(write(arg(0), &[1]), "f32[2], but its destination is f32[1]");
    assert_refused(write(arg(0).select(0, arg(0)), &[2]), "must be bool");
    assert_refused(
        write(Expr::from(1.0f32).select(2, arg(0).is_nan()), &[2]),
        "must be f32, not i32",
    );
    assert_refused(write(arg(0).variance_to_inv_std_dev(arg(0)), &[2]), "one element");
    assert_refused(write(Expr::apply(Function::Add, [arg(0)]), &[2]), "takes 2 operands");
    assert_eq!(output, [7.0; 2]);
}
