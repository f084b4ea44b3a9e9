//! Which tensor of BEFORE each tensor of AFTER stands for.
//!
//! A damaged model's own values soon resemble nothing. So AFTER is swept in order, and each result
//! that finds a counterpart is replaced by it: every node then runs on BEFORE's values, and what it
//! gives is wrong only by its own doing.
//!
//! The candidates for a result are the tensors that follow its operands' counterparts. Its kin are
//! those with the same name, or made by the same op from the same operands. One whose values agree
//! is taken at once. Otherwise the result may be ruined, or stand for nothing, or resemble a tensor by
//! chance. That is settled by looking ahead: the right choice is the one after which the next few nodes
//! reproduce BEFORE's values. If they do so unaided, as when a scale has been moved from one weight to
//! another, the result stands for nothing. If no choice helps, kin win.

use std::collections::{BTreeSet, VecDeque};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{DType, Op, Result, Tensor, require};

use super::noise::{self, Elements, Snr};
use super::ops;
use super::step::{Source, Step};
use super::trace::Trace;
use crate::backend;
use crate::case::cut::Values;

/// How many steps of BEFORE are searched after each operand. A spelled-out attention has about 40,
/// and the search also follows the residual path.
const SEARCHED: usize = 160;

/// The most operands that are searched after, the latest first.
const ANCHORS: usize = 4;

/// The ratio above which two tensors resemble each other. Quantised weights stay above it.
const ALIKE: Snr = Snr(10.0);

/// By how many decibels a candidate must beat a result's kin.
const MARGIN: f64 = 6.0;

/// By how many the next nodes must lessen a difference to have undone it, and not just diluted it.
const UNDONE: f64 = 35.0;

/// How far to look ahead: in steps, and in those of them that compute on the result. That is enough
/// to cross a spelled-out layer. Quantisers soon blur what there is to see.
const AHEAD: usize = 128;
const COMPUTING_AHEAD: usize = 20;
const QUANTISED_AHEAD: usize = 6;

/// The most candidates that are tried by looking ahead.
const TRIED: usize = 16;

#[derive(Default)]
pub(super) struct Matching {
    /// By the name of a tensor of AFTER, that of the one it stands for.
    pub(super) counterparts: FxHashMap<String, String>,
    /// AFTER's values in the sweep: a counterpart's, in AFTER's type, wherever there is one.
    pub(super) values: Values,
    /// What AFTER's steps made of those, for each tensor that has a counterpart.
    pub(super) own: Values,
    /// The tensors whose counterpart is neither kin nor equal to them.
    pub(super) guessed: FxHashSet<String>,
}

struct Sweep<'a> {
    before: &'a Trace<'a>,
    after: &'a Trace<'a>,
    matching: Matching,
    /// For each live tensor of AFTER, its counterpart, or else those of the nearest that lead to it.
    anchors: FxHashMap<&'a str, Vec<&'a str>>,
    taken: FxHashSet<&'a str>,
    /// Whether AFTER is, so that even the right choice leads only near to BEFORE's values.
    is_quantised: bool,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    name: &'a str,
    snr: Snr,
    /// Whether it is made by the same op from the same operands, or is what a cast was given.
    is_twin: bool,
    is_namesake: bool,
    has_same_shape: bool,
    is_free: bool,
}

impl Matching {
    /// It is an error if a node of `after` does not run even on the values of `before`.
    pub(super) fn find(before: &Trace, after: &Trace) -> Result<Matching> {
        let (matching, anchors, taken) = Default::default();
        let is_quantised = after.steps.iter().any(|step| step.is_quantised);
        let mut sweep = Sweep { before, after, matching, anchors, taken, is_quantised };
        for (name, value) in &after.values {
            if after.maker(name).is_none() && after.is_live(name) {
                sweep.settle(name, value.clone(), Some(name));
            } else if after.source(name) == Source::Constants {
                sweep.matching.values.insert(name.clone(), value.clone());
            }
        }
        for (position, step) in after.steps.iter().enumerate() {
            require!(!backend::is_interrupted(), "it was not run to its end");
            if step.source != Source::Constants {
                sweep.step(position, step)?;
            }
        }
        Ok(sweep.matching)
    }
}

impl<'a> Sweep<'a> {
    fn step(&mut self, position: usize, step: &'a Step) -> Result<()> {
        let results = self.after.run(position, |name| self.matching.values.get(name))?;
        self.matching.values.extend(results.clone());
        if step.source != Source::Data && !step.results().any(|name| self.after.is_output(name)) {
            return Ok(());
        }
        let anchors = step.operands().filter_map(|name| self.anchors.get(name));
        let anchors = anchors.flatten().copied().unique();
        let anchors =
            anchors.k_largest_by_key(ANCHORS, |name| self.before.maker(name)).collect_vec();
        let nearby = self.following(&anchors);
        for (name, (_, own)) in step.results().zip(results) {
            let counterpart = match self.after.is_output(name) {
                true => Some(name),
                false => self.choose((position, name), &own, (&anchors, &nearby)),
            };
            if let Some(counterpart) = counterpart {
                let is_close =
                    noise::snr(&self.before.values[counterpart], &own) >= Snr::clean(own.dtype());
                if !is_close && self.withdraw_early_match(step, counterpart) {
                    return self.step(position, step);
                }
                if !is_close && counterpart != name && !self.is_twin((step, name), counterpart) {
                    self.matching.guessed.insert(name.into());
                }
            }
            self.anchors.insert(name, anchors.clone());
            self.settle(name, own, counterpart);
        }
        Ok(())
    }

    /// Undoes a guess that an operand of `step` stands for what `step` itself turns out to, as a
    /// product may seem to before its bias is added. Says whether there was one.
    fn withdraw_early_match(&mut self, step: &Step, counterpart: &str) -> bool {
        let Matching { counterparts, values, own, guessed } = &mut self.matching;
        let computes = !ops::is_wrapper(step.node().op) && !ops::is_move(step.node().op);
        let is_early = |name: &&str| guessed.contains(*name) && counterparts[*name] == counterpart;
        let Some(operand) = step.operands().find(is_early).filter(|_| computes) else {
            return false;
        };
        counterparts.remove(operand);
        guessed.remove(operand);
        values.extend(own.remove_entry(operand));
        self.taken.remove(counterpart);
        true
    }

    fn settle(&mut self, name: &'a str, own: Tensor, counterpart: Option<&'a str>) {
        let Some(counterpart) = counterpart else { return };
        let value = noise::convert_saturating(&self.before.values[counterpart], own.ty());
        let own = if own == value { value.clone() } else { own };
        self.matching.counterparts.insert(name.into(), counterpart.into());
        self.matching.values.insert(name.into(), value);
        self.matching.own.insert(name.into(), own);
        self.anchors.insert(name, vec![counterpart]);
        self.taken.insert(counterpart);
    }

    /// The live tensors of BEFORE that are computed from `anchors`, from each in turn and the nearest
    /// first. An early one, such as a mask, is read in every layer.
    fn following(&self, anchors: &[&'a str]) -> Vec<&'a str> {
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        for &anchor in anchors {
            let (mut waiting, most) = (VecDeque::from([anchor]), seen.len() + SEARCHED);
            while let Some(name) = waiting.pop_front().filter(|_| seen.len() < most) {
                for &user in self.before.users(name) {
                    let step = &self.before.steps[user];
                    if step.source == Source::Data && seen.insert(user) {
                        found.extend(step.results());
                        waiting.extend(step.results());
                    }
                }
            }
        }
        found
    }

    /// The counterpart of `own`, which is the result `name` of the step at `position`.
    fn choose(
        &self,
        (position, name): (usize, &'a str),
        own: &Tensor,
        (anchors, nearby): (&[&'a str], &[&'a str]),
    ) -> Option<&'a str> {
        let step = &self.after.steps[position];
        let names = nearby.iter().chain(anchors).copied().chain([name]).unique();
        let candidates = names.filter_map(|it| self.candidate(it, (step, name), own)).collect_vec();
        let (kin, alike) = favourites(&candidates, own);
        let clean = Snr::clean(if own.dtype().is_float() { own.dtype() } else { DType::F32 });
        let is_narrowed = |it: Candidate| self.before.values[it.name].dtype() != own.dtype();
        let is_lossy = step.is_quantised || kin.is_some_and(is_narrowed);
        match (kin, alike) {
            (_, Some(it)) if it.snr >= clean || step.is_quantised => return Some(it.name),
            (Some(it), None) if it.snr >= clean || is_lossy && it.snr >= ALIKE => {
                return Some(it.name);
            }
            (Some(it), None) if is_lossy && it.is_twin && it.is_namesake => return Some(it.name),
            // The integers of a quantised product are cast before they are scaled.
            (None, None) if step.node().op == Op::Cast => return None,
            _ => {}
        }
        let is_rival = |it: &Candidate| {
            let may_beat = |kin: Candidate| it.is_twin || !kin.is_twin || !kin.is_free;
            it.has_same_shape && it.is_free && is_distinctive(own) && kin.is_none_or(may_beat)
        };
        let rivals = alike.into_iter().chain(candidates.into_iter().filter(is_rival));
        let rivals = rivals.map(|it| it.name).filter(|&it| kin.is_none_or(|kin| kin.name != it));
        let rivals = rivals.unique().take(TRIED).collect_vec();
        if kin.is_none() && rivals.is_empty() {
            return None;
        }

        let outlook = |choice: Option<&str>, goal| {
            let stand_in = |it: &str| noise::convert_saturating(&self.before.values[it], own.ty());
            // A choice earns nothing by leading to something like itself.
            let others = nearby.iter().copied().filter(|&it| Some(it) != choice).collect_vec();
            self.look_ahead((position, name), choice.map_or(own.clone(), stand_in), &others, goal)
        };
        let undone = clean.max(kin.map_or(Snr::ZERO, |it| it.snr) + UNDONE);
        let (kin, unaided) = (kin.map(|it| it.name), outlook(None, undone));
        if unaided >= undone && !is_lossy {
            return None;
        }
        let first = kin.map_or(unaided, |it| outlook(Some(it), clean));
        let least = if self.is_quantised { ALIKE + MARGIN } else { clean };
        let mut best = (kin, least.max(first + MARGIN));
        for choice in rivals.into_iter().map(Some).chain([None]).filter(|_| first < clean) {
            let snr = choice.map_or(unaided, |it| outlook(Some(it), clean));
            if snr > best.1 {
                best = (choice, snr);
            }
        }
        best.0
    }

    fn candidate(
        &self,
        name: &'a str,
        (step, result): (&Step, &str),
        own: &Tensor,
    ) -> Option<Candidate<'a>> {
        let value = self.before.values.get(name).filter(|_| self.before.is_live(name))?;
        (value.dtype().is_float() == own.dtype().is_float()).then_some(())?;
        Some(Candidate {
            name,
            snr: Elements::sample(value, own)?.snr(),
            is_twin: self.is_twin((step, result), name),
            is_namesake: name == result,
            has_same_shape: value.shape() == own.shape(),
            is_free: !self.taken.contains(name),
        })
    }

    fn is_twin(&self, (step, result): (&Step, &str), name: &str) -> bool {
        let (node, counterparts) = (step.node(), &self.matching.counterparts);
        if ops::is_wrapper(node.op) && self.unwrapped(step).is_some_and(|it| it == name) {
            return true;
        }
        let Some(other) = self.before.maker(name).map(|at| &self.before.steps[at]) else {
            return false;
        };
        let ours = step.operands().filter(|it| self.after.is_live(it));
        let theirs = other.operands().filter(|it| self.before.is_live(it));
        let place = |step: &Step, name: &str| step.node().outputs.iter().position(|it| it == name);
        node.op == other.node().op
            && place(step, result) == place(other, name)
            && ours.map(|it| counterparts.get(it).map(String::as_str)).eq(theirs.map(Some))
    }

    /// The counterpart of what a chain of casts and quantisers was given.
    fn unwrapped(&self, step: &Step) -> Option<&String> {
        let mut node = step.node();
        loop {
            let operand = node.inputs.first().filter(|_| ops::is_wrapper(node.op))?;
            if let Some(counterpart) = self.matching.counterparts.get(operand) {
                return Some(counterpart);
            }
            node = self.after.node(self.after.maker(operand)?);
        }
    }

    /// How near the next few nodes come to any of the tensors `nearby`, if a result is `value`.
    /// It looks no further once they have reached `goal`.
    fn look_ahead(
        &self,
        (position, name): (usize, &str),
        value: Tensor,
        nearby: &[&str],
        goal: Snr,
    ) -> Snr {
        let (mut values, mut best) = (Values::from_iter([(name.into(), value)]), Snr::LOST);
        let (mut affected, mut computing) = (FxHashSet::from_iter([name]), 0);
        let most = if self.is_quantised { QUANTISED_AHEAD } else { COMPUTING_AHEAD };
        let ahead = self.after.steps.iter().enumerate().skip(position + 1);
        for (at, step) in ahead.filter(|it| it.1.source != Source::Constants).take(AHEAD) {
            let value = |name: &str| values.get(name).or_else(|| self.matching.values.get(name));
            let Ok(results) = self.after.run(at, value) else { break };
            if step.source == Source::Data && step.operands().any(|it| affected.contains(it)) {
                affected.extend(step.results());
                // What is merely moved would resemble something whichever candidate it came from.
                if !ops::is_wrapper(step.node().op) && !ops::is_move(step.node().op) {
                    computing += 1;
                    best =
                        results.iter().map(|it| self.nearest(&it.1, nearby)).fold(best, Snr::max);
                }
            }
            if best >= goal || computing == most {
                break;
            }
            values.extend(results);
        }
        best
    }

    fn nearest(&self, tensor: &Tensor, nearby: &[&str]) -> Snr {
        let free = nearby.iter().filter(|name| !self.taken.contains(*name));
        let samples = free.filter_map(|&name| Elements::sample(&self.before.values[name], tensor));
        let varies = |it: &Elements| !it.expected.iter().all_equal();
        let samples = samples.take_while(|_| tensor.dtype().is_float()).filter(varies);
        samples.map(|it| it.snr()).fold(Snr::LOST, Snr::max)
    }
}

/// The best candidate that has the same name or op, and any other whose values are clearly nearer.
fn favourites<'a>(
    candidates: &[Candidate<'a>],
    own: &Tensor,
) -> (Option<Candidate<'a>>, Option<Candidate<'a>>) {
    let best = |is_eligible: &dyn Fn(&Candidate) -> bool| {
        let rank = |it: &Candidate| {
            (it.snr.max(ALIKE), it.has_same_shape, it.is_twin, it.is_namesake, it.is_free)
        };
        let eligible = candidates.iter().copied().filter(is_eligible);
        eligible.reduce(|best, other| if rank(&other) > rank(&best) { other } else { best })
    };
    let may_be_ruined = |it: &Candidate| it.has_same_shape && own.dtype().is_float();
    let kin = best(&|it| it.is_twin || it.is_namesake && (it.snr >= ALIKE || may_be_ruined(it)));
    let least = kin.map_or(ALIKE, |kin| ALIKE.max(kin.snr + MARGIN));
    let varies = is_distinctive(own) && !own.bits().all_equal();
    (kin, best(&|it| varies && it.snr >= least))
}

/// Whether a tensor can be known by its values. A few numbers may resemble others by chance.
fn is_distinctive(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && tensor.count() >= 8
}
