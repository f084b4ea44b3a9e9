//! What is done to a convolution's operands and to its result.

use tensorproof_ir::{Result, invalid};

/// What is done to an input or a kernel, in the order of the fields. Each list has an entry for
/// each spatial dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transform {
    /// Elements dropped from the start.
    pub truncation_lower: Vec<usize>,
    /// Elements dropped from the end.
    pub truncation_upper: Vec<usize>,
    /// The distance between neighbouring elements once zeros are put between them.
    pub dilation: Vec<usize>,
    /// Zeros added at the start.
    pub padding_lower: Vec<usize>,
    /// Zeros added at the end.
    pub padding_upper: Vec<usize>,
    /// Whether the padded array is reversed.
    pub flip: Vec<bool>,
}

/// What is done to the sums, in the order of the fields. Each list has an entry for each spatial
/// dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutputTransform {
    /// Sums dropped from the start.
    pub truncation_lower: Vec<usize>,
    /// Sums dropped from the end.
    pub truncation_upper: Vec<usize>,
    /// The distance between the sums that are kept, from the first on.
    pub stride: Vec<usize>,
    /// Zeros added at the start.
    pub padding_lower: Vec<usize>,
    /// Zeros added at the end.
    pub padding_upper: Vec<usize>,
}

impl Transform {
    /// The transform of `rank` dimensions that changes nothing.
    pub fn identity(rank: usize) -> Transform {
        Transform {
            truncation_lower: vec![0; rank],
            truncation_upper: vec![0; rank],
            dilation: vec![1; rank],
            padding_lower: vec![0; rank],
            padding_upper: vec![0; rank],
            flip: vec![false; rank],
        }
    }

    /// What becomes of `size`. Even with every number at its greatest, this fits.
    pub(crate) fn size(&self, name: &str, dim: usize, size: usize) -> Result<u128> {
        let truncation = [self.truncation_lower[dim], self.truncation_upper[dim]];
        let kept = truncated(name, dim, size as u128, truncation)?;
        let dilated = kept.checked_sub(1).map_or(0, |gaps| gaps * self.dilation[dim] as u128 + 1);
        Ok(self.padding_lower[dim] as u128 + dilated + self.padding_upper[dim] as u128)
    }
}

impl OutputTransform {
    /// The transform of `rank` dimensions that changes nothing.
    pub fn identity(rank: usize) -> OutputTransform {
        OutputTransform {
            truncation_lower: vec![0; rank],
            truncation_upper: vec![0; rank],
            stride: vec![1; rank],
            padding_lower: vec![0; rank],
            padding_upper: vec![0; rank],
        }
    }

    pub(super) fn size(&self, dim: usize, sums: u128) -> Result<u128> {
        let truncation = [self.truncation_lower[dim], self.truncation_upper[dim]];
        let kept = truncated("output", dim, sums, truncation)?.div_ceil(self.stride[dim] as u128);
        Ok(kept.saturating_add(self.padding_lower[dim] as u128 + self.padding_upper[dim] as u128))
    }
}

fn truncated(name: &str, dim: usize, size: u128, [lower, upper]: [usize; 2]) -> Result<u128> {
    Ok(size.checked_sub(lower as u128 + upper as u128).ok_or_else(|| {
        invalid!("{name} truncation {lower} + {upper} exceeds the size {size} in dimension {dim}")
    })?)
}
