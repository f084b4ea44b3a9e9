//! Some nodes of a model as a case of their own.

use rustc_hash::FxHashSet;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{Graph, Node, Op, Tensor, ValueInfo};

use crate::Case;

/// The kind of graph that nodes came from. A runtime may treat those of a subgraph otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nest {
    #[default]
    Main,
    Branch,
    Body,
}

#[derive(Clone)]
pub(super) struct Piece {
    pub(super) case: Case,
    pub(super) nest: Nest,
}

impl From<Case> for Piece {
    fn from(case: Case) -> Piece {
        Piece { case, nest: Nest::Main }
    }
}

impl Piece {
    /// The piece with its inputs fed so many times.
    pub(super) fn repeated(mut self, times: usize) -> Piece {
        self.case.runs = vec![self.case.runs[0].clone(); times];
        self
    }

    /// Each output's name, with its tensor among `outputs`.
    pub(super) fn named<'a>(
        &'a self,
        outputs: &'a [Tensor],
    ) -> impl Iterator<Item = (&'a String, &'a Tensor)> {
        self.case.model.graph.outputs.iter().map(|output| &output.name).zip(outputs)
    }

    /// What tensorproof's engine gives for the first run.
    pub(super) fn on_engine(&self) -> Option<Vec<Tensor>> {
        let session = Session::new(self.case.model.clone(), &Options::default()).ok()?;
        session.run(&self.case.runs[0]).ok()
    }

    /// The case that the backend gets. Nodes from a subgraph are put back in one: a branch, or the
    /// body of a Loop that runs once.
    pub(super) fn as_sent(&self) -> Case {
        let mut case = self.case.clone();
        if self.nest == Nest::Main {
            return case;
        }
        let graph = &mut case.model.graph;
        let mut taken: FxHashSet<String> = graph.definitions().map(String::from).collect();
        let mut fresh = |stem: &str| {
            (1..)
                .map(|n| format!("{stem}#{n}"))
                .find(|it| taken.insert(it.clone()))
                .expect("one is")
        };
        let (nodes, outputs) = (std::mem::take(&mut graph.nodes), graph.outputs.clone());
        let mut inner = Graph { nodes, outputs, ..Graph::default() };
        graph.outputs.iter_mut().for_each(|output| output.name = fresh(&output.name));
        let results: Vec<_> = graph.outputs.iter().map(|output| output.name.clone()).collect();
        let (condition, yes) = (fresh("condition"), Tensor::scalar(true));
        graph.inputs.push(ValueInfo::typed(&condition, yes.ty()));
        case.runs.iter_mut().for_each(|run| run.push(yes.clone()));
        if self.nest == Nest::Branch {
            graph.nodes.push(if_node(&condition, [inner.clone(), inner], results));
            return case;
        }
        let [trips, first, step, goes_in, goes_on] =
            ["trips", "first", "step", "goes_in", "goes_on"].map(&mut fresh);
        let number = Tensor::scalar(1i64);
        inner.inputs =
            vec![ValueInfo::typed(step, number.ty()), ValueInfo::typed(&goes_in, yes.ty())];
        inner.outputs.insert(0, ValueInfo::typed(&goes_on, yes.ty()));
        inner.nodes.push(Node::new(Op::Identity, vec![goes_in], vec![goes_on]));
        graph.constants.extend([(trips.clone(), number), (first.clone(), Tensor::scalar(0i64))]);
        let stacks: Vec<_> = results.iter().map(|result| fresh(result)).collect();
        let attributes = [("body".into(), inner.into())].into();
        graph.nodes.push(Node {
            attributes,
            ..Node::new(Op::Loop, vec![trips, condition], stacks.clone())
        });
        let unstack =
            |(stack, result)| Node::new(Op::Gather, vec![stack, first.clone()], vec![result]);
        graph.nodes.extend(stacks.into_iter().zip(results).map(unstack));
        case
    }
}

pub(super) fn if_node(
    condition: &str,
    [then, otherwise]: [Graph; 2],
    results: Vec<String>,
) -> Node {
    let attributes =
        [("then_branch".into(), then.into()), ("else_branch".into(), otherwise.into())];
    Node { attributes: attributes.into(), ..Node::new(Op::If, vec![condition.into()], results) }
}
