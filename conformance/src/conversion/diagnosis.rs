//! The kind of damage that a region does.

use itertools::Itertools;
use tensorproof_ir::{Attribute, DType, Node, Op, Tensor};
use tensorproof_reference::codec::Format;

use super::noise::{self, Elements, Snr};
use super::region::{Change, Pairing, Region};
use super::report::Damage;
use super::{SOUND, ops};
use crate::case::axes::is_dequantize;
use crate::case::has_non_finite_value;

/// The kind, and what shows it.
pub(super) type Diagnosis = (Damage, String);

/// Rounding to zero loses the signal and no more, so a quantiser cannot do worse than this.
const WORSE_THAN_ZERO: Snr = Snr(-1.0);

/// By how many decibels an error must exceed what rounding explains, to be another function.
const BEYOND_ROUNDING: f64 = 16.0;

/// Errors within this many decibels of each other are of one size.
const AS_LARGE: f64 = 3.0;

/// Methods such as GPTQ move weights off their nearest step, but keep the result above this.
const UNLIKE: Snr = Snr(10.0);

/// An effect this many decibels worse than its error comes from small elements, as by dividing.
const AMPLIFIED: f64 = 20.0;

impl<'a> Pairing<'a> {
    /// Whether a region's error is that of its operands, which its types cannot hold: BEFORE's
    /// nodes make as large a one from them.
    pub(super) fn inherits(&self, region: &Region<'a>) -> bool {
        let (Change::Narrowed(dtype), own) = (region.change, self.own_snr(region)) else {
            return false;
        };
        let control = || {
            let changed = self.run_originals(region, |name| self.matching.values.get(name))?;
            let moved = region.results.iter().filter_map(|it| changed.get_key_value(it.1));
            Some(Snr::worst(
                moved.map(|(name, value)| noise::snr(&self.before.values[name], value)),
            ))
        };
        let is_as_large = |it: Snr| it < Snr::clean(dtype) && it <= own.max(Snr::ZERO) + AS_LARGE;
        own < Snr::clean(dtype) && control().is_some_and(is_as_large)
    }

    /// The kind of damage by which a region has this `effect`.
    pub(super) fn diagnose(&self, region: &Region<'a>, effect: Snr) -> Diagnosis {
        let own = self.own_elements(region).min_by_key(Elements::snr);
        match (region.change, own) {
            (Change::Narrowed(dtype), Some(own)) => {
                self.diagnose_narrowed(region, dtype, &own, effect)
            }
            (Change::Quantised, Some(own)) => self.diagnose_quantised(region, &own),
            _ => self.different(region),
        }
    }

    fn diagnose_narrowed(
        &self,
        region: &Region<'a>,
        dtype: DType,
        own: &Elements,
        effect: Snr,
    ) -> Diagnosis {
        let format = Format::of(dtype).expect("only floats are narrowed");
        let out_of_range = |elements: &Elements| {
            // Tiny elements and masks are often lost, and are to blame only if that shows.
            let is_telling =
                elements.snr() < Snr::clean(dtype) || effect + AMPLIFIED < elements.snr();
            overflow(elements, dtype, &format, effect == Snr::LOST)
                .or_else(|| underflow(elements, dtype, &format).filter(|_| is_telling))
        };
        let is_rounded = |old: &Tensor, new: &Tensor| {
            let is_tiny = |it: Elements| {
                it.expected.iter().chain(&it.actual).all(|x| x.abs() < format.min_normal())
            };
            let rounded = noise::convert_saturating(old, new.ty());
            let snr =
                noise::snr(&rounded, new).max(noise::snr(&noise::convert(old, new.ty()), new));
            snr + BEYOND_ROUNDING >= Snr::clean(dtype)
                || Elements::of(old, new).is_some_and(is_tiny)
        };
        let constants = self.constants(region);
        let in_constant = constants.iter().filter(|it| noise::snr(it.1, it.2) < SOUND).find_map(
            |(name, old, new)| {
                let (damage, detail) =
                    out_of_range(&Elements::of(old, new).filter(|_| is_rounded(old, new))?)?;
                Some((damage, format!("in the constant {name}, {detail}")))
            },
        );
        if self.own(region).all(|(name, own)| is_rounded(&self.before.values[name], own)) {
            let rounding =
                || (Damage::Coarse, format!("{dtype} keeps only {} bits", format.precision));
            return in_constant.or_else(|| out_of_range(own)).unwrap_or_else(rounding);
        }
        let inner = region.steps.iter().flat_map(|&position| self.after.steps[position].results());
        let mut inner =
            inner.map(|name| self.matching.own.get(name).unwrap_or(&self.matching.values[name]));
        match in_constant {
            Some(diagnosis) => diagnosis,
            None if constants.iter().all(|it| is_rounded(it.1, it.2))
                && inner.any(has_non_finite_value) =>
            {
                (Damage::Overflow, format!("a value on the way passes the range of {dtype}"))
            }
            None => self.different(region),
        }
    }

    fn diagnose_quantised(&self, region: &Region<'a>, own: &Elements) -> Diagnosis {
        let last = self.after.node(region.steps[region.steps.len() - 1]);
        let step = self.step_size(last);
        let decoded = self.constants(region).into_iter().filter_map(|(name, old, new)| {
            let step = self.step_size(self.after.node(self.after.maker(name)?))?;
            Some((name, Elements::of(old, new)?, step))
        });
        let worst = decoded.min_by_key(|it| it.1.snr());
        match (step, worst) {
            (Some(step), _)
                if region.steps.iter().all(|&at| ops::is_wrapper(self.after.node(at).op)) =>
            {
                on_grid(own, step).unwrap_or_else(|| self.different(region))
            }
            (_, Some((name, weights, step))) => match on_grid(&weights, step) {
                Some((damage, detail)) => (damage, format!("in the constant {name}, {detail}")),
                None if own.snr() < UNLIKE => self.different(region),
                None => (Damage::Coarse, self.quantised_operands(region)),
            },
            _ => match step.and_then(|step| on_grid(own, step)) {
                Some(diagnosis) => diagnosis,
                None if own.snr() < WORSE_THAN_ZERO => self.different(region),
                None => (Damage::Coarse, self.quantised_operands(region)),
            },
        }
    }

    fn quantised_operands(&self, region: &Region) -> String {
        let mut nodes = region.steps.iter().map(|&position| self.after.node(position));
        let describe = |node: &Node| match (node.op, node.int("block_size")) {
            (Op::DynamicQuantizeLinear, _) => {
                let value = |name: &String| self.matching.values.get(name).map(noise::numbers);
                let largest =
                    value(node.inputs.first()?)?.into_iter().map(f64::abs).reduce(f64::max)?;
                let [step, largest] = [*value(node.outputs.get(1)?)?.first()?, largest].map(figure);
                Some(format!(
                    "its weights are quantised, and its input has a step of {step} for values up to {largest}"
                ))
            }
            (Op::MatMulNBits | Op::GatherBlockQuantized, Some(size)) => {
                let bits = node.int("bits").unwrap_or(4);
                Some(format!("its weights have {bits} bits, with one scale for every {size}"))
            }
            _ => None,
        };
        nodes.find_map(describe).unwrap_or("its operands are quantised".into())
    }

    /// The largest scale of a node that decodes integers.
    fn step_size(&self, node: &Node) -> Option<f64> {
        let operand = |position: usize| self.matching.values.get(node.inputs.get(position)?);
        let (codes, scales) = operand(0).zip(operand(1)).filter(|_| is_dequantize(node.op))?;
        // The steps of a float8 are widest at the end of its range.
        let unit = Format::of(codes.dtype()).map_or(1.0, |format| format.ulp(format.max));
        noise::numbers(scales).into_iter().map(|scale| scale.abs() * unit).reduce(f64::max)
    }

    /// The name of each float constant of a region, with its value in BEFORE and in AFTER.
    pub(super) fn constants(&self, region: &Region) -> Vec<(&'a str, &'a Tensor, &Tensor)> {
        let names: Vec<(&str, &str)> = match self.twins(region) {
            Some(twins) => {
                let pairs =
                    twins.into_iter().flat_map(|(new, old)| new.inputs.iter().zip(&old.inputs));
                pairs.map(|(new, old)| (new.as_str(), old.as_str())).collect()
            }
            None => {
                let old = self.before.leaves(&region.originals);
                let new = self.after.leaves(&region.steps).into_iter();
                new.filter(|name| old.contains(name)).map(|name| (name, name)).collect()
            }
        };
        let are_constant =
            |(new, old): &(&str, &str)| !self.after.is_live(new) && !self.before.is_live(old);
        let values = names.into_iter().filter(are_constant).filter_map(|(new, old)| {
            Some((new, self.before.values.get(old)?, self.matching.values.get(new)?))
        });
        values.filter(|(_, old, new)| old.dtype().is_float() && new.dtype().is_float()).collect()
    }

    /// The epsilon of a fused node, if the nodes that it replaces have no such number.
    fn changed_epsilon(&self, region: &Region<'a>) -> Option<String> {
        let epsilon = self.principal(region).float("epsilon")?;
        let steps = region.originals.iter().map(|&position| &self.before.steps[position]);
        let mut numbers = steps.flat_map(|step| {
            let scalars = step.model.graph.constants.values().filter(|it| it.count() == 1);
            let scalars = scalars.flat_map(noise::numbers).map(|x| x as f32);
            scalars.chain(step.node().float("epsilon"))
        });
        (!numbers.contains(&epsilon))
            .then(|| format!("its epsilon is {epsilon:?}, which BEFORE's is not"))
    }

    /// Says what differs, as far as the two sides can be laid beside each other.
    fn different(&self, region: &Region<'a>) -> Diagnosis {
        let twins = self.twins(region);
        let attributes = twins.iter().flatten().find_map(|(new, old)| changed_attribute(new, old));
        let snr = |(_, old, new): &(&str, &Tensor, &Tensor)| {
            noise::snr(&noise::convert_saturating(old, new.ty()), new)
        };
        let constants = self.constants(region).into_iter().map(|it| (snr(&it), it));
        let constant = constants.filter(|it| it.0 < Snr::EXACT).min_by_key(|it| it.0);
        let constant = constant.map(|(_, (name, old, new))| changed_constant(name, old, new));
        let attributes = attributes.or_else(|| self.changed_epsilon(region));
        let mut originals = region.originals.iter().map(|&position| self.before.node(position));
        let replaced = match (originals.next(), originals.next_back()) {
            (Some(first), Some(last)) => {
                let (count, first, last) = (region.originals.len(), first.label(), last.label());
                format!("it does not compute what BEFORE's {count} nodes from {first} to {last} do")
            }
            (Some(only), None) => format!(
                "it does not compute what BEFORE's {} {} does",
                only.op_name(),
                only.label()
            ),
            _ => "it changes a value that BEFORE passes on".into(),
        };
        (Damage::DifferentFunction, attributes.or(constant).unwrap_or(replaced))
    }
}

fn changed_attribute(new: &Node, old: &Node) -> Option<String> {
    let names = new.attributes.keys().chain(old.attributes.keys());
    let name =
        names.into_iter().find(|&name| new.attributes.get(name) != old.attributes.get(name))?;
    let [new, old] = [new, old].map(|node| match node.attributes.get(name) {
        None => Some("the default".into()),
        Some(Attribute::Int(value)) => Some(value.to_string()),
        Some(Attribute::Float(value)) => Some(format!("{value:?}")),
        Some(Attribute::Ints(values)) => Some(format!("{values:?}")),
        Some(Attribute::String(value)) => Some(format!("{value:?}")),
        Some(_) => None,
    });
    Some(new.zip(old).map_or(format!("its {name} differs"), |(new, old)| {
        format!("its {name} is {new}, and was {old}")
    }))
}

fn changed_constant(name: &str, old: &Tensor, new: &Tensor) -> String {
    let (Some(elements), shape) = (Elements::of(old, new), old.shape()) else {
        return format!("the constant {name} is {}, and was {}", new.ty(), old.ty());
    };
    let is_transposed = |&[rows, columns]: &[usize; 2]| {
        let tolerance = elements.largest() / 64.0;
        let is_mirrored = |(i, j): (usize, usize)| {
            (elements.expected[i * columns + j] - elements.actual[j * rows + i]).abs() <= tolerance
        };
        elements.differ_by(1.0 / 8.0) && (0..rows).cartesian_product(0..columns).all(is_mirrored)
    };
    match (&elements.expected[..], &elements.actual[..]) {
        ([old], [new]) => {
            format!("the constant {name} is {:?}, and was {:?}", *new as f32, *old as f32)
        }
        _ if shape.try_into().is_ok_and(is_transposed) => {
            format!("the constant {name} is transposed")
        }
        _ => {
            let changed = elements.pairs().filter(|(x, y)| x != y).count();
            format!("the constant {name} differs in {changed} of {} elements", old.count())
        }
    }
}

/// A masked score that overflows counts only if the outputs are `lost`, as when all of a row's do.
fn overflow(
    elements: &Elements,
    dtype: DType,
    format: &Format,
    is_lost: bool,
) -> Option<Diagnosis> {
    let (pairs, has_mask) = (elements.expected.iter().zip(&elements.actual), elements.has_mask());
    let overflows = |&(&x, &y): &(&f64, &f64)| {
        let is_harmless = has_mask && x < 0.0 && (y.is_finite() || !is_lost);
        x.is_finite() && x.abs() > format.max && !is_harmless
    };
    let sizes = pairs.filter(overflows).map(|(x, _)| x.abs()).collect_vec();
    let largest = sizes.iter().copied().reduce(f64::max)?;
    let (count, all, max) = (sizes.len(), elements.expected.len(), figure(format.max));
    let detail = format!("{count} of {all} values pass {dtype}'s {max}, up to {}", figure(largest));
    Some((Damage::Overflow, detail))
}

fn underflow(elements: &Elements, dtype: DType, format: &Format) -> Option<Diagnosis> {
    // A subnormal that is within a hundredth has kept seven bits.
    let is_lost =
        |(x, y): &(f64, f64)| x.abs() < format.min_normal() && (x - y).abs() > x.abs() / 100.0;
    let sizes = elements.pairs().filter(is_lost).map(|(x, _)| x.abs()).collect_vec();
    let largest = sizes.iter().copied().reduce(f64::max)?;
    let (count, all) = (sizes.len(), elements.expected.len());
    let detail = format!(
        "{count} of {all} values are too small for {dtype}, at {} or less",
        figure(largest)
    );
    Some((Damage::Underflow, detail))
}

/// What became of elements that were rounded to multiples of `step` and clamped, if that is all.
fn on_grid(elements: &Elements, step: f64) -> Option<Diagnosis> {
    let (low, high) = elements.actual.iter().copied().minmax().into_option()?;
    let [mut rounded, mut clipped, mut other] = [0.0; 3];
    for (x, y) in elements.pairs() {
        let energy = match (x - y).abs() {
            error if error <= step => &mut rounded,
            _ if y == high && x > y || y == low && x < y => &mut clipped,
            _ => &mut other,
        };
        *energy += (x - y) * (x - y);
    }
    if clipped > rounded && clipped > other {
        let (least, most) = elements.expected.iter().copied().minmax().into_option()?;
        let [least, most, low, high] = [least, most, low, high].map(figure);
        return Some((
            Damage::Clipping,
            format!("values from {least} to {most} are cut to {low} to {high}"),
        ));
    }
    let mask = if elements.has_mask() { ", as it also holds masked scores" } else { "" };
    let (step, largest) = (figure(step), figure(elements.largest()));
    (other <= rounded)
        .then(|| (Damage::Coarse, format!("a step of {step} for values up to {largest}{mask}")))
}

/// `x` to three digits, or in full if it is a short whole number.
fn figure(x: f64) -> String {
    match x.abs() {
        0.0 => "0".into(),
        100.0..100_000.0 => format!("{x:.0}"),
        size @ 0.001..100.0 => format!("{x:.*}", (2.0 - size.log10().floor()) as usize),
        _ => format!("{x:.2e}"),
    }
}
