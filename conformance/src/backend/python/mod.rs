//! The runtimes that we reach through Python.
//!
//! `worker.py` serves the protocol, around a `use_*.py` adapter for the runtime.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tensorproof_reference::Profile;

use super::remote::ProcessGroup;
use super::{Description, Knob, Limit};

/// A runtime with a Python package.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Runtime {
    /// ONNX Runtime.
    #[strum(to_string = "onnxruntime")]
    OnnxRuntime,
    /// OpenVINO, asked for accuracy.
    #[strum(to_string = "openvino")]
    OpenVino,
    /// tract.
    #[strum(to_string = "tract")]
    Tract,
    /// OpenCV's DNN module.
    #[strum(to_string = "opencv")]
    OpenCv,
    /// MNN.
    #[strum(to_string = "mnn")]
    Mnn,
    /// Apache TVM.
    #[strum(to_string = "tvm")]
    Tvm,
    /// `onnx.reference`.
    #[strum(to_string = "onnx-reference")]
    OnnxReference,
    /// A module with ONNX's backend interface.
    #[strum(to_string = "python:{0}")]
    Module(String),
}

impl Runtime {
    /// Python source that defines `VERSION` and `prepare(model, settings)`, whose model is bytes or
    /// a path. The worker and each finding's script are built around it.
    pub(crate) fn adapter(&self) -> String {
        match self {
            Runtime::OnnxRuntime => include_str!("use_onnxruntime.py").into(),
            Runtime::OpenVino => include_str!("use_openvino.py").into(),
            Runtime::Tract => include_str!("use_tract.py").into(),
            Runtime::OpenCv => include_str!("use_opencv.py").into(),
            Runtime::Mnn => include_str!("use_mnn.py").into(),
            Runtime::Tvm => include_str!("use_tvm.py").into(),
            Runtime::OnnxReference => include_str!("use_onnx_reference.py").into(),
            Runtime::Module(name) => with_name(include_str!("use_module.py"), name),
        }
    }

    /// The program and arguments of a worker.
    pub(super) fn command(&self) -> Vec<String> {
        let packages = match self {
            Runtime::OnnxRuntime => "onnxruntime",
            Runtime::OpenVino => "openvino",
            Runtime::Tract => "tract",
            Runtime::OpenCv => "opencv-python-headless onnx",
            Runtime::Mnn => "mnn onnx",
            Runtime::Tvm => "apache-tvm onnx",
            Runtime::OnnxReference | Runtime::Module(_) => "onnx",
        };
        worker(self.to_string(), packages, self.adapter())
    }

    /// Runs a script in a process of its own, and gives all that it printed if it failed.
    pub(crate) fn run_script(script: &Path, limit: &Limit) -> io::Result<Option<String>> {
        let log = script.with_extension("log");
        let output = File::create(&log)?;
        let mut command = Command::new(interpreter());
        command.arg(script).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let (mut child, started) = (ProcessGroup::spawn(&mut command)?, Instant::now());
        while !limit.has_expired() && started.elapsed() < limit.timeout {
            match child.process.try_wait()? {
                Some(status) if status.success() => return Ok(None),
                Some(_) => return Ok(Some(String::from_utf8_lossy(&fs::read(log)?).into())),
                None => thread::sleep(Duration::from_millis(5)),
            }
        }
        Err(io::Error::other("time ran out"))
    }

    /// Adds the runtime's settings, and the liberties that it is known to take.
    pub(super) fn describe(&self, description: &mut Description) {
        description.python = Some(self.clone());
        match self {
            Runtime::OnnxRuntime => {
                let levels = ["off", "basic", "extended", "all"];
                description.knobs = vec![
                    Knob::new(Knob::OPTIMISATION, levels, "all", 12),
                    Knob::threads(&[1, 3], 4),
                    Knob::text("provider", "CPU"),
                    Knob::text("provider.*", ""),
                    Knob::text("session.*", ""),
                ];
                description.profile = Profile {
                    // In f64 the error near a zero is up to 2.5 ULPs of 1.
                    absolute_sine_ulps: 4.0,
                    // In f32 it reaches 1.0000001, and loses the digits of a subnormal.
                    rational_tanh: true,
                    // A large channel spoils later ones, which are outside its window.
                    running_lrn_sum: true,
                    ..description.profile
                };
                let passes = include_str!("onnxruntime_passes.txt").lines();
                *description = description.clone().with_passes(passes);
            }
            Runtime::OpenVino => {
                description.knobs = vec![
                    Knob::threads(&[1], 0),
                    Knob::text("device", "CPU"),
                    Knob::new("precision", ["f32", "f16", "bf16"], "f32", 0),
                ];
                description.profile = Profile {
                    flush_subnormals: true,
                    // The error near zero is up to 4.75 ULPs of 1, over every f32 from 2⁻¹⁰ to 4.
                    absolute_erf_ulps: 5.0,
                    // The error for a negative `x` is up to `|x|` ULPs of 1.
                    reflected_softplus: true,
                    // It accepts opset 29, and runs the same Elu and LogSoftmax as in older ones.
                    textbook_formulas: true,
                    ..description.profile
                };
            }
            Runtime::Tract => {
                description.knobs =
                    vec![Knob::new(Knob::SHAPES, ["fixed", "declared"], "declared", 0)];
                // The error near zero is up to 13 ULPs of 1.
                description.profile = Profile { absolute_erf_ulps: 16.0, ..description.profile };
            }
            Runtime::OpenCv | Runtime::Mnn => description.knobs = vec![Knob::threads(&[1, 3], 4)],
            Runtime::Tvm => description.knobs = vec![Knob::text("target", "llvm")],
            Runtime::OnnxReference | Runtime::Module(_) => {}
        }
    }
}

/// The command that serves the protocol around `adapter`, which needs `packages`.
pub(super) fn worker(name: String, packages: &str, adapter: String) -> Vec<String> {
    let source = include_str!("worker.py").into();
    vec![interpreter(), "-c".into(), source, name, packages.into(), adapter]
}

/// `source` with `name` for its placeholder, as a JSON string, which Python reads as it is.
pub(super) fn with_name(source: &str, name: &str) -> String {
    source.replace("\"MODULE\"", &serde_json::Value::from(name).to_string())
}

/// `TENSORPROOF_PYTHON` names another interpreter than the usual one.
fn interpreter() -> String {
    let usual = if cfg!(windows) { "python" } else { "python3" };
    std::env::var("TENSORPROOF_PYTHON").unwrap_or(usual.into())
}
