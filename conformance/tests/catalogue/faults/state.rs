//! Faults that one run leaves for the next.

use tensorproof_ir::Op::*;
use tensorproof_ir::Tensor;

use crate::runtime::{Call, Quirk, cut, map, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("the Conv that is compiled for the fifth run has no bias", &[Conv], |c| {
        when(c.history().count() >= 4).and(c.on(2, None).run())
    }),
    ("Conv packs fed weights only once", &[Conv], |c| {
        c.on(1, c.history().next()?.x(1)?.clone()).run()
    }),
    ("Reshape's plan is kept by the shapes of its operands", &[Reshape], |c| {
        let old =
            c.history().find(|old| old.x(0).map(|x| x.shape()) == c.x(0).map(|x| x.shape()))?;
        c.on(1, old.x(1)?.clone()).run()
    }),
    ("ReduceMean keeps its first divisor", &[ReduceMean], |c| {
        let terms = |call: &Call| Some(call.x(0)?.count() as f64 / call.y.count() as f64);
        let ratio = terms(c)? / terms(c.history().next()?)?;
        Some(map(&c.y, |_, y| y * ratio))
    }),
    ("Pad does not clear its reused buffer", &[Pad], |c| {
        let old = c.history().next_back().filter(|old| old.y.count() > c.y.count())?;
        when(c.x(2).is_none() && c.node.attributes.is_empty())?;
        let stale = values(&old.y);
        Some(map(&c.y, |at, y| if y == 0.0 { stale[at] } else { y }))
    }),
    ("Gemm accumulates into its constant bias", &[Gemm], |c| {
        let old = c
            .history()
            .next_back()
            .filter(|old| c.constant(2).is_some_and(|bias| bias.ty() == old.y.ty()))?;
        c.on(2, old.y.clone()).run()
    }),
    ("Transpose's plan is kept by element count", &[Transpose], |c| {
        let old = c.history().find(|old| old.y.count() == c.y.count() && old.y.ty() != c.y.ty())?;
        let same_bytes = Tensor::from_bytes(old.x(0)?.ty().clone(), c.x(0)?.bytes().clone());
        c.on(0, same_bytes.ok()).run()
    }),
    ("If keeps its first condition", &[If], |c| {
        let old = c.history().next().filter(|old| old.x(0) != c.x(0) && old.y.ty() == c.y.ty())?;
        Some(old.y.clone())
    }),
    ("MatMul's scratch does not grow with its rows", &[MatMul], |c| {
        let (old, rank) = (c.history().next()?.y.shape(), c.y.shape().len());
        c.constant(1).and(when(rank >= 2))?;
        Some(cut(&c.y, rank - 2, old[rank - 2]))
    }),
    ("Conv keeps its SAME padding when the input's size changes", &[Conv], |c| {
        when(c.node.string("auto_pad")? == "SAME_UPPER" && c.exceeds("strides", 1))?;
        let old = c.history().next()?.x(0)?.shape();
        when(old[2..] != c.x(0)?.shape()[2..])?;
        c.with("auto_pad", "SAME_LOWER").run()
    }),
    ("MatMul repeats its second result on the third run", &[MatMul], |c| {
        c.constant(1)?;
        Some(c.history().nth(1).filter(|old| old.y.ty() == c.y.ty())?.y.clone())
    }),
];
