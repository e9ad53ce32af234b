//! LSTMs and GRUs with constant weights and the usual gates. Others run by their plain evaluation.

use super::matmul::pack;
use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::gemm::Packed;
use crate::kernel::recurrent::{Cell, unroll};
use crate::op::{NodeId, has_usual_activations};

pub const KIND: Kind = Kind::new(plan);

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let (op, args) = (planner.op(id), planner.node(id).args());
    let is_lstm = match op {
        "lstm-states" if !args.flag(5) => true,
        "gru-states" if args.flag(5) => false,
        _ => return Ok(None),
    };
    let weights = planner.operand(id, 1);
    if !(planner.is_f32(id) && planner.is_constant(weights) && has_usual_activations(args.list(3)))
    {
        return Ok(None);
    }
    let operands = [0, 2, 4].map(|at| planner.operand(id, at)).into();
    Ok(Some(Step::kernel(
        op,
        operands,
        Recurrence {
            is_lstm,
            weights: pack(planner, &[weights])?,
        },
    )))
}

/// The operands are the inputs, the first state, and the peepholes or the bias.
struct Recurrence {
    is_lstm: bool,
    weights: Packed,
}

impl Kernel for Recurrence {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (states, first, extra) = (floats(out), call.dense(1)?, call.dense(2)?);
        states[..first.len()].copy_from_slice(&first);
        let cell = if self.is_lstm {
            Cell::Lstm { peepholes: &extra }
        } else {
            Cell::Gru { bias: &extra }
        };
        unroll(
            call.cpu,
            cell,
            &self.weights,
            &call.dense(0)?,
            call.shape[1],
            states,
        );
        Ok(Layout::dense(call.shape))
    }

    fn flops(&self, call: &Call) -> f64 {
        2.0 * call.layout(0).count() as f64 * self.weights.rows() as f64
    }
}
