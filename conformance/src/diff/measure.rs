//! What probes show of a backend's arithmetic, whether or not it is legal.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorproof_ir::{DType, Op, Tensor};
use tensorproof_reference::codec::{self, Format};

use super::Study;
use super::piece::Piece;
use super::probing::signature;
use crate::case::axes::is_dequantize;
use crate::judge::Allowance;
use crate::probe::{self, Gauge};

#[derive(Default)]
pub(super) struct Measurements {
    /// For a type, a gauge and whether weights were quantised, what each kind of product fell short
    /// by: the fraction bits that it kept, or `None` if it did not.
    readings: BTreeMap<(String, Gauge, bool), Vec<Option<u32>>>,
    /// The signatures of the faulty products that have been measured.
    faulty: FxHashSet<String>,
}

impl Study<'_> {
    /// Counts the bits that a faulty product keeps, by having it multiply each operand by ±1.
    pub(super) fn measure_fault(&mut self, piece: &Piece) {
        if !self.measurements.faulty.insert(signature(piece)) {
            return;
        }
        let mut kept = Vec::new();
        for case in probe::passing_through(&piece.case, &self.subject.types) {
            let outputs = self.subject.run(&Piece { case, ..*piece }).unwrap_or_default();
            kept.extend(
                outputs
                    .iter()
                    .flatten()
                    .next()
                    .and_then(|it| Some((it.dtype(), fraction_bits(it)?))),
            );
        }
        if let Some((dtype, bits)) = kept.into_iter().min_by_key(|it| it.1) {
            let is_short = Format::of(dtype).is_some_and(|it| bits + 1 < it.precision as u32);
            self.measurements.note(piece, Gauge::Operands, is_short.then_some(bits));
        }
    }
}

/// The most bits after the leading one that any element uses.
fn fraction_bits(tensor: &Tensor) -> Option<u32> {
    let bits =
        |value: f64| (f64::MANTISSA_DIGITS - 1).saturating_sub(value.to_bits().trailing_zeros());
    codec::values(tensor).filter(|value| value.is_normal()).map(bits).max()
}

impl Measurements {
    /// Notes that a probe passed, under `allowance`.
    pub(super) fn pass(&mut self, probe: &Piece, gauge: Gauge, allowance: Allowance) {
        let is_short = gauge == Gauge::Accumulator && allowance > Allowance::None;
        self.note(probe, gauge, is_short.then_some(0));
    }

    fn note(&mut self, piece: &Piece, gauge: Gauge, reading: Option<u32>) {
        let graph = &piece.case.model.graph;
        let decoders = &graph.nodes[..graph.nodes.len() - 1];
        let is_product = decoders.iter().all(|it| is_dequantize(it.op) || it.op == Op::Cast);
        let is_quantised =
            graph.nodes.iter().any(|it| is_dequantize(it.op) || it.op == Op::MatMulNBits);
        if let Some(dtype) =
            graph.outputs[0].dtype.filter(|_| is_product).as_ref().map(DType::to_string)
        {
            self.readings.entry((dtype, gauge, is_quantised)).or_default().push(reading);
        }
    }

    /// The readings, in words.
    pub(super) fn sentences(&self) -> Vec<String> {
        let describe = |((dtype, gauge, is_quantised), readings): (&(String, _, _), &Vec<_>)| {
            let short = readings.iter().flatten().collect_vec();
            let weights = if *is_quantised { " with quantised weights" } else { "" };
            let (subject, reading) = match (gauge, short.iter().min()) {
                (Gauge::Operands, None) => ("products", "keep every bit of their operands".into()),
                (Gauge::Operands, Some(bits)) => {
                    ("products", format!("keep {bits} bits of their operands"))
                }
                (Gauge::Accumulator, None) => ("sums", "are kept in f32".into()),
                (Gauge::Accumulator, Some(_)) => ("sums", "are kept in less than f32".into()),
            };
            let sentence = format!("{dtype} {subject}{weights} {reading}");
            match (short.len(), readings.len()) {
                (some, all) if some == 0 || some == all => sentence,
                (some, all) => format!("{sentence}, at {some} of {all} shapes"),
            }
        };
        self.readings.iter().map(describe).collect()
    }
}
