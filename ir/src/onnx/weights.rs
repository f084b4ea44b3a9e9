//! Parting a [`Document`] from its weights, and joining them again.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::sparse::Densifier;
use super::{Document, proto, tensor, types};
use crate::{Result, Tensor, ValueInfo, invalid};

/// The initializers of a main graph.
#[derive(Debug, Default)]
pub struct Weights {
    /// Each tensor by name. Sparse ones are made dense.
    pub tensors: Vec<(String, Tensor)>,
    /// Describes each that no [`Tensor`] can hold.
    pub left_out: Vec<String>,
}

impl Document {
    /// The main graph's initializers, whether or not the rest is valid.
    pub fn weights(&self) -> Result<Weights> {
        let (mut weights, mut densifier) = (Weights::default(), Densifier::default());
        let Some(graph) = &self.0.graph else { return Ok(weights) };
        let dense = graph.initializer.iter().map(|values| (values, None));
        let sparse = graph.sparse_initializer.iter();
        let sparse = sparse.filter_map(|sparse| Some((sparse.values.as_ref()?, Some(sparse))));
        for (values, sparse) in dense.chain(sparse) {
            let name = values.name.clone();
            if tensor::has_unknown_elements(values) {
                let elements = types::element_name(values.data_type);
                weights.left_out.push(format!("tensor '{name}' of {elements} elements"));
                continue;
            }
            let tensor = match sparse {
                Some(sparse) => densifier.import(sparse.clone()),
                None => tensor::import(values.clone()),
            };
            weights.tensors.push((name.clone(), tensor.map_err(|error| error.in_tensor(name))?));
        }
        Ok(weights)
    }

    /// Turns the main graph's initializers into inputs, and returns them. Any stays that
    /// [`Document::restore_weights`] could not put back as it was.
    pub fn take_weights(&mut self) -> Vec<(String, Tensor)> {
        let graph = self.0.graph.get_or_insert_default();
        let declared: FxHashMap<String, Option<ValueInfo>> =
            graph.input.iter().map(|it| (it.name.clone(), types::import(it).ok())).collect();
        let mut weights = Vec::new();
        graph.initializer.retain(|stored| {
            let Ok(weight) = tensor::import(stored.clone()) else { return true };
            let has_notes = !stored.doc_string.is_empty() || !stored.metadata_props.is_empty();
            match declared.get(&stored.name) {
                Some(Some(input)) if !has_notes && input.check(weight.ty()).is_ok() => {}
                Some(_) => return true,
                None => graph.input.push(proto::ValueInfo {
                    doc_string: stored.doc_string.clone(),
                    metadata_props: stored.metadata_props.clone(),
                    ..types::export(&ValueInfo::typed(&stored.name, weight.ty()))
                }),
            }
            weights.push((stored.name.clone(), weight));
            false
        });
        weights
    }

    /// Gives inputs their `weights`. Those named in `optional` can still be fed, and the others
    /// become constants.
    pub fn restore_weights(&mut self, weights: &[(&str, Tensor)], optional: &[&str]) -> Result<()> {
        let stays_listed = !self.0.allows_defaults();
        let optional: FxHashSet<&str> = optional.iter().copied().collect();
        let graph = self.0.graph.get_or_insert_default();
        let mut inputs: FxHashMap<String, &mut proto::ValueInfo> =
            graph.input.iter_mut().map(|input| (input.name.clone(), input)).collect();
        let mut constants = FxHashSet::default();
        for &(name, ref weight) in weights {
            let missing = || invalid!("the graph has no input for its weight '{name}'");
            let input = inputs.get_mut(name).ok_or_else(missing)?;
            types::import(input)?.check(weight.ty())?;
            let mut stored = tensor::export(name, weight);
            if !stays_listed && !optional.contains(name) {
                stored.doc_string = take(&mut input.doc_string);
                stored.metadata_props = take(&mut input.metadata_props);
                constants.insert(name);
            }
            graph.initializer.push(stored);
        }
        graph.input.retain(|input| !constants.contains(&*input.name));
        Ok(())
    }
}
