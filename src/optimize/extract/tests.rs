//! Extraction beside exhaustive search.

use super::*;
use crate::random::Random;

/// Ten classes of up to three choices. The first choice of each is acyclic; the others need not be.
fn random_egraph(random: &mut Random) -> Vec<Vec<Choice>> {
    let classes = 10;
    let mut choice = |class: usize, at: usize| {
        let below = if at > 0 && random.below(5) == 0 {
            classes
        } else {
            class
        };
        let count = if below == 0 { 0 } else { 1 + random.below(2) };
        let children = (0..count).map(|_| random.below(below)).collect();
        if at > 0 && random.below(4) == 0 {
            return None;
        }
        Some(Choice {
            cost: 1 + random.below(20) as Cost,
            children,
            precedence: at,
        })
    };
    (0..classes)
        .map(|class| (0..3).filter_map(|at| choice(class, at)).collect())
        .collect()
}

/// The total of a choice for every class, or `None` if the roots reach a cycle.
fn total(choices: &[Vec<Choice>], roots: &[Class], chosen: &[usize]) -> Option<Cost> {
    fn visit(
        choices: &[Vec<Choice>],
        chosen: &[usize],
        class: Class,
        done: &mut [Option<bool>],
    ) -> Option<Cost> {
        if let Some(finished) = done[class] {
            return if finished { Some(0) } else { None };
        }
        done[class] = Some(false);
        let choice = &choices[class][chosen[class]];
        let below: Option<Cost> = choice
            .children
            .iter()
            .map(|&child| visit(choices, chosen, child, done))
            .sum();
        done[class] = Some(true);
        Some(choice.cost + below?)
    }
    let mut done = [None; 10];
    roots
        .iter()
        .map(|&root| visit(choices, chosen, root, &mut done))
        .sum()
}

fn exhaustive(choices: &[Vec<Choice>], roots: &[Class]) -> Cost {
    let mut chosen = vec![0; choices.len()];
    let mut best = Cost::MAX;
    loop {
        best = best.min(total(choices, roots, &chosen).unwrap_or(Cost::MAX));
        let Some(next) = (0..choices.len()).find(|&class| chosen[class] + 1 < choices[class].len())
        else {
            return best;
        };
        chosen[..next].fill(0);
        chosen[next] += 1;
    }
}

#[test]
fn it_nearly_always_equals_exhaustive_search() {
    let cases = 1000;
    let roots = [9, 8, 7];
    let mut optimal = 0;
    let mut excess = 0.0;
    for seed in 0..cases {
        let choices = random_egraph(&mut Random::new(seed));
        let mut extraction = Extraction::new(&choices, &roots);
        let start = extraction.total();
        extraction.improve();
        let chosen: Vec<_> = (0..choices.len())
            .map(|class| extraction.choice(class))
            .collect();
        assert_eq!(
            total(&choices, &roots, &chosen),
            Some(extraction.total()),
            "seed {seed}"
        );
        assert!(extraction.total() <= start, "seed {seed}");
        let best = exhaustive(&choices, &roots);
        optimal += u64::from(extraction.total() == best);
        excess += extraction.total() as f64 / best as f64 - 1.0;
    }
    let excess = 100.0 * excess / cases as f64;
    println!("optimal in {optimal} of {cases}; {excess:.3}% dearer on average");
    assert!(
        optimal * 100 >= cases * 95 && excess <= 1.0,
        "{optimal} of {cases}, {excess}% over"
    );
}
