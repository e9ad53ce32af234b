//! Settles the initializers of a written graph and of its subgraphs.

use rustc_hash::FxHashSet;

use crate::onnx::import::domain_name;
use crate::onnx::{STANDARD, proto, scopes};

pub fn settle(graph: &mut proto::Graph) {
    for subgraph in graph.node.iter_mut().flat_map(proto::Node::subgraphs_mut) {
        settle(subgraph);
    }
    hoist_constants(graph);
    drop_unread(graph);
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

fn is_standard(node: &proto::Node, op: &str) -> bool {
    node.op_type == op && domain_name(&node.domain) == STANDARD
}
