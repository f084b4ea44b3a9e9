//! Setting tiles of a kernel's result against what its reference allows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use tensorproof_ir::{Result, Tensor, unsupported};
use tensorproof_reference::codec::{self, Format};
use tensorproof_reference::{Allowed, Profile};

use super::leeway::Grant;
use super::plan::Plan;
use super::reference::{Reference, strides};
use super::selection::Selection;
use crate::case::region::Region;
use crate::threads::{catch_panic, cores, in_parallel};

/// One output of one call of a kernel.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) inputs: &'a [Tensor],
    pub(super) output: usize,
    pub(super) actual: &'a Tensor,
    /// A fast result for the same inputs, in any type.
    pub(super) estimate: Option<&'a Tensor>,
    /// Whether the inputs hold NaN. One that the reference makes up is not demanded.
    pub(super) is_given_nan: bool,
}

/// What some tiles showed.
#[derive(Default)]
pub(super) struct Findings {
    /// The position and the set of each wrong element.
    pub(super) wrong: Vec<(usize, Allowed)>,
    /// An element whose estimate is itself not allowed.
    pub(super) disputed: Option<(usize, Allowed)>,
    /// How wide each element's range is.
    widths: Vec<f32>,
    /// The largest magnitude that an element is sure to have.
    scale: f64,
}

impl Findings {
    pub(super) fn judged(&self) -> usize {
        self.widths.len()
    }

    /// The elements whose range spans at most half of the largest sure magnitude.
    pub(super) fn pinned(&self) -> usize {
        self.widths.iter().filter(|&&width| f64::from(width) <= self.scale / 2.0).count()
    }

    /// Whether most elements were pinned down.
    pub(super) fn is_tight(&self) -> bool {
        2 * self.pinned() >= self.judged()
    }

    pub(super) fn is_all_zero(&self) -> bool {
        self.scale == 0.0
    }

    pub(super) fn add(&mut self, other: Findings) {
        self.wrong.extend(other.wrong);
        self.disputed = self.disputed.or(other.disputed);
        self.widths.extend(other.widths);
        self.scale = self.scale.max(other.scale);
    }
}

/// A reference, and what a kernel for it is allowed.
pub(super) struct Judge {
    pub(super) reference: Reference,
    pub(super) grant: Grant,
    profile: Profile,
}

impl Judge {
    pub(super) fn new(reference: &Reference, grant: Grant, profile: &Profile) -> Judge {
        let mut profile = *profile;
        if !profile.wide_accumulator {
            // A captured function is spelt in `f32`, so its types do not say what may be narrow.
            profile.narrow_partial_sums = u32::MAX;
        }
        Judge { reference: reference.granting(grant, &profile), grant, profile }
    }

    pub(super) fn tiles(&self, claim: Claim, regions: &[Region]) -> Result<Findings> {
        let next = AtomicUsize::new(0);
        let work = |_| {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let jobs = taken.map_while(|job| Some((job, regions.get(job)?)));
            jobs.map(|(job, region)| (job, self.guarded_tile(claim, region))).collect_vec()
        };
        let parts = in_parallel(0..cores().min(regions.len()).min(8), work).flatten();
        let mut findings = Findings::default();
        for (_, part) in parts.sorted_by_key(|it| it.0) {
            findings.add(part?);
        }
        Ok(findings)
    }

    fn guarded_tile(&self, claim: Claim, region: &Region) -> Result<Findings> {
        catch_panic(|| self.tile(claim, region))
            .unwrap_or_else(|report| Err(unsupported!("the oracle has a defect: {report}").into()))
    }

    fn tile(&self, claim: Claim, region: &Region) -> Result<Findings> {
        let plan = Plan::new(&self.reference, claim.output, region, f64::INFINITY);
        let allowed = plan.expect("it has no limit").allowed(claim.inputs, &self.profile)?;
        let dtype = claim.actual.dtype();
        let max = Format::of(dtype).map_or(f64::MAX, |format| format.max);
        let value = |bits| codec::decode(dtype, bits).clamp(-max, max);
        let positions = Selection::of(region).positions(0, &strides(claim.actual.shape()));
        let mut findings = Findings::default();
        for (position, &set) in positions.into_iter().zip(allowed.elements()) {
            let estimate = claim.estimate.map(|it| match it.dtype().is_float() {
                true => codec::encode(dtype, codec::decode(it.dtype(), it.bits_at(position))),
                false => it.bits_at(position),
            });
            // A mask or a bias may have broken the tie, and then the terms do not cancel.
            let is_untied = self.grant == Grant::Tied && estimate.is_none_or(|it| value(it) != 0.0);
            if !is_untied && estimate.is_some_and(|bits| !set.contains(dtype, bits)) {
                findings.disputed.get_or_insert((position, set));
            }
            let is_nan = |bits| value(bits).is_nan();
            let is_undefined = !claim.is_given_nan
                && (estimate.is_some_and(is_nan)
                    || matches!(set, Allowed::Exactly(it) if is_nan(it)));
            let set = if is_undefined || is_untied { Allowed::Anything } else { set };
            if !set.contains(dtype, claim.actual.bits_at(position)) {
                findings.wrong.push((position, set));
            }
            let (low, high) = match set {
                Allowed::Exactly(only) | Allowed::Either(only, _) => (only, only),
                Allowed::Between { low, high, .. } => (low, high),
                Allowed::Anything => {
                    findings.widths.push(f32::INFINITY);
                    continue;
                }
            };
            findings.widths.push(if low == high { 0.0 } else { (value(high) - value(low)) as f32 });
            // An infinity, or the lowest number in its place, says nothing of the others' size.
            let sure = value(low).max(-value(high));
            findings.scale = findings.scale.max(if sure < max { sure } else { 0.0 });
        }
        Ok(findings)
    }
}
