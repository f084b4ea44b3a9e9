//! Uniform random numbers. Each is SplitMix64's output at its own position, so tasks share nothing.

use tensorproof_ir::DType;

use super::Run;
use crate::operation::Stream;
use crate::simd::dispatch;

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn split_mix(key: u64, position: u64) -> u64 {
    let word = key.wrapping_add(position.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA));
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

pub(super) fn fill(run: &Run, stream: &Stream, output: &mut [u8]) {
    let [seed, draw] = stream.draw();
    let (key, task) = (split_mix(split_mix(seed, 0), draw), run.bound.task);
    if run.bound.dtype == DType::F64 {
        let output: &mut [f64] = bytemuck::cast_slice_mut(output);
        return run.workers.for_each_chunk(output, task, |first, part| {
            for (position, x) in (first as u64..).zip(part) {
                *x = (split_mix(key, position) >> 11) as f64 / (1u64 << 53) as f64;
            }
        });
    }
    let two = |position: usize| {
        let word = split_mix(key, position as u64);
        [word as u32, (word >> 32) as u32].map(|half| (half >> 8) as i32 as f32 / (1 << 24) as f32)
    };
    run.workers.for_each_chunk(
        bytemuck::cast_slice_mut(output),
        task,
        |first, part: &mut [f32]| {
            let (pairs, rest) = part.as_chunks_mut();
            dispatch!(run.bound.isa, _ => for (at, pair) in pairs.iter_mut().enumerate() {
                *pair = two(first / 2 + at);
            });
            rest.fill(two(first / 2 + pairs.len())[0]);
        },
    );
}
