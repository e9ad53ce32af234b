//! Where a rule's guards and result are built, so that a refused rewrite leaves nothing behind.

use smallvec::SmallVec;

use super::EGraph;
use super::language::{self, Head, Term, class, tensor};
use crate::dim::Facts;
use crate::error::{Result, ensure};
use crate::lang::{Host, Node, Op, Rules, Spelling};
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
        let egg = &self.egraph.egg;
        let present = |args: &[Value]| {
            let head = Head::Op(egg.analysis.ops.get_index_of(op)? as u32);
            let children = args
                .iter()
                .map(|arg| language::find_value(egg, arg))
                .collect::<Option<_>>()?;
            egg.lookup(Term { head, children }).map(tensor)
        };
        let staged = |args: &[Value]| {
            self.nodes
                .iter()
                .rposition(|node| node.op == *op && node.args == args)
        };
        let anywhere = |args: &[Value]| {
            present(args).or_else(|| Some(NodeId::new(self.egraph.size() + staged(args)?)))
        };
        // A twin with its operands swapped would double the forms of all that is computed from it.
        anywhere(args).or_else(|| {
            op.commutes()
                .then(|| anywhere(&[args[1].clone(), args[0].clone()]))?
        })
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

    fn spellings(&self, tensor: NodeId, wanted: &dyn Fn(&Op) -> bool) -> SmallVec<[Spelling; 2]> {
        // Hundreds of ops may compute one shape. Only the node that states it is worth matching.
        let is_known = self.info(tensor).is_known();
        let wanted = |op: &Op| wanted(op) && (!is_known || language::is_literal(op));
        let egg = &self.egraph.egg;
        // `x + 0` in the class of `x` computes nothing, and rules could unroll it without end.
        let loops = |term: &language::Term| {
            term.children
                .iter()
                .any(|&child| egg.find(child) == egg.find(class(tensor)))
        };
        let spell = |(index, term)| {
            let op = language::op(egg, term).filter(|op| wanted(op) && !loops(term))?;
            Some(Spelling {
                op: op.clone(),
                args: language::args(egg, term),
                index,
            })
        };
        let own = &egg[class(tensor)];
        let is_open = |spelling: &Spelling| {
            !(self.skips_cycles && language::needs(egg, &own.nodes[spelling.index], own.id))
        };
        // Until the next rebuild a class may hold one node many times, which would multiply at each level.
        let mut distinct = SmallVec::<[Spelling; 2]>::new();
        for spelling in own.nodes.iter().enumerate().filter_map(spell) {
            let is_same = |other: &Spelling| other.op == spelling.op && other.args == spelling.args;
            if !distinct.iter().any(is_same) && is_open(&spelling) {
                distinct.push(spelling);
            }
        }
        distinct
    }

    fn feeds_keys(&self, tensor: NodeId) -> bool {
        self.egraph.key_sources.contains(&class(tensor))
    }

    fn setting(&self, name: &str) -> Option<Value> {
        let settings = &self.egraph.setup.settings;
        settings
            .iter()
            .find(|setting| setting.0 == name)
            .map(|setting| setting.1.clone())
    }
}
