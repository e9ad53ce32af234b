//! Patterns as text, for messages.

use super::tree::{Body, Head, Pattern, Slot};
use crate::error::join;
use crate::op::Value;

/// How many ops deep a pattern is shown.
const SHOWN_DEPTH: usize = 3;

impl Pattern {
    /// The pattern as it might have been written, without its guards and its deepest parts.
    pub fn show(&self, body: &Body) -> String {
        Printer { body }.pattern(self, SHOWN_DEPTH)
    }
}

struct Printer<'a> {
    body: &'a Body,
}

impl Printer<'_> {
    fn pattern(&self, pattern: &Pattern, depth: usize) -> String {
        match pattern {
            Pattern::Variable(slot) => self.variable(*slot).into(),
            Pattern::Splice(slot) => format!("{}...", self.variable(*slot)),
            Pattern::Literal(value) => literal(value),
            Pattern::Named(_, inner) | Pattern::Guarded(inner, _) => self.pattern(inner, depth),
            Pattern::Repeat(repeat) => self.call("each", [&repeat.item], depth),
            Pattern::List(items) => self.call("list", items, depth),
            Pattern::Either(branches) => self.call("either", branches, depth),
            Pattern::Op(Head::Fixed(op), args) => self.call(op.name(), args, depth),
            Pattern::Op(Head::Chosen(slot, _), args) => {
                self.call(self.variable(*slot), args, depth)
            }
            Pattern::Foreign { name, inputs, .. } => self.call(name, inputs, depth),
            Pattern::Dim(operator, operands) => self.call(operator.name(), &operands[..], depth),
            Pattern::Chain([combine, inverse], links) => {
                let mut text = String::new();
                for (link, inverted) in links {
                    let link = self.pattern(link, depth.saturating_sub(1));
                    text = match (text.is_empty(), inverted) {
                        (true, false) => link,
                        (true, true) => format!("({} 1 {link})", inverse.name()),
                        (false, false) => format!("({} {text} {link})", combine.name()),
                        (false, true) => format!("({} {text} {link})", inverse.name()),
                    };
                }
                text
            }
        }
    }

    fn call<'p>(
        &self,
        head: &str,
        args: impl IntoIterator<Item = &'p Pattern>,
        depth: usize,
    ) -> String {
        if depth == 0 {
            return format!("({head} ...)");
        }
        let args = args.into_iter().map(|arg| self.pattern(arg, depth - 1));
        format!("({})", join([head.to_owned()].into_iter().chain(args), " "))
    }

    /// Without the suffix that the variables of abbreviations get.
    fn variable(&self, slot: Slot) -> &str {
        let name = &self.body.variables[slot].0;
        name.split('#').next().unwrap_or(name)
    }
}

fn literal(value: &Value) -> String {
    match value.as_list() {
        Some([]) => "(list)".into(),
        Some(items) => format!("(list {})", join(items.iter().map(literal), " ")),
        None => value.to_string(),
    }
}
