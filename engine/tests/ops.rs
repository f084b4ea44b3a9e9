//! What generated cases seldom reach: long lines, extreme arguments, and the wording of refusals.

use itertools::Itertools;
use rstest::rstest;
use tensorproof_engine::{Isa, Options, Pass, Passes, Session};
use tensorproof_ir::{Attribute, ErrorKind, GraphBuilder, Op, Result, Tensor, f16};

/// One node whose inputs are all fed.
struct Case {
    op: Op,
    inputs: Vec<Tensor>,
    attributes: Vec<(&'static str, Attribute)>,
    outputs: usize,
}

fn case<const N: usize>(op: Op, inputs: [Tensor; N]) -> Case {
    Case {
        op,
        inputs: inputs.into(),
        attributes: Vec::new(),
        outputs: 1 + usize::from(op == Op::TopK),
    }
}

impl Case {
    fn with(mut self, name: &'static str, value: impl Into<Attribute>) -> Case {
        self.attributes.push((name, value.into()));
        self
    }

    fn run(&self, options: &Options) -> Result<Vec<Tensor>> {
        self.session(options)?.run(&self.inputs)
    }

    fn session(&self, options: &Options) -> Result<Session> {
        let mut graph = GraphBuilder::new();
        let feed = |(at, input): (usize, &Tensor)| {
            graph.input(&format!("x{at}"), input.dtype(), input.shape())
        };
        let inputs = self.inputs.iter().enumerate().map(feed).collect_vec();
        let node = graph.node(self.op, inputs);
        let node =
            self.attributes.iter().fold(node, |node, (name, value)| node.with(name, value.clone()));
        node.outputs(self.outputs).iter().for_each(|output| graph.output(output));
        Session::new(graph.finish(24)?, options)
    }

    /// The last output, which must not depend on the instructions or on how the work is split.
    fn result(&self) -> Tensor {
        let whole = self.run(&Options { threads: 1, ..Options::default() }).unwrap();
        for isa in Isa::available() {
            let split = Options { threads: 3, task_size: 1, isa, ..Options::default() };
            assert_eq!(self.run(&split).unwrap(), whole, "{isa}");
        }
        whole.last().unwrap().clone()
    }
}

/// Seeded numbers below `end`.
fn numbers(count: usize, end: u64) -> impl Iterator<Item = i64> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    std::iter::successors(Some(count as u64), next)
        .skip(1)
        .take(count)
        .map(move |state| ((state >> 33) % end) as i64)
}

fn matrix(rows: usize, columns: usize, end: u64) -> (Vec<f32>, Tensor) {
    let values = numbers(rows * columns, end).map(|number| number as f32 - 3.0).collect_vec();
    (values.clone(), Tensor::new([rows, columns], values).unwrap())
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values)
}

fn ones(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![1f32; shape.iter().product()]).unwrap()
}

#[rstest]
fn top_k_is_a_stable_sort(
    #[values(1, 2, 10, 32, 33, 200, 1001)] k: usize,
    #[values(2, 40, 100_000)] distinct: u64,
    #[values(true, false)] largest: bool,
) {
    let (values, x) = matrix(5, 1001, distinct);
    let sign = if largest { -1 } else { 1 };
    let sorted =
        |row: &[f32]| (0..1001).sorted_by_key(|&at| sign * row[at as usize] as i64).take(k);
    let expected: Vec<i64> = values.chunks(1001).flat_map(sorted).collect();
    let positions = case(Op::TopK, [x, ints(&[k as i64])]).with("largest", largest).result();
    assert_eq!(positions.as_slice::<i64>().unwrap(), expected);
}

#[rstest]
fn arg_max_is_the_first_greatest(
    #[values([37, 2500], [700, 3], [5, 300])] shape: [usize; 2],
    #[values(0, 1)] axis: usize,
) {
    let ((values, x), strides) = (matrix(shape[0], shape[1], 9), [shape[1], 1]);
    let first = |line: usize| {
        let element = |at: &usize| values[line * strides[1 - axis] + at * strides[axis]];
        (0..shape[axis]).min_by_key(|at| -element(at) as i64).unwrap() as i64
    };
    let positions = case(Op::ArgMax, [x]).with("axis", axis as i64).result();
    assert_eq!(positions.as_slice::<i64>().unwrap(), (0..shape[1 - axis]).map(first).collect_vec());
}

#[rstest]
fn non_zero_lists_coordinates_in_order(#[values(1, 7, 64, 333, 20_000)] columns: usize) {
    let (values, x) = matrix(3, columns, 4);
    let found = values.iter().positions(|&value| value != 0.0).collect_vec();
    let coordinates =
        found.iter().map(|at| at / columns).chain(found.iter().map(|at| at % columns));
    let expected = coordinates.map(|at| at as i64).collect_vec();
    assert_eq!(case(Op::NonZero, [x]).result().as_slice::<i64>().unwrap(), expected);
}

#[test]
fn scattered_rows_that_repeat_are_all_added() {
    let ((mut expected, x), (updates, update_rows)) = (matrix(50, 70, 9), matrix(120, 70, 9));
    let rows = numbers(120, 100).map(|row| row - 50).collect_vec();
    for (&row, update) in rows.iter().zip(updates.chunks(70)) {
        let sums = &mut expected[row.rem_euclid(50) as usize * 70..];
        sums.iter_mut().zip(update).for_each(|(sum, term)| *sum += term);
    }
    let inputs = [x, Tensor::new([120, 1], rows).unwrap(), update_rows];
    let sums = case(Op::ScatterND, inputs).with("reduction", "add").result();
    assert_eq!(sums.as_slice::<f32>().unwrap(), expected);
}

#[test]
fn the_first_bad_index_is_reported_whichever_thread_meets_it() {
    let indices = (0..4000).map(|at| if at < 1500 { 0 } else { at }).collect_vec();
    let options = Options { threads: 4, task_size: 1, ..Options::default() };
    let error = case(Op::Gather, [ones(&[9]), ints(&indices)]).run(&options).unwrap_err();
    assert!(
        error.to_string().contains("index 1500 is out of range for an axis of size 9"),
        "{error}"
    );
}

#[rstest]
#[case(Op::Softplus, 200.0, 200.0)]
#[case(Op::Softplus, -30.0, 9.357_623e-14)]
#[case(Op::Mish, 1e30, 1e30)]
#[case(Op::Mish, -30.0, -2.807_287e-12)]
#[case(Op::Elu, -1e-10, -1e-10)]
#[case(Op::Celu, -1e-10, -1e-10)]
#[case(Op::ReduceLogSumExp, 1e30, 1e30)]
#[case(Op::ReduceLogSumExp, -1e30, -1e30)]
fn formulas_keep_relative_accuracy(#[case] op: Op, #[case] x: f32, #[case] expected: f32) {
    let outputs = case(op, [Tensor::vector([x; 2])]).run(&Options::default()).unwrap();
    let actual = outputs[0].as_slice::<f32>().unwrap()[0];
    assert!((actual / expected - 1.0).abs() < 1e-6, "{actual}");
}

#[rstest]
#[case(case(Op::Add, [ones(&[2, 3]), ones(&[4])]), "[2, 3] and [4] do not broadcast")]
#[case(case(Op::Add, [ones(&[1]), ints(&[1])]), "'A' is f32 and 'B' is i64")]
#[case(case(Op::Sub, [Tensor::scalar(true), Tensor::scalar(true)]), "cannot be bool")]
#[case(case(Op::MatMul, [ones(&[2, 3]), ones(&[2, 3])]), "cannot multiply [2, 3] by [2, 3]")]
#[case(case(Op::Reshape, [ones(&[2, 3]), ints(&[4, -1])]), "cannot reshape [2, 3] to [4, -1]")]
#[case(case(Op::Softmax, [ones(&[2])]).with("axis", i64::MIN), "out of range for rank 1")]
#[case(case(Op::Pad, [ones(&[2]), ints(&[i64::MIN, i64::MIN])]), "remove more than 2 positions")]
#[case(case(Op::Einsum, [ones(&[2, 3])]).with("equation", "ii"), "size 3 where another has 2")]
#[case(case(Op::Gelu, [ones(&[2])]).with("approximate", "fast"), "'approximate' cannot be 'fast'")]
fn invalid_nodes_are_explained(#[case] case: Case, #[case] reason: &str) {
    let error = case.run(&Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains(reason), "{error}");
}

#[rstest]
#[case(case(Op::Pad, [ones(&[2]), ints(&[i64::MAX, i64::MAX])]))]
#[case(case(Op::Tile, [ones(&[1024, 2]), ints(&[1 << 35, 1])]))]
#[case(case(Op::Range, [i64::MIN, i64::MAX, 1].map(Tensor::scalar)))]
#[case(case(Op::MaxPool, [ones(&[1, 1, 4])]).with("kernel_shape", [2]).with("pads", [i64::MAX; 2]))]
#[case(case(Op::Resize, [ones(&[2]), ones(&[0]), Tensor::vector([f32::MAX])]))]
fn huge_results_are_refused_at_once(#[case] case: Case) {
    assert_eq!(case.run(&Options::default()).unwrap_err().kind(), ErrorKind::TooLarge);
}

/// Attention over long sequences, under the sorts of mask whose keys the fused kernel skips.
#[rstest]
fn fused_attention_agrees_with_its_steps(
    #[values([8, 3, 1], [45, 300, 20], [300, 530, 33])] sizes: [usize; 3],
    #[values("none", "causal", "window", "lowest", "infinite value")] mask: &str,
) {
    let [queries, keys, depth] = sizes;
    let tensor = |rows: usize, last: f32| {
        let mut values = numbers(2 * rows * depth, 41).map(|n| n as f32 / 10.0 - 2.0).collect_vec();
        values[2 * rows * depth - 1] = last;
        Tensor::new([1, 2, rows, depth], values).unwrap()
    };
    let last_value = if mask == "infinite value" { f32::INFINITY } else { 1.0 };
    let mut case =
        case(Op::Attention, [tensor(queries, 0.5), tensor(keys, -1.0), tensor(keys, last_value)]);
    let bias = |(query, key): (usize, usize)| match mask {
        "window" if query.abs_diff(key) > 20 => f32::NEG_INFINITY,
        "lowest" if key > query || query == 5 => f32::MIN,
        _ => (query + key) as f32 % 3.0,
    };
    match mask {
        "none" => {}
        "causal" | "infinite value" => case = case.with("is_causal", true),
        _ => {
            let biases = (0..queries).cartesian_product(0..keys).map(bias).collect();
            case.inputs.push(Tensor::new([queries, keys], biases).unwrap());
        }
    }

    let passes = Passes::default().without(Pass::FuseLayers);
    let stepwise = case.run(&Options { passes, ..Options::default() }).unwrap();
    for isa in Isa::available() {
        let whole = Options { isa, threads: 1, ..Options::default() };
        let types = case.inputs.iter().map(|input| input.ty().clone()).collect_vec();
        let steps = case.session(&whole).unwrap().steps(&types).unwrap();
        assert!(steps.iter().any(|step| step.starts_with("attention")), "{steps:?}");
        let fused = case.run(&whole).unwrap();
        assert_eq!(case.run(&Options { threads: 3, task_size: 1, ..whole }).unwrap(), fused);
        let [fused, stepwise] =
            [&fused, &stepwise].map(|outputs| outputs[0].as_slice::<f32>().unwrap());
        for (a, b) in fused.iter().zip(stepwise) {
            assert!(
                a == b || (a - b).abs() < 2e-5 || a.is_nan() && b.is_nan(),
                "{isa}: {a} is not {b}"
            );
        }
    }
}

/// 1 + 2^-12 rounds to 1 in `f16`, so subtracting 1 shows which of the two was read.
#[rstest]
#[case::hidden(false, 2f32.powi(-12))]
#[case::shown(true, 0.0)]
fn arithmetic_reads_a_half_sum_unrounded_unless_it_is_an_output(
    #[case] is_output: bool,
    #[case] rest: f32,
) {
    let mut graph = GraphBuilder::new();
    let terms = Tensor::vector([1.0, 2f32.powi(-12)].map(f16::from_f32));
    let (x, one) = (graph.input("x", terms.dtype(), [2]), graph.constant(Tensor::scalar(f16::ONE)));
    let sum = graph.op(Op::ReduceSum, [x]);
    let difference = graph.op(Op::Sub, [&sum, &one]);
    graph.output(&difference);
    if is_output {
        graph.output(&sum);
    }
    let session = Session::new(graph.finish(21).unwrap(), &Options::default()).unwrap();
    assert_eq!(session.run(&[terms]).unwrap()[0], Tensor::vector([f16::from_f32(rest)]));
}

#[test]
fn a_short_frame_does_not_cancel_to_zero() {
    let signal = Tensor::new([1, 4, 1], vec![1e8f32, 1.0, -1e8, 0.0]).unwrap();
    let spectrum = case(Op::STFT, [signal, Tensor::scalar(1i64)]).result();
    assert_eq!(spectrum.as_slice::<f32>().unwrap(), [1.0, 0.0, 2e8, -1.0, -1.0, 0.0]);
}
