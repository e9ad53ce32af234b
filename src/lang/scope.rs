//! Compiles expressions: resolves names, numbers variables and checks sorts.
//!
//! An error is reported and replaced by a placeholder, so that one run finds them all.

use std::sync::Arc;

use super::diagnostic::Diagnostics;
use super::functions::FUNCTIONS;
use super::ops::Op;
use super::rules::{Library, Named};
use super::syntax::{MAX_DEPTH, Shape, Syntax};
use super::tree::{Clause, Each, Effect, Expr, Head, Slot};
use crate::error::{did_you_mean, join};
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// Heads that the language itself interprets.
pub(super) const SPECIAL: [&str; 11] = [
    "list", "if", "and", "or", "proved", "map", "filter", "all", "fold", "either", "as",
];

/// How many abbreviations one form may expand.
const MAX_EXPANSIONS: usize = 1000;

/// Makes a call of its compiled arguments.
type Finish = Box<dyn FnOnce(Vec<Expr>) -> (Expr, Sort)>;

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
    /// What a bare word means, such as a tensor of a graph or the symbol of a size.
    pub words: &'a dyn Fn(&str) -> Option<Value>,
    depth: usize,
    expansions: usize,
}

/// A number, a truth value, `none` or a dtype.
pub fn literal(word: &str) -> Option<Value> {
    let numeric = word
        .trim_start_matches(['-', '+', '.'])
        .starts_with(|c: char| c.is_ascii_digit());
    match word {
        "true" | "false" => Some((word == "true").into()),
        "none" => Some(Value::None),
        "inf" | "-inf" | "nan" => word.parse::<f64>().ok().map(Value::from),
        _ if numeric => word
            .parse::<i64>()
            .map(Value::from)
            .or(word.parse::<f64>().map(Value::from))
            .ok(),
        _ => DType::named(word).map(Value::from),
    }
}

pub(super) fn sort_of(value: &Value) -> Sort {
    let sorts = [
        Sort::Tensor,
        Sort::Int,
        Sort::Dim,
        Sort::Float,
        Sort::Bool,
        Sort::DType,
        Sort::Text,
    ];
    sorts
        .into_iter()
        .find(|sort| sort.admits(value))
        .unwrap_or(Sort::Any)
}

/// Whether a value of sort `found` may, at some sizes, serve where `wanted` is.
fn fits(wanted: Sort, found: Sort) -> bool {
    let integer = |sort| matches!(sort, Sort::Int | Sort::Axis | Sort::Dim);
    match (wanted, found, wanted.item().zip(found.item())) {
        (Sort::Any, ..) | (_, Sort::Any, _) => true,
        (Sort::Tensors, _, Some((_, item))) => matches!(item, Sort::Tensor | Sort::Any),
        (.., Some((wanted, found))) => fits(wanted, found),
        (Sort::Tensor, Sort::Float | Sort::Bool | Sort::Array, _) => true,
        (Sort::Tensor | Sort::Float, ..) if integer(found) => true,
        _ => wanted == found || (integer(wanted) && integer(found)),
    }
}

impl<'a> Scope<'a> {
    pub(super) fn within(library: &'a Library, errors: &'a mut Diagnostics) -> Self {
        let (variables, visible, choices, attributes) = Default::default();
        Self {
            library,
            errors,
            variables,
            visible,
            choices,
            attributes,
            words: &|_| None,
            depth: 0,
            expansions: 0,
        }
    }

    pub fn report(&mut self, at: &Syntax, message: String) -> Expr {
        self.errors.report(&at.at, message);
        Expr::Literal(Value::None)
    }

    pub(super) fn check_sort(&mut self, syntax: &Syntax, wanted: Sort, found: Sort) {
        if !fits(wanted, found) {
            let shown = syntax
                .call()
                .map_or_else(|| syntax.to_string(), |(head, _)| format!("({head} ...)"));
            self.report(
                syntax,
                format!("expected {wanted}, but `{shown}` is {found}"),
            );
        }
    }

    pub(super) fn bind(&mut self, name: &str, sort: Sort) -> Slot {
        self.variables.push((name.into(), sort));
        self.visible.push(self.variables.len() - 1);
        self.variables.len() - 1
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
        self.visible
            .iter()
            .rev()
            .copied()
            .find(|&slot| &*self.variables[slot].0 == name)
    }

    /// Checks a use of a variable. The first use that tells its sort gives it that sort.
    pub(super) fn use_variable(&mut self, syntax: &Syntax, slot: Slot, wanted: Sort) -> Sort {
        if self.variables[slot].1 == Sort::Any && !self.attributes.contains(&slot) {
            self.variables[slot].1 = wanted;
        }
        self.check_sort(syntax, wanted, self.variables[slot].1);
        self.variables[slot].1
    }

    /// Compiles what `syntax` abbreviates, or else `syntax` itself, within the limit on depth.
    pub(super) fn nested<T>(
        &mut self,
        syntax: &Syntax,
        compile: &dyn Fn(&mut Self, &Syntax) -> T,
    ) -> Option<T> {
        if self.depth == 2 * MAX_DEPTH || self.expansions > MAX_EXPANSIONS {
            self.report(
                syntax,
                "abbreviations expand too far; does one contain itself?".into(),
            );
            self.expansions = usize::MAX / 2;
            return None;
        }
        self.depth += 1;
        let compiled = match self.abbreviated(syntax) {
            Some(Some(expanded)) => self.nested(&expanded, compile),
            Some(None) => None,
            None => Some(compile(self, syntax)),
        };
        self.depth -= 1;
        compiled
    }

    fn abbreviated(&mut self, syntax: &Syntax) -> Option<Option<Syntax>> {
        let (name, arguments) = syntax
            .call()
            .or(syntax.word().map(|word| (word, &[][..])))?;
        let Some(Named::Abbreviation(abbreviation)) = self.library.names.get(name) else {
            return None;
        };
        let (params, template) = &**abbreviation;
        if params.is_some() != syntax.list().is_some()
            || (params.is_none() && self.lookup(name).is_some())
        {
            return None;
        }
        let params = params.as_deref().unwrap_or_default();
        self.expansions += 1;
        let fits = self.check_arity(syntax, params.iter().map(|param| &**param).collect());
        let mut room = 100 * MAX_EXPANSIONS;
        let expanded =
            fits.then(|| substitute(template, params, arguments, self.expansions, &mut room));
        if room == 0 {
            self.expansions = usize::MAX / 2;
        }
        Some(expanded)
    }

    pub(super) fn check_arity(&mut self, call: &Syntax, params: Vec<&str>) -> bool {
        let Some((head, arguments)) = call.call() else {
            return true;
        };
        let (wanted, found) = (params.len(), arguments.len());
        if wanted != found {
            let plural = if wanted == 1 { "" } else { "s" };
            self.report(
                call,
                format!(
                    "`{head}` takes {wanted} argument{plural} ({}), not {found}",
                    join(params, ", ")
                ),
            );
        }
        wanted == found
    }

    pub fn expr(&mut self, syntax: &Syntax, wanted: Sort) -> Expr {
        self.typed(syntax, wanted).0
    }

    pub(super) fn typed(&mut self, syntax: &Syntax, wanted: Sort) -> (Expr, Sort) {
        let compile = |scope: &mut Self, syntax: &Syntax| {
            let (expr, found) = match (&syntax.shape, syntax.call()) {
                (Shape::Text(text), _) => (Expr::Literal(Value::Text(text.clone())), Sort::Text),
                (Shape::Word(word), _) => scope.word(syntax, word, wanted),
                (_, Some((head, arguments))) => scope.call(syntax, head, arguments, wanted),
                _ => (
                    scope.report(
                        syntax,
                        "expected an op or a function; a list is `(list ...)`".into(),
                    ),
                    Sort::Any,
                ),
            };
            scope.check_sort(syntax, wanted, found);
            (expr, found)
        };
        self.nested(syntax, &compile)
            .unwrap_or((Expr::Literal(Value::None), Sort::Any))
    }

    fn word(&mut self, syntax: &Syntax, word: &str, wanted: Sort) -> (Expr, Sort) {
        if let Some(slot) = self.lookup(word) {
            return (
                Expr::Variable(slot),
                self.use_variable(syntax, slot, wanted),
            );
        }
        if let Some(value) = literal(word).or_else(|| (self.words)(word)) {
            let sort = sort_of(&value);
            return (Expr::Literal(value), sort);
        }
        let hint = did_you_mean(
            word,
            self.visible.iter().map(|&slot| &*self.variables[slot].0),
        );
        let message = match word.strip_suffix("...") {
            Some(_) => format!("`{word}` can stand only in a `list`"),
            None if word.starts_with('?') => format!("`{word}` is never bound{hint}"),
            None => format!("unknown name `{word}`{hint}"),
        };
        (self.report(syntax, message), Sort::Any)
    }

    /// Items that may be spliced.
    fn items(&mut self, items: &[Syntax], wanted: Sort) -> Vec<Expr> {
        let compile = |item: &Syntax| match item.word().and_then(|word| word.strip_suffix("...")) {
            Some(name) => match self.word(item, name, Sort::List).0 {
                Expr::Variable(slot) => Expr::Splice(slot),
                _ => Expr::Literal(Value::None),
            },
            None => self.expr(item, wanted),
        };
        items.iter().map(compile).collect()
    }

    /// The op that heads `call`, and the sorts of its arguments, if it has as many as it takes.
    pub(super) fn head(&mut self, call: &Syntax, name: &str) -> Option<(Head, Vec<Sort>)> {
        let choice = self
            .choices
            .iter()
            .find(|(slot, _)| &*self.variables[*slot].0 == name);
        let head = match choice {
            Some((slot, ops)) => Ok(Head::Chosen(*slot, ops.clone())),
            None if name.starts_with('?') => {
                Err(format!("`{name}` needs a clause `(for {name} op...)`"))
            }
            None => self.library.op(name).map(|op| Head::Fixed(op.clone())),
        };
        let head = head
            .map_err(|message| self.report(&call.list().unwrap_or_default()[0], message))
            .ok()?;
        let mut sorts: Vec<Sort> = head
            .ops()
            .first()?
            .params()
            .iter()
            .map(|param| param.1)
            .collect();
        for op in head.ops() {
            if !self.check_arity(call, op.params().iter().map(|param| param.0).collect()) {
                return None;
            }
            for (sort, param) in sorts.iter_mut().zip(op.params()) {
                *sort = if *sort == param.1 { *sort } else { Sort::Any };
            }
        }
        Some((head, sorts))
    }

    fn call(
        &mut self,
        call: &Syntax,
        name: &str,
        arguments: &[Syntax],
        wanted: Sort,
    ) -> (Expr, Sort) {
        if let Some(special) = SPECIAL
            .contains(&name)
            .then(|| self.special(call, name, arguments, wanted))
        {
            return special.unwrap_or((Expr::Literal(Value::None), Sort::Any));
        }
        if name.contains('.') {
            let (attributes, inputs): (Vec<_>, Vec<_>) = arguments
                .iter()
                .cloned()
                .partition(|a| attribute(a).is_some());
            let attributes = attributes.iter().filter_map(|syntax| {
                let (key, values) = attribute(syntax)?;
                self.check_arity(syntax, vec!["value"])
                    .then(|| (key.into(), self.expr(&values[0], Sort::Any)))
            });
            let attributes = attributes.collect();
            return (
                Expr::Foreign {
                    name: name.into(),
                    inputs: self.items(&inputs, Sort::Any),
                    attributes,
                },
                Sort::Tensor,
            );
        }
        let (sorts, finish): (Option<Vec<Sort>>, Finish) = match FUNCTIONS.get(name) {
            Some(&function) => {
                let sorts = function.sorts(arguments.len()).map(Iterator::collect);
                if sorts.is_none() {
                    self.check_arity(call, function.usage.split(' ').collect());
                }
                (
                    sorts,
                    Box::new(|args| (Expr::Function(function, args), function.result)),
                )
            }
            None => match self.head(call, name) {
                Some((head, sorts)) => (
                    Some(sorts),
                    Box::new(|args| (Expr::Op(head, args), Sort::Tensor)),
                ),
                None => (None, Box::new(|_| (Expr::Literal(Value::None), Sort::Any))),
            },
        };
        let sort = |at: usize| {
            sorts
                .as_ref()
                .and_then(|sorts| sorts.get(at).copied())
                .unwrap_or(Sort::Any)
        };
        let (args, found): (Vec<_>, Vec<_>) = arguments
            .iter()
            .enumerate()
            .map(|(at, a)| self.typed(a, sort(at)))
            .unzip();
        match finish(args) {
            // An op of plain numbers gives a number.
            (expr @ Expr::Op(..), _)
                if sort(0) == Sort::Tensor && !found.contains(&Sort::Tensor) =>
            {
                (expr, Sort::Any)
            }
            (expr @ Expr::Function(function, _), Sort::Any)
                if crate::dim::Operator::named(function.name).is_some() =>
            {
                for (argument, found) in arguments.iter().zip(found) {
                    self.check_sort(argument, Sort::Float, found);
                }
                (expr, Sort::Any)
            }
            compiled => compiled,
        }
    }

    fn special(
        &mut self,
        call: &Syntax,
        name: &str,
        arguments: &[Syntax],
        wanted: Sort,
    ) -> Option<(Expr, Sort)> {
        let usage = match name {
            "if" => "guard then else",
            "proved" => "guard",
            "map" | "filter" | "all" => "variable list body",
            "fold" => "total start item list body",
            _ => "",
        };
        if !usage.is_empty() && !self.check_arity(call, usage.split(' ').collect()) {
            return None;
        }
        let visible = self.visible.len();
        let compiled = match name {
            "list" => (
                Expr::List(self.items(arguments, wanted.item().unwrap_or(Sort::Any))),
                Sort::List,
            ),
            "and" | "or" => (
                Expr::DecidedBy(
                    name == "or",
                    arguments.iter().map(|a| self.expr(a, Sort::Bool)).collect(),
                ),
                Sort::Bool,
            ),
            "proved" => (
                Expr::Proved(self.expr(&arguments[0], Sort::Bool).into()),
                Sort::Bool,
            ),
            "if" => {
                let parts = [(0, Sort::Bool), (1, wanted), (2, wanted)]
                    .map(|(at, sort)| self.expr(&arguments[at], sort));
                (Expr::If(parts.into()), Sort::Any)
            }
            "map" | "filter" | "all" => {
                let (each, body, result) = match name {
                    "map" => (Each::Map, Sort::Any, Sort::List),
                    "filter" => (Each::Filter, Sort::Bool, Sort::List),
                    _ => (Each::All, Sort::Bool, Sort::Bool),
                };
                let list = self.expr(&arguments[1], Sort::List);
                let slot = self.bind_variable(&arguments[0], Sort::Any);
                (
                    Expr::Each(each, slot, [list, self.expr(&arguments[2], body)].into()),
                    result,
                )
            }
            "fold" => {
                let (start, list) = (
                    self.expr(&arguments[1], Sort::Any),
                    self.expr(&arguments[3], Sort::List),
                );
                let slots = [0, 2].map(|at| self.bind_variable(&arguments[at], Sort::Any));
                (
                    Expr::Fold(
                        slots,
                        [start, list, self.expr(&arguments[4], Sort::Any)].into(),
                    ),
                    Sort::Any,
                )
            }
            _ => (
                self.report(call, format!("`{name}` can stand only in a pattern")),
                Sort::Any,
            ),
        };
        self.visible.truncate(visible);
        Some(compiled)
    }

    pub(super) fn guard(&mut self, effect: Effect, syntax: &Syntax) -> Clause {
        Clause {
            effect,
            expr: self.expr(syntax, Sort::Bool),
            text: syntax.to_string(),
        }
    }
}

/// The name and the rest of `(:name ...)`.
pub(super) fn attribute(syntax: &Syntax) -> Option<(&str, &[Syntax])> {
    let (head, rest) = syntax.call()?;
    Some((head.strip_prefix(':')?, rest))
}

/// A template with its parameters filled in. Its other variables are its own, and get a suffix.
fn substitute(
    template: &Syntax,
    params: &[Arc<str>],
    arguments: &[Syntax],
    serial: usize,
    room: &mut usize,
) -> Syntax {
    fn size(syntax: &Syntax) -> usize {
        1 + syntax
            .list()
            .unwrap_or_default()
            .iter()
            .map(size)
            .sum::<usize>()
    }
    let shape = match &template.shape {
        Shape::Word(word) if word.starts_with('?') => {
            let name = word.trim_end_matches("...");
            let argument = params
                .iter()
                .position(|param| **param == *name)
                .map(|at| &arguments[at]);
            *room = room.saturating_sub(argument.map_or(1, size));
            match (argument, &word[name.len()..]) {
                _ if *room == 0 => Shape::Word(word.clone()),
                (Some(argument), "") => return argument.clone(),
                (Some(argument), dots) => Shape::Word(format!("{argument}{dots}").into()),
                (None, dots) => Shape::Word(format!("{name}#{serial}{dots}").into()),
            }
        }
        Shape::List(items) => Shape::List(
            items
                .iter()
                .map(|item| substitute(item, params, arguments, serial, room))
                .collect(),
        ),
        other => other.clone(),
    };
    Syntax {
        shape,
        at: template.at.clone(),
    }
}
