//! Sums and extremes of floats over any axes, taken in the order in which the operand is stored.

use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::reduce::{Reduction, reduce};
use crate::kernel::{Axes, Layout};
use crate::op::NodeId;
use crate::runtime::call::{Call, Dense, stored_as};
use crate::runtime::planner::Planner;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

pub fn kernels() -> Vec<Kernel> {
    let kernel = |op, build| Kernel {
        op,
        accepts: |site| site.is_f32(),
        cost: streaming,
        build,
    };
    vec![
        kernel("sum", |planner, id| build(planner, id, Reduction::Sum)),
        kernel("reduce-max", |planner, id| {
            build(planner, id, Reduction::Max)
        }),
        kernel("reduce-min", |planner, id| {
            build(planner, id, Reduction::Min)
        }),
        Kernel {
            op: "sum",
            accepts: |site| site.result.dtype == DType::F64,
            cost: streaming,
            build: |planner, id| {
                let axes = planner.args(id).sizes(1);
                planner.running(id, WideSum { axes })
            },
        },
    ]
}

fn build(planner: &Planner, id: NodeId, reduction: Reduction) -> Result<Step> {
    let axes = planner.args(id).sizes(1);
    planner.running(id, Reduce { reduction, axes })
}

struct Reduce {
    reduction: Reduction,
    axes: Vec<usize>,
}

impl Routine for Reduce {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let out = floats(out);
        let shape = &call.layout(0).shape;
        if shape.contains(&0) {
            reduce(call.cpu, self.reduction, &[], (0, 1), out);
            return Ok(Layout::dense(call.shape));
        }
        let order = call.order(0);
        // One pass for each run of neighbouring axes, the innermost first: its size, and what lies within.
        let mut passes = Axes::<(usize, usize)>::new();
        let mut inner = 1;
        for &axis in order.iter().rev() {
            match passes.last_mut() {
                _ if !self.axes.contains(&axis) || shape[axis] == 1 => inner *= shape[axis],
                Some((size, within)) if *within == inner => *size *= shape[axis],
                _ => passes.push((shape[axis], inner)),
            }
        }
        let last = passes.pop().unwrap_or((1, 1));
        let mut values = call.dense_in(0, &order)?;
        for (size, within) in passes {
            let mut partial = call.spare(values.len() / size)?;
            reduce(
                call.cpu,
                self.reduction,
                &values,
                (size, within),
                &mut partial,
            );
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

impl Routine for WideSum {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let mut order: Axes<_> = (0..call.shape.len()).collect();
        order.sort_by_key(|axis| self.axes.contains(axis));
        let values: &[f64] = &call.dense_in(0, &order)?;
        let out: &mut [f64] = bytemuck::cast_slice_mut(out);
        let size = values.len() / out.len();
        let grain = call.cpu.grain(out.len(), 4 * size);
        call.cpu.chunks(out, grain, |start, out| {
            for (row, sum) in (start..).zip(out) {
                // `Iterator::sum` starts from a negative zero, and the plain loop does not.
                let terms = values[row * size..][..size].iter();
                *sum = terms.fold(0.0, |sum, term| sum + term);
            }
        });
        Ok(Layout::dense(call.shape))
    }
}
