//! Proves a rule or a fact for every size, with an SMT solver.
//!
//! `patterns` makes the most general left side for one choice of ranks, axes and ops, and `eval`, with
//! `functions`, `numbers` and `constants`, runs the rule's own text on it, which forks where the text does. Each run is a `path`.
//! A first attempt is at a more `general` rule. `primitives` and `elements` give the elements of both sides as `terms`, and `goals` has `equal`
//! and `failures` prove them the same, with `sums` and `flatten`. `solver` and `arithmetic` speak to `z3`. Where a proof fails,
//! `replay` suggests an instance to the test. `docs/checking.md` says what a proof covers.

mod arithmetic;
mod constants;
mod dtypes;
mod elements;
mod equal;
mod eval;
mod failures;
mod flatten;
mod functions;
mod general;
mod goals;
mod numbers;
mod path;
mod patterns;
mod primitives;
mod replay;
mod solver;
mod sums;
mod terms;
#[cfg(test)]
mod tests;

pub use solver::Solver;

use super::landmarks::walk_rule;
use super::sizes;
use super::trial::Trial;
use crate::error::Result;
use crate::lang::{Expr, Form, Rule, Rules};
use equal::{Doubt, Zeros};
use general::Hidden;
use goals::Attempt;
use path::{Outcome, Path, Shared, Stop, Symbolic};
use terms::Term;

/// The search for a counterexample ends after this many paths that have no proof.
const MAX_DOUBTS: usize = 6;

/// What became of an attempt to prove a rule or a fact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// It holds at every size, with floats as IEEE has them.
    Proved,
    /// It holds at every size if floats are real numbers. How it rounds is only tested.
    ProvedOverReals,
    /// There is neither a proof nor a counterexample, for this reason.
    TestedOnly(String),
}

/// Tries to prove a rule or a fact. A counterexample that is found on the way goes to `trial`.
pub fn prove(rules: &Rules, form: &Form, trial: &mut Trial) -> Result<Proof> {
    let rule = match form {
        Form::Rule(rule) => Some(&**rule),
        _ => None,
    };
    if rule.is_some_and(|rule| rule.within.is_some()) {
        return Ok(Proof::TestedOnly("it approximates on purpose".into()));
    }
    let by_cases = |hidden: Hidden| Shared {
        hidden,
        by_cases: true,
        ..Shared::new(rules, rule)
    };
    let hidden = rule.map(Hidden::of).unwrap_or_default();
    if !hidden.is_empty() {
        let general = attempt(by_cases(hidden), form, trial)?;
        if !matches!(general, Proof::TestedOnly(_)) {
            return Ok(general);
        }
    }
    let plain = attempt(Shared::new(rules, rule), form, trial)?;
    if matches!(plain, Proof::TestedOnly(_))
        && !trial.is_refuted()
        && rule.is_some_and(has_alternatives)
    {
        return attempt(by_cases(Hidden::default()), form, trial);
    }
    Ok(plain)
}

/// Whether a guard of the rule has an `or`.
fn has_alternatives(rule: &Rule) -> bool {
    let mut found = false;
    let mut visit = |expr: &Expr| found |= matches!(expr, Expr::DecidedBy(true, _));
    walk_rule(rule, &mut visit);
    found
}

fn attempt(mut shared: Shared, form: &Form, trial: &mut Trial) -> Result<Proof> {
    let reason = match search(&mut shared, form, trial) {
        Err(Stop::Failed(error)) => return Err(error),
        Err(Stop::Unproved(reason)) => reason,
        _ if shared.terms.overflowed => "its sizes overflow".into(),
        Err(Stop::Stuck) => "it fires on no case within the ranks that proofs cover".into(),
        Ok(()) if shared.over_reals => return Ok(Proof::ProvedOverReals),
        Ok(()) => return Ok(Proof::Proved),
    };
    Ok(Proof::TestedOnly(reason))
}

/// Goes down every path. It is stuck if the form fires on none.
fn search(shared: &mut Shared, form: &Form, trial: &mut Trial) -> Outcome<()> {
    let mut fires = false;
    let mut doubts = Vec::new();
    loop {
        let mut path = Path::new(shared);
        path.step()?;
        let attempt = match form {
            Form::Rule(rule) => path.attempt_rule(rule),
            Form::Fact(fact) => path.attempt_fact(fact),
            _ => unreachable!("an op is a definition, which needs no proof"),
        };
        match attempt {
            Ok(Attempt { doubt: None, .. }) if fires => {}
            Ok(Attempt { doubt: None, .. }) => {
                let hypotheses = path.with_hypotheses(&[]);
                fires = path.solver.satisfies(path.terms, hypotheses)?;
            }
            Ok(Attempt {
                left,
                doubt: Some(mut doubt),
            }) => {
                if !path.is_ruled_out(&mut doubt)? {
                    // A more general rule may well be wrong.
                    if !path.hidden.is_empty() {
                        return Err(Stop::Unproved(doubt.reason.into()));
                    }
                    doubts.push(match replay(&mut path, form, &left, &doubt, trial)? {
                        Some(case) => format!("{}, near {case}", doubt.reason),
                        None => doubt.reason.into(),
                    });
                    if trial.is_refuted() || doubt.undecided || doubts.len() == MAX_DOUBTS {
                        break;
                    }
                }
            }
            Err(Stop::Stuck) => {}
            Err(Stop::Unproved(_)) if path.follows(Term::TRUE, Term::FALSE)? => {}
            Err(stop) => return Err(stop),
        }
        if !shared.choices.advance() {
            break;
        }
    }
    match doubts.first() {
        Some(reason) => Err(Stop::Unproved(reason.clone())),
        None if fires => Ok(()),
        None => Err(Stop::Stuck),
    }
}

impl Path<'_> {
    /// Whether the guards on floats contradict each other. If not, the doubt gets values that pass them.
    fn is_ruled_out(&mut self, doubt: &mut Doubt) -> Outcome<bool> {
        if !doubt.values.is_empty() || doubt.undecided {
            return Ok(false);
        }
        let [yes, no] =
            [1.0, 0.0].map(|value| self.terms.literal(value, crate::DType::Bool.into()));
        let Some(other) = self.prove_by_arithmetic(Term::TRUE, yes, no, Zeros::Differ)? else {
            return Ok(true);
        };
        doubt.values = other.values;
        Ok(false)
    }
}

/// Has the test try a small case of the doubt, and gives that case in words.
fn replay(
    path: &mut Path,
    form: &Form,
    left: &[Symbolic],
    doubt: &Doubt,
    trial: &mut Trial,
) -> Outcome<Option<String>> {
    let Some(model) = path.small_model(doubt)? else {
        return Ok(None);
    };
    let rule = match form {
        Form::Rule(rule) if !rule.is_on_dims() => rule,
        _ => {
            sizes::replay(path.rules, form, &model.values(), trial);
            return Ok(None);
        }
    };
    let Some(suggestion) = path.suggestion(&Symbolic::operands(left), doubt, &model) else {
        return Ok(None);
    };
    let case = suggestion.instance.describe();
    trial.replay(rule, suggestion.instance, suggestion.values);
    Ok(Some(case))
}
