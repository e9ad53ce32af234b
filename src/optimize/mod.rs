//! From a graph to the cheapest equivalent graph that a target allows.
//!
//! The e-graph is saturated, `menu` prices its nodes for one of the `targets`, `extract` chooses among them,
//! and `emit` builds the result. `explain` tells how it came about; `check` tests rules.

mod check;
mod emit;
mod explain;
mod extract;
mod menu;
mod report;
mod targets;

pub use check::Finding;
pub use report::Report;
pub use targets::{Candidate, Target};

use crate::egraph::{EGraph, Saturation, Stop, Watch};
use crate::error::{Result, bail, did_you_mean, error, join};
use crate::graph::Graph;
use crate::lang::{Form, Rule, Rules};
use crate::op::Args;
use explain::Explainer;
use extract::{Extraction, ILLEGAL};
use menu::{Menu, Prices, price_of};

/// How many of the nodes that a target lacks an error names.
const MAX_NAMED: usize = 20;

/// Optimizes graphs. The same graph and settings always give the same result.
///
/// ```
/// use eggshape::{Graph, Optimizer};
///
/// let graph = Graph::parse("(graph 1) (input x f32 N 3 4) (let y (neg (neg (flatten x 1 2)))) (output y)")?;
/// let (optimized, report) = Optimizer::new().optimize(&graph)?;
/// assert_eq!(optimized.op_counts(), [("reshape".to_owned(), 1)]);
/// assert!(report.cost_after < report.cost_before);
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Optimizer {
    rules: Option<Rules>,
    target: Target,
    exact: bool,
    lower_only: bool,
    explain: bool,
    why_not: Option<String>,
}

impl Optimizer {
    /// An optimizer for [`Target::cpu`], with the rules that each graph was loaded or built with.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses these rules. Those that give a meaning to custom ops belong in [`Loader::rules`](crate::Loader::rules).
    pub fn rules(mut self, rules: Rules) -> Self {
        self.rules = Some(rules);
        self
    }

    /// Optimizes for this target.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Leaves out the rules that change rounding.
    pub fn exact(mut self, exact: bool) -> Self {
        self.exact = exact;
        self
    }

    /// Rewrites only what the target lacks.
    pub fn lower_only(mut self, lower_only: bool) -> Self {
        self.lower_only = lower_only;
        self
    }

    /// Has the report say which rule made each node of the result, and from which of the model's.
    pub fn explain(mut self, explain: bool) -> Self {
        self.explain = explain;
        self
    }

    /// Has the report say where this rule matched, what refused it, and where its result lost.
    pub fn why_not(mut self, rule: &str) -> Self {
        self.why_not = Some(rule.into());
        self
    }

    /// The cheapest equivalent of `graph` that was found, which is never dearer than a legal `graph`.
    ///
    /// If there is none within the target's limits, the error names the nodes that are left over.
    pub fn optimize(&self, graph: &Graph) -> Result<(Graph, Report)> {
        Self {
            target: self.target.for_graph(graph),
            ..self.clone()
        }
        .run(graph)
    }

    fn run(&self, graph: &Graph) -> Result<(Graph, Report)> {
        let rules = self.rules.as_ref().unwrap_or(&graph.rules);
        let idle = self
            .why_not
            .as_deref()
            .map(|rule| self.why_idle(rule, rules))
            .transpose()?;
        let (prices, mut watch) = (Prices::new(&self.target, graph), Watch::default());
        let mut egraph = EGraph::new(graph, self.target.setup(graph, rules)?);
        let saturation = self.saturate(&mut egraph, &prices, &mut watch)?;

        let menu = Menu::new(&egraph, graph, &prices);
        let roots: Vec<_> = graph
            .outputs
            .iter()
            .filter_map(|output| egraph.class_of(output.1))
            .collect();
        let roots: Vec<_> = roots.into_iter().map(|root| root.index()).collect();
        let mut extraction = Extraction::new(&menu.priced.choices, &roots);
        // The start has lost the nodes that equal an earlier one, but alone has the ops that lower others.
        let cost_before = prices
            .as_written(&egraph, graph)
            .max(price_of(extraction.total() % ILLEGAL));
        extraction.improve();

        let explainer = Explainer::new(graph, &egraph, &menu, &extraction);
        let watched = |(idle, rule): (Option<String>, &String)| {
            idle.unwrap_or_else(|| explainer.why_not(rule, &watch, &mut extraction))
        };
        let why_not = idle.zip(self.why_not.as_ref()).map(watched);
        if extraction.total() >= ILLEGAL {
            let error = self.left_over(&egraph, &menu, &extraction, &explainer);
            return Err(match why_not {
                Some(answer) => error!(Target, "{error}\n\n{answer}"),
                None => error,
            });
        }
        let (mut result, emitted) = emit::emit(graph, &egraph, &menu, &extraction, rules)?;
        if let Some(opset) = self.target.opset() {
            let inner = Self {
                explain: false,
                why_not: None,
                ..self.clone()
            };
            crate::onnx::finish(&mut result, opset, &|body| Ok(inner.run(body)?.0))?;
        }
        let report = Report {
            why_not,
            explanation: self
                .explain
                .then(|| explainer.explanation(&extraction, &result, &emitted)),
            rules: explainer.rules(&saturation.conclusions),
            stop: saturation.stop,
            iterations: saturation.iterations,
            enodes: egraph.size(),
            cost_before,
            cost_after: price_of(extraction.total()),
        };
        Ok((result, report))
    }

    fn uses(&self, rule: &Rule) -> bool {
        let fits_target = !rule.exports || self.target.opset().is_some();
        fits_target && (rule.lowers || !self.lower_only) && !(rule.rounds && self.exact)
    }

    fn saturate(
        &self,
        egraph: &mut EGraph,
        prices: &Prices,
        watch: &mut Watch,
    ) -> Result<Saturation> {
        let lacks =
            |egraph: &EGraph, class, op: &_, args: &_| prices.lacks(egraph, class, op, args);
        let watch = self.why_not.as_deref().map(|rule| (rule, watch));
        let saturation = egraph.saturate(&|rule| self.uses(rule), &lacks, watch)?;
        if let Stop::NodeBudget(_) | Stop::Iterations(_) = saturation.stop {
            // A rule that used up the budget must not keep the graph from becoming legal.
            egraph.saturate(&|rule| rule.lowers && self.uses(rule), &lacks, None)?;
        }
        Ok(saturation)
    }

    /// Why the rule called `name` will not run at all, if it will not.
    fn why_idle(&self, name: &str, rules: &Rules) -> Result<Option<String>> {
        let named = rules
            .entries()
            .filter(|(entry, _)| *entry.name == *name)
            .last();
        let Some((entry, active)) = named else {
            let hint = did_you_mean(name, rules.entries().map(|(entry, _)| &*entry.name));
            bail!(Rules, "no rule is called `{name}`{hint}");
        };
        let reason = match &entry.form {
            _ if !active => "was skipped",
            Form::Rule(rule) if rule.is_on_dims() => "rewrites sizes, which `shapes` shows",
            Form::Rule(rule) if self.uses(rule) => return Ok(None),
            Form::Rule(rule) if rule.rounds && self.exact => {
                "changes rounding, and exact results were asked for"
            }
            Form::Rule(rule) if rule.exports => "is only for ONNX outputs",
            Form::Rule(_) => "is an optimization, and only lowering was asked for",
            _ => bail!(Rules, "`{name}` is an op or a fact, not a rule"),
        };
        Ok(Some(format!("`{name}` {reason}")))
    }

    fn left_over(
        &self,
        egraph: &EGraph,
        menu: &Menu,
        extraction: &Extraction,
        explainer: &Explainer,
    ) -> crate::Error {
        let mut left = indexmap::IndexSet::new();
        for class in extraction.order() {
            let illegal = menu.priced.choices[class][extraction.choice(class)].cost >= ILLEGAL;
            if let Some(enode) = menu
                .chosen(&menu.priced, extraction, class)
                .filter(|_| illegal)
            {
                let op = egraph
                    .callee(&enode.op, Args(&enode.args))
                    .map_or(enode.op.name(), |op| &op.name);
                left.insert(format!("{} ({op})", explainer.place(enode.class)));
            }
        }
        let more = left
            .len()
            .checked_sub(MAX_NAMED + 1)
            .map(|more| format!("and {} more", more + 1));
        let left = join(left.into_iter().take(MAX_NAMED).chain(more), "\n    ");
        error!(
            Target,
            "no equivalent graph was found for {}. Left over:\n    {left}", self.target
        )
    }
}
