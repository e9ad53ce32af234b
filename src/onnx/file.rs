//! Decodes files, and points each tensor with external data at its bytes.

use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::IndexMap;
use prost::Message;

use super::data::{self, Maps};
use super::proto;
use crate::error::{Error, Result, bail, ensure, error};
use crate::files::{file_beside, write_atomically};
use crate::tensor::{MappedFile, Tensor};

/// How deep subgraphs, and calls of functions, may nest.
pub const MAX_NESTING: usize = 24;

/// The model in `bytes`, with the data of every tensor in `raw_data` or in a typed field.
pub fn decode(bytes: Bytes, path: Option<&Path>, maps: &mut Maps) -> Result<proto::Model> {
    let mut model: proto::Model = message(bytes, "model")?;
    External::new(path, maps).model(&mut model)?;
    Ok(model)
}

/// The files that hold the external data of the model at `path`.
pub fn side_files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut maps = Maps::default();
    let mut model = message(MappedFile::open(path)?.bytes(), "model")?;
    let mut external = External::new(Some(path), &mut maps);
    external.model(&mut model)?;
    let locations = external.opened.keys();
    locations.map(|name| file_beside(path, name)).collect()
}

/// Reads a `.pb` file that holds one tensor, with its name if it stores one.
pub fn read_tensor(path: &Path) -> Result<(Option<String>, Tensor)> {
    let mut maps = Maps::default();
    let bytes = maps.add(MappedFile::open(path)?);
    let mut tensor: proto::Tensor = message(bytes, "tensor")?;
    External::new(Some(path), &mut maps).tensor(&mut tensor)?;
    let Some(data) = data::read(&tensor, &maps)? else {
        let name = data::type_name(tensor.data_type);
        bail!(Unsupported, "{name} tensors are not supported")
    };
    Ok((Some(tensor.name).filter(|name| !name.is_empty()), data))
}

/// Writes a `.pb` file that holds one tensor.
pub fn write_tensor(path: &Path, tensor: &Tensor) -> Result<()> {
    let bytes = data::write(tensor).encode_to_vec();
    write_atomically(path, |file| file.write_all(&bytes))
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

/// Points the tensors of one model at the bytes of its side files.
struct External<'a> {
    path: Option<&'a Path>,
    maps: &'a mut Maps,
    /// The contents of side files, by their locations.
    opened: IndexMap<String, Bytes>,
}

impl<'a> External<'a> {
    fn new(path: Option<&'a Path>, maps: &'a mut Maps) -> Self {
        Self {
            path,
            maps,
            opened: IndexMap::new(),
        }
    }

    fn model(&mut self, model: &mut proto::Model) -> Result<()> {
        let Some(graph) = &mut model.graph else {
            bail!(Model, "this is not an ONNX model: it has no graph")
        };
        self.graph(graph, 0)?;
        for function in &mut model.functions {
            self.nodes(&mut function.node, 0)?;
        }
        Ok(())
    }

    fn graph(&mut self, graph: &mut proto::Graph, depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        for tensor in &mut graph.initializer {
            self.tensor(tensor)?;
        }
        for sparse in &mut graph.sparse_initializer {
            for tensor in sparse.values.iter_mut().chain(&mut sparse.indices) {
                self.tensor(tensor)?;
            }
        }
        self.nodes(&mut graph.node, depth)
    }

    fn nodes(&mut self, nodes: &mut [proto::Node], depth: usize) -> Result<()> {
        for node in nodes {
            for attribute in &mut node.attribute {
                if let Some(tensor) = &mut attribute.t {
                    self.tensor(tensor)?;
                }
                for tensor in &mut attribute.tensors {
                    self.tensor(tensor)?;
                }
            }
            for graph in node.subgraphs_mut() {
                self.graph(graph, depth + 1)?;
            }
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: &mut proto::Tensor) -> Result<()> {
        if tensor.data_location != 0 {
            let bytes = self
                .bytes(tensor)
                .map_err(|error| error.at(format!("tensor `{}`", tensor.name)))?;
            tensor.raw_data = Some(bytes);
            tensor.data_location = 0;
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
        let offset = number("offset", 0)?;
        let length = number("length", data::raw_size(tensor)?)?;
        let Some(path) = self.path else {
            bail!(
                Model,
                "its data is in `{location}`, so the model must be read from its own file"
            )
        };
        if !self.opened.contains_key(&location) {
            let file = MappedFile::open(&file_beside(path, &location)?)?;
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
}
