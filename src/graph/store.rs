//! The side file that holds the large constants of a `.graph` or an `.onnx` file.
//!
//! Its name has a hash of its contents. So a new one never replaces the one that the old model
//! points at, and a model can never be read with the weights of another.

use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::error::Result;
use crate::files::{side_file_name, write_beside};
use crate::tensor::Tensor;

/// Each array starts on a cache line, so that a mapped file can be read in place.
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub struct Store {
    /// Each with its offset.
    arrays: Vec<(usize, Tensor)>,
    end: usize,
}

impl Store {
    /// Adds data, and returns its offset.
    pub fn add(&mut self, data: &Tensor) -> usize {
        let offset = self.end.next_multiple_of(ALIGNMENT);
        self.end = offset + data.bytes().len();
        self.arrays.push((offset, data.clone()));
        offset
    }

    /// Writes the side file of the model at `path`, if it needs one, and returns its name.
    pub fn save_beside(&self, path: &Path) -> Result<Option<String>> {
        if self.arrays.is_empty() {
            return Ok(None);
        }
        let mut hasher = rustc_hash::FxHasher::default();
        for (_, data) in &self.arrays {
            hasher.write(data.bytes());
            data.release();
        }
        let name = side_file_name(path, hasher.finish());
        write_beside(path, &name, |file| {
            let mut end = 0;
            for (offset, data) in &self.arrays {
                io::copy(&mut io::repeat(0).take((offset - end) as u64), file)?;
                file.write_all(data.bytes())?;
                data.release();
                end = offset + data.bytes().len();
            }
            Ok(())
        })?;
        Ok(Some(name))
    }
}
