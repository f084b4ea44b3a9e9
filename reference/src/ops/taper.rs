//! The windows of Hann, Hamming and Blackman.

use std::f64::consts::TAU;

use tensorproof_ir::{DType, Op, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Scalar};
use crate::shape;
use crate::value::Value;

pub(super) fn cosine_sum(call: &Call) -> Result<Value> {
    let size = shape::size("the size", call.integer(0)?)?;
    require!(call.input(0)?.rank() <= 1, "the size must be a scalar");
    let output = call.math.of(call.node.dtype("output_datatype")?.unwrap_or(DType::F32));
    // The specification's own function works in `f32`, even for a wider result.
    let m =
        if output.is_float() && output.dtype.bits() < 32 { output } else { output.of(DType::F32) };
    let coefficients: &[f64] = match call.node.op {
        Op::BlackmanWindow => &[0.42, -0.5, 0.08],
        Op::HannWindow => &[0.5, -0.5],
        _ if call.opset < 29 => &[25.0 / 46.0, -21.0 / 46.0],
        _ => &[call.float("alpha", 0.54).into(), (-call.float("beta", 0.46)).into()],
    };
    let period = size as f64 - if call.flag("periodic", true) { 0.0 } else { 1.0 };
    let term = |n: usize, (harmonic, &coefficient): (usize, &f64)| {
        let turns = m.div(m.constant((harmonic * n) as f64), m.constant(period));
        let wave = match harmonic {
            0 => m.one(),
            _ => m.apply(Elementary::Cos, m.mul(m.constant(TAU), turns)),
        };
        m.mul(m.constant(coefficient), wave)
    };
    call.tabulate(output.dtype, &[size], |index| {
        // The formula divides by zero there, and the usual window of one element is 1.
        let y: Scalar = match period {
            0.0 => m.either(m.one(), m.anything()),
            _ => m.sum(coefficients.iter().enumerate().map(|entry| term(index[0], entry))),
        };
        if output.is_float() { y.settled() } else { output.cast(y) }
    })
}
