//! Ops on weights of a few bits, with a scale and a zero point for each block.

use itertools::Itertools;
use tensorproof_ir::{DType, invalid, require};

use super::{biased, refuse};
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Extreme, Interval, Math, Row, Scalar};
use crate::ops::product::reserve_products;
use crate::shape::{self, flatten, volume};
use crate::value::Value;

fn bits(call: &Call) -> Result<usize> {
    let bits = call.int("bits", 4);
    require!(matches!(bits, 2 | 4 | 8), "'bits' must be 2, 4 or 8, not {bits}");
    Ok(bits as usize)
}

fn block_size(call: &Call) -> Result<usize> {
    let size = call.positive_or("block_size", 128)?;
    require!(size >= 16 && size.is_power_of_two(), "'block_size' cannot be {size}");
    Ok(size)
}

/// Number `index` of the codes that start at byte `start`, low bits first.
fn code(bytes: &Value, start: usize, index: usize, bits: usize) -> Scalar {
    let all = (1 << bits) - 1;
    match bytes.get(start + index * bits / 8).int().only() {
        Some(byte) => f64::from((byte as u8 >> (index * bits % 8)) & all as u8).into(),
        None => Interval::new(0.0, all.into()).into(),
    }
}

/// `(code - zero_point) * scale`, which may be multiplied out.
fn dequantize(m: &Math, code: Scalar, zero_point: Scalar, scale: Scalar) -> Scalar {
    m.store(m.mul(m.sub(code, zero_point), m.read(scale)))
}

// The positions of MatMulNBits' inputs.
const B: usize = 1;
const SCALES: usize = 2;
const ZERO_POINTS: usize = 3;
const GROUPS: usize = 4;
const BIAS: usize = 5;

pub(in crate::ops) fn mat_mul(call: &Call) -> Result<Value> {
    refuse(&[(call.int("weight_prepacked", 0) != 0, "'weight_prepacked'")])?;
    let (m, a, b, scales) = (&call.math, call.input(0)?, call.input(B)?, call.input(SCALES)?);
    let (depth, width, bits, block) =
        (call.positive("K")?, call.positive("N")?, bits(call)?, block_size(call)?);
    let level = call.int("accuracy_level", 0);
    require!((0..=4).contains(&level), "'accuracy_level' cannot be {level}");
    let (&length, batch) = a.shape().split_last().ok_or_else(|| invalid!("A is a scalar"))?;
    let shape = [batch, &[width]].concat();
    reserve_products(call, &shape, length, depth)?;
    let (blocks, blob) = (depth.div_ceil(block), block / 8 * bits);
    let fits = call
        .dimensions::<3>(B)?
        .iter()
        .zip([width, blocks, blob])
        .all(|(&n, full)| n == full || n == 0);
    require!(fits, "B must have shape {:?}, not {:?}", [width, blocks, blob], b.shape());
    if b.count() == 0 {
        return biased(
            call,
            &call.tabulate(m.dtype, &shape, |_| m.either_zero(m.zero()))?,
            call.optional(BIAS),
        );
    }
    // Older files have these flat.
    let expect_rows = |index, length: usize| match call.optional(index).map(Value::rank) {
        Some(1) => call.expect_shape(index, &[width * length]),
        _ => call.expect_shape(index, &[width, length]),
    };
    let zero_points = call.optional(ZERO_POINTS);
    let (is_packed, packed) =
        (zero_points.is_some_and(|it| it.dtype() == DType::U8), (blocks * bits).div_ceil(8));
    let has_type = is_packed || zero_points.is_none_or(|it| it.dtype() == m.dtype);
    require!(has_type, "the zero points must be bytes or have the type of A");
    expect_rows(SCALES, blocks)?;
    expect_rows(ZERO_POINTS, if is_packed { packed } else { blocks })?;
    call.budget.spend(&[width, depth], STEPS_PER_ELEMENT)?;
    let groups = groups(call, depth, block)?;

    let a = a.iter().map(|x| m.read(x)).collect_vec();
    let row =
        |row: &[Scalar]| row.chunks(block).flat_map(|block| at_level(m, block, level)).collect();
    let rows: Vec<Row> = a.chunks(depth).map(row).collect();
    let mut y = vec![m.zero(); volume(&shape)];
    for n in 0..width {
        let zero_point = |at: usize| match zero_points {
            Some(given) if is_packed => code(given, n * packed, at, bits),
            Some(given) => m.read(given.get(n * blocks + at)),
            None => f64::from(1 << (bits - 1)).into(),
        };
        let weight = |k: usize| {
            let scale = scales.get(n * blocks + groups[k]);
            dequantize(m, code(b, n * blocks * blob, k, bits), zero_point(groups[k]), scale)
        };
        let column: Row = (0..depth).map(weight).collect();
        for (at, row) in rows.iter().enumerate() {
            y[at * width + n] = m.either_zero(m.dot(row, &column));
        }
    }
    biased(call, &call.result(m.dtype, &shape, y)?, call.optional(BIAS))
}

/// For each row of the weights, the block whose scale and zero point it has.
fn groups(call: &Call, depth: usize, block: usize) -> Result<Vec<usize>> {
    let Some(given) = call.list("g_idx", GROUPS)? else {
        return Ok((0..depth).map(|k| k / block).collect());
    };
    let (blocks, count) = (depth.div_ceil(block), given.len());
    require!(
        [depth, blocks * block].contains(&count),
        "g_idx has {count} entries, but 'K' is {depth}"
    );
    let groups = shape::sizes("an entry of g_idx", &given[..depth])?;
    require!(groups.iter().all(|&group| group < blocks), "g_idx names a block past the {blocks}");
    Ok(groups)
}

/// One block of A as `accuracy_level` lets it be read: as it is, in the type that the level names,
/// or in that of a more accurate level.
fn at_level(m: &Math, block: &[Scalar], level: i64) -> Vec<Scalar> {
    const F16_RANGE: std::ops::RangeInclusive<f64> = 1.0 / 16384.0..=65504.0;
    if level < 2 || m.rules.concrete {
        return block.to_vec();
    }
    let largest = m.extreme(Extreme::Max, block.iter().map(|&x| m.abs(x))).settled();
    let is_finite = block.iter().all(|x| x.bounds().is_finite() && !x.bounds().nan);
    let read = |&x: &Scalar| {
        let mut forms = x.settled();
        // Outside its range f16 is not the more accurate.
        if level == 2 || F16_RANGE.contains(&x.bounds().magnitude()) {
            forms = forms.union(m.of(DType::F16).store(x.settled()));
        }
        if level >= 3 {
            forms = forms.union(m.of(DType::BF16).store(x.settled()));
        }
        match level {
            // No byte stands for an infinity, or for anything in a block that has one.
            4 if !is_finite => m.anything(),
            4 => forms.union(in_int8(m, x.settled(), largest)),
            _ => forms,
        }
    };
    block.iter().map(read).collect()
}

/// `x` on the symmetric grid of bytes that just reaches the `largest` magnitude in its block.
fn in_int8(m: &Math, x: Scalar, largest: Scalar) -> Scalar {
    if x.bounds().magnitude() == 0.0 {
        return x;
    }
    let step = m.store(m.blur(m.div(largest, m.constant(127)), 2.0));
    // Ties may go either way, as they do once the quotient is blurred.
    let steps = m.blur(m.div(x, step), 2.0).bounds();
    let steps =
        if steps.nan { Interval::NUMBERS } else { steps }.map(|n| n.round().clamp(-127.0, 127.0));
    m.blur(m.mul(steps.into(), step), 2.0)
}

pub(in crate::ops) fn gather(call: &Call) -> Result<Value> {
    let (data, indices, scales) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let (m, zero_points, rank) = (call.math.of(scales.dtype()), call.optional(3), data.rank());
    let gathered = shape::axis(call.int("gather_axis", 0), rank)?;
    let quantized = shape::axis(call.int("quantize_axis", 1), rank)?;
    let (is_float, is_bytes) = (data.dtype().is_float(), data.dtype() == DType::U8);
    let bits = if is_bytes { bits(call)? } else { 8 };
    require!(!is_bytes || gathered == 0, "bytes can only be gathered along axis 0");
    require!(
        bits == 8 || gathered != quantized,
        "packed bytes cannot be gathered along their blocks"
    );
    require!(!is_float || zero_points.is_none(), "floats have no zero point");
    let mut sizes = data.shape().to_vec();
    sizes[rank - 1] *= 8 / bits;
    let is_one_block = is_float && call.int("block_size", 128) == 0;
    let block = if is_one_block { sizes[quantized].max(1) } else { block_size(call)? };
    let mut blocks = sizes.clone();
    blocks[quantized] = sizes[quantized].div_ceil(block);
    for (axis, &size) in scales.shape().iter().enumerate().take(rank) {
        if is_float && size == 1 && axis != quantized {
            blocks[axis] = 1;
        }
    }
    call.expect_shape(2, &blocks)?;
    call.expect_shape(
        3,
        &[&blocks[..rank - 1], &[(blocks[rank - 1] * bits).div_ceil(8)]].concat(),
    )?;

    let element = |x: &Value, index: &[usize]| match is_bytes {
        true => code(
            x,
            flatten(&index[..rank - 1], &x.shape()[..rank - 1]) * x.shape()[rank - 1],
            index[rank - 1],
            bits,
        ),
        false => x.get(flatten(index, x.shape())).bounds().into(),
    };
    let default = Scalar::from(if is_bytes { f64::from(1 << (bits - 1)) } else { 0.0 });
    let (chosen, after) = (indices.integers()?, gathered + indices.rank());
    let shape = [&sizes[..gathered], indices.shape(), &sizes[gathered + 1..]].concat();
    call.tabulate(m.dtype, &shape, |index| {
        let chosen = chosen[flatten(&index[gathered..after], indices.shape())];
        let Ok(chosen) = shape::position("index", chosen, sizes[gathered]) else {
            return m.either_zero(m.zero());
        };
        let source = [&index[..gathered], &[chosen], &index[after..]].concat();
        let mut own = source.clone();
        own[quantized] /= block;
        own.iter_mut().zip(&blocks).for_each(|(i, size)| *i %= size);
        let zero_point = zero_points.map_or(default, |given| element(given, &own));
        let scale = scales.get(flatten(&own, &blocks));
        m.either_zero(dequantize(&m, m.store(element(data, &source)), zero_point, scale))
    })
}
