//! A graph that is ready to be queried and run.

use std::collections::BTreeMap;

use itertools::izip;
use tensorproof_ir::{
    Error, ErrorKind, Model, Node, Op, OpError, Result, Tensor, TensorType, invalid, require,
};

use super::anchors::{Anchor, Collector};
use super::simplify::Types;
use crate::{Options, Session};

/// The graph that is left after [preparation](super::Preparation), and its variables' values.
/// Queries are about that graph: a tensor that was removed is no longer in it.
pub struct PreparedGraph {
    /// Its inputs end with the variables. Its outputs are the anchors, and then any updates.
    model: Model,
    session: Session,
    types: Types,
    anchors: Vec<(String, Collector)>,
    variables: Vec<(String, Tensor)>,
    is_training: bool,
}

impl PreparedGraph {
    pub(super) fn new(
        model: Model,
        options: &Options,
        types: Types,
        anchors: BTreeMap<String, Anchor>,
        variables: Vec<(String, Tensor)>,
        is_training: bool,
    ) -> Result<PreparedGraph> {
        let collector = |(name, anchor)| (name, Collector::new(anchor, options));
        let anchors = anchors.into_iter().map(collector).collect();
        let session = Session::new(model.clone(), options)?;
        Ok(PreparedGraph { model, session, types, anchors, variables, is_training })
    }

    /// The model that each batch runs. The variables are its last inputs. Its outputs are the
    /// anchors in the order of their names and, when training, the updated variables and the loss.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The nodes of the main graph that apply `op`, in the order in which they run.
    pub fn ops_of_type(&self, op: Op) -> Vec<&Node> {
        self.model().graph.nodes.iter().filter(|node| node.op == op).collect()
    }

    /// The type and shape of a tensor. It is an error if there is no such tensor, or if they are
    /// not known before a run.
    pub fn ty(&self, name: &str) -> Result<&TensorType> {
        let cause = match self.types.get(name) {
            Some(Some(ty)) => return Ok(ty),
            Some(None) => OpError {
                kind: ErrorKind::Undecided,
                reason: "its shape is known only in a run".into(),
            },
            None => invalid!("the prepared graph does not have it"),
        };
        Err(Error::from(cause).in_tensor(name))
    }

    /// The shape in [`ty`](Self::ty).
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        self.ty(name).map(TensorType::shape)
    }

    /// Whether a tensor is a constant: one that the model had, or the result of folding.
    pub fn is_constant(&self, name: &str) -> bool {
        self.model().graph.constants.contains_key(name)
    }

    /// The data of a constant, or the present value of a variable.
    pub fn data(&self, name: &str) -> Option<&Tensor> {
        let variable = self.variables.iter().find(|variable| variable.0 == name);
        variable.map(|variable| &variable.1).or_else(|| self.model().graph.constants.get(name))
    }

    /// Runs each batch of inputs in turn and, when training, updates the variables after each.
    /// Returns what each anchor keeps. If a batch fails, the variables stay as they were before
    /// the step.
    pub fn step(
        &mut self,
        batches: &[impl AsRef<[Tensor]>],
    ) -> Result<BTreeMap<String, Vec<Tensor>>> {
        require!(!batches.is_empty(), "a step needs at least one batch");
        for (name, collector) in &self.anchors {
            collector.check(batches.len()).map_err(|error| error.in_tensor(name))?;
        }
        let expected = self.model().graph.inputs.len() - self.variables.len();
        let mut variables: Vec<Tensor> = self.variables.iter().map(|(_, x)| x.clone()).collect();
        let mut kept = vec![Vec::new(); self.anchors.len()];
        for (batch, number) in batches.iter().map(AsRef::as_ref).zip(1..) {
            require!(batch.len() == expected, "a batch has {expected} inputs, not {}", batch.len());
            let inputs: Vec<_> = batch.iter().chain(&variables).map(Tensor::view).collect();
            let mut outputs = self.session.run_views(&inputs)?.into_iter().map(Tensor::from);
            for ((name, collector), kept, value) in izip!(&self.anchors, &mut kept, &mut outputs) {
                let outcome = collector.collect(kept, value, number, batches.len());
                outcome.map_err(|error| error.in_tensor(name))?;
            }
            if self.is_training {
                variables = outputs.take(variables.len()).collect();
            }
        }
        self.variables.iter_mut().zip(variables).for_each(|(variable, value)| variable.1 = value);
        Ok(self.anchors.iter().map(|(name, _)| name.clone()).zip(kept).collect())
    }
}
