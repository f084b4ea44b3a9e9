//! What AFTER gives, on the user's backend if there is one.

use itertools::Itertools;
use tensorproof_ir::{Result, Tensor};

use super::noise::{self, Snr};
use super::region::Pairing;
use super::report::Output;
use super::step::{Runtime, Source};
use crate::case::cut::Values;

/// Has `runtime` run each region for its own error. Gives AFTER's outputs when it runs whole, and its
/// matched values when they are exposed.
pub(super) fn observe(pairing: &mut Pairing, runtime: &Runtime) -> Result<[Values; 2]> {
    let Pairing { after, regions, matching, .. } = pairing;
    let all = after.steps.iter().positions(|step| step.source != Source::Constants).collect_vec();
    let outputs = after.outputs.iter().map(String::as_str).collect_vec();
    let mut whole = after.run_on(runtime, (&all, &outputs), &after.values)?;
    for name in outputs {
        // An output may be an input or a constant.
        if let Some(value) = after.values.get(name) {
            whole.entry(name.into()).or_insert(value.clone());
        }
    }
    let matched = regions.iter().flat_map(|region| &region.results).map(|it| it.0).collect_vec();
    let exposed = after.run_on(runtime, (&all, &matched), &after.values)?;
    // What has not changed is judged by `diff`. A region that a runtime takes only as part of a
    // larger one keeps the engine's result.
    for region in regions.iter().filter(|it| it.change.is_lossy()) {
        let results = region.results.iter().map(|it| it.0).collect_vec();
        let own = after.run_on(runtime, (&region.steps, &results), &matching.values);
        matching.own.extend(own.unwrap_or_default());
    }
    Ok([whole, exposed])
}

/// The error in the output `name`.
pub(super) fn output(name: &str, expected: &Tensor, actual: Option<&Tensor>) -> Output {
    let remark = |actual: &Tensor| {
        let [old, new] = [expected, actual].map(noise::numbers);
        let broken = old.iter().zip(&new).filter(|(x, y)| x.is_finite() && !y.is_finite()).count();
        let is_zero = |all: &[f64]| all.iter().all(|&x| x == 0.0);
        match () {
            _ if expected.shape() != actual.shape() => {
                Some(format!("{} in BEFORE and {} in AFTER", expected.ty(), actual.ty()))
            }
            _ if broken > 0 => {
                Some(format!("{broken} of {} values are NaN or infinite", new.len()))
            }
            _ => (is_zero(&new) && !is_zero(&old)).then(|| "all zeros".into()),
        }
    };
    let snr = actual.map_or(Snr::LOST, |actual| noise::output_snr(expected, actual));
    Output { name: name.into(), snr, remark: actual.map_or(Some("not computed".into()), remark) }
}
