//! Adding steps to a reference, each with the type of its result.

use itertools::{EitherOrBoth, Itertools};
use rustc_hash::FxHashMap;
use tensorproof_ir::{Attribute, DType, Node, Op, Result, Tensor, TensorType, require};
use tensorproof_reference::{Leeway, codec};

use super::memory::Storage;
use super::trace::{Arg, Place};
use crate::kernel::reference::{Layout, Reference, Step, is_half, strides};

const OPSET: u32 = 29;

pub(super) type Attributes<'a> = &'a [(&'a str, Attribute)];

pub(super) struct Builder {
    pub(super) reference: Reference,
    pub(super) storages: FxHashMap<usize, Storage>,
    /// The type that holds a value of `f64`.
    widest: DType,
    scalars: FxHashMap<(DType, u64), String>,
    /// The scores of each log-softmax, and the two parts of their log-sum-exp.
    pub(super) log_softmaxes: FxHashMap<String, (String, (String, String))>,
    /// Whether there has been a matrix product.
    pub(super) has_product: bool,
    /// The 16-bit type of the results, if they have one and no exponential is spelt out on the way.
    pub(super) narrow_end: Option<DType>,
}

impl Builder {
    pub(super) fn new(widest: DType, narrow_end: Option<DType>) -> Builder {
        let (inputs, outputs, constants, types, steps) = Default::default();
        let reference = Reference { opset: OPSET, inputs, outputs, constants, types, steps };
        let (storages, scalars, log_softmaxes) = Default::default();
        Builder {
            reference,
            storages,
            widest,
            scalars,
            log_softmaxes,
            has_product: false,
            narrow_end,
        }
    }

    pub(super) fn shape(&self, value: &str) -> Vec<usize> {
        self.reference.shape(value).to_vec()
    }

    pub(super) fn dtype(&self, value: &str) -> DType {
        self.reference.ty(value).dtype()
    }

    /// The type in which values of `dtype` are held and computed.
    pub(super) fn holder(&self, dtype: DType) -> DType {
        match dtype {
            DType::F64 => self.widest,
            _ if dtype.is_float() => DType::F32,
            _ => dtype,
        }
    }

    fn fresh(&mut self, dtype: DType, shape: &[usize]) -> Result<String> {
        let name = format!("v{}", self.reference.types.len());
        self.reference.types.insert(name.clone(), TensorType::new(dtype, shape)?);
        Ok(name)
    }

    pub(super) fn input(&mut self, place: &Place) -> Result<String> {
        let name = self.fresh(place.dtype, &place.shape)?;
        self.reference.inputs.push(name.clone());
        self.cast(&name, self.holder(place.dtype))
    }

    pub(super) fn constant(&mut self, tensor: Tensor) -> Result<String> {
        let name = self.fresh(tensor.dtype(), tensor.shape())?;
        self.reference.constants.insert(name.clone(), tensor);
        Ok(name)
    }

    /// A number in a formula. One that `dtype` does not hold may be rounded to it or not.
    pub(super) fn scalar(&mut self, x: f64, dtype: DType) -> Result<String> {
        if let Some(known) = self.scalars.get(&(dtype, x.to_bits())) {
            return Ok(known.clone());
        }
        let is_held = !dtype.is_float() || codec::decode(dtype, codec::encode(dtype, x)) == x;
        let exact =
            self.constant(codec::tensor(if is_held { dtype } else { DType::F64 }, [], [x])?)?;
        let value = self.cast(&exact, dtype)?;
        self.scalars.insert((dtype, x.to_bits()), value.clone());
        Ok(value)
    }

    /// A tensor or a number, as a value of `dtype`.
    pub(super) fn operand(&mut self, arg: &Arg, dtype: DType) -> Result<String> {
        match (arg, arg.number()) {
            (Arg::Tensor(place), _) => {
                let value = self.read(place)?;
                self.cast(&value, dtype)
            }
            (&Arg::Int(n), _) if dtype.is_integer() => {
                let bits = codec::encode_integer(dtype, n.into());
                self.constant(Tensor::from_bits(TensorType::new(dtype, [])?, [bits])?)
            }
            (_, Some(x)) => self.scalar(x, dtype),
            (_, None) => Err(tensorproof_ir::invalid!("an operand is no tensor or number").into()),
        }
    }

    /// A node with results of these types.
    pub(super) fn node_of(
        &mut self,
        op: Op,
        operands: &[&str],
        attributes: Attributes,
        results: &[(DType, &[usize])],
    ) -> Result<Vec<String>> {
        let names: Vec<_> = results.iter().map(|it| self.fresh(it.0, it.1)).try_collect()?;
        let mut node = Node::new(op, operands.iter().map(|&it| it.into()).collect(), names.clone());
        node.attributes.extend(attributes.iter().map(|(name, it)| ((*name).into(), it.clone())));
        self.reference.steps.push(Step::Node(node));
        Ok(names)
    }

    /// A node whose result has this `shape`, and the element type of the first operand.
    pub(super) fn node(
        &mut self,
        op: Op,
        operands: &[&str],
        attributes: Attributes,
        shape: &[usize],
    ) -> Result<String> {
        let dtype = self.dtype(operands[0]);
        Ok(self.node_of(op, operands, attributes, &[(dtype, shape)])?.remove(0))
    }

    /// An element-wise node.
    pub(super) fn map_with(
        &mut self,
        op: Op,
        operands: &[&str],
        attributes: Attributes,
    ) -> Result<String> {
        use Op::*;
        let widen = |common: Vec<usize>, operand: &&str| {
            let sizes = common.into_iter().rev().zip_longest(self.shape(operand).into_iter().rev());
            let size = |it: EitherOrBoth<usize>| it.reduce(|a, b| if a == 1 { b } else { a });
            sizes.map(size).collect_vec().into_iter().rev().collect()
        };
        let shape: Vec<usize> = operands.iter().fold(Vec::new(), widen);
        let dtype = match op {
            Equal | Greater | GreaterOrEqual | Less | LessOrEqual | IsNaN | IsInf => DType::Bool,
            _ => self.dtype(operands[operands.len() - 1]),
        };
        Ok(self.node_of(op, operands, attributes, &[(dtype, &shape)])?.remove(0))
    }

    pub(super) fn map(&mut self, op: Op, operands: &[&str]) -> Result<String> {
        self.map_with(op, operands, &[])
    }

    /// `value op x`.
    pub(super) fn with_number(&mut self, op: Op, value: &str, x: f64) -> Result<String> {
        if op == Op::Mul && x == 1.0 {
            return Ok(value.into());
        }
        let number = self.scalar(x, self.dtype(value))?;
        self.map(op, &[value, &number])
    }

    /// A reduction that keeps its `axes`, at size 1.
    pub(super) fn reduce(&mut self, op: Op, value: &str, axes: &[usize]) -> Result<String> {
        if axes.is_empty() {
            return Ok(value.into());
        }
        let mut shape = self.shape(value);
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let axes = self.constant(Tensor::vector(axes.iter().map(|&it| it as i64).collect_vec()))?;
        self.node(op, &[value, &axes], &[], &shape)
    }

    pub(super) fn cast(&mut self, value: &str, dtype: DType) -> Result<String> {
        if self.dtype(value) == dtype {
            return Ok(value.into());
        }
        let shape = self.shape(value);
        let attributes =
            [("to", dtype.into()), ("saturate", false.into()), ("round_mode", "nearest".into())];
        Ok(self.node_of(Op::Cast, &[value], &attributes, &[(dtype, &shape)])?.remove(0))
    }

    /// `value`, once PyTorch has put it in a tensor of `dtype`.
    pub(super) fn stored(&mut self, value: &str, dtype: DType) -> Result<String> {
        let is_quantised = dtype.is_float() && dtype.bits() < 16;
        let value = if is_quantised { self.cast(value, dtype)? } else { value.into() };
        let source = self.cast(&value, self.holder(dtype))?;
        if is_half(dtype) { self.loosened(&source, Leeway::Rounded(dtype)) } else { Ok(source) }
    }

    /// A step within an op whose result has the 16-bit type `dtype`.
    pub(super) fn inner_step(&mut self, value: &str, dtype: DType) -> Result<String> {
        self.loosened(value, Leeway::RoundedInRange(dtype))
    }

    pub(super) fn loosened(&mut self, value: &str, leeway: Leeway) -> Result<String> {
        let result = self.fresh(self.dtype(value), &self.shape(value))?;
        self.reference.steps.push(Step::Loosen {
            source: value.into(),
            result: result.clone(),
            leeway,
        });
        Ok(result)
    }

    pub(super) fn moved(
        &mut self,
        sources: Vec<String>,
        dtype: DType,
        shape: &[usize],
        layout: Layout,
    ) -> Result<String> {
        let result = self.fresh(dtype, shape)?;
        self.reference.steps.push(Step::Move { sources, result: result.clone(), layout });
        Ok(result)
    }

    pub(super) fn view(
        &mut self,
        value: &str,
        shape: &[usize],
        offset: usize,
        steps: Vec<isize>,
    ) -> Result<String> {
        let is_usual =
            |((&size, step), usual): ((&usize, &isize), isize)| size == 1 || *step == usual;
        let is_row_major = shape.iter().zip(&steps).zip(strides(shape)).all(is_usual);
        if offset == 0 && is_row_major && self.shape(value) == shape {
            return Ok(value.into());
        }
        let layout = Layout::Strided { offset, strides: steps };
        self.moved(vec![value.into()], self.dtype(value), shape, layout)
    }

    pub(super) fn reshape(&mut self, value: &str, shape: &[usize]) -> Result<String> {
        let ty = self.reference.ty(value);
        require!(
            ty.count() == shape.iter().product::<usize>(),
            "{ty} does not have the shape {shape:?}"
        );
        self.view(value, shape, 0, strides(shape))
    }

    pub(super) fn transpose(&mut self, value: &str, order: &[usize]) -> Result<String> {
        let (shape, steps) = (self.shape(value), strides(&self.shape(value)));
        let (shape, steps): (Vec<_>, _) = order.iter().map(|&it| (shape[it], steps[it])).unzip();
        self.view(value, &shape, 0, steps)
    }

    pub(super) fn expand(&mut self, value: &str, shape: &[usize]) -> Result<String> {
        let own = self.shape(value);
        require!(own.len() <= shape.len(), "{own:?} does not broadcast to {shape:?}");
        let kept = own.iter().zip(strides(&own)).map(|(&size, it)| if size == 1 { 0 } else { it });
        self.view(
            value,
            shape,
            0,
            std::iter::repeat_n(0, shape.len() - own.len()).chain(kept).collect(),
        )
    }
}
