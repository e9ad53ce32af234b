//! Memory that starts on a cache line, so that no vector load straddles two.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapMut, MmapRaw};

/// Bytes in a cache line.
pub const CACHE_LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

// SAFETY: a line is bytes with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// The size of a huge page on x86-64, and on Arm with 4 KiB pages.
const HUGE_PAGE: usize = 2 << 20;

/// The least size of a [`Slab`] that weights share. Only the pages that are written take memory.
const SLAB_BYTES: usize = 32 * HUGE_PAGE;

/// The least size of a buffer that is worth a place in a [`Slab`].
const MIN_LASTING_BYTES: usize = 64 << 10;

/// Huge pages, for one large buffer or for several. Streaming through them misses the TLB far less often, and
/// they take far fewer faults to fill.
struct Slab {
    map: MmapRaw,
    /// The offset of the first byte that no buffer has had.
    used: AtomicUsize,
}

impl Slab {
    fn new(bytes: usize) -> Option<Arc<Self>> {
        let map = MmapRaw::from(MmapMut::map_anon(bytes.checked_add(HUGE_PAGE)?).ok()?);
        // Small pages do too, so a refusal does not matter.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let used = AtomicUsize::new(map.as_ptr().align_offset(HUGE_PAGE));
        Some(Arc::new(Self { map, used }))
    }

    /// Takes `bytes` that no one else will get.
    fn take(&self, bytes: usize) -> Option<*mut u8> {
        let start = self
            .used
            .fetch_add(bytes.next_multiple_of(CACHE_LINE), Ordering::Relaxed);
        if start + bytes > self.map.len() {
            return None;
        }
        Some(self.map.as_mut_ptr().wrapping_add(start))
    }
}

/// A fixed number of values, aligned to a cache line.
pub struct Buffer<T> {
    start: *mut T,
    len: usize,
    /// Keeps the memory alive.
    _owner: (Vec<Line>, Option<Arc<Slab>>),
}

// SAFETY: a buffer owns its values, like a `Box<[T]>`.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        Self::try_zeroed(len).expect("there is memory for a kernel's buffer")
    }

    /// `len` zeros, or `None` if there is not that much memory.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        let bytes = len.checked_mul(size_of::<T>())?;
        let mut lines: Vec<Line> = bytemuck::try_zeroed_vec(bytes.div_ceil(CACHE_LINE)).ok()?;
        Some(Self {
            start: lines.as_mut_ptr().cast(),
            len,
            _owner: (lines, None),
        })
    }

    /// As [`Self::try_zeroed`], for memory that run after run goes through. Much of it gets huge pages.
    pub fn try_reused(len: usize) -> Option<Self> {
        let bytes = len.checked_mul(size_of::<T>())?;
        if bytes < HUGE_PAGE {
            return Self::try_zeroed(len);
        }
        let slab = Slab::new(bytes)?;
        Some(Self {
            start: slab.take(bytes)?.cast(),
            len,
            _owner: (Vec::new(), Some(slab)),
        })
    }

    /// `len` zeros for weights. Such buffers share huge pages, which are freed with the last of them.
    pub fn lasting(len: usize) -> Self {
        let bytes = len * size_of::<T>();
        if bytes < MIN_LASTING_BYTES {
            return Self::zeroed(len);
        }
        if let Some(open) = OPEN_SLAB.take().upgrade()
            && let Some(buffer) = Self::carve(open, len)
        {
            return buffer;
        }
        match Slab::new(bytes.max(SLAB_BYTES)).and_then(|slab| Self::carve(slab, len)) {
            Some(buffer) => buffer,
            None => Self::zeroed(len),
        }
    }

    /// Takes `len` values from `slab` if it has room, and keeps it open for the next buffer.
    fn carve(slab: Arc<Slab>, len: usize) -> Option<Self> {
        let start = slab.take(len * size_of::<T>())?.cast();
        OPEN_SLAB.set(Arc::downgrade(&slab));
        Some(Self {
            start,
            len,
            _owner: (Vec::new(), Some(slab)),
        })
    }
}

/// Ends a group of [`Buffer::lasting`] on this thread, so that two models free their memory apart.
pub fn close_slab() {
    OPEN_SLAB.take();
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Self::zeroed(0)
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: every constructor gives `start` that many zeroed `Pod` values of its own.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> AsRef<[T]> for Buffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

thread_local! {
    static OPEN_SLAB: Cell<Weak<Slab>> = const { Cell::new(Weak::new()) };
    /// A stack, so that each depth of nested use keeps its own buffer from call to call.
    static SCRATCH: RefCell<Vec<Buffer<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `body` `len` aligned values of this thread's scratch memory, holding whatever was left
/// there. Calls may nest. Call it outside `dispatch!`.
pub fn with_scratch<T: Pod, R>(len: usize, body: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len * size_of::<T>();
    let kept = SCRATCH
        .with_borrow_mut(Vec::pop)
        .filter(|buffer| buffer.len() >= bytes);
    let mut buffer = kept.unwrap_or_else(|| Buffer::zeroed(bytes));
    let result = body(bytemuck::cast_slice_mut(&mut buffer[..bytes]));
    SCRATCH.with_borrow_mut(|stack| stack.push(buffer));
    result
}
