//! Weights of a few bits, with a scale and a zero point for each block.

use tensorproof_ir::{DType, require};

use super::{add_bias, refuse_if};
use crate::build::formula::{cast, less, less_or_equal, select};
use crate::build::{Builder, Built, Formula, resized, spliced};
use crate::lower::call::{Call, axis_of};
use crate::program::{LowBit, Operation, Size, Value, shape};

fn bits(call: &Call) -> Built<usize> {
    let bits = call.positive("bits", Some(4))?;
    require!([2, 4, 8].contains(&bits), "'bits' must be 2, 4 or 8, not {bits}");
    Ok(bits)
}

fn block_size(call: &Call) -> Built<usize> {
    let size = call.positive("block_size", Some(128))?;
    require!(
        size.is_power_of_two() && size >= 16,
        "'block_size' must be a power of two from 16 up, not {size}"
    );
    Ok(size)
}

/// The first `count` codes of `bits` bits in each row of `bytes`.
fn unpack(b: &mut Builder, bytes: Value, bits: usize, count: Size) -> Built {
    let last = b.rank(bytes) - 1;
    if bits == 8 {
        return b.prefix(bytes, last, count);
    }
    let shape = resized(b.shape(bytes), last, b.shape(bytes)[last] * 8 / bits);
    let flat = b.reshape(bytes, &[b.count(bytes)])?;
    let codes =
        b.push(Operation::Unpack, &[flat], if bits == 4 { DType::U4 } else { DType::U2 }, &shape)?;
    b.prefix(codes, last, count)
}

/// `(codes - zeros) * scales` in `f32`, where each `block` along `axis` has a scale and a zero.
fn dequantize(
    b: &mut Builder,
    codes: Value,
    [scales, zeros]: [Value; 2],
    axis: usize,
    block: usize,
) -> Built {
    let (shape, blocks) = (b.dims(codes), b.shape(scales)[axis]);
    let block = shape[axis].clamp(1, block);
    let codes = b.cast(codes, DType::F32)?;
    let codes = b.pad_with(codes, axis, [Size::ZERO, blocks * block - shape[axis]], 0.0)?;
    let codes = b.regroup(codes, axis..axis + 1, &[blocks, block])?;
    let zeros = b.broadcast(zeros, &b.dims(scales))?;
    let (scales, zeros) = (b.unsqueeze(scales, axis + 1)?, b.unsqueeze(zeros, axis + 1)?);
    let y = b.compute((codes - cast(zeros, DType::F32)) * cast(scales, DType::F32))?;
    let y = b.flatten(y, axis..axis + 2)?;
    b.prefix(y, axis, shape[axis])
}

pub(in crate::lower) fn matmul(b: &mut Builder, call: &Call) -> Built {
    refuse_if(call.is_set("weight_prepacked"), "'weight_prepacked'")?;
    let [x, bytes, scales] = call.required();
    let (depth, columns) = (call.positive("K", None)?, call.positive("N", None)?);
    let (bits, block, level) =
        (bits(call)?, block_size(call)?, call.int("accuracy_level").unwrap_or(0));
    require!((0..=4).contains(&level), "'accuracy_level' must be 0 to 4, not {level}");
    require!(b.shape(x).last() == Some(&depth.into()), "A is {:?}, but 'K' is {depth}", b.shape(x));
    let (blocks, shape) = (depth.div_ceil(block), resized(b.shape(x), b.rank(x) - 1, columns));
    let (full, given) = ([columns, blocks, block * bits / 8], b.sizes::<3>(bytes, "B")?);
    require!(
        (0..3).all(|axis| given[axis] == 0 || given[axis] == full[axis]),
        "B must be {full:?}, not {given:?}"
    );
    let y = if given.contains(&Size::ZERO) {
        b.full(DType::F32, &shape, 0.0)?
    } else {
        let by_column = |b: &mut Builder, x: Value, name: &str, each: usize| {
            if b.shape(x) != [columns * each] {
                b.require_shape(x, name, &shape![columns, each])?;
            }
            b.reshape(x, &shape![columns, each])
        };
        let scales = by_column(b, scales, "the scales", blocks)?;
        let zeros = match call.optional(3) {
            Some(packed) if b.dtype(packed) == DType::U8 => {
                let packed = by_column(b, packed, "the zero points", (blocks * bits).div_ceil(8))?;
                Some(unpack(b, packed, bits, blocks.into())?)
            }
            Some(zeros) => {
                require!(
                    b.dtype(zeros) == b.dtype(x),
                    "the zero points cannot be {}",
                    b.dtype(zeros)
                );
                Some(by_column(b, zeros, "the zero points", blocks)?)
            }
            None => None,
        };
        let form =
            LowBit { bits, block, quantizes: level == 4 && block <= LowBit::LONGEST_QUANTIZED };
        let y = match call.optional(4) {
            Some(groups) => {
                let middle = b.scalar(DType::F32, f64::from(1 << (bits - 1)))?;
                regrouped_product(b, x, [bytes, scales, zeros.unwrap_or(middle)], groups, form)?
            }
            None => product(b, x, [bytes, scales], zeros, form)?,
        };
        b.reshape(y, &shape)?
    };
    let y = add_bias(b, y, call.optional(5))?;
    call.finish(b, y)
}

/// The rows of `x` times weights whose parts have a row for each column.
fn product(
    b: &mut Builder,
    x: Value,
    [bytes, scales]: [Value; 2],
    zeros: Option<Value>,
    form: LowBit,
) -> Built {
    let ([columns, blocks, _], last) = (b.sizes(bytes, "B")?, b.rank(x) - 1);
    let x = b.widen(x)?;
    let x = b.pad_with(x, last, [Size::ZERO, blocks * form.block - b.shape(x)[last]], 0.0)?;
    let mut args = vec![x, b.flatten(bytes, 1..3)?, scales];
    args.extend(zeros.map(|zeros| b.cast(zeros, DType::F32)).transpose()?);
    let shape = resized(b.shape(x), last, columns);
    b.push(Operation::LowBitMatMul { form, epilogue: Vec::new() }, &args, DType::F32, &shape)
}

/// As [`product`], where `groups` names each row's block. The weights cannot then stay packed.
fn regrouped_product(
    b: &mut Builder,
    x: Value,
    [bytes, scales, zeros]: [Value; 3],
    groups: Value,
    form: LowBit,
) -> Built {
    let ([_, blocks, _], depth) = (b.sizes(bytes, "B")?, b.shape(x)[b.rank(x) - 1]);
    if b.shape(groups) != [blocks * form.block] {
        b.require_shape(groups, "g_idx", &[depth])?;
    }
    let groups = b.prefix(groups, 0, depth)?;
    let (groups, zeros) =
        (b.checked_indices(groups, blocks)?, b.broadcast(zeros, &b.dims(scales))?);
    let (parameters, bytes) =
        ([b.take(scales, 1, groups)?, b.take(zeros, 1, groups)?], b.flatten(bytes, 1..3)?);
    let codes = unpack(b, bytes, form.bits, depth)?;
    let weights = dequantize(b, codes, parameters, 1, 1)?;
    let weights = b.swap_axes(weights, 0, 1)?;
    b.matmul(x, weights)
}

/// Gathers the stored rows first, so that only they are unpacked.
pub(in crate::lower) fn gather(b: &mut Builder, call: &Call) -> Built {
    let ([data, indices, scales], zeros) = (call.required(), call.optional(3));
    let (stored, dtype, last) = (b.dtype(data), b.dtype(scales), b.rank(data).saturating_sub(1));
    let axis = axis_of(call.int("gather_axis").unwrap_or(0), b.rank(data))?;
    let blocked = axis_of(call.int("quantize_axis").unwrap_or(1), b.rank(data))?;
    let bits = if stored == DType::U8 { bits(call)? } else { 8 };
    require!(stored != DType::U8 || axis == 0, "'gather_axis' must be 0 for bytes, not {axis}");
    require!(
        bits == 8 || axis != blocked,
        "codes of {bits} bits cannot be gathered along their blocks"
    );
    require!(zeros.is_none() || !stored.is_float(), "{stored} has no zero point");
    let shape = resized(b.shape(data), last, b.shape(data)[last] * 8 / bits);
    let block = match call.int("block_size") {
        Some(0) if stored.is_float() => shape[blocked].max(1).concrete(),
        _ => block_size(call)?,
    };
    let blocks = resized(&shape, blocked, shape[blocked].div_ceil(block));
    let may_repeat = stored.is_float()
        && b.rank(scales) == blocks.len()
        && b.shape(scales)[blocked] == blocks[blocked];
    let scales = if may_repeat { b.broadcast(scales, &blocks)? } else { scales };
    b.require_shape(scales, "the scales", &blocks)?;
    if let Some(zeros) = zeros {
        b.require_shape(
            zeros,
            "the zero points",
            &resized(&blocks, last, (blocks[last] * bits).div_ceil(8)),
        )?;
    }
    let (size, result) = (shape[axis], spliced(&shape, axis..axis + 1, b.shape(indices)));
    if size == 0 {
        return b.full(dtype, &result, 0.0);
    }

    let indices = b.reshape(indices, &[b.count(indices)])?;
    let indices = b.cast(indices, DType::I64)?;
    let is_inside = b.compute(less_or_equal(-size, indices) & less(indices, size))?;
    let from_start = select(less(indices, 0.0), indices + size, indices);
    let rows = b.compute(select(is_inside, from_start, 0.0))?;
    // Along the gathered axis, each row brings its own block's scale.
    let (scale_rows, block) =
        if axis == blocked { (b.compute(rows / block)?, 1) } else { (rows, block) };
    let mut codes = |x: Value, rows: Value, count: Size| {
        let taken = b.take(x, axis, rows)?;
        if bits == 8 { Ok(taken) } else { unpack(b, taken, bits, count) }
    };
    let zeros = zeros.map(|zeros| codes(zeros, scale_rows, blocks[last])).transpose()?;
    let codes = codes(data, rows, shape[last])?;
    let middle = if stored == DType::U8 { f64::from(1 << (bits - 1)) } else { 0.0 };
    let zeros = zeros.map_or_else(|| b.scalar(DType::F32, middle), Ok)?;
    let scales = b.take(scales, axis, scale_rows)?;
    let y = dequantize(b, codes, [scales, zeros], blocked, block)?;
    let is_inside = Formula::from(b.align(is_inside, axis, shape.len())?);
    let y = b.compute(cast(select(is_inside, y, 0.0), dtype))?;
    b.reshape(y, &result)
}
