//! The fewest nodes to keep in higher precision.
//!
//! Each cause has one of the `repairs`. They are added in the order of their effects, and then whatever
//! does not earn its place is taken out again. Every list is judged by running it (`mixed`).

use itertools::Itertools;

use super::SOUND;
use super::noise::Snr;
use super::region::Pairing;
use super::repairs::{List, Repairs};
use super::report::Remedy;
use crate::backend::{self, Limit};

/// The decibels by which a remedy should clear the least ratio, since it is only a prediction.
const MARGIN: f64 = 3.0;

/// The decibels that a node must gain to be listed, once the goal is reached.
const NODE_PRICE: f64 = 1.0;

struct Search<'a> {
    pairing: &'a Pairing<'a>,
    repairs: Repairs<'a>,
    limit: Limit,
    goal: Snr,
    /// The decibels that each node costs.
    rate: f64,
    /// The best list so far, and the error that it leaves.
    best: (List, Snr),
}

/// A remedy for the `suspects`, which come worst first, if one is worth its nodes. The outputs have the
/// ratio `actual`, and should have `least`.
pub(super) fn find(
    pairing: &Pairing,
    suspects: &[usize],
    [actual, least]: [Snr; 2],
    limit: Limit,
) -> Option<Remedy> {
    let (repairs, goal) =
        (Repairs::new(pairing), if actual < least { least + MARGIN } else { least });
    // In a small model a node costs more, so that undoing the whole conversion never pays.
    let rate = NODE_PRICE.max(SOUND.max(goal).0 / repairs.price(&repairs.all()).max(1) as f64);
    let mut search = Search { pairing, repairs, limit, goal, rate, best: (List::new(), actual) };
    let taken = search.grow(suspects);
    search.drop_repairs(taken);
    search.drop_regions();
    let Search { repairs, best: (list, snr), .. } = search;
    (repairs.price(&list) > 0).then(|| repairs.remedy(&list, snr))
}

impl Search<'_> {
    /// Whether a list reaches the goal, and its decibels less the price of its nodes.
    fn merit(&self, list: &List, snr: Snr) -> (bool, f64) {
        let gain = snr.min(SOUND.max(self.goal));
        (snr >= self.goal, gain.0 - self.rate * self.repairs.price(list) as f64)
    }

    /// Says whether `list` is as good as the best, and if so adopts it.
    fn try_list(&mut self, list: List) -> bool {
        if list == self.best.0 {
            return true;
        }
        let snr = self.pairing.run_mixed(&self.repairs.kept(&list));
        let is_better = self.merit(&list, snr) >= self.merit(&self.best.0, self.best.1);
        if is_better {
            self.best = (list, snr);
        }
        is_better
    }

    /// Tries ever more of the repairs, and gives those that the best list holds.
    fn grow(&mut self, suspects: &[usize]) -> Vec<List> {
        let regions = &self.pairing.regions;
        let all = suspects.iter().copied().chain(0..regions.len()).unique();
        let mut waiting = all.filter(|&number| regions[number].change.is_lossy()).peekable();
        let (mut taken, mut list) = (Vec::new(), List::new());
        while waiting.peek().is_some() && !backend::is_interrupted() {
            let (best, is_late) = (self.merit(&self.best.0, self.best.1), self.limit.has_expired());
            if self.best.1 >= self.goal && (is_late || self.merit(&list, Snr::EXACT) <= best) {
                break;
            }
            // Out of time, longer strides still come to a list that works.
            let stride = if is_late { taken.len() * 2 } else { taken.len() / 3 };
            taken.extend(waiting.by_ref().take(stride.max(1)).map(|it| self.repairs.repair(it)));
            list = taken.iter().flatten().copied().collect();
            self.try_list(list.clone());
        }
        taken.retain(|repair| repair.is_subset(&self.best.0));
        taken
    }

    /// Tries to do without each of the repairs, the least first.
    fn drop_repairs(&mut self, mut taken: Vec<List>) {
        let limit = self.limit;
        for position in (0..taken.len()).rev().take_while(|_| !limit.has_expired()) {
            let repair = taken.remove(position);
            if !self.try_list(taken.iter().flatten().copied().collect()) {
                taken.insert(position, repair);
            }
        }
    }

    /// Tries to do without each region, except those that are there to keep a constant.
    fn drop_regions(&mut self) {
        let (limit, list) = (self.limit, &self.best.0);
        let needed: List = list.iter().flat_map(|&it| self.repairs.sharing_constants(it)).collect();
        for number in (list - &needed).into_iter().rev().take_while(|_| !limit.has_expired()) {
            self.try_list(&self.best.0 - &List::from([number]));
        }
    }
}
