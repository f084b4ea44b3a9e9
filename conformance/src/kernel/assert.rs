//! Judging one result that is already there.

use itertools::Itertools;
use tensorproof_ir::Tensor;
use tensorproof_reference::Profile;

use super::fault::{Diagnosis, grouped};
use super::judge::{Claim, Findings, Judge};
use super::leeway::Grant;
use super::tiles::{Grid, suspects};
use super::{Fault, Guide, Reference, Rejection, Report};
use crate::case::region::Region;

const PROBE: &str = "the given inputs";

/// What may be spent on all outputs, in nanoseconds of one core.
const BUDGET: f64 = 5e9;

/// Tiles cost about this much if they are to cover an output, and this if they are a sample.
const LARGE_TILE: f64 = 4e8;
const SMALL_TILE: f64 = 4e7;

impl Reference {
    /// Judges the `results` that a kernel gave for `inputs`.
    pub fn assert_allowed(
        &self,
        results: &[Tensor],
        guide: &mut dyn Guide,
        inputs: &[Tensor],
        profile: &Profile,
    ) -> Result<Report, Rejection> {
        self.check_inputs(inputs)?;
        self.check_results(results).map_err(|message| Fault::new(PROBE, message, inputs))?;
        let estimates = guide.estimate(inputs)?.filter(|it| self.is_shaped_like(it));
        // On dense data the wider bounds say little, so a result is first set against the narrower.
        let judge = |grant| Judge::new(self, grant, profile);
        let (strict, is_given_nan) = (judge(Grant::Least), super::has_nan(inputs));
        let mut report = Report { probes: vec![PROBE.into()], ..Report::default() };
        for (output, actual) in results.iter().enumerate().filter(|it| it.1.count() > 0) {
            let estimate = estimates.as_ref().map(|it| &it[output]);
            let claim = Claim { inputs, output, actual, estimate, is_given_nan };
            let (grid, regions, sample) = strict.sample(claim, BUDGET / results.len() as f64)?;
            let mut findings = Findings::default();
            let usual = std::cell::LazyCell::new(|| judge(Grant::Usual));
            let mut is_strict = true;
            for regions in regions.chunks(8) {
                let mut part =
                    if is_strict { strict.tiles(claim, regions)? } else { Findings::default() };
                is_strict &= part.wrong.is_empty() && part.disputed.is_none();
                if !is_strict {
                    part = usual.tiles(claim, regions)?;
                }
                findings.add(part);
                if let Some(error) = super::dispute(&findings, claim).filter(|_| guide.is_source())
                {
                    return Err(error.into());
                }
                if !findings.wrong.is_empty() {
                    if let Some(remark) = super::shared_fault(guide, PROBE, claim)? {
                        report.remarks.push(remark);
                        break;
                    }
                    let diagnosis = Diagnosis {
                        reference: self,
                        profile,
                        judge: &usual,
                        grid: &grid,
                        claim,
                        others: &[],
                    };
                    return Err(diagnosis.fault(PROBE, &findings).into());
                }
            }
            if !findings.is_tight() {
                return Err(Rejection::no_verdict(&format!(
                    "on these inputs the reference allows nearly anything for {} of {} elements of \
                     result {output}; `check_kernel` chooses inputs whose bounds are tight",
                    grouped(findings.judged() - findings.pinned()),
                    grouped(findings.judged()),
                )));
            }
            report.samples.extend(sample.map(|sample| {
                let (judged, all) = (grouped(findings.judged()), grouped(actual.count()));
                format!("{judged} of the {all} elements of result {output} were judged: {sample}")
            }));
            report.judged += findings.judged();
            report.pinned += findings.pinned();
            report.elements += actual.count();
        }
        Ok(report)
    }
}

impl Judge {
    /// The tiles that `budget` pays for, and what they are unless they are all.
    fn sample(
        &self,
        claim: Claim,
        budget: f64,
    ) -> tensorproof_ir::Result<(Grid, Vec<Region>, Option<String>)> {
        let grid = Grid::new(&self.reference, claim.output, LARGE_TILE)?;
        if grid.len() == 1 || grid.len() as f64 * grid.cost <= budget {
            let all = grid.all();
            return Ok((grid, all, None));
        }
        let grid = Grid::new(&self.reference, claim.output, SMALL_TILE)?;
        let suspects = claim.estimate.map(|it| suspects(claim.actual, it)).unwrap_or_default();
        let (diagonal, affordable) =
            (grid.diagonal(), ((2.0 * budget / grid.cost) as usize).max(2));
        let mut what = match diagonal.len() <= affordable {
            true => "tiles that meet every index of every axis".to_string(),
            false => format!("{affordable} of the {} tiles of a diagonal", diagonal.len()),
        };
        if claim.estimate.is_some() {
            what += ", and those where a fast estimate of all the elements differs most";
        }
        let suspect = suspects.into_iter().map(|at| grid.around(at));
        let regions = suspect.chain(diagonal.into_iter().take(affordable)).unique().collect();
        Ok((grid, regions, Some(what)))
    }
}
