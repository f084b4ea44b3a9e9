//! AVX-512's geometry without its instructions: 16 lanes and 32 registers, each vector spelled as
//! four of SSE's. Tests thus cover its tiles, panels and ragged edges on any x86-64 CPU.

use fearless_simd::{
    Sse4_2, f32x16, f64x8, i8x64, i16x32, i32x16, i64x8, mask8x64, mask16x32, mask32x16, u8x64,
    u16x32, u32x16,
};

use super::Lanes;
use super::dense::Dense;

/// A token that no real instance uses.
pub(crate) type Wide = Sse4_2;

impl Lanes for Wide {
    type F32s = f32x16<Self>;
    type F64s = f64x8<Self>;
    type U8s = u8x64<Self>;
    type I8s = i8x64<Self>;
    type U16s = u16x32<Self>;
    type I16s = i16x32<Self>;
    type U32s = u32x16<Self>;
    type I32s = i32x16<Self>;
    type I64s = i64x8<Self>;
    type Mask32s = mask32x16<Self>;
    type Mask16s = mask16x32<Self>;
    type Mask8s = mask8x64<Self>;
}

impl Dense for Wide {}

#[test]
fn it_has_the_geometry_of_avx512() {
    use fearless_simd::Avx512;
    assert_eq!([Wide::LANES, Wide::REGISTERS], [Avx512::LANES, Avx512::REGISTERS]);
    assert!(super::Isa::available().contains(&super::Isa::Wide));
}
