//! Our errors as Python's exceptions.

use pyo3::PyErr;
use pyo3::exceptions::PyMemoryError;
use tensorproof_ir::{Error, ErrorKind};

pyo3::import_exception!(tensorproof.errors, InvalidError);
pyo3::import_exception!(tensorproof.errors, UnsupportedError);

pub(crate) fn raise(error: Error) -> PyErr {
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
