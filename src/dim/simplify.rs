//! The normal form of a dim under what is known.

use super::calls::call;
use super::learn::Knowledge;
use super::{Atom, Dim, Operator, Term};

/// How many replacements may follow one another; it only guards against a cycle among them.
const MAX_REPLACEMENTS: u32 = 64;

impl Knowledge {
    /// The form that proofs compare. In it, a symbol `h` that 32 divides is `32*(h // 32)`,
    /// so that polynomial arithmetic does all the reasoning about divisibility.
    pub(super) fn normal(&self, dim: &Dim) -> Dim {
        self.normal_within(dim, MAX_REPLACEMENTS)
    }

    /// The form that users see, in which `32*(h // 32)` is `h` again.
    pub(super) fn readable(&self, dim: &Dim) -> Dim {
        if self.multiples.is_empty() {
            return dim.clone();
        }
        let terms: Vec<Dim> = dim
            .all_terms()
            .map(|term| self.readable_term(term))
            .collect();
        terms.iter().sum()
    }

    fn readable_term(
        &self,
        Term {
            atoms,
            mut coefficient,
        }: Term,
    ) -> Dim {
        let mut product = Dim::from(1);
        for atom in atoms {
            let Atom::Call(operator, operands) = &atom else {
                product = product * atom;
                continue;
            };
            let factor = operands[0]
                .as_symbol()
                .and_then(|name| self.multiples.get(name));
            product = product
                * match factor {
                    Some(&factor) if *operator == Operator::Div && operands[1].is(factor) => {
                        let shared = super::polynomial::gcd(coefficient, factor);
                        coefficient /= shared;
                        operands[0].floor_div(&(factor / shared).into())
                    }
                    _ => operator.apply(
                        &operands
                            .iter()
                            .map(|o| self.readable(o))
                            .collect::<Vec<_>>(),
                    ),
                };
        }
        product * coefficient
    }

    fn normal_within(&self, dim: &Dim, fuel: u32) -> Dim {
        let settled = |atom: &Atom| match atom {
            Atom::Symbol(name) => {
                !self.replacements.contains_key(atom) && !self.multiples.contains_key(name)
            }
            _ => false,
        };
        if fuel == 0 || dim.atoms().all(settled) {
            return dim.clone();
        }
        dim.map_atoms(|atom| match atom {
            Atom::Call(operator, operands) => {
                let operands = operands
                    .iter()
                    .map(|operand| self.normal_within(operand, fuel));
                let rebuilt = self.pruned(*operator, operands.collect());
                rebuilt.map_atoms(|atom| self.replaced(atom, fuel))
            }
            _ => self.replaced(atom, fuel),
        })
    }

    fn replaced(&self, atom: &Atom, fuel: u32) -> Dim {
        if let Some(replacement) = self.replacements.get(atom) {
            return self.normal_within(replacement, fuel - 1);
        }
        if let Atom::Symbol(name) = atom {
            let Some(&factor) = self.multiples.get(name) else {
                return atom.clone().into();
            };
            let quotient = call(Operator::Div, vec![atom.clone().into(), factor.into()]);
            return quotient.map_atoms(|quotient| self.replaced(quotient, fuel)) * factor;
        }
        let interval = self.atom_interval(atom);
        match i64::try_from(interval.low) {
            Ok(only) if interval.low == interval.high => only.into(),
            _ => atom.clone().into(),
        }
    }

    /// The call without the operands that cannot decide it.
    fn pruned(&self, operator: Operator, mut operands: Vec<Dim>) -> Dim {
        match operator {
            Operator::Min | Operator::Max => {
                let flat = operator.apply(&operands);
                match flat.parts() {
                    Some((outer, flat)) if outer == operator => operands = flat,
                    _ => return flat,
                }
                let sign = if operator == Operator::Min { 1 } else { -1 };
                for index in (0..operands.len()).rev() {
                    let tried = operands.remove(index);
                    if !operands
                        .iter()
                        .any(|other| self.never_negative(&((&tried - other) * sign)))
                    {
                        operands.insert(index, tried);
                    }
                }
            }
            Operator::Broadcast => {
                // Of a long list of symbols, none is worth a proof while nothing limits any symbol.
                let is_free = |size: &Dim| {
                    size.as_symbol().is_some() && self.bounds.is_empty() && self.nonzeros.is_empty()
                };
                let is_never_one = |size: &&Dim| !is_free(size) && self.never_zero(&(*size - 1));
                if let Some(never_one) = operands.iter().find(is_never_one) {
                    return never_one.clone();
                }
            }
            _ => {}
        }
        operator.apply(&operands)
    }
}
