//! Operations that only rearrange elements.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use tensorproof_ir::{OpError, require};

use super::{Builder, Built};
use crate::program::{
    Definition, Dims, Move, Operation, Primitive, Shape, Size, Value, View, check_size, concrete,
    shape,
};

/// The shape that NumPy broadcasts all of `shapes` to.
pub(crate) fn broadcast_shapes<'a, S: Copy + Into<Size> + 'a>(
    shapes: impl IntoIterator<Item = &'a [S]>,
) -> Result<Shape, OpError> {
    let mut joint = Shape::new();
    for shape in shapes {
        let shape: Shape = shape.iter().map(|&size| size.into()).collect();
        let fits = |(&a, &b): (&Size, &Size)| a == 1 || b == 1 || a == b;
        let all_fit = joint.iter().rev().zip(shape.iter().rev()).all(fits);
        require!(all_fit, "shapes {joint:?} and {shape:?} do not broadcast");
        joint.insert_from_slice(0, &shape[..shape.len().saturating_sub(joint.len())]);
        let pairs = joint.iter_mut().rev().zip(shape.iter().rev());
        // Of two equal sizes a constant says more.
        let yields = |joint: Size, size: Size| size != 1 && (joint == 1 || size.is_constant());
        pairs.filter(|pair| yields(*pair.0, *pair.1)).for_each(|(joint, &size)| *joint = size);
    }
    Ok(joint)
}

/// `shape` with `sizes` in place of the axes in `axes`.
pub(crate) fn spliced(shape: &[Size], axes: Range<usize>, sizes: &[Size]) -> Shape {
    shape[..axes.start].iter().chain(sizes).chain(&shape[axes.end..]).copied().collect()
}

/// `shape` with another size for one axis.
pub(crate) fn resized(shape: &[Size], axis: usize, size: impl Into<Size>) -> Shape {
    spliced(shape, axis..axis + 1, &[size.into()])
}

impl Builder<'_> {
    pub(crate) fn dims(&self, x: Value) -> Shape {
        Shape::from_slice(self.shape(x))
    }

    /// The [concrete](Size::concrete) sizes of `x`.
    pub(crate) fn concrete_dims(&self, x: Value) -> Dims {
        concrete(self.shape(x))
    }

    pub(crate) fn rank(&self, x: Value) -> usize {
        self.shape(x).len()
    }

    pub(crate) fn count(&self, x: Value) -> Size {
        self.definition(x).count()
    }

    /// Whether `x` has rank 0, or is a vector of one element.
    pub(crate) fn is_single(&self, x: Value) -> bool {
        self.rank(x) <= 1 && self.count(x) == 1
    }

    /// The sizes of `x`, which must have rank `N`. Messages call it `name`.
    pub(crate) fn sizes<const N: usize>(&self, x: Value, name: &str) -> Built<[Size; N]> {
        let shape = self.shape(x);
        require!(shape.len() == N, "{name} must have rank {N}, not shape {shape:?}");
        Ok(std::array::from_fn(|axis| shape[axis]))
    }

    pub(crate) fn require_shape(&self, x: Value, name: &str, shape: &[Size]) -> Built<()> {
        let actual = self.shape(x);
        require!(actual == shape, "{name} must have shape {shape:?}, not {actual:?}");
        Ok(())
    }

    pub(crate) fn reshape(&mut self, mut x: Value, shape: &[Size]) -> Built {
        check_size(shape)?;
        let fits = shape.iter().product::<Size>() == self.count(x);
        require!(fits, "cannot reshape {:?} to {shape:?}", self.shape(x));
        let has_shape = |x: Value| self.shape(x) == shape;
        if !has_shape(x) && matches!(self.definition(x).primitive, Primitive::Reshape) {
            x = self.definition(x).args[0];
        }
        if has_shape(x) {
            return Ok(x);
        }
        // One element that is repeated stays so, for folding would spread out its reshape.
        if let Primitive::View(view) = &self.definition(x).primitive
            && view.moves.iter().all(|step| self.shape(x)[step.axis] == 1)
        {
            let view = View { start: view.start.clone(), moves: smallvec![] };
            return self.view(self.definition(x).args[0], view, shape);
        }
        self.push(Primitive::Reshape, &[x], self.dtype(x), shape)
    }

    /// Reshapes the axes in `axes` to `sizes`.
    pub(crate) fn regroup(&mut self, x: Value, axes: Range<usize>, sizes: &[Size]) -> Built {
        self.reshape(x, &spliced(self.shape(x), axes, sizes))
    }

    /// Merges the axes in `axes` into one.
    pub(crate) fn flatten(&mut self, x: Value, axes: Range<usize>) -> Built {
        self.regroup(x, axes.clone(), &[self.shape(x)[axes].iter().product()])
    }

    pub(crate) fn unsqueeze(&mut self, x: Value, axis: usize) -> Built {
        self.regroup(x, axis..axis, &shape![1])
    }

    /// Drops `axes`, which have size 1.
    pub(crate) fn squeeze(&mut self, x: Value, axes: &[usize]) -> Built {
        let kept = self.shape(x).iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(x, &kept.map(|(_, &size)| size).collect::<Shape>())
    }

    /// Adds axes of size 1 around those of `x`, so that they start at `axis` out of `rank`.
    pub(crate) fn align(&mut self, x: Value, axis: usize, rank: usize) -> Built {
        let ones: Shape = smallvec![Size::ONE; rank];
        self.reshape(x, &spliced(&ones, axis..axis + self.rank(x), self.shape(x)))
    }

    /// The caller sees to it that `view` stays within `x`.
    pub(crate) fn view(&mut self, x: Value, view: View, shape: &[Size]) -> Built {
        let identity = View::identity(shape.len());
        // Sizes are compared last, so as to leave no needless guard.
        if view.moves == identity.moves && view.start == identity.start && shape == self.shape(x) {
            return Ok(x);
        }
        self.push(Primitive::View(view), &[x], self.dtype(x), shape)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub(crate) fn transpose(&mut self, x: Value, order: &[usize]) -> Built {
        let rank = self.rank(x);
        let permutes = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        require!(permutes, "{order:?} does not permute the axes of {:?}", self.shape(x));
        let shape: Shape = order.iter().map(|&axis| self.shape(x)[axis]).collect();
        let moves = order.iter().enumerate().map(|(axis, &source)| Move::along(axis, source));
        self.view(x, View::new(rank, moves), &shape)
    }

    pub(crate) fn swap_axes(&mut self, x: Value, a: usize, b: usize) -> Built {
        let mut order: Dims = (0..self.rank(x)).collect();
        order.swap(a, b);
        self.transpose(x, &order)
    }

    /// Repeats `x` along its missing leading axes and those of size 1.
    pub(crate) fn broadcast(&mut self, x: Value, shape: &[Size]) -> Built {
        let from = self.shape(x);
        if from == shape {
            return Ok(x);
        }
        let fits = |(&from, &to): (&Size, &Size)| from == 1 || from == to;
        require!(
            from.len() <= shape.len() && from.iter().rev().zip(shape.iter().rev()).all(fits),
            "cannot broadcast {from:?} to {shape:?}"
        );
        let added = shape.len() - from.len();
        let kept = (0..from.len()).filter(|&axis| from[axis] == shape[added + axis]);
        let view = View::new(from.len(), kept.map(|axis| Move::along(added + axis, axis)));
        self.view(x, view, shape)
    }

    /// Repeats each position of each axis, as many `times` in a row as is given for that axis.
    pub(crate) fn stretch(&mut self, x: Value, times: &[Size]) -> Built {
        self.repeat(x, times, |size, times| [size, times])
    }

    /// Repeats each whole axis.
    pub(crate) fn tile(&mut self, x: Value, times: &[Size]) -> Built {
        self.repeat(x, times, |size, times| [times, size])
    }

    fn repeat(&mut self, x: Value, times: &[Size], nest: fn(Size, Size) -> [Size; 2]) -> Built {
        let shape = self.dims(x);
        require!(times.len() == shape.len(), "repeats {times:?} do not fit shape {shape:?}");
        if times.iter().all(|&times| times == 1) {
            return Ok(x);
        }
        let x = self
            .reshape(x, &shape.iter().flat_map(|&size| nest(size, Size::ONE)).collect::<Shape>())?;
        let nested: Shape =
            shape.iter().zip(times).flat_map(|(&size, &times)| nest(size, times)).collect();
        let x = self.broadcast(x, &nested)?;
        self.reshape(x, &nested.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Shape>())
    }

    /// The `len` positions of `axis` that lie `step` apart from `start` on.
    pub(crate) fn stride(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        step: isize,
        len: impl Into<Size>,
    ) -> Built {
        let (size, start, len) = (self.shape(x)[axis], start.into(), len.into());
        let last = start + (len - 1) * step as i64;
        let within = len == 0 || [start, last].iter().all(|&at| at >= 0 && at < size);
        require!(within, "positions {start} to {last} do not lie in an axis of size {size}");
        let mut view = View::identity(self.rank(x));
        view.start[axis] = if len > 0 { start } else { Size::ZERO };
        view.moves[axis].step = if step != 1 && len > 1 { step } else { 1 };
        self.view(x, view, &resized(self.shape(x), axis, len))
    }

    pub(crate) fn slice(&mut self, x: Value, axis: usize, range: Range<impl Into<Size>>) -> Built {
        let (start, end) = (range.start.into(), range.end.into());
        self.stride(x, axis, start, 1, (end - start).max(0))
    }

    /// The first `len` positions of `axis`.
    pub(crate) fn prefix(&mut self, x: Value, axis: usize, len: impl Into<Size>) -> Built {
        self.stride(x, axis, 0, 1, len)
    }

    /// Cuts all of `axis` into parts of these `sizes`.
    pub(crate) fn split(&mut self, x: Value, axis: usize, sizes: &[Size]) -> Built<Vec<Value>> {
        let size = self.shape(x)[axis];
        let fits = sizes.iter().all(|&part| part >= 0) && sizes.iter().sum::<Size>() == size;
        require!(fits, "cannot split {size} positions into parts of sizes {sizes:?}");
        let mut end = Size::ZERO;
        let part = |&len: &Size| {
            end = end + len;
            self.slice(x, axis, end - len..end)
        };
        sizes.iter().map(part).collect()
    }

    /// One position of `axis`, without that axis.
    pub(crate) fn pick(&mut self, x: Value, axis: usize, position: impl Into<Size>) -> Built {
        let x = self.stride(x, axis, position, 1, 1)?;
        self.squeeze(x, &[axis])
    }

    pub(crate) fn flip(&mut self, x: Value, axis: usize) -> Built {
        let size = self.shape(x)[axis];
        self.stride(x, axis, size - 1, -1, size)
    }

    pub(crate) fn concat(&mut self, parts: &[Value], axis: usize) -> Built {
        let (dtype, first) = (self.dtype(parts[0]), self.shape(parts[0]));
        let (mut tiles, mut corner) = (Vec::new(), Shape::from_elem(Size::ZERO, first.len()));
        for &part in parts {
            let shape = self.shape(part);
            require!(
                shape.len() == first.len() && resized(shape, axis, first[axis])[..] == *first,
                "cannot join {first:?} and {shape:?} along axis {axis}"
            );
            require!(self.dtype(part) == dtype, "cannot join {dtype} and {}", self.dtype(part));
            tiles.push((part, corner.clone()));
            corner[axis] = corner[axis] + shape[axis];
        }
        self.join_tiles(tiles, &resized(first, axis, corner[axis]))
    }

    /// Joins `parts` along a new axis.
    pub(crate) fn stack(&mut self, parts: &[Value], axis: usize) -> Built {
        let shape = self.dims(parts[0]);
        let layer = |&part: &Value| {
            self.require_shape(part, "each tensor of a stack", &shape)?;
            self.unsqueeze(part, axis)
        };
        let layers = parts.iter().map(layer).collect::<Built<Vec<_>>>()?;
        self.concat(&layers, axis)
    }

    /// Puts each tile at its corner. The caller sees to it that they cover `shape` once.
    pub(super) fn join_tiles(&mut self, tiles: Vec<(Value, Shape)>, shape: &[Size]) -> Built {
        let dtype = self.dtype(tiles[0].0);
        let (parts, corners): (Vec<Value>, _) =
            tiles.into_iter().filter(|&(part, _)| self.count(part) > 0).unzip();
        match parts[..] {
            [only] => Ok(only),
            _ => self.push(Primitive::Concat(corners), &parts, dtype, shape),
        }
    }

    /// `x` only rearranges some source, which may be itself. If that has a `substitute` of its shape,
    /// this is the substitute rearranged in the same way.
    pub(crate) fn replay_views(
        &mut self,
        x: Value,
        substitute: impl FnOnce(&mut Self, Value) -> Built<Option<Value>>,
    ) -> Built<Option<Value>> {
        /// Bounds the work for each node in a graph with a long chain of views.
        const DEEPEST: usize = 12;
        let (mut views, mut source) = (SmallVec::<[Value; DEEPEST]>::new(), x);
        while matches!(self.definition(source).primitive, Primitive::View(_) | Primitive::Reshape)
            && views.len() < DEEPEST
        {
            views.push(source);
            source = self.definition(source).args[0];
        }
        let Some(mut source) = substitute(self, source)? else { return Ok(None) };
        for &view in views.iter().rev() {
            let Definition { primitive, shape, .. } = self.definition(view).clone();
            source = self.push(primitive, &[source], self.dtype(source), &shape)?;
        }
        Ok(Some(source))
    }

    /// `x` in memory of its own.
    pub(crate) fn copy(&mut self, x: Value) -> Built {
        self.push(Operation::Copy, &[x], self.dtype(x), &self.dims(x))
    }
}
