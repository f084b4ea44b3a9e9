//! Moves biases, scales, residuals and clamps into the product or normalisation before them.

use tensorproof_ir::DType;

use super::Readers;
use super::matcher::uniform_f32;
use crate::program::{Binary, Map, Post, Primitive, Program, SHORT_ROW};

/// Enough for a bias, an unfolded batch normalisation, a residual and a clamp on both sides.
const LONGEST: usize = 7;

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    for value in program.values() {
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
                    Binary::Add => Post::Add,
                    Binary::Mul => Post::Mul,
                    Binary::Max if is_bound() => Post::AtLeast,
                    Binary::Min if is_bound() => Post::AtMost,
                    _ => return None,
                };
                let mut fused =
                    Some(&program[product]).filter(|_| readers.of(product) == 1)?.clone();
                let is_long =
                    |axis: usize| fused.shape[axis..].iter().product::<usize>() > SHORT_ROW;
                let epilogue = match &mut fused.primitive {
                    Primitive::MatMul { epilogue } | Primitive::Conv { epilogue, .. } => epilogue,
                    Primitive::Normalize { axis, epilogue, .. } if is_long(*axis) => epilogue,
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
