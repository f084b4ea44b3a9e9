//! Moves biases, scales, residuals and clamps into the product or normalisation before them.

use tensorproof_ir::DType;

use super::Readers;
use super::matcher::uniform_f32;
use crate::program::{Binary, Map, Operation, PostOp, Primitive, Program, SHORT_ROW};

/// Enough for a bias, an unfolded batch normalisation, a residual and a clamp on both sides.
const LONGEST: usize = 7;

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    for &value in &readers.needed {
        let definition = &program[value];
        let (Primitive::Map(Map::Binary(op)), DType::F32, &[a, b]) =
            (&definition.primitive, definition.dtype, &definition.args[..])
        else {
            continue;
        };
        // Of two products the later one takes the step, when the other is already in memory.
        let fused = [(a.max(b), a.min(b)), (a.min(b), a.max(b))].into_iter().find_map(
            |(product, operand)| {
                // The order of a bound's operands decides between two zeros.
                let is_bound = || {
                    product == a
                        && uniform_f32(program, operand).is_some_and(|bound| !bound.is_nan())
                };
                let post = match op {
                    Binary::Add => PostOp::Add,
                    Binary::Mul => PostOp::Mul,
                    Binary::Max if is_bound() => PostOp::AtLeast,
                    Binary::Min if is_bound() => PostOp::AtMost,
                    _ => return None,
                };
                program[product].operation().filter(|_| readers.of(product) == 1)?;
                let mut fused = program[product].clone();
                let is_long =
                    |axis: usize| fused.shape[axis..].iter().product::<usize>() > SHORT_ROW;
                let Primitive::Kernel(operation) = &mut fused.primitive else { return None };
                let epilogue = match operation {
                    Operation::MatMul { epilogue } | Operation::Conv { epilogue, .. } => epilogue,
                    Operation::Normalize { axis, epilogue, .. } if is_long(*axis) => epilogue,
                    _ => return None,
                };
                epilogue.push(post);
                fused.args.push(operand);
                (epilogue.len() <= LONGEST).then_some(fused)
            },
        );
        if let Some(fused) = fused {
            program.redefine(value, fused.primitive, &fused.args);
        }
    }
}
