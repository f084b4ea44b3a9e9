//! The native half of the `tensorproof` Python package.

mod arrays;
mod session;

use std::ffi::OsString;

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use tensorproof_ir::{Error, ErrorKind};

pyo3::import_exception!(tensorproof.errors, InvalidError);
pyo3::import_exception!(tensorproof.errors, UnsupportedError);

fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    let mut cause = &error;
    while let Error::File { cause: inner, .. } | Error::Tensor { cause: inner, .. } = cause {
        cause = inner;
    }
    match cause {
        Error::Io(io) => std::io::Error::new(io.kind(), message).into(),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ if error.kind() == ErrorKind::Unsupported => UnsupportedError::new_err(message),
        _ => InvalidError::new_err(message),
    }
}

/// Runs the `tensorproof` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| tensorproof::main(args))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::main;
    #[pymodule_export]
    use super::session::{Session, ValueInfo};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
