//! Random well-typed graphs give the same results however they are run.
//!
//! `EGGSHAPE_GRAPHS=0..100000 cargo test random_graphs -- --nocapture` tries other seeds.

mod agree;
mod generate;
mod program;

use std::collections::BTreeSet;

use agree::{Tally, check, difference, ways};
use eggshape::{Graph, Rules};
use generate::{TEMPLATES, generate};
use program::Program;

use crate::support::{caught, data, seeds};

fn fault(program: &Program, rules: &Rules, seed: u64, tally: &mut Tally) -> Option<String> {
    caught(|| check(program, rules, seed, tally))
        .and_then(|outcome| outcome)
        .err()
}

/// The smallest part of a faulty program that is still faulty, as text.
fn shrunk(mut program: Program, mut message: String, seed: u64) -> String {
    let (rules, tally) = (Rules::builtin(), &mut Tally::default());
    while let Some(smaller) = program
        .smaller()
        .into_iter()
        .find_map(|each| fault(&each, &rules, seed, tally).map(|fault| (each, fault)))
    {
        (program, message) = smaller;
    }
    let text = caught(|| program.graph(&rules).unwrap().to_string())
        .unwrap_or_else(|_| format!("{program:?}\n"));
    format!("seed {seed}: {message}\n{text}")
}

/// The text of a random graph.
pub fn sample(seed: u64) -> Option<String> {
    Some(generate(seed).0.graph(&Rules::builtin()).ok()?.to_string())
}

#[test]
fn random_graphs_give_the_same_results_every_way() {
    let (rules, mut tally, mut faults) = (Rules::builtin(), Tally::default(), 0);
    let seeds = seeds("EGGSHAPE_GRAPHS", 400);
    for seed in seeds.clone() {
        let report = caught(|| {
            let (program, _) = generate(seed);
            if seeds.clone().count() == 1 {
                println!("{}", program.graph(&rules).unwrap());
            }
            fault(&program, &rules, seed, &mut tally).map(|message| shrunk(program, message, seed))
        });
        if let Some(report) = report.unwrap_or_else(|panic| Some(format!("seed {seed}: {panic}"))) {
            println!("{report}");
            faults += 1;
        }
        println!("done {seed}");
    }
    println!("{tally:?}");
    assert_eq!(faults, 0);
    let graphs = seeds.clone().count();
    assert!(
        tally.excused * 20 <= tally.runs
            && tally.never_ran * 5 <= graphs
            && tally.exported * 2 >= graphs
    );
}

#[test]
fn every_template_is_used() {
    let used: BTreeSet<_> = (0..4000).flat_map(|seed| generate(seed).1).collect();
    let unused: Vec<_> = TEMPLATES
        .iter()
        .map(|template| template.line)
        .filter(|line| !used.contains(line))
        .collect();
    assert!(unused.is_empty(), "{unused:#?}");
}

#[test]
fn planted_faults_are_found() {
    let faults = [
        ("a dropped guard", "(rule fold-any-casts (cast (cast ?x ?between) ?dtype) => (converted ?x ?dtype))", "in place of"),
        ("a wrong dim rule", "(rule smaller-is-first (min ?a ?b) => ?a)", ""),
        (
            "a loop that skips the one element after its last whole vector",
            "(op (softmax ?x (?axis axis)) => (div ?powers (sum (slice ?powers ?axis 0 ?seen 1) (list ?axis)))
               (where ?powers (exp (sub ?x (reduce-max ?x (list ?axis)))))
               (where ?size (dim ?x ?axis))
               (where ?seen (max (min ?size 8) (- ?size (// (% (+ ?size 6) 8) 7)))))",
            "evaluation: number",
        ),
    ];
    for (name, text, symptom) in faults {
        let rules = Rules::builtin().with_text("fault.rules", text).unwrap();
        let shows = |seed: &u64| {
            let (program, tally) = (generate(*seed).0, &mut Tally::default());
            let is_touched =
                !text.starts_with("(op") || format!("{program:?}").contains("\"softmax\"");
            is_touched
                && fault(&program, &rules, *seed, tally)
                    .is_some_and(|fault| fault.contains(symptom))
                && fault(&program, &Rules::builtin(), *seed, tally).is_none()
        };
        let seed = (0..5000)
            .find(shows)
            .unwrap_or_else(|| panic!("{name} was not found"));
        println!("{name} shows at seed {seed}");
    }
}

/// Each file is the smallest graph that showed one kind of fault.
#[test]
fn past_faults_stay_fixed() {
    for path in data("random")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let graph = Graph::load(&path).unwrap();
        let mut compared = 0;
        for way in (0..2).flat_map(|seed| {
            ways(&graph, &Rules::builtin(), seed, &mut Tally::default())
                .unwrap_or_else(|fault| panic!("{path:?}: {fault}"))
        }) {
            for [n, m, k] in [
                [0; 3],
                [1; 3],
                [0, 1, 2],
                [1, 2, 0],
                [2, 0, 1],
                [2, 3, 4],
                [9, 2, 3],
            ] {
                let Ok(inputs) = graph.sample_inputs(&[("N", n), ("M", m), ("K", k)], 0) else {
                    continue;
                };
                let Ok(wanted) = graph.evaluate(inputs.clone()) else {
                    continue;
                };
                let found = (way.run)(inputs).map(|found| difference(&found, &wanted, &[]));
                assert_eq!(found, Ok(None), "{path:?}: {} at {:?}", way.name, [n, m, k]);
                compared += 1;
            }
        }
        assert!(compared > 0, "{path:?} never ran");
    }
}
