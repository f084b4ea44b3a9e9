//! Models with unknown ops and external data, as files.

use std::fs;
use std::sync::Arc;

use tensorproof_ir::file::Sources;
use tensorproof_ir::onnx::{self, Document};
use tensorproof_ir::{
    Attribute, DType, ErrorKind, Graph, GraphBuilder, Model, Node, Op, Tensor, UnknownOp,
};

/// An unknown op whose subgraphs capture the input. Its weights are at no multiple of a word.
fn foreign() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [500]);
    let codes = graph.named_constant("codes", Tensor::vector(vec![7u8; 2001]));
    let bodies = [1f32, 2.0].map(|value| {
        let mut body = graph.subgraph();
        let weight = body.constant(Tensor::vector(vec![value; 500]));
        let sum = body.op(Op::Add, [&x, &weight]);
        body.output(&sum);
        body.into_graph()
    });
    graph.output("y");
    let mut graph = graph.into_graph();
    let (domain, name) = ("org.example".into(), "Switch".into());
    let op = UnknownOp { domain, version: Some(3), name, overload: String::new() };
    graph.nodes.push(Node {
        unknown: Some(Arc::new(op)),
        attributes: [("cases".into(), Attribute::Graphs(bodies.into()))].into(),
        ..Node::new(Op::Unknown, vec![codes], vec!["y".into()])
    });
    Model { graph, opset: 17 }
}

#[test]
fn an_unknown_node_is_kept_but_not_run() {
    let model = onnx::decode(onnx::encode(&foreign())).unwrap();
    assert_eq!(model, foreign());
    assert_eq!(model.graph.nodes[0].uses().collect::<Vec<_>>(), ["codes", "x", "x"]);
    let error = model.validate().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(error.to_string(), "unsupported ops: org.example.Switch (node 'y')");
}

#[test]
fn the_subgraphs_of_an_unknown_node_are_checked() {
    let model = foreign();
    let without_input = model.with_graph(Graph { inputs: Vec::new(), ..model.graph.clone() });
    let error = onnx::decode(onnx::encode(&without_input)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
}

#[test]
fn external_data_holds_the_weights_of_subgraphs_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    onnx::write_external(&path, &foreign()).unwrap();
    let bytes = fs::read(&path).unwrap();
    assert!(bytes.len() < 1000, "{} bytes are inline", bytes.len());
    assert_eq!(onnx::read(&path).unwrap(), foreign());
    let data = folder.path().join("m.onnx.data").canonicalize().unwrap();
    assert_eq!(onnx::data_files(&path).unwrap(), [data]);
}

#[test]
fn a_data_file_does_not_replace_a_source() {
    let folder = tempfile::tempdir().unwrap();
    let (path, data) = (folder.path().join("m.onnx"), folder.path().join("m.onnx.data"));
    fs::write(&data, "precious").unwrap();
    let sources = Sources { files: vec![data.clone()] };
    Document::from(&foreign()).write_external(&path, &sources).unwrap_err();
    assert!(!path.exists());
    Document::from(&foreign()).write(&path, &sources).unwrap();
    assert_eq!(fs::read(data).unwrap(), b"precious");
}

#[cfg(unix)]
#[test]
fn a_folder_is_refused_if_it_leads_to_a_source() {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("model"), "").unwrap();
    fs::create_dir_all(path("out/findings")).unwrap();
    symlink(path("out"), path("out/findings/circle")).unwrap();
    let sources = Sources { files: vec![path("model")] };
    sources.spare(path("out")).unwrap();
    sources.spare(path("absent")).unwrap();
    sources.spare(folder.path()).unwrap_err();
    symlink(path("model"), path("out/findings/link")).unwrap();
    sources.spare(path("out")).unwrap_err();
}

#[test]
fn every_node_test_of_onnx_is_read_and_written() {
    let Some(root) = std::env::var_os("ONNX_NODE_TESTS") else {
        return eprintln!("skipped: ONNX_NODE_TESTS is not set");
    };
    for entry in fs::read_dir(root).unwrap() {
        let path = entry.unwrap().path().join("model.onnx");
        let model = onnx::read(&path).unwrap();
        let again = onnx::decode(onnx::encode(&model)).unwrap();
        // As text, because a NaN attribute makes a model differ from itself.
        assert_eq!(format!("{again:?}"), format!("{model:?}"), "{}", path.display());
    }
}

#[test]
fn a_stream_gives_the_same_model_or_an_error() {
    let mut graph = GraphBuilder::new();
    // These lengths lie on both sides of what is loaded apart, and of what is buffered.
    for len in [1, 1023, 1024, 5000, 8191, 8192, 70_000, 3] {
        let constant =
            graph.constant(Tensor::vector((0..len).map(|at| at as u8).collect::<Vec<_>>()));
        graph.output(&constant);
    }
    let model = graph.finish(21).unwrap();
    let bytes = onnx::encode(&model);
    let read = |source: &[u8], len: usize| {
        let load = |field: &mut dyn std::io::Read, len| {
            let mut bytes = vec![0; len];
            field.read_exact(&mut bytes)?;
            Ok(bytes.into())
        };
        onnx::Document::read_from(source, len as u64, "m.onnx".as_ref(), load)?.into_model()
    };
    assert_eq!(read(&bytes, bytes.len()).unwrap(), model);
    for len in (0..bytes.len()).step_by(997) {
        assert!(read(&bytes[..len], len).is_err(), "cut at {len}");
        assert!(read(&bytes[..len], bytes.len()).is_err(), "shortened to {len} while being read");
    }
}
