//! Finds, before a run, all that the resolver would refuse for lack of a definition.

use indexmap::IndexMap;

use super::random;
use crate::error::{Result, ensure, join};
use crate::graph::Graph;
use crate::lang::{Foreign, Rules};
use crate::onnx::control::is_control_flow;
use crate::onnx::import::{domain_name, envelope};
use crate::onnx::{attributes, data, proto};

/// An error that names every op and element type of `graph` that cannot run, if there is any.
pub fn unsupported(graph: &Graph) -> Result<()> {
    let mut missing = Missing {
        rules: &graph.rules,
        found: IndexMap::new(),
    };
    if graph.inputs.iter().any(|input| input.dtype.is_none()) {
        envelope(graph)
            .graph
            .unwrap_or_default()
            .input
            .iter()
            .for_each(|input| missing.input(input));
    }
    for id in graph.live(&|_| false) {
        if let Some(foreign) = graph.node(id).op.as_foreign() {
            missing.call(foreign, graph.labels.get(&id).map_or("", |label| label));
        }
    }
    let listed =
        missing
            .found
            .iter()
            .map(|(what, (count, place))| match (count, place.is_empty()) {
                (1, true) => what.clone(),
                (1, false) => format!("{what} (`{place}`)"),
                (_, true) => format!("{what} ({count} times)"),
                (_, false) => format!("{what} (`{place}` and {} more)", count - 1),
            });
    let has_ops = missing.found.keys().any(|what| what.starts_with('`'));
    let hint = if has_ops {
        "; an `op` form in a rule file can define an op"
    } else {
        ""
    };
    ensure!(
        missing.found.is_empty(),
        Unsupported,
        "not supported: {}{hint}",
        join(listed, ", ")
    );
    Ok(())
}

struct Missing<'a> {
    rules: &'a Rules,
    /// How often each thing is used, and the name of its first use.
    found: IndexMap<String, (usize, String)>,
}

impl Missing<'_> {
    fn add(&mut self, what: String, place: &str) {
        self.found
            .entry(what)
            .or_insert_with(|| (0, place.into()))
            .0 += 1;
    }

    fn input(&mut self, input: &proto::ValueInfo) {
        match input.tensor() {
            Some(tensor) => self.element_type(tensor.elem_type, &input.name),
            None if input.ty.is_some() => {
                self.add("inputs that are not tensors".into(), &input.name)
            }
            None => {}
        }
    }

    fn element_type(&mut self, code: i32, place: &str) {
        if code != 0 && data::dtype(code).is_none() {
            self.add(format!("{} tensors", data::type_name(code)), place);
        }
    }

    fn call(&mut self, foreign: &Foreign, place: &str) {
        self.op(&foreign.name, place);
        for attribute in foreign
            .attributes
            .iter()
            .filter_map(|(_, value)| attributes::opaque(value))
        {
            self.attribute(&attribute, place);
        }
    }

    fn op(&mut self, name: &str, place: &str) {
        let native =
            name == "onnx.Constant" || is_control_flow(name) || random::OPS.contains(&name);
        if !native && !self.rules.defines(name) {
            self.add(
                format!("`{}`", name.strip_prefix("onnx.").unwrap_or(name)),
                place,
            );
        }
    }

    fn attribute(&mut self, attribute: &proto::Attribute, place: &str) {
        attribute
            .t
            .iter()
            .for_each(|tensor| self.element_type(tensor.data_type, place));
        for graph in attribute.g.as_deref().into_iter().chain(&attribute.graphs) {
            graph
                .initializer
                .iter()
                .for_each(|tensor| self.element_type(tensor.data_type, &tensor.name));
            for node in &graph.node {
                self.op(
                    &format!("{}.{}", domain_name(&node.domain), node.op_type),
                    &node.name,
                );
                node.attribute
                    .iter()
                    .for_each(|inner| self.attribute(inner, &node.name));
            }
        }
    }
}
