//! Inputs that have a default.

use tensorproof_engine::{Options, Session};
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor, ValueInfo};

#[test]
fn a_default_is_folded_until_it_is_fed() {
    let matrix = |values: [f32; 4]| Tensor::new([2, 2], values.into()).unwrap();
    let (x, default) = (matrix([1.0, 0.0, 0.0, 1.0]), matrix([1.0, 2.0, 3.0, 4.0]));
    let mut graph = GraphBuilder::new();
    graph.input("x", DType::F32, [2, 2]);
    graph.named_constant("w", default.clone());
    let square = graph.op(Op::MatMul, ["w", "w"]);
    let y = graph.op(Op::MatMul, ["x", &square]);
    graph.output(&y);
    let constant = graph.finish(21).unwrap();
    let mut optional = constant.clone();
    optional.graph.optional_inputs.push(ValueInfo::typed("w", default.ty()));
    let [constant, optional] =
        [constant, optional].map(|model| Session::new(model, &Options::default()).unwrap());

    let fed = optional.run_named([("w", matrix([2.0, 0.0, 0.0, 3.0])), ("x", x.clone())]);
    assert_eq!(fed.unwrap(), [matrix([4.0, 0.0, 0.0, 9.0])]);
    assert_eq!(optional.run_named([("x", x.clone())]).unwrap(), [matrix([7.0, 10.0, 15.0, 22.0])]);
    let types = [x.ty().clone()];
    assert_eq!(optional.steps(&types).unwrap(), constant.steps(&types).unwrap());
}
