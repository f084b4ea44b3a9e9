//! The stages that a session has planned.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use tensorproof_ir::{Result, TensorType, TensorView};

use super::stage::Stage;
use crate::runtime::{ForkGuard, ForkSafeMutex};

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
        match (self, query) {
            (Key::Inputs(types), Query::Inputs(inputs)) => describe(types, inputs),
            (Key::Answer { after: stage, answer: bytes }, Query::Answer { after, answer }) => {
                stage.as_ptr() == Arc::as_ptr(after) && bytes == answer
            }
            _ => false,
        }
    }
}

pub(super) fn describe(types: &[TensorType], views: &[TensorView]) -> bool {
    let describes = |(ty, view): (&TensorType, &TensorView)| {
        ty.dtype() == view.dtype
            && ty.shape().iter().eq(view.shape)
            && ty.byte_len() == view.bytes.len()
    };
    types.len() == views.len() && types.iter().zip(views).all(describes)
}

pub(super) type StageCache = PlanCache<Key, Stage>;

impl StageCache {
    pub(super) fn find(&self, query: Query) -> Option<Arc<Stage>> {
        self.find_by(|key| key.matches(query))
    }

    /// The cache grows with the most stages that one run has had after its first.
    pub(super) fn insert(&self, key: Key, stage: Arc<Stage>) {
        self.0.with(|state| state.capacity = state.capacity.max(CAPACITY + 2 * stage.depth));
        self.keep(key, stage);
    }
}

/// The plans that were used most recently.
pub(crate) struct PlanCache<K, V>(ForkSafeMutex<State<K, V>>);

struct State<K, V> {
    /// The most recently used comes first.
    entries: VecDeque<(K, Arc<V>)>,
    counts: CacheCounts,
    capacity: usize,
}

impl<K, V> Default for PlanCache<K, V> {
    fn default() -> Self {
        PlanCache(ForkSafeMutex::new(State {
            entries: VecDeque::new(),
            counts: CacheCounts::default(),
            capacity: CAPACITY,
        }))
    }
}

impl<K, V> PlanCache<K, V> {
    pub(crate) fn find_by(&self, matches: impl Fn(&K) -> bool) -> Option<Arc<V>> {
        self.0.with(|state| {
            let position = state.entries.iter().position(|(key, _)| matches(key))?;
            state.counts.hits += 1;
            if position > 0 {
                let entry = state.entries.remove(position)?;
                state.entries.push_front(entry);
            }
            Some(state.entries[0].1.clone())
        })
    }

    fn keep(&self, key: K, plan: Arc<V>) {
        self.0.with(|state| {
            state.counts.misses += 1;
            state.entries.push_front((key, plan));
            let room = state.capacity;
            state.entries.truncate(room);
        });
    }

    /// The plan whose key `matches`, or else the one that `make` gives along with its key.
    pub(crate) fn find_or_make(
        &self,
        matches: impl Fn(&K) -> bool,
        make: impl FnOnce() -> Result<(K, V)>,
    ) -> Result<Arc<V>> {
        if let Some(known) = self.find_by(matches) {
            return Ok(known);
        }
        let _no_fork = ForkGuard::new();
        let (key, plan) = make().map(|(key, plan)| (key, Arc::new(plan)))?;
        self.keep(key, plan.clone());
        Ok(plan)
    }

    pub(crate) fn counts(&self) -> CacheCounts {
        self.0.with(|state| state.counts)
    }
}
