//! Two implementations are evidence only if they share no mistakes.

use std::process::Command;

use serde_json::Value;

#[test]
fn the_engine_and_the_reference_share_only_the_ir() {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let ours_used_by = |name: &str| -> Vec<&str> {
        let packages = metadata["packages"].as_array().unwrap();
        let package = packages.iter().find(|package| package["name"] == name).unwrap();
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let names = dependencies.filter_map(|dependency| dependency["name"].as_str());
        names.filter(|name| name.starts_with("tensorproof")).collect()
    };
    assert_eq!(ours_used_by("tensorproof-engine"), ["tensorproof-ir"]);
    assert_eq!(ours_used_by("tensorproof-reference"), ["tensorproof-ir"]);
    assert_eq!(ours_used_by("tensorproof-ir"), [""; 0]);
}
