//! Writes a graph in the format that the file's name implies.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use super::{extension, in_file};
use crate::error::{Result, bail};
use crate::files::{OldSideFiles, write_atomically};
use crate::graph::Graph;
use crate::onnx;
use crate::optimize::{Optimizer, Target};

/// Saves graphs with other settings than [`Graph::save`] has.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Saver {
    external_data: bool,
}

/// What [`Saver::write`] has to tell about a file that it wrote.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// Sentences for the user: what the file assumes, what it leaves out, and which old files stay.
    pub notes: Vec<String>,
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

    /// As [`Saver::write`], without the notes.
    pub fn save(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
        self.write(graph, path)?;
        Ok(())
    }

    /// Writes a `.graph`, `.onnx` or `.dot` file. If that fails, a file of that name stays whole.
    ///
    /// Links are followed, and permissions are kept. The side file of a model that is replaced is
    /// removed only if no other file in its folder refers to it.
    pub fn write(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<Saved> {
        let path = path.as_ref();
        let old_side_files = OldSideFiles::of(path);
        let mut saved = self.write_format(graph, path).map_err(in_file(path))?;
        saved.notes.extend(old_side_files.tidy());
        Ok(saved)
    }

    fn write_format(&self, graph: &Graph, path: &Path) -> Result<Saved> {
        let mut notes = Vec::new();
        match extension(path).as_str() {
            "onnx" => notes = onnx::export(&*lowered(graph)?, path, self.external_data)?,
            "graph" => graph.save_text(path)?,
            "dot" => write_atomically(path, |file| file.write_all(graph.to_dot().as_bytes()))?,
            _ => bail!(
                Unsupported,
                "an output is a `.graph`, `.onnx` or `.dot` file"
            ),
        }
        Ok(Saved { notes })
    }
}

impl Graph {
    /// Writes a `.graph`, `.onnx` or `.dot` file, as [`Saver::save`] does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Saver::new().save(self, path)
    }

    /// The contents of the `.onnx` file that [`Graph::save`] would write. An error past 2 GB.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        onnx::to_bytes(&*lowered(self)?)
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
