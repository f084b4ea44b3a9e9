//! `tensorproof export`.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use tensorproof_conformance::Terms;
use tensorproof_conformance::export::{Export, Format};
use tensorproof_ir::limits::OPSETS;

use crate::options;
use crate::print::{self, Style};
use crate::status::Status;

/// Write generated tests as JSON vectors or as ONNX test folders.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder to write to.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Export only the properties that match, such as 'conv/*'. It may be repeated.
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// What every case follows from.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many cases of each property.
    #[arg(long, value_name = "N", default_value = "3")]
    cases: NonZero<u64>,
    /// JSON vectors hold every allowed result; ONNX test folders hold one, with a tolerance.
    #[arg(long, default_value_t)]
    #[arg(value_parser = PossibleValuesParser::new(["json", "onnx"]).try_map(|name| name.parse::<Format>()))]
    format: Format,
    /// The newest opset that a model may use.
    #[arg(long, value_name = "N", default_value_t = *OPSETS.end())]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(*OPSETS.start())..=i64::from(*OPSETS.end())))]
    opset: u32,
    /// Prefer cases with at most this many elements in all their tensors.
    #[arg(long, value_name = "N", default_value_t = 4096)]
    max_elements: usize,
    /// Change what the arithmetic may do, such as flush_subnormals=true, tf32 or h100.
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = options::profile_change)]
    profile: Vec<(String, String)>,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof export --out vectors
  tensorproof export --out tests --format onnx --only 'conv/*' --cases 50 --opset 21";

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let Args { out, only, seed, cases, format, opset, max_elements, profile } = args;
    let profile = Terms { profile, ..Terms::default() }.amend(Default::default())?;
    let export = Export { only, seed, cases: cases.get(), format, opset, max_elements, profile };
    let exported = export.write(&out)?;
    let written: Vec<_> = exported.written.iter().map(|path| path.to_string_lossy()).collect();
    style.show(&json!({ "written": written, "left_out": exported.left_out }), || {
        if !exported.left_out.is_empty() {
            let names = exported.left_out.join(", ");
            print::line(format_args!("No case fits this format and opset: {names}"));
        }
        print::line(format_args!("Wrote {} tests to {}", written.len(), out.display()));
    });
    Ok(Status::Clean)
}
