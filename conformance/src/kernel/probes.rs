//! The inputs that a kernel is tried on, those most likely to show a fault first.
//!
//! Some make the bounds tight, as [`crate::probe`] explains: few live terms, whole numbers, terms of
//! one sign. The others break careless code. Only one is aimed at an op, so they serve any
//! reference.

use itertools::Itertools;

use super::fill::{End, Fill};
use super::inputs::{Input, MASKED, Role};

pub(super) struct Probe {
    /// What it is, to follow "on".
    pub(super) name: String,
    pub(super) fills: Vec<Fill>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plain,
    /// Its bounds stay tight under any liberty.
    Sharp,
    /// It hides whole rows, which means something only if the reference gives them zeros or NaN.
    HiddenRows,
    /// It has infinities where the example has none, so a wrong result is only remarked on.
    Advisory,
    /// Its probabilities are equal or vanish, and its exact results are zero.
    Tied,
}

const USUAL: Fill = Fill::Normal(0.0, 1.0);
const POSITIVE: Fill = Fill::Level(1.0);

/// The live terms of a sum that is to be bounded by a few roundings.
const FEW: usize = 4;

/// The most runs of one sweep. Outliers and whole numbers reach the positions that it leaves.
const SWEEP_RUNS: usize = 8;

struct List<'a> {
    inputs: &'a [Input],
    names: &'a [String],
    /// The free inputs that are summed over, the smallest first, or all free ones if none is.
    main: Vec<usize>,
    probes: Vec<Probe>,
}

pub(super) fn all(inputs: &[Input], names: &[String], attends: bool) -> Vec<Probe> {
    let free = (0..inputs.len()).filter(|&at| inputs[at].role == Role::Free).collect_vec();
    let main = free.iter().copied().filter(|&at| !inputs[at].summed.is_empty()).collect_vec();
    let mut main = if main.is_empty() { free } else { main };
    main.sort_by_key(|&at| inputs[at].example.count());
    let mut list = List { inputs, names, main, probes: Vec::new() };
    list.everywhere("the example", Fill::Example);
    list.everywhere("random data", USUAL);
    list.everywhere("positive data", POSITIVE);
    list.likeliest();
    if attends {
        list.split_attention();
    }
    list.masks();
    list.everywhere("the example, run again", Fill::Example);
    list.likely();
    list.the_rest();
    let is_same = |a: &Probe, b: &Probe| a.fills == b.fills && !a.fills.contains(&Fill::Example);
    let mut distinct: Vec<Probe> = Vec::new();
    for probe in list.probes {
        if !distinct.iter().any(|earlier| is_same(earlier, &probe)) {
            distinct.push(probe);
        }
    }
    distinct
}

impl List<'_> {
    fn add(&mut self, name: String, fill: impl Fn(usize) -> Fill, kind: Kind) {
        self.probes.push(Probe { name, fills: (0..self.inputs.len()).map(fill).collect(), kind });
    }

    fn everywhere(&mut self, name: &str, fill: Fill) {
        self.add(name.into(), |_| fill, Kind::Plain);
    }

    fn alone(&mut self, at: usize, what: &str, (fill, others): (Fill, Fill), kind: Kind) {
        let name = format!("{what} in {}", self.names[at]);
        let is_sharp = matches!(fill, Fill::Cancelling(_) | Fill::Only(..) | Fill::Sparse { .. });
        let kind = if is_sharp { Kind::Sharp } else { kind };
        self.add(name, |other| if other == at { fill } else { others }, kind);
    }

    /// The axes of an input along which patterns run.
    fn axes(&self, at: usize) -> Vec<usize> {
        let Input { summed, example, .. } = &self.inputs[at];
        let last = example.shape().len().checked_sub(1);
        if summed.is_empty() {
            last.into_iter().collect()
        } else {
            summed.iter().copied().take(2).collect()
        }
    }

    /// A probe for each main input, along its first axis or its `second`.
    fn each_along(&mut self, second: bool, what: &str, fill: impl Fn(usize) -> Fill, others: Fill) {
        for at in self.main.clone() {
            if let Some(&axis) = self.axes(at).get(usize::from(second)) {
                self.alone(at, what, (fill(axis), others), Kind::Plain);
            }
        }
    }

    fn each(&mut self, what: &str, fill: impl Fn(usize) -> Fill, others: Fill) {
        self.each_along(false, what, fill, others);
    }

    /// One probe for all the main inputs at once.
    fn together(&mut self, what: &str, fill: impl Fn(usize) -> Fill) {
        /// To fill weights of this size takes longer than all the rest of a probe.
        const HUGE: usize = 1 << 23;
        let takes_part = |at: usize| {
            self.main.contains(&at)
                && (self.main[0] == at || self.inputs[at].example.count() < HUGE)
        };
        let of = |at| self.axes(at).first().filter(|_| takes_part(at)).map(|&it| fill(it));
        let fills = (0..self.inputs.len()).map(|at| of(at).unwrap_or(USUAL)).collect_vec();
        self.add(what.into(), |at| fills[at], Kind::Plain);
    }

    fn of_role(&self, is: impl Fn(Role) -> bool) -> Vec<usize> {
        self.inputs.iter().positions(|input| is(input.role)).collect()
    }

    fn scaled(power: i32) -> (String, Fill) {
        let what = if power > 0 { "large" } else { "tiny" };
        (format!("{what} values (times 2^{power})"), Fill::Normal(0.0, f64::from(power).exp2()))
    }

    fn each_scaled(&mut self, power: i32) {
        let (what, fill) = Self::scaled(power);
        self.each(&what, |_| fill, USUAL);
    }

    fn all_scaled(&mut self, power: i32) {
        let (what, fill) = Self::scaled(power);
        self.together(&what, |_| fill);
    }

    fn likeliest(&mut self) {
        if let Some(&at) = self.main.first()
            && let Some(&axis) = self.axes(at).first()
        {
            let fills = (Fill::Cancelling(axis), Fill::Whole);
            self.alone(at, "whole numbers that cancel", fills, Kind::Plain);
            let fills = (Fill::Level(-32.0), POSITIVE);
            self.alone(at, "all-negative rows", fills, Kind::Plain);
        }
        self.all_scaled(7);
        self.all_scaled(-10);
        let outlier = |size, end| move |axis| Fill::Outlier { axis, size, end };
        self.together("one outlier at the end of each row", outlier(12.0, Some(End::Last)));
        self.together("nearly constant rows with a large mean", Fill::NearlyConstant);
        if self.main.iter().any(|&at| self.inputs[at].summed.len() > 1) {
            self.together("nearly constant groups with a large mean", Fill::NearlyConstantGroups);
        }
        let sparse = |axis| Fill::Sparse { axis, live: FEW, run: 0, dead: 0.0 };
        self.each("a few non-zeros to a row", sparse, POSITIVE);
        self.all_scaled(2);
        for at in self.of_role(|role| role == Role::Listed) {
            let fills = (Fill::Extreme(End::Last), POSITIVE);
            self.alone(at, "the example's greatest value throughout", fills, Kind::Plain);
        }
        self.together("one outlier at the start of each row", outlier(11.0, Some(End::First)));
        self.together("all-negative rows far below zero", |_| Fill::Normal(-256.0, 2.0));
        self.together("ties", |_| Fill::Ties);
        self.together("values of every size", |_| Fill::Spread);
        self.each("zeros", |_| Fill::Level(0.0), POSITIVE);
    }

    /// Rounded probabilities can err as much as the rounded results of splits of the keys, unless
    /// they are equal. So four keys score 0 and the rest far less, and the four values cancel.
    fn split_attention(&mut self) {
        let pairs = self.main.iter().copied().permutations(2).collect_vec();
        for [keys, values] in pairs.into_iter().map(|pair| [pair[0], pair[1]]) {
            let [k, v] = [keys, values].map(|at| &self.inputs[at]);
            let &[axis] = &v.summed[..] else { continue };
            let (shape, length) = (k.example.shape(), v.example.shape()[axis]);
            let are_keys = k.summed.len() > 1 && k.summed.contains(&axis) && axis + 1 < shape.len();
            if are_keys && shape[axis] == length && length >= 16 && v.example.dtype().bits() == 16 {
                let scales = self.inputs.iter().map(|input| input.scale).collect_vec();
                let fill = |at: usize| match at {
                    _ if at == keys => Fill::FourKeys(axis),
                    _ if at == values => Fill::FourValues(axis),
                    _ => Fill::Level(1.0 / scales[at]),
                };
                self.add("four tied keys whose values cancel".into(), fill, Kind::Tied);
            }
        }
    }

    fn masks(&mut self) {
        for at in 0..self.inputs.len() {
            let Input { role, is_logit, has_infinity, .. } = self.inputs[at];
            let axis = self.axes(at).first().copied().unwrap_or(0);
            let hidden = match role {
                Role::Mask(set) if set > MASKED => vec![0.0, set],
                Role::Mask(set) => vec![set],
                Role::Free if has_infinity => vec![f64::NEG_INFINITY],
                Role::Free if is_logit => vec![MASKED, f64::NEG_INFINITY],
                _ => continue,
            };
            for hidden in hidden {
                let is_new = role == Role::Free && hidden.is_infinite() && !has_infinity;
                let kind = if is_new { Kind::Advisory } else { Kind::Plain };
                let what = format!("rows that start masked ({hidden})");
                self.alone(at, &what, (Fill::Leading(axis, hidden), USUAL), kind);
                if !is_new {
                    let what = format!("fully masked rows ({hidden})");
                    self.alone(at, &what, (Fill::Lanes(axis, hidden), USUAL), Kind::HiddenRows);
                }
            }
            let (what, fill) = match role {
                Role::Free => (
                    "a few unmasked scores to a row",
                    Fill::Sparse { axis, live: FEW, run: 0, dead: MASKED },
                ),
                _ => ("a random mask", Fill::Ties),
            };
            self.alone(at, what, (fill, USUAL), Kind::Plain);
        }
    }

    fn likely(&mut self) {
        self.each("only the last term of each sum", |axis| Fill::Only(axis, End::Last), POSITIVE);
        self.each_scaled(8);
        let huge = |axis| Fill::Outlier { axis, size: 8192.0, end: Some(End::Last) };
        self.each("one huge outlier at the end of each row", huge, POSITIVE);
        self.together("a large mean", |_| Fill::Normal(64.0, 1.0));
        self.together("constant rows", Fill::Constant);
        self.all_scaled(-6);
        self.each(
            "one non-zero to a row",
            |axis| Fill::Sparse { axis, live: 1, run: 0, dead: 0.0 },
            USUAL,
        );
        self.each_scaled(17);
        self.all_scaled(13);
        self.all_scaled(-14);
        self.each(
            "one large outlier in each row",
            |axis| Fill::Outlier { axis, size: 512.0, end: Some(End::First) },
            POSITIVE,
        );
        self.each("rising rows", Fill::Rising, POSITIVE);
        self.each("all-negative rows", |_| Fill::Level(-4.0), POSITIVE);
        for at in self.inputs.iter().positions(|it| it.role == Role::Free && it.is_logit) {
            let fills = (Fill::Level(-(1 << 20) as f64), USUAL);
            self.alone(at, "all-negative rows, lower than a careless mask", fills, Kind::Plain);
        }
        self.extremes();
    }

    fn extremes(&mut self) {
        let may_repeat = |input: &Input| match input.role {
            // Indices that were distinct may have to be.
            Role::Integer => !input.example.bits().all_unique(),
            role => role == Role::Listed,
        };
        let bounded = self.inputs.iter().positions(may_repeat).collect_vec();
        for (end, which) in [(End::First, "least"), (End::Last, "greatest")] {
            let (what, fill) =
                (format!("the example's {which} value throughout"), Fill::Extreme(end));
            bounded.iter().for_each(|&at| self.alone(at, &what, (fill, USUAL), Kind::Plain));
            if !bounded.is_empty() {
                // The largest sums of products that the codes allow.
                self.add(
                    what,
                    |at| if bounded.contains(&at) { fill } else { POSITIVE },
                    Kind::Plain,
                );
            }
        }
    }

    fn the_rest(&mut self) {
        self.each_scaled(4);
        self.each_scaled(-12);
        self.together("a very large mean", |_| Fill::Normal(2048.0, 1.0));
        self.each("nearly constant rows with a large mean", Fill::NearlyConstant, USUAL);
        self.each(
            "one outlier in each row",
            |axis| Fill::Outlier { axis, size: 24.0, end: None },
            POSITIVE,
        );
        self.each("only the first term of each sum", |axis| Fill::Only(axis, End::First), POSITIVE);
        self.each_along(
            true,
            "only the last term of each sum",
            |axis| Fill::Only(axis, End::Last),
            POSITIVE,
        );
        self.each_along(
            true,
            "nearly constant rows with a large mean",
            Fill::NearlyConstant,
            USUAL,
        );
        self.each("whole numbers that cancel", Fill::Cancelling, Fill::Whole);
        self.everywhere("the example, run a third time", Fill::Example);
        self.all_scaled(-24);
        for at in self.of_role(|role| matches!(role, Role::Signed(_))) {
            for power in [-8, 6] {
                let (what, fill) = Self::scaled(power);
                self.alone(at, &what, (fill, USUAL), Kind::Plain);
            }
        }
        for (run, at) in (1..SWEEP_RUNS).cartesian_product(self.main.clone()) {
            let (Some(&axis), example) = (self.inputs[at].summed.first(), &self.inputs[at].example)
            else {
                continue;
            };
            let length = example.shape()[axis];
            // The earlier runs have not yet had a live term at every position.
            if run * FEW * (example.count() / length) < length {
                let fill = Fill::Sparse { axis, live: FEW, run, dead: 0.0 };
                self.alone(at, "a few non-zeros to a row", (fill, POSITIVE), Kind::Plain);
            }
        }
    }
}
