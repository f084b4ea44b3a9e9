//! Binds only one of each kind of value, where a model repeats its layers.
//!
//! Values are of a kind if they were bound alike once: the same primitive and symbolic shape, on
//! operands of the same forms, with the same answers to all that binding asked of their constants.
//! For other sizes only the first of each kind, its *leader*, is bound. If that asks and reads what
//! it did before, then so would the others, which therefore take its new kernels and keep their old
//! buffers and constants. What no size bears on keeps its kernels too. The plan is just what binding every value would give.

use std::mem::discriminant;

use itertools::{Itertools, zip_eq};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tensorproof_kernels::{BufferId, Operand};

use super::memory::Slots;
use super::place::{Binding, Placer};
use super::step::{Action, Step};
use super::{Optimized, Plan};
use crate::program::{
    Constant, Definition, Dims, Primitive, Program, Value, fingerprint, has_symbol,
};

/// What is remembered of a plan for which every value was bound. A run leaves none of it in the
/// cache, so what the next plan needs lies in the order in which it is read.
pub(crate) struct Precedent {
    /// One for each kind that sizes bear on.
    leaders: Vec<Leader>,
    steps: Vec<EarlierStep>,
    outputs: Vec<Location>,
    /// Two values of a kind have arguments that lie as these two do, and must go on doing so.
    alike: Vec<[Location; 2]>,
    slots: Slots,
    derived: Vec<Constant>,
}

struct Leader {
    definition: Definition,
    order: Option<Dims>,
    origin: usize,
    args: SmallVec<[Location; 3]>,
    before: Binding,
    /// The buffers that its steps read.
    reads: SmallVec<[BufferId; 4]>,
    /// Whether it stands for other values too.
    is_shared: bool,
}

/// Where a value lay, and the leader whose new layout it takes, if sizes bear on that.
struct Location {
    operand: Operand,
    leader: Option<usize>,
}

struct EarlierStep {
    /// A loop has none.
    kernel: Option<tensorproof_kernels::Step>,
    origin: usize,
    /// The step whose kernel it takes, if that changes with the sizes.
    model: Option<usize>,
}

impl Precedent {
    pub(super) fn new(optimized: &Optimized, plan: &Plan, bindings: &[Binding]) -> Precedent {
        let Optimized { program, orders, outputs, .. } = optimized;
        let earlier = |step: &Step| EarlierStep {
            kernel: step.kernel().cloned(),
            origin: step.origin,
            model: None,
        };
        let own_steps = bindings.last().map_or(0, |last| last.steps.end);
        let mut steps = plan.steps()[..own_steps].iter().map(earlier).collect_vec();
        let (mut known, mut alike) = (FxHashMap::default(), FxHashSet::default());
        let (mut leaders, mut leader_of) = (Vec::<Leader>::new(), vec![None; program.len()]);
        let locate = |leader_of: &[Option<usize>], value: &Value| {
            // A constant shape keeps its layout, or else the precedent is not followed.
            let leader = leader_of[value.index()].filter(|_| has_symbol(&program[*value].shape));
            Location { operand: bindings[value.index()].operand.clone(), leader }
        };
        for value in program.values().filter(|&value| changes_with_sizes(program, value)) {
            let (definition, binding) = (&program[value], &bindings[value.index()]);
            let order = &orders[value.index()];
            let kind = fingerprint((circumstances(program, bindings, value), order));
            let number = *known.entry(kind).or_insert(leaders.len());
            leader_of[value.index()] = Some(number);
            let Some(leader) = leaders.get_mut(number) else {
                leaders.push(Leader {
                    definition: definition.clone(),
                    order: order.clone(),
                    origin: program.origin(value),
                    args: definition.args.iter().map(|arg| locate(&leader_of, arg)).collect(),
                    before: binding.clone(),
                    reads: plan.steps()[binding.steps.clone()]
                        .iter()
                        .flat_map(Step::reads)
                        .collect(),
                    is_shared: false,
                });
                continue;
            };
            leader.is_shared = true;
            for (own, model) in zip_eq(binding.steps.clone(), leader.before.steps.clone()) {
                steps[own].model = Some(model);
            }
            alike.extend(zip_eq(&definition.args, &leader.definition.args).map(|(&a, &b)| [a, b]));
        }
        let alike = alike.iter().map(|pair| pair.map(|arg| locate(&leader_of, &arg)));
        let alike = alike.filter(|[a, b]| a.leader != b.leader);
        Precedent {
            alike: alike.unique_by(|[a, b]| [a.leader, b.leader]).collect(),
            outputs: outputs.iter().map(|output| locate(&leader_of, output)).collect(),
            slots: plan.slots.clone(),
            derived: plan.derived.clone(),
            leaders,
            steps,
        }
    }

    /// The plan for the placer's sizes, unless some leader is bound otherwise for them.
    pub(super) fn follow(&self, mut placer: Placer) -> Option<Plan> {
        let mut results: Vec<Operand> = Vec::with_capacity(self.leaders.len());
        placer.steps.reserve(self.steps.len());
        for leader in &self.leaders {
            self.repeat_steps(&mut placer, leader.before.steps.start)?;
            let args: SmallVec<[_; 4]> =
                leader.args.iter().map(|arg| arg.among(&results)).collect();
            placer.origin = leader.origin;
            let args: SmallVec<[_; 8]> = args.iter().collect();
            let now = placer.bind(&leader.definition, &args, leader.order.as_ref()).ok()?;
            self.agrees(leader, &now, &placer.steps).then_some(())?;
            results.push(now.operand);
        }
        self.repeat_steps(&mut placer, self.steps.len())?;
        let are_alike = |pair: &[Location; 2]| {
            pair.each_ref().map(|it| it.among(&results)).iter().map(Operand::form).all_equal()
        };
        self.alike.iter().all(are_alike).then_some(())?;
        placer.derived.extend_from_slice(&self.derived);
        let outputs = self.outputs.iter().map(|output| output.among(&results));
        placer.finish(outputs, Some(&self.slots)).ok()
    }

    /// Adds the steps before number `end` that are no leader's.
    fn repeat_steps(&self, placer: &mut Placer, end: usize) -> Option<()> {
        for EarlierStep { kernel, origin, model } in &self.steps[placer.steps.len()..end] {
            let earlier = kernel.as_ref()?;
            let model = model.map_or(Some(earlier), |model| placer.steps[model].kernel())?;
            let action = Action::Kernel(placer.schedule.repeat(earlier, model));
            placer.steps.push(Step { action, origin: *origin });
        }
        Some(())
    }

    /// Whether all that rests on how `leader` was bound before still holds.
    fn agrees(&self, leader: &Leader, now: &Binding, steps: &[Step]) -> bool {
        let (Leader { definition, before, reads, is_shared, .. }, own) =
            (leader, &steps[now.steps.clone()]);
        let reads_same = |(step, earlier): (&Step, &EarlierStep)| {
            step.kernel().zip(earlier.kernel.as_ref()).is_some_and(|(a, b)| a.reads_same_as(b))
        };
        let stands_for_others = || {
            now.inquiries == before.inquiries
                && zip_eq(own, &self.steps[now.steps.clone()]).all(reads_same)
        };
        now.steps == before.steps
            && now.operand.memory() == before.operand.memory()
            && (has_symbol(&definition.shape) || now.operand.form() == before.operand.form())
            && own.iter().flat_map(Step::reads).eq(reads.iter().copied())
            && (!is_shared || stands_for_others())
    }
}

impl Location {
    /// The operand, given the new result of each leader.
    fn among(&self, results: &[Operand]) -> Operand {
        self.operand.laid_out_as(self.leader.map_or(&self.operand, |leader| &results[leader]))
    }
}

/// Whether `value` must be bound again for other sizes. A loop always is, since no step can share it.
fn changes_with_sizes(program: &Program, value: Value) -> bool {
    let definition = &program[value];
    definition.is_symbolic()
        || matches!(definition.primitive, Primitive::Loop(_) | Primitive::LoopResult(_))
        || definition.args.iter().any(|&arg| has_symbol(&program[arg].shape))
}

/// Stands for all that bore on how `value` was bound, but for the order of axes that it was asked for.
fn circumstances(program: &Program, bindings: &[Binding], value: Value) -> u64 {
    let definition = &program[value];
    let primitive = match &definition.primitive {
        input @ Primitive::Input(_) => fingerprint(discriminant(input)),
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
