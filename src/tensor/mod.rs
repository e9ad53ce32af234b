//! Concrete arrays: a dtype, a shape and shared row-major bytes.

mod compare;
mod dtype;
mod growing;
mod index;
mod mapped;
mod memory;
mod minifloat;
mod wide;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;

pub use dtype::{DType, Element};
pub use index::{broadcast_offsets, for_each_index, offsets, strides};
pub use mapped::MappedFile;
pub use memory::{Memory, OwnedBytes};
pub(crate) use wide::in_domain;
pub use wide::{Domain, Wide, read_wide, write_narrow};

use crate::dim::show_shape;
use crate::error::{Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// How much of a tensor goes into its hash.
const HASHED_BYTES: usize = 1024;

/// An immutable row-major array. Clones share the data.
///
/// ```
/// use eggshape::Tensor;
///
/// let tensor = Tensor::new(&[2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.to_vec::<f32>()?[2], 3.0);
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Little-endian, and not always aligned: it may lie anywhere in a mapped file.
    stored: Memory,
    /// With this, the stored bytes are not in row-major order.
    growth: Option<Arc<growing::Growth>>,
}

/// Shows an owner of elements as one of bytes.
struct AsBytes<O, T>(O, PhantomData<T>);

impl<O: AsRef<[T]>, T: bytemuck::NoUninit> AsRef<[u8]> for AsBytes<O, T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.as_ref())
    }
}

/// The number of elements in `shape`. An error if its strides in bytes would not fit an `isize`.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    ensure!(
        shape.len() <= MAX_RANK,
        Limit,
        "a tensor has more than {MAX_RANK} axes"
    );
    let span = shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    let fits = span.is_some_and(|span| span <= isize::MAX as usize / DType::C128.size());
    ensure!(
        fits,
        Limit,
        "a tensor of shape {} is too large",
        show_shape(shape)
    );
    Ok(shape.iter().product())
}

/// An empty vector with room for `count` items, or an error where `Vec` would abort.
pub fn allocate<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| {
        error!(
            Limit,
            "cannot allocate {count} elements of {} bytes",
            size_of::<T>()
        )
    })?;
    Ok(items)
}

/// Collects `count` items, with [`allocate`].
pub fn collect<T>(count: usize, items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut collected = allocate(count)?;
    collected.extend(items);
    Ok(collected)
}

impl Tensor {
    /// A tensor that takes over `values`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        Self::from_owner(shape, values)
    }

    /// A tensor over the values that `owner` lends, with no copy. It is dropped with the last
    /// tensor that reads them, which may be an output of a run.
    ///
    /// ```
    /// use std::sync::Arc;
    ///
    /// let samples: Arc<[f32]> = Arc::new([0.0, 0.5, 1.0]);
    /// let tensor = eggshape::Tensor::from_owner(&[1, 3], Arc::clone(&samples))?;
    /// assert_eq!(tensor.as_slice::<f32>()?.as_ptr(), samples.as_ptr());
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn from_owner<T: Element>(
        shape: &[usize],
        owner: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Self> {
        Self::from_byte_owner(T::DTYPE, shape, AsBytes(owner, PhantomData))
    }

    /// A 0-D tensor.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], vec![value]).expect("one value fits the shape []")
    }

    /// A 1-D tensor.
    pub(crate) fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::new(&[values.len()], values).expect("a vector fits its own length")
    }

    /// A tensor of any dtype, from its elements in little-endian bytes.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::from_shared(dtype, shape, bytes.into())
    }

    /// As [`Tensor::from_owner`], for any dtype, from its elements in little-endian bytes.
    pub fn from_byte_owner(
        dtype: DType,
        shape: &[usize],
        owner: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self> {
        Self::from_shared(dtype, shape, Bytes::from_owner(owner))
    }

    pub(crate) fn from_shared(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        Self::from_memory(dtype, shape, bytes.into())
    }

    pub(crate) fn from_memory(dtype: DType, shape: &[usize], mut bytes: Memory) -> Result<Self> {
        let needed = element_count(shape)? * dtype.size();
        ensure!(
            bytes.len() == needed,
            Input,
            "{dtype}{} takes {needed} bytes, but the data has {}",
            show_shape(shape),
            bytes.len()
        );
        // Files may store any byte but 0 for true, and a `bool` in Rust must be 0 or 1.
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            let truths: Bytes = bytes.iter().map(|&byte| byte.min(1)).collect();
            bytes = truths.into();
        }
        if dtype.bits() < 8 && bytes.iter().any(|&byte| byte != dtype.low_bits(byte)) {
            let elements: Bytes = bytes.iter().map(|&byte| dtype.low_bits(byte)).collect();
            bytes = elements.into();
        }
        Ok(Self {
            dtype,
            shape: shape.to_vec(),
            stored: bytes,
            growth: None,
        })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis; empty for a 0-D tensor.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.stored.len() / self.dtype.size()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        self.memory()
    }

    /// The elements as little-endian bytes that may be written, and that outlive the model.
    ///
    /// What a run has computed is handed over as it is. Elements that anything else can still
    /// read, such as an input, a weight or a clone of this tensor, are copied.
    pub fn into_bytes(self) -> Result<OwnedBytes> {
        let memory = self.memory().clone();
        drop(self);
        memory.into_owned()
    }

    pub(crate) fn shared_bytes(&self) -> Bytes {
        self.memory().shared_bytes()
    }

    /// An equal tensor with memory of its own. Whatever outlives a run must keep this in place of
    /// an input, whose owner may be an array that its program goes on to overwrite.
    pub(crate) fn copied(&self) -> Result<Self> {
        Self::from_memory(self.dtype, &self.shape, Memory::copy_of(self.bytes())?)
    }

    /// Lets the system take back the pages of a mapped tensor. They return if it is read again.
    pub(crate) fn release(&self) {
        self.stored.release();
    }

    /// The elements. An error if they are not of type `T`.
    ///
    /// They are borrowed, unless they are not aligned, as a weight within a file may not be.
    pub fn as_slice<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        self.expect_dtype(T::DTYPE)?;
        match bytemuck::checked::try_cast_slice(self.bytes()) {
            Ok(values) => Ok(Cow::Borrowed(values)),
            Err(_) => self.to_vec().map(Cow::Owned),
        }
    }

    /// A copy of the elements. An error if they are not of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype(T::DTYPE)?;
        collect(self.len(), self.elements())
    }

    fn expect_dtype(&self, wanted: DType) -> Result<()> {
        let held = self.dtype;
        ensure!(
            held == wanted,
            Input,
            "the tensor holds {held}, not {wanted}"
        );
        Ok(())
    }

    /// The bytes read as `T`s, which are copied only if they are not aligned.
    pub(crate) fn values<T: bytemuck::Pod>(&self) -> Cow<'_, [T]> {
        match bytemuck::try_cast_slice(self.bytes()) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(self.bytes())),
        }
    }

    fn elements<T: Element>(&self) -> impl Iterator<Item = T> {
        self.bytes().chunks_exact(size_of::<T>()).map(T::read)
    }

    /// The same data under another shape with as many elements.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let fits = element_count(shape)? == self.len();
        ensure!(
            fits,
            Run,
            "cannot reshape {} to {}",
            show_shape(&self.shape),
            show_shape(shape)
        );
        Ok(Self {
            dtype: self.dtype,
            shape: shape.to_vec(),
            stored: self.memory().clone(),
            growth: None,
        })
    }

    /// The tensor of `shape` whose elements are those at `offsets` in this one.
    pub(crate) fn select(
        &self,
        shape: &[usize],
        offsets: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        fn copy<const SIZE: usize>(
            from: &[u8],
            to: &mut Vec<u8>,
            offsets: impl Iterator<Item = usize>,
        ) {
            let (elements, _) = from.as_chunks::<SIZE>();
            for offset in offsets {
                to.extend_from_slice(&elements[offset]);
            }
        }
        let mut bytes = allocate(element_count(shape)? * self.dtype.size())?;
        let offsets = offsets.into_iter();
        match self.dtype.size() {
            1 => copy::<1>(self.bytes(), &mut bytes, offsets),
            2 => copy::<2>(self.bytes(), &mut bytes, offsets),
            4 => copy::<4>(self.bytes(), &mut bytes, offsets),
            8 => copy::<8>(self.bytes(), &mut bytes, offsets),
            _ => copy::<16>(self.bytes(), &mut bytes, offsets),
        }
        Self::from_bytes(self.dtype, shape, bytes)
    }

    /// The first element as a 0-D tensor, if all the others have the same bits.
    pub(crate) fn uniform(&self) -> Option<Self> {
        let mut elements = self.bytes().chunks_exact(self.dtype.size());
        let first = elements.next()?;
        if elements.any(|other| other != first) {
            return None;
        }
        self.select(&[], [0]).ok()
    }
}

/// Tensors are equal if their dtypes, shapes and bits are: NaN equals itself, and 0 is not -0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        if self.dtype != other.dtype || self.shape != other.shape {
            return false;
        }
        // Comparing a weight with itself must not read it.
        self.bytes().as_ptr() == other.bytes().as_ptr() || self.bytes() == other.bytes()
    }
}

impl Eq for Tensor {}

/// Reads only the start of the data, so that hashing a mapped weight does not load it.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.dtype.hash(state);
        self.shape.hash(state);
        self.bytes()[..self.bytes().len().min(HASHED_BYTES)].hash(state);
    }
}

/// The type and the first elements: 32, or as many as the precision says (`{:.6}`).
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = f.precision().unwrap_or(32);
        let more = if self.len() > shown { " ..." } else { "" };
        let elements = (0..self.len().min(shown)).map(|offset| self.show_element(offset));
        let elements = crate::error::join(elements, ", ");
        write!(
            f,
            "{}{} {{{elements}{more}}}",
            self.dtype,
            show_shape(&self.shape)
        )
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
