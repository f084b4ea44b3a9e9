//! Pack and Unpack.

use tensorproof_ir::{DType, Op, invalid, require};

use super::call::{Call, known_integer, shape_of};
use crate::build::{Builder, Built};
use crate::program::{Digits, Plain, shape};

fn digits(call: &Call) -> Built<Digits> {
    let (radix, group) = match ["bits", "radix", "group_size"].map(|name| call.int(name)) {
        [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
        [None, Some(radix @ 2..=256), Some(group @ 1..64)] => (radix, group as u32),
        _ => return Err(invalid!("it needs 1 to 8 'bits', or a 'radix' and a 'group_size'").into()),
    };
    require!(radix.checked_pow(group).is_some(), "{group} digits of radix {radix} overflow");
    Ok(Digits { radix: radix as u64, group: group as usize })
}

pub(super) fn repack(b: &mut Builder, call: &Call) -> Built {
    let (x, digits) = (call.input(0), digits(call)?);
    let (axis, last) = (call.axis(b, x, -1)?, b.rank(x) - 1);
    let given = b.shape(x)[axis].concrete();
    let (plain, dtype, length) = if call.op == Op::Pack {
        let dtype = call.dtype("output_type")?.unwrap_or(DType::U8);
        (Plain::PackDigits(digits), dtype, digits.words(given, dtype))
    } else {
        let count = shape_of(&[known_integer(b, call.input(1), "the count")?])?[0].concrete();
        let words = digits.words(count, b.dtype(x));
        require!(words == given, "{count} codes take {words} words, not {given}");
        (Plain::UnpackDigits(digits), DType::U8, count)
    };
    let x = b.swap_axes(x, axis, last)?;
    let rows = b.flatten(x, 0..last)?;
    let y = b.plain(plain, &[rows], dtype, &shape![b.shape(rows)[0], length])?;
    let y = b.regroup(y, 0..1, &b.dims(x)[..last])?;
    b.swap_axes(y, axis, last)
}
