//! Arithmetic on shapes. A model takes a shape apart and puts another together with ordinary ops,
//! which are followed here element by element, so that each size stays symbolic.

use itertools::{Itertools, izip};
use tensorproof_ir::DType;
use tensorproof_ir::limits::MAX_RANK;

use super::{Builder, Built};
use crate::program::{
    Binary, Definition, Dims, Map, Operation, Primitive, Reduction, Size, Unary, Value, concrete,
    has_symbol, position_of,
};

impl Builder<'_> {
    /// The longest list of sizes, which is the padding at both ends of every axis.
    pub(crate) const MOST_SIZES: usize = 2 * MAX_RANK;

    /// A tensor of these `sizes`. They must be few, and constant unless it is `i64` or `i32`.
    pub(crate) fn list_of(&mut self, dtype: DType, shape: &[Size], sizes: &[Size]) -> Value {
        if has_symbol(sizes) {
            return self.define(Definition::new(Primitive::Sizes(sizes.into()), &[], dtype, shape));
        }
        let (shape, bits) = (concrete(shape), sizes.iter().map(|it| it.concrete_signed() as u64));
        self.literal(dtype, shape, bits.collect())
    }

    /// The elements of `x`, if it is a [list](Builder::list_of) that is not constant.
    pub(crate) fn symbolic_list(&self, x: Value) -> Option<&[Size]> {
        if let Primitive::Sizes(sizes) = &self.definition(x).primitive { Some(sizes) } else { None }
    }

    /// As [`Builder::known_integers`], but the program may still serve other values.
    pub(crate) fn known_sizes(&mut self, x: Value) -> Built<Vec<Size>> {
        let x = self.cast(x, DType::I64)?;
        let x = self.answered(x)?;
        match self.symbolic_list(x) {
            Some(sizes) => Ok(sizes.into()),
            None => Ok(self.known_elements::<i64>(x)?.into_iter().map(Size::from).collect()),
        }
    }

    /// The elements that `definition` has, if it does simple work on lists and constants.
    pub(super) fn compute_with_sizes(&mut self, definition: &Definition) -> Option<Vec<Size>> {
        let Definition { primitive, args, dtype, shape } = definition;
        let is_list = |arg: &Value| self.symbolic_list(*arg).is_some();
        let is_known = |arg: &Value| {
            is_list(arg) || self.is_constant(*arg) && could_be_list(self.definition(*arg))
        };
        if !args.iter().any(is_list) || !args.iter().all(is_known) || !could_be_list(definition) {
            return None;
        }
        let (shape, shapes) = (concrete(shape), args.iter().map(|&arg| self.concrete_dims(arg)));
        let shapes = shapes.collect_vec();
        let elements = |&arg: &Value| match self.symbolic_list(arg) {
            Some(sizes) => Some(sizes.to_vec()),
            None => self.known_sizes(arg).ok(),
        };
        let lists: Vec<_> = args.iter().map(elements).collect::<Option<_>>()?;
        let indices = shape.iter().map(|&size| 0..size).multi_cartesian_product();
        let sizes: Vec<Size> = match primitive {
            Primitive::Reshape | Primitive::Kernel(Operation::Copy) => lists[0].clone(),
            Primitive::View(view) => {
                let element = |index: Vec<usize>| {
                    let mut source = concrete(&view.start);
                    for step in &view.moves {
                        let distance = step.step * index[step.axis] as isize;
                        source[step.source] = source[step.source].wrapping_add_signed(distance);
                    }
                    Some(lists[0][position(&source, &shapes[0])?])
                };
                indices.map(element).collect::<Option<_>>()?
            }
            Primitive::Concat(corners) => {
                let element = |index: Vec<usize>| {
                    izip!(corners, &shapes, &lists).find_map(|(corner, shape, list)| {
                        let within =
                            |(at, start): (&usize, &Size)| at.wrapping_sub(start.concrete());
                        Some(
                            list[position(&index.iter().zip(corner).map(within).collect(), shape)?],
                        )
                    })
                };
                indices.map(element).collect::<Option<_>>()?
            }
            Primitive::Kernel(Operation::Gather(_)) if shape.len() == 1 => {
                let chosen = |index: &Size| position_of(index.concrete_signed(), lists[0].len());
                lists[1]
                    .iter()
                    .map(|index| Some(lists[0][chosen(index)?]))
                    .collect::<Option<_>>()?
            }
            Primitive::Kernel(Operation::Reduce { reduction: Reduction::Product, .. }) => {
                indices.exactly_one().ok()?;
                vec![unsaturated(lists[0].iter().product())?]
            }
            Primitive::Map(map) => {
                let element =
                    |at| apply(*map, &lists.iter().map(|list| list[at]).collect_vec(), *dtype);
                (0..lists[0].len()).map(element).collect::<Option<_>>()?
            }
            _ => return None,
        };
        // A kernel knows how the others wrap.
        let fits = |size: &Size| *size >= i32::MIN && *size <= i32::MAX;
        (*dtype != DType::I32 || sizes.iter().all(fits)).then_some(sizes)
    }
}

fn could_be_list(definition: &Definition) -> bool {
    matches!(definition.dtype, DType::I64 | DType::I32 | DType::Bool)
        && definition.shape.len() <= MAX_RANK
        && !has_symbol(&definition.shape)
        && definition.count() <= Builder::MOST_SIZES
}

/// The row-major position of `index`, if it lies within `shape`.
fn position(index: &Dims, shape: &[usize]) -> Option<usize> {
    let inwards = |outer, (&at, &size)| (at < size).then(|| outer * size + at);
    index.iter().zip(shape).try_fold(0, inwards)
}

/// A bool is always constant: the comparison that gave it has left a guard.
fn apply(map: Map, operands: &[Size], dtype: DType) -> Option<Size> {
    let truth = |holds: bool| Size::from(usize::from(holds));
    Some(match (map, operands) {
        (Map::Cast(_), &[x]) if dtype == DType::Bool => truth(x != 0),
        (Map::Cast(_), &[x]) => x,
        (Map::Select, &[condition, yes, no]) => [no, yes][usize::from(condition != 0)],
        (Map::Unary(Unary::Neg), &[x]) => unsaturated(-x)?,
        (Map::Binary(op), &[x, y]) => match op {
            Binary::Add => unsaturated(x + y)?,
            Binary::Sub => unsaturated(x - y)?,
            Binary::Mul => unsaturated(x * y)?,
            // Only then do rounding down and truncating agree.
            Binary::Div if x >= 0 && y > 0 => x / y,
            Binary::Rem if x >= 0 && y > 0 => x % y,
            Binary::Min => x.min(y),
            Binary::Max => x.max(y),
            Binary::Equal => truth(x == y),
            Binary::Less => truth(x < y),
            Binary::LessOrEqual => truth(x <= y),
            _ => return None,
        },
        _ => return None,
    })
}

fn unsaturated(size: Size) -> Option<Size> {
    (size > i64::MIN && size < i64::MAX).then_some(size)
}
