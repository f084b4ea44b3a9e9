//! Known failures, and reports on disk.

use std::fs;

use tensorproof_conformance::report::Expectations;
use tensorproof_conformance::vector::Vector;

use super::*;

#[test]
fn known_failures_are_marked_however_the_list_was_saved() {
    let list = "# known\nwrong-floor*  # rounds, é\n\n*/Ceil: was once broken\n";
    let utf16 = format!("\u{feff}{list}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved =
        [list.into(), format!("\u{feff}{}", list.replace('\n', "\r\n")).into_bytes(), utf16];
    let report = check(&campaign(&["*/Floor", "*/Ceil"], 20), floor_rounds);
    let path = tempfile::NamedTempFile::new().unwrap();
    for bytes in saved {
        fs::write(&path, bytes).unwrap();
        let mut report = report.clone();
        Expectations::read(path.path()).unwrap().apply(&mut report);
        assert_eq!(report.findings[0].known.as_deref(), Some("rounds, é"));
        assert_eq!(report.new_findings().count(), 0);
    }
    fs::write(&path, "fine\n[unclosed").unwrap();
    assert!(Expectations::read(path.path()).unwrap_err().to_string().contains("line 2"));
}

#[test]
fn a_finding_replaces_an_earlier_one_but_not_other_files() {
    let (report, out) =
        (check(&campaign(&["*/Floor"], 20), floor_rounds), tempfile::tempdir().unwrap());
    let folder = report.findings[0].folder(out.path());
    let [script, notes] = ["reproduce.py", "notes.txt"].map(|name| folder.join(name));
    fs::create_dir_all(&folder).unwrap();
    [&script, &notes].iter().for_each(|path| fs::write(path, "earlier").unwrap());
    report.save_findings(out.path()).unwrap();
    assert_eq!((script.exists(), notes.exists()), (false, true));
}

#[test]
fn saved_shards_merge_into_one_report_with_its_folders() {
    let root = tempfile::tempdir().unwrap();
    let shards = ["1/2", "2/2"].map(|shard| {
        let campaign =
            Campaign { shard: shard.parse().unwrap(), ..campaign(&["*/Floor", "*/Ceil"], 20) };
        let (report, out) = (check(&campaign, floor_rounds), root.path().join(&shard[..1]));
        report.save_findings(&out).unwrap();
        report.save(&out).unwrap();
        out
    });
    let out = root.path().join("all");
    let merged = Report::merge(&shards, &out).unwrap();
    assert_eq!((names(&merged), merged.total.cases), (vec!["wrong-floor"], 40));
    let folder = merged.findings[0].folder(&out);
    let model = tensorproof_ir::onnx::read(folder.join("model.onnx")).unwrap();
    let vector = Vector::read(folder.join("vector.json")).unwrap();
    assert_eq!(vector.test.case().unwrap().model, model);

    merged.save(&out).unwrap();
    let junit = fs::read_to_string(out.join("junit.xml")).unwrap();
    assert!(junit.contains(r#"tests="2""#) && junit.contains(r#"failures="1""#), "{junit}");
}

#[test]
fn two_faults_on_one_case_both_keep_their_folders_in_a_merge() {
    let root = tempfile::tempdir().unwrap();
    let faults: [Fault; 2] = [
        |_, _| Err(Failure::new(Kind::Crashed, "no")),
        |_, _| Err(Failure::new(Kind::Wrong, "no")),
    ];
    let shards = [0, 1].map(|at| {
        let out = root.path().join(at.to_string());
        let report = check(&campaign(&["*/Not"], 1), faults[at]);
        report.save_findings(&out).unwrap();
        report.save(&out).unwrap();
        out
    });
    let out = root.path().join("all");
    let merged = Report::merge(&shards, &out).unwrap();
    let [crashed, wrong] = &merged.findings[..] else { panic!("{:#?}", merged.findings) };
    assert_eq!(crashed.case, wrong.case);
    assert!([crashed, wrong].iter().all(|it| it.folder(&out).join("model.onnx").is_file()));
}

#[test]
fn a_report_cannot_name_a_finding_outside_its_folder() {
    let mut report = check(&campaign(&["*/Floor"], 20), floor_rounds);
    report.findings[0].name = "../../elsewhere".into();
    let out = tempfile::tempdir().unwrap();
    report.save(out.path()).unwrap();
    assert!(Report::read(out.path()).unwrap_err().to_string().contains("not a finding's name"));
}
