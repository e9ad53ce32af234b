//! Writes a graph of foreign calls, constants and sizes as an ONNX model.
//!
//! Nothing is decided here: the `onnx` target and `rules/export.rules` chose the calls. `nodes` gives
//! them names, `sizes` spells dims as nodes, `bodies` optimizes subgraphs, and `file` writes the bytes.

mod bodies;
mod file;
mod nodes;
mod sizes;

use std::path::Path;

use prost::Message;

pub use sizes::ops_for_sizes;

use super::import::{self, domain_name, envelope};
use super::{STANDARD, data, proto};
use crate::error::{Result, join};
use crate::graph::{Graph, Import};
use crate::op::{CONSTANT, INPUT, RESULT, SIZES};

/// The opset of a graph that came with none: the first that has nearly all that our own ops need.
const DEFAULT_OPSET: i64 = 18;

/// The first opset of each version of the file format, from version 4 on.
const IR_VERSIONS: [i64; 11] = [0, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28];

/// The key of the metadata that lists what the user assumed, which an ONNX file cannot check.
const ASSUMPTIONS: &str = "eggshape.assumptions";

fn standard_opset(model: &proto::Model) -> Option<i64> {
    model
        .opset_import
        .iter()
        .find(|opset| domain_name(opset.domain()) == STANDARD)
        .map(|opset| opset.version)
}

pub fn opset(graph: &Graph) -> i64 {
    standard_opset(&envelope(graph)).unwrap_or(DEFAULT_OPSET)
}

/// Whether a graph can be written as it is.
pub fn is_lowered(graph: &Graph) -> bool {
    let Some(opset) = standard_opset(&envelope(graph)) else {
        return false;
    };
    graph
        .live(&|_| true)
        .into_iter()
        .map(|id| &graph.node(id).op)
        .all(|op| match op.as_foreign() {
            Some(call) => call.version == opset || !call.name.starts_with("onnx."),
            None => [INPUT, CONSTANT, RESULT, SIZES]
                .iter()
                .any(|name| op.is(name)),
        })
}

/// Completes a graph that was extracted for `opset`: its subgraphs go through `optimize`, and its
/// calls and its envelope get that version.
pub fn finish(
    graph: &mut Graph,
    opset: i64,
    optimize: &dyn Fn(&Graph) -> Result<Graph>,
) -> Result<()> {
    bodies::retarget(graph, opset, optimize)?;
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
        model.ir_version = 3 + IR_VERSIONS.iter().filter(|&&first| first <= opset).count() as i64;
        graph.envelope = Some(model.encode_to_vec().into());
    }
    Ok(())
}

pub fn export(graph: &Graph, path: &Path, external_data: bool) -> Result<()> {
    file::write(model(graph)?, path, external_data)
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
    let mut model = envelope(graph);
    let written = nodes::write(
        graph,
        opset(graph),
        model.graph.take().unwrap_or_default(),
        false,
    )?;
    declare_domains(&written, &mut model.opset_import);
    // Before version 4, every initializer had to be an input.
    model.ir_version = model.ir_version.max(4);
    if model.producer_name.is_empty() {
        (model.producer_name, model.producer_version) =
            ("eggshape".into(), env!("CARGO_PKG_VERSION").into());
    }
    let assumed = graph
        .constraints()
        .iter()
        .filter(|constraint| constraint.source().starts_with("the assumption"));
    let earlier = model
        .metadata_props
        .extract_if(.., |entry| entry.key() == ASSUMPTIONS.as_bytes());
    let earlier = earlier.map(|entry| String::from_utf8_lossy(entry.value()).into_owned());
    let assumed = join(
        earlier.chain(assumed.map(|constraint| constraint.check())),
        "; ",
    );
    model
        .metadata_props
        .extend((!assumed.is_empty()).then(|| proto::Entry::new(ASSUMPTIONS, assumed)));
    Ok(proto::Model {
        graph: Some(written),
        ..model
    })
}

/// Imports the domains that rules have brought in.
fn declare_domains(graph: &proto::Graph, opsets: &mut Vec<proto::Opset>) {
    for node in &graph.node {
        if opsets
            .iter()
            .all(|opset| domain_name(opset.domain()) != domain_name(&node.domain))
        {
            opsets.push(proto::Opset {
                domain: Some(node.domain.clone()),
                version: 1,
            });
        }
        node.subgraphs()
            .for_each(|inner| declare_domains(inner, opsets));
    }
}
