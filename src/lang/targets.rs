//! Compiles a `target` form. `optimize::targets` gives it its effect, and `docs/targets.md` is the reference.

use std::slice::from_ref;
use std::sync::Arc;

use super::apply::{Host, Settings};
use super::diagnostic::Diagnostics;
use super::eval::{Frame, Refusal};
use super::matcher::Matcher;
use super::ops::Op;
use super::patterns::Association;
use super::rules::Library;
use super::scope::Scope;
use super::syntax::{Shape, Syntax};
use super::tree::{Bindings, Body, Effect, Expr, Head, Pattern, Slot};
use crate::error::did_you_mean;
use crate::op::{Sort, Value};

/// Each clause of the form, as it is written.
const USAGES: [(&str, &str); 8] = [
    ("from", "(from target)"),
    ("writes", "(writes format)"),
    ("has", "(has op... clause...)"),
    ("lacks", "(lacks op...)"),
    ("limit", "(limit ?tensor guard...)"),
    ("cost", "(cost ?result value)"),
    ("set", "(set \"name\" value)"),
    ("uses", "(uses name...)"),
];

/// The clauses of a `has`.
const OFFER_CLAUSES: [&str; 3] = ["when", "where", "cost"];

/// The variables that every cost can read. They have the first slots.
const COST_VARIABLES: [&str; 2] = ["?usual", "?flops"];

/// What a `target` form declares. Names of other things keep their syntax, for errors to point at.
#[derive(Default)]
pub struct TargetForm {
    pub base: Option<Syntax>,
    pub format: Option<Syntax>,
    pub offers: Vec<Offer>,
    pub lacks: Vec<(Callee, Syntax)>,
    /// Guards on each operand and result, which is the first variable.
    pub limits: Vec<Body>,
    /// The cost of the ops that state none.
    pub cost: Option<Body>,
    pub settings: Settings,
    pub uses: Vec<Syntax>,
}

impl TargetForm {
    /// The variable of the result in [`Self::cost`].
    pub const RESULT: Slot = COST_VARIABLES.len();
}

/// An op of ours, or the name of a foreign op or of one with bodies.
#[derive(Clone)]
pub enum Callee {
    Own(Op),
    Named(Arc<str>),
}

impl Callee {
    pub fn is(&self, op: &Op) -> bool {
        match self {
            Self::Own(own) => own == op,
            Self::Named(name) => op.is_call() && op.name() == &**name,
        }
    }
}

/// One op of a `has` clause.
pub struct Offer {
    pub callee: Callee,
    pub written: Syntax,
    /// Patterns for the first arguments. The others, and other attributes, may be anything.
    args: Vec<Pattern>,
    attributes: Vec<(Arc<str>, Pattern, Option<Value>)>,
    result: Option<Slot>,
    /// Its result is the cost.
    pub body: Body,
    pub has_cost: bool,
}

impl Offer {
    /// The values of its variables for a call, if that fits its patterns. The guards are still to run.
    pub fn bind(
        &self,
        host: &mut dyn Host,
        op: &Op,
        args: &[Value],
        result: Value,
    ) -> Option<Bindings> {
        let mut args = args.to_vec();
        if !self
            .args
            .iter()
            .any(|arg| matches!(arg, Pattern::Splice(_)))
        {
            args.resize(self.args.len(), Value::None);
        }
        let mut attributes = Vec::new();
        for (key, pattern, default) in &self.attributes {
            let value = op.as_foreign()?.attribute(key).or(default.as_ref());
            attributes.push((pattern, value.unwrap_or(&Value::None)));
        }
        let mut matcher = Matcher::new(host, &self.body);
        let mut bindings = matcher.bind_call(&self.args, &args, &attributes)?;
        if let Some(slot) = self.result {
            bindings[slot] = Some(result);
        }
        Some(bindings)
    }
}

impl<'h> Frame<'h> {
    /// The value of a cost, given the price that the op would have without it and its arithmetic.
    pub fn cost<'b>(
        &mut self,
        body: &'b Body,
        usual: f64,
        flops: f64,
    ) -> Result<Value, Refusal<'b>> {
        self.bindings[0] = Some(usual.into());
        self.bindings[1] = Some(flops.into());
        self.eval(&body.result).map_err(|cause| Refusal {
            clause: None,
            cause,
        })
    }
}

pub fn compile(library: &Library, errors: &mut Diagnostics, form: &Syntax) -> TargetForm {
    let mut target = TargetForm::default();
    for clause in &form.list().unwrap_or_default()[2..] {
        let mut scope = Scope::within(library, errors);
        let (keyword, items) = clause.call().unwrap_or_default();
        match (keyword, items) {
            ("from" | "writes", [_]) if target.base.is_some() || target.format.is_some() => {
                scope.report(
                    clause,
                    "a target has one `from` or one `writes`, or neither",
                );
            }
            ("from", [name]) => target.base = Some(name.clone()),
            ("writes", [name]) => target.format = Some(name.clone()),
            ("has", [_, ..]) => target.offers.extend(offers(library, errors, clause)),
            ("lacks", [_, ..]) => {
                for name in items {
                    let callees = scope.callees(name).into_iter();
                    target
                        .lacks
                        .extend(callees.map(|callee| (callee, name.clone())));
                }
            }
            ("limit", [tensor, guards @ ..]) if !guards.is_empty() => {
                scope.bind_variable(tensor, Sort::Tensor);
                let guards = guards.iter().map(|guard| scope.guard(Effect::When, guard));
                let guards = guards.collect();
                let body = scope.finish_body(guards, Expr::Literal(Value::None));
                target.limits.push(body);
            }
            ("cost", [_, _]) if target.cost.is_some() => {
                scope.report(clause, "a target has one `cost` outside its `has` clauses");
            }
            ("cost", [result, value]) => {
                scope.bind_cost_variables();
                scope.bind_variable(result, Sort::Tensor);
                let cost = scope.expr(value, Sort::Float);
                target.cost = Some(scope.finish_body(Vec::new(), cost));
            }
            (
                "set",
                [
                    Syntax {
                        shape: Shape::Text(name),
                        ..
                    },
                    value,
                ],
            ) => {
                let value = scope.constant(value, Sort::Any);
                target.settings.push((name.clone(), value));
            }
            ("uses", [_, ..]) => target.uses.extend_from_slice(items),
            _ => scope.report(clause, expected_clause(keyword)),
        }
    }
    target
}

fn expected_clause(keyword: &str) -> String {
    if let Some((_, usage)) = USAGES.iter().find(|(own, _)| *own == keyword) {
        return format!("expected `{usage}`");
    }
    let keywords = USAGES.map(|(keyword, _)| keyword);
    let hint = did_you_mean(keyword, keywords);
    format!("expected a clause ({}){hint}", keywords.join(", "))
}

/// The offers of a `has` clause. Its guards and its cost are compiled once for each op.
fn offers(library: &Library, errors: &mut Diagnostics, has: &Syntax) -> Vec<Offer> {
    let (_, items) = has.call().unwrap_or_default();
    let is_clause =
        |item: &Syntax| matches!(item.call(), Some((head, _)) if OFFER_CLAUSES.contains(&head));
    // `where` is an op too, but no clause comes first.
    let first_clause = items.iter().skip(1).position(is_clause);
    let (heads, clauses) = items.split_at(first_clause.map_or(items.len(), |at| at + 1));
    let mut offers = Vec::new();
    for head in heads {
        if head.word().is_none() {
            offers.extend(Scope::within(library, errors).offer(head, None, clauses));
            continue;
        }
        for callee in Scope::within(library, errors).callees(head) {
            offers.extend(Scope::within(library, errors).offer(head, Some(callee), clauses));
        }
    }
    offers
}

impl Scope<'_> {
    fn bind_cost_variables(&mut self) {
        for name in COST_VARIABLES {
            self.bind(name, Sort::Float);
        }
    }

    /// What a bare name stands for: an op, or those of a family.
    fn callees(&mut self, name: &Syntax) -> Vec<Callee> {
        if let Some(word) = name.word()
            && (word.contains('.') || ["if", "loop", "scan"].contains(&word))
        {
            return vec![Callee::Named(word.into())];
        }
        let mut ops = Vec::new();
        self.members(from_ref(name), &mut ops, 0);
        ops.into_iter().map(Callee::Own).collect()
    }

    /// The offer of the `named` op on any arguments, or else of the call that `head` is a pattern of.
    fn offer(&mut self, head: &Syntax, named: Option<Callee>, clauses: &[Syntax]) -> Option<Offer> {
        self.bind_cost_variables();
        let errors = self.errors.len();
        let mut result = None;
        let (callee, args, attributes) = match named {
            Some(callee) => (callee, Vec::new(), Vec::new()),
            None => {
                let mut pattern = self.pattern(head, Sort::Tensor, Association::AsWritten);
                if let Pattern::Named(slot, inner) = pattern {
                    result = Some(slot);
                    pattern = *inner;
                }
                match pattern {
                    Pattern::Op(Head::Fixed(op), args) if are_flat(&args) => {
                        (Callee::Own(op), args, Vec::new())
                    }
                    Pattern::Foreign {
                        name,
                        inputs,
                        attributes,
                        ..
                    } if are_flat(&inputs) => (Callee::Named(name), inputs, attributes),
                    _ if self.errors.len() > errors => return None,
                    _ => {
                        self.report(head, "expected one op; for several at once, define an `op`");
                        return None;
                    }
                }
            }
        };

        // Guards run before there is a price.
        let cost_variables = self
            .visible
            .drain(..COST_VARIABLES.len())
            .collect::<Vec<_>>();
        let guards = self.clauses(clauses, &OFFER_CLAUSES);
        self.visible.extend(cost_variables);
        let mut cost = None;
        for clause in clauses {
            if let Some(("cost", items)) = clause.call()
                && self.check_arity(clause, &["value"])
            {
                cost = Some(self.expr(&items[0], Sort::Float));
            }
        }
        Some(Offer {
            callee,
            written: head.clone(),
            args,
            attributes,
            result,
            has_cost: cost.is_some(),
            body: self.finish_body(guards, cost.unwrap_or(Expr::Literal(Value::None))),
        })
    }
}

/// Whether patterns ask nothing about how an operand is computed.
fn are_flat(patterns: &[Pattern]) -> bool {
    patterns.iter().all(|pattern| pattern.depth() == 0)
}
