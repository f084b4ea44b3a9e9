//! The right factor of a product, whose columns lie along vectors.

use tensorproof_ir::{DType, OpError};

use super::steps::Walk;
use super::tile::panel_words;
use crate::dense::arithmetic::{Arithmetic, lanes};
use crate::dense::arrange::{self, Panels};
use crate::dense::low_bit::Weights;
use crate::schedule::{Operand, Schedule};
use crate::simd::Isa;

/// With no more rows than this, a product is as slow as reading its right factor.
pub(super) const FEW_ROWS: usize = 4;

/// With no more than this, packing a factor that is not constant costs more than it saves.
pub(super) const SOME_ROWS: usize = 24;

/// Distances are in elements of `value`.
pub(crate) struct Right {
    /// The first element of each matrix of the batch.
    pub value: Operand,
    /// From one panel to the next.
    pub panel: isize,
    pub column: isize,
    pub walk: Walk,
    /// Whether tiles read it where it lies. If not, each task packs the blocks that it needs.
    pub is_in_place: bool,
    /// Whether it may end within a vector, which tiles must not read past.
    pub is_ragged: bool,
    /// Whether each panel is one run of memory.
    pub is_packed: bool,
    /// The weights and all their parts, if each task must dequantise the blocks that it needs.
    pub low_bit: Option<(Weights, Vec<Operand>)>,
}

/// What a right factor is multiplied by.
#[derive(Clone, Copy)]
pub(crate) struct Left {
    /// For each matrix of the batch.
    pub rows: usize,
    /// Before it is widened.
    pub dtype: DType,
}

/// The columns in a panel of a packed factor that has `columns` in all.
pub(crate) fn panel_columns(isa: Isa, arithmetic: Arithmetic, columns: usize) -> usize {
    let words = (columns * arithmetic.words()).next_multiple_of(lanes(isa)).min(panel_words(isa));
    words / arithmetic.words()
}

impl Right {
    /// A batch of matrices `[batch.., K, N]`.
    pub(crate) fn matrix(
        schedule: &mut Schedule,
        arithmetic: Arithmetic,
        value: &Operand,
        left: Left,
    ) -> Result<Right, OpError> {
        let rows = left.rows;
        let (isa, batch_axes) = (schedule.config.isa, value.shape().len() - 2);
        if value.is_constant() || arithmetic.group() > 1 {
            return Right::packed(schedule, arithmetic, value, batch_axes, left);
        }
        let [depth, columns] = [0, 1].map(|axis| value.shape()[batch_axes + axis]);
        let [pitch, column] = [0, 1].map(|axis| value.layout.strides[batch_axes + axis]);
        // It fits the first-level cache, where strides cost nothing.
        let is_small = depth * pitch.unsigned_abs() <= 8192;
        let is_ragged = !(columns * arithmetic.words()).is_multiple_of(lanes(isa));
        let is_readable = if arithmetic.operand(value.dtype) == value.dtype {
            // Ragged rows need a table with an entry for each step.
            is_small && depth <= 8192 || rows <= SOME_ROWS && (!is_ragged || depth <= 1 << 16)
        } else {
            rows <= FEW_ROWS && !is_ragged && matches!(value.dtype, DType::F16 | DType::BF16)
        };
        let is_in_place = is_readable && (column == 1 || columns == 1);
        Ok(Right {
            value: value.with_layout(value.layout.leading(batch_axes)),
            panel: (panel_words(isa) / arithmetic.words()) as isize * column,
            column,
            walk: Walk::Stride(pitch),
            is_in_place,
            is_ragged: is_in_place && is_ragged,
            is_packed: false,
            low_bit: None,
        })
    }

    /// Rows at `offsets` from each element of `value`.
    pub(crate) fn rows(
        isa: Isa,
        arithmetic: Arithmetic,
        value: Operand,
        offsets: Vec<isize>,
    ) -> Right {
        let (panel, walk) =
            ((panel_words(isa) / arithmetic.words()) as isize, Walk::Offsets(offsets));
        Right {
            value,
            panel,
            column: 1,
            walk,
            is_in_place: true,
            is_ragged: true,
            is_packed: false,
            low_bit: None,
        }
    }

    pub(crate) fn low_bit(weights: Weights, parts: Vec<Operand>) -> Right {
        Right {
            value: parts[0].clone(),
            panel: 0,
            column: 1,
            walk: Walk::Stride(0),
            is_in_place: false,
            is_ragged: false,
            is_packed: true,
            low_bit: Some((weights, parts)),
        }
    }

    /// Packs `[batch.., K, depth.., N]` into [`Panels`]. Narrow floats stay narrow.
    pub(crate) fn packed(
        schedule: &mut Schedule,
        arithmetic: Arithmetic,
        value: &Operand,
        batch_axes: usize,
        left: Left,
    ) -> Result<Right, OpError> {
        let (isa, group, last) = (schedule.config.isa, arithmetic.group(), value.shape().len() - 1);
        let value = &in_whole_groups(schedule, value, batch_axes, group)?;
        let width = panel_columns(isa, arithmetic, value.shape()[last]);
        let is_streamed = left.rows <= FEW_ROWS;
        let stored = match arithmetic {
            Arithmetic::F32 if is_streamed && !widens_in_registers(schedule, value, left.dtype) => {
                DType::BF16
            }
            Arithmetic::F32 if last == batch_axes + 1 && is_large_bf16(schedule, value) => {
                DType::BF16
            }
            Arithmetic::F32 => value.dtype,
            _ => arithmetic.operand(value.dtype),
        };
        let panels = Panels { batch_axes, group, width, dtype: stored };
        let (packed, panel) = panels.pack(schedule, value)?;
        Ok(Right {
            value: packed,
            panel: panel as isize,
            column: 1,
            walk: Walk::Stride((width * group) as isize),
            is_in_place: is_streamed || stored == arithmetic.operand(stored),
            is_ragged: false,
            is_packed: true,
            low_bit: None,
        })
    }
}

/// Whether these are many weights that may be stored as bf16.
fn is_large_bf16(schedule: &Schedule, value: &Operand) -> bool {
    value.layout.count() / 16 >= schedule.config.task_size && arrange::fits_bf16(schedule, value)
}

/// Pads `axis` with zeros to a multiple of `group`.
fn in_whole_groups(
    schedule: &mut Schedule,
    value: &Operand,
    axis: usize,
    group: usize,
) -> Result<Operand, OpError> {
    if value.shape()[axis].is_multiple_of(group) {
        return Ok(value.clone());
    }
    let last = value.shape().len() - 1;
    let rows = arrange::in_rows(schedule, &value.swapped(axis, last), value.dtype, group)?;
    Ok(rows.swapped(axis, last))
}

/// Whether a tile can read these floats as they are. It reads E4M3 too small, and the left
/// factor must be of a type whose products then do not underflow.
fn widens_in_registers(schedule: &Schedule, right: &Operand, left: DType) -> bool {
    let lacks = |test, mask: u8, nan: u8| {
        let has_nan =
            |bytes: &[u8]| bytes.iter().fold(false, |found, code| found | (code & mask == nan));
        !matches!(left, DType::F32 | DType::BF16)
            && schedule.inquiries.passes(right, test, |bytes| !has_nan(bytes))
    };
    match right.dtype {
        DType::F32 | DType::F16 | DType::BF16 | DType::F8E5M2 => true,
        DType::F8E4M3FN => lacks("no E4M3FN NaN", 0x7f, 0x7f),
        DType::F8E4M3FNUZ => lacks("no FNUZ NaN", 0xff, 0x80),
        _ => false,
    }
}
