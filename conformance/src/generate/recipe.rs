//! From a generator to a whole case: its opset, its scale and its samples.

use tensorproof_ir::Op;
use tensorproof_ir::limits::OPSETS;

use super::draft::{Draft, Finished, Scale, Setup, Variation, usable_schema};
use super::{Pattern, Source, long_sums, ops, runs};
use crate::case::{Case, Law, Target};

/// How to make the cases of one property.
#[derive(Clone, Copy, Debug)]
pub(super) enum Recipe {
    /// An op by itself.
    Op(Op),
    /// A graph, which needs at least the opset given.
    Graph(u32, Pattern),
    /// The same, with the data of one of its probes.
    Probe(u32, Pattern),
}

impl Recipe {
    /// The opsets at which `target` can be sent this recipe's cases.
    pub(super) fn opsets(self, target: &Target) -> impl Iterator<Item = u32> {
        OPSETS.filter(|opset| target.opsets.contains(opset)).filter(move |&opset| match self {
            Recipe::Op(op) => {
                usable_schema(op, opset, target.standard_only, target.contrib_ops).is_some()
            }
            Recipe::Graph(since, _) | Recipe::Probe(since, _) => since <= opset,
        })
    }

    /// The case that `source` leads to, at place `turn` in the rota of scales. Choices that lead
    /// to nothing valid are followed by new ones.
    pub(super) fn case(self, law: Law, turn: u64, source: &mut Source, target: &Target) -> Case {
        let mut scale = match self {
            Recipe::Op(op) => Scale::of(turn, target.standard_only, has_options(op)),
            Recipe::Graph(..) | Recipe::Probe(..) => Scale::Roomy,
        };
        loop {
            let opset = self.opset(source, target);
            let Target { standard_only, contrib_ops, .. } = *target;
            let setup = Setup { opset, standard_only, contrib_ops, turn, scale };
            let start = source.clone();
            let build = |variation| {
                let draft = Draft::new(start.clone(), setup, variation);
                let finished = self.write(law, &draft, target.bundles);
                (draft, finished)
            };
            let (draft, finished) = build(Variation::default());
            let case = finished.map(|finished| runs::case(law, &draft, finished, &build));
            source.clone_from(&draft);
            let case = match self {
                Recipe::Probe(..) => case.and_then(|case| long_sums::probed(&case, source)),
                _ => case,
            };
            if let Some(case) = case {
                return case;
            }
            // Not every op has cases at every scale.
            if source.chance(10) {
                scale = Scale::Roomy;
            }
        }
    }

    /// Favours the opsets that exporters write, and gives each version of an op its turn.
    fn opset(self, source: &Source, target: &Target) -> u32 {
        let weight = |opset| {
            let is_new =
                matches!(self, Recipe::Op(op) if op.schemas().iter().any(|s| s.since == opset));
            let popularity = match opset {
                17..=22 => 10,
                11..=16 => 3,
                _ => 1,
            };
            popularity + if is_new { 7 } else { 0 }
        };
        let opsets: Vec<_> = self.opsets(target).map(|opset| (weight(opset), opset)).collect();
        source.weighted(&opsets)
    }

    /// Writes one sample or several to `g`.
    fn write(self, law: Law, g: &Draft, bundles: bool) -> Option<Finished> {
        // Loading a model is most of what a case costs another runtime, so each of its models
        // holds several independent samples.
        let samples = match self {
            _ if law != Law::Allowed || !bundles => 1,
            Recipe::Probe(..) => 1,
            Recipe::Op(_) if g.standard_only => g.pick(&[1, 4, 5, 6, 7, 8]),
            Recipe::Graph(..) if g.standard_only => g.pick(&[1, 3, 4, 5]),
            _ => g.weighted(&[(9, 1), (1, 2)]),
        };
        for sample in 0..samples {
            let made = g.attempt(|| match self {
                Recipe::Op(op) => ops::sample(g, op),
                Recipe::Graph(_, pattern) | Recipe::Probe(_, pattern) => pattern(g),
            });
            if let Some(result) = made {
                result.expose();
                let taps =
                    if law == Law::Refused { 0 } else { g.weighted(&[(13, 0), (5, 1), (2, 3)]) };
                (0..taps).for_each(|_| result.tap());
            }
            if sample == 0 && made.is_none() || g.is_full() {
                break;
            }
            g.end_sample();
        }
        g.finish()
    }
}

/// Whether `op` has an attribute or a second operand, on which a kernel could branch.
fn has_options(op: Op) -> bool {
    op.schemas().iter().any(|schema| schema.inputs.len() > 1 || !schema.attributes.is_empty())
}
