//! A drawing of a graph for Graphviz.

use indexmap::IndexMap;

use super::Graph;
use crate::error::join;
use crate::lang::{Node, Op};
use crate::op::{CONSTANT, INPUT, NodeId, RESULT, Value};

/// A parameter or a constant is cut off after this many characters.
const MAX_SHOWN: usize = 60;

impl Graph {
    /// The graph in the DOT language: a box for each op, with its parameters, and the name and the
    /// type of its result.
    pub(crate) fn to_dot(&self) -> String {
        let names = self.tensor_names();
        // A foreign call and its results share a box.
        let owner = |id: NodeId| {
            if self.node(id).op.is(RESULT) {
                self.node(id).args().tensor(0)
            } else {
                id
            }
        };
        let (mut boxes, mut edges) = (IndexMap::<NodeId, Vec<String>>::new(), Vec::new());
        for id in self
            .inputs
            .iter()
            .map(|input| input.node)
            .chain(self.live(&|_| true))
        {
            let node = self.node(id);
            if boxes.contains_key(&id) {
                continue;
            }
            let lines = boxes.entry(owner(id)).or_insert_with(|| heading(node));
            if node.op.as_foreign().is_none() {
                lines.extend(names[id.index()].as_deref().map(String::from));
                lines.push(
                    self.ty(id)
                        .map_or("unknown type".into(), ToString::to_string),
                );
            }
            for operand in node
                .args()
                .operands()
                .into_iter()
                .filter(|_| owner(id) == id)
            {
                edges.push(format!(
                    "  n{} -> n{};\n",
                    owner(operand).index(),
                    id.index()
                ));
            }
        }
        let mut text =
            String::from("digraph {\n  node [shape=box, style=rounded, fontname=Helvetica];\n");
        for (id, lines) in &boxes {
            let style = match self.node(*id).op.builtin_name() {
                Some(INPUT) => ", shape=ellipse",
                Some(CONSTANT) => ", color=gray, fontcolor=gray40",
                _ => "",
            };
            text += &format!("  n{} [label={}{style}];\n", id.index(), label(lines));
        }
        for (at, (name, id)) in self.outputs.iter().enumerate() {
            text += &format!(
                "  out{at} [label={}, shape=ellipse, peripheries=2];\n",
                label(&[name.to_string()])
            );
            edges.push(format!("  n{} -> out{at};\n", owner(*id).index()));
        }
        text + &edges.concat() + "}\n"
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
