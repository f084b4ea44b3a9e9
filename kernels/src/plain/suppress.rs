//! Non-maximum suppression. Candidates leave a heap best first, so only those that are looked at
//! get sorted, and each is compared with a vector of the kept boxes at a time.

use std::collections::BinaryHeap;

use tensorproof_ir::{OpError, require};

use super::Run;
use crate::simd::dispatch;

const LANES: usize = 16;

/// Of each of [`LANES`] boxes, the low and then the high edges, and the area. Zeros overlap nothing.
type Group = [[f32; LANES]; 5];

pub(super) fn run(run: &Run, output: &mut [u8]) -> Result<(), OpError> {
    let (boxes, scores) = (run.arg::<[f32; 4]>(0), run.arg::<f32>(1));
    let (overlap, floor) = (run.arg::<f32>(2)[0], run.optional::<f32>(3).map(|it| it[0]));
    require!((0.0..=1.0).contains(&overlap), "'iou_threshold' is {overlap}, outside 0 to 1");
    let [_, classes, count] = run.sizes(1);
    run.for_each_task::<i64>(output, |first, lists| {
        let (mut keys, mut kept) = (Vec::new(), Vec::new());
        for (at, list) in (first..).zip(lists) {
            keys.clear();
            for (position, &score) in scores[at * count..][..count].iter().enumerate() {
                if floor.map_or(!score.is_nan(), |floor| score > floor) {
                    keys.push(key(score, position));
                }
            }
            let mut heap = BinaryHeap::from(std::mem::take(&mut keys));
            let boxes = &boxes[at / classes * count..][..count];
            dispatch!(run.bound.isa, _ => select(boxes, &mut heap, overlap, &mut kept, list));
            keys = heap.into_vec();
        }
    });
    Ok(())
}

/// A number that is greater for a higher score, and then for an earlier box.
fn key(score: f32, position: usize) -> u64 {
    let bits = (score + 0.0).to_bits();
    let rank = if bits >> 31 == 1 { !bits } else { bits | 1 << 31 };
    u64::from(rank) << 32 | u64::from(!(position as u32))
}

#[inline(always)]
fn select(
    boxes: &[[f32; 4]],
    heap: &mut BinaryHeap<u64>,
    overlap: f32,
    kept: &mut Vec<Group>,
    list: &mut [i64],
) {
    kept.clear();
    let mut count = 0;
    'candidates: while count < list.len()
        && let Some(key) = heap.pop()
    {
        let position = !(key as u32);
        let [a, b, c, d] = boxes[position as usize];
        let (low, high) = ([a.min(c), b.min(d)], [a.max(c), b.max(d)]);
        let own = [low[0], low[1], high[0], high[1], (high[0] - low[0]) * (high[1] - low[1])];
        for group in kept.iter() {
            if suppresses(group, own, overlap) {
                continue 'candidates;
            }
        }
        kept.resize(count / LANES + 1, Group::default());
        kept[count / LANES].iter_mut().zip(own).for_each(|(lanes, x)| lanes[count % LANES] = x);
        list[count] = position.into();
        count += 1;
    }
    list[count..].fill(-1);
}

#[inline(always)]
fn suppresses(group: &Group, own: [f32; 5], overlap: f32) -> bool {
    let greater = |a: f32, b: f32| if a > b { a } else { b };
    let lesser = |a: f32, b: f32| if a < b { a } else { b };
    let mut count = 0u32;
    for (lane, area) in group[4].iter().enumerate() {
        let shared = |axis: usize| {
            let high = lesser(group[axis + 2][lane], own[axis + 2]);
            greater(high - greater(group[axis][lane], own[axis]), 0.0)
        };
        let intersection = shared(0) * shared(1);
        count += u32::from(intersection / (area + own[4] - intersection) > overlap);
    }
    count > 0
}
