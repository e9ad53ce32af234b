//! What a result may consist of, and what each op costs there.
//!
//! A [`Target`] starts from a `backend`: `cpu`, `onnx`, or an `own` one that has what a function
//! says. On that lie the forms that rule files have `declared`, the user's `limits` by name, and a
//! cost function. Each sees an op as a `candidate`; guards run on a copy of it, a `site`.

mod backend;
mod candidate;
mod cpu;
mod declared;
mod limits;
mod onnx;
mod own;
mod pricing;
mod site;

use std::fmt;
use std::sync::Arc;

pub use candidate::{Candidate, typical_sizes};
pub use pricing::Pricing;

use crate::egraph::Setup;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::lang::{self, Entry, Rules, Settings};
use crate::op::Value;
use backend::Backend;
use declared::Layer;
use limits::Limits;
use pricing::Reasons;

type CostFunction = dyn Fn(&Candidate, f64) -> Option<f64> + Send + Sync;

/// The price of an op, if it is one that the function knows.
pub type PriceFunction = dyn Fn(&Candidate) -> Option<f64> + Send + Sync;

/// The ops that an optimized graph may hold, and their prices. [`Rules::target`] gives those of rule files.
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
    name: Option<Arc<str>>,
    backend: Arc<dyn Backend>,
    /// Whether it has only the ops that its layers name.
    starts_empty: bool,
    /// The forms that declare it, each after the one that it starts from.
    layers: Vec<Layer>,
    /// The rules that those came with.
    rules: Option<Rules>,
    /// The prices of the user's kernels.
    kernels: Option<Arc<PriceFunction>>,
    limits: Limits,
    cost: Option<Arc<CostFunction>>,
    settings: Settings,
    /// The names of the optional rules that it uses, or of their files.
    uses: Vec<String>,
}

impl Target {
    fn on(backend: impl Backend + 'static) -> Self {
        Self {
            name: None,
            backend: Arc::new(backend),
            starts_empty: false,
            layers: Vec::new(),
            rules: None,
            kernels: None,
            limits: Limits::default(),
            cost: None,
            settings: Settings::new(),
            uses: Vec::new(),
        }
    }

    /// A target that has just the ops which `price` gives a price, in any unit.
    ///
    /// It is asked about primitives, composites and foreign ops alike. One that it refuses gives way
    /// to its body or to a lowering. Inputs and constants are always allowed. A price that is
    /// negative or NaN is an error.
    ///
    /// ```
    /// let target = eggshape::Target::new("dsp", |op| match op.name() {
    ///     "add" | "mul" | "relu" | "reshape" => Some(1.0),
    ///     "conv" if op.parameter("strides")?.as_ints()? == [1, 1] => Some(op.flops() / 1e4),
    ///     _ => None,
    /// });
    /// let target = target.uses(["lowerings"]).setting("max-channels", 256);
    /// ```
    pub fn new(
        name: &str,
        price: impl Fn(&Candidate) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::on(own::Own(price))
        }
    }

    /// eggshape's own kernels, priced in nanoseconds on one core.
    pub fn cpu() -> Self {
        Self::on(cpu::Cpu)
    }

    /// The standard ops of an ONNX opset, priced at about 1 for each node, and by their arithmetic.
    ///
    /// A model with random ops moves up to opset 21 at most, past which onnxruntime cannot run them.
    /// [`Graph::opset`] tells which one a result has.
    pub fn onnx(opset: i64) -> Self {
        Self::onnx_at(Some(opset))
    }

    fn onnx_at(opset: Option<i64>) -> Self {
        Self::on(onnx::Onnx { opset })
    }

    fn emptied(mut self) -> Self {
        self.starts_empty = true;
        self
    }

    /// Whether its results consist of ONNX's ops.
    pub fn is_onnx(&self) -> bool {
        self.backend.is_format()
    }

    /// Turns on optional rules, such as lowerings and approximations, by their names or their files'.
    pub fn uses(mut self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.uses.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Sets what rules get from `(setting name)`. `"opset"` chooses the opset of an ONNX target.
    pub fn setting(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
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

    /// Prices each legal op by `cost`, which also gets the usual price. `None` forbids the op,
    /// which is then lowered. A price that is negative or NaN is an error.
    pub fn cost(
        mut self,
        cost: impl Fn(&Candidate, f64) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.cost = Some(Arc::new(cost));
        self
    }

    /// Adds the ops that the user's kernels compute, at their prices.
    pub(crate) fn kernels(mut self, prices: Arc<PriceFunction>) -> Self {
        self.kernels = Some(prices);
        self
    }

    /// The target that `graph` can reach. An error if it names an op or a rule that nothing knows.
    pub(crate) fn for_graph(&self, graph: &Graph, rules: &Rules) -> Result<Self> {
        self.limits.check_names(graph, rules)?;
        for name in &self.uses {
            rules.check_optional(name)?;
        }
        let mut asked = self.backend.opset();
        if let Some(opset) = lang::setting(&self.settings, "opset") {
            ensure!(
                self.is_onnx(),
                Target,
                "{self} has no opset, as it is not written as ONNX"
            );
            ensure!(
                opset.as_int().is_some(),
                Target,
                "an opset is an integer, not {opset}"
            );
            asked = opset.as_int();
        }
        let mut target = self.clone();
        if let Some(backend) = self.backend.for_graph(graph, asked)? {
            target.backend = backend;
        }
        Ok(target)
    }

    /// The target at the opset that it prefers, if no other was asked for and `graph` has an older one.
    pub(crate) fn upgraded_for(&self, graph: &Graph) -> Option<Self> {
        let preferred = lang::setting(&self.settings, "preferred-opset")?.as_int()?;
        let is_asked = self.opset().is_some() || lang::setting(&self.settings, "opset").is_some();
        if is_asked || !self.is_onnx() || crate::onnx::opset(graph) >= preferred {
            return None;
        }
        Some(self.clone().setting("opset", preferred))
    }

    /// The opset, once an ONNX target has met its graph.
    pub(crate) fn opset(&self) -> Option<i64> {
        self.backend.opset()
    }

    /// The rules that it was declared with, if `others` lack some of those.
    pub(crate) fn rules_beyond(&self, others: &Rules) -> Option<&Rules> {
        if self.layers.iter().all(|layer| layer.is_in(others)) {
            return None;
        }
        self.rules.as_ref()
    }

    /// Whether it has turned on an optional rule.
    pub(crate) fn asks_for(&self, rule: &Entry) -> bool {
        rule.aliases()
            .any(|name| self.uses.iter().any(|own| own == name))
    }

    /// Whether it may refuse ops in other ways than by name.
    fn is_narrowed(&self) -> bool {
        self.name.is_some() || self.cost.is_some()
    }

    /// What rules get from `setting`.
    pub(crate) fn settings(&self, rules: &Rules) -> Settings {
        let excluded = self.limits.excluded(rules);
        let mut settings = vec![
            ("domain".into(), Value::None),
            ("narrowed".into(), self.is_narrowed().into()),
            (
                "excluded".into(),
                Value::list(excluded.iter().map(String::as_str)),
            ),
        ];
        settings.extend(self.backend.settings());
        // Guards may refuse 0-D tensors, and the rules that lift those fire only where they do.
        if self.limits.no_scalars || !self.layers.is_empty() {
            settings.extend(scalar_settings(false, false));
        }
        settings.extend_from_slice(&self.settings);
        settings.push(("opset".into(), self.opset().into()));
        settings
    }

    /// An e-graph for this target.
    pub(crate) fn setup(&self, rules: &Rules) -> Setup {
        Setup {
            rules: rules.clone(),
            settings: self.settings(rules),
            pins: self.backend.pins(),
            interprets: !self.is_onnx(),
            whole: Vec::new(),
        }
    }

    /// Completes a graph that was extracted for it.
    pub(crate) fn finish(&self, graph: &mut Graph) -> Result<()> {
        self.backend.finish(graph)
    }

    /// The op that outputs would need which are inputs, constants or other outputs, if it lacks that.
    pub(crate) fn lacks_copy(&self) -> Option<&'static str> {
        self.backend.copies_with().filter(|op| !self.declares(op))
    }

    /// Whether its layers have the foreign op `name` in some form.
    fn declares(&self, name: &str) -> bool {
        let layers = self.layers.iter();
        layers.fold(!self.starts_empty, |inherited, layer| {
            layer.has_name(name, inherited)
        })
    }
}

/// Whether arithmetic may give, and take, 0-D tensors.
fn scalar_settings(results: bool, operands: bool) -> Settings {
    vec![
        ("scalar-results".into(), results.into()),
        ("scalar-operands".into(), operands.into()),
    ]
}

impl Default for Target {
    fn default() -> Self {
        Self::cpu()
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("name", &self.name)
            .field("backend", &self.backend.to_string())
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.backend.to_string()) {
            (Some(name), backend) if backend.is_empty() => write!(f, "`{name}`")?,
            (Some(name), backend) => write!(f, "`{name}` ({backend})")?,
            (None, backend) => f.write_str(&backend)?,
        }
        write!(f, "{}", self.limits)
    }
}
