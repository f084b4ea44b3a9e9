//! Reports on disk: saving, reading and merging them.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorproof_ir::{Error, Result, file, require};

use super::{Report, junit, page};
use crate::finding::Finding;

const JSON_FILE: &str = "report.json";
const PAGE_FILE: &str = "report.html";
const JUNIT_FILE: &str = "junit.xml";

/// The report that `path` names: itself, or the one in it if it is a folder.
fn json_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(JSON_FILE) } else { path.into() }
}

impl Report {
    /// The files and the folder that a report is saved as.
    pub const FILES: [&str; 4] = [JSON_FILE, PAGE_FILE, JUNIT_FILE, Finding::FOLDER];

    /// Reads a report from its JSON file, or from the folder that it was saved in.
    pub fn read(path: &Path) -> Result<Report> {
        let malformed = |reason: String| Error::Malformed { format: "report", reason };
        file::read(json_file(path), |bytes| {
            let (json, ..) = encoding_rs::UTF_8.decode(&bytes);
            let report: Report =
                serde_json::from_str(&json).map_err(|e| malformed(e.to_string()))?;
            match report.findings.iter().find(|finding| !is_plain(&finding.name)) {
                Some(bad) => Err(malformed(format!("{:?} is not a finding's name", bad.name))),
                None => Ok(report),
            }
        })
    }

    /// Joins the saved reports of a campaign's shards, and copies their findings' folders to `out`.
    pub fn merge(paths: &[PathBuf], out: &Path) -> Result<Report> {
        let shards: Vec<Report> = paths.iter().map(|path| Report::read(path)).try_collect()?;
        let mut files = paths.iter().flat_map(|path| fs::canonicalize(json_file(path)));
        require!(files.all_unique(), "a shard is named twice");
        let runtimes = shards.iter().map(Report::runtime).unique().collect_vec();
        let all = runtimes.join(" and ");
        require!(runtimes.len() == 1, "shards must be of one runtime, not {all}");
        let mut merged = Report { is_partial: false, ..shards[0].clone() };
        shards[1..].iter().for_each(|shard| merged.absorb(shard.clone()));
        for finding in &merged.findings {
            let is_same =
                |other: &Finding| (&other.name, &other.case) == (&finding.name, &finding.case);
            let has_it = |shard: &Report| shard.findings.iter().any(is_same);
            let path = &paths[shards.iter().position(has_it).expect("it came from a shard")];
            finding.copy(json_file(path).parent().unwrap_or(path), out)?;
        }
        Ok(merged)
    }

    /// Writes a folder for each finding under `out/findings`.
    pub fn save_findings(&self, out: &Path) -> Result<()> {
        self.findings.iter().try_for_each(|finding| finding.save(out, &self.runtime()))
    }

    /// Writes `report.json`, `report.html` and `junit.xml` in `out`.
    pub fn save(&self, out: &Path) -> Result<()> {
        file::create_folder(out)?;
        let json = serde_json::to_vec_pretty(self).expect("a report has only text for keys");
        file::write(out.join(JSON_FILE), json)?;
        file::write(out.join(PAGE_FILE), page(std::slice::from_ref(self)))?;
        file::write(out.join(JUNIT_FILE), junit::write(self))
    }
}

/// Whether `name` is safe as the name of a folder.
pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
