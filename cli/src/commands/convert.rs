//! `tensorproof convert`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tensorproof_engine::formats;

use crate::print::{self, Style};
use crate::status::Status;

/// Convert a model or tensors between .onnx, .tpa, .safetensors, .npz, .npy and .pb.
///
/// Whatever the new format has no place for is named. A tensor whose values it cannot keep is an
/// error, and then nothing is written.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The file to read.
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write. Its extension chooses the format.
    #[arg(value_name = "OUT")]
    output: PathBuf,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof convert model.onnx model.tpa
  tensorproof convert model.onnx weights.safetensors";

pub(crate) fn run(Args { input, output }: Args, style: Style) -> Result<Status> {
    let left_out = formats::convert(input, &output)?;
    style.show(&json!({ "written": output.to_string_lossy(), "left_out": left_out }), || {
        print::line(format_args!("Wrote {}", output.display()));
        for part in left_out {
            print::line(format_args!("left out, as that format has no place for it: {part}"));
        }
    });
    Ok(Status::Clean)
}
