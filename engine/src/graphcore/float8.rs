//! float8: casts to and from every numeric type, and matrix products.
//!
//! ```
//! use tensorproof_engine::graphcore::float8::{Encoding, Float8};
//! use tensorproof_ir::DType;
//!
//! let float8 = Float8::default();
//! let encoding = Encoding { log2_scale: 1, ..Encoding::new(DType::F143) };
//! let mut codes = [0u8; 3];
//! float8.encode(&[0.75f32, -0.3, 1e9], &mut codes, encoding)?;
//! assert_eq!(codes, [0x44, 0xba, 0x7f]);
//!
//! let mut values = [0.0f32; 3];
//! float8.decode(&codes, &mut values, encoding)?;
//! assert_eq!(values, [0.75, -0.3125, 120.0]);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```
//!
//! [`conv`](crate::graphcore::conv) has the scaled convolution, and `docs/float8.md` the formats.

use std::sync::Arc;

use bytemuck::Pod;
use tensorproof_ir::{DType, Element, Op, Result, Tensor, TensorType, TensorView, require};

use crate::graphcore::graphs::model_of;
use crate::session::{Routine, Routines};
use crate::{Options, Overflow, Passes};

/// How numbers are stored as bytes: `code = round(x * 2^log2_scale)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    /// One of the four float8 formats.
    pub format: DType,
    /// From -32 to 32. It is PopART's `log2Scale`, and the negation of Poplar's metadata scale.
    pub log2_scale: i32,
    /// What becomes of a number that is too large.
    pub overflow: Overflow,
}

impl Encoding {
    /// No scale, and saturation.
    pub fn new(format: DType) -> Encoding {
        Encoding { format, log2_scale: 0, overflow: Overflow::Saturate }
    }
}

/// Casts and multiplies float8, and keeps its plans. Any number of threads may share one.
pub struct Float8 {
    routines: Routines<Job>,
}

/// A node, less its operands.
#[derive(Clone, Copy, PartialEq)]
struct Job {
    op: Op,
    to: DType,
    log2_scale: i32,
    overflow: Option<Overflow>,
    /// The type and length of a vector that stands for the operand.
    vector: Option<(DType, usize)>,
}

impl Default for Float8 {
    fn default() -> Self {
        Float8::new(&Options::default())
    }
}

impl Float8 {
    /// Runs on the threads and instructions of `options`, with the default passes.
    pub fn new(options: &Options) -> Float8 {
        Float8 {
            routines: Routines::new(&Options { passes: Passes::default(), ..options.clone() }),
        }
    }

    /// Scales each of `values` and rounds it once, to nearest even.
    pub fn encode<T: Element>(&self, values: &[T], codes: &mut [u8], how: Encoding) -> Result<()> {
        check(how, values.len(), codes.len())?;
        let job = Job::cast(how.format, how.log2_scale, how.overflow);
        self.convert(job, TensorView::new(&[values.len()], values), codes)
    }

    /// Undoes [`encode`](Self::encode), dividing by the same scale. A float rounds once, and an
    /// integer truncates and saturates, with NaN as zero.
    pub fn decode<T: Element + Pod>(
        &self,
        codes: &[u8],
        values: &mut [T],
        how: Encoding,
    ) -> Result<()> {
        check(how, values.len(), codes.len())?;
        let job = Job::cast(T::DTYPE, how.log2_scale.saturating_neg(), Overflow::default());
        let codes = TensorView { dtype: how.format, shape: &[codes.len()], bytes: codes };
        self.convert(job, codes, bytemuck::cast_slice_mut(values))
    }

    /// `x * 2^log2_scale`, rounded once to the type `to`. One of the two types must be float8.
    pub fn cast(
        &self,
        x: TensorView,
        to: DType,
        log2_scale: i32,
        overflow: Overflow,
    ) -> Result<Tensor> {
        self.routine(Job::cast(to, log2_scale, overflow), &[x])?.run(&[x])
    }

    /// NumPy's `matmul` of two float8 tensors, summed in `f32`, times `2^log2_scale`, as `f16` or
    /// `f32`. The operands' formats may differ.
    ///
    /// ```
    /// use tensorproof_engine::Overflow;
    /// use tensorproof_engine::graphcore::float8::Float8;
    /// use tensorproof_ir::{DType, Tensor};
    ///
    /// let float8 = Float8::default();
    /// let x = Tensor::vector([3.0f32, 4.0]);
    /// let codes = float8.cast(x.view(), DType::F152, 4, Overflow::Saturate)?;
    /// let square = float8.matmul(codes.view(), codes.view(), -8, DType::F32)?;
    /// assert_eq!(square, Tensor::scalar(25.0f32));
    /// # Ok::<(), tensorproof_ir::Error>(())
    /// ```
    pub fn matmul(
        &self,
        a: TensorView,
        b: TensorView,
        log2_scale: i32,
        to: DType,
    ) -> Result<Tensor> {
        let job = Job { op: Op::ScaledMatMul, to, log2_scale, overflow: None, vector: None };
        self.routine(job, &[a, b])?.run(&[a, b])
    }

    /// One plan serves every length up to the next power of two.
    fn convert(&self, job: Job, vector: TensorView, output: &mut [u8]) -> Result<()> {
        let planned = Some((vector.dtype, vector.shape[0].next_power_of_two()));
        self.routine(Job { vector: planned, ..job }, &[])?.run_on_prefix(vector, output)
    }

    fn routine(&self, job: Job, operands: &[TensorView]) -> Result<Arc<Routine>> {
        self.routines.get(&job, operands, |types| {
            let vector =
                job.vector.map(|(dtype, len)| TensorType::new(dtype, [len])).transpose()?;
            model_of(&[types, vector.as_slice()].concat(), |graph, operands| {
                let scale = graph.constant(Tensor::scalar(job.log2_scale));
                let node = graph.node(job.op, [operands, &[&scale]].concat()).with("to", job.to);
                Ok(match job.overflow {
                    Some(overflow) => node.with("overflow", overflow.to_string()).output(),
                    None => node.output(),
                })
            })
        })
    }
}

impl Job {
    fn cast(to: DType, log2_scale: i32, overflow: Overflow) -> Job {
        Job { op: Op::ScaledCast, to, log2_scale, overflow: Some(overflow), vector: None }
    }
}

fn check(how: Encoding, values: usize, codes: usize) -> Result<()> {
    require!(how.format.is_float8(), "{} is not a float8 format", how.format);
    require!(values == codes, "there are {values} values, but {codes} codes");
    Ok(())
}
