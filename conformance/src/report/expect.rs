//! Known failures, which do not fail a run.

use std::path::Path;

use globset::GlobMatcher;
use tensorproof_ir::{Error, Result, file};

use super::Report;
use crate::finding::Finding;
use crate::generate::glob;

/// A list of known failures: on each line a glob, then a reason.
///
/// ```text
/// # A glob matches a finding's name, or the properties that found it.
/// wrong-maxpool-dilations*   fixed in the next release
/// resize/*                   # not yet ported
/// ```
#[derive(Clone, Debug, Default)]
pub struct Expectations(Vec<(GlobMatcher, String)>);

impl Expectations {
    /// Reads the list from a text file.
    pub fn read(path: &Path) -> Result<Expectations> {
        let malformed = |reason| Error::Malformed { format: "list of known failures", reason };
        file::read(path, |bytes| {
            // UTF-16 without a byte-order mark would pass for UTF-8 full of NULs.
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            if text.contains('\0') {
                return Err(malformed("it is not UTF-8 text".into()));
            }
            let lines = text.lines().flat_map(|line| line.split('\r'));
            let entries = (1..).zip(lines.map(str::trim)).filter_map(|(number, line)| {
                let ends_glob = |c: char| c.is_whitespace() || c == '#' || c == ':';
                let (pattern, reason) = line.split_once(ends_glob).unwrap_or((line, ""));
                let reason = reason.trim_start_matches(ends_glob).to_string();
                let matcher = glob(pattern).map_err(|e| malformed(format!("line {number}: {e}")));
                (!pattern.is_empty()).then(|| Ok((matcher?, reason)))
            });
            entries.collect::<Result<_>>().map(Expectations)
        })
    }

    /// Marks the findings that are on the list, and notes the entries that none matches.
    pub fn apply(&self, report: &mut Report) {
        let covers = |glob: &GlobMatcher, finding: &Finding| {
            glob.is_match(&finding.name)
                || finding.properties.iter().any(|name| glob.is_match(name))
        };
        for finding in &mut report.findings {
            let entry = self.0.iter().find(|(glob, _)| covers(glob, finding));
            finding.known = entry.map(|(_, reason)| reason.clone());
        }
        let unused =
            self.0.iter().filter(|(glob, _)| !report.findings.iter().any(|f| covers(glob, f)));
        report.now_passing = unused.map(|(glob, _)| glob.glob().to_string()).collect();
    }
}
