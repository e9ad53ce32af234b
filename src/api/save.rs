//! Writes a graph in the format that the file's name implies.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use super::{extension, in_file};
use crate::error::{Result, error};
use crate::files::write_atomically;
use crate::graph::Graph;
use crate::onnx;
use crate::optimize::{Optimizer, Target};

/// Saves graphs with other settings than [`Graph::save`] has.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Saver {
    external_data: bool,
}

impl Saver {
    /// A saver that keeps an ONNX model in one file, unless it is past 2 GB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the weights of an ONNX model in a side file, whatever their size.
    pub fn external_data(mut self, external: bool) -> Self {
        self.external_data = external;
        self
    }

    /// Writes a `.graph`, `.onnx` or `.dot` file. If that fails, a file of that name stays whole.
    pub fn save(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match extension(path).as_str() {
            "graph" => graph.save_text(path),
            "onnx" => {
                lowered(graph).and_then(|graph| onnx::export(&graph, path, self.external_data))
            }
            "dot" => write_atomically(path, |file| file.write_all(graph.to_dot().as_bytes())),
            _ => Err(error!(
                Unsupported,
                "an output is a `.graph`, `.onnx` or `.dot` file"
            )),
        }
        .map_err(in_file(path))
    }
}

impl Graph {
    /// Writes a `.graph`, `.onnx` or `.dot` file, as [`Saver::save`] does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Saver::new().save(self, path)
    }

    /// The opset of the ONNX model that it came from, or was optimized for. For any other graph, 18.
    pub fn opset(&self) -> i64 {
        onnx::opset(self)
    }

    /// The graph that saving this one as ONNX, and loading that file, would give.
    pub fn through_onnx(&self) -> Result<Self> {
        onnx::reread(&*lowered(self)?)
    }
}

/// The graph in ONNX's ops. Only what is in others is rewritten.
fn lowered(graph: &Graph) -> Result<Cow<'_, Graph>> {
    if onnx::is_lowered(graph) {
        return Ok(Cow::Borrowed(graph));
    }
    let optimizer = Optimizer::new()
        .target(Target::onnx(graph.opset()))
        .lower_only(true);
    Ok(Cow::Owned(optimizer.optimize(graph)?.0))
}
