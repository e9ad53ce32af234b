//! What an optimization did.

use std::fmt;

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
    /// Those of the rules that approximate on purpose.
    pub approximations: Vec<Approximation>,
    /// What [`Optimizer::explain`](crate::Optimizer::explain) asked for. Rewrites that are alike are shown once.
    pub explanation: Option<String>,
    /// The same as data, with every rewrite.
    pub rewrites: Vec<Rewrite>,
    /// What [`Optimizer::why_not`](crate::Optimizer::why_not) asked for.
    pub why_not: Option<String>,
    /// The same as data: each place where that rule came to nothing.
    pub attempts: Vec<Attempt>,
}

/// A rule that shaped the result, and that states `(within E)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Approximation {
    /// The name of the rule.
    pub rule: String,
    /// Each use is off by at most this share of its result, or by this much where that is below 1.
    pub bound: f64,
    /// How many uses it has.
    pub uses: usize,
}

/// A tensor of the result that rules made, or let stand for another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewrite {
    /// Its name, if the model has one for it.
    pub tensor: Option<String>,
    /// The op that the rules made. It is `None` if they only found the tensor to equal another.
    pub op: Option<String>,
    /// The rules, the last to fire first. Those that only write an op as a format's come at the end.
    pub rules: Vec<String>,
    /// The model's names for the nodes that it came from.
    pub sources: Vec<String>,
}

/// A place where a rule came to nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attempt {
    /// The model's name for the node, or for the one that it is a part of.
    pub node: Option<String>,
    /// What became of the rule there.
    pub outcome: Outcome,
}

/// Why a rule is not in the result at some place.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// It matched nowhere, and here its pattern got furthest.
    Missed {
        /// The part of the pattern that did not match.
        wanted: String,
        /// What stood there.
        found: String,
    },
    /// A guard refused it, or its result did not fit, for this reason.
    Refused(String),
    /// It fired, but the outputs do not need that tensor.
    Unneeded,
    /// It fired, but its result would add this much to the price, which may be 0.
    Dearer(f64),
    /// It fired, but its result needs that tensor itself, or ops that the target lacks.
    Impossible,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missed { wanted, found } => {
                write!(f, "it came nearest: it wants {wanted}, but found {found}")
            }
            Self::Refused(reason) => write!(f, "it was refused: {reason}"),
            Self::Unneeded => f.write_str("it fired, but the result does not need that tensor"),
            Self::Dearer(0.0) => f.write_str("it fired, but its result cost no less"),
            Self::Dearer(extra) => write!(f, "it fired, but its result cost more, by {extra:.3}"),
            Self::Impossible => f.write_str(
                "it fired, but its result needs that tensor itself, or ops that the target lacks",
            ),
        }
    }
}
