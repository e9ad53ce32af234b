//! How to compute a constant that inference did not, for the guards that must know its magnitude.

use std::sync::{Arc, OnceLock};

use super::{Infer, NodeId, Primitive, Value};
use crate::tensor::Tensor;

/// The most work that following a recipe may take. The biases and scales of any real layer fit.
const MAX_WORK: f64 = (1 << 24) as f64;

/// The least that one op counts for, which bounds the depth of a recipe.
const WORK_PER_OP: f64 = (1 << 16) as f64;

pub struct Recipe {
    source: Source,
    /// The elements that it reads and the arithmetic that it does, a shared operand's at each use.
    work: f64,
    largest: OnceLock<Option<f64>>,
}

enum Source {
    Stored(Arc<Tensor>),
    Computed {
        op: &'static Primitive,
        args: Vec<Value>,
        operands: Vec<(NodeId, Arc<Recipe>)>,
    },
}

impl Recipe {
    pub(super) fn stored(array: Arc<Tensor>) -> Arc<Self> {
        Self::new(array.len() as f64, Source::Stored(array))
    }

    /// The recipe for a call on constants whose result has this shape, unless it is too much work.
    pub(super) fn computed(call: &Infer, shape: &[usize]) -> Option<Arc<Self>> {
        let as_floats = |shape: &[usize]| Vec::from_iter(shape.iter().map(|&size| size as f64));
        let shape = as_floats(shape);
        let mut work = WORK_PER_OP + shape.iter().product::<f64>();
        let mut operands = Vec::new();
        let mut shapes = Vec::new();
        for id in call.operands() {
            let info = call.info(id);
            let recipe = info.recipe.clone()?;
            work += recipe.work;
            operands.push((id, recipe));
            shapes.push(as_floats(&info.ty.as_ref()?.static_shape()?));
        }
        work += (call.op.flops)(&shapes, &shape);
        if work > MAX_WORK {
            return None;
        }
        let source = Source::Computed {
            op: call.op,
            args: call.args.0.to_vec(),
            operands,
        };
        Some(Self::new(work, source))
    }

    fn new(work: f64, source: Source) -> Arc<Self> {
        Arc::new(Self {
            source,
            work,
            largest: OnceLock::new(),
        })
    }

    /// The greatest magnitude among the elements, where NaN counts as infinite. It is `None` for
    /// complex numbers, and if an op fails.
    pub fn largest(&self) -> Option<f64> {
        *self.largest.get_or_init(|| {
            let array = self.follow().filter(|array| !array.dtype().is_complex())?;
            let mut largest = 0f64;
            for element in array.widen::<f64>().ok()? {
                if element.is_nan() {
                    return Some(f64::INFINITY);
                }
                largest = largest.max(element.abs());
            }
            Some(largest)
        })
    }

    fn follow(&self) -> Option<Arc<Tensor>> {
        let (op, args, operands) = match &self.source {
            Source::Stored(array) => return Some(array.clone()),
            Source::Computed { op, args, operands } => (*op, args, operands),
        };
        let mut concrete =
            |leaf: &Value| match operands.iter().find(|(id, _)| *leaf == (*id).into()) {
                Some((_, recipe)) => recipe.follow().map(Value::Array).ok_or(()),
                None => Ok(leaf.clone()),
            };
        let mut arrays = Vec::new();
        for arg in args {
            arrays.push(arg.try_map(&mut concrete).ok()?);
        }
        op.run(&arrays).ok().map(Arc::new)
    }
}

impl std::fmt::Debug for Recipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recipe").finish_non_exhaustive()
    }
}
