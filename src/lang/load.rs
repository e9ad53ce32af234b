//! Turns the forms of rule files into entries of a library.
//!
//! Names are collected from all files first, so no form depends on its place.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::abbreviations::Abbreviation;
use super::diagnostic::{Diagnostics, Source};
use super::forms::{Keyword, Parts, example, is_example};
use super::ops::{Composite, Op};
use super::rules::{Library, Named, Rules};
use super::scope::Scope;
use super::syntax::{MAX_DEPTH, Reader, Syntax};
use super::targets;
use super::tree::*;
use crate::error::{ErrorKind, Result, did_you_mean};
use crate::op::Sort;

/// The latest version of the language; a file without `(version N)` is version 1.
const VERSION: &str = "1";

const FORMS: [&str; 7] = [
    "rule", "op", "fact", "define", "family", "target", "version",
];

/// The names that no file may take: the primitives, functions and special forms that the language
/// was first released with. A file's own name hides any later one, so this list never grows.
const RESERVED: &str = include_str!("reserved.txt");

/// How deep ops may be defined by other ops.
const MAX_NESTING: usize = 16;

struct Loader<'a> {
    library: &'a mut Library,
    errors: Diagnostics,
    builtin: bool,
    /// The `op` forms still to compile; `None` while the ops that one uses are being compiled.
    waiting: IndexMap<&'a str, Option<&'a Parts<'a>>>,
}

impl Library {
    pub fn load(&mut self, sources: &[Arc<Source>], builtin: bool) -> Result<()> {
        let mut errors = Diagnostics::default();
        let mut forms = Vec::new();
        for source in sources {
            let open = if builtin {
                Reader::skimming
            } else {
                Reader::new
            };
            let mut reader = open(source.clone());
            while let Some(form) = reader.next(&mut errors) {
                forms.push(form);
            }
        }
        let mut declared = Vec::new();
        let mut targets = Vec::new();
        let mut loader = Loader {
            library: self,
            errors,
            builtin,
            waiting: IndexMap::new(),
        };
        for form in &forms {
            match form.call() {
                Some(("target", [name, ..])) if name.word().is_some() => targets.push(form),
                _ => declared.extend(loader.declare(form)),
            }
        }
        for parts in &declared {
            if parts.keyword == Keyword::Op && !is_foreign(parts.name) {
                loader.waiting.insert(parts.name, Some(parts));
            }
        }
        while let Some((&name, _)) = loader.waiting.last() {
            loader.composite(name, 0);
        }
        for parts in &declared {
            loader.entry(parts);
        }
        for form in targets {
            loader.target(form);
        }
        if builtin {
            // Users may take these names again.
            loader.library.taken.clear();
        }
        loader.errors.finish(ErrorKind::Rules)
    }
}

fn parts_of(form: &Syntax) -> Parts<'_> {
    Parts::of(form).expect("the form was taken apart when it was declared")
}

fn is_foreign(name: &str) -> bool {
    name.contains('.')
}

/// The word that `syntax` is, or the head of the call that it is.
fn name_of(syntax: &Syntax) -> Option<&str> {
    syntax.word().or(syntax.call().map(|(head, _)| head))
}

/// What is wrong with a form that starts with `keyword`, and that could not be taken apart.
fn expected_form(keyword: &str) -> String {
    match keyword {
        "version" => format!("this eggshape reads rule files of version {VERSION}"),
        "rule" => "expected `(rule name pattern => result clause...)`".into(),
        "fact" => "expected `(fact name premise => conclusion clause...)`".into(),
        "op" => "expected `(op (name ?parameter...) => body clause...)`".into(),
        "define" => {
            "expected `(define name value)` or `(define (name ?parameter...) template)`".into()
        }
        "family" => "expected `(family name op...)`".into(),
        "target" => "expected `(target name clause...)`".into(),
        _ => format!(
            "expected a `rule`, `op`, `fact`, `define`, `family` or `target`{}",
            did_you_mean(keyword, FORMS)
        ),
    }
}

impl<'a> Loader<'a> {
    /// Claims a form's name, and stores an abbreviation or a family. Returns any other form.
    fn declare(&mut self, form: &'a Syntax) -> Option<Parts<'a>> {
        let (keyword, items) = form.call().unwrap_or_default();
        if let Some(parts) = Parts::of(form) {
            match parts.keyword {
                // A foreign op may have a form for each version and each case.
                Keyword::Op if is_foreign(parts.name) => {}
                Keyword::Op if self.is_reserved(form, parts.name) => return None,
                _ => self.claim(&items[0], parts.name),
            }
            return Some(parts);
        }
        let (name, named) = match (keyword, items.first().and_then(name_of), items) {
            ("version", Some(VERSION), [_]) => return None,
            ("family", Some(name), [_, members @ ..]) if !members.is_empty() => {
                (name, Named::Family(members.into()))
            }
            ("define", Some(name), [head, template]) => {
                let names =
                    |params: &[Syntax]| params.iter().map(|p| p.to_string().into()).collect();
                let abbreviation = Abbreviation {
                    params: head.call().map(|(_, params)| names(params)),
                    template: template.clone(),
                };
                (name, Named::Abbreviation(abbreviation.into()))
            }
            _ => {
                self.errors.report(&form.at, expected_form(keyword));
                return None;
            }
        };
        if !self.is_reserved(form, name) {
            self.claim(&items[0], name);
            self.library.names.insert(name.into(), named);
        }
        None
    }

    /// Whether `name` is one that no file may take. If so, that is reported.
    fn is_reserved(&mut self, form: &Syntax, name: &str) -> bool {
        let is_reserved = !self.builtin && RESERVED.split_whitespace().any(|word| word == name);
        if is_reserved {
            let message = format!("duplicate name: `{name}` is part of the language");
            self.errors.report(&form.at, message);
        }
        is_reserved
    }

    fn claim(&mut self, head: &Syntax, name: &str) {
        if let Some(first) = self.library.taken.insert(name.into(), head.at.clone()) {
            let message = format!("duplicate name: `{name}` is already defined at {first}");
            self.errors.report(&head.at, message);
        }
    }

    /// Compiles the `op` form called `name`, after the ops that it uses.
    fn composite(&mut self, name: &str, depth: usize) {
        let Some(parts) = self.waiting.get_mut(name).and_then(Option::take) else {
            return;
        };
        self.ops_used_by(parts, depth);

        let mut scope = Scope::within(self.library, &mut self.errors);
        scope.errors.within(format!("op `{name}`"));
        for param in parts.params() {
            scope.parameter(param);
        }
        let opaque = matches!(parts.right.call(), Some(("opaque", _)))
            && !scope.library.names.contains_key("opaque");
        let body = if opaque {
            scope.opaque_body(parts)
        } else {
            scope.body(parts, Sort::Tensor, &["require"])
        };
        let params = body.variables[..parts.params().len()]
            .iter()
            .map(|(variable, sort)| (variable[1..].into(), *sort))
            .collect();
        let mut nesting = 1 + body.ops().iter().map(Op::nesting).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            let message = format!("ops are defined by ops more than {MAX_NESTING} deep");
            self.errors.report(&parts.form.at, message);
            // Or else every op that uses this one would be reported too.
            nesting = 0;
        }
        let composite = Composite {
            name: name.into(),
            params,
            body,
            opaque,
            builtin: self.builtin,
            nesting,
        };
        let op = Named::Op(Op::Composite(composite.into()));
        self.library.names.insert(name.into(), op);
        self.waiting.swap_remove(name);
    }

    /// Compiles the waiting ops that an `op` form calls, itself or through abbreviations.
    fn ops_used_by(&mut self, parts: &Parts, depth: usize) {
        let clauses = parts.clauses.iter().filter(|clause| !is_example(clause));
        let mut pending: Vec<Syntax> = clauses.chain([parts.right]).cloned().collect();
        let mut expanded = IndexSet::new();
        while let Some(syntax) = pending.pop() {
            let items = syntax.list().unwrap_or_default();
            // The head of a call is its name, but the first item of a `cond`'s branch is a call.
            let head = usize::from(syntax.call().is_some());
            pending.extend_from_slice(&items[head..]);
            let Some(used) = name_of(&syntax) else {
                continue;
            };
            match (self.waiting.get(used), self.library.names.get(used)) {
                (Some(_), _) if syntax.word().is_some() => {}
                (Some(None), _) => {
                    let message = format!("op `{used}` is defined in terms of itself");
                    self.errors.report(&syntax.at, message);
                }
                (Some(_), _) if depth < MAX_DEPTH => self.composite(used, depth + 1),
                (_, Some(Named::Abbreviation(abbreviation))) if !expanded.contains(used) => {
                    expanded.insert(used.to_owned());
                    pending.push(abbreviation.template.clone());
                }
                _ => {}
            }
        }
    }

    fn entry(&mut self, parts: &Parts) {
        self.errors
            .within(format!("{} `{}`", parts.keyword.word(), parts.name));
        let exports = parts.has("exports");
        let optional = parts.has("optional");
        let mut scope = Scope::within(self.library, &mut self.errors);
        let form = match (parts.keyword, self.library.names.get(parts.name)) {
            (Keyword::Rule, _) if exports || optional => {
                Form::Rule(self.defer(parts.form, |library, errors, form| {
                    Scope::within(library, errors).rule(&parts_of(form))
                }))
            }
            (Keyword::Rule, _) => {
                let rule = scope.rule(parts);
                Form::Rule(Deferred::new(Box::new(|| rule)))
            }
            (Keyword::Fact, _) => Form::Fact(scope.fact(parts)),
            (Keyword::Op, Some(Named::Op(Op::Composite(op)))) => Form::Op(op.clone()),
            (Keyword::Op, _) => {
                let index = self.library.entries.len();
                let forms = self.library.definitions.entry(parts.name.into());
                forms.or_default().push(index);
                Form::Definition(self.defer(parts.form, |library, errors, form| {
                    Scope::within(library, errors).definition(&parts_of(form))
                }))
            }
        };
        let examples = self.defer(parts.form, |library, errors, form| {
            let clauses = parts_of(form)
                .clauses
                .iter()
                .filter(|clause| is_example(clause));
            let examples = clauses.filter_map(|clause| example(library, errors, clause));
            examples.collect()
        });
        let entry = Entry {
            name: parts.name.into(),
            at: parts.form.at.clone(),
            builtin: self.builtin,
            exports,
            optional,
            form,
            examples,
        };
        self.library.entries.push(entry.into());
    }

    fn target(&mut self, form: &Syntax) {
        let head = &form.list().unwrap_or_default()[1];
        let name = head.to_string();
        self.errors.within(format!("target `{name}`"));
        self.claim(head, &name);
        let entry = Entry {
            name: name.into(),
            at: form.at.clone(),
            builtin: self.builtin,
            exports: false,
            optional: false,
            form: Form::Target(self.defer(form, targets::compile)),
            examples: Deferred::new(Box::new(Vec::new)),
        };
        self.library.entries.push(entry.into());
    }

    /// Compiles part of a form: now if it is a user's, whose errors are due, and otherwise on first use.
    fn defer<T: Send + 'static>(
        &mut self,
        form: &Syntax,
        compile: fn(&Library, &mut Diagnostics, &Syntax) -> T,
    ) -> Deferred<T> {
        if !self.builtin {
            let compiled = compile(self.library, &mut self.errors, form);
            return Deferred::new(Box::new(|| compiled));
        }
        let at = form.at.clone();
        Deferred::new(Box::new(move || {
            let mut errors = Diagnostics::default();
            let form = Reader::reread(&at, &mut errors);
            let compiled = compile(Rules::builtin().library(), &mut errors, &form);
            if let Err(error) = errors.finish(ErrorKind::Rules) {
                panic!("the built-in rules load:\n{error}");
            }
            compiled
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_deferred_of_the_built_in_forms_compiles() {
        let mut examples = 0;
        let mut inputs = 0;
        for (entry, _) in Rules::builtin().entries() {
            examples += entry.examples.len();
            if let Form::Definition(definition) = &entry.form {
                inputs += definition.inputs.len();
            }
            if let Form::Rule(rule) = &entry.form {
                assert_eq!(rule.exports, entry.exports, "{}", entry.name);
            }
        }
        assert!(examples > 0 && inputs > 0);
    }
}
