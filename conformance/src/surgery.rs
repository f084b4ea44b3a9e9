//! Cutting pieces out of a case, and making an edited case whole again.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Dim, Graph, Model, Node, Op, Tensor, ValueInfo};
use tensorproof_reference::{Interpreter, codec};

use crate::Case;

/// The tensor that each name stands for in one run.
pub(crate) type Values = FxHashMap<String, Tensor>;

/// A valid case, with every value of every run.
pub(crate) struct Traced {
    pub(crate) case: Case,
    pub(crate) values: Vec<Values>,
}

impl Traced {
    /// Runs `case` on the reference, unless that refuses it.
    pub(crate) fn new(case: Case) -> Option<Traced> {
        case.model.validate().ok()?;
        let values = case.runs.iter().map(|run| trace(&case.model, run)).collect::<Option<_>>()?;
        Some(Traced { case, values })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.case.model.graph
    }

    /// Makes a valid case of `edited`, a changed copy of this one, if it can be done.
    pub(crate) fn revise(&self, mut edited: Case) -> Option<Traced> {
        prune(&mut edited);
        if edited.model.graph.outputs.is_empty() {
            return None;
        }
        let mut traced = Traced::new(edited)?;
        declare(&mut traced.case, &traced.values, self.graph().outputs.iter().all(is_fixed));
        Some(traced)
    }

    /// The nodes at `positions`, as a case of their own. What other nodes computed for them is
    /// fed to them or, with `freeze`, made constant.
    pub(crate) fn piece(&self, positions: &[usize], freeze: bool) -> Option<Case> {
        piece(&self.case.model, &self.values, positions, &|_| freeze)
    }

    /// Whether this case is free of each hazard that `other` is free of. A case that took on a
    /// new one could fail for a new reason.
    pub(crate) fn is_as_tame_as(&self, other: &Traced) -> bool {
        let hazards =
            [Traced::has_empty_tensor, Traced::has_non_finite_value, Traced::is_nonstandard];
        hazards.iter().all(|has| !has(self) || has(other))
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.values.iter().flat_map(Values::values)
    }

    fn has_empty_tensor(&self) -> bool {
        self.tensors().any(|tensor| tensor.count() == 0)
    }

    fn has_non_finite_value(&self) -> bool {
        self.tensors().any(has_non_finite_value)
    }

    /// ONNX's checker gives up on a ConvTranspose whose `output_shape` is below its input's.
    fn defeats_shape_inference(&self, node: &Node) -> bool {
        let stated = node.ints("output_shape").filter(|_| node.op == Op::ConvTranspose);
        stated.is_some_and(|stated| {
            let sizes = self.values[0][&node.inputs[0]].shape().iter().skip(2);
            stated.iter().zip(sizes).any(|(&to, &from)| to < from as i64)
        })
    }

    /// Whether ONNX's checker would refuse some node, as for an element type that it does not list.
    fn is_nonstandard(&self) -> bool {
        self.graph().nodes.iter().any(|node| {
            let Some(schema) = node.op.schema(self.case.model.opset) else { return true };
            let inputs = node.inputs.iter().enumerate().map(|(i, name)| (schema.input(i), name));
            let outputs = node.outputs.iter().enumerate().map(|(i, name)| (schema.output(i), name));
            let mut bound = FxHashMap::default();
            self.defeats_shape_inference(node)
                || inputs.chain(outputs).any(|(parameter, name)| {
                    parameter.zip(self.values[0].get(name)).is_some_and(|(parameter, tensor)| {
                        let dtype = *bound.entry(parameter.type_variable).or_insert(tensor.dtype());
                        dtype != tensor.dtype() || !parameter.dtypes.contains(&dtype)
                    })
                })
        })
    }
}

pub(crate) fn has_non_finite_value(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && codec::values(tensor).any(|value| !value.is_finite())
}

/// Whether every dimension of `info` is a number.
pub(crate) fn is_fixed(info: &ValueInfo) -> bool {
    info.shape.as_ref().is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
}

/// The inputs and constants of one run.
pub(crate) fn leaves<'a>(
    graph: &'a Graph,
    inputs: &'a [Tensor],
) -> impl Iterator<Item = (&'a String, &'a Tensor)> {
    graph.inputs.iter().map(|input| &input.name).zip(inputs).chain(&graph.constants)
}

fn trace(model: &Model, inputs: &[Tensor]) -> Option<Values> {
    let mut interpreter = Interpreter::concrete(model.opset);
    let mut values = Values::default();
    for (name, tensor) in leaves(&model.graph, inputs) {
        interpreter.insert(name, tensor.clone());
        values.insert(name.clone(), tensor.clone());
    }
    for node in &model.graph.nodes {
        interpreter.eval(node).ok()?;
        for name in node.results() {
            values.insert(name.into(), interpreter.tensor(name)?);
        }
    }
    Some(values)
}

/// The nodes of `model` at `positions`, in order, with `values` in place of the rest: as constants
/// where `freeze` says so, and otherwise as inputs. What the rest took from them becomes an output.
pub(crate) fn piece(
    model: &Model,
    values: &[Values],
    positions: &[usize],
    freeze: &dyn Fn(&str) -> bool,
) -> Option<Case> {
    let whole = &model.graph;
    let nodes: Vec<Node> =
        positions.iter().map(|&position| whole.nodes[position].clone()).collect();
    let others = whole.nodes.iter().enumerate().filter(|(i, _)| !positions.contains(i));
    let returned = whole.outputs.iter().map(|output| output.name.as_str());
    let wanted: FxHashSet<&str> =
        others.flat_map(|(_, node)| node.uses()).chain(returned).collect();
    let outputs = nodes.iter().flat_map(Node::results).filter(|name| wanted.contains(name));
    let outputs = outputs.map(ValueInfo::untyped).collect();
    let mut graph = Graph { nodes, outputs, ..Graph::default() };
    let mut runs = vec![Vec::new(); values.len()];
    for name in graph.captures().into_iter().map(String::from).collect_vec() {
        let tensors: Vec<&Tensor> =
            values.iter().map(|run| run.get(&name)).collect::<Option<_>>()?;
        let input = whole.inputs.iter().find(|input| input.name == name);
        let freeze = freeze(&name) && input.is_none() && tensors.iter().all_equal();
        if freeze || whole.constants.contains_key(&name) {
            graph.constants.insert(name, tensors[0].clone());
        } else {
            graph.inputs.push(input.cloned().unwrap_or(ValueInfo::untyped(name)));
            runs.iter_mut().zip(tensors).for_each(|(run, tensor)| run.push(tensor.clone()));
        }
    }
    let mut case = Case { model: Model { graph, opset: model.opset }, runs };
    declare(&mut case, values, whole.outputs.iter().all(is_fixed));
    (!case.model.graph.outputs.is_empty()).then_some(case)
}

/// For each output of `case` that needs only some of its nodes, a case of just those.
pub(crate) fn parts(case: &Case) -> impl Iterator<Item = Case> {
    let whole = &case.model.graph;
    let part = |output: &ValueInfo| {
        let mut part = case.clone();
        part.model.graph.outputs = vec![output.clone()];
        prune(&mut part);
        part
    };
    let parts = whole.outputs.iter().map(part);
    parts.filter(|part| (1..whole.nodes.len()).contains(&part.model.graph.nodes.len()))
}

/// Removes the nodes, constants and inputs that no output depends on.
fn prune(Case { model: Model { graph, .. }, runs }: &mut Case) {
    let mut live: FxHashSet<String> = graph.outputs.iter().map(|info| info.name.clone()).collect();
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let is_live = node.results().any(|name| live.contains(name));
        live.extend(node.uses().filter(|_| is_live).map(String::from));
        is_live
    });
    graph.nodes.reverse();
    graph.constants.retain(|name, _| live.contains(name));
    for run in runs {
        let mut inputs = graph.inputs.iter();
        run.retain(|_| inputs.next().is_some_and(|input| live.contains(&input.name)));
    }
    graph.inputs.retain(|input| live.contains(&input.name));
}

/// Declares the inputs and outputs to fit `values`. An input's symbolic dimensions stay symbolic.
fn declare(case: &mut Case, values: &[Values], fix_outputs: bool) {
    let graph = &mut case.model.graph;
    let mut symbols: FxHashMap<String, Vec<usize>> = FxHashMap::default();
    let mut declare = |info: &mut ValueInfo, fix: bool| -> Option<()> {
        let tensors: Vec<_> =
            values.iter().map(|run| run.get(&info.name)).collect::<Option<_>>()?;
        let rank = tensors.iter().map(|tensor| tensor.shape().len()).all_equal_value().ok();
        let old = info.shape.take().filter(|dims| Some(dims.len()) == rank);
        let mut dim = |axis: usize| {
            let sizes = tensors.iter().map(|tensor| tensor.shape()[axis]).collect_vec();
            match old.as_ref().map(|dims| &dims[axis]) {
                Some(Dim::Symbolic(name))
                    if *symbols.entry(name.clone()).or_insert(sizes.clone()) == sizes =>
                {
                    Dim::Symbolic(name.clone())
                }
                None | Some(Dim::Fixed(_)) if fix && sizes.iter().all_equal() => sizes[0].into(),
                _ => Dim::Unknown,
            }
        };
        info.shape = rank.map(|rank| (0..rank).map(&mut dim).collect());
        info.dtype = Some(tensors[0].dtype());
        Some(())
    };
    for input in &mut graph.inputs {
        declare(input, true);
    }
    for output in &mut graph.outputs {
        output.shape = None;
        declare(output, fix_outputs);
    }
}
