//! `export`, `replay`, `inspect` and `convert`, as a user runs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensorproof_conformance::test_folder::TestFolder;
use tensorproof_conformance::vector::{Test, Vector};
use tensorproof_conformance::{Case, replay};
use tensorproof_engine::formats;
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor, onnx};

/// A scratch folder in which the command runs.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Desk {
        Desk(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a command line, checks its exit status, and returns all that it printed.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let (actual, out, err) = crate::run(&self.0, line);
        let text = out + &err;
        assert_eq!(actual, status, "{line}: {text}");
        text
    }
}

/// `y = LeakyRelu(x + w)`, which is `[3, -1]`.
fn case() -> Case {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [2]);
    let w = graph.named_constant("w", Tensor::vector([2f32, -4.0]));
    let sum = graph.op(Op::Add, [x, w]);
    let y = graph.node(Op::LeakyRelu, [sum]).with("alpha", 0.5f32).output_named("y");
    graph.output(&y);
    Case { model: graph.finish(21).unwrap(), runs: vec![vec![Tensor::vector([1f32, 2.0])]] }
}

fn vector() -> String {
    Vector::new("sample", u64::MAX, Test::results(case(), Default::default()).unwrap()).to_json()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let file =
        |path: PathBuf| (path.strip_prefix(folder).unwrap().into(), fs::read(&path).unwrap());
    replay::discover(folder).unwrap().into_iter().map(file).collect()
}

#[test]
fn what_is_exported_replays_and_is_the_same_each_time() {
    let desk = Desk::new();
    let selection = "--only conv/Conv --only invalid --only archive --seed 5 --cases 9";
    for out in ["a", "b"] {
        desk.run(&format!("export --out {out} {selection}"), 0);
    }
    let files = contents(&desk.path("a"));
    assert_eq!(files, contents(&desk.path("b")));
    assert!(
        desk.run("replay a", 0)
            .starts_with(&format!("{} passed, 0 failed, 0 unsupported", files.len()))
    );

    assert!(desk.run(&format!("export --out c --format onnx {selection}"), 0).contains("Wrote 9"));
    assert_eq!(desk.run("replay c --json", 0).parse::<Value>().unwrap()["passed"], 9);
    assert!(desk.run("export --out d --only nothing", 2).contains("no property matches"));
}

#[test]
fn a_vector_reads_the_same_however_it_was_saved() {
    let (text, sorted) = (vector(), vector().parse::<Value>().unwrap());
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        format!("{sorted}"),
        format!("{sorted:#}"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Vector::from_json(&bytes).unwrap().to_json(), text);
    }
}

#[test]
fn a_bad_edit_is_refused_by_its_field() {
    let desk = Desk::new();
    let edits = [
        ("/version", json!(2), "version 2"),
        ("/seed", json!(-1), "seed: -1 is not a seed"),
        ("/test/results/model/graph/nodes/0/op", json!("Ad"), "nodes[0].op: 'Ad'"),
        ("/test/results/model/graph/nodes/0/inputs/0", json!("z"), "input 'z' is not defined"),
        ("/test/results/model/graph/nodes/1/attributes/alpha/float", json!([]), "alpha.float"),
        ("/test/results/model/graph/constants/w/dtype", json!("f33"), "constants.w.dtype: 'f33'"),
        (
            "/test/results/model/graph/constants/w/shape",
            json!([1u64 << 35]),
            "w: bits has 2 elements",
        ),
        ("/test/results/runs/0/inputs/0/bits/1", json!("2"), "inputs[0]: bits[1] is '2'"),
        ("/test/results/runs/0/inputs/0/decimal/1", json!("7"), "inputs[0]: decimal[1] is '7'"),
        ("/test/results/runs/0/inputs/0/shape", json!([1, 2]), "inputs[0]: 'x' is declared f32[2]"),
        ("/test/results/runs/0/outputs/0/allowed/0", json!("40400000..40000000"), "allowed[0]"),
        ("/test/results/runs/0/outputs", json!([]), "runs[0].outputs: the graph has 1, not 0"),
        ("/test/results/runs", json!([]), "runs: there must be at least one"),
    ];
    for (pointer, value, message) in edits {
        let mut edited: Value = vector().parse().unwrap();
        *edited.pointer_mut(pointer).unwrap() = value;
        fs::write(desk.path("v.json"), edited.to_string()).unwrap();
        let printed = desk.run("replay .", 2);
        assert!(printed.contains("v.json") && printed.contains(message), "{pointer}: {printed}");
    }
}

#[test]
fn a_result_outside_the_stored_set_fails() {
    let desk = Desk::new();
    let mut edited: Value = vector().parse().unwrap();
    let output = json!({ "dtype": "f32", "shape": [2], "allowed": ["40400001..40400009", "*"] });
    edited["test"]["results"]["runs"][0]["outputs"][0] = output;
    fs::write(desk.path("v.json"), edited.to_string()).unwrap();
    assert!(desk.run("replay v.json", 1).contains("y[0] is 3"));
}

#[test]
fn a_test_folder_is_held_to_its_stored_outputs() {
    let desk = Desk::new();
    let store = |name, first: f32| {
        let outputs = vec![vec![Tensor::vector([first, -1.0])]];
        TestFolder { outputs, ..TestFolder::of(case()).unwrap() }.write(desk.path(name)).unwrap();
    };
    store("close", 3.002);
    store("far", 3.004);
    store("foreign", 3.0);
    let model = desk.path("foreign/model.onnx");
    let mut bytes = fs::read(&model).unwrap();
    let op = bytes.windows(9).rposition(|name| name == b"LeakyRelu").unwrap();
    bytes[op] = b'P';
    fs::write(&model, bytes).unwrap();
    let printed = desk.run("replay . --verbose", 1);
    assert!(printed.contains("far: wrong") && printed.contains("PeakyRelu"), "{printed}");
    assert!(printed.ends_with("1 passed, 1 failed, 1 unsupported\n"), "{printed}");

    fs::write(desk.path("far/data.json"), r#"{"atol": 0.01}"#).unwrap();
    desk.run("replay far", 0);
    fs::remove_file(desk.path("close/test_data_set_0/output_0.pb")).unwrap();
    assert!(desk.run("replay close", 2).contains("output_0.pb"));
}

#[test]
fn an_archived_model_is_described_and_runs() {
    let desk = Desk::new();
    let Case { model, runs } = case();
    onnx::write(desk.path("m.onnx"), &model).unwrap();
    formats::write_tensors(desk.path("x.npy"), &[("x".into(), runs[0][0].clone())]).unwrap();
    desk.run("convert m.onnx m.tpa", 0);
    let described = desk.run("inspect m.tpa --nodes --plan", 0);
    for fact in [
        "tensor 'w': f32[2]",
        "input x: f32[2]",
        "nodes: 2 (1 Add, 1 LeakyRelu)",
        "alpha=0.5",
        "plan:",
    ] {
        assert!(described.contains(fact), "{described}");
    }
    assert_eq!(desk.run("inspect m.onnx --json", 0).parse::<Value>().unwrap()["ops"]["Add"], 1);
    desk.run("run m.tpa --input x.npy --output y.safetensors", 0);
    let outputs = formats::read_tensors(desk.path("y.safetensors")).unwrap();
    assert_eq!(outputs, [("y".into(), Tensor::vector([3f32, -1.0]))]);
    assert!(desk.run("convert m.onnx w.npz", 0).contains("no place for it: the graph"));
    assert!(desk.run("convert m.onnx w.txt", 2).contains("must end in one of"));

    fs::write(desk.path("v.json"), vector()).unwrap();
    assert!(desk.run("inspect v.json", 0).contains("allowed y = f32[2]"));
}

#[test]
fn a_name_in_an_error_cannot_steer_the_terminal() {
    let desk = Desk::new();
    let mut model = case().model;
    model.graph.outputs[0].name = "\x1b[2J".into();
    onnx::write(desk.path("m.onnx"), &model).unwrap();
    assert!(desk.run("inspect m.onnx", 2).contains("output '\u{fffd}[2J'"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_tiny_file_that_declares_a_huge_tensor_is_refused_within_a_memory_cap() {
    let desk = Desk::new();
    let mut graph = GraphBuilder::new();
    let shape = graph.constant(Tensor::vector([1i64 << 17, 1 << 17]));
    let zeros = graph.op(Op::ConstantOfShape, [shape]);
    graph.output(&zeros);
    onnx::write(desk.path("huge.onnx"), &graph.finish(21).unwrap()).unwrap();
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (131072, 131072)}";
    let npy = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes()].concat();
    fs::write(desk.path("huge.npy"), npy).unwrap();
    for (arguments, cause) in
        [("run huge.onnx", "cannot allocate"), ("inspect huge.npy", "cut short")]
    {
        let script = format!("ulimit -v 1000000 && exec \"$0\" {arguments}");
        let output = std::process::Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_tensorproof")])
            .current_dir(&desk.0)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{message}");
    }
}
