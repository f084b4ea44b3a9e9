//! Tables over the element types.

use rstest::rstest;
use tensorproof_conformance::{Case, Judge, Target, Trial, Verdict};
use tensorproof_engine::Isa;
use tensorproof_ir::DType::{self, *};
use tensorproof_ir::{GraphBuilder, Op, Tensor, TensorType};
use tensorproof_reference::codec::{self, Format};

use crate::property_of;

/// Asserts that each of `values` is soon among the operands of a cast.
fn assert_reached(dtype: DType, mut values: Vec<u64>) {
    for seed in 0..1500 {
        let case = property_of(Op::Cast).case(seed, &Target::default());
        for tensor in case.runs.iter().flatten().filter(|tensor| tensor.dtype() == dtype) {
            values.retain(|&value| tensor.bits().all(|bits| bits != value));
        }
        if values.is_empty() {
            return;
        }
    }
    panic!("no {dtype} operand had the bits {values:x?}");
}

#[rstest]
fn floats_reach_their_special_values(#[values(F16, BF16, F32, F64)] dtype: DType) {
    let format = Format::of(dtype).unwrap();
    let magnitudes =
        [0.0, f64::INFINITY, format.max, format.min_normal(), format.min_subnormal(), 2.5];
    let values = magnitudes.into_iter().flat_map(|value| [value, -value]).chain([f64::NAN]);
    assert_reached(dtype, values.map(|value| codec::encode(dtype, value)).collect());
}

#[rstest]
fn integers_reach_their_extremes(#[values(I8, U8, I16, U16, I32, U32, I64, U64)] dtype: DType) {
    let (min, max) = codec::integer_range(dtype);
    assert_reached(
        dtype,
        [min, 0, max - 1, max].map(|value| codec::encode_integer(dtype, value)).into(),
    );
}

#[rstest]
fn the_engine_casts_every_value_to_every_type(
    #[values(
        U2, I2, U4, I4, U8, I8, F4E2M1, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0, F16
    )]
    dtype: DType,
) {
    let count = 1usize << dtype.bits();
    let every_value =
        Tensor::from_bits(TensorType::new(dtype, [count]).unwrap(), 0..count as u64).unwrap();
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", dtype, [count]);
    for &to in DType::ALL {
        let y = graph.node(Op::Cast, [&x]).with("to", to).output();
        graph.output(&y);
    }
    let mut trial =
        Trial::of(Case { model: graph.finish(28).unwrap(), runs: vec![vec![every_value]] });
    let mut judge = Judge::of_engine();
    for isa in Isa::available() {
        trial.settings.insert("isa".into(), isa.to_string());
        let verdict = judge.verdict(&trial);
        assert!(matches!(verdict, Verdict::Passed(_)), "{isa}: {verdict:?}");
    }
}
