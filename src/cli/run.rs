//! `eggshape run`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use eggshape::{Graph, Tensor};

use super::inputs::{self, Inputs};
use super::options::ModelOptions;
use super::paths::{has_extension, is_standard_output, protect};
use super::table::write_table;
use super::{Outcome, note};

/// Runs a model once, and shows or saves its outputs
#[derive(Args)]
pub struct Run {
    /// Saves the outputs for `numpy.load`, named and ordered as in the model; a `.npy` or `.pb` file holds one
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: ModelOptions,
    #[command(flatten, next_help_heading = None)]
    inputs: Inputs,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write) -> Outcome {
        let graph = self.options.load()?;
        if let Some(path) = &self.output {
            self.check_output(path, &graph)?;
        }
        let inputs = self.inputs.read(&graph, &self.options)?;
        let compiler = self.options.compiler()?;
        let model = compiler.compile(&graph).map_err(self.options.blame())?;
        // The model has packed the weights that it needs.
        drop(graph);
        let outputs = model.run(inputs.clone()).map_err(self.options.blame())?;

        let named = || model.output_names().iter().zip(&outputs);
        match &self.output {
            Some(path) if holds_one_array(path) => outputs[0].save(path)?,
            Some(path) => eggshape::save_npz(path, named())?,
            None => {}
        }
        if !self.output.as_deref().is_some_and(is_standard_output) {
            let rows = named().map(|(name, tensor)| [name.clone(), format!("{tensor:.6}")]);
            write_table(out, ["output", "value"], rows)?;
        }
        if let Some((name, _)) = named().find(|(_, tensor)| tensor.has_nan())
            && !inputs.iter().any(|(_, tensor)| tensor.has_nan())
        {
            out.flush()?;
            note(format_args!("`{name}` has a NaN: {}", self.trace(inputs)));
        }
        Ok(())
    }

    /// Refuses, before any work is done, an output that could not or must not be written.
    fn check_output(&self, path: &Path, graph: &Graph) -> Outcome {
        let count = graph.outputs().len();
        if holds_one_array(path) && count != 1 {
            return Err(format!(
                "{}: this format holds one array, but the model has {count} outputs; \
                 write an `.npz` file, or choose one with --outputs",
                path.display()
            )
            .into());
        }
        if path.is_file() {
            protect(&self.options.files()?, path)?;
            protect(&inputs::paths(&self.inputs.files, graph), path)?;
        }
        Ok(())
    }

    /// Where a NaN came from. The run itself has succeeded, so a failure here is only told.
    fn trace(&self, inputs: Vec<(String, Tensor)>) -> String {
        let find = || -> Outcome<_> { Ok(self.options.load()?.first_nan(inputs)?) };
        match find() {
            Ok(Some(origin)) => origin.to_string(),
            Ok(None) => "the model as written gives none, so try --exact".into(),
            Err(error) => format!("its origin was not found: {error}"),
        }
    }
}

fn holds_one_array(path: &Path) -> bool {
    has_extension(path, "npy") || has_extension(path, "pb")
}
