//! The composites that normalize along one axis: softmax, log-softmax, layer norm and RMS norm.

use super::{Call, Kernel, Kind, Planner, Step, floats, is_f32_op};
use crate::error::Result;
use crate::kernel::norm::{Norm, normalize};
use crate::kernel::{Axes, Layout};
use crate::op::NodeId;
use crate::runtime::call::{storage_order, stored_as};

const OPS: &[&str] = &["softmax", "log-softmax", "layer-norm", "rms-norm"];

pub const KIND: Kind = Kind {
    keeps: |_, node| is_f32_op(node, OPS),
    ..Kind::new(plan)
};

enum Function {
    Softmax,
    LogSoftmax,
    Layer(f32),
    Rms(f32),
}

struct Rows {
    function: Function,
    axis: usize,
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    if !is_f32_op(planner.node(id), OPS) {
        return Ok(None);
    }
    let (args, last) = (planner.node(id).args(), planner.ty(id).rank() - 1);
    let (function, axis) = match planner.op(id) {
        "softmax" => (Function::Softmax, args.size(1)),
        "log-softmax" => (Function::LogSoftmax, args.size(1)),
        "layer-norm" => (Function::Layer(args.float(3) as f32), last),
        _ => (Function::Rms(args.float(2) as f32), last),
    };
    Ok(Some(Step::kernel(
        planner.op(id),
        planner.operands(id),
        Rows { function, axis },
    )))
}

impl Kernel for Rows {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let stored = storage_order(call.layout(0)).filter(|order| order.last() == Some(&self.axis));
        let others = (0..call.shape.len()).filter(|&axis| axis != self.axis);
        let order: Axes<_> = stored.unwrap_or_else(|| others.chain([self.axis]).collect());
        let rows = call.dense_in(0, &order)?;
        let vectors = (1..call.operands.len())
            .map(|at| call.dense(at))
            .collect::<Result<Axes<_>>>()?;
        let norm = match self.function {
            Function::Softmax => Norm::Softmax,
            Function::LogSoftmax => Norm::LogSoftmax,
            Function::Layer(epsilon) => Norm::Layer {
                scale: &vectors[0],
                bias: &vectors[1],
                epsilon,
            },
            Function::Rms(epsilon) => Norm::Rms {
                scale: &vectors[0],
                epsilon,
            },
        };
        normalize(call.cpu, norm, &rows, call.shape[self.axis], floats(out));
        Ok(stored_as(call.shape, &order))
    }
}
