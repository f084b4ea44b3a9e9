//! What a product touches, worked out from the very strides and tables that its tiles follow.

use itertools::{Itertools, chain};

use super::run::Gemm;
use super::steps::Steps;
use crate::dense::arithmetic::lanes;
use crate::dense::low_bit::Weights;
use crate::schedule::{Extent, Extents, width};

const WORD: usize = size_of::<f32>();

pub(super) fn of(gemm: &Gemm) -> Extents {
    let in_each_row = |extent: Extent, operand: usize| {
        let (starts, bytes) = &gemm.starts[operand];
        extent.at_each(starts, *bytes)
    };
    let group = WORD * gemm.arithmetic.words();
    let left = in_each_row(at_each_step(gemm, Extent::run(group), 0, WORD), 0);
    let terms = gemm.terms.iter().zip(2..).map(|(term, operand)| {
        in_each_row(Extent::run(if term.varies { WORD * gemm.columns } else { WORD }), operand)
    });
    let right = right_matrix(gemm).at_each(&gemm.matrices, width(gemm.stored));
    let bias_clamp = gemm.bias_clamp.extents(gemm.columns);
    let low_bit = gemm.low_bit.iter().flat_map(Weights::extents);
    Extents {
        inputs: chain!([left, right], terms, bias_clamp, low_bit).collect(),
        output: in_each_row(Extent::run(group * gemm.columns), 1),
    }
}

/// One right factor of the batch.
fn right_matrix(gemm: &Gemm) -> Extent {
    if gemm.low_bit.is_some() {
        return Extent::default();
    }
    let (bytes, panel) = (width(gemm.stored), gemm.panel);
    let panels = gemm.columns.div_ceil(panel.size);
    if !gemm.is_in_place {
        return if gemm.is_packed {
            Extent::run(gemm.depth * gemm.pitch * bytes).repeated(panels, panel.from, bytes)
        } else {
            let row = Extent::run(bytes).repeated(gemm.columns, gemm.column, bytes);
            row.repeated(gemm.depth, gemm.step, bytes)
        };
    }
    let is_narrow = gemm.arithmetic.operand(gemm.stored) != gemm.stored;
    let (word, words) = (if is_narrow { bytes } else { WORD }, gemm.arithmetic.words());
    let is_masked = !is_narrow && matches!(gemm.steps, Steps::Listed(_));
    let rest = (gemm.columns - (panels - 1) * panel.size) * words;
    let rest = rest.next_multiple_of(if is_masked { 1 } else { lanes(gemm.isa) });
    let whole = Extent::run(panel.size * words * word).repeated(panels - 1, panel.from, bytes);
    let last = Extent::run(rest * word).shifted((panels - 1) as isize * panel.from, bytes);
    at_each_step(gemm, whole.join(last), 1, word)
}

/// `extent` at each step of a sum, in the left factor (0) or the right (1), whose words take
/// `bytes`.
fn at_each_step(gemm: &Gemm, extent: Extent, side: usize, bytes: usize) -> Extent {
    match &gemm.steps {
        Steps::Even(left, right) => extent.repeated(gemm.depth, [*left, *right][side], bytes),
        Steps::Listed(steps) => {
            let ends = steps.iter().map(|step| step[side] as isize).minmax().into_option();
            ends.map_or_else(Extent::default, |(least, greatest)| {
                extent.shifted(least, bytes).join(extent.shifted(greatest, bytes))
            })
        }
    }
}
