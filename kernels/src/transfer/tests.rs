use itertools::{Itertools, iproduct};
use tensorproof_ir::DType;

use super::*;
use crate::schedule::{Layout, width};
use crate::simd::Isa;

/// Copies `source` to rows, and compares each element with where the layout says that it lies.
fn assert_copied(isa: Isa, dtype: DType, source: &Layout) {
    const GUARD: u8 = 0xa5;
    let (bytes, target) = (width(dtype), Layout::row_major(&source.shape));
    let byte = |index: usize| (index.wrapping_mul(0x9e37_79b9) >> 13) as u8;
    let input = (0..source.end() * bytes).map(byte).collect_vec();
    let mut output = vec![GUARD; target.count() * bytes + 64];
    let axis =
        |at| Axis { size: source.shape[at], from: source.strides[at], to: target.strides[at] };
    let conversion = Conversion { isa, from: dtype, to: dtype };
    let transfer = Transfer::new(conversion, (0, 0), (0..source.shape.len()).map(axis));
    // SAFETY: both buffers hold their layouts.
    unsafe { transfer.run(input.as_ptr(), output.as_mut_ptr()) };
    let expected = (0..target.count()).flat_map(|at| &input[source.locate(at) * bytes..][..bytes]);
    assert!(expected.chain(&[GUARD; 64]).eq(&output), "{dtype} on {isa} from {source:?}");
}

#[test]
fn every_pattern_of_strides_is_copied() {
    let shapes: [&[usize]; 8] = [
        &[2, 3, 4],
        &[37, 2, 5],
        &[3, 17, 33],
        &[4, 9, 16],
        &[5, 3, 2, 7],
        &[3, 2100],
        // Their pitches crowd the cache: on one side, and on both.
        &[20, 512],
        &[128, 8, 64],
    ];
    let types = [DType::U8, DType::F16, DType::F32, DType::I64];
    for (isa, dtype, shape) in iproduct!(Isa::available(), types, shapes) {
        for order in (0..shape.len()).permutations(shape.len()) {
            let source = Layout::row_major(shape).permuted(&order);
            assert_copied(isa, dtype, &source);
            for (axis, factor) in
                iproduct!(0..shape.len(), [0, 2]).filter(|_| source.count() < 4096)
            {
                let mut changed = source.clone();
                changed.strides[axis] *= factor;
                assert_copied(isa, dtype, &changed);
            }
        }
    }
}
