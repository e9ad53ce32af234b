//! What is proved on one path: that the right side runs, and has the type and the elements of the left.

use std::rc::Rc;

use super::equal::{Doubt, Zeros};
use super::eval::Frame;
use super::path::{Outcome, Path, Source, Stop, Symbolic, TensorId};
use super::terms::{Head, Scalar, Term};
use crate::lang::{Fact, Rule};
use crate::op::Sort;
use crate::optimize::check::judge::leaves_zero_sign_open;

/// The left side of one path, and the doubt that is left about it, if any.
pub struct Attempt {
    pub left: Vec<Symbolic>,
    pub doubt: Option<Doubt>,
}

impl Path<'_> {
    pub fn attempt_rule(&mut self, rule: &Rule) -> Outcome<Attempt> {
        let mut frame: Frame = vec![None; rule.body.variables.len()];
        let sort = match rule.several_roots() {
            Some(_) => Sort::Tensors,
            None if rule.is_on_dims() => Sort::Dim,
            None => Sort::Tensor,
        };
        let left = self.instance(&mut frame, &rule.pattern, sort.into())?;
        self.mode.rewriting = true;
        self.clauses(&mut frame, &rule.body)?;
        let right = self.eval(&mut frame, &rule.body.result)?;
        let doubt = match (&left, &right) {
            (&Symbolic::Int(left), _) => {
                let claim = self.terms.equal(left, right.int()?);
                self.prove_claim(claim)?
            }
            (&Symbolic::Tensor(left), _) => self.prove_rewrite(&[left], &[right.tensor()?])?,
            _ => {
                let results = right.list()?.iter().map(Symbolic::tensor);
                let results = results.collect::<Outcome<Vec<_>>>()?;
                self.prove_rewrite(&Symbolic::operands(left.list()?), &results)?
            }
        };
        let left = vec![left];
        Ok(Attempt { left, doubt })
    }

    pub fn attempt_fact(&mut self, fact: &Fact) -> Outcome<Attempt> {
        let mut frame: Frame = vec![None; fact.body.variables.len()];
        let mut left = Vec::new();
        for side in &fact.sides {
            left.push(self.instance(&mut frame, side, Sort::Dim.into())?);
        }
        let Symbolic::Truth(premise) = self.call(fact.sign, &left)? else {
            return Err(Stop::Stuck);
        };
        self.assume(premise.if_true)?;
        self.mode.rewriting = true;
        self.clauses(&mut frame, &fact.body)?;
        // A conclusion is taken apart into comparisons, none of which has to be decided.
        let conclusion = self.truth(&mut frame, &fact.body.result)?;
        let doubt = self.prove_claim(conclusion.if_true)?;
        Ok(Attempt { left, doubt })
    }

    fn prove_claim(&mut self, claim: Term) -> Outcome<Option<Doubt>> {
        self.obligations
            .push((claim, "the solver finds no proof of the claim about sizes"));
        self.prove_obligations()
    }

    fn prove_obligations(&mut self) -> Outcome<Option<Doubt>> {
        let obligations = std::mem::take(&mut self.obligations);
        let all = Vec::from_iter(obligations.iter().map(|obligation| obligation.0));
        let all = self.terms.and(&all);
        if self.follows(Term::TRUE, all)? {
            return Ok(None);
        }
        for (formula, reason) in obligations {
            if !self.follows(Term::TRUE, formula)? {
                return Ok(Some(Doubt::new(reason, self.terms.not(formula))));
            }
        }
        Ok(None)
    }

    fn prove_rewrite(&mut self, left: &[TensorId], right: &[TensorId]) -> Outcome<Option<Doubt>> {
        if left.len() != right.len() {
            return Err(Stop::Unproved(
                "its result does not list a tensor for each root".into(),
            ));
        }
        self.use_equalities();
        for (&a, &b) in left.iter().zip(right) {
            let shapes = [self.shape(a), self.shape(b)];
            let mut same_type = Term::FALSE;
            if shapes[0].len() == shapes[1].len()
                && self.same_dtype(self.nodes[a].dtype, self.nodes[b].dtype)?
            {
                same_type = self.terms.all_equal(&shapes[0], &shapes[1]);
            }
            self.obligations
                .push((same_type, "the result may have another type"));
        }
        let is_impossible = self
            .obligations
            .iter()
            .any(|obligation| obligation.0 == Term::FALSE);
        let doubt = self.prove_obligations()?;
        if doubt.is_some() || is_impossible {
            return Ok(doubt);
        }

        self.left_side = self.evaluated(left);
        let right_side = self.evaluated(right);
        let is_open = |&tensor: &TensorId| matches!(self.nodes[tensor].source, Source::Primitive(op, _) if leaves_zero_sign_open(op));
        let zeros = if self.left_side.iter().chain(&right_side).any(is_open) {
            Zeros::Same
        } else {
            Zeros::Differ
        };
        let mut mirrors = Vec::new();
        for (&a, &b) in left.iter().zip(right) {
            let shape = self.shape(a);
            let index = self.fresh_index(&shape, 0);
            let in_range = self.terms.in_range(&index, &shape);
            let elements = [self.element(a, &index, 0)?, self.element(b, &index, 0)?];
            let congruent = self.congruent(elements[0], elements[1])?;
            if congruent != Term::FALSE && self.follows(in_range, congruent)? {
                mirrors.push(b);
            } else if let Some(doubt) =
                self.prove_equal(in_range, elements[0], elements[1], zeros)?
            {
                return Ok(Some(doubt));
            }
        }
        self.prove_no_failure(&right_side, &mirrors)
    }

    /// The tensors that a run computes for `roots`.
    fn evaluated(&self, roots: &[TensorId]) -> Vec<TensorId> {
        let mut found = Vec::new();
        let mut open = roots.to_vec();
        while let Some(tensor) = open.pop() {
            if !found.contains(&tensor) {
                found.push(tensor);
                match self.nodes[tensor].source {
                    Source::Composite(_, meaning) => open.push(meaning),
                    _ => open.extend(Symbolic::operands(&self.nodes[tensor].args)),
                }
            }
        }
        found
    }

    /// Replaces one side of each assumed equation by the other, in all the tensors. Sizes that are
    /// equal are then the same term, and most indices on the two sides are too.
    fn use_equalities(&mut self) {
        let mut equations = [&self.hypotheses[..], &self.facts].concat();
        let mut replacements = Vec::new();
        // Variables go first, since replacing them changes the other terms.
        for variables_only in [true, false] {
            for at in 0..equations.len() {
                if let Some((old, new)) = self.solved(equations[at], variables_only) {
                    for equation in &mut equations {
                        *equation = self.terms.substitute(*equation, old, new);
                    }
                    replacements.push((old, new));
                }
            }
        }
        if replacements.is_empty() {
            return;
        }
        self.replacements = replacements;
        for tensor in 0..self.nodes.len() {
            let mut node = self.nodes[tensor].clone();
            node.shape = node.shape.iter().map(|&size| self.replaced(size)).collect();
            node.args = self.all_replaced(&node.args);
            node.found = node.found.map(|found| self.value_replaced(&found));
            self.nodes[tensor] = node;
        }
        for at in 0..self.obligations.len() {
            self.obligations[at].0 = self.replaced(self.obligations[at].0);
        }
        for equation in equations {
            if equation != Term::TRUE && !self.hypotheses.contains(&equation) {
                self.hypotheses.push(equation);
            }
        }
    }

    /// A term that `equation` gives another for.
    fn solved(&mut self, equation: Term, variables_only: bool) -> Option<(Term, Term)> {
        let operand = *self.terms.operands(equation).first()?;
        match self.terms.head(equation) {
            Head::Holds => return self.solved_float(operand),
            Head::IsZero => {}
            _ => return None,
        }
        for (monomial, factor) in self.terms.polynomial(operand).into_iter().rev() {
            let is_wanted = match self.terms.head(monomial) {
                Head::Var(_) => true,
                Head::Int(_) | Head::Product => false,
                _ => !variables_only,
            };
            if is_wanted && factor.abs() == 1 {
                let scaled = self.terms.scale(operand, factor);
                let rest = self.terms.sub(monomial, scaled);
                if !self.terms.within(&[rest], |_| true).contains(&monomial) {
                    return Some((monomial, rest));
                }
            }
        }
        None
    }

    /// A constant that equals a number is that number, unless it is a zero, of which there are two.
    fn solved_float(&mut self, comparison: Term) -> Option<(Term, Term)> {
        let (Head::Apply(Scalar::Op("equal"), _), &[a, b]) = (
            self.terms.head(comparison),
            &self.terms.operands(comparison)[..],
        ) else {
            return None;
        };
        for (value, number) in [(a, b), (b, a)] {
            if let Head::Apply(Scalar::Convert, _) = self.terms.head(value)
                && let Head::Literal(bits, _) = self.terms.head(number)
                && let element = self.terms.operands(value)[0]
                && let Head::Unknown(_, dtype) = self.terms.head(element)
                && f64::from_bits(bits) != 0.0
            {
                return Some((element, self.terms.leaf(Head::Literal(bits, dtype))));
            }
        }
        None
    }

    fn replaced(&mut self, term: Term) -> Term {
        let replace = |term, &(old, new): &(Term, Term)| self.terms.substitute(term, old, new);
        self.replacements.iter().fold(term, replace)
    }

    fn all_replaced(&mut self, values: &[Symbolic]) -> Rc<[Symbolic]> {
        values
            .iter()
            .map(|value| self.value_replaced(value))
            .collect()
    }

    fn value_replaced(&mut self, value: &Symbolic) -> Symbolic {
        match value {
            Symbolic::Int(term) => Symbolic::Int(self.replaced(*term)),
            Symbolic::Float(term) => Symbolic::Float(self.replaced(*term)),
            Symbolic::List(items) => Symbolic::List(self.all_replaced(items)),
            other => other.clone(),
        }
    }
}
