//! Tensor files and conversions. NumPy and Python's safetensors wrote the samples in `data/`.

use std::fs;
use std::path::Path;

use rstest::rstest;
use tensorproof_engine::archive::{Archive, Blob};
use tensorproof_engine::formats::{
    self, convert, read_inputs, read_model, read_tensors, write_tensors,
};
use tensorproof_ir::{DType, GraphBuilder, Tensor, TensorType, bf16, f16, onnx};

fn tensor(dtype: DType, shape: &[usize]) -> Tensor {
    let ty = TensorType::new(dtype, shape).unwrap();
    let scattered = (1..=ty.count() as u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    Tensor::from_bits(ty, scattered).unwrap()
}

fn counting() -> Tensor {
    Tensor::new([2, 3, 4], (0..24i32).collect()).unwrap()
}

#[rstest]
fn every_type_survives_or_is_refused_by_name(
    #[values("tpa", "onnx", "safetensors", "npz", "npy", "pb")] extension: &str,
) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("naïve name").with_extension(extension);
    for &dtype in DType::ALL {
        for shape in [&[][..], &[0, 3], &[3], &[2, 3, 2]] {
            let tensors = [("naïve name".to_string(), tensor(dtype, shape))];
            match write_tensors(&path, &tensors) {
                Ok(()) => assert_eq!(read_tensors(&path).unwrap(), tensors),
                Err(error) => {
                    assert!(extension == "safetensors" && dtype.is_packed(), "{error}");
                    assert!(error.to_string().contains("tensor 'naïve name'"), "{error}");
                }
            }
        }
    }
}

#[test]
fn numpy_files_read_in_any_order_and_compression() {
    let int4 = Tensor::from_bits(TensorType::new(DType::I4, [3]).unwrap(), [1, 14, 7]).unwrap();
    let expected = [
        ("plain", counting()),
        ("fortran", counting()),
        ("big_endian", counting()),
        ("both", counting()),
        ("scalar", Tensor::scalar(2.5f64)),
        ("empty", tensor(DType::F16, &[0, 3])),
        ("flags", Tensor::vector([true, false])),
        ("bfloat16", Tensor::vector([1.0, -2.0].map(bf16::from_f32))),
        ("int4", int4),
    ];
    assert_eq!(read_tensors("tests/data/numpy.npz").unwrap(), expected.map(|(n, t)| (n.into(), t)));
    let unknown = read_tensors("tests/data/unknown_float8.npy").unwrap_err().to_string();
    assert!(unknown.contains("which one-byte type"), "{unknown}");
}

#[test]
fn safetensors_files_keep_their_metadata() {
    let half = Tensor::vector([f16::from_f32(1.5)]);
    let options = Blob::options("main", [("format".into(), "np".into())].into());
    let blobs = [Blob::tensor("b", &half), Blob::tensor("w", &counting()), options];
    let archive = formats::read("tests/data/python.safetensors").unwrap();
    assert_eq!(archive.blobs, blobs.map(Result::unwrap));
}

#[rstest]
fn damaged_files_are_refused_or_harmless(#[values("numpy.npz", "python.safetensors")] name: &str) {
    let sample = Path::new("tests/data").join(name);
    let good = fs::read(&sample).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    for index in 0..good.len() {
        fs::write(&path, &good[..index]).unwrap();
        assert!(read_tensors(&path).unwrap_err().to_string().contains(name));
        let mut changed = good.clone();
        changed[index] ^= 0x10;
        fs::write(&path, changed).unwrap();
        assert!(read_tensors(&path).err().is_none_or(|error| error.to_string().contains(name)));
    }
}

#[test]
fn a_scale_survives_or_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let archive =
        Archive { blobs: vec![Blob::scaled_tensor("q", &tensor(DType::F152, &[4]), 3).unwrap()] };
    archive.save(path("a.tpa")).unwrap();
    assert!(convert(path("a.tpa"), path("a.safetensors")).unwrap().is_empty());
    assert_eq!(formats::read(path("a.safetensors")).unwrap(), archive);
    for name in ["a.npz", "a.npy", "a.pb", "a.onnx"] {
        let error = convert(path("a.tpa"), path(name)).unwrap_err().to_string();
        assert!(error.contains("tensor 'q'") && error.contains("2^3"), "{error}");
        assert!(!path(name).exists());
    }
}

#[test]
fn a_conversion_names_what_it_leaves_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let sample = "tests/data/version1.tpa";
    let left_out = convert(sample, path("a.onnx")).unwrap();
    assert_eq!(left_out, ["tensor 'codes'", "feed 'x'", "opaque 'state'"]);
    assert_eq!(onnx::read(path("a.onnx")).unwrap(), read_model(sample).unwrap());

    assert!(convert(path("a.onnx"), path("b.tpa")).unwrap().is_empty());
    assert!(convert(path("b.tpa"), path("b.onnx")).unwrap().is_empty());
    assert_eq!(fs::read(path("a.onnx")).unwrap(), fs::read(path("b.onnx")).unwrap());
    assert_eq!(
        convert(path("a.onnx"), path("w.npz")).unwrap(),
        ["the graph", "the model's producer_name", "metadata 'main'"]
    );
    assert_eq!(
        read_tensors(path("w.npz")).unwrap(),
        [("w".into(), Tensor::vector([1.5f32, -2.0]))]
    );
}

#[test]
fn a_file_of_tensors_is_not_taken_for_a_damaged_model() {
    let error = read_model("tests/data/numpy.npz").unwrap_err().to_string();
    assert!(error.ends_with("holds tensors, not a model"), "{error}");
}

#[test]
fn inputs_match_by_name_or_else_in_turn() {
    let mut graph = GraphBuilder::new();
    for name in ["a", "b"] {
        graph.input(name, DType::I32, []);
    }
    let graph = graph.into_graph();
    let folder = tempfile::tempdir().unwrap();
    let save = |file: &str, tensors: &[(&str, i32)]| {
        let tensors: Vec<_> = tensors.iter().map(|&(n, x)| (n.into(), Tensor::scalar(x))).collect();
        write_tensors(folder.path().join(file), &tensors).unwrap();
        folder.path().join(file)
    };
    for paths in [
        vec![save("named.npz", &[("b", 2), ("a", 1)])],
        vec![save("unnamed.npz", &[("arr_0", 1), ("arr_1", 2)])],
        vec![save("other.npy", &[("_", 2)]), save("a.npy", &[("_", 1)])],
    ] {
        assert_eq!(read_inputs(&paths, &graph).unwrap(), [1, 2].map(Tensor::scalar::<i32>));
    }
    let refusal = |paths: &[_]| read_inputs(paths, &graph).unwrap_err().to_string();
    assert!(refusal(&[save("typo.npz", &[("a", 1), ("c", 2)])]).contains("no input named 'c'"));
    assert!(refusal(&[save("short.npz", &[("a", 1)])]).contains("'b' is missing"));
    assert!(refusal(&[save("a.pb", &[("a", 1)]), save("a.npy", &[("_", 1)])]).contains("twice"));
}

#[test]
fn what_was_read_outlives_any_change_to_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let tensors = [("x".to_string(), Tensor::vector(vec![7u32; 1 << 16]))];
    for name in ["x.tpa", "x.safetensors", "x.npy", "x.npz", "x.pb"] {
        let path = folder.path().join(name);
        formats::write_tensors(&path, &tensors).unwrap();
        let read = formats::read_tensors(&path).unwrap();
        // This shortens the file in place, as `cp` does.
        std::fs::write(&path, "gone").unwrap();
        assert_eq!(read, tensors, "{name}");
    }
}
