//! The Python script that shows a finding with nothing but the runtime at fault.

use itertools::Itertools;
use serde_json::json;
use tensorproof_ir::{DType, Tensor, ValueInfo};
use tensorproof_reference::{Allowed, Mismatch, codec};

use super::Exhibit;
use crate::backend::{BadOutput, Kind, Runtime};
use crate::text;

/// Names and settings enter the script only as JSON strings, which Python reads as they are.
pub(super) fn write(runtime: &Runtime, exhibit: &Exhibit) -> String {
    let Exhibit { trial, failure, .. } = exhibit;
    let graph = &trial.case.model.graph;
    let feeds = |run: &Vec<Tensor>| {
        let feed = |(info, tensor): (&ValueInfo, _)| {
            format!("        {}: {},\n", json!(info.name), array(tensor))
        };
        format!("    {{\n{}    }},\n", graph.inputs.iter().zip(run).map(feed).join(""))
    };
    let fed = trial.case.runs.iter().flatten().map(Tensor::dtype);
    let mut dtypes = fed.chain(graph.outputs.iter().filter_map(|output| output.dtype));
    let is_narrow = |dtype: DType| {
        dtype == DType::BF16 || dtype.is_packed() || (dtype.is_float() && dtype.bits() == 8)
    };
    let extra_import = if dtypes.any(is_narrow) { "import ml_dtypes\n" } else { "" };
    let check = match &failure.output {
        Some(bad) => check_output(bad),
        None if failure.kind == Kind::Wrong => {
            format!("{CHECK_STATE}assert len(results[0]) == {}\n", graph.outputs.len())
        }
        None => "for feeds in runs:\n    print(run(feeds))\n".into(),
    };
    format!(
        "# Runs model.onnx from this folder, and fails while the fault in README.md is there.\n\
         {adapter}\n\n\
         from math import copysign, inf, isnan, nan\nfrom pathlib import Path\n\n\
         {extra_import}import numpy as np\n\n\
         runs = [\n{runs}]\n\
         print(\"version\", VERSION)\n\
         run = prepare(Path(__file__).with_name(\"model.onnx\").read_bytes(), {settings})\n\
         {check}",
        adapter = runtime.adapter(),
        runs = trial.case.runs.iter().map(feeds).join(""),
        settings = json!(trial.settings),
    )
}

/// The worker's checks on what a run leaves behind.
const CHECK_STATE: &str = "\
bits = lambda arrays: [np.asarray(array).tobytes() for array in arrays]
results, returned = [], []
for feeds in runs:
    fed = bits(feeds.values())
    results.append(run(dict(feeds)))
    returned.append(bits(results[-1]))
    assert bits(feeds.values()) == fed, \"an input was modified\"
assert [bits(outputs) for outputs in results] == returned, \"a later run changed earlier outputs\"
";

fn check_output(BadOutput { run, position, actual, mismatch }: &BadOutput) -> String {
    let check = match mismatch {
        Mismatch::Type { expected, .. } => format!(
            "assert (actual.dtype.name, list(actual.shape)) == (\"{}\", {:?})\n",
            expected.dtype().numpy_name(),
            expected.shape(),
        ),
        Mismatch::Values { first, .. } => {
            let (dtype, offender) = (actual.dtype(), first[0]);
            format!(
                "value = actual{}.item()\n\
                 order = lambda number: (number, copysign(1, number))\n\
                 assert {}, f\"{{value}} should be {}\"\n",
                text::subscript(offender.index, actual.shape()),
                condition(offender.allowed, dtype),
                offender.allowed.describe(dtype),
            )
        }
    };
    format!(
        "actual = np.asarray([run(feeds) for feeds in runs][{run}][{position}])\n\
         print(\"actual\", actual.dtype, actual.shape, actual)\n{check}"
    )
}

/// A Python expression for whether `value` is in `allowed`.
fn condition(allowed: Allowed, dtype: DType) -> String {
    let exact = |bits| exact_number(dtype, bits);
    let is = |bits| match exact(bits) {
        nan if nan == "nan" => "isnan(value)".into(),
        number => format!("order(value) == order({number})"),
    };
    match allowed {
        Allowed::Exactly(only) => is(only),
        Allowed::Either(first, second) => format!("{} or {}", is(first), is(second)),
        Allowed::Between { low, high, nan } => {
            let or_nan = if nan { " or isnan(value)" } else { "" };
            format!("order({}) <= order(value) <= order({}){or_nan}", exact(low), exact(high))
        }
        Allowed::Anything => "True".into(),
    }
}

fn array(tensor: &Tensor) -> String {
    let elements = tensor.bits().map(|bits| short_number(tensor.dtype(), bits)).format(", ");
    format!(
        "np.array([{elements}], \"{}\").reshape({:?})",
        tensor.dtype().numpy_name(),
        tensor.shape()
    )
}

/// A Python literal that equals an element.
fn exact_number(dtype: DType, bits: u64) -> String {
    match dtype.is_float() {
        true => float_literal(codec::decode(dtype, bits)),
        false => codec::decode_integer(dtype, bits).to_string(),
    }
}

/// A Python literal that equals an element once it is rounded to `dtype`.
fn short_number(dtype: DType, bits: u64) -> String {
    match codec::describe(dtype, bits).parse() {
        Ok(short) if dtype.is_float() && codec::encode(dtype, short) == bits => {
            float_literal(short)
        }
        _ => exact_number(dtype, bits),
    }
}

/// The script imports `nan` and `inf`.
fn float_literal(value: f64) -> String {
    format!("{value:?}").to_lowercase()
}
