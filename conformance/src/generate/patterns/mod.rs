//! The subgraphs that runtimes fuse, fold or remove, and their near misses.
//!
//! The list follows the rewrite passes of onnxruntime, OpenVINO and tract. A pattern seldom asks
//! for the exact form that a pass accepts: it lets the op generators choose, which yields both.

mod algebra;
mod composed;
mod decomposed;
mod fusion;
mod layout;
mod random;

use tensorproof_ir::{DType, Op};

pub(super) use self::composed::foldable;
pub(super) use self::random::grow;
use super::Entry;
use super::draft::Fill::{self, *};
use super::draft::{ALL_FED, Draft, EXPORTED, Value};

pub(super) fn all() -> impl Iterator<Item = &'static Entry> {
    let families = [fusion::ALL, layout::ALL, algebra::ALL, decomposed::ALL, composed::ALL];
    families.into_iter().chain([random::ALL]).flatten()
}

const NUMBERS: [DType; 5] = [DType::F32, DType::F16, DType::F64, DType::I32, DType::I64];

/// Data that stays finite, and often exact, through a few ops.
const TAME: &[(usize, Fill)] = &[(3, Dyadic), (2, Smooth)];

/// What runtimes fold into the op before.
#[rustfmt::skip]
pub(super) const ACTIVATIONS: &[Op] = &[
    Op::Relu, Op::Relu, Op::Relu, Op::Clip, Op::Clip, Op::Clip, Op::LeakyRelu, Op::LeakyRelu,
    Op::Sigmoid, Op::Tanh, Op::HardSigmoid, Op::HardSwish, Op::Elu, Op::PRelu, Op::Gelu, Op::Selu,
    Op::Softplus, Op::Abs, Op::Neg,
];

/// The input of a pattern, in a graph whose weights and parameters are mostly constants.
fn input<'g>(g: &'g Draft, dtype: DType, fills: &[(usize, Fill)]) -> Value<'g> {
    // A rewrite must not take a fed bound, scale or weight for a constant.
    let constancies = [(16, EXPORTED), (2, [0, 75, 96, 30]), (1, [0, 35, 50, 100]), (1, ALL_FED)];
    g.constancy.set(g.weighted(&constancies));
    g.economize();
    g.perhaps_mutate();
    g.blank(dtype).prefer(fills)
}

pub(super) fn float_input(g: &Draft) -> Value<'_> {
    input(g, g.float(), TAME)
}

fn number_input(g: &Draft) -> Value<'_> {
    input(g, g.dtype(&NUMBERS), TAME)
}

/// Adds, subtracts, multiplies or divides by weights of `shape`.
fn affine<'g>(x: Value<'g>, shape: &[usize]) -> Value<'g> {
    let op = x.draft.pick(&[Op::Add, Op::Add, Op::Add, Op::Mul, Op::Mul, Op::Sub, Op::Div]);
    with_weights(x, op, shape)
}

fn with_weights<'g>(x: Value<'g>, op: Op, shape: &[usize]) -> Value<'g> {
    let g = x.draft;
    match op {
        Op::Div if x.dtype().is_integer() => x / x.filled(shape, Divisors),
        Op::Div if g.chance(15) => x.filled(shape, PowersOfTwo) / x,
        Op::Div => x / x.filled(shape, g.pick(&[PowersOfTwo, Within(0.3, 3.0)])),
        op => x.either_way(op, x.weights(shape)),
    }
}
