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
pub use report::Report;
pub use targets::{Candidate, Target};

use crate::error::{Result, bail, did_you_mean, error};
use crate::graph::Graph;
use crate::lang::{Form, Rule, Rules};
use bodies::Nested;
use costs::Prices;
use emit::Emitted;
use explain::Explainer;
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
    /// Whether the graph is the body of an `if`, a `loop` or a `scan`.
    is_in_body: bool,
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
        let (result, report) = self.with_bodies(graph, |this, graph| {
            let (result, report) = this.search_and_report(graph)?;
            Ok((result, Some(report)))
        })?;
        Ok((result, report.expect("each search gave a report")))
    }

    /// The graph that [`Self::optimize`] gives, without the work of its report.
    pub(crate) fn rewrite(&self, graph: &Graph) -> Result<Graph> {
        let (result, _) = self.with_bodies(graph, |this, graph| {
            let search = Search::run(this, graph, this.rules_for(graph))?;
            Ok((this.build(graph, &search, None)?.0, None))
        })?;
        Ok(result)
    }

    /// Applies `search` to each body of `graph`, and then to `graph` itself.
    fn with_bodies(
        &self,
        graph: &Graph,
        search: fn(&Self, &Graph) -> Result<(Graph, Option<Report>)>,
    ) -> Result<(Graph, Option<Report>)> {
        let this = self.for_graph(graph);
        this.target.check(graph, self.rules_for(graph))?;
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
        let search = Search::run(self, graph, rules)?;
        let explainer = Explainer::new(graph, &search);
        let why_not = idle.or_else(|| Some(explainer.why_not(self.why_not.as_ref()?)));
        let (result, emitted) = self.build(graph, &search, why_not.as_deref())?;

        // Each can fall short. The e-graph has merged the model's nodes that equal one another, and the
        // model has no node for what lowers an op without a meaning.
        let as_written = Prices::new(&self.target, graph).as_written();
        let mut report = Report {
            stop: search.saturation.stop.clone(),
            iterations: search.saturation.iterations,
            enodes: search.egraph.size(),
            cost_before: as_written.max(search.rewritten.start_price),
            cost_after: search.result().price,
            rules: explainer.rules(),
            explanation: None,
            why_not,
        };
        if self.explain {
            report.explanation = Some(explainer.explanation(&result, &emitted));
        }
        Ok((result, report))
    }

    /// These settings, with the target that `graph` can reach.
    fn for_graph(&self, graph: &Graph) -> Self {
        self.clone().target(self.target.for_graph(graph))
    }

    fn rules_for<'a>(&'a self, graph: &'a Graph) -> &'a Rules {
        self.rules.as_ref().unwrap_or(&graph.rules)
    }

    /// The graph that the search chose, or an error that names what the target lacks of it.
    fn build(
        &self,
        graph: &Graph,
        search: &Search,
        why_not: Option<&str>,
    ) -> Result<(Graph, Emitted)> {
        if !search.result().illegal.is_empty() {
            let left = Explainer::new(graph, search).left_over();
            let target = &self.target;
            let answer = why_not.map(|answer| format!("\n\n{answer}"));
            return Err(error!(
                Target,
                "no equivalent graph was found for {target}. Left over:\n    {left}{}",
                answer.unwrap_or_default()
            ));
        }
        let rules = self.rules_for(graph);
        let (mut result, emitted) = emit::emit(graph, &search.egraph, search.result(), rules)?;
        if let Some(opset) = self.target.opset() {
            crate::onnx::finish(&mut result, opset)?;
        }
        Ok((result, emitted))
    }

    fn uses(&self, rule: &Rule) -> bool {
        let fits_target = !rule.exports || self.target.opset().is_some();
        fits_target && (rule.lowers || !self.lower_only) && !(rule.rounds && self.exact)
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
}
