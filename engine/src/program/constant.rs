//! Tensors that are known while planning.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use tensorproof_ir::Tensor;

/// Stands for `content` in a cache. The key is secret, so a model cannot aim at a collision.
pub(crate) fn fingerprint(content: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(content)
}

/// A tensor, and an identity that every plan of a session gives the same data. Plans for
/// different shapes share what they derive from it, such as packed weights.
#[derive(Clone, Debug)]
pub(crate) struct Constant {
    /// The row-major data. Its type and shape mean nothing: the definition has those.
    pub tensor: Arc<Tensor>,
    pub identity: u64,
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}
