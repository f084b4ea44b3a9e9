//! Sets of integers. Bool is the integers 0 and 1.

/// The integers from `lo` to `hi`, or only those two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Int {
    pub(crate) lo: i128,
    pub(crate) hi: i128,
    pub(crate) ends_only: bool,
}

impl Int {
    pub(crate) const fn point(n: i128) -> Int {
        Int { lo: n, hi: n, ends_only: true }
    }

    pub(crate) fn range(lo: i128, hi: i128) -> Int {
        Int { lo, hi, ends_only: hi - lo <= 1 }
    }

    /// A condition that may hold, may fail, or both.
    pub(crate) fn truth(may_hold: bool, may_fail: bool) -> Int {
        Int::range((!may_fail).into(), may_hold.into())
    }

    pub(crate) fn only(self) -> Option<i128> {
        (self.lo == self.hi).then_some(self.lo)
    }

    pub(crate) fn union(self, other: Int) -> Int {
        let (lo, hi) = (self.lo.min(other.lo), self.hi.max(other.hi));
        let on_ends =
            |set: Int| set.ends_only && [set.lo, set.hi].iter().all(|&n| n == lo || n == hi);
        Int { lo, hi, ends_only: on_ends(self) && on_ends(other) }
    }

    /// The union of `f` over all pairs of members, if there are few.
    pub(crate) fn each_pair(self, other: Int, f: impl Fn(i128, i128) -> Int) -> Option<Int> {
        if let (Some(a), Some(b)) = (self.only(), other.only()) {
            return Some(f(a, b));
        }
        let (firsts, seconds) = (self.members()?, other.members()?);
        firsts
            .flat_map(|a| seconds.clone().map(move |b| (a, b)))
            .map(|(a, b)| f(a, b))
            .reduce(Int::union)
    }

    fn members(self) -> Option<impl Iterator<Item = i128> + Clone> {
        const FEW: i128 = 8;
        let (step, steps) =
            if self.ends_only { (self.hi - self.lo, 1) } else { (1, self.hi - self.lo) };
        (steps < FEW).then(|| (0..=steps).map(move |k| self.lo + k * step))
    }

    /// The image under a function that is monotonic in each operand.
    pub(crate) fn corners(self, other: Int, f: impl Fn(i128, i128) -> i128) -> Int {
        let ends = |set: Int| Int { ends_only: true, ..set };
        let image = ends(self).each_pair(ends(other), |a, b| Int::point(f(a, b))).unwrap_or(self);
        if self.ends_only && other.ends_only { image } else { Int::range(image.lo, image.hi) }
    }
}

/// `a * b`. A product beyond every element type keeps only its sign and its low 64 bits, which is
/// all that wrapping and saturating need, so that sums of products cannot overflow.
pub(crate) fn times(a: i128, b: i128) -> i128 {
    const HUGE: i128 = 1 << 80;
    if let (Ok(a), Ok(b)) = (i32::try_from(a), i32::try_from(b)) {
        return (i64::from(a) * i64::from(b)).into();
    }
    match a.checked_mul(b) {
        Some(product) if product.unsigned_abs() < HUGE as u128 => product,
        _ => a.signum() * b.signum() * HUGE + i128::from(a.wrapping_mul(b) as u64),
    }
}
