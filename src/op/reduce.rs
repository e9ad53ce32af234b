//! Reductions. The reduced axes stay, with size 1; an empty list of axes reduces nothing.

use super::elementwise::{ADD, MAXIMUM, MINIMUM, MUL};
use super::{Eval, Infer, Primitive, Scalar, Sort, Type};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::tensor::{Domain, Tensor, Wide, broadcast_offsets, collect};

pub static OPS: &[Primitive] = &[
    reduction(
        "sum",
        "The sum over `axes`, which stay with size 1.",
        ADD,
        |call| reduce(call, 0.0),
    ),
    reduction("reduce-prod", "The product over `axes`.", MUL, |call| {
        reduce(call, 1.0)
    }),
    reduction(
        "reduce-max",
        "The largest element over `axes`, or NaN if there is one; of no elements, the least value.",
        MAXIMUM,
        |call| reduce(call, f64::NEG_INFINITY),
    ).exact(),
    reduction(
        "reduce-min",
        "The smallest element over `axes`, or NaN if there is one; of no elements, the greatest value.",
        MINIMUM,
        |call| reduce(call, f64::INFINITY),
    ).exact(),
];

const fn reduction(
    name: &'static str,
    doc: &'static str,
    scalar: Scalar,
    eval: fn(&Eval) -> Result<Tensor>,
) -> Primitive {
    let params = &[("x", Sort::Tensor), ("axes", Sort::Axes)];
    Primitive {
        scalar,
        contents,
        flops: |operands, _| operands[0].iter().product(),
        ..Primitive::new(name, doc, params, infer, eval)
    }
}

fn infer(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    ensure!(
        call.op.scalar.takes(x.dtype),
        Model,
        "`{}` does not take {}",
        call.op.name,
        x.dtype
    );
    Ok(call
        .axes(1, &x)?
        .into_iter()
        .fold(x, |ty, axis| ty.with(axis, 1)))
}

fn contents(call: &Infer, shape: &[usize]) -> Option<Vec<Dim>> {
    let (own, contents) = call.contents(0)?;
    let mut totals: Vec<Option<Dim>> = vec![None; shape.iter().product()];
    for (dim, offset) in contents.iter().zip(broadcast_offsets(shape, &own)) {
        totals[offset] = match &totals[offset] {
            Some(total) => Some((call.op.scalar.dim)(call.facts(), total, dim)?),
            None => Some(dim.clone()),
        };
    }
    totals.into_iter().collect()
}

fn reduce(call: &Eval, identity: f64) -> Result<Tensor> {
    let Scalar {
        integer,
        real,
        complex,
        ..
    } = call.op.scalar;
    match (call.dtype.domain(), call.dtype.range()) {
        (_, Some((least, most))) => {
            accumulate(call, (identity as i128).clamp(least, most), |a, b| {
                integer?(a, b)
            })
        }
        (Domain::Complex, _) => accumulate(call, identity.into(), |a, b| Some(complex?(a, b))),
        _ => accumulate(call, identity, |a, b| Some(real?(a, b))),
    }
}

fn accumulate<W: Wide>(
    call: &Eval,
    identity: W,
    combine: impl Fn(W, W) -> Option<W>,
) -> Result<Tensor> {
    let x = call.array(0);
    let mut totals = collect(call.count(), std::iter::repeat_n(identity, call.count()))?;
    for (value, offset) in x
        .widen()?
        .into_iter()
        .zip(broadcast_offsets(&call.shape, x.shape()))
    {
        totals[offset] = combine(totals[offset], value).expect("`infer` checked the dtype");
    }
    call.result(&totals)
}
