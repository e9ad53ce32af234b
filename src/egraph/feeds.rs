//! Answers the rule language's `feeds`: whether the model computes some argument of some op from a class.

use std::cell::RefCell;

use egg::Id;
use rustc_hash::FxHashSet;

use super::EGraph;
use super::language::{self, Egg};

/// The answers so far. Rules ask few questions, but of many classes.
#[derive(Default)]
pub struct Feeds {
    /// How many of the first e-nodes are the model's own.
    pub model_size: usize,
    answers: RefCell<Vec<Answer>>,
}

struct Answer {
    op: String,
    position: usize,
    sources: FxHashSet<Id>,
}

impl Feeds {
    /// Keeps the answers canonical as classes merge.
    pub fn rebuild(&mut self, egg: &Egg) {
        for answer in self.answers.get_mut() {
            answer.sources = answer.sources.iter().map(|&id| egg.find(id)).collect();
        }
    }
}

impl EGraph {
    pub(super) fn feeds(&self, class: Id, op: &str, position: usize) -> bool {
        let mut answers = self.feeds.answers.borrow_mut();
        let is_asked = |answer: &Answer| answer.op == op && answer.position == position;
        let index = answers.iter().position(is_asked).unwrap_or_else(|| {
            answers.push(Answer {
                op: op.into(),
                position,
                sources: self.sources_of(op, position),
            });
            answers.len() - 1
        });
        answers[index].sources.contains(&class)
    }

    /// The model's e-nodes were added after their operands, so one pass backward finds all the sources.
    fn sources_of(&self, op: &str, position: usize) -> FxHashSet<Id> {
        let egg = &self.egg;
        let mut sources = FxHashSet::default();
        let model = &egg.nodes()[..self.feeds.model_size];
        for (number, term) in model.iter().enumerate().rev() {
            if sources.contains(&egg.find(number.into())) {
                sources.extend(term.children.iter().map(|&child| egg.find(child)));
            } else if language::op(egg, term).is_some_and(|own| own.name() == op) {
                sources.extend(term.children.get(position).map(|&child| egg.find(child)));
            }
        }
        sources
    }
}
