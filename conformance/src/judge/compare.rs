//! A backend's outputs, set against their allowed sets or against each other.

use std::cmp::Reverse;

use itertools::izip;
use tensorproof_ir::{Graph, Tensor};
use tensorproof_reference::{Allowed, AllowedTensor, Coverage, Mismatch, codec};

use super::Deviation;
use crate::backend::{BadOutput, Failure, Symptom};
use crate::case::text;

/// How much a pass is worth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// How tightly the outputs' elements were checked.
    pub coverage: Coverage,
    /// The largest error in a sample of the bounded elements, as a share of its bound.
    pub error: Option<f64>,
}

/// Checks the outputs of each run of `graph` against their allowed sets. Of several wrong outputs
/// the failure has the gravest, so that a mild fault does not hide another.
pub fn compare(
    graph: &Graph,
    expected: &[Vec<AllowedTensor>],
    outputs: &[Vec<Tensor>],
) -> Result<Evidence, Failure> {
    Failure::check_count("runs", expected.len(), outputs.len())?;
    let mut gravest: Option<BadOutput> = None;
    for (run, (allowed, actual)) in expected.iter().zip(outputs).enumerate() {
        Failure::check_count("outputs", allowed.len(), actual.len())?;
        for (position, allowed, actual) in izip!(0.., allowed, actual) {
            let Err(bad) = BadOutput::check(allowed, actual) else { continue };
            if gravest.as_ref().is_none_or(|so_far| bad.deviation > so_far.deviation) {
                gravest = Some(BadOutput { run, position, ..*bad });
            }
        }
    }
    if let Some(bad) = gravest {
        let name = &graph.outputs[bad.position].name;
        return Err(bad.into_failure(name));
    }
    let pairs = expected.iter().flatten().zip(outputs.iter().flatten());
    let error = pairs.flat_map(|(allowed, actual)| errors(allowed, actual)).reduce(f64::max);
    Ok(Evidence { coverage: coverage(expected), error })
}

/// How tightly `expected` checks the elements of all its runs.
pub(crate) fn coverage(expected: &[Vec<AllowedTensor>]) -> Coverage {
    expected.iter().flatten().map(AllowedTensor::coverage).sum()
}

/// Whether most elements could be nearly anything, so that a pass would prove little.
pub(crate) fn is_vacuous(Coverage { exact, bounded, vacuous }: Coverage) -> bool {
    vacuous > exact + bounded
}

impl BadOutput {
    /// Checks one tensor, which is taken to be the first output of the first run.
    pub(crate) fn check(allowed: &AllowedTensor, actual: &Tensor) -> Result<(), Box<BadOutput>> {
        let Err(mismatch) = allowed.check(actual) else { return Ok(()) };
        let dtype = actual.dtype();
        let comparable = if allowed.ty() == actual.ty() { allowed.elements() } else { &[] };
        let wrong = izip!(0.., comparable, actual.bits()).filter(|it| !it.1.contains(dtype, it.2));
        let graded =
            wrong.map(|(index, &set, bits)| (Deviation::of(dtype, set, bits), (index, set)));
        let (deviation, element) = graded.min_by_key(|it| Reverse(it.0)).unzip();
        let (actual, deviation) = (actual.clone(), deviation.unwrap_or(Deviation::Gross));
        let (run, position, excuse) = (0, 0, None);
        Err(BadOutput { run, position, actual, mismatch, deviation, element, excuse }.into())
    }

    /// The failure of the output called `name`.
    pub(crate) fn into_failure(self, name: &str) -> Failure {
        let BadOutput { run, actual, mismatch, element, .. } = &self;
        let when = if *run > 0 { format!("on run {}, ", run + 1) } else { String::new() };
        let message = match mismatch {
            Mismatch::Type { expected, actual } => {
                format!("{when}{name} is {actual}, but must be {expected}")
            }
            Mismatch::Values { count, first, .. } => {
                let (index, allowed) = element.unwrap_or((first[0].index, first[0].allowed));
                format!(
                    "{when}{name}{} is {}, but must be {} ({count} of {} elements wrong)",
                    text::subscript(index, actual.shape()),
                    codec::describe(actual.dtype(), actual.bits_at(index)),
                    allowed.describe(actual.dtype()),
                    actual.count(),
                )
            }
        };
        Failure { output: Some(self.into()), ..Failure::observed(Symptom::Output, message) }
    }
}

/// Requires equal bits, except that any NaN equals any other. The message blames `change`.
pub(super) fn require_same(
    one: &[Vec<Tensor>],
    other: &[Vec<Tensor>],
    change: &str,
) -> Result<(), Failure> {
    let mut pairs = one.iter().flatten().zip(other.iter().flatten());
    match pairs.find(|(a, b)| a != b && AllowedTensor::exactly(a).check(b).is_err()) {
        Some((a, b)) => {
            let (a, b) = (text::tensor(a), text::tensor(b));
            Err(Failure::observed(
                Symptom::Differs,
                format!("{change} changes the bits of a result:\n{a}\n{b}"),
            ))
        }
        None => Ok(()),
    }
}

/// How far the first few elements lie from the middle of their intervals, in half-widths.
fn errors<'a>(allowed: &'a AllowedTensor, actual: &'a Tensor) -> impl Iterator<Item = f64> + 'a {
    let value = |bits| codec::decode(actual.dtype(), bits);
    let sample = allowed.elements().iter().zip(actual.bits()).take(32);
    let error = move |(allowed, bits): (&_, u64)| match *allowed {
        Allowed::Between { low, high, .. } if actual.dtype().is_float() => {
            let (low, high) = (value(low), value(high));
            Some(((value(bits) - low.midpoint(high)) / (high - low) * 2.0).abs())
        }
        _ => None,
    };
    sample.filter_map(error).filter(|error| error.is_finite())
}
