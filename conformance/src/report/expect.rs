//! Known failures, which do not fail a run.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use globset::GlobMatcher;
use tensorproof_ir::{Error, Result, file};

use super::Report;
use super::files::is_plain;
use crate::finding::Finding;
use crate::generate::glob;
use crate::vector::Vector;

/// A list of known failures: on each line a glob, then a reason.
///
/// ```text
/// # A glob matches a finding's name, or the properties that found it.
/// wrong-maxpool-dilations   fixed in the next release
/// resize/*                  # not yet ported
/// ```
///
/// Beside `known.txt`, the folder `known.cases` may hold a vector for each name on the list.
#[derive(Clone, Debug)]
pub struct Expectations {
    path: PathBuf,
    text: String,
    entries: Vec<(GlobMatcher, String)>,
}

impl Expectations {
    /// Reads the list at `path`, or starts one if there is no such file.
    pub fn read_or_empty(path: &Path) -> Result<Expectations> {
        if path.exists() {
            return Expectations::read(path);
        }
        let text = "# Known failures: a name or a glob, then a reason.\n".into();
        Ok(Expectations { path: path.into(), text, entries: Vec::new() })
    }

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
            let entries = entries.collect::<Result<_>>()?;
            Ok(Expectations { path: path.into(), text: text.into(), entries })
        })
    }

    /// The stored case of each entry that has one: beside the list, or else where an earlier run
    /// left it in `out`. A vector's id is the entry's name.
    pub fn cases(&self, out: &Path) -> Result<Vec<Vector>> {
        let names = self.entries.iter().map(|(glob, _)| glob.glob().glob());
        let stored = names.filter(|name| is_plain(name)).filter_map(|name| {
            let places = [self.case_file(name), Finding::saved_vector(out, name)];
            let path = places.into_iter().find(|path| path.is_file())?;
            Some(Vector::read(path).map(|vector| Vector { id: name.into(), ..vector }))
        });
        stored.collect()
    }

    /// Marks the findings, and the nodes left unchecked, that are on the list.
    pub fn apply(&self, report: &mut Report) {
        for finding in &mut report.findings {
            let Finding { name, properties, .. } = &*finding;
            finding.known = self.reason([name].into_iter().chain(properties));
        }
        for part in report.unchecked.iter_mut().filter(|part| part.reason.may_be_known()) {
            part.known =
                self.reason([&part.name]).or_else(|| self.reason_for_all(&part.properties));
        }
    }

    /// Adds to the file what `report` has that is not on the list, and stores the findings' cases.
    /// The list must have been [applied](Self::apply). Returns the number of new entries.
    pub fn extend(&self, report: &Report, out: &Path) -> Result<usize> {
        let mut entries = Vec::new();
        for finding in report.new_findings() {
            // A finding that was read from a report has its case only in its folder.
            let saved = || Vector::read(Finding::saved_vector(out, &finding.name)).ok();
            if let Some(vector) = finding.vector().or_else(saved) {
                file::create_folder(self.case_folder())?;
                vector.write(self.case_file(&finding.name))?;
            }
            entries.push((&finding.name, &finding.message));
        }
        let parts = report.left_unchecked().filter(|part| part.reason.may_be_known());
        entries.extend(parts.map(|part| (&part.name, &part.message)));
        let mut text = self.text.clone();
        text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
        for (name, message) in &entries {
            let first_line = message.chars().take_while(|c| !c.is_control());
            let reason: String = first_line.take(100).collect();
            writeln!(text, "{name}  {reason}").expect("strings grow");
        }
        file::write(&self.path, text)?;
        Ok(entries.len())
    }

    /// The reason of the first entry that matches any of `names`.
    fn reason<'a>(&self, names: impl IntoIterator<Item = &'a String> + Clone) -> Option<String> {
        let matches = |glob: &GlobMatcher| names.clone().into_iter().any(|it| glob.is_match(it));
        self.entries.iter().find(|(glob, _)| matches(glob)).map(|(_, reason)| reason.clone())
    }

    fn reason_for_all(&self, names: &BTreeSet<String>) -> Option<String> {
        let reasons: Option<Vec<_>> = names.iter().map(|name| self.reason([name])).collect();
        reasons?.pop()
    }

    fn case_folder(&self) -> PathBuf {
        self.path.with_extension("cases")
    }

    fn case_file(&self, name: &str) -> PathBuf {
        self.case_folder().join(name).with_extension("json")
    }
}
