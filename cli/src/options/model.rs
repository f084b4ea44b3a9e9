//! A user's model, its inputs, and a session for it.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tensorproof_conformance::sample_inputs;
use tensorproof_engine::{Options, Pass, Passes, Session, formats};
use tensorproof_ir::file::Sources;
use tensorproof_ir::{Graph, Model, Tensor};

use super::values::{assignment, assignments};

/// What to feed a model.
#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Inputs by name, in a .npz, .safetensors, .tpa, .npy or .pb file. It may be repeated.
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Make the inputs up, with this size for a symbolic dimension. It may be repeated.
    #[arg(long, value_name = "NAME=SIZE", value_parser = assignment::<usize>, conflicts_with = "input")]
    dim: Vec<(String, usize)>,
}

impl InputArgs {
    pub(crate) fn are_given(&self) -> bool {
        !self.input.is_empty() || !self.dim.is_empty()
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.input
    }

    /// The inputs in the files, or else made-up ones. An optional input that the files hold
    /// becomes one of `graph`'s inputs.
    pub(crate) fn read(&self, graph: &mut Graph) -> Result<Vec<Tensor>> {
        Ok(match &self.input[..] {
            [] => sample_inputs(graph, &self.dim)?,
            paths => formats::bind_inputs(paths, graph)?,
        })
    }
}

/// A user's model, and what to feed it.
#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// An ONNX model, or an archive that holds one.
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    #[command(flatten)]
    pub(crate) inputs: InputArgs,
}

impl ModelArgs {
    pub(crate) fn read(&self) -> Result<Model> {
        Ok(formats::read_model(&self.path)?)
    }

    /// The name of the model's file.
    pub(crate) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// The files that these arguments name, and their external data.
    pub(crate) fn sources(&self) -> Sources {
        formats::sources([&self.path].into_iter().chain(&self.inputs.input))
    }

    /// These arguments again.
    pub(crate) fn words(&self) -> Vec<String> {
        let InputArgs { input, dim } = &self.inputs;
        let inputs = input.iter().flat_map(|path| ["--input".into(), path.display().to_string()]);
        let model = [self.path.display().to_string()];
        model.into_iter().chain(inputs).chain(assignments("--dim", dim)).collect()
    }
}

/// A model on the engine.
#[derive(clap::Args)]
pub(crate) struct SessionArgs {
    #[command(flatten)]
    pub(crate) model: ModelArgs,
    /// The threads to run on [default: one for each core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Turn on a pass that is off by default: `winograd` trades a convolution's accuracy for speed.
    #[arg(long, value_name = "PASS")]
    enable: Vec<Pass>,
}

impl SessionArgs {
    /// The inputs, and the session that takes them: another one if they replace a default.
    pub(crate) fn feed(&self, session: Session) -> Result<(Arc<Session>, Vec<Tensor>)> {
        let mut graph = session.graph().clone();
        let inputs = self.model.inputs.read(&mut graph)?;
        let variant = session.feeding(graph.inputs.iter().map(|input| input.name.as_str()))?;
        Ok((variant.unwrap_or_else(|| session.into()), inputs))
    }

    pub(crate) fn open(&self) -> Result<Session> {
        let usual = Options::default();
        let threads = self.threads.map_or(usual.threads, NonZero::get);
        let passes = self.enable.iter().copied().fold(usual.passes, Passes::with);
        let options = Options { threads, passes, ..usual };
        Ok(Session::open(&self.model.path, &options)?)
    }
}
