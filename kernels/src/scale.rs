//! Turns the exponent of a float8 scale into a factor, and fails the run if it is out of range.

use tensorproof_ir::{DType, OpError};

use crate::operation::Log2Scale;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule};

pub(crate) fn bind(schedule: &mut Schedule, range: Log2Scale, exponent: &Operand) -> Operand {
    let kernel = Scale { range, offset: exponent.layout.offset };
    schedule.emit(kernel, &[exponent], DType::F32, Layout::row_major(&[]))
}

struct Scale {
    range: Log2Scale,
    offset: usize,
}

impl Kernel for Scale {
    fn name(&self) -> String {
        "scale".into()
    }

    unsafe fn run(&self, _: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        let factor = self.range.power(bytemuck::cast_slice(inputs[0])[self.offset])?;
        output.copy_from_slice(&factor.to_le_bytes());
        Ok(())
    }
}
