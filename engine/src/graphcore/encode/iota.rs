//! Counting into memory that is seen through a transposition.

use bytemuck::Pod;
use itertools::Itertools;
use tensorproof_ir::{Result, TensorType, require};
use tensorproof_kernels::count_in_order;

use crate::Options;
use crate::program::Dims;

/// The types that [`iota`] counts in: `u32` and `i32`.
pub trait Counter: Pod + sealed::Sealed {}

impl Counter for u32 {}
impl Counter for i32 {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for i32 {}
}

/// A row-major buffer that can be transposed and flattened, and stays writable. No data moves.
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    data: &'a mut [T],
    /// The buffer's own shape.
    shape: Dims,
    /// The buffer's axes, in the order of the view's.
    order: Dims,
    is_flat: bool,
}

impl<'a, T> ViewMut<'a, T> {
    /// Sees `data` as a row-major tensor of `shape`.
    pub fn new(shape: &[usize], data: &'a mut [T]) -> Result<Self> {
        TensorType::check_size(shape)?;
        let len = data.len();
        require!(shape.iter().product::<usize>() == len, "{len} elements do not fill {shape:?}");
        Ok(ViewMut { data, shape: shape.into(), order: (0..shape.len()).collect(), is_flat: false })
    }

    /// Reverses the order of the axes.
    pub fn transposed(mut self) -> Self {
        if !self.is_flat {
            self.order.reverse();
        }
        self
    }

    /// Makes axis `order[i]` axis `i`.
    pub fn permuted(mut self, order: &[usize]) -> Result<Self> {
        let rank = self.rank();
        let permutes = order.iter().copied().sorted().eq(0..rank);
        require!(permutes, "{order:?} does not permute {rank} axes");
        if !self.is_flat {
            self.order = order.iter().map(|&axis| self.order[axis]).collect();
        }
        Ok(self)
    }

    /// One axis, along which the elements lie in this view's row-major order.
    pub fn flattened(self) -> Self {
        ViewMut { is_flat: true, ..self }
    }

    fn rank(&self) -> usize {
        if self.is_flat { 1 } else { self.shape.len() }
    }
}

impl<'a, T> From<&'a mut [T]> for ViewMut<'a, T> {
    fn from(data: &'a mut [T]) -> Self {
        ViewMut { shape: [data.len()][..].into(), order: [0][..].into(), is_flat: true, data }
    }
}

/// Sets element `k` of a view of rank 0 or 1 to `start + k`, which wraps.
///
/// ```
/// use tensorproof_engine::Options;
/// use tensorproof_engine::graphcore::encode::{ViewMut, iota};
///
/// let mut buffer = [0; 6];
/// iota(&mut buffer[..], -1, &Options::default())?;
/// assert_eq!(buffer, [-1, 0, 1, 2, 3, 4]);
///
/// let view = ViewMut::new(&[2, 3], &mut buffer)?.transposed().flattened();
/// iota(view, 10, &Options::default())?;
/// assert_eq!(buffer, [10, 12, 14, 11, 13, 15]);
/// # Ok::<(), tensorproof_ir::Error>(())
/// ```
pub fn iota<'a, T: Counter>(
    view: impl Into<ViewMut<'a, T>>,
    start: T,
    options: &Options,
) -> Result<()> {
    let view = view.into();
    require!(view.rank() <= 1, "iota needs a view of rank 0 or 1, not {}", view.rank());
    if view.data.is_empty() {
        return Ok(());
    }
    let (data, start) = (bytemuck::cast_slice_mut(view.data), bytemuck::cast(start));
    count_in_order(&options.kernel_config(), data, &view.shape, &view.order, start);
    Ok(())
}
