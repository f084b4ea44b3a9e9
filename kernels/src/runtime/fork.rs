//! Keeps `fork` from copying a lock that is held.
//!
//! A forked child has only the thread that forked, so a lock that another thread held, or a lazy
//! value that it was computing, would stay that way for ever. All such work is therefore done under
//! a [`ForkGuard`]. A fork waits for the guards that exist, and new ones wait for the fork.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The threads that have a guard.
static GUARDED: AtomicUsize = AtomicUsize::new(0);
/// The forks that have begun and not ended.
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// Holds off any fork while it lives. Guards may nest, but their thread must not wait for another
/// that needs one.
pub struct ForkGuard(PhantomData<*const ()>);

impl ForkGuard {
    /// Waits for any fork that has begun.
    #[inline]
    #[expect(clippy::new_without_default, reason = "taking a guard is an action")]
    pub fn new() -> ForkGuard {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            #[cfg(unix)]
            handlers::register();
            GUARDED.fetch_add(1, SeqCst);
            while FORKS.load(SeqCst) > 0 {
                GUARDED.fetch_sub(1, SeqCst);
                wait_for_zero(&FORKS);
                GUARDED.fetch_add(1, SeqCst);
            }
        }
        ForkGuard(PhantomData)
    }
}

impl Drop for ForkGuard {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GUARDED.fetch_sub(1, SeqCst);
        }
    }
}

/// Polls, since any other way to wait would itself have state for the child to inherit.
#[cold]
fn wait_for_zero(count: &AtomicUsize) {
    while count.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
}

#[cfg(unix)]
mod handlers {
    use std::sync::atomic::AtomicBool;

    use super::*;

    /// Racing threads may each register the handlers, which does no harm as they only count.
    #[inline]
    pub(super) fn register() {
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.load(SeqCst) {
            // SAFETY: the handlers touch only atomics, and the child's calls nothing.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            IS_REGISTERED.store(true, SeqCst);
        }
    }

    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        wait_for_zero(&GUARDED);
    }

    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }

    /// Whatever other threads had counted is gone with them.
    extern "C" fn in_child() {
        GUARDED.store(0, SeqCst);
        FORKS.store(0, SeqCst);
    }
}

/// A mutex that a forked child never finds locked.
#[derive(Debug, Default)]
pub struct ForkSafeMutex<T>(Mutex<T>);

impl<T> ForkSafeMutex<T> {
    /// A mutex that holds `value`.
    pub const fn new(value: T) -> Self {
        ForkSafeMutex(Mutex::new(value))
    }

    /// Runs `body` with the lock held.
    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = ForkGuard::new();
        body(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_child_finds_a_busy_mutex_free() {
        let (mutex, stop) = (ForkSafeMutex::new(()), AtomicBool::new(false));
        let child_can_lock = |_| {
            // SAFETY: the child only tries the mutex, and exits.
            unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    let _no_fork = ForkGuard::new();
                    libc::_exit(mutex.0.try_lock().is_err().into());
                }
                libc::waitpid(child, &raw mut status, 0) == child && status == 0
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    mutex.with(|()| std::thread::sleep(Duration::from_micros(200)));
                }
            });
            let all_could = (0..50).all(child_can_lock);
            stop.store(true, SeqCst);
            assert!(all_could);
        });
    }
}
