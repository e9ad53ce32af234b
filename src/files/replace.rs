//! Writes a file so that a failure leaves the old one whole, and success changes only its contents.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use super::folder_of;
use crate::error::{Error, Result};

/// How many links may lead to a file. Linux stops at the same number.
const MAX_LINKS: usize = 40;

/// What the bytes for a path go to, once its links are followed.
enum Destination {
    /// A plain file, which need not exist yet.
    File(PathBuf),
    /// A device, a pipe, or a file that is already open, such as standard output.
    Stream,
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::Error::other("this is a folder, not a file"));
        }
        if path.exists() && !path.is_file() {
            return Ok(Self::Stream);
        }
        // `canonicalize` would fail on a link to a file that is still to be made.
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let folder = folder_of(&path).canonicalize()?;
            // An entry of these folders stands for a descriptor, which a rename would not reach.
            if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
                return Ok(Self::Stream);
            }
            if !path.is_symlink() {
                return Ok(Self::File(path));
            }
            path = folder.join(path.read_link()?);
        }
        Err(io::Error::other("its links go round in a circle"))
    }
}

/// Writes a temporary file, and puts it in the place of `path` once it is complete.
///
/// Links are followed, and a file that is replaced passes on its permissions and its owner.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let written = Destination::of(path).and_then(|destination| match destination {
        Destination::File(file) => replace(&file, file.metadata().ok(), write),
        Destination::Stream => stream(path, write),
    });
    written.map_err(|cause| Error::io(path, cause))
}

/// Writes the side file `name` of the model at `model`, no more widely readable than that.
pub fn write_beside(
    model: &Path,
    name: &str,
    write: impl Fn(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    for folder in folders_of(model).map_err(|cause| Error::io(model, cause))? {
        let path = folder.join(name);
        let like = model.metadata().ok().filter(Metadata::is_file);
        replace(&path, like, &write).map_err(|cause| Error::io(&path, cause))?;
    }
    Ok(())
}

/// The folders in which readers look for a model's side files. They look beside the path that
/// they are given, so a link into another folder makes two.
pub fn folders_of(model: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = vec![folder_of(model).canonicalize()?];
    if let Destination::File(file) = Destination::of(model)? {
        folders.push(folder_of(&file).canonicalize()?);
    }
    folders.dedup();
    Ok(folders)
}

fn replace(
    path: &Path,
    like: Option<Metadata>,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    // Opening the file ourselves gives it a new file's usual permissions.
    let file = tempfile::Builder::new().make_in(folder_of(path), |name| File::create_new(name))?;
    if let Some(old) = like {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Most users may keep a file's group, but only root may give a file away.
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = fchown(&file, Some(old.uid()), None);
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    fill(file.as_file(), write)?;
    file.persist(path)?;
    Ok(())
}

/// A stream cannot seek or take bytes back, so it gets a copy of a finished file.
fn stream(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut finished = tempfile::tempfile()?;
    fill(&finished, write)?;
    finished.rewind()?;
    io::copy(&mut finished, &mut File::options().append(true).open(path)?)?;
    Ok(())
}

fn fill(
    file: &File,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    writer.flush()
}
