//! What an accelerator's sums lose beyond IEEE arithmetic.
//!
//! A tensor core multiplies exactly. It aligns a block of products and its accumulator to the
//! largest exponent among them, cuts each to `F` fraction bits, adds them, and truncates the sum.
//! No addend is larger than the mass `M`, and the largest loses nothing. So each product costs at
//! most `2^-F · M`, and each block one truncation of its result.

use tensorproof_ir::{DType, Op};

use super::math::Math;
use super::real::Terms;
use crate::codec::{Format, power_of_two};

/// The significant bits of a TF32 number.
pub(super) const TF32_PRECISION: i32 = 11;

/// Where a value came from, which says what hardware may sum it. A graph spells a float8 product
/// as casts and a wider product, so its type does not.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    /// The 16-bit float type, if any, that it or something before it had.
    narrow: Option<DType>,
    /// The float8 type of its factors.
    float8: Option<DType>,
    /// How many of its factors were float8.
    float8_factors: u8,
}

impl Origin {
    /// The origin of the terms that `op` makes of these operands.
    pub(crate) fn of_terms(op: Op, operands: impl Iterator<Item = Origin>) -> Origin {
        let multiplies = op == Op::Mul || is_product(op);
        operands.fold(Origin::default(), |a, b| Origin {
            // Of the two, `bf16` is the coarser and the later.
            narrow: a.narrow.max(b.narrow),
            float8: a.float8.or(b.float8),
            float8_factors: match multiplies {
                true => a.float8_factors.saturating_add(b.float8_factors),
                false => a.float8_factors.max(b.float8_factors),
            },
        })
    }

    /// The origin of what `op` makes of such terms.
    pub(crate) fn of_result(self, op: Op) -> Origin {
        match is_product(op) || op == Op::ReduceSum {
            true => Origin { narrow: self.narrow, ..Origin::default() },
            false => self,
        }
    }

    /// The origin once the value is held in `dtype`.
    pub(crate) fn held_in(self, dtype: DType) -> Origin {
        match dtype {
            DType::F16 | DType::BF16 => Origin { narrow: self.narrow.max(Some(dtype)), ..self },
            DType::F8E8M0 => self,
            _ if dtype.is_float8() => Origin { float8: Some(dtype), float8_factors: 1, ..self },
            _ => self,
        }
    }
}

/// What an accumulator's error depends on, besides the terms' mass.
#[derive(Clone, Copy)]
pub(super) struct Sum {
    /// The operands that are not zero.
    pub(super) live: usize,
    pub(super) length: usize,
    /// The greatest mass of an operand.
    pub(super) largest: f64,
    /// The magnitude of the ideal result.
    pub(super) size: f64,
    pub(super) is_dot_product: bool,
}

pub(crate) fn is_convolution(op: Op) -> bool {
    use Op::*;
    matches!(op, Conv | ConvTranspose | FusedConv | GeneralConv | MultiConv | DeformConv)
}

fn is_product(op: Op) -> bool {
    use Op::*;
    is_convolution(op)
        || matches!(op, MatMul | Gemm | Einsum | GroupedMatMul | FusedMatMul | FusedGemm)
        || op == ScaledMatMul
}

impl Math<'_> {
    fn runs_on_accelerator(&self) -> bool {
        !self.rules.concrete && self.working.precision <= Format::F32.precision
    }

    /// The terms of a product, of whose two factors so many have more bits than TF32.
    pub(super) fn cut_to_tf32(&self, terms: Terms, wide_factors: usize) -> Terms {
        if !self.rules.tf32 || self.dtype != DType::F32 || wide_factors == 0 {
            return terms;
        }
        let cut = |terms: Terms, _| terms.rounded_by(power_of_two(1 - TF32_PRECISION));
        (0..wide_factors).fold(Terms { quantum: Terms::INEXACT, ..terms }, cut)
    }

    /// The least magnitude by which a tensor core aligns a factor: a subnormal counts as the
    /// smallest normal number of its type.
    pub(super) fn least_aligned(&self) -> f64 {
        let Origin { narrow, float8, .. } = self.rules.origin;
        let has_cores = self.rules.profile.tensor_core_bits > 0 && self.runs_on_accelerator();
        let format = float8.or(narrow).filter(|_| has_cores).and_then(Format::of);
        format.map_or(0.0, |format| format.min_normal())
    }

    /// The terms of `sum`, whose roundings in IEEE arithmetic have been counted. `None` if a partial
    /// sum may overflow either way.
    pub(super) fn accumulated(&self, terms: Terms, sum: Sum) -> Option<Terms> {
        let is_plain = !self.rules.profile.has_accelerator_sums() || !self.runs_on_accelerator();
        if is_plain || sum.live == 0 {
            return Some(terms);
        }
        let accumulated = match self.sums_float8() {
            true => self.on_float8_cores(terms, sum),
            false => self.on_tensor_cores(terms, sum),
        };
        // Libraries split only their matrix products so, but a narrow accumulator serves any sum.
        match sum.is_dot_product || !self.rules.profile.wide_accumulator {
            true => self.in_narrow_parts(accumulated, terms.mass, sum.live),
            false => Some(accumulated),
        }
    }

    /// Whether this is a sum of float8 products that keeps fewer bits than others.
    pub(super) fn sums_float8(&self) -> bool {
        self.rules.profile.float8_sum_bits > 0 && self.rules.origin.float8_factors >= 2
    }

    /// The products in one block. It holds half as many of TF32, which `f32` operands may be.
    fn block(&self) -> usize {
        let is_narrow = self.rules.origin.narrow.or(self.rules.origin.float8).is_some();
        (self.rules.profile.tensor_core_block as usize / if is_narrow { 1 } else { 2 }).max(1)
    }

    fn on_tensor_cores(&self, mut terms: Terms, Sum { live, length, .. }: Sum) -> Terms {
        let (bits, whole) =
            (self.rules.profile.tensor_core_bits.min(64) as i32, Format::F32.precision - 1);
        if bits == 0 {
            return terms;
        }
        let truncation = power_of_two(-bits.min(whole));
        let blocks = live.min(length.div_ceil(self.block())) as f64;
        let error = live as f64 * power_of_two(-bits) + blocks * truncation;
        if bits < whole {
            terms.quantum = Terms::INEXACT;
        }
        // The same chip may also sum in IEEE arithmetic. Either way the last step may truncate.
        let counted = (live - 1) as f64 * self.unit;
        terms.rounded_by((error - counted).max(truncation))
    }

    /// With so few bits it pays to look closer. The first block aligns to its largest product, and
    /// no partial sum exceeds the terms of one sign. The mass shrinks to what those come to, while
    /// the slack stays whole for the sake of a bias that the accumulator may start from.
    fn on_float8_cores(&self, terms: Terms, Sum { live, length, largest, size, .. }: Sum) -> Terms {
        let cut = power_of_two(-(self.rules.profile.float8_sum_bits.min(23) as i32));
        let partial = terms.mass.midpoint(size).max(largest);
        let later = (live - 1).min(length.saturating_sub(self.block()));
        let blocks = live.min(length.div_ceil(self.block()));
        let error = cut * ((live - later) as f64 * largest + (later + blocks) as f64 * partial);
        let slack = cut * (live + blocks) as f64;
        let mass = (error / slack).max(size).max(f64::MIN_POSITIVE);
        let earlier = (f64::from(terms.slack) + self.unit) * (terms.mass / mass).max(1.0);
        Terms { mass, slack: 0.0, quantum: Terms::INEXACT, ..terms }.rounded_by(earlier + slack)
    }

    fn in_narrow_parts(&self, terms: Terms, mass: f64, live: usize) -> Option<Terms> {
        let roundings = (self.rules.profile.narrow_partial_sums as usize).min(live - 1);
        let format = self.rules.origin.narrow.and_then(Format::of);
        let Some(format) = format.filter(|it| roundings > 0 && !terms.are_exact_in(it, false))
        else {
            return Some(terms);
        };
        // Each term may be a part of its own, and underflow, but none loses more than itself.
        let underflow = (live as f64 * format.min_normal()).min(mass / format.unit());
        let overflows = terms.positive && terms.negative && mass.max(terms.mass) > format.max;
        let mass = mass.max(terms.mass).max(underflow).max(format.min_normal());
        let terms = Terms { quantum: Terms::INEXACT, mass, ..terms };
        (!overflows).then(|| terms.rounded_by(roundings as f64 * format.unit()))
    }
}
