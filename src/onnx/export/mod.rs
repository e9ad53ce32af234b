//! Writes a graph of foreign calls, constants and sizes as an ONNX model.
//!
//! The `onnx` target and `rules/export.rules` chose the calls. `nodes` names them and moves them to
//! the opset, `sizes` spells dims as nodes, `bodies` writes subgraphs, and `interface` declares
//! the types that `inference` does not contradict. On the finished message, `weights` settles the
//! initializers, `verify` checks each node, and `versions` and `assumptions` complete the header.
//! `file` writes the bytes.

mod assumptions;
mod bodies;
mod file;
mod inference;
mod interface;
mod nodes;
mod sizes;
mod verify;
mod versions;
mod weights;

use std::path::Path;

use prost::Message;

pub use sizes::ops_for_sizes;

use super::import::{self, domain_name, envelope};
use super::schema::Call;
use super::{STANDARD, annotations, data, proto};
use crate::error::{Result, ensure, join};
use crate::graph::{Graph, Import};
use crate::lang::{Foreign, Op};
use crate::op::{CONSTANT, INPUT, Info, NodeId, RESULT, SIZES};
use assumptions::Assumptions;

/// The opset of a graph that came with none: the first that has nearly all that our own ops need.
const DEFAULT_OPSET: i64 = 18;

/// How many invalid nodes a message names.
const MAX_NAMED: usize = 5;

/// Of several imports of the standard domain, the last counts.
fn standard_opset(model: &proto::Model) -> Option<i64> {
    let is_standard = |import: &&proto::Opset| domain_name(import.domain()) == STANDARD;
    Some(model.opset_import.iter().rfind(is_standard)?.version)
}

pub fn opset(graph: &Graph) -> i64 {
    standard_opset(&envelope(graph)).unwrap_or(DEFAULT_OPSET)
}

/// Whether a file at `opset` can hold `call`, on operands of which this much is known.
pub fn can_write(call: &Foreign, operands: &[Option<&Info>], opset: i64) -> bool {
    // A weight of a type that we lack becomes an initializer.
    if &*call.name == "onnx.Constant" && call.attribute("value").is_some() {
        return true;
    }
    match Call::new(call, operands) {
        Some(standard) => standard.moved_to(opset).is_some(),
        None => true,
    }
}

fn operands(graph: &Graph, id: NodeId) -> Vec<Option<&Info>> {
    let args = graph.node(id).args.iter();
    args.map(|arg| Some(&graph.node(arg.as_tensor()?).info))
        .collect()
}

/// Whether a graph can be written as it is.
pub fn is_lowered(graph: &Graph) -> bool {
    let Some(opset) = standard_opset(&envelope(graph)) else {
        return false;
    };
    fits(graph, opset)
}

fn fits(graph: &Graph, opset: i64) -> bool {
    let mut nodes = graph.live(&|_| true).into_iter();
    nodes.all(|id| match &graph.node(id).op {
        Op::Foreign(call) => call.version == opset || can_write(call, &operands(graph, id), opset),
        Op::Control(control) => {
            control.flow.is_in_opset(opset) && control.bodies.iter().all(|body| fits(body, opset))
        }
        op => matches!(op.builtin_name(), Some(INPUT | CONSTANT | RESULT | SIZES)),
    })
}

/// Completes a graph that was extracted for `opset`: its envelope gets that version.
pub fn finish(graph: &mut Graph, opset: i64) -> Result<()> {
    bodies::check_movable(graph, opset)?;
    let mut model = envelope(graph);
    if standard_opset(&model) != Some(opset) {
        model
            .opset_import
            .retain(|own| domain_name(own.domain()) != STANDARD);
        model.opset_import.insert(
            0,
            proto::Opset {
                domain: Some(String::new()),
                version: opset,
            },
        );
        model.ir_version = versions::ir_version_of(opset);
        model.opset_was_chosen = true;
        graph.envelope = Some(model.encode_to_vec().into());
    }
    Ok(())
}

/// Writes the file, and returns what its user should know about it.
pub fn export(graph: &Graph, path: &Path, external_data: bool) -> Result<Vec<String>> {
    let (model, notes) = model_with_notes(graph)?;
    file::write(model, path, external_data)?;
    Ok(notes)
}

/// The contents of a file that holds the model with all its weights.
pub fn to_bytes(graph: &Graph) -> Result<Vec<u8>> {
    let model = model(graph)?;
    ensure!(
        model.encoded_len() <= file::MAX_MESSAGE,
        Limit,
        "the model is past 2 GB, so it must be saved to a file, with its weights beside it"
    );
    Ok(model.encode_to_vec())
}

/// The graph that reading the written file would give.
pub fn reread(graph: &Graph) -> Result<Graph> {
    let options = Import {
        rules: graph.rules.clone(),
        ..Import::default()
    };
    import::model(model(graph)?, data::Maps::default(), &options, &[])
}

fn model(graph: &Graph) -> Result<proto::Model> {
    Ok(model_with_notes(graph)?.0)
}

fn model_with_notes(graph: &Graph) -> Result<(proto::Model, Vec<String>)> {
    let mut model = envelope(graph);
    let opset = standard_opset(&model).unwrap_or(DEFAULT_OPSET);
    let came_from_onnx = model.graph.is_some();
    let source = model.graph.take().unwrap_or_default();
    let mut written = nodes::write(graph, opset, source.clone(), false)?;
    weights::settle(&mut written);
    annotations::restore(&mut written, &source, graph);

    let mut notes = Vec::new();
    let faults = verify::faults(&written, opset);
    if !faults.is_empty() {
        // At the model's own opset the fault is the model's own, and its runtime may well take it.
        let faults = some_of(faults);
        ensure!(
            !model.opset_was_chosen,
            Target,
            "the model has no valid form at opset {opset}: {faults}"
        );
        notes.push(format!(
            "like the model, the result is not valid at opset {opset}: {faults}"
        ));
    }
    model.opset_was_chosen = false;
    if !std::mem::take(&mut model.training_info).is_empty() {
        notes.push("`training_info` was left out, as the weights are taken to be constant".into());
    }

    versions::import_domains(graph, &written, &mut model.opset_import)?;
    model.ir_version = model.ir_version.max(versions::least_ir_version(&written));
    if model.producer_name.is_empty() {
        model.producer_name = "eggshape".into();
        model.producer_version = env!("CARGO_PKG_VERSION").into();
    }
    let assumptions = Assumptions::of(graph, &written, came_from_onnx);
    assumptions.record(&mut model.metadata_props);
    notes.extend(assumptions.notes);
    model.graph = Some(written);
    Ok((model, notes))
}

fn some_of(mut faults: Vec<String>) -> String {
    if faults.len() > MAX_NAMED {
        let more = faults.split_off(MAX_NAMED).len();
        faults.push(format!("and {more} more"));
    }
    join(faults, "; ")
}
