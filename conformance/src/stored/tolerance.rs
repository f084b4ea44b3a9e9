//! How far a result may lie from the one in an ONNX test folder.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tensorproof_ir::{DType, Result, Tensor, file, invalid, require};
use tensorproof_reference::{Allowed, AllowedTensor, codec};

/// The distance that ONNX's test runner accepts, which a folder may set in `data.json`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    /// As a share of the stored value.
    pub rtol: f64,
    /// In addition to that.
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Tolerance {
        Tolerance { rtol: 1e-3, atol: 1e-7 }
    }
}

impl Tolerance {
    /// The file in which a folder may set it.
    pub(super) const FILE: &str = "data.json";

    /// The tolerance that `folder` sets, or else the default.
    pub(super) fn read(folder: &Path) -> Result<Tolerance> {
        let path = folder.join(Self::FILE);
        if !path.exists() {
            return Ok(Tolerance::default());
        }
        file::read(path, |bytes| {
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            let read: Tolerance = serde_json::from_str(&text).map_err(|e| invalid!("{e}"))?;
            require!(read.rtol >= 0.0 && read.atol >= 0.0, "a tolerance cannot be negative");
            Ok(read)
        })
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        file::write(folder.join(Self::FILE), format!("{:#}\n", serde_json::json!(self)))
    }

    /// The results that lie close enough to `stored`. Integers must be equal.
    pub(super) fn around(&self, stored: &Tensor) -> Result<AllowedTensor> {
        let dtype = stored.dtype();
        // ONNX's runner allows bfloat16 two units in the last place, where `rtol` would allow none.
        let rtol = if dtype == DType::BF16 { self.rtol.max(1.0 / 64.0) } else { self.rtol };
        let set = |bits| {
            let value = codec::decode(dtype, bits);
            // The one-byte floats and below are too coarse for any neighbour to be close.
            if !dtype.is_float() || !value.is_finite() || (dtype.bits() <= 8 && value != 0.0) {
                return Allowed::Exactly(bits);
            }
            // Written so that a zero stands for both zeros even if the reach is none.
            let reach = self.atol + rtol * value.abs();
            let [low, high] =
                [-(reach - value), value + reach].map(|end| codec::encode_saturating(dtype, end));
            Allowed::Between { low, high, nan: false }
        };
        AllowedTensor::new(stored.ty().clone(), stored.bits().map(set).collect())
    }

    /// Widens this until it takes in all that is `allowed` in place of `stored`, if any can.
    pub(super) fn admit(mut self, stored: &Tensor, allowed: &AllowedTensor) -> Option<Tolerance> {
        let value = |bits| codec::decode(stored.dtype(), bits);
        for (set, stored_bits) in allowed.elements().iter().zip(stored.bits()) {
            let ends = match *set {
                Allowed::Exactly(_) => continue,
                Allowed::Between { low, high, nan: false } if stored.dtype().is_float() => {
                    [low, high]
                }
                Allowed::Either(first, second)
                    if stored.dtype().is_float() && value(first) == value(second) =>
                {
                    continue;
                }
                _ => return None,
            };
            let centre = value(stored_bits);
            for distance in ends.map(|end| (value(end) - centre).abs()) {
                distance.is_finite().then_some(())?;
                self.atol = self.atol.max(distance - self.rtol * centre.abs());
            }
        }
        Some(self)
    }
}
