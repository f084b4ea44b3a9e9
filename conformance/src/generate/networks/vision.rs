//! Blocks of convolutional networks.

use itertools::{Itertools, iproduct};
use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{Net, reshaped};
use crate::generate::Entry;
use crate::generate::draft::{Draft, Generated, Value, signed};
use crate::generate::ops::{Window, slice_of, unsqueeze_at};

pub(super) const ALL: &[Entry] = &[
    ("network/residual", 14, 7, residual),
    ("network/separable", 6, 7, separable),
    ("network/squeeze-excite", 6, 7, squeeze_excite),
    ("network/inception", 8, 7, inception),
    ("network/decoder", 6, 11, decoder),
    ("network/focus", 4, 10, focus),
    ("network/classifier", 8, 7, classifier),
    ("network/channels-last", 8, 7, channels_last),
    ("network/group-norm", 4, 7, group_norm),
];

const CLAMPS: &[Op] = &[Relu, Relu, Relu, Clip, LeakyRelu, HardSwish];

/// A block, its input and that one's shape. Blocked layouts take channels in eights or sixteens, and
/// an axis as long as the channels can be mistaken for them.
fn image(g: &Draft) -> (Net<'_>, Value<'_>, [usize; 4]) {
    let channels = g.weighted(&[(4, 2), (2, 3), (6, 4), (2, 8), (2, 16), (1, 20)]);
    let side = || if channels > 4 { g.size(1..=3) } else { g.pick(&[channels, 2, 4, 5]) };
    let shape = [g.resizable(g.pick(&[1, 1, 1, 2])).max(1), channels, side(), side()];
    let (net, x) = Net::new(g, &shape);
    (net, x, shape)
}

/// A kernel that the reference can afford for so many `channels`.
fn kernel(g: &Draft, channels: usize) -> usize {
    if g.chance(if channels > 8 { 15 } else { 50 }) { 3 } else { 1 }
}

fn pool(x: Value, kernel: usize, stride: usize) -> Value {
    let g = x.draft;
    let node = g.node(g.pick(&[MaxPool, AveragePool]), [x]).flag("count_include_pad");
    let node = node.with("kernel_shape", vec![kernel as i64; 2]);
    Window::square(kernel, stride, kernel / 2).describe(node).output()
}

/// As in ResNet: the shortcut is the input, or its projection, and what follows may have a stride.
fn residual(g: &Draft) -> Generated<'_> {
    let (net, x, [_, channels, ..]) = image(g);
    let (x, stride) = (x.perhaps(40, &[Relu]), g.pick(&[1, 1, 1, 2]));
    let mut y = net.conv(x, channels, [kernel(g, channels), stride, 1])?;
    if g.chance(30) {
        y = net.conv(net.finish(y, CLAMPS), channels, [1, 1, 1])?;
    }
    let y = net.finish(y, g.pick(&[&[], &[], CLAMPS]));
    let is_projected = stride > 1 || g.chance(35);
    let shortcut =
        if is_projected { net.finish(net.conv(x, channels, [1, stride, 1])?, &[]) } else { x };
    let y = net.finish(net.join(Add, y, shortcut)?, CLAMPS);
    match g.below(8) {
        0 => net.conv(y, 2, [1, 2, 1]),
        1 => net.join(Add, y, shortcut),
        _ => Some(y),
    }
}

/// As in MobileNet.
fn separable(g: &Draft) -> Generated<'_> {
    let (net, x, [_, channels, ..]) = image(g);
    let (stride, filters) = (g.pick(&[1, 1, 2]), channels * g.pick(&[1, 1, 2]));
    let y = if g.chance(40) { net.finish(net.conv(x, channels, [1, 1, 1])?, CLAMPS) } else { x };
    let y = net.finish(net.conv(y, filters, [3, stride, channels])?, CLAMPS);
    let y = net.finish(net.conv(y, channels, [1, 1, 1])?, &[]);
    if stride == 1 && g.chance(50) { net.join(Add, y, x) } else { Some(y) }
}

/// The mean of each channel, as `[N, C, 1, 1]` or, unless it `keeps` its axes, as `[N, C]`.
fn squeezed<'g>(net: Net<'g>, x: Value<'g>, keeps: bool) -> Generated<'g> {
    let (g, shape) = (net.g, x.shape()?);
    if g.chance(40) {
        let node = g.node(net.or_other(ReduceMean, &[ReduceSum, ReduceMax]), [x]);
        return Some(node.list("axes", g.spell_axes(&[2, 3], 4)).with("keepdims", keeps).output());
    }
    let y = x.then(net.or_other(GlobalAveragePool, &[GlobalMaxPool]));
    match g.below(3) {
        _ if keeps => Some(y),
        0 => Some(y.then(Flatten)),
        1 => reshaped(y, &shape[..2]),
        _ => Some(g.node(Squeeze, [y]).list("axes", vec![2, 3]).output()),
    }
}

fn squeeze_excite(g: &Draft) -> Generated<'_> {
    let (net, x, [batch, channels, ..]) = image(g);
    let x = if g.chance(50) { net.finish(net.conv(x, channels, [1, 1, 1])?, &[]) } else { x };
    let (is_conv, gates) = (g.chance(60), &[Sigmoid, HardSigmoid]);
    let mean = net.store(squeezed(net, x, is_conv)?);
    let gate = match is_conv {
        true => net.finish(net.conv(mean, channels, [1, 1, 1])?, gates),
        false => {
            reshaped(net.finish(net.linear(mean, channels)?, gates), &[batch, channels, 1, 1])?
        }
    };
    Some(net.finish(net.join(g.pick(&[Mul, Mul, Add]), x, gate)?, &[]))
}

/// As in Inception and DenseNet. A runtime may have each branch write straight into the result.
fn inception(g: &Draft) -> Generated<'_> {
    let (net, x, [_, channels, ..]) = image(g);
    let branch = |_| match g.below(6) {
        0 => Some(x),
        1 => Some(net.store(pool(x, 3, 1))),
        _ => {
            let filters = g.pick(&[1, 2, channels, channels]);
            Some(net.finish(net.conv(x, filters, [kernel(g, channels), 1, 1])?, CLAMPS))
        }
    };
    let parts = (0..g.size(2..=3)).map(branch).collect::<Option<_>>()?;
    let y = net.finish(net.concat(parts, net.or_other(1, &[0, 2, 3]))?, g.pick(&[&[], CLAMPS]));
    if g.chance(30) { net.conv(y, 2, [1, 1, 1]) } else { Some(y) }
}

/// As in U-Net and feature pyramids: twice the size, in any of four spellings, and a skip.
fn decoder(g: &Draft) -> Generated<'_> {
    let (net, x, [batch, channels, height, width]) = image(g);
    let doubled = [batch, channels, 2 * height, 2 * width];
    let y = match g.below(4) {
        0 => {
            let [weights, bias] = net.weights(x, &[channels, channels, 2, 2], 1);
            let node = g.node(ConvTranspose, [x, weights]).input(g.chance(60).then_some(bias));
            node.with("strides", vec![2, 2]).output()
        }
        1 => {
            let node = g.node(DepthToSpace, [net.conv(x, 4 * channels, [1, 1, 1])?]);
            node.with("blocksize", 2).maybe("mode", "CRD").output()
        }
        2 => {
            let mut sizes = vec![batch, channels, height, width];
            let axes = net.or_other([3, 5], &[[2, 4], [2, 5]]);
            axes.iter().for_each(|&axis| sizes.insert(axis, 2));
            let spread = g.node(Expand, [unsqueeze_at(x, signed(&axes))]);
            reshaped(spread.list("shape", signed(&sizes)).output(), &doubled)?
        }
        _ => {
            let (none, scales) = (g.numbers(DType::F32, &[0], &[]), [1.0, 1.0, 2.0, 2.0]);
            let node = g.node(Resize, [x]).input((g.opset < 13).then_some(none));
            let transform = g.pick(&["asymmetric", "half_pixel", "align_corners"]);
            let node = node.input(g.numbers(DType::F32, &[4], &scales));
            let node = node.with("coordinate_transformation_mode", transform);
            node.maybe("mode", g.pick(&["nearest", "linear"]))
                .maybe("nearest_mode", "floor")
                .output()
        }
    };
    let (y, skip) = (net.finish(y, g.pick(&[&[], CLAMPS])), net.store(x.peer(&doubled)));
    let y = if g.chance(50) { net.join(Add, y, skip)? } else { net.concat(vec![y, skip], 1)? };
    if g.chance(40) { net.conv(net.store(y), 2, [1, 1, 1]) } else { Some(y) }
}

/// As in YOLO: every other pixel, in each of the four phases, which is nearly SpaceToDepth.
fn focus(g: &Draft) -> Generated<'_> {
    let (net, x) = Net::new(g, &[1, g.size(1..=3), g.pick(&[2, 4]), g.pick(&[2, 4, 6])]);
    let phase = |(row, column)| match g.chance(50) {
        true => slice_of(slice_of(x, 2, [row, i64::MAX, 2]), 3, [column, i64::MAX, 2]),
        false => {
            let node = g.node(Slice, [x]).list("starts", vec![row, column]);
            let node = node.list("ends", vec![i64::MAX; 2]).list("axes", vec![2, 3]);
            node.list("steps", vec![2, 2]).output()
        }
    };
    let is_by_column = g.chance(50);
    let phases = iproduct!(0..2, 0..2).map(|(a, b)| if is_by_column { (b, a) } else { (a, b) });
    let y = net.concat(phases.map(phase).collect_vec(), net.or_other(1, &[0, 3]))?;
    if g.chance(50) { net.conv(y, 2, [1, 1, 1]) } else { Some(y) }
}

fn classifier(g: &Draft) -> Generated<'_> {
    let (net, x, _) = image(g);
    let features =
        if g.chance(70) { squeezed(net, x, false)? } else { pool(x, 1, 2).then(Flatten) };
    let mut y = net.linear(net.store(features.perhaps(15, &[Dropout])), g.size(2..=5))?;
    if g.chance(40) {
        y = net.linear(net.finish(y, CLAMPS), g.size(2..=5))?;
    }
    let y = net.finish(y, &[]).perhaps(60, &[Softmax, Softmax, LogSoftmax, Sigmoid]);
    Some(y.perhaps(40, &[ArgMax, ArgMax, ArgMin, TopK, Log]))
}

/// As converters write a model whose channels come last: a Transpose on each side of each layer.
fn channels_last(g: &Draft) -> Generated<'_> {
    let (net, mut y, _) = image(g);
    for round in 0..g.size(1..=2) {
        if round > 0 {
            y = y.apply_any(&[
                Add, Mul, Relu, Pad, Concat, ReduceMean, Slice, Softmax, Resize, PRelu,
            ])?;
        }
        y.occupied(4..=4)?;
        let first = net.transpose(y, &[0, 3, 1, 2]);
        let layer = match g.below(3) {
            0 => pool(first, 3, g.size(1..=2)),
            _ => net.conv(first, g.size(2..=4), [g.pick(&[1, 1, 3]), 1, 1])?,
        };
        y = net.transpose(net.finish(layer, g.pick(&[&[], CLAMPS])), &[0, 2, 3, 1]);
    }
    Some(y.perhaps(50, &[Add, Mul, ReduceMean, Reshape, Softmax, LayerNormalization]))
}

/// As PyTorch writes GroupNorm: an InstanceNormalization between two Reshapes, then a scale and bias.
fn group_norm(g: &Draft) -> Generated<'_> {
    let (net, x, shape @ [batch, channels, ..]) = image(g);
    let groups = g.divisor(channels);
    let grouped = reshaped(x, &[batch, groups, shape[1..].iter().product::<usize>() / groups])?;
    let plain = |value| match net.mutates() {
        true => x.weights(&[groups]),
        false => g.numbers(x.dtype(), &[groups], &vec![value; groups]),
    };
    let node = g.node(InstanceNormalization, [grouped, plain(1.0), plain(0.0)]);
    let y = reshaped(node.with("epsilon", g.pick(&[1e-3f32, 0.25])).output(), &shape)?;
    let affine = || x.weights(&net.or_other(vec![channels, 1, 1], &[vec![shape[3]], vec![]]));
    let y = y * affine() + affine();
    Some(if g.chance(40) { y * y.then(Sigmoid) } else { y })
}
