//! Replaces each call of a model's local functions by the function's body.

use rustc_hash::FxHashMap;

use super::file::{MAX_NESTING, too_deep};
use super::proto::{Attribute, Function, Model, Node};
use super::scopes::{Names, rename_node};
use crate::error::{Result, ensure};

/// The most nodes that the calls of a model may expand to.
const MAX_INLINED: usize = 1_000_000;

pub fn inline(model: &mut Model) -> Result<()> {
    let functions = std::mem::take(&mut model.functions);
    let Some(graph) = &mut model.graph else {
        return Ok(());
    };
    if functions.is_empty() {
        return Ok(());
    }
    for opset in functions.iter().flat_map(|function| &function.opset_import) {
        if model
            .opset_import
            .iter()
            .all(|own| own.domain() != opset.domain())
        {
            model.opset_import.push(opset.clone());
        }
    }
    let by_name = functions.iter().map(|one| {
        (
            [&one.domain, &one.name, &one.overload].map(String::clone),
            one,
        )
    });
    let mut inliner = Inliner {
        functions: by_name.collect(),
        names: Names::default(),
        inlined: 0,
    };
    inliner.names.claim_all(graph);
    graph.node = inliner.expand(std::mem::take(&mut graph.node), 0)?;
    Ok(())
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: FxHashMap<[String; 3], &'a Function>,
    names: Names,
    inlined: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>> {
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let mut expanded = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            if let Some(function) = self
                .functions
                .get(&[&node.domain, &node.op_type, &node.overload].map(String::clone))
            {
                let body = self
                    .body(function, &node)
                    .and_then(|body| self.expand(body, depth + 1));
                expanded.extend(body.map_err(|error| {
                    if depth == 0 {
                        error.at(node.describe())
                    } else {
                        error
                    }
                })?);
                continue;
            }
            for graph in node.subgraphs_mut() {
                graph.node = self.expand(std::mem::take(&mut graph.node), depth + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }

    /// The nodes of `function`, in the names of `call` and with its attributes.
    fn body(&mut self, function: &Function, call: &Node) -> Result<Vec<Node>> {
        let fits =
            call.input.len() <= function.input.len() && call.output.len() <= function.output.len();
        ensure!(
            fits,
            Model,
            "function `{}` is called with too many inputs or outputs",
            function.name
        );
        self.inlined += 1 + count(&function.node);
        ensure!(
            self.inlined <= MAX_INLINED,
            Limit,
            "the functions expand to over {MAX_INLINED} nodes"
        );

        let given = call
            .input
            .iter()
            .cloned()
            .chain(std::iter::repeat(String::new()));
        let mut names: FxHashMap<&str, String> = function
            .input
            .iter()
            .map(String::as_str)
            .zip(given)
            .collect();
        let mut aliases = Vec::new();
        for (own, outer) in function
            .output
            .iter()
            .zip(&call.output)
            .filter(|(_, outer)| !outer.is_empty())
        {
            match names.get(&**own) {
                Some(same) => aliases.push(Node::new(
                    "Identity",
                    vec![same.clone()],
                    vec![outer.clone()],
                )),
                None => _ = names.insert(own, outer.clone()),
            }
        }
        let mut local = |name: &str| self.names.fresh(&format!("{}/{name}", function.name));
        for name in function.node.iter().flat_map(|node| &node.output) {
            names.entry(name).or_insert_with(|| local(name));
        }
        let mut nodes = function.node.clone();
        for node in &mut nodes {
            // A function sees nothing of its caller, so a name that it lacks must stay undefined.
            let renamed = |name: &str| {
                names
                    .get(name)
                    .cloned()
                    .unwrap_or_else(|| format!("{}:{name}", function.name))
            };
            rename_node(node, &renamed, &mut local);
            forward(node, &|name| {
                call.attribute
                    .iter()
                    .chain(&function.attribute_proto)
                    .find(|a| a.name == name)
            });
            if !call.name.is_empty() && !node.name.is_empty() {
                node.name = format!("{}/{}", call.name, node.name);
            }
        }
        Ok(nodes.into_iter().chain(aliases).collect())
    }
}

fn count(nodes: &[Node]) -> usize {
    nodes.len()
        + nodes
            .iter()
            .flat_map(Node::subgraphs)
            .map(|graph| count(&graph.node))
            .sum::<usize>()
}

/// Fills in the attributes that refer to those of a call, and drops those that it does not have.
fn forward<'a>(node: &mut Node, given: &dyn Fn(&str) -> Option<&'a Attribute>) {
    for inner in node.subgraphs_mut().flat_map(|graph| &mut graph.node) {
        forward(inner, given);
    }
    let fill = |own: Attribute| match &*own.ref_attr_name {
        "" => Some(own),
        name => given(name).map(|value| Attribute {
            name: own.name.clone(),
            ..value.clone()
        }),
    };
    node.attribute = std::mem::take(&mut node.attribute)
        .into_iter()
        .filter_map(fill)
        .collect();
}
