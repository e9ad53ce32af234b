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
const MAX_MESSAGE: usize = i32::MAX as usize;

/// Smaller tensors stay in the model, where shape inference can read them.
const MIN_EXTERNAL: usize = 1024;

/// The tags of `Model::graph`, `Graph::initializer` and `Tensor::raw_data`.
const GRAPH: u32 = 7;
const INITIALIZER: u32 = 5;
const RAW_DATA: u32 = 9;

pub fn write(mut model: proto::Model, path: &Path, external_data: bool) -> Result<()> {
    let external = external_data || model.encoded_len() > MAX_MESSAGE;
    let mut graph = model.graph.take().unwrap_or_default();
    let side_file = if external {
        move_weights(&mut graph, path)?
    } else {
        None
    };
    let length = graph.encoded_len();
    ensure!(
        length + model.encoded_len() < MAX_MESSAGE,
        Limit,
        "even without its weights the model is past 2 GB"
    );
    let weights = std::mem::take(&mut graph.initializer);
    // The fields of a message may come in any order, so each large one goes last.
    write_atomically(path, |file| {
        file.write_all(
            &[
                model.encode_to_vec(),
                field(GRAPH, length),
                graph.encode_to_vec(),
            ]
            .concat(),
        )?;
        for mut tensor in weights {
            file.write_all(&field(INITIALIZER, tensor.encoded_len()))?;
            let raw = tensor.raw_data.take();
            file.write_all(&tensor.encode_to_vec())?;
            raw.into_iter().try_for_each(|raw| {
                file.write_all(&field(RAW_DATA, raw.len()))
                    .and_then(|()| file.write_all(&raw))
            })?;
        }
        Ok(())
    })?;
    Store::remove_stale(path, side_file.as_deref());
    Ok(())
}

/// What precedes a field of `length` bytes.
fn field(tag: u32, length: usize) -> Vec<u8> {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(length as u64, &mut header);
    header
}

/// Writes the large initializers to a side file, points them at it, and returns its name.
fn move_weights(graph: &mut proto::Graph, path: &Path) -> Result<Option<String>> {
    let (mut store, mut moved) = (Store::default(), Vec::new());
    for tensor in &mut graph.initializer {
        if let Some(raw) = tensor.raw_data.take_if(|raw| raw.len() >= MIN_EXTERNAL) {
            moved.push((
                tensor,
                raw.len(),
                store.add(&Tensor::from_shared(DType::U8, &[raw.len()], raw)?),
            ));
        }
    }
    let name = store.save_beside(path)?;
    for (tensor, length, offset) in moved {
        let location = proto::Entry::new("location", name.as_deref().unwrap_or_default());
        tensor.external_data = vec![
            location,
            proto::Entry::new("offset", offset),
            proto::Entry::new("length", length),
        ];
        tensor.data_location = 1;
    }
    Ok(name)
}
