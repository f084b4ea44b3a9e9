//! A case together with every value that the reference computes for it.

use rustc_hash::FxHashMap;
use tensorproof_ir::{Graph, Node, Op, Tensor};
use tensorproof_reference::Interpreter;

use super::cut::{self, Values};
use super::{Case, has_non_finite_value, parameters};

/// A valid case, with every tensor of every run.
pub(crate) struct Traced {
    pub(crate) case: Case,
    pub(crate) values: Vec<Values>,
}

/// How a piece of a case gets the values that the nodes outside it computed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Boundary {
    Inputs,
    Constants,
}

impl Traced {
    /// Runs `case` on the reference, unless that refuses it.
    pub(crate) fn new(case: Case) -> Option<Traced> {
        case.model.validate().ok()?;
        let values = (0..case.runs.len()).map(|run| trace(&case, run)).collect::<Option<_>>()?;
        Some(Traced { case, values })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.case.model.graph
    }

    /// Makes a valid case of `edited`, a changed copy of this one, if it can be done.
    pub(crate) fn revise(&self, mut edited: Case) -> Option<Traced> {
        cut::prune(&mut edited);
        if edited.model.graph.outputs.is_empty() {
            return None;
        }
        let mut traced = Traced::new(edited)?;
        cut::declare(&mut traced.case, &traced.values, self.graph());
        Some(traced)
    }

    /// The nodes at `positions`, as a case of their own.
    pub(crate) fn piece(&self, positions: &[usize], boundary: Boundary) -> Option<Case> {
        cut::piece(&self.case.model, &self.values, positions, &|_| boundary == Boundary::Constants)
    }

    /// Whether this case is free of each hazard that `other` is free of. A case that took on a
    /// new one could fail for a new reason.
    pub(crate) fn is_as_tame_as(&self, other: &Traced) -> bool {
        let hazards: [fn(&Traced) -> bool; 4] = [
            |traced| traced.tensors().any(|tensor| tensor.count() == 0),
            |traced| traced.tensors().any(has_non_finite_value),
            |traced| traced.graph().nodes.iter().any(|node| traced.has_unlisted_type(node)),
            |traced| traced.graph().nodes.iter().any(|node| traced.defeats_shape_inference(node)),
        ];
        hazards.iter().all(|has| !has(self) || has(other))
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.values.iter().flat_map(Values::values)
    }

    /// Whether ONNX's checker would refuse the element types of `node`, which the reference took.
    fn has_unlisted_type(&self, node: &Node) -> bool {
        let Some(schema) = node.op.schema(self.case.model.opset) else { return true };
        let mut bound = FxHashMap::default();
        parameters(node, schema).any(|(name, parameter)| {
            self.values[0].get(name).is_some_and(|tensor| {
                let dtype = *bound.entry(parameter.type_variable).or_insert(tensor.dtype());
                dtype != tensor.dtype() || !parameter.dtypes.contains(&dtype)
            })
        })
    }

    /// ONNX's checker gives up on a ConvTranspose whose `output_shape` is below its input's.
    fn defeats_shape_inference(&self, node: &Node) -> bool {
        let stated = node.ints("output_shape").filter(|_| node.op == Op::ConvTranspose);
        stated.is_some_and(|stated| {
            let sizes = self.values[0][&node.inputs[0]].shape().iter().skip(2);
            stated.iter().zip(sizes).any(|(&to, &from)| to < from as i64)
        })
    }
}

fn trace(case: &Case, run: usize) -> Option<Values> {
    let mut interpreter = Interpreter::concrete(case.model.opset);
    let mut values = Values::default();
    for (name, tensor) in case.leaves(run) {
        interpreter.insert(name, tensor.clone());
        values.insert(name.clone(), tensor.clone());
    }
    for node in &case.model.graph.nodes {
        interpreter.eval(node).ok()?;
        // Sequences and optionals are left out, so a case is never cut at one.
        values.extend(node.results().filter_map(|it| Some((it.into(), interpreter.tensor(it)?))));
    }
    case.model.graph.outputs.iter().all(|it| values.contains_key(&it.name)).then_some(values)
}
