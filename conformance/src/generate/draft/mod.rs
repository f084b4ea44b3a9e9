//! A graph under construction, and the choices that shape it.
//!
//! Generators never work out a result's shape. They ask the reference, which runs a node only when
//! its shape is asked for.

mod data;
mod finish;
mod number;
mod scale;
mod sizes;
mod step;
mod value;

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::ops::Deref;

use tensorproof_ir::schema::Schema;
use tensorproof_ir::{DType, Domain, Op, Tensor, TensorType};
use tensorproof_reference::{Interpreter, codec};

pub(crate) use self::data::Fill;
pub(crate) use self::finish::Finished;
pub(crate) use self::scale::{ROTA, Scale};
pub(crate) use self::sizes::{signed, volume};
pub(crate) use self::step::Pending;
use self::step::Step;
pub(crate) use self::value::{Made, Value};
use crate::Source;

/// Gives up on the current choices unless `condition` holds.
pub(crate) fn ensure(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// What an operand is for, which decides how often it is a constant.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// What flows through the graph.
    Data,
    /// The other operand of an element-wise op.
    Peer,
    /// What a model would have learned.
    Weight,
    /// A shape, axis, bound or scale.
    Parameter,
}

/// How often, in percent, each [`Role`] is a constant.
pub(crate) type Constancy = [usize; 4];

/// As in exported models, which is where optimisers find their patterns.
pub(crate) const EXPORTED: Constancy = [0, 75, 96, 100];
/// Enough constants that whole subgraphs fold.
pub(crate) const FOLDABLE: Constancy = [70, 90, 100, 100];

/// What is settled before a generator starts. [`Draft`] describes the fields.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) opset: u32,
    pub(crate) standard_only: bool,
    pub(crate) turn: u64,
    pub(crate) scale: Scale,
}

/// How a later run of a case differs from the first, besides its data.
#[derive(Clone, Default)]
pub(crate) struct Variation {
    /// Replacements for the [resizable](Draft::resizable) sizes, in the order they were chosen.
    pub(crate) sizes: Vec<usize>,
    /// Changes the choices of each [`Draft::per_run`] source.
    pub(crate) salt: u64,
}

/// Builds one case. It dereferences to the [`Source`] of its choices.
pub(crate) struct Draft {
    source: Source,
    pub(crate) opset: u32,
    /// Whether the graph is for another runtime, and so must be standard ONNX.
    pub(crate) standard_only: bool,
    pub(crate) constancy: Cell<Constancy>,
    variation: Variation,
    /// The resizable sizes so far, as they are in the first run.
    pub(crate) sizes: RefCell<Vec<usize>>,
    /// Whether later runs must keep the first one's sizes.
    pub(crate) pinned: Cell<bool>,
    /// The place in the [rota](ROTA).
    turn: u64,
    pub(crate) scale: Cell<Scale>,
    palette: u64,
    /// The types of the earlier samples.
    kept_dtypes: RefCell<Vec<DType>>,
    slots: RefCell<Vec<Slot>>,
    steps: RefCell<Vec<Step>>,
    /// The slots that the graph is there to compute.
    results: RefCell<Vec<usize>>,
    scope: Cell<usize>,
    scopes: Cell<usize>,
    /// Whether every node so far is one that the opset allows.
    fits: Cell<bool>,
    interpreter: RefCell<Interpreter>,
    /// A result that the reference refused to compute.
    refused: Cell<Option<usize>>,
}

struct Slot {
    dtype: DType,
    shape: Option<Vec<usize>>,
    fill: Option<Fill>,
    origin: Origin,
    /// Whether it is an output of the graph, should anything need it.
    exposed: bool,
}

#[derive(Clone)]
enum Origin {
    Leaf { home: Home, seed: u64, literal: Option<Tensor> },
    Step(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Home {
    Input,
    Initializer,
    ConstantNode,
}

impl Slot {
    fn step(&self) -> Option<usize> {
        if let Origin::Step(step) = self.origin { Some(step) } else { None }
    }

    fn home(&self) -> Option<Home> {
        if let Origin::Leaf { home, .. } = self.origin { Some(home) } else { None }
    }
}

impl Deref for Draft {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.source
    }
}

impl Draft {
    pub(crate) fn new(source: Source, setup: Setup, variation: Variation) -> Self {
        let Setup { opset, standard_only, turn, scale } = setup;
        let constancy = source.weighted(&[
            (12, [2, 35, 60, 100]),
            (2, [2, 35, 60, 70]),
            (2, [0, 35, 60, 0]),
            (3, [0; 4]),
            (1, [100; 4]),
        ]);
        Draft {
            opset,
            standard_only,
            constancy: constancy.into(),
            variation,
            sizes: Default::default(),
            pinned: false.into(),
            turn,
            scale: scale.into(),
            palette: source.bits(),
            kept_dtypes: Default::default(),
            slots: Default::default(),
            steps: Default::default(),
            results: Default::default(),
            scope: 0.into(),
            scopes: 0.into(),
            fits: true.into(),
            interpreter: Interpreter::concrete(opset).into(),
            refused: None.into(),
            source,
        }
    }

    /// The version of `op` at this opset, if it may be used.
    pub(crate) fn schema(&self, op: Op) -> Option<&'static Schema> {
        usable_schema(op, self.opset, self.standard_only)
    }

    /// One of `dtypes`, by its [`popularity`].
    pub(crate) fn dtype(&self, dtypes: &[DType]) -> DType {
        use DType::*;
        let is_sweep = self.is_long() && self.is_first_sample();
        let weight = |dtype| if is_sweep && dtype == F32 { 300 } else { popularity(dtype) };
        let kept = self.kept_dtypes.borrow();
        let is_safe =
            |dtype| kept.is_empty() || kept.contains(&dtype) || matches!(dtype, F32 | I32 | I64);
        let share = |&dtype| match (is_safe(dtype), kept.first() == Some(&dtype)) {
            (false, _) => (0, dtype),
            (true, is_first) => (if is_first { 60 } else { weight(dtype) }, dtype),
        };
        self.weighted(&dtypes.iter().map(share).collect::<Vec<_>>())
    }

    /// The type of an op's main operand. Now and then a whole case has the one that is due in the
    /// rota, so that none but the rarest is left out by chance.
    pub(crate) fn main_dtype(&self, dtypes: &[DType]) -> DType {
        let mut usual = dtypes.to_vec();
        usual.retain(|&dtype| popularity(dtype) > 1);
        usual.sort_by_key(|&dtype| Reverse(popularity(dtype)));
        // Some cases of the turn must have other types, for a runtime that lacks this one.
        let is_due =
            self.turn.is_multiple_of(3) && !self.is_long() && !self.palette.is_multiple_of(4);
        let due = usual.into_iter().cycle().nth(self.turn as usize / 3);
        due.filter(|_| is_due).unwrap_or_else(|| self.dtype(dtypes))
    }

    /// From now on, chooses only the commonest types and those that the draft already has: a
    /// runtime refuses a whole model for one type that it lacks.
    pub(crate) fn keep_dtypes(&self) {
        self.kept_dtypes.replace(self.slots.borrow().iter().map(|slot| slot.dtype).collect());
    }

    pub(crate) fn is_first_sample(&self) -> bool {
        self.kept_dtypes.borrow().is_empty()
    }

    /// Whether the graph is large enough to take no further sample.
    pub(crate) fn is_full(&self) -> bool {
        let elements: usize =
            self.slots.borrow().iter().flat_map(|slot| slot.shape.as_deref()).map(volume).sum();
        self.steps.borrow().len() >= 12 || elements > if self.is_long() { 9000 } else { 3000 }
    }

    /// A float type that every opset has.
    pub(crate) fn float(&self) -> DType {
        self.dtype(&[DType::F32, DType::F16, DType::F64])
    }

    /// A type that `op` takes as its input number `at`.
    pub(crate) fn operand_dtype(&self, op: Op, at: usize) -> Option<DType> {
        Some(self.dtype(&self.schema(op)?.input(at)?.dtypes))
    }

    /// A type that `op` takes for the indices in its input number `at`.
    pub(crate) fn index_dtype(&self, op: Op, at: usize) -> DType {
        let formal = self.schema(op).and_then(|schema| schema.input(at));
        let narrow = self.chance(30) && formal.is_some_and(|it| it.dtypes.contains(&DType::I32));
        if narrow { DType::I32 } else { DType::I64 }
    }

    /// A factor for an attribute such as `alpha`.
    pub(crate) fn coefficient(&self) -> f32 {
        self.pick(&[0.5, 2.0, 0.25, 1.5, -0.5, 3.0, -1.0, 1.0, 0.0, 0.1, 0.75, -2.0, 0.5, 2.0])
    }

    /// `size`, which a later run may replace.
    pub(crate) fn resizable(&self, size: usize) -> usize {
        let mut sizes = self.sizes.borrow_mut();
        sizes.push(size);
        self.variation.sizes.get(sizes.len() - 1).copied().unwrap_or(size)
    }

    /// Whether shapes, axes and the like are all inputs, and so can change from run to run.
    pub(crate) fn feeds_parameters(&self) -> bool {
        self.constancy.get()[Role::Parameter as usize] == 0
    }

    /// Choices that may come out otherwise in a later run, for parameters that may be fed.
    pub(crate) fn per_run(&self) -> Source {
        Source::from_seed(self.bits() ^ self.variation.salt)
    }

    /// An operand whose shape and data the first op applied to it will choose.
    pub(crate) fn blank(&self, dtype: DType) -> Value<'_> {
        self.operand(self.is_constant(Role::Data), dtype, None, None, None)
    }

    /// An operand of generated data.
    pub(crate) fn leaf(&self, role: Role, dtype: DType, shape: &[usize], fill: Fill) -> Value<'_> {
        self.operand(self.is_constant(role), dtype, Some(shape.into()), Some(fill), None)
    }

    /// A parameter that holds `tensor`.
    pub(crate) fn literal(&self, tensor: Tensor) -> Value<'_> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
        self.operand(self.is_constant(Role::Parameter), dtype, Some(shape), None, Some(tensor))
    }

    /// A parameter that holds `values`.
    pub(crate) fn numbers(&self, dtype: DType, shape: &[usize], values: &[f64]) -> Value<'_> {
        self.literal(tensor(dtype, shape, values.iter().map(|&value| codec::encode(dtype, value))))
    }

    /// A parameter that holds `values`, or the nearest that its type has.
    pub(crate) fn integers(&self, dtype: DType, shape: &[usize], values: &[i64]) -> Value<'_> {
        let (min, max) = codec::integer_range(dtype);
        let bits = values.iter().map(|&value| i128::from(value).clamp(min, max) as u64);
        self.literal(tensor(dtype, shape, bits))
    }

    /// One integer that is never fed, because a shape is computed from it.
    pub(crate) fn size_constant(&self, shape: &[usize], value: i64) -> Value<'_> {
        let tensor = tensor(DType::I64, shape, [value as u64].into_iter());
        self.operand(true, DType::I64, Some(shape.into()), None, Some(tensor))
    }

    /// A tensor for an attribute.
    pub(crate) fn tensor(&self, dtype: DType, shape: &[usize], fill: Fill) -> Tensor {
        fill.tensor(tensor_type(dtype, shape), self.bits(), self.palette)
    }

    /// What `build` makes, if it is valid. If not, the draft stays usable.
    pub(crate) fn attempt<'g>(&'g self, build: impl FnOnce() -> Made<'g>) -> Made<'g> {
        let (fitted, results) = (self.fits.get(), self.results.borrow().len());
        let made = build().filter(|_| self.fits.get());
        if made.is_none() {
            self.fits.set(fitted);
            self.results.borrow_mut().truncate(results);
        }
        made
    }

    fn is_constant(&self, role: Role) -> bool {
        self.chance(self.constancy.get()[role as usize])
    }

    fn operand(
        &self,
        is_constant: bool,
        dtype: DType,
        shape: Option<Vec<usize>>,
        fill: Option<Fill>,
        literal: Option<Tensor>,
    ) -> Value<'_> {
        let constant = self.schema(Op::Constant).and_then(|schema| schema.output(0));
        let as_node = self.chance(10) && constant.is_some_and(|it| it.dtypes.contains(&dtype));
        let home = match (is_constant, as_node) {
            (false, _) => Home::Input,
            (true, false) => Home::Initializer,
            (true, true) => Home::ConstantNode,
        };
        let exposed = self.chance(1) && literal.is_none();
        let origin = Origin::Leaf { home, seed: self.bits(), literal };
        self.add(Slot { dtype, shape, fill, origin, exposed })
    }

    fn add(&self, slot: Slot) -> Value<'_> {
        let mut slots = self.slots.borrow_mut();
        slots.push(slot);
        Value { draft: self, id: slots.len() - 1 }
    }
}

/// How much models use a type, and runtimes tune it.
fn popularity(dtype: DType) -> usize {
    use DType::*;
    match dtype {
        F32 => 60,
        I64 => 18,
        I32 => 16,
        F16 => 11,
        F64 => 9,
        U8 | I8 => 5,
        Bool | BF16 => 3,
        U16 | I16 | U32 | U64 => 2,
        _ => 1,
    }
}

fn tensor_type(dtype: DType, shape: &[usize]) -> TensorType {
    TensorType::new(dtype, shape).expect("generated shapes are far within the limits")
}

fn tensor(dtype: DType, shape: &[usize], bits: impl Iterator<Item = u64>) -> Tensor {
    Tensor::from_bits(tensor_type(dtype, shape), bits).expect("the values fill the shape")
}

/// The version of `op` at `opset`, if there is one that the backend may be sent.
pub(super) fn usable_schema(op: Op, opset: u32, standard_only: bool) -> Option<&'static Schema> {
    let is_standard = |schema: &&Schema| schema.domain == Domain::Onnx && !schema.deprecated;
    op.schema(opset).filter(|schema| !standard_only || is_standard(schema))
}
