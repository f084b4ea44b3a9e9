//! Adding a node to a draft.

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorproof_ir::schema::{Parameter, Schema};
use tensorproof_ir::{Attribute, DType, Op};

use super::{Draft, Origin, Role, Slot, Value, ensure};

/// A node whose operands and results are slots of its draft.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) op: Op,
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) outputs: Vec<Option<usize>>,
    pub(super) attributes: BTreeMap<String, Attribute>,
    pub(super) branches: Vec<Subgraph>,
    /// The graph that the node is in. The main one is 0.
    pub(super) scope: usize,
}

/// The nodes of one scope, as an attribute.
#[derive(Clone)]
pub(super) struct Subgraph {
    pub(super) name: &'static str,
    pub(super) scope: usize,
    pub(super) parameters: Vec<usize>,
    pub(super) results: Vec<usize>,
}

/// A node that joins its draft once its outputs are asked for.
#[must_use]
pub(crate) struct Pending<'g> {
    draft: &'g Draft,
    step: Step,
    /// The type of any result that the schema leaves open.
    dtype: Option<DType>,
}

impl Draft {
    /// Starts a node.
    pub(crate) fn node<'g>(
        &'g self,
        op: Op,
        inputs: impl IntoIterator<Item = Value<'g>>,
    ) -> Pending<'g> {
        let inputs = inputs.into_iter().map(|value| Some(value.id)).collect();
        let (outputs, attributes, branches) = Default::default();
        let step = Step { op, inputs, outputs, attributes, branches, scope: self.scope.get() };
        Pending { draft: self, step, dtype: None }
    }

    /// Whether `op` has an attribute or input called `name` at this opset.
    pub(crate) fn has(&self, op: Op, name: &str) -> bool {
        self.schema(op).is_some_and(|schema| {
            schema.attribute(name).is_some() || position(schema, name).is_some()
        })
    }
}

/// A parameter that lists no type takes a sequence or an optional.
fn takes(formal: &Parameter, dtype: DType) -> bool {
    formal.dtypes.is_empty() || formal.dtypes.contains(&dtype)
}

fn position(schema: &Schema, input: &str) -> Option<usize> {
    schema.inputs.iter().position(|parameter| parameter.name == input)
}

impl<'g> Value<'g> {
    /// Starts a second node just like the one that made this value.
    pub(crate) fn again(self) -> Option<Pending<'g>> {
        let draft = self.draft;
        let step = draft.steps.borrow()[draft.slots.borrow()[self.id].step()?].clone();
        Some(Pending { draft, step, dtype: Some(self.dtype()) })
    }
}

impl<'g> Pending<'g> {
    /// Appends an optional operand.
    pub(crate) fn input(mut self, value: impl Into<Option<Value<'g>>>) -> Self {
        self.step.inputs.push(value.into().map(|value| value.id));
        self
    }

    /// Replaces the first operand with `x`, which must have its type and shape.
    pub(crate) fn on(mut self, x: Value<'g>) -> Option<Self> {
        let old = self.operands().next()?.1;
        ensure(old.dtype() == x.dtype() && old.shape()? == x.shape()?)?;
        self.step.inputs[0] = Some(x.id);
        Some(self)
    }

    /// Replaces the first operand with new data like it.
    pub(crate) fn on_new_data(self) -> Option<Self> {
        let (g, old) = (self.draft, self.operands().next()?.1);
        self.on(g.leaf(Role::Data, old.dtype(), &old.shape()?, old.fill()))
    }

    /// Replaces each later operand that holds weights with new ones like them.
    pub(crate) fn on_new_weights(mut self) -> Option<Self> {
        let g = self.draft;
        for id in self.step.inputs.iter_mut().skip(1).flatten() {
            let old = Value { draft: g, id: *id };
            let is_data =
                matches!(g.slots.borrow()[*id].origin, Origin::Leaf { literal: None, .. });
            if is_data {
                *id = g.leaf(Role::Weight, old.dtype(), &old.shape()?, old.fill()).id;
            }
        }
        Some(self)
    }

    /// Swaps the first two operands.
    pub(crate) fn swapped(mut self) -> Self {
        self.step.inputs.swap(0, 1);
        self
    }

    /// Sets an attribute.
    pub(crate) fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.step.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets an attribute if there is a value for it.
    pub(crate) fn given(self, name: &str, value: Option<impl Into<Attribute>>) -> Self {
        match value {
            Some(value) => self.with(name, value),
            None => self,
        }
    }

    /// More often than not, sets an attribute that the opset has.
    pub(crate) fn maybe(self, name: &str, value: impl Into<Attribute>) -> Self {
        let wanted = self.draft.chance(70) && self.draft.has(self.step.op, name);
        self.given(name, wanted.then_some(value))
    }

    /// Half of the time, turns a flag that the opset has from its default.
    pub(crate) fn flag(self, name: &str) -> Self {
        let default = matches!(name, "keepdims" | "largest" | "sorted" | "upper" | "saturate")
            || name.starts_with("detect_");
        let value = self.draft.weighted(&[(3, None), (2, Some(default)), (5, Some(!default))]);
        let value = value.filter(|_| self.draft.has(self.step.op, name));
        self.given(name, value)
    }

    /// Sets an attribute, or often leaves it out if `value` is its `default`.
    pub(crate) fn or_default<T>(self, name: &str, value: T, default: T) -> Self
    where
        T: PartialEq + Into<Attribute>,
    {
        let spelled = self.draft.chance(35) && self.draft.has(self.step.op, name);
        self.given(name, (spelled || value != default).then_some(value))
    }

    /// Sets `axis`, or often leaves it out if that is where `default` points.
    pub(crate) fn axis(self, axis: usize, rank: usize, default: i64) -> Self {
        let is_default = [axis as i64, axis as i64 - rank as i64].contains(&default);
        let spelled = self.draft.spell_axis(axis, rank);
        let omitted = self.draft.chance(55) && is_default;
        self.given("axis", (!omitted).then_some(spelled))
    }

    /// Gives a list of integers as an attribute or as an operand, whichever the opset takes.
    pub(crate) fn list(self, name: &str, values: impl Into<Option<Vec<i64>>>) -> Self {
        self.typed_list(name, DType::I64, values.into())
    }

    /// As [`list`](Self::list), where an operand would be of `dtype`.
    pub(crate) fn typed_list(mut self, name: &str, dtype: DType, values: Option<Vec<i64>>) -> Self {
        let schema = self.draft.schema(self.step.op);
        match (schema.and_then(|schema| position(schema, name)), values) {
            (Some(position), Some(values)) => {
                self.step.inputs.resize(self.step.inputs.len().max(position + 1), None);
                let list = self.draft.list_operand(dtype, &values);
                self.step.inputs[position] = Some(list.id);
                self
            }
            (_, values) => self.given(name, values),
        }
    }

    /// Sets a [subgraph](Self::subgraph) that takes nothing, and gives the node's one result.
    pub(crate) fn branch(
        self,
        name: &'static str,
        build: impl FnOnce() -> Option<Value<'g>>,
    ) -> Option<Self> {
        self.subgraph(name, &[], || Some(vec![build()?]))
    }

    /// Sets a subgraph: the nodes that `build` adds, which may use any earlier value.
    pub(crate) fn subgraph(
        mut self,
        name: &'static str,
        parameters: &[Value<'g>],
        build: impl FnOnce() -> Option<Vec<Value<'g>>>,
    ) -> Option<Self> {
        let g = self.draft;
        g.scopes.update(|scopes| scopes + 1);
        let (scope, outer) = (g.scopes.get(), g.scope.replace(g.scopes.get()));
        let results = build();
        g.scope.set(outer);
        let (results, ids) = (results?, |values: &[Value]| values.iter().map(|it| it.id).collect());
        self.step.branches.push(Subgraph {
            name,
            scope,
            parameters: ids(parameters),
            results: ids(&results),
        });
        Some(self.giving(results[0].dtype()))
    }

    /// States the type of results that no operand settles.
    pub(crate) fn giving(self, dtype: DType) -> Self {
        Pending { dtype: Some(dtype), ..self }
    }

    /// The attributes so far.
    pub(crate) fn attributes(&self) -> &BTreeMap<String, Attribute> {
        &self.step.attributes
    }

    /// Adds the node with one result.
    pub(crate) fn output(self) -> Value<'g> {
        self.outputs(1)[0]
    }

    /// Adds the node with `count` results. Most of them become outputs of the graph.
    pub(crate) fn outputs(self, count: usize) -> Vec<Value<'g>> {
        self.some_outputs(&vec![true; count])
    }

    /// Adds the node with a result of each of `dtypes`, where the schema cannot say which.
    pub(crate) fn typed_outputs(self, dtypes: &[DType]) -> Vec<Value<'g>> {
        let (g, results) = (self.draft, self.outputs(dtypes.len()));
        for (result, &dtype) in results.iter().zip(dtypes) {
            g.slots.borrow_mut()[result.id].dtype = dtype;
        }
        results
    }

    /// Adds the node with `count` results, for later nodes to use.
    pub(crate) fn hidden_outputs(self, count: usize) -> Vec<Value<'g>> {
        let (g, results) = (self.draft, self.outputs(count));
        results.iter().for_each(|result| g.slots.borrow_mut()[result.id].exposed = g.chance(5));
        results
    }

    /// Adds the node with the optional results that are `wanted`.
    pub(crate) fn some_outputs(self, wanted: &[bool]) -> Vec<Value<'g>> {
        let fits = self.fits_schema();
        let (g, origin) = (self.draft, Origin::Step(self.draft.steps.borrow().len()));
        let fill = self.operands().next().map(|(_, operand)| operand.fill());
        let result = |(at, &is_wanted): (usize, &bool)| {
            let dtype = self.result_dtype(at);
            let formal = g.schema(self.step.op).and_then(|schema| schema.output(at));
            let is_listed = formal.is_some_and(|formal| takes(formal, dtype));
            g.fits.update(|so_far| so_far && is_listed);
            let exposed = wanted.len() > 1 && g.chance(90) && self.step.scope == 0;
            let is_container = self.step.op.makes_container();
            let slot =
                Slot { dtype, shape: None, fill, origin: origin.clone(), exposed, is_container };
            is_wanted.then(|| g.add(slot).id)
        };
        let outputs: Vec<_> = wanted.iter().enumerate().map(result).collect();
        let results = outputs.iter().flatten().map(|&id| Value { draft: g, id }).collect();
        let mut step = Step { outputs, ..self.step };
        for slots in [&mut step.inputs, &mut step.outputs] {
            while slots.pop_if(|slot| slot.is_none()).is_some() {}
        }
        g.steps.borrow_mut().push(step);
        g.fits.update(|so_far| so_far && fits);
        results
    }

    /// The operands that are given, each with its parameter if the op has one for it.
    fn operands(&self) -> impl Iterator<Item = (Option<&'static Parameter>, Value<'g>)> {
        let (draft, schema) = (self.draft, self.draft.schema(self.step.op));
        self.step.inputs.iter().enumerate().filter_map(move |(at, id)| {
            Some((schema.and_then(|schema| schema.input(at)), Value { draft, id: (*id)? }))
        })
    }

    /// Whether the opset allows the attributes and operands. A blank operand gets its shape here.
    fn fits_schema(&self) -> bool {
        let mut fits = self.draft.schema(self.step.op).is_some_and(|schema| {
            self.step.attributes.keys().all(|name| schema.attribute(name).is_some())
        });
        for (formal, operand) in self.operands() {
            fits &= formal.is_some_and(|formal| takes(formal, operand.dtype()));
            fits &= !operand.is_blank() || operand.shape().is_some();
        }
        fits
    }

    /// The type of result number `at`: that of an operand which the schema ties it to, or the only
    /// one that the schema lists, or the one that was [stated](Self::giving).
    fn result_dtype(&self, at: usize) -> DType {
        let formal = self.draft.schema(self.step.op).and_then(|schema| schema.output(at));
        let variable = |formal: Option<&Parameter>| formal.map(|formal| formal.type_variable);
        let tied = self.operands().find(|(other, _)| variable(*other) == variable(formal));
        let only = formal.and_then(|formal| formal.dtypes.iter().copied().exactly_one().ok());
        tied.map(|(_, operand)| operand.dtype()).or(only).or(self.dtype).unwrap_or(DType::F32)
    }
}
