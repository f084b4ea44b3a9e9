//! Other projects' faults against a timed campaign, which picks its cases for their novelty.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorproof_conformance::backend::{Backend, Description, Failure, Limit, Outputs, Settings};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_conformance::{Case, Trial};

use crate::exposes;
use crate::faults::history::DRAWS;
use crate::runtime::{NO_QUIRK, Runtime};

/// A sound runtime that keeps the cases that it is sent.
struct Recorder(Runtime, Arc<Mutex<Vec<Case>>>);

impl Backend for Recorder {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        self.1.lock().unwrap().push(case.clone());
        self.0.run(case, settings, limit)
    }
}

#[test]
#[ignore = "is timed; prints the cases that each fault takes"]
fn nine_in_ten_historical_faults_are_caught() {
    let cases = Arc::new(Mutex::new(Vec::new()));
    let campaign =
        Campaign { budget: Budget::Time(Duration::from_secs(30)), jobs: 1, ..Campaign::default() };
    campaign.run(&|_| Ok(Box::new(Recorder(Runtime::new(NO_QUIRK), cases.clone())))).unwrap();
    let trials: Vec<Trial> = cases.lock().unwrap().drain(..).map(Trial::of).collect();
    let caught = DRAWS.map(|draw| {
        let is_caught = |&&fault: &&_| {
            let needed = trials.iter().position(|trial| exposes(trial, fault));
            println!(
                "{:>6} {}",
                needed.map_or("missed".into(), |at| (at + 1).to_string()),
                fault.0
            );
            needed.is_some()
        };
        draw.iter().filter(is_caught).count()
    });
    println!("{caught:?} of 20 each, in {} cases", trials.len());
    assert!(caught.iter().all(|&count| count >= 18));
}
