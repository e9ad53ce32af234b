//! Weighted sums along one axis, which is how images are resized.

use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::blend::blend;
use crate::op::position;
use crate::runtime::call::{Call, stored_as};
use crate::runtime::step::Routine;
use crate::tensor::DType;

pub fn kernels() -> Vec<Kernel> {
    vec![Kernel {
        op: "blend",
        accepts: |site| site.is_f32() && site.operands[1].dtype == DType::I64,
        cost: streaming,
        build: |planner, id| {
            let axis = planner.args(id).size(3);
            planner.running(id, Blend { axis })
        },
    }]
}

/// The operands are the data, the taps and the weights.
struct Blend {
    axis: usize,
}

impl Routine for Blend {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order = call.order(0);
        let size = call.layout(0).shape[self.axis];
        let mut taps = call.spare::<usize>(call.layout(1).count())?;
        for (tap, &index) in taps.iter_mut().zip(call.dense::<i64>(1)?.iter()) {
            *tap = position(index, size)?;
        }
        if taps.is_empty() {
            out.fill(0);
        } else {
            let within = order.iter().rev().take_while(|&&axis| axis != self.axis);
            let inner = within.map(|&axis| call.shape[axis]).product();
            let sizes = [size, call.shape[self.axis], inner];
            let data = call.dense_in(0, &order)?;
            blend(call.cpu, &data, sizes, &taps, &call.dense(2)?, floats(out));
        }
        Ok(stored_as(call.shape, &order))
    }
}
