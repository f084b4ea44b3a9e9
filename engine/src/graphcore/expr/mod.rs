//! Element-wise expressions, written with Rust's operators and run in one pass over memory.
//!
//! ```
//! use tensorproof_engine::graphcore::expr::{Mapper, arg};
//! use tensorproof_engine::{Options, TensorMut};
//! use tensorproof_ir::Tensor;
//!
//! let (x, y) = (arg(0), arg(1));
//! let expr = (&x * 2 + &y).floor().select(0, x.greater_than(y));
//! let mapper = Mapper::new(expr, &Options::default());
//!
//! let (x, y) = (Tensor::vector([0.75f32, 1.5, 3.25]), Tensor::scalar(1.0f32));
//! assert_eq!(mapper.map(&[x.view(), y.view()])?, Tensor::vector([0.0f32, 4.0, 7.0]));
//!
//! let mut data = [2.0f32, -2.0];
//! mapper.map_in_place(TensorMut::new(&[2], &mut data), &[y.view()])?;
//! assert_eq!(data, [5.0, 0.0]);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```
//!
//! Operands broadcast as NumPy's do and are never promoted. A constant takes the type of the
//! operand beside it. `docs/graphcore.md` has the rules and each function's meaning.

mod functions;
mod mapper;
mod nodes;

use rustc_hash::FxHashMap;
use tensorproof_ir::{DType, Function, Tensor, bf16, f16};

pub use self::mapper::Mapper;

/// An element-wise computation on numbered [arguments](arg) and constants. Any number or bool
/// converts into one. A part that is written twice is computed once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    /// Each refers only to those before it, and the last is the result.
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Term {
    Argument(usize),
    Constant(Tensor),
    Cast(usize, DType),
    Apply(Function, Vec<usize>),
}

/// The tensor at `position`, counted from 0. PopLibs calls the first one `_1`.
pub fn arg(position: usize) -> Expr {
    Expr { terms: vec![Term::Argument(position)] }
}

impl Expr {
    /// `function` of `operands`. Each function also has a method or an operator.
    pub fn apply(function: Function, operands: impl IntoIterator<Item = Expr>) -> Expr {
        let (mut terms, mut known, mut roots) = (Vec::new(), FxHashMap::default(), Vec::new());
        for operand in operands {
            // Where each of the operand's terms stands among ours.
            let mut moved: Vec<usize> = Vec::with_capacity(operand.terms.len());
            for mut term in operand.terms {
                match &mut term {
                    Term::Argument(_) | Term::Constant(_) => {}
                    Term::Cast(operand, _) => *operand = moved[*operand],
                    Term::Apply(_, operands) => operands.iter_mut().for_each(|at| *at = moved[*at]),
                }
                moved.push(*known.entry(term).or_insert_with_key(|term: &Term| {
                    terms.push(term.clone());
                    terms.len() - 1
                }));
            }
            roots.extend(moved.pop());
        }
        terms.push(Term::Apply(function, roots));
        Expr { terms }
    }

    /// Converts as ONNX's `Cast` does. Floats truncate to integers and saturate.
    pub fn cast(mut self, to: DType) -> Expr {
        self.terms.push(Term::Cast(self.terms.len() - 1, to));
        self
    }
}

macro_rules! constants {
    ($($type:ty),*) => {$(
        impl From<$type> for Expr {
            fn from(value: $type) -> Expr {
                Expr { terms: vec![Term::Constant(Tensor::scalar(value))] }
            }
        }
    )*};
}

constants!(bool, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64);

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}
