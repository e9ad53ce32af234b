//! Which rule made each e-node, and from which others.

use std::sync::Arc;

use egg::Id;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::EGraph;
use super::language::{Egg, Term, tensor};
use crate::graph::Graph;
use crate::lang::Op;
use crate::op::NodeId;

/// One use of a rule, or of the body of an op, that told the e-graph something new.
pub struct Step {
    /// `None` for the meaning of a foreign op, which is how a model is read and no rewrite.
    pub rule: Option<Arc<str>>,
    /// The e-nodes that it matched, outermost first.
    pub(super) matched: Vec<Term>,
    pub(super) result: Id,
}

#[derive(Default)]
pub struct History {
    steps: Vec<Step>,
    /// For each e-node by number, the step that made it.
    makers: Vec<Option<u32>>,
}

impl History {
    /// Credits `step` with the e-nodes from number `first` on.
    pub fn record(&mut self, step: Step, first: usize, size: usize) {
        self.makers.resize(first, None);
        self.makers.resize(size, Some(self.steps.len() as u32));
        self.steps.push(step);
    }

    /// Credits each op of a graph with the e-nodes of its meaning.
    pub fn credit_meanings(&mut self, egg: &Egg, graph: &Graph, loaded: &[Option<Id>]) {
        let mut makers: Vec<Option<u32>> = vec![None; graph.nodes.len()];
        let mut settled = vec![false; graph.nodes.len()];
        graph
            .live(&|_| true)
            .into_iter()
            .for_each(|written| settled[written.index()] = true);
        self.makers.resize(egg.nodes().len(), None);
        for id in graph.ids().rev() {
            let (node, Some(own)) = (graph.node(id), loaded[id.index()]) else {
                continue;
            };
            let maker = makers[id.index()];
            self.makers[usize::from(own)] = maker;
            let mut credit = |source: NodeId, maker| {
                if !std::mem::replace(&mut settled[source.index()], true) {
                    makers[source.index()] = maker;
                }
            };
            node.args()
                .operands()
                .into_iter()
                .for_each(|operand| credit(operand, maker));
            if let Some(meaning) = node.meaning.filter(|_| node.info.constant.is_none())
                && let Some(result) = loaded[meaning.index()]
            {
                credit(meaning, Some(self.steps.len() as u32));
                let rule = if let Op::Composite(op) = &node.op {
                    Some(op.name.clone())
                } else {
                    None
                };
                self.steps.push(Step {
                    rule,
                    matched: vec![egg.id_to_node(own).clone()],
                    result,
                });
            }
        }
    }
}

/// The history of a finished e-graph, by the [numbers](super::ENode::number) of its e-nodes.
pub struct Ancestry<'g> {
    egraph: &'g EGraph,
    numbers: FxHashMap<Term, usize>,
}

impl<'g> Ancestry<'g> {
    pub fn new(egraph: &'g EGraph) -> Self {
        let terms = egraph.egg.nodes().iter().enumerate().rev();
        Self {
            egraph,
            numbers: terms
                .map(|(number, term)| (egraph.canonical(term), number))
                .collect(),
        }
    }

    pub fn steps(&self) -> &'g [Step] {
        &self.egraph.history.steps
    }

    /// The index of the step that made an e-node.
    pub fn maker(&self, number: usize) -> Option<usize> {
        self.egraph
            .history
            .makers
            .get(number)
            .copied()
            .flatten()
            .map(|step| step as usize)
    }

    pub fn matched(&self, step: &'g Step) -> impl Iterator<Item = usize> {
        step.matched
            .iter()
            .map(|term| self.numbers[&self.egraph.canonical(term)])
    }

    /// The class that a step rewrote, and the e-node that it gave.
    pub fn result(&self, step: &Step) -> (NodeId, usize) {
        (
            tensor(self.egraph.egg.find(step.result)),
            self.oldest_twin(step.result.into()),
        )
    }

    /// The first of the e-nodes that have become the same as this one.
    pub fn oldest_twin(&self, number: usize) -> usize {
        self.numbers[&self
            .egraph
            .canonical(self.egraph.egg.id_to_node(number.into()))]
    }

    /// The steps without which the `chosen` e-nodes would not stand where they do, in order.
    pub fn causes(&self, chosen: &FxHashSet<usize>) -> Vec<usize> {
        let steps = self.steps();
        let replaced = |step: &'g Step| {
            self.matched(step)
                .next()
                .is_some_and(|root| !chosen.contains(&root))
        };
        let won = |&at: &usize| chosen.contains(&self.result(&steps[at]).1) && replaced(&steps[at]);
        let makers = chosen.iter().filter_map(|&number| self.maker(number));
        let mut causes: IndexSet<usize> = (0..steps.len()).filter(won).chain(makers).collect();
        let mut next = 0;
        while let Some(&step) = causes.get_index(next) {
            let rewrites = |&maker: &usize| !self.only_decomposes(maker);
            causes.extend(
                self.matched(&steps[step])
                    .filter_map(|number| self.maker(number))
                    .filter(rewrites),
            );
            next += 1;
        }
        causes.sort_unstable();
        Vec::from_iter(causes)
    }

    /// Whether a step is the meaning of an op of the graph.
    fn only_decomposes(&self, step: usize) -> bool {
        let step = &self.steps()[step];
        let root = super::language::op(&self.egraph.egg, &step.matched[0]);
        step.rule
            .as_deref()
            .is_none_or(|rule| root.is_some_and(|op| op.name() == rule))
    }

    /// The e-nodes of the model that `step` goes back to, nearest first. It looks at `limit` or so.
    pub fn sources(&self, step: &'g Step, limit: usize) -> Vec<usize> {
        let mut seen: IndexSet<usize> = self.matched(step).collect();
        let mut next = 0;
        while let Some(&number) = seen.get_index(next).filter(|_| next < limit) {
            if let Some(maker) = self.maker(number) {
                seen.extend(self.matched(&self.steps()[maker]));
            }
            next += 1;
        }
        seen.into_iter()
            .filter(|&number| self.maker(number).is_none())
            .collect()
    }
}
