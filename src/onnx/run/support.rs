//! Finds, before a run, all that the resolver would refuse for lack of a definition.

use indexmap::IndexMap;

use super::{is_unknown, sequences};
use crate::error::{Result, ensure, join};
use crate::graph::Graph;
use crate::graph::control::Flow;
use crate::lang::Foreign;
use crate::onnx::import::envelope;
use crate::onnx::schema::standard_name;
use crate::onnx::{attributes, data, proto};
use crate::op::NodeId;

/// The attributes of standard ops that hold the code of an element type.
const TYPE_ATTRIBUTES: [&str; 3] = ["to", "dtype", "output_dtype"];

/// An error that names every op and element type of `graph` that cannot run, if there is any.
pub fn unsupported(graph: &Graph) -> Result<()> {
    let mut missing = Missing::default();
    if graph.inputs.iter().any(|input| input.dtype.is_none()) {
        for input in &envelope(graph).graph.unwrap_or_default().input {
            missing.input(input);
        }
    }
    for (name, id) in &graph.outputs {
        if is_sequence(graph, *id) {
            missing.add("outputs that are not tensors".into(), name);
        }
    }
    missing.graph(graph);

    let listed = missing.uses.iter().map(|(what, uses)| uses.describe(what));
    let hint = if missing.has_ops {
        "; an `op` form in a rule file can define an op"
    } else {
        ""
    };
    ensure!(
        missing.uses.is_empty(),
        Unsupported,
        "not supported: {}{hint}",
        join(listed, ", ")
    );
    Ok(())
}

/// Whether a node may be a sequence or an optional.
fn is_sequence(graph: &Graph, id: NodeId) -> bool {
    let Some((call, index)) = graph.as_result(graph.resolve(id, &|_| false)) else {
        return false;
    };
    let node = graph.node(call);
    let operand = |at: usize| node.args.get(at).and_then(|arg| arg.as_tensor());
    match node.op.as_control() {
        Some(control) if control.flow == Flow::If => {
            let mut branches = control.bodies.iter();
            branches.any(|branch| is_sequence(branch, branch.outputs[index].1))
        }
        Some(control) => {
            let start = operand(control.first_carried() + index);
            index < control.carried && start.is_some_and(|start| is_sequence(graph, start))
        }
        None => sequences::MAKERS.contains(&node.op.name()),
    }
}

#[derive(Default)]
struct Missing {
    uses: IndexMap<String, Uses>,
    has_ops: bool,
}

struct Uses {
    count: usize,
    /// The model's name for the first, if it has one.
    first: String,
}

impl Uses {
    fn describe(&self, what: &str) -> String {
        match (self.count, self.first.as_str()) {
            (1, "") => what.into(),
            (1, first) => format!("{what} (`{first}`)"),
            (count, "") => format!("{what} ({count} times)"),
            (count, first) => format!("{what} (`{first}` and {} more)", count - 1),
        }
    }
}

impl Missing {
    fn add(&mut self, what: String, place: &str) {
        let uses = self.uses.entry(what).or_insert_with(|| Uses {
            count: 0,
            first: place.into(),
        });
        uses.count += 1;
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

    fn graph(&mut self, graph: &Graph) {
        for id in graph.live(&|_| false) {
            let op = &graph.node(id).op;
            if let Some(foreign) = op.as_foreign() {
                let place = graph.labels.get(&id).map_or("", |label| label);
                self.call(graph, foreign, place);
            }
            for body in op.as_control().iter().flat_map(|control| &control.bodies) {
                self.graph(body);
            }
        }
    }

    fn call(&mut self, graph: &Graph, foreign: &Foreign, place: &str) {
        let name = &*foreign.name;
        if name == "onnx.Scan" && foreign.version == 8 {
            self.add("`Scan` with `sequence_lens`".into(), place);
        } else if is_unknown(&graph.rules, name) {
            let short = standard_name(name).unwrap_or(name);
            self.add(format!("`{short}`"), place);
            self.has_ops = true;
        }
        for (key, value) in &foreign.attributes {
            if standard_name(name).is_some()
                && TYPE_ATTRIBUTES.contains(&&**key)
                && let Some(Ok(code)) = value.as_int().map(i32::try_from)
            {
                self.element_type(code, place);
            }
            if let Some(tensor) = attributes::opaque(value).and_then(|attribute| attribute.t) {
                self.element_type(tensor.data_type, place);
            }
        }
    }
}
