//! The order of axes that each value's readers prefer, worked out from the outputs backwards.

use tensorproof_kernels::row_major_order;

use crate::program::{Definition, Dims, Operation, Primitive, Program, Size, Value};

/// For each value, the order of axes in which its first reader would need no copy.
pub(super) fn preferred_orders(program: &Program, outputs: &[Value]) -> Vec<Option<Dims>> {
    let rows = |value: Value| Some(row_major_order(program[value].shape.len()));
    let mut preferences: Vec<Option<Dims>> = vec![None; program.len()];
    outputs.iter().for_each(|&output| preferences[output.index()] = rows(output));
    for value in program.values().rev() {
        let (Definition { primitive, args, shape, .. }, preference) =
            (&program[value], preferences[value.index()].clone());
        for &arg in args {
            let rank = program[arg].shape.len();
            let passed_on = match primitive {
                Primitive::Reshape if changes_sizes(shape, &program[arg].shape) => rows(arg),
                Primitive::Reshape => preference
                    .as_ref()
                    .map(|order| reshaped_order(order, shape, &program[arg].shape)),
                Primitive::Map(_) | Primitive::Kernel(Operation::Map(_)) | Primitive::Concat(_) => {
                    preference.clone()
                }
                Primitive::View(view) => preference.as_ref().and_then(|order| {
                    let source = |axis| {
                        view.moves.iter().find(|step| step.axis == axis).map(|step| step.source)
                    };
                    let order: Dims = order.iter().filter_map(|&axis| source(axis)).collect();
                    (order.len() == rank && (0..rank).all(|axis| order.contains(&axis)))
                        .then_some(order)
                }),
                _ => None,
            };
            if passed_on.is_some() {
                preferences[arg.index()] = passed_on;
            }
        }
    }
    preferences
}

/// Whether two shapes differ by more than axes of size 1.
fn changes_sizes(a: &[Size], b: &[Size]) -> bool {
    !a.iter().filter(|&&size| size != 1).eq(b.iter().filter(|&&size| size != 1))
}

/// `order` of the axes of `shape`, for a shape `other` that differs only by axes of size 1.
fn reshaped_order(order: &[usize], shape: &[Size], other: &[Size]) -> Dims {
    let places: Dims = (0..other.len()).filter(|&axis| other[axis] != 1).collect();
    let rank_of = |axis: usize| shape[..axis].iter().filter(|&&size| size != 1).count();
    let mut reordered = row_major_order(other.len());
    for (&place, &axis) in places.iter().zip(order.iter().filter(|&&axis| shape[axis] != 1)) {
        reordered[place] = places[rank_of(axis)];
    }
    reordered
}
