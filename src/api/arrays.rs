//! Tensors in files: NumPy's `.npy` and `.npz`, and ONNX's `.pb`.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use bytes::Bytes;
use indexmap::IndexSet;
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use rustc_hash::FxHashSet;
use zip::write::SimpleFileOptions;

use super::load::check_start;
use super::{extension, in_file};
use crate::error::{Error, Result, bail, ensure, error};
use crate::files::write_atomically;
use crate::tensor::{DType, Tensor, offsets, strides};

/// The header of an array of numbers with the most axes is shorter than this.
const MAX_HEADER: usize = 1024;

const ARRAY_FORMATS: &str = "an array is a `.npy` or `.pb` file";

impl Tensor {
    /// Reads a `.npy` file, in either order of axes and of bytes, or an ONNX `.pb` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::load_named(path)?.1)
    }

    /// As [`Tensor::load`], with the name that a `.pb` file may give the tensor.
    pub fn load_named(path: impl AsRef<Path>) -> Result<(Option<String>, Self)> {
        let path = path.as_ref();
        read_array(path).map_err(in_file(path))
    }

    /// Writes a `.npy` file, or an ONNX `.pb` file. If that fails, a file of that name stays whole.
    ///
    /// A dtype that NumPy lacks goes into a `.npy` file as `f32`, `i8` or `u8`, which hold its values.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match extension(path).as_str() {
            "npy" => write_atomically(path, |file| write_npy(file, self)),
            "pb" => crate::onnx::write_tensor(path, self),
            _ => Err(in_file(path)(error!(Input, "{ARRAY_FORMATS}"))),
        }
    }
}

fn read_array(path: &Path) -> Result<(Option<String>, Tensor)> {
    check_start(path)?;
    match extension(path).as_str() {
        "npy" => {
            let bytes = std::fs::read(path).map_err(|cause| Error::io(path, cause))?;
            Ok((None, read_npy(bytes.into())?))
        }
        "pb" => {
            // Within the file its elements may lie at any address, and then each run would copy them.
            let (name, tensor) = crate::onnx::read_tensor(path)?;
            Ok((name, tensor.copied()?))
        }
        "npz" => bail!(
            Input,
            "this is an archive of arrays; save each with `numpy.save`"
        ),
        _ => bail!(Input, "{ARRAY_FORMATS}"),
    }
}

/// Writes arrays for `numpy.load`, in order. If that fails, a file of that name stays whole.
///
/// An archive holds a name once, so one that recurs gets `_2`, `_3` and so on.
pub fn save_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let (names, tensors): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
    write_atomically(path.as_ref(), |file| {
        let mut archive = zip::ZipWriter::new(FailsOnce::new(file));
        for (name, tensor) in distinct(&names).into_iter().zip(tensors) {
            let is_large = tensor.bytes().len() + MAX_HEADER > u32::MAX as usize;
            let options = SimpleFileOptions::DEFAULT.large_file(is_large);
            archive.start_file(name + ".npy", options)?;
            write_npy(&mut archive, tensor)?;
        }
        archive.finish()?;
        Ok(())
    })
}

/// The names, with a number after each one that has come before.
fn distinct(names: &[impl AsRef<str>]) -> Vec<String> {
    let given: FxHashSet<&str> = names.iter().map(AsRef::as_ref).collect();
    let mut distinct = IndexSet::new();
    for name in names.iter().map(AsRef::as_ref) {
        let mut candidate = name.to_owned();
        let mut number = 1;
        while distinct.contains(&candidate) || (number > 1 && given.contains(&*candidate)) {
            number += 1;
            candidate = format!("{name}_{number}");
        }
        distinct.insert(candidate);
    }
    distinct.into_iter().collect()
}

/// A file that reports its first failure, and from then on only keeps track of the position.
///
/// A `ZipWriter` that is dropped finishes its archive, and prints to standard error if it cannot.
struct FailsOnce<W> {
    file: Option<W>,
    position: u64,
    length: u64,
}

impl<W> FailsOnce<W> {
    fn new(file: W) -> Self {
        Self {
            file: Some(file),
            position: 0,
            length: 0,
        }
    }

    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) -> io::Result<()> {
        if let Some(mut file) = self.file.take() {
            action(&mut file)?;
            self.file = Some(file);
        }
        Ok(())
    }
}

impl<W: Write> Write for FailsOnce<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.position += bytes.len() as u64;
        self.length = self.length.max(self.position);
        self.attempt(|file| file.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush)
    }
}

impl<W: Seek> Seek for FailsOnce<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.length.saturating_add_signed(step),
        };
        self.attempt(|file| file.seek(to).map(drop))?;
        Ok(self.position)
    }
}

/// NumPy's code for a dtype, such as `f4`.
fn type_code(dtype: DType) -> String {
    format!("{}{}", &dtype.name()[..1], dtype.size())
}

fn write_npy(writer: impl Write, tensor: &Tensor) -> io::Result<()> {
    let tensor = tensor
        .cast(tensor.dtype().in_numpy())
        .map_err(io::Error::other)?;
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
        .find(|&dtype| dtype.in_numpy() == dtype && type_code(dtype) == code)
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
