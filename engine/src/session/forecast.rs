//! Planning ahead. A decoder's cache grows by one token with each run, so the next run's shapes are
//! known, and one thread can plan for them while the others compute.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::zip_eq;
use tensorproof_ir::TensorType;

/// The inputs that are likely to follow a stage's own.
pub(super) struct Forecast {
    types: Vec<TensorType>,
    is_taken: AtomicBool,
}

impl Forecast {
    /// There is one if some sizes have grown by one since the `earlier` run, and no others changed.
    pub(super) fn after(earlier: &[TensorType], types: &[TensorType]) -> Option<Forecast> {
        let next = |(earlier, ty): (&TensorType, &TensorType)| {
            let size = |(&earlier, &size): (&usize, &usize)| {
                size.checked_sub(earlier).filter(|&growth| growth <= 1).map(|growth| size + growth)
            };
            let sizes = earlier.shape().iter().zip(ty.shape()).map(size);
            TensorType::new(ty.dtype(), sizes.collect::<Option<Vec<_>>>()?).ok()
        };
        let types = zip_eq(earlier, types).map(next).collect::<Option<_>>()?;
        (types != earlier).then(|| Forecast { types, is_taken: AtomicBool::new(false) })
    }

    /// The types, for the first run that asks.
    pub(super) fn take(&self) -> Option<&[TensorType]> {
        (!self.is_taken.swap(true, Relaxed)).then_some(&self.types)
    }
}
