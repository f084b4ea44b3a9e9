//! float8 casts, code by code, and scaled products.

use itertools::{Itertools, iproduct};
use rstest::rstest;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::float8::{Encoding, Float8};
use tensorproof_engine::{Isa, Options, Overflow, Session};
use tensorproof_ir::DType::{self, *};
use tensorproof_ir::{GraphBuilder, Model, Op, Tensor, TensorType};
use tensorproof_reference::{self as reference, AllowedTensor, codec};

use crate::{agreed, assert_allowed, assert_refused, small, split, tensor, values};

const FORMATS: [DType; 4] = [DType::F143, DType::F152, F8E4M3FN, F8E5M2];
const MODES: [Overflow; 3] = [Overflow::Saturate, Overflow::SaturateFinite, Overflow::NonFinite];

/// `op` on operands of these types and a scale that is fed after them.
fn scaled(
    op: Op,
    operands: &[&TensorType],
    attributes: &[(&str, tensorproof_ir::Attribute)],
) -> Model {
    let mut graph = GraphBuilder::new();
    let declare = |(ty, name): (&&TensorType, _)| graph.input(name, ty.dtype(), ty.shape());
    let mut inputs = operands.iter().zip(["a", "b"]).map(declare).collect_vec();
    inputs.push(graph.input("scale", I32, []));
    let node = graph.node(op, inputs);
    let y =
        attributes.iter().fold(node, |node, (name, value)| node.with(name, value.clone())).output();
    graph.output(&y);
    graph.finish(21).unwrap()
}

pub(crate) fn cast_model(from: &TensorType, to: DType, overflow: Overflow) -> Model {
    scaled(Op::ScaledCast, &[from], &[("to", to.into()), ("overflow", overflow.to_string().into())])
}

fn reference_cast(x: &Tensor, to: DType, log2_scale: i32, overflow: Overflow) -> Tensor {
    let inputs = [x.clone(), Tensor::scalar(log2_scale)];
    reference::run(&cast_model(x.ty(), to, overflow), &inputs).unwrap().remove(0)
}

/// On each family of instructions, and with the scale both constant and fed.
fn assert_casts_agree(x: &Tensor, to: DType, log2_scale: i32, overflow: Overflow) {
    let expected = AllowedTensor::exactly(&reference_cast(x, to, log2_scale, overflow));
    let session = Session::new(cast_model(x.ty(), to, overflow), &Options::default()).unwrap();
    let mut results = session.run(&[x.clone(), Tensor::scalar(log2_scale)]).unwrap();
    for isa in Isa::available() {
        let float8 = Float8::new(&Options { isa, ..Options::default() });
        results.push(float8.cast(x.view(), to, log2_scale, overflow).unwrap());
    }
    for actual in results {
        assert_eq!(
            expected.check(&actual),
            Ok(()),
            "{} to {to}, {log2_scale}, {overflow}",
            x.dtype()
        );
    }
}

fn every_value(dtype: DType) -> Tensor {
    let count = if dtype == Bool { 2 } else { 1 << dtype.bits() };
    Tensor::from_bits(TensorType::new(dtype, [count]).unwrap(), 0..count as u64).unwrap()
}

#[rstest]
fn every_narrow_value_encodes_alike(#[values(Bool, U8, I8, U16, I16, F16, BF16)] from: DType) {
    let x = every_value(from);
    for (to, (overflow, scale)) in iproduct!(FORMATS, MODES.into_iter().zip([-7, 3, -32])) {
        assert_casts_agree(&x, to, 0, overflow);
        assert_casts_agree(&x, to, scale, overflow);
    }
}

#[test]
fn every_code_decodes_alike() {
    for (from, scale) in iproduct!(FORMATS, [0, -32, -11, 1, 32]) {
        let codes = every_value(from);
        for (to, overflow) in iproduct!(FORMATS, MODES) {
            assert_casts_agree(&codes, to, scale, overflow);
        }
        for to in [Bool, F16, BF16, F32, F64] {
            assert_casts_agree(&codes, to, scale, Overflow::Saturate);
        }
        // ONNX leaves open what the integers cannot hold. The engine saturates.
        for to in [U8, I8, U16, I16, U32, I32, U64, I64] {
            let exact = values(&reference_cast(&codes, F64, scale, Overflow::Saturate));
            let actual =
                Float8::default().cast(codes.view(), to, scale, Overflow::Saturate).unwrap();
            assert_eq!(actual, tensor(to, &[256], exact), "{from} to {to}, {scale}");
        }
    }
}

/// The format's magnitudes in order, the one that would follow them, and the midpoints between.
fn landmarks(format: DType) -> Vec<f64> {
    let finite = (0..128).map(|code| codec::decode(format, code)).filter(|x| x.is_finite());
    let mut magnitudes = finite.collect_vec();
    let [.., below, greatest] = magnitudes[..] else { unreachable!() };
    magnitudes.push(2.0 * greatest - below);
    let midpoints = magnitudes.iter().tuple_windows().map(|(a, b)| a.midpoint(*b)).collect_vec();
    magnitudes.into_iter().interleave(midpoints).collect()
}

#[rstest]
fn every_midpoint_and_its_neighbours_round_alike(
    #[values(F32, F64, U32, I32, U64, I64)] from: DType,
) {
    for (to, overflow, scale) in iproduct!(FORMATS, MODES, [0, -32, -13, 5, 32]) {
        let far = [f64::INFINITY, f64::NAN, f64::MAX, f32::MAX.into(), 1e-44, 1e-310];
        let centres = landmarks(to).into_iter().map(|x| x * 2f64.powi(-scale)).chain(far);
        let bits = centres.flat_map(|x| [x, -x]).map(|x| codec::encode(from, x));
        let bits =
            bits.flat_map(|bits| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)]).collect_vec();
        let x = Tensor::from_bits(TensorType::new(from, [bits.len()]).unwrap(), bits).unwrap();
        assert_casts_agree(&x, to, scale, overflow);
    }
}

/// Rounding never decreases, so between two neighbouring landmarks the reference is constant if it
/// agrees at both ends. That spares asking it about each of the values.
#[test]
#[ignore = "takes 20 seconds in a release build"]
fn every_f32_encodes_alike() {
    const CHUNK: u32 = 1 << 16;
    let float8 = Float8::default();
    for (format, overflow) in iproduct!(FORMATS, MODES) {
        let marks = landmarks(format).into_iter().map(|x| x as f32).chain([f32::INFINITY]);
        let marks =
            marks.flat_map(|x| [x.to_bits(), (-x).to_bits()]).flat_map(|bits| [bits, bits + 1]);
        let starts = marks.sorted().dedup().collect_vec();
        let ends = starts[1..].iter().map(|next| next - 1).chain([u32::MAX]);
        let (mut values, mut codes, mut visited) = (Vec::new(), vec![0; CHUNK as usize], 0);
        for (start, end) in starts.iter().copied().zip(ends) {
            let both = Tensor::vector([start, end].map(f32::from_bits));
            let expected = reference_cast(&both, format, 0, overflow).bits().collect_vec();
            let number = |code: u64| {
                Some(codec::decode(format, code)).filter(|x| !x.is_nan()).map(f64::to_bits)
            };
            assert_eq!(number(expected[0]), number(expected[1]));
            for first in (start..=end).step_by(CHUNK as usize) {
                values.clear();
                values.extend(
                    (0..(end - first).min(CHUNK - 1) + 1).map(|i| f32::from_bits(first + i)),
                );
                let codes = &mut codes[..values.len()];
                float8
                    .encode(&values, codes, Encoding { overflow, ..Encoding::new(format) })
                    .unwrap();
                let is_constant = codes[1..] == codes[..codes.len() - 1];
                let is_right = number(codes[0].into()) == number(expected[0]);
                assert!(is_constant && is_right, "{format}, {overflow}, from {first:#x}");
                visited += values.len() as u64;
            }
        }
        assert_eq!(visited, 1 << 32);
    }
}

#[test]
fn slices_of_any_length_convert_as_tensors_do() {
    let (float8, source) = (Float8::new(&split()), Source::from_seed(0));
    for len in (0..70).chain([255, 1023, 1025, 2049, 5000, 20_001]) {
        let how = Encoding {
            format: source.pick(&FORMATS),
            log2_scale: source.pick(&[0, -3]),
            overflow: source.pick(&MODES),
        };
        let whole = (0..len).map(|_| source.int(-900..=900) as i32).collect_vec();
        let x = whole.iter().map(|&n| n as f32).collect_vec();
        let expected =
            reference_cast(&Tensor::vector(&x[..]), how.format, how.log2_scale, how.overflow);
        let mut codes = [vec![1; len], vec![1; len]];
        float8.encode(&x, &mut codes[0], how).unwrap();
        float8.encode(&whole, &mut codes[1], how).unwrap();
        assert_eq!(codes[0], codes[1]);
        let actual = Tensor::from_bytes(expected.ty().clone(), codes[0].clone()).unwrap();
        assert_eq!(AllowedTensor::exactly(&expected).check(&actual), Ok(()));

        let mut decoded = vec![1.0f32; len];
        float8.decode(&codes[0], &mut decoded, how).unwrap();
        let expected = reference_cast(&expected, F32, -how.log2_scale, how.overflow);
        assert_eq!(AllowedTensor::exactly(&expected).check(&Tensor::vector(decoded)), Ok(()));
    }
}

#[rstest]
#[case(19, 0x80)]
#[case(24, 0x7f)]
fn onnx_saturates_an_infinity_from_opset_24(#[case] opset: u32, #[case] code: u8) {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", F32, []);
    let y = graph.node(Op::Cast, [x]).with("to", DType::F143).output();
    graph.output(&y);
    assert_eq!(
        agreed(&graph.finish(opset).unwrap(), &[Tensor::scalar(f32::INFINITY)]).bytes()[..],
        [code]
    );
}

#[test]
fn poparts_casts_both_multiply_and_overflow_to_nan() {
    let x = Tensor::vector([0.75f32, 123.0, 124.0]);
    let encode = scaled(Op::Pow2ScaleThenCast, &[x.ty()], &[("to", "FLOAT8_143".into())]);
    let codes = agreed(&encode, &[x.clone(), Tensor::scalar(1)]);
    assert_eq!(codes.bytes()[..], [0x44, 0x7f, 0x80]);
    let decode = scaled(Op::CastThenPow2Scale, &[codes.ty()], &[]);
    let halves = agreed(&decode, &[codes, Tensor::scalar(-1)]);
    assert_eq!((halves.dtype(), &values(&halves)[..2]), (F16, &[0.75, 120.0][..]));

    for scale in [-33, 32] {
        let inputs = [x.clone(), Tensor::scalar(scale)];
        assert_refused(
            Session::new(encode.clone(), &split()).unwrap().run(&inputs),
            "outside -32 to 31",
        );
        assert_refused(reference::run(&encode, &inputs), "out of range");
    }
}

#[test]
fn a_product_is_scaled_before_it_can_overflow() {
    let (float8, source) = (Float8::new(&split()), Source::from_seed(0));
    for (left, right, to) in iproduct!(FORMATS, FORMATS, [F16, F32]) {
        let [a, b] = [(left, &[2, 5, 33][..]), (right, &[33, 17])]
            .map(|(format, shape)| small(&source, &TensorType::new(format, shape).unwrap()));
        let model = scaled(Op::ScaledMatMul, &[a.ty(), b.ty()], &[("to", to.into())]);
        let actual = float8.matmul(a.view(), b.view(), -3, to).unwrap();
        assert_allowed(&model, &[a, b, Tensor::scalar(-3)], &actual);
    }
    let large = tensor(DType::F152, &[4], [32768.0; 4]);
    let square = float8.matmul(large.view(), large.view(), -30, F16).unwrap();
    assert_eq!(square, tensor(F16, &[], [4.0]));
}

#[test]
fn misuse_is_refused() {
    let (float8, how) = (Float8::default(), Encoding::new(DType::F143));
    assert_refused(float8.encode(&[1.0f32; 2], &mut [0], how), "2 values, but 1 codes");
    assert_refused(float8.encode(&[1.0f32], &mut [0], Encoding::new(U8)), "not a float8 format");
    let extreme = Encoding { log2_scale: i32::MIN, ..how };
    assert_refused(float8.decode(&[0], &mut [0.0f32], extreme), "outside -32 to 32");
    let x = Tensor::vector([1.0f32]);
    assert_refused(float8.cast(x.view(), F16, 0, Overflow::Saturate), "is float8");
    assert_refused(float8.matmul(x.view(), x.view(), 0, F16), "cannot be f32");
}
