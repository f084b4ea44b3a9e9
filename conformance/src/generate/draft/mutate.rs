//! Changes that any graph can undergo, and that a rewrite must notice.
//!
//! A pass is written for the usual form of its pattern, in which each weight is a constant of its
//! own and each inner value has one user. Its faults lie where a graph is otherwise.

use std::collections::BTreeSet;

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::{Draft, Fill, Home, Origin, Role, Value, ensure, signed, volume};

impl Draft {
    /// Decides whether the operands of the next sample may be shared, computed or fed.
    pub(crate) fn perhaps_mutate(&self) {
        self.mutates.set(self.chance(35));
    }

    /// The same for a sample of one op. Most cases have no other, in case a runtime lacks it.
    pub(crate) fn rarely_mutate(&self) -> bool {
        self.mutates.set(self.turn % 5 == 4);
        self.mutates.get()
    }

    /// A parameter that lists `values`. In a mutated graph nodes may work it out, as exporters write
    /// them to, and runtimes have other code for a shape that they have traced. Or it may be fed,
    /// which leaves a rewrite with nothing to compare.
    pub(super) fn list_operand(&self, dtype: DType, values: &[i64]) -> Value<'_> {
        let list = |values: &[i64]| self.integers(dtype, &[values.len()], values);
        let computed = || match self.below(12) {
            0..4 => self.sizes_of_new_data(dtype, values),
            4..7 if values.len() > 1 => {
                let (front, back) = values.split_at(self.size(1..=values.len() - 1));
                let part = |part| {
                    let sizes = self.chance(60).then(|| self.sizes_of_new_data(dtype, part));
                    sizes.flatten().unwrap_or_else(|| list(part))
                };
                Some(self.node(Op::Concat, [front, back].map(part)).with("axis", 0).output())
            }
            7 => Some(list(values).then(Op::Identity)),
            8..11 => Some(self.fed_list(dtype, values)),
            _ => None,
        };
        let computed = self.mutates.get().then(|| self.attempt(computed)).flatten();
        computed.unwrap_or_else(|| list(values))
    }

    /// `values`, read from the shape of a new operand.
    fn sizes_of_new_data(&self, dtype: DType, values: &[i64]) -> Option<Value<'_>> {
        let sizes: Vec<usize> =
            values.iter().map(|&it| it.try_into().ok()).collect::<Option<_>>()?;
        let is_small = sizes.iter().all(|size| (1..=64).contains(size)) && sizes.len() <= 5;
        ensure(dtype == DType::I64 && is_small && !sizes.is_empty() && volume(&sizes) <= 600)?;
        let shape_of = |shape: &[usize]| {
            self.leaf(Role::Data, DType::F32, shape, Fill::Dyadic).then(Op::Shape)
        };
        if self.chance(60) {
            return Some(shape_of(&sizes));
        }
        let places = signed(&(1..=sizes.len()).collect_vec());
        let places = self.integers(DType::I64, &[sizes.len()], &places);
        Some(shape_of(&[&[1], &sizes[..]].concat()).and(Op::Gather, places))
    }

    /// The axes that the latest node named, now and then, if a tensor of `rank` has them. Rewrites
    /// often ask that two nodes agree on theirs.
    pub(crate) fn echoed_axes(&self, rank: usize) -> Option<Vec<usize>> {
        let axes = self.chance(40).then(|| self.latest_axes.borrow().clone())?;
        (!axes.is_empty() && axes.iter().all(|&axis| axis < rank)).then_some(axes)
    }

    /// An earlier operand that is just like the one described.
    fn twin(&self, dtype: DType, shape: &[usize], fill: Fill) -> Option<Value<'_>> {
        let slots = self.slots.borrow();
        let id = slots.iter().rposition(|slot| {
            let is_data = matches!(slot.origin, Origin::Leaf { literal: None, home, .. }
                if !matches!(home, Home::Parameter { .. }));
            is_data
                && (slot.dtype, slot.shape.as_deref(), slot.fill)
                    == (dtype, Some(shape), Some(fill))
        })?;
        Some(Value { draft: self, id })
    }
}

impl<'g> Value<'g> {
    /// An operand to go with this value. In a mutated graph it may be one that another node has too,
    /// or the result of a node.
    pub(super) fn companion(self, role: Role, shape: &[usize], fill: Fill) -> Self {
        let (g, dtype) = (self.draft, self.dtype());
        let new = |shape: &[usize]| g.leaf(role, dtype, shape, fill);
        let mutant = || match (g.below(20), role) {
            (0..4, Role::Peer) => {
                let is_like = |it: &Value| {
                    it.dtype() == dtype && g.known_shape(it.id).as_deref() == Some(shape)
                };
                g.shuffled(self.inner_values().into_iter().filter(is_like)).pop()
            }
            (0..8, _) => g.twin(dtype, shape, fill),
            (8, _) => Some(new(shape).then(g.pick(&[Op::Neg, Op::Identity]))),
            (9, _) if !shape.contains(&0) => {
                let flat = g.node(Op::Reshape, [new(&[volume(shape)])]);
                Some(flat.list("shape", signed(shape)).output())
            }
            _ => None,
        };
        g.mutates.get().then(|| g.attempt(mutant)).flatten().unwrap_or_else(|| new(shape))
    }

    /// The tensors that nodes of the main graph compute on the way to this one.
    fn inner_values(self) -> Vec<Self> {
        let (g, mut needed) = (self.draft, BTreeSet::new());
        g.gather(self.id, &mut needed);
        let is_inner = |&id: &usize| {
            let slot = &g.slots.borrow()[id];
            let scope = slot.step().map(|step| g.steps.borrow()[step].scope);
            id != self.id && scope == Some(0) && !slot.is_container
        };
        needed.into_iter().filter(is_inner).map(|id| Value { draft: g, id }).collect_vec()
    }

    /// Gives a second user to one of the results that this one is made from, which a fusion or a
    /// reused buffer must then leave intact.
    pub(crate) fn tap(self) {
        let (g, inner) = (self.draft, self.inner_values());
        if inner.is_empty() {
            return;
        }
        let tapped = g.pick(&inner);
        let user = || match g.below(20) {
            0..9 => Some(tapped.then(Op::Neg)),
            // A count of users is apt to miss one in a subgraph.
            9 if g.opset >= 13 => {
                let shape = tapped.shape()?;
                let node = g.node(Op::If, [g.leaf(Role::Data, DType::Bool, &[], Fill::Dyadic)]);
                let node = node.branch("then_branch", || Some(tapped.then(Op::Identity)))?;
                Some(
                    node.branch("else_branch", || Some(tapped.then(Op::Neg)))?
                        .output()
                        .known_to_be(&shape),
                )
            }
            _ => None,
        };
        g.attempt(user).unwrap_or(tapped).expose();
    }
}
