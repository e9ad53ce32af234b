//! Applies one rule at one class: matches, runs the guards, types the result, and only then adds it.

use std::slice::from_ref;
use std::sync::Arc;

use super::language::{self, Term, class, tensor};
use super::saturate::Lacks;
use super::stage::Stage;
use super::{EGraph, Step};
use crate::error::{Error, error};
use crate::lang::{Frame, Match, Matcher, Miss, Node, Op, Rule};
use crate::op::{Args, Context, Info, NodeId, Value};

/// How many refusals a [`Watch`] keeps.
const MAX_REFUSALS: usize = 1000;

/// What became of one rule's matches.
#[derive(Default)]
pub struct Watch {
    /// The classes at which the whole pattern matched.
    pub matched: Vec<NodeId>,
    /// The classes at which the rule fired, each with the class that it gave.
    pub fired: Vec<(NodeId, NodeId)>,
    pub refusals: Vec<(NodeId, Error)>,
    /// Where the pattern got furthest without matching.
    pub nearest_miss: Option<Miss>,
}

/// A match whose guards have passed.
struct Firing {
    roots: Vec<NodeId>,
    /// For each root, the tensor that may stand for it: a class, or a node of the stage.
    results: Vec<NodeId>,
    /// The e-nodes that it matched, outermost first.
    matched: Vec<Term>,
}

impl EGraph {
    /// The class that `id`, a class at some earlier time, is now part of.
    pub fn find(&self, id: NodeId) -> NodeId {
        tensor(self.egg.find(class(id)))
    }

    /// Applies `rule` wherever it matches at `root`, and returns how many steps the search took.
    pub(super) fn rewrite(
        &mut self,
        name: &Arc<str>,
        rule: &Rule,
        root: NodeId,
        lacks: Lacks,
        mut watch: Option<&mut Watch>,
    ) -> usize {
        let root = self.find(root);
        let mut stage = Stage::new(self);
        // Cycles are told by depths, which also count the e-nodes that selection does not see.
        stage.skips_cycles = !rule.lowers && !rule.selects;

        let mut refusals = Vec::new();
        let mut matcher = Matcher::new(&mut stage, &rule.body);
        if let Some(watch) = &mut watch {
            matcher.refusals = Some(&mut refusals);
            matcher.nearest_miss = Some(&mut watch.nearest_miss);
        }
        let mut matches = match rule.several_roots() {
            Some(patterns) => matcher.search_roots(patterns, root),
            None => matcher.search(from_ref(&rule.pattern), &[root.into()]),
        };
        let steps = matcher.steps();
        let has_matched = !matches.is_empty();
        if rule.lowers {
            matches.retain(|found| self.lacks_root(rule, found, lacks));
        }
        if rule.furthest {
            matches.sort_by_cached_key(|found| self.reach(found));
        }

        let mut firings = Vec::new();
        for mut found in matches {
            if found.roots.is_empty() {
                found.roots.push(root);
            }
            let log = if watch.is_some() {
                Some(&mut refusals)
            } else {
                None
            };
            firings.extend(self.fire(&mut stage, rule, found, log));
            if rule.furthest && !firings.is_empty() {
                break;
            }
        }

        let staged = stage.nodes;
        let base = self.size();
        let mut fired = Vec::new();
        for firing in firings {
            self.commit(name, firing, &staged, base, &mut fired);
        }
        if let Some(watch) = watch {
            if has_matched {
                watch.matched.push(root);
            }
            watch.fired.extend(fired);
            if watch.refusals.len() < MAX_REFUSALS {
                let refusals = refusals.into_iter().map(|refusal| (root, refusal));
                watch.refusals.extend(refusals);
            }
        }
        steps
    }

    /// Runs the guards of a match, and builds its results on the stage.
    fn fire(
        &self,
        stage: &mut Stage,
        rule: &Rule,
        found: Match,
        refusals: Option<&mut Vec<Error>>,
    ) -> Option<Firing> {
        let Match {
            bindings,
            trail,
            roots,
        } = found;
        let mut frame = Frame::with(stage, bindings);
        let types = roots.iter().map(|&root| self.info(root).ty.clone());
        frame.expected = types.collect();
        let value = match frame.run(&rule.body) {
            Ok(value) => value,
            Err(refusal) => {
                if let Some(refusals) = refusals {
                    refusals.push(refusal.explain(&frame, &rule.body));
                }
                return None;
            }
        };

        let (wanted, values) = match rule.several_roots() {
            Some(_) => (roots.clone().into(), value.as_list().unwrap_or_default()),
            None => (Value::from(roots[0]), from_ref(&value)),
        };
        let results: Vec<NodeId> = values.iter().filter_map(Value::as_tensor).collect();
        let fits = |(&root, &result)| self.fits(root, frame.host.info(result));
        let is_complete = results.len() == values.len() && results.len() == roots.len();
        if !is_complete || !roots.iter().zip(&results).all(fits) {
            if let Some(refusals) = refusals {
                let found = frame.describe(&value);
                let wanted = frame.describe(&wanted);
                refusals.push(error!(Rules, "its result is {found}, in place of {wanted}"));
            }
            return None;
        }
        let rounds_exact =
            |(&root, &result)| self.would_round_exact(rule, root, result, &stage.nodes);
        if roots.iter().zip(&results).any(rounds_exact) {
            if let Some(refusals) = refusals {
                refusals.push(error!(
                    Rules,
                    "it would round exact arithmetic that feeds a jump, such as a floor"
                ));
            }
            return None;
        }
        let matched = trail.iter().map(|&(id, at)| &self.egg[class(id)].nodes[at]);
        Some(Firing {
            roots,
            results,
            matched: matched.cloned().collect(),
        })
    }

    /// Adds what the results need of the `staged` nodes, which are numbered from `base`, and merges
    /// each result with its root.
    fn commit(
        &mut self,
        name: &Arc<str>,
        firing: Firing,
        staged: &[Node],
        base: usize,
        fired: &mut Vec<(NodeId, NodeId)>,
    ) {
        let first = self.size();
        // A node is staged after its operands, so those past the last result belong to later firings.
        let ends = firing.results.iter().map(|result| result.index() + 1);
        let count = ends.max().unwrap_or(0).saturating_sub(base);
        let interprets = self.setup.interprets;
        let added = self.add(&staged[..count], base, &firing.results, interprets);
        let class_of = |result: NodeId| match result.index().checked_sub(base) {
            Some(at) => added[at].expect("each result is added"),
            None => class(result),
        };

        // A composite may have joined the class already, through its body.
        let mut is_news = self.size() > first;
        for (&root, &result) in firing.roots.iter().zip(&firing.results) {
            is_news |= self.egg.union(class(root), class_of(result));
            fired.push((root, tensor(class_of(result))));
        }
        if is_news {
            let step = Step {
                rule: Some(name.clone()),
                matched: firing.matched,
                result: class_of(firing.results[0]),
            };
            self.history.record(step, first..self.size());
        }
    }

    /// Whether `result` has the type of `root`, as far as either has one.
    fn fits(&self, root: NodeId, result: &Info) -> bool {
        match (&self.info(root).ty, &result.ty) {
            (Some(wanted), Some(found)) => wanted.same_as(found, self.facts()),
            (wanted, _) => wanted.is_none(),
        }
    }

    /// Whether the target lacks the outermost op of a match: for a foreign op, its result or its call.
    fn lacks_root(&self, rule: &Rule, found: &Match, lacks: Lacks) -> bool {
        for &(id, at) in &found.trail {
            let term = &self.egg[class(id)].nodes[at];
            let Some(op) = language::op(&self.egg, term) else {
                break;
            };
            let args: Vec<Value> = language::args(&self.egg, term);
            if lacks(self, id, op, &args) {
                return rule.exports || !self.has_call_on(id, &args, lacks);
            }
            if self.callee(op, Args(&args)).is_none() {
                break;
            }
        }
        false
    }

    /// Whether the target has a call that computes a class from the tensors among `args`. A target
    /// of foreign calls lacks every op of ours, but needs no lowering of one that it can write so.
    fn has_call_on(&self, id: NodeId, args: &[Value], lacks: Lacks) -> bool {
        let computed_operands = |args: &[Value]| {
            let mut operands = Args(args).operands();
            operands.retain(|operand| {
                let info = self.info(*operand);
                !info.foldable && !info.is_known()
            });
            operands.sort_unstable();
            operands.dedup();
            operands
        };
        let wanted = computed_operands(args);
        let fits = |call: NodeId, (op, args): (&Op, Vec<Value>)| {
            computed_operands(&args) == wanted && !lacks(self, call, op, &args)
        };
        self.producers(id).any(|(op, args)| {
            if self.callee(op, Args(&args)).is_none() || lacks(self, id, op, &args) {
                return false;
            }
            let call = Args(&args).tensor(0);
            self.producers(call).any(|producer| fits(call, producer))
        })
    }

    /// How far from the inputs the tensors of a match are: the furthest one, and then all together.
    fn reach(&self, found: &Match) -> (u32, u32) {
        let mut deepest = 0;
        let mut total: u32 = 0;
        for value in found.bindings.iter().flatten() {
            for operand in Args(from_ref(value)).operands() {
                if !self.info(operand).foldable {
                    let depth = language::depth(&self.egg, class(operand));
                    deepest = depth.max(deepest);
                    total = total.saturating_add(depth);
                }
            }
        }
        (deepest, total)
    }
}
