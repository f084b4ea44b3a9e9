//! Faults that are known by their results, whichever op shows them.

use serde::{Deserialize, Serialize};
use tensorproof_ir::DType;
use tensorproof_reference::{Allowed, Mismatch, codec};

use crate::backend::BadOutput;

/// The wrong type that a backend computed in, as it does for many ops at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Mark {
    F64InF32,
    I64InI32,
    IntegerInF32,
    CastNotRounded,
    /// A narrower float comes back as `f32`.
    ResultInF32,
}

impl Mark {
    pub(super) fn of(BadOutput { actual, mismatch, .. }: &BadOutput) -> Option<Mark> {
        let first = match mismatch {
            Mismatch::Values { first, .. } => first,
            Mismatch::Type { expected, actual } => {
                let is_narrow = expected.dtype().is_float() && expected.dtype().bits() < 32;
                let is_widened = actual.dtype() == DType::F32 && actual.shape() == expected.shape();
                return (is_narrow && is_widened).then_some(Mark::ResultInF32);
            }
        };
        let dtype = actual.dtype();
        let each = |test: &dyn Fn(f64, f64) -> bool| {
            first.iter().all(|offender| match offender.allowed {
                Allowed::Exactly(due) | Allowed::Between { high: due, .. } => {
                    test(codec::decode(dtype, offender.actual), codec::decode(dtype, due))
                }
                _ => false,
            })
        };
        let is_single = |got: f64, due: f64| {
            f64::from(got as f32) == got && got != due && (got / due - 1.0).abs() < 1e-5
        };
        // An unsigned result may have been extended by its sign.
        let is_narrow = |got: f64| got.abs().min(2f64.powi(64) - got) <= 2f64.powi(31);
        let is_cut = |got: f64, due: f64| is_narrow(got) && !is_narrow(due);
        match dtype {
            DType::F64 if each(&is_single) => Some(Mark::F64InF32),
            DType::I64 | DType::U64 if each(&is_cut) => Some(Mark::I64InI32),
            _ if dtype.is_integer() && each(&is_single) => Some(Mark::IntegerInF32),
            _ => None,
        }
    }
}
