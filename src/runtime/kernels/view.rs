//! Reshapes, transposes, slices, expands, frames and the parts of complex numbers, which change only the layout.
//!
//! A view takes no time itself. It is priced by what it costs the step that reads it.

use super::Kernel;
use crate::dim::Dim;
use crate::error::Result;
use crate::kernel::Layout;
use crate::op::NodeId;
use crate::runtime::call::Call;
use crate::runtime::cost::{Cost, Extent, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::step::{Action, Step};

/// The share of a copy that a reshape costs. It is free in fact, but its price must grow with its
/// size for a slice to move above it.
const RESHAPE: f64 = 0.01;

/// The share of a copy that it costs to read rows that lie apart.
const STRIDED: f64 = 0.2;

pub fn kernels() -> Vec<Kernel> {
    let strided = |op, build| Kernel {
        op,
        accepts: |_| true,
        cost: |call| Cost::copy(&call.result).times(STRIDED),
        build,
    };
    vec![
        Kernel {
            cost: |call| Cost::copy(&call.result).times(RESHAPE),
            ..strided("reshape", |planner, id| step(planner, id, View::Reshape))
        },
        Kernel {
            cost: |call: &Extents| transpose_cost(&call.operands[0], &call.args.sizes(1)),
            ..strided("transpose", |planner, id| {
                step(planner, id, View::Transpose(planner.args(id).sizes(1)))
            })
        },
        strided("expand", |planner, id| step(planner, id, View::Expand)),
        Kernel {
            accepts: |site| site.args.int(4) > 0,
            ..strided("slice", |planner, id| {
                let args = planner.args(id);
                let slice = View::Slice {
                    axis: args.size(1),
                    start: args.dim(2).clone(),
                    step: args.size(4),
                };
                step(planner, id, slice)
            })
        },
        strided("frames", |planner, id| {
            let hop = planner.args(id).dim(2).clone();
            step(planner, id, View::Frames { hop })
        }),
        Kernel {
            // A view of a constant keeps the dtype of its data.
            accepts: |site| !site.is_constant,
            ..strided("as-real", |planner, id| step(planner, id, View::Parts))
        },
    ]
}

/// A transpose that puts another axis innermost is a change of layout: what reads it must copy it.
pub(super) fn transpose_cost(operand: &Extent, order: &[usize]) -> Cost {
    let is_long = |axis: &usize| operand.shape[*axis] > 1.0;
    let innermost_before = (0..order.len()).rfind(is_long);
    let innermost_after = order.iter().copied().rfind(is_long);
    if innermost_before == innermost_after {
        Cost::copy(operand).times(STRIDED)
    } else {
        Cost::copy(operand)
    }
}

fn step(planner: &Planner, id: NodeId, view: View) -> Result<Step> {
    let name = planner.node(id).op.name();
    Ok(Step::new(name, planner.operands(id), Action::View(view)))
}

/// The shape of the result says the rest.
pub enum View {
    Reshape,
    Expand,
    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        start: Dim,
        step: usize,
    },
    /// Windows of the last axis that start `hop` apart.
    Frames {
        hop: Dim,
    },
    /// Complex numbers as pairs of floats.
    Parts,
}

impl View {
    /// Whether strides cannot always express it.
    pub fn may_copy(&self) -> bool {
        matches!(self, Self::Reshape)
    }

    /// The layout of the result, which is not empty, or `None` if the elements must be copied.
    pub fn apply(&self, layout: &Layout, call: &Call) -> Result<Option<Layout>> {
        let viewed = match self {
            Self::Reshape => return Ok(layout.reshaped(call.shape)),
            Self::Expand => layout.broadcast(call.shape),
            Self::Transpose(order) => layout.permuted(order),
            Self::Slice { axis, start, step } => {
                let start = call.size(start)?;
                layout
                    .clone()
                    .sliced(*axis, start, call.shape[*axis], *step)
            }
            Self::Frames { hop } => {
                let last = layout.rank() - 1;
                // The hop of a lone frame may be anything.
                let has_several = call.shape[last] > 1;
                let hop = if has_several { call.size(hop)? } else { 0 };
                let mut strides = layout.strides.clone();
                strides.insert(last, hop * strides[last]);
                Layout {
                    shape: call.shape.into(),
                    strides,
                    offset: layout.offset,
                }
            }
            Self::Parts => {
                let doubled = layout.strides.iter().map(|stride| 2 * stride);
                Layout {
                    shape: call.shape.into(),
                    strides: doubled.chain([1]).collect(),
                    offset: 2 * layout.offset,
                }
            }
        };
        Ok(Some(viewed))
    }
}
