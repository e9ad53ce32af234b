//! What guards can learn of tensors: that two are one, and the values of a constant.

use super::dtypes::DTypeVar;
use super::path::{Guard, Outcome, Path, Question, Source, Stop, Symbolic, TensorId};
use super::terms::{Head, Scalar, Term};
use crate::lang::Expr;
use crate::op::Value;
use crate::tensor::DType;

/// The `x` and the `n` of `(= (values x) (range 0 n))`, which is how a rule finds a stored `iota`.
pub fn lists_positions(guard: &Expr) -> Option<(&Expr, &Expr)> {
    fn arguments<'e>(expr: &'e Expr, name: &str) -> Option<&'e [Expr]> {
        match expr {
            Expr::Function(function, args) if function.name == name => Some(args),
            _ => None,
        }
    }
    let [left, right] = arguments(guard, "=")? else {
        return None;
    };
    match (arguments(left, "values")?, arguments(right, "range")?) {
        ([x], [Expr::Literal(first), count]) if first.as_int() == Some(0) => Some((x, count)),
        _ => None,
    }
}

impl Path<'_> {
    /// Whether `tensor` holds the numbers below `count`, in order. One path finds that it holds its own
    /// positions, and another knows nothing.
    pub fn holds_positions(&mut self, tensor: TensorId, count: Term) -> Outcome<Guard> {
        let shape = self.shape(tensor);
        let own = self.terms.product(&shape);
        let found = self.remember(Question::HoldsPositions(tensor), |path| {
            if path.choose(2)? == 1 {
                return Ok(Some(false.into()));
            }
            // Of floats, the first may be either zero.
            if !path.over_reals && !path.dtype_is(path.nodes[tensor].dtype, DType::is_integer)? {
                return Err(Stop::Unproved("it reads all the `values` of floats".into()));
            }
            Ok(Some(true.into()))
        })?;
        let length = self.terms.max(count, Term::ZERO);
        let is_as_long = self.terms.equal(own, length);
        Ok(Guard {
            if_true: if found == true.into() {
                is_as_long
            } else {
                Term::FALSE
            },
            if_false: Term::TRUE,
        })
    }

    /// The optimizer may have merged two tensors, and never knows that they differ.
    pub fn same_tensor(&mut self, earlier: TensorId, later: TensorId) -> Outcome<Guard> {
        if earlier == later {
            return Ok(Guard::known(true));
        }
        let shapes = [self.shape(earlier), self.shape(later)];
        self.remember(Question::AreSame(earlier, later), |path| {
            if shapes[0].len() != shapes[1].len() || path.choose(2)? == 0 {
                return Ok(None);
            }
            path.unify(path.nodes[earlier].dtype, path.nodes[later].dtype)?;
            path.nodes[later]
                .found
                .get_or_insert(Symbolic::Tensor(earlier));
            let same_shape = path.terms.all_equal(&shapes[0], &shapes[1]);
            path.facts.push(same_shape);
            Ok(Some(true.into()))
        })?;
        Ok(Guard::known(true))
    }

    /// The elements of a tensor that lists integers of dtype `i64`.
    fn listed_integers(&self, tensor: TensorId) -> Option<Vec<Symbolic>> {
        let node = &self.nodes[tensor];
        let is_wide = self.dtypes.same(node.dtype, DType::I64.into());
        match node.source {
            Source::Listed if is_wide && node.args.iter().all(|item| item.int().is_ok()) => {
                Some(node.args.to_vec())
            }
            Source::Composite(_, meaning) => self.listed_integers(meaning),
            _ => None,
        }
    }

    pub fn values(&mut self, x: &Symbolic) -> Outcome<Vec<Symbolic>> {
        match x {
            Symbolic::Tensor(id) => self
                .listed_integers(*id)
                .ok_or_else(|| Stop::Unproved("it reads all the `values` of a constant".into())),
            Symbolic::Fixed(Value::None) => Err(Stop::Stuck),
            Symbolic::List(_) | Symbolic::Excluded => Ok(x.list()?.to_vec()),
            number => Ok(vec![number.clone()]),
        }
    }

    pub fn value(&mut self, x: &Symbolic) -> Outcome<Symbolic> {
        if let &Symbolic::Tensor(id) = x
            && self.listed_integers(id).is_none()
        {
            if self.mode.in_foreign {
                return Err(Stop::Unproved(
                    "a foreign op reads the `value` of an operand".into(),
                ));
            }
            return self.remember(Question::ValueOf(id), |path| path.uniform_value(id));
        }
        match &self.values(x)?[..] {
            [only] => Ok(only.clone()),
            _ => Err(Stop::Unproved("it reads the `value` of a list".into())),
        }
    }

    /// On one path the optimizer knows that all the elements are one number, and on another it does not.
    fn uniform_value(&mut self, tensor: TensorId) -> Outcome<Option<Symbolic>> {
        let dtype = self.nodes[tensor].dtype;
        if self.choose(2)? == 1 || self.dtype_is(dtype, DType::is_complex)? {
            return Ok(None);
        }
        let value = if self.dtype_is(dtype, DType::is_float)? {
            let element = self.fresh_element(dtype);
            let head = Head::Apply(Scalar::Convert, DType::F64.into());
            Symbolic::Float(self.terms.make(head, &[element]))
        } else {
            self.dtype_is(dtype, DType::is_integer)?;
            let value = self.fresh_int();
            let (least, most) = self.range_of(dtype);
            self.bound(value, least, most);
            Symbolic::Int(value)
        };
        self.nodes[tensor].found = Some(value.clone());
        Ok(Some(value))
    }

    /// The least and the greatest integer of any dtype that `dtype` may be.
    pub fn range_of(&self, dtype: DTypeVar) -> (i128, i128) {
        let ranges = self.dtypes.options(dtype).filter_map(DType::range);
        ranges.fold((0, 0), |all, one| (all.0.min(one.0), all.1.max(one.1)))
    }
}
