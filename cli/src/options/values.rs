//! Parsing and checking the values of arguments.

use std::error::Error;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tensorproof_ir::DType;
use tensorproof_ir::limits::OPSETS;

/// Parses a positive number of seconds.
pub(crate) fn seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds: f64 = text.parse().ok().context("it must be a number of seconds")?;
    ensure!(seconds > 0.0 && seconds <= YEAR, "it must be above 0 and at most a year");
    Ok(Duration::from_secs_f64(seconds))
}

/// Parses `A-B`, or one opset.
pub(crate) fn opsets(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let opset = |text: &str| text.parse().ok().filter(|opset| OPSETS.contains(opset));
    let range = opset(first).zip(opset(last)).filter(|(first, last)| first <= last);
    let whole = format!("{}-{}", OPSETS.start(), OPSETS.end());
    range.map(|(first, last)| first..=last).context(format!("it must be a range within {whole}"))
}

/// Parses the name of an element type.
pub(crate) fn dtype(text: &str) -> Result<DType> {
    let known = || format!("the types are {}", DType::ALL.iter().join(", "));
    text.parse().ok().with_context(known)
}

/// Parses `NAME=VALUE`.
pub(crate) fn assignment<T: FromStr<Err: Error + Send + Sync + 'static>>(
    text: &str,
) -> Result<(String, T)> {
    let (name, value) = text.split_once('=').context("it must be NAME=VALUE")?;
    Ok((name.into(), value.parse()?))
}

/// Parses a change to a profile: `NAME=VALUE`, or a name alone, such as an accelerator's, for `true`.
pub(crate) fn profile_change(text: &str) -> Result<(String, String)> {
    if text.contains('=') { assignment(text) } else { Ok((text.into(), "true".into())) }
}

/// The words that [`assignment`] would read `pairs` from, each after `flag`.
pub(super) fn assignments<'a>(
    flag: &'a str,
    pairs: &'a [(String, impl Display)],
) -> impl Iterator<Item = String> + 'a {
    pairs.iter().flat_map(move |(name, value)| [flag.into(), format!("{name}={value}")])
}
