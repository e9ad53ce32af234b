//! A `.pdiparams` file: one nameless record for each parameter, in the order of their names.

use std::path::Path;

use bytes::{Buf, Bytes};
use indexmap::IndexMap;
use prost::Message;

use super::program::{DTYPES, Parameter};
use crate::dim::show_shape;
use crate::error::{Result, ensure, error};
use crate::files::file_beside;
use crate::tensor::{MappedFile, Tensor, element_count};

/// Two version numbers and a count of ragged levels, all of which are 0.
const HEADER: [u8; 16] = [0; 16];

/// How the name of a recurrent layer's dropout state ends. It has no record, and inference does not read it.
const UNSAVED: &str = ".dropout_state__non_persistable";

#[derive(Message)]
struct Descriptor {
    #[prost(uint64, tag = "1")]
    dtype: u64,
    #[prost(int64, repeated, packed = "false", tag = "2")]
    sizes: Vec<i64>,
}

/// The data of each parameter of the program at `model`, by name. With none, it needs no file.
pub fn read<'p>(model: &Path, parameters: &'p [Parameter]) -> Result<IndexMap<&'p str, Tensor>> {
    let mut by_name: IndexMap<_, _> = parameters
        .iter()
        .map(|one| (one.name.as_str(), one))
        .collect();
    by_name.sort_keys();
    let unsaved = by_name.keys().filter(|name| name.ends_with(UNSAVED));
    let mut weights: IndexMap<_, _> = unsaved.map(|&name| (name, Tensor::scalar(0u8))).collect();
    by_name.retain(|name, _| !weights.contains_key(name));
    if by_name.is_empty() {
        return Ok(weights);
    }
    let name = format!(
        "{}.pdiparams",
        model.file_stem().unwrap_or_default().display()
    );
    let path = file_beside(model, &name).map_err(|error| error.at("the weights cannot be read"))?;
    let file = MappedFile::open(&path)?;
    let mut rest = file.bytes();
    for (name, parameter) in by_name {
        let place = || format!("{}: parameter `{name}`", path.display());
        weights.insert(
            name,
            record(&file, &mut rest, parameter).map_err(|error| error.at(place()))?,
        );
    }
    ensure!(
        rest.is_empty(),
        Model,
        "{} has {} bytes after the last parameter; is it another model's?",
        path.display(),
        rest.len()
    );
    Ok(weights)
}

fn take(rest: &mut Bytes, count: usize) -> Result<Bytes> {
    ensure!(
        count <= rest.len(),
        Model,
        "the file is cut short: {count} bytes are needed, and {} left",
        rest.len()
    );
    Ok(rest.split_to(count))
}

fn record(file: &MappedFile, rest: &mut Bytes, parameter: &Parameter) -> Result<Tensor> {
    ensure!(
        take(rest, HEADER.len())? == HEADER[..],
        Model,
        "its record does not start as Paddle's do"
    );
    let length = take(rest, 4)?.get_u32_le() as usize;
    let found = Descriptor::decode(take(rest, length)?)
        .map_err(|cause| error!(Model, "its record is malformed: {cause}"))?;
    let (dtype, declared) = parameter.ty.tensor()?;
    let shape: Option<Vec<usize>> = declared.iter().copied().collect();
    let shape = shape.ok_or_else(|| error!(Model, "its shape has a dynamic size"))?;
    let stored = DTYPES.iter().find(|names| names.code == found.dtype);
    let stored = stored.map(|names| names.dtype);
    let sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
    ensure!(
        stored == Some(dtype) && found.sizes == sizes,
        Model,
        "the program declares {dtype}{}, but the file holds {}{}",
        show_shape(&shape),
        stored.map_or("another dtype ", |dtype| dtype.name()),
        show_shape(&found.sizes)
    );
    file.tensor(
        dtype,
        &shape,
        take(rest, element_count(&shape)? * dtype.size())?,
    )
}
