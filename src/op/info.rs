//! The one shape engine: all that is known about the result of an op before a run.

use std::fmt;
use std::sync::Arc;

use super::recipe::Recipe;
use super::{Args, Context, Infer, Kind, Primitive, Value};
use crate::dim::{Dim, Facts, Sizes, show_shape};
use crate::error::{Result, ensure};
use crate::tensor::{DType, MAX_RANK, Tensor, element_count};

/// Integer tensors of up to this many elements have their contents tracked. Shapes and pads fit.
const MAX_CONTENTS: usize = 2 * MAX_RANK;

/// Ops whose operands and result have up to this many elements are evaluated during inference.
const MAX_FOLDED: usize = 256;

/// A constant is worth computing ahead of a run if it is this many bytes, or this many times
/// larger than its operands: enough to dequantize a weight, too little to fill a huge tensor.
const FREE_BYTES: usize = 1 << 20;
const MAX_GROWTH: usize = 8;

/// The dtype and symbolic shape of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis; empty for a 0-D tensor.
    pub shape: Vec<Dim>,
}

impl Type {
    /// The type of tensors with this dtype and this shape.
    pub fn new(dtype: DType, shape: Vec<Dim>) -> Self {
        Self { dtype, shape }
    }

    pub(crate) fn of(array: &Tensor) -> Self {
        Self::new(
            array.dtype(),
            array.shape().iter().map(|&size| size.into()).collect(),
        )
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub(crate) fn count(&self) -> Dim {
        self.shape.iter().product()
    }

    /// The shape, if it has no symbol.
    pub(crate) fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_size).collect()
    }

    /// The size in bytes, if the shape has no symbol.
    pub(crate) fn static_bytes(&self) -> Option<usize> {
        self.count().as_size()?.checked_mul(self.dtype.size())
    }

    pub(crate) fn shape_at(&self, sizes: &Sizes) -> Option<Vec<usize>> {
        self.shape
            .iter()
            .map(|dim| dim.at(sizes)?.try_into().ok())
            .collect()
    }

    pub(crate) fn same_as(&self, other: &Self, facts: &Facts) -> bool {
        self.dtype == other.dtype && facts.same_shape(&self.shape, &other.shape)
    }

    /// The type with `size` along `axis`.
    #[must_use]
    pub(crate) fn with(mut self, axis: usize, size: impl Into<Dim>) -> Self {
        self.shape[axis] = size.into();
        self
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.dtype, show_shape(&self.shape)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Info {
    /// `None` for an unknown rank or dtype, and for what is no tensor. Only foreign ops take those.
    pub ty: Option<Type>,
    /// The value of a constant, or of a small result of constants.
    pub constant: Option<Arc<Tensor>>,
    /// The elements of a small integer or `bool` tensor, in row-major order.
    pub contents: Option<Arc<[Dim]>>,
    /// The one value that all its elements have, as a 0-D tensor.
    pub fill: Option<Arc<Tensor>>,
    /// Whether it depends on constants alone, and is worth computing once, ahead of the runs.
    pub foldable: bool,
    /// How to compute it, if it is foldable and that is little work.
    pub recipe: Option<Arc<Recipe>>,
    /// Whether its elements are results of Fourier transforms, or parts of those, only moved since.
    pub is_spectrum: bool,
}

impl Info {
    pub fn of(array: Arc<Tensor>) -> Self {
        Self {
            ty: Some(Type::of(&array)),
            contents: contents_of(&array),
            fill: array.uniform().map(Arc::new),
            foldable: true,
            recipe: Some(Recipe::stored(array.clone())),
            constant: Some(array),
            is_spectrum: false,
        }
    }

    /// Whether every element is known before a run, as a number or as a dim.
    pub fn is_known(&self) -> bool {
        self.constant.is_some() || self.contents.is_some() || self.fill.is_some()
    }

    /// Puts every dim in its simplest form under `facts`.
    pub fn simplify(&mut self, facts: &Facts) {
        for dim in self.ty.iter_mut().flat_map(|ty| &mut ty.shape) {
            *dim = facts.simplify(dim);
        }
        if self.constant.is_none()
            && let Some(contents) = &mut self.contents
        {
            *contents = contents.iter().map(|dim| facts.simplify(dim)).collect();
        }
    }
}

impl Primitive {
    /// Checks `args`, hands the op's constraints to `context`, and describes the result.
    pub fn info(&'static self, context: &mut dyn Context, args: &[Value]) -> Result<Info> {
        match (self.kind, args) {
            (Kind::Source, [Value::Array(array)]) => return Ok(Info::of(array.clone())),
            (Kind::Declared, [.., Value::None, _] | [.., Value::None]) => {
                return Ok(Info::default());
            }
            _ => {}
        }
        let mut call = Infer::new(self, Args(args), context);
        let mut ty = (self.infer)(&mut call)?;
        ensure!(
            ty.rank() <= MAX_RANK,
            Limit,
            "the result has more than {MAX_RANK} axes"
        );
        for dim in &mut ty.shape {
            *dim = call.facts().simplify(dim);
        }
        ensure!(
            !ty.shape.iter().any(Dim::overflowed),
            Limit,
            "a size of the result overflows, or its expression is too long"
        );
        let mut info = Info {
            fill: self.fill(&call),
            is_spectrum: self.gives_spectrum(&call),
            ..Info::default()
        };

        let can_be_known = self.kind != Kind::Declared && !self.draws;
        if can_be_known && let Some(shape) = ty.static_shape() {
            let count = element_count(&shape)?;
            if count <= MAX_FOLDED
                && let Some(constant) = self.fold(&call)
            {
                return Ok(Info::of(constant.into()));
            }
            if count <= MAX_CONTENTS {
                info.contents = self.track(&call, &shape, ty.dtype);
            }
            if let Some(integers) = info.contents.as_deref().and_then(as_integers) {
                let constant = Tensor::narrow(ty.dtype, &shape, &integers)?;
                return Ok(Info::of(constant.into()));
            }
            info.foldable = constant_bytes(&call).is_some_and(|bytes| {
                count * ty.dtype.size() <= FREE_BYTES.max(bytes.saturating_mul(MAX_GROWTH))
            });
            if info.foldable {
                info.recipe = Recipe::computed(&call, &shape);
            }
        }
        info.ty = Some(ty);
        Ok(info)
    }

    fn gives_spectrum(&self, call: &Infer) -> bool {
        match (self.kind, self.name) {
            (_, "fft-c2c" | "fft-r2c") => true,
            (Kind::View | Kind::Move, _) | (_, "real" | "imag" | "cast") => {
                let data = Args(&call.args.0[..1]).operands();
                data.into_iter().all(|id| call.info(id).is_spectrum)
            }
            _ => false,
        }
    }

    /// The result, if the operands are small constants. One that fails is left to fail in a run.
    fn fold(&'static self, call: &Infer) -> Option<Tensor> {
        let mut concrete = |leaf: &Value| match leaf {
            Value::Tensor(id) => {
                let moved = matches!(self.kind, Kind::View | Kind::Move);
                let constant = call.info(*id).constant.clone();
                constant
                    .filter(|array| moved || array.len() <= MAX_FOLDED)
                    .map(Value::Array)
                    .ok_or(())
            }
            Value::Dim(dim) if dim.as_int().is_none() => Err(()),
            other => Ok(other.clone()),
        };
        let args: Result<Vec<_>, ()> = call
            .args
            .0
            .iter()
            .map(|arg| arg.try_map(&mut concrete))
            .collect();
        self.run(&args.ok()?).ok()
    }

    /// The one value of the result, if each operand has one and the op looks at no positions.
    fn fill(&'static self, call: &Infer) -> Option<Arc<Tensor>> {
        let fill = |arg: &Value| match arg {
            Value::Tensor(id) => call.info(*id).fill.clone().map(Value::Array),
            other => Some(other.clone()),
        };
        match self.kind {
            Kind::View => call.info(call.args.0[0].as_tensor()?).fill.clone(),
            Kind::Elementwise if matches!(call.args.0[0], Value::Tensor(_)) => self
                .run(&call.args.0.iter().map(fill).collect::<Option<Vec<_>>>()?)
                .ok()
                .map(Arc::new),
            _ => None,
        }
    }

    /// The elements of a small integer or `bool` result, if dims can say them.
    fn track(&'static self, call: &Infer, shape: &[usize], dtype: DType) -> Option<Arc<[Dim]>> {
        let (least, most) = dtype.range()?;
        let least = least as i64;
        let most = i64::try_from(most).unwrap_or(i64::MAX);
        let facts = call.facts();
        let mut contents = match self.kind {
            // What was in range still is.
            Kind::View | Kind::Move => return self.track_moves(call).map(Arc::from),
            _ => (self.contents)(call, shape)?,
        };
        for dim in &mut contents {
            *dim = facts.simplify(dim);
            match dtype {
                _ if dim.overflowed() => return None,
                DType::I64 if facts.fits_i64(dim) => {}
                DType::I64 => return None,
                _ if facts.is_within(dim, least, most) => {}
                // TensorFlow computes its shapes in `i32`, where nothing bounds a product of sizes.
                DType::I32 if facts.fits_i64(&dim.unwrapped()) => *dim = dim.wrapped_to_i32(),
                _ => return None,
            }
        }
        Some(contents.into())
    }

    /// Runs the op on the positions of its data, to see where each dim ends up.
    fn track_moves(&'static self, call: &Infer) -> Option<Vec<Dim>> {
        let mut table = Vec::new();
        let mut args = Vec::new();
        for (at, arg) in call.args.0.iter().enumerate() {
            let mut concrete = |leaf: &Value| match leaf {
                Value::Tensor(id) if at > 0 => call.info(*id).constant.clone().map(Value::Array),
                Value::Tensor(id) => {
                    let info = call.info(*id);
                    let start = table.len() as i64;
                    table.extend_from_slice(info.contents.as_ref()?);
                    let positions = (start..table.len() as i64).collect();
                    Tensor::new(&info.ty.as_ref()?.static_shape()?, positions)
                        .ok()
                        .map(Value::from)
                }
                Value::Dim(dim) if dim.as_int().is_none() => None,
                other => Some(other.clone()),
            };
            args.push(arg.try_map(&mut |leaf| concrete(leaf).ok_or(())).ok()?);
        }
        let positions = self.run(&args).ok()?.integers().ok()?;
        Some(
            positions
                .into_iter()
                .map(|position| call.facts().simplify(&table[position as usize]))
                .collect(),
        )
    }
}

/// The elements of a small integer or `bool` array.
fn contents_of(array: &Tensor) -> Option<Arc<[Dim]>> {
    if array.len() > MAX_CONTENTS || array.dtype().range().is_none() {
        return None;
    }
    let as_dim = |value: i128| i64::try_from(value).ok().map(Dim::from);
    array.widen().ok()?.into_iter().map(as_dim).collect()
}

fn as_integers(dims: &[Dim]) -> Option<Vec<i128>> {
    dims.iter()
        .map(|dim| dim.as_int().map(i128::from))
        .collect()
}

/// The total size of the operands, if they are all foldable and no argument has a symbol.
fn constant_bytes(call: &Infer) -> Option<usize> {
    let mut has_symbol = false;
    call.for_each_leaf(|leaf| {
        has_symbol |= leaf.as_dim().is_some_and(|dim| dim.as_int().is_none())
    });
    if has_symbol {
        return None;
    }
    let mut total = 0usize;
    for id in call.operands() {
        let info = call.info(id);
        if !info.foldable {
            return None;
        }
        total = total.saturating_add(info.ty.as_ref()?.static_bytes()?);
    }
    Some(total)
}
