//! Kernels that make plain storage: counting, and packing types narrower than a byte.

use tensorproof_ir::{DType, OpError};

use super::copy;
use crate::runtime::Workers;
use crate::schedule::{Config, Kernel, Layout, Operand, Request, Schedule, coalesce};
use crate::simd::{Isa, dispatch};

pub(crate) fn iota(schedule: &mut Schedule, request: Request) -> Operand {
    let task = schedule.items_per_task(request.shape[0], 1);
    schedule.emit(Iota { task }, &[], DType::I64, Layout::row_major(request.shape))
}

struct Iota {
    task: usize,
}

impl Kernel for Iota {
    fn name(&self) -> String {
        "iota".into()
    }

    unsafe fn run(&self, workers: &Workers, _: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        workers.for_each_chunk(
            bytemuck::cast_slice_mut(output),
            self.task,
            |first, chunk: &mut [i64]| {
                chunk
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, element)| *element = (first + index) as i64);
            },
        );
        Ok(())
    }
}

/// Numbers the elements of a row-major tensor of `shape` from `start` on, wrapping, in the order in
/// which they would lie if its axes ran from the outermost to the innermost in `order`.
///
/// # Panics
/// Unless `data` has that shape, which is not empty, and `order` permutes its axes.
pub fn count_in_order(
    config: &Config,
    data: &mut [u32],
    shape: &[usize],
    order: &[usize],
    start: u32,
) {
    // Where a dense tensor in that order would have each element is that element's count.
    let [counts] = coalesce([Layout::dense(shape, order)]);
    let steps = counts.strides.iter().map(|&stride| stride as u32);
    let axes: Vec<(usize, u32)> = counts.shape.iter().copied().zip(steps).collect();
    let (inner, step) = (data.len() / axes[0].0, axes[0].1);
    // Writing is several times cheaper than the element-wise op that a task's size is counted in.
    let task = config.task_size.saturating_mul(4).clamp(1, data.len()).next_multiple_of(inner);
    Workers::new(config.threads).for_each_chunk(data, task, |first, chunk| {
        let start = start.wrapping_add(step.wrapping_mul((first / inner) as u32));
        count(config.isa, chunk, step, &axes[1..], start);
    });
}

/// Fills whole blocks, each `step` above the last. A block has `axes`, each with its size and step.
fn count(isa: Isa, data: &mut [u32], step: u32, axes: &[(usize, u32)], start: u32) {
    /// What is copied from stays within the first-level cache.
    const PATTERN: usize = 2048;
    let block: usize = axes.iter().map(|axis| axis.0).product();
    let mut done = 0;
    while done < data.len() {
        let rise = step.wrapping_mul((done / block) as u32);
        let (earlier, later) = data.split_at_mut(done);
        done += if done == 0 || block > PATTERN {
            match axes {
                [(_, step), rest @ ..] => {
                    count(isa, &mut later[..block], *step, rest, start.wrapping_add(rise))
                }
                [] => later[0] = start,
            }
            block
        } else {
            // Short blocks are the ones before them plus a constant, in doubling runs.
            let pattern = &earlier[..done.min(PATTERN.next_multiple_of(block))];
            dispatch!(isa, _ => for (to, from) in later.iter_mut().zip(pattern) {
                *to = from.wrapping_add(rise);
            });
            pattern.len()
        };
    }
}

/// Packs or unpacks, as the types of `arg` and the request say.
pub(crate) fn repack(schedule: &mut Schedule, arg: &Operand, request: Request) -> Operand {
    let (arg, layout) = (copy::row_major(schedule, arg), Layout::row_major(request.shape));
    let unpacks = request.dtype.is_packed();
    let kernel = Repack {
        isa: schedule.config.isa,
        narrow: if unpacks { request.dtype } else { arg.dtype },
        unpacks,
        input: arg.layout.offset..arg.layout.offset + arg.layout.count(),
        task: schedule.items_per_task(layout.count(), 1).next_multiple_of(4),
    };
    schedule.emit(kernel, &[&arg], request.dtype, layout)
}

struct Repack {
    isa: Isa,
    narrow: DType,
    unpacks: bool,
    input: std::ops::Range<usize>,
    task: usize,
}

impl Kernel for Repack {
    fn name(&self) -> String {
        if self.unpacks { "unpack" } else { "pack" }.into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (input, signed) = (&inputs[0][self.input.clone()], self.narrow.is_signed_integer());
        workers.for_each_chunk(output, self.task, |first, output| {
            dispatch!(self.isa, _ => match (self.unpacks, self.narrow.bits()) {
                (true, 4) => unpack::<2>(&input[first / 2..], signed, output),
                (true, _) => unpack::<4>(&input[first / 4..], signed, output),
                (false, 4) => pack::<2>(&input[first * 2..], output),
                (false, _) => pack::<4>(&input[first * 4..], output),
            })
        });
        Ok(())
    }
}

#[inline(always)]
fn unpack<const PER_BYTE: usize>(bytes: &[u8], signed: bool, elements: &mut [u8]) {
    let bits = 8 / PER_BYTE;
    let sign = u8::from(signed) << (bits - 1);
    let spread = |byte: u8| -> [u8; PER_BYTE] {
        std::array::from_fn(|place| {
            ((byte >> (place * bits) & ((1 << bits) - 1)) ^ sign).wrapping_sub(sign)
        })
    };
    let (groups, rest) = elements.as_chunks_mut();
    for (group, &byte) in groups.iter_mut().zip(bytes) {
        *group = spread(byte);
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&spread(bytes[groups.len()])[..rest.len()]);
    }
}

#[inline(always)]
fn pack<const PER_BYTE: usize>(elements: &[u8], bytes: &mut [u8]) {
    let bits = 8 / PER_BYTE;
    let join = |group: &[u8]| {
        group.iter().rfold(0, |byte, element| byte << bits | element & ((1 << bits) - 1))
    };
    let (groups, rest) = elements.as_chunks::<PER_BYTE>();
    for (byte, group) in bytes.iter_mut().zip(groups) {
        *byte = join(group);
    }
    if let Some(last) = bytes.get_mut(groups.len()) {
        *last = join(rest);
    }
}
