//! From ONNX's messages to a [`Model`].

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::proto::{self, kind};
use super::sparse::Densifier;
use super::{functions, order, tensor, types};
use crate::limits::OPSETS;
use crate::{Attribute, AttributeKind, Domain, Graph, Model, Node, Op, Result, ValueInfo};
use crate::{UnknownOp, UnknownValue, invalid, require};

/// The opset of a model that uses only other domains. Most runtimes have it.
const UNSTATED_OPSET: i64 = 21;

/// What onnxruntime has in ONNX's domain at opsets from before ONNX defined an op of that name.
const FORERUNNERS: [Op; 2] = [Op::MeanVarianceNormalization, Op::ThresholdedRelu];

pub(super) fn model(mut proto: proto::Model) -> Result<Model> {
    let mut main = proto.graph.take().unwrap_or_default();
    functions::expand(&mut main, &proto.functions)?;
    let mut versions = highest_versions(proto.functions.iter().flat_map(|f| &f.opset_import));
    versions.extend(highest_versions(&proto.opset_import));
    let opset = versions.remove("").unwrap_or(UNSTATED_OPSET);
    let opset = opset.try_into().map_err(|_| invalid!("there is no opset {opset}"))?;
    let mut importer = Importer { opset, versions, densifier: Densifier::default() };
    let model = Model { opset, graph: importer.graph(main, proto.allows_defaults())? };
    model.validate_form()?;
    Ok(model)
}

/// Nodes bind to the highest version that is imported of their domain.
fn highest_versions<'a>(
    imports: impl IntoIterator<Item = &'a proto::OperatorSet>,
) -> BTreeMap<&'a str, i64> {
    let mut versions = BTreeMap::new();
    for import in imports {
        let highest = versions.entry(usual_name(import.domain())).or_insert(import.version);
        *highest = import.version.max(*highest);
    }
    versions
}

/// ONNX's own domain has two names.
fn usual_name(domain: &str) -> &str {
    if domain.parse() == Ok(Domain::Onnx) { "" } else { domain }
}

struct Importer<'a> {
    opset: u32,
    /// The versions of the other domains.
    versions: BTreeMap<&'a str, i64>,
    densifier: Densifier,
}

impl Importer<'_> {
    fn graph(&mut self, proto: proto::Graph, allows_defaults: bool) -> Result<Graph> {
        let mut graph = Graph::default();
        let mut initialized = FxHashSet::default();
        let dense = proto.initializer.into_iter().map(proto::Attribute::from);
        for value in dense.chain(proto.sparse_initializer.into_iter().map(Into::into)) {
            let name = value.tensor().map(|tensor| tensor.name.clone()).unwrap_or_default();
            require!(initialized.insert(name.clone()), "initializer '{name}' is defined twice");
            if value.holds_unknown_elements() {
                let (output, attribute) = (vec![name], vec![value]);
                let op_type = Op::Constant.to_string();
                let constant = proto::Node { op_type, output, attribute, ..Default::default() };
                graph.nodes.push(self.node(constant)?);
            } else if let Attribute::Tensor(tensor) =
                self.attribute(value).map_err(|error| error.in_tensor(&name))?
            {
                graph.constants.insert(name, tensor);
            }
        }
        for input in &proto.input {
            if !initialized.contains(&input.name) {
                graph.inputs.push(types::import(input)?);
            } else if allows_defaults && graph.constants.contains_key(&input.name) {
                graph.optional_inputs.push(types::import(input)?);
            }
        }
        graph.outputs = proto.output.iter().map(types::import).collect::<Result<_>>()?;
        // These are only hints, so a bad one does not spoil the model.
        let hints = proto.value_info.iter().filter_map(|info| types::import(info).ok());
        graph.value_info = hints.map(|info: ValueInfo| (info.name.clone(), info)).collect();
        for node in proto.node {
            graph.nodes.push(self.node(node)?);
        }
        graph.nodes = order::runnable(graph.nodes)?;
        Ok(graph)
    }

    fn node(&mut self, proto: proto::Node) -> Result<Node> {
        let op = self.op(&proto);
        let mut node = Node { name: proto.name, ..Node::new(op, proto.input, proto.output) };
        if op == Op::Unknown {
            let domain = usual_name(&proto.domain);
            let version = self.versions.get(domain).copied();
            let (domain, name, overload) = (domain.into(), proto.op_type, proto.overload);
            node.unknown = Some(Arc::new(UnknownOp { domain, version, name, overload }));
        }
        let schema = op.schema(self.opset);
        for proto in proto.attribute {
            let mut name = proto.name.clone();
            // ONNX leaves such names to implementations, and gives them no meaning.
            if name.starts_with("__") && schema.is_some_and(|it| it.attribute(&name).is_none()) {
                continue;
            }
            let value = match proto.kind {
                kind::SPARSE_TENSOR if op == Op::Constant && name == "sparse_value" => {
                    name = "value".into();
                    self.attribute(proto)
                }
                kind::SPARSE_TENSOR => Ok(unknown_value(proto)),
                _ => self.attribute(proto),
            };
            let value = value.map_err(|error| node.error([], error.into()))?;
            if node.attributes.contains_key(&name) {
                return Err(node.error([], invalid!("attribute '{name}' is given twice")));
            }
            node.attributes.insert(name, value);
        }
        Ok(node)
    }

    fn op(&self, node: &proto::Node) -> Op {
        let named = Op::named(&node.domain, &node.op_type);
        let Some(op) = named.filter(|_| OPSETS.contains(&self.opset)) else { return Op::Unknown };
        let Some(schema) = op.schema(self.opset) else {
            return if FORERUNNERS.contains(&op) { Op::Unknown } else { op };
        };
        let makes_unknown_elements = |given: &proto::Attribute| match (
            schema.attribute(&given.name).map(|formal| formal.kind),
            given.kind,
        ) {
            (Some(AttributeKind::String), kind::STRING)
            | (Some(AttributeKind::Strings), kind::STRINGS) => op == Op::Constant,
            (Some(AttributeKind::Tensor), _) => given.holds_unknown_elements(),
            _ => op == Op::Constant && given.holds_unknown_elements(),
        };
        if node.attribute.iter().any(makes_unknown_elements) { Op::Unknown } else { op }
    }

    fn attribute(&mut self, proto: proto::Attribute) -> Result<Attribute> {
        let text = |bytes: &[u8]| str::from_utf8(bytes).map(String::from).ok();
        Ok(match proto.kind {
            ..=0 => return Err(invalid!("attribute '{}' has no type", proto.name).into()),
            kind::INT => Attribute::Int(proto.i()),
            kind::FLOAT => Attribute::Float(proto.f()),
            kind::INTS => Attribute::Ints(proto.ints),
            kind::FLOATS => Attribute::Floats(proto.floats),
            kind::STRING => text(proto.s()).map_or_else(|| unknown_value(proto), Attribute::String),
            kind::STRINGS => {
                let texts: Option<_> = proto.strings.iter().map(|bytes| text(bytes)).collect();
                texts.map_or_else(|| unknown_value(proto), Attribute::Strings)
            }
            _ if proto.holds_unknown_elements() => unknown_value(proto),
            kind::TENSOR => tensor::import(*proto.t.unwrap_or_default())?.into(),
            kind::SPARSE_TENSOR => {
                self.densifier.import(*proto.sparse_tensor.unwrap_or_default())?.into()
            }
            kind::GRAPH => self.graph(*proto.g.unwrap_or_default(), false)?.into(),
            kind::GRAPHS => {
                let graphs = proto.graphs.into_iter().map(|graph| self.graph(graph, false));
                Attribute::Graphs(graphs.collect::<Result<_>>()?)
            }
            _ => unknown_value(proto),
        })
    }
}

fn unknown_value(proto: proto::Attribute) -> Attribute {
    let description = match (proto.kind, proto.tensor()) {
        (kind::TENSOR, Some(dense)) => tensor::describe(dense),
        (kind::STRING | kind::STRINGS, _) => "binary data".into(),
        (kind::TENSORS, _) => "tensors".into(),
        (kind::SPARSE_TENSOR | kind::SPARSE_TENSORS, _) => "sparse data".into(),
        (kind::TYPE | kind::TYPES, _) => "type information".into(),
        (other, _) => format!("a value of ONNX's kind {other}"),
    };
    Attribute::Unknown(UnknownValue { description, proto: proto.into() })
}

impl proto::Attribute {
    /// The tensor that this holds, or the values of the sparse one.
    fn tensor(&self) -> Option<&proto::Tensor> {
        match self.kind {
            kind::TENSOR => self.t.as_deref(),
            kind::SPARSE_TENSOR => self.sparse_tensor.as_ref()?.values.as_ref(),
            _ => None,
        }
    }

    fn holds_unknown_elements(&self) -> bool {
        self.tensor().is_some_and(tensor::has_unknown_elements)
    }
}

/// The attribute with which a `Constant` node would stand for this initializer.
impl From<proto::Tensor> for proto::Attribute {
    fn from(tensor: proto::Tensor) -> Self {
        Self { name: "value".into(), kind: kind::TENSOR, t: Some(tensor.into()), ..Self::default() }
    }
}

/// The attribute with which a `Constant` node would stand for this initializer.
impl From<proto::SparseTensor> for proto::Attribute {
    fn from(tensor: proto::SparseTensor) -> Self {
        let (name, sparse_tensor) = ("sparse_value".into(), Some(tensor.into()));
        Self { name, kind: kind::SPARSE_TENSOR, sparse_tensor, ..Self::default() }
    }
}
