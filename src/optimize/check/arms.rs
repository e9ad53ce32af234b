//! The arms of a rule's `if`, `proved` and `either`, each of which some instance should reach.

use super::landmarks::walk_rule;
use crate::error::join;
use crate::lang::{Arm, Body, Each, Expr, Head, Pattern, Rule};

/// How deep a guard is shown.
const DEPTH: usize = 4;

/// Each arm of the rule, with the words that a report has for it.
pub fn arms_of(rule: &Rule) -> Vec<(Arm, String)> {
    let body = &rule.body;
    let mut arms = Vec::new();
    rule.pattern.walk(&mut |pattern| {
        if let Pattern::Either(branches) = pattern {
            for (index, branch) in branches.iter().enumerate() {
                let text = format!(
                    "arm {} of an `either`, `{}`",
                    index + 1,
                    outermost(branch, body)
                );
                arms.push((Arm::new(pattern, index), text));
            }
        }
    });
    let mut add_both = |expr: &Expr| {
        let guard = match expr {
            // The `proved` has the same two arms.
            Expr::If(parts) if matches!(parts[0], Expr::Proved(_)) => return,
            Expr::If(parts) => &parts[0],
            Expr::Proved(_) => expr,
            _ => return,
        };
        for (index, truth) in [true, false].into_iter().enumerate() {
            let text = format!("the arm where `{}` is {truth}", show(guard, body, DEPTH));
            arms.push((Arm::new(expr, index), text));
        }
    };
    walk_rule(rule, &mut add_both);
    arms
}

fn head_name<'a>(head: &'a Head, body: &'a Body) -> &'a str {
    match head {
        Head::Fixed(op) => op.name(),
        Head::Chosen(slot, _) => &body.variables[*slot].0,
    }
}

/// The outermost part of a pattern.
fn outermost(pattern: &Pattern, body: &Body) -> String {
    let head = match pattern {
        Pattern::Variable(slot) | Pattern::Splice(slot) => {
            return body.variables[*slot].0.to_string();
        }
        Pattern::Literal(value) => return value.to_string(),
        Pattern::Named(_, inner) | Pattern::Guarded(inner, _) => return outermost(inner, body),
        Pattern::Op(head, _) => head_name(head, body),
        Pattern::Chain(ops, links) => ops[usize::from(links.iter().any(|link| link.1))].name(),
        Pattern::Foreign { name, .. } => name,
        Pattern::Dim(operator, _) => operator.name(),
        Pattern::List(_) => "list",
        Pattern::Either(_) => "either",
        Pattern::Repeat(_) => "each",
    };
    format!("({head} ...)")
}

/// An expression as a rule would have it, with its abbreviations expanded.
fn show(expr: &Expr, body: &Body, depth: usize) -> String {
    let (head, operands): (&str, &[Expr]) = match expr {
        Expr::Literal(value) => return value.to_string(),
        Expr::Variable(slot) | Expr::Splice(slot) => return body.variables[*slot].0.to_string(),
        Expr::List(items) => ("list", items),
        Expr::Op(head, args) => (head_name(head, body), args),
        Expr::Function(function, args) => (function.name, args),
        Expr::Foreign { name, inputs, .. } => (name, inputs),
        Expr::If(parts) => ("if", &parts[..]),
        Expr::DecidedBy(true, operands) => ("or", operands),
        Expr::DecidedBy(false, operands) => ("and", operands),
        Expr::Proved(guard) => ("proved", std::slice::from_ref(guard)),
        Expr::Each(Each::All, ..) => return "(all ...)".into(),
        Expr::Each(Each::Map, ..) => return "(map ...)".into(),
        Expr::Each(Each::Filter, ..) => return "(filter ...)".into(),
        Expr::Fold(..) => return "(fold ...)".into(),
    };
    if depth == 0 {
        return format!("({head} ...)");
    }
    let operands = operands
        .iter()
        .map(|operand| format!(" {}", show(operand, body, depth - 1)));
    format!("({head}{})", join(operands, ""))
}
