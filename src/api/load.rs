//! Reads a model in the format that its name implies.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{extension, in_file};
use crate::dim::Dim;
use crate::error::{Error, Result, bail, ensure};
use crate::files::{LFS_POINTER, refuse_lfs_pointer};
use crate::graph::{Graph, Import, Shapes};
use crate::lang::Rules;
use crate::tensor::Tensor;

/// Loads a model with extra rules, assumptions or a changed interface.
///
/// ```no_run
/// let graph = eggshape::Loader::new().dim("batch", 1).assume("seq <= 512").load("model.onnx")?;
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    import: Import,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Loader {
    /// A loader with the built-in rules that takes a model as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rules that define the model's ops. The graph keeps them, and is optimized with them.
    pub fn rules(mut self, rules: Rules) -> Self {
        self.import.rules = rules;
        self
    }

    /// Assumes a condition on the sizes of the inputs, such as `total == past + seq`. Runs check it.
    pub fn assume(mut self, condition: &str) -> Self {
        self.import.assumptions.push(condition.into());
        self
    }

    /// Assumes that the size called `name`, in the model's file or in its graph, is always `size`.
    pub fn dim(self, name: &str, size: usize) -> Self {
        self.assume(&format!("{} == {size}", Dim::named(name)))
    }

    /// Replaces the declared shape of an input by one of the same rank.
    pub fn input_shape(mut self, input: &str, shape: &[Dim]) -> Self {
        self.import.shapes.insert(input.into(), shape.to_vec());
        self
    }

    /// Makes a constant of an input, so that what depends on it alone is folded, branches included.
    ///
    /// `value` is converted to the input's dtype, which must hold it. One number fills the input's shape.
    pub fn value(mut self, input: &str, value: Tensor) -> Self {
        self.import.values.insert(input.into(), value);
        self
    }

    /// Cuts the graph at its start: these tensors become its first inputs, and what computed them goes.
    /// Those of the model's own inputs that are still needed stay.
    pub fn inputs(mut self, tensors: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.inputs = tensors.into_iter().map(Into::into).collect();
        self
    }

    /// Cuts the graph at its end: these tensors become its outputs, and inputs that they do not need go.
    ///
    /// Each may be a part of a tensor in NumPy's notation, of which no more is then computed than
    /// the rules must. A part has the name of its tensor or, if that is taken, its whole text.
    ///
    /// ```
    /// let text = "(graph 1) (input x f32 batch seq 8) (let y (tanh x)) (output y)";
    /// let graph = eggshape::Loader::new().outputs(["y[:, -1]"]).parse(text)?;
    /// let (name, ty) = graph.outputs().next().unwrap();
    /// assert_eq!(format!("{name}: {}", ty.unwrap()), "y: f32[batch, 8]");
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn outputs(mut self, tensors: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.outputs = tensors.into_iter().map(Into::into).collect();
        self
    }

    /// Turns each input that has a [default](crate::Input::default) into that constant.
    pub fn freeze_initializers(mut self, freeze: bool) -> Self {
        self.import.freeze = freeze;
        self
    }

    /// Reads an `.onnx` file, a `.graph` file, or a Paddle model's `.json` file or folder.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Graph> {
        let path = path.as_ref();
        self.read(path)
            .and_then(|graph| self.cut(graph))
            .map_err(in_file(path))
    }

    /// Reads the contents of an `.onnx` file, which must hold all its weights. They are not copied:
    /// the graph keeps `bytes`.
    ///
    /// ```
    /// use eggshape::{Graph, Loader};
    ///
    /// let graph = Graph::parse("(graph 1) (input x f32 N) (let y (tanh x)) (output y)")?;
    /// let read = Loader::new().decode_onnx(graph.to_onnx()?)?;
    /// assert_eq!(read.op_counts(), [("onnx.Tanh".to_owned(), 1)]);
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn decode_onnx(&self, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Graph> {
        let bytes = Bytes::from_owner(bytes);
        check_contents(&bytes)?;
        let options = self.options_for(Stage::Reading);
        self.cut(crate::onnx::import_bytes(bytes, &options, &self.outputs)?)
    }

    /// Reads a graph from its text form, as [`Graph::parse`] does.
    pub fn parse(&self, text: &str) -> Result<Graph> {
        self.cut(Graph::parse_text(text, &self.options_for(Stage::Reading))?)
    }

    fn read(&self, path: &Path) -> Result<Graph> {
        if !path.is_dir() {
            check_start(path)?;
        }
        let options = self.options_for(Stage::Reading);
        match extension(path).as_str() {
            "graph" => Graph::load_text(path, &options),
            "onnx" => crate::onnx::import(path, &options, &self.outputs),
            _ if path.is_dir() => crate::paddle::import(path, &options),
            "json" | "pdmodel" => crate::paddle::import(path, &options),
            "pdiparams" => bail!(
                Model,
                "these are the weights of a Paddle model; pass its `.json` file"
            ),
            "rules" => bail!(Model, "this is a rule file, not a model"),
            _ => bail!(
                Model,
                "a model is an `.onnx` or `.graph` file, or Paddle's `.json` file or folder"
            ),
        }
    }

    /// Shapes and values may be meant for the inputs that a cut makes, which the file does not have.
    fn options_for(&self, stage: Stage) -> Import {
        let is_due = |name: &String| self.inputs.contains(name) == (stage == Stage::Cutting);
        let mut options = self.import.clone();
        options.shapes.retain(|name, _| is_due(name));
        options.values.retain(|name, _| is_due(name));
        if stage == Stage::Cutting {
            options.assumptions.clear();
        }
        options
    }

    fn cut(&self, mut graph: Graph) -> Result<Graph> {
        if self.inputs.is_empty() && self.outputs.is_empty() {
            return Ok(graph);
        }
        let reread = graph.reread.take();
        if !self.outputs.is_empty() {
            graph = graph.with_outputs(&self.outputs)?;
        }
        if !self.inputs.is_empty() {
            graph = graph.with_inputs(&self.inputs, &self.options_for(Stage::Cutting))?;
        }
        if let Some(reread) = reread {
            let loader = self.clone();
            graph.reread = Some(Arc::new(move |shapes: &Shapes| loader.cut(reread(shapes)?)));
        }
        Ok(graph)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reading,
    Cutting,
}

impl Graph {
    /// Reads a model as it is. [`Loader`] has the options, and lists the formats.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Loader::new().load(path)
    }
}

/// Applies [`check_contents`] to a file, of which it reads only the start.
pub(super) fn check_start(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LFS_POINTER.len() as u64).read_to_end(&mut start))
        .map_err(|cause| Error::io(path, cause))?;
    check_contents(&start)
}

/// Refuses what a failed download or checkout leaves behind, which no parser would explain well.
fn check_contents(contents: &[u8]) -> Result<()> {
    ensure!(!contents.is_empty(), Model, "the file is empty");
    refuse_lfs_pointer(contents)?;
    for tag in [&b"<!doctype html"[..], b"<html"] {
        let start = contents.get(..tag.len()).unwrap_or_default();
        ensure!(
            !start.eq_ignore_ascii_case(tag),
            Model,
            "this is a web page; download the file that it links to"
        );
    }
    Ok(())
}
