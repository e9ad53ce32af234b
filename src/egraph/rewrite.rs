//! Applies one rule at one class: matches, runs the guards, types the result, and only then adds it.

use std::slice::from_ref;
use std::sync::Arc;

use egg::Id;

use super::language::{self, Term, class, tensor};
use super::saturate::Lacks;
use super::stage::Stage;
use super::{EGraph, Step};
use crate::error::{Error, error};
use crate::lang::{Frame, Match, Matcher, Rule};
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
}

impl EGraph {
    /// The class that `id`, a class at some earlier time, is now part of.
    pub fn find(&self, id: NodeId) -> NodeId {
        tensor(self.egg.find(class(id)))
    }

    /// Applies `rule` wherever it matches at `root`, and returns how many steps the search took.
    pub fn rewrite(
        &mut self,
        (name, rule): (&Arc<str>, &Rule),
        root: NodeId,
        lacks: Lacks,
        mut watch: Option<&mut Watch>,
    ) -> usize {
        let (root, mut stage, mut refusals) = (self.find(root), Stage::new(self), Vec::new());
        stage.skips_cycles = !rule.lowers;
        let mut matcher = Matcher::new(&mut stage, &rule.body);
        matcher.refusals = watch.is_some().then_some(&mut refusals);
        let mut matches = matcher.search(from_ref(&rule.pattern), &[root.into()]);
        let steps = matcher.steps();
        if let Some(watch) = watch.as_mut().filter(|_| !matches.is_empty()) {
            watch.matched.push(root);
        }
        if rule.lowers {
            matches.retain(|found| self.lacks_root(found, lacks));
        }
        if rule.furthest {
            matches.sort_by_cached_key(|found| self.reach(found));
        }

        let mut results = Vec::new();
        for Match { bindings, trail } in matches {
            let mut frame = Frame::with(&mut stage, bindings);
            frame.expected = self.info(root).ty.clone();
            match frame.run(&rule.body) {
                Ok(Value::Tensor(result)) if self.fits(root, frame.host.info(result)) => {
                    let matched = trail
                        .iter()
                        .map(|&(id, at)| self.egg[class(id)].nodes[at].clone());
                    results.push((result, matched.collect::<Vec<Term>>()));
                    if rule.furthest {
                        break;
                    }
                }
                _ if watch.is_none() => {}
                Ok(result) => {
                    let [found, wanted] = [result, root.into()].map(|value| frame.describe(&value));
                    refusals.push(error!(Rules, "its result is {found}, in place of {wanted}"));
                }
                Err(refusal) => refusals.push(refusal.explain(&frame, &rule.body)),
            }
        }

        let (nodes, base) = (stage.nodes, self.size());
        for (result, matched) in results {
            let first = self.size();
            let id = match result.index().checked_sub(base) {
                Some(at) => self.add(&nodes[..=at], base, &[result], self.setup.interprets)[at],
                None => Some(class(result)),
            };
            let result: Id = id.expect("the root is added");
            // A composite may have joined the class already, through its body.
            if self.egg.union(class(root), result) || self.size() > first {
                self.history.record(
                    Step {
                        rule: Some(name.clone()),
                        matched,
                        result,
                    },
                    first,
                    self.size(),
                );
            }
            watch
                .iter_mut()
                .for_each(|watch| watch.fired.push((root, tensor(result))));
        }
        if let Some(watch) = watch.filter(|watch| watch.refusals.len() < MAX_REFUSALS) {
            watch
                .refusals
                .extend(refusals.into_iter().map(|refusal| (root, refusal)));
        }
        steps
    }

    /// Whether `result` has the type of `root`, as far as either has one.
    fn fits(&self, root: NodeId, result: &Info) -> bool {
        match (&self.info(root).ty, &result.ty) {
            (Some(wanted), Some(found)) => wanted.same_as(found, self.facts()),
            (wanted, _) => wanted.is_none(),
        }
    }

    /// Whether the target lacks the outermost op of a match: for a foreign op, its result or its call.
    fn lacks_root(&self, found: &Match, lacks: Lacks) -> bool {
        for &(id, at) in &found.trail {
            let term = &self.egg[class(id)].nodes[at];
            let (op, args) = (
                language::op(&self.egg, term),
                language::args::<Vec<_>>(&self.egg, term),
            );
            match op {
                Some(op) if lacks(self, id, op, &args) => return true,
                Some(op) if self.callee(op, Args(&args)).is_some() => {}
                _ => break,
            }
        }
        false
    }

    /// How far from the inputs the tensors of a match are: the furthest one, and then all together.
    fn reach(&self, found: &Match) -> (u32, u32) {
        let operands = found
            .bindings
            .iter()
            .flatten()
            .flat_map(|value| Args(from_ref(value)).operands());
        let varying = operands.filter(|&operand| !self.info(operand).foldable);
        let depths = varying.map(|id| language::depth(&self.egg, class(id)));
        depths.fold((0, 0), |(deepest, total), depth| {
            (deepest.max(depth), total.saturating_add(depth))
        })
    }
}
