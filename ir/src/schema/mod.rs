//! The signature of each op at each version: its inputs, outputs, attributes and element types.
//!
//! Signatures are kept as tables, a line for each version of an op:
//!
//! ```text
//! name version|inputs|outputs|attributes|type variables
//! Softmax 13|input:T|output:T|axis?:int|T:bfloat16,double,float,float16
//! ```
//!
//! `?` marks what is optional and `*` what may repeat. Where a list of types stands in place of a
//! variable, each operand may have any of them.

use std::sync::OnceLock;

use itertools::Itertools;

use crate::{AttributeKind, DType, Domain, Node, Op, OpError, invalid, unsupported};

/// Each table's domain, whether its ops are [onnxruntime's own](Schema::is_contrib), and its text.
const TABLES: [(Domain, bool, &str); 5] = [
    (Domain::Onnx, true, include_str!("forerunners.txt")),
    (Domain::Onnx, false, include_str!("onnx.txt")),
    (Domain::Graphcore, false, include_str!("graphcore.txt")),
    (Domain::Microsoft, true, include_str!("microsoft.txt")),
    (Domain::Tensorproof, false, include_str!("tensorproof.txt")),
];

/// One version of an op.
#[derive(Debug)]
pub struct Schema {
    /// Where the op lives.
    pub domain: Domain,
    /// Whether onnxruntime defines it: in its own domain, or in ONNX's, whose checker refuses it.
    pub is_contrib: bool,
    /// The opset that introduced this version.
    pub since: u32,
    /// Whether ONNX tells producers not to use this version. Existing models still do.
    pub deprecated: bool,
    /// The operands, in order.
    pub inputs: Vec<Parameter>,
    /// The results, in order.
    pub outputs: Vec<Parameter>,
    /// The attributes, by name.
    pub attributes: Vec<AttributeSchema>,
}

/// An input or output of an op.
#[derive(Debug)]
pub struct Parameter {
    /// The name in the op's specification.
    pub name: &'static str,
    /// How many times it appears.
    pub presence: Presence,
    /// Parameters that share a variable have the same element type.
    pub type_variable: &'static str,
    /// The element types that the specification allows, as far as we have them.
    pub dtypes: Vec<DType>,
}

impl Parameter {
    /// Whether operands for this parameter and for `other` must have one element type.
    pub fn is_tied_to(&self, other: &Parameter) -> bool {
        self.type_variable == other.type_variable && !self.type_variable.contains(',')
    }
}

/// How many times a parameter or attribute appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Once.
    Required,
    /// At most once.
    Optional,
    /// At least once. Only the last parameter repeats.
    Repeated,
}

/// An attribute of an op.
#[derive(Debug)]
pub struct AttributeSchema {
    /// The attribute's name.
    pub name: &'static str,
    /// Whether it must be given.
    pub presence: Presence,
    /// What it holds.
    pub kind: AttributeKind,
}

impl Op {
    /// Every version of this op that some supported opset selects, oldest first.
    pub fn schemas(self) -> &'static [Schema] {
        static PARSED: [OnceLock<Vec<Schema>>; Op::ALL.len()] = [const { OnceLock::new() }; _];
        let Some(parsed) = PARSED.get(self as usize) else { return &[] };
        parsed.get_or_init(|| {
            let versions = |(domain, is_contrib, table): (Domain, bool, &'static str)| {
                let rows = table
                    .lines()
                    .filter_map(|l| l.strip_prefix(<&str>::from(self))?.strip_prefix(' '));
                rows.map(move |row| {
                    Schema::parse(domain, is_contrib, row).expect("the tables are well-formed")
                })
            };
            TABLES.into_iter().flat_map(versions).collect()
        })
    }

    /// The version that a model of `opset` means, unless the op is newer than that.
    pub fn schema(self, opset: u32) -> Option<&'static Schema> {
        self.schemas().iter().rfind(|schema| schema.since <= opset)
    }

    /// Where this op lives. [`Op::Unknown`] is a spelling of our own.
    pub fn domain(self) -> Domain {
        self.schemas().first().map_or(Domain::Tensorproof, |schema| schema.domain)
    }
}

impl Node {
    /// The signature of this node's op at `opset`. An unknown op is refused as unsupported.
    pub fn schema(&self, opset: u32) -> Result<&'static Schema, OpError> {
        self.op.schema(opset).ok_or_else(|| match self.op {
            Op::Unknown => unsupported!("op {}", self.op_name()),
            _ => invalid!("opset {opset} has no such op"),
        })
    }
}

impl Schema {
    /// The parameter that describes input number `index`.
    pub fn input(&self, index: usize) -> Option<&Parameter> {
        parameter_at(&self.inputs, index)
    }

    /// The parameter that describes output number `index`.
    pub fn output(&self, index: usize) -> Option<&Parameter> {
        parameter_at(&self.outputs, index)
    }

    /// The attribute called `name`.
    pub fn attribute(&self, name: &str) -> Option<&AttributeSchema> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn parse(domain: Domain, is_contrib: bool, row: &'static str) -> Option<Schema> {
        let (head, inputs, outputs, attributes, variables) = row.split('|').collect_tuple()?;
        let parameter = |(name, presence, type_variable): (_, _, &'static str)| {
            let listed = entries(variables).find(|entry| entry.0 == type_variable);
            let types = listed.map_or(type_variable, |entry| entry.2);
            let dtypes = types.split([',', '(', ')']).filter_map(|name| name.parse().ok());
            Parameter { name, presence, type_variable, dtypes: dtypes.sorted().collect() }
        };
        // A sparse tensor has no `AttributeKind`; the importer makes it dense.
        let attribute = |(name, presence, kind): (_, _, &str)| {
            let kind = if kind == "type_proto" { "unknown" } else { kind };
            Some(AttributeSchema { name, presence, kind: kind.parse().ok()? })
        };
        Some(Schema {
            domain,
            is_contrib,
            since: head.split(' ').next()?.parse().ok()?,
            deprecated: head.ends_with("deprecated"),
            inputs: entries(inputs).map(parameter).collect(),
            outputs: entries(outputs).map(parameter).collect(),
            attributes: entries(attributes).filter_map(attribute).collect(),
        })
    }
}

pub(crate) fn parameter_at(parameters: &[Parameter], index: usize) -> Option<&Parameter> {
    parameters.get(index).or(parameters.last().filter(|last| last.presence == Presence::Repeated))
}

/// Splits a column into its `name:value` entries.
fn entries(column: &'static str) -> impl Iterator<Item = (&'static str, Presence, &'static str)> {
    column.split(' ').filter_map(|entry| entry.split_once(':')).map(|(name, value)| {
        let presence = match name.chars().last() {
            Some('?') => Presence::Optional,
            Some('*') => Presence::Repeated,
            _ => Presence::Required,
        };
        (name.trim_end_matches(['?', '*']), presence, value)
    })
}
