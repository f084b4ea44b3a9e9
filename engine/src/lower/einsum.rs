//! Einsum, as a chain of matrix products.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Error, require};

use super::call::Call;
use crate::build::{Builder, Built};
use crate::program::{Dims, Move, Shape, Size, Value, View};

/// Choosing the order of the products takes time that grows with the square of this.
const MOST_OPERANDS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// The axis under an ellipsis that is this far from its end.
    Dots(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a distinct label for each axis.
#[derive(Clone)]
struct Operand {
    value: Value,
    labels: Vec<Label>,
}

pub(super) fn einsum(b: &mut Builder, call: &Call) -> Built {
    let (equation, values) = (call.string("equation").unwrap_or("").replace(' ', ""), call.all());
    Error::check_limit("the number of Einsum's operands", values.len() as u128, MOST_OPERANDS)?;
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let terms = left.split(',').collect_vec();
    require!(terms.len() == values.len(), "'{equation}' does not have {} terms", values.len());

    let (mut inputs, mut sizes) = (Vec::new(), FxHashMap::<Label, Size>::default());
    for (term, &value) in terms.iter().zip(&values) {
        let shape = b.shape(value);
        let letters = term.chars().filter(|&symbol| symbol != '.').count();
        let labels = parse(term, shape.len().saturating_sub(letters))?;
        require!(labels.len() == shape.len(), "term '{term}' does not fit shape {shape:?}");
        for (&label, &size) in labels.iter().zip(shape) {
            let joint = sizes.entry(label).or_insert(size);
            let fits = size == *joint || size == 1 || *joint == 1;
            require!(fits, "term '{term}' has size {size} where another has {joint}");
            *joint = if size == 1 { *joint } else { size };
        }
        inputs.push(labels);
    }
    let is_dots = |label: &&Label| matches!(label, Label::Dots(_));
    let output = match right {
        Some(term) => parse(term, sizes.keys().filter(is_dots).count())?,
        None => {
            let uses = inputs.iter().flatten().counts();
            sizes
                .keys()
                .filter(|label| is_dots(label) || uses[label] == 1)
                .copied()
                .sorted()
                .collect()
        }
    };
    require!(
        output.iter().all_unique() && output.iter().all(|label| sizes.contains_key(label)),
        "each label of the result of '{equation}' must appear once, and in an operand"
    );

    let operand = |(&value, labels): (&Value, &Vec<Label>)| diagonal(b, value, labels, &sizes);
    let mut operands = values.iter().zip(&inputs).map(operand).collect::<Built<Vec<_>>>()?;
    let mut result = operands.remove(0);
    while let Some(next) = operands.iter().position_max_by_key(|other| result.closeness(other)) {
        let other = operands.remove(next);
        let later = operands.iter().flat_map(|operand| &operand.labels);
        result = contract(b, result, other, &later.chain(&output).copied().unique().collect_vec())?;
    }
    let result = result.keep(b, |label| output.contains(label))?.arrange(b, &output)?;
    call.finish(b, result)
}

/// The labels of a term whose ellipsis, if it has one, stands for `dots` axes.
fn parse(term: &str, dots: usize) -> Built<Vec<Label>> {
    let (before, dots, after) = term.split_once("...").map_or((term, 0, ""), |(l, r)| (l, dots, r));
    let is_letters = before.chars().chain(after.chars()).all(|symbol| symbol.is_ascii_alphabetic());
    require!(is_letters, "term '{term}' must be letters with at most one '...'");
    let dots = (0..dots).rev().map(|distance| Label::Dots(std::cmp::Reverse(distance)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(dots)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

/// `value` with one axis for each distinct label, broadcast to that label's size.
fn diagonal(
    b: &mut Builder,
    value: Value,
    labels: &[Label],
    sizes: &FxHashMap<Label, Size>,
) -> Built<Operand> {
    let (from, distinct) = (b.dims(value), labels.iter().copied().unique().collect_vec());
    let mut view = View::new(labels.len(), []);
    for (axis, label) in distinct.iter().enumerate() {
        let sources = labels.iter().positions(|other| other == label).collect_vec();
        let is_square = sources.iter().map(|&source| from[source]).all_equal();
        require!(is_square, "a repeated label names axes of different sizes in {from:?}");
        let full = sources.into_iter().filter(|&source| from[source] == sizes[label]);
        view.moves.extend(full.map(|source| Move::along(axis, source)));
    }
    let shape: Shape = distinct.iter().map(|label| sizes[label]).collect();
    Ok(Operand { value: b.view(value, view, &shape)?, labels: distinct })
}

impl Operand {
    fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }

    /// Taking the closest operand next keeps outer products out of the way.
    fn closeness(&self, other: &Operand) -> (usize, std::cmp::Reverse<Value>) {
        (
            other.labels.iter().filter(|label| self.has(label)).count(),
            std::cmp::Reverse(other.value),
        )
    }

    /// Sums over the labels that are not wanted.
    fn keep(mut self, b: &mut Builder, is_wanted: impl Fn(&Label) -> bool) -> Built<Operand> {
        let axes: Dims = self.labels.iter().positions(|label| !is_wanted(label)).collect();
        if !axes.is_empty() {
            let sums = b.sum(self.value, &axes)?;
            self.value = b.squeeze(sums, &axes)?;
            self.labels.retain(is_wanted);
        }
        Ok(self)
    }

    /// The tensor with an axis for each of `labels`, of size 1 for one that it lacks.
    fn arrange(&self, b: &mut Builder, labels: &[Label]) -> Built {
        let axis = |label: &Label| self.labels.iter().position(|own| own == label);
        let size = |label| axis(label).map_or(Size::ONE, |axis| b.shape(self.value)[axis]);
        let shape: Shape = labels.iter().map(size).collect();
        let ordered = b.transpose(self.value, &labels.iter().filter_map(axis).collect::<Dims>())?;
        b.reshape(ordered, &shape)
    }
}

/// The product of two operands, summed over every label that is not `needed`.
fn contract(b: &mut Builder, left: Operand, right: Operand, needed: &[Label]) -> Built<Operand> {
    let left = left.keep(b, |label| needed.contains(label) || right.has(label))?;
    let right = right.keep(b, |label| needed.contains(label) || left.has(label))?;
    let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|l| right.has(l));
    let (batch, summed): (Vec<Label>, Vec<Label>) = shared.iter().partition(|l| needed.contains(l));
    let columns = right.labels.iter().copied().filter(|label| !left.has(label)).collect_vec();
    let labels = [&batch[..], &rows, &columns].concat();
    if summed.is_empty() {
        let [x, y] = [left.arrange(b, &labels)?, right.arrange(b, &labels)?];
        let [x, y] = [b.widen(x)?, b.widen(y)?];
        return Ok(Operand { value: b.compute(x * y)?, labels });
    }

    let x = left.arrange(b, &[&batch[..], &rows, &summed].concat())?;
    let y = right.arrange(b, &[&batch[..], &summed, &columns].concat())?;
    let (row_sizes, column_sizes) =
        (&b.shape(x)[..batch.len() + rows.len()], &b.shape(y)[batch.len() + summed.len()..]);
    let shape = [row_sizes, column_sizes].concat();
    let mut matrices = |x: Value, down: usize| {
        let x = b.flatten(x, batch.len() + down..b.rank(x))?;
        b.flatten(x, batch.len()..batch.len() + down)
    };
    let [x, y] = [matrices(x, rows.len())?, matrices(y, summed.len())?];
    let product = b.matmul(x, y)?;
    Ok(Operand { value: b.reshape(product, &shape)?, labels })
}
