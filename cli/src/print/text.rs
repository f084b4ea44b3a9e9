//! Lines and tables. A failed write is no reason to lose the files that a command has yet to save,
//! so it is kept until the end.

use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::sync::Mutex;

use comfy_table::{CellAlignment, Table, presets};

static FIRST_ERROR: Mutex<Option<io::Error>> = Mutex::new(None);

/// Keeps the error of a write to standard output for [`finish`].
pub(crate) fn note_outcome(written: io::Result<()>) {
    if let Err(error) = written {
        FIRST_ERROR.lock().expect("nothing here panics").get_or_insert(error);
    }
}

/// Whether all that was printed has been written.
pub(crate) fn finish() -> io::Result<()> {
    note_outcome(stdout().flush());
    FIRST_ERROR.lock().expect("nothing here panics").take().map_or(Ok(()), Err)
}

pub(crate) fn line(text: impl Display) {
    note_outcome(writeln!(stdout(), "{}", harmless(text)));
}

pub(crate) fn error(text: impl Display) {
    remark(format_args!("error: {text}"));
}

pub(crate) fn warning(text: impl Display) {
    remark(format_args!("warning: {text}"));
}

/// Says something that is no part of the result.
pub(crate) fn remark(text: impl Display) {
    let _ = writeln!(stderr(), "{}", harmless(text));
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
