//! Times float8, maps, encodings, convolutions and training, each small and large.
//!
//! `cargo run --release --example graphcore_speed [FILTER]`

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensorproof_engine::graphcore::conv::{
    ConvArgs, ConvParams, Convolver, MultiConvOptions, PlanType,
};
use tensorproof_engine::graphcore::encode::{OneHot, ViewMut, iota};
use tensorproof_engine::graphcore::expr::{Expr, Mapper, arg};
use tensorproof_engine::graphcore::float8::{Encoding, Float8};
use tensorproof_engine::graphcore::prepare::{Anchor, Preparation};
use tensorproof_engine::{Options, Overflow, TensorMut};
use tensorproof_ir::{DType, Function, GraphBuilder, Op, Result, Tensor, TensorType};

/// Prints the median time of a call, over batches that last a millisecond or one call.
fn time<T>(name: impl AsRef<str>, mut call: impl FnMut() -> Result<T>) -> Result<()> {
    let name = name.as_ref();
    if std::env::args().nth(1).is_some_and(|filter| !name.contains(&filter)) {
        return Ok(());
    }
    call()?;
    let mut batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| black_box(call()).map(drop)).map(|()| start.elapsed() / calls)
    };
    let calls = Duration::from_millis(1).div_duration_f64(batch(2)?).clamp(1.0, 1e4) as u32;
    let mut times = (0..15).map(|_| batch(calls)).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name:52}{:10.2} us", times[7].as_secs_f64() * 1e6);
    Ok(())
}

/// Numbers from 1 to 9.
fn data(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let numbers = (0..shape.iter().product()).map(|i: usize| 1.0 + (i * 7919 % 801) as f32 / 100.0);
    let numbers = Tensor::new(shape, numbers.collect())?;
    Mapper::new(arg(0).cast(dtype), &Options::default()).map(&[numbers.view()])
}

fn float8() -> Result<()> {
    let (float8, plain) = (Float8::default(), Encoding::new(DType::F143));
    let scaled = Encoding { log2_scale: 3, ..plain };
    for len in [100, 1 << 20] {
        let mut x = data(DType::F32, &[len])?.as_slice::<f32>()?.to_vec();
        let mut codes = vec![0; len];
        time(format!("float8 encode {len}"), || float8.encode(&x, &mut codes, plain))?;
        time(format!("float8 encode {len}, scaled"), || float8.encode(&x, &mut codes, scaled))?;
        let guarded = Encoding { overflow: Overflow::SaturateFinite, ..scaled };
        time(format!("float8 encode {len}, scaled, saturate-finite"), || {
            float8.encode(&x, &mut codes, guarded)
        })?;
        time(format!("float8 decode {len}, scaled"), || float8.decode(&codes, &mut x, scaled))?;
    }
    for side in [8, 512] {
        let codes = data(DType::F143, &[side, side])?;
        time(format!("float8 matmul {side}^3"), || {
            float8.matmul(codes.view(), codes.view(), -4, DType::F16)
        })?;
    }
    Ok(())
}

fn maps() -> Result<()> {
    let (a, b) = (arg(0), arg(1));
    let choice = (4 * &a + 10).floor().select((b.clone().abs() - &a).max(0.5), a.greater_than(b));
    let mapper = Mapper::new(choice, &Options::default());
    for len in [100, 1 << 20] {
        let a = data(DType::F32, &[len])?;
        let b = data(DType::F32, &[len])?;
        let mut y = vec![0.0f32; len];
        let (both, shape) = ([a.view(), b.view()], [len]);
        time(format!("select map {len}"), || mapper.map(&both))?;
        time(format!("select map {len}, with output"), || {
            mapper.map_with_output(&both, TensorMut::new(&shape, &mut y))
        })?;
        time(format!("select map {len}, in place"), || {
            mapper.map_in_place(TensorMut::new(&shape, &mut y), &both[1..])
        })?;
    }
    for &function in Function::ALL {
        for dtype in [DType::F32, DType::I32].into_iter().filter(|&dtype| function.takes(dtype)) {
            let second =
                if function.to_string().contains("VARIANCE") { Expr::from(1) } else { arg(1) };
            let third = if function == Function::Select { arg(0).less_than(5) } else { 7.into() };
            let expr =
                Expr::apply(function, [arg(0), second, third].into_iter().take(function.arity()));
            let (mapper, x) = (Mapper::new(expr, &Options::default()), data(dtype, &[1 << 16])?);
            time(format!("function {function} of {}", x.ty()), || mapper.map(&[x.view(); 2]))?;
        }
    }
    Ok(())
}

fn encodings() -> Result<()> {
    let options = Options::default();
    for [rows, length] in [[20, 5], [4096, 1000]] {
        let one_hot = OneHot::new(length, DType::F32, &options);
        let labels = data(DType::U32, &[rows])?;
        time(format!("one-hot {rows} x {length}"), || one_hot.encode(labels.view()))?;
    }
    for len in [102, 1 << 20] {
        let mut buffer = vec![0; len];
        time(format!("iota {len}"), || iota(&mut buffer[..], 3, &options))?;
        for shape in [[2, len / 2], [len / 2, 2]] {
            time(format!("iota {shape:?}, transposed"), || {
                iota(ViewMut::new(&shape, &mut buffer)?.transposed().flattened(), 3, &options)
            })?;
        }
    }
    Ok(())
}

fn convolutions() -> Result<()> {
    let convolver = Convolver::default();
    let fill = |ty: Result<TensorType>| ty.and_then(|ty| data(ty.dtype(), ty.shape()));
    let planned = |params: &ConvParams| -> Result<_> {
        let x = convolver.create_input(params, fill(params.input())?)?;
        Ok([x, convolver.create_weights(params, fill(params.weights())?)?])
    };
    let layer = |dtype, side, channels| {
        let mut params = ConvParams::new(dtype, 1, [side; 2], [3, 3], channels, channels, 1);
        params.input_transform.padding_lower = vec![1, 1];
        params.input_transform.padding_upper = vec![1, 1];
        params
    };
    for (dtype, side, channels) in [(DType::F32, 8, 4), (DType::F32, 56, 64), (DType::F143, 56, 64)]
    {
        let params = layer(dtype, side, channels);
        let (x, w) = (fill(params.input())?, fill(params.weights())?);
        let name = format!("conv 3x3 of {}", x.ty());
        for (how, [x, w]) in
            [("as given", [x.clone().into(), w.clone().into()]), ("planned", planned(&params)?)]
        {
            time(format!("{name}, {how}"), || convolver.convolve(&ConvArgs::new(&params, &x, &w)))?;
        }
        time(format!("{name}, input gradient"), || {
            convolver.input_gradient(&params, x.view(), w.view())
        })?;
        time(format!("{name}, weight gradient"), || {
            convolver.weight_gradient(&params, x.view(), x.view())
        })?;
    }
    let depthwise = |dtype| ConvParams::new(dtype, 4, [8, 8], [4, 4], 1, 1, 10);
    let pointwise = ConvParams::new(DType::F32, 4, [5, 5], [1, 1], 11, 5, 1);
    for (name, all) in [
        ("3 tiny", vec![depthwise(DType::F16), pointwise, depthwise(DType::F143)]),
        ("8 small", vec![layer(DType::F32, 8, 16); 8]),
        ("2 large", vec![layer(DType::F32, 56, 64); 2]),
    ] {
        let operands = all.iter().map(planned).collect::<Result<Vec<_>>>()?;
        let set: Vec<_> =
            all.iter().zip(&operands).map(|(params, [x, w])| ConvArgs::new(params, x, w)).collect();
        for plan_type in [PlanType::Serial, PlanType::Parallel] {
            let options = MultiConvOptions { plan_type, ..Default::default() };
            time(format!("multi-conv of {name}, {plan_type}"), || {
                convolver.multi_convolve(&set, &options)
            })?;
        }
    }
    Ok(())
}

fn training() -> Result<()> {
    for [rows, width] in [[7, 5], [128, 512]] {
        let mut graph = GraphBuilder::new();
        let mut y = graph.input("x", DType::F32, [rows, width]);
        for name in ["w1", "w2"] {
            let weights = graph.named_constant(name, data(DType::F32, &[width, width])?);
            let product = graph.op(Op::MatMul, [y, weights]);
            y = graph.op(Op::Relu, [product]);
        }
        let loss = graph.node(Op::L1, [y]).with("lambda", 0.1).with("reduction", "Mean").output();
        let preparation = Preparation::new(graph.finish(21)?).variables(["w1", "w2"]);
        let preparation = preparation.sgd(&loss, 1e-6).anchor(&loss, Anchor::Final);
        let (mut prepared, x) = (preparation.clone().prepare()?, data(DType::F32, &[rows, width])?);
        let name = format!("training 2 layers on {}", x.ty());
        time(format!("{name}, prepare"), || preparation.clone().prepare())?;
        time(format!("{name}, step"), || prepared.step(&[[x.clone()]]))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    [float8, maps, encodings, convolutions, training].into_iter().try_for_each(|group| group())
}
