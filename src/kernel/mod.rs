//! Slices in, slices out: the vectorized and threaded loops that a model runs on.
//!
//! Kernels know nothing of graphs or symbolic sizes. Each takes a [`Cpu`], checks its lengths and
//! strides once, and gives the same bits on any number of threads. A wrong length is a bug of the
//! caller, and panics.
#![allow(unsafe_code)]
#![allow(missing_docs, reason = "public only to the benchmarks")]

mod activation;
pub mod attention;
pub mod blend;
pub mod boxes;
mod buffer;
pub mod conv;
pub mod copy;
mod cpu;
mod epilogue;
pub mod fft;
pub mod gemm;
pub mod integer;
mod layout;
pub mod map;
mod math;
mod matrix;
pub mod narrow_conv;
pub mod norm;
mod peak;
mod pool;
pub mod recurrent;
pub mod reduce;
mod simd;
#[cfg(test)]
mod testing;

pub use activation::Activation;
pub use buffer::{Buffer, close_slab, with_scratch};
pub use cpu::Cpu;
pub use epilogue::{Epilogue, Stage, Stages, Terms};
pub use layout::{Axes, Layout, View, merge_axes};
pub use matrix::{Matrix, MatrixMut};
pub use peak::{byte_multiply_adds, fused_multiply_adds, read_memory};
pub use simd::Level;
