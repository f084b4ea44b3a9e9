//! Whole graphs: the fuzzer makes every choice of a property's generator.

use arbitrary::{Arbitrary, Unstructured};
use tensorproof_ir::{Result, invalid};

use super::engine;
use crate::{Source, Trial};

/// Enough to choose each of the engine's options.
type Dice = [u8; 24];

pub(super) fn check(input: &[u8]) -> Result<()> {
    let drawn = <(Dice, Trial)>::arbitrary_take_rest(Unstructured::new(input));
    let (dice, trial) = drawn.map_err(|error| invalid!("{error}"))?;
    engine::uphold(&Trial { settings: engine::settings(&Source::from_bytes(&dice)), ..trial })
}
