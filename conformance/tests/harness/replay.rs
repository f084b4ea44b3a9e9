use serde_json::{Value, json};
use tensorproof_conformance::replay::{Outcome, Replay};
use tensorproof_conformance::vector::{Test, Vector};
use tensorproof_conformance::{Case, Judge};
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};

use crate::{nodes_of, planted};

#[test]
fn sets_from_another_release_still_make_room_for_the_backend() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [1]);
    let y = graph.op(Op::Neg, [&x]);
    graph.output(&y);
    let case = Case { model: graph.finish(21).unwrap(), runs: vec![vec![Tensor::vector([0f32])]] };
    let vector = Vector::new("unary/Neg", 0, Test::results(case, Default::default()).unwrap());
    let mut old: Value = vector.to_json().parse().unwrap();
    // A profile without the newer fields, and a set that is wider than the reference's own.
    let results = &mut old["test"]["results"];
    results["profile"] = json!({ "signed_zeros": true, "absolute_ulps": 16.0 });
    results["runs"][0]["outputs"][0] =
        json!({ "dtype": "f32", "shape": [1], "allowed": ["80000001..80000000"] });
    let old = Vector::from_json(old.to_string().as_bytes()).unwrap();

    let judge = Judge::new(planted(|model, _| {
        nodes_of(model, Op::Neg).for_each(|node| node.op = Op::Abs);
        Ok(())
    }));
    let mut replay = Replay { judge, settings: Default::default() };
    assert!(matches!(replay.vector(&old), Outcome::Failed(_)));
    replay.judge.profile.signed_zeros = false;
    assert_eq!(replay.vector(&old), Outcome::Passed);
}
