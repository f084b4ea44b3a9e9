//! What `diff` learnt of one model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How each node of a model fared, and what was measured on the way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelReport {
    /// What the user calls the model.
    pub name: String,
    /// Each node that the inputs reach, in the order in which they were judged.
    pub nodes: Vec<NodeReport>,
    /// What the probes measured of the backend's arithmetic.
    pub measurements: Vec<String>,
    /// What a user should know, though it is no finding.
    pub notes: Vec<String>,
}

/// One node of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    /// Its name, or else that of its first result.
    pub name: String,
    /// Its op.
    pub op: String,
    /// The type of its first result, such as `f16[1,32,384]`, if the backend gave that.
    pub result: String,
    /// How it fared.
    pub standing: Standing,
}

/// What is known of a node.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    /// Its result lies within tight bounds, on the model's own values.
    Proved,
    /// Its result is allowed, and probes with its op, types and shapes lie within tight bounds.
    Probed,
    /// It has a finding.
    Wrong,
    /// It was not checked.
    Left,
}

impl Standing {
    /// Each standing, in the order of [`ModelReport::counts`].
    pub const ALL: &[Standing] = <Self as strum::VariantArray>::VARIANTS;
}

impl ModelReport {
    /// The nodes of each [standing](Standing::ALL).
    pub fn counts(&self) -> [usize; 4] {
        let mut counts = [0; 4];
        self.nodes.iter().for_each(|node| counts[node.standing as usize] += 1);
        counts
    }

    /// The same for each op.
    pub fn counts_by_op(&self) -> BTreeMap<&str, [usize; 4]> {
        let mut counts = BTreeMap::<_, [usize; 4]>::new();
        for node in &self.nodes {
            counts.entry(&*node.op).or_default()[node.standing as usize] += 1;
        }
        counts
    }
}
