//! The tensors that `run` and `bench` feed a model.

use std::path::Path;

use clap::Args;
use eggshape::{Graph, Input, Tensor};

use super::options::ModelOptions;
use super::{Outcome, tell};

#[derive(Args)]
pub struct Inputs {
    /// `.npy` or `.pb` files, bound by NAME, else by the name in a `.pb`, else in order
    /// [default: seeded inputs at the --dim sizes]
    #[arg(value_name = "[NAME=]FILE")]
    inputs: Vec<String>,
    /// The seed of the inputs that are made up when no file is given
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Inputs {
    pub fn read(&self, graph: &Graph, options: &ModelOptions) -> Outcome<Vec<(String, Tensor)>> {
        if self.inputs.is_empty() {
            let samples = graph
                .sample_inputs(&[], self.seed)
                .map_err(options.blame())?;
            for (name, tensor) in &samples {
                tell(
                    "note",
                    format_args!(
                        "made up input `{name}`: {}{:?}",
                        tensor.dtype(),
                        tensor.shape()
                    ),
                );
            }
            return Ok(samples);
        }
        let files = self
            .inputs
            .iter()
            .map(|argument| read_one(argument, graph.inputs()));
        let files = files.collect::<Outcome<Vec<_>>>()?;
        let named = |input: &Input| {
            files
                .iter()
                .any(|(name, _)| name.as_deref() == Some(input.name()))
        };
        let mut unbound = graph
            .inputs()
            .iter()
            .filter(|input| input.default().is_none() && !named(input));
        let bind = |((name, tensor), argument): (&(Option<String>, Tensor), &String)| {
            let name = name.as_deref().or_else(|| unbound.next().map(Input::name));
            let name = name
                .ok_or_else(|| format!("{argument}: the model has no input left for this file"))?;
            Ok((name.to_owned(), tensor.clone()))
        };
        files.iter().zip(&self.inputs).map(bind).collect()
    }
}

/// Both the name and the file may hold a `=`, so the model's names decide where one ends.
fn read_one(argument: &str, inputs: &[Input]) -> Outcome<(Option<String>, Tensor)> {
    let is_input = |name: &str| inputs.iter().any(|input| input.name() == name);
    let splits = || {
        argument
            .match_indices('=')
            .map(|(at, _)| (&argument[..at], &argument[at + 1..]))
    };
    let misspelled = || splits().next().filter(|_| !Path::new(argument).exists());
    match splits()
        .rfind(|(name, _)| is_input(name))
        .or_else(misspelled)
    {
        Some((name, file)) => Ok((Some(name.into()), Tensor::load(file)?)),
        None => Ok(Tensor::load_named(argument)?),
    }
}
