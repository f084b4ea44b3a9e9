//! One node with its operands, and checked access to its attributes.

use std::ops::Deref;
use std::str::FromStr;

use itertools::{Itertools, chain};
use tensorproof_ir::limits::{MAX_NODES, MAX_RANK};
use tensorproof_ir::schema::Schema;
use tensorproof_ir::{AttributeKind, DType, Error, Node, Op, OpError, Tensor, invalid, require};

use crate::build::{Builder, Built, Formula};
use crate::program::{Dims, Shape, Size, Value, check_size, position_of};

pub(super) struct Call<'a> {
    pub node: &'a Node,
    pub opset: u32,
    pub inputs: &'a [Option<Value>],
}

impl Deref for Call<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

/// Shadows each of a node's getters with one that checks the name. A misspelt one would silently
/// give the default.
macro_rules! checked_getters {
    ($($getter:ident: $kind:ident -> $type:ty;)*) => {
        $(pub(super) fn $getter(&self, name: &str) -> $type {
            debug_assert!(self.declares(name, AttributeKind::$kind), "no op has '{name}'");
            self.node.$getter(name)
        })*
    };
}

impl Call<'_> {
    checked_getters! {
        int: Int -> Option<i64>;
        flag: Int -> Option<bool>;
        dtype: Int -> Result<Option<DType>, OpError>;
        float: Float -> Option<f32>;
        string: String -> Option<&str>;
        ints: Ints -> Option<&[i64]>;
        floats: Floats -> Option<&[f32]>;
        strings: Strings -> Option<&[String]>;
        tensor: Tensor -> Option<&Tensor>;
    }

    /// This op's schemas and then all others, since related ops share their lowering.
    fn related_schemas(&self) -> impl Iterator<Item = &'static Schema> {
        chain!([&self.op], Op::ALL).flat_map(|op| op.schemas())
    }

    fn declares(&self, name: &str, kind: AttributeKind) -> bool {
        self.related_schemas()
            .any(|schema| schema.attribute(name).is_some_and(|it| it.kind == kind))
    }

    /// An input that the op's signature requires.
    pub(super) fn input(&self, position: usize) -> Value {
        self.optional(position).expect("the signature has been checked")
    }

    /// The first `N` inputs, which the signature requires.
    pub(super) fn required<const N: usize>(&self) -> [Value; N] {
        std::array::from_fn(|position| self.input(position))
    }

    pub(super) fn optional(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    /// The inputs of an op that takes any number.
    pub(super) fn all(&self) -> Vec<Value> {
        self.inputs.iter().copied().flatten().collect()
    }

    /// Whether the node names any output from `position` on.
    pub(super) fn wants_from(&self, position: usize) -> bool {
        self.outputs.iter().skip(position).any(|name| !name.is_empty())
    }

    /// Computes `result`, and rounds it to the type of the first input.
    pub(super) fn finish(&self, b: &mut Builder, result: impl Into<Formula>) -> Built {
        let result = b.compute(result)?;
        b.narrow(result, b.dtype(self.input(0)))
    }

    /// Whether a flag that is off by default is on.
    pub(super) fn is_set(&self, name: &str) -> bool {
        self.flag(name).unwrap_or(false)
    }

    pub(super) fn real(&self, name: &str, default: f32) -> f64 {
        self.float(name).unwrap_or(default).into()
    }

    /// An attribute that names one of `T`'s variants.
    pub(super) fn choice<T: FromStr>(&self, name: &str) -> Built<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| invalid!("'{name}' cannot be '{text}'"));
        Ok(self.string(name).map(parse).transpose()?)
    }

    /// An attribute that counts something, and is at least 1.
    pub(super) fn positive(&self, name: &str, default: Option<usize>) -> Built<usize> {
        match self.int(name) {
            Some(count) => bounded(name, count, 1),
            None => Ok(default.ok_or_else(|| invalid!("attribute '{name}' is missing"))?),
        }
    }

    /// The `axis` attribute, as one of the axes of `x`.
    pub(super) fn axis(&self, b: &Builder, x: Value, default: i64) -> Built<usize> {
        axis_of(self.int("axis").unwrap_or(default), b.rank(x))
    }

    /// A list of sizes that is the attribute `name` in older opsets and an input in newer ones.
    pub(super) fn sizes(
        &self,
        b: &mut Builder,
        name: &str,
        position: usize,
    ) -> Built<Option<Vec<Size>>> {
        let Some(list) = self.optional(position) else {
            // Some lists were never attributes, and have only an input's name.
            let is_input =
                || self.related_schemas().flat_map(|it| &it.inputs).any(|it| it.name == name);
            debug_assert!(
                self.declares(name, AttributeKind::Ints) || is_input(),
                "no op has '{name}'"
            );
            return Ok(self.node.ints(name).map(|all| all.iter().map(|&it| it.into()).collect()));
        };
        let [len] = b.sizes(list, name)?;
        len.check_limit("the length of a list", MAX_NODES as u64)?;
        b.known_sizes(list).map(Some)
    }

    /// [`Call::sizes`] that the signature requires.
    pub(super) fn required_sizes(
        &self,
        b: &mut Builder,
        name: &str,
        position: usize,
    ) -> Built<Vec<Size>> {
        Ok(self.sizes(b, name, position)?.unwrap_or_default())
    }

    /// [`Call::required_sizes`] as a shape.
    pub(super) fn shape(&self, b: &mut Builder, name: &str, position: usize) -> Built<Shape> {
        shape_of(&self.required_sizes(b, name, position)?)
    }

    /// [`Call::sizes`] as plain numbers, such as axes.
    pub(super) fn list(
        &self,
        b: &mut Builder,
        name: &str,
        position: usize,
    ) -> Built<Option<Vec<i64>>> {
        let plain = |sizes: Vec<Size>| sizes.into_iter().map(Size::concrete_signed).collect();
        Ok(self.sizes(b, name, position)?.map(plain))
    }

    /// An attribute that names a float type to compute in.
    pub(super) fn precision(&self, name: &str) -> Built<Option<DType>> {
        let dtype = self.dtype(name)?;
        if let Some(dtype) = dtype {
            require!(dtype.is_float() && dtype.bits() >= 16, "'{name}' cannot be {dtype}");
        }
        Ok(dtype)
    }
}

/// The size of the axis that follows the batch.
pub(super) fn channels(b: &Builder, x: Value) -> Built<Size> {
    require!(b.rank(x) >= 2, "the input must be [N, C, ..], not {:?}", b.shape(x));
    Ok(b.shape(x)[1])
}

/// `x` with rank 0. A vector of one element will do, as it does for other runtimes.
pub(super) fn scalar_of(b: &mut Builder, x: Value, name: &str) -> Built {
    require!(b.is_single(x), "{name} must be a scalar, not {:?}", b.shape(x));
    b.reshape(x, &[])
}

/// The integer in the scalar `x`, for a node whose result's shape depends on it.
pub(super) fn known_size(b: &mut Builder, x: Value, name: &str) -> Built<Size> {
    scalar_of(b, x, name)?;
    Ok(b.known_sizes(x)?[0])
}

/// [`known_size`] as a plain number.
pub(super) fn known_integer(b: &mut Builder, x: Value, name: &str) -> Built<i64> {
    Ok(known_size(b, x, name)?.concrete_signed())
}

/// A count of at least `least`, and small enough that products of two such cannot overflow.
pub(super) fn bounded_size(name: &str, count: Size, least: impl Into<Size>) -> Built<Size> {
    let least = least.into();
    require!(count >= least, "'{name}' must be at least {least}, not {count}");
    count.check_limit("a size in an attribute", i32::MAX as u64)?;
    Ok(count)
}

/// [`bounded_size`] as a plain number.
pub(super) fn bounded(name: &str, count: impl Into<Size>, least: i64) -> Built<usize> {
    Ok(bounded_size(name, count.into(), least)?.concrete())
}

pub(crate) fn axis_of(axis: i64, rank: usize) -> Built<usize> {
    let position = position_of(axis, rank);
    Ok(position.ok_or_else(|| invalid!("axis {axis} is out of range for rank {rank}"))?)
}

/// Distinct axes, in the order given.
pub(super) fn axes_of(axes: &[i64], rank: usize) -> Built<Dims> {
    let positions = axes.iter().map(|&axis| axis_of(axis, rank)).collect::<Built<Dims>>()?;
    require!(positions.iter().all_unique(), "axes {axes:?} name one axis twice");
    Ok(positions)
}

/// [`axes_of`], or every axis.
pub(super) fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Built<Dims> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| axes_of(axes, rank))
}

pub(super) fn check_rank(rank: usize) -> Built<()> {
    Ok(Error::check_limit("a tensor's rank", rank as u128, MAX_RANK as u64)?)
}

/// A list of sizes as a shape within the limits.
pub(super) fn shape_of(sizes: &[impl Into<Size> + Copy]) -> Built<Shape> {
    check_rank(sizes.len())?;
    let shape: Shape = sizes.iter().map(|&size| size.into()).collect();
    require!(shape.iter().all(|&size| size >= 0), "{shape:?} has a negative size");
    check_size(&shape)?;
    Ok(shape)
}
