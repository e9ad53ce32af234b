//! Evaluates the clauses and the result of a form.

use std::sync::Arc;

use super::apply::{Host, apply, call_foreign};
use super::ops::{Foreign, Op};
use super::tree::{Arm, Bindings, Body, Clause, Each, Effect, Expr, Head, Outputs};
use crate::dim::{Condition, Relation};
use crate::error::{Error, Result, ensure, error, join};
use crate::op::{Args, Context, Sort, Type, Value};
use crate::tensor::Tensor;

/// How many expressions one form may evaluate, which bounds what nested `map`s can cost.
const FUEL: u32 = 2_000_000;

/// Why an expression has no value.
#[derive(Debug)]
pub enum Stuck {
    /// A guard is false.
    Refuted,
    /// Something that it needs is not known before a run.
    Unknown(&'static str),
    Failed(Error),
}

impl From<Error> for Stuck {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Stuck> for Error {
    fn from(stuck: Stuck) -> Self {
        match stuck {
            Stuck::Refuted => error!(Rules, "a guard is false"),
            Stuck::Unknown(what) => error!(Unsupported, "{what}"),
            Stuck::Failed(error) => error,
        }
    }
}

pub type Outcome<T = Value> = std::result::Result<T, Stuck>;

/// Why a form gave no result, and at which clause; `None` is the result itself.
pub struct Refusal<'a> {
    pub clause: Option<&'a Clause>,
    pub cause: Stuck,
}

impl Refusal<'_> {
    /// Says which clause refused, and on what values.
    pub fn explain(&self, frame: &Frame, body: &Body) -> Error {
        let text = self.clause.map_or("", |clause| &clause.text);
        let words: Vec<&str> = text
            .split([' ', '(', ')'])
            .map(|word| word.trim_end_matches("..."))
            .collect();
        let mut shown = Vec::new();
        for ((name, _), value) in body.variables.iter().zip(&frame.bindings) {
            if let Some(value) = value
                && words.contains(&&**name)
            {
                shown.push(format!("{name} is {}", frame.describe(value)));
            }
        }
        let mut values = String::new();
        if !shown.is_empty() {
            values = format!(" where {}", shown.join(", "));
        }
        match &self.cause {
            Stuck::Failed(error) => error.clone(),
            Stuck::Refuted => error!(Model, "`{text}` is false{values}"),
            Stuck::Unknown(what) if text.is_empty() => error!(Unsupported, "{what}"),
            Stuck::Unknown(what) => error!(Unsupported, "in `{text}`{values}, {what}"),
        }
    }
}

/// The variables of one use of a form, and where its nodes go.
pub struct Frame<'h> {
    pub host: &'h mut dyn Host,
    pub bindings: Bindings,
    /// The types of the tensors that the result replaces, for foreign results that nothing defines.
    pub expected: Vec<Option<Type>>,
    fuel: u32,
}

impl<'h> Frame<'h> {
    /// A frame for `body` whose first variables are bound to `values`.
    pub fn new(
        host: &'h mut dyn Host,
        body: &Body,
        values: impl IntoIterator<Item = Value>,
    ) -> Self {
        let mut bindings: Bindings = values.into_iter().map(Some).collect();
        bindings.resize(body.variables.len(), None);
        Self::with(host, bindings)
    }

    pub fn with(host: &'h mut dyn Host, bindings: Bindings) -> Self {
        Self {
            host,
            bindings,
            expected: Vec::new(),
            fuel: FUEL,
        }
    }

    pub fn run<'b>(&mut self, body: &'b Body) -> Result<Value, Refusal<'b>> {
        self.clauses(body)?;
        let result = match &body.result {
            Expr::Foreign {
                name,
                inputs,
                attributes,
                outputs,
            } => {
                let expected = std::mem::take(&mut self.expected);
                self.foreign(name, inputs, attributes, *outputs, expected)
            }
            other => self.eval(other),
        };
        result.map_err(|cause| Refusal {
            clause: None,
            cause,
        })
    }

    /// Runs the clauses in order.
    pub fn clauses<'b>(&mut self, body: &'b Body) -> Result<(), Refusal<'b>> {
        for clause in &body.clauses {
            self.clause(clause).map_err(|cause| Refusal {
                clause: Some(clause),
                cause,
            })?;
        }
        Ok(())
    }

    pub fn clause(&mut self, clause: &Clause) -> Outcome<()> {
        match clause.effect {
            Effect::When | Effect::Steer => {
                if !self.truth(&clause.expr)? {
                    return Err(Stuck::Refuted);
                }
            }
            Effect::Where(slot) => self.bindings[slot] = Some(self.eval(&clause.expr)?),
            Effect::Require => {
                for condition in self.conditions(&clause.expr)? {
                    self.host
                        .require(condition)
                        .map_err(|error| error.at(format_args!("`{}`", clause.text)))?;
                }
            }
        }
        Ok(())
    }

    pub fn eval(&mut self, expr: &Expr) -> Outcome {
        self.fuel = self
            .fuel
            .checked_sub(1)
            .ok_or_else(|| error!(Limit, "a form takes over {FUEL} steps"))?;
        Ok(match expr {
            Expr::Literal(value) => value.clone(),
            Expr::Variable(slot) | Expr::Splice(slot) => self.bindings[*slot]
                .clone()
                .ok_or(Stuck::Unknown("a variable is not bound"))?,
            Expr::List(items) => Value::List(self.items(items)?.into()),
            Expr::Op(head, args) => {
                let args = self.items(args)?;
                self.op(self.chosen(head)?, args)?
            }
            Expr::Function(function, args) => {
                let args = self.items(args)?;
                function.call(self.host, &args)?
            }
            Expr::Foreign {
                name,
                inputs,
                attributes,
                outputs,
            } => self.foreign(name, inputs, attributes, *outputs, Vec::new())?,
            Expr::If(parts) => {
                let branch = if self.truth(&parts[0])? { 1 } else { 2 };
                self.host.takes(Arm::new(expr, branch - 1));
                self.eval(&parts[branch])?
            }
            Expr::DecidedBy(deciding, operands) => {
                let mut open = None;
                for operand in operands {
                    match self.truth(operand) {
                        Ok(truth) if truth == *deciding => return Ok(truth.into()),
                        Ok(_) => {}
                        Err(stuck) => open = open.or(Some(stuck)),
                    }
                }
                open.map_or(Ok(!deciding), Err)?.into()
            }
            Expr::Proved(guard) => {
                let proved = self.truth(guard).unwrap_or(false);
                self.host.takes(Arm::new(expr, usize::from(!proved)));
                proved.into()
            }
            Expr::Each(each, slot, parts) => {
                let mut kept = Vec::new();
                for item in self.list(&parts[0])?.iter() {
                    self.bindings[*slot] = Some(item.clone());
                    match each {
                        Each::Map => kept.push(self.eval(&parts[1])?),
                        Each::Filter if self.truth(&parts[1])? => kept.push(item.clone()),
                        Each::All if !self.truth(&parts[1])? => return Ok(false.into()),
                        Each::Filter | Each::All => {}
                    }
                }
                if *each == Each::All {
                    true.into()
                } else {
                    checked_list(kept)?
                }
            }
            Expr::Fold([total_slot, item_slot], parts) => {
                let mut total = self.eval(&parts[0])?;
                for item in self.list(&parts[1])?.iter() {
                    self.bindings[*total_slot] = Some(total);
                    self.bindings[*item_slot] = Some(item.clone());
                    total = self.eval(&parts[2])?;
                }
                total
            }
        })
    }

    /// A comparison of dims or of lists of dims, or an `and`, `or` or `all` of those, as constraints.
    pub fn conditions(&mut self, expr: &Expr) -> Outcome<Vec<Condition>> {
        let unfit = || {
            error!(
                Rules,
                "a constraint compares sizes, or joins comparisons by `and` or `or`"
            )
        };
        match expr {
            Expr::DecidedBy(any, operands) => {
                let mut conditions = Vec::new();
                for operand in operands {
                    let more = self.conditions(operand)?;
                    if *any && more.len() != 1 {
                        return Err(unfit().into());
                    }
                    conditions.extend(more);
                }
                let merged = |all: Vec<Condition>| {
                    vec![Condition(all.into_iter().flat_map(|c| c.0).collect())]
                };
                Ok(if *any { merged(conditions) } else { conditions })
            }
            Expr::Each(Each::All, slot, parts) => {
                let mut conditions = Vec::new();
                for item in self.list(&parts[0])?.iter() {
                    self.bindings[*slot] = Some(item.clone());
                    conditions.extend(self.conditions(&parts[1])?);
                }
                Ok(conditions)
            }
            Expr::Function(function, sides) if sides.len() == 2 => {
                let sides = self.items(sides)?;
                let pairs: Vec<(&Value, &Value)> = match (sides[0].as_list(), sides[1].as_list()) {
                    (Some(a), Some(b)) if a.len() != b.len() => {
                        return Err(error!(
                            Model,
                            "{} and {} differ in length", sides[0], sides[1]
                        )
                        .into());
                    }
                    (Some(a), Some(b)) if function.name == "=" => a.iter().zip(b).collect(),
                    _ => vec![(&sides[0], &sides[1])],
                };
                let relation = |(a, b): (&Value, &Value)| {
                    Relation::written(a.as_dim()?, function.name, b.as_dim()?)
                };
                let relations = pairs
                    .into_iter()
                    .map(|pair| relation(pair).map(Condition::from));
                Ok(relations.collect::<Option<_>>().ok_or_else(unfit)?)
            }
            _ => Err(unfit().into()),
        }
    }

    pub fn describe(&self, value: &Value) -> String {
        describe(self.host, value)
    }

    fn truth(&mut self, expr: &Expr) -> Outcome<bool> {
        match self.eval(expr)? {
            Value::Bool(truth) => Ok(truth),
            other => Err(error!(Rules, "expected a truth value, not {other}").into()),
        }
    }

    fn list(&mut self, expr: &Expr) -> Outcome<Arc<[Value]>> {
        match self.eval(expr)? {
            Value::List(items) => Ok(items),
            other => Err(error!(Rules, "expected a list, not {other}").into()),
        }
    }

    fn items(&mut self, exprs: &[Expr]) -> Outcome<Vec<Value>> {
        let mut items = Vec::with_capacity(exprs.len());
        for expr in exprs {
            match expr {
                Expr::Splice(_) => items.extend_from_slice(&self.list(expr)?),
                _ => items.push(self.eval(expr)?),
            }
        }
        check_size(&items)?;
        Ok(items)
    }

    fn chosen<'e>(&self, head: &'e Head) -> Outcome<&'e Op> {
        let Head::Chosen(slot, ops) = head else {
            return Ok(&head.ops()[0]);
        };
        let index = self.bindings[*slot].as_ref().and_then(Value::as_int);
        index
            .and_then(|index| ops.get(index as usize))
            .ok_or(Stuck::Unknown("an op variable is not bound"))
    }

    /// An elementwise op of plain numbers is a plain number: `(sqrt 2)`.
    fn op(&mut self, op: &Op, args: Vec<Value>) -> Outcome {
        if let Op::Primitive(primitive) = op
            && primitive.scalar.real.is_some()
            && primitive.params.len() == args.len()
            && primitive.params.iter().all(|param| param.1 == Sort::Tensor)
            && let Some(numbers) = args.iter().map(Value::as_float).collect::<Option<Vec<_>>>()
        {
            let arrays: Vec<Value> = numbers
                .into_iter()
                .map(|n| Tensor::scalar(n).into())
                .collect();
            return Ok(primitive.run(&arrays)?.widen::<f64>()?[0].into());
        }
        Ok(apply(self.host, op, args)?.into())
    }

    /// The wanted results of a new foreign call. Attributes that are `none` are left out.
    fn foreign(
        &mut self,
        name: &Arc<str>,
        inputs: &[Expr],
        attributes: &[(Arc<str>, Expr)],
        outputs: Outputs,
        mut expected: Vec<Option<Type>>,
    ) -> Outcome {
        let mut inputs = self.items(inputs)?;
        while inputs.pop_if(|last| *last == Value::None).is_some() {}
        if let Some(other) = inputs
            .iter()
            .find(|input| !matches!(input, Value::Tensor(_) | Value::None))
        {
            return Err(error!(
                Rules,
                "an input of `{name}` is a tensor or `none`, not {other}"
            )
            .into());
        }
        // An opset is the version of one domain. The writer picks that of any other.
        let domain = name.rsplit_once('.').map(|(domain, _)| domain.into());
        let version = match self.host.setting("opset") {
            Some(opset) if self.host.setting("domain") == domain => opset.as_int().unwrap_or(0),
            _ => 0,
        };
        let mut foreign = Foreign {
            name: name.clone(),
            version,
            outputs: match outputs {
                Outputs::One(index) => index + 1,
                Outputs::All(count) => count,
            },
            ..Foreign::default()
        };
        for (key, expr) in attributes {
            let value = self.eval(expr)?;
            let mut fixed = true;
            Args(std::slice::from_ref(&value)).for_each_leaf(|leaf| {
                fixed &= leaf.as_tensor().is_none()
                    && leaf.as_dim().is_none_or(|dim| dim.as_int().is_some());
            });
            if !fixed {
                return Err(Stuck::Unknown("an attribute is not a constant"));
            }
            if value != Value::None {
                foreign.attributes.push((key.clone(), value));
            }
        }
        foreign.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        if let Outputs::One(index) = outputs {
            expected.splice(0..0, vec![None; index]);
        }
        let results = call_foreign(self.host, foreign, inputs, &expected)?;
        Ok(match outputs {
            Outputs::One(index) => results[index].into(),
            Outputs::All(_) => results.into(),
        })
    }
}

/// A value for a message: a tensor by its type, or by its elements if it has few.
pub fn describe(context: &dyn Context, value: &Value) -> String {
    match value {
        Value::Tensor(id) => {
            let info = context.info(*id);
            match (&info.constant, &info.ty) {
                (Some(array), _) if array.len() <= 4 => format!("{array:?}"),
                (_, Some(ty)) => ty.to_string(),
                (_, None) => "of unknown type".into(),
            }
        }
        Value::List(items) => {
            let items = items.iter().map(|item| describe(context, item));
            format!("[{}]", join(items, ", "))
        }
        other => other.to_string(),
    }
}

/// The most items that a list may hold, those of its inner lists included.
pub const MAX_ITEMS: usize = 1 << 20;
const MAX_LIST_DEPTH: usize = 8;

fn checked_list(items: Vec<Value>) -> Result<Value> {
    check_size(&items)?;
    Ok(Value::List(items.into()))
}

fn check_size(items: &[Value]) -> Result<()> {
    fn fits(items: &[Value], depth: usize, room: &mut usize) -> bool {
        if depth == 0 || items.len() > *room {
            return false;
        }
        *room -= items.len();
        let mut lists = items.iter().filter_map(Value::as_list);
        lists.all(|inner| fits(inner, depth - 1, room))
    }
    let mut room = MAX_ITEMS;
    ensure!(
        fits(items, MAX_LIST_DEPTH, &mut room),
        Limit,
        "a list has over {MAX_ITEMS} items, or nests more than {MAX_LIST_DEPTH} deep"
    );
    Ok(())
}
