//! Cases from a fuzzer's bytes. Each takes all the bytes that are left, so it belongs last in a tuple.

use arbitrary::{Arbitrary, Result, Unstructured};
use itertools::Itertools;

use super::{Property, Source};
use crate::{Case, Target, Trial};

impl<'a> Arbitrary<'a> for Source {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> Result<Source> {
        Ok(Source::from_bytes(bytes.bytes(bytes.len())?))
    }
}

/// A valid model of standard ONNX, from any property, with one sample in it.
impl<'a> Arbitrary<'a> for Case {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> Result<Case> {
        Ok(trial(bytes, &Target { bundles: false, ..Target::standard(u32::MAX) })?.case)
    }
}

/// A case of any property and its law: invalid models and the engine's own ops too.
impl<'a> Arbitrary<'a> for Trial {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> Result<Trial> {
        trial(bytes, &Target::default())
    }
}

fn trial(bytes: &mut Unstructured, target: &Target) -> Result<Trial> {
    let mut source = Source::arbitrary(bytes)?;
    let properties = Property::all().iter().filter(|it| it.applies_to(target)).collect_vec();
    let property = source.pick(&properties);
    Ok(Trial { law: property.law, ..Trial::of(property.generate(&mut source, target)) })
}
