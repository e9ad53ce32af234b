//! A graph: loading, describing, optimizing and saving it. Structs cross to and from Python as dicts.

use std::path::PathBuf;

use eggshape::{
    Checker, Compiler, DType, DeclaredDim, Dim, Loader, Optimizer, Precision, Saver, Stop, Target,
    Type,
};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::arrays;
use crate::model::Model;
use crate::rules::Rules;
use crate::work::{exception, perform};

#[pyclass(frozen, module = "eggshape._native")]
pub struct Graph(eggshape::Graph);

#[derive(FromPyObject)]
enum Source {
    Onnx(PyBackedBytes),
    Path(PathBuf),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct LoadOptions {
    assume: Vec<String>,
    dims: Vec<(String, usize)>,
    /// Each size is an expression, or `None` for an axis that may have any size.
    input_shapes: Vec<(String, Vec<Option<String>>)>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    freeze_initializers: bool,
}

impl LoadOptions {
    fn loader(self, rules: &Rules) -> eggshape::Result<Loader> {
        let mut loader = Loader::new()
            .rules(rules.rules.clone())
            .inputs(self.inputs)
            .outputs(self.outputs)
            .freeze_initializers(self.freeze_initializers);
        for (name, size) in &self.dims {
            loader = loader.dim(name, *size);
        }
        for condition in &self.assume {
            loader = loader.assume(condition);
        }
        for (input, sizes) in &self.input_shapes {
            let mut shape = Vec::new();
            for (axis, size) in sizes.iter().enumerate() {
                shape.push(match size {
                    Some(expression) => expression.parse()?,
                    None => Dim::named(&format!("{input}_{axis}")),
                });
            }
            loader = loader.input_shape(input, &shape);
        }
        Ok(loader)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OptimizeOptions {
    /// `None` leaves it to the target.
    opset: Option<i64>,
    without: Vec<String>,
    only: Option<Vec<String>>,
    no_scalars: bool,
    exact: bool,
    no_optimize: bool,
    typical: Vec<(String, usize)>,
    explain: bool,
    why_not: Option<String>,
}

/// An optimizer that prices ops at these sizes.
fn at_sizes(typical: &[(String, usize)]) -> Optimizer {
    let mut optimizer = Optimizer::new();
    for (name, size) in typical {
        optimizer = optimizer.typical_size(name, *size);
    }
    optimizer
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct CompileOptions {
    /// 0 for all the cores.
    threads: usize,
    exact: bool,
    optimize: bool,
    ignore_padding: bool,
    typical: Vec<(String, usize)>,
    bf16: bool,
}

impl OptimizeOptions {
    fn optimizer(self, target: &Target) -> Optimizer {
        let mut target = target.clone().without(self.without);
        if let Some(opset) = self.opset {
            target = target.setting("opset", opset);
        }
        if let Some(ops) = self.only {
            target = target.only(ops);
        }
        if self.no_scalars {
            target = target.no_scalars();
        }
        let optimizer = at_sizes(&self.typical)
            .target(target)
            .exact(self.exact)
            .lower_only(self.no_optimize)
            .explain(self.explain);
        match &self.why_not {
            Some(rule) => optimizer.why_not(rule),
            None => optimizer,
        }
    }
}

#[derive(IntoPyObject)]
struct Optimized {
    result: Graph,
    /// The result as its file reads, which in ONNX also has the nodes that compute sizes.
    written: Graph,
    summary: String,
    saturated: bool,
    stop: String,
    iterations: usize,
    enodes: usize,
    cost_before: f64,
    cost_after: f64,
    rules: Vec<(String, usize)>,
    approximations: Vec<(String, f64)>,
    explanation: Option<String>,
    why_not: Option<String>,
}

#[derive(IntoPyObject)]
struct Comparison {
    runs: usize,
    difference: Option<String>,
    verdict: String,
    notes: Vec<String>,
}

#[derive(IntoPyObject)]
struct Metadata {
    producer_name: String,
    domain: String,
    version: i64,
    description: String,
    graph_name: String,
    graph_description: String,
    properties: Vec<(String, String)>,
}

#[derive(IntoPyObject)]
enum Size {
    Number(i64),
    Expression(String),
}

impl Size {
    fn of(dim: &Dim) -> Self {
        match dim.as_int() {
            Some(size) => Self::Number(size),
            None => Self::Expression(dim.to_string()),
        }
    }

    fn declared(dim: &DeclaredDim) -> Option<Self> {
        match dim {
            DeclaredDim::Fixed(size) => Some(Self::Number(*size as i64)),
            DeclaredDim::Named(name) => Some(Self::Expression(name.clone())),
            _ => None,
        }
    }
}

#[derive(IntoPyObject)]
struct TensorInfo {
    name: String,
    dtype: Option<&'static str>,
    shape: Option<Vec<Size>>,
    /// The shape in the words of an ONNX file.
    declared: Option<Vec<Option<Size>>>,
    has_default: bool,
}

impl TensorInfo {
    fn new(
        name: &str,
        dtype: Option<DType>,
        shape: Option<&[Dim]>,
        metadata: &eggshape::Metadata,
    ) -> Self {
        let declared = metadata.declared_shape(name);
        Self {
            name: name.into(),
            dtype: dtype.map(DType::name),
            shape: shape.map(|shape| shape.iter().map(Size::of).collect()),
            declared: declared.map(|shape| shape.iter().map(Size::declared).collect()),
            has_default: false,
        }
    }
}

impl Graph {
    fn describe<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a str, Option<&'a Type>)>,
    ) -> Vec<TensorInfo> {
        let metadata = self.0.metadata();
        let info = |(name, ty): (&str, Option<&Type>)| match ty {
            Some(ty) => TensorInfo::new(name, Some(ty.dtype), Some(&ty.shape), &metadata),
            None => TensorInfo::new(name, None, None, &metadata),
        };
        tensors.map(info).collect()
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(
        source: Source,
        rules: &Rules,
        options: LoadOptions,
        values: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let py = values.py();
        let values = arrays::borrow_all(values, &[])?;
        let load = || {
            let mut loader = options.loader(rules)?;
            for (name, value) in &values {
                // The graph outlives the call, and the caller may change the array.
                let bytes = value.bytes().to_vec();
                let copy = eggshape::Tensor::from_bytes(value.dtype(), value.shape(), bytes)?;
                loader = loader.value(name, copy);
            }
            match source {
                Source::Onnx(bytes) => loader.decode_onnx(bytes),
                Source::Path(path) => loader.load(path),
            }
        };
        perform(py, load).map(Self)
    }

    fn inputs(&self) -> Vec<TensorInfo> {
        let metadata = self.0.metadata();
        let info = |input: &eggshape::Input| TensorInfo {
            has_default: input.default().is_some(),
            ..TensorInfo::new(input.name(), input.dtype(), input.shape(), &metadata)
        };
        self.0.inputs().iter().map(info).collect()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.describe(self.0.outputs())
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        self.describe(self.0.tensors())
    }

    /// The check and the source of each.
    fn constraints(&self) -> Vec<(String, &str)> {
        let constraints = self.0.constraints().iter();
        constraints
            .map(|constraint| (constraint.check(), constraint.source()))
            .collect()
    }

    fn op_counts(&self) -> Vec<(String, usize)> {
        self.0.op_counts()
    }

    fn opset(&self) -> i64 {
        self.0.opset()
    }

    fn metadata(&self) -> Metadata {
        let metadata = self.0.metadata();
        Metadata {
            producer_name: metadata.producer,
            domain: metadata.domain,
            version: metadata.version,
            description: metadata.description,
            graph_name: metadata.graph_name,
            graph_description: metadata.graph_description,
            properties: metadata.properties,
        }
    }

    fn optimize(&self, py: Python, rules: &Rules, options: OptimizeOptions) -> PyResult<Optimized> {
        let is_onnx = rules.target.is_onnx();
        let (result, report) = perform(py, || options.optimizer(&rules.target).optimize(&self.0))?;
        let written = if is_onnx {
            perform(py, || result.through_onnx())?
        } else {
            result.clone()
        };
        let mut summary = Vec::new();
        crate::cli::optimize::summarize(&mut summary, &self.0, &written, &report)
            .map_err(|error| exception(py, "Error", error))?;
        let approximations = report.approximations.into_iter();
        Ok(Optimized {
            result: Self(result),
            written: Self(written),
            summary: String::from_utf8_lossy(&summary).into_owned(),
            saturated: report.stop == Stop::Saturated,
            stop: report.stop.to_string(),
            iterations: report.iterations,
            enodes: report.enodes,
            cost_before: report.cost_before,
            cost_after: report.cost_after,
            rules: report.rules,
            approximations: approximations.map(|own| (own.rule, own.bound)).collect(),
            explanation: report.explanation,
            why_not: report.why_not,
        })
    }

    /// Compares on made-up inputs, and on `feed` if there is one.
    fn compare(
        &self,
        py: Python,
        other: &Self,
        feed: Option<&Bound<PyDict>>,
    ) -> PyResult<Comparison> {
        let mut checker = Checker::new();
        if let Some(feed) = feed {
            let inputs = arrays::borrow_all(feed, self.0.inputs())?;
            checker = checker.inputs(
                inputs
                    .into_iter()
                    .map(|(name, tensor)| (name.to_string(), tensor)),
            );
        }
        let comparison = perform(py, || checker.compare(&self.0, &other.0))?;
        Ok(Comparison {
            verdict: crate::cli::optimize::verdict(&comparison, &self.0),
            runs: comparison.runs,
            difference: comparison.difference,
            notes: comparison.notes,
        })
    }

    fn to_onnx(&self, py: Python) -> PyResult<Vec<u8>> {
        perform(py, || self.0.to_onnx())
    }

    /// Returns the notes for the user.
    fn save(&self, py: Python, path: PathBuf, external_data: bool) -> PyResult<Vec<String>> {
        let saver = Saver::new().external_data(external_data);
        Ok(perform(py, || saver.write(&self.0, path))?.notes)
    }

    /// With 0 `threads`, it uses all the cores that the process may.
    fn to_f16(&self, py: Python, feed: &Bound<PyDict>) -> PyResult<(Self, Vec<String>)> {
        let inputs = arrays::borrow_all(feed, self.0.inputs())?;
        let inputs: Vec<_> = inputs
            .into_iter()
            .map(|(name, tensor)| (name.to_string(), tensor))
            .collect();
        let halved = perform(py, || self.0.to_f16(&inputs))?;
        Ok((Self(halved.graph), halved.notes))
    }

    fn compile(&self, py: Python, options: CompileOptions) -> PyResult<Model> {
        let mut compiler = Compiler::new()
            .optimizer(at_sizes(&options.typical))
            .exact(options.exact)
            .optimize(options.optimize)
            .ignore_padding(options.ignore_padding);
        if options.threads > 0 {
            compiler = compiler.threads(options.threads);
        }
        if options.bf16 {
            compiler = compiler.precision(Precision::Bf16);
        }
        perform(py, || compiler.compile(&self.0)).map(Model::new)
    }
}

#[pyfunction]
pub fn has_bf16() -> bool {
    Precision::Bf16.is_available()
}

#[pyfunction]
pub fn model_files(py: Python, path: PathBuf) -> PyResult<Vec<PathBuf>> {
    perform(py, || eggshape::model_files(path))
}
