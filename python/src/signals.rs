//! Letting Ctrl-C, or another thread, stop a run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyInterruptedError;
use pyo3::prelude::*;

use crate::errors::raise;

/// Handlers need the interpreter's lock, for which another thread may make us wait.
const INTERVAL: Duration = Duration::from_millis(100);

thread_local!(static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) });

/// Does `work` without the interpreter's lock. It stops if a signal's handler raises, or if
/// `run_options.terminate` is set.
pub(crate) fn detach<T: Send>(
    py: Python<'_>,
    run_options: Option<Py<PyAny>>,
    work: impl Send + FnOnce() -> tensorproof_ir::Result<T>,
) -> PyResult<T> {
    check_terminate(py, run_options.as_ref())?;
    let outcome = py.detach(|| {
        let due = Cell::new(None);
        let should_stop = move || {
            let now = Instant::now();
            if due.get().is_some_and(|due| now < due) || due.replace(Some(now + INTERVAL)).is_none()
            {
                return false;
            }
            Python::attach(|py| py.check_signals().and(check_terminate(py, run_options.as_ref())))
                .map_err(|error| RAISED.set(Some(error)))
                .is_err()
        };
        tensorproof_engine::interruptible(should_stop, work)
    });
    outcome.map_err(|error| RAISED.take().unwrap_or_else(|| raise(error)))
}

fn check_terminate(py: Python<'_>, run_options: Option<&Py<PyAny>>) -> PyResult<()> {
    match run_options {
        Some(options) if options.getattr(py, "terminate")?.is_truthy(py)? => {
            Err(PyInterruptedError::new_err("run_options.terminate is set"))
        }
        _ => Ok(()),
    }
}
