//! What a step keeps of a tensor that each of its batches computes.

use std::sync::OnceLock;

use tensorproof_ir::{DType, Result, Tensor, require};
use tensorproof_kernels::ForkGuard;

use crate::Options;
use crate::build::wide;
use crate::graphcore::expr::{Mapper, arg};

/// Which batches of a step hand back a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    /// Each one.
    All,
    /// The last.
    Final,
    /// The last of every so many, which must divide the number of batches.
    EveryN(usize),
    /// One tensor, the sum over all batches. Narrow types are summed in 32 bits and rounded once,
    /// so the sum of bools is whether any is true.
    Sum,
}

impl Anchor {
    pub(super) fn check(self) -> Result<()> {
        require!(self != Anchor::EveryN(0), "an anchor cannot be returned every 0 batches");
        Ok(())
    }
}

/// Carries out one anchor.
pub(super) struct Collector {
    anchor: Anchor,
    options: Options,
    /// For a sum, once its type is known.
    adders: OnceLock<Adders>,
}

struct Adders {
    dtype: DType,
    widen: Mapper,
    add: Mapper,
    round: Mapper,
}

impl Collector {
    pub(super) fn new(anchor: Anchor, options: &Options) -> Collector {
        Collector { anchor, options: options.clone(), adders: OnceLock::new() }
    }

    pub(super) fn check(&self, batches: usize) -> Result<()> {
        if let Anchor::EveryN(period) = self.anchor {
            let divides = batches.is_multiple_of(period);
            require!(divides, "{batches} batches are no multiple of {period}");
        }
        Ok(())
    }

    /// Takes in the value from batch number `batch` out of `batches`, counted from 1.
    pub(super) fn collect(
        &self,
        kept: &mut Vec<Tensor>,
        value: Tensor,
        batch: usize,
        batches: usize,
    ) -> Result<()> {
        let period = match self.anchor {
            Anchor::All => 1,
            Anchor::EveryN(period) => period,
            Anchor::Final => batches,
            Anchor::Sum => {
                let sum = self.add(kept.pop(), &value, batch == batches)?;
                kept.push(sum);
                return Ok(());
            }
        };
        kept.extend(batch.is_multiple_of(period).then_some(value));
        Ok(())
    }

    fn add(&self, sum: Option<Tensor>, value: &Tensor, is_last: bool) -> Result<Tensor> {
        let no_fork = ForkGuard::new();
        let Adders { dtype, widen, add, round } = self.adders.get_or_init(|| {
            let (dtype, mapper) = (value.dtype(), |expr| Mapper::new(expr, &self.options));
            let term = arg(0).cast(wide(dtype));
            let (add, round) = (mapper(arg(1) + &term), mapper(arg(0).cast(dtype)));
            Adders { dtype, widen: mapper(term), add, round }
        });
        drop(no_fork);
        let fits =
            value.dtype() == *dtype && sum.as_ref().is_none_or(|s| s.shape() == value.shape());
        require!(fits, "it cannot be summed, as it changes to {}", value.ty());
        let sum = match sum {
            Some(sum) => add.map(&[value.view(), sum.view()])?,
            None => widen.map(&[value.view()])?,
        };
        if is_last && sum.dtype() != *dtype { round.map(&[sum.view()]) } else { Ok(sum) }
    }
}
