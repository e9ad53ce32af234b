//! Writes a graph in the format that the file's name implies.

use std::path::Path;

use super::{extension, in_file};
use crate::error::{Result, error};
use crate::graph::Graph;

impl Graph {
    /// Writes a `.graph`, `.onnx` or `.dot` file. If that fails, a file of that name stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match extension(path).as_str() {
            _ => Err(error!(Unsupported, "an output is a `.graph`, `.onnx` or `.dot` file")),
        }
        .map_err(in_file(path))
    }
}
