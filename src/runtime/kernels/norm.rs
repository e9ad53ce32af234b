//! The composites that normalize along one axis: softmax, log-softmax, layer norm and RMS norm.

use super::{Kernel, floats};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::norm::{Norm, normalize};
use crate::op::NodeId;
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::step::{Routine, Step};

pub fn kernels() -> Vec<Kernel> {
    let kernel = |op, cost, build| Kernel {
        op,
        accepts: |site| site.is_f32(),
        cost,
        build,
    };
    vec![
        kernel("softmax", cost::<48>, |planner, id| {
            along_axis(planner, id, Function::Softmax)
        }),
        kernel("log-softmax", cost::<48>, |planner, id| {
            along_axis(planner, id, Function::LogSoftmax)
        }),
        kernel("layer-norm", cost::<12>, |planner, id| {
            let epsilon = planner.args(id).float(3) as f32;
            along_rows(planner, id, Function::Layer { epsilon })
        }),
        kernel("rms-norm", cost::<3>, |planner, id| {
            let epsilon = planner.args(id).float(2) as f32;
            along_rows(planner, id, Function::Rms { epsilon })
        }),
    ]
}

/// The cost of a norm that takes as long for an element as `FLOPS` of a product.
fn cost<const FLOPS: u8>(call: &Extents) -> Cost {
    Cost::step(f64::from(FLOPS) * call.result.count(), call.traffic())
}

fn along_axis(planner: &Planner, id: NodeId, function: Function) -> Result<Step> {
    let axis = planner.args(id).size(1);
    planner.running(id, Rows { function, axis })
}

fn along_rows(planner: &Planner, id: NodeId, function: Function) -> Result<Step> {
    let axis = planner.ty(id).rank() - 1;
    planner.running(id, Rows { function, axis })
}

enum Function {
    Softmax,
    LogSoftmax,
    Layer { epsilon: f32 },
    Rms { epsilon: f32 },
}

/// The operands are the data, and then the scale and the bias of a norm that has them.
struct Rows {
    function: Function,
    axis: usize,
}

impl Routine for Rows {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let mut order = call.order(0);
        if order.last() != Some(&self.axis) {
            order = call.order_ending_with(&[self.axis]);
        }
        let rows = call.dense_in(0, &order)?;
        let mut apply = |norm: Norm| {
            normalize(call.cpu, norm, &rows, call.shape[self.axis], floats(out));
        };
        match self.function {
            Function::Softmax => apply(Norm::Softmax),
            Function::LogSoftmax => apply(Norm::LogSoftmax),
            Function::Layer { epsilon } => apply(Norm::Layer {
                scale: &call.dense(1)?,
                bias: &call.dense(2)?,
                epsilon,
            }),
            Function::Rms { epsilon } => apply(Norm::Rms {
                scale: &call.dense(1)?,
                epsilon,
            }),
        }
        Ok(stored_as(call.shape, &order))
    }
}
