//! The integration tests, as one binary, so that they are linked once.

mod arrays;
mod optimize;
mod rules;
mod support;
