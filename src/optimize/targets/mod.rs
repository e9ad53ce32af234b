//! What a result may consist of, and what each op costs there.

mod candidate;
mod cpu;
mod limits;
mod onnx;

use std::fmt;
use std::sync::Arc;

pub use candidate::{Candidate, typical_sizes};

use crate::egraph::Setup;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::Rules;
use crate::onnx::schema::OPSETS;
use crate::op::{Kind, SIZES, Value};
use limits::Limits;

type CostFunction = dyn Fn(&Candidate, f64) -> Option<f64> + Send + Sync;

/// The ops that an optimized graph may hold, and their prices.
///
/// ```
/// // An accelerator with no softmax and no 0-D arithmetic, on which division is slow.
/// let target = eggshape::Target::onnx(17)
///     .without(["Softmax"])
///     .no_scalars()
///     .cost(|op, usual| Some(if op.name() == "onnx.Div" { 4.0 * usual } else { usual }));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Target {
    backend: Backend,
    limits: Limits,
    cost: Option<Arc<CostFunction>>,
}

#[derive(Clone, Copy, Debug)]
enum Backend {
    Cpu,
    Onnx { opset: i64 },
}

impl Target {
    /// eggshape's own kernels, priced in nanoseconds on one core.
    pub fn cpu() -> Self {
        Self {
            backend: Backend::Cpu,
            limits: Limits::default(),
            cost: None,
        }
    }

    /// The standard ops of an ONNX opset, priced at about 1 for each node.
    ///
    /// A model with random ops moves up to opset 21 at most, past which onnxruntime cannot run them.
    /// [`Graph::opset`] tells which one a result has.
    pub fn onnx(opset: i64) -> Self {
        Self {
            backend: Backend::Onnx { opset },
            ..Self::cpu()
        }
    }

    /// Forbids these ops, by ONNX's names or by ours.
    pub fn without(mut self, ops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.limits.without.extend(ops.into_iter().map(Into::into));
        self
    }

    /// Forbids all ops but these. Inputs and constants are always allowed.
    pub fn only(mut self, ops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.limits
            .only
            .get_or_insert_default()
            .extend(ops.into_iter().map(Into::into));
        self
    }

    /// Forbids 0-D operands and results, but for the reshapes that give the caller 0-D tensors.
    pub fn no_scalars(mut self) -> Self {
        self.limits.no_scalars = true;
        self
    }

    /// Prices each legal op by `cost`, which also gets the usual price. `None` forbids the op.
    pub fn cost(
        mut self,
        cost: impl Fn(&Candidate, f64) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.cost = Some(Arc::new(cost));
        self
    }

    /// The target that `graph` can reach.
    pub(crate) fn for_graph(&self, graph: &Graph) -> Self {
        let backend = self.opset().map_or(self.backend, |asked| Backend::Onnx {
            opset: onnx::usable_opset(graph, asked),
        });
        Self {
            backend,
            ..self.clone()
        }
    }

    /// The opset, if the target is ONNX.
    pub(crate) fn opset(&self) -> Option<i64> {
        if let Backend::Onnx { opset } = self.backend {
            Some(opset)
        } else {
            None
        }
    }

    /// The price of an op, or `None` if the target lacks it.
    pub(crate) fn price(&self, candidate: &Candidate) -> Option<f64> {
        if !self.limits.allow(candidate) {
            return None;
        }
        let usual = match self.backend {
            Backend::Cpu => cpu::price(candidate),
            Backend::Onnx { opset } if candidate.op.is(SIZES) => {
                let mut ops = onnx::size_ops(candidate, opset)
                    .into_iter()
                    .chain(["onnx.Shape", "onnx.Gather"]);
                onnx::price(candidate, opset).filter(|_| ops.all(|op| self.limits.allow_name(op)))
            }
            Backend::Onnx { opset } => onnx::price(candidate, opset),
        }?;
        let is_op =
            candidate.op.kind() != Some(Kind::Declared) && !candidate.op.is(crate::op::CONSTANT);
        self.cost
            .as_ref()
            .filter(|_| is_op)
            .map_or(Some(usual), |cost| cost(candidate, usual))
    }

    /// The price of a new constant of this size, which is computed from the model's own.
    pub(crate) fn folded(&self, bytes: usize) -> f64 {
        match self.backend {
            Backend::Cpu => cpu::folded(bytes),
            Backend::Onnx { .. } => onnx::folded(bytes),
        }
    }

    /// What rules get from `setting`.
    pub(crate) fn settings(&self, rules: &Rules) -> Vec<(&'static str, Value)> {
        vec![
            ("opset", self.opset().into()),
            ("domain", self.opset().map(|_| "onnx").into()),
            (
                "scalar-results",
                (self.opset().is_some() && !self.limits.no_scalars).into(),
            ),
            ("scalar-operands", (!self.limits.no_scalars).into()),
            (
                "excluded",
                Value::list(self.limits.excluded(rules).iter().map(String::as_str)),
            ),
        ]
    }

    /// An error if its limits name an op that nothing knows, or if `graph` cannot move to its opset.
    pub(crate) fn check(&self, graph: &Graph, rules: &Rules) -> Result<()> {
        self.limits.check_names(graph, rules)?;
        if let Some(opset) = self
            .opset()
            .filter(|&opset| opset != crate::onnx::opset(graph))
        {
            let (oldest, latest) = OPSETS.into_inner();
            ensure!(
                OPSETS.contains(&opset),
                Target,
                "opset {opset} is not one of {oldest} to {latest}"
            );
        }
        Ok(())
    }

    /// An e-graph for this target.
    pub(crate) fn setup(&self, rules: &Rules) -> Setup {
        let pins = if self.opset().is_some() {
            onnx::pins
        } else {
            |_: &_| false
        };
        Setup {
            rules: rules.clone(),
            settings: self.settings(rules),
            pins,
            interprets: self.opset().is_none(),
        }
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::cpu()
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("backend", &self.backend)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Cpu => write!(f, "the CPU{}", self.limits),
            Backend::Onnx { opset } => write!(f, "ONNX opset {opset}{}", self.limits),
        }
    }
}
