//! What an optimization did.

use crate::egraph::Stop;

/// What [`Optimizer::optimize`](crate::Optimizer::optimize) did, and why it stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Why saturation stopped. The result is right in any case.
    pub stop: Stop,
    /// How many times the rules were run over the e-graph.
    pub iterations: usize,
    /// How many e-nodes the e-graph came to hold, those of dims and other parameters included.
    pub enodes: usize,
    /// The target's price for the model, with only what the target lacks replaced.
    pub cost_before: f64,
    /// The target's price for the result.
    pub cost_after: f64,
    /// The rules and decompositions that shaped the result, each with the number of its uses.
    pub rules: Vec<(String, usize)>,
    /// What [`Optimizer::explain`](crate::Optimizer::explain) asked for.
    pub explanation: Option<String>,
    /// What [`Optimizer::why_not`](crate::Optimizer::why_not) asked for.
    pub why_not: Option<String>,
}
