//! Backends in child processes that crash, hang and babble.
//!
//! Given `serve MISCHIEF LOG`, this program is itself such a backend. It runs the reference, but
//! misbehaves on any model with a Neg, and notes its process id in `LOG`.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use tensorproof_conformance::backend::{Kind, Limit, Spec};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_ir::{DType, Op, Tensor, TensorType, onnx};

fn main() {
    if let [_, serve_word, mischief, log] = &std::env::args().collect::<Vec<_>>()[..]
        && serve_word == "serve"
    {
        return serve(mischief, log).expect("the pipes stay open");
    }
    let table = [
        ("aborts", Kind::Crashed, "last words"),
        ("hangs", Kind::TimedOut, "no answer"),
        ("babbles", Kind::Crashed, "instead of a message"),
        ("overstates", Kind::Crashed, "too few bytes"),
        ("flattens", Kind::Wrong, "but must be f32["),
    ];
    let test = |(mischief, kind, words): (&'static str, _, _)| {
        Trial::test(format!("a_backend_that_{mischief}_gives_one_finding"), move || {
            gives_one_finding(mischief, kind, words);
            Ok(())
        })
    };
    let mut tests = Vec::from(table.map(test));
    tests.push(Trial::test("a_missing_program_cannot_start", || {
        let error = Spec::Exec("./no-such-runtime".into()).start(&Limit::default()).err().unwrap();
        assert!(error.to_string().contains("cannot start exec:./no-such-runtime"), "{error}");
        Ok(())
    }));
    libtest_mimic::run(&Arguments::from_args(), tests).exit()
}

fn gives_one_finding(mischief: &str, kind: Kind, words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (program, log) = (std::env::current_exe().unwrap(), folder.path().join("pids"));
    let words_of_command = [program.to_str().unwrap(), "serve", mischief, log.to_str().unwrap()];
    let backend = Spec::Exec(shlex::try_join(words_of_command).unwrap());
    let campaign = Campaign {
        only: vec!["*/Neg".into(), "*/Abs".into()],
        budget: Budget::Cases(12),
        timeout: Duration::from_millis(150),
        ..Campaign::default()
    };
    let report = campaign.run(&|limit| backend.start(limit)).unwrap();

    let [finding] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!((finding.kind, finding.nodes.len(), &*finding.nodes[0].op), (kind, 1, "Neg"));
    assert!(finding.message.contains(words), "{finding}");
    assert_eq!(report.total.cases, 24, "the run goes on");
    assert!(report.grid["Abs"]["f32"].passed() > 0);
    if cfg!(target_os = "linux") {
        for pid in fs::read_to_string(log).unwrap().lines() {
            assert!(!Path::new("/proc").join(pid).exists(), "process {pid} outlived the run");
        }
    }
}

fn serve(mischief: &str, log: &str) -> io::Result<()> {
    let pid = format!("{}\n", std::process::id());
    OpenOptions::new().create(true).append(true).open(log)?.write_all(pid.as_bytes())?;
    send(json!({ "name": "mock" }), &[])?;
    let (mut stdin, mut line) = (io::stdin().lock(), String::new());
    while stdin.read_line(&mut line)? > 0 {
        let request: Value = serde_json::from_str(&std::mem::take(&mut line))?;
        let mut payload = vec![0; request["bytes"].as_u64().unwrap() as usize];
        stdin.read_exact(&mut payload)?;
        let (model, data) = payload.split_at(request["model"].as_u64().unwrap() as usize);
        let model = onnx::decode(model.to_vec()).unwrap();
        let mut dtypes =
            model.graph.inputs.iter().chain(&model.graph.outputs).map(|info| info.dtype);
        if dtypes.any(|dtype| dtype != Some(DType::F32)) {
            send(json!({ "error": "unsupported", "message": "only f32" }), &[])?;
            continue;
        }
        let runs = read_runs(&request, data);
        let results = runs.iter().map(|inputs| tensorproof_reference::run(&model, inputs).unwrap());
        let is_triggered = model.graph.nodes.iter().any(|node| node.op == Op::Neg);
        reply(&results.collect::<Vec<_>>(), if is_triggered { mischief } else { "" })?;
    }
    Ok(())
}

fn read_runs(request: &Value, mut data: &[u8]) -> Vec<Vec<Tensor>> {
    let mut tensor = |layout: &Value| {
        let ty = TensorType::parse("f32", &layout["shape"].to_string()).unwrap();
        let bytes = data.split_off(..ty.byte_len()).unwrap().to_vec();
        Tensor::from_bytes(ty, bytes).unwrap()
    };
    let runs = request["runs"].as_array().unwrap().iter();
    runs.map(|run| run.as_array().unwrap().iter().map(&mut tensor).collect()).collect()
}

fn reply(results: &[Vec<Tensor>], mischief: &str) -> io::Result<()> {
    let shape = |tensor: &Tensor| match mischief {
        "aborts" => {
            eprintln!("last words");
            std::process::exit(101)
        }
        "hangs" => loop {
            std::thread::park();
        },
        "overstates" => vec![1 << 30],
        "flattens" => vec![1, 1, 1, 1, 1, 1, 1, tensor.count()],
        _ => tensor.shape().to_vec(),
    };
    let layout = |tensor| json!({ "dtype": "float32", "shape": shape(tensor) });
    let runs: Vec<Vec<_>> = results.iter().map(|run| run.iter().map(layout).collect()).collect();
    if mischief == "babbles" {
        println!("loading kernels...");
    }
    let payload: Vec<u8> = results.iter().flatten().flat_map(|t| t.bytes().to_vec()).collect();
    send(json!({ "runs": runs, "bytes": payload.len() }), &payload)
}

fn send(header: Value, payload: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&[format!("{header}\n").as_bytes(), payload].concat())?;
    stdout.flush()
}
