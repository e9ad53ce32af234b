//! Elementwise ops and casts in any dtype, and the tensors that are made from sizes.
//!
//! Elements are widened a chunk at a time, and go through the op's own scalar function, so the result
//! has the bits of the plain evaluation. Floats that a `chain` takes never come here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use num_complex::Complex64;
use smallvec::SmallVec;

use super::{Call, Kernel, Kind, Planner, Step};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::kernel::{Layout, merge_axes};
use crate::lang::Op;
use crate::op::{self, NodeId, Primitive, SIZES};
use crate::runtime::call::{storage_order, stored_as};
use crate::tensor::{DType, Domain, Wide, read_wide, write_narrow};

pub const KIND: Kind = Kind::new(plan);

/// Elements in a chunk: three of the widest type fit the first-level cache.
const CHUNK: usize = 256;

/// The work on one element, in elements of a simple loop.
const WORK: usize = 4;

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let (node, operands, dtype) = (planner.node(id), planner.operands(id), planner.ty(id).dtype);
    let Op::Primitive(op) = node.op else {
        return Ok(None);
    };
    Ok(match op.name {
        "iota" => Some(Step::kernel(op.name, operands, Iota)),
        SIZES => Some(Step::kernel(
            op.name,
            operands,
            Sizes {
                values: node.args().dims(2),
                dtype,
            },
        )),
        "cast" | "where" | "complex" => {
            Some(Step::kernel(op.name, operands, Numbers { op, dtype }))
        }
        _ if op.kind == op::Kind::Elementwise && op.scalar.takes(planner.ty(operands[0]).dtype) => {
            Some(Step::kernel(op.name, operands, Numbers { op, dtype }))
        }
        _ => None,
    })
}

struct Iota;

impl Kernel for Iota {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        bytemuck::cast_slice_mut(out)
            .iter_mut()
            .zip(0i64..)
            .for_each(|(out, index)| *out = index);
        Ok(Layout::dense(call.shape))
    }
}

struct Sizes {
    values: Vec<Dim>,
    dtype: DType,
}

impl Kernel for Sizes {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        for (dim, out) in self.values.iter().zip(out.chunks_mut(self.dtype.size())) {
            write_narrow(self.dtype, &[call.int(dim)?], out);
        }
        Ok(Layout::dense(call.shape))
    }
}

struct Numbers {
    op: &'static Primitive,
    dtype: DType,
}

/// Sets each of `a` to `function` of it and its peer in `b`. `None` is a division by zero.
fn update<W: Copy>(a: &mut [W], b: &[W], function: impl Fn(W, W) -> Option<W>) -> Option<()> {
    a.iter_mut()
        .zip(b)
        .try_for_each(|(a, &b)| function(*a, b).map(|result| *a = result))
}

impl Kernel for Numbers {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (scalar, dtype) = (
            self.op.scalar,
            call.operands[call.operands.len() - 1].value.dtype,
        );
        match (self.op.name, dtype.domain()) {
            ("complex", _) => self.map(call, out, |a: &mut [Complex64], b| {
                update(a, b, |a, b| Some(Complex64::new(a.re, b.re)))
            }),
            (_, Domain::Complex) => self.map(call, out, |a, b| {
                update(a, b, |a, b| Some(scalar.complex?(a, b)))
            }),
            (_, Domain::Real) => self.map(call, out, |a, b| {
                update(a, b, |a, b| Some(scalar.real?(a, b)))
            }),
            _ if dtype == DType::U64 => self.map(call, out, |a, b| update(a, b, scalar.integer?)),
            _ => self.map(call, out, |a, b| self.integers(a, b)),
        }
    }
}

impl Numbers {
    /// The ops that masks and indices are made of have loops of their own, which vectorize.
    fn integers(&self, a: &mut [i64], b: &[i64]) -> Option<()> {
        match self.op.name {
            "add" => update(a, b, |a, b| Some(a.wrapping_add(b))),
            "sub" => update(a, b, |a, b| Some(a.wrapping_sub(b))),
            "mul" => update(a, b, |a, b| Some(a.wrapping_mul(b))),
            "bit-and" => update(a, b, |a, b| Some(a & b)),
            "bit-or" => update(a, b, |a, b| Some(a | b)),
            "bit-xor" => update(a, b, |a, b| Some(a ^ b)),
            "equal" => update(a, b, |a, b| Some((a == b).into())),
            "less" => update(a, b, |a, b| Some((a < b).into())),
            "less-equal" => update(a, b, |a, b| Some((a <= b).into())),
            _ => update(a, b, |a, b| {
                Some(self.op.scalar.integer?(a.into(), b.into())? as i64)
            }),
        }
    }

    /// Fills `out` chunk by chunk. `combine` computes any op but `cast` and `where`.
    fn map<W: Wide>(
        &self,
        call: &Call,
        out: &mut [u8],
        combine: impl Fn(&mut [W], &[W]) -> Option<()> + Sync,
    ) -> Result<Layout> {
        let spread = (0..call.operands.len()).map(|at| call.layout(at).broadcast(call.shape));
        let order = spread.clone().find_map(|layout| storage_order(&layout));
        let order = order.unwrap_or_else(|| (0..call.shape.len()).collect());
        let mut layouts: SmallVec<[_; 3]> = spread.map(|layout| layout.permuted(&order)).collect();
        merge_axes(&mut layouts);
        let (size, failed) = (self.dtype.size(), AtomicBool::new(false));
        call.cpu.chunks(
            out,
            call.cpu.grain(out.len() / size, WORK) * size,
            |offset, out| {
                let mut chunks = [[W::default(); CHUNK]; 3];
                for (index, out) in out.chunks_mut(CHUNK * size).enumerate() {
                    let (start, len) = (offset / size + index * CHUNK, out.len() / size);
                    for ((operand, layout), chunk) in
                        call.operands.iter().zip(&layouts).zip(&mut chunks)
                    {
                        fetch(
                            (operand.value.dtype, operand.bytes),
                            layout,
                            start,
                            &mut chunk[..len],
                        );
                    }
                    let [first, second, third] = &mut chunks;
                    let first = &mut first[..len];
                    match self.op.name {
                        "cast" => {}
                        "where" => {
                            for (at, chosen) in first.iter_mut().enumerate() {
                                *chosen = if *chosen != W::default() {
                                    second[at]
                                } else {
                                    third[at]
                                };
                            }
                        }
                        _ if combine(first, second).is_none() => failed.store(true, Relaxed),
                        _ => {}
                    }
                    write_narrow(self.dtype, first, out);
                }
            },
        );
        ensure!(!failed.into_inner(), Run, "integer division by zero");
        Ok(stored_as(call.shape, &order))
    }
}

/// Widens the elements of an operand from number `start` on, a row at a time.
fn fetch<W: Wide>(
    (dtype, bytes): (DType, &[u8]),
    layout: &Layout,
    mut start: usize,
    mut to: &mut [W],
) {
    let last = layout.rank() - 1;
    let (width, step) = (layout.shape[last], layout.strides[last]);
    while !to.is_empty() {
        let (row, column) = (start / width, start % width);
        let (run, rest) = to.split_at_mut((width - column).min(to.len()));
        read_wide(
            dtype,
            &bytes[(layout.position(last, row) + column * step) * dtype.size()..],
            step,
            run,
        );
        (start, to) = (start + run.len(), rest);
    }
}
