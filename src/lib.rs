//! Optimizes tensor graphs with dynamic shapes, and runs them on the CPU.

mod api;
mod dim;
mod egraph;
mod error;
mod files;
mod graph;
mod kernel;
mod lang;
mod onnx;
mod op;
mod optimize;
mod paddle;
mod random;
mod runtime;
mod tensor;

pub use api::{Comparison, Compiler, Loader, Model, Saver, save_npz};
pub use dim::{Constraint, Dim, Verdict};
pub use egraph::Stop;
pub use error::{Error, ErrorKind, Result};
pub use graph::{Arguments, Builder, Graph, Input};
pub use lang::{RuleInfo, Rules};
pub use op::{NodeId, Type};
pub use optimize::{Candidate, Finding, Optimizer, Report, Target};
pub use runtime::Profile;
pub use tensor::{DType, Element, Tensor};

/// The kernels, for the benchmarks only. No part of the API.
#[doc(hidden)]
pub mod __kernel {
    pub use crate::kernel::*;
}
