//! Running stages one after another, and the loops among them.

use std::sync::Arc;

use itertools::{Itertools, chain};
use smallvec::SmallVec;
use tensorproof_ir::{
    Datum, Error, OpError, Result, Tensor, TensorType, invalid, require, unsupported,
};
use tensorproof_kernels::{Buffer, Workers};

use super::cache::{Key, Query};
use super::listing::Repetition;
use super::stage::{Continuation, Next, Stage, Start};
use super::{Output, Session};
use crate::interrupt;
use crate::plan::{NodeError, Observer};

type Types = Vec<Datum<TensorType>>;
/// The data of each tensor among some [`Types`].
type Buffers = SmallVec<[Buffer; 2]>;

/// One run of a session.
pub(super) struct Execution<'a, 'o> {
    pub session: &'a Session,
    pub workers: &'a Workers,
    pub observer: Option<&'a mut Observer<'o>>,
}

impl Execution<'_, '_> {
    /// Runs from `stage` to the end of its graph. Returns the last stage, and what that gave.
    pub(super) fn finish(
        &mut self,
        mut stage: Arc<Stage>,
        fed: &[&[u8]],
    ) -> Result<(Arc<Stage>, Buffers)> {
        let Session { memory, listing, .. } = self.session;
        let mut carried: Vec<Buffer> = Vec::new();
        loop {
            let results = stage.plan.run(
                self.workers,
                memory,
                &joined(fed, &carried),
                self.observer.as_deref_mut(),
            );
            let mut results = results.map_err(|error| listing.blame(error))?;
            let mut carry = |kept: &[usize], results: Buffers| {
                let kept = kept.iter().map(|&position| std::mem::take(&mut carried[position]));
                carried = kept.chain(results).collect();
            };
            stage = match &stage.template.continuation {
                Continuation::End => return Ok((stage, results)),
                Continuation::Resume(next) => {
                    let answer = results.pop().expect("the answer is the last result");
                    carry(&next.kept, results);
                    self.stage_after(&stage, &answer, || {
                        let question = stage.results[0].tensors()[0].clone();
                        Ok(stage
                            .start_of(next)
                            .answered(Tensor::from_bytes(question, answer.to_vec())?))
                    })?
                }
                &Continuation::Repeat { number, trips, ref next } => {
                    let count: usize = stage.results.iter().map(|it| it.tensors().len()).sum();
                    let states = results.drain(results.len() - count..).collect();
                    carry(&next.kept, results);
                    let (repetition, outer) = (&listing.loops[number], joined(fed, &carried));
                    let (types, results) =
                        self.repeat(&stage, next, (repetition, trips), &outer, states)?;
                    drop(outer);
                    carried.extend(results);
                    let start = || Ok(stage.start_of(next).after_loop(repetition, &types));
                    self.stage_after(&stage, format!("after {types:?}").as_bytes(), start)?
                }
            };
        }
    }

    /// The stage that `answer` leads to, which is planned from `start` if it is new.
    fn stage_after(
        &self,
        after: &Arc<Stage>,
        answer: &[u8],
        start: impl FnOnce() -> Result<Start>,
    ) -> Result<Arc<Stage>> {
        if let Some(known) = self.session.stages.find(Query::Answer { after, answer }) {
            return Ok(known);
        }
        let key = Key::Answer { after: Arc::downgrade(after), answer: answer.to_vec() };
        self.session.plan(key, &start()?, self.workers)
    }

    /// Runs the loop that `stage` ends at. Its body may read any of `outer`.
    fn repeat(
        &mut self,
        stage: &Arc<Stage>,
        next: &Next,
        (repetition, trips): (&Repetition, u64),
        outer: &[&[u8]],
        mut states: Buffers,
    ) -> Result<(Types, Buffers)> {
        let Session { memory, listing, .. } = self.session;
        let blame =
            |cause| listing.blame(NodeError { origin: repetition.instructions.start, cause });
        let (mut types, mut body) = (stage.results.clone(), None);
        let collected = |is_list| Collected { is_list, ..Collected::default() };
        let stacks = repetition.declared.iter().map(|_| collected(false));
        let mut yields =
            stacks.chain(repetition.lists.iter().map(|_| collected(true))).collect_vec();
        for count in 0..trips {
            interrupt::check().map_err(blame)?;
            let first = match body.take() {
                Some(same) => same,
                None => self.stage_after(stage, format!("body {types:?}").as_bytes(), || {
                    Ok(stage.start_of(next).of_body(repetition, &types))
                })?,
            };
            let counter = [count as i64];
            let given = chain!(outer.iter().copied(), [bytemuck::cast_slice(&counter)]);
            let fed: SmallVec<[&[u8]; 8]> =
                given.chain(states.iter().map(Buffer::as_ref)).collect();
            let (last, results) = self.finish(first.clone(), &fed)?;
            drop(fed);

            let (mut results, verdicts) = (results.into_iter(), repetition.proceeds.iter().len());
            let proceeds = results.by_ref().take(verdicts).all(|verdict| verdict[0] != 0);
            let (next, yielded) = last.results[verdicts..].split_at(types.len());
            states =
                results.by_ref().take(next.iter().map(|it| it.tensors().len()).sum()).collect();
            for ((all, ty), data) in yields.iter_mut().zip(yielded).zip(results) {
                all.push(ty, data).map_err(blame)?;
            }
            match next == types {
                true => body = Some(first),
                false => types = next.to_vec(),
            }
            if !proceeds {
                break;
            }
        }
        for Collected { separate, entry, count, stacked, .. } in yields {
            let Some(entry) = entry else {
                types.push(Datum::Sequence(separate.iter().map(|it| it.ty.clone()).collect()));
                states.extend(separate.into_iter().map(|it| it.data));
                continue;
            };
            let ty = TensorType::new(entry.dtype(), [&[count], entry.shape()].concat())?;
            let mut data = memory.take(stacked.len())?;
            data.copy_from_slice(&stacked);
            types.push(Datum::Tensor(ty));
            states.push(data);
        }
        Ok((types, states))
    }
}

fn joined<'a>(fed: &[&'a [u8]], carried: &'a [Buffer]) -> SmallVec<[&'a [u8]; 8]> {
    fed.iter().copied().chain(carried.iter().map(Buffer::as_ref)).collect()
}

/// What the iterations have yielded for one output: a sequence, or entries of one type.
#[derive(Default)]
struct Collected {
    is_list: bool,
    separate: Vec<Output>,
    entry: Option<TensorType>,
    count: usize,
    stacked: Vec<u8>,
}

impl Collected {
    fn push(&mut self, ty: &Datum<TensorType>, data: Buffer) -> Result<(), OpError> {
        let Datum::Tensor(ty) = ty else { return Err(invalid!("it cannot collect {}", ty.kind())) };
        if self.is_list {
            self.separate.push(Output { ty: ty.clone(), data });
            return Ok(());
        }
        let first = self.entry.get_or_insert_with(|| ty.clone());
        require!(first == ty, "one iteration yields {first} and another {ty}");
        if !(ty.count() * ty.dtype().bits()).is_multiple_of(8) {
            return Err(unsupported!("stacking {ty}, which does not fill its last byte"));
        }
        let bytes = self.stacked.len() + data.len();
        self.stacked.try_reserve(data.len()).map_err(|_| Error::OutOfMemory { bytes })?;
        self.stacked.extend_from_slice(&data);
        self.count += 1;
        Ok(())
    }
}
