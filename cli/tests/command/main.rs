//! The command as a user runs it: exit statuses, messages and files.

mod files;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorproof_engine::formats;
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor, onnx};

/// The exit status, standard output and standard error of a command line run in `folder`.
fn run(folder: impl AsRef<Path>, line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorproof"));
    let output = command.args(line.split(' ')).current_dir(folder).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn run_json(folder: &TempDir, line: &str) -> Value {
    let (status, out, err) = run(folder, &format!("{line} --json"));
    assert_eq!(status, 0, "{out}{err}");
    serde_json::from_str(&out).unwrap()
}

/// A folder with `model.onnx`, which negates its input `x`, and some inputs for it.
fn workspace() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut graph = GraphBuilder::new();
    let x = graph.dynamic_input("x", DType::F32, ["n".into()]);
    let y = graph.node(Op::Neg, [x]).output_named("y");
    graph.output(&y);
    let model = onnx::encode(&graph.finish(21).unwrap());
    fs::write(folder.path().join("model.onnx"), &model).unwrap();
    fs::write(folder.path().join("cut.onnx"), &model[..model.len() / 2]).unwrap();
    for (file, tensor) in
        [("good.npz", Tensor::vector([1f32, -2.5])), ("bad.npz", Tensor::scalar(1f32))]
    {
        formats::write_tensors(folder.path().join(file), &[("x".into(), tensor)]).unwrap();
    }
    folder
}

#[test]
fn check_counts_cases_and_its_shards_merge() {
    let folder = tempfile::tempdir().unwrap();
    let (status, out, _) =
        run(&folder, "check --only arithmetic/Add --cases 9 --shard 1/3 --out a");
    assert!(status == 0 && out.contains("arithmetic/Add") && out.contains("3 cases"), "{out}");
    let (_, many, _) = run(&folder, "check --only arithmetic/* --cases 1 --out many");
    assert_eq!(many.lines().count(), 2, "{many}");
    assert!(run(&folder, "merge many --verbose").1.contains("arithmetic/Add"));
    assert_eq!(
        run_json(&folder, "check --only arithmetic/Add --cases 9 --shard 2/3 --out b")["cases"],
        3
    );
    let merged = run_json(&folder, "merge a b/report.json --out both");
    assert_eq!((&merged["cases"], &merged["findings"]), (&json!(6), &json!([])));
    run_json(&folder, "report a both --output page.html");
    assert!(["page.html", "both/junit.xml"].iter().all(|file| folder.path().join(file).is_file()));
}

#[test]
fn a_finding_is_exit_status_1_unless_it_is_expected() {
    let folder = tempfile::tempdir().unwrap();
    // No runtime computes a sine with no error at all.
    let line = "check --only */Sin --cases 50 --profile function_ulps=0 --profile absolute_ulps=0";
    let (status, out, _) = run(&folder, line);
    assert!(status == 1 && out.contains("Reproduce: tensorproof check --profile"), "{out}");
    let saved = folder.path().join("tensorproof-out/findings/wrong-sin-imprecise/model.onnx");
    assert!(saved.is_file(), "{out}");
    let failing = |rank| run(&folder, &format!("{line} --fail-on {rank}")).0;
    assert_eq!(["extreme", "imprecise"].map(failing), [0, 1]);
    fs::write(folder.path().join("known.txt"), "wrong-sin* too strict\nconv/* fixed").unwrap();
    let report = run_json(&folder, &format!("{line} --expect known.txt"));
    assert_eq!(report["findings"][0]["known"], "too strict");
    assert_eq!(report["now_passing"], json!([]), "nothing was run again for conv/*");
}

#[test]
fn a_written_list_excuses_its_findings_and_says_when_they_pass() {
    let folder = tempfile::tempdir().unwrap();
    let (check, strict) = ("check --only */Exp --cases 50", "--profile function_ulps=0");
    assert_eq!(run(&folder, &format!("{check} {strict} --write-expect known.txt --out a")).0, 1);
    let again = run_json(&folder, &format!("{check} {strict} --expect known.txt"));
    let names = again["findings"].as_array().unwrap().iter().map(|finding| &finding["name"]);
    let fixed = run_json(&folder, &format!("{check} --expect known.txt"));
    assert_eq!(again["now_passing"], json!([]));
    assert_eq!(fixed["now_passing"], json!(names.collect::<Vec<_>>()));
    assert_ne!(fixed["now_passing"], json!([]));
}

#[test]
fn properties_that_had_no_turn_are_exit_status_3() {
    let folder = tempfile::tempdir().unwrap();
    run_json(&folder, "check --only */Neg --cases 2 --out a");
    assert_eq!(run(&folder, "check --time 0.000001 --out b").0, 2);
    let (status, out, _) = run(&folder, "merge a b");
    assert!(status == 3 && out.contains("not checked: no-turn") && out.contains("incomplete"));
    for file in ["report.json", "report.html", "junit.xml"] {
        let text = fs::read_to_string(folder.path().join("tensorproof-out").join(file)).unwrap();
        assert!(text.contains("the run ended before they had a case"), "{file}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_printed_is_an_error() {
    for line in ["check --list", "check --list --json", "--help"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensorproof"));
        let full = fs::File::create("/dev/full").unwrap();
        let output = command.args(line.split(' ')).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("standard output"));
    }
}

#[cfg(unix)]
#[test]
fn checking_nothing_is_exit_status_2_except_in_a_shard_of_counted_cases() {
    let folder = tempfile::tempdir().unwrap();
    let refuses_everything = r#"
        echo '{"name": "lazy"}'
        while read -r request; do
            bytes=${request##*\"bytes\":}
            dd bs=1 count="${bytes%%[,\}]*}" of=/dev/null
            echo '{"error": "unsupported", "message": "no kernels yet"}'
        done"#;
    fs::write(folder.path().join("lazy"), refuses_everything).unwrap();
    run_json(&folder, "export --out vectors --only */Not --cases 1");
    let check = "check --backend exec:sh\tlazy --jobs 1 --only */Not --cases 2";
    for (line, status, words) in [
        (check, 2, "2 cases, 2 unsupported; in logic/Not, unsupported: no kernels yet"),
        (&format!("{check} --shard 1/2 --out a"), 0, "warning: nothing was checked in this shard"),
        (&format!("{check} --shard 2/2 --out b"), 0, "1 case, 1 unsupported"),
        ("merge a b", 2, "error: nothing was checked: 2 cases"),
        ("replay vectors --backend exec:sh\tlazy", 2, "every test is unsupported"),
    ] {
        let (actual, _, err) = run(&folder, line);
        assert!(actual == status && err.contains(words), "{line}: {actual}: {err}");
    }
}

#[test]
fn a_model_is_run_timed_and_compared() {
    let folder = workspace();
    let outputs = run_json(&folder, "run model.onnx --input good.npz");
    assert_eq!(outputs["outputs"][0]["values"], json!([-1.0, 2.5]));
    run_json(&folder, "run model.onnx --input good.npz --output out.safetensors --threads 2");
    let saved = formats::read_tensors(folder.path().join("out.safetensors")).unwrap();
    assert_eq!(saved, [("y".into(), Tensor::vector([-1f32, 2.5]))]);
    assert_eq!(
        run_json(&folder, "run model.onnx --random --dim n=5")["outputs"][0]["shape"],
        json!([5])
    );
    assert_eq!(
        run_json(&folder, "bench model.onnx --time 0.01")["steps"].as_array().unwrap().len(),
        1
    );
    assert_eq!(run_json(&folder, "diff model.onnx")["exact"], 1);
    assert!(run(&folder, "completions bash").1.contains("--shard"));
}

#[test]
fn a_test_folder_is_replayed_by_its_name_or_its_model() {
    let folder = tempfile::tempdir().unwrap();
    let exported = run_json(&folder, "export --out tests --format onnx --only */Neg --cases 1");
    let test = exported["written"][0].as_str().unwrap();
    assert_eq!(run_json(&folder, &format!("replay {test}/model.onnx"))["passed"], 1);
    fs::write(folder.path().join(test).join("data.json"), "{").unwrap();
    let (status, _, err) = run(&folder, "replay tests");
    assert!(status == 2 && err.contains("data.json") && !err.contains("vector"), "{err}");
}

#[test]
fn bad_input_is_exit_status_2_with_the_cause() {
    let folder = workspace();
    for (line, cause) in [
        ("run cut.onnx", "cut.onnx"),
        ("run absent.onnx", "absent.onnx"),
        ("run model.onnx", "input 'x' is missing; give --input"),
        ("run model.onnx --random --output ./model.onnx", "would replace the file being read"),
        ("convert good.npz good.npz", "would replace the file being read"),
        ("run model.onnx --input good.npz --output good.npz", "would replace the file being read"),
        ("inspect good.npz --plan", "good.npz holds no model"),
        ("check --time 1m", "a number of seconds"),
        ("run model.onnx --input bad.npz", "input 'x' must be f32[n]"),
        ("diff model.onnx --input bad.npz", "input 'x' must be f32[n]"),
        ("bench model.onnx --dim m=2", "no dimension named 'm'"),
        ("check --only nothing/*", "no property matches"),
        ("check --backend onnxrunner", "no backend is 'onnxrunner'"),
        ("check --backend exec:./absent", "cannot start"),
        ("check --set threads=many", "'threads' is a whole number"),
        ("check --profile fast=true", "a profile has no 'fast'"),
        ("check --opsets 21-13", "a range within 7-"),
        ("check --skip-types f17", "the types are"),
        ("check --fail-on grave", "zero-or-nan"),
        ("check --rewriter python:slim", "no rewriter is 'python:slim'"),
        ("check --rewriter onnxslim --backend tract", "cannot be used with"),
        ("check --time NaN", "--time"),
        ("check --time 1 --cases 1", "cannot be used with"),
        ("check --expect absent.txt", "absent.txt"),
        ("check --out model.onnx", "model.onnx"),
        ("merge model.onnx", "not a valid report"),
    ] {
        let (status, _, err) = run(&folder, line);
        assert!(status == 2 && err.contains(cause), "{line}: {status}: {err}");
    }
}
