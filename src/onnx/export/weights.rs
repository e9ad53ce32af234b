//! Settles the initializers of a written graph and of its subgraphs.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::onnx::import::domain_name;
use crate::onnx::{STANDARD, data, proto, scopes};

/// The first opset with 4-bit integers.
const FOUR_BITS: i64 = 21;

pub fn settle(graph: &mut proto::Graph, opset: i64) {
    for subgraph in graph.node.iter_mut().flat_map(proto::Node::subgraphs_mut) {
        settle(subgraph, opset);
    }
    hoist_constants(graph);
    drop_unread(graph);
    if opset < FOUR_BITS {
        widen_quantized(graph);
    }
}

/// A weight of a type that we lack travels as a `Constant` call. Only as an initializer can it go
/// to a side file, and only then does every opset take its type.
fn hoist_constants(graph: &mut proto::Graph) {
    let outputs: FxHashSet<&str> = graph.output.iter().map(|info| &*info.name).collect();
    graph.node.retain_mut(|node| {
        // Runtimes want an output to come from a node.
        if !is_standard(node, "Constant") || outputs.contains(&*node.output[0]) {
            return true;
        }
        let Some(tensor) = node.attribute.iter_mut().find_map(|own| own.t.take()) else {
            return true;
        };
        graph.initializer.push(proto::Tensor {
            name: node.output.remove(0),
            ..*tensor
        });
        false
    });
}

/// An operand that a move to another opset has made an attribute may have no other reader.
fn drop_unread(graph: &mut proto::Graph) {
    let mut initializers = std::mem::take(&mut graph.initializer);
    let mut needed = scopes::free(graph);
    needed.extend(graph.input.iter().map(|input| &*input.name));
    initializers.retain(|tensor| needed.contains(&*tensor.name));
    graph.initializer = initializers;
}

/// Makes bytes of the 4-bit weights that only `DequantizeLinear` reads, which gives the same floats.
fn widen_quantized(graph: &mut proto::Graph) {
    let mut only_dequantized: FxHashMap<&str, bool> = FxHashMap::default();
    for node in &graph.node {
        let dequantizes = is_standard(node, "DequantizeLinear");
        for name in scopes::reads(node) {
            *only_dequantized.entry(name).or_insert(true) &= dequantizes;
        }
    }
    for info in graph.input.iter().chain(&graph.output) {
        only_dequantized.remove(&*info.name);
    }
    for tensor in &mut graph.initializer {
        if only_dequantized.get(&*tensor.name) == Some(&true) {
            data::widen_nibbles(tensor);
        }
    }
}

fn is_standard(node: &proto::Node, op: &str) -> bool {
    node.op_type == op && domain_name(&node.domain) == STANDARD
}
