//! docs/ops.md, which is written from the ops' schemas and the properties.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use tensorproof_conformance::Target;
use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::schema::Schema;
use tensorproof_ir::{DType, Domain, Op, Tensor};

use crate::property_of;

const REWRITE: &str = "REGENERATE=1 cargo test --test generators ops_page";

#[rustfmt::skip]
const GROUPS: [(&str, &[DType]); 6] = {
    use DType::*;
    [
        ("floats", &[F16, BF16, F32, F64]),
        ("signed", &[I8, I16, I32, I64]),
        ("unsigned", &[U8, U16, U32, U64]),
        ("float8", &[F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ]),
        ("4-bit", &[U4, I4, F4E2M1]),
        ("2-bit", &[U2, I2]),
    ]
};

/// The types of the op's first operand or, where that is a condition or shape, of its result.
fn dtypes(op: Op) -> BTreeSet<DType> {
    use Op::*;
    let op = if op.is_container_op() { SequenceConstruct } else { op };
    let is_about_result = matches!(
        op,
        Constant | ConstantOfShape | If | Loop | RandomNormal | RandomUniform | Scan | Where
    );
    let main =
        op.schemas().iter().map(|s| if is_about_result { &s.outputs[0] } else { &s.inputs[0] });
    main.flat_map(|parameter| parameter.dtypes.clone()).collect()
}

fn describe(mut dtypes: BTreeSet<DType>) -> String {
    if dtypes.len() == DType::ALL.len() {
        return "all".into();
    }
    let mut names = Vec::new();
    for (name, members) in GROUPS {
        if members.iter().all(|member| dtypes.contains(member)) {
            dtypes.retain(|dtype| !members.contains(dtype));
            names.push(name.to_string());
        }
    }
    names.into_iter().chain(dtypes.iter().rev().map(DType::to_string)).join(", ")
}

fn page() -> String {
    let (oldest, newest) = OPSETS.into_inner();
    let groups = GROUPS
        .map(|(name, members)| format!("| {name} | {} |", members.iter().join(", ")))
        .join("\n");
    let row = |&op: &Op| {
        let versions = match op.domain() {
            Domain::Onnx => {
                let version = |schema: &Schema| match schema.is_contrib {
                    true => "onnxruntime's".into(),
                    false => schema.since.max(oldest).to_string(),
                };
                op.schemas().iter().map(version).dedup().join(", ")
            }
            domain => format!("`{domain}`"),
        };
        format!(
            "| {} | {versions} | {} | `{}` |",
            op.name(),
            describe(dtypes(op)),
            property_of(op).name
        )
    };
    let rows = Op::ALL.iter().sorted_by_key(|op| op.name()).map(row).join("\n");
    format!(
        "# Ops and element types

The engine and the reference run these {count} ops at opsets {oldest} to {newest}, and each has a property that
generates cases for it. A model with any other op is refused with a list of what is missing.

**Opsets** are those at which ONNX added or changed the op; an op from another domain shows that domain.
[onnxruntime's own](contrib-ops.md) include two in ONNX's domain.
**Types** are those of the main operand at any version. An older opset takes only the types that ONNX listed then.
`tensorproof check --only PROPERTY` tests one op.

| Op | Opsets | Types | Property |
|---|---|---|---|
{rows}

| Group | Types |
|---|---|
{groups}

This page is generated: `{REWRITE}`.
",
        count = Op::ALL.len()
    )
}

#[test]
fn is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/ops.md");
    if std::env::var_os("REGENERATE").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let saved = std::fs::read_to_string(path).unwrap();
    assert!(saved.lines().eq(page().lines()), "docs/ops.md is stale; run `{REWRITE}`");
}

#[test]
fn every_type_that_it_lists_is_generated() {
    for &op in Op::ALL {
        let mut missing = dtypes(op);
        let is_complete = (0..20_000).any(|seed| {
            let case = property_of(op).case(seed, &Target::default());
            let graph = &case.model.graph;
            let attributes = graph.nodes.iter().filter_map(|node| node.tensor("value"));
            let tensors = case.runs[0].iter().chain(graph.constants.values()).chain(attributes);
            tensors.map(Tensor::dtype).for_each(|dtype| _ = missing.remove(&dtype));
            // These two take nothing, and only name their type.
            if matches!(op, Op::RandomNormal | Op::RandomUniform) {
                let named = graph.nodes.iter().filter_map(|node| node.dtype("dtype").unwrap());
                named.for_each(|dtype| _ = missing.remove(&dtype));
            }
            missing.is_empty()
        });
        assert!(is_complete, "{op} is never given {missing:?}");
    }
}
