//! Ops that rearrange elements without computing new ones.

use super::Sort::{Axes, Axis, Dim, Dims, Int, Tensor as Operand, Tensors};
use super::{Args, Eval, Infer, Kind, Primitive, Type};
use crate::dim::{Condition, show_shape};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, allocate, broadcast_offsets, offsets, strides};

pub static OPS: &[Primitive] = &[
    Primitive::new(
        "reshape",
        "The same elements in the same order, under a shape with as many. A 0 is a size like any other.",
        &[("x", Operand), ("shape", Dims)],
        |call| {
            let x = call.ty(0)?;
            let result = Type::new(x.dtype, call.shape(1)?);
            call.require_equal(&x.count(), &result.count(), || {
                format!("cannot reshape {} to {}", show_shape(&x.shape), show_shape(&result.shape))
            })?;
            Ok(result)
        },
        |call| call.array(0).reshaped(&call.shape),
    )
    .only(Kind::View)
    .one_to_one(),
    Primitive::new(
        "transpose",
        "Axis `i` of the result is axis `order[i]` of `x`.",
        &[("x", Operand), ("order", Axes)],
        |call| {
            let x = call.ty(0)?;
            let order = call.axes(1, &x)?;
            ensure!(
                order.len() == x.rank(),
                Model,
                "{} does not order every axis of {x}",
                show_shape(&order)
            );
            Ok(Type::new(x.dtype, order.iter().map(|&axis| x.shape[axis].clone()).collect()))
        },
        |call| {
            let strides = strides(call.array(0).shape());
            let steps = call.each(1, |order, at| strides[order.size(at)] as isize);
            call.array(0).select(&call.shape, offsets(&call.shape, 0, &steps))
        },
    )
    .only(Kind::View)
    .one_to_one(),
    Primitive::new(
        "slice",
        "`count` positions along an axis: `start`, `start + step`, and so on, all within `x`.",
        &[("x", Operand), ("axis", Axis), ("start", Dim), ("count", Dim), ("step", Int)],
        slice_type,
        slice,
    )
    .only(Kind::View),
    Primitive::new(
        "expand",
        "Repeats `x` to fill `shape`. Counted from the last, each size of `x` is that of `shape`, or 1.",
        &[("x", Operand), ("shape", Dims)],
        |call| {
            let x = call.ty(0)?;
            let shape = call.shape(1)?;
            let problem = || format!("cannot expand {} to {}", show_shape(&x.shape), show_shape(&shape));
            ensure!(x.rank() <= shape.len(), Model, "{}", problem());
            for (from, to) in x.shape.iter().rev().zip(shape.iter().rev()) {
                if !from.broadcast_sources().iter().all(|size| to.broadcast_sources().contains(size)) {
                    call.require(Condition(vec![from.equals(to), from.equals(&1.into())]), problem)?;
                }
            }
            Ok(Type::new(x.dtype, shape))
        },
        |call| call.array(0).select(&call.shape, broadcast_offsets(call.array(0).shape(), &call.shape)),
    )
    .only(Kind::View),
    Primitive::new(
        "concat",
        "Joins tensors along an axis. Their other sizes are equal.",
        &[("parts", Tensors), ("axis", Axis)],
        concat_type,
        concat,
    )
    .only(Kind::Move),
    Primitive::new(
        "gather",
        "Replaces an axis by the entries that `indices` name. Negative ones count from the end.",
        &[("x", Operand), ("indices", Operand), ("axis", Axis)],
        |call| {
            let mut x = call.ty(0)?;
            let indices = call.ty(1)?;
            ensure!(indices.dtype.is_integer(), Model, "the indices are {indices}, not integers");
            let axis = call.axis(2, &x)?;
            let size = &x.shape[axis];
            let known = call.args.0[1].as_tensor().and_then(|indices| call.info(indices).contents.clone());
            for index in known.iter().flat_map(|known| known.iter()) {
                let problem = || format!("index {index} is out of range for a size of {size}");
                call.require((index + 1).at_most(size), problem)?;
                call.require((-index).at_most(size), problem)?;
            }
            x.shape.splice(axis..=axis, indices.shape);
            Ok(x)
        },
        gather,
    )
    .only(Kind::Move),
    Primitive {
        flops: |_, _| 0.0,
        ..Primitive::new(
            "pad",
            "Adds `before[i]` and `after[i]` copies of a 0-D `value` at the ends of each axis.",
            &[("x", Operand), ("value", Operand), ("before", Dims), ("after", Dims)],
            |call| {
                let x = call.ty(0)?;
                let value = call.ty(1)?;
                let before = call.shape(2)?;
                let after = call.shape(3)?;
                ensure!(value.rank() == 0, Model, "the value is {value}, not 0-D");
                let complete = before.len() == x.rank() && after.len() == x.rank();
                ensure!(complete, Model, "{x} needs {} pads on each side", x.rank());
                let sizes = (0..x.rank()).map(|axis| &x.shape[axis] + &before[axis] + &after[axis]);
                Ok(Type::new(call.common_dtype([&x, &value])?, sizes.collect()))
            },
            pad,
        ).exact()
    },
];

/// `index` as a position on an axis of `size`, counting a negative one from the end.
pub fn position(index: i64, size: usize) -> Result<usize> {
    let wrapped = if index < 0 {
        index + size as i64
    } else {
        index
    };
    ensure!(
        (0..size as i64).contains(&wrapped),
        Run,
        "index {index} is out of range for a size of {size}"
    );
    Ok(wrapped as usize)
}

fn slice_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let axis = call.axis(1, &x)?;
    let start = call.dim(2);
    let count = call.dim(3);
    let step = call.int(4);
    ensure!(step != 0, Model, "the step is 0");
    let size = &x.shape[axis];
    let problem =
        || format!("{count} entries from {start} by {step} do not fit axis {axis} of {x}");
    let last = start + (count - 1) * step;
    let (low, high) = if step > 0 {
        (start, &last)
    } else {
        (&last, start)
    };
    call.require(count.at_least(0), problem)?;
    for within in [low.at_least(0), (high + 1).at_most(size)] {
        call.require(Condition(vec![within, count.equals(&0.into())]), problem)?;
    }
    Ok(x.with(axis, count.clone()))
}

fn slice(call: &Eval) -> Result<Tensor> {
    let x = call.array(0);
    let axis = call.size(1);
    let mut steps: Vec<isize> = strides(x.shape())
        .into_iter()
        .map(|stride| stride as isize)
        .collect();
    let start = if call.count() == 0 {
        0
    } else {
        call.size(2) * steps[axis] as usize
    };
    steps[axis] *= if call.shape[axis] > 1 {
        call.int(4) as isize
    } else {
        0
    };
    x.select(&call.shape, offsets(&call.shape, start, &steps))
}

fn concat_type(call: &mut Infer) -> Result<Type> {
    let parts = call.types(0)?;
    call.common_dtype(&parts)?;
    let first = &parts[0];
    let axis = call.axis(1, &parts[0])?;
    for part in &parts[1..] {
        let problem = || format!("{first} and {part} differ on an axis other than {axis}");
        ensure!(
            part.rank() == first.rank(),
            Model,
            "{first} and {part} differ in rank"
        );
        for other in (0..first.rank()).filter(|&other| other != axis) {
            call.require_equal(&first.shape[other], &part.shape[other], problem)?;
        }
    }
    Ok(first.clone().with(
        axis,
        parts
            .iter()
            .map(|part| &part.shape[axis])
            .sum::<crate::Dim>(),
    ))
}

fn concat(call: &Eval) -> Result<Tensor> {
    let parts = call.each(0, Args::array);
    let rows: usize = if call.count() == 0 {
        0
    } else {
        call.shape[..call.size(1)].iter().product()
    };
    let mut bytes = allocate(call.count() * call.dtype.size())?;
    for row in 0..rows {
        for part in &parts {
            let width = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * width..][..width]);
        }
    }
    Tensor::from_bytes(call.dtype, &call.shape, bytes)
}

fn gather(call: &Eval) -> Result<Tensor> {
    let x = call.array(0);
    let axis = call.size(2);
    let size = x.shape()[axis];
    let inner = strides(x.shape())[axis];
    let indices = call
        .array(1)
        .integers()?
        .into_iter()
        .map(|index| position(index, size));
    let indices = indices.collect::<Result<Vec<_>>>()?;
    let outer: usize = if call.count() == 0 {
        0
    } else {
        x.shape()[..axis].iter().product()
    };
    let rows = (0..outer).flat_map(|outer| indices.iter().map(move |index| outer * size + index));
    x.select(
        &call.shape,
        rows.flat_map(|row| row * inner..(row + 1) * inner),
    )
}

fn pad(call: &Eval) -> Result<Tensor> {
    let x = call.array(0);
    let width = call.dtype.size();
    let strides = strides(&call.shape);
    let mut bytes = allocate(call.count() * width)?;
    for _ in 0..call.count() {
        bytes.extend_from_slice(call.array(1).bytes());
    }
    let start = call
        .sizes(2)
        .iter()
        .zip(&strides)
        .map(|(before, stride)| before * stride)
        .sum();
    let steps: Vec<isize> = strides.iter().map(|&stride| stride as isize).collect();
    for (element, offset) in x
        .bytes()
        .chunks_exact(width)
        .zip(offsets(x.shape(), start, &steps))
    {
        bytes[offset * width..][..width].copy_from_slice(element);
    }
    Tensor::from_bytes(call.dtype, &call.shape, bytes)
}
