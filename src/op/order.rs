//! Ops that go along an axis in order: rankings and running totals.

use std::cmp::Ordering;

use super::Sort::{Axis, Bool, Dim, Tensor as Operand};
use super::elementwise::{ADD, MUL};
use super::{Eval, Infer, Primitive, Scalar, Type};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Domain, Tensor, Wide, collect, strides};

pub static OPS: &[Primitive] = &[
    Primitive {
        flops: |operands, _| 4.0 * operands[0].iter().product::<f64>(),
        ..Primitive::new(
            "top-indices",
            "The `i64` indices of the `count` largest, or smallest, elements along an axis, best first. \
             Of equals the first wins, and NaN is the largest.",
            &[
                ("x", Operand),
                ("axis", Axis),
                ("count", Dim),
                ("largest", Bool),
            ],
            |call| {
                let x = ordered(call)?;
                let axis = call.axis(1, &x)?;
                let count = call.dim(2);
                for within in [count.at_least(0), count.at_most(&x.shape[axis])] {
                    call.require(within, || {
                        format!("axis {axis} of {x} does not have {count} elements")
                    })?;
                }
                Ok(Type {
                    dtype: DType::I64,
                    ..x.with(axis, count.clone())
                })
            },
            top_indices,
        ).jumps()
    },
    Primitive::new(
        "rank-rows",
        "For each row of a matrix, how many different rows come before it in dictionary order, as `i64`.",
        &[("x", Operand)],
        |call| {
            let x = ordered(call)?;
            ensure!(x.rank() == 2, Model, "{x} is not a matrix");
            Ok(Type::new(DType::I64, x.shape[..1].to_vec()))
        },
        rank_rows,
    ).jumps(),
    running(
        "cumulative-sum",
        "The sum of each element and those before it on an axis.",
        ADD,
    ),
    running(
        "cumulative-prod",
        "The product of each element and those before it on an axis.",
        MUL,
    ),
    running(
        "cumulative-log-sum-exp",
        "The logarithm of the `cumulative-sum` of exponentials, without their overflow.",
        Scalar {
            real: Some(log_add_exp),
            ..Scalar::NONE
        },
    ),
];

fn ordered(call: &Infer) -> Result<Type> {
    let x = call.ty(0)?;
    ensure!(
        !x.dtype.is_complex(),
        Model,
        "complex numbers have no order"
    );
    Ok(x)
}

/// Integers in the order of the elements, in which zeros are equal and NaN is the largest.
fn keys(x: &Tensor) -> Result<Vec<i128>> {
    if !x.dtype().is_float() {
        return x.widen();
    }
    let key = |value: f64| match i128::from(value.abs().to_bits()) {
        _ if value.is_nan() => i128::MAX,
        magnitude if value < 0.0 => -magnitude,
        magnitude => magnitude,
    };
    collect(x.len(), x.widen()?.into_iter().map(key))
}

fn top_indices(call: &Eval) -> Result<Tensor> {
    let x = call.array(0);
    let axis = call.size(1);
    let count = call.size(2);
    let keys = keys(x)?;
    let size = x.shape()[axis];
    let inner = strides(x.shape())[axis];
    let sign = if call.flag(3) { -1 } else { 1 };
    let mut result = collect(call.count(), std::iter::repeat_n(0i64, call.count()))?;
    let mut ranked = Vec::new();
    for lane in 0..call.count() / count.max(1) {
        let outer = lane / inner;
        let within = lane % inner;
        ranked.clear();
        ranked.extend(
            (0..size).map(|index| (sign * keys[(outer * size + index) * inner + within], index)),
        );
        ranked.select_nth_unstable(count - 1);
        ranked[..count].sort_unstable();
        for (place, &(_, index)) in ranked[..count].iter().enumerate() {
            result[(outer * count + place) * inner + within] = index as i64;
        }
    }
    Tensor::new(&call.shape, result)
}

fn rank_rows(call: &Eval) -> Result<Tensor> {
    let keys = keys(call.array(0))?;
    let width = call.array(0).shape()[1];
    let row = |index: usize| &keys[index * width..][..width];
    let mut order = collect(call.count(), 0..call.count())?;
    order.sort_unstable_by_key(|&index| row(index));
    let mut ranks = collect(call.count(), std::iter::repeat_n(0i64, call.count()))?;
    for pair in order.windows(2) {
        ranks[pair[1]] = ranks[pair[0]] + i64::from(row(pair[0]) != row(pair[1]));
    }
    Tensor::new(&call.shape, ranks)
}

const fn running(name: &'static str, doc: &'static str, scalar: Scalar) -> Primitive {
    let infer = |call: &mut Infer| {
        let x = call.ty(0)?;
        ensure!(
            call.op.scalar.takes(x.dtype),
            Model,
            "`{}` does not take {}",
            call.op.name,
            x.dtype
        );
        call.axis(1, &x)?;
        Ok(x)
    };
    let eval = |call: &Eval| {
        let Scalar {
            integer,
            real,
            complex,
            ..
        } = call.op.scalar;
        match call.dtype.domain() {
            Domain::Integer => accumulate(call, |a, b| integer?(a, b)),
            Domain::Real => accumulate(call, |a, b| Some(real?(a, b))),
            Domain::Complex => accumulate(call, |a, b| Some(complex?(a, b))),
        }
    };
    Primitive {
        scalar,
        ..Primitive::new(name, doc, &[("x", Operand), ("axis", Axis)], infer, eval)
    }
}

fn accumulate<W: Wide>(call: &Eval, combine: impl Fn(W, W) -> Option<W>) -> Result<Tensor> {
    let size = call.shape[call.size(1)];
    let inner = strides(&call.shape)[call.size(1)];
    let mut values = call.array(0).widen::<W>()?;
    for block in values.chunks_mut((size * inner).max(1)) {
        for at in inner..block.len() {
            block[at] = combine(block[at - inner], block[at]).expect("`infer` checked the dtype");
        }
    }
    call.result(&values)
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    match a.partial_cmp(&b) {
        None => f64::NAN,
        // Equal infinities have no difference.
        Some(Ordering::Equal) => a + std::f64::consts::LN_2,
        Some(_) => a.max(b) + (-(a - b).abs()).exp().ln_1p(),
    }
}
