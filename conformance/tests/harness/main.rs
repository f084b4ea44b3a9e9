//! Campaigns, findings, reports and `diff`, against the reference with faults planted in it.

mod campaigns;
mod diff;
mod health;
mod known;
mod replay;
mod reports;
mod triage;

use tensorproof_conformance::backend::{Backend, Description, Failure, Kind, Knob};
use tensorproof_conformance::backend::{Limit, Outputs, Settings};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_conformance::report::Report;
use tensorproof_conformance::{Case, Target};
use tensorproof_ir::{Model, Node, Op};

/// Rewrites the model that a [`Planted`] backend is about to run, or refuses it.
type Fault = fn(&mut Model, &Settings) -> Result<(), Failure>;

const SOUND: Fault = |_, _| Ok(());

/// The reference, after a fault has had its way with the model.
struct Planted(Fault, Description);

fn planted(fault: Fault) -> Box<dyn Backend> {
    let knobs = vec![Knob::new(Knob::OPTIMISATION, ["off", "on"], "on", 0)];
    let description = Description::new("planted", "1", Target::standard(21));
    Box::new(Planted(fault, Description { knobs, ..description }))
}

impl Backend for Planted {
    fn description(&self) -> &Description {
        &self.1
    }

    fn run(&mut self, case: &Case, settings: &Settings, _: &Limit) -> Result<Outputs, Failure> {
        let mut model = case.model.clone();
        self.0(&mut model, settings)?;
        let run = |inputs: &Vec<_>| tensorproof_reference::run(&model, inputs);
        case.runs
            .iter()
            .map(run)
            .collect::<Result<_, _>>()
            .map_err(|error| refusal(&error.to_string()))
    }
}

fn refusal(message: &str) -> Failure {
    Failure::new(Kind::Refused, message)
}

fn campaign(only: &[&str], cases: u64) -> Campaign {
    let only = only.iter().map(|&glob| glob.into()).collect();
    Campaign { only, budget: Budget::Cases(cases), jobs: 1, ..Campaign::default() }
}

fn check(campaign: &Campaign, fault: Fault) -> Report {
    campaign.run(&|_| Ok(planted(fault))).unwrap()
}

fn names(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.name.as_str()).collect()
}

fn nodes_of(model: &mut Model, op: Op) -> impl Iterator<Item = &mut Node> {
    model.graph.nodes.iter_mut().filter(move |node| node.op == op)
}

/// The position of a node of `op` that reads the result of one of `maker`.
fn position_after(model: &Model, maker: Op, op: Op) -> Option<usize> {
    let nodes = &model.graph.nodes;
    let is_made = |name| nodes.iter().any(|node| node.op == maker && node.outputs.contains(name));
    nodes.iter().position(|node| node.op == op && node.inputs.iter().any(is_made))
}

/// Rounds where it should take the floor.
fn floor_rounds(model: &mut Model, _: &Settings) -> Result<(), Failure> {
    model.opset = model.opset.max(11);
    nodes_of(model, Op::Floor).for_each(|node| node.op = Op::Round);
    Ok(())
}
