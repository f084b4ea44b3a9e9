//! How long to wait for a backend.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::{Failure, Symptom};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every [`Limit`] in this process expire, so that campaigns end and keep what they found.
/// This is for a Ctrl-C handler to call.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Whether [`interrupt`] has been called.
pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// How long to wait for a backend.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The time after which a case has [timed out](super::Kind::TimedOut).
    pub timeout: Duration,
    /// The moment at which a case is [skipped](super::Kind::Skipped), however short its wait.
    pub deadline: Option<Instant>,
}

impl Default for Limit {
    fn default() -> Limit {
        Limit { timeout: Duration::from_secs(60), deadline: None }
    }
}

impl Limit {
    /// Whether the deadline has passed, or the process was [interrupted](interrupt).
    pub fn has_expired(&self) -> bool {
        is_interrupted() || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// The time until the deadline.
    pub(crate) fn left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// The next message, or `None` if its sender is gone.
    pub(super) fn receive<T>(&self, messages: &Receiver<T>) -> Result<Option<T>, Failure> {
        const POLL: Duration = Duration::from_millis(20);
        // Counting polls, where a clock would not, forgives time spent suspended.
        for _ in 0..=self.timeout.div_duration_f64(POLL) as u64 {
            match messages.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if self.has_expired() => {
                    return Err(Failure::observed(Symptom::Expired, "time ran out"));
                }
                Err(RecvTimeoutError::Timeout) => {}
                message => return Ok(message.ok()),
            }
        }
        Err(Failure::observed(Symptom::Silence, format!("no answer in {:.1?}", self.timeout)))
    }
}
