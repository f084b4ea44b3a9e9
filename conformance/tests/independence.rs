//! Two implementations are evidence only if they share no mistakes.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

/// The crates that both sides may use, since they do no arithmetic.
const PLUMBING: [&str; 4] = ["itertools", "rstest", "rustc-hash", "serde"];

/// What `name` depends on, itself or through our crates other than the IR. Tests count too.
fn dependencies(metadata: &Value, name: &str) -> BTreeSet<String> {
    let packages = metadata["packages"].as_array().unwrap();
    let Some(package) = packages.iter().find(|package| package["name"] == name) else {
        return BTreeSet::new();
    };
    let mut all = BTreeSet::new();
    for dependency in package["dependencies"].as_array().unwrap() {
        let name = dependency["name"].as_str().unwrap();
        if name != "tensorproof-ir" {
            all.extend(dependencies(metadata, name));
        }
        all.insert(name.into());
    }
    all
}

fn metadata() -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output();
    serde_json::from_slice(&output.unwrap().stdout).unwrap()
}

#[test]
fn the_engine_and_the_reference_do_not_use_each_other() {
    let metadata = metadata();
    let ours_used_by = |name| -> Vec<String> {
        let all = dependencies(&metadata, name).into_iter();
        all.filter(|name| name.starts_with("tensorproof")).collect()
    };
    assert_eq!(ours_used_by("tensorproof-reference"), ["tensorproof-ir"]);
    assert_eq!(ours_used_by("tensorproof-ir"), [""; 0]);
    assert!(!ours_used_by("tensorproof-engine").contains(&"tensorproof-reference".into()));
}

#[test]
fn they_share_only_the_ir_and_no_math_library() {
    let metadata = metadata();
    let [engine, reference] =
        ["tensorproof-engine", "tensorproof-reference"].map(|name| dependencies(&metadata, name));
    let shared = engine.intersection(&reference).filter(|name| !PLUMBING.contains(&name.as_str()));
    assert_eq!(shared.collect::<Vec<_>>(), ["tensorproof-ir"]);
}
