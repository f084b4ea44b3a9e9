//! Where a stage begins, and what it is given.

use rustc_hash::FxHashMap;
use tensorproof_ir::{DType, Datum, Dim, Tensor, TensorType, ValueInfo};

use crate::build::Builder;
use crate::program::{Constant, Size, SymbolicType, fingerprint, to_shape};
use crate::session::listing::{Id, Repetition};

/// A start in which some sizes are [variables](Size::variable). Equal forms may share a template.
#[derive(Clone, Default, Hash)]
pub(super) struct Form {
    pub position: usize,
    pub inputs: Vec<SymbolicType>,
    /// How many of the inputs are those of the model, or of the loop's body that this is in.
    pub fed: usize,
    pub values: Vec<(Id, Datum<Held>)>,
    /// What the first instruction has asked for so far.
    pub answers: Vec<Held>,
}

#[derive(Clone, Hash)]
pub(super) enum Held {
    Input(usize),
    Constant(Constant, SymbolicType),
    Sizes(Vec<Size>, SymbolicType),
}

#[derive(Clone, Default)]
pub(in crate::session) struct Start {
    pub(super) form: Form,
    pub(super) variables: Vec<i64>,
    /// How many stages come before this one.
    pub(super) depth: usize,
    /// See [`Stage::run_bytes`](super::Stage::run_bytes).
    pub(super) earlier_bytes: usize,
}

impl Start {
    /// Each size that is not `declared` as a number becomes a variable, one for all that are equal
    /// and have the same name.
    pub(in crate::session) fn of_model(
        declared: &[ValueInfo],
        inputs: &[Datum<TensorType>],
    ) -> Start {
        let (mut start, mut known) = (Start::default(), FxHashMap::default());
        for (id, (declared, datum)) in declared.iter().zip(inputs).enumerate() {
            let dims = &declared.container().map_or(declared, |it| &it.element).shape;
            let types = datum.map(|ty| {
                let size = |(axis, &size): (usize, &usize)| {
                    let name = match dims.as_ref().and_then(|dims| dims.get(axis)) {
                        Some(Dim::Fixed(_)) => return size.into(),
                        Some(Dim::Symbolic(name)) => Some(name),
                        _ => None,
                    };
                    *known.entry((name, size)).or_insert_with(|| start.generalize(size as i64))
                };
                let shape = ty.shape().iter().enumerate().map(size).collect();
                SymbolicType { dtype: ty.dtype(), shape }
            });
            start.add_input(id, types);
        }
        start.form.fed = start.form.inputs.len();
        start
    }

    pub(in crate::session) fn answered(mut self, answer: Tensor) -> Start {
        let (dtype, shape) = (answer.dtype(), to_shape(answer.shape()));
        let held = match answer.as_slice::<i64>() {
            Ok(numbers) if numbers.len() <= Builder::MOST_SIZES => {
                let sizes = numbers.iter().map(|&number| self.generalize(number));
                Held::Sizes(sizes.collect(), SymbolicType { dtype, shape })
            }
            _ => {
                let identity = fingerprint(&answer);
                Held::Constant(Constant::new(answer, identity), SymbolicType { dtype, shape })
            }
        };
        self.form.answers.push(held);
        self
    }

    /// The start of an iteration, which is given the count and these states.
    pub(in crate::session) fn of_body(
        mut self,
        Repetition { parameters, .. }: &Repetition,
        states: &[Datum<TensorType>],
    ) -> Start {
        let counter = SymbolicType { dtype: DType::I64, shape: to_shape(&[]) };
        self.add_input(parameters.counter, Datum::Tensor(counter));
        self.add_inputs(&parameters.states, states);
        self.form.fed = self.form.inputs.len();
        self
    }

    /// The start of what follows a loop that gave these `results`.
    pub(in crate::session) fn after_loop(
        mut self,
        repetition: &Repetition,
        results: &[Datum<TensorType>],
    ) -> Start {
        self.add_inputs(&repetition.outputs, results);
        self.form.position = repetition.instructions.end + 1;
        self
    }

    /// A new variable for `value`. Lowering tells 0 and 1 from other sizes at every turn, so those
    /// stay constant.
    fn generalize(&mut self, value: i64) -> Size {
        if value <= 1 {
            return value.into();
        }
        self.variables.push(value);
        Size::variable(self.variables.len() - 1)
    }

    fn add_inputs(&mut self, ids: &[Id], types: &[Datum<TensorType>]) {
        for (&id, types) in ids.iter().zip(types) {
            self.add_input(id, types.map(SymbolicType::from));
        }
    }

    fn add_input(&mut self, id: Id, types: Datum<SymbolicType>) {
        let Form { inputs, values, .. } = &mut self.form;
        let held = types.map(|ty| {
            inputs.push(ty.clone());
            Held::Input(inputs.len() - 1)
        });
        values.push((id, held));
    }
}
