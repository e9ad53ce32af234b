//! Prices the e-nodes for a target, in the tables that extraction searches.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::extract::{Choice, Class, Cost, Extraction, ILLEGAL};
use super::targets::{Candidate, Pricing, Target, typical_sizes};
use crate::dim::Sizes;
use crate::egraph::{EGraph, ENode};
use crate::error::{Error, Result};
use crate::graph::{Graph, unbound_symbols};
use crate::lang::{Composite, Node, Op, Rules};
use crate::op::{Args, Context, INPUT, Kind, NodeId, RESULT, Type, Value};
use crate::runtime::KEPT_WHOLE;

/// Prices are counted in units of this fraction.
const RESOLUTION: f64 = 1e6;

/// The most that one legal node costs, so that no number of them adds up to an illegal one.
const MAX_COST: Cost = ILLEGAL >> 32;

/// What extraction may pick for a class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// An e-node, by its index in [`Costs::enodes`].
    Node(usize),
    /// A constant that is computed once the choice is made.
    Folded,
}

/// For each class, what can compute it and at what cost. Items and choices run in parallel.
pub struct CostTable {
    pub items: Vec<Vec<Item>>,
    pub choices: Vec<Vec<Choice>>,
}

pub struct Costs {
    pub enodes: Vec<ENode>,
    /// The ways to compute each class on the target.
    pub target: CostTable,
    /// The primitives that compute constants from constants, here and now.
    pub folding: CostTable,
}

/// The graph that an extraction starts from.
#[derive(Default)]
pub struct Start {
    /// The numbers of its e-nodes.
    pub enodes: FxHashSet<usize>,
    /// The classes that it folds.
    pub folded: FxHashSet<Class>,
}

/// A target at the typical sizes of one graph.
pub struct Prices<'a> {
    pricing: Pricing<'a>,
    model: &'a Graph,
    sizes: Sizes,
    /// The first cost that was no cost. The search goes on as if the target lacked that op.
    fault: OnceCell<Error>,
}

impl<'a> Prices<'a> {
    pub fn new(target: &'a Target, rules: &'a Rules, model: &'a Graph, given: &Sizes) -> Self {
        let mut sizes = typical_sizes(model);
        sizes.extend(given.clone());
        Self {
            pricing: Pricing::new(target, rules),
            model,
            sizes,
            fault: OnceCell::new(),
        }
    }

    /// The composites of the model whose bodies are not worth searching, as the target takes all their calls.
    pub fn kept_whole(&self) -> Vec<Arc<Composite>> {
        let mut kept = Vec::new();
        for name in KEPT_WHOLE {
            let mut calls = self
                .model
                .nodes
                .iter()
                .filter(|node| node.op.is(name))
                .peekable();
            let Some(Op::Composite(op)) = calls.peek().map(|node| node.op.clone()) else {
                continue;
            };
            if calls.all(|node| {
                self.price(&Candidate::of_node(self.model, node, &self.sizes))
                    .is_some()
            }) {
                kept.push(op);
            }
        }
        kept
    }

    pub fn is_for_file(&self) -> bool {
        self.pricing.target().is_onnx()
    }

    /// An error if some cost so far was faulty.
    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    fn price(&self, candidate: &Candidate) -> Option<f64> {
        self.pricing.price(candidate).unwrap_or_else(|error| {
            self.fault.get_or_init(|| error);
            None
        })
    }

    fn candidate<'c>(
        &'c self,
        egraph: &'c EGraph,
        class: NodeId,
        op: &'c Op,
        args: &'c [Value],
    ) -> Candidate<'c> {
        let callee = egraph.callee(op, Args(args));
        let mut results = SmallVec::new();
        if op.is_call() {
            results = egraph.results_of(class);
        }
        Candidate {
            op,
            args: Args(args),
            info: egraph.info(class),
            results,
            callee,
            has_meaning: callee.is_some() && egraph.has_own_op(class),
            written: false,
            context: egraph,
            sizes: &self.sizes,
        }
    }

    pub fn lacks(&self, egraph: &EGraph, class: NodeId, op: &Op, args: &[Value]) -> bool {
        let candidate = self.candidate(egraph, class, op, args);
        self.price(&candidate).is_none()
    }

    /// The limits of the target that an e-node breaks. There are none if it has no such op at all.
    pub fn broken_limits(
        &self,
        egraph: &EGraph,
        class: NodeId,
        op: &Op,
        args: &[Value],
    ) -> Vec<String> {
        self.pricing
            .broken_limits(&self.candidate(egraph, class, op, args))
    }

    /// The price of the model's own nodes, with those that the target lacks replaced by their meanings.
    pub fn as_written(&self) -> f64 {
        let model = self.model;
        let mut results = FxHashMap::<NodeId, SmallVec<[NodeId; 2]>>::default();
        for id in model.ids().filter(|&id| model.node(id).op.is(RESULT)) {
            results
                .entry(model.node(id).args().tensor(0))
                .or_default()
                .push(id);
        }
        let price = |id: NodeId| {
            self.price(&Candidate {
                results: results.get(&id).cloned().unwrap_or_default(),
                ..Candidate::of_node(model, model.node(id), &self.sizes)
            })
        };
        // A result gives way to its meaning if the target lacks its call.
        let lacks_call = |id: NodeId| {
            let node = model.node(id);
            node.op.is(RESULT) && price(node.args().tensor(0)).is_none()
        };
        let mut total = 0.0;
        let mut seen = FxHashSet::default();
        let mut pending: Vec<NodeId> = model.outputs.iter().map(|output| output.1).collect();
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            match (price(id), model.node(id).meaning) {
                (own, Some(meaning)) if own.is_none() || lacks_call(id) => pending.push(meaning),
                (own, _) => {
                    total += own.unwrap_or(0.0);
                    pending.extend(model.dependencies(id));
                }
            }
        }
        total
    }
}

pub fn price_of(cost: Cost) -> f64 {
    cost as f64 / RESOLUTION
}

/// Every node costs something, so that of two graphs of one price the smaller wins.
fn cost_of(price: f64) -> Cost {
    ((price * RESOLUTION) as Cost).min(MAX_COST) + 1
}

impl Start {
    /// The model as it was written.
    pub fn written(egraph: &EGraph, model: &Graph) -> Self {
        let written = model.live(&|_| true).into_iter();
        Self {
            enodes: written.filter_map(|id| egraph.number_of(id)).collect(),
            folded: FxHashSet::default(),
        }
    }
}

impl CostTable {
    fn new(classes: usize) -> Self {
        Self {
            items: vec![Vec::new(); classes],
            choices: vec![Vec::new(); classes],
        }
    }

    fn push(&mut self, class: Class, item: Item, choice: Choice) {
        self.items[class].push(item);
        self.choices[class].push(choice);
    }

    /// What an extraction of this table chose for a class.
    pub fn chosen(&self, extraction: &Extraction, class: Class) -> Item {
        self.items[class][extraction.choice(class)]
    }
}

impl Costs {
    /// Prices the e-nodes that patterns can see.
    pub fn new(egraph: &EGraph, prices: &Prices, start: &Start) -> Self {
        let size = egraph.size();
        let enodes = egraph.enodes();
        let written = Start::written(egraph, prices.model).enodes;
        let mut target = CostTable::new(size);
        let mut folding = CostTable::new(size);
        for (at, enode) in enodes.iter().enumerate() {
            let candidate = Candidate {
                written: written.contains(&enode.number),
                ..prices.candidate(egraph, enode.class, &enode.op, &enode.args)
            };
            // The start comes first, and then the other e-nodes from the oldest on.
            let mut precedence = enode.number;
            if !start.enodes.contains(&enode.number) {
                precedence += size;
            }
            let children = needs(enode, egraph, prices.model);
            let choice = |cost| Choice {
                cost,
                children: children.clone(),
                precedence,
            };
            let class = enode.class.index();
            let is_computed = enode.op.kind().is_some_and(|kind| kind != Kind::Declared);
            if is_computed && candidate.is_foldable() {
                let cost = cost_of(candidate.bytes(candidate.result()));
                folding.push(class, Item::Node(at), choice(cost));
            }
            if enode.op.is(INPUT) {
                target.push(class, Item::Node(at), choice(0));
            } else if egraph.is_number_visible(enode.number) {
                let cost = prices.price(&candidate).map_or(ILLEGAL, cost_of);
                target.push(class, Item::Node(at), choice(cost));
            }
        }

        let computable = Extraction::new(&folding.choices, &[]);
        for class in (0..size).filter(|&class| computable.has_choice(class)) {
            let info = egraph.info(NodeId::new(class));
            let bytes = info.ty.as_ref().and_then(Type::static_bytes);
            let is_start = start.folded.contains(&class);
            // A class whose value is known has a `constant` node already.
            if let Some(bytes) = bytes
                && (info.constant.is_none() || is_start)
            {
                let choice = Choice {
                    cost: cost_of(prices.pricing.folded(bytes)),
                    children: SmallVec::new(),
                    precedence: if is_start { 0 } else { 2 * size },
                };
                target.push(class, Item::Folded, choice);
            }
        }
        Self {
            enodes,
            target,
            folding,
        }
    }

    /// The e-node of an item, unless it is to be folded.
    pub fn enode(&self, item: Item) -> Option<&ENode> {
        match item {
            Item::Node(at) => Some(&self.enodes[at]),
            Item::Folded => None,
        }
    }
}

/// The classes that an e-node needs: its operands, and those that bind the sizes in its arguments.
fn needs(enode: &ENode, egraph: &EGraph, model: &Graph) -> SmallVec<[Class; 4]> {
    let mut needs = Args(&enode.args).operands();
    // A foreign op finds its sizes in its operands.
    if !model.binders.is_empty() && enode.op.kind() != Some(Kind::Declared) {
        let node = Node {
            op: enode.op.clone(),
            args: enode.args.clone(),
            info: egraph.info(enode.class).clone(),
            meaning: None,
        };
        for symbol in unbound_symbols(&node, |operand| egraph.info(operand).ty.as_ref()) {
            let binder = model.binders.get(&symbol);
            needs.extend(binder.and_then(|&binder| egraph.class_of(binder)));
        }
    }
    needs.into_iter().map(NodeId::index).collect()
}
