//! What a comparison found, and its files.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use tensorproof_ir::{Result, file};

use super::noise::Snr;
use super::page;
use super::witness::Witness;
use crate::finding::Finding;
use crate::report::Unchecked;

/// Where and how a conversion damaged a model.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// What the model was called before it was converted.
    pub before: String,
    /// What it is called after.
    pub after: String,
    /// The name and version of what ran AFTER.
    pub runtime: String,
    /// The answer.
    pub verdict: Verdict,
    /// The ratio below which an output is damaged.
    pub min_snr: Snr,
    /// The ratio of the worst output.
    pub snr: Snr,
    /// Each output, the worst first.
    pub outputs: Vec<Output>,
    /// The causes, the gravest first.
    pub causes: Vec<Cause>,
    /// What to keep in higher precision, if that is worth it.
    pub remedy: Option<Remedy>,
    /// The first few proofs, shrunk.
    pub findings: Vec<Witness>,
    /// What else was learnt.
    pub notes: Vec<String>,
    /// The parts of the job that were not done.
    pub unchecked: Vec<Unchecked>,
    /// Each region of AFTER, in an order in which they can run.
    pub nodes: Vec<Measured>,
    /// The time that it took.
    pub seconds: f64,
}

/// Whether a converted model can stand in for the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    /// Every output has the least ratio, and no function was shown to have changed.
    Passed,
    /// An output falls short, or a function has provably changed.
    Damaged,
    /// Neither, but something was not checked.
    Incomplete,
}

/// An output of AFTER, set against BEFORE's.
#[derive(Clone, Debug, Serialize)]
pub struct Output {
    /// Its name.
    pub name: String,
    /// Its error.
    pub snr: Snr,
    /// What is plainly wrong with it, such as `all zeros`.
    pub remark: Option<String>,
}

/// The errors at one region: a node of AFTER, with the casts and other helpers that lead to it.
#[derive(Clone, Debug, Serialize)]
pub struct Measured {
    /// The node's name in AFTER.
    pub node: String,
    /// Its op.
    pub op: String,
    /// The region's result.
    pub tensor: String,
    /// The tensor of BEFORE that this stands for.
    pub counterpart: String,
    /// The most regions on a path from an input to this one, itself included.
    pub depth: usize,
    /// The error that it makes on BEFORE's values. There is none if its types cannot hold those.
    pub own: Option<Snr>,
    /// The error in its result when all of AFTER runs.
    pub so_far: Snr,
    /// The error in the worst output when this region alone is converted, if that was measured.
    pub effect: Option<Snr>,
}

/// A region that damages the outputs, and others that do so in the same way.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    /// The first of them. The effect is that of all together.
    #[serde(flatten)]
    pub at: Measured,
    /// The kind of damage.
    pub kind: Damage,
    /// What shows it.
    pub detail: String,
    /// For a cast or a quantiser, the nodes whose tensor it rounds.
    pub between: Option<String>,
    /// Whether its allowed results are disjoint from BEFORE's.
    pub is_proved: bool,
    /// The names of the others.
    pub others: Vec<String>,
}

/// The ways in which a conversion changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    /// A value is too large for its float type.
    #[strum(to_string = "overflow")]
    Overflow,
    /// A value is too small for it.
    #[strum(to_string = "underflow")]
    Underflow,
    /// A value lies outside a quantiser's range.
    #[strum(to_string = "clipping")]
    Clipping,
    /// The steps between the values that can be held are too wide.
    #[strum(to_string = "too coarse a scale")]
    Coarse,
    /// Rounding does not explain it.
    #[strum(to_string = "a different function")]
    DifferentFunction,
}

/// The nodes to keep in higher precision.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    /// The argument of that name for onnxruntime's converter to `f16`.
    pub node_block_list: Vec<String>,
    /// The argument of that name for its quantisers.
    pub nodes_to_exclude: Vec<String>,
    /// The error that was left in the worst output, when AFTER ran with these nodes as they were.
    pub snr: Snr,
    /// Whether some are listed by their first result, since they have no name.
    pub has_unnamed_nodes: bool,
}

impl Remedy {
    /// Each list that is not empty, with its name and the call that takes it.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &'static str, &[String])> {
        let converter = "OnnxModel(model).convert_float_to_float16";
        let quantisers = "quantize_static, quantize_dynamic or MatMulNBitsQuantizer";
        let lists = [
            ("node_block_list", converter, &self.node_block_list[..]),
            ("nodes_to_exclude", quantisers, &self.nodes_to_exclude[..]),
        ];
        lists.into_iter().filter(|it| !it.2.is_empty())
    }

    /// What must be heeded for the lists to work.
    pub fn caveats(&self) -> impl Iterator<Item = &'static str> {
        let casts = "The plain function of that name will not do: it casts to f16 even between listed nodes.";
        let names =
            "Name the nodes first: for n in model.graph.node: n.name = n.name or n.output[0]";
        let caveats = [(!self.node_block_list.is_empty(), casts), (self.has_unnamed_nodes, names)];
        caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat))
    }
}

impl Comparison {
    /// The file with the whole comparison.
    pub const JSON: &str = "compare.json";
    /// The page.
    pub const PAGE: &str = "compare.html";
    /// The file with the remedy's lists alone, as keyword arguments.
    pub const REMEDY: &str = "remedy.json";
    /// The files and the folder that a comparison is saved as.
    pub const FILES: [&str; 4] = [Self::JSON, Self::PAGE, Self::REMEDY, Finding::FOLDER];

    /// Writes the [files](Self::FILES) in `out`.
    pub fn save(&self, out: &Path) -> Result<()> {
        file::create_folder(out)?;
        let lists = self.remedy.iter().flat_map(Remedy::lists);
        let lists: serde_json::Map<_, _> =
            lists.map(|(name, _, nodes)| (name.into(), json!(nodes))).collect();
        file::write(out.join(Self::REMEDY), format!("{:#}\n", json!(lists)))?;
        let json = serde_json::to_vec_pretty(self).expect("every key is text");
        file::write(out.join(Self::JSON), json)?;
        file::write(out.join(Self::PAGE), page::render(self))?;
        self.findings.iter().try_for_each(|witness| witness.save(out, &self.after))
    }
}
