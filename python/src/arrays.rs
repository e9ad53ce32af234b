//! NumPy arrays as tensors and tensors as arrays, each over the other's memory.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use eggshape::{DType, Input, OwnedBytes, Tensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

use crate::work::{exception, to_exception};

/// C's `long` has 64 bits on Unix, where NumPy calls it `int64`, and 32 on Windows.
const INT64: (NPY_TYPES, NPY_TYPES) = if size_of::<std::ffi::c_long>() == 8 {
    (NPY_TYPES::NPY_LONG, NPY_TYPES::NPY_ULONG)
} else {
    (NPY_TYPES::NPY_LONGLONG, NPY_TYPES::NPY_ULONGLONG)
};

/// Each dtype with NumPy's letter for its kind, and NumPy's number for it.
const DTYPES: [(DType, u8, NPY_TYPES); 14] = [
    (DType::F32, b'f', NPY_TYPES::NPY_FLOAT),
    (DType::I64, b'i', INT64.0),
    (DType::F16, b'f', NPY_TYPES::NPY_HALF),
    (DType::F64, b'f', NPY_TYPES::NPY_DOUBLE),
    (DType::C64, b'c', NPY_TYPES::NPY_CFLOAT),
    (DType::C128, b'c', NPY_TYPES::NPY_CDOUBLE),
    (DType::I8, b'i', NPY_TYPES::NPY_BYTE),
    (DType::I16, b'i', NPY_TYPES::NPY_SHORT),
    (DType::I32, b'i', NPY_TYPES::NPY_INT),
    (DType::U8, b'u', NPY_TYPES::NPY_UBYTE),
    (DType::U16, b'u', NPY_TYPES::NPY_USHORT),
    (DType::U32, b'u', NPY_TYPES::NPY_UINT),
    (DType::U64, b'u', INT64.1),
    (DType::Bool, b'b', NPY_TYPES::NPY_BOOL),
];

/// The dtypes that NumPy lacks, with their names in the package `ml_dtypes`, which `onnx` uses too.
const ADDED_DTYPES: [(DType, &str); 10] = [
    (DType::Bf16, "bfloat16"),
    (DType::F8E4M3Fn, "float8_e4m3fn"),
    (DType::F8E4M3Fnuz, "float8_e4m3fnuz"),
    (DType::F8E5M2, "float8_e5m2"),
    (DType::F8E5M2Fnuz, "float8_e5m2fnuz"),
    (DType::F4E2M1, "float4_e2m1fn"),
    (DType::I4, "int4"),
    (DType::U4, "uint4"),
    (DType::I2, "int2"),
    (DType::U2, "uint2"),
];

fn descr_of(py: Python, dtype: DType) -> PyResult<Bound<PyArrayDescr>> {
    if let Some(&(_, _, number)) = DTYPES.iter().find(|row| row.0 == dtype) {
        // SAFETY: this gives a new reference to the descriptor of one of NumPy's own types.
        return unsafe {
            let descr = PY_ARRAY_API.PyArray_DescrFromType(py, number as c_int);
            Ok(Bound::from_owned_ptr_or_err(py, descr.cast())?.cast_into_unchecked())
        };
    }
    let added = ADDED_DTYPES.iter().find(|row| row.0 == dtype);
    match added.zip(py.import("ml_dtypes").ok()) {
        Some(((_, name), package)) => PyArrayDescr::new(py, package.getattr(name)?),
        None => {
            let message = format!("an output of {dtype} needs the package `ml_dtypes`");
            Err(exception(py, "UnsupportedError", message))
        }
    }
}

fn dtype_of(descr: &Bound<PyArrayDescr>) -> Option<DType> {
    // A type that another package has added may claim any kind.
    if descr.num() > NPY_TYPES::NPY_HALF as c_int {
        let name = descr.to_string();
        let mut added = ADDED_DTYPES.into_iter();
        let found = added.find(|row| row.1 == name && row.0.size() == descr.itemsize());
        return found.map(|row| row.0);
    }
    let found = DTYPES
        .iter()
        .find(|(dtype, kind, _)| *kind == descr.kind() && dtype.size() == descr.itemsize());
    found.map(|row| row.0)
}

/// The elements of an array, which this keeps alive.
struct Borrowed {
    _array: Py<PyUntypedArray>,
    bytes: NonNull<[u8]>,
}

// SAFETY: the bytes are only read, and `Py` may be dropped on any thread.
unsafe impl Send for Borrowed {}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array is alive, and NumPy does not resize an array that is referred to. That
        // no other thread writes to it during a run is the caller's part, as with any NumPy function.
        unsafe { self.bytes.as_ref() }
    }
}

/// A tensor for each entry of `feed`. Only what is not yet a dense array is copied.
pub fn borrow_all(
    feed: &Bound<PyDict>,
    declared: &[Input],
) -> PyResult<Vec<(PyBackedStr, Tensor)>> {
    // Converting a value may run any Python code, which must not change what is being iterated.
    let items: Vec<_> = feed.iter().collect();
    let mut tensors = Vec::with_capacity(items.len());
    for (name, value) in items {
        // onnxruntime takes `None` for an input that is left out, even one that it does not have.
        if value.is_none() {
            continue;
        }
        let name: PyBackedStr = name.extract()?;
        if let Some(cache) = as_cache(&value) {
            tensors.push((name, cache));
            continue;
        }
        let array = match as_dense(&value) {
            Some(array) => array,
            None => to_dense(&name, &value, declared)?,
        };
        let tensor = borrow(&name, &array)?;
        tensors.push((name, tensor));
    }
    Ok(tensors)
}

fn to_dense<'py>(
    name: &str,
    value: &Bound<'py, PyAny>,
    declared: &[Input],
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let input = declared.iter().find(|input| input.name() == name);
    let dtype = input.and_then(Input::dtype).map(DType::name);
    let module = value.py().import("eggshape._arrays")?;
    Ok(module
        .call_method1("to_dense", (name, value, dtype))?
        .cast_into()?)
}

/// The cache that grows in place, if `value` is all of one, just as a run returned it.
fn as_cache(value: &Bound<PyAny>) -> Option<Tensor> {
    let array = value.cast::<PyUntypedArray>().ok()?;
    // SAFETY: `array` is a live NumPy array, which holds its base, and the GIL is held.
    let (data, base) = unsafe {
        let fields = &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr());
        (
            fields.data,
            Bound::from_borrowed_ptr_or_opt(value.py(), fields.base)?,
        )
    };
    let Elements::Cache(cache) = &base.cast::<OutputMemory>().ok()?.get().0 else {
        return None;
    };
    let (bytes, strides) = cache.strided_bytes()?;
    let is_whole = bytes.as_ptr().addr() == data.addr()
        && array.shape() == cache.shape()
        && array
            .strides()
            .iter()
            .map(|&stride| stride as usize)
            .eq(strides);
    let has_dtype = dtype_of(&array.dtype()) == Some(cache.dtype())
        && array.dtype().is_native_byteorder() != Some(false);
    (is_whole && has_dtype).then(|| cache.clone())
}

/// `value` itself, if it is an array whose elements lie as a tensor's do.
fn as_dense<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyUntypedArray>> {
    let array = value.cast::<PyUntypedArray>().ok()?;
    if !array.is_c_contiguous() || array.dtype().is_native_byteorder() == Some(false) {
        return None;
    }
    Some(array.clone())
}

/// A tensor over the memory of the input called `name`.
fn borrow(name: &str, array: &Bound<PyUntypedArray>) -> PyResult<Tensor> {
    let py = array.py();
    let refuse = |reason: String| exception(py, "InputError", format!("input `{name}` {reason}"));
    let Some(dtype) = dtype_of(&array.dtype()) else {
        return Err(refuse(format!(
            "has the dtype {}, which is not supported",
            array.dtype()
        )));
    };
    if !array.is_c_contiguous() {
        return Err(refuse("is not contiguous".into()));
    }
    // SAFETY: `array` is a live NumPy array, and the GIL is held.
    let start = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast();
    let start = NonNull::new(start).unwrap_or(NonNull::dangling());
    let borrowed = Borrowed {
        _array: array.clone().unbind(),
        bytes: NonNull::slice_from_raw_parts(start, array.len() * dtype.size()),
    };
    Tensor::from_byte_owner(dtype, array.shape(), borrowed).map_err(|error| to_exception(py, error))
}

/// An output that is ready to become an array.
pub struct Output {
    dtype: DType,
    shape: Vec<npyffi::npy_intp>,
    elements: Elements,
}

enum Elements {
    Own(OwnedBytes),
    /// A cache that grows in place. It shares its memory with the results of other runs.
    Cache(Tensor),
}

/// The `base` of an output array, which frees the memory when the last view of it goes.
#[pyclass(frozen, module = "eggshape._native")]
struct OutputMemory(Elements);

impl Output {
    /// Needs no GIL. It copies the elements only if something else can still read them.
    pub fn new(tensor: Tensor) -> eggshape::Result<Self> {
        Ok(Self {
            dtype: tensor.dtype(),
            shape: tensor.shape().iter().map(|&size| size as _).collect(),
            elements: match tensor.strided_bytes() {
                Some(_) => Elements::Cache(tensor),
                None => Elements::Own(tensor.into_bytes()?),
            },
        })
    }

    /// An array that owns the memory. It is writable, unless it is a cache.
    pub fn into_array(mut self, py: Python) -> PyResult<Bound<PyAny>> {
        let descr = descr_of(py, self.dtype)?;
        let (data, mut strides, flags) = match &mut self.elements {
            Elements::Own(bytes) => (bytes.as_mut_ptr(), None, NPY_ARRAY_WRITEABLE),
            Elements::Cache(cache) => {
                let (bytes, strides) = cache.strided_bytes().expect("`new` has asked");
                (bytes.as_ptr().cast_mut(), Some(strides), 0)
            }
        };
        let base = Bound::new(py, OutputMemory(self.elements))?;
        // SAFETY: `data` is aligned, holds the elements of this shape and dtype at these strides or
        // else in row-major order, and stays in place while `base` lives. The first call steals the
        // reference to the descriptor, and the second the one to `base`, even if they fail.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                descr.into_dtype_ptr(),
                self.shape.len() as c_int,
                self.shape.as_mut_ptr(),
                strides
                    .as_mut()
                    .map_or(null_mut(), |strides| strides.as_mut_ptr().cast()),
                data.cast(),
                flags,
                null_mut(),
            );
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) < 0 {
                return Err(PyErr::fetch(py));
            }
            Ok(array)
        }
    }
}
