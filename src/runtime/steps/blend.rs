//! Weighted sums along one axis, which is how images are resized.

use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::blend::blend;
use crate::op::{NodeId, position};
use crate::runtime::call::{storage_order, stored_as};
use crate::tensor::DType;

pub const KIND: Kind = Kind::new(plan);

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let fits = planner.op(id) == "blend"
        && planner.is_f32(id)
        && planner.ty(planner.operand(id, 1)).dtype == DType::I64;
    Ok(fits.then(|| {
        Step::kernel(
            "blend",
            planner.operands(id),
            Blend {
                axis: planner.node(id).args().size(3),
            },
        )
    }))
}

/// The operands are the data, the taps and the weights.
struct Blend {
    axis: usize,
}

impl Kernel for Blend {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order =
            storage_order(call.layout(0)).unwrap_or_else(|| (0..call.shape.len()).collect());
        let within = order.iter().rev().take_while(|&&axis| axis != self.axis);
        let (size, inner) = (
            call.layout(0).shape[self.axis],
            within.map(|&axis| call.shape[axis]).product(),
        );
        let mut taps = call.spare::<usize>(call.layout(1).count())?;
        for (tap, &index) in taps.iter_mut().zip(call.dense::<i64>(1)?.iter()) {
            *tap = position(index, size)?;
        }
        if taps.is_empty() {
            out.fill(0);
        } else {
            let sizes = [size, call.shape[self.axis], inner];
            blend(
                call.cpu,
                &call.dense_in(0, &order)?,
                sizes,
                &taps,
                &call.dense(2)?,
                floats(out),
            );
        }
        Ok(stored_as(call.shape, &order))
    }
}
