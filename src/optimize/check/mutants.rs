//! Changes built-in rules a little, and asks the test and the prover about each mutant, apart.
//!
//! `EGGSHAPE_MUTANTS=0..400 cargo test --lib mutants -- --ignored --nocapture` tries other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::landmarks::Landmarks;
use super::prove::{Proof, prove};
use super::trial::Trial;
use super::{is_claim, test};
use crate::lang::{Diagnostics, Entry, Reader, Rules, Shape, Syntax};
use crate::random::Random;

/// Words that a slip may put for each other.
const CONFUSED: [[&str; 2]; 20] = [
    ["add", "sub"],
    ["mul", "div"],
    ["maximum", "minimum"],
    ["reduce-max", "reduce-min"],
    ["less", "less-equal"],
    ["floor", "ceil"],
    ["neg", "abs"],
    ["real", "imag"],
    ["+", "-"],
    ["*", "+"],
    ["//", "%"],
    ["min", "max"],
    ["<", "<="],
    [">", ">="],
    ["=", ">="],
    ["=", "!="],
    ["and", "or"],
    ["take", "drop"],
    ["true", "false"],
    ["is-float", "is-integer"],
];

/// The position of the first clause in `(rule name left => right clause...)`.
const FIRST_CLAUSE: usize = 5;

fn list_like(old: &Syntax, items: Vec<Syntax>) -> Syntax {
    Syntax {
        shape: Shape::List(items.into()),
        at: old.at.clone(),
    }
}

fn word_like(old: &Syntax, word: &str) -> Syntax {
    Syntax {
        shape: Shape::Word(word.into()),
        at: old.at.clone(),
    }
}

/// The form in the text of its file.
fn syntax_of(entry: &Entry) -> Option<Syntax> {
    let mut reader = Reader::new(entry.at.source.clone());
    let mut forms = std::iter::from_fn(|| reader.next(&mut Diagnostics::default()));
    forms.find(|form| match form.call() {
        Some(("rule" | "fact", [name, ..])) => name.word() == Some(&entry.name),
        _ => false,
    })
}

fn collect_variables<'a>(syntax: &'a Syntax, variables: &mut BTreeSet<&'a str>) {
    variables.extend(syntax.word().filter(|word| word.starts_with('?')));
    for item in syntax.list().unwrap_or_default() {
        collect_variables(item, variables);
    }
}

/// What one slip at the top of `syntax` can make of it.
fn slips(syntax: &Syntax, variables: &[&str], random: &mut Random) -> Vec<Syntax> {
    let mut slips = Vec::new();
    if let Some(word) = syntax.word() {
        for pair in CONFUSED {
            if let Some(at) = pair.iter().position(|&own| own == word) {
                slips.push(word_like(syntax, pair[1 - at]));
            }
        }
        if let Ok(integer) = word.parse::<i32>() {
            let other = i64::from(integer) + random.pick(&[-1, 1]);
            slips.push(word_like(syntax, &other.to_string()));
        }
        let other = *random.pick(variables);
        if word.starts_with('?') && other != word {
            slips.push(word_like(syntax, other));
        }
    }
    if let Some([head, first, second, rest @ ..]) = syntax.list() {
        let swapped = [&[head.clone(), second.clone(), first.clone()], rest].concat();
        slips.push(list_like(syntax, swapped));
    }
    if let Some(("when" | "and", guards)) = syntax.call() {
        for at in 1..=guards.len() {
            let mut items = syntax.list().unwrap_or_default().to_vec();
            items[at] = word_like(syntax, "true");
            slips.push(list_like(syntax, items));
        }
    }
    slips
}

/// What one slip anywhere can make of `syntax`.
fn mutations(syntax: &Syntax, variables: &[&str], random: &mut Random) -> Vec<Syntax> {
    let mut mutations = slips(syntax, variables, random);
    let items = syntax.list().unwrap_or_default();
    for (at, item) in items.iter().enumerate() {
        for changed in self::mutations(item, variables, random) {
            let mut items = items.to_vec();
            items[at] = changed;
            mutations.push(list_like(syntax, items));
        }
    }
    mutations
}

/// The text of a mutant of `form`, which may not load. Its examples are kept only as instances.
fn mutant(form: &Syntax, random: &mut Random) -> Option<String> {
    let mut items = form.list()?.to_vec();
    items[1] = word_like(form, "mutant");
    let mut variables = BTreeSet::new();
    collect_variables(form, &mut variables);
    let variables = Vec::from_iter(variables);

    let mut changes = Vec::new();
    for (at, item) in items.iter().enumerate().skip(2) {
        let (keyword, _) = item.call().unwrap_or_default();
        if at < FIRST_CLAUSE || matches!(keyword, "when" | "where") {
            let mutations = mutations(item, &variables, random);
            changes.extend(mutations.into_iter().map(|changed| (at, Some(changed))));
        } else if keyword == "rounds" {
            changes.push((at, None));
        }
    }
    if changes.is_empty() {
        return None;
    }
    match random.pick(&changes).clone() {
        (at, Some(changed)) => items[at] = changed,
        (at, None) => drop(items.remove(at)),
    }
    Some(list_like(form, items).to_string())
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    /// The test refutes it, and the prover does not prove it.
    RefutedByTest,
    /// The test passes it, and a counterexample from the solver is replayed.
    RefutedByProver,
    /// It is true of real numbers, and the test refutes how it rounds.
    RoundsBadly,
    /// The change keeps it true.
    Proved,
    TestedOnly,
    /// It fires on no instance.
    Unchecked,
    RefutedAndProved,
}

fn fate(rules: &Rules) -> Fate {
    let entry = rules.checkable("").next().unwrap();
    let (_, tested) = test(rules, entry);
    let mut suggested = Trial::new(Landmarks::of(&entry.form));
    let proof = prove(rules, &entry.form, &mut suggested).unwrap();
    let was_tested = tested.instances > 0;
    match (tested.counterexample(), proof) {
        (Some(_), Proof::TestedOnly(_)) => Fate::RefutedByTest,
        (Some(text), Proof::ProvedOverReals) if is_about_rounding(&text) => Fate::RoundsBadly,
        (Some(_), _) => Fate::RefutedAndProved,
        _ if suggested.is_refuted() => Fate::RefutedByProver,
        _ if !was_tested => Fate::Unchecked,
        (None, Proof::TestedOnly(_)) => Fate::TestedOnly,
        (None, _) => Fate::Proved,
    }
}

fn is_about_rounding(counterexample: &str) -> bool {
    let verdict = counterexample.lines().next().unwrap_or_default();
    verdict.contains("rounding") || verdict.contains("NaN")
}

fn seeds() -> Range<u64> {
    let range = std::env::var("EGGSHAPE_MUTANTS").unwrap_or("0..10".into());
    let (first, end) = range.split_once("..").expect("a range is `FIRST..END`");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
#[ignore = "needs z3"]
fn no_mutant_that_the_test_refutes_is_proved() {
    let builtin = Rules::builtin();
    let claims = Vec::from_iter(builtin.checkable("").filter(|entry| is_claim(entry)));
    let mut counts = BTreeMap::<Fate, usize>::new();
    for seed in seeds() {
        let mut random = Random::new(seed);
        let (name, text, rules) = loop {
            let entry = random.pick(&claims);
            if let Some(text) = syntax_of(entry).and_then(|form| mutant(&form, &mut random))
                && let Ok(rules) = builtin.clone().with_text("mutant.rules", &text)
            {
                break (&entry.name, text, rules);
            }
        };
        let fate = fate(&rules);
        println!("seed {seed}, of `{name}`: {fate:?}: {text}");
        *counts.entry(fate).or_default() += 1;
    }
    println!("{counts:?}");
    assert!(!counts.contains_key(&Fate::RefutedAndProved));
    assert!(counts.contains_key(&Fate::RefutedByTest));
}
