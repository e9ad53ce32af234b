//! The result of a step: a layout over memory that other values may share.

use std::sync::Arc;

use bytemuck::Pod;

use super::call::stored_as;
use crate::error::{Error, Result, error};
use crate::kernel::copy::copy;
use crate::kernel::{Axes, Buffer, Cpu, Layout, View};
use crate::tensor::{DType, Memory, Tensor};

/// Evaluates `$body` with `$T` as a plain type of the size of `$dtype`, for moving elements.
macro_rules! by_size {
    ($dtype:expr, $T:ident => $body:expr) => {
        by_size!($dtype, $T => $body; 1 u8, 2 u16, 4 u32, 8 u64, _ [u64; 2])
    };
    ($dtype:expr, $T:ident => $body:expr; $($size:tt $type:ty),*) => {
        match $dtype.size() {
            $($size => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(super) use by_size;

/// Where the elements of a value lie.
#[derive(Clone, Default)]
pub enum Storage {
    /// There are none.
    #[default]
    Nothing,
    /// In a buffer of the workspace.
    Buffer(usize),
    /// In an input, a constant or the result of a plain evaluation. Always aligned.
    Shared(Memory),
    /// The value is no tensor, but all the outputs of a foreign call.
    Results(Arc<[Tensor]>),
}

#[derive(Clone)]
pub struct Value {
    pub storage: Storage,
    pub dtype: DType,
    pub layout: Layout,
}

impl Default for Value {
    fn default() -> Self {
        Self {
            storage: Storage::Nothing,
            dtype: DType::U8,
            layout: Layout::default(),
        }
    }
}

impl Value {
    /// Shares the elements of `tensor`, or copies them if they are not aligned, as in a mapped file.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let dtype = tensor.dtype();
        if let Some((memory, axis)) = tensor.as_growing() {
            return Ok(Self {
                storage: Storage::Shared(memory.clone()),
                dtype,
                layout: growing_layout(tensor.shape(), axis),
            });
        }
        let mut bytes = tensor.memory().clone();
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size().min(8)) {
            bytes = Memory::copy_of(&bytes)?;
            tensor.release();
        }
        Ok(Self {
            storage: Storage::Shared(bytes),
            dtype,
            layout: Layout::dense(tensor.shape()),
        })
    }

    /// All the outputs of a call.
    pub fn results(results: Vec<Tensor>) -> Self {
        Self {
            storage: Storage::Results(results.into()),
            ..Self::default()
        }
    }

    /// Whether it is all of some memory that grows, as one entry of `axis` after another.
    pub fn fills_growing_memory(&self, axis: usize) -> bool {
        let Storage::Shared(memory) = &self.storage else {
            return false;
        };
        memory.is_growing()
            && memory.len() == self.layout.count() * self.dtype.size()
            && self
                .layout
                .permuted(&outermost(axis, self.layout.rank()))
                .is_dense()
    }

    /// An axis for which [`Self::fills_growing_memory`] holds.
    pub fn growing_axis(&self) -> Option<usize> {
        (0..self.layout.rank()).find(|&axis| self.fills_growing_memory(axis))
    }

    /// The value with its memory at hand.
    pub fn operand<'a>(&'a self, buffers: &'a [Buffer<u8>]) -> Operand<'a> {
        let bytes: &[u8] = match &self.storage {
            Storage::Buffer(index) => &buffers[*index],
            Storage::Shared(bytes) => bytes,
            Storage::Nothing | Storage::Results(_) => &[],
        };
        Operand { value: self, bytes }
    }
}

/// A value to read.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub value: &'a Value,
    pub bytes: &'a [u8],
}

impl<'a> Operand<'a> {
    /// All of its memory as `T`s, which have the size of the dtype.
    pub fn elements<T: Pod>(self) -> &'a [T] {
        match self.bytes.len() / size_of::<T>() {
            // An empty slice need not be aligned.
            0 => &[],
            count => bytemuck::cast_slice(&self.bytes[..count * size_of::<T>()]),
        }
    }

    /// The elements where they lie.
    pub fn view<T: Pod>(self) -> View<'a, T> {
        View {
            values: self.elements(),
            layout: self.value.layout.clone(),
        }
    }

    /// The bytes of the elements in row-major order, if they lie so.
    pub fn dense_bytes(self) -> Option<&'a [u8]> {
        let Value { layout, dtype, .. } = self.value;
        let start = layout.offset * dtype.size();
        if !layout.is_dense() {
            return None;
        }
        Some(&self.bytes[start..][..layout.count() * dtype.size()])
    }

    /// Copies the elements to the places of `out` that `layout` names.
    pub fn copy_to(self, cpu: &Cpu, out: &mut [u8], layout: &Layout) {
        by_size!(self.value.dtype, T => copy::<T>(cpu, &self.view(), bytemuck::cast_slice_mut(out), layout));
    }

    /// A tensor that outlives the run.
    pub fn to_tensor(self, cpu: &Cpu) -> Result<Tensor> {
        let Value {
            storage,
            dtype,
            layout,
        } = self.value;
        if let Storage::Shared(memory) = storage
            && let Some(axis) = self.value.growing_axis()
        {
            return Ok(Tensor::growing(*dtype, &layout.shape, axis, memory.clone()));
        }
        let bytes = match (storage, self.dense_bytes()) {
            (Storage::Shared(all), Some(part)) => all.slice_ref(part),
            _ => {
                let mut dense = allocate(layout.count() * dtype.size())?;
                self.copy_to(cpu, &mut dense, &Layout::dense(&layout.shape));
                Memory::heap(dense)
            }
        };
        Tensor::from_memory(*dtype, &layout.shape, bytes)
    }
}

/// The axes of a tensor with `axis` moved to the front.
pub fn outermost(axis: usize, rank: usize) -> Axes<usize> {
    let others = (0..rank).filter(|&other| other != axis);
    [axis].into_iter().chain(others).collect()
}

/// How a tensor lies in memory that grows along `axis`.
pub fn growing_layout(shape: &[usize], axis: usize) -> Layout {
    stored_as(shape, &outermost(axis, shape.len()))
}

/// Aligned zeros, or an error where an allocation would abort.
pub fn allocate(bytes: usize) -> Result<Buffer<u8>> {
    Buffer::try_zeroed(bytes).ok_or_else(|| too_large(bytes))
}

fn too_large(bytes: usize) -> Error {
    error!(Limit, "cannot allocate {bytes} bytes")
}

/// The first `bytes` of `buffer`, which is replaced if it is too small.
pub fn reserve(buffer: &mut Buffer<u8>, bytes: usize) -> Result<&mut [u8]> {
    if buffer.len() < bytes {
        // Freed first, so that the two never take memory at once.
        *buffer = Buffer::default();
        *buffer = Buffer::try_reused(bytes).ok_or_else(|| too_large(bytes))?;
    }
    Ok(&mut buffer[..bytes])
}
