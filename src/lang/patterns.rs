//! Compiles the left-hand side of a rule.

use super::FUNCTIONS;
use super::abbreviations::serial_of;
use super::ops::Op;
use super::scope::{Scope, attribute, literal, sort_of, spliced};
use super::syntax::{Shape, Syntax};
use super::tree::{Effect, Head, Pattern, Repeat, Slot};
use crate::dim::Operator;
use crate::op::{Sort, Value};

/// The longest chain of factors or terms that is matched in any association.
const MAX_CHAIN: usize = 5;

/// What stands for a pattern with an error.
const PLACEHOLDER: Pattern = Pattern::Literal(Value::None);

/// How products and sums in a pattern match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Association {
    AsWritten,
    /// In any association, which changes rounding.
    Any,
}

impl Scope<'_> {
    /// A variable is bound where it first occurs.
    pub(super) fn pattern(
        &mut self,
        syntax: &Syntax,
        wanted: Sort,
        association: Association,
    ) -> Pattern {
        let compile = |scope: &mut Self, syntax: &Syntax| match (&syntax.shape, syntax.call()) {
            (Shape::Word(word), _) if word.starts_with('?') && !word.ends_with("...") => {
                Pattern::Variable(scope.pattern_variable(syntax, word, wanted))
            }
            (_, Some((head, arguments))) => {
                let (pattern, found) = scope.compound(syntax, head, arguments, wanted, association);
                scope.check_sort(syntax, wanted, found);
                pattern
            }
            _ => Pattern::Literal(scope.constant(syntax, wanted)),
        };
        self.expanded(syntax, &compile).unwrap_or(PLACEHOLDER)
    }

    fn pattern_variable(&mut self, syntax: &Syntax, name: &str, wanted: Sort) -> Slot {
        // Another branch of an `either` may have made the slot.
        let is_named =
            |slot: &Slot| &*self.variables[*slot].0 == name && !self.out_of_scope.contains(slot);
        let made = (0..self.variables.len()).rfind(is_named);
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
            (_, Some(("list", items))) => {
                let items = items.iter().map(|item| self.constant(item, Sort::Any));
                Some(Value::list(items))
            }
            _ => None,
        };
        match &value {
            Some(value) => self.check_sort(syntax, wanted, sort_of(value)),
            None if spliced(syntax).is_some() => self.report(
                syntax,
                format!("`{syntax}` can stand only in a `list`, or among the arguments of an op"),
            ),
            None => self.report(
                syntax,
                format!("expected a constant, not `{syntax}`; variables start with `?`"),
            ),
        }
        value.unwrap_or_default()
    }

    /// One of a sequence of patterns, which may stand for several values.
    fn member(&mut self, item: &Syntax, wanted: Sort, association: Association) -> Pattern {
        if let Some(name) = spliced(item) {
            return Pattern::Splice(self.pattern_variable(item, name, Sort::List));
        }
        match item.call() {
            Some(("each", arguments)) if !self.library.names.contains_key("each") => {
                self.repeat(item, arguments, wanted, association)
            }
            _ => self.pattern(item, wanted, association),
        }
    }

    /// `(each (?variable...) pattern)`. After it, each of those variables is a list.
    fn repeat(
        &mut self,
        call: &Syntax,
        arguments: &[Syntax],
        wanted: Sort,
        association: Association,
    ) -> Pattern {
        let [
            Syntax {
                shape: Shape::List(listed),
                ..
            },
            item,
        ] = arguments
        else {
            self.report(call, "expected `(each (?variable...) pattern)`");
            return PLACEHOLDER;
        };
        let first = self.variables.len();
        let expansions = self.expansions;
        for variable in listed.iter() {
            self.bind_variable(variable, Sort::Any);
            // It has no value until the pattern binds it.
            self.visible.pop();
        }
        let item = self.pattern(item, wanted, association);

        // What an abbreviation within the pattern has for itself may differ from item to item too.
        let is_own = |&slot: &Slot| {
            slot < first + listed.len() || serial_of(&self.variables[slot].0) > Some(expansions)
        };
        let own: Vec<Slot> = (first..self.variables.len()).filter(is_own).collect();
        self.visible.retain(|slot| !own.contains(slot));
        self.out_of_scope.extend(&own);

        let mut collected = Vec::new();
        for (slot, variable) in (first..).zip(listed.iter()) {
            let list = self.pattern_variable(variable, &variable.to_string(), Sort::List);
            collected.push((slot, list));
        }
        Pattern::Repeat(Box::new(Repeat {
            item,
            own,
            collected,
        }))
    }

    fn compound(
        &mut self,
        call: &Syntax,
        name: &str,
        arguments: &[Syntax],
        wanted: Sort,
        association: Association,
    ) -> (Pattern, Sort) {
        if name.contains('.') {
            let pattern = self.foreign(name, arguments, 0, association);
            return (pattern, Sort::Tensor);
        }
        if self.is_composite(name) {
            return (self.op(call, name, arguments, association), Sort::Tensor);
        }
        if let Some(operator) = Operator::named(name) {
            return (self.dim_operator(call, operator, arguments), Sort::Dim);
        }
        match (name, arguments) {
            ("list", _) => {
                let sort = wanted.item().unwrap_or(Sort::Any);
                let items = arguments
                    .iter()
                    .map(|item| self.member(item, sort, association));
                (Pattern::List(items.collect()), Sort::List)
            }
            ("either", [_, ..]) => (self.either(arguments, wanted, association), Sort::Any),
            ("as", [variable, inner]) if variable.word().is_some_and(|w| w.starts_with('?')) => {
                let slot = self.pattern_variable(variable, &variable.to_string(), wanted);
                let inner = self.pattern(inner, wanted, association);
                (Pattern::Named(slot, inner.into()), Sort::Any)
            }
            ("if", [inner, guard]) => {
                let inner = self.pattern(inner, wanted, association);
                let guard = self.guard(Effect::When, guard);
                (Pattern::Guarded(inner.into(), guard), Sort::Any)
            }
            ("either" | "as" | "if", _) => {
                let usage = "`(either pattern...)`, `(as ?name pattern)` or `(if pattern guard)`";
                self.report(call, format!("expected {usage}"));
                (PLACEHOLDER, Sort::Any)
            }
            ("each", _) => {
                self.report(call, "`each` can stand only among the items of a `list`");
                (PLACEHOLDER, Sort::Any)
            }
            ("output", _) => (self.output(call, arguments, association), Sort::Tensor),
            _ => (self.op(call, name, arguments, association), Sort::Tensor),
        }
    }

    fn dim_operator(&mut self, call: &Syntax, operator: Operator, operands: &[Syntax]) -> Pattern {
        if operands.len() < 2 || !operator.commutes() {
            self.check_arity(call, &["a", "b"]);
        }
        let operands = operands
            .iter()
            .map(|operand| self.pattern(operand, Sort::Dim, Association::AsWritten));
        let nested = operands.reduce(|a, b| Pattern::Dim(operator, [a, b].into()));
        nested.unwrap_or(PLACEHOLDER)
    }

    fn op(
        &mut self,
        call: &Syntax,
        name: &str,
        arguments: &[Syntax],
        association: Association,
    ) -> Pattern {
        let head = if FUNCTIONS.contains_key(name) && !self.is_composite(name) {
            self.report(
                call,
                format!("the function `{name}` cannot be matched; use it in a `when` or a `where`"),
            );
            None
        } else {
            self.head(call, name)
        };
        // Even after an error the arguments bind their variables, so that their uses are no errors.
        let mut args = Vec::new();
        for (at, argument) in arguments.iter().enumerate() {
            let sort = head.as_ref().map_or(Sort::Any, |(_, sorts)| sorts[at]);
            args.push(match spliced(argument) {
                Some(_) => self.member(argument, sort, association),
                None => self.pattern(argument, sort, association),
            });
        }
        let has_splice = args.iter().any(|arg| matches!(arg, Pattern::Splice(_)));
        match head {
            Some((head, _)) if association == Association::Any && !has_splice => {
                chained(head, args)
            }
            Some((head, _)) => Pattern::Op(head, args),
            None => PLACEHOLDER,
        }
    }

    /// After it, only the variables that every branch binds have a value.
    fn either(&mut self, branches: &[Syntax], wanted: Sort, association: Association) -> Pattern {
        let before = self.visible.clone();
        let mut common: Option<Vec<Slot>> = None;
        let mut compiled = Vec::new();
        for branch in branches {
            compiled.push(self.pattern(branch, wanted, association));
            let bound = std::mem::replace(&mut self.visible, before.clone());
            match &mut common {
                Some(common) => common.retain(|slot| bound.contains(slot)),
                None => common = Some(bound),
            }
        }
        self.visible = common.unwrap_or(before);
        Pattern::Either(compiled)
    }

    /// `(output index (domain.Name ...))`.
    fn output(&mut self, call: &Syntax, arguments: &[Syntax], association: Association) -> Pattern {
        if !self.check_arity(call, &["index", "call"]) {
            return PLACEHOLDER;
        }
        let index = self.output_number(&arguments[0]);
        let compile = |scope: &mut Self, syntax: &Syntax| match syntax.call() {
            Some((name, inputs)) if name.contains('.') => {
                scope.foreign(name, inputs, index, association)
            }
            _ => {
                scope.report(syntax, "expected the call of a foreign op");
                PLACEHOLDER
            }
        };
        let pattern = self.expanded(&arguments[1], &compile);
        pattern.unwrap_or(PLACEHOLDER)
    }

    fn foreign(
        &mut self,
        name: &str,
        arguments: &[Syntax],
        output: usize,
        association: Association,
    ) -> Pattern {
        // The inputs are matched first, so they bind their variables first.
        let mut inputs = Vec::new();
        for argument in arguments {
            if attribute(argument).is_none() {
                inputs.push(self.member(argument, Sort::Tensor, association));
            }
        }
        let mut attributes = Vec::new();
        for argument in arguments {
            let Some((key, parts)) = attribute(argument) else {
                continue;
            };
            let (pattern, default) = match parts {
                [pattern] => (pattern, None),
                [pattern, default] => (pattern, Some(self.constant(default, Sort::Any))),
                _ => {
                    self.report(
                        argument,
                        format!("expected `(:{key} pattern)` or `(:{key} pattern default)`"),
                    );
                    continue;
                }
            };
            let pattern = self.pattern(pattern, Sort::Any, Association::AsWritten);
            attributes.push((key.into(), pattern, default));
        }
        Pattern::Foreign {
            name: name.into(),
            inputs,
            attributes,
            output,
        }
    }
}

/// A product or a sum as a chain that takes in the chains among its operands.
fn chained(head: Head, args: Vec<Pattern>) -> Pattern {
    let Head::Fixed(op) = &head else {
        return Pattern::Op(head, args);
    };
    let (names, inverts) = match op.builtin_name() {
        Some(name @ ("mul" | "div")) => (["mul", "div"], name == "div"),
        Some(name @ ("add" | "sub")) => (["add", "sub"], name == "sub"),
        _ => return Pattern::Op(head, args),
    };
    let is_quotient = op.is("div");
    let ops = names.map(Op::primitive);
    let length = |arg: &Pattern| match arg {
        Pattern::Chain(inner, links) if *inner == ops => links.len(),
        _ => 1,
    };
    let absorbs = args.iter().map(length).sum::<usize>() <= MAX_CHAIN;
    let mut links = Vec::new();
    for (arg, inverted) in args.into_iter().zip([false, inverts]) {
        match arg {
            Pattern::Chain(inner, more) if absorbs && inner == ops => {
                for (link, inverted_again) in more {
                    links.push((link, inverted != inverted_again));
                }
            }
            // The matcher drops the 1 of a reciprocal too.
            Pattern::Literal(one) if is_quotient && !inverted && one.as_float() == Some(1.0) => {}
            other => links.push((other, inverted)),
        }
    }
    Pattern::Chain(ops, links)
}
