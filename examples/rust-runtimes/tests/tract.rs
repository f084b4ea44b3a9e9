use tensorproof_harness::{Outputs, Suite, Tensor, TensorType};
use tract_onnx::prelude::{self as tract, Framework, InferenceModelExt, IntoRunnable, tvec};

fn run(mut model: &[u8], inputs: &[Tensor]) -> Outputs {
    let plan = tract::onnx().model_for_read(&mut model)?.into_optimized()?.into_runnable()?;
    let mut feeds = tvec![];
    for input in inputs {
        let dtype = input.dtype().to_string().parse()?;
        // SAFETY: the bytes are those of a tensor of this type and shape.
        let feed = unsafe { tract::Tensor::from_raw_dt(dtype, input.shape(), input.bytes())? };
        feeds.push(feed.into());
    }
    let take = |output: &tract::TValue| {
        let ty = TensorType::new(format!("{:?}", output.datum_type()).parse()?, output.shape())?;
        Ok(Tensor::from_bytes(ty, output.as_bytes().to_vec())?)
    };
    plan.run(feeds)?.iter().map(take).collect()
}

fn main() -> std::process::ExitCode {
    Suite::new("tract", run).main()
}
