//! Winograd's transforms, on vectors of channels.
//!
//! F(4, 3) interpolates at 0, ±5/8, ±3/2 and infinity. Its worst-case gain of rounding errors is
//! 13.25 along each axis, where the usual ±1 and ±2 give 29.3. F(2, 3) uses 0, ±1 and infinity.

use crate::simd::*;

/// The most points along one axis.
pub(super) const MOST: usize = 6;

/// The points of F(4, 3) are plus and minus these. Their powers are exact in `f32`.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// The inputs, and the products, that give `outputs` outputs along one axis.
#[inline(always)]
pub(super) const fn points(outputs: usize) -> usize {
    if outputs == 1 { 1 } else { outputs + 2 }
}

/// The taps of a fold along one axis.
#[inline(always)]
pub(super) const fn taps(outputs: usize) -> usize {
    if outputs == 1 { 1 } else { 3 }
}

type Line<S> = [<S as Lanes>::F32s; MOST];

/// A transform along one axis of a tile that has `OUTPUTS` outputs there.
pub(super) trait Transform {
    /// The elements of a line that count, before and after.
    fn sizes(outputs: usize) -> (usize, usize);

    fn apply<S: Lanes, const OUTPUTS: usize>(line: Line<S>) -> Line<S>;
}

/// `with_tile!(tiling, DOWN, ACROSS => body)` runs `body` with a tile's shape as constants.
macro_rules! with_tile {
    ($tiling:expr, $DOWN:ident, $ACROSS:ident => $body:expr) => {
        match $tiling.plane()[0].tile {
            4 => {
                const $DOWN: usize = 4;
                const $ACROSS: usize = 4;
                $body
            }
            2 => {
                const $DOWN: usize = 2;
                const $ACROSS: usize = 2;
                $body
            }
            _ => {
                const $DOWN: usize = 1;
                const $ACROSS: usize = 4;
                $body
            }
        }
    };
}
pub(super) use with_tile;

/// `a * factor + b`.
#[inline(always)]
fn fma<S: Lanes>(a: S::F32s, factor: f32, b: S::F32s) -> S::F32s {
    a.mul_add(factor, b)
}

pub(super) struct Input;

impl Transform for Input {
    #[inline(always)]
    fn sizes(outputs: usize) -> (usize, usize) {
        (points(outputs), points(outputs))
    }

    #[inline(always)]
    fn apply<S: Lanes, const OUTPUTS: usize>(d: Line<S>) -> Line<S> {
        match OUTPUTS {
            4 => {
                let (even_a, odd_a) = (fma::<S>(d[2], -B * B, d[4]), fma::<S>(d[1], -B * B, d[3]));
                let (even_b, odd_b) = (fma::<S>(d[2], -A * A, d[4]), fma::<S>(d[1], -A * A, d[3]));
                [
                    fma::<S>(fma::<S>(d[0], -B * B, d[2]), -A * A, even_a),
                    even_a + odd_a * A,
                    even_a - odd_a * A,
                    even_b + odd_b * B,
                    even_b - odd_b * B,
                    fma::<S>(odd_a, -A * A, fma::<S>(d[3], -B * B, d[5])),
                ]
            }
            2 => [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1], d[4], d[5]],
            _ => d,
        }
    }
}

pub(super) struct Weights;

impl Transform for Weights {
    #[inline(always)]
    fn sizes(outputs: usize) -> (usize, usize) {
        (taps(outputs), points(outputs))
    }

    #[inline(always)]
    fn apply<S: Lanes, const OUTPUTS: usize>(g: Line<S>) -> Line<S> {
        match OUTPUTS {
            4 => {
                let (even_a, even_b) = (fma::<S>(g[2], A * A, g[0]), fma::<S>(g[2], B * B, g[0]));
                let [for_a, for_b] =
                    [0.5 / (A * A * (A * A - B * B)), 0.5 / (B * B * (B * B - A * A))];
                [
                    g[0] * (1.0 / (A * A * B * B)),
                    fma::<S>(g[1], A, even_a) * for_a,
                    fma::<S>(g[1], -A, even_a) * for_a,
                    fma::<S>(g[1], B, even_b) * for_b,
                    fma::<S>(g[1], -B, even_b) * for_b,
                    g[2],
                ]
            }
            2 => [g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2], g[4], g[5]],
            _ => g,
        }
    }
}

pub(super) struct Output;

impl Transform for Output {
    #[inline(always)]
    fn sizes(outputs: usize) -> (usize, usize) {
        (points(outputs), outputs)
    }

    #[inline(always)]
    fn apply<S: Lanes, const OUTPUTS: usize>(m: Line<S>) -> Line<S> {
        match OUTPUTS {
            4 => {
                let (even_a, odd_a, even_b, odd_b) =
                    (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
                [
                    m[0] + even_a + even_b,
                    fma::<S>(odd_a, A, odd_b * B),
                    fma::<S>(even_a, A * A, even_b * (B * B)),
                    fma::<S>(odd_a, A * A * A, fma::<S>(odd_b, B * B * B, m[5])),
                    m[4],
                    m[5],
                ]
            }
            2 => [m[0] + m[1] + m[2], m[1] - m[2] + m[3], m[2], m[3], m[4], m[5]],
            _ => m,
        }
    }
}

/// Transforms a tile along both axes. `read` and `write` take a row and a column, and `write` is
/// called in row-major order.
#[inline(always)]
pub(super) fn on_tile<S: Lanes, T: Transform, const DOWN: usize, const ACROSS: usize>(
    simd: S,
    read: impl Fn(usize, usize) -> S::F32s,
    mut write: impl FnMut(usize, usize, S::F32s),
) {
    let mut rows = [[simd.splat(0.0); MOST]; MOST];
    #[expect(clippy::needless_range_loop, reason = "each pass fills one column of every row")]
    for column in 0..T::sizes(ACROSS).0 {
        let mut line = [simd.splat(0.0); MOST];
        for (row, value) in line.iter_mut().enumerate().take(T::sizes(DOWN).0) {
            *value = read(row, column);
        }
        for (row, &value) in T::apply::<S, DOWN>(line).iter().enumerate().take(T::sizes(DOWN).1) {
            rows[row][column] = value;
        }
    }
    for (row, &line) in rows.iter().enumerate().take(T::sizes(DOWN).1) {
        for (column, &value) in
            T::apply::<S, ACROSS>(line).iter().enumerate().take(T::sizes(ACROSS).1)
        {
            write(row, column, value);
        }
    }
}
