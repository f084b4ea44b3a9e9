//! Generators: from a stream of choices to a [`Case`].
//!
//! [`ops`] has a generator for each op, [`patterns`] chains them into what optimisers look for,
//! [`kernels`] aims at fast paths and [`invalid`] breaks the rules. All of them write to a
//! [`Draft`], and [`runs`] adds further runs to the finished graph.

mod draft;
mod invalid;
mod kernels;
mod ops;
mod patterns;
mod runs;

use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::schema::Schema;
use tensorproof_ir::{Domain, Op};

pub(crate) use self::draft::ROTA;
use self::draft::{Draft, Finished, Made, Scale, Variation};
use crate::{Case, Law, Source, Target};

/// How to make the cases of one property.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipe {
    /// An op by itself.
    Op(Op),
    /// A graph, which needs at least the opset given.
    Graph(u32, Pattern),
}

type Pattern = fn(&Draft) -> Made;

/// A property's name, weight, oldest opset and generator.
type Entry = (&'static str, usize, u32, Pattern);

/// The name, law, weight and recipe of every property.
pub(crate) fn recipes() -> impl Iterator<Item = (String, Law, usize, Recipe)> {
    let ops = Op::ALL.iter().map(|&op| {
        let ops::Generator { family, weight, .. } = ops::generator(op);
        (format!("{family}/{op}"), Law::Allowed, weight, Recipe::Op(op))
    });
    let valid = patterns::all().chain(kernels::ALL).map(|entry| (Law::Allowed, entry));
    let invalid = invalid::ALL.iter().map(|entry| (Law::Refused, entry));
    let engine = kernels::ENGINE_LAWS.iter().map(|(law, entry)| (*law, entry));
    ops.chain(valid.chain(invalid).chain(engine).map(|(law, &(name, weight, since, pattern))| {
        (name.into(), law, weight, Recipe::Graph(since, pattern))
    }))
}

impl Recipe {
    /// The opsets at which `target` can be sent this recipe's cases.
    pub(crate) fn opsets(self, target: &Target) -> impl Iterator<Item = u32> {
        OPSETS.filter(|opset| target.opsets.contains(opset)).filter(move |&opset| match self {
            Recipe::Op(op) => usable_schema(op, opset, target.standard_only).is_some(),
            Recipe::Graph(since, _) => since <= opset,
        })
    }

    /// The case that `source` leads to, at place `turn` in the rota of scales.
    pub(crate) fn case(self, law: Law, turn: u64, source: &mut Source, target: &Target) -> Case {
        let mut scale = match self {
            Recipe::Op(_) => Scale::of(turn, target.standard_only),
            Recipe::Graph(..) => Scale::Roomy,
        };
        loop {
            let opset = self.opset(source, target);
            let start = source.clone();
            let build = |variation| {
                let draft = Draft::new(
                    start.clone(),
                    opset,
                    target.standard_only,
                    (turn, scale),
                    variation,
                );
                let finished = self.write(law, &draft, target.bundles);
                (draft, finished)
            };
            let (draft, finished) = build(Variation::default());
            let case = finished.map(|finished| runs::case(law, &draft, finished, &build));
            source.clone_from(&draft);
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
                13..=16 => 3,
                _ => 1,
            };
            popularity + if is_new { 4 } else { 0 }
        };
        let opsets: Vec<_> = self.opsets(target).map(|opset| (weight(opset), opset)).collect();
        source.weighted(&opsets)
    }

    fn write(self, law: Law, g: &Draft, bundles: bool) -> Option<Finished> {
        // Loading a model is most of what a case costs another runtime, so each of its models
        // holds several independent samples.
        let samples = match self {
            _ if law != Law::Allowed || !bundles => 1,
            Recipe::Op(_) if g.standard_only => g.pick(&[1, 4, 5, 6, 7, 8]),
            Recipe::Graph(..) if g.standard_only => g.pick(&[1, 3, 4, 5]),
            _ => g.weighted(&[(9, 1), (1, 2)]),
        };
        for sample in 0..samples {
            let made = g.attempt(|| match self {
                Recipe::Op(op) => ops::sample(g, op),
                Recipe::Graph(_, pattern) => pattern(g),
            });
            if let Some(result) = made {
                result.expose();
                if g.chance(30) && law != Law::Refused {
                    result.tap();
                }
            }
            if sample == 0 && made.is_none() || g.is_full() {
                break;
            }
            g.keep_dtypes();
        }
        g.finish()
    }
}

fn usable_schema(op: Op, opset: u32, standard_only: bool) -> Option<&'static Schema> {
    let is_standard = |schema: &&Schema| schema.domain == Domain::Onnx && !schema.deprecated;
    op.schema(opset).filter(|schema| !standard_only || is_standard(schema))
}
