//! Symbolic sizes: their normal form, and what can be proved about them.
//!
//! A [`Dim`] is a polynomial with integer coefficients over *atoms*: symbols, and calls of `//`,
//! `%`, `min`, `max` and `broadcast`. Every constructor returns the normal form, so dims that are
//! equal as polynomials compare equal. [`Facts`] holds the constraints of one graph, and
//! simplifies and proves under them.
//!
//! Symbols range over `0..=MAX_SIZE`. `//` and `%` round down, as in Python. An expression is
//! undefined where it divides by zero or broadcasts sizes that do not fit; simplifying may give it
//! a value there, and never changes a value that it has.

mod bounds;
mod calls;
mod condition;
mod facts;
mod learn;
mod parse;
mod polynomial;
mod print;
mod prove;
mod simplify;
#[cfg(test)]
mod tests;
mod wrapping;

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

pub use condition::{Comparison, Condition, Relation, Verdict};
pub use facts::{Constraint, Facts};
pub use parse::{identifier, parse_conditions};
pub use print::show_shape;

/// The largest size that a symbol may take.
pub const MAX_SIZE: i64 = i32::MAX as i64;

/// The name of a size. One that starts with `_` depends on data, and is bound during a run.
pub type Symbol = Arc<str>;

/// The value of each symbol.
pub type Sizes = IndexMap<Symbol, i64>;

/// A size: an integer, or an expression over named sizes.
///
/// ```
/// use eggshape::Dim;
///
/// let past = Dim::symbol("past");
/// let seq = Dim::symbol("seq");
/// let rows = (past + seq) * 768;
/// assert_eq!(rows.floor_div(&"64*(seq + past)".parse()?), Dim::from(12));
/// # Ok::<(), eggshape::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim {
    /// Sorted, with distinct monomials and no zero coefficient. `None` if there are none.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    atoms: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    Symbol(Symbol),
    Call(Operator, Arc<[Dim]>),
    /// Stands for a result too large to hold. It absorbs all arithmetic, and proves nothing.
    Overflow,
}

/// What a compound [`Dim`] is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Operator {
    /// The sum of its operands.
    Add,
    /// Their product.
    Mul,
    /// The quotient of two, rounded down.
    Div,
    /// The remainder of two, with the sign of the second.
    Mod,
    /// The smallest.
    Min,
    /// The largest.
    Max,
    /// The size that they broadcast to: the one that is not 1, or else 1.
    Broadcast,
}

impl Operator {
    const ALL: [Self; 7] = [
        Self::Add,
        Self::Mul,
        Self::Div,
        Self::Mod,
        Self::Min,
        Self::Max,
        Self::Broadcast,
    ];

    /// How it is written: `+`, `*`, `//`, `%`, `min`, `max` or `broadcast`.
    pub fn name(self) -> &'static str {
        ["+", "*", "//", "%", "min", "max", "broadcast"][self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|operator| operator.name() == name)
    }

    /// Whether it takes any number of operands, in any order.
    pub(crate) fn commutes(self) -> bool {
        !matches!(self, Self::Div | Self::Mod)
    }

    /// Applies the operator: to two operands, or to one or more if it commutes.
    pub(crate) fn apply(self, operands: &[Dim]) -> Dim {
        match self {
            Self::Add => operands.iter().sum(),
            Self::Mul => operands.iter().product(),
            Self::Div => operands[0].floor_div(&operands[1]),
            Self::Mod => operands[0].modulo(&operands[1]),
            Self::Min | Self::Max => calls::extreme(self, operands),
            Self::Broadcast => calls::broadcast(operands),
        }
    }
}

impl Dim {
    /// The size called `name`.
    pub fn symbol(name: &str) -> Self {
        Atom::Symbol(name.into()).into()
    }

    /// The value, if it is the same at every size.
    pub fn as_int(&self) -> Option<i64> {
        match self.terms {
            None => Some(self.constant),
            Some(_) => None,
        }
    }

    /// The value, if it is a constant that is not negative.
    pub(crate) fn as_size(&self) -> Option<usize> {
        self.as_int()?.try_into().ok()
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.as_int() == Some(value)
    }

    /// Its name, if it is a single named size.
    pub fn as_name(&self) -> Option<&str> {
        Some(self.as_symbol()?)
    }

    pub(crate) fn as_symbol(&self) -> Option<&Symbol> {
        match self.as_atom()? {
            Atom::Symbol(name) => Some(name),
            _ => None,
        }
    }

    /// Whether the expression grew past 64-bit coefficients or past the limit on its length.
    pub(crate) fn overflowed(&self) -> bool {
        matches!(self.as_atom(), Some(Atom::Overflow))
    }

    /// The outermost operator and its operands, unless this is an integer or a symbol.
    pub fn parts(&self) -> Option<(Operator, Vec<Dim>)> {
        match (self.terms(), self.as_atom()) {
            (_, Some(Atom::Call(operator, operands))) => Some((*operator, operands.to_vec())),
            ([], _) | (_, Some(_)) => None,
            ([term], _) if self.constant == 0 => {
                let mut factors = Vec::new();
                if term.coefficient != 1 {
                    factors.push(term.coefficient.into());
                }
                factors.extend(term.atoms.iter().cloned().map(Dim::from));
                Some((Operator::Mul, factors))
            }
            _ => Some((Operator::Add, self.all_terms().map(Dim::from).collect())),
        }
    }

    /// Calls `visit` on each occurrence of a symbol.
    pub(crate) fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        for atom in self.atoms() {
            match atom {
                Atom::Symbol(name) => visit(name),
                Atom::Call(_, operands) => {
                    for operand in operands.iter() {
                        operand.for_each_symbol(visit);
                    }
                }
                Atom::Overflow => {}
            }
        }
    }

    pub(crate) fn symbols(&self) -> IndexSet<Symbol> {
        let mut symbols = IndexSet::new();
        self.for_each_symbol(&mut |name| symbols.extend([name.clone()]));
        symbols
    }

    /// Whether it mentions a size that is known only once some op has run.
    pub(crate) fn depends_on_data(&self) -> bool {
        let mut found = false;
        self.for_each_symbol(&mut |name| found |= name.starts_with('_'));
        found
    }

    /// The value at the given sizes: `None` if a symbol has none, or the expression is undefined.
    pub fn evaluate(&self, size_of: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        let mut sum = self.constant;
        for term in self.terms() {
            let mut product = term.coefficient;
            for atom in &term.atoms {
                product = product.checked_mul(calls::evaluate(atom, size_of)?)?;
            }
            sum = sum.checked_add(product)?;
        }
        Some(sum)
    }

    pub(crate) fn at(&self, sizes: &Sizes) -> Option<i64> {
        self.evaluate(&|name| sizes.get(name).copied())
    }

    /// How many integers, symbols and operators spell it.
    pub(crate) fn length(&self) -> usize {
        let atom_length = |atom: &Atom| match atom {
            Atom::Call(_, operands) => 1 + operands.iter().map(Dim::length).sum::<usize>(),
            _ => 1,
        };
        1 + self.atoms().map(atom_length).sum::<usize>()
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    /// The terms, and then the constant as a term without atoms.
    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = Term {
            atoms: Vec::new(),
            coefficient: self.constant,
        };
        let terms = self.terms().iter().cloned().chain([constant]);
        terms.filter(|term| term.coefficient != 0)
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.atoms)
    }

    fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [
                Term {
                    atoms,
                    coefficient: 1,
                },
            ] if self.constant == 0 && atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// Each way to read this as `coefficient * atom + rest`.
    fn linear_atoms(&self) -> impl Iterator<Item = (i64, &Atom, Dim)> {
        let linear = self.terms().iter().filter(|term| term.atoms.len() == 1);
        linear.map(move |term| {
            (
                term.coefficient,
                &term.atoms[0],
                self - &Dim::from(term.clone()),
            )
        })
    }

    fn contains(&self, wanted: &Atom) -> bool {
        self.atoms().any(|atom| match atom {
            _ if atom == wanted => true,
            Atom::Call(_, operands) => operands.iter().any(|operand| operand.contains(wanted)),
            _ => false,
        })
    }

    /// The polynomial with each of its own atoms replaced.
    fn map_atoms(&self, mut replace: impl FnMut(&Atom) -> Dim) -> Dim {
        let mut sum = Dim::from(self.constant);
        for term in self.terms() {
            let mut product = Dim::from(term.coefficient);
            for atom in &term.atoms {
                product = product * replace(atom);
            }
            sum = sum + product;
        }
        sum
    }
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Self {
        Self {
            terms: None,
            constant,
        }
    }
}

/// The size with this name.
impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::symbol(name)
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Self {
        i64::from(constant).into()
    }
}

impl From<usize> for Dim {
    fn from(constant: usize) -> Self {
        i64::try_from(constant).map_or_else(|_| Atom::Overflow.into(), Self::from)
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Term {
            atoms: vec![atom],
            coefficient: 1,
        }
        .into()
    }
}

impl From<Term> for Dim {
    fn from(term: Term) -> Self {
        if term.atoms.is_empty() {
            return term.coefficient.into();
        }
        Self {
            terms: Some([term].into()),
            constant: 0,
        }
    }
}
