//! `eggshape run`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use super::inputs::Inputs;
use super::options::ModelOptions;
use super::table::write_table;

/// Runs a model once, and shows or saves its outputs
#[derive(Args)]
pub struct Run {
    /// Saves the outputs for `numpy.load`, named and ordered as in the model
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
        let inputs = self.inputs.read(&graph, &self.options)?;
        let model = self
            .options
            .compiler()
            .compile(&graph)
            .map_err(self.options.blame())?;
        drop(graph);
        let outputs = model.run(inputs).map_err(self.options.blame())?;
        let named = || model.output_names().iter().zip(&outputs);
        if let Some(path) = &self.output {
            eggshape::save_npz(path, named())?;
        }
        let rows = named().map(|(name, tensor)| [name.clone(), format!("{tensor:.6}")]);
        Ok(write_table(out, ["output", "value"], rows)?)
    }
}
