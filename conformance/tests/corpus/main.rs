//! Each file under `corpus/` as a test of its own.
//!
//! `cargo test --test corpus -- --ignored regenerate` rewrites the
//! vectors after a change to the generators or the reference.

mod curate;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::Value;
use tensorproof_conformance::export::SCHEMA_FILE;
use tensorproof_conformance::fuzz::FuzzTarget;
use tensorproof_conformance::replay::{Outcome, Replay, discover};
use tensorproof_conformance::vector::{Test, Vector};
use tensorproof_conformance::{self as conformance, Judge, Law, Property, Verdict};
use tensorproof_engine::Isa;
use tensorproof_ir::file;

const STALE: &str = "is stale; if that is meant, run \
    `cargo test --test corpus -- --ignored regenerate`";

fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("corpus")
}

fn main() -> Result<std::process::ExitCode, Failed> {
    let mut trials = vec![
        Trial::test("vectors_are_fresh", vectors_are_fresh),
        Trial::test("vectors_cover_every_op_and_type", vectors_cover_every_op_and_type),
        Trial::test("regenerate", regenerate).with_ignored_flag(true),
    ];
    let name = |path: &Path| {
        path.strip_prefix(corpus()).unwrap().iter().map(|part| part.display()).join("/")
    };
    // A corpus that has gone missing is an error, and not a shorter list of tests.
    for path in [stored("vectors"), discover(&corpus().join("regressions"))?].concat() {
        trials.push(Trial::test(name(&path), move || engine_passes(&Vector::read(path)?)));
    }
    for path in discover(&corpus().join("released"))? {
        trials.push(Trial::test(name(&path), move || opens_whole(&path)));
    }
    for &target in FuzzTarget::ALL {
        for seed in fs::read_dir(corpus().join("fuzz").join(target.to_string())).unwrap() {
            let path = seed.unwrap().path();
            trials.push(Trial::test(name(&path), move || Ok(target.check(&fs::read(path)?)?)));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn stored(folder: &str) -> Vec<PathBuf> {
    discover(&corpus().join(folder)).unwrap_or_default()
}

/// Replays a vector with each instruction set that this CPU has, and checks its property's law.
fn engine_passes(vector: &Vector) -> Result<(), Failed> {
    let judge = Judge::of_engine();
    let mut replay = Replay { judge, settings: BTreeMap::new() };
    for isa in Isa::available() {
        replay.settings.insert("isa".into(), isa.to_string());
        match replay.vector(vector) {
            Outcome::Passed => {}
            other => return Err(format!("with {isa}: {other:?}").into()),
        }
    }
    let law = Property::named(&vector.property).map_or(Law::Allowed, |property| property.law);
    if let (Test::Results { case, .. }, false) =
        (&vector.test, matches!(law, Law::Allowed | Law::Refused))
    {
        let trial =
            conformance::Trial { case: case.clone(), law, settings: vector.settings.clone() };
        if let Verdict::Failed(failure) = replay.judge.verdict(&trial) {
            return Err(failure.into());
        }
    }
    Ok(())
}

/// A vector that a release wrote loses nothing on its way in, and still passes.
fn opens_whole(path: &Path) -> Result<(), Failed> {
    /// Today's objects may have further fields.
    fn holds(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (_, Value::Object(old)) => old.iter().all(|(key, old)| holds(&new[key], old)),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
            }
            _ => new == old,
        }
    }
    let vector = Vector::read(path)?;
    let [new, old] = [vector.to_json(), fs::read_to_string(path)?].map(|it| it.parse::<Value>());
    assert!(holds(&new?, &old?), "it is written back as {}", vector.to_json());
    engine_passes(&vector)
}

/// What each generated file should hold. A regression keeps its case and gets today's sets.
fn fresh_files() -> Result<BTreeMap<PathBuf, String>, Failed> {
    let mut files = BTreeMap::from([(corpus().join(SCHEMA_FILE), Vector::schema())]);
    for vector in curate::vectors() {
        // Without the seed in its name, a file's history shows how its property's case changed.
        let names = (1..).map(|n| {
            if n == 1 { vector.property.clone() } else { format!("{}-{n}", vector.property) }
        });
        let mut paths = names.map(|name| corpus().join("vectors").join(name + ".json"));
        files.insert(paths.find(|path| !files.contains_key(path)).unwrap(), vector.to_json());
    }
    for path in stored("regressions") {
        let mut vector = Vector::read(&path)?;
        if let Test::Results { case, profile, .. } = vector.test {
            vector.test = Test::results(case, profile).map_err(|error| error.in_file(&path))?;
        }
        files.insert(path, vector.to_json());
    }
    Ok(files)
}

fn vectors_are_fresh() -> Result<(), Failed> {
    let fresh = fresh_files()?;
    let is_stale = |path: &&PathBuf| fs::read_to_string(path).ok().as_ref() != fresh.get(*path);
    match fresh.keys().chain(&stored("vectors")).find(is_stale) {
        Some(path) => Err(format!("{} {STALE}", path.display()).into()),
        None => Ok(()),
    }
}

fn vectors_cover_every_op_and_type() -> Result<(), Failed> {
    let paths = stored("vectors");
    let vectors: Vec<_> = paths.iter().map(Vector::read).try_collect()?;
    let covered: Vec<_> = vectors.iter().flat_map(curate::features).unique().collect();
    let missing = curate::all_features().filter(|feature| !covered.contains(feature)).collect_vec();
    assert!(missing.is_empty(), "no vector has {missing:?}");
    let bytes: u64 = paths.iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(bytes < 10_000_000, "the vectors take {bytes} bytes");
    Ok(())
}

fn regenerate() -> Result<(), Failed> {
    let fresh = fresh_files()?;
    stored("vectors")
        .iter()
        .filter(|path| !fresh.contains_key(*path))
        .try_for_each(fs::remove_file)?;
    for (path, text) in fresh {
        fs::create_dir_all(path.parent().unwrap())?;
        file::write(path, text)?;
    }
    Ok(())
}
