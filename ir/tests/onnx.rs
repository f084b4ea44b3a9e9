//! Models survive a trip through ONNX, and damaged files are refused with a reason.

use rstest::rstest;
use tensorproof_ir::{DType, Dim, ErrorKind, GraphBuilder, Model, Op, Tensor, TensorType, onnx};

fn sample() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::F32, ["batch".into(), Dim::Fixed(2), Dim::Unknown]);
    let flag = graph.input("flag", DType::Bool, []);
    let bias = graph.constant(Tensor::scalar(0.0f32));
    let sum = graph.node(Op::Add, [&x, &bias]).named("shift").output();
    let [then_branch, else_branch] = [0, 1].map(|axis| {
        let mut branch = graph.subgraph();
        let shares = branch.node(Op::Softmax, [&sum]).with("axis", axis).output();
        branch.output(&shares);
        branch.into_graph()
    });
    let choice = graph.node(Op::If, [&flag]).with("then_branch", then_branch);
    let chosen = choice.with("else_branch", else_branch).output();
    graph.output(&chosen);
    graph.finish(17).unwrap()
}

fn refusal(model: &Model) -> String {
    onnx::decode(onnx::encode(model)).unwrap_err().to_string()
}

#[test]
fn a_model_round_trips() {
    assert_eq!(onnx::decode(onnx::encode(&sample())).unwrap(), sample());
}

#[test]
fn every_truncation_is_refused() {
    let bytes = onnx::encode(&sample());
    for length in 0..bytes.len() {
        assert!(onnx::decode(bytes[..length].to_vec()).is_err(), "{length} bytes were accepted");
    }
}

#[test]
fn nodes_out_of_order_are_sorted() {
    let mut shuffled = sample();
    shuffled.graph.nodes.reverse();
    assert_eq!(onnx::decode(onnx::encode(&shuffled)).unwrap(), sample());
}

#[test]
fn a_cycle_is_refused() {
    let mut model = sample();
    model.graph.nodes[0].inputs[0] = model.graph.outputs[0].name.clone();
    assert!(refusal(&model).contains("cycle"));
}

#[test]
fn an_unknown_attribute_names_its_node() {
    let mut model = sample();
    model.graph.nodes[0].attributes.insert("axis".into(), 1.into());
    let expected = "node 'shift' (Add): invalid: there is no attribute 'axis' at opset 17";
    assert_eq!(refusal(&model), expected);
}

#[test]
fn all_unsupported_ops_are_listed_at_once() {
    let mut bytes = onnx::encode(&sample());
    for (known, unknown) in [("Add", "Odd"), ("Softmax", "Softmin")] {
        while let Some(at) = bytes.windows(known.len()).position(|w| w == known.as_bytes()) {
            bytes[at..][..known.len()].copy_from_slice(unknown.as_bytes());
        }
    }
    let error = onnx::decode(bytes).unwrap().validate().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with("unsupported ops: Odd (node 'shift'), Softmin"));
}

#[test]
fn tensors_of_every_type_round_trip() {
    for &dtype in DType::ALL {
        let bits = [1, 0, 1, 1, 0];
        let tensor = Tensor::from_bits(TensorType::new(dtype, [5]).unwrap(), bits).unwrap();
        let (name, read) = onnx::decode_tensor(onnx::encode_tensor("t", &tensor)).unwrap();
        assert_eq!((name.as_str(), &read), ("t", &tensor));
        assert!(read.bits().eq(bits));
    }
}

#[test]
fn every_op_has_a_signature() {
    for op in Op::ALL {
        assert!(!op.schemas().is_empty(), "{op} is in no table");
    }
}

#[rstest]
#[case("BOOL", "()", "bool[]")]
#[case("DOUBLE", "(16, 4)", "f64[16,4]")]
#[case("FLOAT8_143", "(3,)", "f8e4m3fnuz[3]")]
fn descriptions_parse(#[case] dtype: &str, #[case] shape: &str, #[case] expected: &str) {
    assert_eq!(TensorType::parse(dtype, shape).unwrap().to_string(), expected);
}
