//! Which kernel each operation goes to.

use tensorproof_ir::{OpError, require};

use super::{Layout, Operand, Request, Schedule, row_major_order};
use crate::operation::{Operation, signature};
use crate::recurrent::{self, Cell};
use crate::rows::{self, RowFunction};
use crate::{
    append, attention, copy, dense, index, lines, map, plain, range, reduce, rotate, scale, storage,
};

impl Schedule<'_> {
    /// Adds the steps that compute `operation`, and tells where its result will lie.
    pub fn bind(
        &mut self,
        operation: &Operation,
        args: &[&Operand],
        request: Request,
    ) -> Result<Operand, OpError> {
        signature::check(operation, args, request)?;
        bind(self, operation, args, request)
    }

    /// The same elements in the same row-major order. It copies only if strides cannot say that.
    pub fn reshape(&mut self, x: &Operand, shape: &[usize]) -> Result<Operand, OpError> {
        let count = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
        require!(count == Some(x.layout.count()), "cannot reshape {:?} to {shape:?}", x.shape());
        Ok(match x.layout.reshaped(shape) {
            Some(layout) => x.with_layout(layout),
            None => self.copy_to_rows(x).with_layout(Layout::row_major(shape)),
        })
    }

    /// `x` in row-major order, as the whole of a new buffer.
    pub fn copy_to_rows(&mut self, x: &Operand) -> Operand {
        copy::copy(self, x, &row_major_order(x.shape().len()))
    }
}

fn bind(
    schedule: &mut Schedule,
    operation: &Operation,
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let shape = request.shape;
    Ok(match operation {
        Operation::Copy => copy::copy(schedule, args[0], &args[0].layout.order()),
        Operation::Concat(corners) => copy::concat(schedule, corners, args, request),
        Operation::MatMul { epilogue } => dense::matmul(schedule, epilogue, args, request)?,
        Operation::Conv { convolution, epilogue } => {
            dense::conv(schedule, convolution, epilogue, args, request)?
        }
        Operation::Pool { pooling, windows } => {
            dense::pool(schedule, *pooling, windows, args[0], request)?
        }
        Operation::Col2Im(windows) => dense::col2im(schedule, windows, args[0], request)?,
        Operation::Scale(range) => scale::bind(schedule, *range, args[0]),
        Operation::Iota => storage::iota(schedule, request),
        Operation::Pack | Operation::Unpack => storage::repack(schedule, args[0], request),
        Operation::Map(expression) => map::bind(schedule, expression, args, request)?,
        Operation::Reduce { reduction, axes } => {
            reduce::bind(schedule, *reduction, axes, args[0], request)?
        }
        Operation::Softmax { axis, log } => {
            let function = if *log { RowFunction::LogSoftmax } else { RowFunction::Softmax };
            rows::bind(schedule, function, *axis..axis + 1, &[], args)?
        }
        Operation::Normalize { axis, centred, epsilon, epilogue } => {
            let function =
                RowFunction::Normalize { centred: *centred, epsilon: f64::from_bits(*epsilon) };
            rows::bind(schedule, function, *axis..shape.len(), epilogue, args)?
        }
        Operation::Gather(axis) => index::gather(schedule, *axis, [args[0], args[1]], request),
        Operation::Scatter(reduction) => {
            index::scatter(schedule, *reduction, [args[0], args[1], args[2]])?
        }
        Operation::Locate { sizes, from_end } => {
            index::locate(schedule, sizes, *from_end, args[0], request)
        }
        Operation::CountTrue => index::count_true(schedule, args[0]),
        Operation::FindTrue => index::find_true(schedule, args[0], request),
        Operation::Scan { scan, axis } => lines::scan(schedule, *scan, *axis, args[0], request)?,
        Operation::Top { rank, axis } => lines::top(schedule, *rank, *axis, args[0], request)?,
        Operation::Rotate { interleaved } => rotate::bind(schedule, *interleaved, args),
        Operation::Attention(form) => attention::bind(schedule, *form, args, request)?,
        Operation::Resample(axis) => lines::resample(schedule, *axis, args, request)?,
        Operation::LowBitMatMul { form, epilogue } => {
            dense::low_bit(schedule, (*form, epilogue), args, request)?
        }
        Operation::ByteRange => range::bind(schedule, args[0]),
        Operation::Append => append::bind(schedule, args, request),
        Operation::Plain(plain) => plain::bind(schedule, plain, args, request),
        Operation::LstmCell => recurrent::bind(schedule, Cell::Lstm, args, request),
        Operation::GruCell => recurrent::bind(schedule, Cell::Gru, args, request),
    })
}
