//! A drawing of a graph for Graphviz.

use indexmap::{IndexMap, IndexSet};

use super::Graph;
use crate::error::join;
use crate::lang::{Node, Op};
use crate::op::{CONSTANT, INPUT, NodeId, Value};

/// A parameter or a constant is cut off after this many characters.
const MAX_SHOWN: usize = 60;

impl Graph {
    /// The graph in the DOT language: a box for each op, with its parameters, and the name and the
    /// type of its result. Each body is a cluster, whose outputs lead to its op.
    pub(crate) fn to_dot(&self) -> String {
        let mut text =
            String::from("digraph {\n  node [shape=box, style=rounded, fontname=Helvetica];\n");
        self.draw("", &mut text);
        text + "}\n"
    }

    /// `prefix` sets the boxes of a body apart from all others.
    fn draw(&self, prefix: &str, text: &mut String) {
        let names = self.tensor_names();
        // A call and its results share a box.
        let owner = |id: NodeId| self.as_result(id).map_or(id, |(call, _)| call);
        let key = |id: NodeId| format!("{prefix}n{}", owner(id).index());
        let mut shown: IndexSet<NodeId> = self.inputs.iter().map(|input| input.node).collect();
        shown.extend(self.live(&|_| true));

        let mut boxes: IndexMap<NodeId, Vec<String>> = IndexMap::new();
        let mut edges = String::new();
        for id in shown {
            let node = self.node(id);
            let lines = boxes.entry(owner(id)).or_insert_with(|| heading(node));
            if !node.op.is_call() {
                lines.extend(names[id.index()].as_deref().map(String::from));
                let ty = self.ty(id);
                lines.push(ty.map_or("unknown type".into(), ToString::to_string));
            }
            if owner(id) == id {
                for operand in node.args().operands() {
                    edges += &format!("  {} -> {};\n", key(operand), key(id));
                }
            }
        }
        for (&id, lines) in &boxes {
            let op = &self.node(id).op;
            let style = match op.builtin_name() {
                Some(INPUT) => ", shape=ellipse",
                Some(CONSTANT) => ", color=gray, fontcolor=gray40",
                _ => "",
            };
            *text += &format!("  {} [label={}{style}];\n", key(id), label(lines));
            let Some(control) = op.as_control() else {
                continue;
            };
            for (number, body) in control.bodies.iter().enumerate() {
                let name = control.body_name(number);
                let inner = format!("{}_{name}_", key(id));
                *text += &format!("  subgraph cluster_{inner} {{\n  label={name};\n");
                body.draw(&inner, text);
                *text += "  }\n";
                for at in 0..body.outputs.len() {
                    edges += &format!("  {inner}out{at} -> {} [style=dashed];\n", key(id));
                }
            }
        }
        for (at, (name, id)) in self.outputs.iter().enumerate() {
            let label = label(&[name.to_string()]);
            *text += &format!("  {prefix}out{at} [label={label}, shape=ellipse, peripheries=2];\n");
            edges += &format!("  {} -> {prefix}out{at};\n", key(*id));
        }
        *text += &edges;
    }
}

fn heading(node: &Node) -> Vec<String> {
    let parameter = |name: &str, value: &Value| {
        let line = format!("{name} = {value}");
        if line.chars().count() > MAX_SHOWN {
            format!("{line:.MAX_SHOWN$}...")
        } else {
            line
        }
    };
    let parameters: Vec<String> = match &node.op {
        op if op.is(INPUT) => return Vec::new(),
        op if op.is(CONSTANT) => {
            let data = Some(node.args().array(0)).filter(|data| data.len() <= 4);
            return Vec::from_iter(
                data.map(|data| join((0..data.len()).map(|at| data.show_element(at)), ", ")),
            );
        }
        Op::Foreign(foreign) => foreign
            .attributes
            .iter()
            .map(|(name, value)| parameter(name, value))
            .collect(),
        op => {
            let has_tensor = |value: &Value| {
                !crate::op::Args(std::slice::from_ref(value))
                    .operands()
                    .is_empty()
            };
            let plain = op
                .params()
                .into_iter()
                .zip(&node.args)
                .filter(|(_, value)| !has_tensor(value));
            plain
                .map(|((name, _), value)| parameter(name, value))
                .collect()
        }
    };
    std::iter::once(node.op.name().into())
        .chain(parameters)
        .collect()
}

/// Lines as one quoted label, in which Graphviz finds no escape and no entity of the user's.
fn label(lines: &[String]) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        _ if c.is_control() => c.escape_default().to_string().replace('\\', "\\\\"),
        _ => c.into(),
    };
    format!(
        "\"{}\"",
        join(
            lines
                .iter()
                .map(|line| line.chars().map(escape).collect::<String>()),
            "\\n"
        )
    )
}
