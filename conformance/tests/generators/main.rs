//! What the generators promise, whichever backend their cases are for.

mod dtypes;
mod ops_page;
mod other_sizes;
mod paths;

use std::collections::BTreeSet;

use tensorproof_conformance::{Case, Law, Property, Shrinker, Source, Target, compare};
use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::{Domain, ErrorKind, Op, Tensor, onnx};
use tensorproof_reference::{self as reference, AllowedTensor, Coverage, Profile};

/// The property that tests `op` by itself.
fn property_of(op: Op) -> &'static Property {
    // Some of onnxruntime's ops share a name with a standard one.
    let is_contrib = op.schemas().iter().all(|schema| schema.is_contrib);
    let is_about = |property: &&Property| {
        property.name.ends_with(&format!("/{}", op.name()))
            && property.name.starts_with("contrib/") == is_contrib
    };
    Property::all().iter().find(is_about).unwrap_or_else(|| panic!("{op} has no generator"))
}

/// Cases of valid models, in the proportions of a campaign, each with its property's name and seed.
fn sample(target: &Target, rounds: u64) -> impl Iterator<Item = (String, Case)> {
    let valid = Property::all().iter().filter(|p| p.applies_to(target) && p.law != Law::Refused);
    valid.flat_map(move |property| {
        let case =
            move |seed| (format!("{} seed {seed}", property.name), property.case(seed, target));
        (0..rounds * property.weight as u64).map(case)
    })
}

#[test]
fn names_are_unique() {
    let names: BTreeSet<_> = Property::all().iter().map(|property| &property.name).collect();
    assert_eq!(names.len(), Property::all().len());
}

#[test]
fn every_op_is_generated_at_every_opset_that_has_it() {
    for (&op, opset) in itertools::iproduct!(Op::ALL, OPSETS) {
        let target = Target { opsets: opset..=opset, ..Target::default() };
        assert_eq!(property_of(op).applies_to(&target), op.schema(opset).is_some());
        if op.schema(opset).is_some() {
            let model = property_of(op).case(opset.into(), &target).model;
            assert_eq!(model.opset, opset);
            assert!(model.graph.nodes.iter().any(|node| node.op == op), "no {op} at opset {opset}");
            model.validate().unwrap();
        }
    }
}

#[test]
fn every_property_has_cases_at_its_oldest_opset() {
    for property in Property::all() {
        let mut targets = OPSETS.map(|opset| Target { opsets: opset..=opset, ..Target::default() });
        let target = targets.find(|target| property.applies_to(target)).unwrap();
        assert_eq!(property.case(0, &target).model.opset, *target.opsets.end());
    }
}

#[test]
fn a_seed_always_gives_the_same_case() {
    for property in Property::all() {
        let encoded = |seed| {
            let Case { model, runs } = property.case(seed, &Target::default());
            (onnx::encode(&model), runs)
        };
        assert!(encoded(7) == encoded(7), "{} is not repeatable", property.name);
        assert!(
            (8..12).any(|seed| encoded(seed) != encoded(7)),
            "{} ignores its seed",
            property.name
        );
    }
}

#[test]
fn any_bytes_lead_to_a_well_formed_case() {
    let noise = Source::from_seed(1);
    for property in Property::all() {
        let random: Vec<u8> = (0..200).map(|_| noise.bits() as u8).collect();
        for bytes in [&[][..], &[0; 64], &[255; 64], &random] {
            let case = property.generate(&mut Source::from_bytes(bytes), &Target::default());
            case.model.validate().unwrap_or_else(|error| panic!("{}: {error}", property.name));
        }
    }
}

#[test]
fn cases_are_valid_often_exact_and_seldom_vacuous() {
    let (mut cases, mut exact, mut vacuous, mut reshaped) = (0, 0, 0, 0);
    for (name, case) in sample(&Target::default(), 2) {
        let differs =
            |run: &Vec<Tensor>| run.iter().zip(&case.runs[0]).any(|(a, b)| a.ty() != b.ty());
        cases += 1;
        reshaped += usize::from(case.runs.iter().any(differs));
        match case.allowed(&Profile::default()) {
            Ok(allowed) => {
                let all: Coverage = allowed.iter().flatten().map(AllowedTensor::coverage).sum();
                exact += usize::from(all.bounded + all.vacuous == 0);
                vacuous += usize::from(all.vacuous > all.exact + all.bounded);
            }
            Err(error) if error.kind() == ErrorKind::Undecided => vacuous += 1,
            Err(error) => panic!("{name}: {error}"),
        }
    }
    assert!(100 * vacuous < 2 * cases, "{vacuous} of {cases} cases are vacuous");
    assert!(100 * exact > 45 * cases, "only {exact} of {cases} cases are exact");
    assert!(100 * reshaped > 8 * cases, "only {reshaped} of {cases} cases change shape");
}

#[test]
fn the_reference_refuses_every_invalid_case() {
    let invalid = Property::all().iter().filter(|property| property.law == Law::Refused);
    for (property, seed) in itertools::iproduct!(invalid, 0..100) {
        let Case { model, runs } = property.case(seed, &Target::default());
        let refusal = reference::run(&model, &runs[0]).err().map(|error| error.kind());
        assert_eq!(refusal, Some(ErrorKind::Invalid), "{} seed {seed}", property.name);
    }
}

#[test]
fn other_runtimes_get_standard_models_with_declared_outputs() {
    for (name, Case { model, runs }) in sample(&Target::standard(23), 1) {
        assert!(model.opset <= 23, "{name}");
        for node in model.graph.all_nodes() {
            let schema = node.op.schema(model.opset).unwrap();
            assert!(
                schema.domain == Domain::Onnx && !schema.deprecated && !schema.is_contrib,
                "{name}: {node}"
            );
        }
        let outputs = reference::run(&model, runs.last().unwrap())
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        for (declared, output) in model.graph.outputs.iter().zip(outputs) {
            assert!(declared.dtype.is_some() && declared.shape.is_some(), "{name}");
            declared.check(output.ty()).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}

#[test]
fn samples_are_bundled_only_if_the_target_allows() {
    let most_samples = |bundles| {
        let target = Target { bundles, ..Target::standard(*OPSETS.end()) };
        let samples = |seed| {
            let nodes = property_of(Op::Tanh).case(seed, &target).model.graph.nodes;
            nodes.iter().filter(|node| node.op == Op::Tanh).count()
        };
        (0..50).map(samples).max()
    };
    assert!(most_samples(true) > Some(3));
    assert_eq!(most_samples(false), Some(1));
}

#[test]
fn a_case_of_any_valid_property_can_be_shrunk() {
    let target = Target::standard(*OPSETS.end());
    for property in Property::all().iter().filter(|it| it.applies_to(&target)) {
        let shrinker = Shrinker::new(property.case(0, &target)).expect(&property.name);
        let nodes = shrinker.finish(|_| true).model.graph.nodes.len();
        // A sequence needs a node to make it, and another to read it.
        assert!(nodes <= 2, "{} keeps {nodes} nodes", property.name);
    }
}

/// A rewriter is judged by this result, so it would be blamed for the reference's own.
#[test]
fn the_reference_allows_its_own_result() {
    for (name, case) in sample(&Target { opsets: 24..=*OPSETS.end(), ..Target::standard(29) }, 2) {
        let Ok(allowed) = case.allowed(&Profile::default()) else { continue };
        let own: Vec<_> =
            case.runs.iter().map(|run| reference::run(&case.model, run).unwrap()).collect();
        compare(&case.model.graph, &allowed, &own).unwrap_or_else(|it| panic!("{name}: {it}"));
    }
}
