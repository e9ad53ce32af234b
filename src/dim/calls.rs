//! The normal forms of `//`, `%`, `min`, `max` and `broadcast` that hold whatever the sizes.

use super::polynomial::gcd;
use super::{Atom, Dim, Operator};

/// Past this [length](Dim::length) a call overflows, which also bounds recursion over dims.
const MAX_LENGTH: usize = 600;

pub(super) fn call(operator: Operator, operands: Vec<Dim>) -> Dim {
    let too_long = operands.iter().map(Dim::length).sum::<usize>() > MAX_LENGTH;
    if too_long || operands.iter().any(Dim::overflowed) {
        return Dim::overflow();
    }
    Atom::Call(operator, operands.into()).into()
}

impl Dim {
    /// `self // divisor`, rounded down.
    #[must_use]
    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        match divisor.as_int() {
            _ if self.overflowed() || divisor.overflowed() => Dim::overflow(),
            Some(0) => call(Operator::Div, vec![self.clone(), divisor.clone()]),
            Some(..0) => (-self).floor_div(&-divisor),
            Some(divisor) => self.div_by_int(divisor),
            None => self.exact_div(divisor).unwrap_or_else(|| {
                let shared = Dim::common_factor(&[self, divisor]);
                match (self.exact_div(&shared), divisor.exact_div(&shared)) {
                    (Some(above), Some(below)) if !shared.is(1) => above.floor_div(&below),
                    _ => call(Operator::Div, vec![self.clone(), divisor.clone()]),
                }
            }),
        }
    }

    /// `self % divisor`, which has the sign of the divisor.
    #[must_use]
    pub fn modulo(&self, divisor: &Dim) -> Dim {
        match divisor.as_int() {
            _ if self.overflowed() || divisor.overflowed() => Dim::overflow(),
            Some(..=-1) => -(-self).modulo(&-divisor),
            Some(modulus @ 1..) => match self.split(modulus).1 {
                rest if rest.terms.is_none() => rest,
                rest => {
                    let shared = gcd(gcd(rest.stride(), rest.constant), modulus);
                    let operands = vec![rest.scaled_down(shared), (modulus / shared).into()];
                    call(Operator::Mod, operands) * shared
                }
            },
            None if self.exact_div(divisor).is_some() => 0.into(),
            _ => call(Operator::Mod, vec![self.clone(), divisor.clone()]),
        }
    }

    /// The smaller of two sizes.
    #[must_use]
    pub fn minimum(&self, other: &Dim) -> Dim {
        extreme(Operator::Min, &[self.clone(), other.clone()])
    }

    /// The larger of two sizes.
    #[must_use]
    pub fn maximum(&self, other: &Dim) -> Dim {
        extreme(Operator::Max, &[self.clone(), other.clone()])
    }

    /// The sizes that were broadcast to give this one, or else itself.
    pub(crate) fn broadcast_sources(&self) -> &[Dim] {
        match self.as_atom() {
            Some(Atom::Call(Operator::Broadcast, operands)) => operands,
            _ => std::slice::from_ref(self),
        }
    }

    /// `(whole, rest)` with `self == divisor * whole + rest`, and no multiple of it left in `rest`.
    fn split(&self, divisor: i64) -> (Dim, Dim) {
        let (whole, rest): (Vec<_>, Vec<_>) = self
            .terms()
            .iter()
            .cloned()
            .partition(|term| term.coefficient % divisor == 0);
        (
            Dim::collect(whole).scaled_down(divisor) + self.constant.div_euclid(divisor),
            Dim::collect(rest) + self.constant.rem_euclid(divisor),
        )
    }

    fn div_by_int(&self, divisor: i64) -> Dim {
        let (whole, rest) = self.split(divisor);
        if rest.terms.is_none() {
            return whole;
        }
        let shared = gcd(rest.stride(), divisor);
        let rest = rest.scaled_down(shared);
        let divisor = Dim::from(divisor / shared);
        // (a // m + b) // k is (a + m*b) // (m*k), so strided layers in a row stay one division.
        let merged = rest
            .linear_atoms()
            .find_map(|(coefficient, atom, offset)| match atom {
                Atom::Call(Operator::Div, inner)
                    if coefficient == 1 && inner[1].as_int() > Some(0) =>
                {
                    Some((&inner[0] + offset * &inner[1]).floor_div(&(&divisor * &inner[1])))
                }
                _ => None,
            });
        let merged = merged.filter(|merged| !merged.overflowed());
        whole + merged.unwrap_or_else(|| call(Operator::Div, vec![rest, divisor]))
    }
}

/// `min` or `max`, flattened, with one operand for each that differ by a constant.
pub(super) fn extreme(operator: Operator, operands: &[Dim]) -> Dim {
    let mut flat: Vec<Dim> = Vec::new();
    for operand in operands {
        let nested = operand
            .linear_atoms()
            .find_map(|(coefficient, atom, offset)| match atom {
                Atom::Call(inner, options) if coefficient == 1 && *inner == operator => {
                    Some(options.iter().map(|option| option + &offset).collect())
                }
                _ => None,
            });
        flat.extend(nested.unwrap_or_else(|| vec![operand.clone()]));
    }
    flat.sort();
    flat.dedup_by(|larger, kept| {
        let alike = larger.terms == kept.terms;
        if alike && operator == Operator::Max {
            kept.constant = larger.constant;
        }
        alike
    });
    flat.sort_by_key(|operand| operand.terms.is_none());
    if flat.len() == 1 {
        flat.remove(0)
    } else {
        call(operator, flat)
    }
}

pub(super) fn broadcast(operands: &[Dim]) -> Dim {
    let sources = operands.iter().flat_map(Dim::broadcast_sources);
    let mut sources: Vec<Dim> = sources.filter(|source| !source.is(1)).cloned().collect();
    sources.sort();
    sources.dedup();
    match &sources[..] {
        [] => 1.into(),
        // Constants sort first, and whatever fits a constant other than 1 becomes it.
        [first, rest @ ..] if rest.is_empty() || first.terms.is_none() => first.clone(),
        _ => call(Operator::Broadcast, sources),
    }
}

pub(super) fn evaluate(atom: &Atom, size_of: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
    let (operator, operands) = match atom {
        Atom::Symbol(name) => return size_of(name),
        Atom::Overflow => return None,
        Atom::Call(operator, operands) => (operator, operands),
    };
    let floor =
        |a: i64, b: i64| Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
    operands[1..]
        .iter()
        .try_fold(operands[0].evaluate(size_of)?, |a, operand| {
            let b = operand.evaluate(size_of)?;
            match operator {
                Operator::Add => a.checked_add(b),
                Operator::Mul => a.checked_mul(b),
                Operator::Div => floor(a, b),
                Operator::Mod => a.checked_sub(floor(a, b)?.checked_mul(b)?),
                Operator::Min => Some(a.min(b)),
                Operator::Max => Some(a.max(b)),
                Operator::Broadcast if a == 1 => Some(b),
                Operator::Broadcast if b == 1 || a == b => Some(a),
                Operator::Broadcast => None,
            }
        })
}
