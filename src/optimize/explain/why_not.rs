//! What became of the rule that the user asked about.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::{Explainer, SHOWN, some_of};
use crate::error::join;
use crate::lang::{Miss, Root, describe};
use crate::op::{Context, NodeId, Value};
use crate::optimize::{Attempt, Outcome};

/// The most ways to compute one tensor that are named.
const SHOWN_FORMS: usize = 4;

pub struct Answer {
    pub text: String,
    pub attempts: Vec<Attempt>,
}

fn times(count: usize) -> String {
    if count == 1 {
        "once".into()
    } else {
        format!("{count} times")
    }
}

impl Explainer<'_> {
    pub fn why_not(&self, rule: &str) -> Answer {
        let watch = &self.search.watch;
        let find = |class: &NodeId| self.egraph.find(*class);
        let matched: FxHashSet<NodeId> = watch.matched.iter().map(find).collect();
        let fired: FxHashSet<NodeId> = watch.fired.iter().map(|(root, _)| find(root)).collect();
        let is_use = |step: &&usize| self.rule_of(**step) == Some(rule);
        let used = self.causes.iter().filter(is_use).count();

        let losses = self.search.rounds().flat_map(|round| &round.losses);
        let mut outcomes: Vec<(NodeId, Outcome)> = losses.cloned().collect();
        let mut refusals = IndexSet::new();
        for (class, why) in &watch.refusals {
            if !fired.contains(&find(class)) {
                refusals.insert((find(class), why.to_string()));
            }
        }
        outcomes.extend(
            refusals
                .into_iter()
                .map(|(class, why)| (class, Outcome::Refused(why))),
        );

        let matches = times(matched.len());
        let summary = match (matched.len(), used) {
            (0, 0) if !outcomes.is_empty() => "never matched in full".into(),
            (0, 0) => match &watch.nearest_miss {
                Some(miss) => {
                    outcomes.push((miss.root, self.missed(miss)));
                    "never matched".into()
                }
                None => format!("never matched: {}", self.why_unmatched(rule)),
            },
            _ if fired.is_empty() && outcomes.is_empty() => {
                format!("matched {matches}, but lowers only ops that the target lacks")
            }
            (_, 0) => format!("matched {matches}, and is not in the result"),
            _ => format!("matched {matches}, and shaped the result {}", times(used)),
        };

        let mut text = format!("`{rule}` {summary}");
        let mut lines = IndexSet::new();
        let mut attempts = Vec::new();
        for (class, outcome) in outcomes {
            lines.insert(format!("\n    at {}, {outcome}", self.place(class)));
            let node = self.nearest_name(class).map(|name| name.to_string());
            attempts.push(Attempt { node, outcome });
        }
        let hidden = lines.len().saturating_sub(SHOWN);
        text.extend(lines.into_iter().take(SHOWN));
        if hidden > 0 {
            text += &format!("\n    and {hidden} more");
        }
        Answer { text, attempts }
    }

    fn missed(&self, miss: &Miss) -> Outcome {
        let found = match &miss.found {
            Value::Tensor(class) if self.egraph.info(*class).constant.is_none() => {
                let producers = self.egraph.producers(*class);
                let ops = producers.map(|(op, args)| format!("`{}`", self.op_name(op, &args)));
                let ops = some_of(IndexSet::<String>::from_iter(ops), SHOWN_FORMS, " or ");
                let ty = describe(self.egraph, &miss.found);
                match self.own_name(*class) {
                    Some(name) => format!("`{name}`, {ty}, which comes from {ops}"),
                    None => format!("{ty}, which comes from {ops}"),
                }
            }
            Value::Tensor(_) => format!("the constant {}", describe(self.egraph, &miss.found)),
            other => describe(self.egraph, other),
        };
        Outcome::Missed {
            wanted: miss.wanted.clone(),
            found,
        }
    }

    /// Why a rule got no further than its outermost op.
    fn why_unmatched(&self, rule: &str) -> String {
        let rule = self.rules[rule];
        let mut names = IndexSet::new();
        for root in rule.pattern.roots() {
            match root {
                Root::Op(op) => names.insert(op.name().to_owned()),
                Root::Foreign(name) => names.insert(name.to_string()),
                Root::Dim(_) | Root::Other => continue,
            };
        }
        let enodes = self.egraph.enodes();
        let is_computed = |class| !self.egraph.info(class).foldable;
        if enodes
            .iter()
            .any(|enode| names.contains(enode.op.name()) && is_computed(enode.class))
        {
            return format!("nothing has the form `{}`", rule.pattern.show(&rule.body));
        }
        let names = names.iter().take(SHOWN).map(|name| format!("`{name}`"));
        format!("the graph computes no {}", join(names, " or "))
    }
}
