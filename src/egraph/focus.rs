//! Narrows what patterns see to the graph that extraction chose, for the rules that select.
//!
//! Fusions and layouts are choices about one graph. Tried on every form of every tensor they would
//! multiply the e-graph, and a rule that merges siblings would take in forms that nothing needs.

use super::EGraph;
use super::language::Term;

impl EGraph {
    /// From now on, patterns see only the e-nodes of these numbers, and those that rules then give.
    pub fn focus_on(&mut self, numbers: impl IntoIterator<Item = usize>) {
        self.focus = Some(Default::default());
        for number in numbers {
            self.reveal(number);
        }
    }

    /// Lets patterns see an e-node.
    pub(super) fn reveal(&mut self, number: usize) {
        let term = self.canonical(&self.egg.nodes()[number]);
        if let Some(focus) = &mut self.focus {
            focus.insert(term);
        }
    }

    /// Whether patterns see an e-node, which is as canonical as the last rebuild left it.
    pub(super) fn is_visible(&self, term: &Term) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(term))
    }

    /// Whether patterns see the e-node of this number.
    pub fn is_number_visible(&self, number: usize) -> bool {
        self.focus.is_none() || self.is_visible(&self.canonical(&self.egg.nodes()[number]))
    }

    /// Keeps the focus canonical as classes merge.
    pub(super) fn refocus(&mut self) {
        if let Some(focus) = &self.focus {
            self.focus = Some(focus.iter().map(|term| self.canonical(term)).collect());
        }
    }
}
