//! Fourier transforms, and mel bands.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::{Draft, Generated, Value, ensure, volume};

const SIGNALS: &[(usize, Fill)] = &[(6, Smooth), (3, Dyadic), (2, Sparse), (1, Wide)];

/// Powers of two, lengths with small factors and with large ones, and primes.
fn length(g: &Draft, dtype: DType) -> usize {
    match g.below(if dtype.bits() < 32 { 5 } else { 10 }) {
        0..5 => g.size(1..=9),
        5..8 => g.pick(&[16, 20, 32, 33, 64, 65, 67, 74, 96, 128]),
        _ => g.pick(&[100, 127, 256, 400, 512, 521, 37 * 41]),
    }
}

pub(super) fn dft(op: Op, x: Value) -> Generated {
    let (g, rank) = (x.draft, x.draft.size(3..=4));
    let axis = g.weighted(&[(3, 1), (3, rank - 2), (1, 0)]);
    let shape = x.prefer(SIGNALS).shape_or(|| {
        let long = length(g, x.dtype());
        let size = |_| if long > 128 { 1 } else { g.resizable(g.size(1..=3)) };
        let mut shape: Vec<usize> = (0..rank).map(size).collect();
        (shape[axis], shape[rank - 1]) = (long, g.size(1..=2));
        shape
    })?;
    ensure(shape.len() == rank && matches!(shape[rank - 1], 1 | 2) && shape[axis] > 0)?;
    ensure(volume(&shape) * shape[axis] < 5_000_000)?;
    let is_half = g.chance(45);
    let is_inverse = if is_half { shape[rank - 1] == 2 } else { g.chance(40) };
    let usual = if is_half && is_inverse { 2 * shape[axis] as i64 - 2 } else { shape[axis] as i64 };
    let stated = (usual == 0 || g.chance(45)).then(|| (usual + g.per_run().int(-3..=4)).max(1));
    let node = g.node(op, [x]).input(stated.map(|n| g.integers(g.index_dtype(op, 1), &[], &[n])));
    let node = node.or_default("inverse", is_inverse, false).or_default("onesided", is_half, false);
    if g.opset < 20 {
        return Some(node.axis(axis, rank, 1).output());
    }
    let spelled = (axis != rank - 2 || g.chance(40)).then(|| g.spell_axis(axis, rank));
    Some(node.input(spelled.map(|axis| g.integers(DType::I64, &[], &[axis]))).output())
}

pub(super) fn stft(op: Op, x: Value) -> Generated {
    let (g, frame) = (x.draft, length(x.draft, x.dtype()).min(521));
    let (step, parts) = (g.size(1 + frame / 4..=frame + 2), g.pick(&[1, 1, 1, 2]));
    let sizes = || vec![g.resizable(g.size(1..=2)), frame + g.size(0..=3 * step), parts];
    let [_, samples, parts @ (1 | 2)] = x.prefer(SIGNALS).shape_or(sizes)?[..] else { return None };
    ensure(samples >= frame && samples <= frame + 9 * step)?;
    let dtype = g.index_dtype(op, 1);
    let size = |size: usize| g.integers(dtype, &[], &[size as i64]);
    let window = g.sometimes(70, || x.filled(&[frame], g.pick(&[Within(0.0, 1.0), PowersOfTwo])));
    let stated = (window.is_none() && samples > frame || g.chance(50)).then(|| size(frame));
    let node = g.node(op, [x, size(step)]).input(window).input(stated);
    Some(node.or_default("onesided", parts == 1 && g.chance(70), true).output())
}

pub(super) fn mel(op: Op, x: Value) -> Generated {
    let (g, run) = (x.draft, x.draft.per_run());
    let rate = run.pick(&[8000, 8192, 16000, 22050, 44100]);
    let sizes = [run.int(1..=12), run.pick(&[8, 15, 16, 64, 255, 400]), rate];
    let edges = [run.pick(&[0, 0, 20, 125]), rate / run.pick(&[2, 2, 3, 5])];
    let (float, dtype) =
        (g.pick(&[DType::F32, DType::F32, DType::F64]), g.sometimes(50, || g.float()));
    let sizes = sizes.map(|size| g.integers(x.dtype(), &[], &[size]));
    let edges = edges.map(|hertz| g.numbers(float, &[], &[hertz as f64]));
    let node = g.node(op, sizes.into_iter().chain(edges)).given("output_datatype", dtype);
    Some(node.giving(dtype.unwrap_or(DType::F32)).output())
}
