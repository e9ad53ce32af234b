//! Optimizes tensor graphs with dynamic shapes, and runs them on the CPU.

mod kernel;
