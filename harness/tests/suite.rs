//! The harness around the engine with a planted fault. With `FAULT` set, this binary is a user's
//! test target; without it, the tests run copies of the binary and read what they print.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use arbitrary::{Arbitrary, Unstructured};
use libtest_mimic::{Arguments, Trial};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use tensorproof_engine::{Options, Session};
use tensorproof_harness::conformance::Source;
use tensorproof_harness::ir::{Op, onnx};
use tensorproof_harness::{Case, Cases, Outputs, Suite, Tensor};

fn with_fault(fault: &str, model: &[u8], inputs: &[Tensor]) -> Outputs {
    let mut model = onnx::decode(model.to_vec())?;
    if fault == "refuse" {
        return Err("not today".into());
    }
    for node in model.graph.nodes.iter_mut().filter(|node| node.op == Op::Floor) {
        match fault {
            "ceil" => node.op = Op::Ceil,
            "panic" => panic!("no floor"),
            "abort" => std::process::abort(),
            _ => println!("a runtime may print"),
        }
    }
    Ok(Session::new(model, &Options { threads: 1, ..Options::default() })?.run(inputs)?)
}

fn main() -> ExitCode {
    if env::var_os("FAULT").is_some() {
        let run = |model: &[u8], inputs: &[Tensor]| with_fault(&env::var("FAULT")?, model, inputs);
        let cases = env::var("CASES").map_or(8, |cases| cases.parse().unwrap());
        return Suite { cases, ..Suite::new("planted", run) }.main();
    }
    macro_rules! tests {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || Ok($test()))),*] };
    }
    let tests = tests![
        a_sound_runtime_passes_though_it_prints,
        a_wrong_result_fails_its_property_alone_and_is_saved,
        a_panic_and_an_abort_are_findings,
        a_listed_failure_passes_until_another_appears,
        refusing_everything_fails,
        the_strategy_shrinks_the_graph,
        arbitrary_cases_are_valid_and_varied,
        the_harness_does_not_depend_on_the_engine
    ];
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}

/// Whether `cargo test -- ARGUMENTS` passes in `folder`, and what it prints.
fn cargo_test(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.current_dir(folder).envs(variables.iter().copied()).args(arguments);
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn a_sound_runtime_passes_though_it_prints() {
    let folder = tempfile::tempdir().unwrap();
    let (passes, text) = cargo_test(folder.path(), &[("FAULT", "none")], &["/Floor"]);
    assert!(passes && text.contains(" 1 passed; 0 failed; 0 ignored"), "{text}");
}

fn a_wrong_result_fails_its_property_alone_and_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    for (filter, should_pass) in [("/Floor", false), ("/Ceil", true)] {
        let (passes, text) = cargo_test(folder.path(), &[("FAULT", "ceil")], &[filter]);
        assert_eq!(
            (passes, text.contains("── wrong-floor")),
            (should_pass, !should_pass),
            "{text}"
        );
    }
    assert!(folder.path().join("tensorproof-out/planted/findings/wrong-floor/model.onnx").exists());
}

fn a_panic_and_an_abort_are_findings() {
    for (fault, words) in [("panic", "no floor"), ("abort", "the process ended")] {
        let folder = tempfile::tempdir().unwrap();
        let (passes, text) = cargo_test(folder.path(), &[("FAULT", fault)], &["/Floor"]);
        assert!(!passes && text.contains("── crashed-floor") && text.contains(words), "{text}");
    }
}

fn a_listed_failure_passes_until_another_appears() {
    let folder = tempfile::tempdir().unwrap();
    let run = |variables| cargo_test(folder.path(), variables, &["/Floor"]);
    assert!(run(&[("FAULT", "ceil"), ("TENSORPROOF_WRITE_EXPECT", "1")]).0);
    assert!(
        fs::read_to_string(folder.path().join("planted.known.txt"))
            .unwrap()
            .contains("wrong-floor")
    );
    assert!(run(&[("FAULT", "ceil")]).0);
    assert!(!run(&[("FAULT", "panic")]).0);
    let (passes, text) = run(&[("FAULT", "none")]);
    assert!(passes && text.contains("now passes: wrong-floor"), "{text}");
}

fn refusing_everything_fails() {
    let folder = tempfile::tempdir().unwrap();
    let (passes, text) = cargo_test(folder.path(), &[("FAULT", "refuse"), ("CASES", "1")], &[]);
    assert!(!passes && text.contains("nothing was checked"), "{text}");
}

fn the_strategy_shrinks_the_graph() {
    let suite = Suite::new("planted", |model, inputs| with_fault("ceil", model, inputs));
    let config =
        Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
    let holds = |case| suite.check(&case).map(drop).map_err(TestCaseError::from);
    let outcome = TestRunner::new(config).run(&Cases::matching("Floor").unwrap(), holds);
    let Err(TestError::Fail(_, case)) = outcome else { panic!("{outcome:?}") };
    let graph = &case.model.graph;
    let elements = graph.constants.values().chain(case.runs.iter().flatten()).map(Tensor::count);
    assert_eq!((graph.nodes.len(), elements.sum()), (1, 1), "{case:?}");
    assert!(suite.check(&case).is_err());
}

fn arbitrary_cases_are_valid_and_varied() {
    let suite = Suite::new("engine", |model, inputs| with_fault("none", model, inputs));
    let (source, mut ops, mut judged) = (Source::from_seed(0), Vec::new(), 0);
    for length in 0..60 {
        let bytes: Vec<u8> = (0..length).map(|_| source.bits() as u8).collect();
        let case = Case::arbitrary_take_rest(Unstructured::new(&bytes)).unwrap();
        judged += usize::from(suite.check(&case).unwrap());
        ops.extend(case.model.graph.nodes.iter().map(|node| node.op.to_string()));
    }
    ops.sort();
    ops.dedup();
    assert!(judged > 55 && ops.len() > 30, "{judged} judged, of {ops:?}");
}

fn the_harness_does_not_depend_on_the_engine() {
    let arguments = "tree --offline --package tensorproof-harness --edges normal --prefix none";
    let tree = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap().stdout;
    let tree = String::from_utf8(tree).unwrap();
    assert!(
        tree.contains("tensorproof-reference") && !tree.contains("tensorproof-engine"),
        "{tree}"
    );
}
