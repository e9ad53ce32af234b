//! Compiles the clauses of one form: a rule, a fact, an op, or an example of one.

use super::diagnostic::Diagnostics;
use super::ops::Op;
use super::patterns::Association;
use super::rules::{Library, Named};
use super::scope::{Scope, attribute, spliced};
use super::syntax::Syntax;
use super::tree::*;
use crate::dim::{Dim, identifier};
use crate::error::did_you_mean;
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// The clauses that a rule may have, besides those that every form may.
const RULE_CLAUSES: &[&str] = &[
    "for", "steer", "rounds", "within", "lowers", "exports", "furthest", "selects", "optional",
];

/// How deep families may be made of other families.
const MAX_FAMILY_DEPTH: usize = 4;

/// The forms that have a left side, a right side and clauses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keyword {
    Rule,
    Fact,
    Op,
}

impl Keyword {
    pub fn word(self) -> &'static str {
        match self {
            Self::Rule => "rule",
            Self::Fact => "fact",
            Self::Op => "op",
        }
    }
}

/// `(rule name left => right clause...)`, a `fact` likewise, or `(op left => right clause...)`.
pub struct Parts<'a> {
    pub form: &'a Syntax,
    pub keyword: Keyword,
    pub name: &'a str,
    pub left: &'a Syntax,
    pub right: &'a Syntax,
    pub clauses: &'a [Syntax],
}

impl<'a> Parts<'a> {
    /// Takes a form apart, if it is well formed.
    pub fn of(form: &'a Syntax) -> Option<Self> {
        let (keyword, name, rest) = match form.call()? {
            ("rule", [name, rest @ ..]) => (Keyword::Rule, name.word()?, rest),
            ("fact", [name, rest @ ..]) => (Keyword::Fact, name.word()?, rest),
            ("op", rest) => (Keyword::Op, rest.first()?.call()?.0, rest),
            _ => return None,
        };
        match rest {
            [left, arrow, right, clauses @ ..] if arrow.word() == Some("=>") => Some(Self {
                form,
                keyword,
                name,
                left,
                right,
                clauses,
            }),
            _ => None,
        }
    }

    /// The parameters of an `op` form.
    pub fn params(&self) -> &'a [Syntax] {
        self.left.call().unwrap_or_default().1
    }

    /// The clauses that start with `keyword`, each with the rest of its items.
    fn clauses(&self, keyword: &str) -> impl Iterator<Item = (&'a Syntax, &'a [Syntax])> {
        self.clauses
            .iter()
            .filter_map(move |clause| match clause.call() {
                Some((own, items)) if own == keyword => Some((clause, items)),
                _ => None,
            })
    }

    pub fn has(&self, mark: &str) -> bool {
        self.clauses(mark).next().is_some()
    }
}

pub fn is_example(clause: &Syntax) -> bool {
    matches!(clause.call(), Some(("example" | "no-match", _)))
}

impl Scope<'_> {
    /// `?name` or `(?name sort)`.
    pub(super) fn parameter(&mut self, param: &Syntax) {
        let (variable, stated) = match param.list() {
            Some([variable, sort]) => (variable, Some(sort)),
            _ => (param, None),
        };
        if self.lookup(&variable.to_string()).is_some() {
            self.report(
                variable,
                format!("duplicate name: `{variable}` is already a parameter"),
            );
        }
        let mut sort = Sort::Any;
        if let Some(stated) = stated {
            match stated.word().and_then(Sort::named) {
                Some(named) => sort = named,
                None => self.report(
                    stated,
                    format!("unknown sort `{stated}`; try `tensor`, `int`, `dims` or `float`"),
                ),
            }
        }
        self.bind_variable(variable, sort);
    }

    /// The guards and the `where` clauses, in order, and the result. The form also allows `others`.
    pub(super) fn body(&mut self, parts: &Parts, wanted: Sort, others: &[&str]) -> Body {
        let known = [&["when", "where", "example", "no-match"], others].concat();
        let clauses = self.clauses(parts.clauses, &known);
        let result = self.expr(parts.right, wanted);
        self.finish_body(clauses, result)
    }

    /// The body of an op that has only a shape rule, `(opaque dtype shape)`. It gives those two.
    pub(super) fn opaque_body(&mut self, parts: &Parts) -> Body {
        let known = ["when", "where", "require", "example", "no-match"];
        let clauses = self.clauses(parts.clauses, &known);
        let mut ty = Vec::new();
        if self.check_arity(parts.right, &["dtype", "shape"]) {
            let (_, items) = parts.right.call().unwrap_or_default();
            ty.push(self.expr(&items[0], Sort::DType));
            ty.push(self.expr(&items[1], Sort::Dims));
        }
        self.finish_body(clauses, Expr::List(ty))
    }

    pub(super) fn finish_body(&mut self, clauses: Vec<Clause>, result: Expr) -> Body {
        Body {
            variables: std::mem::take(&mut self.variables),
            clauses,
            result,
        }
    }

    /// The guards and the `where` clauses among `written`, each of which starts with a `known` word.
    pub(super) fn clauses(&mut self, written: &[Syntax], known: &[&str]) -> Vec<Clause> {
        let mut clauses = Vec::new();
        for clause in written {
            let (keyword, items) = clause.call().unwrap_or_default();
            if !known.contains(&keyword) {
                let hint = did_you_mean(keyword, known);
                let listed = known.join(", ");
                self.report(clause, format!("expected a clause ({listed}){hint}"));
                continue;
            }
            let effect = match keyword {
                "when" => Effect::When,
                "steer" => Effect::Steer,
                "require" => Effect::Require,
                "where" => {
                    clauses.extend(self.where_clause(clause, items));
                    continue;
                }
                _ => continue,
            };
            for guard in items {
                clauses.push(self.guard(effect, guard));
            }
        }
        clauses
    }

    fn where_clause(&mut self, clause: &Syntax, items: &[Syntax]) -> Option<Clause> {
        let [variable, value] = items else {
            self.report(clause, "expected `(where ?name value)`");
            return None;
        };
        let (expr, sort) = self.typed(value, Sort::Any);
        Some(Clause {
            effect: Effect::Where(self.bind_variable(variable, sort)),
            expr,
            text: value.to_string(),
        })
    }

    pub(super) fn rule(&mut self, parts: &Parts) -> Rule {
        for (clause, items) in parts.clauses("for") {
            self.for_clause(clause, items);
        }
        let within = self.within_clause(parts);
        let rounds = parts.has("rounds") || within.is_some();
        let association = if rounds {
            Association::Any
        } else {
            Association::AsWritten
        };
        let errors = self.errors.len();
        let pattern = self.pattern(parts.left, Sort::Any, association);
        let wanted = match result_sort(&pattern) {
            Ok(sort) => sort,
            // A pattern with an error has a placeholder in it, which would be reported too.
            Err(_) if self.errors.len() > errors => Sort::Any,
            Err(problem) => {
                self.report(parts.left, problem);
                Sort::Any
            }
        };
        Rule {
            pattern,
            body: self.body(parts, wanted, RULE_CLAUSES),
            rounds,
            within,
            lowers: parts.has("lowers") || parts.has("exports"),
            exports: parts.has("exports"),
            furthest: parts.has("furthest"),
            selects: parts.has("selects"),
            optional: parts.has("optional"),
        }
    }

    /// The bound of a `(within E)` clause.
    fn within_clause(&mut self, parts: &Parts) -> Option<f64> {
        let (clause, items) = parts.clauses("within").last()?;
        let bound = match items {
            [bound] => bound.word().and_then(super::literal),
            _ => None,
        };
        match bound.and_then(|bound| bound.as_float()) {
            Some(bound) if bound > 0.0 && bound.is_finite() => Some(bound),
            _ => {
                self.report(clause, "expected a positive bound, as in `(within 1e-3)`");
                None
            }
        }
    }

    fn for_clause(&mut self, clause: &Syntax, items: &[Syntax]) {
        if items.len() < 2 {
            self.report(clause, "expected `(for ?op op...)`");
        }
        let [variable, members @ ..] = items else {
            return;
        };
        let slot = self.bind_variable(variable, Sort::Int);
        // It heads calls, and is no value.
        self.visible.pop();
        let mut ops = Vec::new();
        self.members(members, &mut ops, 0);
        self.choices.push((slot, ops.into()));
    }

    /// Adds the ops that `names` stand for, with each family replaced by its members.
    pub(super) fn members(&mut self, names: &[Syntax], ops: &mut Vec<Op>, depth: usize) {
        for member in names {
            let name = member.to_string();
            if let Some(Named::Family(inner)) = self.library.names.get(&*name) {
                if depth < MAX_FAMILY_DEPTH {
                    self.members(inner, ops, depth + 1);
                } else {
                    let message = format!("families nest more than {MAX_FAMILY_DEPTH} deep");
                    self.report(member, message);
                }
                continue;
            }
            match self.library.op(&name) {
                Ok(op) if ops.contains(op) => {}
                Ok(op) => ops.push(op.clone()),
                Err(message) => self.report(member, message),
            }
        }
    }

    pub(super) fn fact(&mut self, parts: &Parts) -> Fact {
        let (written, sides) = match parts.left.call() {
            Some((sign, [left, right])) => (sign, [left, right]),
            _ => ("", [parts.left; 2]),
        };
        let sign = ["=", "!=", "<="].into_iter().find(|sign| *sign == written);
        if sign.is_none() {
            self.report(
                parts.left,
                "a premise compares two sizes with `=`, `!=` or `<=`",
            );
        }
        Fact {
            sign: sign.unwrap_or("="),
            sides: sides.map(|side| self.pattern(side, Sort::Dim, Association::AsWritten)),
            body: self.body(parts, Sort::Bool, &[]),
        }
    }

    /// The `op` form of a foreign op.
    pub(super) fn definition(&mut self, parts: &Parts) -> Definition {
        let mut inputs = Vec::new();
        for param in parts.params() {
            if attribute(param).is_none() {
                inputs.push(self.input(param));
            }
        }
        let mut attributes = Vec::new();
        for param in parts.params() {
            let Some((key, items)) = attribute(param) else {
                continue;
            };
            let (variable, default) = match items {
                [variable] => (variable, None),
                [variable, default] => (variable, Some(self.constant(default, Sort::Any))),
                // Which is no variable, and is reported as such.
                _ => (param, None),
            };
            let slot = self.bind_variable(variable, Sort::Any);
            self.attributes.push(slot);
            attributes.push((key.into(), default));
        }
        let mut since = 0;
        for (clause, items) in parts.clauses("since") {
            let version = self.constant(items.first().unwrap_or(clause), Sort::Int);
            since = version.as_int().unwrap_or(0);
        }
        Definition {
            since,
            inputs,
            attributes,
            body: self.body(parts, Sort::Any, &["require", "since"]),
        }
    }

    /// `?input`, `(?optional none)` or `?rest...`.
    fn input(&mut self, param: &Syntax) -> Presence {
        let whole = param.to_string();
        let (presence, name, sort) = match (spliced(param), param.call()) {
            (Some(name), _) => (Presence::Rest, name, Sort::Tensors),
            (_, Some((name, [mark]))) if mark.word() == Some("none") => {
                (Presence::Optional, name, Sort::Any)
            }
            _ => (Presence::Required, whole.as_str(), Sort::Tensor),
        };
        if !name.starts_with('?') {
            let usage = "`?input`, `(?optional none)`, `?rest...` or `(:attribute ?name default)`";
            self.report(param, format!("expected {usage}"));
        }
        self.bind(name, sort);
        presence
    }

    /// `(x f32 N 3)` or `(w const f32 4 3)`.
    fn declaration(&mut self, syntax: &Syntax) -> Option<Declaration> {
        let (name, items) = syntax.call().unwrap_or_default();
        self.bind(name, Sort::Tensor);
        let declaration = declared(name, items);
        if declaration.is_none() {
            let usage = "an input such as `(x f32 N 3)`, or a constant such as `(w const f32 4 3)`";
            self.report(syntax, format!("expected {usage}"));
        }
        declaration
    }
}

/// What a rule with this pattern must give, or what is wrong with the pattern.
fn result_sort(pattern: &Pattern) -> Result<Sort, &'static str> {
    let is_op = |root: &Root| matches!(root, Root::Op(_) | Root::Foreign(_));
    let is_dim = |root: &Root| matches!(root, Root::Dim(_));
    let Pattern::List(roots) = pattern else {
        return match pattern.roots() {
            roots if roots.iter().all(is_op) => Ok(Sort::Tensor),
            roots if roots.iter().all(is_dim) => Ok(Sort::Dim),
            _ => Err("a pattern starts with an op, or with an operator on sizes"),
        };
    };
    if !matches!(roots[..], [Pattern::Repeat(_)] | [_, _, ..]) {
        return Err("a list of roots has two or more, or an `each`");
    }
    let mut bound = Vec::new();
    for root in roots {
        if matches!(root, Pattern::List(_)) || !root.roots().iter().all(is_op) {
            return Err("each root starts with an op");
        }
        let mut shared = root.variables();
        if let Pattern::Repeat(repeat) = root {
            shared.retain(|slot| !repeat.own.contains(slot));
        }
        let is_joined = if bound.is_empty() {
            !shared.is_empty()
        } else {
            shared.iter().any(|slot| bound.contains(slot))
        };
        if !is_joined {
            return Err("the roots must share a variable that stands for a tensor");
        }
        bound.extend(shared);
    }
    Ok(Sort::Tensors)
}

fn declared(name: &str, items: &[Syntax]) -> Option<Declaration> {
    let constant = items.first()?.word() == Some("const");
    let (dtype, sizes) = items[usize::from(constant)..].split_first()?;
    let mut shape: Vec<Dim> = Vec::new();
    for size in sizes {
        shape.push(size.word()?.parse().ok()?);
    }
    if constant && shape.iter().any(|dim| dim.as_size().is_none()) {
        return None;
    }
    Some(Declaration {
        name: name.into(),
        constant,
        dtype: DType::named(dtype.word()?)?,
        shape,
    })
}

/// Any bare word of an example that could name a size does.
fn size_named(word: &str) -> Option<Value> {
    if identifier(word) == word {
        Some(Dim::symbol(word).into())
    } else {
        None
    }
}

/// `(example (declaration...) start => goal)` or `(no-match (declaration...) start)`.
pub fn example(library: &Library, errors: &mut Diagnostics, clause: &Syntax) -> Option<Example> {
    let (head, items) = clause.call()?;
    let fires = head == "example";
    let mut scope = Scope::within(library, errors);
    scope.words = &size_named;
    let (declarations, start, goal) = match items {
        [declarations, start, arrow, goal] if fires && arrow.word() == Some("=>") => {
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
    // The tensors take the first variables, so they are declared before any guard is compiled.
    let mut tensors = Vec::new();
    let mut guards = Vec::new();
    for declaration in declarations {
        match declaration.call() {
            Some(("assume", assumed)) => guards.extend(assumed),
            _ => tensors.extend(scope.declaration(declaration)),
        }
    }
    let assumptions = guards.iter().map(|guard| scope.expr(guard, Sort::Bool));
    let assumptions = assumptions.collect();
    let start = scope.expr(start, Sort::Any);
    let goal = goal.map(|goal| scope.expr(goal, Sort::Any));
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
