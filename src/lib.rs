//! Optimizes tensor graphs with dynamic shapes, and runs them on the CPU.

mod kernel;

/// The kernels, for the benchmarks only. No part of the API.
#[doc(hidden)]
pub mod __kernel {
    pub use crate::kernel::*;
}
