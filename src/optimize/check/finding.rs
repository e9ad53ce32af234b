//! What a check says of one form.

use std::fmt;

use super::prove::Proof;
use super::trial::Trial;
use crate::error::Result;
use crate::lang::{Entry, Example};

/// What [`Rules::check`](crate::Rules::check) or [`Rules::prove`](crate::Rules::prove) found out
/// about one rule, fact or op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the form.
    pub name: String,
    /// Its file and line, as `file:line`.
    pub place: String,
    /// On how many instances both sides were evaluated, its examples included.
    pub instances: usize,
    /// Each example that does not hold, and each near miss that fires.
    pub failures: Vec<String>,
    /// The smallest instance found whose sides differ, in the text form of graphs.
    pub counterexample: Option<String>,
    /// Each arm of an `if`, a `proved` or an `either` that no instance has reached, in words.
    pub unreached: Vec<String>,
    /// If proofs were asked for, what became of that of a rule or a fact that passed the test.
    pub(super) proof: Option<Proof>,
}

impl Finding {
    /// Whether something is wrong with the form.
    pub fn failed(&self) -> bool {
        !self.failures.is_empty() || self.counterexample.is_some()
    }

    /// Whether it was evaluated and nothing is wrong. A form that is neither this nor failed is unchecked.
    pub fn passed(&self) -> bool {
        self.instances > 0 && !self.failed()
    }

    /// Whether it passed, and is proved for every size. That includes a proof over the reals.
    pub fn proved(&self) -> bool {
        matches!(self.proof, Some(Proof::Proved | Proof::ProvedOverReals))
    }

    /// Whether its proof takes floats as real numbers, so that how it rounds is only tested.
    pub fn proved_over_reals(&self) -> bool {
        self.proof == Some(Proof::ProvedOverReals)
    }

    /// If it passed, but an attempt to prove it did not, the reason for that.
    pub fn tested_only(&self) -> Option<&str> {
        match &self.proof {
            Some(Proof::TestedOnly(reason)) => Some(reason),
            _ => None,
        }
    }

    pub(super) fn new(entry: &Entry) -> Self {
        Self {
            name: entry.name.to_string(),
            place: entry.at.to_string(),
            instances: 0,
            failures: Vec::new(),
            counterexample: None,
            unreached: Vec::new(),
            proof: None,
        }
    }

    pub(super) fn check_examples(
        &mut self,
        entry: &Entry,
        mut check: impl FnMut(&Example) -> Result<()>,
    ) {
        for example in entry.examples.iter() {
            if let Err(error) = check(example) {
                let kind = if example.fires {
                    "example"
                } else {
                    "near miss"
                };
                self.failures
                    .push(format!("{}: in this {kind}, {error}", example.at));
            }
        }
    }

    pub(super) fn concluded(mut self, trial: Trial) -> Self {
        self.instances = trial.instances;
        self.counterexample = trial.counterexample();
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.instances == 1 { "" } else { "s" };
        let instances = format!("{} instance{plural}", self.instances);
        write!(f, "{}: `{}` ", self.place, self.name)?;
        match &self.proof {
            _ if self.failed() => write!(f, "is wrong ({instances} tried)")?,
            _ if !self.passed() => write!(
                f,
                "is unchecked: no instance could be made and run; give it an example"
            )?,
            None => write!(f, "holds on {instances}")?,
            Some(Proof::Proved) => write!(f, "is proved")?,
            Some(Proof::ProvedOverReals) => write!(f, "is proved over the reals")?,
            Some(Proof::TestedOnly(reason)) => {
                write!(f, "is tested only, on {instances}: {reason}")?
            }
        }
        if self.passed() {
            for arm in &self.unreached {
                write!(f, "\n  no instance reached {arm}")?;
            }
        }
        for failure in &self.failures {
            write!(f, "\n{failure}")?;
        }
        if let Some(graph) = &self.counterexample {
            write!(f, "\ncounterexample\n{}", graph.trim_end())?;
        }
        Ok(())
    }
}
