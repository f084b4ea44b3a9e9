//! What binding learns of its operands beyond their types and layouts.

use std::cell::Cell;
use std::hash::Hash;

use super::{Operand, fingerprint, width};

/// A running fingerprint of each question and its answer. Nothing else tells a kernel what a
/// constant holds, so two bindings that ask and learn the same can share their kernels.
#[derive(Default)]
pub(crate) struct Inquiries(Cell<u64>);

impl Inquiries {
    /// Notes that the choices so far depend on `fact`.
    pub(crate) fn note(&self, fact: impl Hash) {
        self.0.set(fingerprint((self.0.get(), fact)));
    }

    /// Whether `x` lies in a constant whose bytes pass the test called `name`, which runs only once.
    pub(crate) fn passes(
        &self,
        x: &Operand,
        name: &'static str,
        test: impl FnOnce(&[u8]) -> bool,
    ) -> bool {
        let outcome = x.constant().is_some_and(|constant| constant.passes(name, test));
        self.note((name, outcome));
        outcome
    }

    /// The one element that fills `x`, if it is a small constant.
    pub(crate) fn uniform<'a>(&self, x: &'a Operand) -> Option<&'a [u8]> {
        let (bytes, width) = (x.constant().filter(|_| x.layout.is_uniform())?, width(x.dtype));
        let element = bytes.small_bytes()?.get(x.layout.offset * width..)?.get(..width);
        self.note(element);
        element
    }

    pub(super) fn take(&self) -> u64 {
        self.0.take()
    }
}
