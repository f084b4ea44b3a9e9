//! The kinds of data that suit each kind of op, with their weights.

use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::Value;

/// Data for ops that treat each element by itself.
#[rustfmt::skip]
pub(super) const ANYTHING: &[(usize, Fill)] = &[
    (11, Mixed), (3, Smooth), (2, Dyadic), (1, Wide), (1, Large), (1, Small), (1, Close),
    // An approximation leaves its range where the function saturates.
    (2, Within(-24.0, 24.0)),
];
/// Data for ops that only move elements, where it matters most that they all differ.
pub(super) const DISTINCT: &[(usize, Fill)] = &[(4, Bits), (3, Mixed), (3, Smooth)];
/// Data for sums of products.
pub(crate) const SUMMABLE: &[(usize, Fill)] =
    &[(11, Dyadic), (7, Smooth), (1, Sparse), (1, Spiked), (1, Wide)];
/// Data whose exponentials overflow or vanish unless the largest is subtracted first.
#[rustfmt::skip]
pub(super) const LOGITS: &[(usize, Fill)] = &[
    (6, Smooth), (2, Dyadic), (4, Large), (4, Offset), (3, Masked), (1, Spiked), (1, Ties),
    (2, Rising), (1, Falling),
];

/// Data for ops that compare.
#[rustfmt::skip]
pub(super) fn ordered(x: Value) -> &'static [(usize, Fill)] {
    match x.dtype().is_float() {
        _ if x.draft.is_long() => &[(3, Rising), (3, Falling), (2, Smooth), (1, Dyadic), (1, Close), (1, Ties)],
        true => &[
            (1, Rising), (1, Falling), (5, Ties), (4, Dyadic), (2, Close), (3, Negative), (2, Spiked),
            (2, Smooth), (2, Mixed),
        ],
        false => &[
            (1, Rising), (1, Falling), (6, Ties), (6, Dyadic), (14, Close), (4, Negative), (6, Mixed),
            (2, Bits),
        ],
    }
}
