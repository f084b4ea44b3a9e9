//! The CPU kernels of tensorproof's engine: the vector code, the thread pool and every inner loop.
//! They know operations and operands, but no graph.
//!
//! A kernel goes through three phases, as in XNNPACK:
//!
//! 1. **Prepare.** A [`Constant`] is packed the first time that a kernel needs it in some form. It
//!    keeps that form for all later shapes, and frees its own bytes if the form holds them all.
//! 2. **Bind.** [`Schedule::bind`] checks an [`Operation`] against its operands' types and shapes,
//!    and makes every choice that depends on them. It yields [`Step`]s, each of which knows the
//!    extent of every operand that it will touch.
//! 3. **Run.** [`Step::run`] checks those extents against the buffers, and only then enters the
//!    kernel. There is no other way in.
//!
//! ```
//! use tensorproof_ir::{DType, Tensor};
//! use tensorproof_kernels::{
//!     BufferId, Config, Constant, ConstantCache, Isa, Operand, Operation, Request, Schedule,
//!     Workers,
//! };
//!
//! let config = Config { threads: 1, isa: Isa::best(), task_size: 8192, winograd: false };
//! let (cache, workers) = (ConstantCache::default(), Workers::new(1));
//! let weights = Constant::new(Tensor::new([2, 1], vec![0.5f32, -1.0])?, 0);
//!
//! let mut schedule = Schedule::new(&config, &cache, &workers, 1);
//! let left = Operand::in_buffer(BufferId(0), 0, DType::F32, &[1, 2]);
//! let right = Operand::of_constant(&weights, DType::F32, &[2, 1]);
//! let request = Request { dtype: DType::F32, shape: &[1, 1], order: None };
//! schedule.bind(&Operation::MatMul { epilogue: vec![] }, &[&left, &right], request)?;
//! let step = schedule.take_steps().next().unwrap()?;
//!
//! let (x, mut y) = ([2.0f32, 3.0], [0.0f32]);
//! step.run(&workers, |_| bytemuck::cast_slice(&x), bytemuck::cast_slice_mut(&mut y))?;
//! assert_eq!(y, [-2.0]);
//!
//! let short = bytemuck::cast_slice(&x[..1]);
//! assert!(step.run(&workers, |_| short, bytemuck::cast_slice_mut(&mut y)).is_err());
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod append;
mod attention;
mod copy;
mod dense;
mod fold;
mod index;
mod lines;
mod map;
pub mod operation;
mod plain;
mod range;
mod recurrent;
mod reduce;
mod rotate;
mod rows;
mod runtime;
mod scale;
mod schedule;
mod simd;
mod storage;
mod transfer;

pub use self::dense::conv_estimate;
pub use self::operation::Operation;
pub use self::runtime::{
    Buffer, BufferPool, CACHE_LINE, ForkGuard, ForkSafeMutex, Workers, map_file,
};
pub use self::schedule::{
    BufferId, Config, Constant, ConstantCache, Operand, Request, Schedule, Step, fingerprint,
    row_major_order, width,
};
pub use self::simd::Isa;
pub use self::simd::floats::Overflow;
pub use self::storage::count_in_order;
