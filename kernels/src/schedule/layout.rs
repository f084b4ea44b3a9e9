//! Where a tensor's elements lie in its buffer.

use smallvec::{SmallVec, smallvec};

use crate::operation::{Dims, Move, View};

/// Distances in elements, one for each axis. Zero broadcasts and a negative one reverses.
pub(crate) type Strides = SmallVec<[isize; 6]>;

/// Element `index` lies at `offset + sum(index[axis] * strides[axis])`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Strides,
    pub offset: usize,
}

/// Binding clones a great many, and a `SmallVec` would clone one element at a time.
impl Clone for Layout {
    fn clone(&self) -> Layout {
        let (shape, strides) = (Dims::from_slice(&self.shape), Strides::from_slice(&self.strides));
        Layout { shape, strides, offset: self.offset }
    }
}

impl Layout {
    /// A layout without gaps, whose axes run from the outermost to the innermost in `order`.
    pub(crate) fn dense(shape: &[usize], order: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut stride = 1;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Layout { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    pub(crate) fn row_major(shape: &[usize]) -> Layout {
        Layout::dense(shape, &row_major_order(shape.len()))
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements lie without gaps, from `offset` on, with their axes in `order`.
    pub(crate) fn is_dense(&self, order: &[usize]) -> bool {
        let (shape, strides) = (&self.shape[..], &self.strides[..]);
        let outwards = |stride: isize, &axis: &usize| {
            (shape[axis] == 1 || strides[axis] == stride).then(|| stride * shape[axis] as isize)
        };
        shape.contains(&0) || order.iter().rev().try_fold(1, outwards).is_some()
    }

    /// Whether some element is repeated along an axis.
    pub(crate) fn is_broadcast(&self) -> bool {
        self.moving_axes().any(|axis| self.strides[axis] == 0)
    }

    /// Whether every element is the one at `offset`.
    pub(crate) fn is_uniform(&self) -> bool {
        self.moving_axes().all(|axis| self.strides[axis] == 0)
    }

    /// The axes from the outermost in memory to the innermost. One that is broadcast or of size 1
    /// keeps its row-major place.
    pub(crate) fn order(&self) -> Dims {
        let places: Dims = self.moving_axes().filter(|&axis| self.strides[axis] != 0).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        let mut order = row_major_order(self.shape.len());
        places.iter().zip(sorted).for_each(|(&place, axis)| order[place] = axis);
        order
    }

    /// The same elements, with axis `axes[i]` as axis `i`. An axis left out stays at index 0.
    pub(crate) fn permuted(&self, axes: &[usize]) -> Layout {
        let (shape, strides) = (&self.shape[..], &self.strides[..]);
        Layout {
            shape: axes.iter().map(|&axis| shape[axis]).collect(),
            strides: axes.iter().map(|&axis| strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// The same elements, with two axes exchanged.
    pub(crate) fn swapped(&self, a: usize, b: usize) -> Layout {
        let mut swapped = self.clone();
        swapped.shape.swap(a, b);
        swapped.strides.swap(a, b);
        swapped
    }

    /// Only the first index along each axis that is broadcast and `is_dropped`.
    pub(crate) fn without_repeats(&self, is_dropped: impl Fn(usize) -> bool) -> Layout {
        let size =
            |axis| if self.strides[axis] == 0 && is_dropped(axis) { 1 } else { self.shape[axis] };
        Layout { shape: (0..self.shape.len()).map(size).collect(), ..self.clone() }
    }

    /// Broadcasts each axis of size 1 to its size in `shape`.
    pub(crate) fn repeated(&self, shape: &[usize]) -> Layout {
        let stride = |(&size, &stride)| if size == 1 { 0 } else { stride };
        let strides = self.shape.iter().zip(&self.strides).map(stride).collect();
        Layout { shape: shape.into(), strides, offset: self.offset }
    }

    /// Where each part starts that the first `axes` axes select.
    pub(crate) fn leading(&self, axes: usize) -> Layout {
        let (shape, strides) = (self.shape[..axes].into(), self.strides[..axes].into());
        Layout { shape, strides, offset: self.offset }
    }

    /// The same row-major positions, with as few axes as describe them. See [`coalesce`].
    pub(crate) fn coalesced(self) -> Layout {
        let [coalesced] = coalesce([self]);
        coalesced
    }

    /// The layout of `view`, whose result has `shape`.
    pub(crate) fn viewed(&self, view: &View, shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len()];
        for &Move { axis, source, step } in view.moves.iter().filter(|m| shape[m.axis] > 1) {
            strides[axis] += step * self.strides[source];
        }
        let shift = view.start.iter().zip(&self.strides).map(|(&at, stride)| at as isize * stride);
        Layout {
            shape: Dims::from_slice(shape),
            strides,
            offset: self.offset.wrapping_add_signed(shift.sum()),
        }
    }

    /// The same elements under another shape, if strides can describe that.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Layout> {
        let mut runs = self.clone().coalesced();
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            let (left, stride) = (runs.shape.pop()?, runs.strides.pop()?);
            if !left.is_multiple_of(size) {
                return None;
            }
            strides[axis] = stride;
            if left != size {
                runs.shape.push(left / size);
                runs.strides.push(stride * size as isize);
            }
        }
        Some(Layout { shape: shape.into(), strides, offset: self.offset })
    }

    /// Where the element at a row-major position lies.
    #[inline]
    pub(crate) fn locate(&self, mut position: usize) -> usize {
        let mut offset = self.offset;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).skip(1).rev() {
            offset = offset.wrapping_add_signed((position % size) as isize * stride);
            position /= size;
        }
        offset.wrapping_add_signed(position as isize * self.strides.first().unwrap_or(&0))
    }

    /// Where an index lies, which may be outside the layout. Axes left out count as 0.
    #[inline(always)]
    pub(crate) fn position(&self, index: &[usize]) -> isize {
        let (mut position, strides) = (self.offset as isize, &self.strides[..index.len()]);
        for (axis, &at) in index.iter().enumerate() {
            position = position.wrapping_add(strides[axis].wrapping_mul(at as isize));
        }
        position
    }

    /// One past the furthest element of a layout that is not empty.
    pub(crate) fn end(&self) -> usize {
        let reach = |(size, &stride): (&usize, &isize)| (size - 1) * stride.max(0) as usize;
        self.offset + self.shape.iter().zip(&self.strides).map(reach).sum::<usize>() + 1
    }

    fn moving_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1)
    }
}

/// The axes of a row-major tensor, from the outermost in memory to the innermost.
pub fn row_major_order(rank: usize) -> Dims {
    (0..rank).collect()
}

/// Rewrites layouts of one shape with as few axes as describe them all, but at least one.
/// Row-major positions keep their meaning.
pub(crate) fn coalesce<L: AsMut<[Layout]>>(mut all: L) -> L {
    let layouts = all.as_mut();
    let shape = layouts.first().map_or_else(Dims::new, |first| first.shape.clone());
    let mut sizes = Dims::new();
    for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
        let kept = sizes.len();
        let continues = |l: &Layout| l.strides[kept - 1] == l.strides[axis] * size as isize;
        match sizes.last_mut() {
            Some(outer) if layouts.iter().all(continues) => *outer *= size,
            _ => sizes.push(size),
        }
        layouts
            .iter_mut()
            .for_each(|layout| layout.strides[sizes.len() - 1] = layout.strides[axis]);
    }
    for layout in layouts {
        layout.strides.truncate(sizes.len());
        layout.shape = sizes.clone();
        if sizes.is_empty() {
            layout.shape.push(1);
            layout.strides.push(1);
        }
    }
    all
}
