//! What a shape rule and a plain evaluation see of one call of an op.

use std::ops::Deref;

use super::{Args, Info, NodeId, Primitive, Type, Value};
use crate::dim::{Condition, Dim, Facts, Operator, show_shape};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Tensor, element_count};

/// Where a call is typed: in a builder, in the e-graph, or on real arrays.
pub trait Context {
    fn facts(&self) -> &Facts;

    fn info(&self, id: NodeId) -> &Info;

    /// Makes sure of a constraint. A model's own ops assume it; a rewrite must prove it.
    fn require(&mut self, condition: Condition) -> Result<()> {
        ensure!(
            self.facts().proves(condition.clone()),
            Model,
            "`{condition}` is not proved"
        );
        Ok(())
    }
}

/// The arguments of a shape rule.
pub struct Infer<'a> {
    pub op: &'static Primitive,
    pub args: Args<'a>,
    context: &'a mut dyn Context,
}

impl<'a> Deref for Infer<'a> {
    type Target = Args<'a>;
    fn deref(&self) -> &Args<'a> {
        &self.args
    }
}

impl<'a> Infer<'a> {
    pub(super) fn new(
        op: &'static Primitive,
        args: Args<'a>,
        context: &'a mut dyn Context,
    ) -> Self {
        Self { op, args, context }
    }

    pub fn facts(&self) -> &Facts {
        self.context.facts()
    }

    pub fn info(&self, id: NodeId) -> &Info {
        self.context.info(id)
    }

    /// The type of an operand.
    pub fn ty(&self, at: usize) -> Result<Type> {
        self.type_of(&self.args.0[at])
    }

    /// The types of a list of operands.
    pub fn types(&self, at: usize) -> Result<Vec<Type>> {
        self.list(at)
            .iter()
            .map(|operand| self.type_of(operand))
            .collect()
    }

    fn type_of(&self, operand: &Value) -> Result<Type> {
        let ty = match operand {
            Value::Array(array) => Some(Type::of(array)),
            other => other.as_tensor().and_then(|id| self.info(id).ty.clone()),
        };
        ty.ok_or_else(|| error!(Unsupported, "the rank or dtype of an operand is not known"))
    }

    /// The static shape and the symbolic contents of an operand, if they are known.
    pub fn contents(&self, at: usize) -> Option<(Vec<usize>, &[Dim])> {
        let info = self.info(self.tensor(at));
        Some((info.ty.as_ref()?.static_shape()?, info.contents.as_ref()?))
    }

    /// The dtype that all of `types` share.
    pub fn common_dtype<'t>(&self, types: impl IntoIterator<Item = &'t Type>) -> Result<DType> {
        let mut dtypes = types.into_iter().map(|ty| ty.dtype);
        let first = dtypes
            .next()
            .ok_or_else(|| error!(Model, "there are no operands"))?;
        match dtypes.find(|&other| other != first) {
            Some(other) => Err(error!(
                Model,
                "the operands' dtypes differ: {first} and {other}"
            )),
            None => Ok(first),
        }
    }

    /// An argument that is an axis of `ty`.
    pub fn axis(&self, at: usize, ty: &Type) -> Result<usize> {
        ensure!(
            self.size(at) < ty.rank(),
            Model,
            "{ty} has no axis {}",
            self.size(at)
        );
        Ok(self.size(at))
    }

    /// An argument that lists different axes of `ty`.
    pub fn axes(&self, at: usize, ty: &Type) -> Result<Vec<usize>> {
        let axes = self.sizes(at);
        for (position, axis) in axes.iter().enumerate() {
            ensure!(*axis < ty.rank(), Model, "{ty} has no axis {axis}");
            ensure!(
                !axes[..position].contains(axis),
                Model,
                "axis {axis} is listed twice"
            );
        }
        Ok(axes)
    }

    /// An argument that lists sizes, none of them negative.
    pub fn shape(&mut self, at: usize) -> Result<Vec<Dim>> {
        let shape = self.dims(at);
        for dim in &shape {
            self.require(dim.at_least(0), || {
                format!("the shape {} has a negative size", show_shape(&shape))
            })?;
        }
        Ok(shape)
    }

    /// An argument that names a size of the result which depends on the data.
    pub fn data_size(&self, at: usize) -> Result<Dim> {
        let name = self.text(at);
        let valid = name
            .strip_prefix('_')
            .is_some_and(|serial| serial.parse::<u32>().is_ok());
        ensure!(
            valid,
            Model,
            "a size that depends on data has a name like `_0`, not `{name}`"
        );
        Ok(Dim::symbol(name))
    }

    /// States a constraint. `problem` says what is wrong if it fails, in the operands' terms.
    pub fn require(
        &mut self,
        condition: impl Into<Condition>,
        problem: impl FnOnce() -> String,
    ) -> Result<()> {
        let condition = condition.into();
        let constant = condition.dims().all(|dim| dim.as_int().is_some());
        match self.context.require(condition) {
            Ok(()) => Ok(()),
            // A condition on plain numbers, such as `3 == 4`, adds nothing to the problem.
            Err(_) if constant => Err(error!(Model, "{}", problem())),
            Err(cause) => Err(cause.at(problem())),
        }
    }

    pub fn require_equal(
        &mut self,
        a: &Dim,
        b: &Dim,
        problem: impl FnOnce() -> String,
    ) -> Result<()> {
        if a == b {
            Ok(())
        } else {
            self.require(a.equals(b), problem)
        }
    }

    /// The shape that two shapes broadcast to, as in NumPy.
    pub fn broadcast(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let mut shape = long.to_vec();
        for (size, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if size == other || other.is(1) {
                continue;
            }
            let sizes = [&*size, other].map(|dim| self.facts().simplify(dim));
            for condition in Condition::broadcastable(&sizes[0], &sizes[1]) {
                self.require(condition, || {
                    format!("{} and {} do not broadcast", show_shape(a), show_shape(b))
                })?;
            }
            *size = if self.facts().same(size, other) {
                sizes[0].clone()
            } else {
                Operator::Broadcast.apply(&sizes)
            };
        }
        Ok(shape)
    }
}

/// The arguments of a plain evaluation: operands are [`Args::array`]s, and dims are integers.
pub struct Eval<'a> {
    pub op: &'static Primitive,
    pub args: Args<'a>,
    /// The dtype of the result.
    pub dtype: DType,
    /// The shape of the result, with 0 for a size that depends on the data.
    pub shape: Vec<usize>,
}

impl<'a> Deref for Eval<'a> {
    type Target = Args<'a>;
    fn deref(&self) -> &Args<'a> {
        &self.args
    }
}

impl Eval<'_> {
    /// The number of elements of the result.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The result, from its elements in a wide type.
    pub fn result<W: crate::tensor::Wide>(&self, values: &[W]) -> Result<Tensor> {
        Tensor::narrow(self.dtype, &self.shape, values)
    }
}

/// The context of real arrays, where constraints are about integers.
struct Concrete(Facts);

impl Context for Concrete {
    fn facts(&self) -> &Facts {
        &self.0
    }

    fn info(&self, _: NodeId) -> &Info {
        unreachable!("operands are arrays during evaluation")
    }

    fn require(&mut self, condition: Condition) -> Result<()> {
        let about_data = condition.dims().any(Dim::depends_on_data);
        ensure!(
            about_data || condition.holds_at(&Default::default()),
            Run,
            "`{condition}` is false"
        );
        Ok(())
    }
}

impl Primitive {
    /// Evaluates the op plainly on arrays, after checking them with its own shape rule.
    pub fn run(&'static self, args: &[Value]) -> Result<Tensor> {
        let args = Args(args);
        let ty = (self.infer)(&mut Infer::new(self, args, &mut Concrete(Facts::default())))?;
        ensure!(
            !ty.shape.iter().any(Dim::overflowed),
            Limit,
            "a size of the result overflows"
        );
        let shape: Vec<usize> = ty
            .shape
            .iter()
            .map(|dim| dim.as_size().unwrap_or(0))
            .collect();
        element_count(&shape)?;
        (self.eval)(&Eval {
            op: self,
            args,
            dtype: ty.dtype,
            shape,
        })
    }
}
