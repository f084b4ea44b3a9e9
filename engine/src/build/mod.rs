//! Builds a [`Program`], and evaluates its constant parts on demand.

mod fold;
pub(crate) mod formula;
mod indexing;
mod maps;
mod pad;
mod products;
mod reductions;
mod views;

use std::sync::Arc;

use tensorproof_ir::{DType, Error, OpError, Tensor, TensorType};

pub(crate) use self::formula::Formula;
pub(crate) use self::maps::wide;
pub(crate) use self::pad::Border;
pub(crate) use self::views::{broadcast_shapes, resized, spliced};
use crate::plan::{Fault, Planner};
use crate::program::{Constant, Definition, Primitive, Program, Seat, Value, fingerprint};

/// Why building stopped.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The node being lowered is invalid or unsupported.
    Refused(OpError),
    /// Evaluating a constant failed, perhaps in an earlier node.
    Failed(Fault),
    /// The node cannot be lowered until this value has been computed.
    Needs(Value),
}

impl From<OpError> for Halt {
    fn from(cause: OpError) -> Self {
        Halt::Refused(cause)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Refused(error.into())
    }
}

pub(crate) type Built<T = Value> = Result<T, Halt>;

pub(crate) struct Builder<'a> {
    pub planner: &'a Planner<'a>,
    program: Program,
    /// For each value that depends on no input, what identifies its data.
    identities: Vec<Option<u64>>,
    origin: usize,
    /// What [`Builder::known`] has yet to return for this node, the last first.
    answers: Vec<Tensor>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(planner: &'a Planner<'a>) -> Self {
        let (program, identities, answers) = Default::default();
        Builder { planner, program, identities, origin: 0, answers }
    }

    /// Starts on node number `origin`. `answers` are the values that it halted for before.
    pub(crate) fn begin_node(&mut self, origin: usize, answers: &[Tensor]) {
        self.origin = origin;
        self.answers = answers.iter().rev().cloned().collect();
    }

    /// Gives `seat` the values that `build` adds.
    pub(crate) fn seated(&mut self, seat: Seat, build: impl FnOnce(&mut Self) -> Built) -> Built {
        let (earlier, result) = (self.program.len(), build(self));
        let added = self.program.values().rev().take(self.program.len() - earlier);
        self.program.seats.extend(added.map(|value| (value, seat)));
        result
    }

    pub(crate) fn definition(&self, value: Value) -> &Definition {
        &self.program[value]
    }

    pub(crate) fn dtype(&self, value: Value) -> DType {
        self.program[value].dtype
    }

    pub(crate) fn shape(&self, value: Value) -> &[usize] {
        &self.program[value].shape
    }

    /// Whether `value` depends on no input.
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.identities[value.index()].is_some()
    }

    /// Adds a primitive. Only the result's size is checked: that the arguments suit the
    /// primitive is for the caller to see to.
    pub(crate) fn push(
        &mut self,
        primitive: Primitive,
        args: &[Value],
        dtype: DType,
        shape: &[usize],
    ) -> Built {
        TensorType::check_size(shape)?;
        Ok(self.define(Definition::new(primitive, args, dtype, shape)))
    }

    /// The plan's input at `position`.
    pub(crate) fn input(&mut self, position: usize, ty: &TensorType) -> Value {
        self.stored(Primitive::Input(position), ty)
    }

    /// A constant that is identified by its content, and so should be small.
    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let identity = fingerprint(&tensor);
        self.identified_constant(&Constant { tensor: Arc::new(tensor), identity })
    }

    pub(crate) fn identified_constant(&mut self, constant: &Constant) -> Value {
        self.stored(Primitive::Constant(constant.clone()), constant.tensor.ty())
    }

    /// The elements of `value`, for a node whose result's shape depends on them. If they depend on
    /// an input this halts; the node is lowered again once they are computed, and must then ask
    /// for the same values in the same order. Each distinct answer costs a plan.
    pub(crate) fn known(&mut self, value: Value) -> Built<Tensor> {
        match self.evaluate(value)? {
            Some(constant) => Ok(Tensor::clone(&constant.tensor)),
            None => self.answers.pop().ok_or(Halt::Needs(value)),
        }
    }

    /// A value for bytes in ONNX's storage, where narrow types are packed.
    fn stored(&mut self, source: Primitive, ty: &TensorType) -> Value {
        if !ty.dtype().is_packed() {
            return self.define(Definition::new(source, &[], ty.dtype(), ty.shape()));
        }
        let bytes = self.define(Definition::new(source, &[], DType::U8, &[ty.byte_len()]));
        self.define(Definition::new(Primitive::Unpack, &[bytes], ty.dtype(), ty.shape()))
    }

    fn define(&mut self, definition: Definition) -> Value {
        let value = self.program.push(definition, self.origin);
        if value.index() == self.identities.len() {
            let Definition { primitive, args, dtype, shape } = &self.program[value];
            let args = args.iter().map(|arg| self.identities[arg.index()]);
            let identity = match (primitive, args.collect::<Option<Vec<u64>>>()) {
                (Primitive::Input(_), _) | (_, None) => None,
                (_, Some(args)) => Some(fingerprint((primitive, args, dtype, shape))),
            };
            self.identities.push(identity);
        }
        value
    }
}
