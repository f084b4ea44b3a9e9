//! Binds only one of each kind of value, where a model repeats its layers.
//!
//! Values are of a kind if they were bound alike once: the same primitive and symbolic shape, on
//! operands of the same forms, with the same answers to all that binding asked of their constants.
//! For other sizes only the first of each kind, its *leader*, is bound. If that asks and reads what
//! it did before, then so would the others, which therefore take its new kernels and keep their old
//! buffers and constants. The plan is just what binding every value would give.

use std::mem::discriminant;
use std::ops::Range;

use itertools::{Itertools, zip_eq};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tensorproof_kernels::Operand;

use super::place::{Binding, Placer};
use super::step::{Action, Step};
use super::{Optimized, Plan};
use crate::program::{Constant, Primitive, Program, Value, fingerprint};

/// What is remembered of a plan for which every value was bound.
pub(crate) struct Precedent {
    bindings: Vec<Binding>,
    /// Each value's. Kinds are numbered in the order of their leaders.
    kinds: Vec<usize>,
    /// Whether each kind has more than its leader.
    are_shared: Vec<bool>,
    /// The leaders, and the other values that have steps, each with its kind and those steps.
    agenda: Vec<(Value, usize, Range<usize>)>,
    /// The steps of kernels.
    steps: Vec<Option<(tensorproof_kernels::Step, usize)>>,
    /// Two values of a kind have arguments of these two kinds, which must keep equal forms.
    alike: Vec<[usize; 2]>,
    derived: Vec<Constant>,
}

impl Precedent {
    pub(super) fn new(optimized: &Optimized, plan: &Plan, bindings: Vec<Binding>) -> Precedent {
        let program = &optimized.program;
        let (mut known, mut leaders) = (FxHashMap::default(), Vec::new());
        let (mut kinds, mut are_shared, mut agenda) = (Vec::new(), Vec::new(), Vec::new());
        let mut alike = FxHashSet::default();
        for (value, binding) in program.values().zip(&bindings) {
            let order = &optimized.orders[value.index()];
            let key = fingerprint((circumstances(program, &bindings, value), order));
            let kind = *known.entry(key).or_insert(leaders.len());
            kinds.push(kind);
            if let Some(&leader) = leaders.get(kind) {
                are_shared[kind] = true;
                let args = zip_eq(&program[value].args, &program[leader].args);
                alike.extend(args.map(|(a, b)| [a, b].map(|arg| kinds[arg.index()])));
            } else {
                leaders.push(value);
                are_shared.push(false);
            }
            if leaders[kind] == value || !binding.steps.is_empty() {
                agenda.push((value, kind, binding.steps.clone()));
            }
        }
        let steps = plan.steps().iter().map(|step| Some((step.kernel()?.clone(), step.origin)));
        let (steps, derived) = (steps.collect(), plan.derived.clone());
        let alike = alike.into_iter().filter(|[a, b]| a != b).collect();
        Precedent { bindings, kinds, are_shared, agenda, steps, alike, derived }
    }

    /// The plan for the placer's sizes, unless some leader is bound otherwise for them.
    pub(super) fn follow(&self, mut placer: Placer, optimized: &Optimized) -> Option<Plan> {
        let mut leaders: Vec<Binding> = Vec::with_capacity(self.are_shared.len());
        let operand = |leaders: &[Binding], value: Value| {
            let model = &leaders[self.kinds[value.index()]].operand;
            self.bindings[value.index()].operand.laid_out_as(model)
        };
        placer.steps.reserve(self.steps.len());
        for &(value, kind, ref steps) in &self.agenda {
            let earlier_steps = &self.steps[steps.clone()];
            if let Some(leader) = leaders.get(kind) {
                for (earlier, model) in zip_eq(earlier_steps, leader.steps.clone()) {
                    let (earlier, origin) = earlier.as_ref()?;
                    let step = placer.schedule.repeat(earlier, placer.steps[model].kernel()?);
                    placer.steps.push(Step { action: Action::Kernel(step), origin: *origin });
                }
                continue;
            }
            let args = optimized.program[value].args.iter().map(|&arg| operand(&leaders, arg));
            let args: SmallVec<[Operand; 4]> = args.collect();
            let now = placer.bind(value, &args.iter().collect::<SmallVec<[_; 8]>>()).ok()?;
            let before = &self.bindings[value.index()];
            let reads_same = |(step, earlier): (&Step, &Option<(_, usize)>)| {
                step.kernel().zip(earlier.as_ref()).is_some_and(|(a, (b, _))| a.reads_same_as(b))
            };
            let stands_for_others = || {
                now.inquiries == before.inquiries
                    && zip_eq(&placer.steps[steps.clone()], earlier_steps).all(reads_same)
            };
            let agrees = now.steps == *steps
                && now.operand.memory() == before.operand.memory()
                && (!self.are_shared[kind] || stands_for_others());
            leaders.push(agrees.then_some(now)?);
        }
        let are_alike =
            |pair: &[usize; 2]| pair.iter().map(|&it| leaders[it].operand.form()).all_equal();
        self.alike.iter().all(are_alike).then_some(())?;
        placer.derived.extend_from_slice(&self.derived);
        placer.finish(|output| operand(&leaders, output)).ok()
    }
}

/// Stands for all that bore on how `value` was bound, but for the order of axes that it was asked for.
fn circumstances(program: &Program, bindings: &[Binding], value: Value) -> u64 {
    let definition = &program[value];
    let primitive = match &definition.primitive {
        source @ (Primitive::Input(_) | Primitive::Constant(_)) => {
            fingerprint(discriminant(source))
        }
        // A loop has its constants within it.
        Primitive::Loop(_) | Primitive::LoopResult(_) => return fingerprint(value),
        other => fingerprint(other),
    };
    let args = definition.args.iter().map(|arg| &bindings[arg.index()].operand);
    // Which arguments share their memory tells what each of a step's inputs is.
    let mut seen = FxHashMap::default();
    let described = args
        .enumerate()
        .map(|(position, arg)| (arg.form(), *seen.entry(arg.memory()).or_insert(position)));
    let (described, own) = (described.collect_vec(), &bindings[value.index()]);
    fingerprint((primitive, &definition.shape, own.operand.form(), described, own.inquiries))
}
