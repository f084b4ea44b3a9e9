//! From a proof to a finding: the smallest operands on which the two sides still must differ.
//!
//! Any edit to one side alone would keep the two apart, and show nothing. So the nodes stay as they
//! are, and only what both read may change. The constants of twins may also be cropped alike.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;
use tensorproof_ir::{Model, Node, Result, Tensor, TensorType, file, onnx};

use super::disjoint::Disjoint;
use super::pair::Pair;
use super::proof::{Proof, parts_on_engine};
use crate::backend::{Failure, Limit, Symptom};
use crate::case::Traced;
use crate::diff::flow::rename;
use crate::finding::{Counterexample, Finding, Origin, slug};
use crate::shrink::{self, Stage};
use crate::{Case, Judge, Trial, text};

/// The time for shrinking one finding.
const SHRINKING: Duration = Duration::from_secs(3);

/// The rows from which a matrix may be a table of embeddings.
const TABLE_ROWS: usize = 4096;

/// A finding whose model is a region of AFTER, with the region of BEFORE that it differs from.
#[derive(Clone, Debug, Serialize)]
pub struct Witness {
    /// The case holds both regions. What is expected is BEFORE's result.
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(skip)]
    before: Model,
}

impl Witness {
    /// Shrinks `proof`, which is of the region around `node`. It is the finding with this `number`.
    pub(super) fn new(mut proof: Proof, node: &Node, number: usize) -> Witness {
        let is_shrunk = proof.shrink();
        let Proof { pair, disjoint, is_probed, .. } = proof;
        let [mut before, after] = pair.sides_with_all_inputs();
        let [old, new] = [&before, &after].map(|side| side.model.graph.outputs[0].name.clone());
        rename(&mut before.model.graph, &[(old, new.clone())].into_iter().collect());
        let message = disjoint.describe(&new);
        let inputs =
            (0..after.runs[0].len()).map(|n| format!(" --input test_data_set_0/input_{n}.pb"));
        let command = format!("tensorproof compare before.onnx model.onnx{}", inputs.format(""));
        let failure = Failure::observed(Symptom::Output, message);
        let example = Counterexample::new(&Judge::of_engine(), Trial::of(after), failure);
        let origin = Origin { property: node.label().into(), seed: 0 };
        let mut finding = Finding::new(origin, example.without_proof());
        finding.name = slug(["changed", &node.op_name(), &number.to_string()]);
        (finding.case, finding.command, finding.is_shrunk) =
            (text::case(&pair.case), command, is_shrunk);
        [finding.expected, finding.actual] =
            disjoint.allowed.each_ref().map(|it| Some(text::allowed(it)));
        finding.remarks.push(format!("At fault: {}", node.label()));
        let hidden = "The model's own values were scaled to show it.";
        finding.remarks.extend(is_probed.then(|| hidden.into()));
        Witness { finding, before: before.model }
    }

    /// Writes the finding's folder, with `before.onnx` beside its `model.onnx`.
    pub(super) fn save(&self, out: &Path, title: &str) -> Result<()> {
        self.finding.save(out, title)?;
        file::write(self.finding.folder(out).join("before.onnx"), onnx::encode(&self.before))
    }
}

impl Proof {
    /// Says whether shrinking ran to its end.
    fn shrink(&mut self) -> bool {
        let limit = Limit { deadline: Some(Instant::now() + SHRINKING), ..Limit::default() };
        // A table of embeddings is too large for the shrinker's many tries, and needs only one row.
        for shrink in [first_index as fn(&Tensor, bool) -> _, first_row] {
            let plainer = self.pair.with_shared(shrink).case;
            if plainer != self.pair.case {
                self.adopt(&plainer);
            }
        }
        // The shrinker only needs the case to be valid. Each side is judged at its own opset.
        let traced = self.pair.opsets.into_iter().unique().find_map(|opset| {
            let Case { model, runs } = self.pair.case.clone();
            (!limit.has_expired())
                .then(|| Traced::new(Case { model: Model { opset, ..model }, runs }))?
        });
        let Some(traced) = traced else { return false };
        shrink::shrink(traced, Stage::Operands, limit, &mut |case| self.adopt(case));
        !limit.has_expired()
    }

    /// Moves on to `case` if that shows the same difference.
    fn adopt(&mut self, case: &Case) -> bool {
        let pair = Pair { case: case.clone(), ..self.pair };
        let find = || Disjoint::find(&pair, self.disjoint.arithmetic).ok().flatten();
        let is_alike = |it: &Disjoint| it.index.is_some() == self.disjoint.index.is_some();
        // The difference must stay one that `compare` would look into.
        let is_plain = self.is_faithful(&pair) && parts_on_engine(&pair, self.are_twins);
        let disjoint = is_plain.then(find).flatten().filter(is_alike);
        disjoint.map(|disjoint| (self.pair, self.disjoint) = (pair, disjoint)).is_some()
    }

    fn is_faithful(&self, edited: &Pair) -> bool {
        let (shared, earlier) = (self.pair.shared(), self.pair.case.values(0));
        let cropped_shapes = |side: Case| {
            let own = side
                .leaves(0)
                .filter(|(name, it)| !shared.contains(*name) && earlier[*name] != **it);
            let cropped = own.map(|(name, it)| {
                let shapes = [&earlier[name], it].map(|tensor| tensor.shape().to_vec());
                (self.are_twins && shapes[0] != shapes[1]).then_some(shapes)
            });
            cropped.sorted().collect::<Option<Vec<_>>>()
        };
        let [old, new] = edited.sides().map(cropped_shapes);
        edited.case.model.graph.nodes == self.pair.case.model.graph.nodes
            && old.is_some()
            && old == new
    }
}

fn first_index(tensor: &Tensor, is_constant: bool) -> Option<Tensor> {
    let is_index = !is_constant && tensor.dtype().is_integer();
    is_index.then(|| Tensor::from_bits(tensor.ty().clone(), tensor.bits().map(|_| 0)).ok())?
}

fn first_row(tensor: &Tensor, is_constant: bool) -> Option<Tensor> {
    let &[(TABLE_ROWS..), columns] = tensor.shape() else { return None };
    let ty = TensorType::new(tensor.dtype(), [1, columns]).ok().filter(|_| is_constant)?;
    Tensor::from_bits(ty, tensor.bits().take(columns)).ok()
}
