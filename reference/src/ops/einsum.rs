//! Einstein summation.

use std::collections::BTreeMap;
use std::iter::zip;

use itertools::Itertools;
use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::Row;
use crate::shape::{broadcast_shape, elements, flatten, map_indices};
use crate::value::Value;

/// The name of an axis. In this order they make up an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    /// An axis under the ellipsis, counted from its end: the last is -1.
    Ellipsis(isize),
    Letter(char),
}

/// The labels of a term. `hidden` gives the number of axes under an ellipsis from that of letters.
fn labels(term: &str, hidden: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let is_letters = |part: &str| part.chars().all(|c| c.is_ascii_alphabetic());
    require!(is_letters(before) && is_letters(after), "'{term}' is not a term");
    let hidden = if term.contains("...") { hidden(before.len() + after.len()) } else { 0 };
    let ellipsis = (-(hidden as isize)..0).map(Label::Ellipsis);
    let [before, after] = [before, after].map(|part| part.chars().map(Label::Letter));
    Ok(before.chain(ellipsis).chain(after).collect())
}

struct Equation {
    /// The labels of each input.
    terms: Vec<Vec<Label>>,
    sizes: BTreeMap<Label, usize>,
    output: Vec<Label>,
    summed: Vec<Label>,
}

impl Equation {
    fn parse(text: &str, inputs: &[&Value]) -> Result<Equation> {
        let text = text.replace(' ', "");
        let (left, right) = text.split_once("->").map_or((&*text, None), |(l, r)| (l, Some(r)));
        let count = inputs.len();
        require!(left.split(',').count() == count, "'{left}' does not have {count} terms");
        let (mut terms, mut sizes) = (Vec::new(), BTreeMap::new());
        for (term, input) in left.split(',').zip(inputs) {
            let labels = labels(term, |letters| input.rank().saturating_sub(letters))?;
            require!(labels.len() == input.rank(), "'{term}' does not describe {}", input.ty());
            let axes = labels.iter().zip(input.shape());
            let is_square = axes.clone().unique().count() == labels.iter().unique().count();
            require!(is_square, "the diagonal in '{term}' is not square");
            for (&label, &size) in axes {
                let known = sizes.entry(label).or_insert(size);
                *known = broadcast_shape([&[*known][..], &[size]])?[0];
            }
            terms.push(labels);
        }
        let is_hidden = |label: &Label| matches!(label, Label::Ellipsis(_));
        let counts = terms.iter().flatten().counts();
        let is_implied = |label: &Label| is_hidden(label) || counts[label] == 1;
        let output = match right {
            Some(term) => labels(term, |_| sizes.keys().filter(|label| is_hidden(label)).count())?,
            None => sizes.keys().copied().filter(is_implied).collect(),
        };
        require!(output.iter().all_unique(), "the output repeats a label");
        let is_known = |label| sizes.contains_key(label);
        require!(output.iter().all(is_known), "the output has a label that no input has");
        let summed = sizes.keys().copied().filter(|label| !output.contains(label)).collect();
        Ok(Equation { terms, sizes, output, summed })
    }

    fn shape(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.sizes[label]).collect()
    }

    /// Whether this is more than a plain product of two, so that a runtime takes several steps
    /// and may pick their order.
    fn has_steps(&self, inputs: &[&Value]) -> bool {
        let is_whole_in_each_input = |label: &Label| {
            let whole = (label, &self.sizes[label]);
            zip(&self.terms, inputs).all(|(term, x)| zip(term, x.shape()).contains(&whole))
        };
        inputs.len() > 2 || !self.summed.iter().all(is_whole_in_each_input)
    }

    /// What each index over `labels` adds to the row-major position in one input.
    fn offsets(&self, labels: &[Label], term: &[Label], shape: &[usize]) -> Vec<usize> {
        let sources =
            term.iter().map(|own| labels.iter().position(|label| label == own)).collect_vec();
        map_indices(&self.shape(labels), |index| {
            let along = |(source, size): (&Option<usize>, &usize)| match source {
                Some(axis) if *size > 1 => index[*axis],
                _ => 0,
            };
            flatten(sources.iter().zip(shape).map(along), shape)
        })
    }
}

pub(super) fn einsum(call: &Call) -> Result<Value> {
    let (m, inputs) = (&call.math, call.all_inputs()?);
    let text = call.node.string("equation").ok_or_else(|| invalid!("'equation' is missing"))?;
    let equation = Equation::parse(text, &inputs)?;
    let shape = equation.shape(&equation.output);
    let summed_shape = equation.shape(&equation.summed);
    call.budget.reserve(&shape)?;
    call.budget.reserve(&summed_shape)?;
    call.budget.spend(&[&shape[..], &summed_shape].concat(), STEPS_PER_ELEMENT * inputs.len())?;
    let offsets = |labels| {
        let terms = equation.terms.iter().zip(&inputs);
        terms.map(|(term, input)| equation.offsets(labels, term, input.shape())).collect_vec()
    };
    let (outer, inner) = (offsets(&equation.output), offsets(&equation.summed));
    if inputs.len() == 1 && equation.summed.is_empty() {
        return inputs[0].take(&shape, &outer[0]);
    }
    let arrays = inputs.iter().map(|input| call.read(input)).collect_vec();
    let operands = arrays.iter().map(elements).collect_vec();
    let has_steps = equation.has_steps(&inputs);
    let element = |position: usize| {
        let factor = |operand: usize, step: usize| {
            operands[operand][outer[operand][position] + inner[operand][step]]
        };
        let (last, steps) = (inputs.len() - 1, 0..inner[0].len());
        if last == 0 {
            return m.sum(steps.map(|step| factor(0, step)));
        }
        // The sum is a dot product of the last operand with the product of all the others.
        let others = |step| match has_steps {
            true => m.store(m.mul(m.one(), m.product((0..last).map(|i| factor(i, step))))),
            false => factor(0, step),
        };
        let left: Row = steps.clone().map(others).collect();
        let y = m.dot(&left, &steps.map(|step| factor(last, step)).collect());
        if has_steps && y.bounds().nan { m.either(y, m.anything()) } else { y }
    };
    call.result(m.dtype, &shape, (0..outer[0].len()).map(element).collect())
}
