//! Exit statuses.

/// How a command turned out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Clean = 0,
    Findings = 1,
    /// Bad usage, bad input, a backend that cannot start, a check that checked nothing, or a
    /// result that could not be printed.
    Trouble = 2,
    /// No finding, but part of the job was not done.
    Incomplete = 3,
}
