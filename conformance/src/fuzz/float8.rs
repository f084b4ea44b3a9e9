//! Casts to and from float8, on elements whose every bit the fuzzer chooses.

use float8::{F8E4M3, F8E5M2};
use tensorproof_ir::{DType, GraphBuilder, Op, Result, Tensor, TensorType, invalid, require};
use tensorproof_reference::codec;

use super::engine;
use crate::{Case, Law, Source, Trial};

/// The bytes that choose the cast and the engine's options. The rest are the elements.
const CHOICES: usize = 32;

pub(super) fn check(input: &[u8]) -> Result<()> {
    let Some((choices, elements)) = input.split_at_checked(CHOICES) else { return Ok(()) };
    let source = Source::from_bytes(choices);
    let float8s: Vec<_> = DType::ALL.iter().copied().filter(|dtype| dtype.is_float8()).collect();
    let (narrow, other) = (source.pick(&float8s), source.pick(DType::ALL));
    let (from, to) = if source.chance(30) { (narrow, other) } else { (other, narrow) };
    // The cast of an infinity changed at opset 24, and the last of the types came with 25.
    let is_new = matches!(other, DType::F8E8M0 | DType::U2 | DType::I2);
    let opset = if source.chance(50) && !is_new { 23 } else { 25 };
    let is_scalable = !other.is_packed() && other != DType::F8E8M0;
    let log2_scale = source.sometimes(30, || source.int(-32..=31) as i32).filter(|_| is_scalable);
    let saturates = source.chance(50);

    let ty = TensorType::new(from, [elements.len() * 8 / from.bits()])?;
    let x = Tensor::from_bytes(ty.clone(), elements[..ty.byte_len()].to_vec())?;
    let mut graph = GraphBuilder::new();
    let name = graph.input("x", from, ty.shape());
    let cast = match log2_scale.map(|scale| graph.constant(Tensor::scalar(scale))) {
        None => graph.node(Op::Cast, [name]).with("saturate", saturates),
        Some(scale) => graph
            .node(Op::ScaledCast, [name, scale])
            .with("overflow", source.pick(&["saturate", "saturate-finite", "non-finite"])),
    };
    let y = cast.with("to", to).output();
    graph.output(&y);
    let case = Case { model: graph.finish(opset)?, runs: vec![vec![x]] };
    let trial = Trial { case, law: Law::Allowed, settings: engine::settings(&source) };
    engine::uphold(&trial)?;

    if from.is_float() && log2_scale.is_none() {
        let outputs = engine::with_judge(|judge| judge.run(&trial.case, &trial.settings));
        let outputs = outputs.map_err(|failure| invalid!("{failure}"))?;
        for (x, y) in trial.case.runs[0][0].bits().zip(outputs[0][0].bits()) {
            let expected = third_opinion(from, to, x, saturates).unwrap_or(y);
            require!(
                y == expected,
                "{from} {x:#x} became {to} {y:#x}; the float8 crate says {expected:#x}"
            );
        }
    }
    Ok(())
}

/// The `float8` crate's answer, where it can be trusted: it knows two formats, always saturates,
/// and mistakes infinities and NaNs.
fn third_opinion(from: DType, to: DType, bits: u64, saturates: bool) -> Option<u64> {
    let value = Some(codec::decode(from, bits)).filter(|value| value.is_finite())?;
    let fits = |largest: f64| saturates || value.abs() <= largest;
    match (from, to) {
        (_, DType::F8E4M3FN) if fits(448.0) => Some(F8E4M3::from_f64(value).to_bits().into()),
        (_, DType::F8E5M2) if fits(57344.0) => Some(F8E5M2::from_f64(value).to_bits().into()),
        (DType::F8E4M3FN, DType::F32) => {
            Some(F8E4M3::from_bits(bits as u8).to_f32().to_bits().into())
        }
        (DType::F8E5M2, DType::F32) => {
            Some(F8E5M2::from_bits(bits as u8).to_f32().to_bits().into())
        }
        _ => None,
    }
}
