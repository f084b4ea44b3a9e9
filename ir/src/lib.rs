//! Tensors, graphs and ONNX files: the data that every other tensorproof crate shares.
//!
//! A [`Model`] keeps ONNX's own spelling of each node, so that what one runtime is sent is what
//! another was judged on. Nothing here computes: broadcasting, axes, padding, result types,
//! attribute defaults and rounding are left to the engine and the reference, which must each work
//! them out alone.
//!
//! ```
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor, onnx};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [4, 2]);
//! let weights = graph.constant(Tensor::new([2, 1], vec![0.5f32, -1.0])?);
//! let scores = graph.op(Op::MatMul, [&x, &weights]);
//! let shares = graph.node(Op::Softmax, [&scores]).with("axis", 0).output();
//! graph.output(&shares);
//! let model = graph.finish(21)?;
//!
//! assert_eq!(onnx::decode(onnx::encode(&model))?, model);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

// Elements are read in place from little-endian files, and sizes up to the limits fill a `usize`.
#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("tensorproof needs a 64-bit, little-endian target");

mod attribute;
mod builder;
mod datum;
mod dtype;
mod error;
pub mod file;
mod function;
mod graph;
pub mod limits;
mod node;
pub mod onnx;
mod op;
pub mod schema;
mod tensor;
mod tensor_type;
mod unknown;
mod validate;
mod value_info;

pub use attribute::{Attribute, AttributeKind};
pub use builder::{GraphBuilder, NodeBuilder};
pub use datum::Datum;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, OpError, Result};
pub use function::Function;
pub use graph::{Graph, Model};
pub use half::{bf16, f16};
pub use node::Node;
pub use op::{Domain, Op};
pub use tensor::{Tensor, TensorView};
pub use tensor_type::TensorType;
pub use unknown::{Container, UnknownOp, UnknownType, UnknownValue};
pub use value_info::{Dim, ValueInfo};
