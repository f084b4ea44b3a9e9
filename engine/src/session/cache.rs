//! The stages that a session has planned.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Datum, Result, TensorType, TensorView};
use tensorproof_kernels::{ForkGuard, ForkSafeMutex};

use super::stage::{Stage, Template};
use crate::program::Valuation;

/// The plans that are kept, beside room for the later stages of two runs. Finding one is a search.
const CAPACITY: usize = 128;
/// What plans may hold beyond what the largest run needs. It is that many plans of a large model.
const BUDGET: usize = 16 << 20;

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
    Data(&'a [Datum<TensorType>]),
    Answer { after: &'a Arc<Stage>, answer: &'a [u8] },
}

/// What decides a stage.
pub(super) enum Key {
    Inputs(Vec<TensorType>),
    /// Inputs that are not all tensors.
    Data(Vec<Datum<TensorType>>),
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
            (Key::Data(known), Query::Data(types)) => known == types,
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

/// The stages that were used most recently, within a budget of bytes.
#[derive(Default)]
pub(super) struct StageCache(ForkSafeMutex<Stages>);

#[derive(Default)]
struct Stages {
    recent: Recent<Key, Stage>,
    /// What the stages hold, with what they share counted once.
    bytes: usize,
    /// How many hold each thing that is shared, and the bytes that it was counted as.
    holders: FxHashMap<Shared, (usize, usize)>,
    /// The most stages that one run has had after its first, and the most bytes that they held.
    deepest: usize,
    largest_run: usize,
    template_counts: CacheCounts,
}

/// A template by its address, or a large constant by its identity.
#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Template(usize),
    Constant(u64),
}

impl StageCache {
    pub(super) fn find(&self, query: Query) -> Option<Arc<Stage>> {
        self.0.with(|stages| stages.recent.find(|key| key.matches(query)))
    }

    /// A template for this `form` that admits the `variables`, and the sizes that they give.
    pub(super) fn find_template(
        &self,
        form: u64,
        variables: &[i64],
    ) -> Option<(Arc<Template>, Valuation)> {
        self.0.with(|stages| {
            let templates = stages.recent.entries.iter().map(|(_, stage)| &stage.template);
            let mut templates = templates.filter(|it| it.form == form).unique_by(|it| address(it));
            let found = templates.find_map(|it| Some((it.clone(), it.tape.replay(variables)?)));
            let CacheCounts { hits, misses } = &mut stages.template_counts;
            *if found.is_some() { hits } else { misses } += 1;
            found
        })
    }

    pub(super) fn newest(&self) -> Option<Arc<Stage>> {
        self.0.with(|stages| stages.recent.find(|_| true))
    }

    pub(super) fn insert(&self, key: Key, stage: Arc<Stage>) {
        self.0.with(|stages| {
            stages.deepest = stages.deepest.max(stage.depth);
            stages.largest_run = stages.largest_run.max(stage.run_bytes);
            stages.add(&stage);
            stages.recent.insert(key, stage);
            while (stages.recent.entries.len() > CAPACITY + 2 * stages.deepest
                || stages.bytes > BUDGET + stages.largest_run)
                && let Some((_, oldest)) = stages.recent.entries.pop_back()
            {
                stages.remove(&oldest);
            }
        });
    }

    pub(super) fn counts(&self) -> CacheCounts {
        self.0.with(|stages| stages.recent.counts)
    }

    pub(super) fn template_counts(&self) -> CacheCounts {
        self.0.with(|stages| stages.template_counts)
    }
}

impl Stages {
    fn add(&mut self, stage: &Stage) {
        self.bytes += stage.own_bytes;
        let template = &stage.template;
        let is_new = self.hold(Shared::Template(address(template)), || template.own_bytes);
        let folded = is_new.then(|| template.large_constants()).into_iter().flatten();
        for constant in stage.large_constants().chain(folded) {
            self.hold(Shared::Constant(constant.identity()), || constant.resident_bytes());
        }
    }

    fn remove(&mut self, stage: &Stage) {
        self.bytes -= stage.own_bytes;
        let was_last = self.release(Shared::Template(address(&stage.template)));
        let folded = was_last.then(|| stage.template.large_constants()).into_iter().flatten();
        for constant in stage.large_constants().chain(folded) {
            self.release(Shared::Constant(constant.identity()));
        }
    }

    /// Tells whether this is its first holder.
    fn hold(&mut self, shared: Shared, bytes: impl FnOnce() -> usize) -> bool {
        let (holders, _) = self.holders.entry(shared).or_insert_with(|| {
            let bytes = bytes();
            self.bytes += bytes;
            (0, bytes)
        });
        *holders += 1;
        *holders == 1
    }

    /// Tells whether this was its last holder.
    fn release(&mut self, shared: Shared) -> bool {
        let Entry::Occupied(mut entry) = self.holders.entry(shared) else { return false };
        entry.get_mut().0 -= 1;
        let was_last = entry.get().0 == 0;
        if was_last {
            self.bytes -= entry.remove().1;
        }
        was_last
    }
}

fn address(template: &Arc<Template>) -> usize {
    Arc::as_ptr(template).addr()
}

/// The plans that were used most recently, up to a fixed number.
pub(crate) struct PlanCache<K, V>(ForkSafeMutex<Recent<K, V>>);

impl<K, V> Default for PlanCache<K, V> {
    fn default() -> Self {
        PlanCache(ForkSafeMutex::default())
    }
}

impl<K, V> PlanCache<K, V> {
    /// The plan whose key `matches`, or else the one that `make` gives along with its key.
    pub(crate) fn find_or_make(
        &self,
        matches: impl Fn(&K) -> bool,
        make: impl FnOnce() -> Result<(K, V)>,
    ) -> Result<Arc<V>> {
        if let Some(known) = self.0.with(|recent| recent.find(matches)) {
            return Ok(known);
        }
        let _no_fork = ForkGuard::new();
        let (key, plan) = make().map(|(key, plan)| (key, Arc::new(plan)))?;
        self.0.with(|recent| {
            recent.insert(key, plan.clone());
            recent.entries.truncate(CAPACITY);
        });
        Ok(plan)
    }

    pub(crate) fn counts(&self) -> CacheCounts {
        self.0.with(|recent| recent.counts)
    }
}

struct Recent<K, V> {
    /// The most recently used comes first.
    entries: VecDeque<(K, Arc<V>)>,
    counts: CacheCounts,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent { entries: VecDeque::new(), counts: CacheCounts::default() }
    }
}

impl<K, V> Recent<K, V> {
    fn find(&mut self, matches: impl Fn(&K) -> bool) -> Option<Arc<V>> {
        let position = self.entries.iter().position(|(key, _)| matches(key))?;
        self.counts.hits += 1;
        if position > 0 {
            let entry = self.entries.remove(position)?;
            self.entries.push_front(entry);
        }
        Some(self.entries[0].1.clone())
    }

    fn insert(&mut self, key: K, plan: Arc<V>) {
        self.counts.misses += 1;
        self.entries.push_front((key, plan));
    }
}
