//! A model that is ready to run.

mod aligned;
mod cache;
mod defaults;
mod execute;
mod listing;
mod routine;
mod stage;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tensorproof_ir::onnx::{Document, Metadata};
use tensorproof_ir::{
    Datum, Error, Graph, Model, Result, Tensor, TensorType, TensorView, ValueInfo,
};
use tensorproof_ir::{require, unsupported};
use tensorproof_kernels::{Buffer, BufferPool, ConstantCache, ForkGuard, Workers};

use self::aligned::Aligned;
pub use self::cache::CacheCounts;
pub(crate) use self::cache::PlanCache;
use self::cache::{Key, Query, StageCache};
use self::execute::Execution;
use self::listing::Listing;
pub use self::routine::TensorMut;
pub(crate) use self::routine::{Routine, Routines};
use self::stage::{Stage, Start};
use crate::plan::{Observer, Planner, Step};
use crate::{Options, Pass, formats};

/// Runs one model. A plan is made for each set of input shapes and kept, and any number of threads
/// may run the session at once. The crate's front page has an example.
pub struct Session {
    /// The model without its initializers' data, which the listing has and may free.
    skeleton: Model,
    model: OnceLock<Model>,
    metadata: Metadata,
    options: Options,
    listing: Listing,
    stages: StageCache,
    cache: ConstantCache,
    memory: Arc<BufferPool>,
    variants: defaults::Variants,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.options).finish_non_exhaustive()
    }
}

/// A result whose memory the caller owns, and may write to.
#[derive(Debug)]
pub struct Output {
    /// The element type and shape.
    pub ty: TensorType,
    /// The row-major data.
    pub data: Buffer,
}

impl From<Output> for Tensor {
    fn from(Output { ty, data }: Output) -> Tensor {
        Tensor::from_bytes(ty, Bytes::from_owner(data)).expect("an output has its type's size")
    }
}

/// How long one step of a plan took.
#[derive(Clone, Debug)]
pub struct StepTime {
    /// The kernel, and the node that it worked for.
    pub name: String,
    /// The wall-clock time.
    pub time: Duration,
}

impl Session {
    /// Validates `model`, and plans it now if its input shapes are fixed.
    pub fn new(mut model: Model, options: &Options) -> Result<Session> {
        require!(options.threads > 0, "a session needs at least one thread");
        Error::check_limit(
            "the number of threads",
            options.threads as u128,
            Options::MAX_THREADS as u64,
        )?;
        // Validation and planning fill tables that are made on first use.
        let (_no_fork, workers) = (ForkGuard::new(), Workers::new(options.threads));
        if !options.isa.is_available() {
            return Err(unsupported!("this CPU lacks {}", options.isa).into());
        }
        model.validate()?;
        let (listing, options) = (Listing::new(&model)?, options.clone());
        let nothing = Tensor::vector::<u8>([]);
        model.graph.constants.values_mut().for_each(|tensor| *tensor = nothing.clone());
        let skeleton = model;
        let (model, metadata, stages, cache, memory, variants) = Default::default();
        let session = Session {
            skeleton,
            model,
            metadata,
            options,
            listing,
            stages,
            cache,
            memory,
            variants,
        };
        let fixed = session.skeleton.graph.inputs.iter().map(ValueInfo::fixed_type);
        if let Some(types) = fixed.collect::<Option<Result<Vec<_>>>>() {
            session.first_stage(types?, &workers)?;
        }
        Ok(session)
    }

    /// Reads an ONNX model or an archive, and goes on as [`Session::new`].
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Session> {
        let workers = Workers::new(options.threads.min(Options::MAX_THREADS));
        let document = formats::read_document(path.as_ref(), &workers);
        // Planning then borrows the same threads.
        drop(workers);
        let session = document.and_then(|document| Session::of_document(document, options));
        session.map_err(|error| error.in_file(path))
    }

    /// As [`Session::open`], for a file's bytes.
    pub fn decode(bytes: impl Into<Bytes>, options: &Options) -> Result<Session> {
        Session::of_document(formats::decode_document(bytes.into())?, options)
    }

    fn of_document(document: Document, options: &Options) -> Result<Session> {
        let metadata = document.metadata();
        Ok(Session { metadata, ..Session::new(document.into_model()?, options)? })
    }

    /// What the file says about itself. It is empty for a session that was made from a [`Model`].
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The model's graph, with an empty tensor in place of each initializer.
    pub fn graph(&self) -> &Graph {
        &self.skeleton.graph
    }

    /// The model that this session runs. A session frees each weight that it has packed, so this
    /// rebuilds them and keeps them from then on; [`Session::graph`] costs nothing.
    ///
    /// # Panics
    /// If there is no memory for the weights.
    pub fn model(&self) -> &Model {
        let _no_fork = ForkGuard::new();
        self.model.get_or_init(|| self.rebuild_model().expect("there is memory for the weights"))
    }

    fn rebuild_model(&self) -> Result<Model> {
        let mut model = self.skeleton.clone();
        let constants = &self.listing.initializers;
        for (tensor, constant) in model.graph.constants.values_mut().zip(constants) {
            *tensor = Tensor::clone(&*constant.tensor()?);
        }
        Ok(model)
    }

    /// How often a run found its plan ready.
    pub fn plan_counts(&self) -> CacheCounts {
        self.stages.counts()
    }

    /// How often a new plan could be bound from what had been lowered and fused for other sizes.
    pub fn template_counts(&self) -> CacheCounts {
        self.stages.template_counts()
    }

    /// Computes the model's outputs from `inputs`, which come in the order of the graph's.
    /// [`Graph::order_inputs`](tensorproof_ir::Graph::order_inputs) puts named ones in that order.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let views: SmallVec<[TensorView; 4]> = inputs.iter().map(Tensor::view).collect();
        Ok(self.run_views(&views)?.into_iter().map(Tensor::from).collect())
    }

    /// As [`Session::run`], on borrowed memory.
    pub fn run_views(&self, inputs: &[TensorView]) -> Result<Vec<Output>> {
        self.execute(inputs, None)
    }

    /// As [`Session::run_views`], for a model that takes or gives sequences or optionals.
    pub fn run_data(&self, inputs: &[Datum<TensorView>]) -> Result<Vec<Datum<Output>>> {
        let types = inputs.iter().map(|input| input.try_map(TensorView::ty));
        let types = types.collect::<Result<Vec<_>>>()?;
        let views: Vec<TensorView> = inputs.iter().flat_map(Datum::tensors).copied().collect();
        let workers = Workers::new(self.options.threads);
        let first = match self.stages.find(Query::Data(&types)) {
            Some(stage) => stage,
            None => self.checked_stage(Key::Data(types.clone()), &types, &workers)?,
        };
        let fed = Aligned::new(&views)?;
        let mut execution = Execution { session: self, workers: &workers, observer: None };
        let (last, results) = execution.finish(first, &fed.bytes().collect::<Vec<_>>())?;
        let mut results = results.into_iter();
        let mut output =
            |ty: &TensorType| Output { ty: ty.clone(), data: results.next().unwrap_or_default() };
        Ok(last.results.iter().map(|types| types.map(&mut output)).collect())
    }

    /// Runs once, and times each step.
    pub fn profile(&self, inputs: &[Tensor]) -> Result<Vec<StepTime>> {
        let mut times = Vec::new();
        let mut record =
            |step: &Step, time| times.push(StepTime { name: self.step_name(step), time });
        self.execute(&inputs.iter().map(Tensor::view).collect::<Vec<_>>(), Some(&mut record))?;
        Ok(times)
    }

    /// Names the steps planned for inputs of these types, as far as no shape depends on data.
    pub fn steps(&self, inputs: &[TensorType]) -> Result<Vec<String>> {
        let stage = self.first_stage(inputs.to_vec(), &Workers::new(self.options.threads))?;
        Ok(stage.plan.steps().iter().map(|step| self.step_name(step)).collect())
    }

    fn step_name(&self, step: &Step) -> String {
        match self.listing.instructions.get(step.origin).map(|instruction| &instruction.node) {
            Some(node) => format!("{} ({} '{}')", step.name(), node.op, node.label()),
            None => step.name(),
        }
    }

    fn execute(
        &self,
        inputs: &[TensorView],
        observer: Option<&mut Observer>,
    ) -> Result<Vec<Output>> {
        let fed = Aligned::new(inputs)?;
        let workers = Workers::new(self.options.threads);
        let first = match self.stages.find(Query::Inputs(inputs)) {
            Some(stage) => stage,
            None => self
                .first_stage(inputs.iter().map(TensorView::ty).collect::<Result<_>>()?, &workers)?,
        };
        let fed: SmallVec<[&[u8]; 8]> = fed.bytes().collect();
        let (last, results) =
            Execution { session: self, workers: &workers, observer }.finish(first, &fed)?;
        let mut results = results.into_iter();
        let output = |(ty, declared): (&Datum<TensorType>, &ValueInfo)| match ty {
            Datum::Tensor(ty) => {
                Ok(Output { ty: ty.clone(), data: results.next().unwrap_or_default() })
            }
            other => {
                let cause = unsupported!("{} where only tensors can be given", other.kind());
                Err(Error::from(cause).in_tensor(&declared.name))
            }
        };
        last.results.iter().zip(&self.skeleton.graph.outputs).map(output).collect()
    }

    fn first_stage(&self, types: Vec<TensorType>, workers: &Workers) -> Result<Arc<Stage>> {
        let data: Vec<_> = types.iter().cloned().map(Datum::Tensor).collect();
        self.checked_stage(Key::Inputs(types), &data, workers)
    }

    fn checked_stage(
        &self,
        key: Key,
        types: &[Datum<TensorType>],
        workers: &Workers,
    ) -> Result<Arc<Stage>> {
        let declared = &self.skeleton.graph.inputs;
        if let Some(missing) = declared.get(types.len()) {
            return Err(Error::MissingInput { name: missing.name.clone() });
        }
        require!(
            types.len() == declared.len(),
            "the model takes {} inputs, not {}",
            declared.len(),
            types.len()
        );
        declared.iter().zip(types).try_for_each(|(input, ty)| input.check_datum(ty))?;
        self.plan(key, &Start::of_model(declared, types), workers)
    }

    fn plan(&self, key: Key, start: &Start, workers: &Workers) -> Result<Arc<Stage>> {
        let _no_fork = ForkGuard::new();
        let planner = Planner { options: &self.options, cache: &self.cache, workers };
        let stage = Arc::new(Stage::new(&planner, &self.listing, &self.stages, start)?);
        if self.options.uses(Pass::CachePlans) {
            self.stages.insert(key, stage.clone());
        }
        Ok(stage)
    }
}
