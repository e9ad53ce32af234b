//! From a graph to the cheapest equivalent graph that a target allows.
//!
//! `search` saturates the e-graph, `costs` prices its nodes for one of the `targets`, `extract` makes
//! a `chosen` graph of them, and `emit` builds it. `explain` tells how it came about; `check` tests rules.
//! `bodies` does all that for each body of an `if`, a `loop` or a `scan`.

mod bodies;
mod check;
mod chosen;
mod costs;
mod emit;
mod explain;
mod extract;
mod fold;
mod report;
mod search;
mod targets;

pub use check::Finding;
pub use report::{Approximation, Attempt, Outcome, Report, Rewrite};
pub use targets::{Candidate, PriceFunction, Target, typical_sizes};

use std::sync::Arc;

use crate::dim::{Dim, Sizes};
use crate::error::{ErrorKind, Result, bail, did_you_mean};
use crate::graph::Graph;
use crate::lang::{Deferred, Entry, Form, Node, Rule, Rules};
use bodies::{Found, Nested};
use costs::Prices;
use emit::Emitted;
use explain::{Explainer, LeftOvers};
use search::Search;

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
    /// The sizes that the caller expects.
    typical: Sizes,
    /// Whether the graph is the body of an `if`, a `loop` or a `scan`.
    is_in_body: bool,
    /// Whether no rule may round, because of [`quantizes_before_a_size`].
    is_fragile: bool,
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

    /// Gives its target the ops that the user's kernels compute, at their prices.
    pub(crate) fn kernels(mut self, prices: Arc<PriceFunction>) -> Self {
        self.target = self.target.kernels(prices);
        self
    }

    pub(crate) fn is_exact(&self) -> bool {
        self.exact
    }

    /// Leaves out the rules that change rounding.
    pub fn exact(mut self, exact: bool) -> Self {
        self.exact = exact;
        self
    }

    /// Prices ops as if the size called `name` were `size`. The result is still right at every size.
    ///
    /// Without it, a batch counts as 2 and any other size as 96. So a decoder is priced as one only
    /// if its length is said to be 1.
    pub fn typical_size(mut self, name: &str, size: usize) -> Self {
        let size = i64::try_from(size).unwrap_or(i64::MAX);
        self.typical
            .insert(Dim::named(name).to_string().into(), size);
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
        let (result, report) = self.with_bodies(graph, |this, graph| {
            let (result, report) = this.search_and_report(graph)?;
            Ok((result, Some(report)))
        })?;
        Ok((result, report.expect("each search gave a report")))
    }

    /// The graph that [`Self::optimize`] gives, without the work of its report.
    pub(crate) fn rewrite(&self, graph: &Graph) -> Result<Graph> {
        let (result, _) = self.with_bodies(graph, |this, graph| {
            let rules = this.rules_for(graph);
            let prices = Prices::new(&this.target, rules, graph, &this.typical);
            let search = Search::run(this, graph, rules, &prices)?;
            Ok((this.build(graph, &search, &prices, None)?.0, None))
        })?;
        Ok(result)
    }

    /// Applies `search` to each body of `graph`, and then to `graph` itself.
    fn with_bodies(
        &self,
        graph: &Graph,
        search: fn(&Self, &Graph) -> Result<Found>,
    ) -> Result<Found> {
        graph.check_size_names(&self.typical)?;
        if let Some(upgraded) = self.target.upgraded_for(graph) {
            match self.clone().target(upgraded).with_bodies(graph, search) {
                // Some ops have no form at a later opset.
                Err(error) if error.kind() == ErrorKind::Target => {}
                done => return done,
            }
        }
        if self.target.is_onnx() && !self.is_fragile && quantizes_before_a_size(graph) {
            let careful = Self {
                is_fragile: true,
                ..self.clone()
            };
            match careful.with_bodies(graph, search) {
                // Some ops are written only by rules that round.
                Err(error) if error.kind() == ErrorKind::Target => {}
                done => return done,
            }
        }
        let target = self.target.for_graph(graph, self.rules_for(graph))?;
        let this = self.clone().target(target);
        let nested = Nested {
            target: &this.target,
            lower_only: self.lower_only,
            search: &|graph, is_in_body| {
                search(
                    &Self {
                        is_in_body,
                        ..this.clone()
                    },
                    graph,
                )
            },
        };
        nested.optimize(graph)
    }

    fn search_and_report(&self, graph: &Graph) -> Result<(Graph, Report)> {
        let rules = self.rules_for(graph);
        let idle = match &self.why_not {
            Some(rule) => self.why_idle(rule, rules)?,
            None => None,
        };
        let prices = Prices::new(&self.target, rules, graph, &self.typical);
        let search = Search::run(self, graph, rules, &prices)?;
        let explainer = Explainer::new(graph, &search);
        let mut attempts = Vec::new();
        let mut why_not = idle;
        if let (Some(rule), None) = (&self.why_not, &why_not) {
            let answer = explainer.why_not(rule);
            attempts = answer.attempts;
            why_not = Some(answer.text);
        }
        let (mut result, emitted) = self.build(graph, &search, &prices, why_not.as_deref())?;
        result.origins = explainer.origins(&emitted);

        // Each can fall short. The e-graph has merged the model's nodes that equal one another, and the
        // model has no node for what lowers an op without a meaning.
        let cost_before = prices.as_written().max(search.rewritten.start_price);
        let mut report = Report {
            stop: search.saturation.stop.clone(),
            iterations: search.saturation.iterations,
            enodes: search.egraph.size(),
            cost_before,
            cost_after: search.result().price,
            rules: explainer.rules(),
            approximations: explainer.approximations(),
            explanation: None,
            rewrites: Vec::new(),
            why_not,
            attempts,
        };
        if self.explain {
            let (text, rewrites) = explainer.explanation(&result, &emitted);
            report.explanation = Some(text);
            report.rewrites = rewrites;
        }
        Ok((result, report))
    }

    fn rules_for<'a>(&'a self, graph: &'a Graph) -> &'a Rules {
        let of_target = || self.target.rules_beyond(&graph.rules);
        self.rules
            .as_ref()
            .or_else(of_target)
            .unwrap_or(&graph.rules)
    }

    /// The graph that the search chose, or an error that names what the target lacks of it.
    fn build(
        &self,
        graph: &Graph,
        search: &Search,
        prices: &Prices,
        why_not: Option<&str>,
    ) -> Result<(Graph, Emitted)> {
        if !search.result().illegal.is_empty() {
            let left_over = Explainer::new(graph, search).left_over(prices);
            return Err(left_over.into_error(&self.target, why_not));
        }
        let rules = self.rules_for(graph);
        let (mut result, emitted) = emit::emit(graph, &search.egraph, search.result(), rules)?;
        if !self.is_in_body
            && let Some(op) = self.target.lacks_copy()
            && let Some(left_over) = LeftOvers::copied_outputs(&result, op)
        {
            return Err(left_over.into_error(&self.target, why_not));
        }
        self.target.finish(&mut result)?;
        Ok((result, emitted))
    }

    fn uses(&self, entry: &Entry, rule: &Deferred<Rule>) -> bool {
        self.why_unused(entry, rule).is_none()
    }

    fn why_unused(&self, entry: &Entry, rule: &Deferred<Rule>) -> Option<&'static str> {
        if entry.exports && !self.target.is_onnx() {
            Some("is only for ONNX outputs")
        } else if entry.optional && !self.target.asks_for(entry) {
            Some("is optional, and the target does not use it")
        } else if rule.rounds && self.exact {
            Some("changes rounding, and exact results were asked for")
        } else if rule.rounds && self.is_fragile {
            Some("changes rounding, and a size of the model depends on quantized data")
        } else if self.lower_only && !rule.lowers {
            Some("is an optimization, and only lowering was asked for")
        } else {
            None
        }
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
            Form::Rule(rule) => match self.why_unused(entry, rule) {
                Some(reason) => reason,
                None => return Ok(None),
            },
            _ => bail!(Rules, "`{name}` is an op, a fact or a target, not a rule"),
        };
        Ok(Some(format!("`{name}` {reason}")))
    }
}

/// Whether a size is computed from quantized data, as the length of synthesized speech is. Each
/// quantizer turns a last bit into a whole step, so any rounding before it could change that size.
fn quantizes_before_a_size(graph: &Graph) -> bool {
    let is_quantizer = |node: &Node| node.op.name() == "quantize";
    let sources = graph.needed_by(graph.binders.values().copied(), &is_quantizer);
    sources.into_iter().any(|id| is_quantizer(graph.node(id)))
}
