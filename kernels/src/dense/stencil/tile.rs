//! The inner loop of depthwise convolution and pooling: a tile of outputs held in registers.

use std::cell::Cell;

use crate::dense::arithmetic::{self, MultiplyAdd};
use crate::dense::epilogue::{BiasClampData, Term, VectorRef, store};
use crate::runtime::CACHE_LINE;
use crate::simd::dense::{Dense, prefetch};
use crate::simd::*;

/// How the taps of a window make an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combine {
    Weighted,
    WeightedIntegers,
    Sum,
    Max,
}

/// Up to three taps whose inputs lie one row apart, so that neighbouring rows share their loads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub input: isize,
    pub weights: [usize; 3],
}

/// Where an operand's first element lies, and its strides between planes and between rows.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    pub start: *const f32,
    pub plane: isize,
    pub row: isize,
}

impl Planes {
    #[inline(always)]
    fn row(self, plane: usize, row: usize) -> *const f32 {
        self.start.wrapping_offset(plane as isize * self.plane + row as isize * self.row)
    }
}

/// Memory that the next block will use, of which each tile fetches a few lines.
pub(super) struct Stream {
    next: Cell<*const u8>,
    lines: usize,
}

impl Stream {
    /// For `bytes` from `start` on, spread over the tiles of `vectors` vectors.
    pub(super) fn new(start: *const u8, bytes: usize, vectors: usize) -> Stream {
        Stream { next: Cell::new(start), lines: (bytes / 16).div_ceil(vectors).min(32) }
    }

    /// Fetches the share of four vectors, `times` times.
    #[inline(always)]
    fn fetch(&self, times: usize) {
        let mut next = self.next.get();
        for _ in 0..times * self.lines {
            prefetch(next);
            next = next.wrapping_add(CACHE_LINE);
        }
        self.next.set(next);
    }
}

/// Planes of rows of outputs, whose columns are neighbours in the input and in the result.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    pub sizes: [usize; 3],
    /// Those of one, two and three taps.
    pub runs: [&'a [Run]; 3],
    pub input: Planes,
    pub weights: Planes,
    /// Whether each column has its own weights. If not, each weight fills a vector.
    pub weights_vary: bool,
    /// The result, and each term's operand.
    pub results: &'a [Planes],
    pub terms: &'a [Term],
    pub bias_clamp: BiasClampData,
    pub streams: Option<&'a [Stream; 2]>,
}

impl Stack<'_> {
    /// # Safety
    /// Every address that the stack describes must be valid, those of the input and the weights
    /// up to a whole number of vectors. Nothing else may use the result.
    pub(super) unsafe fn compute(&self, isa: Isa, combine: Combine) {
        // SAFETY: the caller vouches for the stack.
        dispatch!(isa, simd => unsafe {
            match combine {
                Combine::Weighted => self.cover::<_, Weighted<arithmetic::F32>>(simd),
                Combine::WeightedIntegers => self.cover::<_, Weighted<arithmetic::I32>>(simd),
                Combine::Sum => self.cover::<_, Sum>(simd),
                Combine::Max => self.cover::<_, Max>(simd),
            }
        });
    }

    /// Takes a copy, as the compiler must assume that storing a tile changes whatever is not a
    /// local.
    ///
    /// # Safety
    /// As for [`Stack::compute`].
    #[inline(always)]
    unsafe fn cover<S: Dense, C: Accumulate>(self, simd: S) {
        let [planes, rows, columns] = self.sizes;
        let vectors = columns.div_ceil(S::LANES);
        for plane in 0..planes {
            // SAFETY: these tiles lie within the stack.
            unsafe {
                if rows < 4 {
                    for row in 0..rows {
                        self.tiles::<S, C, 1, 4>(simd, plane, row, 0, vectors / 4);
                        self.tiles::<S, C, 1, 1>(
                            simd,
                            plane,
                            row,
                            vectors - vectors % 4,
                            vectors % 4,
                        );
                    }
                    continue;
                }
                // The last rows overlap those before them.
                for row in (0..rows.div_ceil(4)).map(|tile| (4 * tile).min(rows - 4)) {
                    self.tiles::<S, C, 4, 2>(simd, plane, row, 0, vectors / 2);
                    self.tiles::<S, C, 4, 1>(simd, plane, row, vectors - 1, vectors % 2);
                }
            }
        }
    }

    /// Computes `count` tiles of `R` rows and `V` vectors, side by side from vector `first` on.
    ///
    /// # Safety
    /// As for [`Stack::compute`], and the tiles must lie within the stack.
    #[inline(always)]
    unsafe fn tiles<S: Dense, C: Accumulate, const R: usize, const V: usize>(
        &self,
        simd: S,
        plane: usize,
        row: usize,
        first: usize,
        count: usize,
    ) {
        let (input, weights) = (self.input.row(plane, row), self.weights.row(plane, 0));
        let (across, result) = (if self.weights_vary { S::LANES } else { 0 }, self.results[0]);
        for tile in 0..count {
            let vector = first + tile * V;
            let (column, weights) = (vector * S::LANES, weights.wrapping_add(vector * across));
            let last = (self.sizes[2] - column - (V - 1) * S::LANES).min(S::LANES);
            let locate = |operand: Planes, r, v| VectorRef {
                row: operand.row(plane, row + r),
                column: column + v * S::LANES,
                lanes: if v + 1 == V { last } else { S::LANES },
            };
            if let Some([input, result]) = self.streams {
                input.fetch(R * V / 4);
                result.fetch(R * V / 4);
            }
            let mut sums = [[simd.splat(C::START); V]; R];
            // SAFETY: the caller vouches for the tiles.
            unsafe {
                let input = input.wrapping_add(column);
                self.add::<S, C, R, V, 3>(simd, &mut sums, input, weights, across);
                self.add::<S, C, R, V, 2>(simd, &mut sums, input, weights, across);
                self.add::<S, C, R, V, 1>(simd, &mut sums, input, weights, across);
                if C::HAS_EPILOGUE {
                    self.bias_clamp.apply_around(
                        simd,
                        &mut sums,
                        [column, last],
                        self.terms,
                        #[inline(always)]
                        |term, r, v| locate(self.results[1 + term], r, v),
                    );
                }
                store(
                    simd,
                    &sums,
                    #[inline(always)]
                    |r, v| locate(result, r, v),
                );
            }
        }
    }

    /// Adds the runs of `TAPS` taps to a tile.
    ///
    /// # Safety
    /// `input` and `weights` must be where a tile of the stack starts in each.
    #[inline(always)]
    unsafe fn add<S: Dense, C: Accumulate, const R: usize, const V: usize, const TAPS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::F32s; V]; R],
        input: *const f32,
        weights: *const f32,
        across: usize,
    ) {
        for run in self.runs[TAPS - 1] {
            let input = input.wrapping_offset(run.input);
            for v in 0..V {
                let mut factors = [simd.splat(0.0); TAPS];
                // SAFETY: the caller vouches for the run's inputs and weights.
                unsafe {
                    if C::HAS_WEIGHTS {
                        for (tap, factor) in factors.iter_mut().enumerate() {
                            *factor =
                                simd.read(weights.wrapping_add(run.weights[tap] + v * across));
                        }
                    }
                    for line in 0..R + TAPS - 1 {
                        let x = simd.read(
                            input
                                .wrapping_offset(line as isize * self.input.row)
                                .wrapping_add(v * S::LANES),
                        );
                        for (tap, &factor) in factors.iter().enumerate() {
                            if let Some(sums) = sums.get_mut(line.wrapping_sub(tap)) {
                                sums[v] = simd.pin_order(C::accumulate(simd, sums[v], x, factor));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// A [`Combine`] as code.
trait Accumulate {
    const START: f32 = 0.0;
    const HAS_WEIGHTS: bool = false;
    const HAS_EPILOGUE: bool = false;

    fn accumulate<S: Dense>(simd: S, sum: S::F32s, x: S::F32s, weight: S::F32s) -> S::F32s;
}

struct Weighted<A>(std::marker::PhantomData<A>);

impl<A: MultiplyAdd> Accumulate for Weighted<A> {
    const HAS_WEIGHTS: bool = true;
    const HAS_EPILOGUE: bool = matches!(A::SUMS, tensorproof_ir::DType::F32);

    #[inline(always)]
    fn accumulate<S: Dense>(simd: S, sum: S::F32s, x: S::F32s, weight: S::F32s) -> S::F32s {
        A::multiply_add(simd, sum, x, weight)
    }
}

struct Sum;

impl Accumulate for Sum {
    #[inline(always)]
    fn accumulate<S: Dense>(_: S, sum: S::F32s, x: S::F32s, _: S::F32s) -> S::F32s {
        sum + x
    }
}

struct Max;

impl Accumulate for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn accumulate<S: Dense>(_: S, greatest: S::F32s, x: S::F32s, _: S::F32s) -> S::F32s {
        // Setting every bit makes a NaN, and `at_least` keeps one.
        let nans = S::U8s::from_bytes(x.is_nan().to_vector().to_bytes());
        (greatest.at_least(x).to_bytes() | nans).bitcast()
    }
}
