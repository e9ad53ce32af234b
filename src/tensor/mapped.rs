//! Files mapped into memory, so that weights are read only when and where they are used.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use super::{DType, Tensor};
use crate::error::{Error, Result};
use crate::files::refuse_lfs_pointer;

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
        Ok(Tensor {
            file: Some(self.clone()),
            ..Tensor::from_shared(dtype, shape, bytes)?
        })
    }
}

impl Tensor {
    /// Lets the system take back the pages of a mapped tensor. They return if it is read again.
    pub(crate) fn release(&self) {
        #[cfg(unix)]
        if let Some(MappedFile(map)) = &self.file
            && map.as_ptr_range().contains(&self.bytes.as_ptr())
        {
            let start = self.bytes.as_ptr().addr() - map.as_ptr().addr();
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range was just found to lie in the map, which is backed by the file and
            // never written, so dropped pages come back with the same contents.
            let _ = unsafe { map.unchecked_advise_range(advice, start, self.bytes.len()) };
        }
    }
}
