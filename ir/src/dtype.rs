//! Element types.

use half::{bf16, f16};
use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

/// The type of a tensor's elements. Discriminants are ONNX's `TensorProto.DataType` codes.
///
/// A type prints as its first name below and parses, in any case, from that, ONNX's or PopART's.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    FromRepr,
    IntoStaticStr,
    VariantArray,
)]
#[strum(ascii_case_insensitive)]
#[repr(u8)]
pub enum DType {
    /// One byte holding 0 or 1.
    #[strum(to_string = "bool")]
    Bool = 9,
    /// Unsigned, four to a byte.
    #[strum(to_string = "u2", serialize = "uint2")]
    U2 = 25,
    /// Two's complement, four to a byte.
    #[strum(to_string = "i2", serialize = "int2")]
    I2 = 26,
    /// Unsigned, two to a byte.
    #[strum(to_string = "u4", serialize = "uint4")]
    U4 = 21,
    /// Two's complement, two to a byte.
    #[strum(to_string = "i4", serialize = "int4")]
    I4 = 22,
    /// [`u8`].
    #[strum(to_string = "u8", serialize = "uint8")]
    U8 = 2,
    /// [`i8`].
    #[strum(to_string = "i8", serialize = "int8")]
    I8 = 3,
    /// [`u16`].
    #[strum(to_string = "u16", serialize = "uint16")]
    U16 = 4,
    /// [`i16`].
    #[strum(to_string = "i16", serialize = "int16")]
    I16 = 5,
    /// [`u32`].
    #[strum(to_string = "u32", serialize = "uint32")]
    U32 = 12,
    /// [`i32`].
    #[strum(to_string = "i32", serialize = "int32")]
    I32 = 6,
    /// [`u64`].
    #[strum(to_string = "u64", serialize = "uint64")]
    U64 = 13,
    /// [`i64`].
    #[strum(to_string = "i64", serialize = "int64")]
    I64 = 7,
    /// A 4-bit float without infinity or NaN, two to a byte.
    #[strum(to_string = "f4e2m1", serialize = "float4e2m1")]
    F4E2M1 = 23,
    /// float8 with 3 mantissa bits and no infinity; the largest value is 448.
    #[strum(to_string = "f8e4m3fn", serialize = "float8e4m3fn")]
    F8E4M3FN = 17,
    /// Graphcore's F143: no infinity, one zero, one NaN; the largest value is 240.
    #[strum(to_string = "f8e4m3fnuz", serialize = "float8e4m3fnuz")]
    #[strum(serialize = "f143", serialize = "float8_143")]
    F8E4M3FNUZ = 18,
    /// IEEE-style float8 with 2 mantissa bits; the largest finite value is 57344.
    #[strum(to_string = "f8e5m2", serialize = "float8e5m2")]
    F8E5M2 = 19,
    /// Graphcore's F152: no infinity, one zero, one NaN; the largest value is 57344.
    #[strum(to_string = "f8e5m2fnuz", serialize = "float8e5m2fnuz")]
    #[strum(serialize = "f152", serialize = "float8_152")]
    F8E5M2FNUZ = 20,
    /// A power of two from 2^-127 to 2^127, or NaN.
    #[strum(to_string = "f8e8m0", serialize = "float8e8m0")]
    F8E8M0 = 24,
    /// IEEE half precision.
    #[strum(to_string = "f16", serialize = "float16")]
    F16 = 10,
    /// The upper half of an `f32`.
    #[strum(to_string = "bf16", serialize = "bfloat16")]
    BF16 = 16,
    /// [`f32`].
    #[strum(to_string = "f32", serialize = "float", serialize = "float32")]
    F32 = 1,
    /// [`f64`].
    #[strum(to_string = "f64", serialize = "double", serialize = "float64")]
    F64 = 11,
}

impl DType {
    /// Every type.
    pub const ALL: &[DType] = Self::VARIANTS;
    /// Graphcore's name for [`DType::F8E4M3FNUZ`].
    pub const F143: DType = DType::F8E4M3FNUZ;
    /// Graphcore's name for [`DType::F8E5M2FNUZ`].
    pub const F152: DType = DType::F8E5M2FNUZ;

    /// The type that ONNX numbers `code`, unless it is one we lack, such as strings.
    pub fn from_onnx(code: i64) -> Option<DType> {
        Self::from_repr(code.try_into().ok()?)
    }

    /// ONNX's number for this type.
    pub const fn to_onnx(self) -> i32 {
        self as i32
    }

    /// What NumPy, with ml_dtypes, calls this type.
    pub const fn numpy_name(self) -> &'static str {
        match self {
            DType::Bool => "bool",
            DType::U2 => "uint2",
            DType::I2 => "int2",
            DType::U4 => "uint4",
            DType::I4 => "int4",
            DType::U8 => "uint8",
            DType::I8 => "int8",
            DType::U16 => "uint16",
            DType::I16 => "int16",
            DType::U32 => "uint32",
            DType::I32 => "int32",
            DType::U64 => "uint64",
            DType::I64 => "int64",
            DType::F4E2M1 => "float4_e2m1fn",
            DType::F8E4M3FN => "float8_e4m3fn",
            DType::F8E4M3FNUZ => "float8_e4m3fnuz",
            DType::F8E5M2 => "float8_e5m2",
            DType::F8E5M2FNUZ => "float8_e5m2fnuz",
            DType::F8E8M0 => "float8_e8m0fnu",
            DType::F16 => "float16",
            DType::BF16 => "bfloat16",
            DType::F32 => "float32",
            DType::F64 => "float64",
        }
    }

    /// The type whose [`DType::numpy_name`] is `name`.
    pub fn from_numpy_name(name: &str) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.numpy_name() == name)
    }

    /// The width of one stored element.
    pub const fn bits(self) -> usize {
        use DType::*;
        match self {
            U2 | I2 => 2,
            U4 | I4 | F4E2M1 => 4,
            Bool | U8 | I8 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0 => 8,
            U16 | I16 | F16 | BF16 => 16,
            U32 | I32 | F32 => 32,
            U64 | I64 | F64 => 64,
        }
    }

    /// The bytes that `count` elements occupy.
    pub const fn bytes_for(self, count: usize) -> usize {
        (count * self.bits()).div_ceil(8)
    }

    /// Whether several elements share a byte, the first in its lowest bits.
    pub const fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// Whether this is a two's complement integer type.
    pub const fn is_signed_integer(self) -> bool {
        use DType::*;
        matches!(self, I2 | I4 | I8 | I16 | I32 | I64)
    }

    /// Whether this is an unsigned integer type. `Bool` is not one.
    pub const fn is_unsigned_integer(self) -> bool {
        use DType::*;
        matches!(self, U2 | U4 | U8 | U16 | U32 | U64)
    }

    /// Whether this is an integer type. `Bool` is not one.
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// Whether this is a floating-point type of any width.
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, DType::Bool)
    }

    /// Whether this is one of the four float8 formats that have a sign and a mantissa.
    pub const fn is_float8(self) -> bool {
        use DType::*;
        matches!(self, F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ)
    }
}

/// A Rust type that holds one element of a [`DType`].
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {
    /// The matching tensor type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}

elements!(
    bool => Bool, u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32,
    u64 => U64, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);
