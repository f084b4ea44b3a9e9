//! JSON vectors.

use serde_json::Value;
use tensorproof_ir::{Result, invalid, require};

use crate::vector::Vector;

pub(super) fn check(input: &[u8]) -> Result<()> {
    let Ok(vector) = Vector::from_json(input) else { return Ok(()) };
    require!(!Vector::is_foreign(input), "a folder search would pass over this vector");
    // Texts are compared, because a NaN attribute makes a vector differ from itself.
    let written = vector.to_json();
    let sorted: Value = written.parse().map_err(|error| invalid!("{error} in {written}"))?;
    for layout in [&written, &format!("\u{feff}{sorted:#}").replace('\n', "\r\n")] {
        let again = Vector::from_json(layout.as_bytes())?.to_json();
        require!(again == written, "{written} was read back as {again}");
    }
    Ok(())
}
