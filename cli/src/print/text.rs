//! Lines and tables. A closed pipe is no reason to stop, so errors in writing are ignored.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};

use comfy_table::{CellAlignment, Table, presets};

pub(crate) fn line(text: impl Display) {
    let _ = writeln!(stdout(), "{}", harmless(text));
}

pub(crate) fn error(text: impl Display) {
    let _ = writeln!(stderr(), "error: {}", harmless(text));
}

pub(crate) fn warning(text: impl Display) {
    let _ = writeln!(stderr(), "warning: {}", harmless(text));
}

/// Names come from files and from backends, and none may steer the terminal.
fn harmless(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Prints a table whose first column is names and whose others are figures.
pub(crate) fn table(heading: Vec<&str>, rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(heading).add_rows(rows);
    for (position, column) in table.column_iter_mut().enumerate() {
        let is_name = position == 0;
        column.set_padding((if is_name { 0 } else { 2 }, 0));
        column.set_cell_alignment(if is_name { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt());
}
