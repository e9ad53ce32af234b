//! Reads Paddle 3 inference models: a program in JSON, beside its weights in a `.pdiparams` file.
//!
//! `program` reads the JSON, `weights` reads the other file, and `convert` builds the graph. The
//! meaning of each op, quirks included, is an `(op (pd_op.name ...))` form in `rules/paddle/`.

mod control;
mod convert;
mod program;
#[cfg(test)]
mod tests;
mod weights;

use std::path::{Path, PathBuf};

use crate::error::{Error, Result, bail, join};
use crate::files::read_text;
use crate::graph::{Graph, Import};

/// Reads the model in a `.json` file, or in the folder that holds it.
pub fn import(path: &Path, options: &Import) -> Result<Graph> {
    let path = if path.is_dir() {
        model_in(path)?
    } else {
        path.into()
    };
    if has_extension(&path, "pdmodel") {
        bail!(
            Unsupported,
            "this model is in the format of Paddle 2; in Paddle 3, save its layer again with \
             `paddle.jit.save(layer, \"model\", input_spec)`, and pass the `model.json` that this writes"
        );
    }
    let program = program::parse(&read_text(&path)?)?;
    convert::check_known(&program, &options.rules)?;
    let weights = weights::read(&path, &program.parameters)?;
    convert::convert(&program, weights, options)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// The one program in a folder. Other JSON, such as a configuration, often lies beside it.
fn model_in(folder: &Path) -> Result<PathBuf> {
    let listed = folder
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.map_err(|cause| Error::io(folder, cause))?;
    files.sort();
    let is_program = |file: &&PathBuf| {
        has_extension(file, "json")
            && read_text(file).is_ok_and(|text| text.contains("\"base_code\""))
    };
    let programs: Vec<_> = files.iter().filter(is_program).collect();
    match (
        &programs[..],
        files.iter().find(|file| has_extension(file, "pdmodel")),
    ) {
        (&[only], _) | (&[], Some(only)) => Ok(only.clone()),
        ([], None) => bail!(
            Model,
            "the folder holds no Paddle model, which is a `.json` file"
        ),
        (several, _) => {
            let names = several
                .iter()
                .filter_map(|file| Some(file.file_name()?.display()));
            bail!(
                Model,
                "the folder holds several models ({}); name one of them",
                join(names, ", ")
            )
        }
    }
}
