//! A model under study: the values that the backend has given, and pieces to send it.

use itertools::Itertools;
use tensorproof_ir::{Graph, Node, Op, Tensor, ValueInfo};

use super::flow::{Flow, Span};
use super::piece::Piece;
use crate::backend::{self, Failure, Outputs, Settings};
use crate::case::axes::{Types, is_dequantize};
use crate::case::cut::{self, Values};
use crate::judge::Assessor;
use crate::{Case, Judge, Trial};

/// The bytes of inner values past which those that no later node needs are dropped.
const KEPT_BYTES: usize = 1 << 29;

/// The bytes up to which a value is kept in any case.
const SMALL_BYTES: usize = 1 << 14;

pub(super) struct Subject<'a> {
    pub(super) judge: &'a mut Judge,
    pub(super) settings: Settings,
    pub(super) flow: Flow,
    /// The values, as the backend computed them when they were all exposed. One is missing if it
    /// has been dropped, or if the backend would not give it.
    pub(super) values: Values,
    /// The types of all that have been in `values`.
    pub(super) types: Types,
    /// The nodes that gave other results when they ran again, and are entitled to.
    pub(super) random: Span,
    /// The nodes that made an infinity or a NaN from operands that had none.
    pub(super) overflows: Span,
    /// Whether the backend refuses a model whose outputs have no declared type.
    pub(super) needs_types: bool,
}

/// Which results of a piece's nodes are its outputs.
#[derive(Clone, Copy)]
pub(super) enum Shown<'a> {
    All,
    /// Those that the rest of the model needs, and those of these further nodes.
    Needed(&'a Span),
}

impl Shown<'_> {
    pub(super) const NEEDED: Shown<'static> = Shown::Needed(&Span::new());
}

impl<'a> Subject<'a> {
    pub(super) fn new(judge: &'a mut Judge, settings: Settings, whole: &Case) -> Subject<'a> {
        let flow = Flow::new(whole.model.clone());
        let (values, types, random, overflows) = Default::default();
        let mut subject =
            Subject { judge, settings, flow, values, types, random, overflows, needs_types: false };
        whole.leaves(0).for_each(|(name, tensor)| subject.learn(name, tensor));
        subject
    }

    pub(super) fn node(&self, position: usize) -> &Node {
        &self.flow.nodes()[position]
    }

    pub(super) fn learn(&mut self, name: &str, tensor: &Tensor) {
        self.types.insert(name.into(), tensor.ty().clone());
        self.values.insert(name.into(), tensor.clone());
    }

    /// Learns the constants of subgraphs that have joined the flow.
    pub(super) fn learn_constants(&mut self) {
        let constants = self.flow.model.graph.constants.iter();
        let new = constants.filter(|(name, _)| !self.values.contains_key(*name));
        for (name, constant) in new.map(|(name, it)| (name.clone(), it.clone())).collect_vec() {
            self.learn(&name, &constant);
        }
    }

    /// Makes room, if that is needed, by dropping the values that no node from `position` on uses.
    pub(super) fn forget_before(&mut self, position: usize) {
        let Subject { flow, values, random, .. } = self;
        let inner = values.iter().filter(|(name, _)| flow.maker(name).is_some());
        if inner.map(|(_, tensor)| tensor.bytes().len()).sum::<usize>() > KEPT_BYTES {
            values.retain(|name, tensor| {
                tensor.bytes().len() <= SMALL_BYTES
                    || flow.maker(name).is_none_or(|at| at >= position || random.contains(&at))
                    || flow.users(name).last() >= Some(&position)
                    || flow.is_output(name)
            });
        }
    }

    /// Whether the operands of a node are at hand.
    pub(super) fn can_feed(&self, position: usize) -> bool {
        self.node(position).uses().all(|name| self.values.contains_key(name))
    }

    pub(super) fn assessor(&self) -> Assessor<'_> {
        let profile = self.judge.profile_for(&self.settings);
        Assessor { opset: self.flow.model.opset, profile, types: &self.types }
    }

    /// `span`, with the nodes that it takes to make the operands that are not among `values`.
    pub(super) fn closure(&self, span: &Span, values: &Values) -> Span {
        let (mut all, mut waiting) = (span.clone(), span.iter().copied().collect_vec());
        while let Some(position) = waiting.pop() {
            let missing = self.node(position).uses().filter(|name| !values.contains_key(*name));
            waiting
                .extend(missing.filter_map(|it| self.flow.maker(it)).filter(|&at| all.insert(at)));
        }
        all
    }

    /// `span`, with the nodes that decode its operands from a narrower type. A runtime runs those
    /// as part of their user, and a piece without them would reach another kernel.
    pub(super) fn with_decoders(&self, span: &Span) -> Span {
        let is_decoder = |&at: &usize| match self.node(at).op {
            op if is_dequantize(op) => self.can_feed(at),
            Op::Cast => {
                self.node(at).uses().all(|it| self.flow.model.graph.constants.contains_key(it))
            }
            _ => false,
        };
        let makers = span.iter().flat_map(|&position| self.flow.makers(position));
        makers.filter(is_decoder).chain(span.iter().copied()).collect()
    }

    /// The nodes of `span`, on the operands that they had in the whole model.
    pub(super) fn piece(&self, span: &Span, shown: Shown) -> Option<Piece> {
        self.piece_on(span, span, shown, std::slice::from_ref(&self.values))
    }

    /// The same, with the [nodes that decode](Self::with_decoders) those operands.
    pub(super) fn fused_piece(&self, span: &Span, shown: Shown) -> Option<Piece> {
        // A decoder's other users have their own copy of it.
        let is_inner = |user: &usize| span.contains(user);
        let is_copied = |position: &usize| {
            let node = self.node(*position);
            is_dequantize(node.op)
                && node
                    .results()
                    .all(|it| !self.flow.is_output(it) && self.flow.users(it).iter().any(is_inner))
        };
        let core = span.iter().copied().filter(|position| !is_copied(position)).collect();
        self.piece_on(&self.with_decoders(span), &core, shown, std::slice::from_ref(&self.values))
    }

    /// The nodes of `span`, to be run on each of `runs`. Only those of `core` give outputs.
    pub(super) fn piece_on(
        &self,
        span: &Span,
        core: &Span,
        shown: Shown,
        runs: &[Values],
    ) -> Option<Piece> {
        let (flow, all) = (&self.flow, self.closure(span, &runs[0]));
        let is_shown = |position: usize, name: &str| match shown {
            Shown::All => !self.node(position).op.makes_container(),
            Shown::Needed(further) => {
                let is_inner = |user: &usize| all.contains(user);
                let is_needed = flow.is_output(name) || !flow.users(name).iter().all(is_inner);
                self.types.contains_key(name) && (is_needed || further.contains(&position))
            }
        };
        let outputs = core.iter().flat_map(|&position| {
            self.node(position).results().filter(move |name| is_shown(position, name))
        });
        let outputs = outputs.map(ValueInfo::untyped).collect();
        let nodes = all.iter().map(|&position| self.node(position).clone()).collect();
        let graph = Graph { nodes, outputs, ..Graph::default() };
        let mut case = cut::assemble(&flow.model, graph, runs, &|name| flow.is_foldable(name))?;
        for output in case.model.graph.outputs.iter_mut().filter(|it| it.dtype.is_none()) {
            output.dtype = self.types.get(&output.name).map(|ty| ty.dtype());
        }
        Some(Piece { case, nest: core.iter().map(|&position| flow.scope(position).nest).max()? })
    }

    pub(super) fn trial(&self, case: Case) -> Trial {
        Trial { settings: self.settings.clone(), ..Trial::of(case) }
    }

    /// The outputs of each run, of which there are as many as are due.
    pub(super) fn run(&mut self, piece: &Piece) -> Result<Outputs, Failure> {
        let outputs = self.judge.run(&piece.as_sent(), &self.settings)?;
        Failure::check_count("runs", piece.case.runs.len(), outputs.len())?;
        let due = piece.case.model.graph.outputs.len();
        outputs.iter().try_for_each(|run| Failure::check_count("outputs", due, run.len()))?;
        Ok(outputs)
    }

    /// Trims `span` from each end for as long as it `shows` something.
    pub(super) fn narrow(
        &mut self,
        span: &Span,
        shows: &mut dyn FnMut(&mut Self, &Span) -> bool,
    ) -> Span {
        let positions = span.iter().copied().collect_vec();
        let mut kept = &positions[..];
        for from_end in [true, false] {
            let mut step = kept.len() / 2;
            while step > 0 && !backend::is_interrupted() {
                let rest = if from_end { &kept[..kept.len() - step] } else { &kept[step..] };
                match shows(self, &rest.iter().copied().collect()) {
                    true => (step, kept) = (step.min(rest.len() / 2), rest),
                    false => step /= 2,
                }
            }
        }
        kept.iter().copied().collect()
    }

    /// What a report calls the nodes of `span`.
    pub(super) fn describe(&self, span: &Span) -> String {
        let mut labels = span.iter().map(|&position| self.node(position).label());
        match (labels.next(), labels.next_back()) {
            (Some(first), Some(last)) => format!("{first} to {last}"),
            (only, _) => only.unwrap_or("the model").into(),
        }
    }
}
