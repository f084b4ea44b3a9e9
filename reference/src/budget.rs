//! Limits that keep time and memory in proportion to the size of a model and its inputs.

use std::cell::Cell;

use tensorproof_ir::Error;
use tensorproof_ir::limits::MAX_RANK;

use crate::Result;

/// A limit that grows with the data that a model is given.
struct Allowance {
    /// What any model may use.
    base: u64,
    /// What each element of its inputs and weights adds to that.
    per_element: u64,
}

const TENSOR_ELEMENTS: Allowance = Allowance { base: 1 << 22, per_element: 32 };
const STEPS: Allowance = Allowance { base: 1 << 28, per_element: 1 << 12 };

/// A step is one multiply-add of a dot product. Any other use of an element costs this many.
pub(crate) const STEPS_PER_ELEMENT: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Budget {
    given: u64,
    spent: Cell<u128>,
}

impl Budget {
    /// Raises the limits for so many elements of given data.
    pub(crate) fn grant(&mut self, elements: usize) {
        self.given = self.given.saturating_add(elements as u64);
    }

    /// Goes on from what a clone has spent, without what that was granted.
    pub(crate) fn take_spending(&mut self, clone: &Budget) {
        self.spent.set(clone.spent.get());
    }

    /// Accounts for a tensor of `shape`, before it is allocated.
    pub(crate) fn reserve(&self, shape: &[usize]) -> Result<()> {
        Error::check_limit("a tensor's rank", shape.len() as u128, MAX_RANK as u64)?;
        let limit = self.limit(TENSOR_ELEMENTS);
        Error::check_limit("the element count of a tensor in the reference", extent(shape), limit)?;
        self.spend(shape, STEPS_PER_ELEMENT)
    }

    /// Accounts for `steps` at each element of `shape`, before they are taken.
    pub(crate) fn spend(&self, shape: &[usize], steps: usize) -> Result<()> {
        let spent = extent(shape).saturating_mul(steps as u128).saturating_add(self.spent.get());
        Error::check_limit("the number of steps in the reference", spent, self.limit(STEPS))?;
        self.spent.set(spent);
        Ok(())
    }

    fn limit(&self, Allowance { base, per_element }: Allowance) -> u64 {
        self.given.saturating_mul(per_element).saturating_add(base)
    }
}

/// The element count with each empty dimension taken as one, since loops over the others still run.
fn extent(shape: &[usize]) -> u128 {
    shape.iter().fold(1, |count: u128, &size| count.saturating_mul(size.max(1) as u128))
}
