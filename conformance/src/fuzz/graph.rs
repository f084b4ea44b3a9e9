//! Whole graphs: the fuzzer makes every choice of a property's generator.

use tensorproof_ir::Result;

use super::engine;
use crate::{Property, Source, Target, Trial};

pub(super) fn check(input: &[u8]) -> Result<()> {
    let (mut source, target) = (Source::from_bytes(input), Target::default());
    let property = &Property::all()[source.below(Property::all().len())];
    let settings = engine::settings(&source);
    let case = property.generate(&mut source, &target);
    engine::uphold(&Trial { case, law: property.law, settings })
}
