//! Rearranges the reductions of an element, so that those of two sides can be compared.

use super::path::Path;
use super::terms::{Head, Scalar, Term};
use crate::tensor::DType;

/// A depth that no reduction has, at which indices wait while two depths change places.
pub const ASIDE: usize = 1 << 16;

impl Path<'_> {
    /// `-max f` as `min -f`. Over the reals, also `c * Σ f` as `Σ c * f`, `Σ f + Σ g` as `Σ f + g`,
    /// and the conjugate of a sum as the sum of the conjugates.
    pub fn move_into_reductions(&mut self, term: Term) -> Term {
        let head @ Head::Apply(scalar, dtype) = self.terms.head(term) else {
            return term;
        };
        let mut operands = self.terms.operands(term);
        for operand in &mut operands {
            *operand = self.move_into_reductions(*operand);
        }
        if scalar == Scalar::Op("neg")
            && self.dtypes.surely(dtype, DType::is_float)
            && let Head::Reduce(how @ ("reduce-max" | "reduce-min"), depth, _) =
                self.terms.head(operands[0])
        {
            let opposite = if how == "reduce-max" {
                "reduce-min"
            } else {
                "reduce-max"
            };
            let mut parts = self.terms.operands(operands[0]);
            parts[0] = self.terms.make(head, &parts[..1]);
            return self
                .terms
                .make(Head::Reduce(opposite, depth, dtype), &parts);
        }
        if scalar == Scalar::Op("conj")
            && self.over_reals
            && let sum @ Head::Reduce("sum", ..) = self.terms.head(operands[0])
        {
            let mut parts = self.terms.operands(operands[0]);
            parts[0] = self.terms.make(head, &parts[..1]);
            return self.terms.make(sum, &parts);
        }
        if let Some(spread) = self.distribute(head, &operands) {
            return self.move_into_reductions(spread);
        }
        let is_sum = |term: Term| {
            self.over_reals && matches!(self.terms.head(term), Head::Reduce("sum", ..))
        };
        // A reduction in a factor would have the same indices as the sum that it is moved into.
        let is_factor = |term: Term| {
            !self
                .terms
                .mentions(term, |head| matches!(head, Head::Reduce(..)))
        };
        let is_float = self.dtypes.surely(dtype, DType::is_float);
        let (sum, other) = match (scalar, &operands[..]) {
            (Scalar::Op("mul"), &[sum, factor] | &[factor, sum])
                if is_sum(sum) && is_factor(factor) =>
            {
                (sum, factor)
            }
            (Scalar::Op("div"), &[sum, divisor])
                if is_float && is_sum(sum) && is_factor(divisor) =>
            {
                (sum, divisor)
            }
            (Scalar::Op("add" | "sub"), &[a, b])
                if is_sum(a)
                    && self.same_head(a, b)
                    && self.terms.operands(a)[1..] == self.terms.operands(b)[1..] =>
            {
                (a, self.terms.operands(b)[0])
            }
            _ => return self.terms.make(head, &operands),
        };
        let mut parts = self.terms.operands(sum);
        parts[0] = self.terms.make(head, &[parts[0], other]);
        self.terms.make(self.terms.head(sum), &parts)
    }

    /// Over the reals, `c * (Σ f + g)` as `c * Σ f + c * g`.
    fn distribute(&mut self, product: Head, factors: &[Term]) -> Option<Term> {
        if !self.over_reals || !matches!(product, Head::Apply(Scalar::Op("mul"), _)) {
            return None;
        }
        let has_sum = |term: Term| {
            self.terms
                .mentions(term, |head| matches!(head, Head::Reduce(..)))
        };
        let (total, factor) = match factors.iter().position(|&factor| has_sum(factor))? {
            0 if !has_sum(factors[1]) => (factors[0], factors[1]),
            1 => (factors[1], factors[0]),
            _ => return None,
        };
        let head @ Head::Apply(Scalar::Op("add" | "sub"), _) = self.terms.head(total) else {
            return None;
        };
        let mut parts = self.terms.operands(total);
        for part in &mut parts {
            *part = self.terms.make(product, &[*part, factor]);
        }
        Some(self.terms.make(head, &parts))
    }

    /// Over the reals, each outermost `Σi Σj f` as `Σj Σi f`.
    pub fn swap_sums(&mut self, term: Term) -> Term {
        let head = self.terms.head(term);
        let mut outer = self.terms.operands(term);
        match head {
            _ if !self.over_reals => term,
            Head::Apply(..) => {
                for operand in &mut outer {
                    *operand = self.swap_sums(*operand);
                }
                self.terms.make(head, &outer)
            }
            Head::Reduce("sum", depth, _) => {
                let Some(nested) = self.as_sum(outer[0], depth + 1) else {
                    return term;
                };
                let mut inner = self.terms.operands(nested);
                let mut body = self.move_indices(inner[0], depth, ASIDE, outer.len() - 1);
                body = self.move_indices(body, depth + 1, depth, inner.len() - 1);
                outer[0] = self.move_indices(body, ASIDE, depth + 1, outer.len() - 1);
                inner[0] = self.terms.make(self.terms.head(nested), &outer);
                self.terms.make(head, &inner)
            }
            _ => term,
        }
    }

    pub fn index(&mut self, depth: usize, axis: usize) -> Term {
        self.terms.leaf(Head::Index { depth, axis })
    }

    /// `term` as one sum at `depth`, if its factors and its condition can move into that.
    pub fn as_sum(&mut self, term: Term, depth: usize) -> Option<Term> {
        let term = self.move_into_reductions(term);
        match (self.terms.head(term), &self.terms.operands(term)[..]) {
            (Head::Reduce("sum", own, _), _) if own == depth => Some(term),
            // A tap in the padding adds nothing.
            (Head::Select, &[condition, then, nothing])
                if matches!(self.terms.head(nothing), Head::Literal(0, _)) =>
            {
                let is_inner =
                    |head| matches!(head, Head::Index { depth: own, .. } if own >= depth);
                if self.terms.mentions(condition, is_inner) {
                    return None;
                }
                let sum = self.as_sum(then, depth)?;
                let mut parts = self.terms.operands(sum);
                parts[0] = self.terms.select(condition, parts[0], nothing);
                Some(self.terms.make(self.terms.head(sum), &parts))
            }
            _ => None,
        }
    }

    /// `term`, with the indices of so many axes moved from one depth to another.
    fn move_indices(&mut self, mut term: Term, from: usize, to: usize, axes: usize) -> Term {
        for axis in 0..axes {
            let [old, new] = [from, to].map(|depth| self.index(depth, axis));
            term = self.terms.substitute(term, old, new);
        }
        term
    }
}
