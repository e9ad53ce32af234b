//! Runs two graphs side by side, to see whether one can stand in for the other.
//!
//! `rounds` chooses the sizes. `cut` takes out of both graphs the nodes that cannot run, or that
//! draw random numbers, so that what comes before and after those is still compared.

mod cut;
mod rounds;

use indexmap::IndexSet;

use super::{Compiler, Model};
use crate::dim::Sizes;
use crate::error::{Error, ErrorKind, Result, ensure, join};
use crate::graph::Graph;
use crate::random::Random;
use crate::tensor::Tensor;
use cut::{Pair, Removed};

/// A tensor for each input, by name.
type Inputs = Vec<(String, Tensor)>;

/// Compares graphs on the caller's inputs, besides those that [`Graph::compare`] makes up.
///
/// ```
/// use eggshape::{Checker, Graph, Tensor};
///
/// let first = Graph::parse("(graph 1) (input x f32 N) (let y (minimum x 100)) (output y)")?;
/// let second = Graph::parse("(graph 1) (input x f32 N) (let y (neg (neg x))) (output y)")?;
/// let checker = Checker::new().inputs([("x", Tensor::new(&[1], vec![200f32])?)]);
/// assert!(checker.compare(&first, &second)?.difference.is_some());
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Checker {
    given: Vec<Inputs>,
}

/// What [`Checker::compare`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Comparison {
    /// On how many sets of inputs the graphs were compared.
    pub runs: usize,
    /// The first tensor that differs by more than rounding, with its values and the sizes.
    pub difference: Option<String>,
    /// The outputs that differ between two runs of the first graph, of which only types were compared.
    pub random: Vec<String>,
    /// The outputs of which values were compared.
    pub compared: Vec<String>,
    /// Sentences that say what was not compared, and why.
    pub notes: Vec<String>,
}

impl Graph {
    /// Runs this graph and `other`, neither optimized, on seeded inputs of several sizes.
    ///
    /// Inputs that this graph fails on are left out; it is an error if that leaves none.
    pub fn compare(&self, other: &Graph) -> Result<Comparison> {
        Checker::new().compare(self, other)
    }
}

impl Checker {
    /// A checker that makes up all its inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one set of inputs, by name. It is an error if the first graph fails on them.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Self {
        let named = inputs.into_iter();
        self.given
            .push(named.map(|(name, tensor)| (name.into(), tensor)).collect());
        self
    }

    /// Runs both graphs, neither optimized, on the given inputs and on seeded ones: at small sizes,
    /// at 0, and at sizes around the constants of `first`.
    ///
    /// The result of a random or unknown op is made up, the same for both graphs, where its type is
    /// known. It is an error if nothing can be compared.
    pub fn compare(&self, first: &Graph, second: &Graph) -> Result<Comparison> {
        let names = |graph: &Graph| join(graph.outputs().map(|(name, _)| name), ", ");
        ensure!(
            names(first) == names(second),
            Input,
            "the outputs are {} and {}",
            names(first),
            names(second)
        );
        let mut outcome = self.compare_pair(&Pair::new(first, second, Removed::Random));
        for removed in [Removed::Undefined, Removed::Opaque] {
            if let Err(error) = &outcome
                && error.kind() == ErrorKind::Unsupported
            {
                let pair = Pair::new(first, second, removed);
                if !pair.first.outputs.is_empty() {
                    outcome = self.compare_pair(&pair);
                }
            }
        }
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error.at("nothing can be compared"),
            _ => error,
        })
    }

    fn compare_pair(&self, pair: &Pair) -> Result<Comparison> {
        let mut trial = Trial::new(pair)?;
        for given in &self.given {
            let inputs = pair.complete(given)?;
            let wanted = trial.first.run(inputs.clone());
            let wanted = wanted.map_err(|error| error.at("the model fails on the given inputs"))?;
            if let Some(difference) = trial.run(&inputs, &wanted)? {
                return Ok(trial.finish(Some(format!("{difference}; on the given inputs"))));
            }
        }

        let rounds = rounds::choose(&pair.first);
        let mut failures = Vec::new();
        for (seed, sizes) in (0..).zip(&rounds.sizes) {
            let attempt = || -> Result<_> {
                let inputs = pair.first.inputs_at(sizes, &mut Random::new(seed))?;
                Ok((trial.first.run(inputs.clone())?, inputs))
            };
            match attempt() {
                Ok((wanted, inputs)) => {
                    if let Some(difference) = trial.run(&inputs, &wanted)? {
                        return Ok(trial.finish(Some(difference + &show_sizes(sizes))));
                    }
                }
                Err(error) => failures.push(error),
            }
        }
        failures.extend(rounds.failure);
        if trial.runs == 0 && !failures.is_empty() {
            return Err(failures.remove(0).at("the model fails on made-up inputs"));
        }
        let mut comparison = trial.finish(None);
        comparison.notes.extend(failure_note(&failures));
        if !rounds.too_large.is_empty() {
            comparison.notes.push(format!(
                "sizes near {}, which the model has as constants, were not tried, to save time",
                join(&rounds.too_large, ", ")
            ));
        }
        Ok(comparison)
    }
}

fn show_sizes(sizes: &Sizes) -> String {
    let each = sizes.iter();
    each.map(|(symbol, size)| format!("; {symbol} is {size}"))
        .collect()
}

fn failure_note(failures: &[Error]) -> Option<String> {
    let first = failures.first()?;
    Some(format!(
        "the model itself fails on {} of the made-up sets of inputs, which were left out: {first}",
        failures.len()
    ))
}

/// Two models, and what their runs have shown so far.
struct Trial<'p> {
    pair: &'p Pair,
    first: Model,
    second: Model,
    runs: usize,
    random: IndexSet<String>,
    /// The tensors that have had elements other than NaN to compare.
    informative: IndexSet<String>,
}

impl<'p> Trial<'p> {
    fn new(pair: &'p Pair) -> Result<Self> {
        Ok(Self {
            pair,
            first: as_written(&pair.first)?,
            second: as_written(&pair.second)?,
            runs: 0,
            random: IndexSet::new(),
            informative: IndexSet::new(),
        })
    }

    /// How the second model differs on `inputs`, for which the first gave `wanted`, if it does.
    fn run(&mut self, inputs: &Inputs, wanted: &[Tensor]) -> Result<Option<String>> {
        self.runs += 1;
        let found = match self.second.run(inputs.clone()) {
            Ok(found) => found,
            Err(error) => return Ok(Some(format!("the second fails: {error}"))),
        };
        for (name, tensor) in self.first.output_names().iter().zip(wanted) {
            if tensor.has_number() {
                self.informative.insert(name.clone());
            }
        }
        let Some(difference) = difference(&self.first, inputs, wanted, &found, &mut self.random)?
        else {
            return Ok(None);
        };
        // The earliest tensor tells more than an output, but the output will do.
        let earliest = self.earliest_difference(inputs).ok().flatten();
        Ok(Some(earliest.unwrap_or(difference)))
    }

    /// Runs both graphs again, with every computed tensor that they both name as an output.
    fn earliest_difference(&self, inputs: &Inputs) -> Result<Option<String>> {
        let Pair { first, second, .. } = self.pair;
        let live = first.live(&|_| true);
        let mut shared: Vec<_> = first.names.iter().collect();
        shared.retain(|&(name, id)| {
            let is_computed = live.binary_search(id).is_ok() && !first.node(*id).info.foldable;
            is_computed && second.names.contains_key(name)
        });
        shared.sort_by_key(|&(_, id)| id);
        let opened = |graph: &Graph| {
            let outputs = shared
                .iter()
                .map(|&(name, _)| (name.clone(), graph.names[name]));
            as_written(&Graph {
                outputs: outputs.collect(),
                ..graph.clone()
            })
        };
        let model = opened(first)?;
        let wanted = model.run(inputs.clone())?;
        let found = opened(second)?.run(inputs.clone())?;
        difference(&model, inputs, &wanted, &found, &mut IndexSet::new())
    }

    fn finish(self, difference: Option<String>) -> Comparison {
        let mut comparison = Comparison {
            runs: self.runs,
            difference,
            notes: self.pair.notes.clone(),
            ..Comparison::default()
        };
        for name in &self.first.output_names()[..self.pair.own_outputs] {
            if self.random.contains(name) {
                comparison.random.push(name.clone());
                let note = format!("`{name}` is random; only its type was compared");
                comparison.notes.push(note);
            } else if self.informative.contains(name) {
                comparison.compared.push(name.clone());
            } else if comparison.difference.is_none() {
                let note = format!("`{name}` was empty or NaN in every run, so it shows little");
                comparison.notes.push(note);
            }
        }
        comparison
    }
}

/// The graph ready to run, with no rewrite and no kernel that changes rounding.
pub(super) fn as_written(graph: &Graph) -> Result<Model> {
    Compiler::new().exact(true).plan(graph)
}

/// How often a model runs again before a difference counts. One run may draw the same by chance.
const RERUNS: usize = 4;

/// The first output of `model` that `found` has otherwise than `wanted`. One that the model itself
/// gives otherwise when it runs again is added to `random`, and only its type must agree.
fn difference(
    model: &Model,
    inputs: &Inputs,
    wanted: &[Tensor],
    found: &[Tensor],
    random: &mut IndexSet<String>,
) -> Result<Option<String>> {
    let mut reruns = Vec::new();
    for (at, name) in model.output_names().iter().enumerate() {
        let wanted = &wanted[at];
        let found = &found[at];
        let Some(difference) = found.difference(wanted)? else {
            continue;
        };
        while reruns.len() < RERUNS {
            reruns.push(model.run(inputs.clone())?);
        }
        if reruns.iter().any(|outputs| outputs[at] != *wanted) {
            random.insert(name.clone());
        }
        let shape_varies = reruns
            .iter()
            .any(|outputs| outputs[at].shape() != wanted.shape());
        let has_the_type =
            found.dtype() == wanted.dtype() && (shape_varies || found.shape() == wanted.shape());
        if !(random.contains(name) && has_the_type) {
            return Ok(Some(format!("tensor `{name}`: {difference}")));
        }
    }
    Ok(None)
}
