//! What release 0.1.0 offered, and so every later one must: see `docs/limits.md`.
//!
//! These tests pass on that release too. If one fails, mend the product; never change the test.

mod api;
mod commands;
mod files;

use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A file that `tests/data/make_released.py` recorded.
fn recorded(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    root.join("tests/data/released/0.1.0").join(name)
}

/// The lines of a recorded list, which has at least one.
fn listed(name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(recorded(name)).unwrap();
    assert!(!text.is_empty(), "{name} is empty");
    text.lines().map(String::from).collect()
}

/// A folder with the files of a recorded archive.
fn unpacked(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let file = std::fs::File::open(recorded(name)).unwrap();
    let mut archive = zip::ZipArchive::new(file).unwrap();
    archive.extract(folder.path()).unwrap();
    folder
}
