//! The parts from which passes recognise patterns.

use tensorproof_ir::DType;

use crate::program::{
    Binary, Definition, Dims, Map, Move, Operation, Primitive, Program, Reduction, Size, Unary,
    Value,
};

/// Each method gives the operands of a value, if it has the form that the method is named for.
pub(super) struct Matcher<'a>(pub &'a Program);

impl Matcher<'_> {
    pub(super) fn reduced(&self, wanted: Reduction, value: Value) -> Option<(Value, &[usize])> {
        match self.0[value].operation()? {
            Operation::Reduce { reduction, axes } if *reduction == wanted => {
                Some((self.0[value].args[0], axes))
            }
            _ => None,
        }
    }

    /// A broadcast that leaves each axis where it is.
    pub(super) fn spread(&self, value: Value) -> Option<Value> {
        let (Primitive::View(view), &[source]) =
            (&self.0[value].primitive, &self.0[value].args[..])
        else {
            return None;
        };
        let (from, to) = (&self.0[source].shape, &self.0[value].shape);
        let moving = view.moves.iter().copied().filter(|step| to[step.axis] != 1);
        let kept: Dims = (0..from.len()).filter(|&axis| from[axis] != 1).collect();
        let in_place =
            from.len() == to.len() && moving.eq(kept.iter().map(|&axis| Move::along(axis, axis)));
        (in_place && kept.iter().all(|&axis| from[axis] == to[axis])).then_some(source)
    }

    pub(super) fn with_number(&self, op: Binary, value: Value, number: f32) -> Option<Value> {
        self.either_way(op, value, |x, other| self.is(other, number).then_some(x))
    }

    pub(super) fn either_way<T>(
        &self,
        op: Binary,
        value: Value,
        matches: impl Fn(Value, Value) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.binary(op, value)?;
        matches(a, b).or_else(|| matches(b, a))
    }

    pub(super) fn unary(&self, op: Unary, value: Value) -> Option<Value> {
        matches!(self.0[value].primitive, Primitive::Map(Map::Unary(own)) if own == op)
            .then(|| self.0[value].args[0])
    }

    pub(super) fn binary(&self, op: Binary, value: Value) -> Option<[Value; 2]> {
        let definition = &self.0[value];
        matches!(definition.primitive, Primitive::Map(Map::Binary(own)) if own == op)
            .then(|| [definition.args[0], definition.args[1]])
    }

    pub(super) fn is(&self, value: Value, number: f32) -> bool {
        uniform_f32(self.0, value) == Some(number)
    }

    /// Whether `size` fills an `f32` value.
    pub(super) fn is_size(&self, value: Value, size: Size) -> bool {
        if size.is_constant() {
            return self.is(value, size.concrete() as f32);
        }
        let Definition { primitive, args, dtype, .. } = &self.0[unviewed(self.0, value)];
        matches!((primitive, dtype), (Primitive::Map(Map::Cast(_)), DType::F32))
            && matches!(&self.0[args[0]].primitive, Primitive::Sizes(sizes) if *sizes == [size])
    }
}

/// The one element that fills an `f32` value, if that is a constant.
pub(super) fn uniform_f32(program: &Program, value: Value) -> Option<f32> {
    match &program[unviewed(program, value)] {
        Definition { primitive: Primitive::Constant(constant), dtype: DType::F32, .. } => {
            bytemuck::try_pod_read_unaligned(constant.small_bytes()?).ok()
        }
        _ => None,
    }
}

/// What `value` only rearranges, which may be itself.
fn unviewed(program: &Program, mut value: Value) -> Value {
    while matches!(program[value].primitive, Primitive::View(_) | Primitive::Reshape) {
        value = program[value].args[0];
    }
    value
}
