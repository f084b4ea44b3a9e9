//! An expression compiled to stages that each run over one cache-sized block of elements.

use smallvec::SmallVec;

use super::call::Call;
use super::select::{Id, Operation, Work};
use crate::simd::Isa;
use crate::simd::chain::{Chain, Opcode, Register};

/// Registers are numbered: the inputs, then the result, then the temporaries.
pub(super) struct Stages {
    isa: Isa,
    stages: Vec<Stage>,
    pub inputs: Vec<Input>,
    /// Whether each temporary is [`Register::Local`].
    pub temporaries: Vec<bool>,
    /// The bytes in the widest element of any register.
    pub widest: usize,
    /// Of one element, in halves of a simple operation.
    pub cost: usize,
}

pub(super) struct Input {
    pub content: Content,
    /// Loops need a whole block even of a value that is the same throughout.
    pub read_by_loop: bool,
}

pub(super) enum Content {
    Argument(usize),
    Literal(f32),
}

enum Stage {
    Chain(Chain),
    Loop { call: Call, operands: SmallVec<[usize; 3]>, result: usize, width: usize },
}

impl Stages {
    pub(super) fn new(isa: Isa, operations: Vec<Operation>) -> Stages {
        let uses = Uses::new(&operations);
        let result = operations.len() - 1;
        let widest = operations.iter().map(|operation| operation.width).max().unwrap_or(1);
        let loops = operations.iter().filter(|it| matches!(it.work, Work::Loop(_))).count();
        let cost = operations.len().div_ceil(2) + 2 * loops;
        let (stages, inputs, temporaries) = Default::default();
        let mut this = Stages { isa, stages, inputs, temporaries, widest, cost };
        let mut registers = vec![usize::MAX; operations.len()];
        for (id, operation) in operations.iter().enumerate() {
            let content = match operation.work {
                Work::Argument(position) => Content::Argument(position),
                Work::Literal(value) => Content::Literal(value),
                Work::Machine(_) | Work::Loop(_) => continue,
            };
            registers[id] = this.inputs.len();
            this.inputs.push(Input { content, read_by_loop: uses.by_loop[id] });
        }
        registers[result] = this.inputs.len();

        // The operation whose value each temporary holds.
        let mut holders: Vec<Id> = Vec::new();
        for (id, Operation { work, operands, width }) in operations.into_iter().enumerate() {
            if uses.stage[id] == INPUT {
                continue;
            }
            if id != result && uses.needs_memory[id] {
                let local = uses.stage[uses.last[id]] == uses.stage[id];
                // A chain goes chunk by chunk, so a whole block is free only once its stage ends.
                let is_free = |held: Id| {
                    if local {
                        uses.last[held] < id
                    } else {
                        uses.stage[uses.last[held]] < uses.stage[id]
                    }
                };
                let free = (0..holders.len())
                    .find(|&t| this.temporaries[t] == local && is_free(holders[t]));
                let temporary = free.unwrap_or_else(|| {
                    this.temporaries.push(local);
                    holders.push(id);
                    holders.len() - 1
                });
                holders[temporary] = id;
                registers[id] = this.inputs.len() + 1 + temporary;
            }
            let operands = operands.iter().map(|&operand| registers[operand]).collect();
            match work {
                Work::Loop(call) => {
                    this.stages.push(Stage::Loop { call, operands, result: registers[id], width })
                }
                Work::Machine(opcode) => {
                    let target = (id == result || uses.needs_memory[id]).then_some(registers[id]);
                    this.extend_chain(opcode, &operands, uses.continues[id], target);
                }
                Work::Argument(_) | Work::Literal(_) => {}
            }
        }
        this
    }

    fn extend_chain(
        &mut self,
        opcode: Opcode,
        operands: &[usize],
        continues: bool,
        target: Option<usize>,
    ) {
        if !matches!(self.stages.last(), Some(Stage::Chain(_))) {
            self.stages.push(Stage::Chain(Chain::default()));
        }
        let Some(Stage::Chain(chain)) = self.stages.last_mut() else { return };
        let load = (!continues).then_some(operands[0]);
        match opcode {
            _ if opcode.loads() => chain.push(None, opcode, operands, target),
            _ if opcode.stores() => chain.push(load, opcode, target.as_slice(), None),
            _ => chain.push(load, opcode, &operands[1..], target),
        }
    }

    /// Whether a loop reads the argument at `position`.
    pub(super) fn loops_read(&self, position: usize) -> bool {
        let is_it =
            |input: &Input| matches!(input.content, Content::Argument(at) if at == position);
        self.inputs.iter().any(|input| is_it(input) && input.read_by_loop)
    }

    /// Whether registers need room for a whole chunk.
    pub(super) fn has_chain(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Chain(_)))
    }

    /// Whether nothing has to be held for a whole block, which may then be of any length.
    pub(super) fn streams(&self) -> bool {
        let is_held =
            |source: &Input| source.read_by_loop && matches!(source.content, Content::Literal(_));
        self.temporaries.iter().all(|&local| local) && !self.inputs.iter().any(is_held)
    }

    pub(super) fn run(&self, registers: &mut [Register], [rows, len]: [usize; 2]) {
        for stage in &self.stages {
            match stage {
                Stage::Chain(chain) => chain.run(self.isa, registers, [rows, len]),
                Stage::Loop { call, operands, result, width } => {
                    let mut target =
                        std::mem::replace(&mut registers[*result], Register::Read(&[]));
                    if let Register::Write(output) = &mut target {
                        let operand = |position| {
                            operands
                                .get(position)
                                .map_or(&[][..], |&r: &usize| registers[r].bytes())
                        };
                        call(
                            &[operand(0), operand(1), operand(2)],
                            &mut output[..rows * len * width],
                        );
                    }
                    registers[*result] = target;
                }
            }
        }
    }
}

/// The stage of an argument or literal, which is there before any.
const INPUT: usize = 0;

/// What is known of each operation from those that read it.
struct Uses {
    stage: Vec<usize>,
    /// The last reader.
    last: Vec<Id>,
    /// Whether the first operand is still in the accumulator.
    continues: Vec<bool>,
    needs_memory: Vec<bool>,
    by_loop: Vec<bool>,
}

impl Uses {
    fn new(operations: &[Operation]) -> Uses {
        let flags = || vec![false; operations.len()];
        let mut uses = Uses {
            stage: vec![INPUT; operations.len()],
            last: (0..operations.len()).collect(),
            continues: flags(),
            needs_memory: flags(),
            by_loop: flags(),
        };
        // What the accumulator holds, while a chain is open.
        let (mut stage, mut accumulator) = (INPUT, None);
        for (id, Operation { work, operands, .. }) in operations.iter().enumerate() {
            match *work {
                Work::Argument(_) | Work::Literal(_) => continue,
                Work::Loop(_) => {
                    (stage, accumulator) = (stage + 1, None);
                    operands.iter().for_each(|&operand| uses.by_loop[operand] = true);
                }
                Work::Machine(opcode) => {
                    stage += usize::from(accumulator.is_none());
                    uses.continues[id] = !opcode.loads() && accumulator == Some(operands[0]);
                    accumulator = Some(if opcode.stores() { operands[0] } else { id });
                }
            }
            uses.stage[id] = stage;
            for (position, &operand) in operands.iter().enumerate() {
                uses.last[operand] = id;
                uses.needs_memory[operand] |= position > 0 || !uses.continues[id];
            }
        }
        uses
    }
}
