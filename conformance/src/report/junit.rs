//! A report as JUnit XML, with a test for each property and for each part that was not checked.

use std::time::Duration;

use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, Tally};
use crate::finding::Finding;

pub(super) fn write(report: &Report) -> String {
    let mut suite = TestSuite::new(report.runtime());
    for (property, tally) in &report.properties {
        let mut test = TestCase::new(property, status(report, property, tally));
        test.set_classname(&report.backend).set_assertions(tally.cases as usize);
        suite.add_test_case(test);
    }
    for part in &report.unchecked {
        let mut status = match part.known {
            Some(_) => TestCaseStatus::skipped(),
            None => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        status.set_type(part.reason.to_string()).set_message(part.to_string());
        let mut test = TestCase::new(format!("not checked: {}", part.name), status);
        test.set_classname(&report.backend);
        suite.add_test_case(test);
    }
    let mut junit = quick_junit::Report::new("tensorproof");
    junit.set_time(Duration::try_from_secs_f64(report.seconds).unwrap_or_default());
    junit.add_test_suite(suite).to_string().expect("writing to a string cannot fail")
}

fn status(report: &Report, property: &str, tally: &Tally) -> TestCaseStatus {
    let findings = report.findings.iter().filter(|finding| finding.properties.contains(property));
    let (known, new): (Vec<_>, Vec<_>) = findings.partition(|finding| !report.fails_on(finding));
    let (mut status, message) = if !new.is_empty() {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_type(new[0].kind.to_string()).set_description(new.iter().join("\n\n"));
        (status, new.iter().map(|finding| &finding.name).join(", "))
    } else if !known.is_empty() {
        let reason =
            |it: &&Finding| it.known.clone().unwrap_or(format!("{} ({})", it.name, it.rank));
        let reasons = known.iter().map(reason).join("; ");
        (TestCaseStatus::skipped(), format!("known to fail: {reasons}"))
    } else if tally.passed() == 0 {
        let gap = report.gaps.get(property).map(|gap| gap.message.clone());
        (TestCaseStatus::skipped(), gap.unwrap_or("no case passed a real check".into()))
    } else {
        return TestCaseStatus::success();
    };
    status.set_message(message);
    status
}
