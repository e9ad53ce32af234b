//! Reading text, and writing files so that a failure leaves the old ones whole.

use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result, ensure, error};

/// How a file starts that Git LFS has left in place of the real one.
pub const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    let is_pointer = start.starts_with(LFS_POINTER);
    ensure!(
        !is_pointer,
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
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The file that the model at `model` calls `name`, which must lie within the model's folder.
///
/// Caches keep a model and its weights as links into one store, so the folder that the model's own
/// link leads to counts too.
pub fn file_beside(model: &Path, name: &str) -> Result<PathBuf> {
    let outside = || {
        error!(
            Model,
            "the data file `{name}` lies outside the model's folder"
        )
    };
    if !Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
    let path = folder_of(model).join(name);
    let target = real(&path)?;
    if !target.starts_with(real(folder_of(model))?)
        && folder_of(&target) != folder_of(&real(model)?)
    {
        return Err(outside());
    }
    ensure!(
        target.is_file(),
        Io,
        "{}: this is not a file",
        path.display()
    );
    Ok(path)
}

/// Writes a temporary file beside `path`, and renames it once it is complete.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&std::fs::File>) -> io::Result<()>,
) -> Result<()> {
    // The rename would replace a device or a pipe, not write to it.
    ensure!(
        !path.exists() || path.is_file(),
        Io,
        "{}: this is not a plain file",
        path.display()
    );
    let attempt = || -> io::Result<()> {
        // Opening the file ourselves gives it a new file's usual permissions.
        let file = tempfile::Builder::new()
            .make_in(folder_of(path), |name| std::fs::File::create_new(name))?;
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.persist(path)?;
        Ok(())
    };
    attempt().map_err(|cause| Error::io(path, cause))
}
