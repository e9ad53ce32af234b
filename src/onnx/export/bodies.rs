//! Optimizes the bodies of `If`, `Loop` and `Scan`, each under its own constraints.

use std::sync::Arc;

use super::nodes;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::{Foreign, Op};
use crate::onnx::control::is_control_flow;
use crate::onnx::import::{Context, Importer};
use crate::onnx::schema::standard_name;
use crate::onnx::{attributes, proto};

/// Gives new bodies to the standard calls that have some. Other calls move to `opset` as they are written.
pub fn retarget(
    graph: &mut Graph,
    opset: i64,
    optimize: &dyn Fn(&Graph) -> Result<Graph>,
) -> Result<()> {
    let context = Context::of(graph);
    for id in graph.ids() {
        let Some(call) = graph
            .node(id)
            .op
            .as_foreign()
            .filter(|call| standard_name(&call.name).is_some())
        else {
            continue;
        };
        let mut moved = Foreign::clone(call);
        let operands = graph
            .node(id)
            .args
            .iter()
            .map(|arg| Some(&graph.node(arg.as_tensor()?).info));
        let operands: Vec<_> = operands.collect();
        for (name, value) in moved
            .attributes
            .iter_mut()
            .filter(|(_, value)| attributes::subgraph(value).is_some())
        {
            let importer = Importer::new(&context, call.version, 0);
            let typed = match &**name {
                _ if !is_control_flow(&call.name) => None,
                "body" => importer.repeated(call, &operands).map(|(typed, _)| typed),
                branch => importer.branch(call, &operands, branch == "then_branch"),
            };
            // A body that cannot be read may never run, so it stays as it is where it can.
            let Some(typed) = typed else {
                let place = graph.describe(id);
                ensure!(
                    call.version == opset,
                    Target,
                    "{place}: its `{name}` cannot be moved to opset {opset}"
                );
                continue;
            };
            let body = optimize(&Graph {
                envelope: graph.envelope.clone(),
                ..typed.graph
            });
            let body = body.and_then(|body| nodes::write(&body, opset, typed.body.source, true));
            let body = body
                .map_err(|error| error.at(format_args!("{}: in `{name}`", graph.describe(id))))?;
            let (name, kind, g) = (name.to_string(), proto::Attribute::GRAPH, Some(body.into()));
            *value = attributes::blob(&proto::Attribute {
                name,
                kind,
                g,
                ..Default::default()
            });
        }
        graph.nodes[id.index()].op = Op::Foreign(Arc::new(moved));
    }
    Ok(())
}
