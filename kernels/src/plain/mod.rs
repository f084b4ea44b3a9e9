//! Kernels in safe code over row-major slices. The compiler vectorises their inner loops.

mod determinant;
mod digits;
mod interpolate;
mod linear_attention;
mod order;
mod random;
mod regions;
mod suppress;

use std::ops::{Add, Div, Mul, Range, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

use crate::copy;
use crate::operation::{Dims, Plain};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, width};
use crate::simd::Isa;

pub(crate) fn bind(
    schedule: &mut Schedule,
    plain: &Plain,
    args: &[&Operand],
    request: Request,
) -> Operand {
    let args: Vec<Operand> = args.iter().map(|arg| copy::row_major(schedule, arg)).collect();
    let (shape, count) = (request.shape, request.shape.iter().product::<usize>());
    let last = |at: usize| args[at].shape()[args[at].shape().len() - 1];
    // The elements of the result that one task must have together, and the cost of those.
    let (item, cost) = match plain {
        Plain::Random { .. } => (2, 4),
        Plain::Search => (1, 16),
        Plain::SortRows => (count, 0),
        Plain::Determinant => (1, 16 + last(0).saturating_pow(3) / 4),
        Plain::Interpolate(field) => (shape[3], (8 + shape[3] / 2) << field.len()),
        Plain::Suppress => (shape[2], 8 * last(1)),
        Plain::PoolRegions(_) => (shape[2] * shape[3], 8 * shape[2] * shape[3]),
        Plain::LinearAttention => (shape[1], last(0) * args[2].layout.count() / shape[0]),
        Plain::PackDigits(_) | Plain::UnpackDigits(_) => (shape[1], 4 * shape[1]),
    };
    let bytes = |arg: &Operand| {
        let start = if arg.byte_len() > 0 { arg.layout.offset * width(arg.dtype) } else { 0 };
        start..start + arg.byte_len()
    };
    let kernel = Bound {
        plain: plain.clone(),
        isa: schedule.config.isa,
        args: args.iter().map(|arg| (bytes(arg), arg.shape().into())).collect(),
        dtype: request.dtype,
        shape: shape.into(),
        task: item * schedule.items_per_task(count.div_ceil(item), cost),
        item,
    };
    let args: Vec<&Operand> = args.iter().collect();
    schedule.emit(kernel, &args, request.dtype, Layout::row_major(shape))
}

struct Bound {
    plain: Plain,
    isa: Isa,
    /// Where each argument lies in its buffer, and its shape.
    args: SmallVec<[(Range<usize>, Dims); 3]>,
    dtype: DType,
    shape: Dims,
    /// The elements of the result in an item, and in a task.
    item: usize,
    task: usize,
}

impl Kernel for Bound {
    fn name(&self) -> String {
        match self.plain {
            Plain::Random { .. } => "random",
            Plain::Search => "search",
            Plain::SortRows => "sort rows",
            Plain::Determinant => "determinant",
            Plain::Interpolate(_) => "interpolate",
            Plain::Suppress => "suppress",
            Plain::PoolRegions(_) => "pool regions",
            Plain::LinearAttention => "linear attention",
            Plain::PackDigits(_) => "pack digits",
            Plain::UnpackDigits(_) => "unpack digits",
        }
        .into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let run = Run { bound: self, workers, inputs };
        match (&self.plain, self.dtype == DType::F64) {
            (Plain::Random { stream, .. }, _) => random::fill(&run, stream, output),
            (Plain::Search, _) => order::search(&run, output),
            (Plain::SortRows, _) => order::sort_rows(&run, cast_slice_mut(output))?,
            (Plain::Determinant, false) => determinant::run::<f32>(&run, output),
            (Plain::Determinant, true) => determinant::run::<f64>(&run, output),
            (Plain::Interpolate(field), false) => interpolate::run::<f32>(&run, field, output),
            (Plain::Interpolate(field), true) => interpolate::run::<f64>(&run, field, output),
            (Plain::Suppress, _) => suppress::run(&run, output)?,
            (Plain::PoolRegions(how), false) => regions::run::<f32>(&run, *how, output)?,
            (Plain::PoolRegions(how), true) => regions::run::<f64>(&run, *how, output)?,
            (Plain::LinearAttention, _) => linear_attention::run(&run, output),
            (Plain::PackDigits(digits), _) => digits::pack(&run, *digits, output),
            (Plain::UnpackDigits(digits), _) => digits::unpack(&run, *digits, output),
        }
        Ok(())
    }
}

/// One run of a kernel.
struct Run<'a> {
    bound: &'a Bound,
    workers: &'a Workers,
    inputs: &'a [&'a [u8]],
}

impl<'a> Run<'a> {
    fn arg<T: Pod>(&self, position: usize) -> &'a [T] {
        match &self.inputs[position][self.bound.args[position].0.clone()] {
            [] => &[],
            bytes => cast_slice(bytes),
        }
    }

    fn optional<T: Pod>(&self, position: usize) -> Option<&'a [T]> {
        (position < self.inputs.len()).then(|| self.arg(position))
    }

    fn sizes<const N: usize>(&self, position: usize) -> [usize; N] {
        std::array::from_fn(|axis| self.bound.args[position].1[axis])
    }

    /// Shares out the result. `task` gets the number of its first item, and its items.
    fn for_each_task<T: Pod + Send>(
        &self,
        output: &mut [u8],
        task: impl Fn(usize, std::slice::ChunksMut<T>) + Sync,
    ) {
        let scale = width(self.bound.dtype) / size_of::<T>();
        let (item, chunk) = (self.bound.item * scale, self.bound.task * scale);
        self.workers.for_each_chunk(cast_slice_mut(output), chunk, |first, part: &mut [T]| {
            task(first / item, part.chunks_mut(item));
        });
    }
}

/// `f32` or `f64`.
trait Float:
    Pod
    + Send
    + Sync
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn of(x: f64) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn of(x: f64) -> f32 {
        x as f32
    }
}

impl Float for f64 {
    #[inline(always)]
    fn of(x: f64) -> f64 {
        x
    }
}
