//! Convolution and pooling.

use tensorproof_ir::{DType, Op};

use super::data::{SUMMABLE, ordered};
use crate::generate::draft::Fill;
use crate::generate::draft::{Draft, Generated, Pending, Value, ensure, signed, volume};

/// How a kernel slides over the spatial axes.
#[derive(Clone)]
pub(crate) struct Window {
    pub(crate) kernel: Vec<usize>,
    strides: Vec<usize>,
    pub(crate) dilations: Vec<usize>,
    /// Before each axis, then after each.
    pads: Vec<usize>,
    auto_pad: Option<&'static str>,
}

impl Window {
    /// A square window in two dimensions.
    pub(crate) fn square(kernel: usize, stride: usize, pad: usize) -> Window {
        let (kernel, strides, pads) = (vec![kernel; 2], vec![stride; 2], vec![pad; 4]);
        Window { kernel, strides, dilations: vec![1; 2], pads, auto_pad: None }
    }

    /// A window in one dimension.
    pub(crate) fn line(kernel: usize, stride: usize, dilation: usize, pads: [usize; 2]) -> Window {
        let (kernel, strides, dilations) = (vec![kernel], vec![stride], vec![dilation]);
        Window { kernel, strides, dilations, pads: pads.into(), auto_pad: None }
    }

    /// A window along a row, that reads only the present and the past.
    pub(crate) fn causal(kernel: usize) -> Window {
        Window {
            kernel: vec![1, kernel],
            pads: vec![0, kernel - 1, 0, 0],
            ..Window::square(1, 1, 0)
        }
    }

    /// Any window that `op` has attributes for. It may not fit any input.
    fn any(g: &Draft, op: Op, rank: usize) -> Window {
        // `percent` times in a hundred, one of `options` for all axes or one for each.
        let per_axis = |percent, default, options: &[usize]| match g.below(100) {
            roll if roll >= percent => vec![default; rank],
            _ if g.chance(35) => vec![g.pick(options); rank],
            _ => (0..rank).map(|_| g.pick(options)).collect(),
        };
        let auto_pad = g.sometimes(24, || {
            g.pick(&["SAME_UPPER", "SAME_LOWER", "SAME_UPPER", "SAME_LOWER", "VALID"])
        });
        let mut pads =
            per_axis(if auto_pad.is_none() { 72 } else { 0 }, 0, &[0, 1, 1, 1, 2, 2, 3]).repeat(2);
        if g.chance(55) && auto_pad.is_none() {
            pads[rank..].copy_from_slice(&per_axis(80, 0, &[0, 1, 1, 2]));
        }
        Window {
            kernel: per_axis(94, 1, &[1, 2, 2, 2, 3, 3, 3, 3, 4, if rank < 3 { 5 } else { 2 }]),
            strides: per_axis(62, 1, &[1, 1, 2, 2, 2, 2, 2, 3, 3, 4]),
            dilations: per_axis(if g.has(op, "dilations") { 42 } else { 0 }, 1, &[1, 2, 2, 2, 3]),
            pads,
            auto_pad,
        }
    }

    /// A window that fits an input of `sizes`.
    pub(super) fn over(g: &Draft, op: Op, sizes: &[usize]) -> Window {
        let mut window = Window::any(g, op, sizes.len());
        // A kernel that is long, or as long as its input, has code of its own in many runtimes.
        match g.below(16) {
            0 if volume(sizes) <= 64 => window.kernel = sizes.into(),
            0 | 3..6 if volume(sizes) > 256 && !window.is_same() => {
                (window.kernel, window.dilations) = (sizes.into(), vec![1; sizes.len()]);
            }
            2 if sizes.len() < 3 && volume(sizes) <= 64 => window.kernel.fill(g.size(5..=7)),
            1 => window.kernel[g.below(sizes.len())] = g.size(6..=9),
            _ => {}
        }
        let is_pool = matches!(op, Op::MaxPool | Op::AveragePool | Op::LpPool);
        for (axis, &size) in sizes.iter().enumerate() {
            window.fit(axis, size, is_pool);
        }
        window
    }

    /// Shortens the window along `axis` until it fits an input of `size`.
    fn fit(&mut self, axis: usize, size: usize, is_pool: bool) {
        loop {
            // What a window that lies wholly in padding pools is not defined.
            if is_pool {
                self.dilations[axis] = self.dilations[axis].min(size);
                for end in [axis, self.kernel.len() + axis] {
                    self.pads[end] = self.pads[end].min(self.kernel[axis] - 1);
                }
            }
            if self.is_same() || self.span(axis) <= size + self.padding(axis) {
                break;
            } else if self.kernel[axis] > 2 || self.dilations[axis] == 1 {
                self.kernel[axis] -= 1;
            } else {
                self.dilations[axis] -= 1;
            }
        }
        // The formula for pooling's SAME padding goes negative for longer strides.
        if is_pool && self.is_same() {
            self.strides[axis] = self.strides[axis].min(self.span(axis));
        }
    }

    /// Whether it is padded automatically so as to keep the input's size.
    fn is_same(&self) -> bool {
        self.auto_pad.is_some_and(|mode| mode != "VALID")
    }

    /// The length that the kernel covers once it is dilated.
    fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    fn padding(&self, axis: usize) -> usize {
        self.pads[axis] + self.pads[self.kernel.len() + axis]
    }

    /// Whether rounding the number of windows up would start one past the end of the input.
    fn overhangs(&self, sizes: &[usize]) -> bool {
        sizes.iter().enumerate().any(|(axis, size)| {
            let travel = size + self.padding(axis) - self.span(axis);
            travel.next_multiple_of(self.strides[axis]) >= size + self.pads[axis]
        })
    }

    /// Sets the attributes other than `kernel_shape`.
    pub(crate) fn describe<'g>(&self, node: Pending<'g>) -> Pending<'g> {
        let rank = self.kernel.len();
        let node = node.or_default("strides", signed(&self.strides), vec![1; rank]);
        let node = node.or_default("dilations", signed(&self.dilations), vec![1; rank]);
        match self.auto_pad {
            Some(mode) => node.with("auto_pad", mode),
            None => node.or_default("pads", signed(&self.pads), vec![0; 2 * rank]),
        }
    }
}

pub(super) fn col2im(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = g.image(g.pick(&[2, 2, 2, 3]));
    let image = &shape[2..];
    ensure(!image.contains(&0))?;
    let window = Window::over(g, op, image);
    ensure(window.auto_pad.is_none())?;
    let places =
        |(axis, size)| (window.padding(axis) + size - window.span(axis)) / window.strides[axis] + 1;
    let places = image.iter().enumerate().map(places).product();
    let columns = [shape[0], shape[1] * volume(&window.kernel), places];
    ensure(volume(&columns) <= 20_000)?;
    ensure(x.prefer(SUMMABLE).shape_or(|| columns.into())? == columns)?;
    let node = window.describe(g.node(op, [x])).list("image_shape", signed(image));
    Some(node.list("block_shape", signed(&window.kernel)).output())
}

/// The number of groups, and of filters in each.
pub(super) fn filters(g: &Draft, shape: &[usize], window: &Window) -> (usize, usize) {
    let groups = g.weighted(&[(5, 1), (4, g.divisor(shape[1])), (2, shape[1])]);
    let filters = g.extent(volume(shape) * volume(&window.kernel) * 2);
    (groups, if g.chance(35) && groups > 1 { 1 } else { filters })
}

pub(super) fn conv(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).image()?);
    let window = Window::over(g, op, &shape[2..]);
    let (groups, filters) = filters(g, &shape, &window);
    convolve(x, groups, filters, &window)
}

/// A `Conv` with `filters` filters in each of `groups` groups.
pub(crate) fn convolve<'g>(
    x: Value<'g>,
    groups: usize,
    filters: usize,
    window: &Window,
) -> Generated<'g> {
    let (g, channels) = (x.draft, x.image()?[1]);
    let weights = x.weights(&[&[groups * filters, channels / groups], &window.kernel[..]].concat());
    let node =
        g.node(Op::Conv, [x, weights]).input(g.sometimes(60, || x.weights(&[groups * filters])));
    let node =
        node.or_default("group", groups as i64, 1).maybe("kernel_shape", signed(&window.kernel));
    Some(window.describe(node).output())
}

pub(super) fn conv_transpose(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).image()?);
    let (sizes, rank) = (&shape[2..], shape.len() - 2);
    let mut window = Window::any(g, op, rank);
    // Before opset 11 the text gave the odd unit of automatic padding to the other side.
    ensure(g.opset >= 11 || !window.is_same())?;
    let extends = g.chance(50) && window.auto_pad.is_none();
    let mut extra = vec![0; rank];
    let mut reach = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        if window.is_same() {
            window.strides[axis] = window.strides[axis].min(window.span(axis));
        }
        extra[axis] = g.below(window.strides[axis]) * usize::from(extends);
        reach.push((size - 1) * window.strides[axis] + window.span(axis) + extra[axis]);
        if window.padding(axis) >= reach[axis] {
            (window.pads[axis], window.pads[rank + axis]) = (0, 0);
        }
    }
    let output_shape = (g.chance(15) && g.opset >= 11 && window.auto_pad.is_none()).then(|| {
        let sizes = reach.iter().enumerate().map(|(axis, reach)| reach - window.padding(axis));
        let sizes = signed(&sizes.collect::<Vec<_>>());
        window.pads.fill(0);
        sizes
    });
    // ONNX's shape inference gives up on an `output_shape` below the input's.
    let shrinks = output_shape.iter().flatten().zip(sizes).any(|(&to, &from)| to < from as i64);
    ensure(!(shrinks && g.standard_only))?;
    let (groups, filters) = filters(g, &[&shape[..2], &reach].concat(), &window);
    let weights = x.weights(&[&[shape[1], filters], &window.kernel[..]].concat());
    let node = g
        .node(op, [x, weights])
        .input(g.sometimes(60, || x.weights(&[groups * filters])))
        .or_default("group", groups as i64, 1)
        .maybe("kernel_shape", signed(&window.kernel))
        .given("output_padding", extends.then(|| signed(&extra)))
        .given("output_shape", output_shape);
    Some(window.describe(node).output())
}

pub(super) fn causal(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).ranked(3..=3)?);
    let (kernel, dilation) = (g.size(1..=4), if g.has(op, "dilation") { g.size(1..=3) } else { 1 });
    let node = g
        .node(op, [x, x.weights(&[shape[1], 1, kernel])])
        .input(g.sometimes(50, || x.weights(&shape[1..2])))
        .input(g.sometimes(60, || x.peer(&[shape[0], shape[1], (kernel - 1) * dilation])))
        .or_default("dilation", dilation as i64, 1)
        .maybe("activation", g.pick(&["none", "silu", "swish"]));
    Some(node.outputs(2)[0])
}

fn pooled(op: Op, x: Value) -> &'static [(usize, Fill)] {
    if matches!(op, Op::MaxPool | Op::GlobalMaxPool) { ordered(x) } else { SUMMABLE }
}

pub(super) fn pool(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(pooled(op, x)).image()?);
    let window = Window::over(g, op, &shape[2..]);
    // Only opset 22 says that a window which starts in the right padding is dropped.
    let may_ceil = window.auto_pad.is_none() && (g.opset >= 22 || !window.overhangs(&shape[2..]));
    let ceil = g.chance(55) && may_ceil && g.has(op, "ceil_mode");
    let node = window.describe(g.node(op, [x]).with("kernel_shape", signed(&window.kernel)));
    let node = node
        .or_default("ceil_mode", ceil, false)
        .flag("count_include_pad")
        .maybe("p", g.int(1..=3));
    if g.chance(30) && op == Op::MaxPool && g.opset >= 8 {
        return Some(node.flag("storage_order").outputs(2)[0]);
    }
    Some(node.output())
}

pub(super) fn global_pool(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.prefer(pooled(op, x)).occupied(3..=5)?;
    Some(g.node(op, [x]).maybe("p", g.int(1..=3)).output())
}

pub(super) fn unpool(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).image()?);
    ensure(shape[0] > 0 && volume(&shape) < 2000)?;
    let kernel: Vec<usize> = shape[2..].iter().map(|_| g.size(1..=3)).collect();
    let strides: Vec<usize> = kernel.iter().map(|&size| g.pick(&[size, size, 1, 2])).collect();
    let mut full = shape.clone();
    for (axis, size) in full[2..].iter_mut().enumerate() {
        *size = (*size - 1) * strides[axis] + kernel[axis];
    }
    // Each element goes to a place of its own within its channel.
    let (plane, taken) = (volume(&full[2..]), volume(&shape[2..]));
    let run = g.per_run();
    let places = (0..shape[0] * shape[1]).flat_map(|channel| {
        run.shuffled(channel * plane..(channel + 1) * plane).into_iter().take(taken)
    });
    let indices = g.integers(DType::I64, &shape, &signed(&places.collect::<Vec<_>>()));
    let node = g
        .node(op, [x, indices])
        .with("kernel_shape", signed(&kernel))
        .with("strides", signed(&strides));
    Some(node.list("output_shape", g.sometimes(30, || signed(&full))).output())
}
