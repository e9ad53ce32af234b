//! Expands the uses of `define`.

use std::sync::Arc;

use super::rules::Named;
use super::scope::Scope;
use super::syntax::{MAX_DEPTH, Shape, Syntax};

/// How many abbreviations one form may expand.
const MAX_EXPANSIONS: usize = 1000;

/// How many words and lists one expansion may copy from its arguments.
const MAX_COPIED: usize = 100 * MAX_EXPANSIONS;

/// What a `define` form states.
pub struct Abbreviation {
    /// `None` for one that is a single word.
    pub params: Option<Vec<Arc<str>>>,
    pub template: Syntax,
}

enum Expansion {
    /// The syntax is no use of an abbreviation.
    Nothing,
    Gives(Syntax),
    /// An error has been reported.
    Failed,
}

impl Scope<'_> {
    /// Compiles what `syntax` abbreviates, or else `syntax` itself. `None` if that is an error.
    pub(super) fn expanded<T>(
        &mut self,
        syntax: &Syntax,
        compile: &dyn Fn(&mut Self, &Syntax) -> T,
    ) -> Option<T> {
        if self.depth == 2 * MAX_DEPTH || self.expansions > MAX_EXPANSIONS {
            self.report(
                syntax,
                "abbreviations expand too far; does one contain itself?",
            );
            self.stop_expanding();
            return None;
        }
        self.depth += 1;
        let compiled = match self.expand(syntax) {
            Expansion::Nothing => Some(compile(self, syntax)),
            Expansion::Gives(expanded) => self.expanded(&expanded, compile),
            Expansion::Failed => None,
        };
        self.depth -= 1;
        compiled
    }

    fn stop_expanding(&mut self) {
        self.expansions = MAX_EXPANSIONS + 1;
    }

    fn expand(&mut self, syntax: &Syntax) -> Expansion {
        let (name, arguments) = match (syntax.call(), syntax.word()) {
            (Some(call), _) => call,
            (_, Some(word)) if self.lookup(word).is_none() => (word, &[][..]),
            _ => return Expansion::Nothing,
        };
        let Some(Named::Abbreviation(abbreviation)) = self.library.names.get(name) else {
            return Expansion::Nothing;
        };
        if abbreviation.params.is_some() != syntax.list().is_some() {
            return Expansion::Nothing;
        }
        let params = abbreviation.params.as_deref().unwrap_or_default();
        self.expansions += 1;
        let names: Vec<&str> = params.iter().map(|param| &**param).collect();
        if !self.check_arity(syntax, &names) {
            return Expansion::Failed;
        }
        let mut substitution = Substitution {
            params,
            arguments,
            serial: self.expansions,
            room: MAX_COPIED,
        };
        let expanded = substitution.apply(&abbreviation.template);
        if substitution.room == 0 {
            self.stop_expanding();
        }
        Expansion::Gives(expanded)
    }
}

/// The number of the expansion that a variable belongs to, if it is a template's own.
pub fn serial_of(variable: &str) -> Option<usize> {
    variable.rsplit_once('#')?.1.parse().ok()
}

/// Fills in the parameters of a template. Its other variables are its own, and get a suffix.
struct Substitution<'a> {
    params: &'a [Arc<str>],
    arguments: &'a [Syntax],
    serial: usize,
    /// How much may still be copied.
    room: usize,
}

impl Substitution<'_> {
    fn apply(&mut self, template: &Syntax) -> Syntax {
        let shape = match &template.shape {
            Shape::Word(word) if word.starts_with('?') => {
                let name = word.trim_end_matches("...");
                let dots = &word[name.len()..];
                let position = self.params.iter().position(|param| **param == *name);
                let argument = position.map(|at| &self.arguments[at]);
                self.room = self.room.saturating_sub(argument.map_or(1, size));
                match argument {
                    _ if self.room == 0 => Shape::Word(word.clone()),
                    Some(argument) if dots.is_empty() => return argument.clone(),
                    Some(argument) => Shape::Word(format!("{argument}{dots}").into()),
                    None => Shape::Word(format!("{name}#{}{dots}", self.serial).into()),
                }
            }
            Shape::List(items) => Shape::List(items.iter().map(|item| self.apply(item)).collect()),
            other => other.clone(),
        };
        Syntax {
            shape,
            at: template.at.clone(),
        }
    }
}

fn size(syntax: &Syntax) -> usize {
    let items = syntax.list().unwrap_or_default();
    1 + items.iter().map(size).sum::<usize>()
}
