//! The bias, residual and activation after a product or a convolution, which its kernel applies to
//! each tile while it is in the cache.

use super::{KINDS, Planner};
use crate::error::Result;
use crate::kernel::{Activation, Epilogue, Matrix};
use crate::op::NodeId;

/// The most reshapes in a row that a tail looks through.
const MAX_RESHAPES: usize = 4;

/// A node as `activation(head + bias + residual)`, where nothing else reads the nodes between.
#[derive(Clone, Copy)]
pub struct Tail {
    pub head: NodeId,
    /// The axis of the head along which the bias runs.
    axis: usize,
    /// A constant with one element for each feature.
    pub bias: Option<NodeId>,
    /// Has as many elements as the head, and the same shape unless the features are the last axis.
    pub residual: Option<NodeId>,
    pub activation: Activation,
}

impl Tail {
    /// The longest tail that ends at `id`, which may be the head itself.
    pub fn of(planner: &Planner, id: NodeId) -> Option<Self> {
        match activation(planner, id) {
            Some((activation, x)) => Some(Self {
                activation,
                ..Self::below(planner, x, Self::sum)?
            }),
            None => Self::sum(planner, id),
        }
    }

    fn sum(planner: &Planner, id: NodeId) -> Option<Self> {
        Self::biased(planner, id).or_else(|| {
            terms(planner, id).find_map(|(x, residual)| {
                let tail = Self::below(planner, x, Self::biased)?;
                planner.same_shape(residual, id).then_some(Self {
                    residual: Some(residual),
                    ..tail
                })
            })
        })
    }

    fn biased(planner: &Planner, id: NodeId) -> Option<Self> {
        Self::bare(planner, id).or_else(|| {
            terms(planner, id).find_map(|(x, bias)| {
                let tail = Self::below(planner, x, Self::bare)?;
                let head = &planner.ty(tail.head).shape;
                let (shape, from_end) = (&planner.ty(bias).shape, head.len() - 1 - tail.axis);
                let fits =
                    shape
                        .iter()
                        .rev()
                        .enumerate()
                        .all(|(axis, size)| match axis == from_end {
                            true => *size == head[tail.axis],
                            false => size.is(1),
                        });
                (planner.is_constant(bias) && fits && shape.len() > from_end).then_some(Self {
                    bias: Some(bias),
                    ..tail
                })
            })
        })
    }

    fn bare(planner: &Planner, head: NodeId) -> Option<Self> {
        let axis = KINDS
            .iter()
            .find_map(|kind| (kind.features)(planner, head))?;
        Some(Self {
            head,
            axis,
            bias: None,
            residual: None,
            activation: Activation::Identity,
        })
    }

    /// What `find` makes of an operand that nothing else reads, under reshapes that keep the
    /// features as the last axis.
    fn below(
        planner: &Planner,
        operand: NodeId,
        find: fn(&Planner, NodeId) -> Option<Self>,
    ) -> Option<Self> {
        let mut id = operand;
        for _ in 0..MAX_RESHAPES {
            if planner.op(id) == "reshape" && planner.is_private(id) {
                id = planner.operand(id, 0);
            }
        }
        let tail = planner.is_private(id).then(|| find(planner, id))??;
        let head = &planner.ty(tail.head).shape;
        let keeps_features =
            tail.axis + 1 == head.len() && planner.ty(operand).shape.last() == head.last();
        (id == operand || keeps_features).then_some(tail)
    }

    /// The name of the step, from that of the head.
    pub fn name(&self, head: &str) -> String {
        let activation = match self.activation {
            Activation::Identity => None,
            other => Some(other.name()),
        };
        let parts = [
            Some(head),
            self.bias.map(|_| "bias"),
            self.residual.map(|_| "residual"),
            activation,
        ];
        crate::error::join(parts.into_iter().flatten(), "+")
    }

    /// What the step keeps of it.
    pub fn finish(&self, planner: &mut Planner) -> Result<Finish> {
        let bias = self
            .bias
            .map(|bias| planner.floats(bias))
            .transpose()?
            .flatten();
        Ok(Finish {
            bias,
            activation: self.activation,
        })
    }
}

/// The constant part of a [`Tail`].
pub struct Finish {
    pub bias: Option<Vec<f32>>,
    pub activation: Activation,
}

impl Finish {
    /// The epilogue of a result with `features` columns. `residual` is stored like the result.
    pub fn epilogue<'a>(&'a self, residual: Option<&'a [f32]>, features: usize) -> Epilogue<'a> {
        let residual =
            residual.map(|values| Matrix::new(values, values.len() / features, features));
        Epilogue {
            bias: self.bias.as_deref(),
            residual,
            activation: self.activation,
        }
    }
}

/// Both ways to read an `add` as an operand of its own shape and another term, the later operand first.
fn terms(planner: &Planner, id: NodeId) -> impl Iterator<Item = (NodeId, NodeId)> {
    let pair = (planner.op(id) == "add").then(|| (planner.operand(id, 0), planner.operand(id, 1)));
    let orders = pair
        .into_iter()
        .flat_map(|(a, b)| [(a.max(b), a.min(b)), (a.min(b), a.max(b))]);
    orders.filter(move |&(x, _)| planner.same_shape(x, id))
}

/// The activation that an `f32` node applies, and its operand.
pub fn activation(planner: &Planner, id: NodeId) -> Option<(Activation, NodeId)> {
    let bound = |id: NodeId, op: &str| {
        let operands = (planner.op(id) == op).then(|| planner.operands(id))?;
        let limit = planner
            .scalar(operands[1])
            .filter(|limit| !limit.is_nan())?;
        planner
            .same_shape(operands[0], id)
            .then_some((operands[0], limit))
    };
    if let Some((raised, high)) = bound(id, "minimum") {
        let rectified = (planner.op(raised) == "relu").then(|| (planner.operand(raised, 0), 0.0));
        let (x, low) = rectified
            .or_else(|| bound(raised, "maximum"))
            .filter(|_| planner.is_private(raised))?;
        return Some((Activation::Clamp(low, high), x));
    }
    let activation = Activation::NAMED
        .into_iter()
        .find(|activation| activation.name() == planner.op(id))?;
    planner
        .is_f32(id)
        .then(|| (activation, planner.operand(id, 0)))
}
