//! Writes the bytes of a model straight from where its weights lie, with no copy of them in memory.

use std::io::Write;
use std::path::Path;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::error::{Result, ensure};
use crate::files::write_atomically;
use crate::graph::Store;
use crate::onnx::proto;
use crate::tensor::{DType, Tensor};

/// The most bytes that a protobuf message may have.
pub const MAX_MESSAGE: usize = i32::MAX as usize;

/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL: usize = 1024;

/// The tags of `Model::graph`, `Graph::initializer` and `Tensor::raw_data`.
const GRAPH: u32 = 7;
const INITIALIZER: u32 = 5;
const RAW_DATA: u32 = 9;

pub fn write(mut model: proto::Model, path: &Path, external_data: bool) -> Result<()> {
    let external = external_data || model.encoded_len() > MAX_MESSAGE;
    let mut graph = model.graph.take().unwrap_or_default();
    if external {
        move_weights(&mut graph, path)?;
    }
    let length = graph.encoded_len();
    ensure!(
        length + model.encoded_len() < MAX_MESSAGE,
        Limit,
        "even without its weights the model is past 2 GB"
    );
    let weights = std::mem::take(&mut graph.initializer);
    // The fields of a message may come in any order, so each large one goes last.
    write_atomically(path, |file| {
        file.write_all(&model.encode_to_vec())?;
        file.write_all(&field(GRAPH, length))?;
        file.write_all(&graph.encode_to_vec())?;
        for mut tensor in weights {
            file.write_all(&field(INITIALIZER, tensor.encoded_len()))?;
            let raw = tensor.raw_data.take();
            file.write_all(&tensor.encode_to_vec())?;
            if let Some(raw) = raw {
                file.write_all(&field(RAW_DATA, raw.len()))?;
                file.write_all(&raw)?;
            }
        }
        Ok(())
    })
}

/// What precedes a field of `length` bytes.
fn field(tag: u32, length: usize) -> Vec<u8> {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(length as u64, &mut header);
    header
}

/// Writes the large initializers to a side file, and points them at it.
fn move_weights(graph: &mut proto::Graph, path: &Path) -> Result<()> {
    let mut store = Store::default();
    let mut moved = Vec::new();
    for tensor in initializers(graph) {
        if let Some(raw) = tensor.raw_data.take_if(|raw| raw.len() >= MIN_EXTERNAL) {
            let length = raw.len();
            let offset = store.add(&Tensor::from_shared(DType::U8, &[length], raw)?);
            moved.push((tensor, offset, length));
        }
    }
    let name = store.save_beside(path)?.unwrap_or_default();
    for (tensor, offset, length) in moved {
        tensor.external_data = vec![
            proto::Entry::new("location", &name),
            proto::Entry::new("offset", offset),
            proto::Entry::new("length", length),
        ];
        tensor.data_location = 1;
    }
    Ok(())
}

/// The initializers of a graph and of its subgraphs.
fn initializers(graph: &mut proto::Graph) -> Vec<&mut proto::Tensor> {
    let mut found: Vec<_> = graph.initializer.iter_mut().collect();
    for subgraph in graph.node.iter_mut().flat_map(proto::Node::subgraphs_mut) {
        found.extend(initializers(subgraph));
    }
    found
}
