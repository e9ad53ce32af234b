//! Keeps rounding rules away from exact arithmetic that feeds a jump.
//!
//! Rounding is harmless until something jumps: `21 * (1 / 7)` is a little over 3, and its ceiling
//! is 4. So the floats that reach a jump through nothing but exact ops are marked, from the jump
//! back to the first inexact op. Each primitive states its own [`Exactness`]. Marks only grow, and
//! are brought up to date whenever congruence is restored, so they cover what rules add too.

use egg::Id;
use rustc_hash::FxHashSet;

use super::EGraph;
use super::language::{self, Classes, Data, Term, class};
use crate::graph::Graph;
use crate::lang::{Node, Op, Rule};
use crate::op::{Args, Exactness, Kind, NodeId, RESULT, Value};

/// What the search for jumps remembers from one time to the next.
#[derive(Default)]
pub struct Jumps {
    /// How many e-nodes it has looked at.
    seen: usize,
    /// The comparisons that are no jumps, as they choose between branches which meet.
    kinks: FxHashSet<Id>,
}

impl EGraph {
    /// Finds the kinks of a model that has just been loaded, and marks what its opaque ops read.
    pub(super) fn find_jumps(&mut self, graph: &Graph) {
        let classes = self.egg.classes().map(|class| class.id);
        self.jumps.kinks = classes.filter(|&id| self.is_kink(id)).collect();

        // A foreign op that we do not see through may jump.
        let mut feeding = Vec::new();
        for (node, id) in graph.nodes.iter().zip(&self.loaded) {
            let Some(id) = *id else {
                continue;
            };
            if !node.op.is(RESULT) {
                continue;
            }
            let call = graph.node(node.args().tensor(0));
            let is_pinned = call.op.as_foreign().is_some_and(|op| (self.setup.pins)(op));
            if node.meaning.is_some() && !is_pinned {
                continue;
            }
            // A deferred call waits for its sizes, scales or limits, not for its data.
            let is_deferred = self.deferred.contains(&id);
            for operand in call.args().operands() {
                if !is_deferred || graph.ty(operand).is_some_and(|ty| ty.rank() <= 1) {
                    feeding.extend(self.loaded[operand.index()]);
                }
            }
        }
        self.mark(feeding);
    }

    /// Marks what a class is computed from, as something outside the e-graph may jump on it.
    pub fn keep_bits_of(&mut self, tensor: NodeId) {
        self.mark(vec![class(tensor)]);
    }

    /// Marks what the jumps and the marked classes have come to read since the last call.
    pub(super) fn mark_exact(&mut self) {
        self.follow_kinks();
        let mut feeding = Vec::new();
        for (number, term) in self.egg.nodes().iter().enumerate().skip(self.jumps.seen) {
            let is_kink = self.jumps.kinks.contains(&self.egg.find(number.into()));
            if !is_kink && self.exactness(term) == Some(Exactness::Jumps) {
                feeding.extend(&term.children);
            }
        }
        self.jumps.seen = self.size();
        for &id in &self.egg.analysis.changed {
            if self.is_marked(id) {
                feeding.extend(self.exact_operands(id));
            }
        }
        self.mark(feeding);
    }

    /// Whether `rule` must not give `result` for `root`, as that would change bits which a jump reads.
    /// The `staged` nodes are numbered after those of the e-graph.
    pub(super) fn would_round_exact(
        &self,
        rule: &Rule,
        root: NodeId,
        result: NodeId,
        staged: &[Node],
    ) -> bool {
        // How a foreign op rounds is up to the runtime that the file is written for.
        if !rule.rounds || rule.exports {
            return false;
        }
        match result.index().checked_sub(self.size()) {
            Some(at) => self.is_marked(class(root)) && !self.is_layer(class(root), &staged[at]),
            None => self.is_marked(class(root)) || self.is_marked(class(result)),
        }
    }

    /// Whether `node` is a composite, such as a GELU, that takes in an inexact op below `root`. The
    /// layer is then the first inexact op, as it would be if the model had it as one node.
    fn is_layer(&self, root: Id, node: &Node) -> bool {
        if !matches!(node.op, Op::Composite(_)) {
            return false;
        }
        let mut seen: FxHashSet<Id> = node.args().operands().into_iter().map(class).collect();
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            if !seen.insert(self.egg.find(id)) {
                continue;
            }
            if self.is_marked(id) || matches!(self.egg[id].data, Data::Operands) {
                pending.extend(self.exact_operands(id));
            } else if self.is_computed_float(id) && self.is_inexact(id) {
                return true;
            }
        }
        false
    }

    /// Marks the `pending` classes and what they are computed from, back to the first inexact op.
    fn mark(&mut self, mut pending: Vec<Id>) {
        while let Some(id) = pending.pop() {
            if matches!(self.egg[id].data, Data::Operands) {
                pending.extend(self.exact_operands(id));
            } else if !self.is_marked(id) && self.is_computed_float(id) && !self.is_inexact(id) {
                if let Data::Tensor { exact, .. } = &mut self.egg[id].data {
                    *exact = true;
                }
                pending.extend(self.exact_operands(id));
            }
        }
    }

    fn is_marked(&self, id: Id) -> bool {
        matches!(self.egg[id].data, Data::Tensor { exact: true, .. })
    }

    fn is_computed_float(&self, id: Id) -> bool {
        let Data::Tensor { info, .. } = &self.egg[id].data else {
            return false;
        };
        !info.foldable && info.ty.as_ref().is_some_and(|ty| ty.dtype.is_float())
    }

    fn is_inexact(&self, id: Id) -> bool {
        let mut terms = self.egg[id].iter();
        terms.any(|term| self.exactness(term) == Some(Exactness::Inexact))
    }

    /// What the exact ops of a class read, or the items of a list.
    fn exact_operands(&self, id: Id) -> Vec<Id> {
        let is_list = matches!(self.egg[id].data, Data::Operands);
        let mut operands = Vec::new();
        for term in self.egg[id].iter() {
            if is_list || self.exactness(term) == Some(Exactness::Exact) {
                operands.extend(&term.children);
            }
        }
        operands
    }

    /// `None` for the ops that share a class with their meaning, which answers for them.
    fn exactness(&self, term: &Term) -> Option<Exactness> {
        let op = match language::op(&self.egg, term)? {
            Op::Primitive(op) => op,
            other if other.is_opaque() => return Some(Exactness::Jumps),
            _ => return None,
        };
        let args: Vec<Value> = language::args(&self.egg, term);
        Some((op.exactness)(&Classes(&self.egg), Args(&args)))
    }

    /// Whether a class compares some `x` with 0 only to choose between `x` and a multiple of it, as
    /// a leaky ReLU does. Both are 0 where the choice changes.
    fn is_kink(&self, id: Id) -> bool {
        let compares =
            |term: &&Term| self.applies(term, "less") || self.applies(term, "less-equal");
        let Some(comparison) = self.egg[id].iter().find(compares) else {
            return false;
        };
        let x = match comparison.children[..] {
            [x, zero] | [zero, x] if self.is_zero(zero) => self.egg.find(x),
            _ => return false,
        };
        let is_x = |&other: &Id| self.egg.find(other) == x;
        let scales = |term: &Term| self.applies(term, "mul") && term.children.iter().any(is_x);
        let meets = |branch: &Id| is_x(branch) || self.egg[*branch].iter().any(scales);

        let users = self.egg[id].parents().map(|user| self.egg.id_to_node(user));
        // A foreign op that reads the comparison is among its users, and so is that op's meaning.
        let mut users = users
            .filter(|user| self.exactness(user).is_some())
            .peekable();
        users.peek().is_some()
            && users.all(|user| self.applies(user, "where") && user.children[1..].iter().all(meets))
    }

    /// Rules move views out of a comparison, and the one that is left under them is a kink too.
    fn follow_kinks(&mut self) {
        let mut pending: Vec<Id> = self.jumps.kinks.drain().collect();
        while let Some(id) = pending.pop() {
            if !self.jumps.kinks.insert(self.egg.find(id)) {
                continue;
            }
            for term in self.egg[id].iter() {
                if language::op(&self.egg, term).and_then(Op::kind) == Some(Kind::View) {
                    pending.push(term.children[0]);
                }
            }
        }
    }

    fn applies(&self, term: &Term, name: &str) -> bool {
        language::op(&self.egg, term).is_some_and(|op| op.is(name))
    }

    fn is_zero(&self, id: Id) -> bool {
        let fill = &language::info(&self.egg, id).fill;
        fill.as_ref()
            .is_some_and(|fill| fill.bytes().iter().all(|&byte| byte == 0))
    }
}
