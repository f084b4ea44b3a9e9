//! Products with weights of 2, 4 or 8 bits, which stay packed.
//!
//! The weights lie in panels of [`PANEL`] columns, interleaved a 32-bit word at a time. A vector of
//! words then has the next few codes of as many columns as it has lanes, and masks and shifts take
//! it apart in registers. No sum runs across lanes.
//!
//! | The left factor | Is multiplied by |
//! | --- | --- |
//! | several rows in `f32` | [`gemm`](super::gemm), on blocks that [`Weights::dequantize`] makes |
//! | one row in `f32` | weights that are dequantised in registers |
//! | rows that may be [quantised](rows) | the codes, in the CPU's byte dot product |

mod panel;
mod product;
mod rows;

use std::ops::Range;

use tensorproof_ir::{DType, OpError};

use self::panel::Panel;
pub(super) use self::rows::GROUP;
use super::arithmetic::Arithmetic;
use super::epilogue::Destination;
use super::gemm::{Product, Right, Walk};
use super::{arrange, part};
use crate::copy;
use crate::operation::{LowBit, PostOp};
use crate::schedule::{Extent, Layout, Operand, Request, Schedule};
use crate::simd::{Isa, Lanes, dispatch};

/// The columns whose weights lie side by side.
const PANEL: usize = 32;

/// `with_bits!(bits, BITS => body)` runs `body` with the bits of a code as a constant.
macro_rules! with_bits {
    ($bits:expr, $BITS:ident => $body:expr) => {
        match $bits {
            2 => with_bits!(@ 2, $BITS => $body),
            4 => with_bits!(@ 4, $BITS => $body),
            _ => with_bits!(@ 8, $BITS => $body),
        }
    };
    (@ $bits:literal, $BITS:ident => $body:expr) => {{
        const $BITS: usize = $bits;
        $body
    }};
}
use with_bits;

pub(crate) fn low_bit(
    schedule: &mut Schedule,
    (form, epilogue): (LowBit, &[PostOp]),
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let (own, terms) = args.split_at(args.len() - epilogue.len());
    let (x, last) = (copy::row_major(schedule, own[0]), request.shape.len() - 1);
    let (depth, columns) = (x.shape()[last], request.shape[last]);
    let is_narrow = own[2].dtype == DType::BF16 || arrange::fits_bf16(schedule, own[2]);
    let scales = if is_narrow { DType::BF16 } else { DType::F32 };
    let weights = Weights { form, depth, columns, scales, has_zeros: own.len() == 4 };
    let mut packed = Vec::new();
    for (part, (group, dtype)) in
        own[1..].iter().zip([(4, DType::U8), (1, scales), (1, DType::F32)])
    {
        let panels = arrange::Panels { batch_axes: 0, group, width: PANEL, dtype };
        packed.push(panels.pack(schedule, &part.swapped(0, 1))?.0);
    }
    let layout = Layout::row_major(request.shape);
    let destination = Destination::new(layout.clone(), epilogue, terms);
    let part = if form.quantizes || x.layout.count() == depth {
        product::plan(schedule, weights, &x, packed, destination)?
    } else {
        let product = Product {
            name: ["matmul 2-bit by", "matmul 4-bit by", "matmul 8-bit by"][form.bits / 4],
            arithmetic: Arithmetic::F32,
            depth,
            left: x.with_layout(x.layout.leading(last)),
            left_walk: Walk::Stride(1),
            right: Right::low_bit(weights, packed),
            destination,
        };
        product.plan(schedule)?
    };
    Ok(part::emit(schedule, vec![part], DType::F32, layout))
}

/// A packed matrix. Its parts are the codes, the scales and perhaps the zero points.
#[derive(Clone, Copy)]
pub(crate) struct Weights {
    form: LowBit,
    depth: usize,
    columns: usize,
    /// How the scales are stored: as `f32`, or as bf16.
    scales: DType,
    has_zeros: bool,
}

impl Weights {
    /// The lines that one panel has in each part, and the bytes that a column has in each.
    #[inline(always)]
    fn lines(&self) -> [(usize, usize); 3] {
        let (blocks, scale) =
            (self.depth >> self.form.block.ilog2(), if self.scales == DType::F32 { 4 } else { 2 });
        [(self.depth * self.form.bits / 32, 4), (blocks, scale), (blocks, 4)]
    }

    pub(crate) fn parts(&self) -> usize {
        2 + usize::from(self.has_zeros)
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = Extent> {
        let extent =
            |(lines, bytes)| Extent::run(lines * bytes * self.columns.next_multiple_of(PANEL));
        self.lines().map(extent).into_iter().take(self.parts())
    }

    /// The part of a panel from `column` on.
    #[inline(always)]
    fn at(&self, parts: &[&[u8]], column: usize) -> Panel {
        let sizes = self.lines();
        let start = |part: usize| {
            let (lines, bytes) = sizes[part];
            let offset = column / PANEL * lines * PANEL + column % PANEL;
            parts[part].as_ptr().wrapping_add(offset * bytes).cast::<f32>()
        };
        let zeros = self.has_zeros.then(|| start(2));
        let (blocks, groups) = (sizes[1].0, self.form.block / GROUP);
        Panel { codes: start(0), scales: start(1), scale_bytes: sizes[1].1, zeros, blocks, groups }
    }

    /// Writes some rows and columns as `f32`, in panels of `width` columns that start `stride` apart.
    ///
    /// # Safety
    /// `parts` must hold the extents, and `to` whole panels. The rows must be whole groups, and the
    /// columns must start with a vector.
    pub(crate) unsafe fn dequantize(
        &self,
        isa: Isa,
        parts: &[&[u8]],
        [rows, columns]: [Range<usize>; 2],
        to: *mut f32,
        [width, stride]: [usize; 2],
    ) {
        fn lanes<S: Lanes>(_: S) -> usize {
            S::LANES
        }
        let groups = rows.start / GROUP..rows.end / GROUP;
        with_bits!(self.form.bits, BITS => dispatch!(isa, simd => {
            for done in (0..columns.len()).step_by(lanes(simd)) {
                let to = to.wrapping_add(done / width * stride + done % width);
                let panel = self.at(parts, columns.start + done);
                // SAFETY: the caller vouches for the weights and for their place.
                unsafe { panel.dequantize::<_, BITS>(simd, groups.clone(), to, width) };
            }
        }));
    }
}
