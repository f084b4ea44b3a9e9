//! Trying a kernel on one probe after another.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tensorproof_ir::{Tensor, unsupported};
use tensorproof_reference::codec::{self, Format};

use super::fault::Diagnosis;
use super::fill::Fill;
use super::inputs::{self, Input, Role};
use super::judge::{Claim, Judge};
use super::leeway::Grant;
use super::probes::{self, Kind, Probe};
use super::tiles::{Grid, suspects};
use super::{Fault, Guide, Kernel, Options, Reference, Rejection, Report};
use crate::Source;

/// What one tile should cost, and all of a probe's together, in nanoseconds.
const TILE: f64 = 1e7;
const PROBE: f64 = 1e8;

/// The time that a check takes, unless it is told another.
const USUAL_TIME: Duration = Duration::from_secs(6);

/// Fewer probes than these prove too little. They are run even past the usual time.
const LEAST_PROBES: usize = 10;

/// Of those, so many must pin down most of each output.
const LEAST_TIGHT: usize = 3;

/// What came of a probe that showed no fault.
enum Outcome {
    Judged,
    /// It breaks the reference too.
    Unfit,
    Undecided(tensorproof_ir::Error),
}

struct Check<'a> {
    kernel: Kernel<'a>,
    guide: &'a mut dyn Guide,
    reference: &'a Reference,
    options: &'a Options,
    judge: Judge,
    grids: Vec<Grid>,
    inputs: Vec<Input>,
    probes: &'a [Probe],
    source: Source,
    /// Large tensors that many probes share.
    made: Vec<(usize, Fill, Tensor)>,
    /// The inputs and the results of the last call.
    last: Option<(Vec<Tensor>, Vec<Tensor>)>,
    /// The results of the first call.
    first: Option<Vec<Tensor>>,
    /// For each output, the probes that pinned most of it down.
    tight: Vec<usize>,
    report: Report,
}

impl Reference {
    /// Calls `kernel` on inputs of the types and shapes of `example`, and judges it.
    pub fn check(
        &self,
        kernel: Kernel,
        guide: &mut dyn Guide,
        example: &[Tensor],
        options: &Options,
    ) -> Result<Report, Rejection> {
        let start = Instant::now();
        self.check_inputs(example)?;
        let judge = Judge::new(self, Grant::Usual, &options.profile);
        let outputs = 0..self.outputs.len();
        let grids = outputs.map(|at| Grid::new(&judge.reference, at, TILE)).try_collect()?;
        let inputs = inputs::study(self, example, &options.keep);
        let name = |at: usize| options.names.get(at).unwrap_or(&self.inputs[at]).clone();
        let names = (0..inputs.len()).map(name).collect_vec();
        let kept = inputs.iter().positions(|input| input.role == Role::Kept);
        let report = Report { kept: kept.map(name).collect(), ..Report::default() };
        let probes = &probes::all(&inputs, &names, self.weighs_by_probabilities());
        let (source, tight) = (Source::from_seed(options.seed), vec![0; self.outputs.len()]);
        let (made, last, first) = Default::default();
        let reference = self;
        Check {
            kernel,
            guide,
            reference,
            options,
            judge,
            grids,
            inputs,
            probes,
            source,
            made,
            last,
            first,
            tight,
            report,
        }
        .run(start)
    }
}

impl Check<'_> {
    fn run(mut self, start: Instant) -> Result<Report, Rejection> {
        let probes = self.probes;
        let time = self.options.time.unwrap_or(USUAL_TIME.saturating_sub(self.options.spent));
        let (mut undecided, begun) = (None, Instant::now());
        for (number, probe) in probes.iter().enumerate() {
            let next = begun.elapsed() / number.max(1) as u32;
            let is_enough = self.options.time.is_some() || self.report.probes.len() >= LEAST_PROBES;
            if number > 0 && start.elapsed() + next > time && is_enough {
                self.report.not_run = probes[number..].iter().map(|it| it.name.clone()).collect();
                break;
            }
            match self.try_probe(probe) {
                Ok(Outcome::Judged) => self.report.probes.push(probe.name.clone()),
                Ok(Outcome::Undecided(error)) if number == 0 => return Err(error.into()),
                Ok(Outcome::Undecided(error)) => {
                    self.report.undecided.push(probe.name.clone());
                    undecided = Some(error);
                }
                Ok(Outcome::Unfit) => {}
                Err(Rejection::Wrong(fault)) if probe.kind == Kind::Advisory => {
                    let remark = format!("the example has no infinities, but there is a {fault}");
                    self.report.remarks.push(remark);
                }
                Err(rejection) => return Err(rejection),
            }
        }
        let (done, left) = (self.report.probes.len(), self.report.not_run.len());
        let shortfall = if self.inputs.iter().all(|input| input.role == Role::Kept) {
            "no input can be varied; `assert_allowed` judges the example alone".into()
        } else if done < LEAST_PROBES && left > 0 {
            format!("only {done} probes ran in time; give it more time, or a smaller example")
        } else if let Some(error) = undecided.filter(|_| self.report.undecided.len() > done) {
            format!("most probes could not be judged: {error}")
        } else if let Some(at) = self.tight.iter().position(|&it| it < LEAST_TIGHT.min(done)) {
            format!("on nearly every probe, the reference allows nearly anything for result {at}")
        } else {
            return Ok(self.report);
        };
        Err(Rejection::no_verdict(&shortfall))
    }

    fn data(&mut self, at: usize, fill: Fill) -> Tensor {
        const LARGE: usize = 1 << 20;
        if let Some(made) = self.made.iter().find(|it| (it.0, it.1) == (at, fill)) {
            return made.2.clone();
        }
        let input = &self.inputs[at];
        let is_common = input.role == Role::Integer
            || [Fill::Normal(0.0, 1.0), Fill::Level(1.0)].contains(&fill);
        let tensor = input.filled(fill, &self.source);
        if tensor.count() >= LARGE && is_common {
            self.made.push((at, fill, tensor.clone()));
        }
        tensor
    }

    fn inputs_of(&mut self, probe: &Probe) -> Vec<Tensor> {
        let plain = |at: usize, fill| match (self.inputs[at].role, fill) {
            (Role::Integer, Fill::Example | Fill::Extreme(_)) => fill,
            (Role::Integer, _) => Fill::Normal(0.0, 1.0),
            _ => fill,
        };
        let fills = probe.fills.iter().enumerate().map(|(at, &fill)| plain(at, fill)).collect_vec();
        fills.into_iter().enumerate().map(|(at, it)| self.data(at, it)).collect_vec()
    }

    /// The inputs, results and estimates of a few sharp probes, as far as a moment allows.
    fn sharp_calls(&mut self) -> tensorproof_ir::Result<Vec<[Vec<Tensor>; 3]>> {
        let (start, mut calls) = (Instant::now(), Vec::new());
        let sharp = self.probes.iter().filter(|probe| probe.kind == Kind::Sharp);
        let kinds = sharp.unique_by(|probe| probe.name.split(" in ").next());
        for probe in kinds.take(4).take_while(|_| start.elapsed() < Duration::from_millis(700)) {
            let inputs = self.inputs_of(probe);
            let estimates = self.guide.estimate(&inputs)?;
            let estimates = estimates.filter(|it| self.reference.is_shaped_like(it));
            if self.is_fit(probe, estimates.as_deref())
                && let (Ok(results), Some(estimates)) = ((self.kernel)(&inputs)?, estimates)
                && self.reference.check_results(&results).is_ok()
            {
                calls.push([inputs, results, estimates]);
            }
        }
        Ok(calls)
    }

    fn try_probe(&mut self, probe: &Probe) -> Result<Outcome, Rejection> {
        let is_example = probe.fills.iter().all(|&fill| fill == Fill::Example);
        let inputs = self.inputs_of(probe);
        let fault = |message| Rejection::from(Fault::new(&probe.name, message, &inputs));
        let call = |kernel: Kernel| kernel(&inputs)?.map_err(fault);
        // Bits that have been judged need not be judged again.
        let repeated =
            self.first.as_ref().filter(|_| is_example).map(|_| call(self.kernel)).transpose()?;
        if let Some(results) = &repeated {
            if Some(results) == self.first.as_ref() {
                self.last = Some((inputs, results.clone()));
                return Ok(Outcome::Judged);
            }
            self.report.varies = true;
        }
        let estimates = self.guide.estimate(&inputs)?;
        let estimates = estimates.filter(|it| self.reference.is_shaped_like(it));
        if !is_example && !self.is_fit(probe, estimates.as_deref()) {
            return Ok(Outcome::Unfit);
        }
        let results = repeated.map_or_else(|| call(self.kernel), Ok)?;
        self.reference.check_results(&results).map_err(fault)?;
        let last = self.last.replace((inputs.clone(), results.clone()));
        let is_repeat = is_example && self.first.is_some();
        self.first.get_or_insert_with(|| results.clone());
        let is_given_nan = is_example && super::has_nan(&inputs);
        for (output, actual) in results.iter().enumerate().filter(|it| it.1.count() > 0) {
            let estimate = estimates.as_ref().map(|it| &it[output]);
            let claim = Claim { inputs: &inputs, output, actual, estimate, is_given_nan };
            match self.judge_output(probe, claim) {
                Ok(Outcome::Judged) => {}
                Err(Rejection::Wrong(mut fault)) => {
                    if last.is_some_and(|(given, got)| given != inputs && got[output] == *actual) {
                        fault.message +=
                            "\nIt is the last call's result, for other inputs: a stale result.";
                    } else if is_repeat {
                        fault.message +=
                            "\nThe first call was right, so the result varies from call to call.";
                    }
                    return Err(Rejection::Wrong(fault));
                }
                other => return other,
            }
        }
        results.iter().positions(|it| it.count() == 0).for_each(|output| self.tight[output] += 1);
        Ok(Outcome::Judged)
    }

    /// Whether the reference itself copes with a probe.
    fn is_fit(&self, probe: &Probe, estimates: Option<&[Tensor]>) -> bool {
        let Some(estimates) = estimates else { return false };
        let values = || estimates.iter().flat_map(codec::values);
        let masks = |it: &Fill| matches!(it, Fill::Leading(..) | Fill::Lanes(..));
        let has_infinities = probe.fills.iter().any(masks)
            || self.inputs.iter().any(|it| it.has_infinity && it.role != Role::Free);
        let overflows = |(name, estimate): (&String, &Tensor)| {
            let format = Format::of(self.reference.ty(name).dtype()).filter(|it| it.has_infinity);
            let is_too_large =
                |x: f64, max: f64| x.abs() > max && (x.is_finite() || !has_infinities);
            format.is_some_and(|it| codec::values(estimate).any(|x| is_too_large(x, it.max)))
        };
        !self.reference.outputs.iter().zip(estimates).any(overflows)
            && (probe.kind != Kind::HiddenRows || values().any(|x| x == 0.0 || x.is_nan()))
    }

    fn judge_output(&mut self, probe: &Probe, claim: Claim) -> Result<Outcome, Rejection> {
        let (grid, count) = (&self.grids[claim.output], claim.actual.count());
        let suspects = match claim.estimate.filter(|_| grid.len() > 1) {
            Some(estimate) => suspects(claim.actual, estimate),
            None => Vec::new(),
        };
        // The last tile is the ragged one. Tiles at random show how tight the bounds are elsewhere.
        let others = [count - 1, self.source.below(count)].into_iter();
        let affordable = ((PROBE / grid.cost) as usize).clamp(2, 4);
        let positions = suspects.into_iter().chain(others);
        let regions = positions.map(|at| grid.around(at)).unique().take(affordable).collect_vec();
        let tied = || Judge::new(self.reference, Grant::Tied, &self.options.profile);
        let tied = (probe.kind == Kind::Tied).then(tied);
        let findings = match tied.as_ref().unwrap_or(&self.judge).tiles(claim, &regions) {
            Ok(findings) => findings,
            Err(error) => return Ok(Outcome::Undecided(error)),
        };
        if let Some(error) = super::dispute(&findings, claim).filter(|_| self.guide.is_source()) {
            return Ok(Outcome::Undecided(error));
        }
        if !findings.wrong.is_empty() {
            if let Some(remark) = super::shared_fault(self.guide, &probe.name, claim)? {
                self.report.remarks.push(remark);
                self.tight[claim.output] += 1;
                return Ok(Outcome::Judged);
            }
            let (calls, output) = (self.sharp_calls()?, claim.output);
            let others = calls.iter().map(|[inputs, results, estimates]| {
                let (actual, estimate) = (&results[output], Some(&estimates[output]));
                Claim { inputs, output, actual, estimate, is_given_nan: false }
            });
            let (reference, profile) = (self.reference, &self.options.profile);
            let judge = tied.as_ref().unwrap_or(&self.judge);
            let (grid, others) = (&self.grids[output], &others.collect_vec());
            let diagnosis = Diagnosis { reference, profile, judge, grid, claim, others };
            return Err(diagnosis.fault(&probe.name, &findings).into());
        }
        if tied.is_some() {
            return Ok(Outcome::Judged);
        }
        // Zeros are too easily right to count, unless nothing else is ever due.
        let is_trivial = findings.is_all_zero() && self.report.probes.len() >= LEAST_TIGHT;
        // Where much is allowed, as when the reference's own steps may overflow, a result that meets
        // the narrower bounds still shows that the kernel is right.
        let meets_narrower = || {
            let strict = Judge::new(self.reference, Grant::Least, &self.options.profile);
            strict.tiles(claim, &regions).is_ok_and(|it| it.wrong.is_empty() && it.is_tight())
        };
        let is_wanting =
            self.tight[claim.output] < LEAST_TIGHT && self.report.probes.len() >= LEAST_TIGHT;
        let is_tight = findings.is_tight() || is_wanting && meets_narrower();
        self.tight[claim.output] += usize::from(is_tight && !is_trivial);
        self.report.judged += findings.judged();
        self.report.pinned += findings.pinned();
        self.report.elements += count;
        Ok(Outcome::Judged)
    }
}

impl Rejection {
    pub(super) fn no_verdict(reason: &str) -> Rejection {
        Rejection::NoVerdict(unsupported!("no verdict: {reason}").into())
    }
}
