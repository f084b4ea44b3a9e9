//! `tensorproof run`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use tensorproof_conformance::text;
use tensorproof_engine::archive::Archive;
use tensorproof_engine::formats::{self, Format};
use tensorproof_ir::Tensor;

use crate::options::SessionArgs;
use crate::print::{self, Style};
use crate::status::Status;

/// Run a model on the engine.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof run model.onnx --input in.npz --output out.npz")]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Write the outputs to a .npz, .safetensors, .tpa, .npy or .pb file.
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Make the inputs up, as `bench` and `diff` do when they have none.
    #[arg(long, conflicts_with = "input")]
    random: bool,
}

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let model = &args.session.model;
    let output = args.output.as_ref().map(|path| (path, model.sources()));
    if let Some((path, sources)) = &output {
        Format::of(path)?;
        sources.spare(path)?;
    }
    let session = args.session.open()?;
    let has_inputs = args.random || model.inputs.are_given();
    if let Some(input) = session.graph().inputs.first().filter(|_| !has_inputs) {
        bail!("input '{}' is missing; give --input FILE, or --random to make it up", input.name);
    }
    let (session, inputs) = args.session.feed(session)?;
    let names = session.graph().outputs.iter().map(|output| output.name.clone());
    let outputs: Vec<(String, Tensor)> = names.zip(session.run(&inputs)?).collect();
    if let Some((path, sources)) = &output {
        formats::write_sparing(path, &Archive::from_tensors(&outputs)?, sources)?;
    }
    // Spelling out every value is costly, so only JSON that has to carry them does.
    let has_values = matches!(style, Style::Json) && args.output.is_none();
    let describe = |(name, tensor): &(String, Tensor)| {
        let values = has_values.then(|| text::json_values(tensor));
        let dtype = tensor.dtype().to_string();
        json!({ "name": name, "dtype": dtype, "shape": tensor.shape(), "values": values })
    };
    style.show(&json!({ "outputs": outputs.iter().map(describe).collect::<Vec<_>>() }), || {
        for (name, tensor) in &outputs {
            print::line(format_args!("{name} = {}", text::tensor(tensor)));
        }
    });
    Ok(Status::Clean)
}
