//! Files: reading them, replacing them whole, and tidying the side files that hold weights.

mod replace;
mod side;

use std::path::{Component, Path, PathBuf};

pub use replace::{write_atomically, write_beside};
pub use side::{OldSideFiles, side_file_name};

use crate::error::{Error, Result, ensure};

/// How a file starts that Git LFS has left in place of the real one.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    ensure!(
        !start.starts_with(LFS_POINTER),
        Model,
        "this is a Git LFS pointer; fetch the real file with `git lfs pull`"
    );
    Ok(())
}

/// The contents of a UTF-8 text file.
pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// The file that the model at `model` calls `name`, which must lie within the model's folder.
///
/// Caches keep a model and its weights as links into one store, so the folder that the model's own
/// link leads to counts too.
pub fn file_beside(model: &Path, name: &str) -> Result<PathBuf> {
    let outside = format!("the data file `{name}` lies outside the model's folder");
    let descends = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(descends, Model, "{outside}");

    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
    let path = folder_of(model).join(name);
    let target = real(&path)?;
    let is_inside =
        target.starts_with(real(folder_of(model))?) || target.starts_with(folder_of(&real(model)?));
    ensure!(is_inside, Model, "{outside}");
    ensure!(
        target.is_file(),
        Io,
        "{}: this is not a file",
        path.display()
    );
    Ok(path)
}
