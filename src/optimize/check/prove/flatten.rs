//! Brings the reductions of an element over the reals into one form, for where the two sides of a
//! rule nest, split or order them differently.

use super::equal::Zeros;
use super::path::{Outcome, Path};
use super::sums::ASIDE;
use super::terms::{Head, Scalar, Term};

/// A reduction of up to this many terms is written out.
const MAX_UNROLLED: i128 = 4;

/// Which of two sums that are added is taken to be the earlier part of a longer one.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    AsWritten,
    Reversed,
}

/// The op that a reduction applies.
fn combiner(reduction: &str) -> &'static str {
    match reduction {
        "sum" => "add",
        "reduce-prod" => "mul",
        "reduce-max" => "maximum",
        _ => "minimum",
    }
}

impl Path<'_> {
    /// `term`, with each outermost reduction in that form. `context` holds wherever it is read.
    pub fn flatten(&mut self, context: Term, term: Term, order: Order) -> Outcome<Term> {
        let term = self.join_parts(term, order).unwrap_or(term);
        let head = self.terms.head(term);
        let mut operands = self.terms.operands(term);
        match head {
            Head::Apply(..) => {
                for operand in &mut operands {
                    *operand = self.flatten(context, *operand, order)?;
                }
                Ok(self.terms.make(head, &operands))
            }
            Head::Reduce(..) => {
                let nested = self.join_nested(term)?;
                self.shorten(context, nested)
            }
            _ => Ok(term),
        }
    }

    /// A reduction and those of its kind within it as one. A size that is a product is split into
    /// its factors, and the sizes are sorted.
    fn join_nested(&mut self, term: Term) -> Outcome<Term> {
        let head @ Head::Reduce(how, depth, _) = self.terms.head(term) else {
            return Ok(term);
        };
        let mut body = term;
        let mut sizes = Vec::new();
        let mut moves = Vec::new();
        while let Head::Reduce(own, level, _) = self.terms.head(body)
            && own == how
        {
            let parts = self.terms.operands(body);
            for (axis, &size) in parts[1..].iter().enumerate() {
                let factors = self.natural_factors(size)?;
                let places = sizes.len()..sizes.len() + factors.len();
                let positions = Vec::from_iter(places.map(|place| self.index(ASIDE, place)));
                moves.push((
                    self.index(level, axis),
                    self.terms.offset(&positions, &factors),
                ));
                sizes.extend(factors);
            }
            let inner = self.as_sum(parts[0], level + 1).filter(|_| how == "sum");
            body = inner.unwrap_or(parts[0]);
        }
        let mut order = Vec::from_iter(0..sizes.len());
        order.sort_by_key(|&axis| sizes[axis]);
        for (place, &axis) in order.iter().enumerate() {
            moves.push((self.index(ASIDE, axis), self.index(depth, place)));
        }
        sizes.sort();
        let body = self.reindex(body, &moves);
        Ok(self.reduction(head, body, &sizes))
    }

    /// The factors of a size if none is negative, and else the size itself.
    fn natural_factors(&mut self, size: Term) -> Outcome<Vec<Term>> {
        if self.terms.head(size) != Head::Product {
            return Ok(vec![size]);
        }
        let factors = self.terms.operands(size).to_vec();
        for &factor in &factors {
            let is_natural = self.terms.at_most(Term::ZERO, factor);
            if !self.follows(Term::TRUE, is_natural)? {
                return Ok(vec![size]);
            }
        }
        Ok(factors)
    }

    /// `Σ f + Σ g`, whose sizes differ on one axis only, as one sum over both parts of that axis.
    /// Likewise for the greater of two maxima.
    fn join_parts(&mut self, term: Term, order: Order) -> Option<Term> {
        let (Head::Apply(Scalar::Op(op), _), &[mut a, mut b]) =
            (self.terms.head(term), &self.terms.operands(term)[..])
        else {
            return None;
        };
        for part in [&mut a, &mut b] {
            *part = self.join_parts(*part, order).unwrap_or(*part);
        }
        if order == Order::Reversed {
            (a, b) = (b, a);
        }
        let head @ Head::Reduce(how, depth, _) = self.terms.head(a) else {
            return None;
        };
        if op != combiner(how) || !self.same_head(a, b) {
            return None;
        }
        let [first, second] = [a, b].map(|sum| self.terms.operands(sum));
        let is_own = |at: &usize| !second[1..].contains(&first[*at]);
        let at = (1..first.len()).find(is_own)?;
        let other = (1..second.len()).find(|&at| !first[1..].contains(&second[at]))?;
        let mut sizes = first[1..].to_vec();
        let mut shared = second[1..].to_vec();
        shared.remove(other - 1);
        shared.insert(at - 1, first[at]);
        if shared != sizes {
            return None;
        }
        // The second sum's own axis takes the place of the first's, and starts where that ends.
        let mut places = Vec::from_iter((0..sizes.len()).filter(|&place| place != at - 1));
        places.insert(other - 1, at - 1);
        let position = self.index(depth, at - 1);
        let mut moves = Vec::new();
        for axis in 0..sizes.len() {
            moves.push((self.index(depth, axis), self.index(ASIDE, axis)));
        }
        for (axis, &place) in places.iter().enumerate() {
            let start = if place == at - 1 {
                first[at]
            } else {
                Term::ZERO
            };
            let new = self.index(depth, place);
            moves.push((self.index(ASIDE, axis), self.terms.sub(new, start)));
        }
        let later = self.reindex(second[0], &moves);
        let is_early = self.terms.less(position, first[at]);
        let body = self.terms.select(is_early, first[0], later);
        sizes[at - 1] = self.terms.add(first[at], second[other]);
        Some(self.reduction(head, body, &sizes))
    }

    /// A reduction without the axes that it need not run over: a short one is written out, an empty
    /// sum is 0, and of an axis on which only one term is not 0 that term is left.
    fn shorten(&mut self, context: Term, term: Term) -> Outcome<Term> {
        let head @ Head::Reduce(how, depth, dtype) = self.terms.head(term) else {
            return Ok(term);
        };
        let parts = self.terms.operands(term);
        let (body, sizes) = (parts[0], &parts[1..]);
        if let &[size] = sizes
            && let Some(count @ 1..=MAX_UNROLLED) = self.terms.as_int(size)
        {
            let mut terms = Vec::new();
            for position in 0..count {
                let at = (self.index(depth, 0), self.terms.int(position));
                terms.push(self.reindex(body, &[at]));
            }
            let combine = Head::Apply(Scalar::Op(combiner(how)), dtype);
            let total = terms
                .into_iter()
                .reduce(|a, b| self.terms.make(combine, &[a, b]));
            return Ok(total.expect("there is a term"));
        }
        if how != "sum" {
            return Ok(term);
        }
        let zero = self.terms.literal(0.0, dtype);
        let is_filled = self.terms.is_filled(sizes);
        let is_empty = self.terms.not(is_filled);
        if self.follows(context, is_empty)? {
            return Ok(zero);
        }
        for axis in 0..sizes.len() {
            let Some((is_there, position)) = self.pinned(body, depth, axis) else {
                continue;
            };
            let elsewhere = self.terms.substitute(body, is_there, Term::FALSE);
            if self
                .prove_by_arithmetic(Term::TRUE, elsewhere, zero, Zeros::Same)?
                .is_some()
            {
                continue;
            }
            let exists = self.terms.in_range(&[position], &sizes[axis..=axis]);
            let only = self.terms.select(exists, body, zero);
            let mut moves = vec![(self.index(depth, axis), position)];
            for later in axis + 1..sizes.len() {
                moves.push((self.index(depth, later), self.index(depth, later - 1)));
            }
            let only = self.reindex(only, &moves);
            let others = [&sizes[..axis], &sizes[axis + 1..]].concat();
            return Ok(self.reduction(head, only, &others));
        }
        Ok(term)
    }

    /// An equation within `body` that holds at just one position on an axis, with that position.
    fn pinned(&mut self, body: Term, depth: usize, axis: usize) -> Option<(Term, Term)> {
        let index = self.index(depth, axis);
        let is_outside_reductions = |head| !matches!(head, Head::Reduce(..));
        for part in self.terms.within(&[body], is_outside_reductions) {
            if self.terms.head(part) != Head::IsZero {
                continue;
            }
            let difference = self.terms.operands(part)[0];
            for position in [
                self.terms.sub(index, difference),
                self.terms.add(index, difference),
            ] {
                if !self.terms.within(&[position], |_| true).contains(&index) {
                    return Some((part, position));
                }
            }
        }
        None
    }

    fn reduction(&mut self, head: Head, body: Term, sizes: &[Term]) -> Term {
        if sizes.is_empty() {
            return body;
        }
        self.terms.make(head, &[&[body], sizes].concat())
    }

    /// `term` after each of the `moves` in turn. The facts hold at all indices, so also at the new ones.
    fn reindex(&mut self, term: Term, moves: &[(Term, Term)]) -> Term {
        let mut moved = |term| {
            let step = |term, &(old, new): &(Term, Term)| self.terms.substitute(term, old, new);
            moves.iter().fold(term, step)
        };
        for at in 0..self.facts.len() {
            let fact = moved(self.facts[at]);
            if !self.facts.contains(&fact) {
                self.facts.push(fact);
            }
        }
        moved(term)
    }
}
