//! LSTMs and GRUs with constant weights and the usual gates. Others run by their plain evaluation.

use std::sync::Arc;

use super::packing;
use super::{Kernel, floats};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::gemm::Packed;
use crate::kernel::recurrent::{Cell, unroll};
use crate::op::{NodeId, has_usual_activations};
use crate::runtime::call::Call;
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};

pub fn kernels() -> Vec<Kernel> {
    vec![
        Kernel {
            op: "lstm-states",
            accepts: |site| {
                let is_coupled = site.args.flag(5);
                is_usual(site) && !is_coupled
            },
            cost,
            build: |planner, id| build(planner, id, Gates::Lstm),
        },
        Kernel {
            op: "gru-states",
            accepts: |site| {
                let resets_late = site.args.flag(5);
                is_usual(site) && resets_late
            },
            cost,
            build: |planner, id| build(planner, id, Gates::Gru),
        },
    ]
}

fn is_usual(site: &Site) -> bool {
    let weights = site.info(site.args.tensor(1));
    site.is_f32() && weights.foldable && has_usual_activations(site.args.list(3))
}

/// Each of the inputs gets a term from each entry of the state.
fn cost(call: &Extents) -> Cost {
    let state = call.operands[1].shape[0];
    Cost::product(2.0 * call.operands[0].count() * state, call.traffic())
}

fn build(planner: &mut Planner, id: NodeId, gates: Gates) -> Result<Step> {
    let weights = packing::floats(planner, planner.operand(id, 1))?;
    let operands = [0, 2, 4].map(|at| planner.operand(id, at));
    let name = planner.node(id).op.name();
    Ok(Step::running(
        name,
        operands.into(),
        Recurrence { gates, weights },
    ))
}

enum Gates {
    Lstm,
    Gru,
}

/// The operands are the inputs, the first state, and the peepholes or the bias.
struct Recurrence {
    gates: Gates,
    weights: Arc<Packed>,
}

impl Routine for Recurrence {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let inputs = call.dense(0)?;
        let first = call.dense(1)?;
        let extra = call.dense(2)?;
        let states = floats(out);
        states[..first.len()].copy_from_slice(&first);
        let cell = match self.gates {
            Gates::Lstm => Cell::Lstm { peepholes: &extra },
            Gates::Gru => Cell::Gru { bias: &extra },
        };
        unroll(
            call.cpu,
            cell,
            &self.weights,
            &inputs,
            call.shape[1],
            states,
        );
        Ok(Layout::dense(call.shape))
    }
}
