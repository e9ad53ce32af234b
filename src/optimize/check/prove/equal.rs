//! Proves that two elements are equal.
//!
//! Most rules move data and compute nothing new. Their sides apply the same functions, so they are
//! equal if they read the same places, which is a question about integers, whatever the dtypes and
//! the functions are. Only where that fails is the arithmetic looked into: what is read or reduced
//! is then sorted into classes of equal values, and each class becomes one variable.

use rustc_hash::{FxHashMap, FxHashSet};

use super::arithmetic::Question;
use super::flatten::Order;
use super::path::{Outcome, Path};
use super::solver::Answer;
use super::terms::{Head, Scalar, Term};
use crate::op::PRIMITIVES;
use crate::tensor::{DType, Tensor};

/// Where a proof failed. It suggests a counterexample, but may be none.
pub struct Doubt {
    pub reason: &'static str,
    /// What holds of the sizes and indices there.
    pub context: Term,
    /// Values of elements that are read, and of unknown floats.
    pub values: Vec<(Term, Tensor)>,
    /// Whether the solver ran out of steps.
    pub undecided: bool,
}

impl Doubt {
    pub fn new(reason: &'static str, context: Term) -> Self {
        Self {
            reason,
            context,
            values: Vec::new(),
            undecided: false,
        }
    }
}

/// Whether 0 and -0 count as equal.
#[derive(Clone, Copy, PartialEq)]
pub enum Zeros {
    Differ,
    Same,
}

fn is_arithmetic(head: Head) -> bool {
    matches!(head, Head::Apply(..) | Head::Holds | Head::Not | Head::And)
}

impl Path<'_> {
    /// Whether two heads are the same, now that more may be known of their dtypes.
    pub fn same_head(&self, a: Term, b: Term) -> bool {
        let same_kind = match (self.terms.head(a), self.terms.head(b)) {
            (Head::Read(a, _), Head::Read(b, _)) => a == b,
            (Head::Unknown(a, _), Head::Unknown(b, _)) => a == b,
            (Head::Literal(a, _), Head::Literal(b, _)) => a == b,
            (Head::FromInt(_), Head::FromInt(_)) => true,
            (Head::Apply(a, _), Head::Apply(b, _)) => a == b,
            (Head::Reduce(a, first, _), Head::Reduce(b, second, _)) => (a, first) == (b, second),
            _ => false,
        };
        if !same_kind {
            return false;
        }
        let [first, second] = [a, b].map(|term| self.terms.element_dtype(term));
        // What a conversion gives depends on the digits of its result, even over the reals.
        let converts = matches!(
            self.terms.head(a),
            Head::FromInt(_) | Head::Apply(Scalar::Op("cast") | Scalar::Convert, _)
        );
        self.terms.operands(a).len() == self.terms.operands(b).len()
            && (self.dtypes.same(first, second) || (self.are_reals(first, second) && !converts))
    }

    /// A formula about integers under which `a` and `b` apply the same functions to the same data.
    ///
    /// The indices of reductions are free in it. That is sound because it has no `or` above them.
    pub fn congruent(&mut self, a: Term, b: Term) -> Outcome<Term> {
        self.step()?;
        if a == b {
            return Ok(Term::TRUE);
        }
        if let Some(&known) = self.congruences.get(&[a, b]) {
            return Ok(known);
        }
        let formula = self.congruent_parts(a, b)?;
        // Heads that differ now may be the same once more is known of their dtypes.
        if formula != Term::FALSE {
            self.congruences.insert([a, b], formula);
        }
        Ok(formula)
    }

    fn congruent_parts(&mut self, a: Term, b: Term) -> Outcome<Term> {
        let [left, right] = [a, b].map(|term| self.terms.operands(term));
        let branches = match (self.terms.head(a), self.terms.head(b)) {
            (Head::Select, Head::Select) if left[0] == right[0] => {
                (left[0], [left[1], right[1]], [left[2], right[2]])
            }
            (Head::Select, _) => (left[0], [left[1], b], [left[2], b]),
            (_, Head::Select) => (right[0], [a, right[1]], [a, right[2]]),
            _ if !self.same_head(a, b) => return Ok(Term::FALSE),
            (head, _) => return self.congruent_operands(head, &left, &right),
        };
        let (condition, then, otherwise) = branches;
        let then = self.congruent(then[0], then[1])?;
        let otherwise = self.congruent(otherwise[0], otherwise[1])?;
        let cases = [
            self.terms.implies(condition, then),
            self.terms.or(&[condition, otherwise]),
        ];
        Ok(self.terms.and(&cases))
    }

    fn congruent_operands(&mut self, head: Head, left: &[Term], right: &[Term]) -> Outcome<Term> {
        Ok(match head {
            Head::Read(..) if left[0] == right[0] => Term::TRUE,
            Head::Read(..) if !left.iter().chain(right).any(|&term| self.has_digits(term)) => {
                self.terms.all_equal(&left[1..], &right[1..])
            }
            // After a reshape the offsets may be the easier to compare.
            Head::Read(..) => {
                let cases = [
                    self.terms.equal(left[0], right[0]),
                    self.terms.all_equal(&left[1..], &right[1..]),
                ];
                self.terms.or(&cases)
            }
            Head::Reduce(_, depth, _) => {
                let index = self.bound_index(&left[1..], depth);
                let bodies = self.congruent(left[0], right[0])?;
                let parts = [
                    self.terms.all_equal(&left[1..], &right[1..]),
                    self.terms.implies(index, bodies),
                ];
                self.terms.and(&parts)
            }
            Head::Apply(scalar, _) => {
                let straight = self.all_congruent(left, right)?;
                let commutes = match scalar {
                    Scalar::Op(op) => PRIMITIVES[op].commutes,
                    other => other == Scalar::UnroundedProduct,
                };
                if straight != Term::FALSE || !commutes {
                    return Ok(straight);
                }
                self.all_congruent(left, &[right[1], right[0]])?
            }
            _ => self.terms.all_equal(left, right),
        })
    }

    fn has_digits(&self, term: Term) -> bool {
        self.terms
            .mentions(term, |head| matches!(head, Head::Digit(_)))
    }

    fn all_congruent(&mut self, left: &[Term], right: &[Term]) -> Outcome<Term> {
        let mut all = Term::TRUE;
        for (&a, &b) in left.iter().zip(right) {
            let one = self.congruent(a, b)?;
            all = self.terms.and(&[all, one]);
            if all == Term::FALSE {
                break;
            }
        }
        Ok(all)
    }

    /// That the indices of a reduction at `depth` are within its `sizes`.
    fn bound_index(&mut self, sizes: &[Term], depth: usize) -> Term {
        let index = self.fresh_index(sizes, depth);
        self.terms.in_range(&index, sizes)
    }

    /// Proves `a` and `b` equal wherever `context` holds, or says where that failed.
    pub fn prove_equal(
        &mut self,
        context: Term,
        a: Term,
        b: Term,
        zeros: Zeros,
    ) -> Outcome<Option<Doubt>> {
        let Some(doubt) = self.prove_in_order(context, a, b, zeros)? else {
            return Ok(None);
        };
        if doubt.undecided || !self.over_reals {
            return Ok(Some(doubt));
        }
        let swapped = self.swap_sums(a);
        if swapped != a && self.prove_in_order(context, swapped, b, zeros)?.is_none() {
            return Ok(None);
        }
        let mut tried = [a, b];
        for order in [Order::AsWritten, Order::Reversed] {
            let flat = [
                self.flatten(context, a, order)?,
                self.flatten(context, b, order)?,
            ];
            if flat != tried
                && self
                    .prove_in_order(context, flat[0], flat[1], zeros)?
                    .is_none()
            {
                return Ok(None);
            }
            tried = flat;
        }
        Ok(Some(doubt))
    }

    /// The same, where the outermost sums of both sides run over the same axes.
    fn prove_in_order(
        &mut self,
        context: Term,
        a: Term,
        b: Term,
        zeros: Zeros,
    ) -> Outcome<Option<Doubt>> {
        let congruent = self.congruent(a, b)?;
        if congruent != Term::FALSE && self.follows(context, congruent)? {
            return Ok(None);
        }
        let outermost = self.terms.within(&[a, b], is_arithmetic);
        if let Some(&select) = outermost
            .iter()
            .rfind(|&&part| self.terms.head(part) == Head::Select)
        {
            return self.prove_by_cases(context, self.terms.operands(select)[0], [a, b], zeros);
        }
        let Some(mut doubt) = self.prove_by_arithmetic(context, a, b, zeros)? else {
            return Ok(None);
        };
        if !doubt.undecided {
            let moved = [self.move_into_reductions(a), self.move_into_reductions(b)];
            if moved != [a, b] {
                return self.prove_in_order(context, moved[0], moved[1], zeros);
            }
        }
        if self.follows(context, Term::FALSE)? {
            return Ok(None);
        }
        let differs = self.terms.not(congruent);
        doubt.context = self.terms.and(&[context, differs]);
        Ok(Some(doubt))
    }

    fn prove_by_cases(
        &mut self,
        context: Term,
        condition: Term,
        sides: [Term; 2],
        zeros: Zeros,
    ) -> Outcome<Option<Doubt>> {
        for (case, truth) in [
            (condition, Term::TRUE),
            (self.terms.not(condition), Term::FALSE),
        ] {
            let context = self.terms.and(&[context, case]);
            let known = [
                &self.hypotheses[..],
                &self.facts,
                &self.terms.conjuncts(context),
            ]
            .concat();
            let related = self.terms.with_related(case, &known);
            if self.solver.refutes_linearly(self.terms, related)? {
                continue;
            }
            let [a, b] = sides.map(|side| self.terms.substitute(side, condition, truth));
            if let Some(doubt) = self.prove_equal(context, a, b, zeros)? {
                return Ok(Some(doubt));
            }
        }
        Ok(None)
    }

    pub fn prove_by_arithmetic(
        &mut self,
        context: Term,
        a: Term,
        b: Term,
        zeros: Zeros,
    ) -> Outcome<Option<Doubt>> {
        let mut hypotheses = self.hypotheses.clone();
        let is_infinite =
            |head| matches!(head, Head::Literal(bits, _) if !f64::from_bits(bits).is_finite());
        hypotheses.retain(|&formula| {
            let is_about_floats = self.terms.mentions(formula, |head| head == Head::Holds);
            // That a number is finite says nothing of a real one.
            is_about_floats && !(self.over_reals && self.terms.mentions(formula, is_infinite))
        });
        let parts = self
            .terms
            .within(&[&[a, b], &hypotheses[..]].concat(), is_arithmetic);
        let mut leaders: Vec<Term> = Vec::new();
        let mut classes = FxHashMap::default();
        for part in parts {
            if !matches!(
                self.terms.head(part),
                Head::Read(..) | Head::Reduce(..) | Head::FromInt(_)
            ) {
                continue;
            }
            for &leader in &leaders {
                if self.same_value(context, leader, part)? {
                    classes.insert(part, leader);
                    break;
                }
            }
            if !classes.contains_key(&part) {
                leaders.push(part);
            }
        }
        if !self.over_reals
            && let Some([first, second]) = self.sole_difference(a, b)
            && self
                .prove_by_arithmetic(context, first, second, Zeros::Differ)?
                .is_none()
        {
            return Ok(None);
        }
        if self.holds_whatever_is_shared(&classes, &hypotheses, [a, b], zeros)? {
            return Ok(None);
        }
        let mut doubt = Doubt::new(
            "the solver finds no proof that the elements are equal",
            context,
        );
        let Some(question) = Question::new(self, &classes, &hypotheses, [a, b], zeros)? else {
            doubt.reason = "it has a constant that is no real number";
            return Ok(Some(doubt));
        };
        match question.ask(self.solver)? {
            Answer::Unsatisfiable => return Ok(None),
            Answer::Satisfiable(values) => doubt.values = question.values(&values),
            Answer::Unknown => {
                doubt.reason = "the solver runs out of steps";
                doubt.undecided = true;
            }
        }
        Ok(Some(doubt))
    }

    /// The one pair of operands in which `a` and `b` differ, below functions that both apply.
    fn sole_difference(&self, a: Term, b: Term) -> Option<[Term; 2]> {
        let mut differences = Vec::new();
        let mut seen = FxHashSet::default();
        let mut open = vec![[a, b]];
        while let Some([left, right]) = open.pop() {
            if left == right || !seen.insert([left, right]) {
                continue;
            }
            if matches!(self.terms.head(left), Head::Apply(..)) && self.same_head(left, right) {
                let pairs = self
                    .terms
                    .operands(left)
                    .into_iter()
                    .zip(self.terms.operands(right));
                open.extend(pairs.map(<[Term; 2]>::from));
            } else {
                differences.push([left, right]);
            }
        }
        let &[pair @ [left, right]] = &differences[..] else {
            return None;
        };
        let is_typed_alike = self.dtypes.same(
            self.terms.element_dtype(left),
            self.terms.element_dtype(right),
        );
        (pair != [a, b] && is_typed_alike).then_some(pair)
    }

    /// Whether the sides are equal even if what both compute alike is any value. That spares the
    /// solver the bits of its divisions and roots.
    fn holds_whatever_is_shared(
        &mut self,
        classes: &FxHashMap<Term, Term>,
        hypotheses: &[Term],
        sides: [Term; 2],
        zeros: Zeros,
    ) -> Outcome<bool> {
        let [left, right] = sides.map(|side| self.terms.within(&[side], is_arithmetic));
        let is_shared =
            |part: &Term| matches!(self.terms.head(*part), Head::Apply(..)) && right.contains(part);
        let shared: Vec<Term> = left.into_iter().filter(is_shared).collect();
        if shared.is_empty() || self.over_reals {
            return Ok(false);
        }
        let mut classes = classes.clone();
        classes.extend(shared.into_iter().map(|part| (part, part)));
        match Question::new(self, &classes, hypotheses, sides, zeros)? {
            Some(question) => Ok(question.ask(self.solver)? == Answer::Unsatisfiable),
            None => Ok(false),
        }
    }

    /// Whether two elements that are read, reduced or made from integers are surely equal.
    fn same_value(&mut self, context: Term, a: Term, b: Term) -> Outcome<bool> {
        let [left, right] = [a, b].map(|term| self.terms.operands(term));
        let is_wide = |dtype: DType| matches!(dtype, DType::F32 | DType::F64);
        let same = match (self.terms.head(a), self.terms.head(b)) {
            // Over the reals a size is one number, whichever of these holds it.
            (Head::FromInt(first), Head::FromInt(second))
                if self.over_reals
                    && self.dtypes.surely(first, is_wide)
                    && self.dtypes.surely(second, is_wide) =>
            {
                self.terms.equal(left[0], right[0])
            }
            _ if !self.same_head(a, b) => return Ok(false),
            (Head::Reduce(_, depth, _), _) => {
                let same_sizes = self.terms.all_equal(&left[1..], &right[1..]);
                if !self.follows(context, same_sizes)? {
                    return Ok(false);
                }
                let index = self.bound_index(&left[1..], depth);
                let context = self.terms.and(&[context, index]);
                return Ok(self
                    .prove_equal(context, left[0], right[0], Zeros::Differ)?
                    .is_none());
            }
            _ => self.congruent(a, b)?,
        };
        Ok(same != Term::FALSE && self.follows(context, same)?)
    }
}
