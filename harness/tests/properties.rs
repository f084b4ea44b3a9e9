//! Each property as a test of its own, against the engine at every ISA level that the CPU has.
//!
//! `PROPTEST_CASES` scales the number of cases; 256 is the default.

use libtest_mimic::{Arguments, Failed};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use tensorproof_conformance::{Judge, Property, Target, Trial, Verdict};
use tensorproof_engine::Isa;
use tensorproof_harness::Cases;
use tensorproof_ir::ErrorKind;

fn main() {
    let test = |property: &'static Property| {
        libtest_mimic::Trial::test(&property.name, move || check(property))
    };
    libtest_mimic::run(&Arguments::from_args(), Property::all().iter().map(test).collect()).exit();
}

fn check(property: &'static Property) -> Result<(), Failed> {
    let usual = Config::default();
    let config = Config {
        cases: (usual.cases * (property.weight as u32 + 8)).div_ceil(256),
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..usual
    };
    let judge = std::cell::RefCell::new(Judge::of_engine());
    let holds = |case| {
        let mut trial = Trial { law: property.law, ..Trial::of(case) };
        for isa in Isa::available() {
            trial.settings.insert("isa".into(), isa.to_string());
            let problem = match judge.borrow_mut().verdict(&trial) {
                Verdict::Passed(_) => continue,
                Verdict::Undecided(error) if error.kind() == ErrorKind::Undecided => {
                    return Err(TestCaseError::reject(error.to_string()));
                }
                Verdict::Undecided(error) => format!("the reference refused the case: {error}"),
                Verdict::Failed(failure) => failure.to_string(),
            };
            return Err(TestCaseError::fail(format!("with isa={isa}, {problem}")));
        }
        Ok(())
    };
    Ok(TestRunner::new(config).run(&Cases::of([property], Target::default())?, holds)?)
}
