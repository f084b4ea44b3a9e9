//! Where a stage begins, and what it is given.

use tensorproof_ir::{DType, Datum, Tensor, TensorType};

use super::Stage;
use crate::program::Constant;
use crate::session::listing::{Id, Repetition};

#[derive(Clone, Default)]
pub(in crate::session) struct Start {
    pub(super) position: usize,
    pub(super) depth: usize,
    /// See [`Stage::run_bytes`].
    pub(super) earlier_bytes: usize,
    pub(super) inputs: Vec<TensorType>,
    /// How many of the inputs are those of the model, or of the loop's body that this is in.
    pub(super) fed: usize,
    pub(super) values: Vec<(Id, Datum<Held>)>,
    /// What the first instruction has asked for so far.
    pub(super) answers: Vec<Tensor>,
}

#[derive(Clone)]
pub(super) enum Held {
    Input(usize),
    Constant(Constant, TensorType),
}

impl Start {
    pub(in crate::session) fn of_model(inputs: &[Datum<TensorType>]) -> Start {
        let start = Start::default().with(0.., inputs);
        Start { fed: start.inputs.len(), ..start }
    }

    pub(in crate::session) fn answered(&self, answer: Tensor, after: &Stage) -> Start {
        let mut start = self.following(after);
        start.answers.push(answer);
        start
    }

    /// The start of an iteration, which is given the count and these states.
    pub(in crate::session) fn of_body(
        &self,
        Repetition { parameters, .. }: &Repetition,
        states: &[Datum<TensorType>],
        after: &Stage,
    ) -> Start {
        let counter = TensorType::new(DType::I64, []).expect("a scalar is within the limits");
        let start = self.following(after).with([parameters.counter], &[Datum::Tensor(counter)]);
        let start = start.with(parameters.states.iter().copied(), states);
        Start { fed: start.inputs.len(), ..start }
    }

    /// The start of what follows a loop that gave these `results`.
    pub(in crate::session) fn after_loop(
        &self,
        repetition: &Repetition,
        results: &[Datum<TensorType>],
        after: &Stage,
    ) -> Start {
        let start = self.following(after).with(repetition.outputs.iter().copied(), results);
        Start { position: repetition.instructions.end + 1, ..start }
    }

    fn following(&self, earlier: &Stage) -> Start {
        Start { depth: earlier.depth + 1, earlier_bytes: earlier.run_bytes, ..self.clone() }
    }

    /// Adds inputs for the values `ids`.
    fn with(mut self, ids: impl IntoIterator<Item = Id>, types: &[Datum<TensorType>]) -> Start {
        for (id, datum) in ids.into_iter().zip(types) {
            let held = datum.map(|ty| {
                self.inputs.push(ty.clone());
                Held::Input(self.inputs.len() - 1)
            });
            self.values.push((id, held));
        }
        self
    }
}
