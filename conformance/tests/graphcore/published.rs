//! Cases from Graphcore's own test suites, which are not part of this repository.
//!
//! `GRAPHCORE_DATA` names the folder that holds `float8_known_answers.json` and
//! `poplibs_conv_cases.json`. Without it these tests are skipped.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tensorproof_conformance::Source;
use tensorproof_engine::graphcore::conv::{
    ConvArgs, ConvParams, Convolver, OutputTransform, Transform,
};
use tensorproof_engine::graphcore::float8::Float8;
use tensorproof_engine::{Options, Overflow, Pass, Passes};
use tensorproof_ir::{DType, Tensor, TensorType};
use tensorproof_reference::Profile;

use crate::convolution::operands;
use crate::float8::cast_model;
use crate::{agreed, assert_allowed_by, values};

fn rows<T: DeserializeOwned>(file: &str, count: usize) -> Vec<T> {
    let Some(folder) = std::env::var_os("GRAPHCORE_DATA") else {
        eprintln!("skipped, as GRAPHCORE_DATA is not set");
        return Vec::new();
    };
    let rows: Vec<T> =
        serde_json::from_slice(&std::fs::read(PathBuf::from(folder).join(file)).unwrap()).unwrap();
    assert_eq!(rows.len(), count);
    rows
}

#[derive(Debug, Deserialize)]
struct Answer {
    format: String,
    input_type: String,
    input_bits: String,
    log2_scale: i32,
    nan_on_overflow: bool,
    expected_code: u8,
}

#[test]
fn float8_known_answers() {
    let float8 = Float8::default();
    for row in rows::<Answer>("float8_known_answers.json", 245) {
        let bits = u64::from_str_radix(row.input_bits.trim_start_matches("0x"), 16).unwrap();
        let x =
            Tensor::from_bits(TensorType::parse(&row.input_type, "()").unwrap(), [bits]).unwrap();
        let format: DType = row.format.parse().unwrap();
        let overflow =
            if row.nan_on_overflow { Overflow::NonFinite } else { Overflow::SaturateFinite };
        let direct = float8.cast(x.view(), format, row.log2_scale, overflow).unwrap();
        let model = cast_model(x.ty(), format, overflow);
        for code in [direct, agreed(&model, &[x, Tensor::scalar(row.log2_scale)])] {
            assert_eq!(code.bytes()[..], [row.expected_code], "{row:?}");
        }
    }
}

#[derive(Deserialize)]
struct Convolution {
    id: u64,
    batch: usize,
    groups: usize,
    in_channels_per_group: usize,
    out_channels_per_group: usize,
    field: Vec<usize>,
    kernel: Vec<usize>,
    input_transform: Lists,
    kernel_transform: Lists,
    output_transform: Lists,
    derived_output_field: Vec<usize>,
}

#[derive(Deserialize)]
struct Lists {
    truncation_lower: Vec<usize>,
    truncation_upper: Vec<usize>,
    #[serde(alias = "stride")]
    dilation: Vec<usize>,
    padding_lower: Vec<usize>,
    padding_upper: Vec<usize>,
    #[serde(default)]
    flip: Vec<u8>,
}

impl From<Lists> for Transform {
    fn from(lists: Lists) -> Transform {
        Transform {
            truncation_lower: lists.truncation_lower,
            truncation_upper: lists.truncation_upper,
            dilation: lists.dilation,
            padding_lower: lists.padding_lower,
            padding_upper: lists.padding_upper,
            flip: lists.flip.into_iter().map(|flag| flag != 0).collect(),
        }
    }
}

impl From<Lists> for OutputTransform {
    fn from(lists: Lists) -> OutputTransform {
        OutputTransform {
            truncation_lower: lists.truncation_lower,
            truncation_upper: lists.truncation_upper,
            stride: lists.dilation,
            padding_lower: lists.padding_lower,
            padding_upper: lists.padding_upper,
        }
    }
}

/// Each set runs in three types, on operands as they are given and in the planned layout.
#[test]
fn poplibs_convolutions() {
    let direct = Convolver::default();
    let passes = Passes::default().with(Pass::Winograd);
    let winograd = Convolver::new(&Options { passes, ..Options::default() });
    let fast = Profile { fast_convolution: true, ..Profile::default() };
    for row in rows::<Convolution>("poplibs_conv_cases.json", 246) {
        let mut params = ConvParams {
            input_type: DType::F32,
            output_type: DType::F32,
            batch: row.batch,
            field: row.field,
            kernel: row.kernel,
            in_channels: row.in_channels_per_group,
            out_channels: row.out_channels_per_group,
            groups: row.groups,
            input_transform: row.input_transform.into(),
            kernel_transform: row.kernel_transform.into(),
            output_transform: row.output_transform.into(),
        };
        assert_eq!(params.output().unwrap().shape()[2..], row.derived_output_field);
        let (model, inputs) =
            (params.model().unwrap(), operands(&Source::from_seed(row.id), &params));
        let expected = values(&tensorproof_reference::run(&model, &inputs).unwrap()[0]);
        for dtype in [DType::F32, DType::F16, DType::F143] {
            params.input_type = dtype;
            let [x, w] = operands(&Source::from_seed(row.id), &params);
            let run = |convolver: &Convolver| {
                let planned = [
                    convolver.create_input(&params, x.clone()),
                    convolver.create_weights(&params, w.clone()),
                ];
                let layouts = [[x.clone().into(), w.clone().into()], planned.map(Result::unwrap)];
                layouts.map(|[x, w]| {
                    convolver.convolve(&ConvArgs::new(&params, &x, &w)).unwrap().output
                })
            };
            // The sums are whole numbers, so they are exact unless Winograd's algorithm is used.
            assert!(
                run(&direct).iter().all(|y| values(y) == expected),
                "set {} in {dtype}",
                row.id
            );
            for inexact in run(&winograd).iter().filter(|y| values(y) != expected) {
                assert_allowed_by(&fast, &model, &inputs, inexact);
            }
        }
    }
}
