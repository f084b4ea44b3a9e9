//! A model that is ready to run.

mod aligned;
mod cache;
mod defaults;
mod listing;
mod routine;
mod stage;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tensorproof_ir::{Error, Graph, Model, Result, Tensor, TensorType, TensorView, ValueInfo};
use tensorproof_ir::{require, unsupported};
use tensorproof_kernels::{Buffer, BufferPool, ConstantCache, ForkGuard, Workers};

use self::aligned::Aligned;
pub use self::cache::CacheCounts;
pub(crate) use self::cache::PlanCache;
use self::cache::{Key, Query, StageCache};
use self::listing::Listing;
pub use self::routine::TensorMut;
pub(crate) use self::routine::{Routine, Routines};
use self::stage::{Continuation, Stage, Start};
use crate::plan::{Observer, Planner, Step};
use crate::{Options, Pass, formats};

/// Runs one model. A plan is made for each set of input shapes and kept, and any number of threads
/// may run the session at once. The crate's front page has an example.
pub struct Session {
    /// The model without its initializers' data, which the listing has and may free.
    skeleton: Model,
    model: OnceLock<Model>,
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
        let (listing, options) = (Listing::new(&model.graph)?, options.clone());
        let nothing = Tensor::vector::<u8>([]);
        model.graph.constants.values_mut().for_each(|tensor| *tensor = nothing.clone());
        let (skeleton, (model, stages, cache, memory, variants)) = (model, Default::default());
        let session =
            Session { skeleton, model, options, listing, stages, cache, memory, variants };
        let fixed = session.skeleton.graph.inputs.iter().map(ValueInfo::fixed_type);
        if let Some(types) = fixed.collect::<Option<Result<Vec<_>>>>() {
            session.first_stage(types?, &workers)?;
        }
        Ok(session)
    }

    /// Reads an ONNX model or an archive, and goes on as [`Session::new`].
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Session> {
        let workers = Workers::new(options.threads.min(Options::MAX_THREADS));
        let model = formats::read_model_on(path.as_ref(), &workers)?;
        // Planning then borrows the same threads.
        drop(workers);
        Session::new(model, options).map_err(|error| error.in_file(path))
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
        mut observer: Option<&mut Observer>,
    ) -> Result<Vec<Output>> {
        let fed = Aligned::new(inputs)?;
        let workers = Workers::new(self.options.threads);
        let mut stage = match self.stages.find(Query::Inputs(inputs)) {
            Some(stage) => stage,
            None => self
                .first_stage(inputs.iter().map(TensorView::ty).collect::<Result<_>>()?, &workers)?,
        };
        let mut carried: Vec<Buffer> = Vec::new();
        loop {
            let sources: SmallVec<[&[u8]; 8]> =
                fed.bytes().chain(carried.iter().map(Buffer::as_ref)).collect();
            let results = stage.plan.run(&workers, &self.memory, &sources, observer.as_deref_mut());
            let mut results = results.map_err(|error| self.listing.blame(error))?;
            drop(sources);
            let (question, kept, next) = match &stage.continuation {
                Continuation::End(types) => {
                    let typed = types.iter().cloned().zip(results);
                    return Ok(typed.map(|(ty, data)| Output { ty, data }).collect());
                }
                Continuation::Resume { question, kept, next } => (question, kept, next),
            };
            let answer = results.pop().expect("the answer is the last result");
            let kept = kept.iter().map(|&position| std::mem::take(&mut carried[position]));
            carried = kept.chain(results).collect();
            stage = match self.stages.find(Query::Answer { after: &stage, answer: &answer }) {
                Some(known) => known,
                None => {
                    let key =
                        Key::Answer { after: Arc::downgrade(&stage), answer: answer.to_vec() };
                    let answer = Output { ty: question.clone(), data: answer };
                    self.plan(key, &next.answered(answer.into(), &stage), &workers)?
                }
            };
        }
    }

    fn first_stage(&self, types: Vec<TensorType>, workers: &Workers) -> Result<Arc<Stage>> {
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
        declared.iter().zip(&types).try_for_each(|(input, ty)| input.check(ty))?;
        self.plan(Key::Inputs(types.clone()), &Start::of_model(types), workers)
    }

    fn plan(&self, key: Key, start: &Start, workers: &Workers) -> Result<Arc<Stage>> {
        let _no_fork = ForkGuard::new();
        let planner = Planner { options: &self.options, cache: &self.cache, workers };
        let stage = Arc::new(stage::plan(&planner, &self.listing, self.skeleton.opset, start)?);
        if self.options.uses(Pass::CachePlans) {
            self.stages.insert(key, stage.clone());
        }
        Ok(stage)
    }
}
