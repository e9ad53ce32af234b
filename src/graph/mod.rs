//! The typed DAG: its builder, its input checks, its plain evaluation and its text form.
//!
//! Nodes are in topological order, and no two apply the same op to the same arguments. A composite
//! or a foreign result points at its [meaning](Node::meaning), so one graph holds a model both as
//! it was written and in primitives; a reader picks which by where it follows those links.
//!
//! `control` has the ops that hold graphs, `foreign` gives foreign calls their meanings or their types,
//! `replay` builds the nodes of one graph again in another, and `cut` gives a graph other ends.
//! Users read a graph through `walk`, and add foreign ops and bodies through `calls`.

mod builder;
mod calls;
pub mod control;
mod cut;
mod dot;
mod evaluate;
mod foreign;
mod import;
mod parameter;
mod partial;
mod replay;
mod sample;
mod shapes;
mod signature;
mod store;
#[cfg(test)]
mod tests;
mod text;
mod walk;

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use builder::{Arguments, Builder};
pub use cut::Selection;
pub use evaluate::{Resolver, Slot, evaluate_node};
pub use foreign::Agreement;
pub use import::{Import, Reread, Shapes};
pub use parameter::{Parameter, parameters};
pub use partial::PartialType;
pub use replay::Replay;
pub use signature::{Input, Signature};
pub use store::Store;
pub use walk::{Node as NodeView, Origin};

use crate::dim::{Constraint, Facts, Symbol};
use crate::error::Error;
use crate::lang::{Node, Rules};
use crate::op::{CONSTANT, Kind, NodeId, Type, Value};

/// The most nodes that a graph may have, the bodies of its composites included.
pub const MAX_NODES: usize = 20_000_000;

/// A tensor program with symbolic shapes, and the constraints under which it runs.
#[derive(Clone)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<(Arc<str>, NodeId)>,
    /// The model's own names for tensors. Equal tensors are one node, which then has several.
    pub(crate) names: IndexMap<Arc<str>, NodeId>,
    /// The model's own names for ops, by the node of each.
    pub(crate) labels: IndexMap<NodeId, Arc<str>>,
    /// For each size that depends on data, the first node that has it in its shape.
    pub(crate) binders: IndexMap<Symbol, NodeId>,
    pub(crate) facts: Facts,
    /// The rules that it was built with, which define its composites.
    pub(crate) rules: Rules,
    /// What the importer keeps of the file for the exporter, such as metadata and opsets.
    pub(crate) envelope: Option<Bytes>,
    /// For a body that cannot be run to its end, the error that it meets.
    pub(crate) failure: Option<Error>,
    /// Reads the model again, if its format takes inputs that break the constraints.
    pub(crate) reread: Option<Arc<Reread>>,
    /// For the result of an optimization, where each tensor came from.
    pub(crate) origins: FxHashMap<NodeId, Origin>,
    /// Marks the ids that it and its builder hand out.
    pub(crate) owner: u32,
}

impl Graph {
    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// An id for a user, which no other graph will take.
    pub(crate) fn stamp(&self, id: NodeId) -> NodeId {
        id.owned_by(self.owner)
    }

    /// Whether a user's id is of one of its tensors.
    pub(crate) fn owns(&self, id: NodeId) -> bool {
        id.may_belong_to(self.owner) && id.index() < self.nodes.len()
    }

    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    /// The type of a node, unless its rank or dtype is unknown.
    pub(crate) fn ty(&self, id: NodeId) -> Option<&Type> {
        self.node(id).info.ty.as_ref()
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The name and the type of each output, in order. The type is `None` if its rank is unknown.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, Option<&Type>)> {
        self.outputs
            .iter()
            .map(|(name, id)| (&**name, self.ty(*id)))
    }

    /// Every tensor that the model names, inputs first, with its type unless its rank is unknown.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, Option<&Type>)> {
        self.names.iter().map(|(name, id)| (&**name, self.ty(*id)))
    }

    /// The conditions on sizes that its ops and the user's assumptions set. Each run checks them.
    pub fn constraints(&self) -> &[Constraint] {
        self.facts.constraints()
    }

    /// How many nodes apply each op, the commonest first. Those in the bodies of `if`, `loop` and
    /// `scan` count; inputs and constants do not.
    pub fn op_counts(&self) -> Vec<(String, usize)> {
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        let mut graphs = vec![self];
        while let Some(graph) = graphs.pop() {
            for id in graph.live(&|_| true) {
                let op = &graph.node(id).op;
                if op.kind() != Some(Kind::Declared) && !op.is(CONSTANT) {
                    *counts.entry(op.name().into()).or_default() += 1;
                }
                if let Some(control) = op.as_control() {
                    graphs.extend(&control.bodies);
                }
            }
        }
        counts.sorted_by(|a, m, b, n| (n, a).cmp(&(m, b))).collect()
    }

    /// What must run before a node: its operands, and what binds the sizes in its arguments.
    pub(crate) fn dependencies(&self, id: NodeId) -> SmallVec<[NodeId; 4]> {
        let mut dependencies = self.node(id).args().operands();
        if !self.binders.is_empty() {
            let symbols = unbound_symbols(self.node(id), |operand| self.ty(operand));
            dependencies.extend(
                symbols
                    .iter()
                    .filter_map(|symbol| self.binders.get(symbol).copied()),
            );
        }
        dependencies
    }

    /// The node that stands for `id` when each op that `keep` refuses gives way to its meaning.
    pub(crate) fn resolve(&self, mut id: NodeId, keep: &impl Fn(&Node) -> bool) -> NodeId {
        while let Some(meaning) = self.node(id).meaning
            && !keep(self.node(id))
        {
            id = meaning;
        }
        id
    }

    /// The nodes that `roots` need, in order, with every node [resolved](Self::resolve) by `keep`.
    pub(crate) fn needed_by(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        keep: &impl Fn(&Node) -> bool,
    ) -> Vec<NodeId> {
        let mut needed = vec![false; self.nodes.len()];
        for root in roots {
            needed[self.resolve(root, keep).index()] = true;
        }
        for id in self.ids().rev() {
            if needed[id.index()] {
                for other in self.dependencies(id) {
                    needed[self.resolve(other, keep).index()] = true;
                }
            }
        }
        self.ids().filter(|id| needed[id.index()]).collect()
    }

    /// The nodes that the outputs need: `&|_| true` gives them as written, `&|_| false` in primitives.
    pub(crate) fn live(&self, keep: &impl Fn(&Node) -> bool) -> Vec<NodeId> {
        self.needed_by(self.outputs.iter().map(|output| output.1), keep)
    }

    /// For each node, the first name of its tensor, or of a tensor that it is the meaning of.
    pub(crate) fn tensor_names(&self) -> Vec<Option<Arc<str>>> {
        let mut names = vec![None; self.nodes.len()];
        for (name, &id) in &self.names {
            for id in std::iter::successors(Some(id), |&id| self.node(id).meaning) {
                names[id.index()].get_or_insert_with(|| name.clone());
            }
        }
        names
    }

    /// A node for a message.
    pub(crate) fn describe(&self, id: NodeId) -> String {
        let op = self.node(id).op.name();
        match self.nearest_name(id) {
            Some(name) => format!("node `{name}` ({op})"),
            None => format!("a `{op}` node"),
        }
    }

    /// The nearest name that the model gave a node or one of its users.
    pub(crate) fn nearest_name(&self, id: NodeId) -> Option<Arc<str>> {
        let names = self.tensor_names();
        let mut within = id;
        for user in self.ids().skip(id.index() + 1) {
            if names[within.index()].is_some() || self.labels.contains_key(&within) {
                break;
            }
            if self.node(user).meaning == Some(within) || self.dependencies(user).contains(&within)
            {
                within = user;
            }
        }
        self.labels
            .get(&within)
            .or(names[within.index()].as_ref())
            .cloned()
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outputs: Vec<_> = self.outputs().collect();
        f.debug_struct("Graph")
            .field("inputs", &self.inputs)
            .field("outputs", &outputs)
            .finish_non_exhaustive()
    }
}

/// The data-dependent sizes in a node's arguments that are not bound by the time that its operands
/// are there. A foreign result has none: its declared shape binds sizes, or is checked.
pub fn unbound_symbols<'a>(
    node: &Node,
    type_of: impl Fn(NodeId) -> Option<&'a Type>,
) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    node.args().for_each_leaf(|leaf| {
        if let Value::Dim(dim) = leaf {
            dim.for_each_symbol(&mut |symbol| {
                if symbol.starts_with('_') {
                    symbols.push(symbol.clone());
                }
            });
        }
    });
    if node.op.kind() == Some(Kind::Declared)
        && let Some(ty) = &node.info.ty
    {
        for bound in ty.shape.iter().filter_map(|dim| dim.as_symbol()) {
            symbols.retain(|symbol| symbol != bound);
        }
    }
    let operand_types = node.args().operands().into_iter().filter_map(type_of);
    for dim in operand_types.flat_map(|ty| &ty.shape) {
        dim.for_each_symbol(&mut |bound| symbols.retain(|symbol| symbol != bound));
    }
    symbols
}
