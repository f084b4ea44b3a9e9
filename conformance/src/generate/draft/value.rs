//! Handles on the values of a draft.

use std::ops::{Add, Div, Mul, RangeInclusive, Sub};

use tensorproof_ir::{DType, Op};

use super::{Draft, Fill, Home, Origin, Role, ensure, volume};

/// The most elements that a generator will build on.
const MAX_ELEMENTS: usize = 300_000;

/// An input, a constant or a node's result.
///
/// An input may start blank. The first op that is applied to it then chooses its shape and data,
/// so one generator serves both for an op alone and for the same op in the middle of a graph.
#[derive(Clone, Copy)]
pub(crate) struct Value<'g> {
    pub(crate) draft: &'g Draft,
    pub(super) id: usize,
}

/// What a generator makes, or `None` if its choices led to nothing valid.
pub(crate) type Generated<'g> = Option<Value<'g>>;

impl<'g> Value<'g> {
    pub(crate) fn dtype(self) -> DType {
        self.draft.slots.borrow()[self.id].dtype
    }

    /// The shape. A blank value takes the one that `choose` gives.
    pub(crate) fn shape_or(self, choose: impl FnOnce() -> Vec<usize>) -> Option<Vec<usize>> {
        if self.is_blank() {
            let shape = choose();
            self.draft.slots.borrow_mut()[self.id].shape = Some(shape);
        }
        self.draft.shape_of(self.id).filter(|shape| volume(shape) <= MAX_ELEMENTS)
    }

    /// The shape, if its rank is among `ranks`.
    pub(crate) fn ranked(self, ranks: RangeInclusive<usize>) -> Option<Vec<usize>> {
        let g = self.draft;
        // Each rank after its weight.
        let usual = [(3, 0), (12, 1), (26, 2), (27, 3), (22, 4), (8, 5), (2, 6)];
        let shape = self.shape_or(|| g.shape(g.weighted(&usual[ranks.clone()])))?;
        ranks.contains(&shape.len()).then_some(shape)
    }

    /// The shape, if its rank is among `ranks` and it is not empty.
    pub(crate) fn occupied(self, ranks: RangeInclusive<usize>) -> Option<Vec<usize>> {
        self.ranked(ranks).filter(|shape| !shape.contains(&0))
    }

    /// The shape, if it is a batch, channels and one to three spatial axes.
    pub(crate) fn image(self) -> Option<Vec<usize>> {
        let g = self.draft;
        let shape = self.shape_or(|| g.image(g.weighted(&[(2, 1), (7, 2), (1, 3)])))?;
        ensure((3..=5).contains(&shape.len()) && !shape[1..].contains(&0))?;
        Some(shape)
    }

    /// The shape of an element-wise op's operand.
    pub(crate) fn elementwise(self) -> Option<Vec<usize>> {
        self.shape_or(|| self.draft.operand_shape())
    }

    /// The shape, of any rank.
    pub(crate) fn shape(self) -> Option<Vec<usize>> {
        self.ranked(0..=6)
    }

    /// States the shape of a result, so that it need not be computed.
    pub(crate) fn known_to_be(self, shape: &[usize]) -> Self {
        self.draft.slots.borrow_mut()[self.id].shape = Some(shape.into());
        self
    }

    /// States that this is a sequence or an optional, where its op does not say so.
    pub(crate) fn container(self) -> Self {
        let slot = &mut self.draft.slots.borrow_mut()[self.id];
        (slot.is_container, slot.exposed) = (true, false);
        self
    }

    /// Leaves the rank of a subgraph's input undeclared.
    pub(crate) fn unshaped(self) -> Self {
        if let Origin::Leaf { home, .. } = &mut self.draft.slots.borrow_mut()[self.id].origin {
            *home = Home::Parameter { has_rank: false };
        }
        self
    }

    /// Whether the shape is still to be chosen.
    pub(crate) fn is_blank(self) -> bool {
        let slot = &self.draft.slots.borrow()[self.id];
        slot.shape.is_none() && slot.step().is_none()
    }

    /// Chooses the data from among weighted `fills`, unless it is settled.
    pub(crate) fn prefer(self, fills: &[(usize, Fill)]) -> Self {
        let fill = self.draft.weighted(fills);
        self.draft.slots.borrow_mut()[self.id].fill.get_or_insert(fill);
        self
    }

    /// The kind of data that this value holds, or was computed from.
    pub(crate) fn fill(self) -> Fill {
        self.draft.slots.borrow()[self.id].fill.unwrap_or(Fill::Dyadic)
    }

    /// A new operand with this value's type and kind of data.
    pub(crate) fn peer(self, shape: &[usize]) -> Self {
        self.companion(Role::Peer, shape, self.fill())
    }

    /// New weights that keep sums of products exact if this value's data allows it.
    pub(crate) fn weights(self, shape: &[usize]) -> Self {
        let exact =
            self.fill().is_exact() || self.dtype().is_integer() && self.fill() != Fill::Smooth;
        self.companion(Role::Weight, shape, if exact { Fill::Dyadic } else { Fill::Smooth })
    }

    /// New weights of this value's type.
    pub(crate) fn filled(self, shape: &[usize], fill: Fill) -> Self {
        self.draft.leaf(Role::Weight, self.dtype(), shape, fill)
    }

    /// A scalar of this value's type.
    pub(crate) fn scalar(self, value: f64) -> Self {
        self.draft.numbers(self.dtype(), &[], &[value])
    }

    /// The constant that an optimiser's pattern expects or, now and then, one that it must not
    /// accept: slightly off, or of a rank that changes the result's.
    pub(crate) fn roughly(self, value: f64) -> Self {
        let g = self.draft;
        let near =
            if value == 0.0 { g.pick(&[1e-9, 1e-6]) } else { value * g.pick(&[1.004, 1.00001]) };
        let value = g.weighted(&[(17, value), (2, near), (1, value + 1.0)]);
        g.numbers(self.dtype(), &vec![1; g.weighted(&[(16, 0), (3, 1), (1, 5)])], &[value])
    }

    /// Makes this an output of the graph, beside the one that the generator returns.
    pub(crate) fn expose(self) {
        self.draft.results.borrow_mut().push(self.id);
    }

    /// Applies an op with no other operand and no attribute.
    pub(crate) fn then(self, op: Op) -> Self {
        self.draft.node(op, [self]).output()
    }

    /// Applies an op of two operands, with no attribute.
    pub(crate) fn and(self, op: Op, other: Self) -> Self {
        self.draft.node(op, [self, other]).output()
    }

    /// As [`and`](Self::and), but sometimes with the operands the other way round.
    pub(crate) fn either_way(self, op: Op, other: Self) -> Self {
        if self.draft.chance(35) { other.and(op, self) } else { self.and(op, other) }
    }

    pub(crate) fn cast(self, to: DType) -> Self {
        self.draft.node(Op::Cast, [self]).with("to", to).giving(to).output()
    }
}

/// Lets patterns be written as formulas. A number stands for [`Value::roughly`] that number.
macro_rules! operators {
    ($($op:ident::$method:ident by $apply:ident),*) => {$(
        impl $op for Value<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.$apply(Op::$op, other)
            }
        }
        impl $op<f64> for Value<'_> {
            type Output = Self;
            fn $method(self, number: f64) -> Self {
                self.$apply(Op::$op, self.roughly(number))
            }
        }
    )*};
}

operators!(Add::add by either_way, Mul::mul by either_way, Sub::sub by and, Div::div by and);
