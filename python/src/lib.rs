//! `eggshape._native`: the public Rust API, as thin Python classes.
//!
//! What users call is written in Python on top of these, and `_native.pyi` has their types.

mod arrays;
#[path = "../../src/cli/mod.rs"]
mod cli;
mod graph;
mod model;
mod rules;
mod work;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::graph::{Graph, has_bf16, model_files};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::rules::Rules;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and returns its status. Bad usage and `--help` end the process.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        let status = py.detach(|| crate::cli::main(arguments));
        u8::from(status != ExitCode::SUCCESS)
    }
}
