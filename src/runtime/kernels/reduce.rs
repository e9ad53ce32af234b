//! Sums and extremes over any axes, and running sums. Those of `f32` are taken in the order in which the
//! operand is stored.

use bytemuck::Pod;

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
    let of_lengths = |op, build| Kernel {
        accepts: |site| site.result.dtype == DType::I64,
        ..kernel(op, build)
    };
    vec![
        kernel("sum", |planner, id| build(planner, id, Reduction::Sum)),
        kernel("reduce-max", |planner, id| {
            build(planner, id, Reduction::Max)
        }),
        kernel("reduce-min", |planner, id| {
            build(planner, id, Reduction::Min)
        }),
        kernel("cumulative-sum", |planner, id| {
            let axis = planner.args(id).size(1);
            planner.running(id, RunningSum { axis })
        }),
        // The weights of a resize are computed in `f64`. The plain loop starts from a positive zero.
        Kernel {
            accepts: |site| site.result.dtype == DType::F64,
            ..kernel("sum", |planner, id| fold(planner, id, 0f64, |a, b| a + b))
        },
        of_lengths("sum", |planner, id| fold(planner, id, 0, i64::wrapping_add)),
        of_lengths("reduce-max", |planner, id| {
            fold(planner, id, i64::MIN, i64::max)
        }),
        of_lengths("reduce-min", |planner, id| {
            fold(planner, id, i64::MAX, i64::min)
        }),
    ]
}

fn fold<T: Pod + Send + Sync>(
    planner: &Planner,
    id: NodeId,
    start: T,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Result<Step> {
    let axes = planner.args(id).sizes(1);
    planner.running(
        id,
        Fold {
            axes,
            start,
            combine,
        },
    )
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

/// A reduction that takes its elements one by one.
struct Fold<T, Combine> {
    axes: Vec<usize>,
    start: T,
    combine: Combine,
}

impl<T: Pod + Send + Sync, Combine: Fn(T, T) -> T + Send + Sync> Routine for Fold<T, Combine> {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let values: &[T] = &call.dense_in(0, &call.order_ending_with(&self.axes))?;
        let out: &mut [T] = bytemuck::cast_slice_mut(out);
        let size = values.len() / out.len();
        let grain = call.cpu.grain(out.len(), 4 * size);
        call.cpu.chunks(out, grain, |start, out| {
            for (row, total) in (start..).zip(out) {
                let terms = values[row * size..][..size].iter().copied();
                *total = terms.fold(self.start, &self.combine);
            }
        });
        Ok(Layout::dense(call.shape))
    }
}

/// It adds in `f64`, as a long sum of phases would otherwise drift.
struct RunningSum {
    axis: usize,
}

impl Routine for RunningSum {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let order = call.order_ending_with(&[self.axis]);
        let values: &[f32] = &call.dense_in(0, &order)?;
        let size = call.shape[self.axis];
        let grain = call.cpu.grain(values.len() / size, 4 * size);
        call.cpu.chunks(floats(out), grain * size, |offset, out| {
            for (row, out) in values[offset..].chunks(size).zip(out.chunks_mut(size)) {
                let mut total = -0.0;
                for (out, &value) in out.iter_mut().zip(row) {
                    total += f64::from(value);
                    *out = total as f32;
                }
            }
        });
        Ok(stored_as(call.shape, &order))
    }
}
