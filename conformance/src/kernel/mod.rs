//! Testing one kernel against its reference, with no tolerance.
//!
//! ```
//! use tensorproof_conformance::kernel::{Options, Rejection, check_kernel};
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [100]);
//! let y = graph.op(Op::Softmax, [&x]);
//! graph.output(&y);
//! let model = graph.finish(21)?;
//!
//! // It forgets to subtract the maximum, which the example does not show.
//! let softmax = |inputs: &[Tensor]| {
//!     let powers: Vec<f32> = inputs[0].as_slice::<f32>().unwrap().iter().map(|x| x.exp()).collect();
//!     let sum: f32 = powers.iter().sum();
//!     vec![Tensor::vector(powers.iter().map(|power| power / sum).collect::<Vec<_>>())]
//! };
//! let example = [Tensor::vector([0.5f32; 100])];
//! let verdict = check_kernel(softmax, &model, &example, &Options::default());
//! assert!(matches!(verdict, Err(Rejection::Wrong(_))));
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod assert;
mod aten;
mod check;
mod fault;
mod fill;
mod inputs;
mod judge;
mod leeway;
mod plan;
mod probes;
mod reference;
mod selection;
mod tiles;

use std::fmt::{self, Display};
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use tensorproof_engine::Session;
use tensorproof_ir::{Error, Model, Result, Tensor, unsupported};
use tensorproof_reference::{AllowedTensor, Profile, codec};

pub use self::aten::lowers_aten_op;
pub use self::fault::Fault;
use self::fault::grouped;
use self::judge::{Claim, Findings};
pub use self::reference::Reference;
use crate::Terms;

/// How a kernel is checked.
#[derive(Clone, Debug)]
pub struct Options {
    /// What its arithmetic may do. The default is [`Profile::of_kernels`].
    pub profile: Profile,
    /// When to start no further probe. By default that is after 6 seconds and at least 10 probes.
    pub time: Option<Duration>,
    /// How much of the default time the caller has used already.
    pub spent: Duration,
    /// What the probes' data follows from.
    pub seed: u64,
    /// The positions of the inputs that must stay as in the example.
    pub keep: Vec<usize>,
    /// What to call the inputs, if not by the reference's names.
    pub names: Vec<String>,
}

impl Default for Options {
    fn default() -> Options {
        let (time, spent, seed, keep, names) = Default::default();
        Options { profile: Profile::of_kernels(), time, spent, seed, keep, names }
    }
}

/// What a pass rests on.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The kinds of input that were judged.
    pub probes: Vec<String>,
    /// Those for which there was no time.
    pub not_run: Vec<String>,
    /// Those that the oracle could not judge.
    pub undecided: Vec<String>,
    /// The inputs that stayed as in the example.
    pub kept: Vec<String>,
    /// The elements of all results.
    pub elements: usize,
    /// Those that were set against their allowed sets.
    pub judged: usize,
    /// Those among them whose sets are not vacuous.
    pub pinned: usize,
    /// For each result that [`assert_allowed`] judged only in part, which part.
    pub samples: Vec<String>,
    /// Whether the same inputs gave other bits, all of them allowed.
    pub varies: bool,
    /// Results outside the bounds that are not held against the kernel, and why.
    pub remarks: Vec<String>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [elements, judged, pinned] = [self.elements, self.judged, self.pinned].map(grouped);
        let probes = self.probes.len();
        write!(f, "allowed on {probes} sets of inputs: {judged} of {elements} elements judged")?;
        write!(f, ", {pinned} of them tightly")?;
        let lists = [
            ("as in the example", &self.kept),
            ("no time for", &self.not_run),
            ("could not be judged on", &self.undecided),
            ("a sample", &self.samples),
            ("remarks", &self.remarks),
        ];
        for (what, list) in lists.into_iter().filter(|it| !it.1.is_empty()) {
            write!(f, "\n{what}: {}", list.iter().unique().join("; "))?;
        }
        if self.varies { write!(f, "\nits bits vary from call to call") } else { Ok(()) }
    }
}

/// Why a kernel did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// It is wrong.
    #[error("{0}")]
    Wrong(Box<Fault>),
    /// Too little could be checked to say.
    #[error(transparent)]
    NoVerdict(#[from] Error),
}

impl From<Fault> for Rejection {
    fn from(fault: Fault) -> Rejection {
        Rejection::Wrong(fault.into())
    }
}

/// A kernel. It gives its results, or else what it did wrong, such as to overwrite an input. An
/// error ends the check.
pub type Kernel<'a> = &'a mut dyn FnMut(&[Tensor]) -> Result<Result<Vec<Tensor>, String>>;

/// A fast way to run a reference, which proves nothing but says where to look.
pub trait Guide {
    /// About the right results, in any type, or `None` if the reference refuses these inputs.
    fn estimate(&mut self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>>;

    /// Whether this is the function that the reference was captured from. An estimate that is not
    /// allowed then shows a bad capture, and nothing is held against the kernel.
    fn is_source(&self) -> bool {
        false
    }

    /// What that function gives in its own types. The same bits are never held against a kernel.
    fn own_results(&mut self, _inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(None)
    }
}

impl Guide for &Session {
    fn estimate(&mut self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(self.run(inputs).ok())
    }
}

/// Calls `kernel` on inputs of the types and shapes of `example`, and holds it to `model`.
pub fn check_kernel(
    mut kernel: impl FnMut(&[Tensor]) -> Vec<Tensor>,
    model: &Model,
    example: &[Tensor],
    options: &Options,
) -> Result<Report, Rejection> {
    let reference = Reference::from_model(model, example)?;
    let engine = Session::new(model.clone(), &Default::default())?;
    reference.check(&mut |inputs| Ok(Ok(kernel(inputs))), &mut &engine, example, options)
}

/// Holds the `results` that a kernel gave for `inputs` to `model`.
pub fn assert_allowed(
    results: &[Tensor],
    model: &Model,
    inputs: &[Tensor],
    profile: &Profile,
) -> Result<Report, Rejection> {
    let reference = Reference::from_model(model, inputs)?;
    let engine = Session::new(model.clone(), &Default::default())?;
    reference.assert_allowed(results, &mut &engine, inputs, profile)
}

/// `profile` after `changes`: names and `NAME=VALUE`, with commas between.
pub fn amended(profile: Profile, changes: &str) -> Result<Profile> {
    let change = |text: &str| {
        let (name, value) = text.split_once('=').unwrap_or((text, "true"));
        (name.trim().into(), value.trim().into())
    };
    let changes = changes.split(',').filter(|text| !text.is_empty()).map(change).collect();
    Terms { profile: changes, ..Terms::default() }.amend(profile)
}

fn has_nan(tensors: &[Tensor]) -> bool {
    tensors.iter().any(|it| it.dtype().is_float() && codec::values(it).any(f64::is_nan))
}

/// A remark in place of a fault, if the reference's own function gives the very same result.
fn shared_fault(guide: &mut dyn Guide, probe: &str, claim: Claim) -> Result<Option<String>> {
    let own = guide.own_results(claim.inputs)?.unwrap_or_default();
    let is_same = |own: &Tensor| AllowedTensor::exactly(own).check(claim.actual).is_ok();
    Ok(own.get(claim.output).is_some_and(is_same).then(|| {
        format!(
            "on {probe}, result {} is outside the bounds, but has the very bits that PyTorch gives \
             for the reference; write the reference in f32 to hold the kernel to more",
            claim.output
        )
    }))
}

/// The error for an estimate that is not itself allowed.
fn dispute(findings: &Findings, Claim { actual, estimate, output, .. }: Claim) -> Option<Error> {
    let ((position, set), estimate) = (findings.disputed?, estimate?);
    let error = unsupported!(
        "the reference was captured wrongly: it gives {} for result {output} at {:?}, where its \
         captured steps give {}",
        codec::describe(estimate.dtype(), estimate.bits_at(position)),
        tiles::index_of(position, actual.shape()),
        set.describe(actual.dtype()),
    );
    Some(error.into())
}

impl Reference {
    fn is_shaped_like(&self, tensors: &[Tensor]) -> bool {
        self.outputs.iter().map(|name| self.shape(name)).eq(tensors.iter().map(Tensor::shape))
    }

    /// Says how the number or the types of `results` are wrong.
    fn check_results(&self, results: &[Tensor]) -> Result<(), String> {
        let (expected, actual) = (self.outputs.len(), results.len());
        if actual != expected {
            return Err(format!("there are {actual} results, but the reference has {expected}"));
        }
        let mut types = self.outputs.iter().map(|name| self.ty(name)).zip(results).enumerate();
        match types.find(|(_, (expected, actual))| *expected != actual.ty()) {
            Some((at, (expected, actual))) => {
                Err(format!("result {at} is {}, but the reference's is {expected}", actual.ty()))
            }
            None => Ok(()),
        }
    }
}
