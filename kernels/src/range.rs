//! The scale and zero point of dynamic quantisation, in one pass.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};

use bytemuck::{bytes_of, cast_slice};
use tensorproof_ir::{DType, OpError};

use crate::copy;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule};
use crate::simd::{Isa, dispatch};

pub(crate) fn bind(schedule: &mut Schedule, x: &Operand) -> Operand {
    let (x, count) = (copy::arrange(schedule, x, &x.layout.order()), x.layout.count());
    // Four elements take as long as one of a simple map.
    let task = 4 * schedule.items_per_task(count.div_ceil(4), 1);
    let kernel = ByteRange { isa: schedule.config.isa, offset: x.layout.offset, count, task };
    schedule.emit(kernel, &[&x], DType::F32, Layout::row_major(&[2]))
}

struct ByteRange {
    isa: Isa,
    offset: usize,
    count: usize,
    task: usize,
}

impl Kernel for ByteRange {
    fn name(&self) -> String {
        "byte range".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        // As unsigned integers the lowest float is greatest, and as signed ones the highest. A NaN
        // of either sign beats every number.
        let x = &cast_slice::<u8, u32>(inputs[0])[self.offset..][..self.count];
        let (low, high) = (AtomicU32::new((-0.0f32).to_bits()), AtomicI32::new(0));
        workers.for_each(self.count.div_ceil(self.task), |task| {
            let part = &x[task * self.task..self.count.min((task + 1) * self.task)];
            let (lowest, highest) = dispatch!(self.isa, _ => greatest_bits(part));
            low.fetch_max(lowest, Relaxed);
            high.fetch_max(highest, Relaxed);
        });
        let [low, high] = [low.into_inner(), high.into_inner().cast_unsigned()].map(f32::from_bits);
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        let zero = (-low / scale).round_ties_even() as u8;
        output.copy_from_slice(bytes_of(&[scale, zero.into()]));
        Ok(())
    }
}

/// As unsigned and as signed integers.
#[inline(always)]
fn greatest_bits(part: &[u32]) -> (u32, i32) {
    let (mut unsigned, mut signed) = (0, 0);
    for &bits in part {
        (unsigned, signed) = (bits.max(unsigned), bits.cast_signed().max(signed));
    }
    (unsigned, signed)
}
