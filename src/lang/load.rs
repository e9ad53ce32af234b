//! Turns the forms of rule files into entries of a library.
//!
//! Names are collected from all files first, so no form depends on its place.

use std::sync::Arc;

use indexmap::IndexMap;

use super::diagnostic::{Diagnostics, Source};
use super::ops::{Composite, Op};
use super::rules::{Library, Named, Rules};
use super::scope::{SPECIAL, Scope, attribute};
use super::syntax::{MAX_DEPTH, Reader, Syntax};
use super::tree::*;
use crate::dim::{Dim, identifier};
use crate::error::{ErrorKind, Result, did_you_mean};
use crate::op::{PRIMITIVES, Sort, Value};
use crate::tensor::DType;

/// The latest version of the language; a file without `(version N)` is version 1.
const VERSION: &str = "1";

/// The clauses that say what kind a rule is.
const MARKS: [&str; 4] = ["rounds", "lowers", "exports", "furthest"];

const FORMS: [&str; 6] = ["rule", "op", "fact", "define", "family", "version"];

/// `(keyword head... => result clause...)`, taken apart.
struct Parts<'a> {
    form: &'a Syntax,
    keyword: &'a str,
    name: &'a str,
    left: &'a Syntax,
    right: &'a Syntax,
    clauses: &'a [Syntax],
}

struct Loader<'a> {
    library: &'a mut Library,
    errors: Diagnostics,
    builtin: bool,
    /// The `op` forms still to compile; `None` while one's own body is being looked through.
    waiting: IndexMap<&'a str, Option<&'a Parts<'a>>>,
}

impl Library {
    pub fn load(&mut self, sources: &[Arc<Source>], builtin: bool) -> Result<()> {
        let mut errors = Diagnostics::default();
        let mut forms = Vec::new();
        for source in sources {
            let mut reader = Reader::new(source.clone());
            forms.extend(std::iter::from_fn(|| reader.next(&mut errors)));
        }
        let parts: Vec<Parts> = forms.iter().filter_map(|form| self.declare(form, &mut errors)).collect();
        let composites = parts.iter().filter(|parts| parts.keyword == "op" && !parts.name.contains('.'));
        let waiting = composites.map(|parts| (parts.name, Some(parts))).collect();
        let mut loader = Loader { library: self, errors, builtin, waiting };
        while let Some((&name, _)) = loader.waiting.last() {
            loader.composite(name, 0);
        }
        parts.iter().for_each(|parts| loader.entry(parts));
        if builtin {
            loader.library.taken.clear();
        }
        loader.errors.finish(ErrorKind::Rules)
    }

    /// Claims a form's name, and stores an abbreviation or a family. Returns any other form.
    fn declare<'a>(&mut self, form: &'a Syntax, errors: &mut Diagnostics) -> Option<Parts<'a>> {
        let (keyword, rest) = form.call().unwrap_or_default();
        let name = rest.first().and_then(|first| first.word().or(first.call().map(|call| call.0)));
        let arrow = |syntax: &Syntax| syntax.word() == Some("=>");
        let mut fail = |message: String| {
            errors.report(&form.at, message);
            None
        };
        let (name, parts) = match (keyword, name, rest) {
            ("version", Some(VERSION), [_]) => return None,
            ("version", ..) => return fail(format!("this eggshape reads rule files of version {VERSION}")),
            ("rule" | "fact", Some(name), [word, left, to, right, clauses @ ..])
                if word.word().is_some() && arrow(to) =>
            {
                (name, Some(Parts { form, keyword, name, left, right, clauses }))
            }
            ("op", Some(name), [left, to, right, clauses @ ..]) if left.call().is_some() && arrow(to) => {
                (name, Some(Parts { form, keyword, name, left, right, clauses }))
            }
            ("define", Some(name), [_, _]) | ("family", Some(name), [_, _, ..]) => (name, None),
            ("rule", ..) => return fail("expected `(rule name pattern => result clause...)`".into()),
            ("fact", ..) => return fail("expected `(fact name premise => conclusion clause...)`".into()),
            ("op", ..) => return fail("expected `(op (name ?parameter...) => body clause...)`".into()),
            ("define", ..) => {
                return fail(
                    "expected `(define name value)` or `(define (name ?parameter...) template)`".into(),
                );
            }
            ("family", ..) => return fail("expected `(family name op...)`".into()),
            _ => {
                return fail(format!(
                    "expected a `rule`, `op`, `fact`, `define` or `family`{}",
                    did_you_mean(keyword, FORMS)
                ));
            }
        };
        let callable = !matches!(keyword, "rule" | "fact");
        if callable
            && (PRIMITIVES.contains_key(name)
                || super::FUNCTIONS.contains_key(name)
                || SPECIAL.contains(&name))
        {
            return fail(format!("duplicate name: `{name}` is part of the language"));
        }
        // A foreign op may have a form for each version and each case.
        let unique = keyword != "op" || !name.contains('.');
        if let Some(first) = unique.then(|| self.taken.insert(name.into(), form.at.clone())).flatten() {
            errors.report(&rest[0].at, format!("duplicate name: `{name}` is already defined at {first}"));
        }
        let named = match keyword {
            "family" => Named::Family(rest[1..].into()),
            "define" => {
                let params = rest[0]
                    .call()
                    .map(|(_, params)| params.iter().map(|param| param.to_string().into()).collect());
                Named::Abbreviation((params, rest[1].clone()).into())
            }
            _ => return parts,
        };
        self.names.insert(name.into(), named);
        None
    }
}

impl<'a> Loader<'a> {
    /// Compiles the `op` form called `name`, after the ops that it uses.
    fn composite(&mut self, name: &str, depth: usize) {
        let Some(parts) = self.waiting.get_mut(name).and_then(Option::take) else { return };
        let clauses = parts.clauses.iter().filter(|clause| !is_example(clause));
        let (mut unseen, mut seen): (Vec<Syntax>, _) =
            (clauses.chain([parts.right]).cloned().collect(), Vec::new());
        while let Some(syntax) = unseen.pop() {
            unseen.extend(syntax.list().unwrap_or_default().iter().skip(1).cloned());
            let Some(used) = syntax.word().or(syntax.call().map(|call| call.0)) else { continue };
            match (self.waiting.get(used), self.library.names.get(used)) {
                (Some(_), _) if syntax.word().is_some() => {}
                (Some(None), _) => {
                    self.errors.report(&syntax.at, format!("op `{used}` is defined in terms of itself"))
                }
                (Some(_), _) if depth < MAX_DEPTH => self.composite(used, depth + 1),
                (_, Some(Named::Abbreviation(abbreviation))) if !seen.contains(&used.to_owned()) => {
                    seen.push(used.to_owned());
                    unseen.push(abbreviation.1.clone());
                }
                _ => {}
            }
        }
        let mut scope = Scope::within(self.library, &mut self.errors);
        scope.errors.within(format!("op `{name}`"));
        let params = parts.left.call().unwrap_or_default().1;
        params.iter().for_each(|param| scope.parameter(param));
        let body = scope.body(parts, Sort::Tensor, &["require"]);
        let params =
            body.variables[..params.len()].iter().map(|(name, sort)| (name[1..].into(), *sort)).collect();
        let nesting = 1 + body.ops().iter().map(Op::nesting).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            self.errors
                .report(&parts.form.at, format!("ops are defined by ops more than {MAX_NESTING} deep"));
        }
        let composite = Composite {
            name: name.into(),
            params,
            body,
            builtin: self.builtin,
            nesting: nesting % (MAX_NESTING + 1),
        };
        self.library.names.insert(name.into(), Named::Op(Op::Composite(composite.into())));
        self.waiting.swap_remove(name);
    }

    fn entry(&mut self, parts: &Parts) {
        self.errors.within(format!("{} `{}`", parts.keyword, parts.name));
        let mut scope = Scope::within(self.library, &mut self.errors);
        let form = match (parts.keyword, self.library.names.get(parts.name)) {
            ("rule", _) => Form::Rule(scope.rule(parts)),
            ("fact", _) => Form::Fact(scope.fact(parts)),
            (_, Some(Named::Op(Op::Composite(composite)))) => Form::Op(composite.clone()),
            _ => Form::Definition(self.defer(parts, |library, errors, form| {
                let Some((keyword, [left, _, right, clauses @ ..])) = form.call() else {
                    unreachable!("the form was taken apart when it was declared")
                };
                Scope::within(library, errors).definition(&Parts {
                    form,
                    keyword,
                    name: "",
                    left,
                    right,
                    clauses,
                })
            })),
        };
        let examples = self.defer(parts, |library, errors, form| {
            let clauses = form.list().unwrap_or_default().iter().skip(4).filter(|clause| is_example(clause));
            clauses.filter_map(|clause| example(library, errors, clause)).collect()
        });
        if matches!(form, Form::Definition(_)) {
            self.library.definitions.entry(parts.name.into()).or_default().push(self.library.entries.len());
        }
        let entry = Entry {
            name: parts.name.into(),
            at: parts.form.at.clone(),
            builtin: self.builtin,
            form,
            examples,
        };
        self.library.entries.push(entry.into());
    }

    /// Compiles part of a form: now if it is a user's, whose errors are due, and otherwise on first use.
    fn defer<T: Send + 'static>(
        &mut self,
        parts: &Parts,
        compile: fn(&Library, &mut Diagnostics, &Syntax) -> T,
    ) -> Deferred<T> {
        if !self.builtin {
            let compiled = compile(self.library, &mut self.errors, parts.form);
            return Deferred::new(Box::new(|| compiled));
        }
        let form = parts.form.clone();
        Deferred::new(Box::new(move || {
            let mut errors = Diagnostics::default();
            let compiled = compile(Rules::builtin().library(), &mut errors, &form);
            errors
                .finish(ErrorKind::Rules)
                .unwrap_or_else(|error| panic!("the built-in rules load:\n{error}"));
            compiled
        }))
    }
}

/// How deep ops may be defined by other ops.
const MAX_NESTING: usize = 16;

fn is_example(clause: &Syntax) -> bool {
    matches!(clause.call(), Some(("example" | "no-match", _)))
}

impl<'a> Parts<'a> {
    fn clauses(&self, keyword: &str) -> impl Iterator<Item = (&'a Syntax, &'a [Syntax])> {
        self.clauses
            .iter()
            .filter_map(move |clause| Some((clause, clause.call().filter(|call| call.0 == keyword)?.1)))
    }
}

impl Scope<'_> {
    /// `?name` or `(?name sort)`.
    fn parameter(&mut self, param: &Syntax) {
        let (variable, sort) = match param.list() {
            Some([variable, sort]) => (variable, sort.word().and_then(Sort::named).ok_or(sort)),
            _ => (param, Ok(Sort::Any)),
        };
        if variable.word().is_some_and(|name| self.lookup(name).is_some()) {
            self.report(variable, format!("duplicate name: `{variable}` is already a parameter"));
        }
        let sort = sort.map_err(|sort| {
            self.report(sort, format!("unknown sort `{sort}`; try `tensor`, `int`, `dims` or `float`"))
        });
        self.bind_variable(variable, sort.unwrap_or(Sort::Any));
    }

    /// The `when` and `where` clauses, in order, and the result. The form also allows `others`.
    fn body(&mut self, parts: &Parts, wanted: Sort, others: &[&str]) -> Body {
        let mut clauses = Vec::new();
        for clause in parts.clauses {
            match clause.call().unwrap_or_default() {
                ("when", guards) => {
                    clauses.extend(guards.iter().map(|guard| self.guard(Effect::When, guard)))
                }
                ("require", conditions) if others.contains(&"require") => {
                    clauses.extend(conditions.iter().map(|condition| self.guard(Effect::Require, condition)));
                }
                ("where", [variable, value]) => {
                    let (expr, sort) = self.typed(value, Sort::Any);
                    let effect = Effect::Where(self.bind_variable(variable, sort));
                    clauses.push(Clause { effect, expr, text: value.to_string() });
                }
                ("where", _) => drop(self.report(clause, "expected `(where ?name value)`".into())),
                (keyword, _) if is_example(clause) || others.contains(&keyword) => {}
                (keyword, _) => {
                    let known = [&["when", "where", "example", "no-match"], others].concat();
                    let hint = did_you_mean(keyword, &known);
                    self.report(clause, format!("expected a clause ({}){hint}", known.join(", ")));
                }
            }
        }
        let result = self.expr(parts.right, wanted);
        Body { variables: std::mem::take(&mut self.variables), clauses, result }
    }

    fn rule(&mut self, parts: &Parts) -> Rule {
        for (clause, items) in parts.clauses("for") {
            let [variable, members @ ..] = items else { continue };
            let (slot, mut ops) = (self.bind_variable(variable, Sort::Int), Vec::new());
            self.visible.pop();
            self.members(members, &mut ops, 0);
            if members.is_empty() {
                self.report(clause, "expected `(for ?op op...)`".into());
            }
            self.choices.push((slot, ops.into()));
        }
        let [rounds, lowers, exports, furthest] = MARKS.map(|mark| parts.clauses(mark).next().is_some());
        let errors = self.errors.len();
        let pattern = self.pattern(parts.left, Sort::Any, rounds);
        let roots = pattern.roots();
        let on_dims = roots.iter().all(|root| matches!(root, Root::Dim(_)));
        if self.errors.len() == errors
            && (roots.contains(&Root::Other)
                || (!on_dims && roots.iter().any(|root| matches!(root, Root::Dim(_)))))
        {
            self.report(parts.left, "a pattern starts with an op, or with an operator on sizes".into());
        }
        let body = self.body(
            parts,
            if on_dims { Sort::Dim } else { Sort::Tensor },
            &[&["for"][..], &MARKS].concat(),
        );
        Rule { pattern, body, rounds, lowers: lowers || exports, exports, furthest }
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

    fn fact(&mut self, parts: &Parts) -> Fact {
        let (sign, sides) = match parts.left.call() {
            Some((sign, [left, right])) => {
                (["=", "!=", "<="].into_iter().find(|own| *own == sign), [left, right])
            }
            _ => (None, [parts.left; 2]),
        };
        if sign.is_none() {
            self.report(parts.left, "a premise compares two sizes with `=`, `!=` or `<=`".into());
        }
        let sides = sides.map(|side| self.pattern(side, Sort::Dim, false));
        Fact { sign: sign.unwrap_or("="), sides, body: self.body(parts, Sort::Bool, &[]) }
    }

    fn definition(&mut self, parts: &Parts) -> Definition {
        let params = parts.left.call().unwrap_or_default().1;
        let (mut inputs, mut attributes) = (Vec::new(), Vec::new());
        for param in params.iter().filter(|param| attribute(param).is_none()) {
            let (presence, name, sort) =
                match (param.word().map(|word| word.strip_suffix("...")), param.call()) {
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
        for (param, (key, rest)) in params.iter().filter_map(|param| Some((param, attribute(param)?))) {
            let slot =
                self.bind_variable(rest.first().filter(|_| rest.len() <= 2).unwrap_or(param), Sort::Any);
            self.attributes.push(slot);
            attributes.push((key.into(), rest.get(1).map(|default| self.constant(default, Sort::Any))));
        }
        let since = parts.clauses("since").last().map_or(0, |(clause, items)| {
            self.constant(items.first().unwrap_or(clause), Sort::Int).as_int().unwrap_or(0)
        });
        Definition { since, inputs, attributes, body: self.body(parts, Sort::Any, &["require", "since"]) }
    }
}

/// `(example (declaration...) start => goal)` or `(no-match (declaration...) start)`.
fn example(library: &Library, errors: &mut Diagnostics, clause: &Syntax) -> Option<Example> {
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
        scope.report(clause, format!("expected `({head} ((x f32 N 3)...) start{goal})`"));
        return None;
    };
    let (assumed, declared): (Vec<_>, Vec<_>) =
        declarations.iter().partition(|d| matches!(d.call(), Some(("assume", _))));
    let tensors: Vec<_> = declared.iter().filter_map(|declaration| scope.declaration(declaration)).collect();
    let conditions = assumed.iter().flat_map(|assumption| assumption.call().unwrap_or_default().1);
    let assumptions = conditions.map(|condition| scope.expr(condition, Sort::Bool)).collect();
    let (start, goal) = (scope.expr(start, Sort::Any), goal.map(|goal| scope.expr(goal, Sort::Any)));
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
        let (dtype, sizes) = rest[usize::from(constant)..].split_first().unwrap_or((syntax, &[]));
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
        declared.map(|(dtype, shape)| Declaration { name: name.into(), constant, dtype, shape })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_deferred_of_the_built_in_forms_compiles() {
        let (mut examples, mut inputs) = (0, 0);
        for (entry, _) in Rules::builtin().entries() {
            examples += entry.examples.len();
            if let Form::Definition(definition) = &entry.form {
                inputs += definition.inputs.len();
            }
        }
        assert!(examples > 0 && inputs > 0);
    }
}
