//! What plans compute from constants, shared among all the plans of a session.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::program::fingerprint;
use crate::runtime::ForkSafeMutex;

/// Holds its entries weakly, so each lives only as long as some plan uses it.
#[derive(Debug, Default)]
pub(crate) struct Derived {
    entries: ForkSafeMutex<FxHashMap<u64, Weak<dyn Any + Send + Sync>>>,
}

impl Derived {
    /// The result of `make`, or of an earlier call with the same `key`, which must cover
    /// everything that the result depends on.
    pub(crate) fn get_or_make<T: Any + Send + Sync, E>(
        &self,
        key: impl Hash,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let key = fingerprint((TypeId::of::<T>(), key));
        let known = self.entries.with(|entries| entries.get(&key).and_then(Weak::upgrade));
        if let Some(known) = known.and_then(|entry| entry.downcast().ok()) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        self.entries.with(|entries| {
            if entries.len() == entries.capacity() {
                entries.retain(|_, entry| entry.strong_count() > 0);
            }
            entries.insert(key, Arc::downgrade(&made) as _);
        });
        Ok(made)
    }
}
