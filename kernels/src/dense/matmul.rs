//! Matrix products.

use tensorproof_ir::{DType, OpError};

use super::arithmetic::Arithmetic;
use super::epilogue::Destination;
use super::gemm::{Left, Product, Right, Walk};
use super::part::{self, Fallback, Part};
use super::{arrange, dot};
use crate::operation::{Dims, PostOp, sum_type};
use crate::runtime::{CACHE_LINE, Workers};
use crate::schedule::{Extent, Extents, Kernel, Layout, Operand, Request, Schedule};
use crate::simd::MAX_LANES;

/// The `f32`s in a cache line, and in the first-level cache.
const LINE: usize = CACHE_LINE / 4;
const CACHE: usize = 8192;
/// The rows that repay packing pairs of bf16s: while planning, and at each run.
const ROWS_FOR_PAIRS: [usize; 2] = [5, 128];

pub(crate) fn matmul(
    schedule: &mut Schedule,
    epilogue: &[PostOp],
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let Request { dtype, shape, order } = request;
    let [m, n] = [shape.len() - 2, shape.len() - 1];
    let innermost = |order: &Dims| order.iter().copied().rfind(|&axis| shape[axis] > 1);
    let is_constant = args[1].is_constant();
    let can_write = |axis: usize| axis == n || axis == m && !is_constant && shape[m] >= MAX_LANES;
    let order = order.filter(|order| innermost(order).is_some_and(can_write));
    let layout =
        order.map_or_else(|| Layout::row_major(shape), |order| Layout::dense(shape, order));

    let destination = Destination::of_product((dtype, layout.clone()), epilogue, args);
    let mut problem = Problem { left: args[0].clone(), right: args[1].clone(), destination };
    if shape[m] > 1 && layout.strides[m] == 1 {
        problem = problem.transposed();
    }

    let (isa, Problem { left, right, destination }) = (schedule.config.isa, &problem);
    let sum = sum_type(left.dtype, dtype);
    let part = match dot::plan(schedule, sum, left, right, destination)? {
        Some(part) => part,
        None if isa.has_bf16_dot() && problem.suits_bf16() => problem.plan_in_bf16(schedule)?,
        None => problem
            .plan(schedule, Arithmetic::fastest(isa, &schedule.inquiries, sum, [left, right])?)?,
    };
    Ok(part::emit(schedule, vec![part], dtype, layout))
}

/// `[batch.., M, K]` times `[batch.., K, N]`.
#[derive(Clone)]
pub(super) struct Problem {
    pub left: Operand,
    pub right: Operand,
    pub destination: Destination,
}

impl Problem {
    /// The same sums, with rows and columns exchanged.
    fn transposed(&self) -> Problem {
        let [m, n] = [2, 1].map(|back| self.left.shape().len() - back);
        Problem {
            left: self.right.swapped(m, n),
            right: self.left.swapped(m, n),
            destination: self.destination.viewed(|layout| layout.swapped(m, n)),
        }
    }

    /// The axes along which the right factor changes, and those that count as rows.
    fn batch_and_rows(&self) -> (Dims, Dims) {
        let m = self.left.shape().len() - 2;
        (0..=m).partition(|&axis| axis < m && self.right.layout.strides[axis] != 0)
    }

    fn rows(&self) -> usize {
        self.batch_and_rows().1.iter().map(|&axis| self.left.shape()[axis]).product()
    }

    pub(super) fn plan(
        &self,
        schedule: &mut Schedule,
        arithmetic: Arithmetic,
    ) -> Result<Part, OpError> {
        let last = self.left.shape().len() - 1;
        let (depth, stride, columns) =
            (self.left.shape()[last], self.left.layout.strides[last], self.right.shape()[last]);
        let (dtype, group) = (arithmetic.operand(self.left.dtype), arithmetic.group());
        let is_readable =
            dtype == self.left.dtype && (group == 1 || stride == 1 && depth.is_multiple_of(group));
        // Then each step would read a cache line of its own, again for every panel.
        let is_scattered = stride.unsigned_abs() >= LINE
            && depth * stride.unsigned_abs() > CACHE
            && columns > 4 * LINE
            && self.rows() > 1;
        let left = if is_readable && !is_scattered {
            self.left.clone()
        } else {
            arrange::in_rows(schedule, &self.left, dtype, group)?
        };
        let stride = left.layout.strides[last] * group as isize;

        let (batch, rows) = self.batch_and_rows();
        let right = self.right.permuted(&[&batch[..], &[last - 1, last]].concat());
        let outer = [batch, rows].concat();
        let product = Product {
            name: "matmul",
            arithmetic,
            left: left.permuted(&outer),
            depth: depth.div_ceil(group),
            left_walk: Walk::Stride(stride),
            right: Right::matrix(
                schedule,
                arithmetic,
                &right,
                Left { rows: self.rows(), dtype: self.left.dtype },
            )?,
            destination: self
                .destination
                .viewed(|layout| layout.permuted(&[&outer[..], &[last]].concat())),
        };
        product.plan(schedule)
    }

    /// Whether both factors are exact in bf16, and there are rows enough to repay packing pairs.
    fn suits_bf16(&self) -> bool {
        let fewest_rows = ROWS_FOR_PAIRS[usize::from(!self.right.is_constant())];
        [&self.left, &self.right]
            .iter()
            .all(|value| value.dtype == DType::BF16 || value.dtype.is_float8())
            && self.rows() >= fewest_rows
    }

    /// Uses the bf16 dot product, unless an element is so small that it might flush a sum.
    pub(super) fn plan_in_bf16(&self, schedule: &mut Schedule) -> Result<Part, OpError> {
        let factors =
            [&self.left, &self.right].into_iter().filter(|value| value.dtype == DType::BF16);
        let (constant, fed): (Vec<&Operand>, _) = factors.partition(|value| value.is_constant());
        let is_safe = |x| schedule.inquiries.passes(x, "no tiny bf16", |all| !has_tiny_bf16(all));
        if !constant.into_iter().all(is_safe) {
            return self.plan(schedule, Arithmetic::F32);
        }
        let mut problem = self.clone();
        problem.destination.align(schedule, self.left.shape().len() - 1)?;
        let Part { kernel: fast, mut inputs } = problem.plan(schedule, Arithmetic::Bf16Pairs)?;
        let watched = inputs.len()..inputs.len() + fed.len();
        inputs.extend(fed.into_iter().cloned());
        let operands = problem.destination.epilogue.iter_mut().map(|step| &mut step.1);
        for value in operands.chain([&mut problem.left, &mut problem.right]) {
            Fallback::carry(schedule, value, &mut inputs);
        }
        let fallback =
            Fallback::new(schedule.config, move |schedule| problem.plan(schedule, Arithmetic::F32));
        Ok(Part { kernel: Box::new(SubnormalGuard { fast, watched, fallback }), inputs })
    }
}

/// Whether some element is below 2^-55 but not zero. If none is, every product and so every sum
/// is a multiple of 2^-124, and cannot be subnormal.
fn has_tiny_bf16(bytes: &[u8]) -> bool {
    const LEAST: u16 = (127 - 55) << 7;
    let magnitudes = bytes.as_chunks().0.iter().map(|&bits| u16::from_le_bytes(bits) & 0x7fff);
    magnitudes.fold(false, |found, magnitude| found | (magnitude.wrapping_sub(1) < LEAST - 1))
}

/// Takes the fallback for data whose sums the bf16 instruction might flush.
struct SubnormalGuard {
    fast: Box<dyn Kernel>,
    /// The inputs that hold bf16s.
    watched: std::ops::Range<usize>,
    fallback: Fallback,
}

impl Kernel for SubnormalGuard {
    fn name(&self) -> String {
        self.fast.name()
    }

    fn extents(&self, inputs: &[&Operand]) -> Extents {
        let (own, others) = inputs.split_at(self.watched.start);
        let mut extents = self.fast.extents(own);
        extents.inputs.extend(others.iter().copied().map(Extent::of));
        extents
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        if inputs[self.watched.clone()].iter().copied().any(has_tiny_bf16) {
            // SAFETY: the result is the same.
            return unsafe { self.fallback.run(workers, inputs, output) };
        }
        // SAFETY: its inputs come first, and its extents are ours.
        unsafe { self.fast.run(workers, inputs, output) }
    }
}
