//! Where the steps of a sum lie in its two factors.

use tensorproof_ir::{OpError, unsupported};

/// Their distances from the first, in one factor.
#[derive(Clone, Debug)]
pub(crate) enum Walk {
    Stride(isize),
    Offsets(Vec<isize>),
}

impl Walk {
    /// The distance between neighbours, if it is always the same.
    pub(super) fn stride(&self) -> Option<isize> {
        match self {
            Walk::Stride(stride) => Some(*stride),
            Walk::Offsets(offsets) => {
                let stride = offsets.get(1).copied().unwrap_or(0);
                (0..).zip(offsets).all(|(step, &offset)| offset == step * stride).then_some(stride)
            }
        }
    }

    fn offset(&self, step: usize) -> isize {
        match self {
            Walk::Stride(stride) => step as isize * stride,
            Walk::Offsets(offsets) => offsets[step],
        }
    }
}

/// Distances are in words, or in the narrow elements that widen to one.
#[derive(Debug)]
pub(crate) enum Steps {
    /// The strides of the left and right factors. The right must be readable in whole vectors.
    Even(isize, isize),
    /// Both offsets for each step. Only the columns that exist are read, unless they are narrow.
    Listed(Vec<[i32; 2]>),
}

impl Steps {
    /// `in_words` converts each factor's distances from elements.
    pub(super) fn new(
        count: usize,
        walks: [&Walk; 2],
        in_words: impl Fn([isize; 2]) -> [isize; 2],
        is_ragged: bool,
    ) -> Result<Steps, OpError> {
        if let ([Some(left), Some(right)], false) = (walks.map(Walk::stride), is_ragged) {
            let [left, right] = in_words([left, right]);
            return Ok(Steps::Even(left, right));
        }
        let mut all_fit = true;
        let step = |step| {
            let [left, right] = in_words([walks[0].offset(step), walks[1].offset(step)]);
            all_fit &= i32::try_from(left).is_ok() & i32::try_from(right).is_ok();
            [left as i32, right as i32]
        };
        let listed = (0..count).map(step).collect();
        let listed = all_fit.then_some(Steps::Listed(listed));
        listed.ok_or_else(|| unsupported!("a sum whose terms lie over 2^31 elements apart"))
    }
}
