//! Tells how a search came to its result, in the model's own names.
//!
//! `rewrites` says which rules made which node, `why_not` why another rule made none, and
//! `left_over` what the target lacks of a graph that could not be lowered.

mod left_over;
mod rewrites;
mod why_not;

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

pub use left_over::LeftOvers;

use super::Approximation;
use super::search::Search;
use crate::egraph::{Ancestry, EGraph};
use crate::graph::Graph;
use crate::lang::{Deferred, Form, Op, Rule};
use crate::op::{Args, Context, NodeId, RESULT, Value};

/// The most names or reasons in one list.
const SHOWN: usize = 8;

/// How many e-nodes are followed back, to find the nodes of the model behind one rewrite.
const TRACED: usize = 200;

pub struct Explainer<'a> {
    model: &'a Graph,
    search: &'a Search,
    egraph: &'a EGraph,
    ancestry: Ancestry<'a>,
    /// The steps that shaped the result, in order.
    causes: Vec<usize>,
    rules: FxHashMap<&'a str, &'a Deferred<Rule>>,
    /// The model's node for each of its e-nodes that is a tensor, by number.
    nodes: FxHashMap<usize, NodeId>,
    /// The model's name for each of its nodes: that of the op, or else of its tensor.
    names: FxHashMap<NodeId, &'a Arc<str>>,
    /// The first such node in each class. A call goes by its first result.
    class_nodes: FxHashMap<NodeId, NodeId>,
}

/// The first `most` items, and how many more there are.
fn some_of(items: impl IntoIterator<Item = String>, most: usize, separator: &str) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    if items.len() > most {
        let more = items.split_off(most).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}

impl<'a> Explainer<'a> {
    pub fn new(model: &'a Graph, search: &'a Search) -> Self {
        let egraph = &search.egraph;
        let ancestry = Ancestry::new(egraph);
        let mut causes = Vec::new();
        for round in search.rounds() {
            causes.extend(ancestry.causes(round.numbers()));
        }
        causes.sort_unstable();
        causes.dedup();

        let mut rules = FxHashMap::default();
        for entry in egraph.setup().rules.active() {
            if let Form::Rule(rule) = &entry.form {
                rules.insert(&*entry.name, rule);
            }
        }

        // A foreign op's label is on its call.
        let labelled = |id: NodeId| match model.node(id) {
            node if node.op.is(RESULT) => node.args().tensor(0),
            _ => id,
        };
        let mut names = FxHashMap::default();
        let mut class_nodes = FxHashMap::default();
        for (name, &id) in &model.names {
            names
                .entry(id)
                .or_insert(model.labels.get(&labelled(id)).unwrap_or(name));
            for class in [id, labelled(id)]
                .into_iter()
                .filter_map(|id| egraph.class_of(id))
            {
                class_nodes.entry(class).or_insert(id);
            }
        }
        let mut nodes = FxHashMap::default();
        for id in model.live(&|_| true) {
            if let Some(number) = egraph.number_of(id)
                && !model.node(id).op.is_call()
            {
                nodes.entry(ancestry.oldest_twin(number)).or_insert(id);
            }
        }
        Self {
            model,
            search,
            egraph,
            ancestry,
            causes,
            rules,
            nodes,
            names,
            class_nodes,
        }
    }

    fn rule_of(&self, step: usize) -> Option<&'a str> {
        self.ancestry.steps()[step].rule.as_deref()
    }

    /// The rules that shaped the result, with the number of their uses, the most used first.
    pub fn rules(&self) -> Vec<(String, usize)> {
        let rewrites = self.causes.iter().filter_map(|&step| self.rule_of(step));
        let conclusions = self.search.conclusions.iter().map(|name| &**name);
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        for rule in rewrites.chain(conclusions) {
            *counts.entry(rule.into()).or_default() += 1;
        }
        counts.sorted_by(|a, m, b, n| (n, a).cmp(&(m, b))).collect()
    }

    /// Those of the rules that approximate on purpose.
    pub fn approximations(&self) -> Vec<Approximation> {
        let approximation = |(rule, uses): (String, usize)| {
            let bound = self.rules.get(&*rule)?.within?;
            Some(Approximation { rule, bound, uses })
        };
        self.rules().into_iter().filter_map(approximation).collect()
    }

    /// The model's nodes that a step goes back to, nearest first.
    fn sources(&self, step: usize) -> IndexSet<NodeId> {
        let numbers = self.ancestry.sources(&self.ancestry.steps()[step], TRACED);
        let nodes = numbers.iter().filter_map(|number| self.nodes.get(number));
        nodes.copied().collect()
    }

    /// The names of those of the model's `nodes` that have one.
    fn names_of(&self, nodes: &IndexSet<NodeId>) -> IndexSet<&'a Arc<str>> {
        nodes
            .iter()
            .filter_map(|id| self.names.get(id))
            .copied()
            .collect()
    }

    /// The model's name for a class.
    fn own_name(&self, class: NodeId) -> Option<&'a Arc<str>> {
        Some(self.names[self.class_nodes.get(&self.egraph.find(class))?])
    }

    /// The model's name for a class, or for the node that it is a part of.
    fn nearest_name(&self, class: NodeId) -> Option<&'a Arc<str>> {
        self.own_name(class).or_else(|| {
            let step = self.ancestry.maker(self.egraph.find(class).index())?;
            self.names_of(&self.sources(step)).first().copied()
        })
    }

    /// A class, for a message.
    fn place(&self, class: NodeId) -> String {
        if let Some(name) = self.own_name(class) {
            return format!("`{name}`");
        }
        match (self.nearest_name(class), &self.egraph.info(class).ty) {
            (Some(name), _) => format!("a part of `{name}`"),
            (None, Some(ty)) => format!("a tensor {ty}"),
            (None, None) => "a node".into(),
        }
    }

    /// The name of an op; for a foreign result, that of its call.
    fn op_name<'o>(&'o self, op: &'o Op, args: &[Value]) -> &'o str {
        match self.egraph.callee(op, Args(args)) {
            Some(callee) => &callee.name,
            None => op.name(),
        }
    }
}
