//! Where a fast kernel may round although its reference does not.
//!
//! `docs/check-kernel.md` lists the rules. Each admits a rounding whose error nothing after it
//! amplifies, or one that tensor cores force. What feeds a difference, an exponential or the next
//! step of a recurrence keeps the type that the reference gives it.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{DType, Node, Op};
use tensorproof_reference::{Leeway, Profile, codec};

use super::reference::{Reference, Step, is_half};
use crate::case::axes::is_elementwise;

/// How much a kernel is granted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Grant {
    /// The reference's own roundings, but not their overflow, and that of probabilities before a product.
    Least,
    /// All that the default admits.
    Usual,
    /// The same, for results whose probabilities are equal or vanish. Those round alike, so a sum
    /// that is zero stays so.
    Tied,
}

/// What is known of a value from the steps before it.
#[derive(Clone, Copy, Default)]
struct Past {
    varies: bool,
    /// It is more than a cast or a rearrangement of given data.
    is_computed: bool,
    /// It is a softmax or an exponential, perhaps scaled or masked.
    is_probability: bool,
    /// It is a square, or a sum or a mean, or comes of such values and constants alone.
    is_statistic: bool,
    /// It is a matrix product or a convolution, perhaps with a bias.
    is_product: bool,
    is_multiple: bool,
}

/// How much further back from a narrow result a rounding stays harmless.
#[derive(Clone, Copy)]
struct Reach {
    additions: u8,
    steps: u8,
}

impl Reach {
    const NONE: Reach = Reach { additions: 0, steps: 0 };
    /// A bias and a residual, after a normalisation. A recurrence is far longer.
    const FULL: Reach = Reach { additions: 2, steps: 12 };
}

pub(super) fn is_product(op: Op) -> bool {
    matches!(op, Op::MatMul | Op::Gemm | Op::Einsum | Op::Conv | Op::ConvTranspose)
}

/// Whether each result of `op` is one of its operands, but for its type or sign.
fn selects(op: Op) -> bool {
    use Op::*;
    matches!(op, Identity | Cast | Neg | Where | Relu | Max | Min | Gather | GatherElements)
}

struct Analysis<'a> {
    reference: &'a Reference,
    past: FxHashMap<&'a str, Past>,
    reach: FxHashMap<&'a str, Reach>,
    /// The values between a product of queries and keys, and the product that takes its softmax.
    scores: FxHashSet<&'a str>,
    /// The type in which a kernel holds what it gives to tensor cores, or stores.
    half: Option<DType>,
}

impl<'a> Analysis<'a> {
    fn new(reference: &'a Reference) -> Self {
        let ends = reference.inputs.iter().chain(&reference.outputs);
        let half = ends.map(|name| reference.ty(name).dtype()).find(|&dtype| is_half(dtype));
        let (past, reach, scores) = Default::default();
        let mut analysis = Analysis { reference, past, reach, scores, half };
        let given = Past { varies: true, ..Past::default() };
        analysis.past.extend(reference.inputs.iter().map(|name| (name.as_str(), given)));
        reference.steps.iter().for_each(|step| analysis.look_forward(step));
        for name in &reference.outputs {
            let is_narrow = analysis.is_narrow(name);
            analysis.limit(name, if is_narrow { Reach::FULL } else { Reach::NONE });
        }
        reference.steps.iter().rev().for_each(|step| analysis.look_back(step));
        analysis
    }

    fn past(&self, name: &str) -> Past {
        self.past.get(name).copied().unwrap_or_default()
    }

    fn is_narrow(&self, name: &str) -> bool {
        let dtype = self.reference.ty(name).dtype();
        dtype.is_float() && dtype.bits() <= 16
    }

    fn look_forward(&mut self, step: &'a Step) {
        use Op::*;
        let (op, operands) = (step.op(), step.operands());
        let any = |is: fn(Past) -> bool| operands.iter().any(|name| is(self.past(name)));
        let scales = selects(op) || matches!(op, Mul | Div);
        let past = Past {
            varies: any(|it| it.varies),
            is_computed: !selects(op) || any(|it| it.is_computed),
            is_probability: matches!(op, Softmax | Exp) || scales && any(|it| it.is_probability),
            is_statistic: matches!(op, ReduceSum | ReduceMean)
                || op == Mul && operands[0] == operands[1]
                || (scales || matches!(op, Sqrt | Reciprocal | Add))
                    && any(|it| it.is_statistic)
                    && !any(|it| it.varies && !it.is_statistic),
            is_product: is_product(op) || matches!(op, Identity | Add) && any(|it| it.is_product),
            is_multiple: op == Mul || op == Identity && any(|it| it.is_multiple),
        };
        self.past.extend(step.results().into_iter().map(|name| (name, past)));
    }

    fn limit(&mut self, name: &'a str, to: Reach) {
        let reach = self.reach.entry(name).or_insert(to);
        *reach = Reach {
            additions: reach.additions.min(to.additions),
            steps: reach.steps.min(to.steps),
        };
    }

    fn look_back(&mut self, step: &'a Step) {
        use Op::*;
        let (op, operands, results) = (step.op(), step.operands(), step.results());
        let Some(&after) = results.iter().find_map(|name| self.reach.get(name)) else { return };
        let pasts = operands.iter().map(|name| self.past(name)).collect_vec();
        let steps = after.steps.saturating_sub(1);
        let is_epsilon = op == Add && pasts.iter().all(|it| it.is_statistic || !it.varies);
        // A rotation is the difference of two products.
        let is_addition = op == Add || op == Sub && pasts.iter().all(|it| it.is_multiple);
        let before = match op {
            _ if selects(op) => after,
            _ if is_addition && after.additions > 0 => {
                Reach { additions: after.additions - 1, steps }
            }
            // Products of either sign cancel in a sum.
            ReduceSum | ReduceMean if pasts[0].is_multiple && !pasts[0].is_statistic => Reach::NONE,
            Mul | Div | Sqrt | Reciprocal | ReduceSum | ReduceMean => Reach { additions: 0, steps },
            _ if is_epsilon => Reach { additions: 0, steps },
            _ => Reach::NONE,
        };
        operands.iter().for_each(|name| self.limit(name, before));

        if is_product(op) {
            let weights = operands.iter().zip(&pasts).filter(|it| it.1.is_probability);
            self.scores.extend(weights.map(|it| *it.0));
        } else if self.scores.contains(results[0]) && (is_elementwise(op) || op == Softmax) {
            self.scores.extend(operands);
        }
    }

    /// What may become of one of the operands of `node` on its way in.
    fn of_operand(
        &self,
        node: &Node,
        at: usize,
        grant: Grant,
        profile: &Profile,
    ) -> Option<Leeway> {
        let (name, is_usual) = (&node.inputs[at], grant != Grant::Least);
        let (past, makes_scores) = (self.past(name), self.scores.contains(&*node.outputs[0]));
        let is_two = |name: &String| {
            self.reference.constants.get(name).is_some_and(|it| codec::values(it).eq([2.0]))
        };
        let is_square = match node.op {
            Op::Mul => node.inputs[0] == node.inputs[1],
            Op::Pow => at == 0 && is_two(&node.inputs[1]),
            _ => false,
        };
        let float8 = || {
            let dtypes = self.reference.inputs.iter().map(|it| self.reference.ty(it).dtype());
            dtypes.into_iter().find(|&dtype| dtype.is_float8() && dtype != DType::F8E8M0)
        };
        let rescaled = |dtype: Option<DType>, times| dtype.map(|it| Leeway::Rescaled(it, times));
        let is_factor = is_product(node.op) && at < 2;
        match node.op {
            _ if is_square => (!profile.one_pass_variance).then_some(Leeway::Magnitude),
            // Welford's method divides as it goes, and a sort may put equal keys in any order.
            Op::ReduceMean | Op::TopK if at == 0 => Some(Leeway::Inexact),
            _ if is_factor && past.is_probability && grant == Grant::Tied => None,
            // The divisor may be summed from the rounded probabilities too.
            _ if is_factor && past.is_probability => {
                let takes_halves =
                    self.reference.inputs.iter().any(|it| is_half(self.reference.ty(it).dtype()));
                rescaled(if takes_halves { self.half } else { float8() }, 2)
            }
            _ if !is_usual => None,
            // A scale folded into the queries, or the scores stored before and after they are scaled.
            _ if is_factor && makes_scores && at == 0 => rescaled(self.half, 2),
            Op::Add if !past.varies && self.past(&node.outputs[0]).is_statistic => {
                self.of_result(node, &node.outputs[0])
            }
            Op::Softmax if makes_scores => rescaled(self.half, 1),
            _ if is_factor && past.is_computed => rescaled(self.half, 1),
            _ => None,
        }
    }

    /// What may become of a result of `node`.
    fn of_result(&self, node: &Node, name: &str) -> Option<Leeway> {
        let (past, dtype) = (self.past(name), self.reference.ty(name).dtype());
        let gives_narrow = self.reference.outputs.iter().any(|name| self.is_narrow(name));
        let is_harmless = self.reach.get(name).is_some_and(|reach| reach.steps > 0);
        let is_stored = past.is_product && gives_narrow && !self.scores.contains(name);
        let is_wide = dtype.is_float() && dtype.bits() > 16;
        let applies = past.varies && is_wide && !selects(node.op) && (is_harmless || is_stored);
        // An epsilon that underflows is a fault of its own.
        let leeway = if past.is_statistic { Leeway::Shortened } else { Leeway::RoundedInRange };
        self.half.filter(|_| applies).map(leeway)
    }
}

impl Reference {
    /// Whether some product takes a softmax, as attention's does.
    pub(super) fn weighs_by_probabilities(&self) -> bool {
        !Analysis::new(self).scores.is_empty()
    }

    /// This reference, with a step for each rounding that is granted.
    pub(super) fn granting(&self, grant: Grant, profile: &Profile) -> Reference {
        let analysis = Analysis::new(self);
        let mut loose = Reference { steps: Vec::new(), ..self.clone() };
        let is_rounded: FxHashSet<&str> = (self.steps.iter())
            .filter(|step| matches!(step, Step::Loosen { .. }))
            .flat_map(Step::operands)
            .collect();
        let ends = self.outputs.iter().map(|name| (self.unrounded(name), self.ty(name).dtype()));
        let guarded: FxHashMap<&str, DType> =
            ends.filter(|it| is_half(it.1)).filter_map(|it| Some((it.0?, it.1))).collect();
        for step in &self.steps {
            let Step::Node(original) = step else {
                let mut step = step.clone();
                if let (Step::Loosen { leeway, .. }, Grant::Least) = (&mut step, grant)
                    && let Leeway::Rounded(dtype) = *leeway
                {
                    *leeway = Leeway::RoundedInRange(dtype);
                }
                loose.steps.push(step);
                continue;
            };
            let (mut node, mut done) = (original.clone(), FxHashMap::default());
            for (at, name) in original.inputs.iter().enumerate() {
                if !self.types.get(name).is_some_and(|ty| ty.dtype().is_float()) {
                    continue;
                }
                if let Some(leeway) = analysis.of_operand(original, at, grant, profile) {
                    let loosened = done.entry(name).or_insert_with(|| loose.loosened(name, leeway));
                    node.inputs[at] = loosened.clone();
                }
            }
            let result = original.outputs[0].clone();
            let is_open = grant != Grant::Least && !result.is_empty();
            let guard = guarded.get(&*result).filter(|_| is_open).map(|&it| Leeway::GuardBits(it));
            let rounding = (is_open && !is_rounded.contains(&*result))
                .then(|| analysis.of_result(original, &result));
            let mut after = Vec::new();
            for leeway in rounding.flatten().into_iter().chain(guard) {
                let source = loose.twin(&result);
                let result = std::mem::replace(&mut node.outputs[0], source.clone());
                after.push(Step::Loosen { source, result, leeway });
            }
            loose.steps.extend([Step::Node(node)].into_iter().chain(after.into_iter().rev()));
        }
        for (at, name) in self.outputs.iter().enumerate().filter(|_| grant != Grant::Least) {
            let leeway = match self.ty(name).dtype() {
                dtype if is_half(dtype) && self.unrounded(name).is_none() => {
                    Leeway::GuardBits(dtype)
                }
                DType::F32 | DType::F64 if self.is_recurrence() => Leeway::Chunked,
                DType::F32 | DType::F64 => Leeway::Rearranged,
                _ => continue,
            };
            loose.outputs[at] = loose.loosened(name, leeway);
        }
        loose
    }

    /// The `f32` sum or product of which `name` is only a rounding. Once it has been rounded, an
    /// exact result can no longer be told from an inexact one, nor a tie be held to the even side.
    fn unrounded<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let step = self.steps.iter().rfind(|step| step.results().contains(&name))?;
        let is_sum = matches!(step.op(), Op::Add | Op::Sub | Op::Mul) || is_product(step.op());
        match (step.op(), &step.operands()[..]) {
            (Op::Identity | Op::Cast, &[source]) if self.ty(source).dtype() == DType::F32 => {
                self.unrounded(source)
            }
            _ => (is_sum && self.ty(name).dtype() == DType::F32).then_some(name),
        }
    }

    /// A new name for a value of the same type as `name`.
    fn twin(&mut self, name: &str) -> String {
        let names = (self.types.len()..).map(|number| format!("{name}~{number}"));
        let twin = names.into_iter().find(|it| !self.types.contains_key(it)).expect("they go on");
        self.types.insert(twin.clone(), self.ty(name).clone());
        twin
    }

    fn loosened(&mut self, source: &str, leeway: Leeway) -> String {
        let result = self.twin(source);
        self.steps.push(Step::Loosen { source: source.into(), result: result.clone(), leeway });
        result
    }
}
