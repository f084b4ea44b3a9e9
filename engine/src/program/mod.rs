//! The engine's own graph: a few primitives on values whose types and shapes are all known.
//!
//! Values are logical tensors. Where their elements lie in memory is decided later, by `plan`.

mod constant;
mod elementwise;
mod indexing;
mod primitive;
mod scale;
mod view;

use std::hash::BuildHasher;
use std::ops::Index;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::DType;

pub(crate) use self::constant::{Constant, fingerprint};
pub(crate) use self::elementwise::{
    Binary, ExponentRounding, Expression, Map, Rounding, Term, Unary,
};
pub(crate) use self::indexing::{Rank, Scan, out_of_range, position_of};
pub(crate) use self::primitive::{
    Attention, Convolution, Pooling, Post, Primitive, Reduction, SHORT_ROW, Window,
};
pub(crate) use self::scale::Log2Scale;
pub(crate) use self::view::{Move, View};

/// Sizes, or a list of axes.
pub(crate) type Dims = SmallVec<[usize; 6]>;

/// A tensor of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Value(u32);

impl Value {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a value is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub primitive: Primitive,
    pub args: SmallVec<[Value; 3]>,
    /// Types narrower than a byte take a whole one, in its low bits; signed ones are extended.
    pub dtype: DType,
    pub shape: Dims,
}

impl Definition {
    pub(crate) fn new(primitive: Primitive, args: &[Value], dtype: DType, shape: &[usize]) -> Self {
        Definition { primitive, args: args.into(), dtype, shape: shape.into() }
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }
}

/// A place in one of several crews of threads that work for a node side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Seat {
    pub crew: usize,
    pub threads: usize,
}

/// Definitions in an order in which they can be computed.
#[derive(Debug, Default)]
pub(crate) struct Program {
    definitions: Vec<Definition>,
    origins: Vec<usize>,
    /// Who computes the values that do not have all the threads to themselves.
    pub seats: FxHashMap<Value, Seat>,
    /// Finds an earlier definition by its hash, so that nothing is computed twice.
    by_hash: FxHashMap<u64, Value>,
}

impl Program {
    /// Adds a definition made for the model's node number `origin`, unless it is there already.
    pub(crate) fn push(&mut self, definition: Definition, origin: usize) -> Value {
        let next = Value(self.definitions.len() as u32);
        let hash = rustc_hash::FxBuildHasher.hash_one(&definition);
        let known = *self.by_hash.entry(hash).or_insert(next);
        if known != next && self[known] == definition {
            return known;
        }
        self.definitions.push(definition);
        self.origins.push(origin);
        next
    }

    /// Computes `value` another way, from values that come before it.
    pub(crate) fn redefine(&mut self, value: Value, primitive: Primitive, args: &[Value]) {
        let definition = &mut self.definitions[value.index()];
        (definition.primitive, definition.args) = (primitive, args.into());
    }

    /// A program of only what `outputs` need, and their values in it.
    pub(crate) fn extract(&self, outputs: &[Value]) -> (Program, Vec<Value>) {
        let mut renamed: FxHashMap<Value, Value> = FxHashMap::default();
        let mut pending = outputs.to_vec();
        while let Some(value) = pending.pop() {
            if renamed.insert(value, value).is_none() {
                pending.extend(&self[value].args);
            }
        }
        let mut part = Program::default();
        for value in renamed.keys().copied().sorted() {
            let mut definition = self[value].clone();
            definition.args.iter_mut().for_each(|arg| *arg = renamed[arg]);
            renamed.insert(value, Value(part.len() as u32));
            part.seats.extend(self.seats.get(&value).map(|&seat| (renamed[&value], seat)));
            part.definitions.push(definition);
            part.origins.push(self.origin(value));
        }
        (part, outputs.iter().map(|output| renamed[output]).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.definitions.len()
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.definitions.len() as u32).map(Value)
    }

    /// The number of the node that `value` was made for.
    pub(crate) fn origin(&self, value: Value) -> usize {
        self.origins[value.index()]
    }
}

impl Index<Value> for Program {
    type Output = Definition;

    fn index(&self, value: Value) -> &Definition {
        &self.definitions[value.index()]
    }
}
