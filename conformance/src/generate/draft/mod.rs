//! A graph under construction, and the choices that shape it.
//!
//! Generators never work out a result's shape. They ask the reference, which runs a node only when
//! its shape is asked for.
//!
//! Generators call their [`Draft`] `g`. It is changed through shared references, so that one choice
//! or node can be the argument of another.

mod dtypes;
mod fill;
mod finish;
mod layout;
mod mutate;
mod operands;
mod scale;
mod sizes;
mod step;
mod value;

use std::cell::{Cell, RefCell};
use std::ops::Deref;

use tensorproof_ir::schema::Schema;
use tensorproof_ir::{DType, Domain, Op, Tensor};
use tensorproof_reference::Interpreter;

pub(crate) use self::fill::Fill;
pub(crate) use self::finish::Finished;
use self::operands::Constancy;
pub(crate) use self::operands::{ALL_CONSTANT, ALL_FED, EXPORTED, FOLDABLE, Role};
pub(crate) use self::scale::{ROTA, Scale};
pub(crate) use self::sizes::{signed, volume};
pub(crate) use self::step::Pending;
use self::step::{Step, Subgraph};
pub(crate) use self::value::{Generated, Value};
use crate::Source;

/// Gives up on the current choices unless `condition` holds.
pub(crate) fn ensure(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// What is settled before a generator starts. [`Draft`] describes the fields.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) opset: u32,
    pub(crate) standard_only: bool,
    pub(crate) contrib_ops: bool,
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
    /// Whether that runtime takes onnxruntime's own ops too.
    contrib_ops: bool,
    pub(crate) constancy: Cell<Constancy>,
    variation: Variation,
    /// The resizable sizes so far, as they are in the first run.
    pub(crate) sizes: RefCell<Vec<usize>>,
    /// Whether later runs must keep the first one's sizes.
    pub(crate) pinned: Cell<bool>,
    /// Whether operands may be [shared or computed](Value::companion).
    mutates: Cell<bool>,
    /// The axes that the latest node named, counted from the front.
    latest_axes: RefCell<Vec<usize>>,
    /// The place in the [rota](ROTA).
    turn: u64,
    pub(crate) scale: Cell<Scale>,
    /// Seeds the values that all tensors of the case share, as [`Fill::Ties`] needs.
    palette: u64,
    /// The types of the earlier samples.
    kept_dtypes: RefCell<Vec<DType>>,
    /// Every value so far. A [`Value`] is a position here.
    slots: RefCell<Vec<Slot>>,
    /// Every node so far, whether or not the graph will need it.
    steps: RefCell<Vec<Step>>,
    /// The slots that the graph is there to compute.
    results: RefCell<Vec<usize>>,
    /// The graph that new nodes go in. The main one is 0.
    scope: Cell<usize>,
    /// The number of subgraphs so far.
    scopes: Cell<usize>,
    /// Whether every node so far is one that the opset allows.
    fits: Cell<bool>,
    interpreter: RefCell<Interpreter>,
    /// A result that the reference refused to compute.
    refused: Cell<Option<usize>>,
}

/// What is known of a value.
struct Slot {
    dtype: DType,
    shape: Option<Vec<usize>>,
    fill: Option<Fill>,
    origin: Origin,
    /// Whether it is an output of the graph, should anything need it.
    exposed: bool,
    /// Whether it is a sequence or an optional of `dtype`, which no case can give.
    is_container: bool,
}

/// Where a value comes from: data, which is generated unless it is `literal`, or a node.
#[derive(Clone)]
enum Origin {
    Leaf { home: Home, seed: u64, literal: Option<Tensor> },
    Step(usize),
}

/// How a value that no op computes enters the graph.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Input,
    Initializer,
    ConstantNode,
    /// An input of a subgraph, whose rank may be declared.
    Parameter {
        has_rank: bool,
    },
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
        let Setup { opset, standard_only, contrib_ops, turn, scale } = setup;
        let constancy = source.weighted(&[
            (12, [2, 35, 60, 100]),
            (2, [2, 35, 60, 70]),
            (2, [0, 35, 60, 0]),
            (3, ALL_FED),
            (1, ALL_CONSTANT),
        ]);
        Draft {
            opset,
            standard_only,
            contrib_ops,
            constancy: constancy.into(),
            variation,
            sizes: Default::default(),
            pinned: false.into(),
            mutates: false.into(),
            latest_axes: Default::default(),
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
        usable_schema(op, self.opset, self.standard_only, self.contrib_ops)
    }

    /// Whether the model holds no earlier sample.
    pub(crate) fn is_first_sample(&self) -> bool {
        self.kept_dtypes.borrow().is_empty()
    }

    /// Whether the graph is large enough to take no further sample.
    pub(crate) fn is_full(&self) -> bool {
        let elements: usize =
            self.slots.borrow().iter().flat_map(|slot| slot.shape.as_deref()).map(volume).sum();
        self.steps.borrow().len() >= 12
            || elements > if self.scale.get() >= Scale::Broad { 9000 } else { 3000 }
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

    /// Choices that may come out otherwise in a later run, for parameters that may be fed.
    pub(crate) fn per_run(&self) -> Source {
        Source::from_seed(self.bits() ^ self.variation.salt)
    }

    /// What `build` makes, if it is valid. If not, the draft stays usable.
    pub(crate) fn attempt<'g>(&'g self, build: impl FnOnce() -> Generated<'g>) -> Generated<'g> {
        let (fitted, results) = (self.fits.get(), self.results.borrow().len());
        let made = build().filter(|_| self.fits.get());
        if made.is_none() {
            self.fits.set(fitted);
            self.results.borrow_mut().truncate(results);
        }
        made
    }

    fn add(&self, slot: Slot) -> Value<'_> {
        let mut slots = self.slots.borrow_mut();
        slots.push(slot);
        Value { draft: self, id: slots.len() - 1 }
    }
}

/// The version of `op` at `opset`, if there is one that the backend may be sent.
pub(super) fn usable_schema(
    op: Op,
    opset: u32,
    standard_only: bool,
    contrib_ops: bool,
) -> Option<&'static Schema> {
    let is_standard = |schema: &&Schema| schema.domain == Domain::Onnx && !schema.deprecated;
    op.schema(opset).filter(|schema| match schema.is_contrib {
        true => contrib_ops,
        false => !standard_only || is_standard(schema),
    })
}
