//! One-hot rows and iota.

use itertools::iproduct;
use rstest::rstest;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::encode::{Counter, MASKED_LABEL, OneHot, ViewMut, iota};
use tensorproof_engine::{Options, TensorMut};
use tensorproof_ir::DType::{F16, F32, I32, I64, U32};
use tensorproof_ir::{Element, GraphBuilder, Op, Tensor, TensorType};

use crate::{agreed, assert_refused, split, tensor};

#[rstest]
#[case::one_element(1, 1, false, [1.0, 0.0])]
#[case::tall_and_masked(20, 5, true, [1.0, 0.0])]
#[case::wide_and_masked(5, 21, true, [1.0, 0.0])]
#[case::custom_values(5, 21, false, [4.0, 2.0])]
#[case::custom_values_and_masked(9, 3, true, [4.0, 2.0])]
fn each_row_marks_its_label(
    #[case] rows: usize,
    #[case] length: usize,
    #[case] masks: bool,
    #[case] levels: [f64; 2],
) {
    let source = Source::from_seed(rows as u64);
    let label =
        |row| if masks && row % 4 == 1 { MASKED_LABEL } else { source.below(length) as u32 };
    let labels: Vec<u32> = (0..rows).map(label).collect();
    for (label_type, dtype) in iproduct!([U32, I32], [F32, F16, U32, I32]) {
        let cells = iproduct!(&labels, 0..length as u32);
        let expected =
            tensor(dtype, &[rows, length], cells.map(|(&a, b)| levels[usize::from(a != b)]));
        let ty = TensorType::new(label_type, [rows]).unwrap();
        let labels = Tensor::from_bits(ty, labels.iter().map(|&label| label.into())).unwrap();

        let mut one_hot = OneHot::new(length, dtype, &split());
        if levels != [1.0, 0.0] {
            one_hot = one_hot.with_values(levels[0], levels[1]);
        }
        assert_eq!(one_hot.encode(labels.view()).unwrap(), expected);

        let mut graph = GraphBuilder::new();
        let x = graph.input("labels", label_type, [rows]);
        let [on, off] = levels.map(|level| graph.constant(tensor(dtype, &[], [level])));
        let y = graph.node(Op::MaskedOneHot, [x, on, off]).with("length", length as i64).output();
        graph.output(&y);
        assert_eq!(agreed(&graph.finish(21).unwrap(), &[labels]), expected);
    }
}

#[test]
fn a_label_that_names_no_column_overwrites_its_row_with_off() {
    let mut rows = [7; 8];
    let labels = Tensor::vector([-2, 2, i32::MIN, 1]);
    let one_hot = OneHot::new(2, I32, &Options::default());
    one_hot.encode_into(labels.view(), TensorMut::new(&[4, 2], &mut rows)).unwrap();
    assert_eq!(rows, [0, 0, 0, 0, 0, 0, 0, 1]);
}

#[test]
fn one_hot_refuses_other_ranks_types_and_row_counts() {
    let one_hot = OneHot::new(2, F32, &Options::default());
    assert_refused(one_hot.encode(Tensor::vector([0i64]).view()), "cannot be i64");
    assert_refused(one_hot.encode(Tensor::scalar(0).view()), "must have rank 1");
    let (label, mut rows) = (Tensor::vector([0]), [0.0f32; 4]);
    let rows = TensorMut::new(&[2, 2], &mut rows);
    assert_refused(
        one_hot.encode_into(label.view(), rows),
        "f32[1,2], but its destination is f32[2,2]",
    );
}

/// Counts into a buffer of `shape`, seen with its axes in `order` and flattened. The reference
/// counts in the view's shape and transposes that back.
fn check_iota<T: Counter + Element + Into<i64>>(
    start: T,
    shape: &[usize],
    order: &[usize],
) -> Vec<T> {
    let count = shape.iter().product();
    let mut buffer = vec![start; count];
    let view = ViewMut::new(shape, &mut buffer).unwrap().permuted(order).unwrap().flattened();
    iota(view, start, &split()).unwrap();

    let mut graph = GraphBuilder::new();
    let bounds = [start.into(), start.into() + count as i64, 1];
    let bounds = bounds.map(|bound| graph.constant(Tensor::scalar(bound)));
    let counts = graph.op(Op::Range, bounds);
    let sizes = order.iter().map(|&axis| shape[axis] as f64);
    let sizes = graph.constant(tensor(I64, &[order.len()], sizes));
    let seen = graph.op(Op::Reshape, [counts, sizes]);
    let back = (0..order.len()).map(|axis| order.iter().position(|&a| a == axis).unwrap() as i64);
    let stored = graph.node(Op::Transpose, [seen]).with("perm", back.collect::<Vec<_>>()).output();
    let narrowed = graph.node(Op::Cast, [stored]).with("to", T::DTYPE).output();
    graph.output(&narrowed);
    let expected = agreed(&graph.finish(21).unwrap(), &[]);
    assert_eq!(Tensor::new(shape, buffer.clone()).unwrap(), expected, "{order:?}");
    buffer
}

#[test]
fn iota_counts_up_from_its_start() {
    assert!(check_iota(3u32, &[101], &[0]).into_iter().eq(3..104));
    assert!(check_iota(-3i32, &[121], &[0]).into_iter().eq(-3..118));
    assert_eq!(check_iota(i32::MAX, &[2], &[0]), [i32::MAX, i32::MIN]);
}

#[test]
fn iota_follows_a_transposed_and_flattened_view() {
    let expected = (3..105).step_by(2).chain((4..105).step_by(2));
    assert!(check_iota(3u32, &[2, 51], &[1, 0]).into_iter().eq(expected));
    check_iota(0u32, &[5000, 3], &[1, 0]);
    check_iota(0u32, &[2, 3, 2100], &[2, 1, 0]);
    let source = Source::from_seed(1);
    for _ in 0..100 {
        let shape: Vec<usize> = (0..source.size(1..=4)).map(|_| source.size(1..=7)).collect();
        check_iota(source.int(-9..=9) as i32, &shape, &source.shuffled(0..shape.len()));
    }
}

#[test]
fn iota_takes_an_empty_view_but_no_matrix() {
    iota(&mut [0u32; 0][..], 1, &Options::default()).unwrap();
    let mut buffer = [0u32; 4];
    let matrix = ViewMut::new(&[2, 2], &mut buffer).unwrap().transposed();
    assert_refused(iota(matrix, 1, &Options::default()), "rank 0 or 1");
}
