//! Archives that no writer would produce, for tests of readers.
//!
//! The encoder here follows `docs/archive.md` and checks nothing, so it can give a bad record good
//! checksums.

use serde_json::json;
use tensorproof_engine::archive::{ALIGNMENT, MAGIC, VERSION};
use tensorproof_ir::DType;
use tensorproof_ir::ErrorKind::{self, Invalid, Unsupported};
use twox_hash::XxHash3_64;

use crate::Source;

/// The archive of `records`, each a description and its data, and of an end record.
pub(crate) fn seal<'a>(records: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let mut archive = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let mut checksum = 0;
    for (description, data) in records.into_iter().chain([(&b"null"[..], &[][..])]) {
        let unpadded_end = archive.len() + 12 + description.len() + 8;
        let padding = vec![b' '; unpadded_end.next_multiple_of(ALIGNMENT as usize) - unpadded_end];
        let text_len = ((description.len() + padding.len()) as u32).to_le_bytes();
        let head =
            [&text_len[..], &(data.len() as u64).to_le_bytes(), description, &padding].concat();
        for section in [&head, data] {
            checksum = XxHash3_64::oneshot_with_seed(checksum, section);
            archive.extend([section, &checksum.to_le_bytes()].concat());
        }
    }
    archive
}

/// How many kinds of bad archive there are.
pub const ARCHIVE_FAULTS: usize = 9;

/// An archive of one tensor with fault number `fault`: its bytes, the error, and what is wrong.
pub(crate) fn bad_archive(fault: usize, source: &Source) -> (Vec<u8>, ErrorKind, &'static str) {
    let (dtype, count) = (source.pick(&[DType::U8, DType::F16, DType::F32]), source.size(2..=8));
    let data: Vec<u8> = (0..dtype.bytes_for(count)).map(|_| source.bits() as u8).collect();
    let describe = |dtype: &str, count: usize, log2_scale: i8| {
        let ty = json!({ "dtype": dtype, "shape": [count] });
        json!({ "name": "t", "content": { "tensor": { "type": ty, "log2_scale": log2_scale } } })
            .to_string()
    };
    let sealed =
        |description: String, copies| seal(vec![(description.as_bytes(), &data[..]); copies]);
    let mut bytes = sealed(describe(dtype.into(), count, 0), 1);
    let mut flip = |at: usize| bytes[at] ^= 1 << source.size(1..=7);
    let name = dtype.into();
    match fault % ARCHIVE_FAULTS {
        0 => {
            flip(MAGIC.len());
            (bytes, Unsupported, "Its version is unknown.")
        }
        1 => {
            // The data follows the description, which takes less than two blocks.
            flip(2 * ALIGNMENT as usize + data.len() / 2);
            (bytes, Invalid, "One bit of the data is flipped.")
        }
        2 => (bytes[..source.below(bytes.len())].into(), Invalid, "It is cut short."),
        3 => ([bytes, vec![0]].concat(), Invalid, "A byte follows its end."),
        4 => (sealed(describe(name, count + 1, 0), 1), Invalid, "The data is too short."),
        5 => (sealed(describe(name, 1 << 35, 0), 1), Invalid, "A huge tensor has a few bytes."),
        6 => (sealed(describe(name, count, 1), 1), Invalid, "Only float8 may have a scale."),
        7 => (sealed(describe("f33", count, 0), 1), Invalid, "The element type is unknown."),
        _ => (sealed(describe(name, count, 0), 2), Invalid, "Two tensors share a name."),
    }
}
