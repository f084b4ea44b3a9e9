//! The entropy that generators draw on.

use std::cell::Cell;
use std::ops::RangeInclusive;

/// A stream of choices, made from a seed or from a fuzzer's bytes.
///
/// It uses integer arithmetic alone, so one seed gives the same choices on every platform.
/// Choosing takes `&self`, so that one choice can be the argument of another.
#[derive(Clone, Debug)]
pub struct Source {
    /// The seeded stream takes over when these bytes run out.
    script: Vec<u8>,
    spent: Cell<usize>,
    state: Cell<u64>,
}

impl Source {
    /// Choices that follow from `seed`.
    pub fn from_seed(seed: u64) -> Source {
        Source { script: Vec::new(), spent: 0.into(), state: seed.into() }
    }

    /// Choices that `bytes` dictate, a byte or a few to each, so that a small mutation makes a
    /// small change.
    pub fn from_bytes(bytes: &[u8]) -> Source {
        Source { script: bytes.into(), ..Source::from_seed(0) }
    }

    /// 64 arbitrary bits.
    pub fn bits(&self) -> u64 {
        self.scripted(8).unwrap_or_else(|| self.split_mix())
    }

    /// A number from 0 up to but excluding `bound`, or 0 if there is none.
    pub fn below(&self, bound: usize) -> usize {
        let bound = bound.max(1) as u64;
        let width = (u64::BITS - (bound - 1).leading_zeros()).div_ceil(8);
        let choice = match self.scripted(width as usize) {
            Some(word) => word % bound,
            None => ((u128::from(self.split_mix()) * u128::from(bound)) >> 64) as u64,
        };
        choice as usize
    }

    /// A size within `range`.
    pub fn size(&self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below((range.end() + 1).saturating_sub(*range.start()))
    }

    /// An integer within `range`.
    pub fn int(&self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.below((range.end() - range.start() + 1).max(0) as usize) as i64
    }

    /// True `percent` times in a hundred.
    pub fn chance(&self, percent: usize) -> bool {
        self.below(100) + percent >= 100
    }

    /// What `make` gives, `percent` times in a hundred.
    pub fn sometimes<T>(&self, percent: usize, make: impl FnOnce() -> T) -> Option<T> {
        self.chance(percent).then(make)
    }

    /// One of `options`, which must not be empty.
    pub fn pick<T: Clone>(&self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// One of `options`, each as often as its weight says. There must be at least one.
    pub fn weighted<T: Clone>(&self, options: &[(usize, T)]) -> T {
        let mut ticket = self.below(options.iter().map(|option| option.0).sum());
        for (weight, option) in options {
            match ticket.checked_sub(*weight) {
                Some(rest) => ticket = rest,
                None => return option.clone(),
            }
        }
        options[0].1.clone()
    }

    /// `items` in an arbitrary order.
    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        for last in (1..items.len()).rev() {
            items.swap(last, last - self.below(last + 1));
        }
        items
    }

    fn scripted(&self, width: usize) -> Option<u64> {
        let rest = self.script.get(self.spent.get()..).filter(|rest| !rest.is_empty())?;
        self.spent.update(|spent| spent + width);
        Some(rest.iter().take(width).fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// Steele, Lea and Flood's SplitMix64.
    fn split_mix(&self) -> u64 {
        self.state.update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let word = self.state.get();
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }
}
