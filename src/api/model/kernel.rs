//! Kernels of the user's own.

use std::fmt;
use std::sync::Arc;

use crate::dim::{Dim, Sizes, show_shape};
use crate::error::{Result, bail, ensure, error};
use crate::graph::{Graph, Parameter, parameters};
use crate::lang::{Node, Op};
use crate::onnx;
use crate::op::{NodeId, Value};
use crate::optimize::{Candidate, PriceFunction, typical_sizes};
use crate::random::Random;
use crate::runtime::{Cost, UserRoutine};
use crate::tensor::{DType, Tensor};

/// What [`Kernel::check`] takes each size to be, as far as the constraints allow. Some are no
/// multiple of a vector.
const CHECKED_SIZES: [i64; 4] = [1, 2, 5, 17];

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Function = dyn Fn(&KernelCall) -> Result<Tensor, Failure> + Send + Sync;

/// A function that computes an op, for [`Compiler::kernel`](crate::Compiler::kernel).
///
/// ```
/// use eggshape::{Compiler, Kernel, Loader, Rules, Tensor};
///
/// let rules = Rules::builtin().with_text("mine.rules", "(op (twice ?x) => (add ?x ?x))")?;
/// let graph = Loader::new().rules(rules).parse("(graph 1) (input x f32 N) (let y (twice x)) (output y)")?;
/// let kernel = Kernel::new("twice", |call| {
///     let x = call.operands()[0].as_slice::<f32>()?;
///     Ok(Tensor::new(call.shape(), x.iter().map(|x| 2.0 * x).collect())?)
/// });
/// kernel.check(&graph)?;
/// let model = Compiler::new().kernel(kernel).compile(&graph)?;
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kernel {
    op: Arc<str>,
    function: Arc<Function>,
    cost: Option<Arc<PriceFunction>>,
}

/// What a [`Kernel`] is to compute, at the sizes of one run.
pub struct KernelCall<'a> {
    op: &'a Op,
    args: Vec<Value>,
    operands: &'a [Tensor],
    dtype: DType,
    shape: &'a [usize],
}

impl KernelCall<'_> {
    /// Every tensor among the arguments, in order.
    pub fn operands(&self) -> &[Tensor] {
        self.operands
    }

    /// The parameter of this name. A size is a number by now.
    pub fn parameter(&self, name: &str) -> Option<Parameter<'_>> {
        let mut all = parameters(self.op, &self.args).into_iter();
        Some(all.find(|(own, _)| *own == name)?.1)
    }

    /// The dtype that the result must have.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape that the result must have. It is never empty of elements.
    pub fn shape(&self) -> &[usize] {
        self.shape
    }
}

impl Kernel {
    /// A kernel for the composite or the primitive called `op`.
    pub fn new(
        op: &str,
        function: impl Fn(&KernelCall) -> Result<Tensor, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            op: op.into(),
            function: Arc::new(function),
            cost: None,
        }
    }

    /// Prices each call in nanoseconds, or declines it with `None`. Without this, a kernel takes
    /// every call, at the price of one pass over its result.
    pub fn cost(
        mut self,
        cost: impl Fn(&Candidate) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.cost = Some(Arc::new(cost));
        self
    }

    /// Tests it against the op's body, at each node of `graph` that it takes, at several sizes.
    ///
    /// The error tells the first difference, as [`Tensor::difference`] does. It is also an error if
    /// there is nothing to compare. Nodes within bodies are not tried.
    pub fn check(&self, graph: &Graph) -> Result<()> {
        let name = &self.op;
        let mut routines = Vec::new();
        for id in graph.live(&|_| true) {
            routines.extend(
                self.routine(graph, graph.node(id))
                    .map(|routine| (id, routine)),
            );
        }
        ensure!(
            !routines.is_empty(),
            Model,
            "the graph has no `{name}` node that the kernel takes"
        );
        let mut comparisons = 0;
        for (seed, size) in (0..).zip(CHECKED_SIZES) {
            let sizes = graph.sizes_near(Sizes::default(), &mut |_| size)?;
            let inputs = graph.inputs_at(&sizes, &mut Random::new(seed))?;
            let inputs = graph.signature().arrange(inputs)?;
            for (id, routine) in &routines {
                let compared = compare(graph, *id, routine, &inputs, &sizes).map_err(|error| {
                    let error = error.with_node(graph.nearest_name(*id).as_deref());
                    error.at(graph.describe(*id))
                });
                comparisons += usize::from(compared?);
            }
        }
        ensure!(
            comparisons > 0,
            Model,
            "each `{name}` node of the graph is empty"
        );
        Ok(())
    }

    pub(super) fn op(&self) -> &str {
        &self.op
    }

    /// Its price for a call, unless it does not take it. It is told the shape of its result, so it
    /// cannot be the first to know a size.
    pub(super) fn price(&self, node: &Candidate) -> Option<f64> {
        if node.name() != &*self.op || node.op.is_call() || !node.is_op() {
            return None;
        }
        let result = node.result()?;
        let operands: Vec<_> = node.operands().collect::<Option<_>>()?;
        let is_known = |size: &Dim| {
            let mut known = operands.iter().flat_map(|ty| &ty.shape);
            !size.depends_on_data() || size.as_name().is_none() || known.any(|other| other == size)
        };
        if !result.shape.iter().all(is_known) {
            return None;
        }
        match &self.cost {
            Some(cost) => cost(node),
            None => Some(Cost::step(0.0, node.bytes(Some(result))).nanoseconds),
        }
    }

    /// What runs a node, if it takes that.
    pub(super) fn routine(&self, graph: &Graph, node: &Node) -> Option<UserRoutine> {
        if node.op.name() != &*self.op {
            return None;
        }
        self.price(&Candidate::of_node(graph, node, &typical_sizes(graph)))?;
        let function = self.function.clone();
        let Node { op, args, info, .. } = node.clone();
        let dtype = info.ty?.dtype;
        Some(UserRoutine(Box::new(move |operands, shape, sizes| {
            let number = |dim: &Dim| dim.at(sizes).map_or_else(|| dim.clone(), Dim::from);
            let call = KernelCall {
                op: &op,
                args: args.iter().map(|arg| arg.map(&|id| id, &number)).collect(),
                operands,
                dtype,
                shape,
            };
            let result =
                function(&call).map_err(|cause| error!(Run, "its kernel failed: {cause}"))?;
            ensure!(
                result.dtype() == dtype && result.shape() == shape,
                Run,
                "its kernel gave {}{} in place of {dtype}{}",
                result.dtype(),
                show_shape(result.shape()),
                show_shape(shape)
            );
            Ok(result)
        })))
    }
}

/// Runs a node by `routine` and by its plain evaluation. False if it is empty, and so shows nothing.
fn compare(
    graph: &Graph,
    id: NodeId,
    routine: &UserRoutine,
    inputs: &[Tensor],
    sizes: &Sizes,
) -> Result<bool> {
    let mut nodes = graph.node(id).args().operands();
    nodes.push(id);
    let mut operands = graph.evaluate_nodes(inputs, &nodes, &*onnx::resolver(graph))?;
    let wanted = operands.pop().expect("the node is the last");
    if wanted.is_empty() {
        return Ok(false);
    }
    if let Some(difference) = routine.0(&operands, wanted.shape(), sizes)?.difference(&wanted)? {
        let shape = show_shape(wanted.shape());
        bail!(
            Run,
            "for a result {shape}, its kernel differs from its body: {difference}"
        );
    }
    Ok(true)
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("op", &self.op)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for KernelCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelCall")
            .field("op", &self.op)
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
