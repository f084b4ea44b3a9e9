//! ONNX's own node tests. They run when `ONNX_NODE_TESTS` names the folder that holds them.

use std::fs;
use std::path::Path;

use tensorproof_ir::{DType, Error, ErrorKind, Model, Tensor, onnx};
use tensorproof_reference::{Mismatch, Profile, allowed, codec, run};

/// The tests that must pass, of the 2,228 in onnx 1.24.
const AT_LEAST: usize = 1850;

fn tensors(folder: &Path, stem: &str) -> Result<Vec<Tensor>, Error> {
    let files = (0..).map_while(|index| fs::read(folder.join(format!("{stem}_{index}.pb"))).ok());
    files.map(|bytes| Ok(onnx::decode_tensor(bytes)?.1)).collect()
}

/// The comparison that ONNX's test runner makes.
fn compare(actual: &Tensor, expected: &Tensor) -> Result<(), String> {
    if actual.ty() != expected.ty() {
        return Err(format!("{} instead of {}", actual.ty(), expected.ty()));
    }
    let rtol = match expected.dtype() {
        DType::BF16 => 1.0 / 64.0,
        dtype if dtype.is_float() => 1e-3,
        _ => {
            return if actual == expected {
                Ok(())
            } else {
                Err(format!("{actual:?} instead of {expected:?}"))
            };
        }
    };
    let is_close = |&(a, e): &(f64, f64)| {
        a == e
            || (a.is_nan() && e.is_nan())
            || (e.is_finite() && (a - e).abs() <= 1e-7 + rtol * e.abs())
    };
    match codec::values(actual).zip(codec::values(expected)).find(|pair| !is_close(pair)) {
        Some((actual, expected)) => Err(format!("{actual} instead of {expected}")),
        None => Ok(()),
    }
}

/// What is wrong with our answers to one test.
fn faults(model: &Model, data: &Path) -> Result<Vec<String>, Error> {
    let (inputs, expected) = (tensors(data, "input")?, tensors(data, "output")?);
    let actual = run(model, &inputs)?;
    assert_eq!(actual.len(), expected.len());
    let mut faults: Vec<_> =
        actual.iter().zip(&expected).filter_map(|(a, e)| compare(a, e).err()).collect();
    let sets = match allowed(model, &inputs, &Profile::default()) {
        Err(error) if error.kind() == ErrorKind::Undecided => return Ok(faults),
        sets => sets?,
    };
    for (whose, tensors) in [("ONNX's", &expected), ("our", &actual)] {
        for (set, tensor) in sets.iter().zip(tensors) {
            if let Err(Mismatch::Values { count, first, .. }) = set.check(tensor) {
                let (dtype, first) = (tensor.dtype(), first[0]);
                let (value, set) =
                    (codec::describe(dtype, first.actual), first.allowed.describe(dtype));
                faults.push(format!(
                    "{count} of {whose} values are not allowed: {value} is not {set}"
                ));
            }
        }
    }
    Ok(faults)
}

#[test]
#[ignore = "needs ONNX_NODE_TESTS"]
fn every_supported_node_test_passes() {
    let root = std::env::var_os("ONNX_NODE_TESTS").expect("ONNX_NODE_TESTS names a folder");
    let (mut passed, mut refused, mut failures) = (0, 0, Vec::new());
    for entry in fs::read_dir(root).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().display();
        let outcome = onnx::read(folder.join("model.onnx"))
            .and_then(|model| faults(&model, &folder.join("test_data_set_0")));
        match outcome {
            Ok(faults) if faults.is_empty() => passed += 1,
            Ok(faults) => failures.push(format!("{name}: {}", faults.join("; "))),
            Err(error) if error.kind() == ErrorKind::Unsupported => refused += 1,
            Err(error) => failures.push(format!("{name}: {error}")),
        }
    }
    failures.sort();
    println!("{passed} passed, {refused} refused as unsupported, {} failed", failures.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(passed >= AT_LEAST);
}
