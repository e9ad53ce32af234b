//! Runs the clauses and results of forms on symbolic values, as `lang::eval` does on known ones.

use std::sync::Arc;

use super::constants::lists_positions;
use super::dtypes::DTypeVar;
use super::path::{Guard, Mode, Outcome, Path, Source, Stop, Symbolic, TensorId, reads_step};
use super::primitives;
use super::terms::Term;
use crate::lang::{Body, Definition, Each, Effect, Expr, Foreign, Head, Op, Outputs, Presence};
use crate::onnx::schema::OPSETS;
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// The most tensors on one path.
const MAX_NODES: usize = 2000;

/// The value of each variable of a form, once it has one.
pub type Frame = Vec<Option<Symbolic>>;

fn frame_for(body: &Body, values: Vec<Symbolic>) -> Frame {
    let mut frame: Frame = values.into_iter().map(Some).collect();
    frame.resize(body.variables.len(), None);
    frame
}

impl Path<'_> {
    pub fn lift(&mut self, value: &Value) -> Outcome<Symbolic> {
        Ok(match value {
            Value::None | Value::Text(_) => Symbolic::Fixed(value.clone()),
            Value::Bool(truth) => (*truth).into(),
            Value::Dim(dim) => match dim.as_int() {
                Some(value) => Symbolic::Int(self.terms.int(value)),
                None => return Err(Stop::Unproved("a size overflows".into())),
            },
            Value::Float(float) => {
                Symbolic::Float(self.terms.literal(float.get(), DType::F64.into()))
            }
            Value::DType(dtype) => Symbolic::DType((*dtype).into()),
            Value::List(items) => {
                let items = items.iter().map(|item| self.lift(item));
                Symbolic::List(items.collect::<Outcome<_>>()?)
            }
            _ => return Err(Stop::Unproved("it holds an array".into())),
        })
    }

    /// Runs the clauses. False if a guard of a foreign op's form refuses, so that the next is tried.
    pub fn clauses(&mut self, frame: &mut Frame, body: &Body) -> Outcome<bool> {
        for clause in &body.clauses {
            match clause.effect {
                Effect::Steer => {}
                Effect::Where(slot) => frame[slot] = Some(self.eval(frame, &clause.expr)?),
                Effect::Require => {
                    let holds = self.truth(frame, &clause.expr)?.if_true;
                    self.require(holds)?;
                }
                Effect::When => {
                    let holds = self.truth(frame, &clause.expr)?.if_true;
                    if !self.mode.in_foreign {
                        self.assume_by_cases(holds)?;
                        continue;
                    }
                    let guard = self.guard(holds);
                    if !self.decide(guard)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    /// A guard that has no value is unknown. What its evaluation assumes holds only if it has one.
    pub fn truth(&mut self, frame: &mut Frame, expr: &Expr) -> Outcome<Guard> {
        let before = self.hypotheses.len();
        let obliged = self.obligations.len();
        let mode = Mode {
            in_guard: true,
            ..self.mode
        };
        let value = self.in_mode(mode, |path| path.eval(frame, expr));
        let assumed = self.hypotheses.split_off(before);
        let assumed = self.terms.and(&assumed);
        for (formula, _) in &mut self.obligations[obliged..] {
            *formula = self.terms.implies(assumed, *formula);
        }
        let guard = match value {
            Ok(Symbolic::Truth(guard)) => guard,
            Ok(_) | Err(Stop::Stuck) => return Ok(Guard::UNKNOWN),
            Err(stop) => return Err(stop),
        };
        if assumed == Term::TRUE {
            return Ok(guard);
        }
        Ok(Guard {
            if_true: self.terms.and(&[assumed, guard.if_true]),
            if_false: self.terms.and(&[assumed, guard.if_false]),
        })
    }

    pub fn both(&mut self, a: Guard, b: Guard) -> Guard {
        Guard {
            if_true: self.terms.and(&[a.if_true, b.if_true]),
            if_false: self.terms.or(&[a.if_false, b.if_false]),
        }
    }

    pub fn eval(&mut self, frame: &mut Frame, expr: &Expr) -> Outcome<Symbolic> {
        self.step()?;
        match expr {
            Expr::Literal(value) => self.lift(value),
            Expr::Variable(slot) | Expr::Splice(slot) => frame[*slot].clone().ok_or_else(|| {
                Stop::Unproved("a guard reads the name of a pattern that encloses it".into())
            }),
            Expr::List(items) => Ok(Symbolic::List(self.items(frame, items)?.into())),
            Expr::Op(head, args) => {
                let args = self.items(frame, args)?;
                let op = self.chosen(frame, head)?;
                match self.on_plain_numbers(op, &args)? {
                    Some(number) => Ok(number),
                    None => Ok(Symbolic::Tensor(self.apply(op, args)?)),
                }
            }
            Expr::Function(function, args) => {
                if let Some((constant, count)) = lists_positions(expr) {
                    let constant = self.eval(frame, constant)?.tensor()?;
                    let count = self.eval(frame, count)?.int()?;
                    return self.holds_positions(constant, count).map(Symbolic::Truth);
                }
                let args = self.items(frame, args)?;
                self.call(function.name, &args)
            }
            Expr::Foreign {
                name,
                inputs,
                attributes,
                outputs,
            } => {
                let inputs = self.items(frame, inputs)?;
                let mut given = Vec::new();
                for (key, expr) in attributes {
                    given.push((key.clone(), self.eval(frame, expr)?));
                }
                given.retain(|(_, value)| *value != Symbolic::NONE);
                self.foreign(name, inputs, &given, *outputs)
            }
            Expr::If(parts) => {
                let guard = self.truth(frame, &parts[0])?;
                let branch = if self.decide(guard)? { 1 } else { 2 };
                self.eval(frame, &parts[branch])
            }
            Expr::DecidedBy(deciding, operands) => {
                // An `or` is the negation of the `and` of negations.
                let turn = |guard: Guard| if *deciding { guard.negated() } else { guard };
                let mut all = Guard::known(true);
                for operand in operands {
                    let guard = turn(self.truth(frame, operand)?);
                    all = self.both(all, guard);
                    if all == Guard::known(false) {
                        break;
                    }
                }
                Ok(Symbolic::Truth(turn(all)))
            }
            Expr::Proved(guard) => {
                let holds = self.truth(frame, guard)?.if_true;
                Ok(Symbolic::Truth(self.proved(holds)))
            }
            Expr::Each(each, slot, parts) => {
                let list = self.eval(frame, &parts[0])?;
                self.each(frame, *each, *slot, list.list()?, &parts[1])
            }
            Expr::Fold([total_slot, item_slot], parts) => {
                let mut total = self.eval(frame, &parts[0])?;
                for item in self.eval(frame, &parts[1])?.list()? {
                    frame[*total_slot] = Some(total);
                    frame[*item_slot] = Some(item.clone());
                    total = self.eval(frame, &parts[2])?;
                }
                Ok(total)
            }
        }
    }

    fn each(
        &mut self,
        frame: &mut Frame,
        each: Each,
        slot: usize,
        items: &[Symbolic],
        body: &Expr,
    ) -> Outcome<Symbolic> {
        let mut kept = Vec::new();
        let mut all = Guard::known(true);
        for item in items {
            frame[slot] = Some(item.clone());
            if each == Each::Map {
                kept.push(self.eval(frame, body)?);
                continue;
            }
            let guard = self.truth(frame, body)?;
            if each == Each::All {
                all = self.both(all, guard);
            } else if self.decide(guard)? {
                kept.push(item.clone());
            }
        }
        Ok(match each {
            Each::All => Symbolic::Truth(all),
            Each::Map | Each::Filter => Symbolic::List(kept.into()),
        })
    }

    fn items(&mut self, frame: &mut Frame, exprs: &[Expr]) -> Outcome<Vec<Symbolic>> {
        let mut items = Vec::with_capacity(exprs.len());
        for expr in exprs {
            let value = self.eval(frame, expr)?;
            match expr {
                Expr::Splice(_) => items.extend_from_slice(value.list()?),
                _ => items.push(value),
            }
        }
        Ok(items)
    }

    pub fn chosen<'h>(&self, frame: &Frame, head: &'h Head) -> Outcome<&'h Op> {
        match head {
            Head::Fixed(op) => Ok(op),
            Head::Chosen(slot, ops) => {
                let index = self.fixed(frame[*slot].as_ref().ok_or(Stop::Stuck)?)?;
                ops.get(index as usize).ok_or(Stop::Stuck)
            }
        }
    }

    /// A tensor whose elements are these numbers.
    pub fn listed(
        &mut self,
        dtype: DTypeVar,
        shape: Vec<Term>,
        mut items: Vec<Symbolic>,
    ) -> Outcome<TensorId> {
        for item in &mut items {
            match *item {
                Symbolic::Truth(guard) => {
                    *item = Symbolic::Int(if self.decide(guard)? {
                        Term::ONE
                    } else {
                        Term::ZERO
                    })
                }
                Symbolic::Int(_) => {}
                Symbolic::Float(number) => {
                    if self
                        .number(number)
                        .is_some_and(|number| number.fract() != 0.0)
                    {
                        self.require_dtype(dtype, |dtype| dtype.range().is_none())?;
                    }
                }
                Symbolic::List(_) => {
                    return Err(Stop::Unproved("it has a complex constant".into()));
                }
                _ => return Err(Stop::Stuck),
            }
        }
        let count = self.terms.product(&shape);
        let listed = self.terms.int(items.len() as i64);
        let fits = self.terms.equal(count, listed);
        self.require(fits)?;
        Ok(self.add_node(Source::Listed, items, dtype, shape.into()))
    }

    /// As in `lang::apply`, a number among the operands becomes a tensor with the dtype of the others.
    pub fn apply(&mut self, op: &Op, mut args: Vec<Symbolic>) -> Outcome<TensorId> {
        if let [Symbolic::Step(_), ..] = args[..] {
            return self.apply_to_hidden(op, &args);
        }
        let params = op.params();
        if params.len() != args.len() {
            return Err(Stop::Stuck);
        }
        if self.nodes.len() > MAX_NODES {
            return Err(Stop::Unproved("its sides have too many ops".into()));
        }
        let peers = Symbolic::operands(&args[usize::from(op.is("where"))..]);
        for (arg, (_, sort)) in args.iter_mut().zip(params) {
            match (sort, &*arg) {
                (_, Symbolic::Step(_)) => return Err(reads_step()),
                (Sort::Tensor, Symbolic::Tensor(_)) => {}
                (Sort::Tensor, _) => {
                    let dtype = self.nodes[*peers.first().ok_or(Stop::Stuck)?].dtype;
                    *arg = Symbolic::Tensor(self.listed(dtype, Vec::new(), vec![arg.clone()])?);
                }
                (Sort::Float, _) => *arg = Symbolic::Float(self.float(arg)?),
                (Sort::Bool, &Symbolic::Truth(guard)) => *arg = self.decide(guard)?.into(),
                _ => {}
            }
        }
        match op {
            Op::Primitive(primitive) => primitives::apply(self, primitive, args),
            Op::Composite(composite) => {
                let mode = Mode {
                    in_op: true,
                    knows_sizes: composite.builtin,
                    ..self.mode
                };
                let mut frame = frame_for(&composite.body, args.clone());
                let result = self.in_mode(mode, |path| path.run(&mut frame, &composite.body))?;
                let meaning = result.ok_or(Stop::Stuck)?.tensor()?;
                let source = Source::Composite(op.clone(), meaning);
                Ok(self.add_node(source, args, self.nodes[meaning].dtype, self.shape(meaning)))
            }
            _ => Err(Stop::Unproved(format!(
                "proofs do not cover `{}`",
                op.name()
            ))),
        }
    }

    fn run(&mut self, frame: &mut Frame, body: &Body) -> Outcome<Option<Symbolic>> {
        if !self.clauses(frame, body)? {
            return Ok(None);
        }
        self.eval(frame, &body.result).map(Some)
    }

    /// A foreign call means what its form gives in a run, when all sizes are known.
    fn foreign(
        &mut self,
        name: &Arc<str>,
        mut inputs: Vec<Symbolic>,
        attributes: &[(Arc<str>, Symbolic)],
        outputs: Outputs,
    ) -> Outcome<Symbolic> {
        while inputs.pop_if(|last| *last == Symbolic::NONE).is_some() {}
        if inputs
            .iter()
            .any(|input| *input != Symbolic::NONE && input.tensor().is_err())
        {
            return Err(Stop::Stuck);
        }
        let call = Foreign {
            name: name.clone(),
            version: self.version_of(name)?,
            ..Foreign::default()
        };
        let forms = self.rules.definitions(&call);
        if forms.is_empty() && self.rules.defines(name) {
            // This opset lacks the op, so no target of it takes the result.
            return Err(Stop::Stuck);
        }
        let mode = Mode {
            in_op: true,
            knows_sizes: true,
            in_foreign: true,
            ..self.mode
        };
        let meaning = self.in_mode(mode, |path| path.define(&forms, &inputs, attributes));
        let results = match meaning {
            Ok(value) => Symbolic::operands(&[value]),
            Err(Stop::Stuck) => Vec::new(),
            Err(stop) => return Err(stop),
        };
        let results: Vec<Symbolic> = results.into_iter().map(Symbolic::Tensor).collect();
        match outputs {
            Outputs::One(index) if index < results.len() => Ok(results[index].clone()),
            Outputs::All(count) if count <= results.len() => {
                Ok(Symbolic::List(results[..count].into()))
            }
            // The rule fires all the same, and its result then has no meaning to compare.
            _ => Err(Stop::Unproved(format!(
                "no form of `{name}` takes some of its calls"
            ))),
        }
    }

    /// The first of the opsets at which `name` has the forms that it has on this path.
    fn version_of(&mut self, name: &Arc<str>) -> Outcome<i64> {
        if !name.starts_with("onnx.") {
            return Ok(0);
        }
        let Symbolic::Int(opset) = self.opset()? else {
            return Ok(0);
        };
        let rules = self.rules;
        let first_form = |version| {
            let call = Foreign {
                name: name.clone(),
                version,
                ..Foreign::default()
            };
            rules
                .definitions(&call)
                .first()
                .map(|&form| std::ptr::from_ref(form))
        };
        let mut version = *OPSETS.start();
        if first_form(version) == first_form(*OPSETS.end()) {
            return Ok(version);
        }
        for later in OPSETS {
            if first_form(later) != first_form(version) {
                let threshold = self.terms.int(later);
                let reached = self.terms.at_most(threshold, opset);
                let reached = self.guard(reached);
                if !self.decide(reached)? {
                    break;
                }
                version = later;
            }
        }
        Ok(version)
    }

    /// The result of the first form that takes the call.
    fn define(
        &mut self,
        forms: &[&Definition],
        inputs: &[Symbolic],
        attributes: &[(Arc<str>, Symbolic)],
    ) -> Outcome<Symbolic> {
        for form in forms {
            let mut given = inputs.iter().cloned();
            let mut bound = Vec::new();
            let mut fits = true;
            for presence in &form.inputs {
                let input = match presence {
                    Presence::Rest => Symbolic::List(given.by_ref().collect()),
                    _ => given.next().unwrap_or(Symbolic::NONE),
                };
                fits &= *presence != Presence::Required || input != Symbolic::NONE;
                bound.push(input);
            }
            let is_known = |key: &Arc<str>| form.attributes.iter().any(|(own, _)| own == key);
            if !fits || given.next().is_some() || !attributes.iter().all(|(key, _)| is_known(key)) {
                continue;
            }
            for (key, default) in &form.attributes {
                bound.push(match attributes.iter().find(|(own, _)| own == key) {
                    Some((_, value)) => value.clone(),
                    None => self.lift(default.as_ref().ok_or(Stop::Stuck)?)?,
                });
            }
            if let Some(result) = self.run(&mut frame_for(&form.body, bound), &form.body)? {
                return Ok(result);
            }
        }
        Err(Stop::Stuck)
    }
}
