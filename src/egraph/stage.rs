//! Where a rule's guards and result are built, so that a refused rewrite leaves nothing behind.

use egg::Id;
use smallvec::SmallVec;

use super::EGraph;
use super::language::{self, Data, Head, Term, class, tensor};
use crate::dim::Facts;
use crate::error::{Result, ensure};
use crate::lang::{self, Host, Node, Op, Producer, Rules};
use crate::op::{Context, Info, NodeId, Value};

/// The most nodes that the rewrites of one rule at one tensor may build.
const MAX_STAGED: usize = 10_000;

/// New nodes on top of an e-graph, numbered after its own. Their constraints must be proved.
pub struct Stage<'g> {
    egraph: &'g EGraph,
    pub nodes: Vec<Node>,
    /// Whether patterns pass over the e-nodes that compute a class from itself, as `(x * 2) * 0.5` does
    /// for `x`. Nothing cheaper comes of those, and rules could go round them without end.
    pub skips_cycles: bool,
}

impl<'g> Stage<'g> {
    pub fn new(egraph: &'g EGraph) -> Self {
        Self {
            egraph,
            nodes: Vec::new(),
            skips_cycles: false,
        }
    }

    /// The class in which the e-graph applies `op` to `args`.
    fn find_present(&self, op: &Op, args: &[Value]) -> Option<NodeId> {
        let egg = &self.egraph.egg;
        let mut term = Term {
            head: Head::Op(egg.analysis.ops.get_index_of(op)? as u32),
            children: SmallVec::new(),
        };
        for arg in args {
            term.children.push(language::find_value(egg, arg)?);
        }
        // The lookup also makes the term canonical.
        let id = egg.lookup(&mut term)?;
        if self.egraph.is_visible(&term) {
            Some(tensor(id))
        } else {
            None
        }
    }

    fn find_in_order(&self, op: &Op, args: &[Value]) -> Option<NodeId> {
        self.find_present(op, args).or_else(|| {
            let is_same = |node: &Node| node.op == *op && node.args == args;
            let staged = self.nodes.iter().rposition(is_same)?;
            Some(NodeId::new(self.egraph.size() + staged))
        })
    }
}

impl Context for Stage<'_> {
    fn facts(&self) -> &Facts {
        self.egraph.facts()
    }

    fn info(&self, id: NodeId) -> &Info {
        match id.index().checked_sub(self.egraph.size()) {
            Some(staged) => &self.nodes[staged].info,
            None => self.egraph.info(id),
        }
    }
}

impl Host for Stage<'_> {
    fn rules(&self) -> &Rules {
        &self.egraph.setup.rules
    }

    fn find(&self, op: &Op, args: &[Value]) -> Option<NodeId> {
        match self.find_in_order(op, args) {
            // A twin with its operands swapped would double the forms of all that is computed from it.
            None if op.commutes() => self.find_in_order(op, &[args[1].clone(), args[0].clone()]),
            found => found,
        }
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        ensure!(
            self.nodes.len() < MAX_STAGED,
            Limit,
            "a rewrite builds over {MAX_STAGED} nodes"
        );
        self.nodes.push(node);
        Ok(NodeId::new(self.egraph.size() + self.nodes.len() - 1))
    }

    fn producers(&self, tensor: NodeId, wanted: &dyn Fn(&Op) -> bool) -> SmallVec<[Producer; 2]> {
        let egg = &self.egraph.egg;
        let own = &egg[class(tensor)];
        let is_known = self.info(tensor).is_known();
        let mut producers = SmallVec::<[Producer; 2]>::new();
        for (index, term) in own.iter().enumerate() {
            let Some(op) = language::op(egg, term) else {
                continue;
            };
            // Hundreds of ops may compute one shape. Only the node that states it is worth matching.
            if !wanted(op) || (is_known && !language::is_literal(op)) {
                continue;
            }
            // `x + 0` in the class of `x` computes nothing, and rules could unroll it without end.
            let is_loop = term.children.iter().any(|&child| egg.find(child) == own.id);
            if is_loop || !self.egraph.is_visible(term) {
                continue;
            }
            // Until the next rebuild a class may hold one node many times, which would multiply at each level.
            let args = language::args(egg, term);
            let is_same = |other: &Producer| other.op == *op && other.args == args;
            if producers.iter().any(is_same) {
                continue;
            }
            if self.skips_cycles && language::needs(egg, term, own.id) {
                continue;
            }
            producers.push(Producer {
                op: op.clone(),
                args,
                index,
            });
        }
        producers
    }

    fn users(&self, operand: NodeId) -> Vec<NodeId> {
        let egg = &self.egraph.egg;
        let mut users = Vec::new();
        let mut parents: Vec<Id> = egg[class(operand)].parents().collect();
        while let Some(parent) = parents.pop() {
            if matches!(egg[parent].data, Data::Operands) {
                parents.extend(egg[parent].parents());
            } else if self.egraph.is_number_visible(parent.into()) {
                users.push(tensor(egg.find(parent)));
            }
        }
        users.sort_unstable();
        users.dedup();
        users
    }

    fn feeds(&self, tensor: NodeId, op: &str, position: usize) -> bool {
        self.egraph.feeds(class(tensor), op, position)
    }

    fn setting(&self, name: &str) -> Option<Value> {
        lang::setting(&self.egraph.setup.settings, name)
    }
}
