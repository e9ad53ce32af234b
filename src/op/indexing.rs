//! Ops that read or write single elements by index, and that find the indices.

use super::Sort::{Axis, Tensor as Operand, Text};
use super::elementwise::{ADD, MAXIMUM, MINIMUM, MUL};
use super::layout::position;
use super::{Eval, Infer, Kind, Primitive, Scalar, Type};
use crate::error::{Result, bail, ensure};
use crate::tensor::{DType, Domain, Tensor, Wide, allocate, collect, offsets, strides};

pub static OPS: &[Primitive] = &[
    Primitive::new(
        "gather-elements",
        "For each entry of `indices`, the element of `x` in its place, but with it as the index on `axis`.",
        &[("x", Operand), ("indices", Operand), ("axis", Axis)],
        |call| Ok(Type::new(call.ty(0)?.dtype, indexed(call, 2)?.shape)),
        |call| call.array(0).select(&call.shape, targets(call, 2)?),
    )
    .only(Kind::Move),
    Primitive::new(
        "scatter-elements",
        "`x` with `updates` put, in order, where `gather-elements` would read them. \
         `how` is `\"replace\"`, or the op that combines: `\"add\"`, `\"mul\"`, `\"maximum\"` or `\"minimum\"`.",
        &[("x", Operand), ("indices", Operand), ("updates", Operand), ("axis", Axis), ("how", Text)],
        scatter_type,
        scatter,
    ).exact(),
    Primitive::new(
        "nonzero",
        "The row-major positions of the true elements, as an `i64` vector. `count` names its length.",
        &[("mask", Operand), ("count", Text)],
        |call| {
            let mask = call.ty(0)?;
            ensure!(mask.dtype == DType::Bool, Model, "the mask is {mask}, not bool");
            Ok(Type::new(DType::I64, vec![call.data_size(1)?]))
        },
        |call| {
            let found = (0i64..).zip(call.array(0).bytes()).filter(|(_, truth)| **truth != 0);
            Ok(Tensor::vector(collect(found.clone().count(), found.map(|(position, _)| position))?))
        },
    ),
];

/// The type of the indices, which lie within `x` on all the other axes.
fn indexed(call: &mut Infer, axis: usize) -> Result<Type> {
    let x = call.ty(0)?;
    let indices = call.ty(1)?;
    let axis = call.axis(axis, &x)?;
    ensure!(
        indices.dtype.is_integer(),
        Model,
        "the indices are {indices}, not integers"
    );
    ensure!(
        indices.rank() == x.rank(),
        Model,
        "the indices {indices} and {x} differ in rank"
    );
    for other in (0..x.rank()).filter(|&other| other != axis) {
        call.require(indices.shape[other].at_most(&x.shape[other]), || {
            format!("the indices {indices} are longer than {x} on axis {other}")
        })?;
    }
    Ok(indices)
}

/// The offset in `x` that each index stands for.
fn targets(call: &Eval, axis: usize) -> Result<Vec<usize>> {
    let x = call.array(0);
    let indices = call.array(1);
    let axis = call.size(axis);
    let mut steps: Vec<isize> = strides(x.shape())
        .into_iter()
        .map(|stride| stride as isize)
        .collect();
    let stride = std::mem::take(&mut steps[axis]) as usize;
    let mut targets = allocate(indices.len())?;
    for (index, start) in indices
        .integers()?
        .into_iter()
        .zip(offsets(indices.shape(), 0, &steps))
    {
        targets.push(start + position(index, x.shape()[axis])? * stride);
    }
    Ok(targets)
}

/// What combines an element with its update; `None` replaces it.
fn combiner(how: &str) -> Result<Option<Scalar>> {
    Ok(Some(match how {
        "replace" => return Ok(None),
        "add" => ADD,
        "mul" => MUL,
        "maximum" => MAXIMUM,
        "minimum" => MINIMUM,
        other => bail!(Unsupported, "updates cannot be combined by `{other}`"),
    }))
}

fn scatter_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let indices = indexed(call, 3)?;
    let updates = call.ty(2)?;
    let dtype = call.common_dtype([&x, &updates])?;
    let takes = combiner(call.text(4))?.is_none_or(|scalar| scalar.takes(dtype));
    ensure!(
        takes,
        Unsupported,
        "updates of {dtype} cannot be combined by `{}`",
        call.text(4)
    );
    let problem = || format!("the indices {indices} and the updates {updates} differ in shape");
    ensure!(indices.rank() == updates.rank(), Model, "{}", problem());
    for (index, update) in indices.shape.iter().zip(&updates.shape) {
        call.require_equal(index, update, problem)?;
    }
    Ok(x)
}

fn scatter(call: &Eval) -> Result<Tensor> {
    let Some(Scalar {
        integer,
        real,
        complex,
        ..
    }) = combiner(call.text(4))?
    else {
        let x = call.array(0).bytes();
        let width = call.dtype.size();
        let mut bytes = collect(x.len(), x.iter().copied())?;
        for (target, update) in targets(call, 3)?
            .into_iter()
            .zip(call.array(2).bytes().chunks_exact(width))
        {
            bytes[target * width..][..width].copy_from_slice(update);
        }
        return Tensor::from_bytes(call.dtype, &call.shape, bytes);
    };
    match call.dtype.domain() {
        Domain::Integer => combine(call, |a, b| integer?(a, b)),
        Domain::Real => combine(call, |a, b| Some(real?(a, b))),
        Domain::Complex => combine(call, |a, b| Some(complex?(a, b))),
    }
}

fn combine<W: Wide>(call: &Eval, function: impl Fn(W, W) -> Option<W>) -> Result<Tensor> {
    let mut values = call.array(0).widen::<W>()?;
    for (target, update) in targets(call, 3)?.into_iter().zip(call.array(2).widen()?) {
        values[target] = function(values[target], update).expect("`infer` checked the dtype");
    }
    call.result(&values)
}
