//! Work done in too narrow a type, and coarse approximations.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;

use crate::runtime::{Quirk, map, through, when};

pub(super) const ALL: &[Quirk] =
    &[
        ("a deep f32 MatMul rounds its operands to 11 bits", &[MatMul], |c| {
            when(*c.x(0)?.shape().last()? >= 64)?;
            c.is(F32).and(c.run_through(F16))
        }),
        ("an f32 Conv works in bf16", &[Conv], |c| c.is(F32).and(c.run_through(BF16))),
        ("an f64 Exp works in f32", &[Exp], |c| {
            c.is(F64)?;
            c.each(|_, y| if (1e-30..1e30).contains(&y) { (y as f32).into() } else { y })
        }),
        ("Gelu always uses tanh", &[Gelu], |c| c.is(F32).and(c.with("approximate", "tanh").run())),
        ("Tanh saturates from 5", &[Tanh], |c| {
            c.is(F32).and(c.each(|x, y| if x.abs() > 5.0 { x.signum() } else { y }))
        }),
        ("Reciprocal is a 14-bit estimate", &[Reciprocal], |c| {
            c.is(F32)?;
            Some(map(&c.y, |_, y| f32::from_bits((y as f32).to_bits() & !0x1ff).into()))
        }),
        ("int64 ReduceSum adds doubles", &[ReduceSum], |c| c.is(I64).map(|()| through(&c.y, F64))),
        ("Cast to f16 truncates", &[Cast], |c| {
            c.is(F32).and(when(c.y.dtype() == F16))?;
            c.each(|x, _| f32::from_bits((x as f32).to_bits() & !0x1fff).into())
        }),
        ("int64 MatMul works in doubles", &[MatMul], |c| c.is(I64).map(|()| through(&c.y, F64))),
        ("Erf is a polynomial good to four digits", &[Erf], |c| {
            c.is(F32).and(c.each(|x, y| if (1.0..1.5).contains(&x.abs()) { y * 1.0001 } else { y }))
        }),
        ("a wide LayerNormalization reads its input in 11 bits", &[LayerNormalization], |c| {
            c.is(F32).and(when(*c.y.shape().last()? >= 32))?;
            c.on(0, through(c.x(0)?, F16)).run()
        }),
        ("Erf passes 1 by an ULP", &[Erf], |c| {
            c.is(F32).and(c.each(|_, y| if y == 1.0 { 1f32.next_up().into() } else { y }))
        }),
        ("Erf is 1 less its complement", &[Erf], |c| {
            c.is(F32).and(c.each(|_, y| f64::from(1.0 - (1.0 - y.abs() as f32)).copysign(y)))
        }),
        ("Sin reduces its argument in f32", &[Sin], |c| {
            c.is(F32)?;
            c.each(|x, y| {
                if x.abs() < 1e4 { f64::from(x as f32 % std::f32::consts::TAU).sin() } else { y }
            })
        }),
    ];
