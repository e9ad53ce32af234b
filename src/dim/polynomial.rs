//! Ring arithmetic on dims, and exact division.

use std::cmp::Ordering;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use super::{Atom, Dim, Term};

/// Past this many terms, or atoms in one term, a dim overflows. Real models stay under ten.
const MAX_TERMS: usize = 256;

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    let mut a = a.unsigned_abs();
    let mut b = b.unsigned_abs();
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.try_into().unwrap_or(1)
}

/// Graded lexicographic order, which multiplication preserves; long division relies on that.
fn monomial_order(a: &Term, b: &Term) -> Ordering {
    b.atoms
        .len()
        .cmp(&a.atoms.len())
        .then_with(|| a.atoms.cmp(&b.atoms))
}

impl Term {
    fn times(&self, other: &Term) -> Option<Term> {
        let mut atoms = [&self.atoms[..], &other.atoms[..]].concat();
        atoms.sort();
        let coefficient = self.coefficient.checked_mul(other.coefficient)?;
        if atoms.len() > MAX_TERMS {
            return None;
        }
        Some(Term { atoms, coefficient })
    }

    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|own| own == atom)?);
        }
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        Some(Term {
            atoms,
            coefficient: self.coefficient / divisor.coefficient,
        })
    }

    /// The greatest common divisor.
    fn shared_with(self, other: &Term) -> Term {
        let mut unmatched = other.atoms.clone();
        let mut atoms = self.atoms;
        atoms.retain(|atom| {
            let position = unmatched.iter().position(|other| other == atom);
            position
                .map(|position| unmatched.remove(position))
                .is_some()
        });
        Term {
            atoms,
            coefficient: gcd(self.coefficient, other.coefficient),
        }
    }
}

impl Dim {
    pub(super) fn overflow() -> Dim {
        Atom::Overflow.into()
    }

    /// The sum of `terms`, in normal form.
    pub(super) fn collect(terms: impl IntoIterator<Item = Term>) -> Dim {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_by(monomial_order);
        let mut overflowed = terms
            .iter()
            .any(|term| term.atoms.contains(&Atom::Overflow));
        terms.dedup_by(|next, kept| {
            let alike = next.atoms == kept.atoms;
            if alike {
                let (sum, wrapped) = kept.coefficient.overflowing_add(next.coefficient);
                kept.coefficient = sum;
                overflowed |= wrapped;
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        if overflowed || terms.len() > MAX_TERMS {
            return Dim::overflow();
        }
        let constant = terms
            .pop_if(|term| term.atoms.is_empty())
            .map_or(0, |t| t.coefficient);
        if terms.is_empty() {
            return constant.into();
        }
        Dim {
            terms: Some(terms.into()),
            constant,
        }
    }

    fn plus(&self, other: &Dim) -> Dim {
        if self.overflowed() || other.overflowed() {
            return Dim::overflow();
        }
        if self.terms.is_some() && other.terms.is_some() {
            return Dim::collect(self.all_terms().chain(other.all_terms()));
        }
        let terms = self.terms.clone().or_else(|| other.terms.clone());
        let constant = self.constant.checked_add(other.constant);
        constant.map_or_else(Dim::overflow, |constant| Dim { terms, constant })
    }

    fn minus(&self, other: &Dim) -> Dim {
        if self == other && !self.overflowed() {
            Dim::default()
        } else {
            self.plus(&-other)
        }
    }

    fn times(&self, other: &Dim) -> Dim {
        match (self.as_int(), other.as_int()) {
            (Some(a), Some(b)) => a.checked_mul(b).map_or_else(Dim::overflow, Dim::from),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => {
                let products = self
                    .all_terms()
                    .flat_map(|a| other.all_terms().map(move |b| a.times(&b)));
                products
                    .collect::<Option<Vec<_>>>()
                    .map_or_else(Dim::overflow, Dim::collect)
            }
        }
    }

    /// The polynomial `q` with `self == q * divisor`, if there is one.
    pub(crate) fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        if divisor.overflowed() {
            return None;
        }
        let leading = divisor.all_terms().next()?;
        let mut rest = self.clone();
        let mut quotient = Dim::default();
        while !rest.is(0) {
            if rest.overflowed() || quotient.overflowed() {
                return None;
            }
            let step = Dim::from(rest.all_terms().next()?.divided_by(&leading)?);
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        Some(quotient)
    }

    /// The largest monomial that divides every term of all the `dims`, with a positive coefficient.
    pub(crate) fn common_factor(dims: &[&Dim]) -> Dim {
        let mut terms = dims.iter().flat_map(|dim| dim.all_terms());
        let Some(first) = terms.next() else {
            return 1.into();
        };
        let first = first.clone().shared_with(&first);
        terms
            .fold(first, |shared, term| shared.shared_with(&term))
            .into()
    }

    /// The greatest common divisor of the coefficients, the constant aside; 0 if there are none.
    pub(super) fn stride(&self) -> i64 {
        self.terms()
            .iter()
            .fold(0, |shared, term| gcd(shared, term.coefficient))
    }

    /// Divides by a positive `factor` of the [stride](Self::stride), rounding the constant down.
    pub(super) fn scaled_down(&self, factor: i64) -> Dim {
        Dim::collect(self.all_terms().map(|term| Term {
            coefficient: term.coefficient.div_euclid(factor),
            ..term
        }))
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $with:ident),*) => {$(
        impl $trait<&Dim> for &Dim {
            type Output = Dim;
            fn $method(self, other: &Dim) -> Dim { self.$with(other) }
        }
        impl $trait<&Dim> for Dim {
            type Output = Dim;
            fn $method(self, other: &Dim) -> Dim { self.$with(other) }
        }
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$with(&other.into()) }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim { self.$with(&other.into()) }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self.times(&Dim::from(-1))
    }
}

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        -&self
    }
}

impl<'a> Sum<&'a Dim> for Dim {
    fn sum<I: Iterator<Item = &'a Dim>>(dims: I) -> Dim {
        dims.fold(0.into(), |sum, dim| sum.plus(dim))
    }
}

impl<'a> Product<&'a Dim> for Dim {
    fn product<I: Iterator<Item = &'a Dim>>(dims: I) -> Dim {
        dims.fold(1.into(), |product, dim| product.times(dim))
    }
}
