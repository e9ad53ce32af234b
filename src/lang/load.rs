//! Turns the forms of rule files into entries of a library.
//!
//! Names are collected from all files first, so no form depends on its place.

use std::sync::Arc;

use indexmap::IndexMap;

use super::diagnostic::{Diagnostics, Source};
use super::forms::{Parts, example, is_example};
use super::ops::{Composite, Op};
use super::rules::{Library, Named, Rules};
use super::scope::{SPECIAL, Scope};
use super::syntax::{MAX_DEPTH, Reader, Syntax};
use super::tree::*;
use crate::error::{ErrorKind, Result, did_you_mean};
use crate::op::{PRIMITIVES, Sort};

/// The latest version of the language; a file without `(version N)` is version 1.
const VERSION: &str = "1";

const FORMS: [&str; 6] = ["rule", "op", "fact", "define", "family", "version"];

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
        let parts: Vec<Parts> = forms
            .iter()
            .filter_map(|form| self.declare(form, &mut errors))
            .collect();
        let composites = parts
            .iter()
            .filter(|parts| parts.keyword == "op" && !parts.name.contains('.'));
        let waiting = composites.map(|parts| (parts.name, Some(parts))).collect();
        let mut loader = Loader {
            library: self,
            errors,
            builtin,
            waiting,
        };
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
        let name = rest
            .first()
            .and_then(|first| first.word().or(first.call().map(|call| call.0)));
        let arrow = |syntax: &Syntax| syntax.word() == Some("=>");
        let mut fail = |message: String| {
            errors.report(&form.at, message);
            None
        };
        let (name, parts) = match (keyword, name, rest) {
            ("version", Some(VERSION), [_]) => return None,
            ("version", ..) => {
                return fail(format!(
                    "this eggshape reads rule files of version {VERSION}"
                ));
            }
            ("rule" | "fact", Some(name), [word, left, to, right, clauses @ ..])
                if word.word().is_some() && arrow(to) =>
            {
                (
                    name,
                    Some(Parts {
                        form,
                        keyword,
                        name,
                        left,
                        right,
                        clauses,
                    }),
                )
            }
            ("op", Some(name), [left, to, right, clauses @ ..])
                if left.call().is_some() && arrow(to) =>
            {
                (
                    name,
                    Some(Parts {
                        form,
                        keyword,
                        name,
                        left,
                        right,
                        clauses,
                    }),
                )
            }
            ("define", Some(name), [_, _]) | ("family", Some(name), [_, _, ..]) => (name, None),
            ("rule", ..) => {
                return fail("expected `(rule name pattern => result clause...)`".into());
            }
            ("fact", ..) => {
                return fail("expected `(fact name premise => conclusion clause...)`".into());
            }
            ("op", ..) => {
                return fail("expected `(op (name ?parameter...) => body clause...)`".into());
            }
            ("define", ..) => {
                return fail(
                    "expected `(define name value)` or `(define (name ?parameter...) template)`"
                        .into(),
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
        if let Some(first) = unique
            .then(|| self.taken.insert(name.into(), form.at.clone()))
            .flatten()
        {
            errors.report(
                &rest[0].at,
                format!("duplicate name: `{name}` is already defined at {first}"),
            );
        }
        let named = match keyword {
            "family" => Named::Family(rest[1..].into()),
            "define" => {
                let params = rest[0].call().map(|(_, params)| {
                    params
                        .iter()
                        .map(|param| param.to_string().into())
                        .collect()
                });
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
        let Some(parts) = self.waiting.get_mut(name).and_then(Option::take) else {
            return;
        };
        let clauses = parts.clauses.iter().filter(|clause| !is_example(clause));
        let (mut unseen, mut seen): (Vec<Syntax>, _) =
            (clauses.chain([parts.right]).cloned().collect(), Vec::new());
        while let Some(syntax) = unseen.pop() {
            unseen.extend(syntax.list().unwrap_or_default().iter().skip(1).cloned());
            let Some(used) = syntax.word().or(syntax.call().map(|call| call.0)) else {
                continue;
            };
            match (self.waiting.get(used), self.library.names.get(used)) {
                (Some(_), _) if syntax.word().is_some() => {}
                (Some(None), _) => self.errors.report(
                    &syntax.at,
                    format!("op `{used}` is defined in terms of itself"),
                ),
                (Some(_), _) if depth < MAX_DEPTH => self.composite(used, depth + 1),
                (_, Some(Named::Abbreviation(abbreviation)))
                    if !seen.contains(&used.to_owned()) =>
                {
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
        let params = body.variables[..params.len()]
            .iter()
            .map(|(name, sort)| (name[1..].into(), *sort))
            .collect();
        let nesting = 1 + body.ops().iter().map(Op::nesting).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            self.errors.report(
                &parts.form.at,
                format!("ops are defined by ops more than {MAX_NESTING} deep"),
            );
        }
        let composite = Composite {
            name: name.into(),
            params,
            body,
            builtin: self.builtin,
            nesting: nesting % (MAX_NESTING + 1),
        };
        self.library
            .names
            .insert(name.into(), Named::Op(Op::Composite(composite.into())));
        self.waiting.swap_remove(name);
    }

    fn entry(&mut self, parts: &Parts) {
        self.errors
            .within(format!("{} `{}`", parts.keyword, parts.name));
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
            let clauses = form
                .list()
                .unwrap_or_default()
                .iter()
                .skip(4)
                .filter(|clause| is_example(clause));
            clauses
                .filter_map(|clause| example(library, errors, clause))
                .collect()
        });
        if matches!(form, Form::Definition(_)) {
            self.library
                .definitions
                .entry(parts.name.into())
                .or_default()
                .push(self.library.entries.len());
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
