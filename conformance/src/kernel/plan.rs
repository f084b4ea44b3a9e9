//! The allowed results for one box of an output, at the cost of only what that box depends on.
//!
//! A pass from the last step to the first finds the part of each value that is needed. The steps
//! then run in the reference interpreter on tensors that hold just those parts.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Node, Op, Result, Tensor, TensorType, invalid, require};
use tensorproof_reference::{AllowedTensor, Interpreter, Profile};

use super::reference::{Reference, Step};
use super::selection::Selection;
use crate::case::axes::{OperandAxis, Site};
use crate::case::region::Region;

/// About what the interpreter takes, in nanoseconds. Tiles are sized by these, and not by a clock,
/// so that the same elements are judged on every machine.
mod cost {
    pub(super) const STEP: f64 = 4000.0;
    pub(super) const MOVE: f64 = 20.0;
    pub(super) const OPERAND: f64 = 40.0;
    pub(super) const RESULT: f64 = 150.0;
    pub(super) const FUNCTION: f64 = 300.0;
    pub(super) const MULTIPLY_ADD: f64 = 2.5;
}

pub(super) struct Plan<'a> {
    reference: &'a Reference,
    output: &'a str,
    part: Selection,
    /// The part that is needed of each value.
    needs: FxHashMap<&'a str, Selection>,
    /// Last first.
    tasks: Vec<Task<'a>>,
    /// In nanoseconds.
    pub(super) cost: f64,
}

struct Task<'a> {
    step: &'a Step,
    /// For a node that is not run whole: itself, fitted to the parts of its operands.
    cut: Option<Cut>,
    /// The values that no later step needs.
    spent: Vec<&'a str>,
}

struct Cut {
    node: Node,
    operands: Vec<Option<Selection>>,
}

impl<'a> Plan<'a> {
    /// The plan for a `region` of output number `output`, unless it costs more than `limit`.
    pub(super) fn new(
        reference: &'a Reference,
        output: usize,
        region: &Region,
        limit: f64,
    ) -> Option<Self> {
        let (output, part) = (reference.outputs[output].as_str(), Selection::of(region));
        let needs = FxHashMap::from_iter([(output, part.clone())]);
        let cost = part.count() as f64 * cost::RESULT;
        let mut plan = Plan { reference, output, part, needs, tasks: Vec::new(), cost };
        for step in reference.steps.iter().rev() {
            if step.results().iter().any(|name| plan.needs.contains_key(name)) {
                plan.add(step, limit)?;
            }
        }
        for name in &reference.inputs {
            plan.settle(name);
        }
        (plan.cost <= limit).then_some(plan)
    }

    /// How many indices along each axis of input number `input` are needed, if any are.
    pub(super) fn spans(&self, input: usize) -> Option<Vec<usize>> {
        self.needs.get(&*self.reference.inputs[input]).map(Selection::shape)
    }

    /// What is needed of `name`, once all its uses have been seen.
    fn settle(&mut self, name: &str) -> Option<Selection> {
        let part = self.needs.get_mut(name)?;
        part.sort(self.reference.shape(name));
        Some(part.clone())
    }

    fn need(&mut self, name: &'a str, part: Selection, spent: &mut Vec<&'a str>) {
        match self.needs.get_mut(name) {
            Some(so_far) => so_far.extend(&part),
            None => {
                self.needs.insert(name, part);
                spent.push(name);
            }
        }
    }

    fn spend(&mut self, cost: f64, limit: f64) -> Option<()> {
        self.cost += cost;
        (self.cost <= limit).then_some(())
    }

    fn add(&mut self, step: &'a Step, limit: f64) -> Option<()> {
        let (reference, mut spent, mut cut) = (self.reference, Vec::new(), None);
        self.spend(cost::STEP, limit)?;
        match step {
            Step::Loosen { source, result, .. } => {
                let part = self.settle(result)?;
                self.spend(part.count() as f64 * 2.0 * cost::OPERAND, limit)?;
                self.need(source, part, &mut spent);
            }
            Step::Move { sources, result, layout } => {
                let part = self.settle(result)?;
                self.spend(part.count() as f64 * cost::MOVE, limit)?;
                let shapes = sources.iter().map(|name| reference.shape(name)).collect_vec();
                let mut parts: Vec<Option<Selection>> = vec![None; sources.len()];
                let origins = match shapes.first().and_then(|shape| part.lines(layout, shape)) {
                    Some((first, lines)) => {
                        lines.0.concat().into_iter().chain([first]).map(|at| (0, at)).collect()
                    }
                    None => part.origins(reference.shape(result), layout, &shapes),
                };
                for (source, position) in origins {
                    let empty = || Selection(vec![Vec::new(); shapes[source].len()]);
                    parts[source].get_or_insert_with(empty).push(shapes[source], position);
                }
                for (name, part) in sources.iter().zip(parts) {
                    let Some(mut part) = part else { continue };
                    part.sort(reference.shape(name));
                    self.need(name, part, &mut spent);
                }
            }
            Step::Node(node) => {
                cut = self.cut(node);
                let whole = |name| (name, Selection::whole(reference.shape(name)));
                let operands = match &cut {
                    Some(Cut { operands, .. }) => (node.inputs.iter().zip(operands))
                        .filter_map(|(name, part)| Some((name.as_str(), part.clone()?)))
                        .collect_vec(),
                    None => {
                        self.needs.extend(node.results().map(whole));
                        node.uses().map(whole).collect()
                    }
                };
                let results = node.results().map(|name| self.needs[name].count() as f64).sum();
                self.spend(node_cost(node, &operands, results), limit)?;
                operands.into_iter().for_each(|(name, part)| self.need(name, part, &mut spent));
            }
        }
        self.tasks.push(Task { step, cut, spent });
        Some(())
    }

    /// Cuts `node` down to the needed part of its result, which grows along each axis that it can
    /// only compute whole.
    fn cut(&mut self, node: &'a Node) -> Option<Cut> {
        let reference = self.reference;
        let result =
            node.results().exactly_one().ok().filter(|_| node.subgraphs().next().is_none())?;
        let (mut part, shape) = (self.settle(result)?, reference.shape(result));
        let (types, values) = (&reference.types, &reference.constants);
        let site = Site { node, opset: reference.opset, types, values };
        let mut chosen: FxHashMap<OperandAxis, Vec<usize>> = FxHashMap::default();
        let mut fitted = node.clone();
        for (axis, indices) in part.0.iter_mut().enumerate() {
            let span = indices.first().zip(indices.last()).map(|(&first, &last)| first..last + 1);
            let Some(span) = span.filter(|_| indices.len() < shape[axis]) else {
                *indices = (0..shape[axis]).collect();
                continue;
            };
            let groups = node.int("group").unwrap_or(1) as usize;
            if let Some(ties) = ties(&site, shape, axis) {
                chosen.extend(ties.into_iter().map(|tie| (tie, indices.clone())));
            } else if let Some((pads, read)) = site.crop(shape, (axis, &span), fitted.ints("pads"))
            {
                fitted.attributes.insert("pads".into(), pads.into());
                chosen.insert((0, axis), read.collect());
                *indices = span.collect();
            } else if node.op == Op::Conv && axis == 1 {
                let (width, depth) = (shape[1] / groups, site.shape(1)?[1]);
                let used = indices.iter().map(|channel| channel / width).dedup().collect_vec();
                let spread = |size: usize| {
                    used.iter().flat_map(|it| it * size..(it + 1) * size).collect_vec()
                };
                *indices = spread(width);
                chosen.extend([
                    ((0, 1), spread(depth)),
                    ((1, 0), spread(width)),
                    ((2, 0), spread(width)),
                ]);
                fitted.attributes.insert("group".into(), (used.len() as i64).into());
            } else {
                *indices = (0..shape[axis]).collect();
            }
        }
        self.needs.insert(result, part);
        let operand = |at: usize| {
            let along =
                |(axis, &size)| chosen.remove(&(at, axis)).unwrap_or_else(|| (0..size).collect());
            Some(Selection(site.shape(at)?.iter().enumerate().map(along).collect()))
        };
        Some(Cut { node: fitted, operands: (0..node.inputs.len()).map(operand).collect() })
    }

    /// The results that `profile` allows for these `inputs`.
    pub(super) fn allowed(&self, inputs: &[Tensor], profile: &Profile) -> Result<AllowedTensor> {
        let reference = self.reference;
        let mut run = Run { plan: self, interpreter: Interpreter::new(reference.opset, profile) };
        let leaves = reference.inputs.iter().zip(inputs).chain(&reference.constants);
        for (name, tensor) in leaves.filter(|(name, _)| self.needs.contains_key(name.as_str())) {
            run.interpreter.insert(name, tensor.clone());
        }
        for task in self.tasks.iter().rev() {
            run.perform(task)?;
            task.spent.iter().for_each(|name| run.interpreter.remove(name));
        }
        let name = run.part_of(self.output, &self.part, 0)?;
        run.interpreter.allowed(&name).ok_or_else(|| invalid!("'{name}' is no tensor").into())
    }
}

/// The operands' axes that are cut in step with `axis` of a result of `shape`.
fn ties(site: &Site, shape: &[usize], axis: usize) -> Option<Vec<OperandAxis>> {
    let data = || site.shape(0);
    let along = || {
        Some(site.node.int("axis").unwrap_or(0).rem_euclid(data()?.len().max(1) as i64) as usize)
    };
    match site.node.op {
        Op::BitCast => Some(vec![(0, axis)]),
        Op::Gather => {
            let (along, rank) = (along()?, site.shape(1)?.len());
            Some(vec![match axis.checked_sub(along) {
                None => (0, axis),
                Some(own) if own < rank => (1, own),
                Some(_) => (0, axis + 1 - rank),
            }])
        }
        Op::GatherElements if axis == along()? => Some(vec![(1, axis)]),
        Op::GatherElements => Some(vec![(0, axis), (1, axis)]),
        // Its width is an attribute.
        Op::MatMulNBits if axis + 1 == shape.len() => None,
        _ => site.tied_to(shape, axis),
    }
}

fn node_cost(node: &Node, operands: &[(&str, Selection)], results: f64) -> f64 {
    use Op::*;
    let shape = |at: usize| operands.get(at).map(|it| it.1.shape()).unwrap_or_default();
    let read: f64 = operands.iter().map(|it| it.1.count() as f64).sum();
    let each = match node.op {
        MatMul | Gemm | Einsum | MatMulNBits => {
            cost::RESULT + cost::MULTIPLY_ADD * shape(0).last().copied().unwrap_or(1) as f64
        }
        Conv | ConvTranspose => {
            let window = shape(1).iter().skip(1).product::<usize>() as f64;
            let channels = shape(1).first().map_or(1, |&it| it.max(1)) as f64;
            let groups = node.int("group").unwrap_or(1) as f64;
            cost::RESULT + window * (cost::MULTIPLY_ADD + cost::OPERAND * groups / channels)
        }
        Attention => {
            cost::FUNCTION * shape(1).iter().nth_back(1).copied().unwrap_or(1) as f64 / 16.0
        }
        Cast => 0.0,
        Add | Sub | Mul | Where | Neg | Abs => cost::RESULT,
        _ => cost::FUNCTION,
    };
    results * each + read * cost::OPERAND * if node.op == ReduceLogSumExp { 2.0 } else { 1.0 }
}

/// A plan that is being carried out.
struct Run<'a> {
    plan: &'a Plan<'a>,
    interpreter: Interpreter,
}

impl Run<'_> {
    /// The part of `name` that the interpreter has, or `None` for all of it.
    fn held(&self, name: &str) -> Option<&Selection> {
        let is_whole = self.interpreter.ty(name) == Some(self.plan.reference.ty(name));
        self.plan.needs.get(name).filter(|_| !is_whole)
    }

    fn part_type(&self, name: &str, part: &Selection) -> Result<TensorType> {
        TensorType::new(self.plan.reference.ty(name).dtype(), part.shape())
    }

    /// The name of a value that is just this `part` of `name`. It lasts until `slot` is used again.
    fn part_of(&mut self, name: &str, part: &Selection, slot: usize) -> Result<String> {
        let ty = self.part_type(name, part)?;
        if self.interpreter.ty(name) == Some(&ty) {
            return Ok(name.into());
        }
        let positions = match self.held(name) {
            Some(held) => held.find_all(part),
            None => part.positions(0, &super::reference::strides(self.plan.reference.shape(name))),
        };
        let (picks, own) =
            (positions.into_iter().map(|at| (0, at)).collect_vec(), format!("~{slot}"));
        self.interpreter.pick(&own, ty, &[name], &picks)?;
        Ok(own)
    }

    fn perform(&mut self, Task { step, cut, .. }: &Task) -> Result<()> {
        let Plan { reference, needs, .. } = self.plan;
        match (step, cut) {
            (Step::Loosen { source, result, leeway }, _) => {
                let source = self.part_of(source, &needs[&**result], 0)?;
                self.interpreter.loosen(result, &source, *leeway)?;
            }
            (Step::Move { sources, result, layout }, _) => {
                let (part, shape) = (&needs[&**result], reference.shape(result));
                let shapes = sources.iter().map(|name| reference.shape(name)).collect_vec();
                if let Some(held) = sources.first().and_then(|source| self.held(source))
                    && let Some(lines) = part.lines(layout, shapes[0])
                {
                    let picks = held.find_lines(shapes[0], lines).into_iter().map(|at| (0, at));
                    let (ty, picks) = (self.part_type(result, part)?, picks.collect_vec());
                    return self.interpreter.pick(result, ty, &[&sources[0]], &picks);
                }
                let mut picks = part.origins(shape, layout, &shapes);
                // Only the sources that are picked from have been computed.
                let (mut used, mut known) = (Vec::new(), vec![None; sources.len()]);
                for (source, position) in &mut picks {
                    let (number, held) = *known[*source].get_or_insert_with(|| {
                        used.push(sources[*source].as_str());
                        (used.len() - 1, self.held(&sources[*source]))
                    });
                    *position = held.map_or(*position, |it| it.find(shapes[*source], *position));
                    *source = number;
                }
                self.interpreter.pick(result, self.part_type(result, part)?, &used, &picks)?;
            }
            (Step::Node(node), None) => self.interpreter.eval(node)?,
            (Step::Node(_), Some(Cut { node, operands })) => {
                let mut node = node.clone();
                for (slot, (name, part)) in node.inputs.iter_mut().zip(operands).enumerate() {
                    if let Some(part) = part {
                        *name = self.part_of(name, part, slot)?;
                    }
                }
                self.interpreter.eval(&node)?;
            }
        }
        for name in step.results() {
            let planned = self.part_type(name, &needs[name])?;
            let is_as_planned = self.interpreter.ty(name) == Some(&planned);
            require!(
                is_as_planned,
                "the type of '{name}' depends on the data, and is not {planned}"
            );
        }
        Ok(())
    }
}
