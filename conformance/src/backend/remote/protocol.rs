//! The messages that child processes exchange with us: a line of JSON, then raw bytes.
//!
//! docs/testing-a-runtime.md specifies them.

use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tensorproof_ir::{DType, Result, Tensor, TensorType, invalid, onnx, unsupported};
use tensorproof_reference::Profile;

use crate::Case;
use crate::backend::{Failure, Kind, Knob, Outputs, Settings, Symptom};

/// A JSON object, and the bytes that its `bytes` field announces.
pub(super) struct Message {
    header: Value,
    payload: Vec<u8>,
}

/// What a child says once it is ready.
#[derive(Deserialize)]
pub(super) struct Greeting {
    pub(super) name: String,
    #[serde(default)]
    pub(super) version: String,
    #[serde(default)]
    pub(super) knobs: Vec<Knob>,
    #[serde(default)]
    pub(super) passes: Vec<String>,
    #[serde(default)]
    pub(super) profile: Profile,
    #[serde(skip)]
    pub(super) declares_one_pass_variance: bool,
    /// Whether it can read a model from a path.
    #[serde(default)]
    pub(super) files: bool,
    /// Whether it takes onnxruntime's own ops.
    #[serde(default)]
    pub(super) contrib_ops: bool,
}

#[derive(Serialize, Deserialize)]
struct Layout {
    dtype: String,
    shape: Vec<usize>,
}

/// The tensors of a request or of a reply, which follow the bytes of the model if there is one.
#[derive(Deserialize)]
struct Contents {
    #[serde(default)]
    model: usize,
    runs: Vec<Vec<Layout>>,
}

#[derive(Deserialize)]
struct Complaint {
    error: Kind,
    #[serde(default)]
    symptom: Symptom,
    #[serde(default)]
    message: String,
}

impl Message {
    /// Reads one message. Anything else is [`io::ErrorKind::InvalidData`].
    pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Message> {
        const LONGEST_LINE: u64 = 1 << 24;
        let mut line = match reader.fill_buf()? {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            [b'{', ..] => Vec::new(),
            rubbish => return Err(stray(rubbish)),
        };
        reader.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        let header: Value = serde_json::from_slice(&line).map_err(|_| stray(&line))?;
        let announced = header["bytes"].as_u64().unwrap_or(0);
        let mut payload = Vec::new();
        if reader.take(announced).read_to_end(&mut payload)? as u64 != announced {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Message { header, payload })
    }

    pub(super) fn into_greeting(self) -> Result<Greeting, Failure> {
        let declares_one_pass_variance = self.header["profile"]["one_pass_variance"] == true;
        let greeting = Greeting { declares_one_pass_variance, ..self.parse()? };
        match greeting.knobs.iter().find(|knob| !knob.values.contains(&knob.default)) {
            Some(knob) => Err(breach(format!("the default of '{}' is not a value", knob.name))),
            None => Ok(greeting),
        }
    }

    pub(super) fn into_outputs(self) -> Result<Outputs, Failure> {
        Ok(self.contents()?.1)
    }

    /// The model, which a reply lacks, and the tensors of each run.
    pub(super) fn contents(&self) -> Result<(&[u8], Vec<Vec<Tensor>>), Failure> {
        let Contents { model, runs } = self.parse()?;
        let halves = self.payload.split_at_checked(model);
        let (model, mut rest) = halves.ok_or_else(|| breach("the model is cut short"))?;
        let mut tensors = |run: Vec<Layout>| run.iter().map(|l| l.take(&mut rest)).collect();
        let runs: Result<Outputs> = runs.into_iter().map(&mut tensors).collect();
        match runs.map_err(breach)? {
            runs if rest.is_empty() => Ok((model, runs)),
            _ => Err(breach(format!("{} bytes belong to no tensor", rest.len()))),
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        if self.header.get("error").is_none() {
            return T::deserialize(&self.header).map_err(breach);
        }
        let Complaint { error, symptom, message } =
            Complaint::deserialize(&self.header).map_err(breach)?;
        Err(Failure { symptom, ..Failure::new(error, message.trim()) })
    }
}

impl Layout {
    fn take(&self, payload: &mut &[u8]) -> Result<Tensor> {
        let dtype = DType::from_numpy_name(&self.dtype);
        let dtype = dtype.ok_or_else(|| unsupported!("the element type '{}'", self.dtype))?;
        let ty = TensorType::new(dtype, &self.shape[..])?;
        let bytes = payload.split_off(..ty.count() * dtype.bytes_for(1));
        let bytes = bytes.ok_or_else(|| invalid!("there are too few bytes for {ty}"))?;
        Tensor::from_unpacked_bytes(ty, bytes.to_vec())
    }
}

/// The message that asks a child to run `case`, whose model may have been written to a `path`.
pub(super) fn request(case: &Case, settings: &Settings, path: Option<&Path>) -> Vec<u8> {
    let model = if path.is_some() { Vec::new() } else { onnx::encode(&case.model) };
    let inputs: Vec<_> = case.model.graph.inputs.iter().map(|input| &input.name).collect();
    let mut header = json!({ "model": model.len(), "inputs": inputs, "settings": settings });
    if let Some(path) = path {
        header["path"] = path.to_string_lossy().into();
    }
    with_tensors(header, model, &case.runs)
}

/// The message that answers a request.
pub(super) fn reply(outputs: Result<Outputs, Failure>) -> Vec<u8> {
    match outputs {
        Ok(outputs) => with_tensors(json!({}), Vec::new(), &outputs),
        Err(Failure { kind, symptom, message, .. }) => {
            format!("{}\n", json!({ "error": kind, "symptom": symptom, "message": message })).into()
        }
    }
}

fn with_tensors(mut header: Value, mut payload: Vec<u8>, runs: &[Vec<Tensor>]) -> Vec<u8> {
    let mut append = |tensor: &Tensor| {
        payload.extend_from_slice(&tensor.unpacked_bytes());
        Layout { dtype: tensor.dtype().numpy_name().into(), shape: tensor.shape().into() }
    };
    let runs: Vec<Vec<_>> = runs.iter().map(|run| run.iter().map(&mut append).collect()).collect();
    header["runs"] = json!(runs);
    header["bytes"] = payload.len().into();
    payload.splice(..0, format!("{header}\n").into_bytes());
    payload
}

fn stray(output: &[u8]) -> io::Error {
    let start = String::from_utf8_lossy(&output[..output.len().min(80)]);
    io::Error::new(io::ErrorKind::InvalidData, format!("it printed {start:?} instead of a message"))
}

fn breach(reason: impl std::fmt::Display) -> Failure {
    Failure::observed(Symptom::Protocol, format!("its message breaks the protocol: {reason}"))
}
