//! Turns a graph into a model that runs.

mod fallback;
mod kernel;

use std::num::NonZero;
use std::sync::Arc;

use fallback::Fallback;
pub use kernel::{Kernel, KernelCall};

use crate::error::{Result, ensure};
use crate::graph::{Graph, Input, Resolver};
use crate::lang::Node;
use crate::onnx;
use crate::optimize::{Optimizer, Report};
use crate::runtime::{Plan, Profile, Settings, UserKernels, zero_padded_outputs};
use crate::tensor::Tensor;

/// The numbers that products and convolutions of `f32` multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own.
    #[default]
    F32,
    /// Operands rounded to `bf16`, which keeps 8 bits of each. Sums and all other ops stay `f32`.
    Bf16,
}

impl Precision {
    /// Whether this CPU has instructions for it. If not, models stay in `f32`.
    pub fn is_available(self) -> bool {
        self == Self::F32 || crate::runtime::has_bf16()
    }
}

/// Compiles graphs with other settings than [`Graph::compile`] has.
#[derive(Clone, Debug)]
#[must_use]
pub struct Compiler {
    threads: usize,
    exact: bool,
    optimize: bool,
    ignore_padding: bool,
    precision: Precision,
    optimizer: Optimizer,
    kernels: Vec<Kernel>,
}

impl Default for Compiler {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            threads,
            exact: false,
            optimize: true,
            ignore_padding: false,
            precision: Precision::F32,
            optimizer: Optimizer::new(),
            kernels: Vec::new(),
        }
    }
}

impl Compiler {
    /// A compiler that optimizes, and uses all the cores that the process may.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many threads a run uses, its caller's included. 0 counts as 1.
    ///
    /// The others come from one pool that all the models of the process share, and that works in
    /// the child of a `fork`.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads.max(1);
        self
    }

    /// Leaves out the rules and kernels that change rounding.
    pub fn exact(mut self, exact: bool) -> Self {
        self.exact = exact;
        self
    }

    /// With `false`, rewrites only what has no kernel.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.optimize = optimize;
        self
    }

    /// Gives zeros at the padded tokens of each output `[batch, seq, features]`, so that those need
    /// not be computed. A token is padded if the mask that all attentions share hides it.
    pub fn ignore_padding(mut self, ignore: bool) -> Self {
        self.ignore_padding = ignore;
        self
    }

    /// Lets products and convolutions use fewer bits, if that [is available](Precision::is_available)
    /// and exact results were not asked for.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// Optimizes with these rules and for this target. Whatever that keeps runs by its body.
    pub fn optimizer(mut self, optimizer: Optimizer) -> Self {
        self.optimizer = optimizer;
        self
    }

    /// Adds a kernel, which runs its op in place of eggshape's. The optimizer pays its price for
    /// that op. Of several for one op, the first that takes a call runs it.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernels.push(kernel);
        self
    }

    /// Optimizes `graph`, by default for the CPU and with the rules that it was loaded with, and
    /// plans its runs.
    pub fn compile(&self, graph: &Graph) -> Result<Model> {
        self.finish(graph, self.full_optimizer().rewrite(graph)?)
    }

    /// As [`Self::compile`], and gives the optimizer's report too.
    pub fn compile_with_report(&self, graph: &Graph) -> Result<(Model, Report)> {
        let (optimized, report) = self.full_optimizer().optimize(graph)?;
        Ok((self.finish(graph, optimized)?, report))
    }

    fn is_exact(&self) -> bool {
        self.exact || self.optimizer.is_exact()
    }

    /// Its optimizer, with its other settings and its kernels.
    fn full_optimizer(&self) -> Optimizer {
        let mut optimizer = self.optimizer.clone().exact(self.is_exact());
        if !self.optimize {
            optimizer = optimizer.lower_only(true);
        }
        if self.kernels.is_empty() {
            return optimizer;
        }
        let kernels = self.kernels.clone();
        optimizer.kernels(Arc::new(move |op| {
            kernels.iter().find_map(|own| own.price(op))
        }))
    }

    fn finish(&self, graph: &Graph, mut optimized: Graph) -> Result<Model> {
        if self.ignore_padding {
            optimized = zero_padded_outputs(optimized)?;
        }
        // What the optimizer has read of a mapped file need not stay in memory beside the packed weights.
        release_constants(graph);
        let model = self.plan(&optimized)?;
        release_constants(graph);
        Ok(Model {
            fallback: Fallback::of(graph, self),
            ..model
        })
    }

    /// What runs the nodes that its kernels take. An error if one of them is for no op of `graph`'s rules.
    fn user_kernels(&self, graph: &Graph) -> Result<Arc<UserKernels>> {
        for kernel in &self.kernels {
            ensure!(
                !kernel.op().contains('.'),
                Unsupported,
                "a kernel is for a composite, which may be the body of `{}`, not for a foreign op",
                kernel.op()
            );
            graph
                .rules
                .op(kernel.op())
                .map_err(|error| error.at("a kernel"))?;
        }
        let kernels = self.kernels.clone();
        let routine = move |graph: &Graph, node: &Node| {
            kernels.iter().find_map(|own| own.routine(graph, node))
        };
        let is_taken = |node: &Node| routine(graph, node).is_some();
        for id in graph.live(&is_taken) {
            let node = graph.node(id);
            ensure!(
                !node.op.is_opaque() || is_taken(node),
                Unsupported,
                "{}: the op has no body, and no kernel takes it",
                graph.describe(id)
            );
        }
        Ok(Arc::new(routine))
    }

    /// Plans the runs of `graph` just as it is, with no rewrite at all. A composite that has no
    /// kernel runs as its body.
    pub fn plan(&self, graph: &Graph) -> Result<Model> {
        let outputs = graph.outputs().map(|(name, _)| name.into()).collect();
        let settings = Settings {
            threads: self.threads,
            exact: self.is_exact(),
            bf16: self.precision == Precision::Bf16
                && self.precision.is_available()
                && !self.is_exact(),
        };
        onnx::unsupported(graph)?;
        let compile = move |call: &Graph, resolver| plan_call(call, settings, resolver);
        let resolver = onnx::resolver_with(graph, Arc::new(compile));
        Ok(Model {
            plan: Plan::with_kernels(graph, settings, resolver, Some(self.user_kernels(graph)?))?,
            outputs,
            fallback: None,
        })
    }
}

/// A graph that is ready to run at every size that meets its constraints. Threads can share one.
pub struct Model {
    plan: Plan,
    outputs: Vec<String>,
    fallback: Option<Fallback>,
}

impl Model {
    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.plan.signature().inputs
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> &[String] {
        &self.outputs
    }

    /// Computes the outputs from a tensor for each input, by name. Inputs with a default are optional.
    ///
    /// Dtypes, shapes and constraints are checked before anything runs. If the inputs of an ONNX
    /// model give one name different sizes, and its ops allow that, the first such run compiles the
    /// model once more, with those sizes apart.
    ///
    /// An output that is an input with more entries, as a decoder's cache is, grows in place once it
    /// has come back as that input. Earlier results keep their elements.
    pub fn run<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        self.with_plan(&self.plan.signature().arrange(inputs)?, Plan::run)
    }

    /// Runs the model several times on `inputs`, and reports what each of its steps took.
    pub fn profile<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Profile> {
        self.with_plan(&self.plan.signature().arrange(inputs)?, Plan::profile)
    }

    /// Applies `work` to the model's plan or, if that refuses the inputs, to the fallback's.
    fn with_plan<T>(
        &self,
        inputs: &[Tensor],
        work: fn(&Plan, &[Tensor]) -> Result<T>,
    ) -> Result<T> {
        work(&self.plan, inputs).or_else(|refusal| {
            let fallback = self.fallback.as_ref();
            match fallback.and_then(|fallback| fallback.model_for(self.plan.signature(), inputs)) {
                Some(model) => work(&model.plan, inputs),
                None => crate::cancel::check().and(Err(refusal)),
            }
        })
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

impl Graph {
    /// Optimizes the graph for the CPU and plans its runs. [`Compiler`] has the options.
    pub fn compile(&self) -> Result<Model> {
        Compiler::new().compile(self)
    }

    /// Computes the outputs as [`Model::run`] does, but with no rewrite and no kernel: each op runs
    /// as the plainest loop that is right. It is slow, and is what everything else is tested against.
    pub fn evaluate<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        onnx::unsupported(self)?;
        let inputs = self.signature().arrange(inputs)?;
        let fallback = self.fallback_for(&inputs);
        let graph = fallback.as_ref().unwrap_or(self);
        graph.evaluate_plainly(&inputs, &*onnx::resolver(graph))
    }
}

fn release_constants(graph: &Graph) {
    let constants = graph
        .nodes
        .iter()
        .filter_map(|node| node.info.constant.as_ref());
    constants.for_each(|constant| constant.release());
}

/// Plans the meaning of a call that gets one only during a run.
fn plan_call(call: &Graph, settings: Settings, resolver: Arc<Resolver>) -> Result<onnx::Compiled> {
    // Such calls are many, and most are small, so they get no threads of their own.
    let plan = Plan::new(
        call,
        Settings {
            threads: 1,
            ..settings
        },
        resolver,
    )?;
    Ok(Box::new(move |inputs| plan.run(inputs)))
}
