//! Memory that is appended to while its earlier bytes are read, as a decoder's cache is.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{DType, Memory, Tensor};
use crate::error::{Result, error};
use crate::kernel::Buffer;

/// An allocation with bytes to spare. Each is written once, before anything can read it.
pub struct Room {
    start: *mut u8,
    capacity: usize,
    /// How many bytes have been given to a writer.
    claimed: AtomicUsize,
    _buffer: Buffer<u8>,
}

// SAFETY: it owns its bytes, and `claimed` gives each to one writer.
unsafe impl Send for Room {}
// SAFETY: as above.
unsafe impl Sync for Room {}

/// The first bytes of a room, which have all been written.
pub struct Prefix {
    pub(super) room: Arc<Room>,
    len: usize,
}

impl AsRef<[u8]> for Prefix {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: only `Room::append` makes a prefix, of bytes that are never written again.
        unsafe { std::slice::from_raw_parts(self.room.start, self.len) }
    }
}

impl Room {
    /// The first `len` bytes and then `more` from `fill`, unless something else follows those already.
    fn append(
        self: &Arc<Self>,
        len: usize,
        more: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Memory> {
        if more > self.capacity - len {
            return None;
        }
        self.claimed
            .compare_exchange(len, len + more, Relaxed, Relaxed)
            .ok()?;
        // SAFETY: these bytes lie within the buffer, and were just claimed.
        fill(unsafe { std::slice::from_raw_parts_mut(self.start.add(len), more) });
        Some(Memory::in_room(Prefix {
            room: Arc::clone(self),
            len: len + more,
        }))
    }
}

impl Memory {
    /// `len` aligned bytes from `fill`, with room for half as many again.
    pub fn growing(len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let capacity = len.saturating_add(len / 2);
        let buffer = Buffer::try_zeroed(capacity);
        let mut buffer = buffer.ok_or_else(|| error!(Limit, "cannot allocate {capacity} bytes"))?;
        let room = Arc::new(Room {
            start: buffer.as_mut_ptr(),
            capacity,
            claimed: AtomicUsize::new(0),
            _buffer: buffer,
        });
        Ok(room.append(0, len, fill).expect("a new room is empty"))
    }

    /// These bytes and then `more` from `fill`, if they can be added in place.
    pub fn appended(&self, more: usize, fill: impl FnOnce(&mut [u8])) -> Option<Self> {
        let room = self
            .room()
            .filter(|room| room.start.cast_const() == self.as_ptr())?;
        room.append(self.len(), more, fill)
    }

    pub fn is_growing(&self) -> bool {
        self.room().is_some()
    }
}

/// How a tensor in growing memory lies: with the axis that grows outermost, and the others in order.
pub struct Growth {
    axis: usize,
    /// A copy, for whoever asks for the elements in row-major order.
    row_major: OnceLock<Memory>,
}

impl Tensor {
    /// A tensor over growing `memory`, which holds one entry of `axis` after another.
    pub(crate) fn growing(dtype: DType, shape: &[usize], axis: usize, memory: Memory) -> Self {
        assert_eq!(memory.len(), shape.iter().product::<usize>() * dtype.size());
        let growth = Growth {
            axis,
            row_major: OnceLock::new(),
        };
        Self {
            dtype,
            shape: shape.to_vec(),
            stored: memory,
            growth: Some(Arc::new(growth)),
        }
    }

    /// The memory of a tensor that grows, and the axis that is outermost there.
    pub(crate) fn as_growing(&self) -> Option<(&Memory, usize)> {
        Some((&self.stored, self.growth.as_ref()?.axis))
    }

    /// For a cache that [grows in place](crate::Model::run), its bytes where they lie, and how many
    /// lie between two entries of each axis. `None` for any other tensor.
    ///
    /// Every other way to read such a tensor makes a row-major copy first.
    pub fn strided_bytes(&self) -> Option<(&[u8], Vec<usize>)> {
        let (memory, outermost) = self.as_growing()?;
        let mut strides = vec![0; self.shape.len()];
        let mut stride = self.dtype.size();
        for axis in (0..self.shape.len())
            .rev()
            .filter(|&axis| axis != outermost)
        {
            strides[axis] = stride;
            stride *= self.shape[axis];
        }
        strides[outermost] = stride;
        Some((memory, strides))
    }

    /// The elements in row-major order.
    pub(crate) fn memory(&self) -> &Memory {
        let Some(growth) = &self.growth else {
            return &self.stored;
        };
        growth.row_major.get_or_init(|| {
            let lines: usize = self.shape[..growth.axis].iter().product();
            let entries = self.shape[growth.axis];
            let run = self.stored.len() / (lines * entries);
            let mut dense = Buffer::zeroed(self.stored.len());
            for (index, from) in self.stored.chunks(run).enumerate() {
                let place = index % lines * entries + index / lines;
                dense[place * run..][..run].copy_from_slice(from);
            }
            Memory::heap(dense)
        })
    }
}
