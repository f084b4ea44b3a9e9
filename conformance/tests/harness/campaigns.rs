//! What a campaign finds, and what it makes of errors.

use std::time::Duration;

use tensorproof_conformance::campaign::Shard;
use tensorproof_conformance::report::Tally;

use super::*;

#[test]
fn a_fault_is_shrunk_and_its_command_finds_it_again() {
    let ignores_order: Fault = |model, _| {
        nodes_of(model, Op::ArgMax)
            .for_each(|node| drop(node.attributes.remove("select_last_index")));
        Ok(())
    };
    let report = check(&campaign(&["*/ArgMax"], 100), ignores_order);
    assert_eq!(names(&report), ["wrong-argmax-select-last-index"]);
    let finding = &report.findings[0];
    assert_eq!((finding.nodes.len(), finding.largest_tensor), (1, 2), "{finding}");
    assert_eq!(finding.needs_optimisation, Some(false));
    assert!(finding.hits > 1);

    let words: Vec<&str> = finding.command.split(' ').collect();
    let ["tensorproof", "check", "--only", only, "--seed", seed, "--cases", "1"] = words[..] else {
        panic!("{words:?}")
    };
    let again = Campaign { seed: seed.parse().unwrap(), ..campaign(&[only], 1) };
    assert_eq!(names(&check(&again, ignores_order)), names(&report));
}

#[test]
fn two_faults_in_one_op_are_two_findings() {
    let report = check(&campaign(&["*/CumSum"], 150), |model, _| {
        for node in nodes_of(model, Op::CumSum) {
            node.attributes.retain(|name, _| name != "exclusive" && name != "reverse");
        }
        Ok(())
    });
    assert_eq!(names(&report), ["wrong-cumsum-exclusive", "wrong-cumsum-reverse"]);
}

#[test]
fn a_bad_fusion_shrinks_to_two_nodes_and_is_blamed_on_optimisation() {
    let report = check(&campaign(&["fuse"], 25), |model, settings| {
        if let Some(relu) =
            position_after(model, Op::Conv, Op::Relu).filter(|_| settings.is_empty())
        {
            model.graph.nodes[relu].op = Op::Identity;
        }
        Ok(())
    });
    assert_eq!(names(&report), ["wrong-conv-relu"]);
    let finding = &report.findings[0];
    assert!(finding.nodes.len() == 2 && finding.largest_tensor <= 8, "{finding}");
    assert_eq!(finding.needs_optimisation, Some(true));
}

fn lacks_floor(model: &mut Model, _: &Settings) -> Result<(), Failure> {
    if nodes_of(model, Op::Floor).count() > 0 { Err(refusal("KeyError: 'Floor'")) } else { Ok(()) }
}

#[test]
fn an_error_for_a_lacking_op_is_a_gap_unless_the_terms_are_strict() {
    let mut campaign = campaign(&["*/Floor", "*/Ceil"], 30);
    let report = check(&campaign, lacks_floor);
    assert!(report.findings.is_empty() && report.total.refused == 30, "{report:#?}");
    assert!(report.gaps.values().all(|gap| gap.message.contains("KeyError")));
    campaign.terms.strict = true;
    assert_eq!(names(&check(&campaign, lacks_floor)), ["refused-floor"]);
}

#[test]
fn a_campaign_is_inconclusive_until_a_case_passes_or_a_fault_is_found() {
    let why = |only, fault: Fault| check(&campaign(only, 3), fault).why_inconclusive();
    assert_eq!(
        why(&["*/Floor"], lacks_floor).unwrap(),
        "3 cases, 3 refused; in unary/Floor, refused: KeyError: 'Floor'"
    );
    assert_eq!(why(&["*/Floor", "*/Ceil"], lacks_floor), None);
    assert_eq!(why(&["*/Floor"], |_, _| Err(Failure::new(Kind::Crashed, "no"))), None);
}

#[test]
fn an_error_is_a_finding_if_it_needs_optimisation_or_several_nodes() {
    let when_optimised: Fault = |model, settings| match settings.is_empty() {
        true => {
            lacks_floor(model, settings).map_err(|_| Failure::new(Kind::Unsupported, "no kernel"))
        }
        false => Ok(()),
    };
    assert_eq!(names(&check(&campaign(&["*/Floor"], 5), when_optimised)), ["refused-floor"]);
    let when_together: Fault = |model, _| {
        position_after(model, Op::Conv, Op::Relu).map_or(Ok(()), |_| Err(refusal("bad layout")))
    };
    assert_eq!(names(&check(&campaign(&["fuse"], 25), when_together)), ["refused-conv-relu"]);
}

#[test]
fn a_refused_model_is_tried_again_in_parts() {
    let report = check(&campaign(&["*/Floor"], 20), |model, settings| {
        if model.graph.outputs.len() > 1 {
            return Err(Failure::new(Kind::Unsupported, "one output only"));
        }
        floor_rounds(model, settings)
    });
    assert_eq!(names(&report), ["wrong-floor"]);
    assert!(report.total.wrong > report.total.unsupported, "{:?}", report.total);
}

#[test]
fn a_timed_campaign_stops_sending_what_the_backend_lacks() {
    let budget = Budget::Time(Duration::from_secs(2));
    let report = check(&Campaign { budget, ..campaign(&["*/Floor", "*/Ceil"], 0) }, lacks_floor);
    let Report { total, .. } = report;
    assert!(total.refused < 30 + total.passed() / 20, "{total:?}");
}

#[test]
fn shards_share_out_the_same_cases() {
    let whole = campaign(&["*/Floor", "*/Ceil", "*/Abs"], 7);
    let expected = check(&whole, floor_rounds).total;
    for parts in [["0/3", "1/3", "2/3"], ["1/3", "2/3", "3/3"]] {
        let mut total = Tally::default();
        for shard in parts.map(|part| part.parse().unwrap()) {
            let part = check(&Campaign { shard, ..whole.clone() }, floor_rounds).total;
            assert_eq!(part.cases, 7);
            total += part;
        }
        assert_eq!(expected, total);
    }
    assert!(["4/3", "1/0", "1", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
}
