//! Unique.

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorproof_ir::Tensor;

use super::movement::select;
use crate::Result;
use crate::call::Call;
use crate::shape::Lanes;
use crate::value::Value;

pub(super) fn unique(call: &Call) -> Result<Vec<Value>> {
    let (x, axis) = match call.node.int("axis") {
        Some(_) => (call.input(0)?.clone(), call.axis(0)?),
        None => (call.input(0)?.reshape(&[call.input(0)?.count()])?, 0),
    };
    let elements = call.read(&x);
    if elements.iter().any(|x| x.bounds().nan || x.places().0 != x.places().1) {
        call.open_shape("an element is NaN, or is not known exactly")?;
    }
    let others = (0..x.rank()).filter(|&other| other != axis).collect_vec();
    let slices = Lanes::new(x.shape(), &others)
        .map(&elements, |slice| slice.iter().map(|x| x.places().0).collect_vec());
    let mut occurrences: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    slices
        .iter()
        .enumerate()
        .for_each(|(index, slice)| occurrences.entry(slice).or_default().push(index));
    let mut groups = occurrences.into_values().collect_vec();
    if !call.flag("sorted", true) {
        groups.sort();
    }
    let mut inverse = vec![0; slices.len()];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&index| inverse[index] = number);
    }
    let (firsts, counts) =
        groups.iter().map(|group| (group[0], group.len())).unzip::<_, _, Vec<_>, _>();
    // The two zeros are equal, and either may stand for both.
    let y = select(call, &x, axis, &firsts)?;
    let y = Value::new(y.dtype(), y.shape(), y.iter().map(|y| call.math.either_zero(y)).collect())?;
    let list =
        |list: Vec<usize>| Tensor::vector(list.into_iter().map(|n| n as i64).collect_vec()).into();
    Ok(vec![y, list(firsts), list(inverse), list(counts)])
}
