//! The stages that a session has planned.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensorproof_ir::{TensorType, TensorView};

use super::stage::Stage;

/// The plans that are kept, beside room for the later stages of two runs.
const CAPACITY: usize = 128;

/// How often a cache had what was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheCounts {
    /// Plans that were reused.
    pub hits: u64,
    /// Plans that had to be made.
    pub misses: u64,
}

/// A [`Key`] that borrows, so that finding a plan allocates nothing.
#[derive(Clone, Copy)]
pub(super) enum Query<'a> {
    Inputs(&'a [TensorView<'a>]),
    Answer { after: &'a Arc<Stage>, answer: &'a [u8] },
}

/// What decides a stage.
pub(super) enum Key {
    Inputs(Vec<TensorType>),
    /// The weak pointer keeps the earlier stage's address from being reused.
    Answer {
        after: Weak<Stage>,
        answer: Vec<u8>,
    },
}

impl Key {
    fn matches(&self, query: Query) -> bool {
        let describes = |(ty, view): (&TensorType, &TensorView)| {
            ty.dtype() == view.dtype
                && ty.shape().iter().eq(view.shape)
                && ty.byte_len() == view.bytes.len()
        };
        match (self, query) {
            (Key::Inputs(types), Query::Inputs(inputs)) => {
                types.len() == inputs.len() && types.iter().zip(inputs).all(describes)
            }
            (Key::Answer { after: stage, answer: bytes }, Query::Answer { after, answer }) => {
                stage.as_ptr() == Arc::as_ptr(after) && bytes == answer
            }
            _ => false,
        }
    }
}

#[derive(Default)]
pub(super) struct StageCache(Mutex<State>);

#[derive(Default)]
struct State {
    /// The most recently used comes first.
    entries: VecDeque<(Key, Arc<Stage>)>,
    counts: CacheCounts,
    /// The most stages that one run has had after its first.
    depth: usize,
}

impl StageCache {
    pub(super) fn find(&self, query: Query) -> Option<Arc<Stage>> {
        let mut state = self.lock();
        let position = state.entries.iter().position(|(key, _)| key.matches(query))?;
        state.counts.hits += 1;
        if position > 0 {
            let entry = state.entries.remove(position)?;
            state.entries.push_front(entry);
        }
        Some(state.entries[0].1.clone())
    }

    pub(super) fn insert(&self, key: Key, stage: Arc<Stage>) {
        let mut state = self.lock();
        state.depth = state.depth.max(stage.depth);
        state.counts.misses += 1;
        state.entries.push_front((key, stage));
        let room = CAPACITY + 2 * state.depth;
        state.entries.truncate(room);
    }

    pub(super) fn counts(&self) -> CacheCounts {
        self.lock().counts
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
