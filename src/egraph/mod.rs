//! One e-graph of ops and dims. Only this module names egg.
//!
//! Outside it, a class is a [`NodeId`], so shape rules and rules see it as they see any tensor.
//! `language` has the e-nodes and the analysis, `rewrite` applies one rule at one class on a
//! `stage`, `saturate` does so until nothing changes, and `history` remembers what made each e-node.
//! `dims` applies the rules on sizes, and `focus` narrows the e-graph for the rules that select.
//! `exact` marks the classes that no rule may round.

mod dims;
mod exact;
mod feeds;
mod focus;
mod history;
mod language;
mod rewrite;
mod saturate;
mod stage;

use std::sync::Arc;

use egg::Id;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use history::{Ancestry, Step};
pub use rewrite::Watch;
pub use saturate::{Saturation, Stop};

use crate::dim::Facts;
use crate::graph::Graph;
use crate::lang::{Composite, Foreign, Form, Node, Op, Rules, Settings};
use crate::op::{Args, CONSTANT, Context, Info, NodeId, RESULT, Value};
use feeds::Feeds;
use history::History;
use language::{Analysis, Egg, class, tensor};

/// What an e-graph is built for.
#[derive(Clone)]
pub struct Setup {
    pub rules: Rules,
    /// What rules get from `setting`.
    pub settings: Settings,
    /// Whether a foreign op must stay as it is. Nothing is merged with it, or folded through it.
    pub pins: fn(&Foreign) -> bool,
    /// Whether the foreign ops that rules make are merged with their meanings.
    pub interprets: bool,
    /// The composites that are not decomposed, besides those that the rules skip.
    pub whole: Vec<Arc<Composite>>,
}

pub struct EGraph {
    egg: Egg,
    setup: Setup,
    /// The composites whose decomposition is turned off.
    whole: Vec<Arc<Composite>>,
    history: History,
    /// The e-node of each node of the graph that was needed.
    loaded: Vec<Option<Id>>,
    /// The results of the calls that get their meaning only during a run.
    deferred: Vec<Id>,
    feeds: Feeds,
    jumps: exact::Jumps,
    /// The only e-nodes that patterns see, once selection has begun.
    focus: Option<FxHashSet<language::Term>>,
}

/// An e-node that computes a tensor. Its operands are classes.
pub struct ENode {
    /// Tells it from the others. Older ones have lower numbers.
    pub number: usize,
    pub class: NodeId,
    pub op: Op,
    pub args: Vec<Value>,
}

impl EGraph {
    /// Holds what the outputs of `graph` need, each op merged with its meaning.
    pub fn new(graph: &Graph, setup: Setup) -> Self {
        let skipped = setup.rules.entries().filter(|(_, active)| !active);
        let whole = skipped.filter_map(|(entry, _)| match &entry.form {
            Form::Op(composite) => Some(composite.clone()),
            _ => None,
        });
        let egg = Egg::new(Analysis {
            facts: graph.facts.clone(),
            ..Analysis::default()
        });
        let mut egraph = Self {
            egg,
            whole: whole.chain(setup.whole.clone()).collect(),
            setup,
            history: History::default(),
            loaded: Vec::new(),
            deferred: Vec::new(),
            feeds: Feeds::default(),
            jumps: exact::Jumps::default(),
            focus: None,
        };
        let inputs = graph.inputs.iter().map(|input| input.node);
        let binders = graph.binders.values().copied();
        let roots: Vec<_> = graph
            .outputs
            .iter()
            .map(|output| output.1)
            .chain(inputs)
            .chain(binders)
            .collect();
        egraph.loaded = egraph.add(&graph.nodes, 0, &roots, true);
        let deferred = |node: &Node| {
            let callee = || graph.node(node.args().tensor(0)).op.name();
            node.op.is(RESULT) && node.meaning.is_none() && graph.rules.defines(callee())
        };
        for (node, &id) in graph.nodes.iter().zip(&egraph.loaded) {
            if deferred(node) {
                egraph.deferred.extend(id);
            }
        }
        egraph
            .history
            .credit_meanings(&egraph.egg, graph, &egraph.loaded);
        egraph.find_jumps(graph);
        egraph.rebuild();
        egraph.feeds.model_size = egraph.size();
        egraph
    }

    /// Restores congruence. egg times this for its log, on a clock that would first spin for up to
    /// 200 ms to calibrate itself, so it gets one that stands still.
    fn rebuild(&mut self) {
        quanta::with_clock(&quanta::Clock::mock().0, || self.egg.rebuild());
        self.egg.analysis.long_lists.get_mut().clear();
        self.feeds.rebuild(&self.egg);
        self.refocus();
        self.mark_exact();
    }

    /// Adds what `roots` need of `nodes`, which are numbered from `base`; lower numbers are classes.
    fn add(
        &mut self,
        nodes: &[Node],
        base: usize,
        roots: &[NodeId],
        interprets: bool,
    ) -> Vec<Option<Id>> {
        let own = |id: NodeId| id.index().checked_sub(base);
        let callee = |node: &Node| nodes[own(node.args[0].as_tensor()?)?].op.as_foreign();
        let pinned = |node: &Node| {
            node.op.is(RESULT) && callee(node).is_some_and(|op| (self.setup.pins)(op))
        };
        let meaning = |node: &Node| {
            let is_merged = match &node.op {
                // What selection makes is either run as it is, or not chosen.
                _ if self.focus.is_some() => false,
                Op::Composite(op) => !self.whole.iter().any(|whole| Arc::ptr_eq(whole, op)),
                _ => interprets && !pinned(node),
            };
            if is_merged { node.meaning } else { None }
        };
        let meanings: Vec<_> = nodes.iter().map(meaning).collect();

        // What is computed from a pinned op does not count as a constant.
        let mut held: Vec<bool> = nodes.iter().map(pinned).collect();
        for (at, node) in nodes.iter().enumerate() {
            if node.info.foldable && !held[at] {
                let sources = node.args().operands().into_iter().chain(node.meaning);
                held[at] = sources.filter_map(own).any(|source| held[source]);
            }
        }

        let mut needed = vec![false; nodes.len()];
        for root in roots.iter().copied().filter_map(own) {
            needed[root] = true;
        }
        for (at, node) in nodes.iter().enumerate().rev() {
            if needed[at] && (held[at] || node.info.constant.is_none()) {
                let sources = node.args().operands().into_iter().chain(meanings[at]);
                for source in sources.filter_map(own) {
                    needed[source] = true;
                }
            }
        }

        let mut added: Vec<Option<Id>> = vec![None; nodes.len()];
        for (at, node) in nodes.iter().enumerate() {
            if !needed[at] {
                continue;
            }
            let class_of = |id: NodeId| match own(id) {
                Some(at) => tensor(added[at].expect("operands come first")),
                None => id,
            };
            let mut info = node.info.clone();
            if held[at] {
                info = Info {
                    ty: info.ty,
                    ..Info::default()
                };
            }
            added[at] = Some(self.add_node(node, info, meanings[at], &class_of));
        }
        if self.focus.is_some() {
            for &id in added.iter().flatten() {
                self.reveal(id.into());
            }
        }
        added
    }

    /// Adds a node and merges it with its `meaning`. One whose value is known enters as that constant.
    fn add_node(
        &mut self,
        node: &Node,
        info: Info,
        meaning: Option<NodeId>,
        class_of: &impl Fn(NodeId) -> NodeId,
    ) -> Id {
        if let Some(array) = &info.constant {
            let data = [Value::Array(array.clone())];
            return language::add_op(&mut self.egg, &Op::primitive(CONSTANT), &data, info);
        }
        for size in info.ty.iter().flat_map(|ty| &ty.shape) {
            if size.as_int().is_none() {
                language::add_value(&mut self.egg, &size.into());
            }
        }
        let args = node.args.iter().map(|arg| arg.map(class_of, &Clone::clone));
        let id = language::add_op(&mut self.egg, &node.op, &Vec::from_iter(args), info);
        if let Some(meaning) = meaning {
            self.egg.union(id, class(class_of(meaning)));
        }
        id
    }

    /// How many e-nodes were ever added, those of dims and other parameters included.
    pub fn size(&self) -> usize {
        self.egg.nodes().len()
    }

    /// How many steps, such as the uses of rules, have told it something new.
    pub fn steps(&self) -> usize {
        self.history.len()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The class of a node of the graph, unless no output needs the node.
    pub fn class_of(&self, node: NodeId) -> Option<NodeId> {
        self.loaded[node.index()].map(|id| tensor(self.egg.find(id)))
    }

    /// The [number](ENode::number) of a node of the graph.
    pub fn number_of(&self, node: NodeId) -> Option<usize> {
        self.loaded[node.index()].map(Into::into)
    }

    /// The e-nodes that patterns see, and those that compute constants, oldest first.
    pub fn enodes(&self) -> Vec<ENode> {
        let mut seen = FxHashSet::default();
        let mut enodes = Vec::new();
        for (number, term) in self.egg.nodes().iter().enumerate() {
            if language::op(&self.egg, term).is_none() {
                continue;
            }
            let term = self.canonical(term);
            let is_wanted =
                self.is_visible(&term) || language::info(&self.egg, number.into()).foldable;
            if is_wanted && seen.insert(term) {
                enodes.extend(self.enode(number));
            }
        }
        enodes
    }

    /// The e-node of this number, if it computes a tensor.
    pub fn enode(&self, number: usize) -> Option<ENode> {
        let term = &self.egg.nodes()[number];
        Some(ENode {
            number,
            class: tensor(self.egg.find(number.into())),
            op: language::op(&self.egg, term)?.clone(),
            args: language::args(&self.egg, term),
        })
    }

    /// The ops that compute a class, each with its arguments.
    pub fn producers(&self, id: NodeId) -> impl Iterator<Item = (&Op, Vec<Value>)> {
        let terms = self.egg[class(id)].iter();
        terms.filter_map(|term| {
            let op = language::op(&self.egg, term)?;
            Some((op, language::args(&self.egg, term)))
        })
    }

    /// The foreign op that a node is a result of.
    pub fn callee(&self, op: &Op, args: Args) -> Option<&Foreign> {
        if !op.is(RESULT) {
            return None;
        }
        let call = &self.egg[class(args.tensor(0))];
        Some(language::op(&self.egg, &call.nodes[0])?.as_foreign()?)
    }

    /// The classes of those results of a call that the e-graph has, in order.
    pub fn results_of(&self, call: NodeId) -> SmallVec<[NodeId; 2]> {
        let mut results = SmallVec::<[(Option<i64>, NodeId); 2]>::new();
        for result in self.egg[class(call)].parents() {
            let index = language::value(&self.egg, self.egg.id_to_node(result).children[1]);
            results.push((index.as_int(), tensor(self.egg.find(result))));
        }
        results.sort_unstable();
        results.dedup();
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Whether an op of ours computes a class without the class itself, which `x + 0` would need.
    /// A deferred call can run as it is, so it never has to give way to one.
    pub fn has_own_op(&self, id: NodeId) -> bool {
        let own = &self.egg[class(id)];
        let is_own = |term: &language::Term| {
            language::op(&self.egg, term).is_some_and(|op| !op.is(RESULT))
                && !language::needs(&self.egg, term, own.id)
        };
        let is_deferred = |&result: &Id| self.egg.find(result) == own.id;
        own.iter().any(is_own) && !self.deferred.iter().any(is_deferred)
    }

    fn canonical(&self, term: &language::Term) -> language::Term {
        egg::Language::map_children(term.clone(), |child| self.egg.find(child))
    }
}

impl Context for EGraph {
    fn facts(&self) -> &Facts {
        &self.egg.analysis.facts
    }

    fn info(&self, id: NodeId) -> &Info {
        language::info(&self.egg, class(id))
    }
}
