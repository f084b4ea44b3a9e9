//! Choosing element types.

use std::cmp::Reverse;

use tensorproof_ir::{DType, Op};

use super::Draft;

impl Draft {
    /// One of `dtypes`, by its [`popularity`].
    pub(crate) fn dtype(&self, dtypes: &[DType]) -> DType {
        use DType::*;
        let kept = self.kept_dtypes.borrow();
        let weight = |dtype| match dtype {
            // Long cases are few, so they are mostly spent on the type with the most tuned kernels.
            F32 if kept.is_empty() && self.is_long() => 300,
            _ if kept.first() == Some(&dtype) => popularity(F32),
            F32 | I32 | I64 => popularity(dtype),
            _ if kept.is_empty() || kept.contains(&dtype) => popularity(dtype),
            _ => 0,
        };
        let share = |&dtype| (weight(dtype), dtype);
        self.weighted(&dtypes.iter().map(share).collect::<Vec<_>>())
    }

    /// The type of an op's main operand. Now and then a whole case has the one that is due in the
    /// rota, so that none but the rarest is left out by chance.
    pub(crate) fn main_dtype(&self, dtypes: &[DType]) -> DType {
        let mut usual = dtypes.to_vec();
        usual.retain(|&dtype| popularity(dtype) > 1);
        usual.sort_by_key(|&dtype| Reverse(popularity(dtype)));
        // Some cases of the turn must have other types, for a runtime that lacks this one.
        let is_due =
            self.turn.is_multiple_of(3) && !self.is_long() && !self.palette.is_multiple_of(4);
        let due = usual.into_iter().cycle().nth(self.turn as usize / 3);
        due.filter(|_| is_due).unwrap_or_else(|| self.dtype(dtypes))
    }

    /// Ends a sample. From now on, chooses only the commonest types and those that the draft already
    /// has: a runtime refuses a whole model for one type that it lacks.
    pub(crate) fn end_sample(&self) {
        self.latest_axes.take();
        self.kept_dtypes.replace(self.slots.borrow().iter().map(|slot| slot.dtype).collect());
    }

    /// A float type that every opset has.
    pub(crate) fn float(&self) -> DType {
        self.dtype(&[DType::F32, DType::F16, DType::F64])
    }

    /// A type that `op` takes as its input number `at`.
    pub(crate) fn operand_dtype(&self, op: Op, at: usize) -> Option<DType> {
        Some(self.dtype(&self.schema(op)?.input(at)?.dtypes))
    }

    /// A type that `op` takes for the indices in its input number `at`.
    pub(crate) fn index_dtype(&self, op: Op, at: usize) -> DType {
        let formal = self.schema(op).and_then(|schema| schema.input(at));
        let narrow = self.chance(30) && formal.is_some_and(|it| it.dtypes.contains(&DType::I32));
        if narrow { DType::I32 } else { DType::I64 }
    }
}

/// How much models use a type, and runtimes tune it.
fn popularity(dtype: DType) -> usize {
    use DType::*;
    match dtype {
        F32 => 60,
        I64 => 18,
        I32 => 16,
        F16 => 11,
        F64 => 9,
        U8 | I8 => 5,
        Bool | BF16 => 3,
        U16 | I16 | U32 | U64 => 2,
        _ => 1,
    }
}
