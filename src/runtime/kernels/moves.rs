//! Steps that copy elements of any dtype: concat, pad, gathers, scatters, and slices that run backward.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Kernel, copying};
use crate::dim::Dim;
use crate::error::Result;
use crate::kernel::copy::{copy, gather, gather_elements, join_rows};
use crate::kernel::{Axes, Layout, View};
use crate::op::{NodeId, position};
use crate::runtime::call::{Call, Spare, stored_as};
use crate::runtime::constants::Constant;
use crate::runtime::planner::Planner;
use crate::runtime::step::{Routine, Step};
use crate::runtime::value::by_size;
use crate::tensor::{DType, Tensor};

/// The bytes in a row of a concat that is copied row by row. Fewer are not worth a call for each part.
const SHORT_ROWS: Range<usize> = 64..2048;

pub fn kernels() -> Vec<Kernel> {
    vec![
        Kernel {
            op: "concat",
            accepts: |_| true,
            cost: copying,
            build: |planner, id| {
                let axis = planner.args(id).size(1);
                match super::cache::of_concat(planner, id) {
                    Some(extension) => planner.running(id, extension),
                    None => planner.running(id, Concat { axis }),
                }
            },
        },
        Kernel {
            op: "pad",
            accepts: |_| true,
            cost: copying,
            build: |planner, id| {
                let before = planner.args(id).dims(2);
                planner.running(id, Pad { before })
            },
        },
        Kernel {
            op: "slice",
            accepts: |site| site.args.int(4) < 0,
            cost: copying,
            build: |planner, id| {
                let args = planner.args(id);
                let backward = Backward {
                    axis: args.size(1),
                    start: args.dim(2).clone(),
                    step: args.int(4).unsigned_abs() as usize,
                };
                Ok(Step::running(
                    "backward slice",
                    planner.operands(id),
                    backward,
                ))
            },
        },
        Kernel {
            op: "gather",
            accepts: |site| matches!(site.operands[1].dtype, DType::I32 | DType::I64),
            cost: copying,
            build: build_gather,
        },
        Kernel {
            op: "gather-elements",
            accepts: |site| site.operands[1].dtype == DType::I64,
            cost: copying,
            build: |planner, id| {
                let axis = planner.args(id).size(2);
                planner.running(id, GatherElements { axis })
            },
        },
        Kernel {
            op: "scatter-elements",
            accepts: |site| site.operands[1].dtype == DType::I64 && site.args.text(4) == "replace",
            cost: copying,
            build: |planner, id| {
                let axis = planner.args(id).size(3);
                planner.running(id, ScatterElements { axis })
            },
        },
    ]
}

struct Concat {
    axis: usize,
}

impl Routine for Concat {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        // Parts that are all stored with their channels last stay so.
        let mut order = call.order(0);
        let is_stored_so = |at: usize| call.layout(at).permuted(&order).is_dense();
        if order.last() != Some(&1) || !(0..call.operands.len()).all(is_stored_so) {
            order = Axes::from_iter(0..call.shape.len());
        }
        let whole = stored_as(call.shape, &order);
        // Short rows share their cache lines, so they are written once, with all their parts.
        let row_bytes =
            whole.strides[self.axis] * call.shape[self.axis] * call.operands[0].value.dtype.size();
        if SHORT_ROWS.contains(&row_bytes) && order.is_sorted() {
            let parts: Option<SmallVec<[&[u8]; 4]>> = call
                .operands
                .iter()
                .map(|part| part.dense_bytes())
                .collect();
            if let Some(parts) = parts {
                join_rows(call.cpu, &parts, out.len() / row_bytes, out);
                return Ok(whole);
            }
        }
        let mut start = 0;
        for part in call.operands {
            let layout = &part.value.layout;
            let size = layout.shape[self.axis];
            let place = whole.clone().sliced(self.axis, start, size, 1);
            by_size!(part.value.dtype, T => {
                let from = View { values: part.elements::<T>(), layout: layout.permuted(&order) };
                copy(call.cpu, &from, bytemuck::cast_slice_mut(out), &place.permuted(&order));
            });
            start += size;
        }
        Ok(whole)
    }
}

/// The operands are the data and the value.
struct Pad {
    before: Vec<Dim>,
}

impl Routine for Pad {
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

fn build_gather(planner: &mut Planner, id: NodeId) -> Result<Step> {
    let data = planner.operand(id, 0);
    let mut operands = vec![planner.operand(id, 1)];
    let mut table = None;
    if planner.is_constant(data) {
        let constant = planner.value_of(data)?;
        if let [1, step] = constant.layout.strides[..]
            && step > 1
            && planner.args(id).size(2) == 0
        {
            return Ok(Step::running("gather", operands, GatherColumns(constant)));
        }
        table = Some(constant.to_tensor(planner.cpu())?);
    } else {
        operands.push(data);
    }
    let axis = planner.args(id).size(2);
    Ok(Step::running("gather", operands, Gather { table, axis }))
}

/// The operands are the indices, and then the data unless that is the constant `table`.
struct Gather {
    /// It stays in the mapped file, aligned or not, so only the rows that runs name are ever read.
    table: Option<Tensor>,
    axis: usize,
}

impl Routine for Gather {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let shape = match &self.table {
            Some(table) => table.shape(),
            None => &call.layout(1).shape,
        };
        let positions = positions(call, shape[self.axis])?;
        match &self.table {
            Some(table) => pick(call, table.bytes(), &shape[..=self.axis], &positions, out),
            None => pick_from(call, 1, self.axis, &positions, out)?,
        }
        Ok(Layout::dense(call.shape))
    }
}

/// Rows of a constant matrix that is stored transposed, as an embedding is that shares its weights with
/// the last product. It stays in the mapped file too. The operand is the indices.
struct GatherColumns(Constant);

impl Routine for GatherColumns {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let Constant { data, layout } = &self.0;
        let positions = positions(call, layout.shape[0])?;
        let width = layout.shape[1];
        by_size!(data.dtype(), T => {
            let (table, _) = data.bytes().as_chunks::<{ size_of::<T>() }>();
            let (out, _) = out.as_chunks_mut::<{ size_of::<T>() }>();
            for column in 0..width {
                let line = &table[layout.offset + column * layout.strides[1]..];
                for (row, &position) in positions.iter().enumerate() {
                    out[row * width + column] = line[position];
                }
            }
        });
        Ok(Layout::dense(call.shape))
    }
}

/// The positions that the first operand names along an axis of this size.
fn positions<'a>(call: &Call<'a>, size: usize) -> Result<Spare<'a, usize>> {
    let mut positions = call.spare::<usize>(call.layout(0).count())?;
    match call.operands[0].value.dtype {
        DType::I64 => locate::<i64>(&call.dense(0)?, size, &mut positions)?,
        _ => locate::<i32>(&call.dense(0)?, size, &mut positions)?,
    }
    Ok(positions)
}

/// The position of each index along an axis of this size.
fn locate<T: Copy + Into<i64>>(indices: &[T], size: usize, positions: &mut [usize]) -> Result<()> {
    for (found, &index) in positions.iter_mut().zip(indices) {
        *found = position(index.into(), size)?;
    }
    Ok(())
}

struct GatherElements {
    axis: usize,
}

impl Routine for GatherElements {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let indices = call.dense::<i64>(1)?;
        let size = call.layout(0).shape[self.axis];
        // If the extremes are in range, all are.
        let mut least = i64::MAX;
        let mut most = i64::MIN;
        for &index in indices.iter() {
            least = least.min(index);
            most = most.max(index);
        }
        position(least, size)?;
        position(most, size)?;
        by_size!(call.operands[0].value.dtype, T => {
            let out = bytemuck::cast_slice_mut(out);
            gather_elements(call.cpu, &call.view::<T>(0), self.axis, (&indices, call.shape), out);
        });
        Ok(Layout::dense(call.shape))
    }
}

/// The operands are the data, the indices and the updates.
struct ScatterElements {
    axis: usize,
}

impl Routine for ScatterElements {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let whole = Layout::dense(call.shape);
        call.operands[0].copy_to(call.cpu, out, &whole);
        // Where each update would go with an index of 0.
        let mut places = Layout {
            shape: call.layout(1).shape.clone(),
            ..whole.clone()
        };
        let stride = std::mem::take(&mut places.strides[self.axis]);
        let last = places.rank() - 1;
        let width = places.shape[last].max(1);
        let indices = call.dense::<i64>(1)?;
        by_size!(call.operands[0].value.dtype, T => {
            let out: &mut [T] = bytemuck::cast_slice_mut(out);
            let updates = call.dense::<T>(2)?;
            for (row, (indices, updates)) in indices.chunks(width).zip(updates.chunks(width)).enumerate() {
                let mut place = places.position(last, row);
                for (&index, &update) in indices.iter().zip(updates) {
                    out[place + position(index, call.shape[self.axis])? * stride] = update;
                    place += places.strides[last];
                }
            }
        });
        Ok(whole)
    }
}

/// A slice with a negative step, which no layout can express.
struct Backward {
    axis: usize,
    start: Dim,
    step: usize,
}

impl Routine for Backward {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let start = call.size(&self.start)?;
        let mut positions = call.spare(call.shape[self.axis])?;
        for (at, position) in positions.iter_mut().enumerate() {
            *position = start - at * self.step;
        }
        pick_from(call, 0, self.axis, &positions, out)?;
        Ok(Layout::dense(call.shape))
    }
}

/// Copies the entries at `positions` along an axis of operand `at`.
fn pick_from(
    call: &Call,
    at: usize,
    axis: usize,
    positions: &[usize],
    out: &mut [u8],
) -> Result<()> {
    let outer = &call.layout(at).shape[..=axis];
    by_size!(call.operands[at].value.dtype, T => {
        pick(call, bytemuck::cast_slice(&call.dense::<T>(at)?), outer, positions, out);
    });
    Ok(())
}

/// Copies the entries at `positions` along the last of the `outer` axes of `data`.
fn pick(call: &Call, data: &[u8], outer: &[usize], positions: &[usize], out: &mut [u8]) {
    let size = outer[outer.len() - 1];
    let entry_bytes = data.len() / outer.iter().product::<usize>();
    // Arrays of bytes need no alignment, and those of a fixed length move as one word.
    if entry_bytes.is_multiple_of(4) {
        let (words, _) = data.as_chunks::<4>();
        let (out, _) = out.as_chunks_mut();
        gather(call.cpu, words, (size, entry_bytes / 4), positions, out);
    } else {
        gather(call.cpu, data, (size, entry_bytes), positions, out);
    }
}
