//! The constraints of one graph, each with its source, and the questions that they answer.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::learn::Knowledge;
use super::{Atom, Comparison, Condition, Dim, Operator, Relation, Symbol, Verdict};
use crate::error::{Error, Result, ensure, error, join};

/// A condition on sizes that every run must meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constraint {
    pub(crate) condition: Condition,
    pub(crate) source: Arc<str>,
}

impl Constraint {
    /// The condition, as a Python expression over the symbols.
    pub fn check(&self) -> String {
        self.condition.to_string()
    }

    /// The op or the assumption that it came from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the user has stated it, and no op.
    pub(crate) fn is_assumption(&self) -> bool {
        self.source.starts_with("the assumption")
    }
}

/// What is known about the sizes of a graph. All of it follows from [`Self::constraints`], each of
/// which is saved before anything is concluded from it.
#[derive(Clone, Default)]
pub struct Facts {
    constraints: Vec<Constraint>,
    known: Knowledge,
    answers: Answers,
}

/// Questions recur in every layer of a model, and the answers hold until something is learned.
#[derive(Default)]
struct Answers {
    forms: Mutex<FxHashMap<Dim, Dim>>,
    verdicts: Mutex<FxHashMap<Condition, Verdict>>,
}

impl Clone for Answers {
    fn clone(&self) -> Self {
        Self::default()
    }
}

fn cached<K: Clone + Eq + std::hash::Hash, V: Clone>(
    cache: &Mutex<FxHashMap<K, V>>,
    key: &K,
    compute: impl FnOnce() -> V,
) -> V {
    let mut cache = cache
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner);
    if let Some(value) = cache.get(key) {
        return value.clone();
    }
    cache.entry(key.clone()).or_insert(compute()).clone()
}

impl Facts {
    pub fn constraints(&self) -> &[Constraint] {
        &self.constraints
    }

    /// Announces a symbol of an input. Of two equal symbols, the earlier one stands for both.
    pub fn declare(&mut self, symbol: &Symbol) {
        self.known.symbols.insert(symbol.clone());
    }

    pub fn declares(&self, symbol: &str) -> bool {
        self.known.symbols.contains(symbol)
    }

    /// The simplest form of `dim` that is known to equal it.
    pub fn simplify(&self, dim: &Dim) -> Dim {
        if dim.terms.is_none() || (dim.as_symbol().is_some() && self.known.replacements.is_empty())
        {
            return dim.clone();
        }
        cached(&self.answers.forms, dim, || {
            let simpler = self.known.readable(&self.known.normal(dim));
            if simpler.overflowed() {
                dim.clone()
            } else {
                simpler
            }
        })
    }

    pub fn verdict(&self, condition: impl Into<Condition>) -> Verdict {
        let condition = condition.into();
        if let [relation] = &condition.0[..]
            && condition.dims().all(|dim| dim.terms.is_none())
        {
            return self.known.verdict(relation);
        }
        cached(&self.answers.verdicts, &condition, || {
            self.decide(&condition)
        })
    }

    fn decide(&self, condition: &Condition) -> Verdict {
        if condition.is_inert() {
            let is_plain = |relation: &Relation| *relation == relation.left.equals(&relation.left);
            let holds = self.known.inert.contains(condition) || condition.0.iter().any(is_plain);
            return if holds {
                Verdict::Proved
            } else {
                Verdict::Unknown
            };
        }
        match self.known.narrowed(condition) {
            Err(_) => Verdict::Refuted,
            Ok(None) => Verdict::Proved,
            Ok(Some(open)) if self.known.choices.contains(&open) => Verdict::Proved,
            Ok(Some(open)) if self.exhaustive(&open) || self.by_emptiness(&open) => Verdict::Proved,
            Ok(Some(_)) => Verdict::Unknown,
        }
    }

    pub fn proves(&self, condition: impl Into<Condition>) -> bool {
        self.verdict(condition) == Verdict::Proved
    }

    /// Whether two dims are proved equal.
    pub fn same(&self, a: &Dim, b: &Dim) -> bool {
        a == b || self.proves(a.equals(b))
    }

    /// Whether two shapes are proved equal.
    pub fn same_shape(&self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
    }

    /// The least and greatest values that `dim` can take, as far as is known.
    pub fn bounds(&self, dim: &Dim) -> (Option<i64>, Option<i64>) {
        let interval = self.known.interval(&self.known.normal(dim));
        (interval.low.try_into().ok(), interval.high.try_into().ok())
    }

    /// Makes `condition` a constraint, unless it already follows from the others.
    pub fn assume(&mut self, condition: impl Into<Condition>, source: &Arc<str>) -> Result<()> {
        let condition = condition.into();
        ensure!(
            !condition.dims().any(Dim::overflowed),
            Limit,
            "a size overflows 64 bits"
        );
        if self.proves(condition.clone()) {
            return Ok(());
        }
        let Some(open) = self.open_part(&condition) else {
            return Err(self.contradiction(&condition, source));
        };
        let check = plainly(&open);
        ensure!(
            !check.dims().any(Dim::overflowed),
            Limit,
            "a size overflows 64 bits"
        );
        if self.known.learn(open).is_err() {
            self.known = self.replay(&self.constraints).unwrap_or_default();
            return Err(self.contradiction(&condition, source));
        }
        self.constraints.push(Constraint {
            condition: check,
            source: source.clone(),
        });
        self.answers = Answers::default();
        Ok(())
    }

    /// What is left to learn of a condition that is not proved, or `None` if it cannot hold.
    fn open_part(&self, condition: &Condition) -> Option<Condition> {
        if condition.is_inert() {
            return Some(condition.clone());
        }
        Some(match self.known.narrowed(condition).ok()? {
            Some(open) if open.0.len() > 1 => self.decided(open),
            Some(open) if condition.0.len() > 1 => open,
            _ => condition.clone(),
        })
    }

    /// Records a consequence of the constraints, which needs no check of its own.
    /// Returns whether it was news.
    pub fn conclude(&mut self, relation: &Relation) -> Result<bool> {
        if self.proves(relation.clone()) {
            return Ok(false);
        }
        let Some(known) = self.known.supposing(relation) else {
            return Err(error!(
                Contradiction,
                "`{relation}` contradicts the constraints of the model"
            ));
        };
        (self.known, self.answers) = (known, Answers::default());
        Ok(true)
    }

    /// Drops the constraints from number `count` on, and all that followed from them.
    pub fn truncate(&mut self, count: usize) {
        if count < self.constraints.len() {
            self.constraints.truncate(count);
            self.known = self.replay(&self.constraints).unwrap_or_default();
            self.answers = Answers::default();
        }
    }

    /// Whether the last relation holds wherever the others fail.
    fn exhaustive(&self, open: &Condition) -> bool {
        let [others @ .., last] = &open.0[..] else {
            return false;
        };
        let mut failing = others.iter().map(Relation::negated);
        !others.is_empty()
            && failing
                .try_fold(self.known.clone(), |known, relation| {
                    known.supposing(&relation)
                })
                .is_none_or(|known| known.verdict(last) == Verdict::Proved)
    }

    /// Whether a condition on `min(n, 1)` holds both where `n` is 0 and where it is more. No bound
    /// shows that `n * min(n, 1)` is `n`.
    fn by_emptiness(&self, open: &Condition) -> bool {
        let flagged = |atom: &Atom| match atom {
            Atom::Call(Operator::Min, operands) if operands.len() == 2 => {
                Some(operands[1 - operands.iter().position(|operand| operand.is(1))?].clone())
            }
            _ => None,
        };
        let Some(count) = open.dims().flat_map(Dim::atoms).find_map(flagged) else {
            return false;
        };
        let holds = |world: Knowledge| world.narrowed(open).is_ok_and(|open| open.is_none());
        let empty = count.equals(&0.into());
        let filled = self.known.supposing(&count.at_least(1));
        self.known.never_negative(&self.known.normal(&count))
            && self.known.supposing(&empty).is_none_or(holds)
            && filled
                .and_then(|world| world.supposing(&empty.negated()))
                .is_none_or(holds)
    }

    /// The one relation that each of the others implies, if there is one. That is how broadcasting
    /// `n` with `min(n, 512)` comes to mean that they are equal.
    fn decided(&self, open: Condition) -> Condition {
        let worlds: Vec<_> = open
            .0
            .iter()
            .filter_map(|case| self.known.supposing(case))
            .collect();
        let everywhere = |relation: &&Relation| {
            worlds
                .iter()
                .all(|world| world.verdict(relation) == Verdict::Proved)
        };
        open.0
            .iter()
            .find(everywhere)
            .cloned()
            .map_or_else(|| open.clone(), Condition::from)
    }

    fn replay<'a>(
        &self,
        constraints: impl IntoIterator<Item = &'a Constraint>,
    ) -> Option<Knowledge> {
        let mut known = Knowledge::default();
        known.symbols.clone_from(&self.known.symbols);
        for constraint in constraints {
            known.learn(constraint.condition.clone()).ok()?;
        }
        Some(known)
    }

    /// The error for `condition`, which names a smallest set of constraints that exclude it.
    fn contradiction(&self, condition: &Condition, source: &Arc<str>) -> Error {
        let new = Constraint {
            condition: condition.clone(),
            source: source.clone(),
        };
        let conflicts = |earlier: &[Constraint], culprits: &[&Constraint]| {
            let all = earlier
                .iter()
                .chain(culprits.iter().rev().copied())
                .chain([&new]);
            self.replay(all).is_none()
        };
        let mut culprits = Vec::new();
        let mut suspects = &self.constraints[..];
        while !suspects.is_empty() && !conflicts(&[], &culprits) {
            let counts: Vec<usize> = (1..suspects.len()).collect();
            let culprit =
                counts.partition_point(|&count| !conflicts(&suspects[..count], &culprits));
            culprits.push(&suspects[culprit]);
            suspects = &suspects[..culprit];
        }
        if culprits.is_empty() {
            return error!(Contradiction, "`{condition}` holds at no size");
        }
        let others = culprits
            .iter()
            .rev()
            .map(|c| format!("`{}` from {}", c.condition, c.source));
        error!(
            Contradiction,
            "`{condition}` contradicts {}",
            join(others, " together with ")
        )
    }
}

/// The same condition as a user would put it: `n == min(n, 512)` is `n <= 512`.
fn plainly(condition: &Condition) -> Condition {
    let [
        Relation {
            left,
            comparison: Comparison::Equal,
            right,
        },
    ] = &condition.0[..]
    else {
        return condition.clone();
    };
    for (value, call) in [(left, right), (right, left)] {
        if let Some((operator, operands)) = call.parts()
            && let [a, b] = &operands[..]
            && (a == value || b == value)
        {
            let other = if a == value { b } else { a };
            match operator {
                Operator::Min => return value.at_most(other).into(),
                Operator::Max => return other.at_most(value).into(),
                _ => {}
            }
        }
    }
    condition.clone()
}
