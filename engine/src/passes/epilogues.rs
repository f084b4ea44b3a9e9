//! Moves biases, scales, residuals and clamps into the product or normalisation before them.

use tensorproof_ir::DType;

use super::Readers;
use super::matcher::{Matcher, uniform_f32};
use crate::program::{
    Binary, Definition, Map, Operation, PostOp, Primitive, Program, SHORT_ROW, Size, Value,
};

/// Enough for a bias, an unfolded batch normalisation, a residual and a clamp on both sides.
const LONGEST: usize = 7;

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    for &value in &readers.needed {
        if let Some(fused) = converting(program, readers, value) {
            program.redefine(value, fused.primitive, &fused.args);
        }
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
                    |axis: usize| fused.shape[axis..].iter().product::<Size>() > SHORT_ROW;
                let Primitive::Kernel(operation) = &mut fused.primitive else { return None };
                let epilogue = match operation {
                    Operation::MatMul { epilogue }
                    | Operation::Conv { epilogue, .. }
                    | Operation::LowBitMatMul { epilogue, .. } => epilogue,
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

/// The integer product that `value` casts to `f32`, once its zero points' shares are subtracted.
fn converting(program: &Program, readers: &Readers, value: Value) -> Option<Definition> {
    let Definition { primitive: Primitive::Map(Map::Cast(_)), args, dtype: DType::F32, .. } =
        &program[value]
    else {
        return None;
    };
    let is_private = |sums: &Value| readers.of(*sums) == 1 && program[*sums].dtype == DType::I32;
    let (mut sums, mut centres) = (Some(args[0]).filter(is_private)?, Vec::new());
    while let Some([minuend, centre]) = Matcher(program).binary(Binary::Sub, sums)
        && centres.len() < 2
    {
        sums = Some(minuend).filter(is_private)?;
        centres.push(centre);
    }
    let mut fused = program[sums].clone();
    let epilogue = match &mut fused.primitive {
        Primitive::Kernel(Operation::MatMul { epilogue }) => epilogue,
        // The depthwise kernel has no such epilogue.
        Primitive::Kernel(Operation::Conv { epilogue, .. })
            if program[fused.args[1]].shape[1] > 1 =>
        {
            epilogue
        }
        _ => return None,
    };
    epilogue.resize(centres.len(), PostOp::Centre);
    fused.args.extend(centres);
    Some(fused)
}
