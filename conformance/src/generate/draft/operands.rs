//! New inputs and constants.

use tensorproof_ir::{DType, Op, Tensor, TensorType};
use tensorproof_reference::codec;

use super::{Draft, Fill, Home, Origin, Slot, Value};

/// What an operand is for, which decides how often it is a constant.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// What flows through the graph.
    Data,
    /// The other operand of an element-wise op.
    Peer,
    /// What a model would have learned.
    Weight,
    /// A shape, axis, bound or scale.
    Parameter,
}

/// How often, in percent, each [`Role`] is a constant: data, peers, weights and parameters.
pub(crate) type Constancy = [usize; 4];

/// As in exported models, which is where optimisers find their patterns.
pub(crate) const EXPORTED: Constancy = [0, 75, 96, 100];
/// Enough constants that whole subgraphs fold.
pub(crate) const FOLDABLE: Constancy = [70, 90, 100, 100];
pub(crate) const ALL_FED: Constancy = [0; 4];
pub(crate) const ALL_CONSTANT: Constancy = [100; 4];

impl Draft {
    /// Whether shapes, axes and the like are all inputs, and so can change from run to run.
    pub(crate) fn feeds_parameters(&self) -> bool {
        self.constancy.get()[Role::Parameter as usize] == 0
    }

    /// An operand whose shape and data the first op applied to it will choose.
    pub(crate) fn blank(&self, dtype: DType) -> Value<'_> {
        self.operand(self.is_constant(Role::Data), dtype, None, None, None)
    }

    /// An operand of generated data.
    pub(crate) fn leaf(&self, role: Role, dtype: DType, shape: &[usize], fill: Fill) -> Value<'_> {
        self.operand(self.is_constant(role), dtype, Some(shape.into()), Some(fill), None)
    }

    /// A parameter that holds `tensor`.
    pub(crate) fn literal(&self, tensor: Tensor) -> Value<'_> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
        self.operand(self.is_constant(Role::Parameter), dtype, Some(shape), None, Some(tensor))
    }

    /// A parameter that holds `values`.
    pub(crate) fn numbers(&self, dtype: DType, shape: &[usize], values: &[f64]) -> Value<'_> {
        self.literal(tensor(dtype, shape, values.iter().map(|&value| codec::encode(dtype, value))))
    }

    /// A parameter that holds `values`, or the nearest that its type has.
    pub(crate) fn integers(&self, dtype: DType, shape: &[usize], values: &[i64]) -> Value<'_> {
        self.literal(clamped(dtype, shape, values))
    }

    /// A list of integers that is always fed.
    pub(super) fn fed_list(&self, dtype: DType, values: &[i64]) -> Value<'_> {
        let shape = vec![values.len()];
        self.operand(false, dtype, Some(shape.clone()), None, Some(clamped(dtype, &shape, values)))
    }

    /// One integer that is never fed, because a shape is computed from it.
    pub(crate) fn size_constant(&self, shape: &[usize], value: i64) -> Value<'_> {
        let tensor = tensor(DType::I64, shape, [value as u64].into_iter());
        self.operand(true, DType::I64, Some(shape.into()), None, Some(tensor))
    }

    /// An input for a [subgraph](super::Pending::subgraph).
    pub(crate) fn parameter(&self, dtype: DType, shape: &[usize]) -> Value<'_> {
        let origin =
            Origin::Leaf { home: Home::Parameter { has_rank: true }, seed: 0, literal: None };
        let shape = Some(shape.into());
        self.add(Slot { dtype, shape, fill: None, origin, exposed: false, is_container: false })
    }

    /// A tensor for an attribute.
    pub(crate) fn tensor(&self, dtype: DType, shape: &[usize], fill: Fill) -> Tensor {
        fill.tensor(tensor_type(dtype, shape), self.bits(), self.palette)
    }

    fn is_constant(&self, role: Role) -> bool {
        self.chance(self.constancy.get()[role as usize])
    }

    fn operand(
        &self,
        is_constant: bool,
        dtype: DType,
        shape: Option<Vec<usize>>,
        fill: Option<Fill>,
        literal: Option<Tensor>,
    ) -> Value<'_> {
        let constant = self.schema(Op::Constant).and_then(|schema| schema.output(0));
        let as_node = self.chance(10) && constant.is_some_and(|it| it.dtypes.contains(&dtype));
        let home = match (is_constant, as_node) {
            (false, _) => Home::Input,
            (true, false) => Home::Initializer,
            (true, true) => Home::ConstantNode,
        };
        let exposed = self.chance(1) && literal.is_none();
        let origin = Origin::Leaf { home, seed: self.bits(), literal };
        self.add(Slot { dtype, shape, fill, origin, exposed, is_container: false })
    }
}

pub(super) fn tensor_type(dtype: DType, shape: &[usize]) -> TensorType {
    TensorType::new(dtype, shape).expect("generated shapes are far within the limits")
}

fn clamped(dtype: DType, shape: &[usize], values: &[i64]) -> Tensor {
    let (min, max) = codec::integer_range(dtype);
    tensor(dtype, shape, values.iter().map(|&value| i128::from(value).clamp(min, max) as u64))
}

fn tensor(dtype: DType, shape: &[usize], bits: impl Iterator<Item = u64>) -> Tensor {
    Tensor::from_bits(tensor_type(dtype, shape), bits).expect("the values fill the shape")
}
