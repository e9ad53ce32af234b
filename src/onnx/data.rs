//! Element types and tensor data, between ONNX's messages and ours.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::proto;
use crate::dim::show_shape;
use crate::error::{Result, bail, ensure, error};
use crate::tensor::{DType, MappedFile, Tensor, allocate, collect, element_count, strides};

/// ONNX's element types by their codes: the name, the bits of one element, and our dtype if we have it.
const ELEMENT_TYPES: [(&str, usize, Option<DType>); 29] = [
    ("undefined", 0, None),
    ("float", 32, Some(DType::F32)),
    ("uint8", 8, Some(DType::U8)),
    ("int8", 8, Some(DType::I8)),
    ("uint16", 16, Some(DType::U16)),
    ("int16", 16, Some(DType::I16)),
    ("int32", 32, Some(DType::I32)),
    ("int64", 64, Some(DType::I64)),
    ("string", 0, None),
    ("bool", 8, Some(DType::Bool)),
    ("float16", 16, Some(DType::F16)),
    ("double", 64, Some(DType::F64)),
    ("uint32", 32, Some(DType::U32)),
    ("uint64", 64, Some(DType::U64)),
    ("complex64", 64, Some(DType::C64)),
    ("complex128", 128, Some(DType::C128)),
    ("bfloat16", 16, Some(DType::Bf16)),
    ("float8e4m3fn", 8, Some(DType::F8E4M3Fn)),
    ("float8e4m3fnuz", 8, Some(DType::F8E4M3Fnuz)),
    ("float8e5m2", 8, Some(DType::F8E5M2)),
    ("float8e5m2fnuz", 8, Some(DType::F8E5M2Fnuz)),
    ("uint4", 4, Some(DType::U4)),
    ("int4", 4, Some(DType::I4)),
    ("float4e2m1", 4, Some(DType::F4E2M1)),
    ("float8e8m0", 8, None),
    ("uint2", 2, Some(DType::U2)),
    ("int2", 2, Some(DType::I2)),
    ("float6e2m3", 6, None),
    ("float6e3m2", 6, None),
];

struct ElementType {
    name: &'static str,
    bits: usize,
    dtype: Option<DType>,
}

fn element_type(code: i64) -> ElementType {
    let index = usize::try_from(code).unwrap_or(0);
    let &(name, bits, dtype) = ELEMENT_TYPES.get(index).unwrap_or(&ELEMENT_TYPES[0]);
    ElementType { name, bits, dtype }
}

pub fn dtype(code: impl Into<i64>) -> Option<DType> {
    element_type(code.into()).dtype
}

pub fn type_name(code: impl Into<i64>) -> &'static str {
    element_type(code.into()).name
}

pub fn code(dtype: DType) -> i32 {
    let code = ELEMENT_TYPES
        .iter()
        .position(|&(_, _, own)| own == Some(dtype));
    code.expect("ONNX has all our dtypes") as i32
}

/// The version of the file format that brought in an element type.
pub fn first_ir_version(code: i32) -> i64 {
    match type_name(code) {
        "float8e4m3fn" | "float8e4m3fnuz" | "float8e5m2" | "float8e5m2fnuz" => 9,
        "uint4" | "int4" => 10,
        "float4e2m1" => 11,
        "float8e8m0" => 12,
        "uint2" | "int2" => 13,
        "float6e2m3" | "float6e3m2" => 14,
        _ => 4,
    }
}

/// The files that a model's data may lie in, by their addresses.
#[derive(Clone, Default)]
pub struct Maps(BTreeMap<usize, MappedFile>);

impl Maps {
    pub fn add(&mut self, file: MappedFile) -> Bytes {
        let bytes = file.bytes();
        self.0.insert(bytes.as_ptr().addr(), file);
        bytes
    }

    /// A tensor over `bytes`, which knows its file so that its pages can be given back.
    pub fn tensor(&self, dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
        match self.0.range(..=bytes.as_ptr().addr()).next_back() {
            Some((_, file)) => file.tensor(dtype, shape, bytes),
            None => Tensor::from_shared(dtype, shape, bytes),
        }
    }
}

fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    let shape: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
    shape.ok_or_else(|| error!(Model, "the shape {} has a negative size", show_shape(dims)))
}

/// How many bytes the raw data of a tensor has, by its type and shape.
pub fn raw_size(tensor: &proto::Tensor) -> Result<usize> {
    let bits = element_count(&shape(&tensor.dims)?)? as u128
        * element_type(tensor.data_type.into()).bits as u128;
    Ok(bits.div_ceil(8) as usize)
}

/// The data of a tensor, or `None` if we have no such dtype. Raw data is not copied.
pub fn read(tensor: &proto::Tensor, maps: &Maps) -> Result<Option<Tensor>> {
    ensure!(tensor.data_type != 0, Model, "it has no element type");
    let shape = shape(&tensor.dims)?;
    let needed = raw_size(tensor)?;
    let Some(dtype) = dtype(tensor.data_type) else {
        return Ok(None);
    };
    let bytes = match &tensor.raw_data {
        Some(raw) if !raw.is_empty() => raw.clone(),
        _ => typed_data(tensor, dtype).into(),
    };
    ensure!(
        bytes.len() == needed,
        Model,
        "{dtype}{} takes {needed} bytes, but its data has {}",
        show_shape(&shape),
        bytes.len()
    );
    if dtype.bits() < 8 {
        return unpack(dtype, &shape, &bytes).map(Some);
    }
    maps.tensor(dtype, &shape, bytes).map(Some)
}

/// A byte of a file holds several narrow elements, the first in its low bits.
fn unpack(dtype: DType, shape: &[usize], packed: &[u8]) -> Result<Tensor> {
    let per_byte = 8 / dtype.bits();
    let element =
        |at: usize| dtype.low_bits(packed[at / per_byte] >> (at % per_byte * dtype.bits()));
    let count = element_count(shape)?;
    Tensor::from_bytes(dtype, shape, collect(count, (0..count).map(element))?)
}

fn pack(tensor: &Tensor) -> Bytes {
    let bits = tensor.dtype().bits();
    if bits >= 8 {
        return tensor.shared_bytes();
    }
    let mut packed = Vec::new();
    for elements in tensor.bytes().chunks(8 / bits) {
        let low_bits = elements.iter().map(|element| element & ((1 << bits) - 1));
        packed.push(
            low_bits
                .rev()
                .fold(0, |byte, element| byte << bits | element),
        );
    }
    packed.into()
}

/// The bytes of the field that holds `dtype`. Narrow types lie in the low bytes of wider ones.
fn typed_data(tensor: &proto::Tensor, dtype: DType) -> Vec<u8> {
    fn low_bytes<T: bytemuck::Pod>(values: &[T], width: usize) -> Vec<u8> {
        values
            .iter()
            .flat_map(|value| &bytemuck::bytes_of(value)[..width])
            .copied()
            .collect()
    }
    match dtype {
        DType::F32 | DType::C64 => bytemuck::cast_slice(&tensor.float_data).to_vec(),
        DType::F64 | DType::C128 => bytemuck::cast_slice(&tensor.double_data).to_vec(),
        DType::I64 => bytemuck::cast_slice(&tensor.int64_data).to_vec(),
        DType::U32 | DType::U64 => low_bytes(&tensor.uint64_data, dtype.size()),
        _ => low_bytes(&tensor.int32_data, dtype.size()),
    }
}

/// A sparse tensor with its zeros filled in.
pub fn densify(sparse: &proto::SparseTensor) -> Result<Tensor> {
    let values = sparse_part(sparse.values.as_ref())?;
    let indices = sparse_part(sparse.indices.as_ref())?;
    let shape = shape(&sparse.dims)?;
    let count = element_count(&shape)?;
    let width = values.dtype().size();
    // An index is one offset, or one position for each axis.
    let steps = if indices.shape().len() == 2 {
        strides(&shape)
    } else {
        vec![1]
    };
    let complete = !steps.is_empty() && indices.len() == values.len() * steps.len();
    ensure!(
        complete,
        Model,
        "a sparse tensor does not have an index for each value"
    );
    let mut bytes = allocate(count * width)?;
    bytes.resize(count * width, 0);
    let indices = indices.integers()?;
    for (index, value) in indices
        .chunks(steps.len())
        .zip(values.bytes().chunks(width))
    {
        match offset_of(index, &steps) {
            Some(offset) if offset < count => {
                bytes[offset * width..][..width].copy_from_slice(value);
            }
            _ => bail!(Model, "the index {} is out of range", show_shape(index)),
        }
    }
    Tensor::from_bytes(values.dtype(), &shape, bytes)
}

fn sparse_part(part: Option<&proto::Tensor>) -> Result<Tensor> {
    if let Some(part) = part
        && let Some(tensor) = read(part, &Maps::default())?
    {
        return Ok(tensor);
    }
    bail!(
        Unsupported,
        "a sparse tensor lacks values or indices of a known type"
    )
}

/// `None` for a position that is negative, or an offset that overflows.
fn offset_of(index: &[i64], steps: &[usize]) -> Option<usize> {
    let mut offset = 0usize;
    for (&position, &step) in index.iter().zip(steps) {
        let position = usize::try_from(position).ok()?;
        offset = offset.checked_add(position.checked_mul(step)?)?;
    }
    Some(offset)
}

/// The message for `tensor`, which shares its data unless that must be packed.
pub fn write(tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: code(tensor.dtype()),
        raw_data: Some(pack(tensor)),
        ..proto::Tensor::default()
    }
}
