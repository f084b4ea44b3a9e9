//! The ways in which a value can be wrong.

use serde::{Deserialize, Serialize};
use tensorproof_ir::DType;
use tensorproof_reference::Allowed;
use tensorproof_reference::codec::{self, Format};

/// How an element differs from what is allowed, the mildest first. A runtime that is known for a
/// mild one is not thereby excused for any other.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Deviation {
    /// A zero has the wrong sign.
    ZeroSign,
    /// A tiny number has become zero.
    Flushed,
    /// The leading digits are right.
    Imprecise,
    /// An infinity has appeared or gone.
    Infinity,
    /// A NaN has appeared or gone.
    Nan,
    /// Any other wrong value, or a wrong shape or type.
    #[default]
    Gross,
}

impl Deviation {
    /// How the element `bits` differs from `allowed`, which does not hold it.
    pub(super) fn of(dtype: DType, allowed: Allowed, bits: u64) -> Deviation {
        let value = |bits| codec::decode(dtype, bits);
        let actual = value(bits);
        let from = |due| Deviation::between(dtype, due, actual);
        match allowed {
            Allowed::Exactly(only) => from(value(only)),
            Allowed::Either(first, second) => from(value(first)).min(from(value(second))),
            Allowed::Between { low, high, .. } => from(value(low)).min(from(value(high))),
            Allowed::Anything => Deviation::Gross,
        }
    }

    fn between(dtype: DType, due: f64, actual: f64) -> Deviation {
        // Enough for what a pass through f16 leaves of a float, and through f32 of an integer.
        let slight = match Format::of(dtype) {
            Some(format) => (due.abs() / 512.0).max(2.0 * format.ulp(due)),
            None => due.abs() / f64::from(1 << 20),
        };
        match () {
            _ if due.is_nan() || actual.is_nan() => Deviation::Nan,
            _ if due.is_infinite() || actual.is_infinite() => Deviation::Infinity,
            _ if actual == 0.0 && due == 0.0 => Deviation::ZeroSign,
            _ if actual == 0.0 && is_tiny(dtype, due) => Deviation::Flushed,
            _ if (actual - due).abs() <= slight => Deviation::Imprecise,
            _ => Deviation::Gross,
        }
    }

    /// Whether a fault that shows in this way may also show in the `other`. One that reads the
    /// wrong element, say, can give any value at all.
    pub(crate) fn covers(self, other: Deviation) -> bool {
        self == Deviation::Gross || self == other
    }
}

/// Whether `value` is subnormal, or so small that its square underflows `f32`.
pub(crate) fn is_tiny(dtype: DType, value: f64) -> bool {
    let least_normal = Format::of(dtype).map_or(0.0, |format| format.min_normal());
    value != 0.0 && value.abs() < least_normal.max(f64::from(f32::MIN_POSITIVE).sqrt())
}
