//! Products of a matrix with a few vectors, where the terms of each sum are neighbours.
//!
//! Vectors then run along the sum, and the matrix is read once, as it lies.

use tensorproof_ir::{DType, OpError};

use super::arrange;
use super::epilogue::{Destination, Term, VectorRef};
use super::part::Part;
use crate::runtime::Workers;
use crate::schedule::{Buffers, Kernel, Layout, Operand, Schedule};
use crate::simd::dense::Dense;
use crate::simd::floats::{self, Format};
use crate::simd::*;
use crate::transfer::read_floats;

/// With more vectors than this, packing the matrix pays.
const MOST_VECTORS: usize = 4;
/// The rows of the matrix that share each load of a vector. With two sums each they hide the latency
/// of a multiply-add.
const ROWS: usize = 4;

/// Plans `[batch.., M, K]` times `[batch.., K, N]`, if it is such a product.
pub(super) fn plan(
    schedule: &mut Schedule,
    sum: DType,
    left: &Operand,
    right: &Operand,
    destination: &Destination,
) -> Result<Option<Part>, OpError> {
    let last = left.shape().len() - 1;
    let right = right.swapped(last - 1, last);
    let suits = |matrix: &Operand, vectors: &Operand| {
        let shared = (0..last - 1).filter(|&axis| matrix.layout.strides[axis] == 0);
        let count: usize = shared.chain([last - 1]).map(|axis| vectors.shape()[axis]).product();
        let packs_well = matrix.is_constant() && matrix.shape()[last - 1] > MOST_VECTORS;
        matches!(matrix.dtype, DType::F32 | DType::F16 | DType::BF16)
            && matrix.layout.strides[last] == 1
            && count <= MOST_VECTORS.min(matrix.shape()[last - 1])
            && !packs_well
    };
    let (matrix, vectors, destination) = if sum != DType::F32 || left.shape()[last] < 32 {
        return Ok(None);
    } else if suits(&right, left) {
        (&right, left, destination.clone())
    } else if suits(left, &right) {
        (left, &right, destination.viewed(|layout| layout.swapped(last - 1, last)))
    } else {
        return Ok(None);
    };
    let vectors = if vectors.dtype == DType::F32 && vectors.layout.strides[last] == 1 {
        vectors.clone()
    } else {
        arrange::in_rows(schedule, vectors, DType::F32, 1)?
    };

    let [count, rows] = [last - 1, last].map(|axis| destination.layout.shape[axis]);
    let depth = matrix.shape()[last];
    let groups = destination.layout.count() / (count * rows) * rows.div_ceil(ROWS);
    let kernel = Dots {
        isa: schedule.config.isa,
        dtype: matrix.dtype,
        matrix: matrix.layout.leading(last),
        vectors: vectors.layout.leading(last),
        results: destination.layouts().cloned().collect(),
        terms: destination
            .viewed(|layout| Layout {
                strides: layout.strides.iter().map(|_| 0).collect(),
                ..layout.clone()
            })
            .terms(),
        count,
        rows,
        depth,
        groups,
        per_task: schedule.items_per_task(groups, ROWS * count * depth / 2),
    };
    let inputs = [matrix.clone(), vectors].into_iter().chain(destination.operands().cloned());
    Ok(Some(Part { kernel: Box::new(kernel), inputs: inputs.collect() }))
}

struct Dots {
    isa: Isa,
    dtype: DType,
    /// Where each row starts.
    matrix: Layout,
    vectors: Layout,
    /// The sums and each term's operand, over `[batch.., vectors, rows]`.
    results: Vec<Layout>,
    terms: Vec<Term>,
    /// How many vectors there are, how many rows the matrix has, and the length of both.
    count: usize,
    rows: usize,
    depth: usize,
    /// Of [`ROWS`] rows each, through the whole batch.
    groups: usize,
    per_task: usize,
}

impl Kernel for Dots {
    fn name(&self) -> String {
        "dot products".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.groups.div_ceil(self.per_task), |task| {
            for group in task * self.per_task..self.groups.min((task + 1) * self.per_task) {
                // SAFETY: the layouts lie within their buffers, and each group has one task.
                dispatch!(self.isa, simd => unsafe {
                    match self.dtype {
                        DType::F16 => self.group::<_, floats::F16>(simd, &buffers, group),
                        DType::BF16 => self.group::<_, floats::BF16>(simd, &buffers, group),
                        _ => self.group::<_, floats::F32>(simd, &buffers, group),
                    }
                });
            }
        });
        Ok(())
    }
}

impl Dots {
    /// # Safety
    /// The buffers must hold the operands, the matrix must be of format `F`, and no other thread
    /// may compute this group.
    #[inline(always)]
    unsafe fn group<S: Dense, F: Format>(&self, simd: S, buffers: &Buffers, group: usize) {
        let Dots { count, rows, depth, .. } = *self;
        let (batch, first) = (group / rows.div_ceil(ROWS), group % rows.div_ceil(ROWS) * ROWS);
        // A row past the last repeats that.
        let row = |r: usize| (first + r).min(rows - 1) - first;
        let start = |buffer: *const F::Bits, layout: &Layout, position: usize, r: usize| {
            buffer
                .wrapping_add(position)
                .wrapping_offset(row(r) as isize * layout.strides[layout.strides.len() - 1])
        };
        let position = self.matrix.locate(batch * rows + first);
        let starts = std::array::from_fn(|r| start(buffers.input(0), &self.matrix, position, r));
        for vector in batch * count..(batch + 1) * count {
            let locations = |operand: usize| {
                let layout = &self.results[operand];
                let buffer = buffers.result(operand, 2);
                let (start, stride) = (
                    buffer.wrapping_add(layout.locate(vector * rows + first)),
                    layout.strides[layout.strides.len() - 1],
                );
                move |r, _| VectorRef {
                    row: start.wrapping_offset(row(r) as isize * stride),
                    column: 0,
                    lanes: 1,
                }
            };
            // SAFETY: the rows and the vector have `depth` elements, and the locations are the group's.
            unsafe {
                let other = buffers.input::<f32>(1).wrapping_add(self.vectors.locate(vector));
                let mut sums = dot::<S, F>(simd, starts, other, depth);
                for (index, term) in self.terms.iter().enumerate() {
                    term.apply(simd, &mut sums, locations(1 + index));
                }
                let locate = locations(0);
                for (r, [sum]) in sums.into_iter().enumerate() {
                    locate(r, 0).write(simd, sum);
                }
            }
        }
    }
}

/// Each row's dot product with `other`, in every lane.
///
/// # Safety
/// Each row, and `other`, must have `depth` elements.
#[inline(always)]
unsafe fn dot<S: Dense, F: Format>(
    simd: S,
    rows: [*const F::Bits; ROWS],
    other: *const f32,
    depth: usize,
) -> [[S::F32s; 1]; ROWS] {
    let mut sums = [[simd.splat(0.0); ROWS]; 2];
    macro_rules! add {
        ($sums:expr, $at:expr, $lanes:expr) => {
            // SAFETY: these elements come before `depth`.
            unsafe {
                let factor = simd.read_first(other.wrapping_add($at), $lanes);
                for (r, sum) in $sums.iter_mut().enumerate() {
                    *sum = read_floats::<S, F>(simd, rows[r].wrapping_add($at), $lanes)
                        .mul_add(factor, *sum);
                }
            }
        };
    }
    let mut at = 0;
    while at + 2 * S::LANES <= depth {
        add!(sums[0], at, S::LANES);
        add!(sums[1], at + S::LANES, S::LANES);
        at += 2 * S::LANES;
    }
    while at < depth {
        add!(sums[0], at, S::LANES.min(depth - at));
        at += S::LANES;
    }
    let mut totals = [[simd.splat(0.0)]; ROWS];
    for (r, total) in totals.iter_mut().enumerate() {
        *total = [simd.splat((sums[0][r] + sums[1][r]).reduce_sum())];
    }
    totals
}
