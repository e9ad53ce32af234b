//! Compiles the left-hand side of a rule.

use super::ops::Op;
use super::scope::{Scope, attribute, literal, sort_of};
use super::syntax::{Shape, Syntax};
use super::tree::{Effect, Expr, Head, Pattern, Slot};
use crate::dim::Operator;
use crate::op::{Sort, Value};

/// The longest chain of factors or terms that is matched in any association.
const MAX_CHAIN: usize = 5;

const PLACEHOLDER: Pattern = Pattern::Literal(Value::None);

impl Scope<'_> {
    /// A variable is bound where it first occurs. With `chains`, association does not matter.
    pub(super) fn pattern(&mut self, syntax: &Syntax, wanted: Sort, chains: bool) -> Pattern {
        let compile = |scope: &mut Self, syntax: &Syntax| match (&syntax.shape, syntax.call()) {
            (Shape::Word(word), _) if word.starts_with('?') && !word.ends_with("...") => {
                Pattern::Variable(scope.pattern_variable(syntax, word, wanted))
            }
            (_, Some((head, arguments))) => {
                let (pattern, found) = scope.compound(syntax, head, arguments, wanted, chains);
                scope.check_sort(syntax, wanted, found);
                pattern
            }
            _ => Pattern::Literal(scope.constant(syntax, wanted)),
        };
        self.nested(syntax, &compile).unwrap_or(PLACEHOLDER)
    }

    fn pattern_variable(&mut self, syntax: &Syntax, name: &str, wanted: Sort) -> Slot {
        // Another branch of an `either` may have made the slot.
        let made = self.variables.iter().rposition(|(own, _)| &**own == name);
        let slot = made.unwrap_or_else(|| self.bind(name, wanted));
        if !self.visible.contains(&slot) {
            self.visible.push(slot);
        }
        self.use_variable(syntax, slot, wanted);
        slot
    }

    /// A value that is written out: a literal, a text, or a list of those.
    pub(super) fn constant(&mut self, syntax: &Syntax, wanted: Sort) -> Value {
        let value = match (&syntax.shape, syntax.call()) {
            (Shape::Word(word), _) => literal(word),
            (Shape::Text(text), _) => Some(Value::Text(text.clone())),
            (_, Some(("list", items))) => Some(Value::list(
                items.iter().map(|item| self.constant(item, Sort::Any)),
            )),
            _ => None,
        };
        match &value {
            Some(value) => self.check_sort(syntax, wanted, sort_of(value)),
            None if syntax.word().is_some_and(|word| word.ends_with("...")) => {
                self.report(syntax, format!("`{syntax}` can stand only in a `list`"));
            }
            None => drop(self.report(
                syntax,
                format!("expected a constant, not `{syntax}`; variables start with `?`"),
            )),
        }
        value.unwrap_or_default()
    }

    fn sequence(&mut self, items: &[Syntax], wanted: Sort, chains: bool) -> Vec<Pattern> {
        let compile = |item: &Syntax| match item.word().and_then(|word| word.strip_suffix("...")) {
            Some(name) => Pattern::Splice(self.pattern_variable(item, name, Sort::List)),
            None => self.pattern(item, wanted, chains),
        };
        items.iter().map(compile).collect()
    }

    fn compound(
        &mut self,
        call: &Syntax,
        name: &str,
        arguments: &[Syntax],
        wanted: Sort,
        chains: bool,
    ) -> (Pattern, Sort) {
        let pattern = match (name, arguments, Operator::named(name)) {
            ("list", ..) => {
                return (
                    Pattern::List(self.sequence(
                        arguments,
                        wanted.item().unwrap_or(Sort::Any),
                        chains,
                    )),
                    Sort::List,
                );
            }
            ("either", [_, ..], _) => self.either(arguments, wanted, chains),
            ("as", [variable, pattern], _)
                if variable.word().is_some_and(|word| word.starts_with('?')) =>
            {
                let slot = self.pattern_variable(variable, &variable.to_string(), wanted);
                Pattern::Named(slot, self.pattern(pattern, wanted, chains).into())
            }
            ("if", [pattern, guard], _) => Pattern::Guarded(
                self.pattern(pattern, wanted, chains).into(),
                self.guard(Effect::When, guard),
            ),
            ("either" | "as" | "if", ..) => {
                let usage = "`(either pattern...)`, `(as ?name pattern)` or `(if pattern guard)`";
                self.report(call, format!("expected {usage}"));
                PLACEHOLDER
            }
            (.., Some(operator)) => {
                if arguments.len() < 2 || !operator.commutes() {
                    self.check_arity(call, vec!["a", "b"]);
                }
                let operands: Vec<_> = arguments
                    .iter()
                    .map(|operand| self.pattern(operand, Sort::Dim, false))
                    .collect();
                let nested = operands
                    .into_iter()
                    .reduce(|a, b| Pattern::Dim(operator, [a, b].into()));
                return (nested.unwrap_or(PLACEHOLDER), Sort::Dim);
            }
            _ if name.contains('.') => {
                return (self.foreign(name, arguments, chains), Sort::Tensor);
            }
            _ => return (self.op(call, name, arguments, chains), Sort::Tensor),
        };
        (pattern, Sort::Any)
    }

    fn op(&mut self, call: &Syntax, name: &str, arguments: &[Syntax], chains: bool) -> Pattern {
        let head = match super::FUNCTIONS.contains_key(name) {
            true => Err(self.report(
                call,
                format!("the function `{name}` cannot be matched; use it in a `when` or a `where`"),
            )),
            false => self.head(call, name).ok_or(Expr::Literal(Value::None)),
        };
        let sort = |at: usize| head.as_ref().map_or(Sort::Any, |(_, sorts)| sorts[at]);
        let args = arguments
            .iter()
            .enumerate()
            .map(|(at, a)| self.pattern(a, sort(at), chains))
            .collect();
        match head {
            Ok((head, _)) if chains => chained(head, args),
            Ok((head, _)) => Pattern::Op(head, args),
            Err(_) => PLACEHOLDER,
        }
    }

    /// After it, only the variables that every branch binds have a value.
    fn either(&mut self, branches: &[Syntax], wanted: Sort, chains: bool) -> Pattern {
        let before = self.visible.clone();
        let mut common: Option<Vec<Slot>> = None;
        let compile = |branch: &Syntax| {
            let pattern = self.pattern(branch, wanted, chains);
            let bound = std::mem::replace(&mut self.visible, before.clone());
            common
                .get_or_insert_with(|| bound.clone())
                .retain(|slot| bound.contains(slot));
            pattern
        };
        let branches = branches.iter().map(compile).collect();
        self.visible = common.unwrap_or(before);
        Pattern::Either(branches)
    }

    fn foreign(&mut self, name: &str, arguments: &[Syntax], chains: bool) -> Pattern {
        let inputs: Vec<_> = arguments
            .iter()
            .filter(|a| attribute(a).is_none())
            .cloned()
            .collect();
        let inputs = self.sequence(&inputs, Sort::Tensor, chains);
        let mut attributes = Vec::new();
        for (syntax, (key, parts)) in arguments.iter().filter_map(|a| Some((a, attribute(a)?))) {
            let ([pattern] | [pattern, _]) = parts else {
                self.report(
                    syntax,
                    format!("expected `(:{key} pattern)` or `(:{key} pattern default)`"),
                );
                continue;
            };
            let default = parts
                .get(1)
                .map(|default| self.constant(default, Sort::Any));
            attributes.push((key.into(), self.pattern(pattern, Sort::Any, false), default));
        }
        Pattern::Foreign {
            name: name.into(),
            inputs,
            attributes,
        }
    }
}

/// A product or a sum as a chain that takes in the chains among its operands.
fn chained(head: Head, args: Vec<Pattern>) -> Pattern {
    let named =
        |pair: &[&str; 2]| matches!(&head, Head::Fixed(op) if pair.iter().any(|name| op.is(name)));
    let Some(pair) = [["mul", "div"], ["add", "sub"]].into_iter().find(named) else {
        return Pattern::Op(head, args);
    };
    let (ops, inverts) = (pair.map(Op::primitive), head.ops()[0].is(pair[1]));
    let length = |arg: &Pattern| match arg {
        Pattern::Chain(inner, links) if *inner == ops => links.len(),
        _ => 1,
    };
    let absorbs = args.iter().map(length).sum::<usize>() <= MAX_CHAIN;
    let mut links = Vec::new();
    for (arg, inverted) in args.into_iter().zip([false, inverts]) {
        match arg {
            Pattern::Chain(inner, more) if absorbs && inner == ops => {
                links.extend(
                    more.into_iter()
                        .map(|(link, again)| (link, again != inverted)),
                );
            }
            // The matcher drops the 1 of a reciprocal too.
            Pattern::Literal(one)
                if pair[1] == "div" && inverts && !inverted && one.as_float() == Some(1.0) => {}
            other => links.push((other, inverted)),
        }
    }
    Pattern::Chain(ops, links)
}
