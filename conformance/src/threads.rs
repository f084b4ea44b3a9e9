//! Work on several threads at once, and work that must not take its thread down with it.

use std::cell::RefCell;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

use itertools::Itertools;

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Gives each item a thread of its own.
pub(crate) fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> impl Iterator<Item = R> {
    thread::scope(|scope| {
        let threads = items.into_iter().map(|item| scope.spawn(|| work(item))).collect_vec();
        let join = |thread: thread::ScopedJoinHandle<R>| {
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        };
        threads.into_iter().map(join).collect_vec().into_iter()
    })
}

thread_local! {
    /// While this thread is in [`catch_panic`], the report of its last panic.
    static REPORT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`. If it panics, nothing is printed, and the error says where and why.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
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
