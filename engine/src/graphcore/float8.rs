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
use tensorproof_ir::{DType, Element, Op, Result, Tensor, TensorView, require};

use crate::graphcore::graphs::model_of;
use crate::session::{Routine, Routines};
use crate::{Options, Overflow, Passes, TensorMut};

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
        let job = Job { op: Op::ScaledMatMul, to, log2_scale, overflow: None };
        self.routine(job, &[a, b])?.run(&[a, b])
    }

    /// So that lengths share plans, one plan takes the length's leading bits. Another takes the rest,
    /// and as much before it as makes a power of two.
    fn convert(&self, job: Job, vector: TensorView, output: &mut [u8]) -> Result<()> {
        /// At most a sixteenth of the elements are then converted twice.
        const LEADING_BITS: u32 = 4;
        let (len, to) = (vector.shape[0], job.to);
        let rest = len % (1 << (len | 1).ilog2().saturating_sub(LEADING_BITS - 1));
        let tail = (rest > 0).then(|| len - rest.next_power_of_two()..len);
        for part in std::iter::once(0..len - rest).chain(tail) {
            let bytes = |dtype: DType| dtype.bytes_for(part.start)..dtype.bytes_for(part.end);
            let shape = &[part.len()];
            let input = [TensorView { shape, bytes: &vector.bytes[bytes(vector.dtype)], ..vector }];
            let output = TensorMut { dtype: to, shape, bytes: &mut output[bytes(to)] };
            self.routine(job, &input)?.run_into(&input, output)?;
        }
        Ok(())
    }

    fn routine(&self, job: Job, operands: &[TensorView]) -> Result<Arc<Routine>> {
        self.routines.get(&job, operands, |types| {
            model_of(types, |graph, operands| {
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
        Job { op: Op::ScaledCast, to, log2_scale, overflow: Some(overflow) }
    }
}

fn check(how: Encoding, values: usize, codes: usize) -> Result<()> {
    require!(how.format.is_float8(), "{} is not a float8 format", how.format);
    require!(values == codes, "there are {values} values, but {codes} codes");
    Ok(())
}
