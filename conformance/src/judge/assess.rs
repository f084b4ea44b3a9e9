//! Judging results that a backend has already given, at any size and on every core.
//!
//! A narrow type's legal bounds are wide, though nearly every runtime sums in `f32`. So a result is
//! set against the tightest bounds first, and against the legal ones only if it breaks those.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Graph, Tensor, ValueInfo, unsupported};
use tensorproof_reference::{Coverage, Interpreter, Mismatch, Profile};

use super::tiles::{Claim, Tiling};
use super::{Evidence, Verdict, compare};
use crate::Case;
use crate::backend::{self, BadOutput, Failure, Symptom};
use crate::case::axes::Types;
use crate::case::region::{self, Region};
use crate::threads::{catch_panic, cores, in_parallel};

/// What had to be granted for a result to pass, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Allowance {
    None,
    /// Its operands were wider than they were [shown](Claim::shown).
    WiderOperands,
    /// A narrow float was summed in its own type.
    NarrowSums,
}

/// The verdict on a [`Claim`].
pub(crate) struct Assessment {
    pub(crate) verdict: Verdict,
    pub(crate) allowance: Allowance,
}

/// Judges claims about the nodes of one model.
#[derive(Clone, Copy)]
pub(crate) struct Assessor<'a> {
    pub(crate) opset: u32,
    pub(crate) profile: Profile,
    /// The types of the model's values. A claim is cut into tiles only as far as these are known.
    pub(crate) types: &'a Types,
}

impl Assessor<'_> {
    pub(crate) fn assess(&self, claim: Claim) -> Assessment {
        self.assess_all(&[claim]).pop().expect("there is one for each claim")
    }

    /// Judges the `outputs` of each run of `case`. A failure says which run it was.
    pub(crate) fn assess_runs(&self, case: &Case, outputs: &[Vec<Tensor>]) -> Assessment {
        let graph = &case.model.graph;
        let claim = |(run, outputs): (usize, &Vec<Tensor>)| Claim {
            nodes: graph.nodes.clone(),
            operands: case.values(run),
            results: graph.outputs.iter().map(|it| it.name.clone()).zip(outputs.clone()).collect(),
            shown: Vec::new(),
        };
        let claims = outputs.iter().enumerate().map(claim).collect_vec();
        let fed = graph.inputs.iter().map(|input| input.name.as_str()).collect_vec();
        let mut runs = 0..claims.len();
        if claims.len() > 1
            && let Some((stacked, axis)) = self.tiling(&claims[0]).stack(&claims, &fed)
        {
            let block: usize = claims[0].results[0].1.shape()[axis..].iter().product();
            let assessment = self.assess(stacked);
            let Verdict::Failed(Failure { output: Some(bad), .. }) = &assessment.verdict else {
                return assessment;
            };
            // The run at fault is judged again alone, to be described in its own terms.
            let run = bad.element.map_or(0, |(index, _)| index / block % claims.len());
            runs = run..run + 1;
        }
        let mut assessments = self.assess_all(&claims[runs.clone()]);
        for (run, assessment) in runs.zip(&mut assessments) {
            if let Verdict::Failed(Failure { output: Some(bad), .. }) = &mut assessment.verdict {
                bad.run = run;
            }
        }
        assessments.into_iter().reduce(Assessment::and).unwrap_or(Assessment::EMPTY)
    }

    fn tiling<'a>(&'a self, claim: &'a Claim) -> Tiling<'a> {
        Tiling::new(claim, self.opset, self.types)
    }

    pub(crate) fn assess_all(&self, claims: &[Claim]) -> Vec<Assessment> {
        let tilings = claims.iter().map(|claim| self.tiling(claim)).collect_vec();
        let regions = |(at, tiling): (usize, &Tiling)| {
            tiling.regions().into_iter().map(move |region| (at, region))
        };
        let (jobs, next) =
            (tilings.iter().enumerate().flat_map(regions).collect_vec(), AtomicUsize::new(0));
        let assess = |(job, (at, region)): (usize, &(usize, Option<Region>))| {
            let assessment = match region {
                _ if backend::is_interrupted() => Assessment::interrupted(),
                Some(region) => self.assess_tile(&tilings[*at].tile(region)),
                None => self.assess_tile(&claims[*at]),
            };
            (job, assessment)
        };
        let work = |_| {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            taken.map_while(|job| Some((job, jobs.get(job)?))).map(assess).collect_vec()
        };
        let mut parts = claims.iter().map(|_| Vec::new()).collect_vec();
        for (job, part) in in_parallel(0..cores(), work).flatten().sorted_by_key(|it| it.0) {
            parts[jobs[job].0].push((&jobs[job].1, part));
        }
        claims.iter().zip(parts).map(|(claim, parts)| self.join(claim, parts)).collect()
    }

    /// The verdict on a whole claim, from those on its tiles.
    fn join(&self, claim: &Claim, parts: Vec<(&Option<Region>, Assessment)>) -> Assessment {
        let (mut whole, mut wrong) = (Assessment::EMPTY, None::<BadOutput>);
        for (region, part) in parts {
            match (region, part.verdict) {
                (Some(region), Verdict::Failed(Failure { output: Some(bad), .. })) => {
                    // Tiles are cut to the backend's result, which must then be of the right type.
                    let Some(bad) = bad.within(region, &claim.results[0].1) else {
                        return self.assess_tile(claim);
                    };
                    wrong = Some(wrong.into_iter().fold(bad, BadOutput::and));
                }
                (_, verdict) => whole = whole.and(Assessment { verdict, ..part }),
            }
        }
        if let Some(bad) = wrong {
            whole.verdict = Verdict::Failed(bad.into_failure(&claim.results[0].0));
        }
        whole
    }

    /// Grants one allowance after another, until the claim passes or there are no more.
    fn assess_tile(&self, claim: &Claim) -> Assessment {
        let mut tensors = claim.operands.values().chain(claim.results.iter().map(|it| &it.1));
        let is_narrow = |it: &Tensor| it.dtype().is_float() && it.dtype().bits() < 32;
        let has_narrow_sums = !self.profile.wide_accumulator && tensors.any(is_narrow);
        let further = [
            (!claim.shown.is_empty()).then_some(Allowance::WiderOperands),
            has_narrow_sums.then_some(Allowance::NarrowSums),
        ];
        let allowance = Allowance::None;
        let mut best = Assessment { verdict: self.verdict(claim, allowance), allowance };
        for allowance in further.into_iter().flatten() {
            if !matches!(best.verdict, Verdict::Failed(_)) {
                break;
            }
            match self.verdict(claim, allowance) {
                Verdict::Undecided(_) => {}
                verdict => best = Assessment { verdict, allowance },
            }
        }
        best
    }

    fn verdict(&self, claim: &Claim, allowance: Allowance) -> Verdict {
        catch_panic(|| self.try_verdict(claim, allowance)).unwrap_or_else(|report| {
            Verdict::Undecided(unsupported!("the reference has a defect: {report}").into())
        })
    }

    fn try_verdict(&self, claim: &Claim, allowance: Allowance) -> Verdict {
        let wide_accumulator = allowance < Allowance::NarrowSums;
        let mut interpreter =
            Interpreter::new(self.opset, &Profile { wide_accumulator, ..self.profile });
        for (name, operand) in &claim.operands {
            match allowance > Allowance::None && claim.shown.contains(name) {
                true => interpreter.insert_unrounded(name, operand.clone()),
                false => interpreter.insert(name, operand.clone()),
            }
        }
        let mut last_use = FxHashMap::default();
        for (step, node) in claim.nodes.iter().enumerate() {
            last_use.extend(node.uses().map(|name| (name, step)));
        }
        for (name, result) in &claim.results {
            interpreter.observe(name, result.clone());
            last_use.remove(name.as_str());
        }
        for (step, node) in claim.nodes.iter().enumerate() {
            if let Err(error) = interpreter.eval(node) {
                return Verdict::Undecided(error);
            }
            let spent = node.uses().filter(|name| last_use.get(name) == Some(&step));
            spent.for_each(|name| interpreter.remove(name));
        }
        // Sets are many times the size of the bits that a mere move leaves.
        if claim.results.iter().all(|(name, result)| interpreter.bits(name) == Some(result)) {
            let exact = claim.results.iter().map(|(_, result)| result.count()).sum();
            let coverage = Coverage { exact, ..Coverage::default() };
            return Verdict::Passed(Evidence { coverage, error: None });
        }
        let (names, actual): (Vec<_>, Vec<_>) = claim.results.iter().cloned().unzip();
        let expected = names.iter().filter_map(|name| interpreter.allowed(name)).collect();
        let outputs = names.into_iter().map(ValueInfo::untyped).collect();
        compare(&Graph { outputs, ..Graph::default() }, &[expected], &[actual])
            .map_or_else(Verdict::Failed, Verdict::Passed)
    }
}

impl Assessment {
    const EMPTY: Assessment = Assessment {
        verdict: Verdict::Passed(Evidence {
            coverage: Coverage { exact: 0, bounded: 0, vacuous: 0 },
            error: None,
        }),
        allowance: Allowance::None,
    };

    fn interrupted() -> Assessment {
        let failure = Failure::observed(Symptom::Expired, "a signal ended the run early");
        Assessment { verdict: Verdict::Failed(failure), ..Assessment::EMPTY }
    }

    /// The verdict on two parts together.
    fn and(self, other: Assessment) -> Assessment {
        use Verdict::*;
        let verdict = match (self.verdict, other.verdict) {
            (Passed(a), Passed(b)) => {
                let error = a.error.into_iter().chain(b.error).reduce(f64::max);
                Passed(Evidence { coverage: a.coverage + b.coverage, error })
            }
            (Failed(failure), _) | (_, Failed(failure)) => Failed(failure),
            (Undecided(error), _) | (_, Undecided(error)) => Undecided(error),
        };
        Assessment { verdict, allowance: self.allowance.max(other.allowance) }
    }
}

impl BadOutput {
    /// The same wrong values of a tile, as elements of the `whole` result.
    fn within(mut self, region: &Region, whole: &Tensor) -> Option<BadOutput> {
        let Mismatch::Values { first, .. } = &mut self.mismatch else { return None };
        let indices = first.iter_mut().map(|offender| &mut offender.index);
        for index in indices.chain(self.element.as_mut().map(|it| &mut it.0)) {
            *index = region::position(region, whole.shape(), *index);
        }
        Some(BadOutput { actual: whole.clone(), ..self })
    }

    /// The wrong values of two tiles together, described by the graver.
    fn and(self, earlier: BadOutput) -> BadOutput {
        let (mut graver, other) =
            if self.deviation > earlier.deviation { (self, earlier) } else { (earlier, self) };
        if let Mismatch::Values { count, worst, .. } = &mut graver.mismatch
            && let Mismatch::Values { count: more, worst: rival, .. } = other.mismatch
        {
            (*count, *worst) = (*count + more, worst.max(rival));
        }
        graver
    }
}
