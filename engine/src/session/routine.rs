//! Small graphs of one output, planned once and run straight on the caller's memory. The engine's
//! APIs for maps, casts, encodings and convolutions are made of these.

use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;
use tensorproof_ir::{
    DType, Datum, Element, Model, Result, Tensor, TensorType, TensorView, require,
};
use tensorproof_kernels::{BufferPool, Workers};

use super::aligned::{Aligned, is_aligned};
use super::cache::{CacheCounts, PlanCache, describe};
use super::stage::Stage;
use super::{Output, Session};
use crate::plan::{Observer, Step};
use crate::{Options, Pass};

/// Memory of the caller's for a result to be written to.
#[derive(Debug)]
pub struct TensorMut<'a> {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: &'a [usize],
    /// The row-major data, aligned for its type.
    pub bytes: &'a mut [u8],
}

impl<'a> TensorMut<'a> {
    /// Borrows `values` as a tensor of `shape`.
    pub fn new<T: Element + Pod>(shape: &'a [usize], values: &'a mut [T]) -> Self {
        TensorMut { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice_mut(values) }
    }

    /// Borrows this tensor for reading.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: self.shape, bytes: self.bytes }
    }
}

/// A routine for each key and list of input types that was asked for lately.
pub(crate) struct Routines<K> {
    options: Options,
    memory: Arc<BufferPool>,
    cache: PlanCache<(K, Vec<TensorType>), Routine>,
}

impl<K: Clone + PartialEq> Routines<K> {
    pub(crate) fn new(options: &Options) -> Self {
        // A routine takes its plan from its session's cache.
        let options = Options { passes: options.passes.with(Pass::CachePlans), ..options.clone() };
        Routines { options, memory: Arc::default(), cache: PlanCache::default() }
    }

    /// The routine for `key` and these inputs. `model` must depend on nothing but the key and the
    /// types that it is given, and no shape in it on data.
    pub(crate) fn get(
        &self,
        key: &K,
        inputs: &[TensorView],
        model: impl FnOnce(&[TensorType]) -> Result<Model>,
    ) -> Result<Arc<Routine>> {
        let make = || {
            let types = inputs.iter().map(TensorView::ty).collect::<Result<Vec<_>>>()?;
            let mut session = Session::new(model(&types)?, &self.options)?;
            session.memory = self.memory.clone();
            let stage = session.stages.newest().expect("fixed shapes are planned at once");
            let [Datum::Tensor(output)] = &stage.results[..] else {
                unreachable!("a shape depends on data")
            };
            Ok(((key.clone(), types), Routine { output: output.clone(), session, stage }))
        };
        self.cache.find_or_make(|(known, types)| known == key && describe(types, inputs), make)
    }

    pub(crate) fn counts(&self) -> CacheCounts {
        self.cache.counts()
    }
}

/// A plan for one list of input types. Its methods take inputs of just those types.
pub(crate) struct Routine {
    session: Session,
    stage: Arc<Stage>,
    output: TensorType,
}

impl Routine {
    /// The kernels that it runs.
    pub(crate) fn steps(&self) -> Vec<String> {
        self.stage.plan.steps().iter().map(Step::name).collect()
    }

    pub(crate) fn run(&self, inputs: &[TensorView]) -> Result<Tensor> {
        self.run_on(&self.workers(), inputs, None)
    }

    pub(crate) fn run_on(
        &self,
        workers: &Workers,
        inputs: &[TensorView],
        observer: Option<&mut Observer>,
    ) -> Result<Tensor> {
        let mut data = self.session.memory.take(self.output.byte_len())?;
        self.execute(workers, inputs, &mut data, observer)?;
        Ok(Output { ty: self.output.clone(), data }.into())
    }

    pub(crate) fn run_into(&self, inputs: &[TensorView], output: TensorMut) -> Result<()> {
        self.check_destination(output.view())?;
        self.execute(&self.workers(), inputs, output.bytes, None)
    }

    /// Overwrites the first input, which must be read only element by element.
    pub(crate) fn run_in_place(&self, first: TensorMut, others: &[TensorView]) -> Result<()> {
        self.check_destination(first.view())?;
        let others = Aligned::new(others)?;
        let others: SmallVec<[&[u8]; 4]> = others.bytes().collect();
        let Session { memory, listing, .. } = &self.session;
        let outcome = self.stage.plan.run_in_place(&self.workers(), memory, first.bytes, &others);
        outcome.map_err(|error| listing.blame(error))
    }

    fn check_destination(&self, destination: TensorView) -> Result<()> {
        let expected = &self.output;
        let fits = describe(std::slice::from_ref(expected), &[destination]);
        require!(fits, "the result is {expected}, but its destination is {}", destination.ty()?);
        require!(
            is_aligned(&destination),
            "the destination is not aligned for {}",
            destination.dtype
        );
        Ok(())
    }

    fn workers(&self) -> Workers {
        Workers::new(self.session.options.threads)
    }

    fn execute(
        &self,
        workers: &Workers,
        inputs: &[TensorView],
        output: &mut [u8],
        observer: Option<&mut Observer>,
    ) -> Result<()> {
        let inputs = Aligned::new(inputs)?;
        let sources: SmallVec<[&[u8]; 4]> = inputs.bytes().collect();
        let Session { memory, listing, .. } = &self.session;
        let outcome = self.stage.plan.run_into(workers, memory, &sources, &mut [output], observer);
        outcome.map_err(|error| listing.blame(error))
    }
}
