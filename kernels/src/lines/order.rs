//! The two orders that elements are ranked in. NaN comes first in both.

use bytemuck::Pod;

use crate::fold::{Fold, Max, Min};

pub(super) trait Ranked: Pod + PartialOrd + Send + Sync {
    /// An integer that orders as the number does.
    fn key(self) -> u64;

    #[inline(always)]
    #[expect(clippy::eq_op, reason = "this is the test that integers have too")]
    fn is_nan(self) -> bool {
        self != self
    }
}

macro_rules! ranked {
    ($($($type:ty),+ => |$x:ident| $key:expr;)*) => {
        $($(impl Ranked for $type {
            #[inline(always)]
            #[allow(clippy::useless_conversion, reason = "only the narrower types need it")]
            fn key(self) -> u64 {
                let $x = self;
                $key
            }
        })+)*
    };
}

const SIGN: u64 = 1 << 63;

ranked! {
    u32, u64 => |x| u64::from(x);
    i32, i64 => |x| i64::from(x) as u64 ^ SIGN;
    f32, f64 => |x| {
        // Adding zero makes the two zeros one.
        let bits = (f64::from(x) + 0.0).to_bits();
        bits ^ ((bits as i64 >> 63) as u64 | SIGN)
    };
}

/// An order in which [`Fold::combine`] gives the element that comes first.
pub(super) trait Order<T: Ranked>: Fold<T> {
    const DESCENDS: bool;

    /// Whether `a` is NaN, or a number that comes no later than `b`.
    #[inline(always)]
    fn may_precede(a: T, b: T) -> bool {
        (if Self::DESCENDS { a >= b } else { a <= b }) | a.is_nan()
    }

    #[inline(always)]
    fn precedes(a: T, b: T) -> bool {
        Self::may_precede(a, b) & (a != b) & !b.is_nan()
    }

    /// An integer that is smaller for an element that comes earlier.
    #[inline(always)]
    fn place(x: T) -> u64 {
        let key = if Self::DESCENDS { !x.key() } else { x.key() };
        if x.is_nan() { 0 } else { key }
    }
}

impl<T: Ranked> Order<T> for Max
where
    Max: Fold<T>,
{
    const DESCENDS: bool = true;
}

impl<T: Ranked> Order<T> for Min
where
    Min: Fold<T>,
{
    const DESCENDS: bool = false;
}
