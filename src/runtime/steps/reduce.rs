//! Sums and extremes of floats over any axes, taken in the order in which the operand is stored.

use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::error::Result;
use crate::kernel::reduce::{Reduction, reduce};
use crate::kernel::{Axes, Layout};
use crate::op::NodeId;
use crate::runtime::call::{Dense, storage_order, stored_as};
use crate::tensor::DType;

pub const KIND: Kind = Kind::new(plan);

struct Reduce {
    reduction: Reduction,
    axes: Vec<usize>,
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let reduction = match planner.op(id) {
        "sum" if planner.ty(id).dtype == DType::F64 => {
            let sum = WideSum {
                axes: planner.node(id).args().sizes(1),
            };
            return Ok(Some(Step::kernel("sum", planner.operands(id), sum)));
        }
        _ if !planner.is_f32(id) => return Ok(None),
        "sum" => Reduction::Sum,
        "reduce-max" => Reduction::Max,
        "reduce-min" => Reduction::Min,
        _ => return Ok(None),
    };
    let reduce = Reduce {
        reduction,
        axes: planner.node(id).args().sizes(1),
    };
    Ok(Some(Step::kernel(
        planner.op(id),
        planner.operands(id),
        reduce,
    )))
}

impl Kernel for Reduce {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (out, shape) = (floats(out), &call.layout(0).shape);
        if shape.contains(&0) {
            reduce(call.cpu, self.reduction, &[], (0, 1), out);
            return Ok(Layout::dense(call.shape));
        }
        let order = storage_order(call.layout(0)).unwrap_or_else(|| (0..shape.len()).collect());
        // One pass for each run of neighbouring axes, the innermost first: its size, and what lies within.
        let (mut passes, mut inner) = (Axes::<(usize, usize)>::new(), 1);
        for &axis in order.iter().rev() {
            match passes.last_mut() {
                _ if !self.axes.contains(&axis) || shape[axis] == 1 => inner *= shape[axis],
                Some((size, within)) if *within == inner => *size *= shape[axis],
                _ => passes.push((shape[axis], inner)),
            }
        }
        let (last, mut values) = (passes.pop().unwrap_or((1, 1)), call.dense_in(0, &order)?);
        for pass in passes {
            let mut partial = call.spare(values.len() / pass.0)?;
            reduce(call.cpu, self.reduction, &values, pass, &mut partial);
            values = Dense::Copied(partial);
        }
        reduce(call.cpu, self.reduction, &values, last, out);
        Ok(stored_as(call.shape, &order))
    }
}

/// Sums of `f64`, in which the weights of a resize are computed.
struct WideSum {
    axes: Vec<usize>,
}

impl Kernel for WideSum {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let mut order: Axes<_> = (0..call.shape.len()).collect();
        order.sort_by_key(|axis| self.axes.contains(axis));
        let (values, out) = (
            call.dense_in::<f64>(0, &order)?,
            bytemuck::cast_slice_mut::<_, f64>(out),
        );
        let (values, size) = (&*values, values.len() / out.len());
        call.cpu
            .chunks(out, call.cpu.grain(out.len(), 4 * size), |start, out| {
                for (row, sum) in (start..).zip(out) {
                    *sum = values[row * size..][..size]
                        .iter()
                        .fold(0.0, |sum, value| sum + value);
                }
            });
        Ok(Layout::dense(call.shape))
    }
}
