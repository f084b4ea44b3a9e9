//! A model's nested graphs as one list of instructions on numbered values.
//!
//! This is the part of planning that no size bears on, and so is done once: names are resolved,
//! equal literals become one value, and nodes that differ only in their operands share a form. A
//! new shape then reads a few hot nodes, where the model's own would each miss the cache.

mod loops;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::{
    Error, Graph, Model, Node, Op, OpError, Result, Tensor, invalid, require, unsupported,
};

pub(super) use self::loops::{Direction, Repetition};
use crate::plan::NodeError;
use crate::program::{Constant, Stream, fingerprint};

/// The number of a value, unique across subgraphs.
pub(super) type Id = usize;

/// The inputs or outputs of a node, of which some may be left out.
pub(super) type Ids = SmallVec<[Option<Id>; 2]>;

pub(super) struct Instruction {
    pub node: Arc<Node>,
    pub action: Action,
}

pub(super) enum Action {
    Apply {
        /// The position among [`Listing::forms`] of a node that is lowered just as this one is.
        form: usize,
        inputs: Ids,
        outputs: Ids,
    },
    /// Goes on if the condition holds, and else jumps.
    Branch {
        condition: Id,
        otherwise: usize,
    },
    /// Ends a branch: gives each `(from, to)` its outer name, and jumps.
    Yield {
        results: Vec<(Id, Id)>,
        end: usize,
    },
    /// The four parts of the loop with this number in [`Listing::loops`].
    Repeat(usize),
    Enter(usize),
    Return(usize),
    Leave(usize),
}

/// The model's inputs are the first values.
#[derive(Default)]
pub(super) struct Listing {
    pub instructions: Vec<Instruction>,
    pub forms: Vec<Arc<Node>>,
    pub loops: Vec<Repetition>,
    /// The stream of each random instruction, which all of its plans share.
    pub streams: FxHashMap<usize, Stream>,
    pub opset: u32,
    pub constants: FxHashMap<Id, Constant>,
    /// The constants of the main graph, in the order of their names.
    pub initializers: Vec<Constant>,
    pub outputs: Vec<Id>,
    /// For each value, the position after the last instruction that reads it.
    pub read_until: Vec<usize>,
    /// And how often it is read.
    readers: Vec<usize>,
    /// The first literal with each identity, and the latest form with each fingerprint.
    literals: FxHashMap<u64, Id>,
    forms_by_text: FxHashMap<u64, usize>,
}

/// The names in sight, the innermost graph's last.
type Scopes<'a> = Vec<FxHashMap<&'a str, Id>>;

impl Listing {
    /// The model must have been validated.
    pub(super) fn new(Model { graph, opset }: &Model) -> Result<Listing> {
        let mut listing = Listing { opset: *opset, ..Listing::default() };
        let inputs = graph.inputs.iter().map(|_| listing.new_id()).collect();
        listing.outputs = listing.add_graph(graph, inputs, &mut Scopes::new())?;
        for &output in &listing.outputs {
            listing.read_until[output] = usize::MAX;
        }
        Ok(listing)
    }

    /// Names the node that an error is about.
    pub(super) fn blame(&self, NodeError { origin, cause }: NodeError) -> Error {
        match self.instructions.get(origin) {
            Some(instruction) => instruction.node.error([], cause),
            None => cause.into(),
        }
    }

    /// Returns the graph's outputs.
    fn add_graph<'a>(
        &mut self,
        graph: &'a Graph,
        inputs: Vec<Id>,
        scopes: &mut Scopes<'a>,
    ) -> Result<Vec<Id>> {
        scopes.push(FxHashMap::default());
        for (input, id) in graph.inputs.iter().zip(inputs) {
            bring_into_scope(&input.name, id, scopes);
        }
        for (name, tensor) in &graph.constants {
            let id = self.define_constant(name, tensor.clone(), scopes);
            self.initializers.extend((scopes.len() == 1).then(|| self.constants[&id].clone()));
        }
        for node in &graph.nodes {
            let refuse = |cause| node.error([], cause);
            match node.op {
                Op::Constant => {
                    self.define_constant(&node.outputs[0], constant(node).map_err(refuse)?, scopes);
                }
                Op::If => self.add_if(node, scopes)?,
                Op::Loop | Op::Scan | Op::SequenceMap => self.add_loop(node, scopes)?,
                _ => {
                    if node.op.is_random() {
                        let position = self.instructions.len();
                        let seed = node.float("seed").map(f32::to_bits);
                        let seed = seed.map_or(!(position as u64), u64::from);
                        self.streams.insert(position, Stream::new(seed));
                    }
                    let inputs = node.inputs.iter().map(|name| self.read(name, scopes)).collect();
                    let outputs = node
                        .outputs
                        .iter()
                        .map(|name| (!name.is_empty()).then(|| self.define(name, scopes)));
                    let (outputs, node) = (outputs.collect(), Arc::new(node.clone()));
                    let action = Action::Apply { form: self.form(&node), inputs, outputs };
                    self.instructions.push(Instruction { node, action });
                }
            }
        }
        let outputs =
            graph.outputs.iter().filter_map(|output| self.read(&output.name, scopes)).collect();
        scopes.pop();
        Ok(outputs)
    }

    fn add_if<'a>(&mut self, node: &'a Node, scopes: &mut Scopes<'a>) -> Result<()> {
        let label = Arc::new(node.clone());
        let condition = self.read(&node.inputs[0], scopes).expect("validation found the condition");
        let start = self.instructions.len();
        self.instructions.push(Instruction {
            node: label.clone(),
            action: Action::Branch { condition, otherwise: 0 },
        });
        let mut yields = Vec::new();
        for branch in ["then_branch", "else_branch"].into_iter().filter_map(|name| node.graph(name))
        {
            if !branch.inputs.is_empty() || branch.outputs.len() != node.outputs.len() {
                return Err(node.error(
                    [],
                    invalid!(
                        "each branch must take no input and give {} outputs",
                        node.outputs.len()
                    ),
                ));
            }
            let results = self.add_graph(branch, Vec::new(), scopes)?;
            yields.push((self.instructions.len(), results));
            self.instructions.push(Instruction {
                node: label.clone(),
                action: Action::Yield { results: vec![], end: 0 },
            });
        }
        self.instructions[start].action = Action::Branch { condition, otherwise: yields[0].0 + 1 };
        let outputs: Vec<Id> = node.outputs.iter().map(|name| self.define(name, scopes)).collect();
        for (position, results) in yields {
            let results = results.into_iter().zip(outputs.iter().copied()).collect();
            self.instructions[position].action =
                Action::Yield { results, end: self.instructions.len() };
        }
        Ok(())
    }

    /// Lowering sees a node's op and attributes, and which of its outputs are named.
    fn form(&mut self, node: &Arc<Node>) -> usize {
        // The text tells the two zeros apart, and equality tells long tensors apart.
        let named: Vec<bool> = node.outputs.iter().map(|name| !name.is_empty()).collect();
        let text = fingerprint((node.op, named, format!("{:?}", node.attributes)));
        let known = self.forms_by_text.get(&text).copied();
        known.filter(|&form| self.forms[form].attributes == node.attributes).unwrap_or_else(|| {
            self.forms.push(node.clone());
            self.forms_by_text.insert(text, self.forms.len() - 1);
            self.forms.len() - 1
        })
    }

    fn define<'a>(&mut self, name: &'a str, scopes: &mut Scopes<'a>) -> Id {
        bring_into_scope(name, self.new_id(), scopes)
    }

    fn new_id(&mut self) -> Id {
        self.read_until.push(0);
        self.readers.push(0);
        self.read_until.len() - 1
    }

    fn define_constant<'a>(
        &mut self,
        name: &'a str,
        tensor: Tensor,
        scopes: &mut Scopes<'a>,
    ) -> Id {
        /// Up to this many bytes are compared, so that repeated literals count as one value.
        const LITERAL: usize = 64;
        let literal = (tensor.bytes().len() <= LITERAL).then(|| fingerprint(&tensor));
        if let Some(&id) = literal.and_then(|identity| self.literals.get(&identity)) {
            return bring_into_scope(name, id, scopes);
        }
        let id = self.define(name, scopes);
        self.literals.extend(literal.map(|identity| (identity, id)));
        self.constants
            .insert(id, Constant::new(tensor, literal.unwrap_or_else(|| fingerprint(id))));
        id
    }

    /// Notes that the next instruction reads `name`.
    fn read(&mut self, name: &str, scopes: &Scopes) -> Option<Id> {
        let id = *scopes.iter().rev().find_map(|scope| scope.get(name))?;
        self.note_read(id);
        Some(id)
    }

    fn note_read(&mut self, id: Id) {
        self.read_until[id] = self.instructions.len() + 1;
        self.readers[id] += 1;
    }
}

fn bring_into_scope<'a>(name: &'a str, id: Id, scopes: &mut Scopes<'a>) -> Id {
    if let Some(scope) = scopes.last_mut().filter(|_| !name.is_empty()) {
        scope.insert(name, id);
    }
    id
}

fn constant(node: &Node) -> Result<Tensor, OpError> {
    require!(node.attributes.len() == 1, "it needs one value, not {}", node.attributes.len());
    node.attributes
        .values()
        .find_map(|value| value.to_tensor())
        .ok_or_else(|| unsupported!("string elements"))
}
