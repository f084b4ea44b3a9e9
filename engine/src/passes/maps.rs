//! Joins element-wise operations into expressions that make one pass over memory.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::DType;

use super::Readers;
use crate::program::{
    Binary, Definition, Expression, Map, Operation, Primitive, Program, Reduction, Term, Unary,
    Value,
};

/// Keeps an expression's inputs and temporaries within the first-level cache.
const LARGEST: usize = 48;

/// Lets a sum take the squares or magnitudes of its terms itself.
pub(super) fn fuse_into_sums(program: &mut Program, readers: &Readers) {
    for &value in &readers.needed {
        let Definition {
            primitive: Primitive::Kernel(Operation::Reduce { reduction: Reduction::Sum, axes }),
            args,
            dtype: DType::F32,
            ..
        } = &program[value]
        else {
            continue;
        };
        let terms = &program[args[0]];
        let (reduction, x) = match (&terms.primitive, &terms.args[..]) {
            (Primitive::Map(Map::Binary(Binary::Mul)), &[x, y]) if x == y => {
                (Reduction::SumOfSquares, x)
            }
            (Primitive::Map(Map::Unary(Unary::Abs)), &[x]) => (Reduction::SumOfMagnitudes, x),
            _ => continue,
        };
        program.redefine(value, Operation::Reduce { reduction, axes: axes.clone() }, &[x]);
    }
}

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    let (mut absorbed, mut readers) = (vec![false; program.len()], readers.clone());
    for root in std::mem::take(&mut readers.needed).into_iter().rev() {
        if absorbed[root.index()] || !matches!(program[root].primitive, Primitive::Map(_)) {
            continue;
        }
        let mut members = group(program, &readers, root);
        members.iter().for_each(|member| absorbed[member.index()] = true);
        for widening in shared_widenings(program, &members) {
            // Its operand gains a reader, and so must stay a result of its own.
            readers.counts[program[widening].args[0].index()] += 1;
            members.push(widening);
        }
        members.sort();
        let (expression, args) = expression(program, &members);
        program.redefine(root, Operation::Map(expression), &args);
    }
}

/// `root`, and the operations whose results are read only on the way to it.
fn group(program: &Program, readers: &Readers, root: Value) -> Vec<Value> {
    let mut members = vec![root];
    let mut reads: FxHashMap<Value, usize> = FxHashMap::default();
    let mut visited = 0;
    while let Some(&member) = members.get(visited) {
        visited += 1;
        for &arg in &program[member].args {
            let count = reads.entry(arg).or_default();
            *count += 1;
            let is_map = matches!(program[arg].primitive, Primitive::Map(_));
            if is_map && *count == readers.of(arg) && members.len() < LARGEST {
                members.push(arg);
            }
        }
    }
    members
}

/// The casts to a wider type that `members` read. Each reader does better to repeat one than to
/// load its result.
fn shared_widenings(program: &Program, members: &[Value]) -> Vec<Value> {
    let widens = |&value: &Value| {
        let Definition { primitive, args, dtype, .. } = &program[value];
        matches!(primitive, Primitive::Map(Map::Cast(_) | Map::Dequantize(_)))
            && program[args[0]].dtype.bits() < dtype.bits()
    };
    let args = members.iter().flat_map(|&member| &program[member].args);
    args.copied().filter(|arg| widens(arg) && !members.contains(arg)).unique().collect()
}

fn expression(program: &Program, members: &[Value]) -> (Expression, Vec<Value>) {
    let (mut terms, mut args) = (Vec::new(), Vec::new());
    let mut positions: FxHashMap<Value, usize> = FxHashMap::default();
    for &member in members {
        let Primitive::Map(map) = program[member].primitive else { continue };
        let position = |&arg: &Value| {
            *positions.entry(arg).or_insert_with(|| {
                terms.push((Term::Argument(args.len()), program[arg].dtype));
                args.push(arg);
                terms.len() - 1
            })
        };
        let operands = program[member].args.iter().map(position).collect();
        positions.insert(member, terms.len());
        terms.push((Term::Apply(map, operands), program[member].dtype));
    }
    (Expression { terms }, args)
}
