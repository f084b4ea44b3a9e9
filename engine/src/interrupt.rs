//! Stopping a long run, or a loop that may never end.

use std::cell::RefCell;
use std::rc::Rc;

use tensorproof_ir::{ErrorKind, OpError};

type Test = Rc<dyn Fn() -> bool>;

thread_local!(static SHOULD_STOP: RefCell<Option<Test>> = const { RefCell::new(None) });

/// Does `work`, in which a run asks `should_stop` between large steps and in every loop. Once that
/// says yes, the run fails with [`ErrorKind::Io`], as an interrupted system call does, and its
/// session stays usable. Only the calling thread asks.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// # let run_the_session = || ();
/// let deadline = Instant::now() + Duration::from_secs(5);
/// tensorproof_engine::interruptible(move || Instant::now() > deadline, run_the_session);
/// ```
pub fn interruptible<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Test>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0.take());
        }
    }
    let _outer = Restore(SHOULD_STOP.replace(Some(Rc::new(should_stop))));
    work()
}

pub(crate) fn check() -> Result<(), OpError> {
    // The test may itself run a model, so it is not called while it is borrowed.
    match SHOULD_STOP.with_borrow(Option::clone).is_some_and(|should_stop| should_stop()) {
        true => Err(OpError { kind: ErrorKind::Io, reason: "the run was interrupted".into() }),
        false => Ok(()),
    }
}
