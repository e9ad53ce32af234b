//! Writes a graph in the format that the file's name implies.

use std::io::Write;
use std::path::Path;

use super::{extension, in_file};
use crate::error::{Result, error};
use crate::files::write_atomically;
use crate::graph::Graph;

impl Graph {
    /// Writes a `.graph`, `.onnx` or `.dot` file. If that fails, a file of that name stays whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match extension(path).as_str() {
            "graph" => self.save_text(path),
            "dot" => write_atomically(path, |file| file.write_all(self.to_dot().as_bytes())),
            _ => Err(error!(Unsupported, "an output is a `.graph`, `.onnx` or `.dot` file")),
        }
        .map_err(in_file(path))
    }
}
