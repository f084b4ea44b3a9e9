//! Finding the graphs and tensors that lie inside ONNX's messages.

use super::proto::{Attribute, Graph, Model, SparseTensor, Tensor};

impl Model {
    /// Every tensor, wherever it is nested.
    pub(super) fn tensors(&mut self) -> Vec<&mut Tensor> {
        let mut found = Vec::new();
        let training = self.training_info.iter_mut();
        let training =
            training.flat_map(|it| it.initialization.iter_mut().chain(&mut it.algorithm));
        self.graph.iter_mut().chain(training).for_each(|graph| graph.add_tensors(&mut found));
        for function in &mut self.functions {
            let given = function.node.iter_mut().flat_map(|node| &mut node.attribute);
            given.chain(&mut function.attribute_defaults).for_each(|it| it.add_tensors(&mut found));
        }
        found
    }
}

impl Graph {
    fn add_tensors<'a>(&'a mut self, found: &mut Vec<&'a mut Tensor>) {
        found.extend(&mut self.initializer);
        found.extend(self.sparse_initializer.iter_mut().flat_map(SparseTensor::parts));
        let attributes = self.node.iter_mut().flat_map(|node| &mut node.attribute);
        attributes.for_each(|attribute| attribute.add_tensors(found));
    }
}

impl Attribute {
    pub(super) fn subgraphs(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.g.as_deref_mut().into_iter().chain(&mut self.graphs)
    }

    fn add_tensors<'a>(&'a mut self, found: &mut Vec<&'a mut Tensor>) {
        found.extend(self.t.as_deref_mut().into_iter().chain(&mut self.tensors));
        let sparse = self.sparse_tensor.as_deref_mut().into_iter().chain(&mut self.sparse_tensors);
        found.extend(sparse.flat_map(SparseTensor::parts));
        let graphs = self.g.as_deref_mut().into_iter().chain(&mut self.graphs);
        graphs.for_each(|graph| graph.add_tensors(found));
    }
}

impl SparseTensor {
    fn parts(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.values.iter_mut().chain(&mut self.indices)
    }
}
