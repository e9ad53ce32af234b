//! The options that mean the same in every command.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use eggshape::{Compiler, Dim, Graph, Input, Loader, Optimizer, Rules, Target, Tensor};

use super::paths::has_extension;
use super::value::{Given, parse_value};
use super::{Outcome, note};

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
        self.without_skipped(self.added()?)
    }

    fn added(&self) -> Outcome<Rules> {
        Ok(Rules::builtin().with_files(&self.rules)?)
    }

    fn without_skipped(&self, mut rules: Rules) -> Outcome<Rules> {
        for name in &self.skip {
            rules = rules.skip(name)?;
        }
        Ok(rules)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Precision {
    F32,
    Bf16,
    F16,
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
    /// Replaces the shapes of inputs, as in x:1,3,224,224 or 'x:N,3 y:-1'. A sole input needs no name
    #[arg(long, alias = "overwrite-input-shape", value_name = "NAME:SHAPE", value_parser = parse_shapes)]
    #[arg(num_args = 1.., help_heading = "Model")]
    input_shapes: Vec<InputShapes>,
    /// Fixes an input, as in sr=16000, flag=true, sizes=1,3 or x=file.npy
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_value, help_heading = "Model")]
    value: Vec<(String, Given)>,
    /// Cuts the graph, so that these tensors are its first inputs
    #[arg(id = "cut_inputs", long = "inputs", value_name = "TENSOR", num_args = 1.., help_heading = "Model")]
    inputs: Vec<String>,
    /// Cuts the graph, so that these tensors, or parts such as 'logits[:,-1]', are its outputs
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
    /// Gives zeros at padded tokens, which then need not be computed
    #[arg(long, help_heading = "Optimization")]
    pub ignore_padding: bool,
    /// Prices ops at these sizes, as in sequence_length=1; the result is right at any
    #[arg(long, value_name = "NAME=SIZE", value_delimiter = ',', value_parser = parse_dim, help_heading = "Optimization")]
    typical: Vec<(String, usize)>,
    /// bf16 lets `run` and `bench` multiply so, if the CPU can; f16 makes `optimize` write a model of halves
    #[arg(
        long,
        value_name = "DTYPE",
        default_value = "f32",
        help_heading = "Optimization"
    )]
    pub precision: Precision,
    /// Threads for each run [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(help_heading = "Optimization")]
    threads: Option<u16>,

    #[command(flatten)]
    rules: RuleOptions,
}

impl ModelOptions {
    pub fn load(&self) -> Outcome<Graph> {
        self.load_with(self.rules.rules()?)
    }

    /// The model, and the target that has this name or that this file declares.
    pub fn load_for(&self, target: &Path) -> Outcome<(Graph, Target)> {
        let (rules, target) = self.rules.added()?.with_target(target)?;
        Ok((self.load_with(self.rules.without_skipped(rules)?)?, target))
    }

    fn load_with(&self, rules: Rules) -> Outcome<Graph> {
        let mut loader = Loader::new()
            .rules(rules.clone())
            .freeze_initializers(self.freeze_initializers);
        for (name, size) in &self.dim {
            loader = loader.dim(name, *size);
        }
        for condition in &self.assume {
            loader = loader.assume(condition);
        }
        for shape in self.input_shapes.iter().flatten() {
            let input = match &shape.input {
                Some(name) => name.clone(),
                None => self.sole_input(&rules)?,
            };
            loader = loader.input_shape(&input, &shape.dims(&input));
        }
        for (name, given) in &self.value {
            let tensor = match given {
                Given::Numbers(tensor) => tensor.clone(),
                Given::File(path) => Tensor::load(path)?,
            };
            loader = loader.value(name, tensor);
        }
        let loader = loader.inputs(&self.inputs).outputs(&self.outputs);
        Ok(loader.load(&self.model)?)
    }

    /// The input that a shape without a name is meant for.
    fn sole_input(&self, rules: &Rules) -> Outcome<String> {
        let loader = Loader::new().rules(rules.clone());
        let graph = loader.freeze_initializers(true).load(&self.model)?;
        let names: Vec<&str> = graph.inputs().iter().map(Input::name).collect();
        match names[..] {
            [name] => Ok(name.into()),
            _ => Err(format!(
                "--input-shapes needs NAME:SHAPE, as the model has {} inputs ({})",
                names.len(),
                names.join(", ")
            )
            .into()),
        }
    }

    /// The files that loading the model reads: its own, those of its weights and values, and the rule files.
    pub fn files(&self) -> Outcome<Vec<PathBuf>> {
        let mut files = eggshape::model_files(&self.model)?;
        for (_, given) in &self.value {
            if let Given::File(path) = given {
                files.push(path.clone());
            }
        }
        for path in &self.rules.rules {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            for entry in path.read_dir()? {
                let file = entry?.path();
                if has_extension(&file, "rules") {
                    files.push(file);
                }
            }
        }
        Ok(files)
    }

    /// An optimizer with the typical sizes.
    pub fn optimizer(&self) -> Optimizer {
        let mut optimizer = Optimizer::new();
        for (name, size) in &self.typical {
            optimizer = optimizer.typical_size(name, *size);
        }
        optimizer
    }

    pub fn compiler(&self) -> Outcome<Compiler> {
        let precision = match self.precision {
            Precision::F32 => eggshape::Precision::F32,
            Precision::Bf16 if !self.exact => eggshape::Precision::Bf16,
            Precision::Bf16 => {
                return Err("--precision bf16 changes rounding, which --exact forbids".into());
            }
            Precision::F16 => {
                return Err("--precision f16 is for `optimize`; a run takes f32 or bf16".into());
            }
        };
        if !precision.is_available() {
            note("this CPU has no bf16 instructions, so the model runs in f32");
        }
        let compiler = Compiler::new()
            .optimizer(self.optimizer())
            .precision(precision)
            .exact(self.exact)
            .ignore_padding(self.ignore_padding)
            .optimize(!self.no_optimize);
        Ok(match self.threads {
            Some(threads) => compiler.threads(threads.into()),
            None => compiler,
        })
    }

    /// Puts the model's file name in front of an error.
    pub fn blame(&self) -> impl Fn(eggshape::Error) -> String {
        |error| format!("{}: {error}", self.model.display())
    }
}

fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text
        .rsplit_once('=')
        .ok_or("expected NAME=SIZE, as in batch=1")?;
    match size.trim().parse() {
        Ok(size) => Ok((name.trim().into(), size)),
        Err(_) => Err(format!("`{size}` is not a size")),
    }
}

#[derive(Clone)]
struct InputShape {
    input: Option<String>,
    /// `None` for an axis that may have any size.
    sizes: Vec<Option<Dim>>,
}

impl InputShape {
    fn parse(text: &str) -> Result<Self, String> {
        let (input, shape) = match text.rsplit_once(':') {
            Some((name, shape)) => (Some(name.into()), shape),
            // One word is more likely an input that lacks its shape than a size with a name.
            None if text.starts_with(char::is_alphabetic) && !text.contains(',') => {
                return Err("expected NAME:SHAPE, as in x:1,3,224,224".into());
            }
            None => (None, text),
        };
        let mut sizes = Vec::new();
        if !shape.trim().is_empty() {
            for size in shape.split(',') {
                sizes.push(match size.trim() {
                    "-1" | "?" => None,
                    size => Some(size.parse::<Dim>().map_err(|error| error.to_string())?),
                });
            }
        }
        Ok(Self { input, sizes })
    }

    /// An open axis gets the name that it would get in a model that leaves it open.
    fn dims(&self, input: &str) -> Vec<Dim> {
        let dim = |(axis, size): (usize, &Option<Dim>)| match size {
            Some(size) => size.clone(),
            None => Dim::named(&format!("{input}_{axis}")),
        };
        self.sizes.iter().enumerate().map(dim).collect()
    }
}

type InputShapes = Vec<InputShape>;

/// One `[NAME:]SHAPE`, or several with spaces between. A name may hold colons and spaces itself.
fn parse_shapes(text: &str) -> Result<InputShapes, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    if words.len() > 1 && words.iter().all(|word| word.contains(':')) {
        words.into_iter().map(InputShape::parse).collect()
    } else {
        Ok(vec![InputShape::parse(text)?])
    }
}
