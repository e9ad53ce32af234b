//! Tensors in files: NumPy's `.npy` and `.npz`, and ONNX's `.pb`.

use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;

use super::load::check_start;
use super::{extension, in_file};
use crate::error::{Error, Result, bail, ensure, error};
use crate::files::write_atomically;
use crate::tensor::{DType, Tensor, offsets, strides};

/// The header of an array of numbers with the most axes is shorter than this.
const MAX_HEADER: usize = 1024;

impl Tensor {
    /// Reads a `.npy` file, in either order of axes and of bytes, or an ONNX `.pb` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::load_named(path)?.1)
    }

    /// As [`Tensor::load`], with the name that a `.pb` file may give the tensor.
    pub fn load_named(path: impl AsRef<Path>) -> Result<(Option<String>, Self)> {
        let path = path.as_ref();
        let read = || {
            check_start(path)?;
            let bytes = || {
                std::fs::read(path)
                    .map(Bytes::from)
                    .map_err(|cause| Error::io(path, cause))
            };
            match extension(path).as_str() {
                "npy" => Ok((None, read_npy(bytes()?)?)),
                "pb" => {
                    let (name, tensor) = crate::onnx::read_tensor(path)?;
                    Ok(((!name.is_empty()).then_some(name), tensor))
                }
                "npz" => bail!(
                    Input,
                    "this is an archive of arrays; save each with `numpy.save`"
                ),
                _ => bail!(Input, "an array is a `.npy` or `.pb` file"),
            }
        };
        read().map_err(in_file(path))
    }
}

/// Writes arrays for `numpy.load`, in order. If that fails, a file of that name stays whole.
///
/// An archive holds a name once, so one that recurs gets `_2`, `_3` and so on.
pub fn save_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let arrays: Vec<_> = arrays.into_iter().collect();
    let wanted: rustc_hash::FxHashSet<&str> =
        arrays.iter().map(|(name, _)| name.as_ref()).collect();
    let mut taken = rustc_hash::FxHashSet::default();
    write_atomically(path.as_ref(), |file| {
        let mut archive = zip::ZipWriter::new(file);
        for (name, tensor) in &arrays {
            let name = name.as_ref();
            let others = (2..)
                .map(|n| format!("{name}_{n}"))
                .filter(|other| !wanted.contains(other.as_str()));
            let name = std::iter::once(name.into())
                .chain(others)
                .find(|name| taken.insert(name.clone()));
            let large = tensor.bytes().len() + MAX_HEADER > u32::MAX as usize;
            archive.start_file(
                name.unwrap_or_default() + ".npy",
                SimpleFileOptions::DEFAULT.large_file(large),
            )?;
            write_npy(&mut archive, tensor)?;
        }
        archive.finish()?;
        Ok(())
    })
}

/// NumPy's code for a dtype, such as `f4`.
fn type_code(dtype: DType) -> String {
    format!("{}{}", &dtype.name()[..1], dtype.size())
}

fn write_npy(writer: impl Write, tensor: &Tensor) -> io::Result<()> {
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let dtype = format!("{order}{}", type_code(tensor.dtype()))
        .parse()
        .map_err(io::Error::other)?;
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(dtype))
        .shape(&shape);
    options
        .writer(writer)
        .write_header_only()?
        .write_all(tensor.bytes())
}

fn read_npy(file: Bytes) -> Result<Tensor> {
    check_header(&file)?;
    let mut rest = &file[..];
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|cause| error!(Input, "bad header: {cause}"))?;
    let unsupported = || {
        error!(
            Unsupported,
            "the dtype {} is not supported",
            header.dtype().descr()
        )
    };
    let npyz::DType::Plain(stored) = header.dtype() else {
        return Err(unsupported());
    };
    let code = format!("{}{}", stored.type_char().to_str(), stored.size_field());
    let dtype = DType::ALL
        .into_iter()
        .find(|&dtype| type_code(dtype) == code)
        .ok_or_else(unsupported)?;

    let mut data = file.slice_ref(rest);
    if stored.endianness() == Endianness::Big {
        data = data
            .chunks(dtype.real().size())
            .flat_map(|number| number.iter().rev().copied())
            .collect();
    }
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let tensor = Tensor::from_shared(dtype, &shape, data)?;
    if header.order() == Order::C {
        return Ok(tensor);
    }
    let reversed: Vec<usize> = shape.iter().rev().copied().collect();
    let steps: Vec<isize> = strides(&reversed)
        .into_iter()
        .rev()
        .map(|stride| stride as isize)
        .collect();
    tensor.select(&shape, offsets(&shape, 0, &steps))
}

/// `npyz` allocates what the header's length says, recurses on its brackets and multiplies its sizes.
fn check_header(file: &[u8]) -> Result<()> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => bail!(
            Input,
            "this is not a `.npy` file: it lacks NumPy's signature"
        ),
    };
    let header = rest
        .get(..length as usize)
        .ok_or_else(|| error!(Input, "the file ends within its header"))?;
    let header = String::from_utf8_lossy(header);
    let plain =
        header.trim_end().len() <= MAX_HEADER && header.matches(['(', '[', '{']).count() <= 2;
    ensure!(
        plain,
        Unsupported,
        "only plain arrays of numbers are supported, not records"
    );
    let mut numbers = header
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    let product = numbers.try_fold(1usize, |product, digits| {
        product.checked_mul(digits.parse::<usize>().ok()?.max(1))
    });
    ensure!(
        product.is_some(),
        Limit,
        "the shape in its header is too large"
    );
    Ok(())
}
