//! Memory that starts on a cache line, so that no vector load straddles two.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

/// Bytes in a cache line.
pub const CACHE_LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

// SAFETY: a line is bytes with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// A fixed number of values, aligned to a cache line.
pub struct Buffer<T> {
    lines: Box<[Line]>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let lines = bytemuck::zeroed_slice_box((len * size_of::<T>()).div_ceil(CACHE_LINE));
        Self {
            lines,
            len,
            element: PhantomData,
        }
    }
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Self::zeroed(0)
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

thread_local! {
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
