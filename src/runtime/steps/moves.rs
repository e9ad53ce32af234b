//! Steps that copy elements of any dtype: concat, pad, gathers, and slices that run backward.

use super::{Call, Kernel, Kind, Planner, Step};
use crate::dim::Dim;
use crate::error::Result;
use crate::kernel::copy::{copy, gather, gather_elements};
use crate::kernel::{Layout, View};
use crate::op::{NodeId, position};
use crate::runtime::call::{storage_order, stored_as};
use crate::runtime::value::by_size;
use crate::tensor::{DType, Tensor};

pub const KIND: Kind = Kind::new(plan);

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let (args, operands) = (planner.node(id).args(), planner.operands(id));
    Ok(Some(match planner.op(id) {
        "concat" => Step::kernel("concat", operands, Concat { axis: args.size(1) }),
        "pad" => Step::kernel(
            "pad",
            operands,
            Pad {
                before: args.dims(2),
            },
        ),
        "slice" => {
            let backward = Backward {
                axis: args.size(1),
                start: args.dim(2).clone(),
                step: args.int(4).unsigned_abs() as usize,
            };
            Step::kernel("backward slice", operands, backward)
        }
        "gather" if matches!(planner.ty(operands[1]).dtype, DType::I32 | DType::I64) => {
            let cpu = planner.cpu();
            let table = planner
                .constant(operands[0])?
                .map(|table| table.to_tensor(cpu))
                .transpose()?;
            let operands = [Some(operands[1]), table.is_none().then_some(operands[0])];
            Step::kernel(
                "gather",
                operands.into_iter().flatten().collect(),
                Gather {
                    table,
                    axis: args.size(2),
                },
            )
        }
        "gather-elements" if planner.ty(operands[1]).dtype == DType::I64 => Step::kernel(
            "gather-elements",
            operands,
            GatherElements { axis: args.size(2) },
        ),
        _ => return Ok(None),
    }))
}

struct Concat {
    axis: usize,
}

impl Kernel for Concat {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        // Parts that are all stored in one order, such as channels last, stay so.
        let parts = || (0..call.operands.len()).map(|at| call.layout(at));
        let shared = storage_order(call.layout(0)).filter(|order| {
            order.last() == Some(&1) && parts().all(|part| part.permuted(order).is_dense())
        });
        let order = shared.unwrap_or_else(|| (0..call.shape.len()).collect());
        let (whole, mut start) = (stored_as(call.shape, &order), 0);
        for (at, part) in parts().enumerate() {
            let to = whole
                .clone()
                .sliced(self.axis, start, part.shape[self.axis], 1)
                .permuted(&order);
            by_size!(call.operands[at].value.dtype, T => {
                let from = View { layout: part.permuted(&order), ..call.view::<T>(at) };
                copy(call.cpu, &from, bytemuck::cast_slice_mut(out), &to);
            });
            start += part.shape[self.axis];
        }
        Ok(whole)
    }
}

struct Pad {
    before: Vec<Dim>,
}

impl Kernel for Pad {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let whole = Layout::dense(call.shape);
        by_size!(call.operands[1].value.dtype, T => {
            let value = View { layout: call.layout(1).broadcast(call.shape), ..call.view::<T>(1) };
            copy(call.cpu, &value, bytemuck::cast_slice_mut(out), &whole);
        });
        let mut inside = whole.clone();
        for (axis, before) in self.before.iter().enumerate() {
            inside = inside.sliced(axis, call.size(before)?, call.layout(0).shape[axis], 1);
        }
        call.operands[0].copy_to(call.cpu, out, &inside);
        Ok(whole)
    }
}

/// The operands are the indices, and then the data unless that is the constant `table`.
struct Gather {
    /// It stays in the mapped file, aligned or not, so only the rows that runs name are ever read.
    table: Option<Tensor>,
    axis: usize,
}

impl Kernel for Gather {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let shape = self
            .table
            .as_ref()
            .map_or_else(|| &*call.layout(1).shape, Tensor::shape);
        let mut positions = call.spare::<usize>(call.layout(0).count())?;
        let mut place =
            |at: usize, index| position(index, shape[self.axis]).map(|found| positions[at] = found);
        if call.operands[0].value.dtype == DType::I64 {
            call.dense::<i64>(0)?
                .iter()
                .enumerate()
                .try_for_each(|(at, &index)| place(at, index))?;
        } else {
            call.dense::<i32>(0)?
                .iter()
                .enumerate()
                .try_for_each(|(at, &index)| place(at, index.into()))?;
        }
        match &self.table {
            Some(table) => pick(call, table.bytes(), &shape[..=self.axis], &positions, out),
            None => pick_from(call, (1, self.axis), &positions, out)?,
        }
        Ok(Layout::dense(call.shape))
    }
}

struct GatherElements {
    axis: usize,
}

impl Kernel for GatherElements {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (indices, size) = (call.dense::<i64>(1)?, call.layout(0).shape[self.axis]);
        let (least, most) = indices.iter().fold((0, -1), |(least, most), &index| {
            (index.min(least), index.max(most))
        });
        position(least, size).and(position(most, size))?;
        by_size!(call.operands[0].value.dtype, T => {
            let out = bytemuck::cast_slice_mut(out);
            gather_elements(call.cpu, &call.view::<T>(0), self.axis, (&indices, call.shape), out);
        });
        Ok(Layout::dense(call.shape))
    }
}

/// A slice with a negative step, which no layout can express.
struct Backward {
    axis: usize,
    start: Dim,
    step: usize,
}

impl Kernel for Backward {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (start, mut positions) = (call.size(&self.start)?, call.spare(call.shape[self.axis])?);
        positions
            .iter_mut()
            .enumerate()
            .for_each(|(at, position)| *position = start - at * self.step);
        pick_from(call, (0, self.axis), &positions, out)?;
        Ok(Layout::dense(call.shape))
    }
}

/// Copies the entries at `positions` along an axis of operand `at`.
fn pick_from(
    call: &Call,
    (at, axis): (usize, usize),
    positions: &[usize],
    out: &mut [u8],
) -> Result<()> {
    by_size!(call.operands[at].value.dtype, T => {
        pick(call, bytemuck::cast_slice(&call.dense::<T>(at)?), &call.layout(at).shape[..=axis], positions, out);
    });
    Ok(())
}

/// Copies the entries at `positions` along the last of the `outer` axes of `data`.
fn pick(call: &Call, data: &[u8], outer: &[usize], positions: &[usize], out: &mut [u8]) {
    let (size, run) = (
        outer[outer.len() - 1],
        data.len() / outer.iter().product::<usize>(),
    );
    // Arrays of bytes need no alignment, and those of a fixed length move as one word.
    if run.is_multiple_of(4) {
        gather(
            call.cpu,
            data.as_chunks::<4>().0,
            (size, run / 4),
            positions,
            out.as_chunks_mut().0,
        );
    } else {
        gather(call.cpu, data, (size, run), positions, out);
    }
}
