//! The bytes of a tensor, and who owns them.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::MappedFile;
use super::growing::{Prefix, Room};
use crate::error::{Result, error};
use crate::kernel::Buffer;

/// Shared, immutable bytes. They are not always aligned, as they may lie anywhere in a file.
#[derive(Clone)]
pub struct Memory {
    bytes: Bytes,
    owner: Owner,
}

/// What `Bytes` keeps alive but does not tell.
#[derive(Clone)]
enum Owner {
    Unknown,
    /// A file, whose pages can be given back to the system.
    File(MappedFile),
    /// An aligned allocation, which its last holder may write to.
    Heap(Arc<dyn Allocation>),
    /// An aligned allocation that may be appended to.
    Growing(Arc<Room>),
}

trait Allocation: DerefMut<Target = [u8]> + Send + Sync {}

impl<T: DerefMut<Target = [u8]> + Send + Sync> Allocation for T {}

/// The one reference to an allocation that all the `Bytes` over it share.
struct Reader(Arc<dyn Allocation>);

impl AsRef<[u8]> for Reader {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Memory {
    /// Takes over an aligned allocation, so that [`Memory::into_owned`] can hand it on.
    pub fn heap(allocation: impl DerefMut<Target = [u8]> + Send + Sync + 'static) -> Self {
        let allocation: Arc<dyn Allocation> = Arc::new(allocation);
        Self {
            bytes: Bytes::from_owner(Reader(Arc::clone(&allocation))),
            owner: Owner::Heap(allocation),
        }
    }

    /// An aligned copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        Ok(Self::heap(aligned_copy(bytes)?))
    }

    /// Bytes that may lie in `file`.
    pub(super) fn in_file(bytes: Bytes, file: MappedFile) -> Self {
        Self {
            bytes,
            owner: Owner::File(file),
        }
    }

    pub(super) fn in_room(prefix: Prefix) -> Self {
        Self {
            owner: Owner::Growing(Arc::clone(&prefix.room)),
            bytes: Bytes::from_owner(prefix),
        }
    }

    pub(super) fn room(&self) -> Option<&Arc<Room>> {
        match &self.owner {
            Owner::Growing(room) => Some(room),
            _ => None,
        }
    }

    /// The memory of `part`, which must lie within this one.
    pub fn slice_ref(&self, part: &[u8]) -> Self {
        Self {
            bytes: self.bytes.slice_ref(part),
            owner: self.owner.clone(),
        }
    }

    pub(super) fn shared_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Lets the system take back the pages of a mapped file. They return if they are read again.
    pub(super) fn release(&self) {
        if let Owner::File(file) = &self.owner {
            file.release(&self.bytes);
        }
    }

    /// The allocation itself if nothing else refers to it, and otherwise a copy.
    pub(super) fn into_owned(self) -> Result<OwnedBytes> {
        let Owner::Heap(mut allocation) = self.owner else {
            return OwnedBytes::copy_of(&self.bytes);
        };
        if self.bytes.is_empty() {
            // An empty `Bytes` does not point into its owner.
            return OwnedBytes::copy_of(&[]);
        }
        let start = self.bytes.as_ptr().addr() - allocation.as_ptr().addr();
        let range = start..start + self.bytes.len();
        // If these were the last `Bytes` over the allocation, its `Reader` goes with them.
        drop(self.bytes);
        match Arc::get_mut(&mut allocation) {
            Some(_) => Ok(OwnedBytes { allocation, range }),
            None => OwnedBytes::copy_of(&allocation[range]),
        }
    }
}

impl From<Bytes> for Memory {
    fn from(bytes: Bytes) -> Self {
        Self {
            bytes,
            owner: Owner::Unknown,
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

fn aligned_copy(bytes: &[u8]) -> Result<Buffer<u8>> {
    let Some(mut copy) = Buffer::try_zeroed(bytes.len()) else {
        return Err(error!(Limit, "cannot allocate {} bytes", bytes.len()));
    };
    copy.copy_from_slice(bytes);
    Ok(copy)
}

/// The elements of a tensor as bytes that nothing else refers to, and so may be written.
///
/// They are aligned for their dtype, and stay in place when this value moves.
/// [`Tensor::into_bytes`](super::Tensor::into_bytes) makes one.
pub struct OwnedBytes {
    /// Never cloned.
    allocation: Arc<dyn Allocation>,
    range: std::ops::Range<usize>,
}

impl OwnedBytes {
    fn copy_of(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            allocation: Arc::new(aligned_copy(bytes)?),
            range: 0..bytes.len(),
        })
    }
}

impl Deref for OwnedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.allocation[self.range.clone()]
    }
}

impl DerefMut for OwnedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        let allocation = Arc::get_mut(&mut self.allocation).expect("owned bytes are not shared");
        &mut allocation[self.range.clone()]
    }
}

impl fmt::Debug for OwnedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OwnedBytes({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_holder_gets_the_allocation_and_the_others_get_copies() {
        let whole = Memory::copy_of(&[1, 2, 3, 4]).unwrap();
        let part = whole.slice_ref(&whole[1..3]);
        let address = part.as_ptr();

        let mut copy = whole.into_owned().unwrap();
        copy.fill(9);
        assert_eq!(*part, [2, 3]);

        let original = part.into_owned().unwrap();
        assert_eq!((original.as_ptr(), &*original), (address, &[2, 3][..]));
    }

    #[test]
    fn plain_bytes_over_an_allocation_count_as_a_holder() {
        let memory = Memory::copy_of(&[1, 2]).unwrap();
        let bytes = memory.shared_bytes();
        memory.into_owned().unwrap().fill(9);
        assert_eq!(*bytes, [1, 2]);
    }
}
