//! The options that mean the same in every command.

use std::path::PathBuf;

use clap::Args;
use eggshape::{Compiler, Dim, Graph, Loader, Rules};

use super::Outcome;

#[derive(Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleOptions {
    /// Adds a `.rules` file, or those of a folder
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Turns off a rule, or a whole file such as `views`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip: Vec<String>,
}

impl RuleOptions {
    pub fn rules(&self) -> Outcome<Rules> {
        let rules = Rules::builtin().with_files(&self.rules)?;
        Ok(self
            .skip
            .iter()
            .try_fold(rules, |rules, name| rules.skip(name))?)
    }
}

/// A model, and all that shapes how it is read, optimized and run.
#[derive(Args)]
pub struct ModelOptions {
    /// An `.onnx` or `.graph` file, or a Paddle model's `.json` file or folder
    pub model: PathBuf,

    /// Assumes a condition on sizes, such as 'total == past + seq'; runs check it
    #[arg(long, value_name = "CONDITION", help_heading = "Model")]
    assume: Vec<String>,
    /// Fixes a named size, as in batch=1
    #[arg(long, value_name = "NAME=SIZE", value_delimiter = ',', value_parser = parse_dim, help_heading = "Model")]
    dim: Vec<(String, usize)>,
    /// Replaces the shapes of inputs, as in x:1,3,224,224 or 'x:N,3 y:N'
    #[arg(long, alias = "overwrite-input-shape", value_name = "NAME:SHAPE", value_parser = parse_shapes)]
    #[arg(num_args = 1.., help_heading = "Model")]
    input_shapes: Vec<InputShapes>,
    /// Cuts the graph, so that these tensors are its outputs
    #[arg(long, value_name = "TENSOR", num_args = 1.., help_heading = "Model")]
    outputs: Vec<String>,
    /// Makes constants of the initializers that a caller could override
    #[arg(long, help_heading = "Model")]
    freeze_initializers: bool,

    /// Leaves out the rules and kernels that change rounding
    #[arg(long, help_heading = "Optimization")]
    pub exact: bool,
    /// Rewrites only what the target does not have
    #[arg(long, help_heading = "Optimization")]
    pub no_optimize: bool,
    /// Threads for each run [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(help_heading = "Optimization")]
    threads: Option<u16>,

    #[command(flatten)]
    rules: RuleOptions,
}

impl ModelOptions {
    pub fn load(&self) -> Outcome<Graph> {
        let mut loader = Loader::new()
            .rules(self.rules.rules()?)
            .freeze_initializers(self.freeze_initializers);
        loader = self
            .dim
            .iter()
            .fold(loader, |loader, (name, size)| loader.dim(name, *size));
        loader = self
            .assume
            .iter()
            .fold(loader, |loader, condition| loader.assume(condition));
        for (name, shape) in self.input_shapes.iter().flatten() {
            loader = loader.input_shape(name, shape);
        }
        Ok(loader.outputs(&self.outputs).load(&self.model)?)
    }

    pub fn compiler(&self) -> Compiler {
        let compiler = Compiler::new()
            .exact(self.exact)
            .optimize(!self.no_optimize);
        self.threads
            .into_iter()
            .fold(compiler, |compiler, threads| {
                compiler.threads(threads.into())
            })
    }

    /// Puts the model's file name in front of an error.
    pub fn blame(&self) -> impl Fn(eggshape::Error) -> String {
        |error| format!("{}: {error}", self.model.display())
    }
}

fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text
        .split_once('=')
        .ok_or("expected NAME=SIZE, as in batch=1")?;
    Ok((
        name.trim().into(),
        size.trim()
            .parse()
            .map_err(|_| format!("`{size}` is not a size"))?,
    ))
}

type InputShapes = Vec<(String, Vec<Dim>)>;

/// One `NAME:SHAPE`, or several with spaces between. A name may hold colons and spaces itself.
fn parse_shapes(text: &str) -> Result<InputShapes, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let several = words.len() > 1 && words.iter().all(|word| word.contains(':'));
    let parse = |item: &str| {
        let (name, shape) = item
            .rsplit_once(':')
            .ok_or("expected NAME:SHAPE, as in x:1,3,224,224")?;
        let sizes = shape
            .split(',')
            .filter(|_| !shape.trim().is_empty())
            .map(str::parse::<Dim>);
        Ok((
            name.to_owned(),
            sizes
                .collect::<Result<_, _>>()
                .map_err(|error| error.to_string())?,
        ))
    };
    if several {
        words.into_iter().map(parse).collect()
    } else {
        Ok(vec![parse(text)?])
    }
}
