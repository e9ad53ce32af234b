//! Names in nested graphs: what a subgraph reads from outside, the order of nodes, and renaming.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{Graph, Node};
use crate::error::{Result, bail, did_you_mean, ensure};

/// The names that a graph has before any of its nodes runs.
fn given(graph: &Graph) -> impl Iterator<Item = &str> {
    let sparse = graph
        .sparse_initializer
        .iter()
        .flat_map(|sparse| &sparse.values);
    let initializers = graph
        .initializer
        .iter()
        .chain(sparse)
        .map(|tensor| &*tensor.name);
    graph
        .input
        .iter()
        .map(|input| &*input.name)
        .chain(initializers)
}

/// The names that a graph itself defines.
pub fn defined(graph: &Graph) -> impl Iterator<Item = &str> {
    let computed = graph
        .node
        .iter()
        .flat_map(|node| &node.output)
        .map(String::as_str);
    given(graph).chain(computed).filter(|name| !name.is_empty())
}

/// The names that a graph reads and does not define.
pub fn free(graph: &Graph) -> IndexSet<&str> {
    let own: FxHashSet<&str> = defined(graph).collect();
    let outputs = graph.output.iter().map(|output| &*output.name);
    graph
        .node
        .iter()
        .flat_map(reads)
        .chain(outputs)
        .filter(|name| !own.contains(name))
        .collect()
}

/// The names that the subgraphs of a node read from outside it.
pub fn captures(node: &Node) -> IndexSet<&str> {
    node.subgraphs().flat_map(free).collect()
}

/// The names that a node reads, itself or in its subgraphs.
pub fn reads(node: &Node) -> Vec<&str> {
    node.input
        .iter()
        .map(String::as_str)
        .filter(|name| !name.is_empty())
        .chain(captures(node))
        .collect()
}

/// The nodes of a graph, each after those that it reads, and otherwise in the file's order.
/// With `only_needed`, those that no output needs are left out. `outer` has the names around it.
pub fn sorted<'g>(
    graph: &'g Graph,
    outer: &dyn Fn(&str) -> bool,
    only_needed: bool,
) -> Result<Vec<&'g Node>> {
    let mut makers: FxHashMap<&str, Option<usize>> =
        given(graph).map(|name| (name, None)).collect();
    for (index, node) in graph.node.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            let first = makers.insert(name, Some(index)).is_none();
            ensure!(
                first,
                Model,
                "{}: `{name}` is defined a second time",
                node.describe()
            );
        }
    }
    let maker = |name: &str, reader: &dyn Fn() -> String| match makers.get(name) {
        Some(maker) => Ok(*maker),
        None if outer(name) => Ok(None),
        None => bail!(
            Model,
            "{}: nothing defines `{name}`{}",
            reader(),
            did_you_mean(name, defined(graph))
        ),
    };
    let mut roots: Vec<usize> = if only_needed {
        Vec::new()
    } else {
        (0..graph.node.len()).collect()
    };
    for output in &graph.output {
        let found: Result<_> = maker(&output.name, &|| "the outputs".into());
        roots.extend(found?);
    }

    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Open,
        Done,
    }
    // A depth-first walk with a stack of its own, as a model may be a chain of a million nodes. An
    // entry holds the state that its node takes next.
    let mut states = vec![State::New; graph.node.len()];
    let mut order = Vec::new();
    let mut stack: Vec<(usize, State)> = roots
        .into_iter()
        .rev()
        .map(|root| (root, State::Open))
        .collect();
    while let Some((index, next)) = stack.pop() {
        let node = &graph.node[index];
        match (states[index], next) {
            (State::Done, _) => continue,
            (State::Open, State::Open) => {
                bail!(
                    Model,
                    "{} is in a cycle: it needs its own result",
                    node.describe()
                )
            }
            (_, State::Done) => order.push(node),
            _ => {
                stack.push((index, State::Done));
                for name in reads(node).into_iter().rev() {
                    stack.extend(
                        maker(name, &|| node.describe())?.map(|maker| (maker, State::Open)),
                    );
                }
            }
        }
        states[index] = next;
    }
    Ok(order)
}

/// Renames the tensors of a subgraph: its own by `local`, and those from outside by `outer`.
pub fn rename(
    graph: &mut Graph,
    outer: &dyn Fn(&str) -> String,
    local: &mut dyn FnMut(&str) -> String,
) {
    let mut own: FxHashMap<String, String> = FxHashMap::default();
    for name in defined(graph) {
        own.entry(name.into()).or_insert_with(|| local(name));
    }
    let renamed = |name: &str| own.get(name).cloned().unwrap_or_else(|| outer(name));
    graph.value_info.retain(|info| own.contains_key(&info.name));
    let infos = graph
        .input
        .iter_mut()
        .chain(&mut graph.output)
        .chain(&mut graph.value_info);
    let sparse = graph
        .sparse_initializer
        .iter_mut()
        .flat_map(|sparse| &mut sparse.values);
    let tensors = graph
        .initializer
        .iter_mut()
        .chain(sparse)
        .map(|tensor| &mut tensor.name);
    for name in infos.map(|info| &mut info.name).chain(tensors) {
        *name = renamed(name);
    }
    for node in &mut graph.node {
        rename_node(node, &renamed, local);
    }
}

/// Renames the inputs and outputs of a node by `outer`, and what its subgraphs define by `local`.
pub fn rename_node(
    node: &mut Node,
    outer: &dyn Fn(&str) -> String,
    local: &mut dyn FnMut(&str) -> String,
) {
    for name in node
        .input
        .iter_mut()
        .chain(&mut node.output)
        .filter(|name| !name.is_empty())
    {
        *name = outer(name);
    }
    for graph in node.subgraphs_mut() {
        rename(graph, outer, local);
    }
}

/// Hands out names that are all different. Each that is taken has the last number added to it.
#[derive(Clone, Default)]
pub struct Names(FxHashMap<String, usize>);

impl Names {
    /// Takes `name`, and says whether it was free.
    pub fn claim(&mut self, name: &str) -> bool {
        if self.0.contains_key(name) {
            return false;
        }
        self.0.insert(name.into(), 0);
        true
    }

    /// Takes every name in a graph and in its subgraphs.
    pub fn claim_all(&mut self, graph: &Graph) {
        for name in defined(graph) {
            self.claim(name);
        }
        for inner in graph.node.iter().flat_map(Node::subgraphs) {
            self.claim_all(inner);
        }
    }

    /// `wish` if it is free, and otherwise `wish` with a number.
    pub fn fresh(&mut self, wish: &str) -> String {
        let mut name = wish.to_owned();
        while !self.claim(&name) {
            let count = self.0.entry(wish.into()).or_default();
            *count += 1;
            name = format!("{wish}_{count}");
        }
        name
    }
}
