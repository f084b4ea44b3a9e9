//! A thread pool with one operation: run N indexed tasks, the caller taking part.
//!
//! Steps of a plan last microseconds, less than waking a thread, so workers spin for a moment
//! before they park. The caller never waits for a worker that has not joined in, so a worker that
//! is asleep or descheduled costs nothing but its help.

use std::any::Any;
use std::cell::{OnceCell, UnsafeCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::float_mode::DefaultFloatMode;
use super::{ForkSafeMutex, SharedSlice};

/// How long an idle worker stays awake: enough to bridge the gap between a caller's runs.
const IDLE_SPIN: Duration = Duration::from_micros(500);

/// How long it keeps its core. Yielding to another program would lose it for several steps.
const BUSY_SPIN: Duration = Duration::from_micros(60);

/// Pools that no run is using. They outlive sessions, which therefore cost no threads to create.
static IDLE_POOLS: ForkSafeMutex<Vec<Pool>> = ForkSafeMutex::new(Vec::new());

/// The threads of one run. A pool is borrowed at the first parallel step, if there is one.
///
/// While this lives, all of them are in the default floating-point mode, the caller included.
pub struct Workers {
    threads: usize,
    pool: OnceCell<Pool>,
    _mode: DefaultFloatMode,
}

impl Workers {
    /// At most `threads` threads, the caller included.
    pub fn new(threads: usize) -> Workers {
        Workers { threads, pool: OnceCell::new(), _mode: DefaultFloatMode::enter() }
    }

    /// Calls `task` once with each index below `count`. Each thread starts on its own contiguous
    /// share, so consecutive steps that split alike find their data in the same core's cache.
    #[inline]
    pub fn for_each(&self, count: usize, task: impl Fn(usize) + Sync) {
        self.run(count, &task);
    }

    /// Calls `task` with each `chunk_len` elements of `data` and the position of the first.
    pub fn for_each_chunk<T: Send>(
        &self,
        data: &mut [T],
        chunk_len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (len, chunk_len) = (data.len(), chunk_len.max(1));
        let data = SharedSlice::new(data);
        self.for_each(len.div_ceil(chunk_len), |index| {
            let start = index * chunk_len;
            // SAFETY: each index is visited once, and the chunks of two indices are disjoint.
            task(start, unsafe { data.part(start..len.min(start + chunk_len)) });
        });
    }

    fn run(&self, count: usize, task: &Task<'_>) {
        if count <= 1 || self.threads <= 1 {
            return (0..count).for_each(task);
        }
        self.pool.get_or_init(|| Pool::borrow(self.threads)).run(count, task);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.take() {
            IDLE_POOLS.with(|idle| idle.push(pool));
        }
    }
}

type Task<'a> = dyn Fn(usize) + Sync + 'a;

struct Pool {
    state: Arc<JobState>,
    workers: Vec<Thread>,
    /// The process that the workers live in. A forked child has none of them.
    process: u32,
}

/// Where the caller posts a job for its workers.
struct JobState {
    /// Counts each opening and closing of a job, so it is odd while one is open.
    epoch: CachePadded<AtomicUsize>,
    /// The workers that may be reading `task`.
    active: CachePadded<AtomicUsize>,
    task: UnsafeCell<Option<&'static Task<'static>>>,
    shares: Vec<CachePadded<Share>>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    panicked: AtomicBool,
}

// SAFETY: `task` is written only while no job is open and `active` has been seen at zero, and is
// read only by a worker that raised `active` and then saw the job still open.
unsafe impl Sync for JobState {}

/// One thread's part of the job. Others take from it when they run out.
#[derive(Default)]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
    asleep: AtomicBool,
}

impl Pool {
    fn borrow(threads: usize) -> Pool {
        let process = std::process::id();
        let idle = IDLE_POOLS.with(|idle| {
            idle.retain(|pool| pool.process == process);
            let index = idle.iter().rposition(|pool| pool.state.shares.len() == threads)?;
            Some(idle.remove(index))
        });
        idle.unwrap_or_else(|| Pool::spawn(threads, process))
    }

    fn spawn(threads: usize, process: u32) -> Pool {
        let state = Arc::new(JobState {
            epoch: CachePadded::default(),
            active: CachePadded::default(),
            task: UnsafeCell::new(None),
            shares: (0..threads).map(|_| CachePadded::default()).collect(),
            panic: Mutex::new(None),
            panicked: AtomicBool::new(false),
        });
        // If the system refuses a thread, the others take over its share.
        let workers = (1..threads).map_while(|thread| {
            let (state, builder) =
                (state.clone(), thread::Builder::new().name("tensorproof".into()));
            Some(builder.spawn(move || state.serve(thread)).ok()?.thread().clone())
        });
        Pool { workers: workers.collect(), state, process }
    }

    fn run(&self, count: usize, task: &Task<'_>) {
        let state = &*self.state;
        let threads = state.shares.len();
        for (thread, share) in state.shares.iter().enumerate() {
            share.next.store((count * thread).div_ceil(threads), Relaxed);
            share.end.store((count * (thread + 1)).div_ceil(threads), Relaxed);
        }
        // SAFETY: no job is open and no worker is active, so nothing reads the cell. Helpers stop
        // using the task before this function returns, as `work` lets no panic escape.
        unsafe { *state.task.get() = Some(std::mem::transmute::<&Task<'_>, &Task<'static>>(task)) };
        state.epoch.fetch_add(1, SeqCst);
        for (worker, share) in self.workers.iter().zip(&state.shares[1..]).take(count) {
            if share.asleep.load(SeqCst) {
                worker.unpark();
            }
        }
        state.work(0, task);
        state.epoch.fetch_add(1, SeqCst);
        while !spin_until(|| state.active.load(SeqCst) == 0) {
            thread::yield_now();
        }
        if state.panicked.load(Acquire) {
            state.panicked.store(false, Relaxed);
            let payload = state.panic.lock().ok().and_then(|mut payload| payload.take());
            resume_unwind(payload.expect("the payload is stored before the flag"));
        }
    }
}

impl JobState {
    fn serve(&self, thread: usize) {
        let _mode = DefaultFloatMode::enter();
        let mut served = 0;
        loop {
            served = self.wait_for_job(thread, served);
            self.active.fetch_add(1, SeqCst);
            if self.epoch.load(SeqCst) == served {
                // SAFETY: the job is open, and stays alive until `active` falls back.
                if let Some(task) = unsafe { *self.task.get() } {
                    self.work(thread, task);
                }
            }
            self.active.fetch_sub(1, Release);
        }
    }

    /// Returns the epoch of an open job other than `served`.
    fn wait_for_job(&self, thread: usize, served: usize) -> usize {
        let mut epoch = served;
        let mut is_posted = || {
            epoch = self.epoch.load(SeqCst);
            epoch % 2 == 1 && epoch != served
        };
        let mut awake_since = None;
        while !spin_until(&mut is_posted) {
            let waited = awake_since.get_or_insert_with(Instant::now).elapsed();
            if waited < IDLE_SPIN {
                if waited > BUSY_SPIN {
                    thread::yield_now();
                }
                continue;
            }
            let asleep = &self.shares[thread].asleep;
            asleep.store(true, SeqCst);
            if !is_posted() {
                thread::park();
            }
            asleep.store(false, Relaxed);
            awake_since = None;
        }
        epoch
    }

    fn work(&self, thread: usize, task: &Task<'_>) {
        let (earlier, own_and_later) = self.shares.split_at(thread);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in own_and_later.iter().chain(earlier) {
                let end = share.end.load(Relaxed);
                // Looking first keeps a finished share's cache line from changing hands.
                while share.next.load(Relaxed) < end {
                    let index = share.next.fetch_add(1, Relaxed);
                    if index < end {
                        task(index);
                    }
                }
            }
        }));
        if let Err(payload) = outcome {
            _ = self.panic.lock().map(|mut stored| *stored = Some(payload));
            self.panicked.store(true, Release);
        }
    }
}

/// Polls for a few microseconds, and tells whether `is_done` came true.
fn spin_until(mut is_done: impl FnMut() -> bool) -> bool {
    (0..256).any(|_| {
        is_done() || {
            std::hint::spin_loop();
            false
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_runs_once() {
        let workers = Workers::new(3);
        for count in 0..200 {
            let mut visits = vec![0; count];
            workers.for_each_chunk(&mut visits, 2, |start, chunk| {
                chunk.iter_mut().zip(start..).for_each(|(visit, index)| *visit += index + 1);
            });
            assert!(visits.into_iter().eq(1..=count));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let workers = Workers::new(2);
        let failing = || workers.for_each(8, |index| assert_ne!(index, 6));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        let sum = AtomicUsize::new(0);
        workers.for_each(8, |index| _ = sum.fetch_add(index, Relaxed));
        assert_eq!(sum.into_inner(), 28);
    }
}
