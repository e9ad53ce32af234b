//! Tests rules on dims, and facts: at every small value of their symbols, and near their landmarks.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::probe::Probe;
use super::trial::Trial;
use super::{ATTEMPTS, INSTANCES};
use crate::dim::{Condition, Dim, MAX_SIZE, Relation, Sizes, Symbol};
use crate::error::{Result, ensure, error, join};
use crate::lang::{Bindings, Example, Expr, Form, Pattern, Rules, Slot};
use crate::op::Context;
use crate::random::Random;
use crate::tensor::for_each_index;

/// Up to this many symbols take every value below the range. More of them take samples only.
const MAX_EXHAUSTED: usize = 3;
const RANGE: usize = 7;
const SAMPLES: usize = 200;

/// Sizes that no tensor of a test could have, at which narrow integers overflow.
const HUGE_SIZES: [i64; 3] = [65_537, (1 << 24) + 1, MAX_SIZE];

/// What a variable of a pattern may stand for.
const OPERANDS: [&str; 18] = [
    "A", "A", "B", "B", "C", "C", "D", "D", "2", "3", "4", "-2", "A + 1", "B + 2", "C - 2", "2*D",
    "D + 1", "A - B",
];

/// What a form starts from: a size, or a premise.
enum Start {
    Size(Dim),
    Premise(Relation),
}

fn read(probe: &mut Probe, form: &Form, expr: &Expr, bindings: &Bindings) -> Result<Start> {
    if let Form::Fact(_) = form {
        let conditions = probe.conditions(expr, bindings)?;
        let mut relations: Vec<Relation> = conditions
            .into_iter()
            .flat_map(|condition| condition.0)
            .collect();
        ensure!(relations.len() == 1, Rules, "expected one comparison");
        return Ok(Start::Premise(relations.remove(0)));
    }
    match probe.evaluate(expr, bindings)?.as_dim() {
        Some(size) => Ok(Start::Size(size.clone())),
        None => Err(error!(Rules, "expected a size")),
    }
}

pub fn example(rules: &Rules, form: &Form, example: &Example, trial: &mut Trial) -> Result<()> {
    let (mut probe, bindings) = Probe::for_example(rules, example, &mut trial.random)?;
    let start = read(&mut probe, form, &example.start, &bindings)?;
    let goal = example
        .goal
        .as_ref()
        .map(|goal| read(&mut probe, form, goal, &bindings));
    let claims = test(&mut probe, form, &start, trial);
    let found = match &claims[..] {
        [] => "nothing".into(),
        _ => join(claims.iter().map(|claim| format!("`{claim}`")), ", "),
    };
    let goal = match (&start, goal.transpose()?) {
        (_, None) => {
            ensure!(
                claims.is_empty() != example.fires,
                Rules,
                "it concludes {found}"
            );
            return Ok(());
        }
        (Start::Size(start), Some(Start::Size(goal))) => start.equals(&goal),
        (_, Some(Start::Premise(goal))) => goal,
        _ => unreachable!("both are read alike"),
    };
    let swapped = Relation {
        left: goal.right.clone(),
        right: goal.left.clone(),
        ..goal.clone()
    };
    // The normal form may leave a rule nothing to do.
    let reached = claims.contains(&goal) || claims.contains(&swapped) || goal.left == goal.right;
    ensure!(reached, Rules, "it concludes {found}, not `{goal}`");
    Ok(())
}

/// Tests instances that it makes up.
pub fn explore(rules: &Rules, form: &Form, trial: &mut Trial) {
    let enough = trial.instances + INSTANCES;
    for _ in 0..ATTEMPTS {
        if trial.instances >= enough {
            break;
        }
        if let Some(start) = invent(form, &mut trial.random) {
            // Guards often need to know that a size is not 0.
            let mut probe = Probe::new(rules);
            for symbol in ["A", "B", "C", "D"] {
                if trial.random.below(3) == 0 {
                    let least = trial
                        .landmarks
                        .near_integer(&mut trial.random)
                        .unwrap_or(1)
                        .max(1);
                    probe
                        .require(Dim::symbol(symbol).at_least(least).into())
                        .ok();
                }
            }
            test(&mut probe, form, &start, trial);
        }
    }
}

/// Tests the form again, with the values of a model of the solver as its only landmarks.
pub fn replay(rules: &Rules, form: &Form, values: &[i64], trial: &mut Trial) {
    trial.landmarks.sizes = values.iter().map(|value| value.saturating_abs()).collect();
    explore(rules, form, trial);
}

fn invent(form: &Form, random: &mut Random) -> Option<Start> {
    let mut bindings = FxHashMap::default();
    match form {
        Form::Fact(fact) => {
            let left = instance(&fact.sides[0], &mut bindings, random)?;
            let right = instance(&fact.sides[1], &mut bindings, random)?;
            Relation::written(&left, fact.sign, &right).map(Start::Premise)
        }
        Form::Rule(rule) => instance(&rule.pattern, &mut bindings, random).map(Start::Size),
        _ => None,
    }
}

fn instance(
    pattern: &Pattern,
    bindings: &mut FxHashMap<Slot, Dim>,
    random: &mut Random,
) -> Option<Dim> {
    match pattern {
        Pattern::Variable(slot) => {
            let operand = random.pick(&OPERANDS).parse().ok()?;
            Some(bindings.entry(*slot).or_insert(operand).clone())
        }
        Pattern::Literal(value) => value.as_dim().cloned(),
        Pattern::Dim(operator, operands) => {
            let a = instance(&operands[0], bindings, random)?;
            let b = instance(&operands[1], bindings, random)?;
            Some(operator.apply(&[a, b])).filter(|dim| !dim.overflowed())
        }
        Pattern::Either(branches) => instance(random.pick(branches), bindings, random),
        Pattern::Named(_, inner) | Pattern::Guarded(inner, _) => instance(inner, bindings, random),
        _ => None,
    }
}

/// What the form concludes from `start`. Each conclusion is evaluated where `start` holds.
fn test(probe: &mut Probe, form: &Form, start: &Start, trial: &mut Trial) -> Vec<Relation> {
    let constraints = probe.facts().constraints().iter();
    let mut given: Vec<Condition> = constraints
        .map(|constraint| constraint.condition.clone())
        .collect();
    let claims = match (form, start) {
        (Form::Rule(rule), Start::Size(size)) => {
            let results = rule.rewrite_dim(probe, size);
            results.iter().map(|other| size.equals(other)).collect()
        }
        (Form::Fact(fact), Start::Premise(premise)) => {
            given.push(premise.clone().into());
            fact.conclusions(probe, premise)
        }
        _ => Vec::new(),
    };
    let mut was_evaluated = false;
    for claim in &claims {
        let mut symbols = Condition::from(claim.clone()).symbols();
        symbols.extend(given.iter().flat_map(Condition::symbols));
        for sizes in assignments(&symbols, trial) {
            let Some(left) = claim.left.at(&sizes) else {
                continue;
            };
            if !given.iter().all(|condition| condition.holds_at(&sizes)) {
                continue;
            }
            // With a huge size, a side that has no value has only overflowed.
            let has_overflowed = claim.right.at(&sizes).is_none()
                && sizes.values().any(|&size| size >= HUGE_SIZES[0]);
            was_evaluated = true;
            if claim.holds_at(&sizes) != Some(true) && !has_overflowed {
                let size = claim.left.length()
                    + claim.right.length()
                    + sizes.values().sum::<i64>() as usize;
                trial.offer(size, || runnable(claim, left, &sizes));
            }
        }
    }
    trial.instances += usize::from(was_evaluated);
    claims
}

fn assignments(symbols: &IndexSet<Symbol>, trial: &mut Trial) -> Vec<Sizes> {
    let mut all: Vec<Sizes> = Vec::new();
    if symbols.len() <= MAX_EXHAUSTED {
        for_each_index(&vec![RANGE; symbols.len()], |values| {
            let values = values.iter().map(|&value| value as i64);
            all.push(symbols.iter().cloned().zip(values).collect());
        });
    }
    let Trial {
        landmarks, random, ..
    } = trial;
    let mut draw = || match random.below(16) {
        0 => *random.pick(&HUGE_SIZES),
        1..8 => landmarks.special_size(random).min(MAX_SIZE),
        _ => random.below(RANGE) as i64,
    };
    for _ in 0..SAMPLES {
        all.push(
            symbols
                .iter()
                .map(|symbol| (symbol.clone(), draw()))
                .collect(),
        );
    }
    all
}

/// A graph whose outputs are the two sides of a claim, at sizes that it assumes.
fn runnable(claim: &Relation, left: i64, sizes: &Sizes) -> String {
    let right = claim
        .right
        .at(sizes)
        .map_or("undefined".into(), |right| right.to_string());
    let mut text = format!("; `{claim}` is false: left is {left}, right is {right}\n(graph 1)\n");
    if !sizes.is_empty() {
        let values = sizes
            .iter()
            .map(|(symbol, size)| format!("{symbol} == {size}"));
        text += &format!("(input x bool {})\n", join(sizes.keys(), " "));
        text += &format!("(assume \"{}\")\n", join(values, " and "));
    }
    for (name, side) in [("left", &claim.left), ("right", &claim.right)] {
        text += &format!("(let {name} (sizes i64 (list) (list {})))\n", term(side));
    }
    text + "(output left right)\n"
}

fn term(dim: &Dim) -> String {
    match dim.parts() {
        Some((operator, operands)) => format!(
            "({} {})",
            operator.name(),
            join(operands.iter().map(term), " ")
        ),
        None => dim.to_string(),
    }
}
