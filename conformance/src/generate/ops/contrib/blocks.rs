//! Weights of a few bits, with a scale and a zero point for each block.

use tensorproof_ir::{DType, Op};

use super::dares;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, volume};
use crate::generate::ops::data::SUMMABLE;

pub(in crate::generate::ops) fn matmul(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (bits, block) = (g.pick(&[4, 4, 4, 8, 2]), g.pick(&[16, 16, 32, 32, 32, 64, 128, 256]));
    let shape = x.prefer(SUMMABLE).shape_or(|| {
        let whole = block * g.size(1..=(256 / block).clamp(2, 5));
        let depth = if g.chance(30) { g.size(1..=whole) } else { whole };
        let rows =
            g.resizable(g.weighted(&[(3, 1), (4, g.size(2..=9)), (1, g.near_threshold(32))]));
        g.pick(&[
            vec![rows, depth],
            vec![rows, depth],
            vec![g.size(1..=2), rows, depth],
            vec![depth],
        ])
    })?;
    let depth = *shape.last().filter(|&&depth| depth > 0)?;
    let wide = g.near_threshold(if volume(&shape) < 2000 { 64 } else { 16 });
    let (columns, blocks) = (g.weighted(&[(2, g.size(1..=9)), (1, wide)]), depth.div_ceil(block));
    let codes = g.leaf(Role::Weight, DType::U8, &[columns, blocks, block * bits / 8], Bits);
    let is_flat = g.chance(15);
    let by_column = |each: usize| if is_flat { vec![columns * each] } else { vec![columns, each] };
    let scales = x.filled(
        &by_column(blocks),
        if x.fill().is_exact() { PowersOfTwo } else { Within(-0.1, 0.1) },
    );
    let zeros = g.sometimes(55, || match g.below(4) {
        0 if bits < 8 || dares(g) => {
            x.filled(&by_column(blocks), g.pick(&[Whole(0, 3), Within(0.0, 3.0)]))
        }
        _ => g.leaf(Role::Weight, DType::U8, &by_column((blocks * bits).div_ceil(8)), Bits),
    });
    let groups = (g.chance(8) && (bits == 4 || dares(g)))
        .then(|| g.leaf(Role::Weight, DType::I32, &[depth], Whole(0, blocks as i64 - 1)));
    let node = g.node(op, [x, codes, scales]).input(zeros).input(groups);
    let node = node.input(g.sometimes(35, || x.weights(&[columns])));
    let node =
        node.with("K", depth as i64).with("N", columns as i64).with("block_size", block as i64);
    let level: i64 = g.pick(&[0, 0, 0, 0, 1, 2, 3, 4, 4, 4, 4]);
    Some(node.or_default("bits", bits as i64, 4).or_default("accuracy_level", level, 0).output())
}

pub(in crate::generate::ops) fn gather(op: Op, x: Value) -> Generated {
    let (g, stored) = (x.draft, x.dtype());
    let (is_bytes, mut block) = (stored == DType::U8, g.pick(&[16, 16, 32, 128]));
    let bits = if is_bytes { g.pick(&[4, 4, 8, 2]) } else { 8 };
    let stored_shape = x.prefer(&[(1, Bits)]).shape_or(|| {
        let mut shape: Vec<_> = (0..g.pick(&[2, 2, 2, 3, 1])).map(|_| g.size(1..=4)).collect();
        let long = if is_bytes || g.chance(60) { shape.len() - 1 } else { g.below(shape.len()) };
        shape[long] =
            (g.pick(&[block, 2 * block, 3 * block, g.size(1..=3 * block)]) * bits).div_ceil(8);
        shape
    })?;
    ensure(!stored_shape.is_empty() && !stored_shape.contains(&0))?;
    let (rank, mut shape) = (stored_shape.len(), stored_shape);
    shape[rank - 1] *= 8 / bits;
    let (axis, blocked) =
        if is_bytes { (0, rank - 1) } else { (g.below(rank), g.busy_axis(&shape)) };
    ensure((axis != blocked || bits == 8) && (rank > 1 || dares(g)))?;
    let mut blocks =
        if stored.is_float() && g.chance(30) { g.with_ones(&shape) } else { shape.clone() };
    blocks[blocked] = shape[blocked].div_ceil(block);
    if stored.is_float() && g.chance(25) {
        (block, blocks[blocked]) = (0, 1);
    }
    let scales =
        g.leaf(Role::Weight, g.operand_dtype(op, 2)?, &blocks, g.pick(&[PowersOfTwo, Smooth]));
    blocks[rank - 1] = (blocks[rank - 1] * bits).div_ceil(8);
    let zeros =
        (g.chance(55) && !stored.is_float()).then(|| g.leaf(Role::Weight, stored, &blocks, Bits));
    let reach = shape[axis] as i64 + g.pick(&[0, 0, 0, 2]);
    let chosen: Vec<_> = (0..g.size(0..=2)).map(|_| g.resizable(g.size(1..=3))).collect();
    let indices = g.leaf(Role::Data, g.index_dtype(op, 1), &chosen, Whole(-reach, reach - 1));
    let node =
        g.node(op, [x, indices, scales]).input(zeros).or_default("block_size", block as i64, 128);
    let node = node.or_default("bits", if is_bytes { bits as i64 } else { 4 }, 4);
    let node = node.or_default("gather_axis", g.spell_axis(axis, rank), 0);
    Some(node.or_default("quantize_axis", g.spell_axis(blocked, rank), 1).output())
}
