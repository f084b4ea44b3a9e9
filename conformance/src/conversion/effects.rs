//! How far each region's own error moves the outputs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;

use super::noise::{self, Snr};
use super::region::{Pairing, Region};
use crate::backend::Limit;
use crate::case::cut::Values;
use crate::threads::{cores, in_parallel};

impl<'a> Pairing<'a> {
    /// The worst error in the outputs of BEFORE, when this region alone is AFTER's.
    pub(super) fn effect(&self, region: &Region<'a>) -> Snr {
        let (before, mut changed) = (self.before, Values::default());
        for (name, own) in self.own(region) {
            if before.is_output(name) && own.shape() != before.values[name].shape() {
                return Snr::LOST;
            }
            before.change(&mut changed, name.into(), noise::convert(own, before.values[name].ty()));
        }
        let outputs = before.propagate(changed);
        outputs.map_or(Snr::LOST, |outputs| self.output_snr(|name| before.value(name, &outputs)))
    }

    /// A guess at the [effect](Self::effect), which says what to measure first. There is none if the
    /// region gives just BEFORE's values.
    pub(super) fn likely_effect(&self, region: &Region<'a>) -> Option<Snr> {
        let differing = self.own(region).filter(|&(name, own)| self.before.values[name] != *own);
        let guess = |(name, own)| match noise::Elements::of(&self.before.values[name], own) {
            Some(it) if it.expected == it.actual => None,
            Some(it) if it.actual.iter().all(|x| x.is_finite()) => {
                Some(it.snr().min(it.relative_snr()))
            }
            _ => Some(Snr::LOST),
        };
        differing.filter_map(guess).reduce(Snr::min)
    }
}

/// Does `work` for each of `numbers` in turn, on every core. It starts on no more once `limit` has
/// expired, except the first.
pub(super) fn within<T: Send>(
    limit: &Limit,
    numbers: &[usize],
    work: impl Fn(usize) -> T + Sync,
) -> Vec<(usize, T)> {
    let next = AtomicUsize::new(0);
    let worker = |_| {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let in_time =
            taken.take_while(|&turn| turn < numbers.len() && (turn == 0 || !limit.has_expired()));
        in_time.map(|turn| (turn, work(numbers[turn]))).collect_vec()
    };
    let done = in_parallel(0..cores(), worker).flatten().sorted_by_key(|it| it.0);
    done.map(|(turn, result)| (numbers[turn], result)).collect()
}
