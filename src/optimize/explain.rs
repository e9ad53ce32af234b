//! Tells which rule made which node of a result, and why another rule made none.

use std::fmt::Write;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::emit::Emitted;
use super::extract::{Extraction, ILLEGAL};
use super::menu::{Item, Menu, price_of};
use crate::egraph::{Ancestry, EGraph, Watch};
use crate::error::join;
use crate::graph::Graph;
use crate::op::{CONSTANT, Context, INPUT, NodeId};

/// The most names or reasons in one list.
const SHOWN: usize = 8;

/// How many e-nodes are followed back, to find the nodes of the model behind one rewrite.
const TRACED: usize = 200;

pub struct Explainer<'a> {
    model: &'a Graph,
    egraph: &'a EGraph,
    menu: &'a Menu,
    ancestry: Ancestry<'a>,
    /// The steps that shaped the result.
    causes: Vec<usize>,
    /// The model's name for each of its e-nodes, by number: that of the op, or else of its tensor.
    names: FxHashMap<usize, Arc<str>>,
    class_names: FxHashMap<NodeId, Arc<str>>,
}

/// The items, as far as they are shown.
fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(SHOWN);
    join(
        items
            .take(SHOWN)
            .chain((more > 0).then(|| format!("and {more} more"))),
        ", ",
    )
}

fn times(count: usize) -> String {
    if count == 1 {
        "once".into()
    } else {
        format!("{count} times")
    }
}

impl<'a> Explainer<'a> {
    pub fn new(
        model: &'a Graph,
        egraph: &'a EGraph,
        menu: &'a Menu,
        extraction: &Extraction,
    ) -> Self {
        let chosen = extraction
            .order()
            .into_iter()
            .filter_map(|class| menu.chosen(&menu.priced, extraction, class));
        let ancestry = Ancestry::new(egraph);
        let causes = ancestry.causes(&chosen.map(|enode| enode.number).collect::<FxHashSet<_>>());
        let (mut names, mut class_names) = (FxHashMap::default(), FxHashMap::default());
        for (name, &id) in &model.names {
            let node = model.node(id);
            let call = node.op.is(crate::op::RESULT).then(|| node.args().tensor(0));
            let name = model.labels.get(&call.unwrap_or(id)).unwrap_or(name);
            if let Some((number, class)) = egraph.number_of(id).zip(egraph.class_of(id)) {
                names.entry(number).or_insert_with(|| name.clone());
                class_names.entry(class).or_insert_with(|| name.clone());
            }
        }
        Self {
            model,
            egraph,
            menu,
            ancestry,
            causes,
            names,
            class_names,
        }
    }

    /// The rules that shaped the result, with the number of their uses, the most used first.
    pub fn rules(&self, conclusions: &[Arc<str>]) -> Vec<(String, usize)> {
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        let rules = self
            .causes
            .iter()
            .filter_map(|&step| self.ancestry.steps()[step].rule.as_ref());
        rules
            .chain(conclusions)
            .for_each(|rule| *counts.entry(rule.to_string()).or_default() += 1);
        counts.sorted_by(|a, m, b, n| (n, a).cmp(&(m, b))).collect()
    }

    /// A class, by the nearest name that the model has for it.
    pub fn place(&self, class: NodeId) -> String {
        let class = self.egraph.find(class);
        let by_maker = || {
            let step = &self.ancestry.steps()[self.ancestry.maker(class.index())?];
            self.ancestry
                .sources(step, TRACED)
                .iter()
                .find_map(|number| self.names.get(number))
        };
        match (self.class_names.get(&class), by_maker()) {
            (Some(name), _) => format!("`{name}`"),
            (_, Some(name)) => format!("a part of `{name}`"),
            _ => self
                .egraph
                .info(class)
                .ty
                .as_ref()
                .map_or("a node".into(), |ty| format!("a tensor {ty}")),
        }
    }

    /// Each node of `result` that a rule made, and each rewrite that left no node of its own.
    pub fn explanation(
        &self,
        extraction: &Extraction,
        result: &Graph,
        emitted: &Emitted,
    ) -> String {
        let (steps, names) = (self.ancestry.steps(), result.tensor_names());
        let sources = |step: usize| {
            let numbers = self.ancestry.sources(&steps[step], TRACED);
            let named: IndexSet<_> = numbers
                .iter()
                .filter_map(|number| self.names.get(number))
                .collect();
            some_of(named.iter().map(|name| format!("`{name}`")))
        };
        let (mut text, mut told, mut kept) = (String::new(), FxHashSet::default(), 0);
        for class in extraction.order() {
            let (id, enode) = (
                emitted[&class],
                self.menu.chosen(&self.menu.priced, extraction, class),
            );
            let Some(enode) = enode.filter(|enode| !enode.op.is(INPUT) && !enode.op.is(CONSTANT))
            else {
                continue;
            };
            let maker = self.ancestry.maker(enode.number);
            let rule = maker.and_then(|step| steps[step].rule.as_ref());
            match (
                maker.zip(rule),
                self.egraph.callee(&enode.op, crate::op::Args(&enode.args)),
            ) {
                _ if enode.op.as_foreign().is_some() => {}
                (Some((step, rule)), callee) => {
                    let name = names[id.index()]
                        .as_ref()
                        .map(|name| format!("`{name}` = "))
                        .unwrap_or_default();
                    let op = callee.map_or(enode.op.name(), |callee| &callee.name);
                    let ty = result.ty(id).map(|ty| format!(" {ty}")).unwrap_or_default();
                    let _ = writeln!(
                        text,
                        "{name}{op}{ty}\n    made by `{rule}` from {}",
                        sources(step)
                    );
                    told.insert(step);
                }
                _ => kept += 1,
            }
        }
        for &step in self.causes.iter().filter(|step| !told.contains(step)) {
            let (class, number) = self.ancestry.result(&steps[step]);
            let existed =
                self.ancestry.maker(number) != Some(step) && extraction.is_live(class.index());
            if let Some(rule) = steps[step].rule.as_ref().filter(|_| existed) {
                let _ = writeln!(
                    text,
                    "{}\n    stands, by `{rule}`, for {}",
                    self.place(class),
                    sources(step)
                );
            }
        }
        let written = self.model.op_counts().iter().map(|op| op.1).sum::<usize>();
        let _ = write!(
            text,
            "{kept} other nodes are as the model, with its {written} nodes, has them"
        );
        text
    }

    /// What became of the matches of the rule that `watch` followed.
    pub fn why_not(&self, rule: &str, watch: &Watch, extraction: &mut Extraction) -> String {
        let steps = self.ancestry.steps();
        let used = self
            .causes
            .iter()
            .filter(|&&step| steps[step].rule.as_deref() == Some(rule))
            .count();
        let find = |class: &NodeId| self.egraph.find(*class);
        // Only the first firing gives the rule's own e-node; later ones find its class.
        let mut fired: IndexMap<NodeId, usize> = IndexMap::new();
        watch
            .fired
            .iter()
            .for_each(|(root, result)| _ = fired.entry(find(root)).or_insert(result.index()));
        let refused = watch
            .refusals
            .iter()
            .filter(|refusal| !fired.contains_key(&find(&refusal.0)));
        let refused: IndexSet<_> = refused
            .map(|(class, why)| format!("at {}, it was refused: {why}", self.place(*class)))
            .collect();
        let lost = fired
            .iter()
            .filter_map(|(&class, &number)| self.loss(class, number, extraction));
        let reasons: Vec<String> = lost.chain(refused).collect();

        let matched = watch
            .matched
            .iter()
            .map(find)
            .collect::<FxHashSet<_>>()
            .len();
        let mut text = match (matched, used) {
            (0, 0) if reasons.is_empty() => format!("`{rule}` never matched"),
            (0, 0) => format!("`{rule}` never matched in full"),
            _ if fired.is_empty() && reasons.is_empty() => {
                format!(
                    "`{rule}` matched {}, but lowers only ops that the target lacks",
                    times(matched)
                )
            }
            (_, 0) => format!(
                "`{rule}` matched {}, and is not in the result",
                times(matched)
            ),
            _ => format!(
                "`{rule}` matched {}, and shaped the result {}",
                times(matched),
                times(used)
            ),
        };
        reasons
            .iter()
            .take(SHOWN)
            .for_each(|reason| text.extend(["\n    ", reason]));
        if reasons.len() > SHOWN {
            let _ = write!(text, "\n    and {} more", reasons.len() - SHOWN);
        }
        text
    }

    /// Why the e-node that a rule gave for a class was not chosen, if it was not.
    fn loss(&self, class: NodeId, number: usize, extraction: &mut Extraction) -> Option<String> {
        let (place, class) = (self.place(class), class.index());
        if !extraction.is_live(class) {
            return Some(format!(
                "at {place}, it fired, but the result does not need that tensor"
            ));
        }
        let number = self.ancestry.oldest_twin(number);
        let is_result =
            |item: &Item| matches!(item, Item::Node(at) if self.menu.enodes[*at].number == number);
        let choice = self.menu.priced.items[class].iter().position(is_result)?;
        let extra = extraction
            .total_with(class, choice)
            .map(|total| total.saturating_sub(extraction.total()));
        (choice != extraction.choice(class)).then(|| match extra.filter(|&extra| extra < ILLEGAL / 2) {
            Some(0) => format!("at {place}, it fired, but its result cost no less"),
            Some(extra) => {
                format!("at {place}, it fired, but its result cost more, by {:.3}", price_of(extra))
            }
            None => format!(
                "at {place}, it fired, but its result needs that tensor itself, or ops that the target lacks"
            ),
        })
    }
}
