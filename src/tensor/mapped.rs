//! Files mapped into memory, so that weights are read only when and where they are used.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use super::{DType, Memory, Tensor};
use crate::error::{Error, Result};
use crate::files::refuse_lfs_pointer;

/// The most of a file that Linux maps for one fault.
#[cfg(unix)]
const HUGE_PAGE: usize = 2 << 20;

/// A read-only map of a whole file. It lasts as long as any tensor that points into it.
#[derive(Clone)]
pub struct MappedFile(Arc<Mmap>);

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path).map_err(|cause| Error::io(path, cause))?;
        if path.is_dir() {
            return Err(Error::io(path, "this is a folder, not a file"));
        }
        // SAFETY: the map is read-only, and we replace files by renaming, never in place. That no
        // other program rewrites a model while it is open is a documented limit.
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io(path, cause))?;
        refuse_lfs_pointer(&map).map_err(|error| error.at(path.display()))?;
        Ok(Self(Arc::new(map)))
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// A tensor over `bytes`, which can be [released](Tensor::release) if they lie in this file.
    pub fn tensor(&self, dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
        Tensor::from_memory(dtype, shape, Memory::in_file(bytes, self.clone()))
    }

    /// Lets the system take back the pages of `part` and those around it, if it lies in this file.
    pub(super) fn release(&self, part: &[u8]) {
        #[cfg(unix)]
        if self.0.as_ptr_range().contains(&part.as_ptr()) {
            let start = part.as_ptr().addr() - self.0.as_ptr().addr();
            // Reading one byte may have mapped a whole huge page of the file.
            let end = (start + part.len())
                .next_multiple_of(HUGE_PAGE)
                .min(self.0.len());
            let start = start / HUGE_PAGE * HUGE_PAGE;
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range lies in the map, which is backed by the file and
            // never written, so dropped pages come back with the same contents.
            let _ = unsafe { self.0.unchecked_advise_range(advice, start, end - start) };
        }
        #[cfg(not(unix))]
        let _ = part;
    }
}
