//! Which rules made each node of the result, and from which nodes of the model.

use std::fmt::Write;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Explainer, some_of};
use crate::egraph::ENode;
use crate::graph::{Graph, Origin};
use crate::op::{CONSTANT, INPUT, NodeId};
use crate::optimize::Rewrite;
use crate::optimize::emit::Emitted;

/// How many steps are followed back, to find the rules behind one node.
const LINEAGE: usize = 32;

/// The most rules and sources that are shown for one rewrite.
const SHOWN_RULES: usize = 3;
const SHOWN_SOURCES: usize = 2;

impl<'a> Explainer<'a> {
    /// The rules behind a step, with those that gained something first. A rule that writes an op as
    /// a format's comes last in time, and an op's decomposition first, but neither says why.
    fn rules_behind(&self, step: usize) -> Vec<&'a str> {
        let mut rewrites = IndexSet::new();
        let mut decompositions = IndexSet::new();
        let mut exports = IndexSet::new();
        for step in self.ancestry.lineage(step, LINEAGE) {
            let Some(name) = self.rule_of(step) else {
                continue;
            };
            if self.ancestry.only_decomposes(step) {
                decompositions.insert(name);
            } else if self.rules.get(name).is_some_and(|rule| rule.exports) {
                exports.insert(name);
            } else {
                rewrites.insert(name);
            }
        }
        if rewrites.is_empty() && exports.len() < 2 {
            rewrites = decompositions;
        }
        rewrites.into_iter().chain(exports).collect()
    }

    /// The step that made an e-node, unless the model has it or only reading the model made it.
    fn rewrite_behind(&self, enode: &ENode) -> Option<usize> {
        let step = self.ancestry.maker(enode.number)?;
        self.rule_of(step)?;
        Some(step)
    }

    /// Whether a step rewrote something that the model has. Many others only lead back to where they
    /// started, as writing the meaning of a call does.
    fn replaces_model(&self, step: usize) -> bool {
        let is_rewrite = |name| self.rules.get(name).is_some_and(|rule| !rule.exports);
        let maker = self
            .ancestry
            .root(step)
            .and_then(|root| self.ancestry.maker(root));
        self.rule_of(step).is_some_and(is_rewrite)
            && maker.is_none_or(|maker| self.ancestry.only_decomposes(maker))
    }

    /// Where each tensor of the result came from.
    pub fn origins(&self, emitted: &Emitted) -> FxHashMap<NodeId, Origin> {
        let mut origins = FxHashMap::default();
        for (class, enode) in self.search.result().nodes() {
            let mut sources = IndexSet::new();
            let mut rules = Vec::new();
            match enode.map(|enode| (enode, self.ancestry.maker(enode.number))) {
                Some((enode, _)) if enode.op.is_call() => continue,
                Some((_, Some(step))) => {
                    sources = self.sources(step);
                    rules = self.rules_behind(step);
                }
                Some((enode, None)) => sources.extend(self.nodes.get(&enode.number)),
                None => {}
            }
            if sources.is_empty() {
                sources.extend(self.class_nodes.get(&NodeId::new(class)));
            }
            let origin = Origin {
                names: self.names_of(&sources).into_iter().cloned().collect(),
                sources: sources.into_iter().map(|id| self.model.stamp(id)).collect(),
                rules: rules.into_iter().map(Arc::from).collect(),
            };
            origins.insert(emitted[&class], origin);
        }
        origins
    }

    /// Each node of `result` that a rule made, and each rewrite that left no node of its own: as
    /// text, in which those of one op by the same rules are shown once, and as data.
    pub fn explanation(&self, result: &Graph, emitted: &Emitted) -> (String, Vec<Rewrite>) {
        let chosen = self.search.result();
        let names = result.tensor_names();
        // Each rewrite comes with the line that heads it.
        let mut rewrites: Vec<(Rewrite, String)> = Vec::new();
        let mut told = FxHashSet::default();
        let mut kept = 0;
        for (class, enode) in chosen.nodes() {
            let Some(enode) = enode else {
                continue;
            };
            // A foreign call is told by its results.
            if enode.op.is(INPUT) || enode.op.is(CONSTANT) || enode.op.is_call() {
                continue;
            }
            let Some(step) = self.rewrite_behind(enode) else {
                kept += 1;
                continue;
            };
            let id = emitted[&class];
            let name = names[id.index()].as_deref();
            let op = self.op_name(&enode.op, &enode.args);
            let mut heading = name.map_or(op.into(), |name| format!("`{name}` = {op}"));
            if let Some(ty) = result.ty(id) {
                let _ = write!(heading, " {ty}");
            }
            rewrites.push((self.rewrite(name, Some(op), step), heading));
            told.extend(self.ancestry.lineage(step, LINEAGE));
        }
        for &step in self.causes.iter().filter(|step| !told.contains(step)) {
            let (class, number) = self.ancestry.result(&self.ancestry.steps()[step]);
            let existed = self.ancestry.maker(number) != Some(step);
            if existed && self.replaces_model(step) && chosen.needs(class.index()) {
                let name = self.own_name(class).map(|name| &**name);
                rewrites.push((self.rewrite(name, None, step), self.place(class)));
            }
        }

        let mut text = summarize(&rewrites);
        let written: usize = self.model.op_counts().iter().map(|(_, count)| count).sum();
        let _ = write!(
            text,
            "{kept} other nodes are as the model, with its {written} nodes, has them"
        );
        (
            text,
            rewrites.into_iter().map(|(rewrite, _)| rewrite).collect(),
        )
    }

    fn rewrite(&self, tensor: Option<&str>, op: Option<&str>, step: usize) -> Rewrite {
        let sources = self.names_of(&self.sources(step));
        Rewrite {
            tensor: tensor.map(String::from),
            op: op.map(String::from),
            rules: self
                .rules_behind(step)
                .into_iter()
                .map(String::from)
                .collect(),
            sources: sources.iter().map(|name| name.to_string()).collect(),
        }
    }
}

/// The first of each group of rewrites that make one op by the same leading rule, with their number.
fn summarize(rewrites: &[(Rewrite, String)]) -> String {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for entry @ (rewrite, _) in rewrites {
        groups
            .entry((&rewrite.op, rewrite.rules.first()))
            .or_default()
            .push(entry);
    }
    let quoted =
        |names: &[String], most| some_of(names.iter().map(|name| format!("`{name}`")), most, ", ");
    let mut text = String::new();
    for group in groups.values() {
        let (rewrite, heading) = group[0];
        text += heading;
        if group.len() > 1 {
            let _ = write!(text, ", and {} more like it", group.len() - 1);
        }
        let rules = quoted(&rewrite.rules, SHOWN_RULES);
        let (verb, preposition) = match rewrite.op {
            Some(_) => (format!("made by {rules}"), "from"),
            None => (format!("stands, by {rules},"), "for"),
        };
        let _ = match quoted(&rewrite.sources, SHOWN_SOURCES) {
            sources if sources.is_empty() => {
                writeln!(text, "\n    {verb} {preposition} nodes that have no name")
            }
            sources => writeln!(text, "\n    {verb} {preposition} {sources}"),
        };
    }
    text
}
