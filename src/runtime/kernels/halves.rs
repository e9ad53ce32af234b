//! Casts between `f16` and `f32`, which are all that is left of halves once rules have widened their ops.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::Layout;
use crate::runtime::call::{Call, stored_as};
use crate::runtime::step::Routine;
use crate::tensor::DType::{F16, F32};

pub fn kernels() -> Vec<Kernel> {
    vec![Kernel {
        op: "cast",
        accepts: |site| {
            matches!(
                (site.operands[0].dtype, site.result.dtype),
                (F16, F32) | (F32, F16)
            )
        },
        cost: streaming,
        build: |planner, id| planner.running(id, Cast),
    }]
}

struct Cast;

impl Routine for Cast {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order = call.order(0);
        let grain = call.cpu.grain(call.layout(0).count(), 1);
        if call.operands[0].value.dtype == F16 {
            let halves = &*call.dense_in::<f16>(0, &order)?;
            call.cpu.chunks(floats(out), grain, |offset, out| {
                halves[offset..][..out.len()].convert_to_f32_slice(out);
            });
        } else {
            let floats = &*call.dense_in::<f32>(0, &order)?;
            let out: &mut [f16] = bytemuck::cast_slice_mut(out);
            call.cpu.chunks(out, grain, |offset, out| {
                out.convert_from_f32_slice(&floats[offset..][..out.len()]);
            });
        }
        Ok(stored_as(call.shape, &order))
    }
}
