//! Encodings: [one-hot](OneHot) rows for labels, and [counting](iota()) into a view.

mod iota;

use std::sync::Arc;

use tensorproof_ir::{DType, Op, Result, Tensor, TensorView};

pub use self::iota::{Counter, ViewMut, iota};
use crate::graphcore::expr::Expr;
use crate::graphcore::graphs::model_of;
use crate::session::{Routine, Routines};
use crate::{Options, TensorMut};

/// The label of a row that is to be all "off". As an `i32` it is -1.
pub const MASKED_LABEL: u32 = u32::MAX;

/// Turns a vector of `u32` or `i32` labels into a row for each, which is "on" in the label's
/// column and "off" elsewhere. A label that names no column, such as [`MASKED_LABEL`] or any
/// negative one, gives a row that is all "off".
///
/// ```
/// use tensorproof_engine::Options;
/// use tensorproof_engine::graphcore::encode::{MASKED_LABEL, OneHot};
/// use tensorproof_ir::{DType, Tensor};
///
/// let one_hot = OneHot::new(3, DType::F32, &Options::default());
/// let rows = one_hot.encode(Tensor::vector([2, MASKED_LABEL]).view())?;
/// assert_eq!(rows.as_slice::<f32>()?, [0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
///
/// let smoothed = one_hot.with_values(0.8, 0.1).encode(Tensor::vector([0]).view())?;
/// assert_eq!(smoothed.as_slice::<f32>()?, [0.8, 0.1, 0.1]);
/// # Ok::<(), tensorproof_ir::Error>(())
/// ```
pub struct OneHot {
    length: usize,
    dtype: DType,
    /// "On" and "off".
    values: [Expr; 2],
    routines: Routines<[Expr; 2]>,
}

impl OneHot {
    /// Rows of `length` elements of `dtype`, in which "on" is 1 and "off" is 0.
    pub fn new(length: usize, dtype: DType, options: &Options) -> OneHot {
        OneHot { length, dtype, values: [1.into(), 0.into()], routines: Routines::new(options) }
    }

    /// Sets "on" and "off" to two constants, which are cast to the rows' type.
    pub fn with_values(self, on: impl Into<Expr>, off: impl Into<Expr>) -> OneHot {
        OneHot { values: [on.into(), off.into()], ..self }
    }

    /// The `[labels, length]` matrix.
    pub fn encode(&self, labels: TensorView) -> Result<Tensor> {
        self.routine(labels)?.run(&[labels])
    }

    /// Overwrites all of `rows`, which must be `[labels, length]`.
    pub fn encode_into(&self, labels: TensorView, rows: TensorMut) -> Result<()> {
        self.routine(labels)?.run_into(&[labels], rows)
    }

    fn routine(&self, labels: TensorView) -> Result<Arc<Routine>> {
        self.routines.get(&self.values, &[labels], |types| {
            model_of(types, |graph, labels| {
                let [on, off] = self.values.clone().map(|x| x.cast(self.dtype).add_to(graph, &[]));
                let node = graph.node(Op::MaskedOneHot, [labels[0], &on?, &off?]);
                Ok(node.with("length", self.length.try_into().unwrap_or(i64::MAX)).output())
            })
        })
    }
}
