//! Refusals from steps that do not know which node they serve.

use tensorproof_ir::{ErrorKind, OpError};

pub(crate) type Result<T> = std::result::Result<T, OpError>;

/// Refuses a case that has no one right answer to `what`.
pub(crate) fn undecided(what: String) -> OpError {
    OpError { kind: ErrorKind::Undecided, reason: format!("legal runtimes may differ on {what}") }
}
