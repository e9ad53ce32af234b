//! ONNX models: reading them, running what stays opaque, and writing them.
//!
//! Each node of a file becomes a foreign call, `onnx.Name` or `domain.Name`, with a `result` node
//! for each output. Its meaning comes from an `op` form in `rules/onnx/`, where the format's quirks
//! end. A node that has no form, or whose axes or sizes are known only during a run, stays opaque:
//! it is written back as it was read, and the [`resolver`] imports it once its operands are there.

mod annotations;
mod attributes;
mod control;
mod data;
mod export;
mod file;
mod functions;
mod import;
mod metadata;
mod proto;
mod run;
pub mod schema;
mod scopes;

use std::path::Path;

pub use export::{can_write, export, finish, is_lowered, ops_for_sizes, opset, reread, to_bytes};
pub use file::{read_tensor, side_files, write_tensor};
pub use metadata::{DeclaredDim, Metadata};
pub use run::{Compiled, resolver, resolver_with, unsupported};

use crate::error::Result;
use crate::graph::{Graph, Import};
use crate::tensor::MappedFile;

/// What the standard domain, which files call `""` or `ai.onnx`, is called in the names of ops.
const STANDARD: &str = "onnx";

/// Reads a model, cut to `outputs` if there are any. Its weights stay in the mapped files.
pub fn import(path: &Path, options: &Import, outputs: &[String]) -> Result<Graph> {
    let mut maps = data::Maps::default();
    let bytes = maps.add(MappedFile::open(path)?);
    import::model(
        file::decode(bytes, Some(path), &mut maps)?,
        maps,
        options,
        outputs,
    )
}

/// As [`import`], from the contents of a file. Its weights stay in `bytes`.
pub fn import_bytes(bytes: bytes::Bytes, options: &Import, outputs: &[String]) -> Result<Graph> {
    let mut maps = data::Maps::default();
    let model = file::decode(bytes, None, &mut maps)?;
    import::model(model, maps, options, outputs)
}
