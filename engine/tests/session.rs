//! What a session promises beyond the results of single ops.

use tensorproof_engine::{CacheCounts, Options, Session};
use tensorproof_ir::{DType, ErrorKind, GraphBuilder, Op, Tensor, TensorType};

fn session(mut graph: GraphBuilder, output: &str) -> Session {
    graph.output(output);
    Session::new(graph.finish(18).unwrap(), &Options::default()).unwrap()
}

fn steps(session: &Session, shape: &[usize]) -> Vec<String> {
    let steps = session.steps(&[TensorType::new(DType::F32, shape).unwrap()]).unwrap();
    steps.iter().map(|step| step.split(" (").next().unwrap().into()).collect()
}

#[test]
fn each_shape_is_planned_once() {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::I32, ["n".into()]);
    let y = graph.op(Op::Neg, [&x]);
    let session = session(graph, &y);
    for len in [1, 3, 1, 3, 5] {
        assert_eq!(
            session.run(&[Tensor::vector(vec![7; len])]).unwrap(),
            [Tensor::vector(vec![-7; len])]
        );
    }
    assert_eq!(session.plan_counts(), CacheCounts { hits: 2, misses: 3 });
}

#[test]
fn shapes_may_depend_on_data() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::I64, [4]);
    let doubled = graph.op(Op::Add, [&x, &x]);
    let positions = graph.op(Op::NonZero, [&x]);
    let picked = graph.op(Op::Gather, [&doubled, &positions]);
    let again = graph.op(Op::NonZero, [&picked]);
    let y = graph.op(Op::Add, [&picked, &again]);
    let session = session(graph, &y);
    let run = |x: [i64; 4]| session.run(&[Tensor::vector(x)]).unwrap().remove(0);
    assert_eq!(run([0, 3, 0, 4]), Tensor::new([2, 2], vec![6i64, 8, 6, 9]).unwrap());
    assert_eq!(run([5, 0, 0, 0]), Tensor::new([2, 1], vec![10i64, 10]).unwrap());
    assert_eq!(run([1, 0, 2, 0]), Tensor::new([2, 2], vec![2i64, 4, 2, 5]).unwrap());
}

#[test]
fn a_long_graph_needs_no_deep_stack() {
    let mut graph = GraphBuilder::new();
    let one = graph.constant(Tensor::scalar(1.0f32));
    let mut x = graph.input("x", DType::F32, [2, 2]);
    for layer in 0..20_000 {
        x = if layer % 100 == 0 {
            graph.op(Op::Transpose, [&x])
        } else {
            graph.op(Op::Add, [&x, &one])
        };
    }
    let square = |values: [f32; 4]| Tensor::new([2, 2], values.into()).unwrap();
    let outputs = session(graph, &x).run(&[square([0.0, 1.0, 2.0, 3.0])]).unwrap();
    assert_eq!(outputs, [square([19_800.0, 19_801.0, 19_802.0, 19_803.0])]);
}

#[test]
fn a_huge_constant_is_not_folded() {
    let mut graph = GraphBuilder::new();
    let [start, end, step] = [0i64, 1 << 33, 1].map(|bound| graph.constant(Tensor::scalar(bound)));
    let y = graph.op(Op::Range, [&start, &end, &step]);
    let steps = session(graph, &y).steps(&[]).unwrap();
    assert!(steps[0].starts_with("iota"), "{steps:?}");
}

#[test]
fn a_failure_at_run_time_names_its_node() {
    let mut graph = GraphBuilder::new();
    let table = graph.constant(Tensor::vector([1.0f32, 2.0]));
    let index = graph.input("index", DType::I64, [1]);
    let y = graph.node(Op::Gather, [&table, &index]).named("lookup").output();
    let error = session(graph, &y).run(&[Tensor::vector([2i64])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().starts_with("node 'lookup' (Gather)"), "{error}");
}

#[test]
fn spelled_out_layers_become_one_step_each() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [3, 40]);
    let [two, epsilon, root_two, one, half] =
        [2.0, 1e-5, std::f32::consts::SQRT_2, 1.0, 0.5].map(|n| graph.constant(Tensor::scalar(n)));
    let last = graph.constant(Tensor::vector([-1i64]));
    let mean = graph.op(Op::ReduceMean, [&x, &last]);
    let centred = graph.op(Op::Sub, [&x, &mean]);
    let square = graph.op(Op::Pow, [&centred, &two]);
    let variance = graph.op(Op::ReduceMean, [&square, &last]);
    let shifted = graph.op(Op::Add, [&variance, &epsilon]);
    let deviation = graph.op(Op::Sqrt, [&shifted]);
    let normal = graph.op(Op::Div, [&centred, &deviation]);
    let scaled = graph.op(Op::Div, [&normal, &root_two]);
    let erf = graph.op(Op::Erf, [&scaled]);
    let gate = graph.op(Op::Add, [&erf, &one]);
    let gated = graph.op(Op::Mul, [&normal, &gate]);
    let y = graph.op(Op::Mul, [&gated, &half]);
    assert_eq!(steps(&session(graph, &y), &[3, 40]), ["normalize", "map of 1"]);
}

fn wave(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.7).sin() / 4.0);
    Tensor::new(shape, values.collect()).unwrap()
}

/// A layer of `hidden` units on `[steps, 3, 5]`. A clip that no sum reaches keeps it off the kernel
/// for its gates.
fn recurrent(op: Op, gates: usize, hidden: usize, clip: Option<f32>) -> Session {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::F32, ["steps".into(), 3.into(), 5.into()]);
    let [w, r] = [5, hidden].map(|columns| graph.constant(wave(&[2, gates * hidden, columns])));
    let mut node = graph.node(op, [&x, &w, &r]).with("direction", "bidirectional");
    if op == Op::GRU {
        node = node.with("linear_before_reset", 1);
    }
    if let Some(clip) = clip {
        node = node.with("clip", clip);
    }
    let y = node.with("hidden_size", hidden as i64).output();
    session(graph, &y)
}

#[test]
fn a_recurrent_plan_does_not_grow_with_the_sequence() {
    let session = recurrent(Op::LSTM, 4, 4, None);
    assert_eq!(steps(&session, &[100_000, 3, 5]), steps(&session, &[10, 3, 5]));
    let [long, short] = [40_000, 10].map(|len| session.run(&[wave(&[len, 3, 5])]).unwrap());
    // The forward direction's tenth output has seen only ten inputs.
    let tenth = |y: &[Tensor]| y[0].as_slice::<f32>().unwrap()[9 * 24..][..12].to_vec();
    assert_eq!(tenth(&long), tenth(&short));
}

#[test]
fn the_kernel_for_gates_gives_the_bits_of_their_formulas() {
    for (op, gates) in [(Op::LSTM, 4), (Op::GRU, 3)] {
        for hidden in [3, 16, 41] {
            let [fused, spelled] = [None, Some(1e30)].map(|clip| {
                let session = recurrent(op, gates, hidden, clip);
                let has_kernel = steps(&session, &[7, 3, 5]).concat().contains(" cell");
                assert_eq!(has_kernel, clip.is_none());
                session.run(&[wave(&[7, 3, 5])]).unwrap()
            });
            assert_eq!(fused, spelled, "{op} of {hidden}");
        }
    }
}

#[test]
fn plans_with_large_constants_are_dropped_sooner() {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::F32, ["n".into()]);
    let len = graph.op(Op::Size, [&x]);
    // This range is made for one length, and folded.
    let len = graph.node(Op::Cast, [&len]).with("to", DType::F64).output();
    let [start, step] = [0.5f64, 1.0].map(|bound| graph.constant(Tensor::scalar(bound)));
    let y = graph.op(Op::Range, [&start, &len, &step]);
    let session = session(graph, &y);
    let hits_on_return = |first: usize| {
        let run = |len| session.run(&[Tensor::vector(vec![0.0f32; len])]).unwrap();
        (first..first + 10).for_each(|len| drop(run(len)));
        let before = session.plan_counts().hits;
        [first + 9, first].into_iter().for_each(|len| drop(run(len)));
        session.plan_counts().hits - before
    };
    // Each of the large ones folds 4 MiB.
    assert_eq!([hits_on_return(1), hits_on_return(1 << 19)], [2, 1]);
}

#[test]
fn a_weight_that_was_packed_can_still_be_read() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [8, 100]);
    let row = graph.input("row", DType::I64, []);
    let table = graph.constant(wave(&[100, 70]));
    let product = graph.op(Op::MatMul, [&x, &table]);
    let taken = graph.op(Op::Gather, [&table, &row]);
    [product, taken].iter().for_each(|output| graph.output(output));
    let model = graph.finish(18).unwrap();
    let session = Session::new(model.clone(), &Options::default()).unwrap();
    let outputs = session.run(&[wave(&[8, 100]), Tensor::scalar(0i64)]).unwrap();
    assert_eq!(outputs[1], wave(&[70]));
    assert_eq!(*session.model(), model);
    assert!(session.graph().constants.values().all(|tensor| tensor.count() == 0));
}

#[test]
fn arithmetic_on_shapes_is_lowered_once_for_many_sizes() {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::I64, ["rows".into(), 2.into()]);
    let [zero, one, free] = [0i64, 1, -1].map(|number| graph.constant(Tensor::vector([number])));
    let shape = graph.op(Op::Shape, [&x]);
    let rows = graph.op(Op::Gather, [&shape, &zero]);
    let fewer = graph.op(Op::Sub, [&rows, &one]);
    let kept = graph.op(Op::Slice, [&x, &zero, &fewer]);
    let target = graph.node(Op::Concat, [&free, &fewer]).with("axis", 0).output();
    let reshaped = graph.op(Op::Reshape, [&kept, &target]);
    let y = graph.op(Op::Add, [&reshaped, &rows]);
    let session = session(graph, &y);
    for rows in [9, 4, 30, 5, 2] {
        let x = Tensor::new([rows, 2], (0..2 * rows as i64).collect()).unwrap();
        let y = Tensor::new([2, rows - 1], (rows as i64..3 * rows as i64 - 2).collect()).unwrap();
        assert_eq!(session.run(&[x]).unwrap(), [y]);
    }
    // With two rows an axis has size 1, and so the guards fail.
    assert_eq!(session.template_counts(), CacheCounts { hits: 3, misses: 2 });
}

#[test]
fn a_size_that_data_gives_is_lowered_once_too() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::I64, [5]);
    let y = graph.op(Op::NonZero, [&x]);
    let session = session(graph, &y);
    for count in 2..=5 {
        let x = Tensor::vector((0..5).map(|at| i64::from(at < count)).collect::<Vec<_>>());
        let y = Tensor::new([1, count], (0..count as i64).collect()).unwrap();
        assert_eq!(session.run(&[x]).unwrap(), [y]);
    }
    assert_eq!(session.template_counts(), CacheCounts { hits: 3, misses: 2 });
}

#[test]
fn layers_share_kernels_only_where_they_are_alike() {
    let mut graph = GraphBuilder::new();
    let mut x = graph.dynamic_input("x", DType::F32, ["rows".into(), 64.into()]);
    // Some weights are exact in bf16, and so are stored otherwise. The factors are compiled in.
    for (layer, factor) in [0.5f32, 0.5, 0.25, 0.5, 0.25, 0.5].into_iter().enumerate() {
        let weight =
            |at: usize| ((at * (layer + 3)) % 17) as f32 / if layer % 3 == 0 { 64.0 } else { 63.0 };
        let weights =
            graph.constant(Tensor::new([64, 64], (0..4096).map(weight).collect()).unwrap());
        let factor = graph.constant(Tensor::scalar(factor));
        let product = graph.op(Op::MatMul, [&x, &weights]);
        let turned = graph.op(Op::Sin, [&product]);
        x = graph.op(Op::Mul, [&turned, &factor]);
    }
    graph.output(&x);
    let (model, options) =
        (graph.finish(18).unwrap(), Options { task_size: 64, ..Options::default() });
    let fresh = || Session::new(model.clone(), &options).unwrap();
    let seasoned = fresh();
    for rows in [9, 30, 3, 2, 100, 4, 5] {
        let x = [wave(&[rows, 64])];
        assert_eq!(seasoned.run(&x).unwrap(), fresh().run(&x).unwrap(), "{rows} rows");
        assert_eq!(steps(&seasoned, &[rows, 64]), steps(&fresh(), &[rows, 64]));
    }
    assert_eq!(seasoned.template_counts().misses, 1);
}
