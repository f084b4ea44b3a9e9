//! Shapes that reach a tuned runtime's fast paths.

use std::ops::RangeInclusive;

use tensorproof_ir::{DType, Op};

use super::draft::Fill::*;
use super::draft::{Draft, EXPORTED, Generated, Role, Value};
use super::ops::{Quantizer, SUMMABLE, Window, convolve, transpose_by};
use super::patterns::{ACTIVATIONS, float_input};
use super::{Entry, Pattern};

pub(super) const ALL: &[Entry] = &[
    ("matmul/tile-edges", 5, 7, |g| product(g, [g.size(1..=26), g.size(1..=12), g.size(1..=70)])),
    ("matmul/deep", 4, 7, |g| product(g, [g.size(1..=7), deep(g), g.pick(&[2, 3, 5, 9, 17])])),
    ("matmul/blocks", 3, 7, blocks),
    ("matmul/vector", 3, 7, vector),
    ("matmul/narrow-weights", 3, 19, narrow_weights),
    ("matmul/large", 1, 7, large_product),
    ("matmul/packed-late", 6, 7, packed_late),
    ("matmul/exact-in-bf16", 8, 7, exact_in_bf16),
    ("matmul/quantized", 3, 13, quantized_product),
    ("conv/quantized", 3, 13, quantized_layer),
    ("conv/3x3", 1, 7, three_by_three),
    ("conv/1x3", 1, 7, one_by_three),
    ("conv/signal", 3, 7, signal),
    ("conv/winograd", 20, 7, winograd),
    ("conv/contrast", 8, 7, contrast),
    ("conv/chain", 2, 7, chain),
    ("conv/wide-rows", 10, 7, wide_rows),
    ("conv/pointwise", 3, 7, pointwise),
    ("conv/depthwise", 4, 7, depthwise),
    ("conv/grouped", 4, 7, grouped),
];

/// A depth past the blocks that products are cut into.
fn deep(g: &Draft) -> usize {
    g.pick(&[128, 256, 256, 256, 384, 512, 512, 1024, 2048]) + g.pick(&[0, 1, 1, 3, 17, 70])
}

fn summable<'g>(g: &'g Draft, shape: &[usize]) -> Value<'g> {
    let x = float_input(g);
    g.leaf(Role::Data, x.dtype(), shape, g.weighted(SUMMABLE))
}

/// What a kernel may do to a tile before it stores it: a bias, a residual and an activation.
fn epilogue<'g>(mut y: Value<'g>, shape: &[usize], bias: &[usize]) -> Value<'g> {
    let g = y.draft;
    if g.chance(35) {
        y = y + y.weights(bias);
    }
    if g.chance(25) {
        y = y + g.leaf(Role::Data, y.dtype(), shape, Dyadic);
    }
    // Generators ask for their operand's shape, and here finding it would cost too much.
    y.known_to_be(shape).perhaps(35, ACTIVATIONS)
}

fn product(g: &Draft, [rows, depth, columns]: [usize; 3]) -> Generated<'_> {
    let rows = g.resizable(rows);
    let x = match g.chance(20) {
        true => transpose_by(summable(g, &[depth, rows]), &[1, 0]),
        false => summable(g, &[rows, depth]),
    };
    let flip = g.chance(35);
    let shape = if flip { [columns, depth] } else { [depth, columns] };
    let weights = if g.chance(30) {
        g.leaf(Role::Data, x.dtype(), &shape, Dyadic)
    } else {
        x.weights(&shape)
    };
    let y = match (g.chance(35), flip) {
        (true, _) => {
            let node = g.node(Op::Gemm, [x, weights, x.weights(&[columns])]).with("transB", flip);
            node.maybe("alpha", g.coefficient()).maybe("beta", g.coefficient()).output()
        }
        (_, true) => x.and(Op::MatMul, transpose_by(weights, &[1, 0])),
        _ => x.and(Op::MatMul, weights),
    };
    Some(epilogue(y, &[rows, columns], &[columns]))
}

/// Past the size, in every direction at once, below which a runtime keeps to plain loops.
fn blocks(g: &Draft) -> Generated<'_> {
    let [rows, depth, columns] = [(); 3].map(|()| g.pick(&[17, 18, 20, 24, 33, 35]));
    if g.chance(50) {
        return product(g, [rows, depth, columns]);
    }
    let x = summable(g, &[2, rows, depth]);
    Some(x.and(Op::MatMul, x.weights(&[2, depth, columns][g.below(2)..])))
}

fn vector(g: &Draft) -> Generated<'_> {
    let depth = g.near_threshold(1024);
    let length = g.near_threshold(16_000 / depth);
    let row = [1, depth, length];
    product(g, g.pick(&[row, row, [length, depth, 1], [2, depth, length]]))
}

pub(super) fn large_product(g: &Draft) -> Generated<'_> {
    let sizes = g.pick(&[[64, 64, 64], [130, 5, 130], [260, 2, 70], [2, 260, 130], [520, 5, 33]]);
    product(g, sizes.map(|size| size + g.size(0..=3)))
}

/// A right factor that is fed, and so packed during the run, and that fills a whole block.
fn packed_late(g: &Draft) -> Generated<'_> {
    // These sizes are slow for the reference, and mean less to another runtime.
    if g.standard_only && g.chance(85) {
        return blocks(g);
    }
    let (depth, columns) = g.pick(&[(250, 190), (380, 125), (760, 60)]);
    let [rows, depth, columns] = [13, depth, columns].map(|size| size + g.size(0..=9));
    let x = summable(g, &[rows, depth]);
    let right = g.leaf(Role::Data, x.dtype(), &[columns, depth], Dyadic);
    Some(x.and(Op::MatMul, transpose_by(right, &[1, 0])))
}

/// Weights stored in a narrow type, which a runtime may keep narrow until the kernel reads them.
fn narrow_weights(g: &Draft) -> Generated<'_> {
    use DType::*;
    let stored = g.pick(&[F16, F16, BF16, I8, U8, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ]);
    let (rows, depth) = (g.pick(&[1, 1, 2, 7]), g.near_threshold(256));
    let columns = g.near_threshold(5000 / depth);
    let x = summable(g, &[rows, depth]);
    let fill = g.pick(&[Dyadic, Smooth, Wide, Spiked]);
    let flip = g.chance(30);
    let mut weights = g
        .leaf(Role::Weight, stored, &if flip { [columns, depth] } else { [depth, columns] }, fill)
        .cast(x.dtype());
    if g.chance(30) {
        weights = weights * x.filled(&[], PowersOfTwo);
    }
    let y = x.and(Op::MatMul, if flip { transpose_by(weights, &[1, 0]) } else { weights });
    Some(epilogue(y, &[rows, columns], &[columns]))
}

/// Weights in `f32` that a runtime may store as bf16, unless one of them needs more bits.
fn exact_in_bf16(g: &Draft) -> Generated<'_> {
    // These sizes are slow for the reference, and mean less to another runtime.
    if g.chance(if g.standard_only { 95 } else { 70 }) {
        return vector(g);
    }
    let [rows, depth, columns] = [g.pick(&[1, 1, 1, 5]), g.size(360..=370), g.size(365..=390)];
    g.constancy.set(EXPORTED);
    let x = g.leaf(Role::Data, DType::F32, &[rows, depth], g.weighted(SUMMABLE));
    let fill = g.pick(&[Dyadic, Dyadic, Whole(-256, 257)]);
    Some(match g.chance(30) {
        true => x.and(Op::MatMul, transpose_by(x.filled(&[columns, depth], fill), &[1, 0])),
        false => x.and(Op::MatMul, x.filled(&[depth, columns], fill)),
    })
}

/// An activation and weights as a static quantiser leaves them.
fn dequantized<'g>(g: &'g Draft, data: &[usize], weights: &[usize]) -> [Value<'g>; 2] {
    g.constancy.set(EXPORTED);
    let quantizer = Quantizer::per_tensor(g);
    let x = match g.chance(50) {
        true => {
            quantizer.dequantize(quantizer.quantize(g.leaf(Role::Data, DType::F32, data, Large)))
        }
        false => quantizer.operand(Role::Data, data),
    };
    let stored = g.pick(&[DType::I8, DType::I8, DType::U8]);
    [x, Quantizer::new(g, DType::F32, stored, weights).operand(Role::Weight, weights)]
}

fn perhaps_quantized(y: Value) -> Value {
    if y.draft.chance(40) { Quantizer::per_tensor(y.draft).quantize(y) } else { y }
}

fn quantized_product(g: &Draft) -> Generated<'_> {
    let [rows, depth, columns] = [g.resizable(g.size(1..=14)), g.size(1..=24), g.size(1..=70)];
    let flip = g.chance(30);
    let stored = if flip { [columns, depth] } else { [depth, columns] };
    let [x, weights] = dequantized(g, &[rows, depth], &stored);
    let y = match flip {
        true => g.node(Op::Gemm, [x, weights]).with("transB", true).output(),
        false => x.and(Op::MatMul, weights),
    };
    Some(perhaps_quantized(epilogue(y, &[rows, columns], &[columns])))
}

fn quantized_layer(g: &Draft) -> Generated<'_> {
    let (kernel, stride, groups) = (g.pick(&[1, 3, 3]), g.pick(&[1, 1, 2]), g.pick(&[1, 1, 1, 2]));
    let [channels, filters] = [g.pick(&[2, 3, 4, 8, 13]), groups * g.pick(&[1, 3, 16, 19])];
    let (pad, sizes) = (g.pick(&[kernel / 2, 0]), [g.size(3..=6), g.size(3..=18)]);
    let image = [1, groups * channels, sizes[0], sizes[1]];
    let operands = dequantized(g, &image, &[filters, channels, kernel, kernel]);
    let node = g.node(Op::Conv, operands).or_default("group", groups as i64, 1);
    let y = Window::square(kernel, stride, pad).describe(node).output();
    let [height, width] = sizes.map(|size| (size + 2 * pad - kernel) / stride + 1);
    Some(perhaps_quantized(epilogue(y, &[1, filters, height, width], &[filters, 1, 1])))
}

/// A square convolution of `groups` groups, each from and to so many `channels`.
fn layer(
    g: &Draft,
    groups: usize,
    channels: [usize; 2],
    kernel: usize,
    sizes: RangeInclusive<usize>,
) -> Generated<'_> {
    let (stride, pad) = (g.pick(&[1, 1, 1, 2]), g.pick(&[kernel / 2, kernel / 2, 0]));
    let batch = g.resizable(g.pick(&[1, 1, 1, 2]));
    let sizes = [(); 2].map(|()| g.resizable(g.size(sizes.clone())).max(kernel));
    let x = summable(g, &[batch, groups * channels[0], sizes[0], sizes[1]]);
    let y = convolve(x, groups, channels[1], &Window::square(kernel, stride, pad))?;
    let [height, width] = sizes.map(|size| (size + 2 * pad - kernel) / stride + 1);
    let filters = groups * channels[1];
    Some(epilogue(y, &[batch, filters, height, width], &[filters, 1, 1]))
}

/// Wide enough for Winograd's method and for blocked layouts.
pub(super) fn three_by_three(g: &Draft) -> Generated<'_> {
    match g.below(9) {
        0 => layer(g, 1, [3, g.pick(&[8, 16])], g.pick(&[3, 7]), 7..=14),
        1 => layer(g, 1, [g.pick(&[48, 64]), 32], 3, 6..=7),
        2 => layer(g, 1, [16, 16], 5, 10..=11),
        3 | 4 => layer(g, 1, [g.pick(&[16, 17]), g.pick(&[8, 16])], 3, 3..=5),
        _ => layer(g, 1, [g.pick(&[16, 16, 17, 24]), g.pick(&[16, 16, 19])], 3, 10..=13),
    }
}

/// Wide enough for Winograd's method along one axis.
fn one_by_three(g: &Draft) -> Generated<'_> {
    let mut window = Window::square(3, 1, 0);
    window.kernel[0] = 1;
    // The sizes at which it pays off are slow for the reference, so most cases stay below them.
    let channels = if g.chance(8) { [96, 99] } else { [16, 19] };
    let x = summable(g, &[1, g.pick(&channels), 1, g.size(90..=100)]);
    convolve(x, 1, g.pick(&channels), &window)
}

/// Layers of a vocoder, on a signal so long that a runtime may pad only its ends.
fn signal(g: &Draft) -> Generated<'_> {
    let along = |kernel: usize, stride, dilation| {
        let pads = [(); 2].map(|()| g.pick(&[kernel / 2, kernel / 2, kernel - 1, 0]) * dilation);
        Window::line(kernel, stride, dilation, pads)
    };
    let x = summable(g, &[g.pick(&[1, 1, 2]), 2, g.resizable(g.size(200..=300)).max(16)]);
    let x = convolve(x, 1, g.size(2..=4), &along(1, 1, 1))?;
    let window = along(g.size(2..=3), g.pick(&[1, 1, 2]), g.size(1..=5));
    let y = convolve(x, 1, g.pick(&[12, 16]), &window)?;
    // A reader that wants the channels last does at this size what many filters do at a real one.
    Some(if g.chance(60) { transpose_by(y, &[0, 2, 1]) } else { y })
}

/// The least work at which the engine prefers Winograd's method, for each of its square tiles and
/// for a kernel that it cuts into several.
pub(super) fn winograd(g: &Draft) -> Generated<'_> {
    // These sizes are slow for the reference, and mean less to another runtime.
    if g.standard_only && g.chance(85) {
        return g.pick::<Pattern>(&[pointwise, depthwise, grouped, chain])(g);
    }
    let (kernel, [channels, filters, height, width]) = g.weighted(&[
        (2, (3, [40, 24, 8, g.size(15..=16)])),
        (2, (3, [80, 48, 4, 12])),
        (1, (6, [16, 24, 8, g.size(15..=16)])),
    ]);
    let [channels, filters] = [channels, filters].map(|count| count - g.below(2));
    let (dilation, pad) = (g.size(1..=2), g.below(2));
    let mut window = Window::square(kernel, 1, pad);
    window.dilations = vec![dilation; 2];
    let extent = |outputs| outputs + (kernel - 1) * dilation - 2 * pad;
    g.constancy.set(EXPORTED);
    let shape = [1, channels, extent(height), extent(width)];
    let x = g.leaf(Role::Data, DType::F32, &shape, g.weighted(SUMMABLE));
    let y = convolve(x, 1, filters, &window)?;
    Some(epilogue(y, &[1, filters, height, width], &[filters, 1, 1]))
}

/// Large convolutions of images whose regions differ: a mask beside zeros, noise beside a huge
/// constant, a lone outlier. A fast algorithm mixes neighbouring windows, and so lets one region's
/// rounding errors into another's outputs.
fn contrast(g: &Draft) -> Generated<'_> {
    // These sizes are slow for the reference.
    if g.standard_only && g.chance(70) {
        return depthwise(g);
    }
    let (window, [channels, filters, height, width]) = match g.chance(75) {
        true => {
            (Window::square(3, 1, g.below(2)), [g.pick(&[32, 40, 64]), 32, 12, g.size(12..=18)])
        }
        false => (Window::causal(3), [g.pick(&[64, 96]), 64, 1, g.size(90..=100)]),
    };
    g.constancy.set(EXPORTED);
    let shape = [1, channels, height, width];
    let x = g.leaf(Role::Data, DType::F32, &shape, Patchy);
    let fill = g.pick(&[Whole(1, 1), Whole(0, 1), Dyadic, Sparse, Smooth, Within(0.0, 1.0), Wide]);
    let weights = x.filled(&[filters, channels, window.kernel[0], window.kernel[1]], fill);
    Some(window.describe(g.node(Op::Conv, [x, weights])).output())
}

/// Layers between which a runtime may keep the channels of a pixel together.
fn chain(g: &Draft) -> Generated<'_> {
    let (channels, kernel) = (g.pick(&[16, 16, 19]), g.pick(&[3, 3, 5]));
    let x = summable(g, &[1, 2, g.size(3..=7), g.size(3..=7)]);
    let x = convolve(x, 1, channels, &Window::square(1, 1, 0))?;
    let (stride, pad) = (g.pick(&[1, 1, 2]), kernel / 2);
    if g.chance(60) {
        return convolve(x, channels, 1, &Window::square(kernel, stride, pad));
    }
    Some(pool(x, kernel, stride, pad))
}

fn pool(x: Value, kernel: usize, stride: usize, pad: usize) -> Value {
    let node = x.draft.node(x.draft.pick(&[Op::MaxPool, Op::AveragePool]), [x]);
    let node = node.with("kernel_shape", vec![kernel as i64; 2]).with("pads", vec![pad as i64; 4]);
    node.with("strides", vec![stride as i64; 2]).output()
}

/// The windows that models use, which have kernels of their own, on rows of many vectors.
fn wide_rows(g: &Draft) -> Generated<'_> {
    let (kernel, stride) =
        g.pick(&[(3, 1), (3, 1), (3, 2), (3, 2), (2, 2), (1, 2), (5, 1), (7, 2)]);
    let pad = g.pick(&[0, (kernel - 1) / 2]);
    let (channels, width) = (g.size(1..=3), stride * g.pick(&[16, 32, 64]) + g.size(0..=12));
    let x = summable(g, &[1, channels, kernel + g.size(0..=3), g.resizable(width).max(kernel)]);
    let window = Window::square(kernel, stride, pad);
    match g.below(5) {
        0 => convolve(x, channels, 1, &window),
        1 | 2 => convolve(x, 1, g.size(1..=3), &window),
        _ => Some(pool(x, kernel, stride, pad)),
    }
}

fn pointwise(g: &Draft) -> Generated<'_> {
    layer(g, 1, [g.near_threshold(32), g.near_threshold(16)], 1, 1..=6)
}

fn depthwise(g: &Draft) -> Generated<'_> {
    let (channels, largest) = g.pick(&[(g.near_threshold(32), 7), (g.size(2..=4), 20)]);
    layer(g, channels, [1, g.pick(&[1, 1, 1, 2])], g.pick(&[3, 3, 3, 5, 5, 7]), 3..=largest)
}

fn grouped(g: &Draft) -> Generated<'_> {
    let groups = g.size(2..=4);
    layer(g, groups, [g.pick(&[2, 3, 4, 8]), g.pick(&[1, 2, 3, 8])], g.pick(&[1, 2, 3]), 2..=5)
}
