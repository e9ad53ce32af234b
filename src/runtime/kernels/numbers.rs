//! Elementwise ops and casts in any dtype, and the tensors that are made from sizes.
//!
//! Elements are widened a chunk at a time, and go through the op's own scalar function, so the result
//! has the bits of the plain evaluation. Floats that a `chain` takes never come here.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use num_complex::Complex64;

use super::{Kernel, copying};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::kernel::{Layout, merge_axes};
use crate::lang::Op;
use crate::op::{Kind, NodeId, PRIMITIVES, SIZES, Scalar};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::runtime::value::Operand;
use crate::tensor::{DType, Domain, Wide, read_wide, write_narrow};

/// Elements in a chunk: three of the widest type fit the first-level cache.
const CHUNK: usize = 256;

/// The work on one element, in elements of a simple loop.
const WORK: usize = 4;

/// Nanoseconds for an element: to widen and narrow it, and to call an op's scalar function on it.
const PER_ELEMENT: f64 = 0.3;
const PER_CALL: f64 = 4.0;

/// A loop over integers that vectorizes. The ops that masks and indices are made of have one.
type IntegerLoop = fn(&mut [i64], &[i64]);

fn integer_loop(op: &str) -> Option<IntegerLoop> {
    #[inline(always)]
    fn each(a: &mut [i64], b: &[i64], function: impl Fn(i64, i64) -> i64) {
        for (a, &b) in a.iter_mut().zip(b) {
            *a = function(*a, b);
        }
    }
    Some(match op {
        "add" => |a, b| each(a, b, i64::wrapping_add),
        "sub" => |a, b| each(a, b, i64::wrapping_sub),
        "mul" => |a, b| each(a, b, i64::wrapping_mul),
        "bit-and" => |a, b| each(a, b, |a, b| a & b),
        "bit-or" => |a, b| each(a, b, |a, b| a | b),
        "bit-xor" => |a, b| each(a, b, |a, b| a ^ b),
        "equal" => |a, b| each(a, b, |a, b| (a == b).into()),
        "less" => |a, b| each(a, b, |a, b| (a < b).into()),
        "less-equal" => |a, b| each(a, b, |a, b| (a <= b).into()),
        _ => return None,
    })
}

pub fn kernels() -> Vec<Kernel> {
    let without_calls = |op, build| Kernel {
        op,
        accepts: |_| true,
        cost: |call| cost(call, PER_ELEMENT),
        build,
    };
    let mut kernels = vec![
        Kernel {
            op: "iota",
            accepts: |_| true,
            cost: copying,
            build: |planner, id| planner.running(id, Iota),
        },
        Kernel {
            op: SIZES,
            accepts: |_| true,
            cost: copying,
            build: |planner, id| {
                let values = planner.args(id).dims(2);
                let dtype = planner.ty(id).dtype;
                planner.running(id, Sizes { values, dtype })
            },
        },
        without_calls("cast", |planner, id| build(planner, id, Function::Cast)),
        without_calls("where", |planner, id| build(planner, id, Function::Select)),
        without_calls("complex", |planner, id| {
            build(planner, id, Function::Complex)
        }),
    ];
    let primitives = PRIMITIVES.values();
    for op in primitives.filter(|op| op.kind == Kind::Elementwise) {
        if integer_loop(op.name).is_some() {
            kernels.push(Kernel {
                accepts: fits_i64,
                ..without_calls(op.name, |planner, id| {
                    let function = integer_loop(planner.node(id).op.name());
                    let function = function.expect("only ops with a loop have this entry");
                    build(planner, id, Function::Integers(function))
                })
            });
        }
        kernels.push(Kernel {
            op: op.name,
            accepts: |site| scalar(site.op).takes(site.operands[0].dtype),
            cost: |call| cost(call, PER_ELEMENT + PER_CALL),
            build: |planner, id| {
                let function = Function::Scalar(scalar(&planner.node(id).op));
                build(planner, id, function)
            },
        });
    }
    kernels
}

fn scalar(op: &Op) -> Scalar {
    match op {
        Op::Primitive(op) => op.scalar,
        _ => unreachable!("these entries are those of primitives"),
    }
}

fn fits_i64(site: &Site) -> bool {
    let dtype = site.operands[0].dtype;
    matches!(dtype.domain(), Domain::Integer) && dtype != DType::U64
}

fn cost(call: &Extents, per_element: f64) -> Cost {
    Cost::step(0.0, call.traffic()) + Cost::time(per_element * call.result.count())
}

fn build(planner: &Planner, id: NodeId, function: Function) -> Result<Step> {
    let dtype = planner.ty(id).dtype;
    planner.running(id, Numbers { function, dtype })
}

struct Iota;

impl Routine for Iota {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        for (out, index) in bytemuck::cast_slice_mut(out).iter_mut().zip(0i64..) {
            *out = index;
        }
        Ok(Layout::dense(call.shape))
    }
}

struct Sizes {
    values: Vec<Dim>,
    dtype: DType,
}

impl Routine for Sizes {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        for (dim, out) in self.values.iter().zip(out.chunks_mut(self.dtype.size())) {
            write_narrow(self.dtype, &[call.int(dim)?], out);
        }
        Ok(Layout::dense(call.shape))
    }
}

#[derive(Clone, Copy)]
enum Function {
    /// Widening and narrowing is all that there is to do.
    Cast,
    Select,
    /// Complex numbers from their two parts.
    Complex,
    Integers(IntegerLoop),
    Scalar(Scalar),
}

struct Numbers {
    function: Function,
    /// That of the result.
    dtype: DType,
}

/// Sets each of `a` to `function` of it and its peer in `b`. `None` is a division by zero.
fn update<W: Copy>(a: &mut [W], b: &[W], function: impl Fn(W, W) -> Option<W>) -> Option<()> {
    for (a, &b) in a.iter_mut().zip(b) {
        *a = function(*a, b)?;
    }
    Some(())
}

impl Routine for Numbers {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        // The last operand, as the first of a `where` is its condition.
        let dtype = call.operands[call.operands.len() - 1].value.dtype;
        let scalar = match self.function {
            Function::Scalar(scalar) => Some(scalar),
            Function::Cast | Function::Select => None,
            Function::Complex => {
                let join = |re: Complex64, im: Complex64| Some(Complex64::new(re.re, im.re));
                return self.map(call, out, &|a, b| update(a, b, join));
            }
            Function::Integers(function) => {
                return self.map(call, out, &|a, b| {
                    function(a, b);
                    Some(())
                });
            }
        };
        match dtype.domain() {
            Domain::Complex => self.map(call, out, &|a, b| {
                let function = scalar?.complex?;
                update(a, b, |a, b| Some(function(a, b)))
            }),
            Domain::Real => self.map(call, out, &|a, b| {
                let function = scalar?.real?;
                update(a, b, |a, b| Some(function(a, b)))
            }),
            Domain::Integer if dtype == DType::U64 => {
                self.map(call, out, &|a, b| update(a, b, scalar?.integer?))
            }
            Domain::Integer => self.map(call, out, &|a: &mut [i64], b| {
                let function = scalar?.integer?;
                update(a, b, |a, b| Some(function(a.into(), b.into())? as i64))
            }),
        }
    }
}

/// Computes an op of one or two operands in place of the first.
type Combine<'a, W> = &'a (dyn Fn(&mut [W], &[W]) -> Option<()> + Sync);

impl Numbers {
    /// Fills `out` chunk by chunk. A cast and a `where` need no `combine`.
    fn map<W: Wide>(&self, call: &Call, out: &mut [u8], combine: Combine<W>) -> Result<Layout> {
        let (order, mut layouts) = call.broadcast_operands();
        merge_axes(&mut layouts);
        let size = self.dtype.size();
        let operands = call.operands;
        let failed = AtomicBool::new(false);
        let grain = call.cpu.grain(out.len() / size, WORK);
        call.cpu.chunks(out, grain * size, |offset, out| {
            let mut chunks = [[W::default(); CHUNK]; 3];
            for (index, out) in out.chunks_mut(CHUNK * size).enumerate() {
                let start = offset / size + index * CHUNK;
                let len = out.len() / size;
                for ((operand, layout), chunk) in operands.iter().zip(&layouts).zip(&mut chunks) {
                    fetch(operand, layout, start, &mut chunk[..len]);
                }
                let [first, second, third] = &mut chunks;
                let first = &mut first[..len];
                match self.function {
                    Function::Cast => {}
                    Function::Select => select(first, second, third),
                    _ => _ = failed.fetch_or(combine(first, second).is_none(), Relaxed),
                }
                write_narrow(self.dtype, first, out);
            }
        });
        ensure!(!failed.into_inner(), Run, "integer division by zero");
        Ok(stored_as(call.shape, &order))
    }
}

/// Replaces each condition by what it chooses.
fn select<W: Wide>(conditions: &mut [W], then: &[W], otherwise: &[W]) {
    for (at, condition) in conditions.iter_mut().enumerate() {
        *condition = if *condition != W::default() {
            then[at]
        } else {
            otherwise[at]
        };
    }
}

/// Widens the elements of an operand from number `start` on, a row at a time.
fn fetch<W: Wide>(operand: &Operand, layout: &Layout, mut start: usize, mut to: &mut [W]) {
    let dtype = operand.value.dtype;
    let last = layout.rank() - 1;
    let width = layout.shape[last];
    let step = layout.strides[last];
    while !to.is_empty() {
        let column = start % width;
        let position = layout.position(last, start / width) + column * step;
        let (run, rest) = to.split_at_mut((width - column).min(to.len()));
        read_wide(dtype, &operand.bytes[position * dtype.size()..], step, run);
        start += run.len();
        to = rest;
    }
}
