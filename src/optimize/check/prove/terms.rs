//! The terms of a proof: integers, formulas about them, and the elements of tensors.
//!
//! Terms are interned, so equal terms have equal ids. Integers are kept as polynomials in a normal
//! form, which settles most questions about offsets before the solver is asked.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::dtypes::DTypeVar;
use crate::tensor::DType;

/// Past this many monomials a product overflows.
const MAX_MONOMIALS: usize = 4096;

/// An `f64` holds every integer up to this.
const MAX_EXACT: i128 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32);

impl Term {
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);
    pub const ZERO: Self = Self(2);
    pub const ONE: Self = Self(3);

    pub fn id(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    // Integers.
    Int(i128),
    /// A size, an integer parameter, or the value of an integer constant.
    Var(u32),
    /// A position on an axis: of the result at depth 0, and else of a reduction at that depth.
    Index {
        depth: usize,
        axis: usize,
    },
    /// Of integers, products and multiples of those, in order.
    Sum,
    Product,
    Multiple(i128),
    /// It rounds down, and the remainder has the sign of the divisor.
    Quotient,
    Remainder,
    /// Of sizes that are known to broadcast.
    Broadcast,
    /// The position on one axis of an offset in a shape. Its operands are the offset and the sizes.
    Digit(usize),
    /// An integer, wrapped into the range of a dtype.
    Wrap(DType),
    /// An element of an integer dtype, as an integer.
    ToInt,

    // Formulas.
    Truth(bool),
    /// Something that is true or false, and of which nothing else is known.
    Flag(u32),
    IsZero,
    NonNegative,
    Not,
    And,
    /// An element of dtype `bool`, as a formula.
    Holds,

    /// A formula that chooses between two integers, or between two elements.
    Select,

    // Elements. Each has its dtype.
    /// Of an input or an opaque result. Its operands are the offset, which alone decides the value, and then the index.
    Read(usize, DTypeVar),
    /// A float parameter, or the value of a float constant.
    Unknown(u32, DTypeVar),
    /// The bits of an `f64`, converted to the dtype.
    Literal(u64, DTypeVar),
    FromInt(DTypeVar),
    Apply(Scalar, DTypeVar),
    /// Combines a body over the indices of a depth. Its operands are the body and then the sizes.
    Reduce(&'static str, usize, DTypeVar),
}

/// A function of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// What the elementwise primitive of this name does.
    Op(&'static str),
    /// A term of a product or of a convolution, which is not rounded before it is added.
    UnroundedProduct,
    /// A term of a `blend`, whose sum rounds at each step, and so equals only that of another.
    BlendedProduct,
    /// A constant's value as a rule reads it, in `f64`, or a rule's number in a tensor's dtype.
    Convert,
    /// The function `near` of rules.
    Near,
    /// An `i64` in a dtype that is known to hold it.
    Exactly,
    /// `exp(2πi Σ turns / length) / divisor`, of the divisor and then each pair of turns and a length.
    Root,
    /// The least and the greatest value of an integer dtype.
    Lowest,
    Highest,
}

type Operands = SmallVec<[Term; 4]>;

/// Monomials with their coefficients, in order. The constant is the coefficient of [`Term::ONE`].
type Polynomial = SmallVec<[(Term, i128); 4]>;

pub struct Terms {
    nodes: IndexSet<(Head, Operands), FxBuildHasher>,
    /// For each term, a bit for each variable in it. Different variables may share a bit.
    variables: Vec<u128>,
    flags: IndexSet<String, FxBuildHasher>,
    products: FxHashMap<[Term; 2], Term>,
    substituted: FxHashMap<[Term; 3], Term>,
    /// Whether a polynomial grew too large to hold. If so, no term can be trusted.
    pub overflowed: bool,
}

impl Terms {
    pub fn new() -> Self {
        let mut terms = Self {
            nodes: IndexSet::default(),
            variables: Vec::new(),
            flags: IndexSet::default(),
            products: FxHashMap::default(),
            substituted: FxHashMap::default(),
            overflowed: false,
        };
        let constants = [
            Head::Truth(false),
            Head::Truth(true),
            Head::Int(0),
            Head::Int(1),
        ];
        for head in constants {
            terms.leaf(head);
        }
        terms
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn head(&self, term: Term) -> Head {
        self.nodes[term.0 as usize].0
    }

    pub fn operands(&self, term: Term) -> Operands {
        self.nodes[term.0 as usize].1.clone()
    }

    pub fn leaf(&mut self, head: Head) -> Term {
        self.intern(head, &[])
    }

    fn intern(&mut self, head: Head, operands: &[Term]) -> Term {
        let (index, is_new) = self
            .nodes
            .insert_full((head, Operands::from_slice(operands)));
        if is_new {
            let own = match head {
                Head::Var(id) => 1 << (id % 96),
                Head::Index { depth, axis } => 1 << (96 + (5 * depth + axis) % 20),
                Head::Flag(id) | Head::Unknown(id, _) => 1 << (116 + id % 11),
                Head::Read(..) => 1 << 127,
                _ => 0,
            };
            let all = operands
                .iter()
                .fold(own, |all, operand| all | self.variables[operand.0 as usize]);
            self.variables.push(all);
        }
        Term(index as u32)
    }

    /// The conjunction of `formula` and those of `others` that share variables with it, if only
    /// through each other. Axes are mostly independent, so such a question recurs at every rank.
    pub fn with_related(&mut self, formula: Term, others: &[Term]) -> Term {
        let of = |term: &Term| self.variables[term.0 as usize];
        let mut reached = of(&formula);
        loop {
            let related = others.iter().map(of).filter(|own| own & reached != 0);
            let more = related.fold(reached, |all, own| all | own);
            if more == reached {
                break;
            }
            reached = more;
        }
        let mut related: Vec<Term> = others
            .iter()
            .copied()
            .filter(|other| of(other) & reached != 0)
            .collect();
        related.push(formula);
        self.and(&related)
    }

    /// The formulas that `formula` is the conjunction of.
    pub fn conjuncts(&self, formula: Term) -> Operands {
        match self.head(formula) {
            Head::And => self.operands(formula),
            Head::Truth(true) => Operands::new(),
            _ => Operands::from_slice(&[formula]),
        }
    }

    /// The flag of this name.
    pub fn flag(&mut self, name: String) -> Term {
        let (index, _) = self.flags.insert_full(name);
        self.leaf(Head::Flag(index as u32))
    }

    /// The normal form of `head` applied to `operands`.
    pub fn make(&mut self, head: Head, operands: &[Term]) -> Term {
        match (head, operands) {
            (Head::Sum, _) => self.sum(operands),
            (Head::Product, _) => self.product(operands),
            (Head::Multiple(factor), &[term]) => self.scale(term, factor),
            (Head::Quotient | Head::Remainder, &[a, b]) => self.divide(head, a, b),
            (Head::Broadcast, _) => self.broadcast(operands),
            (Head::Digit(axis), [offset, sizes @ ..]) => self.digit(axis, *offset, sizes),
            (Head::IsZero, &[term]) => self.equal(term, Term::ZERO),
            (Head::NonNegative, &[term]) => self.at_most(Term::ZERO, term),
            (Head::Not, &[formula]) => self.not(formula),
            (Head::And, _) => self.and(operands),
            (Head::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Head::Wrap(dtype), &[term]) => match (self.as_int(term), dtype.range()) {
                (Some(value), Some((least, most))) if (least..=most).contains(&value) => term,
                _ => self.intern(head, operands),
            },
            (Head::FromInt(dtype), &[term]) => match self.as_int(term) {
                Some(value) if value.abs() <= MAX_EXACT => self.literal(value as f64, dtype),
                _ => self.intern(head, operands),
            },
            _ => self.intern(head, operands),
        }
    }

    /// `term` with `new` wherever it has `old`.
    pub fn substitute(&mut self, term: Term, old: Term, new: Term) -> Term {
        if term == old {
            return new;
        }
        // A term is interned after all that it contains.
        if term < old || self.nodes[term.0 as usize].1.is_empty() {
            return term;
        }
        if let Some(&known) = self.substituted.get(&[term, old, new]) {
            return known;
        }
        let mut operands = self.operands(term);
        for operand in &mut operands {
            *operand = self.substitute(*operand, old, new);
        }
        let result = self.make(self.head(term), &operands);
        self.substituted.insert([term, old, new], result);
        result
    }

    /// The terms within `roots`, each after its operands. It looks only into heads that it `enters`.
    pub fn within(&self, roots: &[Term], enters: impl Fn(Head) -> bool) -> Vec<Term> {
        let mut seen = FxHashSet::default();
        let mut found = Vec::new();
        let mut open = roots.to_vec();
        while let Some(term) = open.pop() {
            if seen.insert(term) {
                found.push(term);
                let (head, operands) = &self.nodes[term.0 as usize];
                if enters(*head) {
                    open.extend(operands);
                }
            }
        }
        found.sort_unstable();
        found
    }

    pub fn mentions(&self, term: Term, wanted: impl Fn(Head) -> bool) -> bool {
        let parts = self.within(&[term], |_| true);
        parts.into_iter().any(|part| wanted(self.head(part)))
    }

    pub fn literal(&mut self, value: f64, dtype: DTypeVar) -> Term {
        self.leaf(Head::Literal(value.to_bits(), dtype))
    }

    pub fn element_dtype(&self, element: Term) -> DTypeVar {
        match self.head(element) {
            Head::Read(_, dtype)
            | Head::Unknown(_, dtype)
            | Head::Literal(_, dtype)
            | Head::FromInt(dtype)
            | Head::Apply(_, dtype)
            | Head::Reduce(_, _, dtype) => dtype,
            Head::Select => self.element_dtype(self.operands(element)[1]),
            other => unreachable!("{other:?} is not an element"),
        }
    }
}

/// Integers.
impl Terms {
    pub fn int(&mut self, value: impl Into<i128>) -> Term {
        self.leaf(Head::Int(value.into()))
    }

    pub fn as_int(&self, term: Term) -> Option<i128> {
        match self.head(term) {
            Head::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn polynomial(&self, term: Term) -> Polynomial {
        let monomial = |term: Term| match &self.nodes[term.0 as usize] {
            (Head::Int(value), _) => (Term::ONE, *value),
            (Head::Multiple(factor), operands) => (operands[0], *factor),
            _ => (term, 1),
        };
        match &self.nodes[term.0 as usize] {
            (Head::Int(0), _) => Polynomial::new(),
            (Head::Sum, operands) => operands.iter().copied().map(monomial).collect(),
            _ => [monomial(term)].into_iter().collect(),
        }
    }

    fn collect(&mut self, mut monomials: Polynomial) -> Term {
        monomials.sort_unstable();
        let mut operands = Operands::new();
        for like in monomials.chunk_by(|a, b| a.0 == b.0) {
            let total = like
                .iter()
                .try_fold(0i128, |total, one| total.checked_add(one.1));
            match (like[0].0, self.checked(total)) {
                (_, 0) => {}
                (Term::ONE, constant) => operands.push(self.int(constant)),
                (monomial, 1) => operands.push(monomial),
                (monomial, factor) => {
                    operands.push(self.intern(Head::Multiple(factor), &[monomial]))
                }
            }
        }
        match operands[..] {
            [] => Term::ZERO,
            [only] => only,
            _ => self.intern(Head::Sum, &operands),
        }
    }

    /// A coefficient, with room left to negate it.
    fn checked(&mut self, value: Option<i128>) -> i128 {
        let value = value.filter(|&value| value != i128::MIN);
        self.overflowed |= value.is_none();
        value.unwrap_or(0)
    }

    pub fn sum(&mut self, terms: &[Term]) -> Term {
        let monomials = terms.iter().flat_map(|&term| self.polynomial(term));
        self.collect(monomials.collect())
    }

    pub fn add(&mut self, a: Term, b: Term) -> Term {
        self.sum(&[a, b])
    }

    pub fn plus(&mut self, term: Term, constant: i128) -> Term {
        let mut monomials = self.polynomial(term);
        monomials.push((Term::ONE, constant));
        self.collect(monomials)
    }

    pub fn sub(&mut self, a: Term, b: Term) -> Term {
        let mut monomials = self.polynomial(a);
        let negated = self
            .polynomial(b)
            .into_iter()
            .map(|(term, factor)| (term, -factor));
        monomials.extend(negated);
        self.collect(monomials)
    }

    pub fn scale(&mut self, term: Term, factor: i128) -> Term {
        let factor = self.int(factor);
        self.mul(term, factor)
    }

    pub fn product(&mut self, terms: &[Term]) -> Term {
        terms
            .iter()
            .fold(Term::ONE, |product, &term| self.mul(product, term))
    }

    pub fn mul(&mut self, a: Term, b: Term) -> Term {
        if let Some(&known) = self.products.get(&[a, b]) {
            return known;
        }
        let [left, right] = [a, b].map(|term| self.polynomial(term));
        if left.len() * right.len() > MAX_MONOMIALS {
            self.overflowed = true;
            return Term::ZERO;
        }
        let mut monomials = Polynomial::new();
        for &(first, first_factor) in &left {
            for &(second, second_factor) in &right {
                let mut factors = self.factors(first);
                factors.extend(self.factors(second));
                factors.sort_unstable();
                let monomial = match factors[..] {
                    [] => Term::ONE,
                    [only] => only,
                    _ => self.intern(Head::Product, &factors),
                };
                monomials.push((
                    monomial,
                    self.checked(first_factor.checked_mul(second_factor)),
                ));
            }
        }
        let product = self.collect(monomials);
        self.products.insert([a, b], product);
        product
    }

    fn factors(&self, monomial: Term) -> Operands {
        match self.head(monomial) {
            Head::Int(_) => Operands::new(),
            Head::Product => self.operands(monomial),
            _ => Operands::from_slice(&[monomial]),
        }
    }

    fn divide(&mut self, head: Head, a: Term, b: Term) -> Term {
        let quotient = match (self.as_int(a), self.as_int(b)) {
            (_, Some(1)) => a,
            (Some(a), Some(b @ 1..)) => self.int(a.div_euclid(b)),
            (Some(a), Some(b @ ..=-1)) => self.int((-a).div_euclid(-b)),
            _ => return self.intern(head, &[a, b]),
        };
        if head == Head::Quotient {
            return quotient;
        }
        let whole = self.mul(quotient, b);
        self.sub(a, whole)
    }

    fn broadcast(&mut self, sizes: &[Term]) -> Term {
        let mut sources = Operands::new();
        for &size in sizes {
            match self.head(size) {
                Head::Int(1) => {}
                Head::Broadcast => sources.extend(self.operands(size)),
                _ => sources.push(size),
            }
        }
        sources.sort_unstable();
        sources.dedup();
        match sources[..] {
            [] => Term::ONE,
            [only] => only,
            _ => self.intern(Head::Broadcast, &sources),
        }
    }

    fn digit(&mut self, axis: usize, offset: Term, sizes: &[Term]) -> Term {
        let stride = self.product(&sizes[axis + 1..]);
        match [offset, stride, sizes[axis]].map(|term| self.as_int(term)) {
            [Some(0), ..] => Term::ZERO,
            [Some(offset), Some(stride @ 1..), Some(size @ 1..)] => {
                self.int(offset / stride % size)
            }
            _ => self.intern(Head::Digit(axis), &[&[offset], sizes].concat()),
        }
    }

    pub fn min(&mut self, a: Term, b: Term) -> Term {
        let first = self.at_most(a, b);
        self.select(first, a, b)
    }

    pub fn max(&mut self, a: Term, b: Term) -> Term {
        let second = self.at_most(a, b);
        self.select(second, b, a)
    }

    /// The row-major offset of `index` in `shape`.
    pub fn offset(&mut self, index: &[Term], shape: &[Term]) -> Term {
        let mut offset = Term::ZERO;
        for (&position, &size) in index.iter().zip(shape) {
            let before = self.mul(offset, size);
            offset = self.add(before, position);
        }
        offset
    }

    pub fn select(&mut self, condition: Term, a: Term, b: Term) -> Term {
        match self.head(condition) {
            _ if a == b => a,
            Head::Truth(true) => a,
            Head::Truth(false) => b,
            Head::Not => self.select(self.operands(condition)[0], b, a),
            _ => self.intern(Head::Select, &[condition, a, b]),
        }
    }
}

/// Formulas.
impl Terms {
    pub fn truth(truth: bool) -> Term {
        if truth { Term::TRUE } else { Term::FALSE }
    }

    /// Of a polynomial and its negation, formulas hold the one for which this is true.
    fn ends_positive(&self, term: Term) -> bool {
        self.polynomial(term).last().is_some_and(|last| last.1 > 0)
    }

    pub fn equal(&mut self, a: Term, b: Term) -> Term {
        if a == b {
            return Term::TRUE;
        }
        let mut difference = self.sub(a, b);
        if let Some(value) = self.as_int(difference) {
            return Self::truth(value == 0);
        }
        if !self.ends_positive(difference) {
            difference = self.sub(b, a);
        }
        self.intern(Head::IsZero, &[difference])
    }

    pub fn at_most(&mut self, a: Term, b: Term) -> Term {
        let difference = self.sub(b, a);
        if let Some(value) = self.as_int(difference) {
            return Self::truth(value >= 0);
        }
        if self.ends_positive(difference) {
            return self.intern(Head::NonNegative, &[difference]);
        }
        let opposite = self.less(b, a);
        self.not(opposite)
    }

    pub fn less(&mut self, a: Term, b: Term) -> Term {
        let next = self.plus(a, 1);
        self.at_most(next, b)
    }

    /// Whether lists of one length are equal.
    pub fn all_equal(&mut self, a: &[Term], b: &[Term]) -> Term {
        let each: Operands = a.iter().zip(b).map(|(&a, &b)| self.equal(a, b)).collect();
        self.and(&each)
    }

    /// Whether `index` lies within `shape`.
    pub fn in_range(&mut self, index: &[Term], shape: &[Term]) -> Term {
        let mut bounds = Vec::new();
        for (&position, &size) in index.iter().zip(shape) {
            bounds.push(self.at_most(Term::ZERO, position));
            bounds.push(self.less(position, size));
        }
        self.and(&bounds)
    }

    /// Whether a tensor of this shape has elements.
    pub fn is_filled(&mut self, shape: &[Term]) -> Term {
        self.in_range(&vec![Term::ZERO; shape.len()], shape)
    }

    pub fn not(&mut self, formula: Term) -> Term {
        match self.head(formula) {
            Head::Truth(truth) => Self::truth(!truth),
            Head::Not => self.operands(formula)[0],
            _ => self.intern(Head::Not, &[formula]),
        }
    }

    pub fn and(&mut self, formulas: &[Term]) -> Term {
        let mut flat = Operands::new();
        for &formula in formulas {
            match &self.nodes[formula.0 as usize] {
                (Head::Truth(true), _) => {}
                (Head::Truth(false), _) => return Term::FALSE,
                (Head::And, operands) => flat.extend_from_slice(operands),
                _ => flat.push(formula),
            }
        }
        flat.sort_unstable();
        flat.dedup();
        for &formula in &flat {
            if let (Head::Not, denied) = &self.nodes[formula.0 as usize]
                && (flat.binary_search(&denied[0]).is_ok() || formulas.contains(&denied[0]))
            {
                return Term::FALSE;
            }
        }
        match flat[..] {
            [] => Term::TRUE,
            [only] => only,
            _ => self.intern(Head::And, &flat),
        }
    }

    pub fn or(&mut self, formulas: &[Term]) -> Term {
        let denied: Operands = formulas.iter().map(|&formula| self.not(formula)).collect();
        let none = self.and(&denied);
        self.not(none)
    }

    pub fn implies(&mut self, premise: Term, conclusion: Term) -> Term {
        let denied = self.not(premise);
        self.or(&[denied, conclusion])
    }
}
