//! Decoding and rounding, against hand-worked values and every bit pattern of the narrow types.

use rstest::rstest;
use tensorproof_ir::DType::{self, *};
use tensorproof_ir::{bf16, f16};
use tensorproof_reference::codec::{
    decode, decode_integer, encode, encode_integer, encode_saturating,
};

const INF: f64 = f64::INFINITY;

#[rstest]
#[case(F8E4M3FN, 0x7e, 448.0)]
#[case(F8E4M3FN, 0x78, 256.0)]
#[case(F8E4M3FN, 0x01, 1.0 / 512.0)]
#[case(F8E4M3FNUZ, 0x7f, 240.0)]
#[case(F8E4M3FNUZ, 0xc0, -1.0)]
#[case(F8E4M3FNUZ, 0x01, 1.0 / 1024.0)]
#[case(F8E5M2, 0x7b, 57344.0)]
#[case(F8E5M2, 0xfc, -INF)]
#[case(F8E5M2FNUZ, 0x7f, 57344.0)]
#[case(F8E5M2FNUZ, 0x01, 1.0 / 131_072.0)]
#[case(F8E8M0, 0x7f, 1.0)]
#[case(F8E8M0, 0x00, 2f64.powi(-127))]
#[case(F4E2M1, 0x7, 6.0)]
#[case(F4E2M1, 0x9, -0.5)]
#[case(I4, 0x8, -8.0)]
#[case(I2, 0x3, -1.0)]
fn bit_patterns_have_their_published_values(
    #[case] dtype: DType,
    #[case] bits: u64,
    #[case] value: f64,
) {
    assert_eq!(decode(dtype, bits), value);
    assert_eq!(encode(dtype, value), bits);
}

#[rstest]
#[case(F8E4M3FN, &[0x7f, 0xff])]
#[case(F8E4M3FNUZ, &[0x80])]
#[case(F8E5M2, &[0x7d, 0x7e, 0x7f, 0xfd, 0xfe, 0xff])]
#[case(F8E5M2FNUZ, &[0x80])]
#[case(F8E8M0, &[0xff])]
fn each_float8_has_its_own_nans(#[case] dtype: DType, #[case] nans: &[u64]) {
    assert_eq!((0..256).filter(|&bits| decode(dtype, bits).is_nan()).collect::<Vec<_>>(), nans);
    assert!(nans.contains(&encode(dtype, f64::NAN)));
}

#[test]
fn sixteen_bit_floats_decode_as_the_half_crate_has_them() {
    for bits in 0..=u16::MAX {
        for (dtype, value) in
            [(F16, f16::from_bits(bits).to_f64()), (BF16, bf16::from_bits(bits).to_f64())]
        {
            let decoded = decode(dtype, bits.into());
            assert!(decoded.to_bits() == value.to_bits() || (decoded.is_nan() && value.is_nan()));
        }
    }
}

#[rstest]
fn every_midpoint_goes_to_even_and_its_neighbours_to_nearest(
    #[values(F4E2M1, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F16, BF16)] dtype: DType,
) {
    let sign = 1 << (dtype.bits() - 1);
    for low in (0..sign - 1).take_while(|low| decode(dtype, low + 1).is_finite()) {
        let midpoint = decode(dtype, low).midpoint(decode(dtype, low + 1));
        assert_eq!(encode(dtype, decode(dtype, low)), low);
        assert_eq!(encode(dtype, midpoint.next_down()), low);
        assert_eq!(encode(dtype, midpoint), low + low % 2);
        assert_eq!(encode(dtype, -midpoint.next_up()), sign | (low + 1));
    }
}

#[rstest]
#[case(F16, 65519.9, 0x7bff, 0x7bff)]
#[case(F16, 65520.0, 0x7c00, 0x7bff)]
#[case(F8E4M3FN, 464.0, 0x7e, 0x7e)]
#[case(F8E4M3FN, 464.1, 0x7f, 0x7e)]
#[case(F8E4M3FNUZ, -248.0, 0x80, 0xff)]
#[case(F8E4M3FNUZ, -1e-9, 0x00, 0x00)]
#[case(F8E5M2, 61440.0, 0x7c, 0x7b)]
#[case(F4E2M1, -INF, 0xf, 0xf)]
#[case(U8, 300.7, 255, 255)]
#[case(I8, -1.9, 0xff, 0xff)]
fn overflow_depends_on_the_type(
    #[case] dtype: DType,
    #[case] x: f64,
    #[case] plain: u64,
    #[case] saturated: u64,
) {
    assert_eq!((encode(dtype, x), encode_saturating(dtype, x)), (plain, saturated));
}

#[test]
fn wide_integers_round_once() {
    // Just above a tie of `f32`, by a bit that `f64` cannot hold.
    let above_tie = (1 << 60) + (1 << 36) + 1;
    assert_eq!(decode(F32, encode_integer(F32, above_tie)) as i128, (1 << 60) + (1 << 37));
    assert_eq!(decode(F32, encode_integer(F32, -above_tie)) as i128, -(1 << 60) - (1 << 37));
    assert_eq!(decode(F32, encode_integer(F32, above_tie - 1)) as i128, 1 << 60);
}

#[test]
fn integers_wrap() {
    assert_eq!(decode_integer(I8, encode_integer(I8, 200)), -56);
    assert_eq!(decode_integer(U64, encode_integer(U64, -1)), u64::MAX.into());
    assert_eq!(decode_integer(U2, encode_integer(U2, 6)), 2);
}
