//! Concrete arrays: a dtype, a shape and shared row-major bytes.

mod compare;
mod dtype;
mod index;
mod mapped;
mod wide;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;

pub use dtype::{DType, Element};
pub use index::{broadcast_offsets, for_each_index, offsets, strides};
pub use mapped::MappedFile;
pub(crate) use wide::in_domain;
pub use wide::{Domain, Wide, read_wide, write_narrow};

use crate::dim::show_shape;
use crate::error::{Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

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
    bytes: Bytes,
    file: Option<MappedFile>,
}

struct Owned<T>(Vec<T>);

impl<T: bytemuck::NoUninit> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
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
        Self::from_shared(T::DTYPE, shape, Bytes::from_owner(Owned(values)))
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

    pub(crate) fn from_shared(dtype: DType, shape: &[usize], mut bytes: Bytes) -> Result<Self> {
        let needed = element_count(shape)? * dtype.size();
        let (found, shown) = (bytes.len(), || show_shape(shape));
        ensure!(
            found == needed,
            Input,
            "{dtype}{} takes {needed} bytes, but the data has {found}",
            shown()
        );
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            bytes = bytes.iter().map(|&byte| byte.min(1)).collect();
        }
        Ok(Self {
            dtype,
            shape: shape.to_vec(),
            bytes,
            file: None,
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
        self.bytes.len() / self.dtype.size()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn shared_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// A copy of the elements. An error if they are not of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            T::DTYPE == self.dtype,
            Input,
            "the tensor holds {}, not {}",
            self.dtype,
            T::DTYPE
        );
        collect(self.len(), self.elements())
    }

    /// The bytes read as `T`s, which are copied only if they are not aligned.
    pub(crate) fn values<T: bytemuck::Pod>(&self) -> Cow<'_, [T]> {
        match bytemuck::try_cast_slice(&self.bytes) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(&self.bytes)),
        }
    }

    fn elements<T: Element>(&self) -> impl Iterator<Item = T> {
        self.bytes.chunks_exact(size_of::<T>()).map(T::read)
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
            shape: shape.to_vec(),
            ..self.clone()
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
            offsets.for_each(|offset| to.extend_from_slice(&elements[offset]));
        }
        let mut bytes = allocate(element_count(shape)? * self.dtype.size())?;
        let offsets = offsets.into_iter();
        match self.dtype.size() {
            1 => copy::<1>(&self.bytes, &mut bytes, offsets),
            2 => copy::<2>(&self.bytes, &mut bytes, offsets),
            4 => copy::<4>(&self.bytes, &mut bytes, offsets),
            8 => copy::<8>(&self.bytes, &mut bytes, offsets),
            _ => copy::<16>(&self.bytes, &mut bytes, offsets),
        }
        Self::from_bytes(self.dtype, shape, bytes)
    }

    /// The first element as a 0-D tensor, if all the others have the same bits.
    pub(crate) fn uniform(&self) -> Option<Self> {
        let mut elements = self.bytes.chunks_exact(self.dtype.size());
        let first = elements.next()?;
        elements
            .all(|other| other == first)
            .then(|| self.select(&[], [0]).ok())?
    }
}

/// Tensors are equal if their dtypes, shapes and bits are: NaN equals itself, and 0 is not -0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (self.bytes.as_ptr() == other.bytes.as_ptr() || self.bytes == other.bytes)
    }
}

impl Eq for Tensor {}

/// Reads only the start of the data, so that hashing a mapped weight does not load it.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (
            self.dtype,
            &self.shape,
            &self.bytes[..self.bytes.len().min(1024)],
        )
            .hash(state);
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
