//! Questions about the paths on a command line.

use std::path::{Path, PathBuf};

use super::Outcome;

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Whether two paths lead to one file, through any links.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    identity(first).is_some_and(|own| Some(own) == identity(second))
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

/// Whether what is written to `path` goes to standard output, which then must get nothing else.
pub fn is_standard_output(path: &Path) -> bool {
    let standard_output = Path::new("/dev/stdout");
    is_same_file(path, standard_output)
}

/// An error if writing `output` would replace one of the files that the command reads.
pub fn protect(inputs: &[PathBuf], output: &Path) -> Outcome {
    match inputs.iter().find(|input| is_same_file(input, output)) {
        Some(input) => Err(format!(
            "{}: the output would replace `{}`, which this command reads; choose another name",
            output.display(),
            input.display()
        )
        .into()),
        None => Ok(()),
    }
}
