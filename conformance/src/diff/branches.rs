//! Following an If into the branch that it takes.

use tensorproof_ir::{Graph, Node, Op, Tensor, ValueInfo};

use super::Study;
use super::flow::Span;
use super::piece::if_node;
use crate::backend::Kind;
use crate::report::{Outcome, Reason, Standing};
use crate::{Case, Verdict};

impl Study<'_> {
    /// If the node at `position` is an If whose condition is known, judges its choice and puts the
    /// nodes of its branch in its place. Says whether it was.
    pub(super) fn enter_branch(&mut self, position: usize) -> bool {
        let node = self.subject.node(position);
        let condition = node.inputs.first().filter(|_| node.op == Op::If);
        let condition = condition.and_then(|name| self.subject.values.get(name));
        let Some(condition) = condition.filter(|it| it.count() == 1).cloned() else { return false };
        let mut branches = [node.graph("else_branch"), node.graph("then_branch")];
        branches.rotate_left(condition.bits_at(0) as usize % 2);
        let [Some(taken), Some(other)] = branches else { return false };
        let taken = taken.clone();
        self.unreached += other.all_nodes().len();
        self.judge_choice(position, condition);
        self.subject.flow.enter(position, taken);
        self.subject.learn_constants();
        true
    }

    /// Has the backend choose between two numbers by `condition`.
    fn judge_choice(&mut self, position: usize, condition: Tensor) {
        let number = Tensor::scalar(0f32);
        let branch = |name: &str, value: f32| {
            let attributes = [("value".into(), Tensor::scalar(value).into())].into();
            let constant =
                Node { attributes, ..Node::new(Op::Constant, Vec::new(), vec![name.into()]) };
            let outputs = vec![ValueInfo::typed(name, number.ty())];
            Graph { nodes: vec![constant], outputs, ..Graph::default() }
        };
        let graph = Graph {
            inputs: vec![ValueInfo::typed("condition", condition.ty())],
            nodes: vec![if_node(
                "condition",
                [branch("a", 1.0), branch("b", 2.0)],
                vec!["y".into()],
            )],
            outputs: vec![ValueInfo::typed("y", number.ty())],
            ..Graph::default()
        };
        let case =
            Case { model: self.subject.flow.model.with_graph(graph), runs: vec![vec![condition]] };
        match self.subject.judge.verdict(&self.subject.trial(case.clone())) {
            Verdict::Passed(evidence) => {
                self.enter(position, Standing::Probed, Outcome::Passed(evidence))
            }
            Verdict::Failed(failure) if failure.kind == Kind::Wrong => {
                let span = Span::from([position]);
                let fault = self.accuse(&span, case.into(), failure);
                let outcome = self.charge(fault, &span);
                self.enter(position, Standing::Wrong, outcome);
            }
            Verdict::Failed(failure) => self.leave(position, Reason::Skipped, failure),
            Verdict::Undecided(error) => self.leave(position, Reason::Skipped, error),
        }
    }
}
