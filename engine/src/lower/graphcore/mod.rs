//! The ops of PopART and PopLibs.

pub(crate) mod conv_params;
pub(super) mod convolution;
pub(super) mod elementwise;
pub(super) mod float8;

use strum::EnumString;
use tensorproof_ir::{DType, require};

use super::call::{Call, bounded, scalar_of};
use crate::build::formula::abs;
use crate::build::{Builder, Built};
use crate::program::Dims;

pub(super) fn l1(b: &mut Builder, call: &Call) -> Built {
    #[derive(EnumString)]
    enum Reduction {
        Sum,
        Mean,
        None,
    }
    let x = call.input(0);
    require!(b.rank(x) > 0, "the input cannot be a scalar");
    let x = if b.dtype(x).is_float() { b.widen(x)? } else { b.cast(x, DType::F64)? };
    let (axes, lambda): (Dims, _) = ((0..b.rank(x)).collect(), call.real("lambda", 1.0));
    let total = match call.choice("reduction")? {
        Some(Reduction::Sum) => b.sum(abs(x), &axes)?,
        Some(Reduction::Mean) => b.mean(abs(x), &axes)?,
        Some(Reduction::None) | None => return call.finish(b, abs(x) * lambda),
    };
    let total = b.reshape(total, &[])?;
    call.finish(b, total * lambda)
}

pub(super) fn masked_one_hot(b: &mut Builder, call: &Call) -> Built {
    let [indices, on, off] = call.required();
    let length = bounded("length", call.int("length").unwrap_or(0), 0)?;
    b.sizes::<1>(indices, "the indices")?;
    let values = [scalar_of(b, off, "off")?, scalar_of(b, on, "on")?];
    // A negative index marks nothing, just as the large one with the same bits does not.
    let indices = b.cast(indices, DType::I64)?;
    let column = b.unsqueeze(indices, 1)?;
    b.one_hot(column, 1, length.into(), values)
}
