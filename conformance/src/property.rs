//! Named laws, each with a generator of cases.

use std::sync::LazyLock;

use tensorproof_ir::{DType, GraphBuilder, Op, Tensor, TensorType};

use crate::{Case, Source, Target};

/// What must hold for each case of a [`Property`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Law {
    /// Every output lies in the reference's allowed set.
    Allowed,
    /// The model or its inputs are invalid, and are refused as such.
    Refused,
    /// The engine's results agree with and without constant folding.
    SameAsUnfolded,
    /// The engine's results agree with and without fusion.
    SameAsUnfused,
    /// A session that has run before gives the same bits as a new one.
    SameAsFreshPlan,
    /// The engine gives the same bits on any number of threads.
    SameOnAnyThreadCount,
}

/// A named law with a generator, such as `conv/grouped`.
#[derive(Debug)]
pub struct Property {
    /// The family, a slash, and what is particular to this property.
    pub name: String,
    /// What must hold.
    pub law: Law,
    /// Its share of a campaign's cases, against the other properties' weights.
    pub weight: usize,
    op: Op,
}

impl Property {
    /// Every property, in a fixed order.
    pub fn all() -> &'static [Property] {
        static ALL: LazyLock<Vec<Property>> = LazyLock::new(|| {
            let property = |op: Op| {
                let name = format!("arithmetic/{}", op.name().to_lowercase());
                Property { name, law: Law::Allowed, weight: 1, op }
            };
            [Op::Add, Op::Mul].map(property).into()
        });
        &ALL
    }

    /// The property called `name`.
    pub fn named(name: &str) -> Option<&'static Property> {
        Property::all().iter().find(|property| property.name == name)
    }

    /// Whether `target` can be sent this property's cases.
    pub fn applies_to(&self, target: &Target) -> bool {
        self.op.schema(*target.opsets.end()).is_some()
    }

    /// The case that `seed` stands for. The property must [apply to](Self::applies_to) `target`.
    pub fn case(&self, seed: u64, target: &Target) -> Case {
        self.generate(&mut Source::from_seed(seed), target)
    }

    /// The case that `source` leads to. The property must [apply to](Self::applies_to) `target`.
    pub fn generate(&self, source: &mut Source, target: &Target) -> Case {
        let shape = [source.size(1..=4), source.size(1..=40)];
        let mut graph = GraphBuilder::new();
        let operands = ["a", "b"].map(|name| graph.input(name, DType::F32, shape));
        let result = graph.op(self.op, operands);
        graph.typed_output(&result, &TensorType::new(DType::F32, shape).expect("it is small"));
        let mut tensor = || {
            let values = (0..shape[0] * shape[1]).map(|_| source.int(-64..=64) as f32 / 8.0);
            Tensor::new(shape, values.collect()).expect("the values fill the shape")
        };
        let runs = (0..2).map(|_| vec![tensor(), tensor()]).collect();
        Case { model: graph.finish(*target.opsets.end()).expect("the graph is valid"), runs }
    }
}
