//! Covers a graph with steps, from the outputs back.
//!
//! Each node that is needed is offered to the kinds of step in turn. A step may compute several
//! nodes at once: it lists deeper operands, and the nodes between are then never needed. So a
//! fusion cannot lose a value that something else reads; at worst it computes it twice.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::constants::Constant;
use super::execute::Machine;
use super::steps::{KINDS, Step};
use super::value::Value;
use crate::error::Result;
use crate::graph::{Graph, Signature};
use crate::kernel::Cpu;
use crate::lang::Node;
use crate::op::{INPUT, NodeId, Type};
use crate::tensor::DType;

/// Everything that a run computes. Ids past the graph's stand for values that no node has.
pub struct Cover {
    pub constants: Vec<(NodeId, Value)>,
    /// In an order in which they can run.
    pub steps: Vec<(NodeId, Step)>,
    pub outputs: Vec<NodeId>,
}

/// The graph as steps see it: composites without a kernel have given way to their meanings, and
/// what can be folded is a constant.
pub struct Planner<'a> {
    pub graph: &'a Graph,
    /// Whether results must round as plain sums do.
    pub exact: bool,
    pub(super) machine: &'a Machine,
    pub(super) signature: &'a Signature,
    /// Constants that have been computed, and that may be asked for again.
    pub(super) folded: FxHashMap<NodeId, Constant>,
    /// For each node, the one that stands for it.
    resolved: Vec<NodeId>,
    /// For each node, those that read it, with repeats. An output counts as reading itself.
    users: Vec<SmallVec<[NodeId; 2]>>,
    /// For each node, the model's name for it or for its nearest user.
    names: Vec<Option<Arc<str>>>,
    needed: Vec<bool>,
    /// Steps that were made along with another's, by the node that each computes.
    promised: FxHashMap<NodeId, Step>,
    /// Steps whose values no node has, with the node before which each runs.
    extras: Vec<(NodeId, NodeId, Step)>,
}

impl<'a> Planner<'a> {
    pub fn new(
        graph: &'a Graph,
        machine: &'a Machine,
        signature: &'a Signature,
        exact: bool,
    ) -> Self {
        let keep = |node: &Node| {
            node.info.constant.is_some() || KINDS.iter().any(|kind| (kind.keeps)(graph, node))
        };
        let mut resolved: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
        for (id, node) in graph.ids().zip(&graph.nodes) {
            let meaning = node.meaning.filter(|_| !keep(node));
            resolved.push(meaning.map_or(id, |meaning| resolved[meaning.index()]));
        }
        let mut users = vec![SmallVec::new(); graph.nodes.len()];
        for id in graph
            .live(&keep)
            .into_iter()
            .filter(|&id| graph.node(id).info.constant.is_none())
        {
            for operand in graph.node(id).args().operands() {
                users[resolved[operand.index()].index()].push(id);
            }
        }
        for output in graph
            .outputs
            .iter()
            .map(|output| resolved[output.1.index()])
        {
            users[output.index()].extend([output; 2]);
        }
        let (needed, names) = (vec![false; graph.nodes.len()], nearest_names(graph));
        let (folded, promised, extras) = Default::default();
        Self {
            graph,
            exact,
            machine,
            signature,
            folded,
            resolved,
            users,
            names,
            needed,
            promised,
            extras,
        }
    }

    pub fn cover(mut self) -> Result<Cover> {
        let outputs: Vec<_> = self
            .graph
            .outputs
            .iter()
            .map(|output| self.resolve(output.1))
            .collect();
        outputs.iter().for_each(|&id| self.need(id));
        let (mut constants, mut steps) = (Vec::new(), Vec::new());
        for id in self.graph.ids().rev() {
            if !self.needed[id.index()] || self.node(id).op.is(INPUT) {
                continue;
            }
            if let Some(constant) = self.constant(id)? {
                constants.push((id, constant.into_value(self.cpu())?));
                continue;
            }
            let step = self.redeem(id).map_or_else(|| self.step(id), Ok)?;
            step.operands.iter().for_each(|&operand| self.need(operand));
            self.need_binders(id, &step.operands);
            steps.push((id, id, self.finish(id, step)));
        }
        // The sort is stable, so an extra step comes before the node whose place it shares.
        let mut ordered = self.extras;
        ordered.extend(steps.into_iter().rev());
        ordered.sort_by_key(|(place, ..)| *place);
        Ok(Cover {
            constants,
            steps: ordered
                .into_iter()
                .map(|(_, id, step)| (id, step))
                .collect(),
            outputs,
        })
    }

    /// The step of the first kind that takes the node, or else its plain evaluation.
    pub(super) fn step(&mut self, id: NodeId) -> Result<Step> {
        if self.is_typed(id) {
            for kind in KINDS {
                if let Some(step) = (kind.plan)(self, id)? {
                    return Ok(step);
                }
            }
        }
        Ok(Step::plain(self.node(id), self.operands(id)))
    }

    pub(super) fn finish(&self, id: NodeId, step: Step) -> Step {
        let ty = step.ty.or_else(|| self.graph.ty(id).cloned());
        Step {
            ty,
            source: self.names[id.index()].clone(),
            ..step
        }
    }

    /// Whether the shapes of a node and its operands are known before it runs.
    fn is_typed(&self, id: NodeId) -> bool {
        let binds = |ty: &Type| {
            let mut symbols = ty.shape.iter().filter_map(|dim| dim.as_symbol());
            symbols.any(|symbol| {
                self.graph
                    .binders
                    .get(symbol)
                    .is_some_and(|&binder| binder >= id)
            })
        };
        self.graph.ty(id).is_some_and(|ty| !binds(ty))
            && self
                .operands(id)
                .iter()
                .all(|&operand| self.graph.ty(operand).is_some())
    }

    fn need(&mut self, id: NodeId) {
        if let Some(needed) = self.needed.get_mut(id.index()) {
            *needed = true;
        }
    }

    /// Marks what binds the data-dependent sizes of the nodes from `id` down to `operands`.
    fn need_binders(&mut self, id: NodeId, operands: &[NodeId]) {
        if self.graph.binders.is_empty() {
            return;
        }
        let mut covered = indexmap::IndexSet::from([id]);
        let mut next = 0;
        while let Some(&id) = covered.get_index(next) {
            let count = self.node(id).args().operands().len();
            self.graph.dependencies(id)[count..]
                .iter()
                .for_each(|&binder| self.need(self.resolve(binder)));
            let inner = |other: &NodeId| !operands.contains(other) && !self.needed[other.index()];
            covered.extend(
                self.operands(id)
                    .into_iter()
                    .filter(inner)
                    .filter(|&other| self.is_private(other)),
            );
            next += 1;
        }
    }
}

/// What kinds of step ask.
impl<'a> Planner<'a> {
    pub fn cpu(&self) -> &'a Cpu {
        &self.machine.cpu
    }

    pub fn node(&self, id: NodeId) -> &'a Node {
        self.graph.node(id)
    }

    /// The name of a node's op, or nothing for a foreign op or a user's.
    pub fn op(&self, id: NodeId) -> &'a str {
        self.node(id).op.builtin_name().unwrap_or_default()
    }

    /// The type of a node that is offered to a kind, or of an operand of a primitive.
    pub fn ty(&self, id: NodeId) -> &'a Type {
        self.graph
            .ty(id)
            .expect("only foreign ops take or give values without a type")
    }

    pub fn is_f32(&self, id: NodeId) -> bool {
        self.graph.ty(id).is_some_and(|ty| ty.dtype == DType::F32)
    }

    pub fn same_shape(&self, a: NodeId, b: NodeId) -> bool {
        self.graph
            .facts
            .same_shape(&self.ty(a).shape, &self.ty(b).shape)
    }

    /// The node that stands for a tensor among some node's arguments.
    pub fn resolve(&self, id: NodeId) -> NodeId {
        self.resolved[id.index()]
    }

    /// The tensor that is argument `at` of a node.
    pub fn operand(&self, id: NodeId, at: usize) -> NodeId {
        self.resolve(self.node(id).args().tensor(at))
    }

    /// Every tensor among the arguments of a node.
    pub fn operands(&self, id: NodeId) -> Vec<NodeId> {
        self.node(id)
            .args()
            .operands()
            .into_iter()
            .map(|operand| self.resolve(operand))
            .collect()
    }

    /// The nodes that read a node, with repeats.
    pub fn users(&self, id: NodeId) -> &[NodeId] {
        &self.users[id.index()]
    }

    pub fn is_constant(&self, id: NodeId) -> bool {
        self.node(id).info.foldable
    }

    /// Whether a node is computed in each run and read once, so that its user may swallow it.
    pub fn is_private(&self, id: NodeId) -> bool {
        self.users(id).len() == 1 && !self.is_constant(id)
    }

    /// Adds a step whose value of type `ty` no node has, to run just before the node `place`.
    pub fn extra(&mut self, place: NodeId, ty: Type, step: Step) -> NodeId {
        let id = NodeId::new(self.graph.nodes.len() + self.extras.len());
        step.operands.iter().for_each(|&operand| self.need(operand));
        self.extras.push((
            place,
            id,
            self.finish(
                place,
                Step {
                    ty: Some(ty),
                    ..step
                },
            ),
        ));
        id
    }

    /// Settles the step of a node that comes before the one being planned.
    pub fn promise(&mut self, id: NodeId, step: Step) {
        self.promised.insert(id, step);
    }

    /// Whether a node has been promised a step.
    pub fn is_planned(&self, id: NodeId) -> bool {
        self.promised.contains_key(&id)
    }

    /// Takes the step that a node was promised.
    pub fn redeem(&mut self, id: NodeId) -> Option<Step> {
        self.promised.remove(&id)
    }
}

/// For each node, its label or the name of its tensor; failing those, that of its first user.
fn nearest_names(graph: &Graph) -> Vec<Option<Arc<str>>> {
    let (mut own, mut names) = (graph.tensor_names(), vec![None; graph.nodes.len()]);
    for id in graph.ids().rev() {
        let inherited = names[id.index()].take();
        let name = graph
            .labels
            .get(&id)
            .cloned()
            .or(own[id.index()].take())
            .or(inherited);
        for earlier in graph
            .node(id)
            .args()
            .operands()
            .into_iter()
            .chain(graph.node(id).meaning)
        {
            names[earlier.index()] = name.clone().or(names[earlier.index()].take());
        }
        names[id.index()] = name;
    }
    names
}
