//! Reshapes, transposes, slices and expands, which change only the layout.

use super::{Action, Call, Kind, Planner, Step};
use crate::dim::Dim;
use crate::error::Result;
use crate::kernel::Layout;
use crate::op::NodeId;

pub const KIND: Kind = Kind::new(plan);

/// The shape of the result says the rest.
pub enum View {
    Reshape,
    Expand,
    Transpose(Vec<usize>),
    Slice { axis: usize, start: Dim, step: usize },
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let args = planner.node(id).args();
    let view = match planner.op(id) {
        "reshape" => View::Reshape,
        "expand" => View::Expand,
        "transpose" => View::Transpose(args.sizes(1)),
        "slice" if args.int(4) > 0 => {
            View::Slice { axis: args.size(1), start: args.dim(2).clone(), step: args.size(4) }
        }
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
            &Self::Slice { axis, ref start, step } => {
                Some(layout.clone().sliced(axis, call.size(start)?, call.shape[axis], step))
            }
        })
    }
}
