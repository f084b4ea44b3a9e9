//! Archives that no writer would produce, for tests of readers.
//!
//! The encoder here follows `docs/archive.md` and checks nothing, so it can give a bad record good
//! checksums.

use serde_json::json;
use strum::VariantArray;
use tensorproof_engine::archive::{ALIGNMENT, MAGIC, VERSION};
use tensorproof_ir::DType;
use tensorproof_ir::ErrorKind::{self, Invalid, Unsupported};
use twox_hash::XxHash3_64;

use super::vector::{Test, Vector};
use crate::Source;

/// The name under which bad archives are exported and selected, as if they were a property.
pub(super) const PROPERTY: &str = "archive/refused";

/// How many kinds of bad archive there are.
pub const ARCHIVE_FAULTS: usize = Fault::VARIANTS.len();

#[derive(Clone, Copy, VariantArray)]
enum Fault {
    Version,
    FlippedBit,
    CutShort,
    TrailingByte,
    ShortData,
    HugeTensor,
    StrayScale,
    UnknownType,
    SharedName,
}

/// Archives that must be refused, with each kind of fault in turn.
pub fn bad_archives(seed: u64) -> impl Iterator<Item = Vector> {
    (0..).map(move |index| {
        let seed = seed.wrapping_add(index);
        let fault = Fault::VARIANTS[(seed % ARCHIVE_FAULTS as u64) as usize];
        let (bytes, error, note) = forge(fault, &Source::from_seed(seed));
        let test = Test::BadArchive { bytes, error };
        Vector { note: Some(note.into()), ..Vector::new(PROPERTY, seed, test) }
    })
}

/// The archive of `records`, each a description and its data, and of an end record.
pub(crate) fn seal<'a>(records: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let mut archive = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let mut checksum = 0;
    for (description, data) in records.into_iter().chain([(&b"null"[..], &[][..])]) {
        // Two lengths come before the description, and a checksum after it.
        let unpadded_end = archive.len() + (4 + 8) + description.len() + 8;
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

/// An archive of one tensor with `fault`: its bytes, the error, and what is wrong.
fn forge(fault: Fault, source: &Source) -> (Vec<u8>, ErrorKind, &'static str) {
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
    match fault {
        Fault::Version => {
            flip(MAGIC.len());
            (bytes, Unsupported, "Its version is unknown.")
        }
        Fault::FlippedBit => {
            // The data follows the description, which takes less than two blocks.
            flip(2 * ALIGNMENT as usize + data.len() / 2);
            (bytes, Invalid, "One bit of the data is flipped.")
        }
        Fault::CutShort => (bytes[..source.below(bytes.len())].into(), Invalid, "It is cut short."),
        Fault::TrailingByte => ([bytes, vec![0]].concat(), Invalid, "A byte follows its end."),
        Fault::ShortData => {
            (sealed(describe(name, count + 1, 0), 1), Invalid, "The data is too short.")
        }
        Fault::HugeTensor => {
            (sealed(describe(name, 1 << 35, 0), 1), Invalid, "A huge tensor has a few bytes.")
        }
        Fault::StrayScale => {
            (sealed(describe(name, count, 1), 1), Invalid, "Only float8 may have a scale.")
        }
        Fault::UnknownType => {
            (sealed(describe("f33", count, 0), 1), Invalid, "The element type is unknown.")
        }
        Fault::SharedName => {
            (sealed(describe(name, count, 0), 2), Invalid, "Two tensors share a name.")
        }
    }
}
