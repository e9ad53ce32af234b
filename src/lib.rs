//! Optimizes tensor graphs with dynamic shapes in an e-graph, and runs them on the CPU.
//!
//! A [`Graph`] is read by [`Graph::load`] or a [`Loader`], or made with a [`Builder`]. An [`Optimizer`]
//! saturates it with [`Rules`] and extracts the cheapest form that a [`Target`] allows, which
//! [`Graph::save`] writes. [`Graph::compile`] optimizes for the CPU and plans a [`Model`], which runs
//! at every size that meets the graph's [constraints](Graph::constraints).
//!
//! ```
//! use eggshape::{Graph, Tensor};
//!
//! let graph = Graph::parse("(graph 1) (input x f32 N 2) (let y (mean x (list 1) false)) (output y)")?;
//! let outputs = graph.compile()?.run([("x", Tensor::new(&[2, 2], vec![1f32, 2.0, 3.0, 5.0])?)])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [1.5, 4.0]);
//! # Ok::<(), eggshape::Error>(())
//! ```
//!
//! A compiler that embeds the library reads a result through [`Graph::nodes`], and may bring a
//! [target](Target::new) and [`Kernel`]s of its own, as `examples/embed.rs` does.
//!
//! Inside, each module uses only those before it: `kernel`; `dim` and `tensor`; `op`; `lang`; `graph`;
//! `onnx` and `paddle`; `runtime`; `egraph`; `optimize`; `api`. `docs/architecture.md` gives their jobs.

mod api;
mod cancel;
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

pub use api::{
    Checker, Comparison, Compiler, Halved, Kernel, KernelCall, Loader, Model, NanOrigin, Precision,
    Saved, Saver, model_files, save_npz,
};
pub use cancel::cancellable;
pub use dim::{Constraint, Dim, Operator, Verdict};
pub use egraph::Stop;
pub use error::{Diagnostic, Error, ErrorKind, LeftOver, Result};
pub use graph::{Arguments, Builder, Graph, Input, NodeView as Node, Parameter};
pub use lang::{RuleInfo, Rules};
pub use onnx::{DeclaredDim, Metadata};
pub use op::{NodeId, Type};
pub use optimize::{
    Approximation, Attempt, Candidate, Finding, Optimizer, Outcome, Report, Rewrite, Target,
};
pub use runtime::{Profile, ProfileStep};
pub use tensor::{DType, Element, OwnedBytes, Tensor};

/// The kernels, for the benchmarks only. No part of the API.
#[doc(hidden)]
pub mod __kernel {
    pub use crate::kernel::*;
}

/// The README's example runs as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
