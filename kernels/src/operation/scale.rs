//! The power of two that scales float8.

use tensorproof_ir::{OpError, require};

/// The exponents that a scale may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Log2Scale {
    greatest: i32,
}

impl Log2Scale {
    const LEAST: i32 = -32;
    /// What six bits hold.
    pub const POPART: Log2Scale = Log2Scale { greatest: 31 };
    /// Those and their negations, so that any scale can be undone.
    pub const WIDEST: Log2Scale = Log2Scale { greatest: 32 };

    pub fn power(self, exponent: i32) -> Result<f32, OpError> {
        let (least, greatest) = (Self::LEAST, self.greatest);
        let fits = (least..=greatest).contains(&exponent);
        require!(fits, "the log2 scale is {exponent}, outside {least} to {greatest}");
        Ok(f32::from_bits(((exponent + 127) as u32) << 23))
    }
}
