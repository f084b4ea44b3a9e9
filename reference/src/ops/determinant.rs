//! Det.

use itertools::Itertools;
use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::call::Call;
use crate::codec::Format;
use crate::number::{Interval, Math, Scalar};
use crate::shape::{elements, flatten};
use crate::value::Value;

pub(super) fn det(call: &Call) -> Result<Value> {
    let (m, x) = (&call.math, call.operand(0)?);
    let (batch, &[n, columns]) =
        x.shape().split_last_chunk().ok_or_else(|| invalid!("it needs matrices"))?;
    require!(n == columns, "the matrices must be square, not {n} by {columns}");
    call.budget.spend(x.shape(), n)?;
    call.tabulate(m.dtype, batch, |index| {
        let entries = elements(&x)[flatten(index, batch) * n * n..][..n * n].iter();
        let entries = entries.map(|x| x.bounds()).collect_vec();
        if n == 0 {
            return m.one();
        }
        let centres = |row: &[Interval]| row.iter().map(|x| x.lo.midpoint(x.hi)).collect();
        allowance(m, &entries, n, eliminate(entries.chunks(n).map(centres).collect()))
    })
}

/// The greatest first element of a row, times the determinant of what clearing its column leaves.
fn eliminate(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut product = 1.0;
    while let Some(best) = rows.iter().position_max_by(|a, b| a[0].abs().total_cmp(&b[0].abs())) {
        let pivot = rows.remove(best);
        product *= if best % 2 == 0 { pivot[0] } else { -pivot[0] };
        if pivot[0] == 0.0 {
            break;
        }
        for row in &mut rows {
            let factor = row.remove(0) / pivot[0];
            row.iter_mut().zip(&pivot[1..]).for_each(|(x, y)| *x -= factor * y);
        }
    }
    product
}

/// Elimination with pivoting gives the exact determinant of a nearby matrix, each of whose columns
/// has moved by `n` roundings of a length that grows by up to `n`. Only contrived matrices grow
/// more. Hadamard's inequality says what that does to the determinant. A runtime may work on the
/// transpose, and may multiply the pivots by adding their logarithms.
fn allowance(m: &Math, entries: &[Interval], n: usize, exact: f64) -> Scalar {
    if m.rules.concrete {
        return exact.into();
    }
    let format = Format::of(m.dtype).unwrap_or(Format::F64);
    let error = |[line, step]: [usize; 2]| {
        let (mut volume, mut moved, mut largest, mut logarithm) = (1.0, 0.0, 1.0, 0.0);
        for first in (0..n).map(|index| index * line) {
            let norm = |f: fn(Interval) -> f64| {
                (0..n).map(|at| f(entries[first + at * step])).fold(0.0, f64::hypot)
            };
            let length = norm(Interval::magnitude);
            let shift = norm(|x| x.hi - x.lo)
                + (n * n + 2) as f64 * (m.unit * length + format.min_subnormal());
            (volume, moved) = (volume * length, moved * (length + shift) + volume * shift);
            largest *= (length + shift).max(1.0);
            logarithm += if length > 0.0 { length.ln().abs() } else { 0.0 };
        }
        let error = moved + 2.0 * logarithm * m.unit * volume + largest * format.min_normal();
        if 2.0 * n as f64 * largest < format.max { error } else { f64::INFINITY }
    };
    let error = error([1, n]).max(error([n, 1]));
    if !error.is_finite() || entries.iter().any(|x| x.nan || !x.is_finite()) {
        return m.anything();
    }
    m.either_zero(m.inexact(Interval::point(exact), |_| error).into())
}
