//! The generators reach each way in which the engine multiplies, convolves, pools and maps.

use itertools::iproduct;
use tensorproof_conformance::{Property, Target};
use tensorproof_engine::{Isa, Options, Passes, Session};

/// A property, and what the names of steps in its cases must hold.
const PATHS: &[(&str, &[&str])] = &[
    ("matmul/tile-edges", &["matmul f32, packed", "matmul f32, in place", "matmul f32, packing"]),
    ("matmul/vector", &["dot products"]),
    ("matmul/narrow-weights", &["matmul f32, narrow", "matmul f32, widened"]),
    ("matmul/exact-in-bf16", &["matmul f32, narrow", "matmul f32, widened"]),
    ("matmul/quantized", &["matmul i16-pairs"]),
    ("conv/quantized", &["conv across filters i16-pairs"]),
    ("decomposed/attention", &["attention (", "attention by query"]),
    (
        "conv/3x3",
        &["winograd 4x4", "winograd 4x4, to planes", "winograd 2x2", "conv across filters"],
    ),
    ("conv/1x3", &["winograd 1x4"]),
    ("conv/signal", &["conv across filters f32, packed in phases"]),
    ("conv/winograd", &["winograd 4x4, to planes", "winograd 2x2"]),
    ("conv/contrast", &["winograd 4x4", "winograd 1x4"]),
    ("conv/pointwise", &["conv across pixels"]),
    ("conv/depthwise", &["depthwise across pixels", "depthwise across channels"]),
    ("conv/chain", &["depthwise across channels, in place", "max pool across channels"]),
    (
        "contrib/MatMulNBits",
        &[
            "2-bit by f32",
            "4-bit by f32",
            "8-bit by f32",
            "2-bit by one row",
            "4-bit by one row",
            "8-bit by one row",
            "2-bit by i8",
            "4-bit by i8",
            "8-bit by i8",
        ],
    ),
    ("recurrent/LSTM", &["lstm cell"]),
    ("recurrent/GRU", &["gru cell"]),
    ("arithmetic/Add", &["by rows", "copy (Add"]),
];

#[test]
fn fast_paths_are_reached() {
    for &(name, paths) in PATHS {
        let (property, mut missing) = (Property::named(name).unwrap(), paths.to_vec());
        // The choice of path depends on the vector width.
        for (isa, seed) in iproduct!(Isa::available().into_iter().rev(), 0..500) {
            let case = property.case(seed, &Target::default());
            let inputs: Vec<_> = case.runs[0].iter().map(|input| input.ty().clone()).collect();
            let options = Options { isa, passes: Passes::all(), ..Options::default() };
            let session = Session::new(case.model, &options);
            let steps = session.and_then(|session| session.steps(&inputs)).unwrap_or_default();
            missing.retain(|path| !steps.iter().any(|step| step.contains(path)));
            if missing.is_empty() {
                break;
            }
        }
        assert!(missing.is_empty(), "no case of {name} reaches {missing:?}");
    }
}
