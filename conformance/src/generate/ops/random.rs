//! Random ops, which are judged on type, shape and range.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Value, signed};

pub(super) fn real(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.draft.shape(x.draft.size(1..=3)));
    let is_like = g.has(op, "input");
    let dtypes = &g.schema(op)?.outputs[0].dtypes;
    let dtype = (!dtypes.contains(&x.dtype()) || g.chance(60)).then(|| g.dtype(dtypes));
    let node = match is_like {
        true => g.node(op, [x]).giving(dtype.unwrap_or(x.dtype())),
        false => g.node(op, []).with("shape", signed(&shape)).giving(dtype.unwrap_or(DType::F32)),
    };
    // A range far from zero is narrow beside its values, and so shows an attribute that is ignored.
    let (centre, width) = (g.pick(&[-40.0, 24.0, 100.0, 100.0]), g.pick(&[0.125, 0.25, 0.0]));
    let node = match (g.chance(85), g.has(op, "mean")) {
        (false, _) => node,
        (true, true) => node.with("mean", centre).with("scale", width),
        (true, false) => node.with("low", centre).with("high", centre + 1.0 + width),
    };
    Some(node.given("dtype", dtype).maybe("seed", g.coefficient()).output())
}

pub(super) fn bernoulli(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.prefer(&[(3, Whole(0, 1)), (1, Within(0.0, 1.0))]).shape()?;
    let dtypes = &g.schema(op)?.outputs[0].dtypes;
    let dtype = g.sometimes(50, || g.dtype(dtypes));
    let node = g.node(op, [x]).given("dtype", dtype).maybe("seed", g.coefficient());
    Some(node.giving(dtype.unwrap_or(x.dtype())).output())
}

pub(super) fn multinomial(op: Op, x: Value) -> Generated {
    let (g, [batch, classes]) = (x.draft, [4, 9].map(|most| x.draft.size(1..=most)));
    // Two classes of each row are possible, so that the others show.
    let row = |_| {
        let possible = [g.below(classes), g.below(classes)];
        (0..classes).map(move |class| {
            if possible.contains(&class) { g.int(-2..=2) as f64 } else { f64::NEG_INFINITY }
        })
    };
    let logits = match g.chance(80) {
        true => {
            g.numbers(x.dtype(), &[batch, classes], &(0..batch).flat_map(row).collect::<Vec<_>>())
        }
        false => x.filled(&[batch, classes], Large),
    };
    let dtype = g.sometimes(60, || g.pick(&[DType::I32, DType::I64]));
    let node = g.node(op, [logits]).given("dtype", dtype).maybe("sample_size", g.int(1..=40));
    Some(node.maybe("seed", g.coefficient()).giving(dtype.unwrap_or(DType::I32)).output())
}
