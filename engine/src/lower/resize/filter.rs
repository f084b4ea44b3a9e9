//! How the positions around a coordinate are weighed.

use smallvec::SmallVec;
use strum::EnumString;

use super::mapping::Mapping;
use crate::lower::call::Call;

/// The `nearest_mode` attribute.
#[derive(Clone, Copy, EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Nearest {
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
}

impl Nearest {
    pub(super) fn round(self, coordinate: f64) -> f64 {
        match self {
            Nearest::RoundPreferFloor => (coordinate - 0.5).ceil(),
            Nearest::RoundPreferCeil => (coordinate + 0.5).floor(),
            Nearest::Floor => coordinate.floor(),
            Nearest::Ceil => coordinate.ceil(),
        }
    }
}

/// A triangle, or Keys's cubic.
pub(super) struct Filter {
    /// The cubic's coefficient.
    cubic: Option<f64>,
    /// Below 1 it widens the filter, against aliasing.
    sharpness: f64,
    excludes_outside: bool,
}

impl Filter {
    pub(super) fn new(call: &Call, is_cubic: bool, mapping: &Mapping) -> Filter {
        Filter {
            cubic: is_cubic.then(|| call.real("cubic_coeff_a", -0.75)),
            sharpness: if call.is_set("antialias") { mapping.scale().min(1.0) } else { 1.0 },
            excludes_outside: call.is_set("exclude_outside"),
        }
    }

    pub(super) fn taps(&self) -> usize {
        let radius = if self.cubic.is_some() { 2.0 } else { 1.0 };
        ((radius / self.sharpness).ceil() as usize).saturating_mul(2)
    }

    fn weight(&self, distance: f64) -> f64 {
        match (self.cubic, distance.abs() * self.sharpness) {
            (None, x) => (1.0 - x).max(0.0),
            (Some(a), x @ ..1.0) => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            (Some(a), x @ ..2.0) => a * (x - 1.0) * (x - 2.0) * (x - 2.0),
            (Some(_), _) => 0.0,
        }
    }

    /// Each tap's position in the input and its weight. The edges extend outwards.
    pub(super) fn around(&self, coordinate: f64, mapping: &Mapping) -> SmallVec<[(i64, f64); 4]> {
        let first = coordinate.floor() - (self.taps() / 2 - 1) as f64;
        let tap = |at: f64| {
            let counts = !self.excludes_outside || mapping.holds(at);
            (mapping.clamp(at), if counts { self.weight(at - coordinate) } else { 0.0 })
        };
        let mut taps: SmallVec<[_; 4]> =
            (0..self.taps()).map(|index| tap(first + index as f64)).collect();
        let total: f64 = taps.iter().map(|tap| tap.1).sum();
        if (self.excludes_outside || self.sharpness < 1.0) && total != 0.0 {
            taps.iter_mut().for_each(|tap| tap.1 /= total);
        }
        taps
    }
}
