//! Arithmetic and comparisons of the rule language, on symbolic sizes and floats.

use super::path::{Guard, Outcome, Path, Stop, Symbolic};
use super::terms::{Head, Scalar, Term};
use crate::dim::Operator;
use crate::lang::Op;
use crate::op::{PRIMITIVES, Sort};
use crate::tensor::DType;

impl Path<'_> {
    pub fn operate(&mut self, operator: Operator, a: Term, b: Term) -> Outcome<Term> {
        Ok(match operator {
            Operator::Add => self.terms.add(a, b),
            Operator::Mul => self.terms.mul(a, b),
            Operator::Min => self.terms.min(a, b),
            Operator::Max => self.terms.max(a, b),
            Operator::Div | Operator::Mod => {
                if b == Term::ZERO {
                    return Err(Stop::Stuck);
                }
                let is_zero = self.terms.equal(b, Term::ZERO);
                let divides = self.terms.not(is_zero);
                self.needs(divides)?;
                let head = if operator == Operator::Div {
                    Head::Quotient
                } else {
                    Head::Remainder
                };
                self.terms.make(head, &[a, b])
            }
            Operator::Broadcast => {
                let fits = self.broadcastable(a, b);
                self.needs(fits)?;
                // Unlike `Head::Broadcast`, this is a size even where they do not fit.
                let is_unit = self.terms.equal(a, Term::ONE);
                self.terms.select(is_unit, b, a)
            }
        })
    }

    pub fn broadcastable(&mut self, a: Term, b: Term) -> Term {
        let cases = [(a, b), (a, Term::ONE), (b, Term::ONE)].map(|(a, b)| self.terms.equal(a, b));
        self.terms.or(&cases)
    }

    pub fn arithmetic(&mut self, name: &str, args: &[Symbolic]) -> Outcome<Symbolic> {
        let sizes: Outcome<Vec<Term>> = args.iter().map(Symbolic::int).collect();
        match (name, sizes.as_deref(), Operator::named(name)) {
            ("-", Ok(&[a, b]), _) => return Ok(Symbolic::Int(self.terms.sub(a, b))),
            (_, Ok([first, rest @ ..]), Some(operator)) => {
                let total = rest
                    .iter()
                    .try_fold(*first, |a, &b| self.operate(operator, a, b));
                return Ok(Symbolic::Int(total?));
            }
            _ => {}
        }
        let op = match name {
            "+" => "add",
            "-" => "sub",
            "*" => "mul",
            "/" => "div",
            "min" | "max" => return self.extreme(name, args),
            _ => return Err(Stop::Stuck),
        };
        let mut total = self.float(&args[0])?;
        for arg in &args[1..] {
            let operands = [total, self.float(arg)?];
            total = self.float_op(op, &operands);
        }
        Ok(Symbolic::Float(total))
    }

    /// `min` and `max` of floats pass over a NaN, as no op does, so only known ones are taken.
    fn extreme(&mut self, name: &str, args: &[Symbolic]) -> Outcome<Symbolic> {
        let is_open =
            |arg: &Symbolic| matches!(arg, Symbolic::Float(term) if self.number(*term).is_none());
        if args.iter().any(is_open) {
            return Err(Stop::Unproved(format!(
                "proofs do not cover `{name}` of floats"
            )));
        }
        self.call_known(name, args)
    }

    /// A number as an element of dtype `f64`.
    pub fn float(&mut self, number: &Symbolic) -> Outcome<Term> {
        match *number {
            Symbolic::Float(term) => Ok(term),
            Symbolic::Int(term) => {
                self.as_constant(term)?;
                Ok(self.terms.make(Head::FromInt(DType::F64.into()), &[term]))
            }
            _ => Err(Stop::Stuck),
        }
    }

    /// Over the reals `(/ 1 6)` stays a quotient, so that it is a sixth exactly.
    fn float_op(&mut self, op: &'static str, operands: &[Term]) -> Term {
        let term = self
            .terms
            .make(Head::Apply(Scalar::Op(op), DType::F64.into()), operands);
        let is_rational = self.over_reals && matches!(op, "add" | "sub" | "mul" | "div");
        match self.number(term) {
            Some(number) if !is_rational || !number.is_finite() => {
                self.terms.literal(number, DType::F64.into())
            }
            _ => term,
        }
    }

    /// The value of an `f64` element, if it has no variable.
    pub fn number(&self, term: Term) -> Option<f64> {
        match self.terms.head(term) {
            Head::Literal(bits, _) => Some(f64::from_bits(bits)),
            Head::Apply(Scalar::Op(op), _) => {
                let operands = self.terms.operands(term);
                let first = self.number(*operands.first()?)?;
                let last = self.number(*operands.last()?)?;
                Some(PRIMITIVES[op].scalar.real?(first, last))
            }
            _ => None,
        }
    }

    /// An elementwise op of plain numbers is a plain number.
    pub fn on_plain_numbers(&mut self, op: &Op, args: &[Symbolic]) -> Outcome<Option<Symbolic>> {
        let Op::Primitive(primitive) = op else {
            return Ok(None);
        };
        let is_number = |arg: &Symbolic| matches!(arg, Symbolic::Int(_) | Symbolic::Float(_));
        let takes_tensors = primitive.params.iter().all(|param| param.1 == Sort::Tensor);
        if primitive.scalar.real.is_none() || !takes_tensors || !args.iter().all(is_number) {
            return Ok(None);
        }
        let operands = args.iter().map(|arg| self.float(arg));
        let operands = operands.collect::<Outcome<Vec<Term>>>()?;
        let number = self.float_op(primitive.name, &operands);
        if self.number(number).is_none() && !super::primitives::keeps_float_dtype(primitive) {
            return Err(Stop::Unproved(format!(
                "proofs do not cover `{}` of numbers",
                op.name()
            )));
        }
        Ok(Some(Symbolic::Float(number)))
    }

    pub fn predicate(&mut self, test: Scalar, operands: [Term; 2]) -> Guard {
        let element = self
            .terms
            .make(Head::Apply(test, DType::Bool.into()), &operands);
        if let Some(truth) = self.number(element) {
            return Guard::known(truth != 0.0);
        }
        let holds = self.terms.make(Head::Holds, &[element]);
        self.guard(holds)
    }

    pub fn compare(&mut self, op: &'static str, a: &Symbolic, b: &Symbolic) -> Outcome<Guard> {
        let (&Symbolic::Int(a), &Symbolic::Int(b)) = (a, b) else {
            let operands = [self.float(a)?, self.float(b)?];
            return Ok(self.predicate(Scalar::Op(op), operands));
        };
        let holds = self.compare_integers(op, a, b);
        Ok(self.guard(holds))
    }

    /// What the primitive `equal`, `less` or `less-equal` says of integers.
    pub fn compare_integers(&mut self, op: &str, a: Term, b: Term) -> Term {
        match op {
            "equal" => self.terms.equal(a, b),
            "less" => self.terms.less(a, b),
            _ => self.terms.at_most(a, b),
        }
    }

    pub fn equal(&mut self, a: &Symbolic, b: &Symbolic) -> Outcome<Guard> {
        use Symbolic::{Excluded, Float, Int, List, Tensor, Truth};
        Ok(match (a, b) {
            (Int(_) | Float(_), Int(_) | Float(_)) => self.compare("equal", a, b)?,
            (List(a), List(b)) if a.len() == b.len() => {
                let mut all = Guard::known(true);
                for (a, b) in a.iter().zip(b.iter()) {
                    let one = self.equal(a, b)?;
                    all = self.both(all, one);
                }
                all
            }
            (&Truth(a), &Truth(b)) => {
                let both = self.both(a, b);
                let neither = self.both(a.negated(), b.negated());
                self.both(both.negated(), neither.negated()).negated()
            }
            (&Symbolic::DType(a), &Symbolic::DType(b)) => Guard::known(self.same_dtype(a, b)?),
            (&Tensor(a), &Tensor(b)) => match self.same_tensor(a.min(b), a.max(b)) {
                Err(Stop::Stuck) => Guard::UNKNOWN,
                same => same?,
            },
            (Excluded, _) | (_, Excluded) => {
                return Err(Stop::Unproved("it reads the list of excluded ops".into()));
            }
            _ => Guard::known(a == b),
        })
    }
}
