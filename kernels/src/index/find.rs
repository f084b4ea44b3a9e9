//! Counts the bools that are true, and lists their coordinates.

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError, require};

use crate::copy;
use crate::operation::Dims;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule};
use crate::simd::{Isa, dispatch};

pub(crate) fn count_true(schedule: &mut Schedule, mask: &Operand) -> Operand {
    let mask = copy::arrange(schedule, mask, &mask.layout.order());
    let kernel = Count(Mask::new(schedule, &mask));
    schedule.emit(kernel, &[&mask], DType::I64, Layout::row_major(&[]))
}

pub(crate) fn find_true(schedule: &mut Schedule, mask: &Operand, request: Request) -> Operand {
    let mask = copy::row_major(schedule, mask);
    let task = schedule.items_per_task(mask.layout.count(), 2);
    let kernel = Find { mask: Mask::new(schedule, &mask), shape: mask.shape().into(), task };
    schedule.emit(kernel, &[&mask], DType::I64, Layout::row_major(request.shape))
}

/// Bools that lie without gaps.
struct Mask {
    isa: Isa,
    offset: usize,
    len: usize,
}

impl Mask {
    fn new(schedule: &Schedule, mask: &Operand) -> Mask {
        let len = mask.layout.count();
        Mask { isa: schedule.config.isa, offset: if len > 0 { mask.layout.offset } else { 0 }, len }
    }

    fn within<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.offset..][..self.len]
    }

    fn count(&self, bools: &[u8]) -> usize {
        const LANES: usize = 64;
        let (groups, rest) = bools.as_chunks::<LANES>();
        let mut count = rest.iter().filter(|&&byte| byte != 0).count();
        // A lane's byte can count this many groups.
        for groups in groups.chunks(u8::MAX.into()) {
            let mut counts = [0u8; LANES];
            dispatch!(self.isa, _ => for group in groups {
                for lane in 0..LANES {
                    counts[lane] += u8::from(group[lane] != 0);
                }
            });
            count += counts.into_iter().map(usize::from).sum::<usize>();
        }
        count
    }
}

struct Count(Mask);

impl Kernel for Count {
    fn name(&self) -> String {
        "count true".into()
    }

    unsafe fn run(&self, _: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        cast_slice_mut(output)[0] = self.0.count(self.0.within(inputs[0])) as i64;
        Ok(())
    }
}

struct Find {
    mask: Mask,
    shape: Dims,
    /// The bools that one task searches.
    task: usize,
}

/// One task's part of each axis's coordinates.
type Share<'a> = SmallVec<[&'a mut [i64]; 4]>;

impl Kernel for Find {
    fn name(&self) -> String {
        "find true".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let output: &mut [i64] = cast_slice_mut(output);
        let total = output.len() / self.shape.len();
        let mut axes: Share = output.chunks_exact_mut(total).collect();
        let mut tasks = SmallVec::<[(&[u8], Share); 8]>::new();
        for bools in self.mask.within(inputs[0]).chunks(self.task) {
            let count = self.mask.count(bools);
            let share: Share =
                axes.iter_mut().filter_map(|axis| axis.split_off_mut(..count)).collect();
            require!(!share.is_empty(), "the input changed during the run");
            tasks.push((bools, share));
        }
        workers.for_each_chunk(&mut tasks, 1, |task, own| {
            let (bools, share) = &mut own[0];
            self.search(bools, task * self.task, share);
        });
        Ok(())
    }
}

impl Find {
    /// `bools` start at row-major position `first`.
    fn search(&self, mut bools: &[u8], first: usize, share: &mut Share) {
        let Some((columns, outer)) = share.split_last_mut() else { return };
        let length = self.shape[outer.len()];
        let (mut row, mut column, mut found) = (first / length, first % length, 0);
        while !bools.is_empty() {
            let (run, rest) = bools.split_at((length - column).min(bools.len()));
            let before = found;
            for (group, start) in run.chunks(64).zip((column..).step_by(64)) {
                let mut bits = to_bits(group);
                let count = bits.count_ones() as usize;
                for coordinate in columns.iter_mut().skip(found).take(count) {
                    *coordinate = start as i64 + i64::from(bits.trailing_zeros());
                    bits &= bits - 1;
                }
                found = (found + count).min(columns.len());
            }
            if found > before {
                outer.iter_mut().zip(&self.shape).rfold(row, |left, (axis, &size)| {
                    axis[before..found].fill((left % size) as i64);
                    left / size
                });
            }
            (row, column, bools) = (row + 1, 0, rest);
        }
    }
}

/// A bit for each of at most 64 bools, the first lowest.
#[inline(always)]
fn to_bits(bools: &[u8]) -> u64 {
    const LOW_SEVEN: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let (words, rest) = bools.as_chunks::<8>();
    let tail = rest.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(byte != 0));
    words.iter().rfold(tail, |bits, &word| {
        let word = u64::from_le_bytes(word);
        let top_bits = (((word & LOW_SEVEN) + LOW_SEVEN) | word) & !LOW_SEVEN;
        // The product has each byte's top bit at its own place in the highest byte.
        bits << 8 | top_bits.wrapping_mul(0x0002_0408_1020_4081) >> 56
    })
}
