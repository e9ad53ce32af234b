//! Which rule made each e-node, and from which others.

use std::ops::Range;
use std::sync::Arc;

use egg::Id;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::EGraph;
use super::language::{self, Egg, Term, tensor};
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
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Credits `step` with the newest e-nodes, which have these `numbers`.
    pub fn record(&mut self, step: Step, numbers: Range<usize>) {
        let index = self.steps.len() as u32;
        self.makers.resize(numbers.start, None);
        self.makers.resize(numbers.end, Some(index));
        self.steps.push(step);
    }

    /// Credits each op of a graph with the e-nodes of its meaning.
    pub fn credit_meanings(&mut self, egg: &Egg, graph: &Graph, loaded: &[Option<Id>]) {
        // `None` until a node is credited. The model's own nodes are credited first, to no step.
        let mut credits: Vec<Option<Option<u32>>> = vec![None; graph.nodes.len()];
        for written in graph.live(&|_| true) {
            credits[written.index()] = Some(None);
        }
        self.makers.resize(egg.nodes().len(), None);
        for id in graph.ids().rev() {
            let Some(own) = loaded[id.index()] else {
                continue;
            };
            let node = graph.node(id);
            let maker = credits[id.index()].flatten();
            self.makers[usize::from(own)] = maker;
            for operand in node.args().operands() {
                credits[operand.index()].get_or_insert(maker);
            }
            if node.info.constant.is_none()
                && let Some(meaning) = node.meaning
                && let Some(result) = loaded[meaning.index()]
            {
                credits[meaning.index()].get_or_insert(Some(self.steps.len() as u32));
                let rule = match &node.op {
                    Op::Composite(op) => Some(op.name.clone()),
                    _ => None,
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
    /// The lowest number of each canonical e-node.
    numbers: FxHashMap<Term, usize>,
}

impl<'g> Ancestry<'g> {
    pub fn new(egraph: &'g EGraph) -> Self {
        let mut numbers = FxHashMap::default();
        for (number, term) in egraph.egg.nodes().iter().enumerate() {
            numbers.entry(egraph.canonical(term)).or_insert(number);
        }
        Self { egraph, numbers }
    }

    pub fn steps(&self) -> &'g [Step] {
        &self.egraph.history.steps
    }

    /// The index of the step that made an e-node.
    pub fn maker(&self, number: usize) -> Option<usize> {
        let maker = self.egraph.history.makers.get(number)?;
        maker.map(|step| step as usize)
    }

    fn matched(&self, step: &'g Step) -> impl Iterator<Item = usize> {
        step.matched.iter().map(|term| self.number(term))
    }

    /// The e-node that was rewritten into the e-node `number`, if a step made that.
    pub fn rewritten_from(&self, number: usize) -> Option<usize> {
        self.root(self.maker(number)?)
    }

    /// The outermost e-node that a step matched.
    pub fn root(&self, step: usize) -> Option<usize> {
        self.matched(&self.steps()[step]).next()
    }

    /// The class that a step rewrote, and the e-node that it gave.
    pub fn result(&self, step: &Step) -> (NodeId, usize) {
        let class = tensor(self.egraph.egg.find(step.result));
        (class, self.oldest_twin(step.result.into()))
    }

    /// The first of the e-nodes that have become the same as this one.
    pub fn oldest_twin(&self, number: usize) -> usize {
        self.number(&self.egraph.egg.nodes()[number])
    }

    fn number(&self, term: &Term) -> usize {
        self.numbers[&self.egraph.canonical(term)]
    }

    /// The steps without which the `chosen` e-nodes would not stand where they do.
    pub fn causes(&self, chosen: impl IntoIterator<Item = usize>) -> IndexSet<usize> {
        let steps = self.steps();
        let twins = chosen.into_iter().map(|number| self.oldest_twin(number));
        let chosen: FxHashSet<usize> = twins.collect();
        let mut causes: IndexSet<usize> = chosen.iter().filter_map(|&n| self.maker(n)).collect();
        // A step may also have found a chosen e-node that was there, to take the place of another.
        for (index, step) in steps.iter().enumerate() {
            let (_, result) = self.result(step);
            let root = self.matched(step).next();
            if chosen.contains(&result) && root.is_some_and(|root| !chosen.contains(&root)) {
                causes.insert(index);
            }
        }
        let mut next = 0;
        while let Some(&step) = causes.get_index(next) {
            let makers = self.matched(&steps[step]).filter_map(|n| self.maker(n));
            causes.extend(makers.filter(|&maker| !self.only_decomposes(maker)));
            next += 1;
        }
        causes
    }

    /// Whether a step is the meaning of an op of the graph.
    pub fn only_decomposes(&self, step: usize) -> bool {
        let step = &self.steps()[step];
        let Some(rule) = step.rule.as_deref() else {
            return true;
        };
        language::op(&self.egraph.egg, &step.matched[0]).is_some_and(|op| op.name() == rule)
    }

    /// `step`, and the steps that made what it matched, nearest first. It gives up to `limit`.
    pub fn lineage(&self, step: usize, limit: usize) -> IndexSet<usize> {
        let mut lineage = IndexSet::from([step]);
        let mut next = 0;
        while let Some(&step) = lineage.get_index(next)
            && lineage.len() < limit
        {
            let makers = self
                .matched(&self.steps()[step])
                .filter_map(|n| self.maker(n));
            lineage.extend(makers);
            next += 1;
        }
        lineage
    }

    /// The e-nodes of the model that `step` goes back to, nearest first. It looks at `limit` or so.
    pub fn sources(&self, step: &'g Step, limit: usize) -> Vec<usize> {
        let mut seen: IndexSet<usize> = self.matched(step).collect();
        for next in 0..limit {
            let Some(&number) = seen.get_index(next) else {
                break;
            };
            if let Some(maker) = self.maker(number) {
                seen.extend(self.matched(&self.steps()[maker]));
            }
        }
        seen.retain(|&number| self.maker(number).is_none());
        Vec::from_iter(seen)
    }
}
