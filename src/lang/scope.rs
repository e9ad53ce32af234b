//! Compiles expressions: resolves names, numbers variables and checks sorts.
//!
//! An error is reported and replaced by a placeholder, so that one run finds them all.

use std::sync::Arc;

use super::diagnostic::Diagnostics;
use super::functions::{FUNCTIONS, Function};
use super::ops::Op;
use super::rules::{Library, Named};
use super::syntax::{Shape, Syntax};
use super::tree::{Clause, Effect, Expr, Head, Outputs, Slot};
use crate::dim::Operator;
use crate::error::{did_you_mean, join};
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// An expression, and the sort of its value as far as that is known.
pub(super) type Typed = (Expr, Sort);

/// What stands for an expression with an error.
pub(super) const PLACEHOLDER: Typed = (Expr::Literal(Value::None), Sort::Any);

/// The names that one form can see.
pub struct Scope<'a> {
    pub(super) library: &'a Library,
    pub errors: &'a mut Diagnostics,
    pub variables: Vec<(Arc<str>, Sort)>,
    /// The variables that have a value at this point, innermost last.
    pub(super) visible: Vec<Slot>,
    /// The variables of `for` clauses, each with its ops.
    pub(super) choices: Vec<(Slot, Arc<[Op]>)>,
    /// The variables of attributes. One may be a number where a tensor is wanted, so uses tell nothing.
    pub(super) attributes: Vec<Slot>,
    /// The variables of single items of the repeated patterns that have ended.
    pub(super) out_of_scope: Vec<Slot>,
    /// What a bare word means, such as a tensor of a graph or the symbol of a size.
    pub words: &'a dyn Fn(&str) -> Option<Value>,
    /// How deep the syntax being compiled is nested, with abbreviations expanded.
    pub(super) depth: usize,
    /// How many abbreviations have been expanded.
    pub(super) expansions: usize,
}

/// A number, a truth value, `none` or a dtype.
pub fn literal(word: &str) -> Option<Value> {
    let digits = word.trim_start_matches(['-', '+', '.']);
    let is_number = digits.starts_with(|first: char| first.is_ascii_digit());
    let float = || word.parse::<f64>().ok().map(Value::from);
    match word {
        "true" => Some(true.into()),
        "false" => Some(false.into()),
        "none" => Some(Value::None),
        "inf" | "-inf" | "nan" => float(),
        _ if is_number => word.parse::<i64>().ok().map(Value::from).or_else(float),
        _ => DType::named(word).map(Value::from),
    }
}

pub(super) fn sort_of(value: &Value) -> Sort {
    let narrowest_first = [
        Sort::Tensor,
        Sort::Int,
        Sort::Dim,
        Sort::Float,
        Sort::Bool,
        Sort::DType,
        Sort::Text,
    ];
    let found = narrowest_first.into_iter().find(|sort| sort.admits(value));
    found.unwrap_or(Sort::Any)
}

/// Whether a value of sort `found` may, at some sizes, serve where `wanted` is.
fn fits(wanted: Sort, found: Sort) -> bool {
    if wanted == found || wanted == Sort::Any || found == Sort::Any {
        return true;
    }
    let is_integer = |sort| matches!(sort, Sort::Int | Sort::Axis | Sort::Dim);
    match (wanted.item(), found.item()) {
        // A number becomes a tensor only as an operand of its own, never within a list.
        (Some(Sort::Tensor), Some(found)) => matches!(found, Sort::Tensor | Sort::Any),
        (Some(wanted), Some(found)) => fits(wanted, found),
        _ if is_integer(found) => {
            is_integer(wanted) || matches!(wanted, Sort::Tensor | Sort::Float)
        }
        _ => wanted == Sort::Tensor && matches!(found, Sort::Float | Sort::Bool | Sort::Array),
    }
}

/// The variable of `?items...`.
pub(super) fn spliced(syntax: &Syntax) -> Option<&str> {
    syntax.word()?.strip_suffix("...")
}

/// The name and the rest of `(:name ...)`.
pub(super) fn attribute(syntax: &Syntax) -> Option<(&str, &[Syntax])> {
    let (head, rest) = syntax.call()?;
    Some((head.strip_prefix(':')?, rest))
}

impl<'a> Scope<'a> {
    pub(super) fn within(library: &'a Library, errors: &'a mut Diagnostics) -> Self {
        Self {
            library,
            errors,
            variables: Vec::new(),
            visible: Vec::new(),
            choices: Vec::new(),
            attributes: Vec::new(),
            out_of_scope: Vec::new(),
            words: &|_| None,
            depth: 0,
            expansions: 0,
        }
    }

    pub fn report(&mut self, at: &Syntax, message: impl Into<String>) {
        self.errors.report(&at.at, message.into());
    }

    pub(super) fn check_sort(&mut self, syntax: &Syntax, wanted: Sort, found: Sort) {
        if fits(wanted, found) {
            return;
        }
        let shown = match syntax.call() {
            Some((head, _)) => format!("({head} ...)"),
            None => syntax.to_string(),
        };
        self.report(
            syntax,
            format!("expected {wanted}, but `{shown}` is {found}"),
        );
    }

    /// Whether `call` has an argument for each of `params`. If not, that is reported.
    pub(super) fn check_arity(&mut self, call: &Syntax, params: &[&str]) -> bool {
        let Some((head, arguments)) = call.call() else {
            return true;
        };
        let wanted = params.len();
        let found = arguments.len();
        if wanted != found {
            let plural = if wanted == 1 { "" } else { "s" };
            let listed = join(params, ", ");
            self.report(
                call,
                format!("`{head}` takes {wanted} argument{plural} ({listed}), not {found}"),
            );
        }
        wanted == found
    }

    pub(super) fn bind(&mut self, name: &str, sort: Sort) -> Slot {
        let slot = self.variables.len();
        self.variables.push((name.into(), sort));
        self.visible.push(slot);
        slot
    }

    /// Binds the variable that `syntax` must be.
    pub(super) fn bind_variable(&mut self, syntax: &Syntax, sort: Sort) -> Slot {
        let name = syntax.word().filter(|word| word.starts_with('?'));
        if name.is_none() {
            self.report(
                syntax,
                format!("expected a variable such as `?x`, not `{syntax}`"),
            );
        }
        self.bind(name.unwrap_or("?"), sort)
    }

    pub(super) fn lookup(&self, name: &str) -> Option<Slot> {
        let mut innermost_first = self.visible.iter().rev().copied();
        innermost_first.find(|&slot| &*self.variables[slot].0 == name)
    }

    /// The slot and the ops of the variable of a `for` clause.
    pub(super) fn choice(&self, name: &str) -> Option<(Slot, Arc<[Op]>)> {
        let is_named = |(slot, _): &&(Slot, _)| &*self.variables[*slot].0 == name;
        self.choices.iter().find(is_named).cloned()
    }

    /// Whether a rule file has taken `name` for an op, which hides what the language means by it.
    pub(super) fn is_composite(&self, name: &str) -> bool {
        let named = self.library.names.get(name);
        matches!(named, Some(Named::Op(Op::Composite(_))))
    }

    /// Checks a use of a variable. The first use that tells its sort gives it that sort.
    pub(super) fn use_variable(&mut self, syntax: &Syntax, slot: Slot, wanted: Sort) -> Sort {
        if self.variables[slot].1 == Sort::Any && !self.attributes.contains(&slot) {
            self.variables[slot].1 = wanted;
        }
        let sort = self.variables[slot].1;
        self.check_sort(syntax, wanted, sort);
        sort
    }

    pub fn expr(&mut self, syntax: &Syntax, wanted: Sort) -> Expr {
        self.typed(syntax, wanted).0
    }

    pub(super) fn guard(&mut self, effect: Effect, syntax: &Syntax) -> Clause {
        Clause {
            effect,
            expr: self.expr(syntax, Sort::Bool),
            text: syntax.to_string(),
        }
    }

    pub(super) fn typed(&mut self, syntax: &Syntax, wanted: Sort) -> Typed {
        let compile = |scope: &mut Self, syntax: &Syntax| {
            let (expr, found) = match (&syntax.shape, syntax.call()) {
                (Shape::Text(text), _) => (Expr::Literal(Value::Text(text.clone())), Sort::Text),
                (Shape::Word(word), _) => scope.word(syntax, word, wanted),
                (_, Some((head, arguments))) => scope.call(syntax, head, arguments, wanted),
                _ => {
                    scope.report(
                        syntax,
                        "expected an op or a function; a list is `(list ...)`",
                    );
                    PLACEHOLDER
                }
            };
            scope.check_sort(syntax, wanted, found);
            (expr, found)
        };
        self.expanded(syntax, &compile).unwrap_or(PLACEHOLDER)
    }

    fn word(&mut self, syntax: &Syntax, word: &str, wanted: Sort) -> Typed {
        if let Some(slot) = self.lookup(word) {
            let sort = self.use_variable(syntax, slot, wanted);
            return (Expr::Variable(slot), sort);
        }
        if let Some(value) = literal(word).or_else(|| (self.words)(word)) {
            let sort = sort_of(&value);
            return (Expr::Literal(value), sort);
        }
        let known = self.visible.iter().map(|&slot| &*self.variables[slot].0);
        let hint = did_you_mean(word, known);
        let message = if word.ends_with("...") {
            format!("`{word}` can stand only in a `list`, or among the arguments of an op")
        } else if word.starts_with('?') {
            format!("`{word}` is never bound{hint}")
        } else {
            format!("unknown name `{word}`{hint}")
        };
        self.report(syntax, message);
        PLACEHOLDER
    }

    /// Items that may be spliced.
    pub(super) fn items(&mut self, items: &[Syntax], wanted: Sort) -> Vec<Expr> {
        items.iter().map(|item| self.item(item, wanted)).collect()
    }

    fn item(&mut self, item: &Syntax, wanted: Sort) -> Expr {
        let Some(name) = spliced(item) else {
            return self.expr(item, wanted);
        };
        match self.word(item, name, Sort::List) {
            (Expr::Variable(slot), _) => Expr::Splice(slot),
            _ => PLACEHOLDER.0,
        }
    }

    /// The op that heads `call`, and the sorts of its arguments, if it has as many as it takes.
    pub(super) fn head(&mut self, call: &Syntax, name: &str) -> Option<(Head, Vec<Sort>)> {
        let items = call.list().unwrap_or_default();
        let head = match self.choice(name) {
            Some((slot, ops)) => Ok(Head::Chosen(slot, ops)),
            None if name.starts_with('?') => {
                Err(format!("`{name}` needs a clause `(for {name} op...)`"))
            }
            None => self.library.op(name).map(|op| Head::Fixed(op.clone())),
        };
        let head = match head {
            Ok(head) => head,
            Err(message) => {
                self.report(&items[0], message);
                return None;
            }
        };
        // How many arguments a splice stands for is known only when the op is applied.
        if items.iter().any(|item| spliced(item).is_some()) {
            return Some((head, vec![Sort::Any; items.len() - 1]));
        }
        let first = head.ops().first()?.params();
        let mut sorts: Vec<Sort> = first.iter().map(|(_, sort)| *sort).collect();
        drop(first);
        for op in head.ops() {
            let (names, own): (Vec<&str>, Vec<Sort>) = op.params().into_iter().unzip();
            if !self.check_arity(call, &names) {
                return None;
            }
            for (sort, own) in sorts.iter_mut().zip(own) {
                if *sort != own {
                    *sort = Sort::Any;
                }
            }
        }
        Some((head, sorts))
    }

    fn call(&mut self, call: &Syntax, name: &str, arguments: &[Syntax], wanted: Sort) -> Typed {
        if name.contains('.') {
            return (self.foreign_call(name, arguments), Sort::Tensor);
        }
        if !self.is_composite(name) {
            if let Some(special) = self.special(call, name, wanted) {
                return special;
            }
            if let Some(function) = FUNCTIONS.get(name) {
                return self.function_call(call, function, arguments);
            }
        }
        self.op_call(call, name, arguments)
    }

    fn foreign_call(&mut self, name: &str, arguments: &[Syntax]) -> Expr {
        let mut inputs = Vec::new();
        let mut attributes = Vec::new();
        for argument in arguments {
            let Some((key, values)) = attribute(argument) else {
                inputs.push(self.item(argument, Sort::Any));
                continue;
            };
            if self.check_arity(argument, &["value"]) {
                attributes.push((key.into(), self.expr(&values[0], Sort::Any)));
            }
        }
        Expr::Foreign {
            name: name.into(),
            inputs,
            attributes,
            outputs: Outputs::One(0),
        }
    }

    fn function_call(
        &mut self,
        call: &Syntax,
        function: &'static Function,
        arguments: &[Syntax],
    ) -> Typed {
        let sorts: Vec<Sort> = match function.sorts(arguments.len()) {
            Some(sorts) => sorts.collect(),
            None => {
                self.check_arity(call, &Vec::from_iter(function.usage.split(' ')));
                vec![Sort::Any; arguments.len()]
            }
        };
        // Arithmetic takes sizes or floats, which no one sort says.
        let is_arithmetic =
            function.result == Sort::Any && Operator::named(function.name).is_some();
        let mut args = Vec::new();
        for (argument, sort) in arguments.iter().zip(sorts) {
            let (arg, found) = self.typed(argument, sort);
            if is_arithmetic {
                self.check_sort(argument, Sort::Float, found);
            }
            args.push(arg);
        }
        (Expr::Function(function, args), function.result)
    }

    fn op_call(&mut self, call: &Syntax, name: &str, arguments: &[Syntax]) -> Typed {
        let Some((head, sorts)) = self.head(call, name) else {
            // The arguments may have errors of their own.
            self.items(arguments, Sort::Any);
            return PLACEHOLDER;
        };
        let mut args = Vec::new();
        let mut has_tensor = false;
        for (argument, &sort) in arguments.iter().zip(&sorts) {
            if spliced(argument).is_some() {
                args.push(self.item(argument, sort));
                continue;
            }
            let (arg, found) = self.typed(argument, sort);
            has_tensor |= found == Sort::Tensor;
            args.push(arg);
        }
        // An op of plain numbers gives a number.
        let may_be_number = sorts.first() == Some(&Sort::Tensor) && !has_tensor;
        let sort = if may_be_number {
            Sort::Any
        } else {
            Sort::Tensor
        };
        (Expr::Op(head, args), sort)
    }
}
