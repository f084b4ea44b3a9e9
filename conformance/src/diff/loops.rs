//! Judging the body of a Loop or a Scan, by unrolling its first iterations.
//!
//! Each iteration is a copy of the body that goes in before the node, and is judged like any other
//! nodes. The node itself is then run for as many iterations, and must agree with the copies.
//! Any later iterations are bounded with the whole node, or else must end where the engine's do.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Dim, Node, Op, Tensor, TensorType};

use super::Study;
use super::drift::{LUCK, drift};
use super::flow::Span;
use super::piece::Piece;
use super::subject::{Shown, Subject};
use crate::case::region;
use crate::report::{Outcome, Reason, Standing};

/// The most iterations of one node that are unrolled.
const ITERATIONS: usize = 32;

/// The nodes in them past which there are no more, after the first two.
const NODES: usize = 512;

/// The nodes in all of a model's copies past which each further loop gets only one.
const ALL_NODES: usize = 1 << 13;

/// The iterations of a node that have been unrolled.
pub(super) struct Unrolling {
    /// The position of the first copy.
    start: usize,
    /// What each iteration called the body's outputs.
    outputs: Vec<Vec<String>>,
    is_complete: bool,
}

/// Which operands and results of a Loop or a Scan are what.
struct Layout<'a> {
    node: &'a Node,
    /// The values that one iteration hands to the next, with a Loop's condition first.
    carried: usize,
}

impl<'a> Layout<'a> {
    fn of(node: &'a Node, opset: u32) -> Option<Self> {
        let carried = match node.op {
            Op::Loop => node.graph("body")?.inputs.len().checked_sub(1).filter(|&it| it > 0)?,
            Op::Scan if opset >= 9 => {
                node.inputs.len().checked_sub(node.int("num_scan_inputs")?.try_into().ok()?)?
            }
            _ => return None,
        };
        (node.graph("body")?.outputs.len() >= carried).then_some(Layout { node, carried })
    }

    fn is_loop(&self) -> bool {
        self.node.op == Op::Loop
    }

    /// The name of an operand, if it is given.
    fn operand(&self, position: usize) -> Option<&'a String> {
        self.node.inputs.get(position).filter(|name| !name.is_empty())
    }

    /// The axis of a scanned tensor of `rank`, and whether it is scanned backwards. `side` is
    /// `input` or `output`.
    fn scan(&self, side: &str, number: usize, rank: usize) -> Option<(usize, bool)> {
        let entry =
            |name| self.node.ints(&format!("scan_{side}_{name}")).and_then(|it| it.get(number));
        let axis = entry("axes").map_or(0, |axis| *axis).checked_rem_euclid(rank as i64)?;
        Some((axis as usize, entry("directions") == Some(&1)))
    }
}

impl Study<'_> {
    /// If the node at `position` is a loop with another iteration to unroll, puts that before it.
    /// Says whether it did.
    pub(super) fn enter_iteration(&mut self, position: usize) -> bool {
        let node = self.subject.node(position).clone();
        let Some(layout) = Layout::of(&node, self.subject.flow.model.opset) else { return false };
        let (Some(body), Some(key)) = (node.graph("body"), node.results().next()) else {
            return false;
        };
        let new = Unrolling { start: position, outputs: Vec::new(), is_complete: false };
        let unrolling = self.loops.entry(key.into()).or_insert(new);
        let done = unrolling.outputs.len();
        let goes_on = self.subject.goes_on(&layout, &unrolling.outputs);
        unrolling.is_complete = goes_on == Some(false);
        let has_room = done < ITERATIONS
            && (done < 2 || position - unrolling.start < NODES)
            && (done < 1 || self.subject.flow.copies() < ALL_NODES);
        let inputs = (goes_on == Some(true) && has_room)
            .then(|| self.subject.body_inputs(&layout, &unrolling.outputs));
        let Some(inputs) = inputs.flatten().filter(|it| it.len() == body.inputs.len()) else {
            return false;
        };
        unrolling.outputs.push(self.subject.flow.unroll(position, body.clone(), inputs));
        self.subject.learn_constants();
        true
    }

    /// Settles a loop by its unrolled iterations, if they decide it. Says whether they did.
    pub(super) fn settle_loop(&mut self, position: usize) -> bool {
        let key = self.subject.node(position).results().next();
        let unrolling =
            key.and_then(|key| self.loops.remove(key)).filter(|it| !it.outputs.is_empty());
        let Some(unrolling) = unrolling else { return false };
        let copies = Span::from_iter(unrolling.start..position);
        if let Some(fault) = self.faults.among(&copies) {
            self.blame(position, fault);
            return true;
        }
        let is_random = !self.subject.random.is_disjoint(&copies);
        let apart = self.subject.apart(position, &unrolling.outputs);
        if !is_random && apart.is_none_or(|drift| drift > LUCK * self.subject.noise(&copies)) {
            return false;
        }
        self.subject.random.extend(is_random.then_some(position));
        let types =
            |names: &Vec<String>| names.iter().map(|it| self.subject.types.get(it)).collect_vec();
        let is_steady = unrolling.outputs.iter().rev().take(2).map(types).all_equal();
        match unrolling.is_complete {
            true => self.enter_by_iterations(position),
            false => {
                self.steady_loops.extend(is_steady.then_some((position, unrolling.outputs.len())))
            }
        }
        unrolling.is_complete
    }

    /// Enters a loop whose verdict is that on its unrolled iterations.
    pub(super) fn enter_by_iterations(&mut self, position: usize) {
        if let Some(count) = self.steady_loops.remove(&position) {
            if !self.subject.ends_like_the_engine(position) {
                let message = format!(
                    "only its first {count} iterations have tight bounds, and it does not end where \
                     the engine's run of it does"
                );
                return self.leave(position, Reason::Vacuous, message);
            }
            let name = self.subject.node(position).label();
            self.model.notes.push(format!(
                "{name} is judged by its first {count} iterations, and ends where the engine's run of it does."
            ));
        }
        self.enter(position, Standing::Probed, Outcome::BOUNDED);
    }
}

impl Subject<'_> {
    fn number(&self, name: &str) -> Option<i64> {
        Some(self.values.get(name)?.bits().exactly_one().ok()? as i64)
    }

    /// Whether the loop at `position` is no further from the engine's results than rounding explains.
    /// Of a random one that cannot be asked.
    fn ends_like_the_engine(&self, position: usize) -> bool {
        let span = Span::from([position]);
        let agrees = |piece: Piece| {
            let drifts = self.drifts(piece.named(&piece.on_engine()?));
            Some(drifts.values().all(|&drift| drift <= LUCK * self.noise(&span)))
        };
        self.random.contains(&position)
            || self.piece(&span, Shown::All).and_then(agrees).unwrap_or(false)
    }

    /// Whether there is an iteration after those that gave `outputs`, if that is known.
    fn goes_on(&self, layout: &Layout, outputs: &[Vec<String>]) -> Option<bool> {
        if !layout.is_loop() {
            let shape = self.values.get(layout.operand(layout.carried)?)?.shape();
            return Some(outputs.len() < shape[layout.scan("input", 0, shape.len())?.0]);
        }
        let trips = layout.operand(0).map_or(Some(i64::MAX), |name| self.number(name))?;
        let condition = layout.operand(1).map(|first| outputs.last().map_or(first, |it| &it[0]));
        let holds = condition.map_or(Some(1), |name| self.number(name))? != 0;
        Some(holds && (outputs.len() as i64) < trips)
    }

    /// The values that the body's inputs stand for in the iteration after those of `outputs`.
    fn body_inputs(&mut self, layout: &Layout, outputs: &[Vec<String>]) -> Option<Vec<String>> {
        let (step, stem) = (outputs.len(), layout.node.results().next()?);
        let feed = |this: &mut Self, number: usize, tensor: Tensor| {
            let name = format!("{stem}#{step}.{number}");
            this.learn(&name, &tensor);
            name
        };
        let first = usize::from(layout.is_loop());
        let mut inputs =
            Vec::from_iter(layout.is_loop().then(|| feed(self, 0, Tensor::scalar(step as i64))));
        for at in 0..layout.carried {
            let handed = outputs.last().map(|it| &it[at]).or(layout.operand(first + at)).cloned();
            inputs.push(handed.unwrap_or_else(|| feed(self, 1, Tensor::scalar(true))));
        }
        for (number, name) in layout.node.inputs.iter().skip(first + layout.carried).enumerate() {
            let (slice, axis) = self.scanned(layout, number, name, step..step + 1)?;
            let mut shape = slice.shape().to_vec();
            shape.remove(axis);
            inputs.push(feed(self, number, reshaped(&slice, shape)?));
        }
        Some(inputs)
    }

    /// What a Scan reads of its scanned input `number` in so many `steps`, and along which axis.
    fn scanned(
        &self,
        layout: &Layout,
        number: usize,
        name: &str,
        steps: Range<usize>,
    ) -> Option<(Tensor, usize)> {
        let tensor = self.values.get(name)?;
        let (axis, is_backward) = layout.scan("input", number, tensor.shape().len())?;
        let (mut part, left) =
            (region::whole(tensor), tensor.shape()[axis].checked_sub(steps.end)?);
        part[axis] = if is_backward { left..left + steps.len() } else { steps };
        Some((region::slice(tensor, &part), axis))
    }

    /// How far the loop at `position`, cut short to the iterations that gave `outputs`, ends from them.
    fn apart(&mut self, position: usize, outputs: &[Vec<String>]) -> Option<f64> {
        let node = self.node(position).clone();
        let layout = Layout::of(&node, self.flow.model.opset)?;
        let mut piece = self.piece(&Span::from([position]), Shown::All)?;
        let graph = &mut piece.case.model.graph;
        let mut shorten = |operand: usize, tensor| {
            let name = format!("{}#short{operand}", node.label());
            graph.nodes.last_mut()?.inputs.get_mut(operand)?.clone_from(&name);
            Some(graph.constants.insert(name, tensor))
        };
        match layout.is_loop() {
            true => _ = shorten(0, Tensor::scalar(outputs.len() as i64))?,
            false => {
                for (number, name) in node.inputs.iter().skip(layout.carried).enumerate() {
                    shorten(
                        layout.carried + number,
                        self.scanned(&layout, number, name, 0..outputs.len())?.0,
                    )?;
                }
            }
        }
        // A scanned length may be declared, and no longer holds.
        graph
            .outputs
            .iter_mut()
            .for_each(|it| it.shape.iter_mut().for_each(|it| it.fill(Dim::Unknown)));
        let results = self.run(&piece).ok()?.pop()?;
        let unrolled = |name: &String| {
            let at = node.outputs.iter().position(|it| it == name)? + usize::from(layout.is_loop());
            let each = outputs.iter().map(|names| self.values.get(names.get(at)?));
            let each = each.collect::<Option<Vec<_>>>()?;
            match at.checked_sub(layout.carried) {
                None => each.last().copied().cloned(),
                Some(number) => {
                    stack(&each, layout.scan("output", number, each[0].shape().len() + 1)?)
                }
            }
        };
        piece
            .named(&results)
            .try_fold(0f64, |most, (name, it)| Some(most.max(drift(&unrolled(name)?, it))))
    }
}

fn reshaped(tensor: &Tensor, shape: Vec<usize>) -> Option<Tensor> {
    Tensor::from_bytes(TensorType::new(tensor.dtype(), shape).ok()?, tensor.bytes().clone()).ok()
}

fn stack(parts: &[&Tensor], (axis, is_backward): (usize, bool)) -> Option<Tensor> {
    let with_axis = |part: &&Tensor| {
        let (before, after) = part.shape().split_at_checked(axis)?;
        reshaped(part, [before, &[1], after].concat())
    };
    let mut parts = parts.iter().map(with_axis).collect::<Option<Vec<_>>>()?;
    if is_backward {
        parts.reverse();
    }
    region::concat(&parts.iter().collect_vec(), axis)
}
