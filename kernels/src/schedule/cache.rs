//! What was prepared for one plan of a session, and serves them all.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorproof_ir::Tensor;

use super::constant::{Constant, WeakConstant};
use crate::map::Compiled;
use crate::runtime::ForkSafeMutex;

/// Stands for `content` in a cache. The key is secret, so a model cannot aim at a collision.
pub fn fingerprint(content: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(content)
}

/// Finds constants by their identity. It holds them weakly, so each lives only as long as some
/// plan keeps it.
#[derive(Default)]
pub struct ConstantCache {
    pub(crate) expressions: Compiled,
    entries: ForkSafeMutex<FxHashMap<u64, WeakConstant>>,
}

impl ConstantCache {
    /// The result of `make`, or of an earlier call with the same `identity`, which must cover
    /// everything that the result depends on.
    pub fn get_or_make<E>(
        &self,
        identity: u64,
        make: impl FnOnce() -> Result<Tensor, E>,
    ) -> Result<Constant, E> {
        if let Some(known) = self.entries.with(|entries| entries.get(&identity)?.upgrade()) {
            return Ok(known);
        }
        let made = Constant::new(make()?, identity);
        self.entries.with(|entries| {
            if entries.len() == entries.capacity() {
                entries.retain(|_, entry| entry.upgrade().is_some());
                // Or else a table that stays nearly full would be swept at every call.
                entries.reserve(entries.len());
            }
            entries.insert(identity, made.downgrade());
        });
        Ok(made)
    }
}
