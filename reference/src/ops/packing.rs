//! Pack and Unpack. Both write a row as one long list of bits, and read that in other widths.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, invalid, require};

use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::shape::{self, Lanes};
use crate::value::Value;

/// Groups of `size` digits in base `radix`, each of which takes `width` bits.
struct Grouping {
    radix: i128,
    size: usize,
    width: usize,
}

impl Grouping {
    fn of(call: &Call) -> Result<Grouping> {
        let (radix, size) =
            match (call.node.int("bits"), call.node.int("radix"), call.node.int("group_size")) {
                (Some(bits), None, None) if (1..=8).contains(&bits) => (2i64.pow(bits as u32), 1),
                (None, Some(radix), Some(size)) if (2..=256).contains(&radix) && size > 0 => {
                    (radix, size)
                }
                _ => {
                    return Err(invalid!(
                        "it needs 1 to 8 'bits', or a 'radix' and a 'group_size'"
                    ));
                }
            };
        let indices = u32::try_from(size).ok().and_then(|size| radix.checked_pow(size));
        let indices = indices.ok_or_else(|| invalid!("{size} digits of radix {radix} overflow"))?;
        let width = (indices as u64).next_power_of_two().ilog2() as usize;
        Ok(Grouping { radix: radix.into(), size: size as usize, width })
    }

    fn words(&self, codes: usize, dtype: DType) -> usize {
        codes.div_ceil(self.size).saturating_mul(self.width).div_ceil(dtype.bits())
    }

    /// Nothing is defined for a code out of range.
    fn pack(&self, codes: &[i128], word: usize) -> Option<Vec<i128>> {
        let indices = codes.chunks(self.size).map(|group| number(group, self.radix));
        let bits = indices.flat_map(|index| digits(index, 2, self.width)).collect_vec();
        let words = bits.chunks(word).map(|bits| number(bits, 2));
        codes.iter().all(|&code| code < self.radix).then(|| words.collect())
    }

    /// Nor for an index out of range.
    fn unpack(&self, words: &[i128], word: usize, count: usize) -> Option<Vec<i128>> {
        let bits = words.iter().flat_map(|&bits| digits(bits, 2, word)).collect_vec();
        let indices =
            bits.chunks(self.width).take(count.div_ceil(self.size)).map(|bits| number(bits, 2));
        let is_valid = indices.clone().all(|index| index < self.radix.pow(self.size as u32));
        is_valid.then(|| {
            indices.flat_map(|index| digits(index, self.radix, self.size)).take(count).collect()
        })
    }
}

/// The least significant digit comes first.
fn number(digits: &[i128], radix: i128) -> i128 {
    digits.iter().rfold(0, |number, digit| number.saturating_mul(radix).saturating_add(*digit))
}

fn digits(number: i128, radix: i128, count: usize) -> impl Iterator<Item = i128> {
    (0..count).map(move |place| number / radix.pow(place as u32) % radix)
}

pub(super) fn repack(call: &Call) -> Result<Value> {
    let (x, axis, grouping) = (call.operand(0)?, call.axis(-1)?, Grouping::of(call)?);
    let (given, is_pack, mut shape) =
        (call.math.dtype, call.node.op == Op::Pack, x.shape().to_vec());
    let m = call.math.of(call.node.dtype("output_type")?.unwrap_or(DType::U8));
    let (codes, words) = if is_pack { (given, m.dtype) } else { (m.dtype, given) };
    require!(
        codes == DType::U8 && matches!(words, DType::U8 | DType::U32),
        "{words} cannot pack {codes}"
    );
    if is_pack {
        shape[axis] = grouping.words(shape[axis], words);
    } else {
        shape[axis] = shape::size("the count", call.integer(1)?)?;
        let needed = grouping.words(shape[axis], words);
        require!(needed == x.shape()[axis], "{} codes take {needed} words", shape[axis]);
    }
    call.budget.reserve(&shape)?;
    let rows = Lanes::new(x.shape(), &[axis]).map(&x, |row| {
        let row: Option<Vec<i128>> = row.iter().map(|x| x.int().only()).collect();
        let row = row.and_then(|row| match is_pack {
            true => grouping.pack(&row, words.bits()),
            false => grouping.unpack(&row, words.bits(), shape[axis]),
        });
        row.map_or_else(
            || vec![m.anything(); shape[axis]],
            |row| row.into_iter().map(Scalar::integer).collect(),
        )
    });
    Value::new(m.dtype, &shape, Lanes::new(&shape, &[axis]).assemble(rows))
}
