//! Builds a [`Program`], and evaluates its constant parts on demand.

mod fold;
pub(crate) mod formula;
mod indexing;
mod loops;
mod maps;
mod pad;
mod products;
mod reductions;
mod sizes;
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
    Constant, Definition, Dims, Operation, Plain, Primitive, Program, Size, Stream, SymbolicType,
    Value, check_size, fingerprint,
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

/// What must be known to compute a value. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dependence {
    Nothing,
    /// The inputs' sizes. Such a value is not folded, for the program must serve other sizes.
    Sizes,
    Data,
}

pub(crate) struct Builder<'a> {
    pub planner: &'a Planner<'a>,
    /// Where the node that is being lowered draws its random numbers.
    pub stream: Stream,
    program: Program,
    /// Finds an earlier definition by its hash, so that nothing is computed twice.
    by_hash: FxHashMap<u64, Value>,
    /// The results of folding, which the plan keeps so that other plans can find them.
    folded: Vec<Constant>,
    dependences: Vec<Dependence>,
    /// What identifies the data of a constant value, as far as that has been asked.
    identities: FxHashMap<Value, u64>,
    /// The scalars and lists of sizes that lowering has made, by their type, shape and bits.
    literals: FxHashMap<(DType, Dims, SmallVec<[u64; 4]>), Value>,
    origin: usize,
    /// What [`Builder::answered`] has yet to return for this node, the last first.
    answers: Vec<Value>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(planner: &'a Planner<'a>) -> Self {
        let (program, by_hash, folded, dependences, identities, literals, answers) =
            Default::default();
        Builder {
            planner,
            stream: Stream::new(0),
            program,
            by_hash,
            folded,
            dependences,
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
        self.dependences.reserve(values);
    }

    /// Starts on node number `origin`. `answers` are the values that it halted for before.
    pub(crate) fn begin_node(&mut self, origin: usize, answers: &[Value]) {
        self.origin = origin;
        self.answers = answers.iter().rev().copied().collect();
    }

    pub(crate) fn definition(&self, value: Value) -> &Definition {
        &self.program[value]
    }

    pub(crate) fn dtype(&self, value: Value) -> DType {
        self.program[value].dtype
    }

    pub(crate) fn shape(&self, value: Value) -> &[Size] {
        &self.program[value].shape
    }

    pub(crate) fn symbolic_type(&self, value: Value) -> SymbolicType {
        SymbolicType { dtype: self.dtype(value), shape: self.dims(value) }
    }

    /// The type of `value`, with [concrete](Size::concrete) sizes.
    pub(crate) fn concrete_type(&self, value: Value) -> Result<TensorType, Error> {
        TensorType::new(self.dtype(value), &self.concrete_dims(value)[..])
    }

    /// Whether `value` depends on no input, nor on an input's size.
    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.dependences[value.index()] == Dependence::Nothing
    }

    /// Whether `value` cannot be computed before a run.
    pub(crate) fn needs_data(&self, value: Value) -> bool {
        self.dependences[value.index()] == Dependence::Data
    }

    /// Adds a primitive. Only the result's size is checked: that the arguments suit the
    /// primitive is for the caller to see to.
    pub(crate) fn push(
        &mut self,
        primitive: impl Into<Primitive>,
        args: &[Value],
        dtype: DType,
        shape: &[Size],
    ) -> Built {
        check_size(shape)?;
        let definition = Definition::new(primitive, args, dtype, shape);
        match self.compute_with_sizes(&definition) {
            Some(sizes) => Ok(self.list_of(dtype, shape, &sizes)),
            None => Ok(self.define(definition)),
        }
    }

    /// [`Builder::push`], for a [`Plain`] operation.
    pub(crate) fn plain(
        &mut self,
        plain: Plain,
        args: &[Value],
        dtype: DType,
        shape: &[Size],
    ) -> Built {
        self.push(Operation::Plain(plain), args, dtype, shape)
    }

    /// Numbers from `[0, 1)` that equal no others, and are drawn anew at each run and iteration.
    pub(crate) fn random(&mut self, dtype: DType, shape: &[Size]) -> Built {
        let (stream, site) = (self.stream.clone(), self.program.len());
        self.plain(Plain::Random { stream, site }, &[], dtype, shape)
    }

    /// The plan's input at `position`.
    pub(crate) fn input(&mut self, position: usize, ty: &SymbolicType) -> Value {
        self.stored(Primitive::Input(position), ty)
    }

    /// A constant that is identified by its content, and so should be small.
    pub(crate) fn constant(&mut self, tensor: Tensor) -> Value {
        let identity = fingerprint(&tensor);
        self.identified_constant(&Constant::new(tensor, identity))
    }

    /// A small tensor with these bit patterns, one for each element.
    fn literal(&mut self, dtype: DType, shape: Dims, bits: SmallVec<[u64; 4]>) -> Value {
        let key = (dtype, shape, bits);
        if let Some(&known) = self.literals.get(&key) {
            return known;
        }
        let tensor = TensorType::new(dtype, &key.1[..])
            .and_then(|ty| Tensor::from_bits(ty, key.2.iter().copied()));
        let value = self.constant(tensor.expect("a literal is small"));
        self.literals.insert(key, value);
        value
    }

    pub(crate) fn identified_constant(&mut self, constant: &Constant) -> Value {
        self.stored(Primitive::Constant(constant.clone()), &constant.ty().into())
    }

    /// A result of [`Builder::evaluate`], in this builder or another.
    pub(crate) fn evaluated(&mut self, constant: &Constant, ty: &SymbolicType) -> Value {
        self.stored(Primitive::Constant(constant.clone()), ty)
    }

    /// The elements of `value`, for a node whose result's shape depends on them. The program then
    /// serves only these. It may halt, as [`Builder::answered`] does.
    pub(crate) fn known(&mut self, value: Value) -> Built<Tensor> {
        let value = self.answered(value)?;
        Ok(self.data(value)?.expect("an answer needs no data"))
    }

    /// A value that equals `value` and needs no data. If there is none this halts; the node is
    /// lowered again once `value` is computed, and must then ask the same in the same order.
    fn answered(&mut self, value: Value) -> Built {
        if self.needs_data(value) {
            self.answers.pop().ok_or(Halt::Needs(value))
        } else {
            Ok(value)
        }
    }

    /// A value for bytes in ONNX's storage, where narrow types are packed.
    fn stored(&mut self, source: Primitive, SymbolicType { dtype, shape }: &SymbolicType) -> Value {
        if !dtype.is_packed() {
            return self.define(Definition::new(source, &[], *dtype, shape));
        }
        let len = packed_bytes(*dtype, shape);
        let bytes = self.define(Definition::new(source, &[], DType::U8, &[len]));
        self.define(Definition::new(Operation::Unpack, &[bytes], *dtype, shape))
    }

    /// Adds a definition, unless it is there already.
    fn define(&mut self, definition: Definition) -> Value {
        let hash = FxBuildHasher.hash_one(&definition);
        if let Some(&known) = self.by_hash.get(&hash).filter(|&&it| self.program[it] == definition)
        {
            return known;
        }
        let own = match &definition.primitive {
            Primitive::Input(_) | Primitive::Parameter(_) => Dependence::Data,
            primitive if primitive.is_random() => Dependence::Data,
            _ if definition.is_symbolic() => Dependence::Sizes,
            _ => Dependence::Nothing,
        };
        let inherited = definition.args.iter().map(|arg| self.dependences[arg.index()]);
        self.dependences.push(inherited.fold(own, Ord::max));
        let value = self.program.push(definition, self.origin);
        self.by_hash.insert(hash, value);
        value
    }
}

fn packed_bytes(dtype: DType, shape: &[Size]) -> Size {
    (shape.iter().product::<Size>() * dtype.bits()).div_ceil(8)
}
