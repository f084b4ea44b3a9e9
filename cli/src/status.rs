//! Exit statuses.

/// How a command turned out.
#[derive(Clone, Copy)]
pub(crate) enum Status {
    Clean = 0,
    Findings = 1,
    /// Bad usage, bad input, a backend that cannot start, or a check that checked nothing.
    Trouble = 2,
}
