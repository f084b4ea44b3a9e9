//! The data that one input is given in a probe.

use itertools::Itertools;
use tensorproof_ir::{Tensor, TensorType};
use tensorproof_reference::codec::{self, Format};

use super::inputs::{Input, MASKED, Role};
use crate::Source;
use crate::probe::data::{Draw, Sweep, mantissa, sign, signed_mantissa};

/// Sizes are in units of the example's own. A pattern runs along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fill {
    Example,
    /// Bell-shaped numbers of this mean and deviation.
    Normal(f64, f64),
    /// Numbers from half of this to all of it.
    Level(f64),
    /// Sizes from 2^-14 to 2^8, of either sign.
    Spread,
    /// Whole numbers from 1 to 15.
    Whole,
    /// The same, negative in the second half, so that partial sums are far larger than the result.
    Cancelling(usize),
    /// -1, 0 and 1.
    Ties,
    /// One number to each lane.
    Constant(usize),
    /// About a thousand, and one or two elements of each lane a last place above.
    NearlyConstant(usize),
    /// The same for all the lanes that one result depends on, such as a group of channels.
    NearlyConstantGroups(usize),
    /// From -16 up to 16, so that each block has a new maximum.
    Rising(usize),
    /// Small positive numbers, and one of this size at the given end, or else anywhere.
    Outlier {
        axis: usize,
        size: f64,
        end: Option<End>,
    },
    /// So many live elements in each lane, at other places in each run, and this in the rest.
    Sparse {
        axis: usize,
        live: usize,
        run: usize,
        dead: f64,
    },
    /// Zeros, but for one end of each lane.
    Only(usize, End),
    /// This value in the first three quarters of each lane, or its opposite for a mask.
    Leading(usize, f64),
    /// This value in all of every third lane, likewise.
    Lanes(usize, f64),
    /// Zeros at the [four places](place_of_four), and -64 in the rest, whatever the example's size.
    FourKeys(usize),
    /// `a`, `b`, `-a` and `-b` there, where the type's `a + b` is `a`, and small numbers in the rest.
    FourValues(usize),
    /// The example's least or greatest value throughout.
    Extreme(End),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    First,
    Last,
}

/// Elements of each kind are drawn from a pool of this many, which is far faster than to encode each.
const POOL: usize = 1 << 13;

/// A sum of four uniform numbers, with deviation 1.
fn normal(source: &Source) -> f64 {
    ((0..4).map(|_| mantissa(source)).sum::<f64>() - 6.0) * 3f64.sqrt()
}

fn whole(source: &Source) -> f64 {
    source.size(1..=15) as f64
}

/// Which of four places `at` is: the first two, which any split keeps together, one past the middle,
/// and the last. The rest count as a fifth.
fn place_of_four(at: usize, length: usize) -> usize {
    [0, 1, length / 2 + 1, length - 1].iter().position(|&place| place == at).unwrap_or(4)
}

/// A tensor in which the element at `(lane, index)` along `axis` is of the kind that `kind` numbers.
fn patterned(
    ty: &TensorType,
    source: &Source,
    axis: usize,
    kinds: &[Draw],
    kind: impl Fn(usize, usize) -> usize,
) -> Tensor {
    let (dtype, size) = (ty.dtype(), POOL.min(4 * ty.count()).next_power_of_two());
    let max = Format::of(dtype).map_or(f64::MAX, |format| format.max);
    let encode = |x: f64| codec::encode(dtype, if x.is_finite() { x.clamp(-max, max) } else { x });
    let pool = |draw: &Draw| (0..size).map(|_| encode(draw(source))).collect_vec();
    let pools = kinds.iter().map(pool).collect_vec();
    let inner: usize = ty.shape().iter().skip(axis + 1).product();
    let length = ty.shape().get(axis).copied().unwrap_or(1);
    let (width, mut state) = (dtype.bytes_for(1), source.bits());
    let mut bytes = vec![0; ty.count() * width + 8];
    let mut at = 0;
    for outer in 0..ty.count() / (inner * length).max(1) {
        for index in 0..length {
            for lane in outer * inner..(outer + 1) * inner {
                // Knuth's generator, whose upper bits are good enough to index a pool.
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let bits = pools[kind(lane, index)][(state >> 40) as usize & (size - 1)];
                bytes[at..at + 8].copy_from_slice(&bits.to_le_bytes());
                at += width;
            }
        }
    }
    bytes.truncate(at);
    Tensor::from_unpacked_bytes(ty.clone(), bytes).expect("they fill it")
}

impl Input {
    pub(super) fn filled(&self, fill: Fill, source: &Source) -> Tensor {
        let (ty, (least, greatest)) = (self.example.ty(), self.range);
        let plain = |draw: Draw| patterned(ty, source, 0, &[draw], |_, _| 0);
        let own =
            |it: &Source| codec::decode(ty.dtype(), self.example.bits_at(it.below(ty.count())));
        match (self.role, fill) {
            (Role::Kept, _) | (_, Fill::Example) => self.example.clone(),
            (_, Fill::Extreme(End::First)) => plain(&|_| least),
            (_, Fill::Extreme(End::Last)) => plain(&|_| greatest),
            (Role::Listed, _) => plain(&own),
            (Role::Integer, _) => self.integers(source),
            (Role::Mask(set), _) => self.mask(fill, set, source),
            // A power of two keeps whole numbers exact.
            (Role::Signed(sign), Fill::Whole) => {
                plain(&|it| sign * self.scale * it.pick(&[0.5, 1.0]))
            }
            (Role::Signed(sign), Fill::Normal(_, size)) => {
                plain(&|it| sign * size * self.scale * mantissa(it) * it.pick(&[0.5, 1.0]))
            }
            (Role::Signed(sign), _) => plain(&|it| sign * self.scale * mantissa(it) / 2.0),
            (Role::Free, _) => self.floats(fill, source),
        }
    }

    fn floats(&self, fill: Fill, source: &Source) -> Tensor {
        let (ty, unit) = (self.example.ty(), self.scale);
        let plain = |draw: Draw| patterned(ty, source, 0, &[draw], |_, _| 0);
        let length = |axis: usize| ty.shape().get(axis).copied().unwrap_or(1);
        let either = |axis, usual: Draw, other: Draw, is_other: &dyn Fn(usize, usize) -> bool| {
            patterned(ty, source, axis, &[usual, other], |lane, at| is_other(lane, at).into())
        };
        let salt = source.bits();
        let scattered =
            |lane: usize, bound: usize| Source::from_seed(salt ^ lane as u64).below(bound);
        let end_of = |axis, end| if end == End::First { 0 } else { length(axis) - 1 };
        let (usual, level) =
            (|it: &Source| unit * normal(it), |it: &Source| unit * mantissa(it) / 2.0);
        // Each of so many numbers is a kind of its own.
        let steps = |axis, numbers: Vec<f64>, kind: &dyn Fn(usize, usize) -> usize| {
            let draws = numbers.into_iter().map(|x| move |_: &Source| x).collect_vec();
            patterned(ty, source, axis, &draws.iter().map(|it| it as Draw).collect_vec(), kind)
        };
        match fill {
            Fill::Normal(mean, size) => plain(&|it| unit * (mean + size * normal(it))),
            Fill::Level(size) => {
                // A type's lowest number often stands for a mask.
                let most = Format::of(ty.dtype()).map_or(f64::MAX, |it| it.max) / 2.0 / unit;
                plain(&|it| size.clamp(-most.max(1.0), most.max(1.0)) * level(it))
            }
            Fill::Spread => plain(&|it| signed_mantissa(it) * (it.int(-14..=7) as f64).exp2()),
            Fill::Whole => plain(&|it| unit * whole(it) / 8.0),
            Fill::Cancelling(axis) => {
                let half = length(axis) / 2;
                let positive = |it: &Source| unit * whole(it) / 8.0;
                either(axis, &positive, &|it| -positive(it), &|_, at| at >= half)
            }
            Fill::Ties => plain(&|it| unit * it.int(-1..=1) as f64),
            Fill::Constant(axis) => {
                steps(axis, (0..31).map(|_| level(source)).collect(), &|lane, _| lane % 31)
            }
            Fill::NearlyConstant(axis) | Fill::NearlyConstantGroups(axis) => {
                let format = Format::of(ty.dtype()).expect("it is a float");
                // Above the last place of `f32`, since a stable variance is not exact either.
                let step = |x: f64| format.ulp(x).max(x / 1024.0);
                let mean = |_| (600.0 * mantissa(source)).min(format.max / 2.0);
                let means = (0..15).map(mean).map(|x| (x / step(x)).round() * step(x));
                let numbers = means.flat_map(|x| [x, x + 2.0 * step(x)]).collect();
                let odd = (0..64).map(|lane| scattered(lane, length(axis))).collect_vec();
                let is_grouped = fill == Fill::NearlyConstantGroups(axis);
                let group =
                    |lane| if is_grouped { self.group_of(lane, axis) } else { (lane, true) };
                let groups = (0..ty.count() / length(axis)).map(group).collect_vec();
                steps(axis, numbers, &|lane, at| {
                    let (group, is_first) = groups[lane];
                    group % 15 * 2 + usize::from(is_first && at == odd[group % 64])
                })
            }
            Fill::Rising(axis) => {
                let numbers = (0..64).map(|step| unit * f64::from(step - 32) / 2.0).collect();
                steps(axis, numbers, &|_, at| at * 64 / length(axis))
            }
            Fill::Outlier { axis, size, end } => {
                let place = |lane| end.map_or(scattered(lane, length(axis)), |it| end_of(axis, it));
                let places = (0..1024).map(place).collect_vec();
                let outlier = |it: &Source| size * unit * (0.875 + mantissa(it) / 8.0);
                either(axis, &level, &outlier, &|lane, at| at == places[lane % 1024])
            }
            Fill::Sparse { axis, live, run, dead } => {
                let period = length(axis).div_ceil(live).max(1);
                let live =
                    |it: &Source| unit * mantissa(it) * if live > 1 { 1.0 } else { sign(it) };
                Sweep { ty, axes: &[axis], period }.tensor(run, source, &live, dead)
            }
            Fill::Only(axis, end) => {
                either(axis, &|_| 0.0, &level, &|_, at| at == end_of(axis, end))
            }
            Fill::Leading(axis, hidden) => {
                either(axis, &usual, &|_| hidden, &|_, at| at < length(axis) * 3 / 4)
            }
            Fill::Lanes(axis, hidden) => {
                either(axis, &usual, &|_| hidden, &|lane, _| lane % 3 == 1)
            }
            Fill::FourKeys(axis) => {
                steps(axis, vec![0.0, -64.0], &|_, at| place_of_four(at, length(axis)) / 4)
            }
            Fill::FourValues(axis) => {
                let format = Format::of(ty.dtype()).expect("it is a float");
                let (a, b) = (128.0, format.ulp(128.0) / 8.0);
                steps(axis, vec![a, b, -a, -b, b], &|_, at| place_of_four(at, length(axis)))
            }
            Fill::Example | Fill::Extreme(_) => self.example.clone(),
        }
    }

    /// A number for the lanes along `axis` that one result depends on together with `lane`, and
    /// whether this is the first of them.
    fn group_of(&self, mut lane: usize, axis: usize) -> (usize, bool) {
        let (mut group, mut is_first) = (0, true);
        let axes = self.example.shape().iter().zip(&self.spans).enumerate().rev();
        for (_, (&size, &span)) in axes.filter(|it| it.0 != axis) {
            group = group * size.div_ceil(span) + lane % size / span;
            is_first &= (lane % size).is_multiple_of(span);
            lane /= size;
        }
        (group, is_first)
    }

    /// Which value of a mask hides is not known, so a pattern is made of zeros if `hidden` is zero.
    fn mask(&self, fill: Fill, set: f64, source: &Source) -> Tensor {
        let ty = self.example.ty();
        let length = ty.shape().last().copied().unwrap_or(1);
        let made_of = |hidden: f64, is_hidden: &dyn Fn(usize, usize) -> bool| {
            let (hide, show) = if hidden == 0.0 && set > MASKED { (0.0, set) } else { (set, 0.0) };
            let (axis, kinds): (_, [Draw; 2]) =
                (ty.shape().len().max(1) - 1, [&|_| show, &|_| hide]);
            patterned(ty, source, axis, &kinds, |lane, at| is_hidden(lane, at).into())
        };
        match fill {
            Fill::Leading(_, hidden) => made_of(hidden, &|_, at| at < length * 3 / 4),
            Fill::Lanes(_, hidden) => made_of(hidden, &|lane, _| lane % 3 == 1),
            Fill::Ties => patterned(ty, source, 0, &[&|it| it.pick(&[0.0, set])], |_, _| 0),
            _ => self.example.clone(),
        }
    }

    fn integers(&self, source: &Source) -> Tensor {
        let (ty, dtype) = (self.example.ty(), self.example.dtype());
        let own = || self.example.bits().map(|bits| codec::decode_integer(dtype, bits));
        // A table of distinct entries, such as pages or slots, stays one.
        if ty.count() > 1 && self.example.bits().all_unique() && ty.count() <= 1 << 20 {
            let shuffled = source.shuffled(self.example.bits());
            return Tensor::from_bits(ty.clone(), shuffled).expect("they fill it");
        }
        // A lone negative value, such as an index to ignore, says nothing of its neighbours.
        let marker = own().filter(|&n| n < 0).all_equal_value().ok();
        let range = own().filter(|&n| Some(n) != marker).minmax().into_option();
        let Some((least, greatest)) = range else { return self.example.clone() };
        let draw = |_| match source.below(16) {
            0 => least,
            1 => greatest,
            2 | 3 if marker.is_some() => marker.unwrap_or(least),
            _ => least + (u128::from(source.bits()) % (greatest - least + 1) as u128) as i128,
        };
        let pool = (0..POOL).map(draw).map(|n| codec::encode_integer(dtype, n)).collect_vec();
        let bits = (0..ty.count()).map(|_| pool[source.bits() as usize % POOL]);
        Tensor::from_bits(ty.clone(), bits).expect("they fill it")
    }
}
