//! The native half of the `tensorproof` Python package.

mod arrays;
mod containers;
mod errors;
mod info;
mod kernel;
mod session;
mod signals;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `tensorproof` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| tensorproof::main(args))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::info::{ModelMetadata, ValueInfo};
    #[pymodule_export]
    use super::kernel::{Reference, write_tensors};
    #[pymodule_export]
    use super::main;
    #[pymodule_export]
    use super::session::Session;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
