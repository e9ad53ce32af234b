//! The integration tests, as one binary, so that they are linked once.

mod arrays;
#[cfg(unix)]
mod bad_input;
mod bodies;
mod cli;
mod cuts;
mod embedding;
mod export;
mod files;
mod fuzz;
mod library;
mod linear_maps;
mod manual;
mod onnx;
mod optimize;
mod paddle;
mod precision;
mod random;
mod rules;
mod semantics;
mod support;
mod targets;
mod wire;
mod written;
