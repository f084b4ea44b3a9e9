//! All of planning that can be done before the sizes are known.

use super::orders::preferred_orders;
use crate::Options;
use crate::passes::{self, Readers};
use crate::program::{Definition, Dims, Program, Value};

/// A fused program, all of whose values are needed.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Optimized {
    pub program: Program,
    /// How many there are, with those that nothing reads.
    pub(super) inputs: usize,
    pub(super) outputs: Vec<Value>,
    /// See [`preferred_orders`].
    pub(super) orders: Vec<Option<Dims>>,
}

impl Optimized {
    pub(crate) fn new(mut program: Program, outputs: &[Value], options: &Options) -> Optimized {
        passes::apply(&mut program, outputs, options);
        let inputs = program.inputs();
        let renamed = program.retain(&Readers::count(&program, outputs).needed);
        let outputs: Vec<Value> = outputs.iter().map(renamed).collect();
        Optimized { orders: preferred_orders(&program, &outputs), program, inputs, outputs }
    }

    /// About the memory that it takes, apart from its constants.
    pub(crate) fn own_bytes(&self) -> usize {
        self.program.len() * size_of::<(Definition, Option<Dims>)>()
    }
}
