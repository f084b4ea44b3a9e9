//! The operations whose kernels read row-major slices, and what each requires.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tensorproof_ir::DType::{self, F32, F64, I64, U8, U32};

use super::Dims;
use crate::schedule::Operand;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Plain {
    /// `f32`s or `f64`s drawn evenly from `[0, 1)`, and others at each run. `site` only tells
    /// apart two operations on one stream.
    Random { stream: Stream, site: usize },
    /// For each `f64` of `[rows, samples]`, the `i64` count of the rising `[rows, steps]` that do
    /// not exceed it.
    Search,
    /// The `i64` positions that sort the rows of an `i64` matrix. Equal rows keep their order.
    SortRows,
    /// The determinant of each of `[count, n, n]`, for `f32` or `f64`.
    Determinant,
    /// Samples `[batch, sets, pixels, C]` images of this shape linearly, with zeros around, in `f32`
    /// or `f64`. From `[batch, points, sets, axes]` coordinates that count pixels, and perhaps
    /// `[batch, points, sets]` factors, it gives `[batch, points, sets, C]`.
    Interpolate(Dims),
    /// Non-maximum suppression in `f32`. From `[batch, boxes, 4]` opposite corners, `[batch,
    /// classes, boxes]` scores, the greatest overlap and perhaps the score to beat, it gives
    /// `[batch, classes, most]` positions of boxes as `i64`, and -1 after the last.
    Suppress,
    /// Pools `[regions, rows, columns, C]` bins of `[N, H, W, C]` in `f32` or `f64`. The other
    /// arguments are each region's scaled `[x1, y1, x2, y2]`, and its image as an `i64`.
    PoolRegions(RegionPooling),
    /// The recurrence of linear attention in `f32`. The arguments are queries `[heads, T, R, K]`,
    /// keys `[heads, T, K]`, values `[heads, T, V]`, the state `[heads, K, V]`, decay factors
    /// `[heads, T, K or 1]` and, for the delta rule, rates `[heads, T]`. Each head's row of the
    /// result has the outputs `[T, R, V]`, and then the last state or all `T` of them.
    LinearAttention,
    /// Each row of `u8` digits as a stream of bits in `u8` or `u32` words.
    PackDigits(Digits),
    /// The reverse.
    UnpackDigits(Digits),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegionPooling {
    /// The mean or the maximum of bilinear samples, so many along each axis of a bin, or about one
    /// for each pixel if that is 0. Unless `is_exact`, a region is at least a pixel wide.
    Align { samples: usize, is_max: bool, is_exact: bool },
    /// The maximum of the pixels that a bin touches, or 0 if there is none.
    Max,
}

/// How digits are grouped. `radix` to the power `group` fits an `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digits {
    pub radix: u64,
    pub group: usize,
}

impl Digits {
    /// The bits of one group.
    pub fn width(self) -> usize {
        (self.radix.pow(self.group as u32) - 1).ilog2() as usize + 1
    }

    /// The words of `dtype` that so many digits fill.
    pub fn words(self, count: usize, dtype: DType) -> usize {
        count.div_ceil(self.group).saturating_mul(self.width()).div_ceil(dtype.bits())
    }
}

/// A seed, and how often it has been drawn from. Clones are the same stream.
#[derive(Clone, Debug)]
pub struct Stream {
    seed: u64,
    draws: Arc<AtomicU64>,
}

impl Stream {
    pub fn new(seed: u64) -> Stream {
        Stream { seed, draws: Arc::default() }
    }

    /// The seed, and a number that no other draw has.
    pub(crate) fn draw(&self) -> [u64; 2] {
        [self.seed, self.draws.fetch_add(1, Ordering::Relaxed)]
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Stream) -> bool {
        Arc::ptr_eq(&self.draws, &other.draws)
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.seed.hash(state);
    }
}

impl Plain {
    /// Each doubles the pixels that a sample reads.
    pub const MOST_INTERPOLATED_AXES: usize = 8;

    pub(super) fn fits(&self, args: &[&Operand], dtype: DType, shape: &[usize]) -> bool {
        let is = |x: &Operand, dtype, shape: &[usize]| x.dtype == dtype && x.shape() == shape;
        let last = |x: &Operand| x.shape().last().copied().unwrap_or(0);
        let is_real = matches!(dtype, F32 | F64);
        match (self, args, shape) {
            (Plain::Random { .. }, [], _) => is_real,
            (Plain::Search, [steps, samples], &[rows, _]) => {
                dtype == I64 && is(steps, F64, &[rows, last(steps)]) && is(samples, F64, shape)
            }
            (Plain::SortRows, [x], &[rows]) => dtype == I64 && is(x, I64, &[rows, last(x).max(1)]),
            (Plain::Determinant, [x], &[count]) => {
                is_real && is(x, dtype, &[count, last(x), last(x).max(1)])
            }
            (
                Plain::Interpolate(field),
                [x, coordinates, scales @ ..],
                &[batch, points, sets, channels],
            ) => {
                let area = field.iter().fold(1, |area: usize, &size| area.saturating_mul(size));
                is_real
                    && (area > 0 && field.len() <= Self::MOST_INTERPOLATED_AXES)
                    && is(x, dtype, &[batch, sets, area, channels])
                    && is(coordinates, dtype, &[batch, points, sets, field.len()])
                    && scales.iter().all(|scales| is(scales, dtype, &shape[..3]))
            }
            (Plain::Suppress, [boxes, scores, limits @ ..], &[batch, classes, _]) => {
                dtype == I64
                    && is(boxes, F32, &[batch, last(scores), 4])
                    && is(scores, F32, &[batch, classes, last(scores)])
                    && u32::try_from(last(scores)).is_ok()
                    && matches!(limits.len(), 1 | 2)
                    && limits.iter().all(|limit| is(limit, F32, &[]))
            }
            (Plain::PoolRegions(_), [x, regions, images], &[count, _, _, channels]) => {
                is_real
                    && x.dtype == dtype
                    && matches!(*x.shape(), [_, (1..), (1..), depth] if depth == channels)
                    && is(regions, dtype, &[count, 4])
                    && is(images, I64, &[count])
            }
            (Plain::LinearAttention, [queries, keys, values, state, decay, rates @ ..], _) => {
                let &[heads, steps @ (1..), readers, k @ (1..)] = queries.shape() else {
                    return false;
                };
                let v = last(values);
                let row = |states: usize| [heads, (steps * readers + states * k) * v];
                [queries.dtype, dtype] == [F32; 2]
                    && is(keys, F32, &[heads, steps, k])
                    && is(values, F32, &[heads, steps, v])
                    && is(state, F32, &[heads, k, v])
                    && [1, k].iter().any(|&factors| is(decay, F32, &[heads, steps, factors]))
                    && rates.iter().all(|rates| is(rates, F32, &[heads, steps]))
                    && (shape == row(1) || shape == row(steps))
            }
            (Plain::PackDigits(digits), [x], &[rows, words]) => {
                matches!(dtype, U8 | U32)
                    && is(x, U8, &[rows, last(x)])
                    && words == digits.words(last(x), dtype)
            }
            (Plain::UnpackDigits(digits), [x], &[rows, count]) => {
                dtype == U8
                    && matches!(x.dtype, U8 | U32)
                    && x.shape() == [rows, digits.words(count, x.dtype)]
            }
            _ => false,
        }
    }
}
