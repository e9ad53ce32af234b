//! Reshapes, transposes, slices, expands, frames and the parts of complex numbers, which change only the layout.

use super::{Action, Call, Kind, Planner, Step};
use crate::dim::Dim;
use crate::error::Result;
use crate::kernel::Layout;
use crate::lang::Node;
use crate::op::NodeId;

pub const KIND: Kind = Kind {
    keeps: |_, node| is_composite_view(node),
    ..Kind::new(plan)
};

/// A view of a constant keeps the dtype of its data, so `as-real` of one runs as its meaning.
fn is_composite_view(node: &Node) -> bool {
    node.op.is("frames") || (node.op.is("as-real") && !node.info.foldable)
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
    Frames {
        step: Dim,
    },
    /// Complex numbers as pairs of floats.
    Parts,
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let args = planner.node(id).args();
    let view = match planner.op(id) {
        "reshape" => View::Reshape,
        "expand" => View::Expand,
        "transpose" => View::Transpose(args.sizes(1)),
        "slice" if args.int(4) > 0 => View::Slice {
            axis: args.size(1),
            start: args.dim(2).clone(),
            step: args.size(4),
        },
        "frames" => View::Frames {
            step: args.dim(2).clone(),
        },
        "as-real" => View::Parts,
        _ => return Ok(None),
    };
    Ok(Some(view.of(planner.op(id), planner.operand(id, 0))))
}

impl View {
    pub(super) fn of(self, name: &str, operand: NodeId) -> Step {
        Step::new(name, vec![operand], Action::View(self))
    }

    /// Whether strides cannot always express it.
    pub fn may_copy(&self) -> bool {
        matches!(self, Self::Reshape)
    }

    /// The layout of the result, which is not empty, or `None` if the elements must be copied.
    pub fn apply(&self, layout: &Layout, call: &Call) -> Result<Option<Layout>> {
        Ok(match self {
            Self::Reshape => layout.reshaped(call.shape),
            Self::Expand => Some(layout.broadcast(call.shape)),
            Self::Transpose(order) => Some(layout.permuted(order)),
            &Self::Slice {
                axis,
                ref start,
                step,
            } => Some(
                layout
                    .clone()
                    .sliced(axis, call.size(start)?, call.shape[axis], step),
            ),
            Self::Frames { step } => {
                let (last, mut strides) = (layout.rank() - 1, layout.strides.clone());
                let apart = if call.shape[last] > 1 {
                    call.size(step)?
                } else {
                    0
                };
                strides.insert(last, apart * strides[last]);
                Some(Layout {
                    shape: call.shape.into(),
                    strides,
                    offset: layout.offset,
                })
            }
            Self::Parts => {
                let strides = layout
                    .strides
                    .iter()
                    .map(|stride| 2 * stride)
                    .chain([1])
                    .collect();
                Some(Layout {
                    shape: call.shape.into(),
                    strides,
                    offset: 2 * layout.offset,
                })
            }
        })
    }
}
