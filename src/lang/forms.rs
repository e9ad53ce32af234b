//! Compiles the clauses of one form: a rule, a fact, an op, or an example of one.

use super::diagnostic::Diagnostics;
use super::ops::Op;
use super::rules::{Library, Named};
use super::scope::{Scope, attribute};
use super::syntax::Syntax;
use super::tree::*;
use crate::dim::{Dim, identifier};
use crate::error::did_you_mean;
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// The clauses that say what kind a rule is.
const MARKS: [&str; 4] = ["rounds", "lowers", "exports", "furthest"];

/// `(keyword head... => result clause...)`, taken apart.
pub struct Parts<'a> {
    pub form: &'a Syntax,
    pub keyword: &'a str,
    pub name: &'a str,
    pub left: &'a Syntax,
    pub right: &'a Syntax,
    pub clauses: &'a [Syntax],
}

pub fn is_example(clause: &Syntax) -> bool {
    matches!(clause.call(), Some(("example" | "no-match", _)))
}

impl<'a> Parts<'a> {
    fn clauses(&self, keyword: &str) -> impl Iterator<Item = (&'a Syntax, &'a [Syntax])> {
        self.clauses.iter().filter_map(move |clause| {
            Some((clause, clause.call().filter(|call| call.0 == keyword)?.1))
        })
    }
}

impl Scope<'_> {
    /// `?name` or `(?name sort)`.
    pub(super) fn parameter(&mut self, param: &Syntax) {
        let (variable, sort) = match param.list() {
            Some([variable, sort]) => (variable, sort.word().and_then(Sort::named).ok_or(sort)),
            _ => (param, Ok(Sort::Any)),
        };
        if variable
            .word()
            .is_some_and(|name| self.lookup(name).is_some())
        {
            self.report(
                variable,
                format!("duplicate name: `{variable}` is already a parameter"),
            );
        }
        let sort = sort.map_err(|sort| {
            self.report(
                sort,
                format!("unknown sort `{sort}`; try `tensor`, `int`, `dims` or `float`"),
            )
        });
        self.bind_variable(variable, sort.unwrap_or(Sort::Any));
    }

    /// The `when` and `where` clauses, in order, and the result. The form also allows `others`.
    pub(super) fn body(&mut self, parts: &Parts, wanted: Sort, others: &[&str]) -> Body {
        let mut clauses = Vec::new();
        for clause in parts.clauses {
            match clause.call().unwrap_or_default() {
                ("when", guards) => {
                    clauses.extend(guards.iter().map(|guard| self.guard(Effect::When, guard)))
                }
                ("require", conditions) if others.contains(&"require") => {
                    clauses.extend(
                        conditions
                            .iter()
                            .map(|condition| self.guard(Effect::Require, condition)),
                    );
                }
                ("where", [variable, value]) => {
                    let (expr, sort) = self.typed(value, Sort::Any);
                    let effect = Effect::Where(self.bind_variable(variable, sort));
                    clauses.push(Clause {
                        effect,
                        expr,
                        text: value.to_string(),
                    });
                }
                ("where", _) => drop(self.report(clause, "expected `(where ?name value)`".into())),
                (keyword, _) if is_example(clause) || others.contains(&keyword) => {}
                (keyword, _) => {
                    let known = [&["when", "where", "example", "no-match"], others].concat();
                    let hint = did_you_mean(keyword, &known);
                    self.report(
                        clause,
                        format!("expected a clause ({}){hint}", known.join(", ")),
                    );
                }
            }
        }
        let result = self.expr(parts.right, wanted);
        Body {
            variables: std::mem::take(&mut self.variables),
            clauses,
            result,
        }
    }

    pub(super) fn rule(&mut self, parts: &Parts) -> Rule {
        for (clause, items) in parts.clauses("for") {
            let [variable, members @ ..] = items else {
                continue;
            };
            let (slot, mut ops) = (self.bind_variable(variable, Sort::Int), Vec::new());
            self.visible.pop();
            self.members(members, &mut ops, 0);
            if members.is_empty() {
                self.report(clause, "expected `(for ?op op...)`".into());
            }
            self.choices.push((slot, ops.into()));
        }
        let [rounds, lowers, exports, furthest] =
            MARKS.map(|mark| parts.clauses(mark).next().is_some());
        let errors = self.errors.len();
        let pattern = self.pattern(parts.left, Sort::Any, rounds);
        let roots = pattern.roots();
        let on_dims = roots.iter().all(|root| matches!(root, Root::Dim(_)));
        if self.errors.len() == errors
            && (roots.contains(&Root::Other)
                || (!on_dims && roots.iter().any(|root| matches!(root, Root::Dim(_)))))
        {
            self.report(
                parts.left,
                "a pattern starts with an op, or with an operator on sizes".into(),
            );
        }
        let body = self.body(
            parts,
            if on_dims { Sort::Dim } else { Sort::Tensor },
            &[&["for"][..], &MARKS].concat(),
        );
        Rule {
            pattern,
            body,
            rounds,
            lowers: lowers || exports,
            exports,
            furthest,
        }
    }

    /// The ops that `names` stand for, families spelled out.
    fn members(&mut self, names: &[Syntax], ops: &mut Vec<Op>, depth: usize) {
        for member in names {
            match self.library.names.get(&*member.to_string()) {
                Some(Named::Family(_)) if depth == 4 => {
                    drop(self.report(member, "families nest more than 4 deep".into()))
                }
                Some(Named::Family(inner)) => self.members(inner, ops, depth + 1),
                _ => match self.library.op(&member.to_string()) {
                    Ok(op) => ops.extend((!ops.contains(op)).then(|| op.clone())),
                    Err(message) => drop(self.report(member, message)),
                },
            }
        }
    }

    pub(super) fn fact(&mut self, parts: &Parts) -> Fact {
        let (sign, sides) = match parts.left.call() {
            Some((sign, [left, right])) => (
                ["=", "!=", "<="].into_iter().find(|own| *own == sign),
                [left, right],
            ),
            _ => (None, [parts.left; 2]),
        };
        if sign.is_none() {
            self.report(
                parts.left,
                "a premise compares two sizes with `=`, `!=` or `<=`".into(),
            );
        }
        let sides = sides.map(|side| self.pattern(side, Sort::Dim, false));
        Fact {
            sign: sign.unwrap_or("="),
            sides,
            body: self.body(parts, Sort::Bool, &[]),
        }
    }

    pub(super) fn definition(&mut self, parts: &Parts) -> Definition {
        let params = parts.left.call().unwrap_or_default().1;
        let (mut inputs, mut attributes) = (Vec::new(), Vec::new());
        for param in params.iter().filter(|param| attribute(param).is_none()) {
            let (presence, name, sort) = match (
                param.word().map(|word| word.strip_suffix("...")),
                param.call(),
            ) {
                (Some(Some(name)), _) => (Presence::Rest, name.into(), Sort::Tensors),
                (_, Some((name, [mark]))) if mark.word() == Some("none") => {
                    (Presence::Optional, name.into(), Sort::Any)
                }
                _ => (Presence::Required, param.to_string(), Sort::Tensor),
            };
            if !name.starts_with('?') {
                self.report(
                    param,
                    "expected `?input`, `(?optional none)`, `?rest...` or `(:attribute ?name default)`"
                        .into(),
                );
            }
            self.bind(&name, sort);
            inputs.push(presence);
        }
        for (param, (key, rest)) in params
            .iter()
            .filter_map(|param| Some((param, attribute(param)?)))
        {
            let slot = self.bind_variable(
                rest.first().filter(|_| rest.len() <= 2).unwrap_or(param),
                Sort::Any,
            );
            self.attributes.push(slot);
            attributes.push((
                key.into(),
                rest.get(1).map(|default| self.constant(default, Sort::Any)),
            ));
        }
        let since = parts.clauses("since").last().map_or(0, |(clause, items)| {
            self.constant(items.first().unwrap_or(clause), Sort::Int)
                .as_int()
                .unwrap_or(0)
        });
        Definition {
            since,
            inputs,
            attributes,
            body: self.body(parts, Sort::Any, &["require", "since"]),
        }
    }
}

/// `(example (declaration...) start => goal)` or `(no-match (declaration...) start)`.
pub fn example(library: &Library, errors: &mut Diagnostics, clause: &Syntax) -> Option<Example> {
    let (head, items) = clause.call()?;
    let fires = head == "example";
    let symbol = |word: &str| (identifier(word) == word).then(|| Value::from(Dim::symbol(word)));
    let mut scope = Scope::within(library, errors);
    scope.words = &symbol;
    let (declarations, start, goal) = match items {
        [declarations, start, to, goal] if fires && to.word() == Some("=>") => {
            (declarations.list(), start, Some(goal))
        }
        [declarations, start] => (declarations.list(), start, None),
        _ => (None, clause, None),
    };
    let Some(declarations) = declarations else {
        let goal = if fires { " => goal" } else { "" };
        scope.report(
            clause,
            format!("expected `({head} ((x f32 N 3)...) start{goal})`"),
        );
        return None;
    };
    let (assumed, declared): (Vec<_>, Vec<_>) = declarations
        .iter()
        .partition(|d| matches!(d.call(), Some(("assume", _))));
    let tensors: Vec<_> = declared
        .iter()
        .filter_map(|declaration| scope.declaration(declaration))
        .collect();
    let conditions = assumed
        .iter()
        .flat_map(|assumption| assumption.call().unwrap_or_default().1);
    let assumptions = conditions
        .map(|condition| scope.expr(condition, Sort::Bool))
        .collect();
    let (start, goal) = (
        scope.expr(start, Sort::Any),
        goal.map(|goal| scope.expr(goal, Sort::Any)),
    );
    Some(Example {
        at: clause.at.clone(),
        tensors,
        variables: scope.variables.len(),
        assumptions,
        start,
        goal,
        fires,
    })
}

impl Scope<'_> {
    fn declaration(&mut self, syntax: &Syntax) -> Option<Declaration> {
        let (name, rest) = syntax.call().unwrap_or_default();
        let constant = rest.first().and_then(Syntax::word) == Some("const");
        let (dtype, sizes) = rest[usize::from(constant)..]
            .split_first()
            .unwrap_or((syntax, &[]));
        let shape: Option<Vec<Dim>> = sizes.iter().map(|size| size.word()?.parse().ok()).collect();
        let fixed = |shape: &Vec<Dim>| !constant || shape.iter().all(|dim| dim.as_size().is_some());
        let declared = dtype.word().and_then(DType::named).zip(shape.filter(fixed));
        if declared.is_none() {
            self.report(
                syntax,
                "expected an input such as `(x f32 N 3)`, or a constant such as `(w const f32 4 3)`".into(),
            );
        }
        self.bind(name, Sort::Tensor);
        declared.map(|(dtype, shape)| Declaration {
            name: name.into(),
            constant,
            dtype,
            shape,
        })
    }
}
