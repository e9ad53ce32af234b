//! The tensors that a command feeds a model.

use std::path::{Path, PathBuf};

use clap::Args;
use eggshape::{Graph, Input, Tensor};

use super::options::ModelOptions;
use super::{Outcome, note};

#[derive(Args)]
pub struct Inputs {
    /// `.npy` or `.pb` files, bound by NAME, else by the name in a `.pb`, else in order
    /// [default: seeded inputs at the --dim sizes]
    #[arg(value_name = "[NAME=]FILE")]
    pub files: Vec<String>,
    /// The seed of the inputs that are made up when no file is given
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Inputs {
    pub fn read(&self, graph: &Graph, options: &ModelOptions) -> Outcome<Vec<(String, Tensor)>> {
        if !self.files.is_empty() {
            return read_files(&self.files, graph);
        }
        let samples = graph
            .sample_inputs(&[], self.seed)
            .map_err(options.blame())?;
        for (name, tensor) in &samples {
            let dtype = tensor.dtype();
            let shape = tensor.shape();
            note(format_args!("made up input `{name}`: {dtype}{shape:?}"));
        }
        Ok(samples)
    }
}

/// The tensors of `[NAME=]FILE` arguments, each with the name of the input that it is for.
pub fn read_files(arguments: &[String], graph: &Graph) -> Outcome<Vec<(String, Tensor)>> {
    let mut files = Vec::new();
    for argument in arguments {
        let (name, path) = split(argument, graph);
        let (stored_name, tensor) = Tensor::load_named(path)?;
        files.push((name.map(String::from).or(stored_name), tensor));
    }

    let named: Vec<String> = files.iter().filter_map(|(name, _)| name.clone()).collect();
    let is_free =
        |input: &&Input| input.default().is_none() && named.iter().all(|name| name != input.name());
    let mut free = graph.inputs().iter().filter(is_free);
    let mut bound = Vec::new();
    for ((name, tensor), argument) in files.into_iter().zip(arguments) {
        let Some(name) = name.or_else(|| Some(free.next()?.name().into())) else {
            return Err(format!("{argument}: the model has no input left for this file").into());
        };
        bound.push((name, tensor));
    }
    Ok(bound)
}

/// The files that `[NAME=]FILE` arguments name.
pub fn paths(arguments: &[String], graph: &Graph) -> Vec<PathBuf> {
    let path = |argument: &String| split(argument, graph).1.into();
    arguments.iter().map(path).collect()
}

/// Both the name and the file may hold a `=`, so the model's names decide where one ends.
fn split<'a>(argument: &'a str, graph: &Graph) -> (Option<&'a str>, &'a str) {
    for (at, _) in argument.rmatch_indices('=') {
        let name = &argument[..at];
        if graph.inputs().iter().any(|input| input.name() == name) {
            return (Some(name), &argument[at + 1..]);
        }
    }
    match argument.split_once('=') {
        // The name is wrong, and the run will say which ones there are.
        Some((name, file)) if !Path::new(argument).exists() => (Some(name), file),
        _ => (None, argument),
    }
}
