//! Counts of verdicts.

use std::fmt;
use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};
use tensorproof_reference::Coverage;

use crate::backend::{Failure, Kind};
use crate::judge::{Evidence, is_vacuous};

/// A verdict, with no more detail than is counted.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Passed(Evidence),
    /// With the error as a multiple of its bound, if that is how it failed.
    Failed(Kind, Option<f64>),
}

impl Outcome {
    pub(crate) const SKIPPED: Outcome = Outcome::Failed(Kind::Skipped, None);

    /// A pass that is not exact, with no figures to go with it.
    pub(crate) const BOUNDED: Outcome = Outcome::Passed(Evidence {
        coverage: Coverage { exact: 0, bounded: 1, vacuous: 0 },
        error: None,
    });

    pub(crate) fn of(failure: &Failure) -> Outcome {
        Outcome::Failed(failure.kind, failure.excess())
    }

    /// Whether the backend gave results.
    pub(crate) fn has_run(self) -> bool {
        matches!(self, Outcome::Passed(_) | Outcome::Failed(Kind::Wrong, _))
    }

    /// Whether it gave an error instead.
    pub(crate) fn is_declined(self) -> bool {
        matches!(self, Outcome::Failed(Kind::Refused | Kind::Unsupported, _))
    }

    /// The error as a multiple of its bound. A pass is always below 1, and a failure never.
    pub(super) fn error(self) -> Option<f64> {
        match self {
            Outcome::Passed(evidence) => evidence.error.map(|error| error.min(0.99)),
            Outcome::Failed(_, excess) => {
                excess.filter(|excess| excess.is_finite() && *excess >= 1.0)
            }
        }
    }
}

/// How many cases had each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// All of the below.
    pub cases: u64,
    /// Passes in which each element had one allowed value.
    pub exact: u64,
    /// Passes within derived bounds.
    pub bounded: u64,
    /// Cases that prove little, as most of their elements could have been nearly anything.
    pub vacuous: u64,
    /// Answers that are not allowed.
    pub wrong: u64,
    /// Crashes, panics and breaches of the protocol.
    pub crashed: u64,
    /// Cases that were given up as too slow.
    pub timed_out: u64,
    /// Errors from the backend.
    pub refused: u64,
    /// Cases that need what the backend says it lacks.
    pub unsupported: u64,
    /// Cases with no verdict, because the reference could not decide or time ran out.
    pub skipped: u64,
}

impl Tally {
    /// The heading of each of the [`columns`](Self::columns).
    pub const HEADINGS: [&str; 10] = [
        "cases",
        "exact",
        "bounded",
        "vacuous",
        "wrong",
        "crashed",
        "timed out",
        "refused",
        "unsupported",
        "skipped",
    ];

    pub(super) fn of(outcome: Outcome) -> Tally {
        let mut tally = Tally { cases: 1, ..Tally::default() };
        *match outcome {
            Outcome::Passed(Evidence { coverage, .. }) => match coverage {
                _ if is_vacuous(coverage) => &mut tally.vacuous,
                _ if coverage.vacuous + coverage.bounded > 0 => &mut tally.bounded,
                _ => &mut tally.exact,
            },
            Outcome::Failed(Kind::Wrong, _) => &mut tally.wrong,
            Outcome::Failed(Kind::Crashed, _) => &mut tally.crashed,
            Outcome::Failed(Kind::TimedOut, _) => &mut tally.timed_out,
            Outcome::Failed(Kind::Refused, _) => &mut tally.refused,
            Outcome::Failed(Kind::Unsupported, _) => &mut tally.unsupported,
            Outcome::Failed(Kind::Skipped, _) => &mut tally.skipped,
        } = 1;
        tally
    }

    /// The cases that passed a real check.
    pub fn passed(&self) -> u64 {
        self.exact + self.bounded
    }

    /// The counts, in the order of the fields.
    pub fn columns(mut self) -> [u64; 10] {
        self.fields().map(|count| *count)
    }

    fn fields(&mut self) -> [&mut u64; 10] {
        let Tally {
            cases,
            exact,
            bounded,
            vacuous,
            wrong,
            crashed,
            timed_out,
            refused,
            unsupported,
            skipped,
        } = self;
        [cases, exact, bounded, vacuous, wrong, crashed, timed_out, refused, unsupported, skipped]
    }
}

/// Prints the number of cases and the other counts that are not zero, as `9 cases, 9 refused`.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} case{}", self.cases, if self.cases == 1 { "" } else { "s" })?;
        let verdicts = self.columns().into_iter().zip(Tally::HEADINGS).skip(1);
        verdicts.filter(|it| it.0 > 0).try_for_each(|(count, name)| write!(f, ", {count} {name}"))
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        for (sum, count) in self.fields().into_iter().zip(other.columns()) {
            *sum = sum.saturating_add(count);
        }
    }
}

/// A histogram of errors as multiples of their bounds, with a bin for each of [`Errors::OCTAVES`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Errors(pub [u64; 20]);

impl Errors {
    /// The power of two at which each bin starts. The bins at the ends take all that lies beyond.
    pub const OCTAVES: Range<i32> = -12..8;

    pub(super) fn add(&mut self, error: f64) {
        let bin = (error.log2().floor() - f64::from(Self::OCTAVES.start)) as usize;
        self.0[bin.min(self.0.len() - 1)] += 1;
    }
}

impl AddAssign for Errors {
    fn add_assign(&mut self, other: Errors) {
        for (sum, count) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(count);
        }
    }
}
