//! Backends in child processes that crash, hang and babble.
//!
//! Given `serve MISCHIEF LOG`, this program is itself such a backend. It runs the reference, but
//! misbehaves on any model with a Neg, and notes its process id in `LOG`. Given `check LOG`, it
//! runs a campaign that waits for one which hangs.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use tensorproof_conformance::backend::{Kind, Limit, Spec};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_conformance::report::Report;
use tensorproof_ir::{DType, Op, Tensor, TensorType, onnx};

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", mischief, log] => serve(mischief, log).expect("the pipes stay open"),
        ["check", log] => drop(check("hangs", Path::new(log), Duration::from_secs(600))),
        _ => libtest_mimic::run(&Arguments::from_args(), tests()).exit(),
    }
}

fn tests() -> Vec<Trial> {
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
    tests.push(Trial::test("a_backend_declares_its_profile", || {
        let folder = tempfile::tempdir()?;
        let backend = mock("", &folder.path().join("pids")).start(&Limit::default())?;
        assert!(backend.description().profile.fast_convolution);
        Ok(())
    }));
    if cfg!(target_os = "linux") {
        tests.push(Trial::test("a_hung_backend_ends_when_its_parent_is_killed", || {
            Ok(ends_when_its_parent_is_killed()?)
        }));
    }
    tests
}

fn mock(mischief: &str, log: &Path) -> Spec {
    let program = std::env::current_exe().unwrap();
    let words = [program.to_str().unwrap(), "serve", mischief, log.to_str().unwrap()];
    Spec::Exec(shlex::try_join(words).unwrap())
}

fn check(mischief: &str, log: &Path, timeout: Duration) -> Report {
    let only = vec!["Neg".into(), "Abs".into()];
    let campaign = Campaign { only, budget: Budget::Cases(12), timeout, ..Campaign::default() };
    campaign.run(&|limit| mock(mischief, log).start(limit)).unwrap()
}

/// Whether any process that is noted in `log` is still running.
fn has_survivor(log: &Path) -> bool {
    let status = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    fs::read_to_string(log).unwrap().lines().filter_map(status).any(|stat| !stat.contains(") Z "))
}

fn ends_when_its_parent_is_killed() -> io::Result<()> {
    let comes_true = |condition: &dyn Fn() -> bool| {
        (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10))).any(|_| condition())
    };
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("pids");
    let mut parent = Command::new(std::env::current_exe()?).arg("check").arg(&log).spawn()?;
    let has_hung = comes_true(&|| log.with_extension("triggered").exists());
    parent.kill()?;
    parent.wait()?;
    assert!(has_hung && comes_true(&|| !has_survivor(&log)));
    Ok(())
}

fn gives_one_finding(mischief: &str, kind: Kind, words: &str) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("pids");
    let report = check(mischief, &log, Duration::from_millis(150));

    let [finding] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!((finding.kind, finding.nodes.len(), &*finding.nodes[0].op), (kind, 1, "Neg"));
    assert!(finding.message.contains(words), "{finding}");
    assert_eq!(report.total.cases, 24, "the run goes on");
    assert!(report.grid["Abs"]["f32"].passed() > 0);
    assert!(!has_survivor(&log), "a process outlived the run");
}

fn serve(mischief: &str, log: &str) -> io::Result<()> {
    let pid = format!("{}\n", std::process::id());
    OpenOptions::new().create(true).append(true).open(log)?.write_all(pid.as_bytes())?;
    send(json!({ "name": "mock", "profile": { "fast_convolution": true } }), &[])?;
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
        if is_triggered {
            fs::write(Path::new(log).with_extension("triggered"), "")?;
        }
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
