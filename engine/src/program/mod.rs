//! The engine's own graph: a few primitives on values whose types and ranks are known.
//!
//! Values are logical tensors. Where their elements lie in memory is decided later, by `plan`.

mod primitive;
mod size;

use std::collections::hash_map::Entry;
use std::ops::Index;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::DType;
pub(crate) use tensorproof_kernels::operation::*;
pub(crate) use tensorproof_kernels::{Constant, fingerprint};

pub(crate) use self::primitive::{Loop, Primitive, View};
pub(crate) use self::size::{
    Shape, Size, SymbolicType, Tape, Valuation, check_size, concrete, has_symbol, shape, to_shape,
};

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
    pub shape: Shape,
}

impl Definition {
    pub(crate) fn new(
        primitive: impl Into<Primitive>,
        args: &[Value],
        dtype: DType,
        shape: &[Size],
    ) -> Self {
        Definition {
            primitive: primitive.into(),
            args: SmallVec::from_slice(args),
            dtype,
            shape: Shape::from_slice(shape),
        }
    }

    pub(crate) fn operation(&self) -> Option<&Operation> {
        if let Primitive::Kernel(operation) = &self.primitive { Some(operation) } else { None }
    }

    pub(crate) fn count(&self) -> Size {
        self.shape.iter().product()
    }

    /// Whether it has a size that is not constant.
    pub(crate) fn is_symbolic(&self) -> bool {
        has_symbol(&self.shape) || self.primitive.is_symbolic()
    }
}

/// Definitions in an order in which they can be computed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    definitions: Vec<Definition>,
    origins: Vec<usize>,
}

impl Program {
    pub(crate) fn reserve(&mut self, values: usize) {
        self.definitions.reserve(values);
        self.origins.reserve(values);
    }

    /// Adds a definition made for the model's node number `origin`.
    pub(crate) fn push(&mut self, definition: Definition, origin: usize) -> Value {
        self.definitions.push(definition);
        self.origins.push(origin);
        Value(self.definitions.len() as u32 - 1)
    }

    /// Computes `value` another way, from values that come before it.
    pub(crate) fn redefine(
        &mut self,
        value: Value,
        primitive: impl Into<Primitive>,
        args: &[Value],
    ) {
        let definition = &mut self.definitions[value.index()];
        (definition.primitive, definition.args) = (primitive.into(), args.into());
    }

    /// A program of only what `outputs` need, and their values in it. The values in `inputs` become
    /// its inputs, in that order. It takes time in proportion to the part, not the whole.
    pub(crate) fn extract(&self, inputs: &[Value], outputs: &[Value]) -> (Program, Vec<Value>) {
        let (mut part, mut renamed) = (Program::default(), FxHashMap::default());
        for (position, &input) in inputs.iter().enumerate() {
            let Definition { dtype, shape, .. } = &self[input];
            let definition = Definition::new(Primitive::Input(position), &[], *dtype, shape);
            renamed.insert(input, part.push(definition, self.origin(input)));
        }
        let (mut pending, mut needed) = (outputs.to_vec(), Vec::new());
        while let Some(value) = pending.pop() {
            if let Entry::Vacant(entry) = renamed.entry(value) {
                needed.push(*entry.insert(value));
                pending.extend(&self[value].args);
            }
        }
        needed.sort_unstable();
        for value in needed {
            let mut definition = self[value].clone();
            definition.args.iter_mut().for_each(|arg| *arg = renamed[arg]);
            renamed.insert(value, part.push(definition, self.origin(value)));
        }
        (part, outputs.iter().map(|output| renamed[output]).collect())
    }

    /// Drops all but the values that are `needed`, in order. Returns each value's new name.
    pub(crate) fn retain(&mut self, needed: &[Value]) -> impl Fn(&Value) -> Value + use<> {
        let mut renamed = vec![Value(0); self.len()];
        for (position, &value) in needed.iter().enumerate() {
            renamed[value.index()] = Value(position as u32);
            self.definitions.swap(position, value.index());
            self.origins.swap(position, value.index());
            self.definitions[position].args.iter_mut().for_each(|arg| *arg = renamed[arg.index()]);
        }
        self.definitions.truncate(needed.len());
        self.origins.truncate(needed.len());
        self.definitions.shrink_to_fit();
        self.origins.shrink_to_fit();
        move |value| renamed[value.index()]
    }

    /// How many inputs there are, up to the last that is defined.
    pub(crate) fn inputs(&self) -> usize {
        let count = |definition: &Definition| match definition.primitive {
            Primitive::Input(position) => position + 1,
            _ => 0,
        };
        self.definitions.iter().map(count).max().unwrap_or(0)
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
