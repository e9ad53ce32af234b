//! The nodes for which a target has no form, and the limit that each breaks.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

use super::{Explainer, some_of};
use crate::egraph::ENode;
use crate::error::{Error, LeftOver, error};
use crate::graph::Graph;
use crate::op::{Args, CONSTANT, INPUT};
use crate::optimize::Target;
use crate::optimize::costs::Prices;

/// The most lines in the message, and the most nodes on one line.
const SHOWN_LINES: usize = 20;
const SHOWN_PLACES: usize = 3;

const NO_SUCH_OP: &str = "the target has no such op";

/// Each node comes with its place, for the message.
pub struct LeftOvers(Vec<(LeftOver, String)>);

impl Explainer<'_> {
    pub fn left_over(&self, prices: &Prices) -> LeftOvers {
        let result = self.search.result();
        let illegal: Vec<&ENode> = result
            .illegal
            .iter()
            .filter_map(|&id| result.enode(id))
            .collect();
        let classes: FxHashSet<_> = illegal.iter().map(|enode| enode.class).collect();
        let mut nodes = Vec::new();
        for enode in illegal {
            let is_result = self.egraph.callee(&enode.op, Args(&enode.args)).is_some();
            if is_result && classes.contains(&Args(&enode.args).tensor(0)) {
                continue;
            }
            let node = LeftOver {
                node: self.nearest_name(enode.class).map(|name| name.to_string()),
                op: self.op_name(&enode.op, &enode.args).into(),
                reason: self.reason(enode, prices),
            };
            nodes.push((node, self.place(enode.class)));
        }
        LeftOvers(nodes)
    }

    /// The limits that an e-node breaks. If the target has no such op at all, they are those of
    /// another way to compute its tensor.
    fn reason(&self, enode: &ENode, prices: &Prices) -> String {
        let egraph = self.egraph;
        let limits = prices.broken_limits(egraph, enode.class, &enode.op, &enode.args);
        if !limits.is_empty() {
            return limits.join(", and ");
        }
        let mut tensor = enode.class;
        if enode.op.is_call() {
            tensor = egraph.results_of(tensor).first().copied().unwrap_or(tensor);
        }
        for (op, args) in egraph.producers(tensor) {
            let mut forms = vec![(tensor, op, args.clone())];
            if egraph.callee(op, Args(&args)).is_some() {
                let call = Args(&args).tensor(0);
                forms.extend(egraph.producers(call).map(|(op, args)| (call, op, args)));
            }
            for (class, op, args) in forms {
                let limits = prices.broken_limits(egraph, class, op, &args);
                if !limits.is_empty() {
                    let name = self.op_name(op, &args);
                    return format!("{NO_SUCH_OP}; as `{name}`, {}", limits.join(", and "));
                }
            }
        }
        NO_SUCH_OP.into()
    }
}

impl LeftOvers {
    /// The outputs that no node of their own computes, so that a file needs `op` for them.
    pub fn copied_outputs(graph: &Graph, op: &str) -> Option<Self> {
        let mut nodes = Vec::new();
        let mut names = IndexMap::new();
        for input in &graph.inputs {
            names.insert(input.node, &input.name);
        }
        for (name, id) in &graph.outputs {
            let source = &graph.node(*id).op;
            if *names.entry(*id).or_insert(name) == name && !source.is(CONSTANT) {
                continue;
            }
            let what = match source.builtin_name() {
                Some(CONSTANT) => "a constant",
                Some(INPUT) => "an input",
                _ => "another output",
            };
            let node = LeftOver {
                node: Some(name.to_string()),
                op: op.into(),
                reason: format!("{NO_SUCH_OP}, which an output needs that equals {what}"),
            };
            nodes.push((node, format!("`{name}`")));
        }
        if nodes.is_empty() {
            None
        } else {
            Some(Self(nodes))
        }
    }

    /// Nodes that have one op and one reason share a line. `answer` is that of `--why-not`.
    pub fn into_error(self, target: &Target, answer: Option<&str>) -> Error {
        let mut groups = IndexMap::<_, IndexSet<String>>::new();
        for (node, place) in &self.0 {
            groups
                .entry((&node.op, &node.reason))
                .or_default()
                .insert(place.clone());
        }
        let lines = groups.into_iter().map(|((op, reason), places)| {
            format!("{} ({op}): {reason}", some_of(places, SHOWN_PLACES, ", "))
        });
        let lines = some_of(lines, SHOWN_LINES, "\n    ");
        let answer = answer
            .map(|answer| format!("\n\n{answer}"))
            .unwrap_or_default();
        let error = error!(
            Target,
            "no equivalent graph was found for {target}. Left over:\n    {lines}{answer}"
        );
        error.with_left_over(self.0.into_iter().map(|(node, _)| node).collect())
    }
}
