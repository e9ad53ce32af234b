//! Tests the forms of rule files: their examples, their near misses, and instances that it makes up.
//!
//! `probe` applies one rule to a small graph, `instances` makes such graphs, `trial` runs both sides
//! on numbers, and `sizes` does all that for rules on dims and for facts. It is testing, not proof.

mod instances;
mod probe;
mod sizes;
mod trial;

use std::fmt;

use crate::error::{Result, error};
use crate::lang::{Entry, Example, Form, Rule, Rules};
use crate::op::{NodeId, Value};
use crate::random::Random;
use instances::Maker;
use probe::Probe;
use trial::Evidence;

/// The search stops after this many instances that pass the guards, or this many attempts at one.
const INSTANCES: usize = 150;
const ATTEMPTS: usize = 3000;

/// What [`Rules::check`] found out about one rule, fact or op.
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
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            place,
            instances,
            ..
        } = self;
        let plural = if *instances == 1 { "" } else { "s" };
        match (self.failed(), self.passed()) {
            (true, _) => write!(
                f,
                "{place}: `{name}` is wrong ({instances} instance{plural} tried)"
            )?,
            (_, true) => write!(f, "{place}: `{name}` holds on {instances} instance{plural}")?,
            _ => write!(
                f,
                "{place}: `{name}` is unchecked: no instance could be made and run; give it an example"
            )?,
        }
        self.failures
            .iter()
            .try_for_each(|failure| write!(f, "\n{failure}"))?;
        self.counterexample
            .iter()
            .try_for_each(|graph| write!(f, "\ncounterexample\n{}", graph.trim_end()))
    }
}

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
        let builtin = self.entries().all(|(entry, _)| entry.builtin);
        let chosen = self.active().filter(move |entry| entry.builtin == builtin);
        let chosen = chosen
            .filter(move |entry| entry.name.contains(text) || entry.at.source.name.contains(text));
        let testable = |entry: &Entry| {
            matches!(entry.form, Form::Rule(_) | Form::Fact(_)) || !entry.examples.is_empty()
        };
        chosen
            .filter(move |entry| testable(entry))
            .map(|entry| check(self, entry))
    }
}

fn check(rules: &Rules, entry: &Entry) -> Finding {
    let (mut evidence, random) = (Evidence::default(), &mut Random::new(0));
    let mut failures = Vec::new();
    let mut seeds = Vec::new();
    for example in entry.examples.iter() {
        let outcome = match &entry.form {
            Form::Rule(rule) if !rule.is_on_dims() => {
                rule_example(rules, rule, example, &mut evidence, random)
                    .map(|seed| seeds.push(seed))
            }
            Form::Rule(_) | Form::Fact(_) => {
                sizes::example(rules, &entry.form, example, &mut evidence)
            }
            Form::Op(_) | Form::Definition(_) => op_example(rules, example, &mut evidence, random),
        };
        let kind = if example.fires {
            "example"
        } else {
            "near miss"
        };
        failures.extend(
            outcome
                .err()
                .map(|error| format!("{}: in this {kind}, {error}", example.at)),
        );
    }
    for attempt in 0..ATTEMPTS {
        match &entry.form {
            _ if evidence.instances >= INSTANCES => break,
            Form::Rule(rule) if !rule.is_on_dims() => {
                let maker = Maker::new(rules, rule, random);
                let varies = !seeds.is_empty() && attempt % 3 > 0;
                let instance = if varies {
                    maker.vary(&seeds[attempt / 3 % seeds.len()])
                } else {
                    maker.invent()
                };
                if let Some((mut probe, start)) = instance {
                    let results = probe.rewrite(rule, start);
                    evidence.compare(&probe, start, &results, rule.rounds, random);
                }
            }
            Form::Rule(_) | Form::Fact(_) => {
                sizes::invent(rules, &entry.form, &mut evidence, random)
            }
            Form::Op(_) | Form::Definition(_) => break,
        }
    }
    let (name, place) = (entry.name.to_string(), entry.at.to_string());
    let counterexample = evidence.smallest.map(|smallest| smallest.1);
    Finding {
        name,
        place,
        instances: evidence.instances,
        failures,
        counterexample,
    }
}

fn tensor(value: Value) -> Result<NodeId> {
    value
        .as_tensor()
        .ok_or_else(|| error!(Rules, "{value} is not a tensor"))
}

/// Checks an example or a near miss, and hands it back as a graph to vary.
fn rule_example(
    rules: &Rules,
    rule: &Rule,
    example: &Example,
    evidence: &mut Evidence,
    random: &mut Random,
) -> Result<(Probe, NodeId)> {
    let (mut probe, bindings) = Probe::for_example(rules, example, random)?;
    let start = tensor(probe.evaluate(&example.start, &bindings)?)?;
    let results = probe.rewrite(rule, start);
    evidence.compare(&probe, start, &results, rule.rounds, random);
    let Some(&first) = results.first() else {
        return if example.fires {
            Err(probe.why_not(rule, start))
        } else {
            Ok((probe, start))
        };
    };
    if !example.fires {
        return Err(error!(
            Rules,
            "the rule fires, and gives {}",
            probe.show(first)
        ));
    }
    if let Some(goal) = &example.goal {
        let goal = tensor(probe.evaluate(goal, &bindings)?)?;
        if !results.iter().any(|&result| probe.same(result, goal)) {
            return Err(error!(
                Rules,
                "the rule gives {}, not {}",
                probe.show(first),
                probe.show(goal)
            ));
        }
    }
    Ok((probe, start))
}

/// An op's example must run, with the type that was inferred, and agree with its goal.
fn op_example(
    rules: &Rules,
    example: &Example,
    evidence: &mut Evidence,
    random: &mut Random,
) -> Result<()> {
    let (mut probe, bindings) = Probe::for_example(rules, example, random)?;
    let start = match probe.evaluate(&example.start, &bindings).and_then(tensor) {
        Ok(_) if !example.fires => return Err(error!(Rules, "the op takes these arguments")),
        Err(_) if !example.fires => return Ok(()),
        start => start?,
    };
    let goal = example
        .goal
        .as_ref()
        .map(|goal| tensor(probe.evaluate(goal, &bindings)?))
        .transpose()?;
    let failure = evidence.compare(&probe, start, &[goal.unwrap_or(start)], true, random);
    failure.map_or(Ok(()), |error| Err(error.at("no run succeeds")))
}
