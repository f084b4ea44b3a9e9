//! What binding and running promise, whatever the kernel.

use bytemuck::{cast_slice, cast_slice_mut};
use itertools::{Itertools, iproduct};
use tensorproof_ir::{DType, Tensor};

use super::*;
use crate::operation::{Convolution, Move, Operation, Pooling, PostOp, Reduction, View, Window};

const MATMUL: Operation = Operation::MatMul { epilogue: Vec::new() };

fn fed(buffer: usize, shape: &[usize]) -> Operand {
    Operand::in_buffer(BufferId(buffer), 0, DType::F32, shape)
}

/// The steps for an operation on `inputs` buffers, with a last one that puts its result in rows.
fn bind(
    isa: Isa,
    operation: &Operation,
    args: &[Operand],
    shape: &[usize],
) -> Result<Vec<Step>, OpError> {
    let config = Config { threads: 2, isa, task_size: 64, winograd: false };
    let (cache, workers) = (ConstantCache::default(), Workers::new(1));
    let inputs = args.iter().filter_map(Operand::buffer).count();
    let mut schedule = Schedule::new(&config, &cache, &workers, inputs);
    let request = Request { dtype: DType::F32, shape, order: None };
    let result = schedule.bind(operation, &args.iter().collect_vec(), request)?;
    schedule.copy_to_rows(&result);
    schedule.take_steps().collect()
}

fn run(steps: &[Step], mut buffers: Vec<Vec<f32>>) -> Result<Vec<f32>, OpError> {
    for step in steps {
        let mut result = vec![0.0; step.output_bytes() / 4];
        step.run(
            &Workers::new(2),
            |BufferId(at)| cast_slice(&buffers[at]),
            cast_slice_mut(&mut result),
        )?;
        buffers.push(result);
    }
    Ok(buffers.pop().unwrap())
}

fn noise(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.f32() - 0.5).collect()
}

#[test]
fn a_buffer_that_is_one_element_short_is_refused() {
    let windows = vec![Window { size: 3, ..Window::POINT }; 2];
    let conv = |groups| Operation::Conv {
        convolution: Convolution { groups, windows: windows.clone() },
        epilogue: vec![],
    };
    let biased = Operation::MatMul { epilogue: vec![PostOp::Add] };
    let pool = Operation::Pool { pooling: Pooling::Max, windows: windows.clone() };
    type Shape = &'static [usize];
    let cases: [(Operation, &[Shape], Shape); 7] = [
        (MATMUL, &[&[5, 9], &[9, 70]], &[5, 70]),
        (MATMUL, &[&[40, 300], &[300, 64]], &[40, 64]),
        (MATMUL, &[&[50, 64], &[64, 1]], &[50, 1]),
        (biased, &[&[7, 3], &[3, 19], &[7, 19]], &[7, 19]),
        (conv(1), &[&[1, 4, 6, 6], &[20, 4, 3, 3]], &[1, 20, 4, 4]),
        (conv(4), &[&[1, 4, 6, 6], &[4, 1, 3, 3]], &[1, 4, 4, 4]),
        (pool, &[&[1, 4, 6, 6]], &[1, 4, 4, 4]),
    ];
    for (isa, (operation, shapes, shape)) in iproduct!(Isa::available(), &cases) {
        let args = shapes.iter().enumerate().map(|(at, shape)| fed(at, shape)).collect_vec();
        let steps = bind(isa, operation, &args, shape).unwrap();
        let buffers = shapes.iter().map(|shape| noise(shape.iter().product())).collect_vec();
        assert!(run(&steps, buffers.clone()).is_ok());
        for short in 0..buffers.len() {
            let mut buffers = buffers.clone();
            buffers[short].pop();
            let error = run(&steps, buffers).unwrap_err();
            assert!(error.reason.contains("bytes for operand"), "{operation:?}: {error}");
        }
        let error =
            steps[0].run(&Workers::new(1), |BufferId(at)| cast_slice(&buffers[at]), &mut []);
        assert!(error.unwrap_err().reason.contains("for its result"));
    }
}

#[test]
fn a_view_that_leaves_its_buffer_is_refused() {
    let backwards = View::new(2, [Move { axis: 0, source: 0, step: -1 }, Move::along(1, 1)]);
    let left = fed(0, &[4, 4]).viewed(&backwards, &[4, 4]).unwrap();
    let steps = bind(Isa::best(), &MATMUL, &[left, fed(1, &[4, 4])], &[4, 4]).unwrap();
    assert!(run(&steps, vec![noise(1000), noise(16)]).is_err());
}

#[test]
fn operands_that_do_not_suit_the_operation_are_refused() {
    let refuses = |operation: &Operation, args: &[Operand], shape: &[usize]| {
        bind(Isa::best(), operation, args, shape)
            .is_err_and(|error| error.reason.contains("cannot make"))
    };
    assert!(refuses(&MATMUL, &[fed(0, &[2, 3]), fed(1, &[4, 5])], &[2, 5]));
    let doubles = Operand::in_buffer(BufferId(1), 0, DType::F64, &[3, 5]);
    assert!(refuses(&MATMUL, &[fed(0, &[2, 3]), doubles], &[2, 5]));
    let overlapping = Operation::Concat(vec![[0][..].into(), [1][..].into()]);
    assert!(refuses(&overlapping, &[fed(0, &[2]), fed(1, &[2])], &[4]));
}

#[test]
fn a_packed_weight_is_freed_and_can_be_rebuilt() {
    let transposed = View::new(2, [Move::along(0, 1), Move::along(1, 0)]);
    for (isa, is_transposed) in iproduct!(Isa::available(), [false, true]) {
        let tensor = Tensor::vector(noise(100 * 77));
        let weights = Constant::new(tensor.clone(), 0);
        let right = match is_transposed {
            true => Operand::of_constant(&weights, DType::F32, &[77, 100])
                .viewed(&transposed, &[100, 77]),
            false => Ok(Operand::of_constant(&weights, DType::F32, &[100, 77])),
        };
        let right = right.unwrap();
        bind(isa, &MATMUL, &[fed(0, &[8, 100]), right.clone()], &[8, 77]).unwrap();
        let packed = weights.resident_bytes();
        bind(isa, &MATMUL, &[fed(0, &[9, 100]), right], &[9, 77]).unwrap();
        assert_eq!(weights.resident_bytes(), packed);
        assert_eq!(*weights.tensor().unwrap(), tensor);
        assert_eq!(weights.resident_bytes(), packed + tensor.bytes().len());
    }
}

#[test]
fn a_reduction_has_the_same_bits_in_any_layout() {
    let shapes: [&[usize]; 6] =
        [&[3, 5, 7], &[40, 1, 33], &[2, 70, 49], &[5000, 3, 2], &[45, 300], &[9, 20, 4, 37]];
    for (shape, reduction) in
        iproduct!(shapes, [Reduction::Sum, Reduction::SumOfSquares, Reduction::Max])
    {
        let (rank, mut values) = (shape.len(), noise(shape.iter().product()));
        if reduction == Reduction::Max {
            values.iter_mut().for_each(|x| *x *= 0.0);
        }
        for axes in (0..rank).powerset().skip(1) {
            let kept = (0..rank)
                .map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] })
                .collect_vec();
            let operation = Operation::Reduce { reduction, axes: axes.into() };
            let results =
                iproduct!(Isa::available(), (0..rank).permutations(rank)).map(|(isa, order)| {
                    let (layout, mut stored) = (Layout::dense(shape, &order), values.clone());
                    values.iter().enumerate().for_each(|(at, &x)| stored[layout.locate(at)] = x);
                    let steps =
                        bind(isa, &operation, &[fed(0, shape).with_layout(layout)], &kept).unwrap();
                    run(&steps, vec![stored]).unwrap().into_iter().map(f32::to_bits).collect_vec()
                });
            assert!(results.into_iter().all_equal(), "{operation:?} of {shape:?}");
        }
    }
}

#[test]
fn a_pooled_sum_has_the_same_bits_in_any_layout() {
    for (size, stride) in iproduct!([2, 3, 5], [1, 2]) {
        let (shape, outputs) = ([1, 16, 18, 18], (20 - size) / stride + 1);
        let windows = vec![Window { size, stride, before: 1, ..Window::POINT }; 2];
        let (pool, values) =
            (Operation::Pool { pooling: Pooling::Sum, windows }, noise(16 * 18 * 18));
        let [planar, channels_last] = [[0, 1, 2, 3], [0, 2, 3, 1]].map(|order| {
            let (layout, mut stored) = (Layout::dense(&shape, &order), values.clone());
            values.iter().enumerate().for_each(|(at, &x)| stored[layout.locate(at)] = x);
            let args = [fed(0, &shape).with_layout(layout)];
            run(&bind(Isa::best(), &pool, &args, &[1, 16, outputs, outputs]).unwrap(), vec![stored])
        });
        assert_eq!(planar.unwrap(), channels_last.unwrap(), "{size} by {stride}");
    }
}
