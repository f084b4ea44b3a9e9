//! The entropy that generators draw on.

use std::ops::RangeInclusive;

/// A stream of choices, made from a seed or from a fuzzer's bytes.
///
/// It uses integer arithmetic alone, so one seed gives the same choices on every platform.
#[derive(Clone, Debug)]
pub struct Source {
    /// Bytes still to be spent, the next one last. The seeded stream takes over when they run out.
    script: Vec<u8>,
    state: u64,
}

impl Source {
    /// Choices that follow from `seed`.
    pub fn from_seed(seed: u64) -> Source {
        Source { script: Vec::new(), state: seed }
    }

    /// Choices that `bytes` dictate, a byte or a few to each, so that a small mutation makes a
    /// small change.
    pub fn from_bytes(bytes: &[u8]) -> Source {
        Source { script: bytes.iter().rev().copied().collect(), state: 0 }
    }

    /// 64 arbitrary bits.
    pub fn bits(&mut self) -> u64 {
        self.scripted(8).unwrap_or_else(|| self.split_mix())
    }

    /// A number from 0 up to but excluding `bound`, or 0 if there is none.
    pub fn below(&mut self, bound: usize) -> usize {
        let bound = bound.max(1) as u64;
        let width = (u64::BITS - (bound - 1).leading_zeros()).div_ceil(8);
        let choice = match self.scripted(width as usize) {
            Some(word) => word % bound,
            None => ((u128::from(self.split_mix()) * u128::from(bound)) >> 64) as u64,
        };
        choice as usize
    }

    /// A size within `range`.
    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below((range.end() + 1).saturating_sub(*range.start()))
    }

    /// An integer within `range`.
    pub fn int(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.below((range.end() - range.start() + 1).max(0) as usize) as i64
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    /// One of `options`, which must not be empty.
    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// One of `options`, each as often as its weight says. There must be at least one.
    pub fn weighted<T: Clone>(&mut self, options: &[(usize, T)]) -> T {
        let mut ticket = self.below(options.iter().map(|option| option.0).sum());
        for (weight, option) in options {
            match ticket.checked_sub(*weight) {
                Some(rest) => ticket = rest,
                None => return option.clone(),
            }
        }
        options[0].1.clone()
    }

    /// Puts `items` in an arbitrary order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, last - self.below(last + 1));
        }
    }

    /// A separate seeded stream, so that bulk data costs a fuzzer few bytes.
    pub fn fork(&mut self) -> Source {
        Source::from_seed(self.bits())
    }

    fn scripted(&mut self, width: usize) -> Option<u64> {
        if self.script.is_empty() {
            return None;
        }
        let spent = self.script.drain(self.script.len().saturating_sub(width)..);
        Some(spent.fold(0, |word, byte| word << 8 | u64::from(byte)))
    }

    /// Steele, Lea and Flood's SplitMix64.
    fn split_mix(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }
}
