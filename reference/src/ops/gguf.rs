//! DequantizePacked. Each of GGUF's formats is a formula for element `i` of a block.

use tensorproof_ir::{DType, invalid, require, unsupported};

use crate::Result;
use crate::call::Call;
use crate::codec::{decode, power_of_two};
use crate::shape::{self, flatten, volume};
use crate::value::Value;

/// An element is `scale * code + offset`, in `f32`.
struct Element {
    scale: f64,
    code: i64,
    offset: Option<f64>,
}

fn scaled(scale: f64, code: i64) -> Element {
    Element { scale, code, offset: None }
}

fn affine(scale: f64, code: i64, offset: f64) -> Element {
    Element { scale, code, offset: Some(offset) }
}

/// A format's name, the elements and the bytes of its block, and its formula.
type Format = (&'static str, usize, usize, fn(&Block, usize) -> Element);

const FORMATS: [Format; 20] = [
    ("q1_0", 128, 18, |b, i| scaled(b.half(0), 2 * b.field(2, 1, 1, i) - 1)),
    ("q2_0", 64, 18, |b, i| scaled(b.half(0), b.field(2, 2, 1, i) - 1)),
    ("q4_0", 32, 18, |b, i| scaled(b.half(0), b.field(2, 4, 16, i) - 8)),
    ("q4_1", 32, 20, |b, i| affine(b.half(0), b.field(4, 4, 16, i), b.half(2))),
    ("q5_0", 32, 22, |b, i| {
        scaled(b.half(0), (b.field(2, 1, 1, i) << 4 | b.field(6, 4, 16, i)) - 16)
    }),
    ("q5_1", 32, 24, |b, i| {
        affine(b.half(0), b.field(4, 1, 1, i) << 4 | b.field(8, 4, 16, i), b.half(2))
    }),
    ("q8_0", 32, 34, |b, i| scaled(b.half(0), b.signed(2 + i))),
    ("q8_1", 32, 36, |b, i| scaled(b.half(0), b.signed(4 + i))),
    ("q2_k", 256, 84, |b, i| {
        let [scale, least] = [0, 1].map(|nibble| b.field(i / 16, 4, 1, nibble) as f64);
        affine(b.half(80) * scale, b.field(16, 2, 32, i), -(b.half(82) * least))
    }),
    ("q3_k", 256, 110, |b, i| {
        let scale = (b.field(104, 2, 4, i / 16) << 4 | b.field(96, 4, 8, i / 16)) - 32;
        scaled(b.half(108) * scale as f64, (b.field(0, 1, 32, i) << 2 | b.field(32, 2, 32, i)) - 4)
    }),
    ("q4_k", 256, 144, |b, i| b.with_six_bit_scales(i, b.field(16, 4, 32, i))),
    ("q5_k", 256, 176, |b, i| {
        b.with_six_bit_scales(i, b.field(16, 1, 32, i) << 4 | b.field(48, 4, 32, i))
    }),
    ("q6_k", 256, 210, |b, i| {
        let code = (b.field(128, 2, 32, i) << 4 | b.field(0, 4, 64, i)) - 32;
        scaled(b.half(208) * b.signed(192 + i / 16) as f64, code)
    }),
    ("q8_k", 256, 292, |b, i| scaled(b.float(DType::F32, 0), b.signed(4 + i))),
    ("iq4_nl", 32, 18, |b, i| scaled(b.half(0), NONLINEAR[b.field(2, 4, 16, i) as usize])),
    ("iq4_xs", 256, 136, |b, i| {
        let scale = (b.field(2, 2, 1, i / 32) << 4 | b.field(4, 4, 1, i / 32)) - 32;
        scaled(b.half(0) * scale as f64, NONLINEAR[b.field(8, 4, 16, i) as usize])
    }),
    ("tq1_0", 256, 54, |b, i| {
        let (byte, place) = match i {
            ..160 => (i % 32, i / 32),
            160..240 => (32 + i % 16, (i - 160) / 16),
            _ => (48 + i % 4, (i - 240) / 4),
        };
        scaled(b.half(52), b.0[byte] * 3i64.pow(place as u32) % 256 * 3 / 256 - 1)
    }),
    ("tq2_0", 256, 66, |b, i| scaled(b.half(64), b.field(0, 2, 32, i) - 1)),
    ("mxfp4", 32, 17, |b, i| {
        scaled(power_of_two(b.0[0] as i32 - 128), doubled(b.field(1, 4, 16, i)))
    }),
    ("nvfp4", 64, 36, |b, i| {
        let (byte, exponent, mantissa) = (b.0[i / 16], b.0[i / 16] >> 3 & 15, b.0[i / 16] & 7);
        let significand = if byte == 127 { 0 } else { mantissa + 8 * exponent.min(1) };
        let scale = significand as f64 * power_of_two(exponent.max(1) as i32 - 11);
        scaled(scale, doubled(b.field(4, 4, 8, i)))
    }),
];

const NONLINEAR: [i64; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the E2M1 number with these bits.
fn doubled(bits: i64) -> i64 {
    (2.0 * decode(DType::F4E2M1, bits as u64)) as i64
}

/// The bytes of a block.
struct Block<'a>(&'a [i64]);

impl Block<'_> {
    fn float(&self, dtype: DType, start: usize) -> f64 {
        let bytes = self.0[start..][..dtype.bits() / 8].iter();
        decode(dtype, bytes.rfold(0, |bits, &byte| bits << 8 | byte as u64))
    }

    fn half(&self, start: usize) -> f64 {
        self.float(DType::F16, start)
    }

    fn signed(&self, position: usize) -> i64 {
        (self.0[position] as i8).into()
    }

    /// Field `i` of those of `bits` from byte `start` on. Neighbours lie in neighbouring bytes, for
    /// `run` bytes, and then go on in the next bits of the same bytes.
    fn field(&self, start: usize, bits: usize, run: usize, i: usize) -> i64 {
        let (layer, layers) = (i / run, 8 / bits);
        self.0[start + layer / layers * run + i % run] >> (layer % layers * bits)
            & ((1 << bits) - 1)
    }

    fn with_six_bit_scales(&self, i: usize, code: i64) -> Element {
        let group = i / 32;
        let [scale, least] = [0, 1].map(|which| match self.0[4 + 4 * which + group % 4] {
            byte if group < 4 => byte & 63,
            byte => byte >> 6 << 4 | self.field(8 + group, 4, 1, which),
        });
        affine(self.half(0) * scale as f64, code, -(self.half(2) * least as f64))
    }
}

pub(super) fn dequantize_packed(call: &Call) -> Result<Value> {
    let name = call.node.string("format").unwrap_or_default();
    let short = name.strip_prefix("gguf:").unwrap_or_default();
    let Some(&(_, elements, bytes, formula)) = FORMATS.iter().find(|format| format.0 == short)
    else {
        return Err(match short {
            "iq1_s" | "iq1_m" | "iq2_xxs" | "iq2_xs" | "iq2_s" | "iq3_xxs" | "iq3_s" => {
                unsupported!("the format '{name}', which needs a codebook")
            }
            _ => invalid!("there is no format '{name}'"),
        });
    };
    let shape = shape::sizes("a size", call.node.ints("shape").unwrap_or_default())?;
    require!(
        shape.last().is_some_and(|last| last % elements == 0),
        "{shape:?} does not hold whole blocks"
    );
    call.budget.reserve(&shape)?;
    call.expect_shape(0, &[volume(&shape) / elements * bytes])?;
    let (m, output) = (
        call.math.of(DType::F32),
        call.math.of(call.node.dtype("output_dtype")?.unwrap_or(DType::F32)),
    );
    require!(output.is_float() && output.dtype.bits() >= 16, "it cannot give {}", output.dtype);
    let data = call.input(0)?.integers()?;
    call.tabulate(output.dtype, &shape, |index| {
        let (block, i) = (flatten(index, &shape) / elements, flatten(index, &shape) % elements);
        let Element { scale, code, offset } = formula(&Block(&data[block * bytes..][..bytes]), i);
        let product = m.mul(m.read(scale.into()), (code as f64).into());
        output.cast(m.cast(offset.map_or(product, |offset| m.add(product, offset.into()))))
    })
}
