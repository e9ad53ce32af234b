//! The text form of a graph. `docs/graphs.md` defines it; what version 1 means never changes.
//!
//! It shares its tokens and its way of writing a call with rule files, but has a reader of its own:
//! it holds data, not programs, and must not move when the rule language grows.

mod arrays;
mod bodies;
mod read;
#[cfg(test)]
mod tests;
mod values;
mod write;

use std::fmt;
use std::io::Write;
use std::path::Path;

use super::{Graph, Import, Store};
use crate::error::Result;
use crate::files::{read_text, write_atomically};
use crate::lang::Source;

/// The version that brought `if`, `loop` and `scan`, which is the latest.
const BODIES_VERSION: i64 = 2;

impl Graph {
    /// Reads a graph from its text form, which is what [`Display`](fmt::Display) gives.
    ///
    /// ```
    /// let graph = eggshape::Graph::parse("
    ///     (graph 1)
    ///     (input x f32 N 3)
    ///     (let y (relu (add x 1)))
    ///     (output y)
    /// ")?;
    /// assert!(graph.to_string().contains("(let y (relu %1))"));
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_text(text, &Import::default())
    }

    pub(crate) fn parse_text(text: &str, options: &Import) -> Result<Self> {
        read::read(Source::new("<graph>", text), None, options)?.open_subgraphs()
    }

    pub(crate) fn load_text(path: &Path, options: &Import) -> Result<Self> {
        let source = Source::new(&path.display().to_string(), &read_text(path)?);
        read::read(source, Some(path), options)?.open_subgraphs()
    }

    /// The text goes last: until it is in place, the old text and its own side file are untouched.
    pub(crate) fn save_text(&self, path: &Path) -> Result<()> {
        let mut store = Store::default();
        let body = write::body(self, Some(&mut store));
        let side_file = store.save_beside(path)?;
        write_atomically(path, |file| {
            write!(file, "{}{body}", write::header(self, side_file.as_deref()))
        })
    }
}

/// The text form, with every constant inline, however large. [`Graph::save`] keeps those apart.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            write::header(self, None),
            write::body(self, None)
        )
    }
}
