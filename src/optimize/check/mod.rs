//! Checks the forms of rule files: by their examples, on instances that it makes up, and by proof.
//!
//! `tensors`, `sizes` and `ops` test those kinds of form. `invent` and `vary` make instances near
//! the `landmarks` of a rule's text, until all its `arms` are reached, and a `probe` applies the rule
//! to each. A `trial` runs both sides on `data`, within a `budget`, and `judge` compares them.
//! `prove` has the solver. `docs/checking.md` says what each of them shows.

mod arms;
mod budget;
mod data;
mod draw;
mod finding;
mod invent;
mod judge;
mod landmarks;
#[cfg(test)]
mod mutants;
mod ops;
mod parallel;
mod probe;
mod prove;
mod sizes;
mod tensors;
#[cfg(test)]
mod tests;
mod trial;
mod vary;

pub use finding::Finding;

use std::sync::Arc;

use crate::error::Result;
use crate::lang::{Entry, Form, Rules};
use landmarks::Landmarks;
use tensors::Search;
use trial::Trial;

/// A search stops after this many instances that pass the guards, or this many attempts at one.
const INSTANCES: usize = 400;
const ATTEMPTS: usize = 6000;

impl Rules {
    /// Tests each form that was added to the built-in ones or, if none was, each built-in one.
    ///
    /// An `op` form is a definition, which nothing can refute, so only those with examples are listed.
    /// The same rules always give the same findings.
    ///
    /// ```
    /// let rules = eggshape::Rules::builtin().with_text("mine.rules", "(rule undo (exp (log ?x)) => ?x)")?;
    /// assert!(rules.check().all(|finding| finding.counterexample.is_some()));
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn check(&self) -> impl Iterator<Item = Finding> {
        self.check_only("")
    }

    /// As [`Rules::check`], for the forms whose name or file has `text` in it.
    pub fn check_only(&self, text: &str) -> impl Iterator<Item = Finding> {
        self.checkable(text).map(|entry| {
            let (finding, trial) = test(self, entry);
            finding.concluded(trial)
        })
    }

    /// As [`Rules::check`], and then tries to prove each rule and fact that passes, for every size.
    ///
    /// It uses every core, and runs the program `z3`. If that is not on the `PATH`, the error says how to install it.
    ///
    /// ```no_run
    /// let rules = eggshape::Rules::builtin().with_text("mine.rules", "(rule twice (neg (neg ?x)) => ?x)")?;
    /// for finding in rules.prove()? {
    ///     assert!(finding?.proved());
    /// }
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn prove(&self) -> Result<impl Iterator<Item = Result<Finding>>> {
        self.prove_only("")
    }

    /// As [`Rules::prove`], for the forms whose name or file has `text` in it.
    pub fn prove_only(&self, text: &str) -> Result<impl Iterator<Item = Result<Finding>>> {
        prove::Solver::find()?;
        let entries = Vec::from_iter(self.checkable(text).cloned());
        let rules = self.clone();
        Ok(parallel::map(entries, move |entry| {
            test_and_prove(&rules, entry)
        }))
    }

    fn checkable(&self, text: &str) -> impl Iterator<Item = &Arc<Entry>> {
        let builtin = self.entries().all(|(entry, _)| entry.builtin);
        self.active().filter(move |entry| {
            entry.builtin == builtin
                && (entry.name.contains(text) || entry.at.source.name.contains(text))
                && (is_claim(entry) || !entry.examples.is_empty())
        })
    }
}

/// Whether the form says something that may be false, as a definition does not.
fn is_claim(entry: &Entry) -> bool {
    matches!(entry.form, Form::Rule(_) | Form::Fact(_))
}

fn test_and_prove(rules: &Rules, entry: &Entry) -> Result<Finding> {
    let (mut finding, mut trial) = test(rules, entry);
    if is_claim(entry) && finding.failures.is_empty() && !trial.is_refuted() {
        let was_tested = trial.instances > 0;
        let proof = prove::prove(rules, &entry.form, &mut trial)?;
        // A proof leaves rounding and the matcher to the test, so it counts only beside one.
        if was_tested && !trial.is_refuted() {
            finding.proof = Some(proof);
        }
    }
    Ok(finding.concluded(trial))
}

fn test(rules: &Rules, entry: &Entry) -> (Finding, Trial) {
    let form = &entry.form;
    let mut finding = Finding::new(entry);
    let mut trial = Trial::new(Landmarks::of(form));
    match form {
        Form::Rule(rule) if !rule.is_on_dims() => {
            let mut search = Search::new(rules, rule, &mut trial);
            finding.check_examples(entry, |example| search.example(example));
            finding.unreached = search.explore();
        }
        Form::Rule(_) | Form::Fact(_) => {
            finding.check_examples(entry, |example| {
                sizes::example(rules, form, example, &mut trial)
            });
            sizes::explore(rules, form, &mut trial);
        }
        _ => finding.check_examples(entry, |example| {
            ops::example(rules, entry, example, &mut trial)
        }),
    }
    (finding, trial)
}
