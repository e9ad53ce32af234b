//! Which files a model is read from.

use std::path::{Path, PathBuf};

use super::{extension, in_file};
use crate::error::{Error, Result};
use crate::files::{file_beside, read_text};
use crate::lang::{Diagnostics, Reader, Shape, Source};

/// The files that the model at `path` is read from: its own, and those that hold its weights.
///
/// A program can keep its outputs from replacing any of them.
pub fn model_files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let path = path.as_ref();
    let weights = match extension(path).as_str() {
        _ if path.is_dir() => paddle_files(path),
        "onnx" => crate::onnx::side_files(path),
        "graph" => graph_side_files(path),
        _ => Ok(vec![path.with_extension("pdiparams")]),
    };
    let mut files = vec![path.to_owned()];
    files.extend(weights.map_err(in_file(path))?);
    files.retain(|file| file.is_file());
    Ok(files)
}

fn paddle_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |cause| Error::io(folder, cause);
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let file = entry.map_err(unreadable)?.path();
        if matches!(extension(&file).as_str(), "json" | "pdiparams") {
            files.push(file);
        }
    }
    Ok(files)
}

fn graph_side_files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut reader = Reader::new(Source::new("", &read_text(path)?));
    let mut files = Vec::new();
    while let Some(statement) = reader.next(&mut Diagnostics::default()) {
        if let Some(("data", [name])) = statement.call()
            && let Shape::Text(name) = &name.shape
        {
            files.push(file_beside(path, name)?);
        }
    }
    Ok(files)
}
