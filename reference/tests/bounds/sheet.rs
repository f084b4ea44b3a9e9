//! A way to write small graphs and question their allowed sets.

use tensorproof_ir::{Attribute, DType, Node, Op, Result, Tensor};
use tensorproof_reference::{Allowed, Interpreter, Profile, codec};

/// A graph that is evaluated as it is written.
pub(crate) struct Sheet {
    interpreter: Interpreter,
    values: usize,
}

impl Sheet {
    pub(crate) fn new() -> Sheet {
        Sheet::with(Profile::default())
    }

    pub(crate) fn with(profile: Profile) -> Sheet {
        Sheet::at(24, profile)
    }

    pub(crate) fn at(opset: u32, profile: Profile) -> Sheet {
        Sheet { interpreter: Interpreter::new(opset, &profile), values: 0 }
    }

    fn name(&mut self) -> String {
        self.values += 1;
        format!("v{}", self.values)
    }

    pub(crate) fn tensor(&mut self, tensor: Tensor) -> String {
        let name = self.name();
        self.interpreter.insert(&name, tensor);
        name
    }

    pub(crate) fn shaped(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> String {
        self.tensor(codec::tensor(dtype, shape, values.iter().copied()).unwrap())
    }

    pub(crate) fn vector(&mut self, dtype: DType, values: &[f64]) -> String {
        self.shaped(dtype, &[values.len()], values)
    }

    pub(crate) fn try_op(
        &mut self,
        op: Op,
        inputs: &[&str],
        attributes: &[(&str, Attribute)],
    ) -> Result<String> {
        let (inputs, output) = (inputs.iter().map(|&name| name.into()).collect(), self.name());
        let attributes =
            attributes.iter().map(|(name, value)| ((*name).into(), value.clone())).collect();
        let node = Node { attributes, ..Node::new(op, inputs, vec![output.clone()]) };
        self.interpreter.eval(&node).map(|()| output)
    }

    pub(crate) fn op(&mut self, op: Op, inputs: &[&str]) -> String {
        self.try_op(op, inputs, &[]).unwrap()
    }

    /// `op` of new vectors.
    pub(crate) fn apply(&mut self, op: Op, dtype: DType, operands: &[&[f64]]) -> String {
        let names: Vec<_> = operands.iter().map(|values| self.vector(dtype, values)).collect();
        self.op(op, &names.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub(crate) fn cast(&mut self, x: &str, to: DType) -> String {
        self.try_op(Op::Cast, &[x], &[("to", to.into())]).unwrap()
    }

    /// The set of the first element.
    pub(crate) fn first(&self, name: &str) -> (DType, Allowed) {
        let allowed = self.interpreter.allowed(name).unwrap();
        (allowed.ty().dtype(), allowed.elements()[0])
    }

    pub(crate) fn describe(&self, name: &str) -> String {
        let (dtype, allowed) = self.first(name);
        allowed.describe(dtype)
    }

    #[track_caller]
    pub(crate) fn expect(&self, name: &str, legal: &[f64], wrong: &[f64]) {
        let (dtype, allowed) = self.first(name);
        for (values, verdict) in [(legal, true), (wrong, false)] {
            for &x in values {
                assert_eq!(
                    allowed.contains(dtype, codec::encode(dtype, x)),
                    verdict,
                    "{x:e} in {}",
                    self.describe(name)
                );
            }
        }
    }
}
