//! Saying what is wrong with a result: where, by how much, and what would excuse it.

use std::fmt::{self, Display};

use itertools::Itertools;
use tensorproof_ir::Tensor;
use tensorproof_reference::{Profile, codec};

use super::judge::{Claim, Findings, Judge};
use super::reference::Reference;
use super::tiles::{Grid, index_of, suspects};
use crate::case::region::Region;

/// What may be spent on finding where a fault lies, in nanoseconds.
const SURVEY: f64 = 6e8;

/// Proof that a kernel is wrong.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The kind of input that shows it, such as "the example".
    pub probe: String,
    /// What is wrong, with an expected and an actual value, the place and the liberty.
    pub message: String,
    /// Where the wrong elements lie, if they keep to a part of the output.
    pub place: Option<String>,
    /// A change to the profile, as `NAME` or `NAME=VALUE`, under which the judged part is allowed.
    pub liberty: Option<&'static str>,
    /// The inputs that show it.
    pub inputs: Vec<Tensor>,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "wrong result on {}:\n{}", self.probe, self.message)
    }
}

impl Fault {
    /// A fault that lies in no element.
    pub(super) fn new(probe: &str, message: String, inputs: &[Tensor]) -> Fault {
        Fault { probe: probe.into(), message, place: None, liberty: None, inputs: inputs.into() }
    }
}

/// The liberties that may explain a result, the mildest first, and the bits of an input that each needs.
const LIBERTIES: [(&str, Option<usize>); 9] = [
    ("flush_subnormals", None),
    ("v100", Some(16)),
    ("rounds_bf16=false", None),
    ("one_pass_variance", None),
    ("tf32", Some(32)),
    ("h100", Some(8)),
    ("narrow_partial_sums=1", None),
    ("wide_accumulator=false", None),
    ("fast_convolution", None),
];

/// Describes the wrong elements that `judge` found.
pub(super) struct Diagnosis<'a> {
    pub(super) reference: &'a Reference,
    pub(super) profile: &'a Profile,
    pub(super) judge: &'a Judge,
    pub(super) grid: &'a Grid,
    pub(super) claim: Claim<'a>,
    /// Other results of the same kernel, with tight bounds. A liberty must allow them too, or it
    /// would only be hiding the fault in a wide bound.
    pub(super) others: &'a [Claim<'a>],
}

impl Diagnosis<'_> {
    pub(super) fn fault(&self, probe: &str, findings: &Findings) -> Fault {
        let Claim { actual, estimate, output, inputs, .. } = self.claim;
        let dtype = actual.dtype();
        let value = |tensor: &Tensor, at| codec::decode(tensor.dtype(), tensor.bits_at(at));
        let error = |at| estimate.map_or(0.0, |it| (value(actual, at) - value(it, at)).abs());
        let gravest = findings.wrong.iter().max_by(|a, b| error(a.0).total_cmp(&error(b.0)));
        let &(position, set) = gravest.expect("there is a wrong element");
        let name = match self.reference.outputs.len() {
            1 => "result".into(),
            _ => format!("result {output}"),
        };
        let mut message = format!(
            "{name}[{}] is {}, but must be {}; {} of the {} elements judged are wrong",
            index_of(position, actual.shape()).iter().join(", "),
            codec::describe(dtype, actual.bits_at(position)),
            set.describe(dtype),
            grouped(findings.wrong.len()),
            grouped(findings.judged()),
        );
        let (place, liberty) = (self.place(position), self.liberty(position));
        if let Some(place) = &place {
            message += &format!("\nThe wrong elements lie in {place}.");
        }
        message += &match liberty {
            Some(liberty) => format!("\nThe profile '{liberty}' would allow this result."),
            None => "\nNo named liberty explains it.".into(),
        };
        Fault { place, liberty, ..Fault::new(probe, message, inputs) }
    }

    fn liberty(&self, position: usize) -> Option<&'static str> {
        let Claim { actual, inputs, .. } = self.claim;
        let element = |at| index_of(at, actual.shape()).into_iter().map(|at| at..at + 1).collect();
        // Single elements are cheap to try, and rule out most.
        let mut trials: Vec<(Claim, Vec<Region>)> = vec![(self.claim, vec![element(position)])];
        for &other in self.others {
            let suspects = other.estimate.map(|it| suspects(other.actual, it)).unwrap_or_default();
            trials.push((other, suspects.into_iter().unique().map(element).collect()));
        }
        let tile = [self.grid.around(position)];
        let changed = |(liberty, bits): (&'static str, Option<usize>)| {
            let has =
                |bits| inputs.iter().any(|it| it.dtype().is_float() && it.dtype().bits() == bits);
            let profile = super::amended(*self.profile, liberty).ok()?;
            (profile != *self.profile && bits.is_none_or(has)).then_some((liberty, profile))
        };
        let allows = |(_, profile): &(&str, Profile)| {
            let judge = Judge::new(self.reference, self.judge.grant, profile);
            let passes = |claim, regions: &[Region]| {
                judge.tiles(claim, regions).ok().filter(|findings| findings.wrong.is_empty())
            };
            // A bound that allows anything explains nothing, unless to cancel is the liberty itself.
            trials.iter().all(|(claim, regions)| passes(*claim, regions).is_some())
                && passes(self.claim, &tile)
                    .is_some_and(|it| it.is_tight() || profile.one_pass_variance)
        };
        LIBERTIES.into_iter().filter_map(changed).find(allows).map(|it| it.0)
    }

    /// Judges the whole output if that is cheap, and otherwise lines of tiles through a wrong element.
    fn place(&self, position: usize) -> Option<String> {
        let (grid, shape) = (self.grid, self.claim.actual.shape());
        let wrong_in = |regions: Vec<_>, budget: f64| {
            (regions.len() as f64 * grid.cost <= budget || regions.len() == 1).then_some(())?;
            Some(self.judge.tiles(self.claim, &regions).ok()?.wrong)
        };
        let is_cheap = grid.len() as f64 * grid.cost <= SURVEY || grid.len() == 1;
        let everywhere = is_cheap.then(|| wrong_in(grid.all(), SURVEY)).flatten();
        let along = |axis: usize| {
            let wrong = match &everywhere {
                Some(wrong) => wrong,
                None => &wrong_in(grid.line(position, axis), SURVEY)?,
            };
            let indices = wrong.iter().map(|it| index_of(it.0, shape)[axis]);
            // The first wrong element was sought out, so its own tile is no fair sample.
            let span =
                indices.clone().minmax().into_option().map_or(0, |(first, last)| last - first + 1);
            if everywhere.is_none() && span <= grid.tile_size(axis) && 8 * span > shape[axis] {
                return None;
            }
            let unit = match shape.len() - axis {
                1 if shape.len() == 1 => "elements".into(),
                1 => "columns".into(),
                2 => "rows".into(),
                _ => format!("indices of axis {axis}"),
            };
            describe(&indices.sorted().dedup().collect_vec(), wrong.len(), shape[axis], &unit)
        };
        let parts =
            (0..shape.len()).filter(|&axis| shape[axis] > 1).filter_map(along).join(" and ");
        let caveat = if everywhere.is_some() { "" } else { ", as far as they were judged" };
        (!parts.is_empty()).then(|| parts + caveat)
    }
}

/// The ascending `indices` of `count` elements in words, if they keep to a part of an axis of `size`.
fn describe(indices: &[usize], count: usize, size: usize, unit: &str) -> Option<String> {
    let (&first, &last) = indices.first().zip(indices.last())?;
    let (span, all) = (last - first + 1, grouped(size));
    let period = indices.iter().fold(0, |period, index| num_integer::gcd(period, index - first));
    Some(match () {
        _ if period > 1 && indices.len() >= 8 => {
            format!("one in every {period} of {all} {unit}, from number {first} on")
        }
        _ if 4 * span > 3 * size || 2 * span > size && 2 * indices.len() < span => return None,
        // A few scattered elements lie close together by chance.
        _ if (span as f64 / size as f64).powf(count as f64 - 1.0) > 1e-4 => return None,
        _ if last + 1 == size => format!("the last {} of {all} {unit}", grouped(span)),
        _ if first == 0 => format!("the first {} of {all} {unit}", grouped(span)),
        _ if span == 1 => format!("number {first} of {all} {unit}"),
        _ => format!("numbers {first} to {last} of {all} {unit}"),
    })
}

/// A count with commas between its thousands.
pub(super) fn grouped(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
