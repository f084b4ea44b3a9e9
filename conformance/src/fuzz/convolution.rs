//! General convolutions, valid or not, with sizes up to those that overflow.

use tensorproof_engine::graphcore::conv::{ConvParams, OutputTransform, Transform};
use tensorproof_ir::{DType, ErrorKind, Result, Tensor, TensorType, invalid, require};
use tensorproof_reference::{self as reference, Profile, codec};

use super::engine::{self, MOST_ELEMENTS};
use crate::{Case, Law, Source, Trial};

pub(super) fn check(input: &[u8]) -> Result<()> {
    let source = Source::from_bytes(input);
    let (settings, params) = (engine::settings(&source), params(&source));
    let verdict = params.validate().map_err(|error| error.kind());
    if verdict.is_ok() {
        check_derived(&params)?;
    }
    let (Ok(model), Ok(x), Ok(w)) = (params.model(), params.input(), params.weights()) else {
        return Ok(());
    };
    if x.count().max(w.count()) > MOST_ELEMENTS
        || params.output().is_ok_and(|y| y.count() > MOST_ELEMENTS)
    {
        engine::plan(model, &[x, w]);
        return Ok(());
    }

    // The second run finds the first one's results in any output element that the plan misses.
    let data = Source::from_seed(source.bits());
    let run = || Ok(vec![dyadic(&x, &data)?, dyadic(&w, &data)?]);
    let case = Case { model, runs: [run(), run()].into_iter().collect::<Result<_>>()? };
    match (verdict, reference::allowed(&case.model, &case.runs[0], &Profile::default())) {
        (Ok(()), Ok(allowed)) => {
            require!(*allowed[0].ty() == params.output()?, "{params:?} gives {}", allowed[0].ty());
            let canonical = Case { model: params.canonical()?.model()?, ..case.clone() };
            let same = reference::run(&canonical.model, &case.runs[0])?;
            require!(
                allowed[0].check(&same[0]).is_ok(),
                "the canonical form of {params:?} differs"
            );
            engine::uphold(&Trial { settings, ..Trial::of(case) })
        }
        (Err(ErrorKind::TooLarge), _) => Ok(()),
        (_, Err(error)) if error.kind() == ErrorKind::TooLarge => Ok(()),
        (Err(_), Err(_)) => engine::uphold(&Trial { settings, law: Law::Refused, case }),
        (ours, theirs) => {
            let theirs = theirs.map(drop);
            Err(invalid!("validity is {ours:?}, but {theirs:?} in the reference: {params:?}")
                .into())
        }
    }
}

/// The canonical form is its own, and has the same output.
fn check_derived(params: &ConvParams) -> Result<()> {
    let canonical = params.canonical()?;
    require!(canonical.canonical()? == canonical, "{params:?} has two canonical forms");
    require!(canonical.output()? == params.output()?, "{canonical:?} differs from {params:?}");
    if let Ok(gradient) = params.input_gradient().and_then(|gradient| gradient.output()) {
        require!(
            gradient.shape() == params.input()?.shape(),
            "the gradient of {params:?} is {gradient}"
        );
    }
    Ok(())
}

fn params(source: &Source) -> ConvParams {
    use DType::*;
    let rank = source.weighted(&[(5, 2), (3, 1), (1, 3), (1, 0)]);
    let number = |usual: usize, most: usize| match source.below(256) {
        0..160 => usual,
        160..250 => source.size(usual..=most),
        250..253 => 0,
        _ => (1usize << source.pick(&[15, 16, 31, 32, 36, 62, 63])) - source.below(2),
    };
    let list = |usual, most| (0..rank).map(|_| number(usual, most)).collect::<Vec<_>>();
    let transform = || Transform {
        truncation_lower: list(0, 2),
        truncation_upper: list(0, 2),
        dilation: list(1, 3),
        padding_lower: list(0, 3),
        padding_upper: list(0, 3),
        flip: (0..rank).map(|_| source.chance(25)).collect(),
    };
    let dtype = source.pick(&[F32, F32, F16, BF16, F64, DType::F143, DType::F152]);
    let (field, kernel) = (list(source.size(1..=12), 20), list(source.pick(&[3, 1, 2]), 5));
    ConvParams {
        input_transform: transform(),
        kernel_transform: transform(),
        output_transform: OutputTransform {
            truncation_lower: list(0, 2),
            truncation_upper: list(0, 2),
            stride: list(1, 4),
            padding_lower: list(0, 2),
            padding_upper: list(0, 2),
        },
        ..ConvParams::new(
            dtype,
            number(1, 3),
            field,
            kernel,
            number(1, 20),
            number(1, 20),
            number(1, 4),
        )
    }
}

/// Small multiples of a quarter, whose sums are mostly exact in any order.
fn dyadic(ty: &TensorType, source: &Source) -> Result<Tensor> {
    codec::tensor(ty.dtype(), ty.shape(), (0..ty.count()).map(|_| source.int(-4..=4) as f64 / 4.0))
}
