//! `tensorproof inspect`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use tensorproof_conformance::text;
use tensorproof_conformance::vector::{Test, Vector};
use tensorproof_engine::archive::{Archive, Blob, Content};
use tensorproof_engine::formats::{self, Format};
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{Model, Tensor, ValueInfo};

use crate::options::InputArgs;
use crate::print::{self, Style};
use crate::status::Status;

/// Describe a model and its plan, an archive, a file of tensors or a test vector.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof inspect model.onnx --nodes --plan")]
pub(crate) struct Args {
    /// A .onnx, .tpa, .safetensors, .npz, .npy, .pb or .json file.
    file: PathBuf,
    /// List a model's nodes.
    #[arg(long)]
    nodes: bool,
    /// List the engine's steps, as far as no shape depends on data. --input and --dim imply it.
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    inputs: InputArgs,
}

/// The same facts for people and for programs.
#[derive(Default)]
struct Facts {
    lines: Vec<String>,
    json: BTreeMap<&'static str, Value>,
}

impl Facts {
    fn add(&mut self, key: &'static str, value: Value, lines: impl IntoIterator<Item = String>) {
        self.json.insert(key, value);
        self.lines.extend(lines);
    }

    /// Adds a list under a heading.
    fn add_list(&mut self, key: &'static str, items: Vec<String>) {
        let lines = items.iter().map(|item| format!("  {item}"));
        self.add(key, json!(items), [format!("{key}:")].into_iter().chain(lines));
    }
}

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let mut facts = Facts::default();
    let model = describe_file(&args.file, &mut facts)?;
    let wants_plan = args.plan || args.inputs.are_given();
    let needs_model = args.nodes || wants_plan;
    ensure!(model.is_some() || !needs_model, "{} holds no model", args.file.display());
    if let Some(model) = model {
        describe_model(&model, &mut facts);
        if args.nodes {
            facts.add_list("graph", model.graph.nodes.iter().map(ToString::to_string).collect());
        }
        if wants_plan {
            facts.add_list("plan", plan(model, &args.inputs)?);
        }
    }
    style.show(&facts.json, || facts.lines.iter().for_each(print::line));
    Ok(Status::Clean)
}

/// Describes what is particular to the file's format, and returns its model if it is one.
fn describe_file(path: &Path, facts: &mut Facts) -> Result<Option<Model>> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        describe_vector(&Vector::read(path)?, facts);
        return Ok(None);
    }
    if Format::of(path)? == Format::Onnx {
        return Ok(Some(formats::read_model(path)?));
    }
    let archive = formats::read(path)?;
    describe_blobs(&archive, facts)?;
    let model = (archive.graphs().count() == 1).then(|| archive.model());
    Ok(model.transpose().map_err(|error| error.in_file(path))?)
}

fn describe_blobs(archive: &Archive, facts: &mut Facts) -> Result<()> {
    let fields = |blob: &Blob| {
        let (name, bytes) = (blob.name(), blob.data().len());
        json!({ "name": name, "bytes": bytes, "content": blob.content() })
    };
    let lines: Vec<_> = archive.blobs.iter().map(describe_blob).try_collect()?;
    let bytes: usize = archive.blobs.iter().map(|blob| blob.data().len()).sum();
    let total = format!("tensors: {}; data: {bytes} bytes", archive.tensors().count());
    let blobs = archive.blobs.iter().map(fields).collect();
    facts.add("blobs", blobs, lines.into_iter().chain([total]));
    Ok(())
}

fn describe_blob(blob: &Blob) -> Result<String> {
    Ok(match blob.content() {
        Content::Tensor { ty, log2_scale } => {
            let scale =
                if *log2_scale == 0 { String::new() } else { format!(" times 2^{log2_scale}") };
            let is_short = ty.count() <= 16;
            let shown =
                if is_short { text::tensor(&blob.to_scaled_tensor()?.0) } else { ty.to_string() };
            format!("{blob}: {shown}{scale}")
        }
        Content::Metadata { options, anchors } => {
            let options = options.iter().map(|(key, value)| format!("\n  {key} = {value}"));
            let anchors =
                anchors.iter().map(|a| format!("\n  {} {}: {}", a.direction, a.name, a.ty));
            format!("{blob}{}", options.chain(anchors).join(""))
        }
        Content::Feed { ty, batches } => format!("{blob}: {batches} batches of {ty}"),
        Content::Graph { .. } | Content::Opaque { .. } => {
            format!("{blob}: {} bytes", blob.data().len())
        }
    })
}

fn describe_model(Model { graph, opset }: &Model, facts: &mut Facts) {
    facts.add("opset", json!(opset), [format!("opset {opset}")]);
    describe_values("inputs", "input", &graph.inputs, facts);
    describe_values("optional_inputs", "optional input", &graph.optional_inputs, facts);
    describe_values("outputs", "output", &graph.outputs, facts);
    let count = graph.constants.len();
    let bytes: usize = graph.constants.values().map(|weight| weight.bytes().len()).sum();
    let line = format!("weights: {count} ({bytes} bytes)");
    facts.add("weights", json!({ "tensors": count, "bytes": bytes }), [line]);
    let nodes = graph.all_nodes();
    let ops = nodes.iter().map(|node| node.op_name()).counts();
    let commonest = ops.iter().sorted_by_key(|&(op, &count)| (std::cmp::Reverse(count), op));
    let listed = commonest.map(|(op, count)| format!("{count} {op}")).join(", ");
    facts.add("ops", json!(ops), [format!("nodes: {} ({listed})", nodes.len())]);
    let unknown = nodes.iter().filter_map(|node| node.unknown_op());
    let unknown = unknown.map(ToString::to_string).sorted().dedup().collect_vec();
    let line = format!("ops that the engine and the reference lack: {}", unknown.join(", "));
    facts.add("unknown_ops", json!(unknown), (!unknown.is_empty()).then_some(line));
}

fn describe_values(key: &'static str, role: &str, values: &[ValueInfo], facts: &mut Facts) {
    let fields = |value: &ValueInfo| json!({ "name": value.name, "type": value.describe_type() });
    let line = |value: &ValueInfo| format!("{role} {}: {}", value.name, value.describe_type());
    facts.add(key, values.iter().map(fields).collect(), values.iter().map(line));
}

fn plan(mut model: Model, inputs: &InputArgs) -> Result<Vec<String>> {
    let types = inputs.read(&mut model.graph)?.iter().map(Tensor::ty).cloned().collect_vec();
    Ok(Session::new(model, &Options::default())?.steps(&types)?)
}

fn describe_vector(vector: &Vector, facts: &mut Facts) {
    let Vector { id, property, seed, note, settings, test } = vector;
    let mut lines = vec![format!("vector {id}: property {property}, seed {seed}")];
    lines.extend(note.clone());
    lines.extend(settings.iter().map(|(name, value)| format!("setting {name}={value}")));
    lines.extend(test.case().map(text::case));
    match test {
        Test::Results { case, expected, .. } => {
            let outputs = expected.iter().flat_map(|run| case.model.graph.outputs.iter().zip(run));
            lines.extend(outputs.map(|(output, sets)| {
                format!("allowed {} = {}", output.name, text::allowed(sets))
            }));
        }
        Test::Refusal { error, .. } => lines.push(format!("it must be refused as {error}")),
        Test::BadArchive { bytes, error } => {
            let size = bytes.len();
            lines.push(format!("an archive of {size} bytes, which must be refused as {error}"));
        }
    }
    facts.add("vector", vector.to_json().parse().expect("a vector is JSON"), lines);
}
