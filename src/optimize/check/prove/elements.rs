//! The element of a tensor at an index, as a term.

use super::dtypes::DTypeVar;
use super::path::{Node, Outcome, Path, Question, Source, Stop, Symbolic, TensorId};
use super::primitives::Element;
use super::terms::{Head, Scalar, Term};
use crate::tensor::DType;

impl Path<'_> {
    /// `depth` reductions enclose it. It means nothing where `index` is out of range.
    pub fn element(&mut self, tensor: TensorId, index: &[Term], depth: usize) -> Outcome<Term> {
        self.step()?;
        let node = self.nodes[tensor].clone();
        let dtype = self.dtypes.find(node.dtype);
        if self.answers.get(&Question::HoldsPositions(tensor)) == Some(&Some(true.into())) {
            let offset = self.terms.offset(index, &node.shape);
            let position = self.terms.make(Head::FromInt(DType::I64.into()), &[offset]);
            return Ok(self
                .terms
                .make(Head::Apply(Scalar::Exactly, dtype), &[position]));
        }
        match (&node.found, &node.source) {
            (Some(Symbolic::Tensor(same)), _) | (None, Source::Composite(_, same)) => {
                self.element(*same, index, depth)
            }
            (Some(number), _) => self.element_of_number(number, dtype),
            (None, Source::Input) => Ok(self.read(tensor, index)),
            (None, Source::Listed) => {
                let offset = self.terms.offset(index, &node.shape);
                let mut cases = Vec::new();
                for (position, item) in node.args.iter().enumerate() {
                    let position = self.terms.int(position as i64);
                    cases.push((
                        self.terms.equal(offset, position),
                        self.element_of_number(item, dtype)?,
                    ));
                }
                if cases.is_empty() {
                    return Ok(self.terms.literal(0.0, dtype));
                }
                Ok(self.first_case(&cases))
            }
            (None, Source::Primitive(op, semantics)) => {
                let at = Element {
                    op,
                    args: &node.args,
                    tensor,
                    dtype,
                    shape: &node.shape,
                    index,
                    depth,
                };
                (semantics.element)(self, &at)
            }
        }
    }

    /// An element of which nothing is known.
    pub fn read(&mut self, tensor: TensorId, index: &[Term]) -> Term {
        let node = &self.nodes[tensor];
        let head = Head::Read(tensor, self.dtypes.find(node.dtype));
        let offset = self.terms.offset(index, &node.shape);
        self.terms.make(head, &[&[offset], index].concat())
    }

    /// The value of the first case whose formula holds, or else of the last.
    pub fn first_case(&mut self, cases: &[(Term, Term)]) -> Term {
        let ((_, last), earlier) = cases.split_last().expect("there is a case");
        let choose = |rest, &(holds, value): &(Term, Term)| self.terms.select(holds, value, rest);
        earlier.iter().rev().fold(*last, choose)
    }

    /// A fresh index into `shape`, at a depth.
    pub fn fresh_index(&mut self, shape: &[Term], depth: usize) -> Vec<Term> {
        let position = |(axis, &size): (usize, &Term)| match size {
            Term::ONE => Term::ZERO,
            _ => self.index(depth, axis),
        };
        shape.iter().enumerate().map(position).collect()
    }

    /// Combines `body` over all positions in `sizes`, in row-major order, as the reduction `how` does.
    pub fn reduce(
        &mut self,
        how: &'static str,
        at: &Element,
        sizes: &[Term],
        body: impl FnOnce(&mut Self, &[Term], usize) -> Outcome<Term>,
    ) -> Outcome<Term> {
        let long: Vec<Term> = sizes
            .iter()
            .copied()
            .filter(|&size| size != Term::ONE)
            .collect();
        if long.is_empty() {
            let only = body(self, &vec![Term::ZERO; sizes.len()], at.depth)?;
            // A product starts from 1, and to multiply by that turns an infinite part to NaN.
            if how == "reduce-prod" && self.dtype_is(at.dtype, DType::is_complex)? {
                let one = self.terms.literal(1.0, at.dtype);
                return self.scalar_op("mul", at.dtype, &[one, only]);
            }
            return Ok(only);
        }
        let depth = at.depth + 1;
        let mut moving = self.fresh_index(&long, depth).into_iter();
        let position = |&size: &Term| match size {
            Term::ONE => Term::ZERO,
            _ => moving.next().expect("each long axis has a position"),
        };
        let positions: Vec<Term> = sizes.iter().map(position).collect();
        let body = body(self, &positions, depth)?;
        Ok(self.terms.make(
            Head::Reduce(how, depth, at.dtype),
            &[&[body], &long[..]].concat(),
        ))
    }

    fn element_of_number(&mut self, number: &Symbolic, dtype: DTypeVar) -> Outcome<Term> {
        let float = match *number {
            Symbolic::Int(value) => return Ok(self.element_of_integer(value, dtype)),
            Symbolic::Float(float) => float,
            _ => return Err(Stop::Unproved("a constant holds what is no number".into())),
        };
        Ok(
            match (self.terms.head(float), &self.terms.operands(float)[..]) {
                (Head::Literal(bits, _), _) => self.terms.leaf(Head::Literal(bits, dtype)),
                // A constant's value goes back into its own dtype unchanged.
                (Head::Apply(Scalar::Convert, _), &[own])
                    if self.dtypes.same(self.terms.element_dtype(own), dtype) =>
                {
                    own
                }
                _ => self
                    .terms
                    .make(Head::Apply(Scalar::Convert, dtype), &[float]),
            },
        )
    }

    fn element_of_integer(&mut self, value: Term, dtype: DTypeVar) -> Term {
        if self.dtypes.same(dtype, DType::Bool.into()) {
            let is_zero = self.terms.equal(value, Term::ZERO);
            let is_true = self.terms.not(is_zero);
            return self.element_of_formula(is_true);
        }
        self.terms.make(Head::FromInt(dtype), &[value])
    }

    fn element_of_formula(&mut self, formula: Term) -> Term {
        let [yes, no] = [1.0, 0.0].map(|value| self.terms.literal(value, DType::Bool.into()));
        self.terms.select(formula, yes, no)
    }

    /// The integer that an element is made from, before it wraps, if the element has an integer dtype.
    fn unwrapped(&mut self, element: Term) -> Option<Term> {
        if !self
            .dtypes
            .surely(self.terms.element_dtype(element), DType::is_integer)
        {
            return None;
        }
        match self.terms.head(element) {
            Head::FromInt(_) => Some(self.terms.operands(element)[0]),
            Head::Apply(Scalar::Exactly, _) => self.unwrapped(self.terms.operands(element)[0]),
            Head::Literal(bits, _) => Some(self.terms.int(f64::from_bits(bits) as i128)),
            _ => None,
        }
    }

    /// Whether a cast gives its operand. Over the reals, so does one to floats that hold the
    /// operand's, or those of every input: it then only rounds, as the rule may.
    fn changes_nothing(&self, from: DTypeVar, to: DTypeVar) -> bool {
        if self.dtypes.same(from, to) {
            return true;
        }
        let is_held = |dtype: DTypeVar| self.always_holds(to, dtype);
        let inputs = self
            .nodes
            .iter()
            .filter(|node| matches!(node.source, Source::Input));
        let is_exact = |dtype: DType| dtype.range().is_some();
        let mut floats = inputs
            .filter(|node| !self.dtypes.surely(node.dtype, is_exact))
            .peekable();
        self.are_reals(from, to)
            && (is_held(from)
                || (floats.peek().is_some() && floats.all(|node| is_held(node.dtype))))
    }

    fn always_holds(&self, wide: DTypeVar, narrow: DTypeVar) -> bool {
        let mut options = self.dtypes.options(narrow);
        self.dtypes.same(wide, narrow)
            || options.all(|narrow| self.dtypes.surely(wide, |wide| wide.holds(narrow)))
    }

    /// Whether both dtypes stand for the real numbers.
    pub fn are_reals(&self, a: DTypeVar, b: DTypeVar) -> bool {
        self.over_reals
            && [a, b]
                .iter()
                .all(|&dtype| self.dtypes.surely(dtype, DType::is_float))
    }

    /// An elementwise op. Arithmetic on positions and sizes is done on integers, where it can be
    /// compared with indices. Sums and products can wrap once, at the end.
    pub fn scalar_op(
        &mut self,
        op: &'static str,
        dtype: DTypeVar,
        operands: &[Term],
    ) -> Outcome<Term> {
        if op == "cast" && self.changes_nothing(self.terms.element_dtype(operands[0]), dtype) {
            return Ok(operands[0]);
        }
        if let Some(element) = self.on_formulas(op, dtype, operands)? {
            return Ok(element);
        }
        let integers: Option<Vec<Term>> = operands
            .iter()
            .map(|&operand| self.unwrapped(operand))
            .collect();
        let value = match (op, integers.as_deref()) {
            ("add", Some(&[a, b])) => self.terms.add(a, b),
            ("sub", Some(&[a, b])) => self.terms.sub(a, b),
            ("mul", Some(&[a, b])) => self.terms.mul(a, b),
            ("neg", Some(&[a])) => self.terms.scale(a, -1),
            ("cast", Some(_)) => self.integer(operands[0])?,
            ("equal" | "less" | "less-equal", Some(_)) => {
                let [a, b] = [self.integer(operands[0])?, self.integer(operands[1])?];
                let holds = self.compare_integers(op, a, b);
                return Ok(self.element_of_formula(holds));
            }
            _ => {
                return Ok(self
                    .terms
                    .make(Head::Apply(Scalar::Op(op), dtype), operands));
            }
        };
        Ok(self.element_of_integer(value, dtype))
    }

    /// The formula about integers that a truth value stands for, if it is known to.
    fn as_formula(&mut self, element: Term) -> Option<Term> {
        let is = |term: Term, truth: f64| {
            matches!(self.terms.head(term), Head::Literal(bits, dtype)
                if bits == truth.to_bits() && self.dtypes.same(dtype, DType::Bool.into()))
        };
        match (self.terms.head(element), &self.terms.operands(element)[..]) {
            (Head::Select, &[formula, a, b]) if is(a, 1.0) && is(b, 0.0) => Some(formula),
            (Head::Select, &[formula, a, b]) if is(a, 0.0) && is(b, 1.0) => {
                Some(self.terms.not(formula))
            }
            _ => None,
        }
    }

    /// Over the reals, an op that compares an integer with a position, or uses such a comparison. It
    /// stays a formula, so that a sum can be seen to have one term.
    fn on_formulas(
        &mut self,
        op: &str,
        dtype: DTypeVar,
        operands: &[Term],
    ) -> Outcome<Option<Term>> {
        if !self.over_reals {
            return Ok(None);
        }
        let formulas = Vec::from_iter(operands.iter().map(|&operand| self.as_formula(operand)));
        let [one, zero] = [1.0, 0.0].map(|value| self.terms.literal(value, dtype));
        Ok(Some(match (op, operands, &formulas[..]) {
            ("cast", _, &[Some(formula)]) => self.terms.select(formula, one, zero),
            ("where", &[_, a, b], &[Some(formula), ..]) => self.terms.select(formula, a, b),
            ("bit-and", _, &[Some(a), Some(b)]) => {
                let both = self.terms.and(&[a, b]);
                self.element_of_formula(both)
            }
            ("equal" | "less" | "less-equal", &[a, b], _)
                if self.unwrapped(a).or(self.unwrapped(b)).is_some() =>
            {
                let [a, b] = [self.integer(a)?, self.integer(b)?];
                let holds = self.compare_integers(op, a, b);
                self.element_of_formula(holds)
            }
            _ => return Ok(None),
        }))
    }

    /// The value of an element whose dtype is an integer type.
    pub fn integer(&mut self, element: Term) -> Outcome<Term> {
        let dtype = self.terms.element_dtype(element);
        let operands = self.terms.operands(element);
        let unwrapped = match (self.terms.head(element), &operands[..]) {
            (Head::Select, &[condition, a, b]) => {
                let [a, b] = [self.integer(a)?, self.integer(b)?];
                return Ok(self.terms.select(condition, a, b));
            }
            (Head::Apply(Scalar::Op("cast"), _), &[x])
                if self
                    .dtypes
                    .surely(self.terms.element_dtype(x), DType::is_integer) =>
            {
                let value = self.integer(x)?;
                if self.always_holds(dtype, self.terms.element_dtype(x)) {
                    return Ok(value);
                }
                Some(value)
            }
            _ => self.unwrapped(element),
        };
        let Some(value) = unwrapped else {
            let value = self.terms.make(Head::ToInt, &[element]);
            let (least, most) = self.range_of(dtype);
            self.bound(value, least, most);
            return Ok(value);
        };
        let holds_it = |node: &Node| {
            node.found == Some(Symbolic::Int(value)) && self.dtypes.same(node.dtype, dtype)
        };
        let is_exact = matches!(self.terms.head(element), Head::Apply(Scalar::Exactly, _));
        if is_exact || self.nodes.iter().any(holds_it) {
            return Ok(value);
        }
        let dtype = self.dtype(dtype)?;
        if dtype == DType::I64
            && matches!(self.terms.head(value), Head::Var(_) | Head::Index { .. })
        {
            return Ok(value);
        }
        Ok(self.terms.make(Head::Wrap(dtype), &[value]))
    }

    /// Whether `given` names a position on an axis of `size`, from either end.
    pub fn is_index(&mut self, given: Term, size: Term) -> Term {
        let from_end = self.terms.add(given, size);
        let bounds = [
            self.terms.at_most(Term::ZERO, from_end),
            self.terms.less(given, size),
        ];
        self.terms.and(&bounds)
    }
}
