//! Sequences and optionals. A case takes and gives tensors, so each is made and read within it.

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::control::update;
use super::data::{DISTINCT, SUMMABLE};
use crate::generate::draft::{Generated, Value, ensure, signed};

/// A sequence whose tensors differ at most along `axis`.
struct List<'g> {
    value: Value<'g>,
    length: usize,
    rank: usize,
    axis: usize,
    is_even: bool,
}

impl<'g> List<'g> {
    fn start(op: Op, x: Value<'g>, shape: &[usize]) -> Option<List<'g>> {
        let (g, axis) = (x.draft, x.draft.below(shape.len()));
        let list =
            |value, length, is_even| List { value, length, rank: shape.len(), axis, is_even };
        if op == Op::SequenceEmpty {
            let node = g.node(op, []).or_default("dtype", x.dtype(), DType::F32).giving(x.dtype());
            return Some(list(g.node(Op::SequenceInsert, [node.output(), x]).output(), 1, true));
        }
        if op != Op::SplitToSequence {
            let others = (0..g.size(0..=3)).map(|_| x.peer(shape)).collect_vec();
            let node = g.node(Op::SequenceConstruct, [&[x], &others[..]].concat());
            return Some(list(node.giving(x.dtype()).output(), 1 + others.len(), true));
        }
        let size = shape[axis];
        ensure((1..=70).contains(&size))?;
        let (node, dtype) =
            (g.node(op, [x]).axis(axis, shape.len(), 0).giving(x.dtype()), g.index_dtype(op, 1));
        let (part, keeps_axis) = (g.size(1..=size), g.chance(50));
        Some(match g.below(3) {
            0 => {
                let parts =
                    list(node.or_default("keepdims", keeps_axis, true).output(), size, true);
                if keeps_axis { parts } else { List { rank: shape.len() - 1, axis: 0, ..parts } }
            }
            1 => list(
                node.input(g.integers(dtype, &[], &[part as i64])).output(),
                size.div_ceil(part),
                false,
            ),
            _ => list(
                node.typed_list("split", dtype, Some(signed(&[size - part, part]))).output(),
                2,
                false,
            ),
        })
    }

    /// A position among `count`, counted from either end.
    fn position(&self, op: Op, count: usize) -> Value<'g> {
        let g = self.value.draft;
        let position = g.per_run().int(-(self.length as i64)..=count as i64 - 1);
        g.integers(
            g.index_dtype(op, if op == Op::SequenceInsert { 2 } else { 1 }),
            &[],
            &[position],
        )
    }

    fn element(&self) -> Value<'g> {
        let position = self.position(Op::SequenceAt, self.length);
        self.value
            .draft
            .node(Op::SequenceAt, [self.value, position])
            .giving(self.value.dtype())
            .output()
    }

    fn change(self, op: Op, x: Value<'g>) -> Option<List<'g>> {
        let (g, node) = (x.draft, x.draft.node(op, [self.value]).giving(x.dtype()));
        let (node, length) = match op {
            Op::SequenceInsert => {
                let node = node.input(self.element().perhaps(70, &[Op::Neg, Op::Not]));
                (
                    node.input(g.sometimes(70, || self.position(op, self.length + 1))),
                    self.length + 1,
                )
            }
            Op::SequenceErase if self.length > 1 => {
                (node.input(g.sometimes(70, || self.position(op, self.length))), self.length - 1)
            }
            Op::SequenceErase => return None,
            Op::SequenceMap => {
                let other = if g.chance(50) { self.value } else { x.peer(&[]) };
                let parameters =
                    [(); 2].map(|()| g.parameter(x.dtype(), &vec![1; self.rank]).unshaped());
                let body = || Some(vec![update(parameters[0], parameters[1])]);
                (node.input(other).subgraph("body", &parameters, body)?, self.length)
            }
            _ => return Some(self),
        };
        Some(List { value: node.output(), length, ..self })
    }

    fn read(self, op: Op) -> Value<'g> {
        let (g, dtype) = (self.value.draft, self.value.dtype());
        let usual = g.pick(&[Op::ConcatFromSequence, Op::ConcatFromSequence, Op::SequenceAt]);
        match if op.makes_container() { usual } else { op } {
            Op::SequenceLength => self.value.then(op),
            Op::SequenceAt => self.element(),
            _ => {
                let is_new = self.rank == 0 || self.is_even && g.chance(50);
                let rank = self.rank + usize::from(is_new);
                let axis = g.spell_axis(if is_new { g.below(rank) } else { self.axis }, rank);
                let node = g.node(Op::ConcatFromSequence, [self.value]).with("axis", axis);
                node.or_default("new_axis", is_new, false).giving(dtype).output()
            }
        }
    }
}

pub(super) fn sequence(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(if op == Op::SequenceMap { SUMMABLE } else { DISTINCT }).ranked(1..=4)?;
    let makers = [Op::SequenceConstruct, Op::SplitToSequence, Op::SequenceEmpty];
    let list = List::start(if makers.contains(&op) { op } else { g.pick(&makers) }, x, &shape)?;
    let list = if g.chance(25) { list.change(Op::SequenceInsert, x)? } else { list };
    Some(list.change(op, x)?.read(op))
}

pub(super) fn optional(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(DISTINCT).ranked(1..=4)?;
    let list = g.sometimes(30, || List::start(Op::SequenceConstruct, x, &shape)).flatten();
    let mut held = list.as_ref().map_or(x, |list| list.value);
    // From opset 18 the readers take what is no optional, and one of them nothing at all.
    if op == Op::Optional || g.opset < 18 || g.chance(60) {
        held = g.node(Op::Optional, [held]).giving(x.dtype()).output();
    }
    if op == Op::OptionalHasElement {
        return Some(g.node(op, (g.opset < 18 || g.chance(70)).then_some(held)).output());
    }
    let element = g.node(Op::OptionalGetElement, [held]).giving(x.dtype()).output();
    Some(list.map_or(element, |list| List { value: element.container(), ..list }.element()))
}
