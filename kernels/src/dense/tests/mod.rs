//! Checks the kernels on layouts and types that are hard to reach from a model.

mod rig;

use itertools::{Itertools, chain, iproduct};
use tensorproof_ir::DType;

use self::rig::{Rig, Sample};
use super::arithmetic::Arithmetic;
use super::epilogue::Destination;
use super::matmul::Problem;
use super::{conv, matmul, part, pool};
use crate::operation::{Convolution, Dims, Pooling, Window};
use crate::schedule::{Layout, Operand, Request};

const CASES: usize = 600;

fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    let differs =
        |(a, b): (&f64, &f64)| !(a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan());
    if let Some(at) = actual.iter().zip(expected).position(differs) {
        panic!("element {at} is {}, not {}, in {case:?}", actual[at], expected[at]);
    }
}

fn layouts<'a>(args: &[&'a Operand]) -> Vec<(DType, bool, &'a Layout)> {
    args.iter().map(|arg| (arg.dtype, arg.is_constant(), &arg.layout)).collect()
}

/// The shapes of both factors and of their product.
fn matmul_shapes(rig: &mut Rig) -> [Dims; 3] {
    let [m, k, n] = match rig.size(0..=5) {
        0 => [1..=4, 1..=600, 1..=140],
        5 if rig.one_in(8) => [1..=7, 1025..=2100, 1..=70],
        1 => [1..=140, 0..=100, 1..=4],
        2 => [5..=20, 257..=600, 1..=80],
        3 => [1..=20, 1..=40, 256..=900],
        _ => [1..=70, 0..=40, 1..=70],
    }
    .map(|range| rig.size(range));
    let batch = (0..rig.pick(&[0, 0, 1, 2])).map(|_| rig.size(1..=2)).collect_vec();
    [[m, k], [k, n], [m, n]].map(|matrix| chain!(batch.clone(), matrix).collect())
}

fn multiply(a: &Sample, b: &Sample, shape: &[usize]) -> Vec<f64> {
    let (&[.., m, n], &[.., k]) = (shape, a.operand.shape()) else { unreachable!() };
    let sum = |at: usize| {
        (0..k).fold(0.0, |sum, i| {
            sum + a.values[at / n * k + i] * b.values[(at / n / m * k + i) * n + at % n]
        })
    };
    (0..shape.iter().product()).map(sum).collect()
}

#[test]
fn products_are_exact_in_any_layout() {
    let mut rig = Rig::new(1);
    for _ in 0..CASES {
        let ([dtype, left, right], [a, b, shape]) = (rig.types(), matmul_shapes(&mut rig));
        let (a, b, order) = (rig.operand(left, &a), rig.operand(right, &b), rig.order(shape.len()));
        let mut expected = multiply(&a, &b, &shape);
        let (epilogue, operands) = rig.epilogue(dtype, &shape, &mut expected);
        let args = chain!([&a.operand, &b.operand], &operands).collect_vec();
        let request = Request { dtype, shape: &shape, order: Some(&order) };
        let actual = rig.run(|schedule| matmul(schedule, &epilogue, &args, request));
        assert_close(&actual, &expected, 0.0, (layouts(&args), &epilogue, request));
    }
    let rights = ["packed", "narrow", "widened", "in place", "packing"]
        .map(|right| format!("matmul f32, {right}"));
    rig.assert_seen(&rights.each_ref().map(String::as_str));
    rig.assert_seen(&["dot products", "matmul i16-pairs, packed", "matmul f64, packed"]);
}

/// Where the CPU lacks these instructions, all but the instruction itself is still tested.
#[test]
fn dot_product_instructions_are_exact() {
    let mut rig = Rig::new(2);
    for _ in 0..CASES / 4 {
        let [a, b, shape] = matmul_shapes(&mut rig);
        let narrow = [DType::BF16, DType::F143, DType::F8E5M2];
        let (dtype, left, right) = match rig.one_in(2) {
            true => (DType::I32, DType::U8, DType::I8),
            false => (DType::F32, rig.pick(&narrow), rig.pick(&narrow)),
        };
        // Products of these are subnormal, which the instruction would flush.
        let scale = if left == DType::BF16 && rig.one_in(2) { 0.5f64.powi(130) } else { 1.0 };
        let a = match left {
            DType::U8 => rig.operand_of(left, &a, |rig| rig.size(0..=255) as f64),
            _ => rig.operand_of(left, &a, |rig| rig.size(0..=3) as f64 * scale),
        };
        let b = rig.operand(right, &b);
        let (expected, layout) = (multiply(&a, &b, &shape), Layout::row_major(&shape));
        let problem = Problem {
            left: a.operand,
            right: b.operand,
            destination: Destination::new(layout.clone(), &[], &[]),
        };
        let actual = rig.run(|schedule| {
            let isa = schedule.config.isa;
            let part = match dtype {
                DType::I32 => problem.plan(schedule, Arithmetic::ByteQuads)?,
                _ if isa == crate::Isa::Avx512 && !isa.has_bf16_dot() => {
                    problem.plan(schedule, Arithmetic::F32)?
                }
                _ => problem.plan_in_bf16(schedule)?,
            };
            Ok(part::emit(schedule, vec![part], dtype, layout.clone()))
        });
        assert_close(&actual, &expected, 0.0, layouts(&[&problem.left, &problem.right]));
    }
    rig.assert_seen(&["matmul byte-quads, packed", "matmul bf16-pairs, packed"]);
}

struct Field {
    windows: Vec<Window>,
    input: Dims,
    output: Dims,
}

impl Field {
    fn draw(rig: &mut Rig, may_spread: bool, is_large: bool) -> Field {
        let rank = if is_large { rig.pick(&[1, 2, 2, 2, 3]) } else { rig.size(0..=3) };
        let most =
            if is_large { [0, 150, rig.pick(&[16, 16, 6]), 6][rank] } else { [0, 70, 12, 5][rank] };
        let (is_pointwise, is_transposed) =
            (!is_large && rig.one_in(5), may_spread && rig.one_in(5));
        let is_usual = is_large && rig.one_in(2);
        let axis = |_| {
            let outputs = rig.size(if is_large { most / 3 } else { 1 }..=most);
            let mut step =
                || if is_pointwise || is_usual { 1 } else { rig.pick(&[1, 1, 1, 1, 2, 3]) };
            let (stride, dilation) = (step(), step());
            let size = if is_pointwise {
                1
            } else if is_usual {
                3
            } else {
                rig.pick(&[1, 2, 3, 3, 3, 4, 5][..if rank == 3 { 5 } else { 7 }])
            };
            let input_dilation = if is_transposed { rig.size(1..=3) } else { 1 };
            let [before, after] =
                [(); 2].map(|()| if is_pointwise { 0 } else { rig.pick(&[0, 0, 1, 1, 3, -1]) });
            let reach = ((outputs - 1) * stride + (size - 1) * dilation + 1) as isize;
            let inputs = ((reach - before - after).max(0) as usize).div_ceil(input_dilation);
            (Window { size, stride, dilation, before, input_dilation }, inputs, outputs)
        };
        let (windows, input, output) = (0..rank).map(axis).multiunzip();
        Field { windows, input, output }
    }

    /// For each output, each tap that meets the input and the position that it reads.
    fn taps(&self) -> Vec<Vec<(usize, usize)>> {
        let mut all = vec![vec![(0, 0)]];
        for (w, &inputs, &outputs) in itertools::izip!(&self.windows, &self.input, &self.output) {
            let read = |output: usize, tap: usize| {
                let at = (output * w.stride + tap * w.dilation).checked_add_signed(-w.before)?;
                Some(at / w.input_dilation)
                    .filter(|&index| index < inputs && at.is_multiple_of(w.input_dilation))
            };
            let extend = |(outer, output): (&Vec<(usize, usize)>, usize)| {
                let tap = |(&(taps, at), tap): (&(usize, usize), usize)| {
                    Some((taps * w.size + tap, at * inputs + read(output, tap)?))
                };
                iproduct!(outer, 0..w.size).filter_map(tap).collect()
            };
            all = iproduct!(&all, 0..outputs).map(extend).collect();
        }
        all
    }
}

/// Checks one convolution, whose input is drawn by `input`.
fn check_conv(
    rig: &mut Rig,
    [dtype, left, right]: [DType; 3],
    is_large: bool,
    input: impl Fn(&mut Rig, DType, &[usize]) -> Sample,
) {
    let field = Field::draw(rig, true, is_large);
    let [groups, channels, filters] = match rig.size(0..=3) {
        _ if is_large && rig.one_in(12) => [1..=1, 257..=280, 8..=20],
        // Winograd's smaller tiles win only on lines and small images, with many channels.
        _ if is_large
            && (field.windows.len() == 1 || field.output.iter().product::<usize>() <= 36) =>
        {
            [1..=1, 48..=80, 48..=80]
        }
        _ if is_large => [1..=2, 12..=40, 12..=40],
        0 if rig.one_in(2) => [32..=32, 1..=1, 1..=1],
        0 => [1..=40, 1..=1, 1..=1],
        1 => [1..=3, 0..=4, 1..=5],
        _ => [1..=1, 1..=36, 1..=36],
    }
    .map(|range| rig.size(range));
    let (images, sizes) = (rig.size(1..=2), field.windows.iter().map(|window| window.size));
    let x =
        input(rig, left, &chain!([images, groups * channels], field.input.clone()).collect_vec());
    let w = rig.operand(right, &chain!([groups * filters, channels], sizes.clone()).collect_vec());
    let shape = chain!([images, groups * filters], field.output.clone()).collect_vec();

    let (taps, area, window) =
        (field.taps(), field.input.iter().product::<usize>(), sizes.product::<usize>());
    let sum = |(image, filter, taps): (usize, usize, &Vec<(usize, usize)>)| {
        let x = &x.values[(image * groups + filter / filters) * channels * area..];
        let w = &w.values[filter * channels * window..];
        let over_channels =
            |&(tap, at)| (0..channels).map(|c| x[c * area + at] * w[c * window + tap]).sum::<f64>();
        taps.iter().map(over_channels).sum::<f64>()
    };
    let mut expected = iproduct!(0..images, 0..groups * filters, &taps).map(sum).collect_vec();
    let (epilogue, operands) = rig.epilogue(dtype, &shape, &mut expected);
    let (args, order) =
        (chain!([&x.operand, &w.operand], &operands).collect_vec(), rig.order(shape.len()));
    let request =
        Request { dtype, shape: &shape, order: rig.pick(&[None, Some(&order), Some(&order)]) };
    let convolution = Convolution { groups, windows: field.windows };
    let actual = rig.run(|schedule| conv(schedule, &convolution, &epilogue, &args, request));
    // Sums are integers, so this still tells every one from its neighbours.
    let tolerance = if rig.was_winograd { 0.25 } else { 0.0 };
    assert_close(&actual, &expected, tolerance, (layouts(&args), &convolution, &epilogue, request));
}

#[test]
fn convolutions_are_exact_in_any_layout() {
    let mut rig = Rig::new(3);
    for case in 0..2 * CASES {
        let types = rig.types();
        check_conv(&mut rig, types, case % 6 == 0, Rig::operand);
    }
    rig.assert_seen(&[
        "conv across filters f32, packed",
        "conv across filters f32, packed in phases",
        "conv across filters i16-pairs, packed",
        "conv across pixels f32, in place",
        "depthwise across pixels",
        "depthwise across channels",
        "depthwise across channels, in place",
        "winograd 4x4, to planes",
        "winograd 4x4",
        "winograd 2x2",
        "winograd 1x4",
    ]);
}

#[test]
fn a_value_that_is_not_finite_reaches_only_its_own_windows() {
    let mut rig = Rig::new(4);
    for _ in 0..CASES / 10 {
        check_conv(&mut rig, [DType::F32; 3], true, |rig, dtype, shape| {
            let rarity = shape.iter().product::<usize>().max(1);
            rig.operand_of(dtype, shape, |rig| match rig.one_in(rarity) {
                true => rig.pick(&[f64::NAN, f64::INFINITY]),
                false => rig.size(0..=3) as f64,
            })
        });
    }
    rig.assert_seen(&["winograd"]);
}

#[test]
fn pooling_leaves_out_the_padding() {
    let mut rig = Rig::new(5);
    for _ in 0..CASES {
        let is_large = rig.one_in(4);
        let field = Field::draw(&mut rig, false, is_large);
        let planes = [rig.size(1..=2), if rig.one_in(3) { 16 } else { rig.size(1..=40) }];
        let (dtype, pooling) = (
            rig.pick(&[DType::F32, DType::F32, DType::F64]),
            rig.pick(&[Pooling::Sum, Pooling::Max, Pooling::ArgMax]),
        );
        let value =
            |rig: &mut Rig| if rig.one_in(300) { f64::NAN } else { rig.size(0..=20) as f64 - 15.0 };
        let x = rig.operand_of(dtype, &chain!(planes, field.input.clone()).collect_vec(), value);
        let (taps, area) = (field.taps(), field.input.iter().product::<usize>());
        let output = |(plane, taps): (usize, &Vec<(usize, usize)>)| {
            let values = taps.iter().map(|&(_, at)| (x.values[plane * area + at], at as f64));
            let greatest = values
                .clone()
                .rev()
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .unwrap_or((f64::NEG_INFINITY, -1.0));
            match pooling {
                Pooling::Sum => values.map(|tap| tap.0).sum(),
                Pooling::Max => greatest.0,
                Pooling::ArgMax => greatest.1,
            }
        };
        let expected = iproduct!(0..planes[0] * planes[1], &taps).map(output).collect_vec();
        let shape = chain!(planes, field.output.clone()).collect_vec();
        let request = Request {
            dtype: if pooling == Pooling::ArgMax { DType::I64 } else { dtype },
            shape: &shape,
            order: None,
        };
        let actual =
            rig.run(|schedule| pool(schedule, pooling, &field.windows, &x.operand, request));
        assert_close(
            &actual,
            &expected,
            0.0,
            (layouts(&[&x.operand]), pooling, &field.windows, request),
        );
    }
    rig.assert_seen(&["max pool across pixels", "sum pool across channels", "pool by element"]);
}
