//! References that were captured from PyTorch, as a trace of calls to its ATen ops.
//!
//! All floats are computed in `f32`, or in `f64` if an input is of that type. Where PyTorch gives a
//! result a 16-bit type, the result may be rounded to it or not. Views need no rule of their own: a
//! trace says where each tensor lies in its storage, and [`memory`] follows the reads and writes.

mod build;
mod memory;
mod moves;
mod ops;
mod sums;
mod trace;

use itertools::Itertools;
use tensorproof_ir::{DType, Result, Tensor, invalid};

use self::build::Builder;
pub use self::ops::lowers_aten_op;
use self::trace::Trace;
use super::reference::{Reference, is_half};

impl Reference {
    /// The computation in `trace`, the JSON that the Python package records, which refers to
    /// `constants` by their positions.
    pub fn from_aten_trace(trace: &str, constants: &[Tensor]) -> Result<Reference> {
        let trace: Trace = serde_json::from_str(trace).map_err(|it| invalid!("the trace: {it}"))?;
        let is_double = trace.inputs.iter().any(|input| input.dtype == DType::F64);
        let end = trace.outputs.iter().map(|output| output.dtype).all_equal_value().ok();
        let narrow_end =
            end.filter(|&it| is_half(it) && trace.calls.iter().all(|it| it.op != "exp"));
        let mut builder = Builder::new(if is_double { DType::F64 } else { DType::F32 }, narrow_end);
        for input in &trace.inputs {
            let value = builder.input(input)?;
            builder.write(input, value)?;
        }
        for call in &trace.calls {
            let in_call =
                |error| tensorproof_ir::Error::in_tensor(error, format!("aten.{}", call.op));
            let values = builder.lower(call, constants).map_err(in_call)?;
            for (result, value) in call.results.iter().zip(values) {
                builder.write(result, value)?;
            }
        }
        let outputs = trace.outputs.iter().map(|output| {
            let value = builder.read(output)?;
            builder.cast(&value, output.dtype)
        });
        let outputs = outputs.try_collect()?;
        Ok(Reference { outputs, ..builder.reference })
    }
}
