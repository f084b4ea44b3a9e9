//! Graphcore's systems through the engine's public APIs, with the reference as the judge.

mod convolution;
mod encodings;
mod float8;
mod maps;
mod multi_convolution;
mod preparation;
mod published;
mod training;

use tensorproof_conformance::Source;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{DType, Model, Result, Tensor, TensorType};
use tensorproof_reference::{self as reference, Profile, codec};

/// Splits even small tensors among three threads.
fn split() -> Options {
    Options { threads: 3, task_size: 16, ..Options::default() }
}

fn tensor(
    dtype: DType,
    shape: &[usize],
    values: impl IntoIterator<Item = impl Into<f64>>,
) -> Tensor {
    codec::tensor(dtype, shape, values.into_iter().map(Into::into)).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    codec::values(tensor).collect()
}

/// Whole numbers from -3 to 3, which every float type holds and sums exactly.
fn small(source: &Source, ty: &TensorType) -> Tensor {
    tensor(ty.dtype(), ty.shape(), (0..ty.count()).map(|_| source.int(-3..=3) as f64))
}

/// The first output, on which the engine and the reference must agree exactly.
#[track_caller]
fn agreed(model: &Model, inputs: &[Tensor]) -> Tensor {
    let expected = reference::run(model, inputs).unwrap().remove(0);
    let actual = Session::new(model.clone(), &split()).unwrap().run(inputs).unwrap().remove(0);
    assert_eq!(reference::AllowedTensor::exactly(&expected).check(&actual), Ok(()));
    actual
}

/// Requires that `actual` be a result that the reference allows for the first output.
#[track_caller]
fn assert_allowed(model: &Model, inputs: &[Tensor], actual: &Tensor) {
    assert_allowed_by(&Profile::default(), model, inputs, actual);
}

#[track_caller]
fn assert_allowed_by(profile: &Profile, model: &Model, inputs: &[Tensor], actual: &Tensor) {
    let outcome = reference::allowed(model, inputs, profile).unwrap()[0].check(actual);
    assert_eq!(outcome, Ok(()), "{}", model.graph.nodes.last().unwrap());
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, reason: &str) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(message.contains(reason), "'{message}' does not mention '{reason}'");
}
