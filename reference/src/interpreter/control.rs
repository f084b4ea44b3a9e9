//! If, Loop, Scan and SequenceMap, which run their subgraphs among the values around them.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{
    DType, Datum, Graph, Node, Op, Tensor, ValueInfo, invalid, require, unsupported,
};

use super::Interpreter;
use crate::Result;
use crate::call::Call;
use crate::ops::containers::{stack, tensor, unstack};
use crate::refusal::undecided;
use crate::shape;
use crate::value::Value;

type Data = Vec<Datum<Value>>;

impl Interpreter {
    pub(super) fn control(&mut self, node: &Node, inputs: &[Option<Datum<Value>>]) -> Result<Data> {
        let given = |first: usize| -> Result<Data> {
            let named = inputs.iter().skip(first).cloned().collect::<Option<_>>();
            named.ok_or_else(|| invalid!("an input has no name"))
        };
        let steering = |index: usize, dtype| {
            inputs.get(index).and_then(Option::as_ref).map(|it| one(it, dtype)).transpose()
        };
        let graph = |name| node.graph(name).ok_or_else(|| invalid!("'{name}' is missing"));
        match node.op {
            Op::If => {
                let holds = steering(0, DType::Bool)? == Some(1);
                self.run_subgraph(graph(if holds { "then_branch" } else { "else_branch" })?, vec![])
            }
            Op::Loop => {
                let controls = [steering(0, DType::I64)?, steering(1, DType::Bool)?];
                self.repeat(node, graph("body")?, controls, given(2)?)
            }
            Op::Scan if self.opset < 9 => {
                let lengths = inputs.first().and_then(Option::as_ref).map(tensor).transpose()?;
                self.scan_batches(node, graph("body")?, lengths, &given(1)?)
            }
            Op::Scan => self.scan(node, graph("body")?, &given(0)?, None),
            _ => self.map_sequences(graph("body")?, &given(0)?),
        }
    }

    fn run_subgraph(&mut self, graph: &Graph, inputs: Data) -> Result<Data> {
        let (takes, given) = (graph.inputs.len(), inputs.len());
        require!(takes == given, "its subgraph must take {given} inputs, not {takes}");
        // Even an empty body costs something, so that every loop comes to an end.
        self.budget.spend(&[1 + graph.nodes.len()], 1 << 11)?;
        let capture = |name: &str| self.datum(name).map(|datum| (name.to_owned(), datum.clone()));
        let mut values: FxHashMap<_, _> =
            graph.captures().into_iter().map(capture).try_collect()?;
        values.extend(graph.inputs.iter().map(|input| input.name.clone()).zip(inputs));
        let (observed, budget) = (FxHashMap::default(), self.budget.clone());
        let origins = self.origins.clone();
        let mut inner = Interpreter { values, observed, origins, budget, ..*self };
        let outputs = inner.run_graph(graph);
        match graph.inputs.is_empty() {
            true => self.budget = inner.budget,
            // What one iteration was granted would pay for the next, without end.
            false => self.budget.take_spending(&inner.budget),
        }
        Ok(outputs?)
    }

    fn repeat(
        &mut self,
        node: &Node,
        body: &Graph,
        [limit, condition]: [Option<i64>; 2],
        mut states: Data,
    ) -> Result<Data> {
        let count = states.len();
        require!(body.outputs.len() > count, "the body must give a condition and {count} states");
        let arguments = |number: i64, states: &Data| -> Result<Data> {
            let control = |(tensor, formal): (Tensor, &ValueInfo)| {
                let is_vector = formal.shape.as_ref().is_some_and(|shape| shape.len() == 1);
                Value::from(tensor).reshape(if is_vector { &[1] } else { &[] }).map(Datum::Tensor)
            };
            let controls = [Tensor::scalar(number), Tensor::scalar(true)];
            let controls = controls.into_iter().zip(&body.inputs).map(control);
            controls.chain(states.iter().cloned().map(Ok)).collect()
        };
        let (mut yields, mut proceeds) = (Vec::new(), condition != Some(0));
        while proceeds && limit.is_none_or(|limit| (yields.len() as i64) < limit) {
            let mut results = self.run_subgraph(body, arguments(yields.len() as i64, &states)?)?;
            yields.push(results.split_off(1 + count));
            states = results.split_off(1);
            // Without a first condition the text has the body's ignored.
            proceeds = condition.is_none() || one(&results[0], DType::Bool)? != 0;
        }
        let is_declared = body.outputs[1 + count..].iter().all(|it| it.fixed_type().is_some());
        if yields.is_empty() && !is_declared && !self.rules.concrete {
            return Err(undecided("the shape of what no iteration yields".into()));
        }
        let stacks = match yields.is_empty() {
            true => self.no_yields(node, body, 1 + count, arguments(0, &states)?)?,
            false => self.stacks(node, &yields)?,
        };
        Ok(states.into_iter().chain(stacks.into_iter().map(Datum::Tensor)).collect())
    }

    /// Each of the things that every iteration yields, stacked along a new first axis.
    fn stacks(&self, node: &Node, yields: &[Data]) -> Result<Vec<Value>> {
        let stacked = |index: usize| {
            let entries: Vec<&Value> =
                yields.iter().map(|all| tensor(&all[index])).try_collect()?;
            stack(&self.bare_call(node), &entries, 0)
        };
        (0..yields.first().map_or(0, Vec::len)).map(stacked).collect()
    }

    /// Empty stacks of the body's outputs from number `first` on. Their types are declared, or
    /// else are what it gives for `arguments`.
    fn no_yields(
        &mut self,
        node: &Node,
        body: &Graph,
        first: usize,
        arguments: Data,
    ) -> Result<Vec<Value>> {
        let declared = body.outputs[first..].iter().map(|output| output.fixed_type()?.ok());
        let types: Vec<_> = match declared.collect() {
            Some(types) => types,
            None => {
                let results = self.run_subgraph(body, arguments)?;
                results[first..]
                    .iter()
                    .map(|it| tensor(it).map(|it| it.ty().clone()))
                    .try_collect()?
            }
        };
        let call = self.bare_call(node);
        let empty =
            |dtype, shape: &[usize]| call.fill(&Value::zero(dtype)?, &[&[0], shape].concat());
        types.iter().map(|ty| empty(ty.dtype(), ty.shape())).collect()
    }

    /// Scans the first `length` entries, or all of them.
    fn scan(
        &mut self,
        node: &Node,
        body: &Graph,
        inputs: &[Datum<Value>],
        length: Option<i64>,
    ) -> Result<Data> {
        let call = self.bare_call(node);
        let scanned = call.positive("num_scan_inputs")?;
        require!(scanned <= inputs.len(), "it cannot scan {scanned} of {} inputs", inputs.len());
        let (initial, sources) = inputs.split_at(inputs.len() - scanned);
        let (count, mut states) = (initial.len(), initial.to_vec());
        require!(body.outputs.len() >= count, "the body must give {count} states");
        let order = if self.opset < 9 { "directions" } else { "scan_input_directions" };
        let reading = ways(&call, ["scan_input_axes", order], scanned)?;
        let writing = ways(
            &call,
            ["scan_output_axes", "scan_output_directions"],
            body.outputs.len() - count,
        )?;

        let (mut sequences, mut blanks) = (Vec::new(), Vec::new());
        for (source, &(axis, _)) in sources.iter().zip(&reading) {
            let (x, axis) = (tensor(source)?, shape::axis(axis, tensor(source)?.rank())?);
            sequences.push(unstack(&call, x, axis)?);
            let entry = shape::reduced_shape(x.shape(), &[axis], false);
            blanks.push(Datum::Tensor(call.fill(&Value::zero(x.dtype())?, &entry)?));
        }
        require!(sequences.iter().map(Vec::len).all_equal(), "the scanned inputs differ in length");
        let full = sequences[0].len();
        let length = length.map_or(Ok(full), |length| shape::size("a length", length))?;
        require!(length <= full, "it cannot scan {length} of {full} entries");

        let mut yields = Vec::new();
        for t in 0..length {
            let entries = sequences.iter().zip(&reading).map(|(sequence, &(_, reverses))| {
                Datum::Tensor(sequence[if reverses { length - 1 - t } else { t }].clone())
            });
            states = self.run_subgraph(body, states.into_iter().chain(entries).collect())?;
            yields.push(states.split_off(count));
        }
        let stacks = match length {
            0 => self.no_yields(node, body, count, [initial, &blanks].concat())?,
            _ => self.stacks(node, &yields)?,
        };
        let call = self.bare_call(node);
        for (y, (axis, reverses)) in stacks.iter().zip(writing) {
            let mut entries = unstack(&call, y, 0)?;
            // What lies beyond a sequence's length is undefined.
            if length < full {
                let blank = call.fill(&Value::zero(y.dtype())?, &y.shape()[1..])?;
                entries.resize(full, call.open_if(true, blank)?);
            }
            if reverses {
                entries.reverse();
            }
            let axis = shape::axis(axis, y.rank())?;
            states.push(Datum::Tensor(match full {
                0 => y.reshape(&[&y.shape()[1..=axis], &[0], &y.shape()[axis + 1..]].concat())?,
                _ => stack(&call, &entries.iter().collect_vec(), axis)?,
            }));
        }
        Ok(states)
    }

    /// The first version of Scan, which scans each entry of a batch by itself.
    fn scan_batches(
        &mut self,
        node: &Node,
        body: &Graph,
        lengths: Option<&Value>,
        inputs: &[Datum<Value>],
    ) -> Result<Data> {
        let entries = |x: &Datum<Value>| {
            unstack(&self.bare_call(node), tensor(x)?, shape::axis(0, tensor(x)?.rank())?)
        };
        let batches: Vec<Vec<Value>> = inputs.iter().map(entries).try_collect()?;
        let lengths = lengths.map(Value::integers).transpose()?;
        let sizes = batches.iter().map(Vec::len).chain(lengths.iter().map(Vec::len));
        let size =
            sizes.dedup().exactly_one().map_err(|_| invalid!("the batches differ in size"))?;
        if size == 0 {
            return Err(unsupported!("an empty batch"));
        }
        let scan = |entry: usize| {
            let inputs = batches.iter().map(|all| Datum::Tensor(all[entry].clone())).collect_vec();
            self.scan(node, body, &inputs, lengths.as_ref().map(|lengths| lengths[entry]))
        };
        let results: Vec<Data> = (0..size).map(scan).try_collect()?;
        Ok(self.stacks(node, &results)?.into_iter().map(Datum::Tensor).collect())
    }

    fn map_sequences(&mut self, body: &Graph, inputs: &[Datum<Value>]) -> Result<Data> {
        let Some(Datum::Sequence(first)) = inputs.first() else {
            return Err(invalid!("the first input must be a sequence"));
        };
        let fits =
            |it: &Datum<Value>| matches!(it, Datum::Tensor(_)) || it.tensors().len() == first.len();
        require!(inputs.iter().all(fits), "the sequences differ in length");
        let mut outputs = vec![Vec::new(); body.outputs.len()];
        for index in 0..first.len() {
            let sample = |input: &Datum<Value>| match input {
                Datum::Sequence(tensors) => Datum::Tensor(tensors[index].clone()),
                whole => whole.clone(),
            };
            let results = self.run_subgraph(body, inputs.iter().map(sample).collect())?;
            for (output, result) in outputs.iter_mut().zip(&results) {
                output.push(tensor(result)?.clone());
            }
        }
        Ok(outputs.into_iter().map(Datum::Sequence).collect())
    }
}

/// The only element of a count or a condition.
fn one(datum: &Datum<Value>, dtype: DType) -> Result<i64> {
    let value = tensor(datum)?;
    require!(
        (value.dtype(), value.count()) == (dtype, 1),
        "it needs one {dtype}, not {}",
        value.ty()
    );
    Ok(value.integers()?[0])
}

/// The axis of each of `count` tensors, and whether it is gone through backwards.
fn ways(call: &Call, [axes, directions]: [&str; 2], count: usize) -> Result<Vec<(i64, bool)>> {
    let axes = call.node.ints(axes).map_or_else(|| vec![0; count], Vec::from);
    let flags = call.per_axis(directions, count, 0)?;
    let fits = axes.len() == count && flags.iter().all(|&flag| flag <= 1);
    require!(fits, "axes {axes:?} and directions {flags:?} do not describe {count} tensors");
    Ok(axes.into_iter().zip(flags).map(|(axis, flag)| (axis, flag == 1)).collect())
}
