//! The graph that one extraction chose from the e-graph.

use std::cell::LazyCell;

use indexmap::IndexMap;

use super::Outcome;
use super::costs::{Costs, Item, Prices, Start, price_of};
use super::extract::{Class, Extraction, ILLEGAL};
use crate::egraph::{Ancestry, EGraph, ENode, Watch};
use crate::graph::Graph;
use crate::op::NodeId;

pub struct Chosen {
    pub costs: Costs,
    /// What computes each class that the outputs need, in an order in which they can run.
    items: IndexMap<Class, Item>,
    /// The classes for which the target has nothing.
    pub illegal: Vec<Class>,
    /// The price of the legal nodes of the graph that the search started from.
    pub start_price: f64,
    pub price: f64,
    /// The classes at which the watched rule fired, and its result was not chosen.
    pub losses: Vec<(NodeId, Outcome)>,
}

impl Chosen {
    /// The cheapest graph for the outputs of `model` that a search from `start` finds.
    pub fn extract(
        egraph: &EGraph,
        model: &Graph,
        prices: &Prices,
        start: &Start,
        watch: &Watch,
    ) -> Self {
        let costs = Costs::new(egraph, prices, start);
        let outputs = model.outputs.iter();
        let roots = outputs.filter_map(|(_, output)| egraph.class_of(*output));
        let roots: Vec<Class> = roots.map(NodeId::index).collect();
        let mut extraction = Extraction::new(&costs.target.choices, &roots);
        extraction.is_for_file = prices.is_for_file();
        let start_price = price_of(extraction.total() % ILLEGAL);
        extraction.improve();

        let mut items = IndexMap::new();
        let mut illegal = Vec::new();
        for class in extraction.order() {
            items.insert(class, costs.target.chosen(&extraction, class));
            if costs.target.choices[class][extraction.choice(class)].cost >= ILLEGAL {
                illegal.push(class);
            }
        }
        // Only the first firing at a class gives the rule's own e-node; later ones find the class.
        let mut fired = IndexMap::new();
        for &(root, result) in &watch.fired {
            fired.entry(egraph.find(root)).or_insert(result.index());
        }
        let mut losses = Vec::new();
        let ancestry = LazyCell::new(|| Ancestry::new(egraph));
        for (class, number) in fired {
            if let Some(loss) = loss(&ancestry, &costs, &mut extraction, class.index(), number) {
                losses.push((class, loss));
            }
        }
        let price = price_of(extraction.total());
        Self {
            costs,
            items,
            illegal,
            start_price,
            price,
            losses,
        }
    }

    /// Each class that the outputs need, in order, with its e-node unless it is to be folded.
    pub fn nodes(&self) -> impl Iterator<Item = (Class, Option<&ENode>)> {
        let items = self.items.iter();
        items.map(|(&class, &item)| (class, self.costs.enode(item)))
    }

    /// The e-node of a class that the outputs need, unless it is to be folded.
    pub fn enode(&self, class: Class) -> Option<&ENode> {
        self.costs.enode(self.items[&class])
    }

    pub fn needs(&self, class: Class) -> bool {
        self.items.contains_key(&class)
    }

    /// The numbers of its e-nodes.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter_map(|(_, enode)| Some(enode?.number))
    }

    /// This graph, for another extraction to start from, after classes may have merged.
    pub fn as_start(&self, egraph: &EGraph) -> Start {
        let mut start = Start::default();
        for (class, enode) in self.nodes() {
            match enode {
                Some(enode) => start.enodes.insert(enode.number),
                None => start.folded.insert(egraph.find(NodeId::new(class)).index()),
            };
        }
        start
    }
}

/// Why the e-node of this number was not chosen for its class, if it was not.
fn loss(
    ancestry: &Ancestry,
    costs: &Costs,
    extraction: &mut Extraction,
    class: Class,
    number: usize,
) -> Option<Outcome> {
    if !extraction.is_live(class) {
        return Some(Outcome::Unneeded);
    }
    let choices = forms_of(ancestry, costs, class, number);
    if choices.is_empty() || choices.contains(&extraction.choice(class)) {
        return None;
    }
    let totals = choices.iter();
    let totals = totals.filter_map(|&choice| extraction.total_with(class, choice));
    let total = totals.min().unwrap_or(ILLEGAL);
    let extra = total.saturating_sub(extraction.total());
    if extra < ILLEGAL / 2 {
        Some(Outcome::Dearer(price_of(extra)))
    } else {
        Some(Outcome::Impossible)
    }
}

/// The choices of `class` that stand for the e-node `number`: itself and, where the target lacks
/// that, what it was lowered to. An ONNX target lacks all of our own ops.
fn forms_of(ancestry: &Ancestry, costs: &Costs, class: Class, number: usize) -> Vec<usize> {
    let number = ancestry.oldest_twin(number);
    let mut lacking = Vec::new();
    let mut forms = Vec::new();
    // The items are in the order of their making, so each comes after the one that it was made from.
    for (choice, &item) in costs.target.items[class].iter().enumerate() {
        let Some(enode) = costs.enode(item) else {
            continue;
        };
        let own = ancestry.oldest_twin(enode.number);
        let source = ancestry.rewritten_from(enode.number);
        if own == number || source.is_some_and(|source| lacking.contains(&source)) {
            forms.push(choice);
            if costs.target.choices[class][choice].cost >= ILLEGAL {
                lacking.push(own);
            }
        }
    }
    forms
}
