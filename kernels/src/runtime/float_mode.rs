//! The floating-point mode of a thread.
//!
//! Other libraries turn on flush-to-zero or change the rounding, and a new thread inherits both.
//! Kernels assume IEEE 754's default: round to nearest, subnormals kept, no traps.

use std::marker::PhantomData;

/// Puts this thread in the default mode, and restores the one that it had when dropped.
pub(crate) struct DefaultFloatMode {
    /// The control register as it was, unless it needed no change.
    saved: Option<control::Word>,
    thread: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    #[inline]
    pub(crate) fn enter() -> DefaultFloatMode {
        let saved = Some(control::read()).filter(|word| word & control::MODE != control::DEFAULT);
        if let Some(word) = saved {
            // SAFETY: this is the mode that compiled code assumes.
            unsafe { control::write(word & !control::MODE | control::DEFAULT) };
        }
        DefaultFloatMode { saved, thread: PhantomData }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(word) = self.saved {
            // SAFETY: the thread came here in this mode.
            unsafe { control::write(word) };
        }
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u32;
    /// Denormals-are-zero, the exception masks, the rounding and flush-to-zero.
    pub(super) const MODE: Word = 0xffc0;
    pub(super) const DEFAULT: Word = 0x1f80;

    #[inline]
    pub(super) fn read() -> Word {
        let mut word = 0;
        // SAFETY: the instruction writes only `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    /// # Safety
    /// The code that follows must be fit to run in this mode.
    #[inline]
    pub(super) unsafe fn write(word: Word) {
        // SAFETY: the instruction reads only `word`.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u64;
    /// Every field selects a departure from the default: rounding, flushing, other halves, traps.
    pub(super) const MODE: Word = 0x07ff_ffff;
    pub(super) const DEFAULT: Word = 0;

    #[inline]
    pub(super) fn read() -> Word {
        let word;
        // SAFETY: the instruction writes only `word`.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    /// # Safety
    /// The code that follows must be fit to run in this mode.
    #[inline]
    pub(super) unsafe fn write(word: Word) {
        // SAFETY: the instruction touches no memory.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// Elsewhere the mode is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub(super) type Word = u32;
    pub(super) const MODE: Word = 0;
    pub(super) const DEFAULT: Word = 0;

    pub(super) fn read() -> Word {
        0
    }

    /// # Safety
    /// It does nothing.
    pub(super) unsafe fn write(_: Word) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::hint::black_box;
    use std::sync::Barrier;

    use super::*;
    use crate::runtime::Workers;

    /// Flushes subnormals, and rounds toward zero.
    const FOREIGN: control::Word =
        if cfg!(target_arch = "x86_64") { 0xffc0 } else { 1 << 24 | 3 << 22 };

    fn sums() -> [u32; 2] {
        let [tiny, three_quarters_of_an_ulp] = [1, 0x33c0_0000].map(f32::from_bits);
        [black_box(tiny) + black_box(tiny), black_box(1.0) + black_box(three_quarters_of_an_ulp)]
            .map(|sum| black_box(sum).to_bits())
    }

    #[test]
    fn every_thread_of_a_run_has_the_default_mode_and_the_caller_gets_its_own_back() {
        const THREADS: usize = 5;
        let usual = DefaultFloatMode { saved: Some(control::read()), thread: PhantomData };
        // SAFETY: only `sums` computes with floats meanwhile.
        unsafe { control::write(FOREIGN) };
        let (before, all_have_a_task) = (sums(), Barrier::new(THREADS));
        let mut during = [[0; 2]; THREADS];
        Workers::new(THREADS).for_each_chunk(&mut during, 1, |_, own| {
            all_have_a_task.wait();
            own[0] = sums();
        });
        let after = sums();
        drop(usual);
        assert_eq!(during, [[2, 0x3f80_0001]; THREADS]);
        assert_eq!([before, after], [[0, 0x3f80_0000]; 2]);
    }
}
