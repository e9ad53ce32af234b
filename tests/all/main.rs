//! The integration tests, as one binary, so that they are linked once.

mod arrays;
mod cli;
mod export;
mod manual;
mod onnx;
mod optimize;
mod paddle;
mod rules;
#[cfg(unix)]
mod bad_input;
mod fuzz;
mod random;
mod support;
mod wire;
