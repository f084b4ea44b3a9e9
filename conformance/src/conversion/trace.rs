//! A model run a node at a time, with every value kept, and run again with some of them changed.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Attribute, Error, ErrorKind, Graph, Model, Node, Op, Result, Tensor};
use tensorproof_ir::{ValueInfo, invalid, require};

use super::ops;
use super::step::{Runtime, Source, Step};
use crate::case::cut::{self, Values};
use crate::diff::flow::Flow;
use crate::{Case, backend};

pub(super) struct Trace<'a> {
    pub(super) opset: u32,
    /// Each If has given way to the branch that it took.
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<String>,
    /// Those that follow a [failure](Self::failure) are missing.
    pub(super) values: Values,
    /// The error of the first step that did not run.
    pub(super) failure: Option<Error>,
    /// How many nodes lie in branches that were not taken.
    pub(super) unreached: usize,
    sources: FxHashMap<String, Source>,
    makers: FxHashMap<String, usize>,
    users: FxHashMap<String, Vec<usize>>,
    /// The nodes that it takes to make each sequence or optional.
    containers: FxHashMap<String, Vec<Node>>,
    runtime: Option<&'a Runtime>,
}

impl<'a> Trace<'a> {
    pub(super) fn new(mut case: Case, runtime: Option<&'a Runtime>) -> Result<Trace<'a>> {
        let (values, opset) = (case.values(0), case.model.opset);
        let graph = &case.model.graph;
        let sources = graph.inputs.iter().map(|it| (it.name.clone(), Source::Data)).collect();
        let outputs = graph.outputs.iter().map(|output| output.name.clone()).collect();
        let (steps, failure, unreached, makers, users, containers) = Default::default();
        let mut trace = Trace {
            opset,
            steps,
            outputs,
            values,
            failure,
            unreached,
            sources,
            makers,
            users,
            containers,
            runtime,
        };
        cut::prune(&mut case);
        let (mut flow, mut position) = (Flow::new(case.model), 0);
        while let Some(node) = flow.nodes().get(position).cloned() {
            require!(!backend::is_interrupted(), "it was not run to its end");
            if let Some([taken, other]) = trace.branches(&node) {
                trace.unreached += other.all_nodes().len();
                flow.enter(position, taken.clone());
                trace.values.extend(flow.model.graph.constants.clone());
                continue;
            }
            with_result_decoded(node).into_iter().try_for_each(|node| trace.push(node))?;
            position += 1;
        }
        Ok(trace)
    }

    /// The branch that an If takes, and the other.
    fn branches<'n>(&self, node: &'n Node) -> Option<[&'n Graph; 2]> {
        let condition = self.values.get(node.inputs.first().filter(|_| node.op == Op::If)?)?;
        let [yes, no] = [node.graph("then_branch")?, node.graph("else_branch")?];
        Some(if condition.bits().exactly_one().ok()? != 0 { [yes, no] } else { [no, yes] })
    }

    /// Adds a step for `node`, and runs it. It is an error if no input could make it run.
    fn push(&mut self, mut node: Node) -> Result<()> {
        if node.op.is_random() {
            node.attributes.insert("seed".into(), Attribute::Float(0.0));
        }
        let earlier = node.uses().filter_map(|name| self.containers.get(name)).flatten();
        let nodes = earlier.chain([&node]).unique_by(|it| &it.outputs).cloned().collect_vec();
        let uses = || nodes.iter().flat_map(Node::uses);
        let source = self.source_of(&node, uses());
        let is_constant = |name: &&str| self.source(name) == Source::Constants;
        let decoders =
            uses().filter(|name| !self.is_live(name)).filter_map(|name| self.maker(name));
        let is_decoded = decoders.into_iter().any(|at| self.steps[at].is_quantised);
        let is_quantised = is_decoded || ops::is_quantised(&node);
        let constant = |name: &str| self.values.get(name).filter(|_| is_constant(&name)).cloned();
        let step = Step::new((nodes, self.opset), (source, is_quantised), constant);

        let operands = step.operands().map(|name| self.values.get(name).cloned());
        let operands = operands.collect::<Option<Vec<_>>>().filter(|_| !node.op.makes_container());
        let results = operands.map(|operands| step.run(&operands, self.runtime));
        let is_unsupported =
            matches!(&results, Some(Err(it)) if it.kind() == ErrorKind::Unsupported);
        let may_pass_container = node.subgraphs().next().is_some()
            || matches!(node.op, Op::Identity | Op::OptionalGetElement);
        let is_inner = node.results().all(|name| !self.is_output(name));
        if node.op.makes_container() || is_unsupported && may_pass_container && is_inner {
            let nodes = &step.model.graph.nodes;
            self.containers.extend(node.results().map(|name| (name.into(), nodes.clone())));
            return Ok(());
        }
        match results {
            Some(Ok(results)) => self.values.extend(node.results().map(String::from).zip(results)),
            Some(Err(error)) if is_unsupported || source == Source::Constants => return Err(error),
            Some(Err(error)) => _ = self.failure.get_or_insert(error),
            None => {}
        }
        let position = self.steps.len();
        step.uses().for_each(|name| self.users.entry(name.into()).or_default().push(position));
        self.makers.extend(node.results().map(|name| (name.into(), position)));
        self.sources.extend(node.results().map(|name| (name.into(), source)));
        self.steps.push(step);
        Ok(())
    }

    fn source_of<'n>(&self, node: &Node, uses: impl Iterator<Item = &'n str>) -> Source {
        let source = uses.map(|name| self.source(name)).max().unwrap_or(Source::Constants);
        let is_table = |it: &Tensor| it.shape().len() > 1 && it.dtype().is_float();
        let reads_table =
            || node.inputs.first().and_then(|it| self.values.get(it)).is_some_and(is_table);
        match node.op {
            Op::Shape | Op::Size => source.min(Source::Shapes),
            Op::Bernoulli | Op::Multinomial => source.max(Source::Shapes),
            op if op.is_random() => Source::Shapes,
            // An embedding of positions has weights that a conversion may damage.
            Op::Gather if source == Source::Shapes && reads_table() => Source::Data,
            _ => source,
        }
    }

    pub(super) fn source(&self, name: &str) -> Source {
        self.sources.get(name).copied().unwrap_or(Source::Constants)
    }

    /// Whether a value depends on what the inputs hold.
    pub(super) fn is_live(&self, name: &str) -> bool {
        self.source(name) == Source::Data
    }

    pub(super) fn is_output(&self, name: &str) -> bool {
        self.outputs.iter().any(|output| output == name)
    }

    pub(super) fn maker(&self, name: &str) -> Option<usize> {
        self.makers.get(name).copied()
    }

    pub(super) fn users(&self, name: &str) -> &[usize] {
        self.users.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn node(&self, position: usize) -> &Node {
        self.steps[position].node()
    }

    /// The steps at `roots`, and those that lead to them through values that `is_inner` accepts.
    pub(super) fn ancestors(&self, roots: &[usize], is_inner: impl Fn(&str) -> bool) -> Vec<usize> {
        let (mut found, mut waiting) = (BTreeSet::new(), roots.to_vec());
        while let Some(position) = waiting.pop() {
            if found.insert(position) {
                let inner = self.steps[position].uses().filter(|name| is_inner(name));
                waiting.extend(inner.filter_map(|name| self.maker(name)));
            }
        }
        found.into_iter().collect()
    }

    /// What the steps at `positions` read and do not make.
    pub(super) fn leaves(&self, positions: &[usize]) -> Vec<&str> {
        let is_inner =
            |name| self.maker(name).is_some_and(|at| positions.binary_search(&at).is_ok());
        let uses = positions.iter().flat_map(|&position| self.steps[position].uses());
        uses.filter(|name| !is_inner(name)).unique().collect()
    }

    /// The results of a step, on the operands that `value` gives.
    pub(super) fn run<'v>(
        &self,
        position: usize,
        value: impl Fn(&str) -> Option<&'v Tensor>,
    ) -> Result<Vec<(String, Tensor)>> {
        let step = &self.steps[position];
        let operand = |name| value(name).cloned().ok_or_else(|| invalid!("'{name}' has no value"));
        let operands: Vec<Tensor> = step.operands().map(operand).try_collect()?;
        Ok(step.results().map(String::from).zip(step.run(&operands, self.runtime)?).collect())
    }

    /// The value `name` in a run in which some have `changed`.
    pub(super) fn value<'v>(&'v self, name: &str, changed: &'v Values) -> Option<&'v Tensor> {
        changed.get(name).or_else(|| self.values.get(name))
    }

    /// Notes that `name` is now `tensor`, unless it always was.
    pub(super) fn change(&self, changed: &mut Values, name: String, tensor: Tensor) {
        match self.values.get(&name) == Some(&tensor) {
            true => changed.remove(&name),
            false => changed.insert(name, tensor),
        };
    }

    /// Runs a step again if any of its operands has `changed`, and notes the results that then do.
    pub(super) fn rerun(&self, position: usize, changed: &mut Values) -> Result<()> {
        let step = &self.steps[position];
        let has_run = step.results().all(|name| self.values.contains_key(name));
        if !has_run || step.operands().any(|name| changed.contains_key(name)) {
            for (name, result) in self.run(position, |name| self.value(name, changed))? {
                self.change(changed, name, result);
            }
        }
        Ok(())
    }

    /// The outputs that change when these values have, with their new values.
    pub(super) fn propagate(&self, mut changed: Values) -> Result<Values> {
        let makers = changed.keys().filter_map(|name| self.maker(name)).collect_vec();
        for (position, step) in self.steps.iter().enumerate().filter(|it| !makers.contains(&it.0)) {
            self.rerun(position, &mut changed)?;
            for name in step.operands().filter(|name| self.users(name).last() == Some(&position)) {
                if !self.is_output(name) {
                    changed.remove(name);
                }
            }
        }
        Ok(changed)
    }

    /// The steps at `positions` as a case with these `outputs`, on the operands in `values`.
    pub(super) fn piece(
        &self,
        positions: &[usize],
        outputs: &[&str],
        values: &Values,
    ) -> Option<Case> {
        let nodes = positions.iter().flat_map(|&at| &self.steps[at].model.graph.nodes);
        let nodes = nodes.unique_by(|node| &node.outputs).cloned().collect();
        let outputs = outputs.iter().map(|&name| ValueInfo::untyped(name)).collect();
        let graph = Graph { nodes, outputs, ..Graph::default() };
        let model = Model { graph: Graph::default(), opset: self.opset };
        cut::assemble(&model, graph, std::slice::from_ref(values), &|name| !self.is_live(name))
    }

    /// The `outputs` of the steps at `positions`, when `runtime` is given them together. Weights keep
    /// the nodes that decode them, which a runtime fuses. Random numbers stay as they were drawn.
    pub(super) fn run_on(
        &self,
        runtime: &Runtime,
        (positions, outputs): (&[usize], &[&str]),
        values: &Values,
    ) -> Result<Values> {
        let mut positions =
            self.ancestors(positions, |name| self.source(name) == Source::Constants);
        positions.retain(|&position| !self.node(position).op.is_random());
        let made: FxHashSet<_> =
            positions.iter().flat_map(|&at| self.steps[at].results()).collect();
        let outputs =
            outputs.iter().copied().filter(|name| made.contains(name)).unique().collect_vec();
        let Some(case) = self.piece(&positions, &outputs, values) else {
            return Ok(Values::default());
        };
        Ok(outputs.into_iter().map(String::from).zip(runtime.run(&case)?).collect())
    }
}

/// `node`, and if its result is quantised, a pair of nodes that decode it and encode it again. That
/// changes nothing, but gives floats to match.
fn with_result_decoded(mut node: Node) -> Vec<Node> {
    let (Some(scale), [result]) = (ops::result_scale(&node).map(Vec::from), &node.outputs[..])
    else {
        return vec![node];
    };
    let (result, name) = (result.clone(), node.label().to_owned());
    let [codes, decoded] = ["codes", "decoded"].map(|suffix| format!("{result}#{suffix}"));
    let link = |op, from: &str, to| {
        let inputs = [from.to_owned()].into_iter().chain(scale.clone()).collect();
        Node::new(op, inputs, vec![to])
    };
    let pair = [
        link(Op::DequantizeLinear, &codes, decoded.clone()),
        link(Op::QuantizeLinear, &decoded, result),
    ];
    (node.name, node.outputs) = (name, vec![codes]);
    [node].into_iter().chain(pair).collect()
}
