//! The graph that one extraction chose from the e-graph.

use indexmap::IndexMap;

use super::costs::{Costs, Item, Prices, Start, price_of};
use super::extract::{Class, Extraction, ILLEGAL};
use crate::egraph::{EGraph, ENode, Watch};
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
    pub losses: Vec<(NodeId, Loss)>,
}

/// Why the result of a rule was not chosen.
pub enum Loss {
    /// The outputs do not need its class.
    Unneeded,
    /// It would add this much to the price, which may be 0.
    Dearer(f64),
    /// It needs its own class, or ops that the target lacks.
    Impossible,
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
        for (class, number) in fired {
            if let Some(loss) = loss(egraph, &costs, &mut extraction, class.index(), number) {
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
    egraph: &EGraph,
    costs: &Costs,
    extraction: &mut Extraction,
    class: Class,
    number: usize,
) -> Option<Loss> {
    if !extraction.is_live(class) {
        return Some(Loss::Unneeded);
    }
    let is_result = |&item: &Item| {
        let enode = costs.enode(item);
        enode.is_some_and(|enode| egraph.are_twins(enode.number, number))
    };
    let choice = costs.target.items[class].iter().position(is_result)?;
    if choice == extraction.choice(class) {
        return None;
    }
    let total = extraction.total_with(class, choice).unwrap_or(ILLEGAL);
    let extra = total.saturating_sub(extraction.total());
    if extra < ILLEGAL / 2 {
        Some(Loss::Dearer(price_of(extra)))
    } else {
        Some(Loss::Impossible)
    }
}
