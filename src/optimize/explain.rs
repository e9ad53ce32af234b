//! Tells which rule made which node of a result, and why another rule made none.

use std::fmt::Write;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chosen::Loss;
use super::emit::Emitted;
use super::search::Search;
use crate::egraph::{Ancestry, EGraph, ENode};
use crate::error::join;
use crate::graph::Graph;
use crate::op::{Args, CONSTANT, Context, INPUT, NodeId, RESULT};

/// The most names or reasons in one list.
const SHOWN: usize = 8;

/// How many of the nodes that a target lacks an error names.
const SHOWN_LEFT_OVER: usize = 20;

/// How many e-nodes are followed back, to find the nodes of the model behind one rewrite.
const TRACED: usize = 200;

pub struct Explainer<'a> {
    model: &'a Graph,
    search: &'a Search,
    egraph: &'a EGraph,
    ancestry: Ancestry<'a>,
    /// The steps that shaped the result, in order.
    causes: Vec<usize>,
    /// The model's name for each of its e-nodes, by number: that of the op, or else of its tensor.
    names: FxHashMap<usize, Arc<str>>,
    class_names: FxHashMap<NodeId, Arc<str>>,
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

fn times(count: usize) -> String {
    if count == 1 {
        "once".into()
    } else {
        format!("{count} times")
    }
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

        let mut names = FxHashMap::default();
        let mut class_names = FxHashMap::default();
        for (name, &id) in &model.names {
            let node = model.node(id);
            // A foreign op's label is on its call.
            let labelled = if node.op.is(RESULT) {
                node.args().tensor(0)
            } else {
                id
            };
            let name = model.labels.get(&labelled).unwrap_or(name);
            if let Some((number, class)) = egraph.number_of(id).zip(egraph.class_of(id)) {
                names.entry(number).or_insert_with(|| name.clone());
                class_names.entry(class).or_insert_with(|| name.clone());
            }
            if let Some(call) = egraph.class_of(labelled) {
                class_names.entry(call).or_insert_with(|| name.clone());
            }
        }
        Self {
            model,
            search,
            egraph,
            ancestry,
            causes,
            names,
            class_names,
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

    /// The model's names for the nodes that a step goes back to, nearest first.
    fn sources(&self, step: usize) -> IndexSet<&Arc<str>> {
        let numbers = self.ancestry.sources(&self.ancestry.steps()[step], TRACED);
        let names = numbers.iter().filter_map(|number| self.names.get(number));
        names.collect()
    }

    fn listed_sources(&self, step: usize) -> String {
        let names = self.sources(step).into_iter();
        some_of(names.map(|name| format!("`{name}`")), SHOWN, ", ")
    }

    /// A class, by the nearest name that the model has for it.
    fn place(&self, class: NodeId) -> String {
        let class = self.egraph.find(class);
        if let Some(name) = self.class_names.get(&class) {
            return format!("`{name}`");
        }
        if let Some(step) = self.ancestry.maker(class.index())
            && let Some(name) = self.sources(step).first()
        {
            return format!("a part of `{name}`");
        }
        match &self.egraph.info(class).ty {
            Some(ty) => format!("a tensor {ty}"),
            None => "a node".into(),
        }
    }

    /// The name of an e-node's op; for a foreign result, that of its call.
    fn op_name(&self, enode: &'a ENode) -> &'a str {
        match self.egraph.callee(&enode.op, Args(&enode.args)) {
            Some(callee) => &callee.name,
            None => enode.op.name(),
        }
    }

    /// The nodes of the result that the target lacks, one to a line.
    pub fn left_over(&self) -> String {
        let result = self.search.result();
        let illegal = result.illegal.iter().filter_map(|&id| result.enode(id));
        let lines =
            illegal.map(|node| format!("{} ({})", self.place(node.class), self.op_name(node)));
        some_of(
            IndexSet::<String>::from_iter(lines),
            SHOWN_LEFT_OVER,
            "\n    ",
        )
    }

    /// Each node of `result` that a rule made, and each rewrite that left no node of its own.
    pub fn explanation(&self, result: &Graph, emitted: &Emitted) -> String {
        let chosen = self.search.result();
        let names = result.tensor_names();
        let mut text = String::new();
        let mut told = FxHashSet::default();
        let mut kept = 0;
        for (class, enode) in chosen.nodes() {
            let Some(enode) = enode else {
                continue;
            };
            // A foreign call is told by its results.
            if enode.op.is(INPUT) || enode.op.is(CONSTANT) || enode.op.is_call() {
                continue;
            }
            let maker = self.ancestry.maker(enode.number);
            let Some((step, rule)) = maker.zip(maker.and_then(|step| self.rule_of(step))) else {
                kept += 1;
                continue;
            };
            let id = emitted[&class];
            if let Some(name) = &names[id.index()] {
                let _ = write!(text, "`{name}` = ");
            }
            text += self.op_name(enode);
            if let Some(ty) = result.ty(id) {
                let _ = write!(text, " {ty}");
            }
            let sources = self.listed_sources(step);
            let _ = writeln!(text, "\n    made by `{rule}` from {sources}");
            told.insert(step);
        }
        for &step in self.causes.iter().filter(|step| !told.contains(step)) {
            let (class, number) = self.ancestry.result(&self.ancestry.steps()[step]);
            let existed = self.ancestry.maker(number) != Some(step);
            if let Some(rule) = self.rule_of(step)
                && existed
                && chosen.needs(class.index())
            {
                let place = self.place(class);
                let sources = self.listed_sources(step);
                let _ = writeln!(text, "{place}\n    stands, by `{rule}`, for {sources}");
            }
        }
        let written: usize = self.model.op_counts().iter().map(|(_, count)| count).sum();
        let _ = write!(
            text,
            "{kept} other nodes are as the model, with its {written} nodes, has them"
        );
        text
    }

    /// What became of the matches of the watched rule.
    pub fn why_not(&self, rule: &str) -> String {
        let watch = &self.search.watch;
        let find = |class: &NodeId| self.egraph.find(*class);
        let matched: FxHashSet<NodeId> = watch.matched.iter().map(find).collect();
        let fired: FxHashSet<NodeId> = watch.fired.iter().map(|(root, _)| find(root)).collect();
        let is_use = |step: &&usize| self.rule_of(**step) == Some(rule);
        let used = self.causes.iter().filter(is_use).count();

        let mut reasons = Vec::new();
        for (class, loss) in self.search.rounds().flat_map(|round| &round.losses) {
            let why = match loss {
                Loss::Unneeded => "the result does not need that tensor".into(),
                Loss::Dearer(0.0) => "its result cost no less".into(),
                Loss::Dearer(extra) => format!("its result cost more, by {extra:.3}"),
                Loss::Impossible => {
                    "its result needs that tensor itself, or ops that the target lacks".into()
                }
            };
            reasons.push(format!("at {}, it fired, but {why}", self.place(*class)));
        }
        let mut refusals = IndexSet::new();
        for (class, why) in &watch.refusals {
            if !fired.contains(&find(class)) {
                refusals.insert(format!("at {}, it was refused: {why}", self.place(*class)));
            }
        }
        reasons.extend(refusals);

        let matches = times(matched.len());
        let summary = match (matched.len(), used) {
            (0, 0) if reasons.is_empty() => "never matched".into(),
            (0, 0) => "never matched in full".into(),
            _ if fired.is_empty() && reasons.is_empty() => {
                format!("matched {matches}, but lowers only ops that the target lacks")
            }
            (_, 0) => format!("matched {matches}, and is not in the result"),
            _ => format!("matched {matches}, and shaped the result {}", times(used)),
        };
        let mut lines = vec![format!("`{rule}` {summary}")];
        if !reasons.is_empty() {
            lines.push(some_of(reasons, SHOWN, "\n    "));
        }
        join(lines, "\n    ")
    }
}
