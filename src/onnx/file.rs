//! Decodes files, and points each tensor with external data at its bytes.

use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;

use super::data::{self, Maps};
use super::proto;
use crate::error::{Error, Result, bail, ensure, error};
use crate::files::folder_of;
use crate::tensor::{MappedFile, Tensor};

/// How deep subgraphs, and calls of functions, may nest.
pub const MAX_NESTING: usize = 24;

/// The model in `bytes`, with the data of every tensor in `raw_data` or in a typed field.
pub fn decode(bytes: Bytes, path: Option<&Path>, maps: &mut Maps) -> Result<proto::Model> {
    let mut model: proto::Model = message(bytes, "model")?;
    let Some(graph) = &mut model.graph else {
        bail!(Model, "this is not an ONNX model: it has no graph")
    };
    let mut external = External {
        model: path,
        maps,
        opened: FxHashMap::default(),
    };
    external.graph(graph, 0)?;
    for function in &mut model.functions {
        external.nodes(&mut function.node, 0)?;
    }
    Ok(model)
}

/// Reads a `.pb` file that holds one tensor, and the name that it stores, which may be empty.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    let mut maps = Maps::default();
    let bytes = maps.add(MappedFile::open(path)?);
    let mut tensor: proto::Tensor = message(bytes, "tensor")?;
    External {
        model: Some(path),
        maps: &mut maps,
        opened: FxHashMap::default(),
    }
    .tensor(&mut tensor)?;
    let unsupported = error!(
        Unsupported,
        "{} tensors are not supported",
        data::type_name(tensor.data_type)
    );
    let data = data::read(&tensor, &maps)?.ok_or(unsupported)?;
    Ok((tensor.name, data))
}

fn message<M: Message + Default>(bytes: Bytes, what: &str) -> Result<M> {
    M::decode(bytes).map_err(|cause| {
        let cause = cause.to_string();
        match cause.rsplit(": ").next().unwrap_or_default() {
            "recursion limit reached" => too_deep(),
            "buffer underflow" => error!(Model, "the file is cut short, or is not an ONNX {what}"),
            _ => error!(Model, "this is not an ONNX {what}: {cause}"),
        }
    })
}

pub fn too_deep() -> Error {
    error!(
        Limit,
        "subgraphs or functions nest more than {MAX_NESTING} deep"
    )
}

struct External<'a> {
    model: Option<&'a Path>,
    maps: &'a mut Maps,
    /// The contents of side files, by their locations.
    opened: FxHashMap<String, Bytes>,
}

impl External<'_> {
    fn graph(&mut self, graph: &mut proto::Graph, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let sparse = graph
            .sparse_initializer
            .iter_mut()
            .flat_map(|s| s.values.iter_mut().chain(&mut s.indices));
        graph
            .initializer
            .iter_mut()
            .chain(sparse)
            .try_for_each(|tensor| self.tensor(tensor))?;
        self.nodes(&mut graph.node, depth)
    }

    fn nodes(&mut self, nodes: &mut [proto::Node], depth: usize) -> Result<()> {
        for node in nodes {
            for attribute in &mut node.attribute {
                let mut tensors = attribute
                    .t
                    .as_deref_mut()
                    .into_iter()
                    .chain(&mut attribute.tensors);
                tensors.try_for_each(|tensor| self.tensor(tensor))?;
            }
            node.subgraphs_mut()
                .try_for_each(|graph| self.graph(graph, depth + 1))?;
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: &mut proto::Tensor) -> Result<()> {
        if tensor.data_location != 0 {
            let bytes = self
                .bytes(tensor)
                .map_err(|error| error.at(format!("tensor `{}`", tensor.name)))?;
            (tensor.raw_data, tensor.data_location) = (Some(bytes), 0);
        }
        tensor.external_data.clear();
        Ok(())
    }

    fn bytes(&mut self, tensor: &proto::Tensor) -> Result<Bytes> {
        let field = |key: &str| {
            let entry = tensor
                .external_data
                .iter()
                .find(|entry| entry.key() == key.as_bytes());
            entry.map(|entry| String::from_utf8_lossy(entry.value()).into_owned())
        };
        let number = |key: &str, default: usize| match field(key) {
            Some(text) => text
                .trim()
                .parse()
                .map_err(|_| error!(Model, "its {key} `{text}` is not a size")),
            None => Ok(default),
        };
        let location =
            field("location").ok_or_else(|| error!(Model, "its external data has no location"))?;
        let (offset, length) = (
            number("offset", 0)?,
            number("length", data::raw_size(tensor)?)?,
        );
        if !self.opened.contains_key(&location) {
            let file = MappedFile::open(&self.locate(&location)?)?;
            self.opened.insert(location.clone(), self.maps.add(file));
        }
        let file = &self.opened[&location];
        ensure!(
            offset
                .checked_add(length)
                .is_some_and(|end| end <= file.len()),
            Model,
            "it needs {length} bytes from offset {offset} of `{location}`, which has only {}",
            file.len()
        );
        Ok(file.slice(offset..offset + length))
    }

    /// The side file at `location`. If the model is a link, as in a download cache, the file may
    /// also be a link into the folder where the model really is.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.model else {
            bail!(
                Model,
                "its data is in `{location}`, so the model must be read from its own file"
            )
        };
        let outside = || {
            error!(
                Model,
                "its data is in `{location}`, which is outside the model's folder"
            )
        };
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
        let file = real(&folder_of(model).join(location))?;
        if !file.starts_with(real(folder_of(model))?) && !file.starts_with(folder_of(&real(model)?))
        {
            return Err(outside());
        }
        ensure!(
            file.is_file(),
            Model,
            "its data is in `{location}`, which is not a file"
        );
        Ok(file)
    }
}
