//! Checks rules on dims, and facts, at every small value of their symbols.

use indexmap::IndexSet;

use super::probe::Probe;
use super::trial::Evidence;
use crate::dim::{Condition, Dim, Relation, Sizes};
use crate::error::{Result, ensure, error, join};
use crate::lang::{Example, Form, Pattern, Rules};
use crate::op::Context;
use crate::random::Random;
use crate::tensor::for_each_index;

/// Each symbol takes the values below this.
const RANGE: usize = 7;
const MAX_SYMBOLS: usize = 5;

/// What a variable of a pattern may stand for.
const OPERANDS: [&str; 16] = [
    "A", "A", "B", "B", "C", "C", "D", "2", "3", "4", "-2", "A + 1", "B + 2", "C - 2", "2*D",
    "D + 1",
];

/// What a form starts from: a size, or a premise.
enum Start {
    Size(Dim),
    Premise(Relation),
}

pub fn example(
    rules: &Rules,
    form: &Form,
    example: &Example,
    evidence: &mut Evidence,
) -> Result<()> {
    let (mut probe, bindings) = Probe::for_example(rules, example, &mut Random::new(0))?;
    let mut read = |expr| -> Result<Start> {
        Ok(match form {
            Form::Fact(_) => Start::Premise(single(probe.conditions(expr, &bindings)?)?),
            _ => Start::Size(
                probe
                    .evaluate(expr, &bindings)?
                    .as_dim()
                    .ok_or_else(|| error!(Rules, "expected a size"))?
                    .clone(),
            ),
        })
    };
    let (start, goal) = (
        read(&example.start)?,
        example.goal.as_ref().map(&mut read).transpose()?,
    );
    let claims = test(&mut probe, form, &start, evidence);
    let goal = goal.map(|goal| match (&start, goal) {
        (Start::Size(start), Start::Size(goal)) => start.equals(&goal),
        (_, Start::Premise(goal)) => goal,
        _ => unreachable!("both are read alike"),
    });
    let found = if claims.is_empty() {
        "nothing".into()
    } else {
        join(claims.iter().map(|claim| format!("`{claim}`")), ", ")
    };
    let Some(goal) = goal else {
        ensure!(
            claims.is_empty() != example.fires,
            Rules,
            "it concludes {found}"
        );
        return Ok(());
    };
    // The normal form may leave a rule nothing to do.
    let swapped = Relation {
        left: goal.right.clone(),
        right: goal.left.clone(),
        ..goal.clone()
    };
    let reached = claims.contains(&goal) || claims.contains(&swapped) || goal.left == goal.right;
    ensure!(reached, Rules, "it concludes {found}, not `{goal}`");
    Ok(())
}

fn single(conditions: Vec<Condition>) -> Result<Relation> {
    let relations: Vec<Relation> = conditions
        .into_iter()
        .flat_map(|condition| condition.0)
        .collect();
    <[Relation; 1]>::try_from(relations)
        .map(|[one]| one)
        .map_err(|_| error!(Rules, "expected one comparison"))
}

/// Tests one made-up instance of the form.
pub fn invent(rules: &Rules, form: &Form, evidence: &mut Evidence, random: &mut Random) {
    let mut bindings = rustc_hash::FxHashMap::default();
    let mut fill = |pattern| instance(pattern, &mut bindings, random);
    let start = match form {
        Form::Fact(fact) => fill(&fact.sides[0])
            .zip(fill(&fact.sides[1]))
            .and_then(|(left, right)| Relation::written(&left, fact.sign, &right))
            .map(Start::Premise),
        Form::Rule(rule) => fill(&rule.pattern).map(Start::Size),
        _ => None,
    };
    start.inspect(|start| drop(test(&mut Probe::new(rules), form, start, evidence)));
}

fn instance(
    pattern: &Pattern,
    bindings: &mut rustc_hash::FxHashMap<usize, Dim>,
    random: &mut Random,
) -> Option<Dim> {
    match pattern {
        Pattern::Variable(slot) => {
            let operand = random.pick(&OPERANDS).parse().ok()?;
            Some(bindings.entry(*slot).or_insert(operand).clone())
        }
        Pattern::Literal(value) => value.as_dim().cloned(),
        Pattern::Dim(operator, operands) => {
            let [a, b] = operands
                .each_ref()
                .map(|operand| instance(operand, bindings, random));
            Some(operator.apply(&[a?, b?])).filter(|dim| !dim.overflowed())
        }
        Pattern::Either(branches) => instance(random.pick(branches), bindings, random),
        Pattern::Named(_, inner) | Pattern::Guarded(inner, _) => instance(inner, bindings, random),
        _ => None,
    }
}

/// What the form concludes from `start`. Each conclusion is evaluated wherever `start` holds.
fn test(probe: &mut Probe, form: &Form, start: &Start, evidence: &mut Evidence) -> Vec<Relation> {
    let mut given: Vec<Condition> = probe
        .facts()
        .constraints()
        .iter()
        .map(|c| c.condition.clone())
        .collect();
    let claims = match (form, start) {
        (Form::Rule(rule), Start::Size(size)) => rule
            .rewrite_dim(probe, size)
            .iter()
            .map(|other| size.equals(other))
            .collect(),
        (Form::Fact(fact), Start::Premise(premise)) => {
            given.push(premise.clone().into());
            fact.conclusions(probe, premise)
        }
        _ => Vec::new(),
    };
    let mut evaluated = false;
    for claim in &claims {
        let stated = given.iter().cloned().chain([claim.clone().into()]);
        let symbols: IndexSet<_> = stated
            .flat_map(|condition: Condition| condition.symbols())
            .collect();
        for_each_index(
            &vec![
                if symbols.len() <= MAX_SYMBOLS {
                    RANGE
                } else {
                    0
                };
                symbols.len()
            ],
            |values| {
                let sizes: Sizes = symbols
                    .iter()
                    .cloned()
                    .zip(values.iter().map(|&value| value as i64))
                    .collect();
                let Some(left) = claim
                    .left
                    .at(&sizes)
                    .filter(|_| given.iter().all(|one| one.holds_at(&sizes)))
                else {
                    return;
                };
                evaluated = true;
                if claim.holds_at(&sizes) != Some(true) {
                    let size =
                        claim.left.length() + claim.right.length() + values.iter().sum::<usize>();
                    evidence.offer(size, || runnable(claim, left, &sizes));
                }
            },
        );
    }
    evidence.instances += usize::from(evaluated);
    claims
}

/// A graph whose outputs are the two sides of a claim, at sizes that it assumes.
fn runnable(claim: &Relation, left: i64, sizes: &Sizes) -> String {
    let right = claim
        .right
        .at(sizes)
        .map_or("undefined".into(), |right| right.to_string());
    let values = join(
        sizes
            .iter()
            .map(|(symbol, size)| format!("{symbol} == {size}")),
        " and ",
    );
    let side =
        |name: &str, dim: &Dim| format!("(let {name} (sizes i64 (list) (list {})))\n", term(dim));
    let inputs = match sizes.is_empty() {
        true => String::new(),
        false => format!(
            "(input x bool {})\n(assume \"{values}\")\n",
            join(sizes.keys(), " ")
        ),
    };
    let sides = side("left", &claim.left) + &side("right", &claim.right);
    format!(
        "; `{claim}` is false: left is {left}, right is {right}\n(graph 1)\n{inputs}{sides}(output left right)\n"
    )
}

fn term(dim: &Dim) -> String {
    match dim.parts() {
        Some((operator, operands)) => {
            format!(
                "({} {})",
                operator.name(),
                join(operands.iter().map(term), " ")
            )
        }
        None => dim.to_string(),
    }
}
