//! Digits of any radix to and from a stream of bits, the lowest first.

use super::Run;
use crate::operation::Digits;

pub(super) fn pack(run: &Run, digits: Digits, output: &mut [u8]) {
    let (x, [_, count], width) = (run.arg::<u8>(0), run.sizes(0), digits.width());
    let mask = u64::MAX >> (64 - width);
    run.for_each_task::<u8>(output, |first, rows| {
        for (at, mut bytes) in (first..).zip(rows) {
            let (mut pending, mut filled) = (0u128, 0);
            for group in x[at * count..][..count].chunks(digits.group) {
                let number = group.iter().rfold(0u64, |number, &digit| {
                    number.wrapping_mul(digits.radix).wrapping_add(digit.into())
                });
                pending |= u128::from(number & mask) << filled;
                filled += width;
                if filled >= 64
                    && let Some(word) = bytes.split_off_mut(..8)
                {
                    word.copy_from_slice(&(pending as u64).to_le_bytes());
                    (pending, filled) = (pending >> 64, filled - 64);
                }
            }
            bytes.copy_from_slice(&pending.to_le_bytes()[..bytes.len()]);
        }
    });
}

pub(super) fn unpack(run: &Run, digits: Digits, output: &mut [u8]) {
    let (x, [rows], width) = (run.arg::<u8>(0), run.sizes(0), digits.width());
    let (length, mask) = (x.len() / rows, u64::MAX >> (64 - width));
    run.for_each_task::<u8>(output, |first, rows| {
        for (at, row) in (first..).zip(rows) {
            let (words, rest) = x[at * length..][..length].as_chunks();
            let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            let (mut words, mut pending, mut filled) = (words.iter(), 0u128, 0);
            for group in row.chunks_mut(digits.group) {
                if filled < width {
                    let word = words.next().map_or(last, |&word| u64::from_le_bytes(word));
                    (pending, filled) = (pending | u128::from(word) << filled, filled + 64);
                }
                let mut number = pending as u64 & mask;
                (pending, filled) = (pending >> width, filled - width);
                for digit in group {
                    (*digit, number) = match number < digits.radix {
                        true => (number as u8, 0),
                        false => ((number % digits.radix) as u8, number / digits.radix),
                    };
                }
            }
        }
    });
}
