//! Panics as values, so that one bad case does not end a campaign.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// While this thread is in [`catch`], the report of its last panic.
    static REPORT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`. If it panics, nothing is printed, and the error says where and why.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| match REPORT.take() {
            Some(_) => REPORT.set(Some(info.to_string())),
            None => usual(info),
        }));
    });
    let outer = REPORT.replace(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let report = REPORT.replace(outer).filter(|report| !report.is_empty());
    // A panic that was carried over from another thread has not passed through the hook here.
    result.map_err(|payload| {
        let message = || payload.downcast_ref::<String>().map(|text| format!("panicked: {text}"));
        report.or_else(message).unwrap_or("panicked".into())
    })
}
