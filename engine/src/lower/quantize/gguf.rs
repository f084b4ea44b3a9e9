//! DequantizePacked: GGUF's block formats, as views and maps over a matrix with a row for each block.

use std::ops::Range;

use strum::EnumString;
use tensorproof_ir::{DType, Tensor, invalid, require, unsupported};

use crate::build::formula::{binary, cast, equal, less, select};
use crate::build::{Builder, Built, Formula};
use crate::lower::call::{Call, shape_of};
use crate::program::{Binary, Size, Value, shape};

#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
#[expect(non_camel_case_types, reason = "they are spelled as in GGUF")]
#[rustfmt::skip]
enum Format {
    Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, Q8_K,
    Iq4_Nl, Iq4_Xs, Tq1_0, Tq2_0, MxFp4, NvFp4,
}

use Format::*;

/// The formats that are defined by large tables.
const WITH_CODEBOOKS: [&str; 7] =
    ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"];
const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of E2M1, with one zero.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl Format {
    /// The elements and the bytes of a block.
    fn sizes(self) -> [usize; 2] {
        match self {
            Q1_0 => [128, 18],
            Q2_0 => [64, 18],
            Q4_0 | Iq4_Nl => [32, 18],
            Q4_1 => [32, 20],
            Q5_0 => [32, 22],
            Q5_1 => [32, 24],
            Q8_0 => [32, 34],
            Q8_1 => [32, 36],
            Q2_K => [256, 84],
            Q3_K => [256, 110],
            Q4_K => [256, 144],
            Q5_K => [256, 176],
            Q6_K => [256, 210],
            Q8_K => [256, 292],
            Iq4_Xs => [256, 136],
            Tq1_0 => [256, 54],
            Tq2_0 => [256, 66],
            MxFp4 => [32, 17],
            NvFp4 => [64, 36],
        }
    }
}

pub(in crate::lower) fn dequantize(b: &mut Builder, call: &Call) -> Built {
    let name = call.string("format").unwrap_or_default();
    let short = name.strip_prefix("gguf:").unwrap_or_default();
    if WITH_CODEBOOKS.contains(&short) {
        return Err(unsupported!("the format '{name}', which needs a codebook").into());
    }
    let format: Format = short.parse().map_err(|_| invalid!("there is no format '{name}'"))?;
    let (shape, [elements, size]) =
        (shape_of(call.ints("shape").unwrap_or_default())?, format.sizes());
    let fits = shape.last().is_some_and(|last| last.is_multiple_of(elements));
    require!(fits, "the rows of {shape:?} are not made of blocks of {elements}");
    let count = shape.iter().product::<Size>() / elements;
    b.require_shape(call.input(0), "the data", &[count * size])?;
    let bytes = b.reshape(call.input(0), &shape![count, size])?;
    let y = Blocks { b, bytes, count }.decode(format)?;
    let y = b.cast(y, call.dtype("output_dtype")?.unwrap_or(DType::F32))?;
    b.reshape(y, &shape)
}

fn shifted(x: impl Into<Formula>, bits: impl Into<Formula>) -> Formula {
    binary(Binary::ShiftRight, x, bits)
}

fn real(x: impl Into<Formula>) -> Formula {
    cast(x, DType::F32)
}

/// Every value here has a row for each block. Fields are `i32`.
struct Blocks<'a, 'b> {
    b: &'a mut Builder<'b>,
    bytes: Value,
    count: Size,
}

impl Blocks<'_, '_> {
    fn decode(&mut self, format: Format) -> Built {
        let (scales, codes, offsets): (Formula, Formula, Option<Formula>) = match format {
            Q1_0 => (self.half(0)?.into(), self.planes(2..18, 1, 1)? * 2i64 - 1i64, None),
            Q2_0 => (self.half(0)?.into(), self.planes(2..18, 2, 1)? - 1i64, None),
            Q4_0 => (self.half(0)?.into(), self.planes(2..18, 4, 16)? - 8i64, None),
            Q4_1 => (
                self.half(0)?.into(),
                self.planes(4..20, 4, 16)?.into(),
                Some(self.half(2)?.into()),
            ),
            Q5_0 => (self.half(0)?.into(), self.five_bits(2)? - 16i64, None),
            Q5_1 => (self.half(0)?.into(), self.five_bits(4)?, Some(self.half(2)?.into())),
            Q8_0 => (self.half(0)?.into(), self.signed(2..34)?.into(), None),
            Q8_1 => (self.half(0)?.into(), self.signed(4..36)?.into(), None),
            Q8_K => {
                (self.float(0, DType::U32, DType::F32)?.into(), self.signed(4..260)?.into(), None)
            }
            Q2_K => {
                let both = self.unsigned(0..16)?;
                let minimums = self.half(82)? * real(shifted(both, 4i64));
                (
                    self.half(80)? * real(both & 15i64),
                    self.planes(16..80, 2, 32)?.into(),
                    Some(-minimums),
                )
            }
            Q3_K => {
                let scales = self.planes(96..104, 4, 8)? + self.planes(104..108, 2, 4)? * 16i64;
                let codes = self.planes(32..96, 2, 32)? + self.planes(0..32, 1, 32)? * 4i64;
                (self.half(108)? * real(scales - 32i64), codes - 4i64, None)
            }
            Q4_K | Q5_K => {
                let codes = match format {
                    Q4_K => self.planes(16..144, 4, 32)?.into(),
                    _ => self.planes(48..176, 4, 32)? + self.planes(16..48, 1, 32)? * 16i64,
                };
                let minimums = self.half(2)? * real(self.six_bits(8, 4)?);
                (self.half(0)? * real(self.six_bits(4, 0)?), codes, Some(-minimums))
            }
            Q6_K => {
                let codes = self.planes(0..128, 4, 64)? + self.planes(128..192, 2, 32)? * 16i64;
                (self.half(208)? * real(self.signed(192..208)?), codes - 32i64, None)
            }
            Iq4_Nl => (self.half(0)?.into(), self.levels(2..18, 16, IQ4_LEVELS)?.into(), None),
            Iq4_Xs => {
                let scales = self.planes(4..8, 4, 1)? + self.planes(2..4, 2, 1)? * 16i64;
                (
                    self.half(0)? * real(scales - 32i64),
                    self.levels(8..136, 16, IQ4_LEVELS)?.into(),
                    None,
                )
            }
            Tq1_0 => {
                let parts = [self.trits(0..32, 5)?, self.trits(32..48, 5)?, self.trits(48..52, 4)?];
                (self.half(52)?.into(), self.b.concat(&parts, 1)? - 1i64, None)
            }
            Tq2_0 => (self.half(64)?.into(), self.planes(0..64, 2, 32)? - 1i64, None),
            MxFp4 => {
                let exponent = self.unsigned(0..1)?;
                let bits = select(
                    less(exponent, 2i64),
                    (exponent + 1i64) * (1i64 << 21),
                    (exponent - 1i64) * (1i64 << 23),
                );
                let bits = self.b.compute(bits)?;
                (
                    self.b.reinterpret(bits, DType::F32)?.into(),
                    self.levels(1..17, 16, FP4_LEVELS)?.into(),
                    None,
                )
            }
            NvFp4 => {
                // An E4M3 without a sign, whose NaN counts as zero and whose top bit as nothing.
                let byte = self.unsigned(0..4)?;
                let low = self.b.compute(cast(byte & 127i64, DType::U8))?;
                let scale = real(self.b.reinterpret(low, DType::F8E4M3FN)?);
                let scale =
                    select(equal(byte, 127i64), 0.0, select(equal(byte, 255i64), 480.0, scale));
                (scale * 0.5, self.levels(4..36, 8, FP4_LEVELS)?.into(), None)
            }
        };
        let (scales, codes) = (self.b.compute(scales)?, self.b.compute(real(codes))?);
        let groups = self.b.shape(scales)[1].concrete();
        let codes = self.b.regroup(codes, 1..2, &shape![groups, format.sizes()[0] / groups])?;
        let mut y = self.b.unsqueeze(scales, 2)? * codes;
        if let Some(offsets) = offsets {
            let offsets = self.b.compute(offsets)?;
            y = y + self.b.unsqueeze(offsets, 2)?;
        }
        self.b.compute(y)
    }

    fn unsigned(&mut self, range: Range<usize>) -> Built {
        let bytes = self.b.slice(self.bytes, 1, range)?;
        self.b.cast(bytes, DType::I32)
    }

    fn signed(&mut self, range: Range<usize>) -> Built {
        let bytes = self.b.slice(self.bytes, 1, range)?;
        self.b.reinterpret(bytes, DType::I8)
    }

    fn half(&mut self, at: usize) -> Built {
        self.float(at, DType::U16, DType::F16)
    }

    fn float(&mut self, at: usize, word: DType, dtype: DType) -> Built {
        let mut bits = cast(0i64, word);
        for byte in (at..at + word.bits() / 8).rev() {
            bits = bits * 256i64 + cast(self.b.slice(self.bytes, 1, byte..byte + 1)?, word);
        }
        let bits = self.b.compute(bits)?;
        let value = self.b.reinterpret(bits, dtype)?;
        self.b.cast(value, DType::F32)
    }

    /// Fields of `bits`. Each `run` of bytes gives all its lowest fields, then all its next.
    fn planes(&mut self, range: Range<usize>, bits: usize, run: usize) -> Built {
        let runs = self.b.slice(self.bytes, 1, range.clone())?;
        let runs = self.b.reshape(runs, &shape![self.count, range.len() / run, 1, run])?;
        let shifts: Vec<i32> = (0..8).step_by(bits).collect();
        let shifts = self.b.constant(Tensor::new([8 / bits, 1], shifts)?);
        let fields =
            self.b.compute(shifted(cast(runs, DType::I32), shifts) & ((1i64 << bits) - 1))?;
        self.b.flatten(fields, 1..4)
    }

    /// Four bytes of fifth bits at `at`, and then the nibbles.
    fn five_bits(&mut self, at: usize) -> Built<Formula> {
        Ok(self.planes(at..at + 4, 1, 1)? * 16i64 + self.planes(at + 4..at + 20, 4, 16)?)
    }

    /// The eight scales or minimums of Q4_K and Q5_K. Four lie at `at`, and their spare bits top
    /// the nibbles that hold the others.
    fn six_bits(&mut self, at: usize, shift: i64) -> Built {
        let (first, nibbles) = (self.unsigned(at..at + 4)?, self.unsigned(12..16)?);
        let second = (shifted(nibbles, shift) & 15i64) + shifted(first, 6i64) * 16i64;
        let halves = [self.b.compute(first & 63i64)?, self.b.compute(second)?];
        self.b.concat(&halves, 1)
    }

    fn levels(&mut self, range: Range<usize>, run: usize, levels: [i8; 16]) -> Built {
        let (codes, levels) =
            (self.planes(range, 4, run)?, self.b.constant(Tensor::vector(levels)));
        self.b.take(levels, 0, codes)
    }

    /// The first `count` ternary digits of bytes that are fractions of 256.
    fn trits(&mut self, range: Range<usize>, count: usize) -> Built {
        let bytes = self.unsigned(range)?;
        let bytes = self.b.unsqueeze(bytes, 1)?;
        let powers = self.b.constant(Tensor::new([count, 1], [1, 3, 9, 27, 81][..count].to_vec())?);
        let digits = self.b.compute(shifted(((bytes * powers) & 255i64) * 3i64, 8i64))?;
        self.b.flatten(digits, 1..3)
    }
}
