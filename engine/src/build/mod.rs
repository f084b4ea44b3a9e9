//! Builds a [`Program`], and evaluates its constant parts on demand.

mod fold;
pub(crate) mod formula;
mod indexing;
mod loops;
mod maps;
mod pad;
mod products;
mod reductions;
mod views;

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tensorproof_ir::{DType, Error, OpError, Tensor, TensorType};

pub(crate) use self::formula::Formula;
pub(crate) use self::loops::Yielded;
pub(crate) use self::maps::wide;
pub(crate) use self::pad::Border;
pub(crate) use self::views::{broadcast_shapes, resized, spliced};
use crate::plan::{NodeError, Planner};
use crate::program::{
    Constant, Definition, Operation, Plain, Primitive, Program, Stream, Value, fingerprint,
};

/// Why building stopped.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The node being lowered is invalid or unsupported.
    Refused(OpError),
    /// Evaluating a constant failed, perhaps in an earlier node.
    Failed(NodeError),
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
    /// Where the node that is being lowered draws its random numbers.
    pub stream: Stream,
    program: Program,
    /// Finds an earlier definition by its hash, so that nothing is computed twice.
    by_hash: FxHashMap<u64, Value>,
    /// The results of folding, which the plan keeps so that other plans can find them.
    folded: Vec<Constant>,
    /// Whether each value depends on no input.
    are_constant: Vec<bool>,
    /// What identifies the data of such a value, as far as that has been asked.
    identities: FxHashMap<Value, u64>,
    /// The scalars and lists of sizes that lowering has made, by their type, rank and bits.
    literals: FxHashMap<(DType, usize, SmallVec<[u64; 4]>), Value>,
    origin: usize,
    /// What [`Builder::known`] has yet to return for this node, the last first.
    answers: Vec<Tensor>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(planner: &'a Planner<'a>) -> Self {
        let (program, by_hash, folded, are_constant, identities, literals, answers) =
            Default::default();
        Builder {
            planner,
            stream: Stream::new(0),
            program,
            by_hash,
            folded,
            are_constant,
            identities,
            literals,
            origin: 0,
            answers,
        }
    }

    /// Makes room for about so many more values.
    pub(crate) fn reserve(&mut self, values: usize) {
        self.program.reserve(values);
        self.by_hash.reserve(values);
        self.are_constant.reserve(values);
    }

    /// Starts on node number `origin`. `answers` are the values that it halted for before.
    pub(crate) fn begin_node(&mut self, origin: usize, answers: &[Tensor]) {
        self.origin = origin;
        self.answers = answers.iter().rev().cloned().collect();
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
        self.are_constant[value.index()]
    }

    /// Adds a primitive. Only the result's size is checked: that the arguments suit the
    /// primitive is for the caller to see to.
    pub(crate) fn push(
        &mut self,
        primitive: impl Into<Primitive>,
        args: &[Value],
        dtype: DType,
        shape: &[usize],
    ) -> Built {
        TensorType::check_size(shape)?;
        Ok(self.define(Definition::new(primitive, args, dtype, shape)))
    }

    /// [`Builder::push`], for a [`Plain`] operation.
    pub(crate) fn plain(
        &mut self,
        plain: Plain,
        args: &[Value],
        dtype: DType,
        shape: &[usize],
    ) -> Built {
        self.push(Operation::Plain(plain), args, dtype, shape)
    }

    /// Numbers from `[0, 1)` that equal no others, and are drawn anew at each run and iteration.
    pub(crate) fn random(&mut self, dtype: DType, shape: &[usize]) -> Built {
        let (stream, site) = (self.stream.clone(), self.program.len());
        self.plain(Plain::Random { stream, site }, &[], dtype, shape)
    }

    /// The plan's input at `position`.
    pub(crate) fn input(&mut self, position: usize, ty: &TensorType) -> Value {
        self.stored(Primitive::Input(position), ty)
    }

    /// A constant that is identified by its content, and so should be small.
    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let identity = fingerprint(&tensor);
        self.identified_constant(&Constant::new(tensor, identity))
    }

    /// A scalar or a vector with these bit patterns.
    pub(crate) fn literal(
        &mut self,
        dtype: DType,
        shape: &[usize],
        bits: SmallVec<[u64; 4]>,
    ) -> Built {
        let key = (dtype, shape.len(), bits);
        if let Some(&known) = self.literals.get(&key) {
            return Ok(known);
        }
        let value = self
            .constant(Tensor::from_bits(TensorType::new(dtype, shape)?, key.2.iter().copied())?);
        self.literals.insert(key, value);
        Ok(value)
    }

    pub(crate) fn identified_constant(&mut self, constant: &Constant) -> Value {
        self.stored(Primitive::Constant(constant.clone()), constant.ty())
    }

    /// A result of [`Builder::evaluate`], in this builder or another.
    pub(crate) fn evaluated(&mut self, constant: &Constant, ty: &TensorType) -> Value {
        self.stored(Primitive::Constant(constant.clone()), ty)
    }

    /// The elements of `value`, for a node whose result's shape depends on them. If they depend on
    /// an input this halts; the node is lowered again once they are computed, and must then ask
    /// for the same values in the same order. Each distinct answer costs a plan.
    pub(crate) fn known(&mut self, value: Value) -> Built<Tensor> {
        match self.data(value)? {
            Some(tensor) => Ok(tensor),
            None => self.answers.pop().ok_or(Halt::Needs(value)),
        }
    }

    /// A value for bytes in ONNX's storage, where narrow types are packed.
    fn stored(&mut self, source: Primitive, ty: &TensorType) -> Value {
        if !ty.dtype().is_packed() {
            return self.define(Definition::new(source, &[], ty.dtype(), ty.shape()));
        }
        let bytes = self.define(Definition::new(source, &[], DType::U8, &[ty.byte_len()]));
        self.define(Definition::new(Operation::Unpack, &[bytes], ty.dtype(), ty.shape()))
    }

    /// Adds a definition, unless it is there already.
    fn define(&mut self, definition: Definition) -> Value {
        let hash = FxBuildHasher.hash_one(&definition);
        if let Some(&known) = self.by_hash.get(&hash).filter(|&&it| self.program[it] == definition)
        {
            return known;
        }
        let varies = matches!(definition.primitive, Primitive::Input(_) | Primitive::Parameter(_))
            || definition.primitive.is_random();
        let is_constant = !varies && definition.args.iter().all(|&arg| self.is_constant(arg));
        self.are_constant.push(is_constant);
        let value = self.program.push(definition, self.origin);
        self.by_hash.insert(hash, value);
        value
    }
}
