//! The sizes at which two graphs are compared.

use indexmap::IndexSet;

use crate::dim::{Sizes, Symbol};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::random::Random;

/// The range that each named size starts from, round by round: 1, which broadcasts; small sizes
/// that differ from each other; and sizes past a vector's width.
const RANGES: [(i64, i64); 4] = [(1, 1), (2, 5), (2, 9), (9, 19)];

/// How many of the named sizes are 0 in a round of their own.
const MAX_EMPTY: usize = 3;

/// How many of the model's constants are tried as sizes, and the largest that is taken for one.
const MAX_CONSTANTS: usize = 8;
const LARGEST_CONSTANT: f64 = 4096.0;

/// A longer constant holds data, not sizes.
const MAX_LENGTH: usize = 8;

/// How many elements the tensors of one further round may hold, and those of all of them.
const ELEMENTS_PER_ROUND: f64 = 2e8;
const ELEMENTS: f64 = 1e9;

#[derive(Default)]
pub struct Rounds {
    pub sizes: Vec<Sizes>,
    /// The constants around which sizes were left out for their cost.
    pub too_large: IndexSet<i64>,
    /// Why no sizes were found for one of the first rounds.
    pub failure: Option<Error>,
}

pub fn choose(graph: &Graph) -> Rounds {
    let mut rounds = Rounds::default();
    for (seed, (low, high)) in (0..).zip(RANGES) {
        let mut random = Random::new(seed);
        match graph.sizes_near(Sizes::default(), &mut |_| random.between(low, high)) {
            Ok(sizes) => rounds.sizes.push(sizes),
            Err(error) => rounds.failure = Some(error),
        }
    }
    let inputs = graph.inputs.iter();
    let symbols: IndexSet<Symbol> = inputs.flat_map(|input| input.symbols()).collect();
    for symbol in symbols.iter().take(MAX_EMPTY) {
        rounds.add(with_one_at(graph, symbol, 0));
    }

    // A comparison or a bound tips at the constant, and a division rounds at its multiples.
    let mut budget = ELEMENTS;
    for constant in constants(graph) {
        for size in [constant, constant + 1, constant - 1, 3 * constant] {
            let all = graph.sizes_near(Sizes::default(), &mut |_| size);
            let candidates = match all {
                Ok(all) if elements(graph, &all) > ELEMENTS_PER_ROUND => {
                    let each = symbols
                        .iter()
                        .map(|symbol| with_one_at(graph, symbol, size));
                    each.flatten().collect()
                }
                all => Vec::from_iter(all),
            };
            for sizes in candidates {
                let cost = elements(graph, &sizes);
                if rounds.sizes.contains(&sizes) {
                    continue;
                }
                if cost > budget.min(ELEMENTS_PER_ROUND) {
                    rounds.too_large.insert(constant);
                } else {
                    budget -= cost;
                    rounds.sizes.push(sizes);
                }
            }
        }
    }
    rounds
}

impl Rounds {
    fn add(&mut self, sizes: Result<Sizes>) {
        if let Ok(sizes) = sizes
            && !self.sizes.contains(&sizes)
        {
            self.sizes.push(sizes);
        }
    }
}

/// Sizes with `symbol` near `size`, and the others near 2.
fn with_one_at(graph: &Graph, symbol: &str, size: i64) -> Result<Sizes> {
    let mut preferred = |other: &str| if other == symbol { size } else { 2 };
    graph.sizes_near(Sizes::default(), &mut preferred)
}

/// The whole numbers among the small constants of a graph. Scalars come first, as bounds and
/// divisors are those, and the longer ones are mostly shapes.
fn constants(graph: &Graph) -> Vec<i64> {
    let live = graph.live(&|_| true);
    let known = live
        .iter()
        .filter_map(|&id| graph.node(id).info.constant.as_ref());
    let mut small: Vec<_> = known.filter(|data| data.len() <= MAX_LENGTH).collect();
    small.sort_by_key(|data| data.len());
    let mut numbers = IndexSet::new();
    for data in small.into_iter().filter(|data| !data.dtype().is_complex()) {
        for number in data.widen::<f64>().unwrap_or_default() {
            if number.fract() == 0.0 && (3.0..=LARGEST_CONSTANT).contains(&number.abs()) {
                numbers.insert(number.abs() as i64);
            }
        }
    }
    numbers.into_iter().take(MAX_CONSTANTS).collect()
}

/// How many elements the tensors of a run hold, weights included, which is a measure of its time.
fn elements(graph: &Graph, sizes: &Sizes) -> f64 {
    let live = graph.live(&|_| true);
    let shapes = live.iter().filter_map(|&id| graph.ty(id)?.shape_at(sizes));
    let count = |shape: Vec<usize>| shape.iter().map(|&size| size as f64).product::<f64>();
    shapes.map(count).sum()
}
