//! The Python script that shows a finding with nothing but the runtime at fault.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use tensorproof_ir::{DType, Result, Tensor, ValueInfo, file, onnx};
use tensorproof_reference::{Allowed, Mismatch, codec};

use super::folder::SCRIPT;
use super::{Counterexample, Finding};
use crate::backend::{BadOutput, Kind, Limit, Runtime, Symptom};
use crate::{Judge, text};

/// What a script prints once the runtime is imported. A failure before that is not the fault.
const READY: &str = "version";

/// How often a script tries a fault that does not show every time, such as a race.
const REPEATS: usize = 200;

/// The most elements that a script spells out.
const LITERALS: usize = 1 << 20;

/// The time that a script is given, beyond the wait for one result.
const SCRIPT_TIME: Duration = Duration::from_secs(60);

impl Finding {
    /// Gives the finding a script, if its backend is in Python and a script is seen to fail.
    pub(crate) fn add_script(&mut self, judge: &Judge) {
        let python = judge.backend.description().python.as_ref();
        let Some((runtime, example)) = python.zip(self.example.as_ref()) else { return };
        if example.trial.case.runs.iter().flatten().map(Tensor::count).sum::<usize>() > LITERALS {
            return self.remarks.push("It has no script, since its inputs are too large.".into());
        }
        let limit = Limit { timeout: judge.timeout() + SCRIPT_TIME, ..judge.limit };
        let mut reason = "it passed when it was tried in a new process".to_string();
        for repeats in [1, REPEATS] {
            let script = write(runtime, example, repeats, judge.timeout());
            match shows_fault(&script, example, &limit) {
                Ok(true) => return self.script = Some(script),
                Ok(false) => {}
                Err(error) => {
                    reason = format!("it could not be tried: {error}");
                    break;
                }
            }
        }
        self.remarks.push(format!("It has no script, since {reason}."));
    }
}

fn shows_fault(script: &str, example: &Counterexample, limit: &Limit) -> Result<bool> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(SCRIPT);
    onnx::write(folder.path().join("model.onnx"), &example.trial.case.model)?;
    file::write(&path, script)?;
    let sign = if example.failure.kind == Kind::Wrong { "AssertionError" } else { "" };
    let has_started = |log: &str| log.lines().any(|line| line.starts_with(READY));
    Ok(Runtime::run_script(&path, limit)?
        .is_some_and(|log| has_started(&log) && log.contains(sign)))
}

/// Names and settings enter the script only as JSON strings, which Python reads as they are.
fn write(runtime: &Runtime, example: &Counterexample, repeats: usize, timeout: Duration) -> String {
    let Counterexample { trial, failure, .. } = example;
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
    let check = match (&failure.output, failure.symptom) {
        (Some(bad), _) => check_output(bad),
        (_, Symptom::ModifiesInput | Symptom::ChangesEarlierOutput) => CHECK_STATE.into(),
        (_, Symptom::OutputCount) => {
            format!("assert all(len(run(feeds)) == {} for feeds in runs)\n", graph.outputs.len())
        }
        (_, Symptom::NotATensor) => CHECK_TENSORS.into(),
        _ => "for feeds in runs:\n    print(run(feeds))\n".into(),
    };
    let mut body = format!(
        "run = prepare(Path(__file__).with_name(\"model.onnx\").read_bytes(), {})\n{check}",
        json!(trial.settings)
    );
    if repeats > 1 {
        body = format!("for attempt in range({repeats}):\n    {}\n", body.lines().join("\n    "));
    }
    if failure.kind == Kind::TimedOut {
        let seconds = timeout.as_secs_f64();
        body = format!(
            "import faulthandler\nfaulthandler.dump_traceback_later({seconds:.2}, exit=True)\n{body}"
        );
    }
    format!(
        "# Runs model.onnx from this folder, and fails while the fault in README.md is there.\n\
         {adapter}\n\n\
         from math import copysign, inf, isnan, nan\nfrom pathlib import Path\n\n\
         {extra_import}import numpy as np\n\n\
         runs = [\n{runs}]\n\
         print(\"{READY}\", VERSION, flush=True)\n\
         {body}",
        adapter = runtime.adapter(),
        runs = trial.case.runs.iter().map(feeds).join(""),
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

const CHECK_TENSORS: &str = "\
kinds = [np.asarray(output).dtype.kind for feeds in runs for output in run(feeds)]
assert not set(kinds) & set(\"OSUc\"), \"an output is not a tensor of numbers\"
";

fn check_output(BadOutput { run, position, actual, mismatch, element, .. }: &BadOutput) -> String {
    let check = match mismatch {
        Mismatch::Type { expected, .. } => format!(
            "assert (actual.dtype.name, list(actual.shape)) == (\"{}\", {:?})\n",
            expected.dtype().numpy_name(),
            expected.shape(),
        ),
        Mismatch::Values { first, .. } => {
            let (index, allowed) = element.unwrap_or((first[0].index, first[0].allowed));
            let dtype = actual.dtype();
            format!(
                "value = actual{}.item()\n\
                 order = lambda number: (number, copysign(1, number))\n\
                 assert {}, f\"{{value}} should be {}\"\n",
                text::subscript(index, actual.shape()),
                condition(allowed, dtype),
                allowed.describe(dtype),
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
