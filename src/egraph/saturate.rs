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
use super::{EGraph, Watch};
use crate::cancel;
use crate::lang::{Deferred, Entry, Form, Op, Root, Rule};
use crate::op::{Args, NodeId, Value};

/// Rules may add this many e-nodes for each one of the graph, and [`SPARE_NODES`] more. A rule that
/// takes half of that for itself is stopped, and the others go on.
const GROWTH: usize = 20;
const SPARE_NODES: usize = 10_000;

/// A class with more e-nodes than this is searched no further, as each match in it multiplies with
/// those in its neighbours.
const MAX_CLASS_SIZE: usize = 128;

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
        let (limit, rule) = match self {
            Self::Saturated => return f.write_str("saturated"),
            Self::NodeBudget(rule) => ("the node budget", rule),
            Self::Iterations(rule) => ("the limit on iterations", rule),
        };
        write!(f, "met {limit}: the rule `{rule}` keeps growing")
    }
}

pub struct Saturation {
    pub stop: Stop,
    pub iterations: usize,
}

struct Scheduled<'r> {
    name: &'r Arc<str>,
    rule: &'r Rule,
    /// How many ops deep its pattern reaches.
    depth: usize,
    /// How much of the budget it has used.
    spent: usize,
}

/// Which rules a search tries at a class.
#[derive(Clone, Copy)]
enum Search {
    /// Those with one root that can see a change this many ops below it.
    Near(usize),
    /// Those with several roots. A change below any root may concern them, so they are tried everywhere.
    SeveralRoots,
}

struct Schedule<'r> {
    rules: Vec<Scheduled<'r>>,
    /// The indices of the rules that can match at each op.
    by_root: FxHashMap<Root, Vec<usize>>,
    /// How many e-nodes all the rules may add.
    budget: usize,
    /// The size at which the e-graph has used up the budget.
    limit: usize,
    lacks: Lacks<'r>,
    /// The name of a rule, and what is recorded of it.
    watch: Option<(&'r str, &'r mut Watch)>,
}

impl<'r> Schedule<'r> {
    fn add(&mut self, name: &'r Arc<str>, rule: &'r Rule) {
        for root in IndexSet::<Root>::from_iter(rule.pattern.roots()) {
            self.by_root.entry(root).or_default().push(self.rules.len());
        }
        self.rules.push(Scheduled {
            name,
            rule,
            depth: rule.pattern.depth(),
            spent: 0,
        });
    }
}

impl EGraph {
    /// Saturates with the rules that `wanted` picks. A `watch` follows the rule that it names.
    pub fn saturate(
        &mut self,
        wanted: &dyn Fn(&Entry, &Deferred<Rule>) -> bool,
        lacks: Lacks,
        watch: Option<(&str, &mut Watch)>,
    ) -> Saturation {
        let entries: Vec<Arc<Entry>> = self.setup.rules.active().cloned().collect();
        let budget = GROWTH * self.size() + SPARE_NODES;
        let mut schedule = Schedule {
            rules: Vec::new(),
            by_root: FxHashMap::default(),
            budget,
            limit: self.size() + budget,
            lacks,
            watch,
        };
        let mut rules = Vec::new();
        for entry in &entries {
            if let Form::Rule(rule) = &entry.form
                && wanted(entry, rule)
            {
                rules.push((&entry.name, rule));
            }
        }
        // Whether a target lacks an op shows only once the rules that write it have run.
        rules.sort_by_key(|(_, rule)| rule.lowers && !rule.exports);
        for (name, rule) in rules {
            schedule.add(name, rule);
        }

        self.egg.analysis.changed = self.visible_classes();
        let mut iterations = 0;
        while !self.egg.analysis.changed.is_empty()
            && iterations < MAX_ITERATIONS
            && self.size() < schedule.limit
        {
            self.iterate(&mut schedule);
            iterations += 1;
        }
        Saturation {
            stop: self.stop(&schedule),
            iterations,
        }
    }

    /// Searches near what has changed, and then in waves through the classes which that makes.
    fn iterate(&mut self, schedule: &mut Schedule) {
        let reach = schedule.rules.iter().map(|rule| rule.depth).max();
        let mut wave = self.near_changes(reach.unwrap_or(0));
        for _ in 0..WAVES {
            let first = self.size();
            for &(id, distance) in &wave {
                if cancel::requested() {
                    break;
                }
                self.search(id, Search::Near(distance), schedule);
            }
            if self.size() == first {
                break;
            }
            // Rules that undo each other would keep making a node that only congruence finds.
            self.rebuild();
            let added = (first..self.size()).map(Id::from);
            let fresh = added.filter(|&id| self.egg.find(id) == id);
            wave = fresh.map(|id| (id, 0)).collect();
        }
        self.rebuild();

        let mut rules = schedule.rules.iter();
        if rules.any(|scheduled| scheduled.rule.several_roots().is_some()) {
            for id in self.visible_classes() {
                self.search(id, Search::SeveralRoots, schedule);
            }
            self.rebuild();
        }
    }

    fn stop(&self, schedule: &Schedule) -> Stop {
        let Some(greediest) = schedule.rules.iter().max_by_key(|rule| rule.spent) else {
            return Stop::Saturated;
        };
        // Any number of ops may give one constant, so a class of known elements is never crowded.
        let is_crowded = self.egg.classes().any(|class| {
            let is_computed = matches!(&class.data, Data::Tensor { info, .. } if !info.is_known());
            is_computed && class.len() > MAX_CLASS_SIZE
        });
        if is_crowded || greediest.spent > schedule.budget / 2 || self.size() >= schedule.limit {
            Stop::NodeBudget(greediest.name.to_string())
        } else if self.egg.analysis.changed.is_empty() {
            Stop::Saturated
        } else {
            Stop::Iterations(greediest.name.to_string())
        }
    }

    fn visible_classes(&self) -> Vec<Id> {
        let classes = self.egg.classes();
        let visible = classes.filter(|class| class.iter().any(|term| self.is_visible(term)));
        visible.map(|class| class.id).collect()
    }

    /// The classes that are within `reach` ops of a change, with that distance, from the inputs on.
    fn near_changes(&mut self, reach: usize) -> Vec<(Id, usize)> {
        let mut frontier = std::mem::take(&mut self.egg.analysis.changed);
        let mut distances = FxHashMap::default();
        for distance in 0..=reach {
            let mut further = Vec::new();
            while let Some(id) = frontier.pop() {
                let class = &self.egg[id];
                if distances.contains_key(&class.id) {
                    continue;
                }
                distances.insert(class.id, distance);
                for parent in class.parents() {
                    // A list of arguments is no op, and adds nothing to the distance.
                    match self.egg[parent].data {
                        Data::Tensor { .. } if !self.is_number_visible(parent.into()) => {}
                        Data::Tensor { .. } => further.push(parent),
                        _ => frontier.push(parent),
                    }
                }
            }
            frontier = further;
        }
        let mut near: Vec<_> = distances.into_iter().collect();
        near.sort_by_cached_key(|&(id, _)| (language::depth(&self.egg, id), id));
        near
    }

    fn search(&mut self, id: Id, search: Search, schedule: &mut Schedule) {
        let Data::Tensor { info, .. } = &self.egg[id].data else {
            return;
        };
        if info.constant.is_some() || self.size() >= schedule.limit {
            return;
        }
        let is_known = info.is_known();
        let is_foldable = info.foldable;
        let is_crowded = self.egg[id].len() > MAX_CLASS_SIZE;
        for index in self.rules_at(id, schedule) {
            let scheduled = &mut schedule.rules[index];
            let rule = scheduled.rule;
            let is_due = match search {
                Search::Near(distance) => {
                    rule.several_roots().is_none() && scheduled.depth >= distance
                }
                Search::SeveralRoots => rule.several_roots().is_some(),
            };
            // Known contents cannot get simpler, two roundings of one constant must not meet, and
            // what is computed once is not worth fusing.
            let is_needless =
                is_known || is_crowded || (is_foldable && (rule.rounds || rule.selects));
            // A constant is folded, whatever the target lacks of the ops that compute it.
            let is_skipped = (is_needless && !rule.lowers) || (is_foldable && rule.optional);
            if !is_due || is_skipped || scheduled.spent > schedule.budget / 2 {
                continue;
            }
            let watch = match &mut schedule.watch {
                Some((name, watch)) if **name == **scheduled.name => Some(&mut **watch),
                _ => None,
            };
            let before = self.size();
            let steps = self.rewrite(scheduled.name, rule, tensor(id), schedule.lacks, watch);
            scheduled.spent += self.size() - before;
            if steps > LONG_SEARCH {
                scheduled.spent += steps / STEPS_PER_NODE;
            }
        }
        self.cancel_one_to_one(id);
    }

    /// The indices of the rules whose patterns start with an op of the class, in order.
    fn rules_at(&self, id: Id, schedule: &Schedule) -> Vec<usize> {
        let mut indices = Vec::new();
        for term in self.egg[id].iter().filter(|term| self.is_visible(term)) {
            let Some(op) = language::op(&self.egg, term) else {
                continue;
            };
            let first = term.children.first().map(|&id| Value::from(tensor(id)));
            let root = match self.callee(op, Args(first.as_slice())) {
                Some(foreign) => Root::Foreign(foreign.name.clone()),
                None => Root::Op(op.clone()),
            };
            indices.extend(schedule.by_root.get(&root).into_iter().flatten());
        }
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// Where `f(a) = f(b)` in a class and `f` is one-to-one, merges `a` and `b`. No rule can say this,
    /// as it follows from an equality; without it, each op that a view sinks through would double them.
    fn cancel_one_to_one(&mut self, id: Id) {
        let is_one_to_one = |term: &&Term| matches!(language::op(&self.egg, term), Some(Op::Primitive(op)) if op.one_to_one);
        let calls: Vec<Term> = self.egg[id].iter().filter(is_one_to_one).cloned().collect();
        for (at, call) in calls.iter().enumerate() {
            let operand_type = |call: &Term| &language::info(&self.egg, call.children[0]).ty;
            let is_same_function = |other: &&Term| {
                other.head == call.head
                    && other.children[1..] == call.children[1..]
                    && operand_type(other) == operand_type(call)
            };
            if let Some(twin) = calls[..at].iter().find(is_same_function) {
                self.egg.union(call.children[0], twin.children[0]);
            }
        }
    }
}
