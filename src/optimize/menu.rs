//! Prices every e-node for a target, which gives extraction its choices.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::extract::{Choice, Class, Cost, Extraction, ILLEGAL};
use super::targets::{Candidate, Target, typical_sizes};
use crate::dim::Sizes;
use crate::egraph::{EGraph, ENode};
use crate::graph::{Graph, unbound_symbols};
use crate::lang::{Node, Op};
use crate::op::{Args, Context, INPUT, Kind, NodeId, Value};

/// Prices are counted in units of this fraction.
const RESOLUTION: f64 = 1e6;

/// What extraction may pick for a class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// An e-node, by its index in [`Menu::enodes`].
    Node(usize),
    /// A constant that is computed once the choice is made.
    Folded,
}

/// For each class, what can compute it and at what price.
pub struct Table {
    pub items: Vec<Vec<Item>>,
    pub choices: Vec<Vec<Choice>>,
}

pub struct Menu {
    pub enodes: Vec<ENode>,
    pub priced: Table,
    /// The primitives that compute constants from constants.
    pub recipes: Table,
}

/// A target at the typical sizes of one graph.
pub struct Prices<'t> {
    target: &'t Target,
    sizes: Sizes,
}

impl<'t> Prices<'t> {
    pub fn new(target: &'t Target, graph: &Graph) -> Self {
        Self {
            target,
            sizes: typical_sizes(graph),
        }
    }

    fn candidate<'a>(
        &'a self,
        egraph: &'a EGraph,
        class: NodeId,
        op: &'a Op,
        args: &'a [Value],
    ) -> Candidate<'a> {
        let (args, callee) = (Args(args), egraph.callee(op, Args(args)));
        let has_meaning = callee.is_some() && egraph.has_own_op(class);
        Candidate {
            op,
            args,
            info: egraph.info(class),
            callee,
            has_meaning,
            written: false,
            context: egraph,
            sizes: &self.sizes,
        }
    }

    pub fn lacks(&self, egraph: &EGraph, class: NodeId, op: &Op, args: &[Value]) -> bool {
        self.target
            .price(&self.candidate(egraph, class, op, args))
            .is_none()
    }

    /// The price of the model's own nodes, with those that the target lacks replaced by their meanings.
    pub fn as_written(&self, egraph: &EGraph, graph: &Graph) -> f64 {
        let mut needed: FxHashSet<_> = graph.outputs.iter().map(|output| output.1).collect();
        let mut total = 0.0;
        for id in (0..graph.nodes.len()).rev().map(NodeId::new) {
            let number = egraph.number_of(id).filter(|_| needed.contains(&id));
            let Some(ENode {
                class, op, args, ..
            }) = number.and_then(|number| egraph.enode(number))
            else {
                continue;
            };
            let price = self.target.price(&Candidate {
                written: true,
                ..self.candidate(egraph, class, &op, &args)
            });
            match graph.node(id).meaning.filter(|_| price.is_none()) {
                Some(meaning) => _ = needed.insert(meaning),
                None => needed.extend(graph.node(id).args().operands()),
            }
            total += price.filter(|_| !op.is(INPUT)).unwrap_or(0.0);
        }
        total
    }
}

pub fn price_of(cost: Cost) -> f64 {
    cost as f64 / RESOLUTION
}

/// Every node costs something, so that of two graphs of one price the smaller wins.
fn cost_of(price: f64) -> Cost {
    ((price * RESOLUTION) as Cost).min(ILLEGAL >> 32) + 1
}

impl Table {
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
}

impl Menu {
    pub fn new(egraph: &EGraph, graph: &Graph, prices: &Prices) -> Self {
        let (enodes, size) = (egraph.enodes(), egraph.size());
        let written: FxHashSet<_> = graph
            .live(&|_| true)
            .into_iter()
            .filter_map(|id| egraph.number_of(id))
            .collect();
        let (mut priced, mut recipes) = (Table::new(size), Table::new(size));
        for (at, enode) in enodes.iter().enumerate() {
            let written = written.contains(&enode.number);
            let candidate = Candidate {
                written,
                ..prices.candidate(egraph, enode.class, &enode.op, &enode.args)
            };
            let cost = if enode.op.is(INPUT) {
                0
            } else {
                prices.target.price(&candidate).map_or(ILLEGAL, cost_of)
            };
            let seniority = enode.number + if written { 0 } else { size };
            let choice = Choice {
                cost,
                children: needs(enode, egraph, graph),
                seniority,
            };
            if candidate.is_foldable() && enode.op.kind().is_some_and(|kind| kind != Kind::Declared)
            {
                let cost = cost_of(candidate.bytes(candidate.result()));
                recipes.push(
                    enode.class.index(),
                    Item::Node(at),
                    Choice {
                        cost,
                        ..choice.clone()
                    },
                );
            }
            priced.push(enode.class.index(), Item::Node(at), choice);
        }

        let computable = Extraction::new(&recipes.choices, &[]);
        for class in (0..size).filter(|&class| computable.has_choice(class)) {
            let info = egraph.info(NodeId::new(class));
            if let Some(bytes) = info
                .ty
                .as_ref()
                .and_then(|ty| ty.static_bytes())
                .filter(|_| info.constant.is_none())
            {
                let cost = cost_of(prices.target.folded(bytes));
                priced.push(
                    class,
                    Item::Folded,
                    Choice {
                        cost,
                        children: SmallVec::new(),
                        seniority: 2 * size,
                    },
                );
            }
        }
        Self {
            enodes,
            priced,
            recipes,
        }
    }

    /// The e-node that an extraction of `table` chose for a class, unless it is to be folded.
    pub fn chosen(&self, table: &Table, extraction: &Extraction, class: Class) -> Option<&ENode> {
        match table.items[class][extraction.choice(class)] {
            Item::Node(at) => Some(&self.enodes[at]),
            Item::Folded => None,
        }
    }
}

/// The classes that an e-node needs: its operands, and those that bind the sizes in its arguments.
fn needs(enode: &ENode, egraph: &EGraph, graph: &Graph) -> SmallVec<[Class; 4]> {
    let mut needs = Args(&enode.args).operands();
    // A foreign op finds its sizes in its operands.
    if !graph.binders.is_empty() && enode.op.kind() != Some(Kind::Declared) {
        let info = egraph.info(enode.class).clone();
        let node = Node {
            op: enode.op.clone(),
            args: enode.args.clone(),
            info,
            meaning: None,
        };
        let symbols = unbound_symbols(&node, |operand| egraph.info(operand).ty.as_ref());
        needs.extend(
            symbols
                .iter()
                .filter_map(|symbol| egraph.class_of(*graph.binders.get(symbol)?)),
        );
    }
    needs.into_iter().map(NodeId::index).collect()
}
