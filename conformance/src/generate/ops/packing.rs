//! Packed codes.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, signed};

pub(super) fn repack(op: Op, x: Value) -> Generated {
    let (g, words) = (x.draft, x.draft.pick(&[DType::U8, DType::U32]));
    let bits = g.sometimes(55, || g.int(1..=8));
    let grouped = [(3, 5), (3, 39), (5, 3), (6, 7), (10, 18), (2, 62), (256, 7), (255, 1)];
    let (radix, size) = bits.map_or_else(|| g.pick(&grouped), |bits| (1 << bits, 1));
    let mut shape = g.shape(g.size(1..=3));
    let axis = g.below(shape.len());
    shape[axis] = g.pick(&[shape[axis], g.size(0..=70)]);
    let spelled = g.spell_axis(axis, shape.len());
    let node = |op, operand| {
        let node = g.node(op, [operand]).or_default("axis", spelled, -1).given("bits", bits);
        if bits.is_some() { node } else { node.with("radix", radix).with("group_size", size) }
    };
    let count = g.integers(DType::I64, &[], &[shape[axis] as i64]);
    // Any bits are codes if the radix is a power of two, and the padding is then not clear.
    if let (Op::Unpack, Some(bits)) = (op, bits) {
        shape[axis] = (shape[axis] * bits as usize).div_ceil(words.bits());
        return Some(node(op, g.leaf(Role::Data, words, &shape, Bits)).input(count).output());
    }
    let codes = g.leaf(Role::Data, DType::U8, &shape, Whole(0, radix - 1));
    let packed =
        node(Op::Pack, codes).or_default("output_type", words, DType::U8).giving(words).output();
    Some(if op == Op::Pack { packed } else { node(op, packed).input(count).output() })
}

/// Each format that we have, with the elements and the bytes of its block.
#[rustfmt::skip]
const FORMATS: [(&str, usize, usize); 20] = [
    ("q1_0", 128, 18), ("q2_0", 64, 18), ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22),
    ("q5_1", 32, 24), ("q8_0", 32, 34), ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110),
    ("q4_k", 256, 144), ("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292),
    ("iq4_nl", 32, 18), ("iq4_xs", 256, 136), ("tq1_0", 256, 54), ("tq2_0", 256, 66),
    ("mxfp4", 32, 17), ("nvfp4", 64, 36),
];

pub(super) fn dequantize(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (format, elements, bytes) = g.pick(&FORMATS);
    let (rows, blocks) = (g.pick(&[0, 1, 1, 2, 2, 3]), g.size(1..=2));
    let shape = [rows, blocks * elements];
    let data = g.leaf(Role::Data, DType::U8, &[rows * blocks * bytes], Bits);
    let dtypes = &g.schema(op)?.outputs[0].dtypes;
    let dtype = g.sometimes(50, || g.dtype(dtypes));
    let node = g.node(op, [data]).with("format", format!("gguf:{format}"));
    let node = node.with("shape", signed(&shape[usize::from(rows == 1)..]));
    Some(node.given("output_dtype", dtype).giving(dtype.unwrap_or(DType::F32)).output())
}
