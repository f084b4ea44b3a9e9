//! What the command prints.

mod comparison;
mod findings;
mod report;
mod text;

use std::io::{Write, stdout};

use serde::Serialize;

pub(crate) use self::comparison::comparison;
pub(crate) use self::report::report;
pub(crate) use self::text::{error, finish, line, note_outcome, remark, table, warning};

/// Whom a result is printed for.
#[derive(Clone, Copy)]
pub(crate) enum Style {
    Text,
    Json,
}

impl Style {
    /// Prints `result` as JSON, or else has `as_text` print it.
    pub(crate) fn show(self, result: &impl Serialize, as_text: impl FnOnce()) {
        match self {
            Style::Text => as_text(),
            Style::Json => {
                let json = serde_json::to_string_pretty(result).expect("every key is text");
                note_outcome(writeln!(stdout(), "{json}"));
            }
        }
    }
}
