//! Gives each value a place in memory, adding the steps that put it there.
//!
//! Views move no data, and each kernel picks the order of its result's axes. So a convolution's
//! channels-last result stays that way through the layers after it, until something needs rows.

use std::sync::Arc;

use smallvec::SmallVec;
use tensorproof_ir::{OpError, Tensor};

use super::Fault;
use super::orders::wished_orders;
use crate::kernels::rows::{self, RowFunction};
use crate::kernels::{attention, copy, dense, index, lines, map, reduce, rotate, scale, storage};
use crate::program::{Constant, Expression, Primitive, Program, Value};
use crate::schedule::{Layout, Placed, Request, Schedule, Slot, row_major_order, width};

/// Schedules `program`, and returns for each output the step whose whole result it is.
pub(super) fn all(
    schedule: &mut Schedule,
    program: &Program,
    outputs: &[Value],
) -> Result<Vec<usize>, Fault> {
    let wishes = wished_orders(program, outputs);
    let mut places: Vec<Placed> = Vec::with_capacity(program.len());
    let mut are_constant: Vec<bool> = Vec::with_capacity(program.len());
    for value in program.values() {
        let definition = &program[value];
        let is_constant = !matches!(definition.primitive, Primitive::Input(_))
            && definition.args.iter().all(|arg| are_constant[arg.index()]);
        are_constant.push(is_constant);
        let args: SmallVec<[&Placed; 4]> =
            definition.args.iter().map(|arg| &places[arg.index()]).collect();
        let (dtype, shape) = (definition.dtype, &definition.shape[..]);
        let request = Request { dtype, shape, order: wishes[value.index()].as_ref() };
        schedule.origin = program.origin(value);
        let earlier = schedule.steps.len();
        let mut place = one(schedule, &definition.primitive, &args, request);
        drop(args);
        // A sum follows its operand's layout, which must not depend on whether that was folded.
        if is_constant && !matches!(definition.primitive, Primitive::View(_)) {
            place = place.map(|place| copy::row_major(schedule, &place));
        }
        let seat = program.seats.get(&value).copied();
        schedule.steps[earlier..].iter_mut().for_each(|step| step.seat = seat);
        places.push(place.map_err(|cause| Fault { origin: schedule.origin, cause })?);
    }

    let mut taken = vec![false; schedule.steps.len()];
    let deliver = |&output: &Value| {
        let place = &places[output.index()];
        let (rows, bytes) =
            (row_major_order(place.shape().len()), place.layout.count() * width(place.dtype));
        if let Slot::Step(step) = place.slot
            && place.layout.is_dense(&rows)
            && schedule.steps[step].output_bytes == bytes
            && !std::mem::replace(&mut taken[step], true)
        {
            return step;
        }
        schedule.origin = program.origin(output);
        copy::copy(schedule, place, &rows);
        schedule.steps.len() - 1
    };
    Ok(outputs.iter().map(deliver).collect())
}

fn one(
    schedule: &mut Schedule,
    primitive: &Primitive,
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    let Request { dtype, shape, .. } = request;
    let whole = |slot| Placed { slot, dtype, layout: Layout::row_major(shape) };
    if shape.contains(&0) {
        let nothing = Arc::new(Tensor::vector::<u64>([]));
        return Ok(whole(Slot::Constant(Constant { tensor: nothing, identity: 0 })));
    }
    Ok(match primitive {
        Primitive::Input(position) => whole(Slot::Input(*position)),
        Primitive::Constant(constant) => whole(Slot::Constant(constant.clone())),
        Primitive::View(view) => args[0].with_layout(args[0].layout.viewed(view, shape)),
        Primitive::Reshape => match args[0].layout.reshaped(shape) {
            Some(layout) => args[0].with_layout(layout),
            None => whole(copy::row_major(schedule, args[0]).slot),
        },
        Primitive::Copy => copy::copy(schedule, args[0], &args[0].layout.order()),
        Primitive::Mosaic(corners) => copy::mosaic(schedule, corners, args, request),
        Primitive::MatMul { epilogue } => dense::matmul(schedule, epilogue, args, request)?,
        Primitive::Conv { convolution, epilogue } => {
            dense::conv(schedule, convolution, epilogue, args, request)?
        }
        Primitive::Pool { pooling, windows } => {
            dense::pool(schedule, *pooling, windows, args[0], request)?
        }
        Primitive::Overlay(windows) => dense::overlay(schedule, windows, args[0], request)?,
        Primitive::Scale(range) => scale::plan(schedule, *range, args[0]),
        Primitive::Iota => storage::iota(schedule, request),
        Primitive::Pack | Primitive::Unpack => storage::repack(schedule, args[0], request),
        Primitive::Map(op) => {
            let expression = Expression::of_one(*op, args.iter().map(|arg| arg.dtype), dtype);
            map::plan(schedule, &expression, args, request)?
        }
        Primitive::Fused(expression) => map::plan(schedule, expression, args, request)?,
        Primitive::Reduce { reduction, axes } => {
            reduce::plan(schedule, *reduction, axes, args[0], request)?
        }
        Primitive::Softmax { axis, log } => {
            let function = if *log { RowFunction::LogSoftmax } else { RowFunction::Softmax };
            rows::plan(schedule, function, *axis..axis + 1, &[], args)?
        }
        Primitive::Normalize { axis, centred, epsilon, epilogue } => {
            let function =
                RowFunction::Normalize { centred: *centred, epsilon: f64::from_bits(*epsilon) };
            rows::plan(schedule, function, *axis..shape.len(), epilogue, args)?
        }
        Primitive::Gather(axis) => index::gather(schedule, *axis, [args[0], args[1]], request),
        Primitive::Scatter(reduction) => {
            index::scatter(schedule, *reduction, [args[0], args[1], args[2]])?
        }
        Primitive::Locate { sizes, from_end } => {
            index::locate(schedule, sizes, *from_end, args[0], request)
        }
        Primitive::CountTrue => index::count_true(schedule, args[0]),
        Primitive::FindTrue => index::find_true(schedule, args[0], request),
        Primitive::Scan { scan, axis } => lines::scan(schedule, *scan, *axis, args[0], request)?,
        Primitive::Top { rank, axis } => lines::top(schedule, *rank, *axis, args[0], request)?,
        Primitive::Rotate { interleaved } => rotate::plan(schedule, *interleaved, args),
        Primitive::Attention(form) => attention::plan(schedule, *form, args, request)?,
        Primitive::Resample(axis) => lines::resample(schedule, *axis, args, request)?,
    })
}
