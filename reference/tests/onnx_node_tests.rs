//! ONNX's own node tests. They run when `ONNX_NODE_TESTS` names the folder that holds them.

use std::fs;
use std::path::Path;

use tensorproof_ir::{DType, Datum, Error, ErrorKind, Model, Tensor, ValueInfo, onnx};
use tensorproof_reference::{Mismatch, Profile, allowed_data, codec, run_data};

/// The tests that must pass, of the 2,228 in onnx 1.24.
const AT_LEAST: usize = 2140;

/// Graphs of several `f16` nodes whose expected results come from the fused op. Those results are
/// allowed, but rounding after every node, as `run` does, ends further from them than the tolerance.
const NEED_WIDE_INTERMEDIATES: &[&str] = &[
    "attention_4d_causal_fp16_expanded",
    "logsoftmax_small_log_probability_float16_axis_-1_expanded",
    "logsoftmax_small_log_probability_float16_axis_-1_expanded_ver18",
    "logsoftmax_small_log_probability_float16_axis_0_expanded",
    "logsoftmax_small_log_probability_float16_axis_0_expanded_ver18",
    "logsoftmax_small_log_probability_float16_axis_1_expanded",
    "logsoftmax_small_log_probability_float16_axis_1_expanded_ver18",
];

/// Tests that store a rounding error above the tolerance where the true result is 0. It is allowed.
const STORE_NOISE: &[&str] = &["dft_inverse", "dft_inverse_opset19"];
/// Tests whose expected results are within the tolerance, but are not what their graphs compute.
const ONLY_CLOSE: &[&str] = &[
    // Written down to four digits.
    "averagepool_2d_ceil_last_window_starts_on_pad",
    "gridsample_bicubic",
    "roialign_aligned_false",
    "roialign_aligned_true",
    // The graph negates a zero, and the expected result has +0.
    "nllloss_NCd1d2d3_none_no_weight_negative_ii_expanded",
    // The graphs compute in `f64` and round once, and the expected results were computed in `f32`.
    "mish_expanded_ver29",
    "selu_default_expanded_ver29",
    "selu_example_expanded_ver29",
    "selu_expanded_ver29",
    "softplus_example_expanded_ver29",
    "softplus_expanded_ver29",
];

fn read(folder: &Path, stem: &str, values: &[ValueInfo]) -> Result<Vec<Datum<Tensor>>, Error> {
    let file = |index| fs::read(folder.join(format!("{stem}_{index}.pb")));
    values
        .iter()
        .enumerate()
        .map(|(index, value)| onnx::decode_datum(file(index)?, value))
        .collect()
}

fn tensors<T>(data: Vec<Datum<T>>) -> Vec<T> {
    data.into_iter().flat_map(Datum::into_tensors).collect()
}

/// The comparison that ONNX's test runner makes.
fn compare(actual: &Tensor, expected: &Tensor) -> Result<(), String> {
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

/// What is wrong with our answers to the test `name`.
fn faults(name: &str, model: &Model, data: &Path) -> Result<Vec<String>, Error> {
    model.validate()?;
    let inputs = read(data, "input", &model.graph.inputs)?;
    let (actual, expected) =
        (run_data(model, &inputs)?, read(data, "output", &model.graph.outputs)?);
    let outline = |data: &[Datum<Tensor>]| {
        data.iter().map(|it| it.map(|it| it.ty().clone())).collect::<Vec<_>>()
    };
    assert_eq!(outline(&actual), outline(&expected), "{name}");
    let (actual, expected) = (tensors(actual), tensors(expected));
    let is_random = model.graph.nodes.iter().any(|node| node.op.is_random());
    let is_listed =
        |names: &[&str]| names.iter().any(|listed| name.strip_prefix("test_") == Some(listed));
    let mut faults = Vec::new();
    if !is_listed(NEED_WIDE_INTERMEDIATES) && !is_listed(STORE_NOISE) && !is_random {
        faults.extend(actual.iter().zip(&expected).filter_map(|(a, e)| compare(a, e).err()));
    }
    let sets = match allowed_data(model, &inputs, &Profile::default()) {
        Err(error) if error.kind() == ErrorKind::Undecided => return Ok(faults),
        sets => tensors(sets?),
    };
    let mut check = |whose: &str, tensors: &[Tensor]| {
        for (set, tensor) in sets.iter().zip(tensors) {
            if let Err(Mismatch::Values { count, first, .. }) = set.check(tensor) {
                let (dtype, first) = (tensor.dtype(), first[0]);
                let value = codec::describe(dtype, first.actual);
                let set = first.allowed.describe(dtype);
                faults.push(format!(
                    "{count} of {whose} values are not allowed: {value} is not {set}"
                ));
            }
        }
    };
    check("our", &actual);
    if !is_listed(ONLY_CLOSE) {
        check("ONNX's", &expected);
    }
    Ok(faults)
}

#[test]
fn every_supported_node_test_passes() {
    let Some(root) = std::env::var_os("ONNX_NODE_TESTS") else {
        return eprintln!("skipped: ONNX_NODE_TESTS is not set");
    };
    let (mut passed, mut refused, mut failures) = (0, 0, Vec::new());
    for entry in fs::read_dir(root).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().to_string_lossy();
        let outcome = onnx::read(folder.join("model.onnx"))
            .and_then(|model| faults(&name, &model, &folder.join("test_data_set_0")));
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
