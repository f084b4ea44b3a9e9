//! Long work: showing that it goes on, and stopping it.
//!
//! Progress is drawn on standard error, if that is a terminal, until its handle is dropped.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use tensorproof_conformance::backend;
use tensorproof_conformance::campaign::{Budget, Campaign};

use crate::print;
use crate::status::Status;

pub(crate) fn bar(campaign: &Campaign) -> ProgressBar {
    const WIDTH: usize = 30;
    let (progress, budget) = (campaign.progress.clone(), campaign.budget);
    let draw = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let [cases, total, findings] =
            [&progress.cases, &progress.total, &progress.findings].map(|count| count.load(Relaxed));
        let share = match budget {
            Budget::Cases(_) => cases as f64 / total.max(1) as f64,
            Budget::Time(time) => state.elapsed().div_duration_f64(time),
        };
        let bar = "█".repeat((share.min(1.0) * WIDTH as f64) as usize);
        let _ = write!(out, "{bar:░<WIDTH$} {cases} cases, {findings} findings");
    };
    let style = ProgressStyle::with_template("{elapsed:>3} {campaign}").expect("it is well formed");
    ticking(ProgressBar::no_length().with_style(style.with_key("campaign", draw)))
}

/// For the nodes of a model.
pub(crate) fn nodes() -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>3} {bar:30} {pos} of {len} nodes");
    ticking(ProgressBar::new(0).with_style(style.expect("it is well formed")))
}

/// For work whose length is not known.
pub(crate) fn spinner(activity: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>3} {spinner} {msg}");
    ticking(
        ProgressBar::no_length()
            .with_style(style.expect("it is well formed"))
            .with_message(activity),
    )
}

fn ticking(bar: ProgressBar) -> ProgressBar {
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_finish(ProgressFinish::AndClear)
}

/// Makes a signal end the work in good order, so that what was found is kept. If that takes too
/// long, as when the reference is deep in one large node, the process ends without it.
pub(crate) fn handle_interrupts() {
    const GRACE: Duration = Duration::from_millis(1500);
    // A program that embeds this one may have a handler of its own, which then stays.
    let _ = ctrlc::set_handler(|| {
        backend::interrupt();
        std::thread::sleep(GRACE);
        print::error("interrupted before the results could be saved");
        std::process::exit(Status::Incomplete as i32);
    });
}
