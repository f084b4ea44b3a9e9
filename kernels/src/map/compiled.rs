//! Compiled expressions, which no size bears on.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use tensorproof_ir::OpError;

use super::select;
use super::stages::Stages;
use crate::operation::Expression;
use crate::runtime::ForkSafeMutex;
use crate::simd::Isa;

/// Far more than a model has. A literal may be a size, so there is no other end to them.
const CAPACITY: usize = 1024;

#[derive(Default)]
pub(crate) struct Compiled(ForkSafeMutex<FxHashMap<u64, Entry>>);

struct Entry {
    isa: Isa,
    expression: Expression,
    uniform: Vec<Option<Vec<u8>>>,
    stages: Arc<Stages>,
}

impl Compiled {
    /// `uniform` is as for [`select::operations`].
    pub(super) fn get(
        &self,
        isa: Isa,
        expression: &Expression,
        uniform: &[Option<&[u8]>],
    ) -> Result<Arc<Stages>, OpError> {
        let hash = FxBuildHasher.hash_one((isa, expression, uniform));
        let is_same = |entry: &&Entry| {
            (entry.isa, &entry.expression) == (isa, expression)
                && entry.uniform.iter().map(Option::as_deref).eq(uniform.iter().copied())
        };
        let known = self.0.with(|all| Some(all.get(&hash).filter(is_same)?.stages.clone()));
        if let Some(stages) = known {
            return Ok(stages);
        }
        let stages = Arc::new(Stages::new(isa, select::operations(isa, expression, uniform)?));
        let uniform = uniform.iter().map(|bytes| bytes.map(<[u8]>::to_vec)).collect();
        let entry = Entry { isa, expression: expression.clone(), uniform, stages: stages.clone() };
        self.0.with(|all| {
            if all.len() == CAPACITY {
                all.clear();
            }
            all.insert(hash, entry);
        });
        Ok(stages)
    }
}
