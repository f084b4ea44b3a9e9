//! A backend's outputs, set against their allowed sets or against each other.

use itertools::izip;
use tensorproof_ir::{Graph, Tensor};
use tensorproof_reference::{Allowed, AllowedTensor, Coverage, Mismatch, codec};

use crate::backend::{BadOutput, Failure, Kind};
use crate::case::text;

/// How much a pass is worth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// How tightly the outputs' elements were checked.
    pub coverage: Coverage,
    /// The largest error in a sample of the bounded elements, as a share of its bound.
    pub error: Option<f64>,
}

/// Checks the outputs of each run of `graph` against their allowed sets.
pub fn compare(
    graph: &Graph,
    expected: &[Vec<AllowedTensor>],
    outputs: &[Vec<Tensor>],
) -> Result<Evidence, Failure> {
    Failure::check_count("runs", expected.len(), outputs.len())?;
    for (run, (allowed, actual)) in expected.iter().zip(outputs).enumerate() {
        Failure::check_count("outputs", allowed.len(), actual.len())?;
        for (position, info, allowed, actual) in izip!(0.., &graph.outputs, allowed, actual) {
            if let Err(mismatch) = allowed.check(actual) {
                let when = if run > 0 { format!("on run {}, ", run + 1) } else { String::new() };
                let message = when + &describe(&info.name, actual, &mismatch);
                let output = BadOutput { run, position, actual: actual.clone(), mismatch };
                return Err(Failure { kind: Kind::Wrong, message, output: Some(output.into()) });
            }
        }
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

fn describe(name: &str, tensor: &Tensor, mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::Type { expected, actual } => {
            format!("{name} is {actual}, but must be {expected}")
        }
        Mismatch::Values { count, first, .. } => format!(
            "{name}{} is {}, but must be {} ({count} of {} elements wrong)",
            text::subscript(first[0].index, tensor.shape()),
            codec::describe(tensor.dtype(), first[0].actual),
            first[0].allowed.describe(tensor.dtype()),
            tensor.count(),
        ),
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
            Err(Failure::new(
                Kind::Wrong,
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
