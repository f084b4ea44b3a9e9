//! A model as blobs: its graph, its metadata, and a tensor for each weight.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use tensorproof_ir::{Model, Result, ValueInfo, invalid, onnx, require};

use super::{Anchor, Archive, Blob, Content, Direction};

/// The name of the graph and metadata blobs in an archive made from one model.
pub(crate) const MAIN: &str = "main";

impl Archive {
    /// Stores a model, with `options` in its metadata. The weights are shared, not copied.
    pub fn from_model(model: &Model, options: BTreeMap<String, String>) -> Result<Archive> {
        let anchor = |direction, value: &ValueInfo| Anchor {
            name: value.name.clone(),
            direction,
            ty: value.describe_type(),
        };
        let inputs = model.graph.inputs.iter().map(|input| anchor(Direction::Input, input));
        let outputs = model.graph.outputs.iter().map(|output| anchor(Direction::Output, output));
        let metadata = Content::Metadata { options, anchors: inputs.chain(outputs).collect() };

        let mut bare = model.clone();
        let weights = std::mem::take(&mut bare.graph.constants);
        bare.graph.inputs.extend(weights.iter().map(|(name, w)| ValueInfo::typed(name, w.ty())));
        let graph = Content::Graph { weights: weights.keys().cloned().collect() };

        let heads =
            [Blob::new(MAIN, graph, onnx::encode(&bare)), Blob::new(MAIN, metadata, vec![])];
        let tensors = weights.iter().map(|(name, weight)| Blob::tensor(name, weight));
        Ok(Archive { blobs: heads.into_iter().chain(tensors).collect::<Result<_>>()? })
    }

    /// The blobs that hold a graph.
    pub fn graphs(&self) -> impl Iterator<Item = &Blob> {
        self.blobs.iter().filter(|blob| matches!(blob.content(), Content::Graph { .. }))
    }

    /// The model of an archive that holds exactly one graph.
    pub fn model(&self) -> Result<Model> {
        match self.graphs().collect_vec()[..] {
            [graph] => self.model_of(graph),
            [] => Err(invalid!("the archive holds no graph").into()),
            ref graphs => Err(invalid!("the archive holds {}", graphs.iter().join(" and ")).into()),
        }
    }

    /// The model in one of [`Archive::graphs`], with its weights in place.
    pub fn model_of(&self, graph: &Blob) -> Result<Model> {
        let Content::Graph { weights } = graph.content() else {
            return Err(invalid!("{graph} is not a graph").into());
        };
        let mut model = onnx::decode(graph.data().clone())?;
        let tensors: HashMap<_, _> = self.tensors().map(|blob| (blob.name(), blob)).collect();
        let declared: HashMap<_, _> = model.graph.inputs.iter().map(|i| (&i.name, i)).collect();
        for name in weights {
            let missing = || invalid!("{graph} needs tensor '{name}', which the archive lacks");
            let weight = tensors.get(name.as_str()).ok_or_else(missing)?.to_tensor()?;
            require!(declared.contains_key(name), "{graph} has no input for its weight '{name}'");
            declared[name].check(weight.ty())?;
            model.graph.constants.insert(name.clone(), weight);
        }
        model.graph.inputs.retain(|input| !model.graph.constants.contains_key(&input.name));
        Ok(model)
    }
}
