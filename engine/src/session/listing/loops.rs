//! Loop, Scan and SequenceMap as one kind of loop.
//!
//! A loop is listed as `Repeat`, `Enter`, its body, `Return` and `Leave`. It counts, carries states
//! and collects what each iteration yields. `Enter` picks an iteration's entries by the count, and
//! `Leave` turns what was collected the way that the op asks.

use std::ops::Range;
use std::sync::Arc;

use tensorproof_ir::{Graph, Node, Op, OpError, Result, TensorType, ValueInfo, invalid, require};

use super::{Action, Id, Instruction, Listing, Scopes};

/// The axis along which a tensor is scanned or stacked, and whether that goes from the end.
#[derive(Clone, Copy, Default)]
pub(in crate::session) struct Direction {
    pub axis: i64,
    pub reverses: bool,
}

/// What a loop is given.
#[derive(Default)]
pub(in crate::session) struct Header {
    /// Whether it goes through sequences and makes sequences, as SequenceMap does.
    pub maps: bool,
    /// The most iterations.
    pub limit: Option<Id>,
    pub condition: Option<Id>,
    pub initial: Vec<Id>,
    pub sources: Vec<(Id, Direction)>,
    /// One for each stacked output.
    pub directions: Vec<Direction>,
}

/// What one iteration sees.
pub(in crate::session) struct Parameters {
    /// The `i64` number of the iteration.
    pub counter: Id,
    /// A Loop's own inputs for that number and for its condition, each with its rank.
    pub controls: Option<[(Id, usize); 2]>,
    pub states: Vec<Id>,
    pub entries: Vec<Id>,
}

pub(in crate::session) struct Repetition {
    pub header: Header,
    pub parameters: Parameters,
    /// Whether to go on, unless that is ignored.
    pub proceeds: Option<Id>,
    /// The next states, and then what is yielded.
    pub results: Vec<Id>,
    /// The type of each yield that is stacked, where it is declared in full. These come first.
    pub declared: Vec<Option<TensorType>>,
    /// For each yield that goes into a sequence, the one that it is appended to.
    pub lists: Vec<Option<Id>>,
    /// The last states, and then what was collected.
    pub outputs: Vec<Id>,
    /// The values that the body defines.
    pub locals: Range<Id>,
    /// From `Enter` up to `Return`.
    pub instructions: Range<usize>,
}

/// How the body of a loop is listed, given its inputs.
type AddBody<'f> = dyn FnMut(&mut Listing, Vec<Id>) -> Result<Vec<Id>> + 'f;

impl Listing {
    pub(super) fn add_loop<'a>(&mut self, node: &'a Node, scopes: &mut Scopes<'a>) -> Result<()> {
        let body = node.graph("body").expect("validation found the body");
        let inputs: Vec<_> = node.inputs.iter().map(|name| self.read(name, scopes)).collect();
        let header =
            header(node, body, &inputs, self.opset).map_err(|cause| node.error([], cause))?;
        let label = Arc::new(node.clone());
        let mut add_body = |listing: &mut Listing, ids| listing.add_graph(body, ids, scopes);
        let outputs = match node.op == Op::Scan && self.opset < 9 {
            true => self.add_batches(&label, header, &mut add_body)?,
            false => self.add_repetition(&label, header, &body.outputs, &mut add_body)?,
        };
        for (name, id) in node.outputs.iter().zip(outputs) {
            super::bring_into_scope(name, id, scopes);
        }
        Ok(())
    }

    /// The first version of Scan, which scans each entry of a batch by itself.
    fn add_batches(
        &mut self,
        node: &Arc<Node>,
        each: Header,
        add_body: &mut AddBody,
    ) -> Result<Vec<Id>> {
        let scanned = each.sources.iter().map(|source| &source.0);
        let batched = each.initial.iter().chain(scanned).chain(&each.limit);
        let header = Header {
            sources: batched.map(|&id| (id, Direction::default())).collect(),
            directions: vec![Direction::default(); each.initial.len() + each.directions.len()],
            ..Header::default()
        };
        let declared = node.graph("body").map_or(&[][..], |body| &body.outputs);
        self.add_repetition(node, header, &[], &mut |listing, entries| {
            let mut entries = entries.into_iter();
            let header = Header {
                initial: entries.by_ref().take(each.initial.len()).collect(),
                sources: each.sources.iter().zip(&mut entries).map(|(it, id)| (id, it.1)).collect(),
                limit: entries.next(),
                directions: each.directions.clone(),
                ..Header::default()
            };
            listing.add_repetition(node, header, declared, add_body)
        })
    }

    /// Returns the loop's outputs. `declared` are those of its body.
    fn add_repetition(
        &mut self,
        node: &Arc<Node>,
        mut header: Header,
        declared: &[ValueInfo],
        add_body: &mut AddBody,
    ) -> Result<Vec<Id>> {
        let add = |listing: &mut Listing, action, reads: &[Id]| {
            reads.iter().for_each(|&id| listing.note_read(id));
            listing.instructions.push(Instruction { node: node.clone(), action });
            listing.instructions.len() - 1
        };
        let mut sizing: Vec<Id> = header.sources.iter().map(|source| source.0).collect();
        sizing.extend(header.limit.filter(|_| node.op == Op::Scan));
        let repeat = add(self, Action::Repeat(0), &header.initial);

        let first = self.read_until.len();
        let inputs = node.graph("body").map_or(&[][..], |body| &body.inputs);
        let rank =
            |at: usize| usize::from(inputs[at].shape.as_ref().is_some_and(|it| it.len() == 1));
        let mut parameters = Parameters {
            counter: self.new_id(),
            controls: (node.op == Op::Loop).then(|| [0, 1].map(|at| (self.new_id(), rank(at)))),
            states: header.initial.iter().map(|_| self.new_id()).collect(),
            entries: header.sources.iter().map(|_| self.new_id()).collect(),
        };
        self.note_read(parameters.counter);
        let enter = add(self, Action::Enter(0), &sizing);
        let controls = parameters.controls.iter().flatten().map(|control| &control.0);
        let given = controls.chain(&parameters.states).chain(&parameters.entries);
        let mut results = add_body(self, given.copied().collect())?;
        let verdict = (node.op == Op::Loop).then(|| results.remove(0));
        let named: Vec<Id> = results.iter().map(|_| self.new_id()).collect();
        let (mut outputs, mut lists) = (named.clone(), Vec::new());
        if header.maps {
            lists.extend(header.directions.drain(..).map(|_| None));
        }
        // A state that is only appended to would change the body's shapes at each iteration.
        for state in (0..header.initial.len()).rev() {
            if let Some(entry) = self.take_append(parameters.states[state], results[state], enter) {
                parameters.states.remove(state);
                lists.push(Some(header.initial.remove(state)));
                results[state] = entry;
                results[state..].rotate_left(1);
                outputs[state..].rotate_left(1);
            }
        }
        let end = add(self, Action::Return(0), &results);
        let locals = first..self.read_until.len();
        sizing.extend(lists.iter().flatten().chain(&outputs));
        add(self, Action::Leave(self.loops.len()), &sizing);
        self.instructions[repeat].action = Action::Repeat(self.loops.len());
        self.instructions[enter].action = Action::Enter(self.loops.len());
        self.instructions[end].action = Action::Return(self.loops.len());
        let yields = header.directions.len();
        let fixed = |back: usize| declared.iter().nth_back(back)?.fixed_type()?.ok();
        self.loops.push(Repetition {
            proceeds: verdict.filter(|_| header.condition.is_some()),
            declared: (0..yields).rev().map(fixed).collect(),
            instructions: enter..end,
            outputs,
            lists,
            header,
            parameters,
            results,
            locals,
        });
        Ok(named)
    }

    /// If all that a body from `start` on does with `state` is to append to it and give that as
    /// `result`, removes that step and returns what it appends.
    fn take_append(&mut self, state: Id, result: Id, start: usize) -> Option<Id> {
        let position = self.read_until[state].checked_sub(1).filter(|&it| it > start)?;
        let Instruction { node, action } = self.instructions.get_mut(position)?;
        let Action::Apply { inputs, outputs, .. } = action else { return None };
        let [Some(list), Some(entry)] = inputs[..] else { return None };
        let appends =
            node.op == Op::SequenceInsert && list == state && outputs[..] == [Some(result)];
        (appends && self.readers[state] == 1 && self.readers[result] == 1).then(|| {
            *action = Action::Yield { results: Vec::new(), end: position + 1 };
            entry
        })
    }
}

fn header(node: &Node, body: &Graph, inputs: &[Option<Id>], opset: u32) -> Result<Header, OpError> {
    let optional = |position: usize| inputs.get(position).copied().flatten();
    let (skipped, controls) = match node.op {
        Op::Loop => (2, [2, 1]),
        Op::Scan if opset < 9 => (1, [0, 0]),
        _ => (0, [0, 0]),
    };
    let given: Option<Vec<Id>> = inputs.iter().skip(skipped).copied().collect();
    let mut initial = given.ok_or_else(|| invalid!("an input has no name"))?;
    let (takes, gives) = (controls[0] + initial.len(), body.outputs.len());
    require!(body.inputs.len() == takes, "the body must take {takes} inputs");
    let scanned = match node.op {
        Op::Loop => 0,
        Op::Scan => node.int("num_scan_inputs").unwrap_or(0),
        _ => initial.len() as i64,
    };
    let fits = node.op == Op::Loop || (1..=initial.len() as i64).contains(&scanned);
    require!(fits, "it cannot scan {scanned} of {} inputs", initial.len());
    let sources = initial.split_off(initial.len() - scanned as usize);
    let least = controls[1] + initial.len().max(node.outputs.len());
    require!(gives >= least, "the body must give at least {least} outputs, not {gives}");
    let input_order = if opset < 9 { "directions" } else { "scan_input_directions" };
    let scanning = directions(node, ["scan_input_axes", input_order], sources.len())?;
    let yields = gives - controls[1] - initial.len();
    Ok(Header {
        maps: node.op == Op::SequenceMap,
        limit: optional(0).filter(|_| skipped > 0),
        condition: optional(1).filter(|_| skipped > 1),
        initial,
        sources: sources.into_iter().zip(scanning).collect(),
        directions: directions(node, ["scan_output_axes", "scan_output_directions"], yields)?,
    })
}

fn directions(node: &Node, names: [&str; 2], count: usize) -> Result<Vec<Direction>, OpError> {
    let zeros = vec![0; count];
    let [axes, flags] = names.map(|name| node.ints(name).unwrap_or(&zeros));
    let fits =
        [axes.len(), flags.len()] == [count; 2] && flags.iter().all(|it| matches!(it, 0 | 1));
    require!(fits, "axes {axes:?} and directions {flags:?} do not describe {count} tensors");
    let direction = |(&axis, &flag): (&i64, &i64)| Direction { axis, reverses: flag == 1 };
    Ok(axes.iter().zip(flags).map(direction).collect())
}
