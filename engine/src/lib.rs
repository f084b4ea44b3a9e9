//! A fast CPU engine for ONNX models, float8 included.
//!
//! ```
//! use tensorproof_engine::{Options, Session};
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [1, 2]);
//! let weights = graph.constant(Tensor::new([2, 2], vec![1.0f32, -1.0, 2.0, -2.0])?);
//! let product = graph.op(Op::MatMul, [&x, &weights]);
//! let y = graph.op(Op::Relu, [&product]);
//! graph.output(&y);
//!
//! let session = Session::new(graph.finish(21)?, &Options::default())?;
//! let outputs = session.run(&[Tensor::new([1, 2], vec![3.0f32, 4.0])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [11.0, 0.0]);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod archive;
mod build;
pub mod formats;
pub mod graphcore;
mod interrupt;
mod lower;
mod options;
mod passes;
mod plan;
mod program;
mod session;

pub use interrupt::interruptible;
pub use options::{Options, Pass, Passes};
pub use session::{CacheCounts, Output, Session, StepTime, TensorMut};
pub use tensorproof_kernels::{Buffer, Isa, Overflow};
