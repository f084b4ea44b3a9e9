//! A naive ONNX interpreter that yields, for each output element, the set of allowed results.
//!
//! Each op is written once, as its specification reads, over a scalar that stands for every value
//! that a legal runtime may hold at that point. A [`Profile`] says what is legal. `docs/oracle.md`
//! derives the bounds.
//!
//! ```
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};
//! use tensorproof_reference::{Profile, allowed};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [3]);
//! let total = graph.op(Op::Sum, [&x, &x, &x]);
//! graph.output(&total);
//! let model = graph.finish(21)?;
//!
//! let inputs = [Tensor::vector([1.5f32, 2.0, 0.1])];
//! let outputs = allowed(&model, &inputs, &Profile::default())?;
//! assert!(outputs[0].check(&Tensor::vector([4.5f32, 6.0, 0.3])).is_ok());
//! assert!(outputs[0].check(&Tensor::vector([4.5f32, 6.0, 0.300001])).is_err());
//! assert_eq!(outputs[0].coverage().exact, 2);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

mod allowed;
mod budget;
mod call;
pub mod codec;
mod interpreter;
mod number;
mod ops;
mod profile;
mod refusal;
mod shape;
mod typing;
mod value;

pub use allowed::{Allowed, AllowedTensor, Coverage, Mismatch, Offender};
pub use interpreter::{Interpreter, allowed, allowed_data, run, run_data};
pub use number::Leeway;
pub use profile::Profile;
use refusal::Result;
