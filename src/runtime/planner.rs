//! Gives each node that the outputs need its step, from the table of kernels.
//!
//! Fusions and layouts were chosen by rules, so there is one step for each node. Only a chain of
//! elementwise ops absorbs other nodes; the planner goes from the outputs back, and never meets those.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::constants::Constant;
use super::execute::Machine;
use super::padding::Padding;
use super::site::Site;
use super::step::{Action, Routine, Step};
use super::value::Value;
use crate::error::Result;
use crate::graph::{Graph, Signature};
use crate::kernel::Cpu;
use crate::lang::Node;
use crate::op::{Args, INPUT, NodeId, RESULT, Type};

/// Everything that a run computes.
pub struct Cover {
    pub constants: Vec<(NodeId, Value)>,
    /// In an order in which they can run.
    pub steps: Vec<(NodeId, Step)>,
    pub outputs: Vec<NodeId>,
}

/// The graph as kernels see it: composites without a kernel have given way to their meanings, and
/// what can be folded is a constant.
pub struct Planner<'a> {
    pub graph: &'a Graph,
    /// Whether results must round as plain sums do.
    pub exact: bool,
    pub(super) machine: &'a Machine,
    pub(super) signature: &'a Signature,
    /// Constants that have been computed, and that may be asked for again.
    pub(super) folded: FxHashMap<NodeId, Constant>,
    /// The padded tokens that products may skip.
    pub(super) padding: Option<Padding>,
    /// For each node, the one that stands for it.
    resolved: Vec<NodeId>,
    /// For each node, how many times others read it. The caller reads an output.
    uses: Vec<usize>,
    /// For each node, the model's name for it or for its nearest user.
    names: Vec<Option<Arc<str>>>,
}

fn site<'a>(graph: &'a Graph, node: &'a Node) -> Option<Site<'a>> {
    Site::new(&node.op, node.args(), &node.info, graph)
}

impl<'a> Planner<'a> {
    pub fn new(
        graph: &'a Graph,
        machine: &'a Machine,
        signature: &'a Signature,
        exact: bool,
    ) -> Self {
        let stands_for_itself = |node: &Node| {
            node.info.constant.is_some()
                || machine.user_routine(graph, node).is_some()
                || site(graph, node).is_some_and(|site| site.kernel().is_some())
        };
        let mut resolved: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
        for (id, node) in graph.ids().zip(&graph.nodes) {
            resolved.push(match node.meaning {
                Some(meaning) if !stands_for_itself(node) => resolved[meaning.index()],
                _ => id,
            });
        }
        let mut uses = vec![0; graph.nodes.len()];
        let live = graph.live(&stands_for_itself);
        for &id in &live {
            let node = graph.node(id);
            // No chain may absorb what the user's kernel is to compute.
            uses[id.index()] += usize::from(machine.user_routine(graph, node).is_some());
            if node.info.constant.is_none() {
                for operand in node.args().operands() {
                    uses[resolved[operand.index()].index()] += 1;
                }
            }
        }
        for (_, output) in &graph.outputs {
            uses[resolved[output.index()].index()] += 1;
        }
        let mut planner = Self {
            graph,
            exact,
            machine,
            signature,
            folded: FxHashMap::default(),
            padding: None,
            resolved,
            uses,
            names: nearest_names(graph),
        };
        if !exact && let Some(padding) = Padding::find(&planner, &live) {
            // Products read these too, so no chain may absorb them.
            for source in padding.sources() {
                planner.uses[source.index()] += 1;
            }
            planner.padding = Some(padding);
        }
        planner
    }

    pub fn cover(mut self) -> Result<Cover> {
        let outputs = self.graph.outputs.iter().map(|(_, id)| self.resolve(*id));
        let outputs: Vec<NodeId> = outputs.collect();
        let mut needed = vec![false; self.graph.nodes.len()];
        // A product may read what tells its live rows though that comes later in the graph.
        let liveness = self.padding.iter().flat_map(Padding::sources);
        for root in outputs.iter().copied().chain(liveness) {
            needed[root.index()] = true;
        }
        let mut constants = Vec::new();
        let mut steps = Vec::new();
        for id in self.graph.ids().rev() {
            if !needed[id.index()] || self.node(id).op.is(INPUT) {
                continue;
            }
            if let Some(constant) = self.constant(id)? {
                constants.push((id, constant.into_value(self.cpu())?));
                continue;
            }
            let step = self.step(id)?;
            for &operand in &step.operands {
                needed[operand.index()] = true;
            }
            for &computed in step.absorbed.iter().chain([&id]) {
                for binder in self.binders(computed) {
                    needed[binder.index()] = true;
                }
            }
            steps.push((id, step));
        }
        steps.reverse();
        if let Some(padding) = &self.padding {
            let first = self.ancestors(padding.sources());
            steps.sort_by_key(|(id, _)| !first.contains(id));
        }
        Ok(Cover {
            constants,
            steps,
            outputs,
        })
    }

    /// The step of the node's kernel, or else its plain evaluation.
    pub(super) fn step(&mut self, id: NodeId) -> Result<Step> {
        let node = self.node(id);
        let users = self.machine.user_routine(self.graph, node);
        let mut step = match (users, self.site(id).and_then(|site| site.kernel())) {
            (Some(routine), _) => self.running(id, routine)?,
            (_, Some(kernel)) => (kernel.build)(self, id)?,
            _ if node.op.is(RESULT) => {
                let pick = Action::Pick(node.args().size(1));
                Step::new(RESULT, vec![self.operand(id, 0)], pick)
            }
            _ => self.plain_step(id),
        };
        if matches!(step.action, Action::Run(_) | Action::View(_)) && self.binds_size(id) {
            step = self.plain_step(id);
        }
        step.ty = self.graph.ty(id).cloned();
        step.source = self.names[id.index()].clone();
        for &computed in step.absorbed.iter().chain([&id]) {
            let formula = self.site(computed).and_then(|site| site.formula());
            step.formulas.extend(formula);
        }
        Ok(step)
    }

    fn plain_step(&self, id: NodeId) -> Step {
        let plain = Action::Plain(self.node(id).clone().into());
        Step::new(self.node(id).op.name(), self.operands(id), plain)
    }

    /// Whether a size of the node is known only once it has run. A routine is told the shape of its result.
    fn binds_size(&self, id: NodeId) -> bool {
        let mut symbols = self.ty(id).shape.iter().filter_map(|dim| dim.as_symbol());
        symbols.any(|symbol| self.graph.binders.get(symbol) >= Some(&id))
    }

    /// What must run before a node.
    pub(super) fn dependencies(&self, id: NodeId) -> Vec<NodeId> {
        let dependencies = self.graph.dependencies(id).into_iter();
        dependencies.map(|other| self.resolve(other)).collect()
    }

    /// `roots`, and all that must run before them.
    fn ancestors(&self, roots: impl Iterator<Item = NodeId>) -> IndexSet<NodeId> {
        let mut ancestors: IndexSet<NodeId> = roots.collect();
        let mut next = 0;
        while let Some(&id) = ancestors.get_index(next) {
            ancestors.extend(self.dependencies(id));
            next += 1;
        }
        ancestors
    }

    /// The nodes that bind the data-dependent sizes in a node's arguments.
    fn binders(&self, id: NodeId) -> Vec<NodeId> {
        let operands = self.node(id).args().operands().len();
        self.dependencies(id).split_off(operands)
    }
}

/// What kernels ask as they build their steps.
impl<'a> Planner<'a> {
    pub fn cpu(&self) -> &'a Cpu {
        &self.machine.cpu
    }

    pub fn node(&self, id: NodeId) -> &'a Node {
        self.graph.node(id)
    }

    pub fn args(&self, id: NodeId) -> Args<'a> {
        self.node(id).args()
    }

    /// The node as the table of kernels sees it, unless a type is unknown.
    pub fn site(&self, id: NodeId) -> Option<Site<'a>> {
        site(self.graph, self.node(id))
    }

    /// The type of a node that has a kernel, or of one of its operands.
    pub fn ty(&self, id: NodeId) -> &'a Type {
        let ty = self.graph.ty(id);
        ty.expect("a kernel takes and gives only tensors of known types")
    }

    /// The node that stands for a tensor among some node's arguments.
    pub fn resolve(&self, id: NodeId) -> NodeId {
        self.resolved[id.index()]
    }

    /// The tensor that is argument `at` of a node.
    pub fn operand(&self, id: NodeId, at: usize) -> NodeId {
        self.resolve(self.args(id).tensor(at))
    }

    /// Every tensor among the arguments of a node.
    pub fn operands(&self, id: NodeId) -> Vec<NodeId> {
        let operands = self.args(id).operands().into_iter();
        operands.map(|operand| self.resolve(operand)).collect()
    }

    /// How many times a node is read.
    pub fn uses(&self, id: NodeId) -> usize {
        self.uses[id.index()]
    }

    pub fn is_constant(&self, id: NodeId) -> bool {
        self.node(id).info.foldable
    }

    /// The step that has the name of a node's op, and runs `routine` on all its operands.
    pub fn running(&self, id: NodeId, routine: impl Routine + 'static) -> Result<Step> {
        let name = self.node(id).op.name();
        Ok(Step::running(name, self.operands(id), routine))
    }
}

/// For each node, its label or the name of its tensor; failing those, that of its first user.
fn nearest_names(graph: &Graph) -> Vec<Option<Arc<str>>> {
    let tensor_names = graph.tensor_names();
    let mut names: Vec<Option<Arc<str>>> = vec![None; graph.nodes.len()];
    for id in graph.ids().rev() {
        let own = graph.labels.get(&id).or(tensor_names[id.index()].as_ref());
        if let Some(own) = own {
            names[id.index()] = Some(own.clone());
        }
        let Some(name) = names[id.index()].clone() else {
            continue;
        };
        let node = graph.node(id);
        for earlier in node.args().operands().into_iter().chain(node.meaning) {
            names[earlier.index()] = Some(name.clone());
        }
    }
    names
}
