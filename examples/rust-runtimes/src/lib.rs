//! rten as a [`Suite`], for the test and the fuzz target.

use std::error::Error;

use rten::{ModelOptions, Value};
use rten_tensor::prelude::*;
use tensorproof_harness::{DType, Outputs, Suite, Tensor, TensorType, ir::onnx};

pub fn rten() -> Suite {
    Suite::new("rten", run)
}

fn run(bytes: &[u8], inputs: &[Tensor]) -> Outputs {
    let (model, graph) =
        (ModelOptions::with_all_ops().load(bytes.into())?, onnx::decode(bytes.to_vec())?.graph);
    let feeds = graph.inputs.iter().zip(inputs);
    let feeds = feeds.map(|(info, input)| Ok((model.node_id(&info.name)?, give(input)?.into())));
    let outputs =
        model.run(feeds.collect::<Result<_, Box<dyn Error>>>()?, model.output_ids(), None)?;
    outputs.into_iter().zip(&graph.outputs).map(|(value, info)| take(value, info.dtype)).collect()
}

/// rten keeps `i64` and `bool` in `i32`.
fn give(input: &Tensor) -> Result<Value, Box<dyn Error>> {
    let shape = input.shape();
    Ok(match input.dtype() {
        DType::F32 => Value::from_shape(shape, input.as_slice::<f32>()?.to_vec())?,
        DType::I32 => Value::from_shape(shape, input.as_slice::<i32>()?.to_vec())?,
        DType::I8 => Value::from_shape(shape, input.as_slice::<i8>()?.to_vec())?,
        DType::U8 => Value::from_shape(shape, input.as_slice::<u8>()?.to_vec())?,
        DType::I64 | DType::Bool => {
            let narrow = input.bits().map(|bits| i32::try_from(bits as i64));
            Value::from_shape(shape, narrow.collect::<Result<Vec<_>, _>>()?)?
        }
        other => return Err(format!("rten has no {other}").into()),
    })
}

fn take(output: Value, declared: Option<DType>) -> Result<Tensor, Box<dyn Error>> {
    Ok(match (output, declared) {
        (Value::FloatTensor(it), Some(DType::F32)) => Tensor::new(it.shape(), it.to_vec())?,
        (Value::Int8Tensor(it), Some(DType::I8)) => Tensor::new(it.shape(), it.to_vec())?,
        (Value::UInt8Tensor(it), Some(DType::U8)) => Tensor::new(it.shape(), it.to_vec())?,
        (Value::Int32Tensor(it), Some(dtype @ (DType::I32 | DType::I64 | DType::Bool))) => {
            let ty = TensorType::new(dtype, it.shape())?;
            Tensor::from_bits(ty, it.iter().map(|&value| i64::from(value) as u64))?
        }
        (output, _) => return Err(format!("rten gives {} for {declared:?}", output.dtype()).into()),
    })
}
