//! The side file that holds the large constants of a `.graph` or an `.onnx` file.
//!
//! Its name has a hash of its contents. So a new one never replaces the one that the old model
//! points at, and a model can never be read with the weights of another.

use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::error::Result;
use crate::files::{folder_of, write_atomically};
use crate::tensor::Tensor;

/// Each piece starts on a cache line, so that a mapped file can be read in place.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub struct Store {
    /// Each with its offset.
    pieces: Vec<(usize, Tensor)>,
    end: usize,
}

impl Store {
    /// Adds data, and returns its offset.
    pub fn add(&mut self, data: &Tensor) -> usize {
        let offset = self.end.next_multiple_of(ALIGNMENT);
        self.end = offset + data.bytes().len();
        self.pieces.push((offset, data.clone()));
        offset
    }

    /// Writes the side file of the model at `path`, if it needs one, and returns its name.
    pub fn save_beside(&self, path: &Path) -> Result<Option<String>> {
        if self.pieces.is_empty() {
            return Ok(None);
        }
        let mut hasher = rustc_hash::FxHasher::default();
        for (_, data) in &self.pieces {
            hasher.write(data.bytes());
            data.release();
        }
        let name = format!("{}{:016x}{SUFFIX}", prefix(path), hasher.finish());
        write_atomically(&folder_of(path).join(&name), |file| {
            let mut end = 0;
            for (offset, data) in &self.pieces {
                io::copy(&mut io::repeat(0).take((offset - end) as u64), file)?;
                file.write_all(data.bytes())?;
                data.release();
                end = offset + data.bytes().len();
            }
            Ok(())
        })?;
        Ok(Some(name))
    }

    /// Removes the side files of earlier models at `path`. One that will not go does no harm.
    pub fn remove_stale(path: &Path, current: Option<&str>) {
        let prefix = prefix(path);
        for entry in folder_of(path).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let hash = name
                .strip_prefix(&prefix)
                .and_then(|rest| rest.strip_suffix(SUFFIX))
                .unwrap_or_default();
            if hash.len() == 16
                && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
                && current != Some(&name)
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

const SUFFIX: &str = ".data";

fn prefix(path: &Path) -> String {
    format!(
        "{}.",
        path.file_name().unwrap_or_default().to_string_lossy()
    )
}
