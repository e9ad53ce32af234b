//! Applies rules until they add nothing, or a budget is met.
//!
//! Budgets count nodes and iterations, never seconds, so a graph always gives the same result. A
//! class is searched again only when something has changed within the reach of a rule's pattern.

use std::fmt;
use std::sync::Arc;

use egg::Id;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::language::{self, Data, Term, tensor};
use super::stage::Stage;
use super::{EGraph, Watch};
use crate::error::Result;
use crate::lang::{self, Entry, Form, Op, Root, Rule};
use crate::op::{Args, Context, NodeId, Value};

/// Rules may add this many e-nodes for each one of the graph, and [`SPARE_NODES`] more. A rule that
/// takes half of that for itself is stopped, and the others go on.
const GROWTH: usize = 20;
const SPARE_NODES: usize = 10_000;

/// A class with more ways to compute it than this is searched no further, as each match in it
/// multiplies with those in its neighbours.
const MAX_SPELLINGS: usize = 128;

/// A search of more steps than this counts against its rule's budget too, so that time stays linear.
const LONG_SEARCH: usize = 4000;
const STEPS_PER_NODE: usize = 50;

const MAX_ITERATIONS: usize = 60;

/// How many times one iteration goes on to the classes that it has just made.
const WAVES: usize = 64;

/// Whether the target lacks an op on these arguments, as a way to compute this class.
pub type Lacks<'a> = &'a dyn Fn(&EGraph, NodeId, &Op, &[Value]) -> bool;

/// Why saturation stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// No rule had anything left to add.
    Saturated,
    /// The budget of nodes was met. This rule had added the most.
    NodeBudget(String),
    /// The limit on iterations was met. This rule had added the most nodes.
    Iterations(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saturated => f.write_str("saturated"),
            Self::NodeBudget(rule) => {
                write!(f, "met the node budget: the rule `{rule}` keeps growing")
            }
            Self::Iterations(rule) => {
                write!(
                    f,
                    "met the limit on iterations: the rule `{rule}` keeps growing"
                )
            }
        }
    }
}

pub struct Saturation {
    pub stop: Stop,
    pub iterations: usize,
    /// The rules on dims and the facts that concluded something, once for each conclusion.
    pub conclusions: Vec<Arc<str>>,
}

struct Scheduled<'r> {
    name: &'r Arc<str>,
    rule: &'r Rule,
    depth: usize,
    added: usize,
}

struct Schedule<'r> {
    rules: Vec<Scheduled<'r>>,
    by_root: FxHashMap<Root, Vec<usize>>,
    /// How many e-nodes all the rules may add.
    budget: usize,
    /// The size at which the e-graph has used up the budget.
    limit: usize,
    lacks: Lacks<'r>,
    watch: Option<(&'r str, &'r mut Watch)>,
}

impl EGraph {
    /// Saturates with the rules that `wanted` picks. A `watch` follows the rule that it names.
    pub fn saturate(
        &mut self,
        wanted: &dyn Fn(&Rule) -> bool,
        lacks: Lacks,
        watch: Option<(&str, &mut Watch)>,
    ) -> Result<Saturation> {
        let entries: Vec<Arc<Entry>> = self.setup.rules.active().cloned().collect();
        let (budget, by_root) = (GROWTH * self.size() + SPARE_NODES, FxHashMap::default());
        let mut schedule = Schedule {
            rules: Vec::new(),
            by_root,
            budget,
            limit: self.size() + budget,
            lacks,
            watch,
        };
        for entry in &entries {
            let Form::Rule(rule) = &entry.form else {
                continue;
            };
            if wanted(rule) {
                for root in rule.pattern.roots().into_iter().collect::<IndexSet<_>>() {
                    schedule
                        .by_root
                        .entry(root)
                        .or_default()
                        .push(schedule.rules.len());
                }
                schedule.rules.push(Scheduled {
                    name: &entry.name,
                    rule,
                    depth: rule.pattern.depth(),
                    added: 0,
                });
            }
        }
        let reach = schedule
            .rules
            .iter()
            .map(|rule| rule.depth)
            .max()
            .unwrap_or(0);

        let conclusions = self.reason_about_dims()?;
        self.egg.analysis.changed = self.egg.classes().map(|class| class.id).collect();
        let mut iterations = 0;
        while !self.egg.analysis.changed.is_empty()
            && iterations < MAX_ITERATIONS
            && self.size() < schedule.limit
        {
            let mut wave = self.near_changes(reach);
            for _ in 0..WAVES {
                let first = self.size();
                wave.iter()
                    .for_each(|&(id, distance)| self.search(id, distance, &mut schedule));
                if self.size() == first {
                    break;
                }
                // Rules that undo each other would keep making a node that only congruence finds.
                self.rebuild();
                let fresh = (first..self.size())
                    .map(Id::from)
                    .filter(|&id| self.egg.find(id) == id);
                wave = fresh.map(|id| (id, 0)).collect();
            }
            self.rebuild();
            iterations += 1;
        }

        let crowded = self
            .egg
            .classes()
            .any(|class| class.len() > MAX_SPELLINGS && self.is_computed(class.id));
        let greediest = schedule.rules.iter().max_by_key(|rule| rule.added);
        let stop = match greediest {
            Some(rule) if crowded || rule.added > budget / 2 || self.size() >= schedule.limit => {
                Stop::NodeBudget(rule.name.to_string())
            }
            Some(rule) if !self.egg.analysis.changed.is_empty() => {
                Stop::Iterations(rule.name.to_string())
            }
            _ => Stop::Saturated,
        };
        Ok(Saturation {
            stop,
            iterations,
            conclusions,
        })
    }

    /// Whether a class is a tensor whose elements are not known. Any number of ops may give one constant.
    fn is_computed(&self, id: Id) -> bool {
        matches!(&self.egg[id].data, Data::Tensor { info, .. } if !info.is_known())
    }

    /// The tensors that are within `reach` ops of a change, with that distance, from the inputs on.
    fn near_changes(&mut self, reach: usize) -> Vec<(Id, usize)> {
        let mut frontier = std::mem::take(&mut self.egg.analysis.changed);
        let mut distances = FxHashMap::default();
        for distance in 0..=reach {
            let mut further = Vec::new();
            while let Some(id) = frontier.pop() {
                let class = &self.egg[id];
                if *distances.entry(class.id).or_insert(usize::MAX) > distance {
                    distances.insert(class.id, distance);
                    let (ops, lists): (Vec<Id>, Vec<Id>) = class
                        .parents()
                        .partition(|&parent| matches!(self.egg[parent].data, Data::Tensor { .. }));
                    further.extend(ops);
                    frontier.extend(lists);
                }
            }
            frontier = further;
        }
        let mut near: Vec<_> = distances.into_iter().collect();
        near.sort_by_cached_key(|&(id, _)| (language::depth(&self.egg, id), id));
        near
    }

    /// Tries at one class each rule that could see a change `distance` ops below it.
    fn search(&mut self, id: Id, distance: usize, schedule: &mut Schedule) {
        let Data::Tensor { info, .. } = &self.egg[id].data else {
            return;
        };
        let (constant, known, foldable) = (info.constant.is_some(), info.is_known(), info.foldable);
        if constant || self.size() >= schedule.limit {
            return;
        }
        self.merge_rearranged(id);
        let crowded = self.egg[id].len() > MAX_SPELLINGS;
        let mut candidates = Vec::new();
        for term in &self.egg[id].nodes {
            let Some(op) = language::op(&self.egg, term) else {
                continue;
            };
            let first = term
                .children
                .first()
                .map(|&first| Value::from(tensor(first)));
            let root = match self.callee(op, Args(first.as_slice())) {
                Some(foreign) => Root::Foreign(foreign.name.clone()),
                None => Root::Op(op.clone()),
            };
            candidates.extend(schedule.by_root.get(&root).into_iter().flatten().copied());
        }
        candidates.sort_unstable();
        candidates.dedup();
        for index in candidates {
            let Scheduled {
                name,
                rule,
                depth,
                added,
            } = &mut schedule.rules[index];
            // Known contents cannot get simpler, and two roundings of one constant must not meet.
            let needless = !rule.lowers && (known || crowded || (foldable && rule.rounds));
            if *depth >= distance && !needless && *added <= schedule.budget / 2 {
                let watch = schedule.watch.as_mut().filter(|watch| *watch.0 == ***name);
                let before = self.size();
                let steps = self.rewrite(
                    (name, rule),
                    tensor(id),
                    schedule.lacks,
                    watch.map(|watch| &mut *watch.1),
                );
                *added += self.size() - before
                    + if steps > LONG_SEARCH {
                        steps / STEPS_PER_NODE
                    } else {
                        0
                    };
            }
        }
        self.merge_rearranged(id);
    }

    /// Merges the tensors that one and the same reshape or transpose turns into a class. No rule can
    /// say this, as it follows from an equality; without it, each op that a view sinks through would
    /// double them.
    fn merge_rearranged(&mut self, id: Id) {
        let invertible = |op: &Op| op.is("reshape") || op.is("transpose");
        let views = self.egg[id]
            .iter()
            .filter(|term| language::op(&self.egg, term).is_some_and(invertible));
        let views: Vec<Term> = views.cloned().collect();
        for (at, view) in views.iter().enumerate() {
            let kind = |view: &Term| {
                (
                    view.head,
                    view.children[1],
                    &language::info(&self.egg, view.children[0]).ty,
                )
            };
            if let Some(twin) = views[..at].iter().find(|other| kind(other) == kind(view)) {
                self.egg.union(view.children[0], twin.children[0]);
            }
        }
    }

    /// Applies the rules on dims and the facts, and merges the dims that they prove equal.
    fn reason_about_dims(&mut self) -> Result<Vec<Arc<str>>> {
        let mut used = Vec::new();
        for _ in 0..lang::DIM_ROUNDS {
            let dims = self.egg.classes().filter_map(|class| match &class.data {
                Data::Parameter(Value::Dim(dim)) if dim.parts().is_some() => Some(dim.clone()),
                _ => None,
            });
            let news = lang::news(&mut Stage::new(self), &dims.collect());
            if news.is_empty() {
                break;
            }
            used.extend(lang::conclude(&mut self.egg.analysis.facts, news)?);
            self.renormalize();
        }
        Ok(used)
    }

    /// Puts every dim in its simplest form under the facts, which merges those that become equal.
    fn renormalize(&mut self) {
        let (facts, mut simpler) = (self.facts().clone(), Vec::new());
        for class in self.egg.classes_mut() {
            match &mut class.data {
                Data::Tensor { info, .. } => info.simplify(&facts),
                Data::Parameter(Value::Dim(dim)) => {
                    simpler.push((class.id, Value::from(facts.simplify(dim))))
                }
                _ => {}
            }
        }
        for (id, value) in simpler {
            let same = language::add_value(&mut self.egg, &value);
            self.egg.union(id, same);
        }
        self.rebuild();
    }
}
