//! Runs two graphs side by side, to see whether one can stand in for the other.

use indexmap::IndexSet;

use super::{Compiler, Model};
use crate::dim::Sizes;
use crate::error::{Result, ensure, join};
use crate::graph::Graph;
use crate::random::Random;
use crate::tensor::Tensor;

/// The range that each named size starts from, round by round: 1, which broadcasts; small sizes
/// that differ from each other; and sizes past a vector's width.
const ROUNDS: [(i64, i64); 4] = [(1, 1), (2, 5), (2, 9), (9, 19)];

/// What [`Graph::compare`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// On how many sets of inputs the graphs were compared.
    pub runs: usize,
    /// The first tensor that differs by more than rounding, with its values and the sizes.
    pub difference: Option<String>,
    /// The outputs that differ between two runs of the first graph, of which only types were compared.
    pub random: Vec<String>,
}

impl Graph {
    /// Runs this graph and `other`, neither optimized, on seeded inputs of several sizes.
    ///
    /// Inputs that this graph fails on are left out; it is an error if that leaves none.
    pub fn compare(&self, other: &Graph) -> Result<Comparison> {
        let names = |graph: &Graph| join(graph.outputs().map(|output| output.0), ", ");
        ensure!(
            names(self) == names(other),
            Input,
            "the outputs are {} and {}",
            names(self),
            names(other)
        );
        let (first, second) = (as_written(self)?, as_written(other)?);
        let (mut runs, mut random, mut failure) = (0, IndexSet::new(), None);
        let mut difference = None;
        for (seed, (low, high)) in (0..).zip(ROUNDS) {
            let generator = &mut Random::new(seed);
            let sizes = self.sizes_near(Sizes::default(), &mut |_| generator.between(low, high))?;
            let inputs = self.inputs_at(&sizes, generator)?;
            let wanted = match first.run(inputs.clone()) {
                Ok(wanted) => wanted,
                Err(error) => {
                    failure.get_or_insert(error);
                    continue;
                }
            };
            runs += 1;
            let again = first.run(inputs.clone())?;
            let outputs = first.output_names().iter().zip(wanted.iter().zip(&again));
            random.extend(
                outputs
                    .filter(|(_, (once, twice))| once != twice)
                    .map(|(name, _)| name.clone()),
            );
            difference = match second.run(inputs.clone()) {
                Ok(found) => first_difference(&first, [&wanted, &again], &found)?.map(|output| {
                    earliest_difference(self, other, &inputs)
                        .ok()
                        .flatten()
                        .unwrap_or(output)
                }),
                Err(error) => Some(format!("the second fails: {error}")),
            };
            if let Some(difference) = &mut difference {
                difference.extend(
                    sizes
                        .iter()
                        .map(|(symbol, size)| format!("; {symbol} is {size}")),
                );
                break;
            }
        }
        match failure.filter(|_| runs == 0) {
            Some(error) => Err(error.at("the model fails on made-up inputs")),
            None => Ok(Comparison {
                runs,
                difference,
                random: random.into_iter().collect(),
            }),
        }
    }
}

pub(super) fn as_written(graph: &Graph) -> Result<Model> {
    Compiler::new().exact(true).plan(graph)
}

/// Elements are compared only where the two runs of the first model gave the same.
fn first_difference(
    model: &Model,
    runs: [&[Tensor]; 2],
    found: &[Tensor],
) -> Result<Option<String>> {
    for (at, name) in model.output_names().iter().enumerate() {
        let (wanted, again, found) = (&runs[0][at], &runs[1][at], &found[at]);
        let same_type = (found.dtype(), found.shape()) == (wanted.dtype(), wanted.shape());
        let drawn = wanted != again && (same_type || wanted.shape() != again.shape());
        if let Some(difference) = found.difference(wanted)?.filter(|_| !drawn) {
            return Ok(Some(format!("tensor `{name}`: {difference}")));
        }
    }
    Ok(None)
}

/// Runs both graphs again, with every computed tensor that they both name as an output.
fn earliest_difference(
    first: &Graph,
    second: &Graph,
    inputs: &[(String, Tensor)],
) -> Result<Option<String>> {
    let mut shared: Vec<_> = first
        .names
        .iter()
        .filter(|(name, _)| second.names.contains_key(*name))
        .collect();
    shared.retain(|(_, id)| !first.node(**id).info.foldable);
    shared.sort_by_key(|(_, id)| **id);
    let opened = |graph: &Graph| {
        let outputs = shared
            .iter()
            .map(|(name, _)| ((*name).clone(), graph.names[*name]))
            .collect();
        as_written(&Graph {
            outputs,
            ..graph.clone()
        })
    };
    let (model, run) = (opened(first)?, |model: &Model| model.run(inputs.to_vec()));
    first_difference(
        &model,
        [&run(&model)?, &run(&model)?],
        &run(&opened(second)?)?,
    )
}
