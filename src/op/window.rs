//! Ops that slide a window over the spatial axes of `[batch, channels, ...]`.
//!
//! `pads` lists what is added before each spatial axis, and then what is added after each. Padding
//! takes no part in the result: it is neither the largest value nor multiplied by a weight.

use super::Sort::{Dims, Int, Ints, Tensor as Operand};
use super::elementwise::{ADD, MAXIMUM};
use super::{Args, Eval, Infer, Primitive, Scalar, Type};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, Wide, allocate, for_each_index, in_domain};

pub static OPS: &[Primitive] = &[
    Primitive {
        flops: |operands, result| 2.0 * result.iter().chain(&operands[1][1..]).product::<f64>(),
        ..Primitive::new(
            "conv",
            "Cross-correlates `x` with weights `[outputs, channels / groups, window...]`.",
            &[
                ("x", Operand),
                ("weights", Operand),
                ("strides", Ints),
                ("pads", Dims),
                ("dilations", Ints),
                ("groups", Int),
            ],
            conv_type,
            |call| in_domain!(call.dtype, W => conv::<W>(call)),
        )
    },
    pool(
        "max-pool",
        "The largest element of each window, or NaN if there is one.",
        MAXIMUM,
        |call| {
            reduce_windows(
                call,
                call.dtype
                    .range()
                    .map_or(f64::NEG_INFINITY, |range| range.0 as f64),
            )
        },
    )
    .exact(),
    pool("sum-pool", "The sum of each window.", ADD, |call| {
        reduce_windows(call, 0.0)
    }),
];

const fn pool(
    name: &'static str,
    doc: &'static str,
    scalar: Scalar,
    eval: fn(&Eval) -> Result<Tensor>,
) -> Primitive {
    let params = &[
        ("x", Operand),
        ("window", Ints),
        ("strides", Ints),
        ("pads", Dims),
        ("dilations", Ints),
    ];
    Primitive {
        scalar,
        flops: |operands, _| 4.0 * operands[0].iter().product::<f64>(),
        ..Primitive::new(name, doc, params, pool_type, eval)
    }
}

/// The type of `x` with the number of windows along each spatial axis.
fn slide(call: &mut Infer, x: &Type, window: &[Dim]) -> Result<Type> {
    let strides = call.ints(2);
    let pads = call.shape(3)?;
    let dilations = call.ints(4);
    let axes = window.len();
    let complete = [x.rank(), strides.len() + 2, dilations.len() + 2] == [axes + 2; 3]
        && pads.len() == 2 * axes;
    ensure!(
        complete,
        Model,
        "the window, strides, pads and dilations do not all fit the spatial axes of {x}"
    );
    let sensible = strides
        .iter()
        .chain(&dilations)
        .all(|step| (1..=crate::dim::MAX_SIZE).contains(step));
    ensure!(sensible, Model, "strides and dilations must be positive");
    let mut result = x.clone();
    for axis in 0..axes {
        call.require(window[axis].at_least(1), || "the window is empty".into())?;
        let span = (&window[axis] - 1) * dilations[axis] + 1;
        let padded = &x.shape[axis + 2] + &pads[axis] + &pads[axis + axes];
        // A pool may also have no window at all, where the count below says so.
        let stride = Dim::from(strides[axis]);
        let is_pool = call.op.scalar.real.is_some();
        let may_be_empty = is_pool && (stride.is(1) || &padded + &stride == span);
        let room = if may_be_empty {
            &padded + &stride
        } else {
            padded.clone()
        };
        call.require(span.at_most(&room), || {
            format!("a window of {span} does not fit axis {} of {x}", axis + 2)
        })?;
        result.shape[axis + 2] = (padded - span).floor_div(&stride) + 1;
    }
    Ok(result)
}

fn conv_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let weights = call.ty(1)?;
    let groups = call.int(5);
    let dtype = call.common_dtype([&x, &weights])?;
    ensure!(ADD.takes(dtype), Model, "`conv` does not take {dtype}");
    let problem = || format!("the weights {weights} do not fit {x} in {groups} groups");
    ensure!(
        x.rank() >= 2 && weights.rank() == x.rank() && groups > 0,
        Model,
        "{}",
        problem()
    );
    call.require_equal(&x.shape[1], &(&weights.shape[1] * groups), problem)?;
    call.require_equal(&weights.shape[0].modulo(&groups.into()), &0.into(), problem)?;
    Ok(slide(call, &x, &weights.shape[2..])?.with(1, weights.shape[0].clone()))
}

fn pool_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let window = call.dims(1);
    let takes = x.dtype.is_float() || (x.dtype.is_integer() && x.dtype.size() <= 4);
    ensure!(takes, Model, "`{}` does not take {}", call.op.name, x.dtype);
    slide(call, &x, &window)
}

/// Calls `visit` for each output position with its taps: offsets in the window and in a channel.
fn for_each_window(call: &Eval, window: &[usize], mut visit: impl FnMut(usize, &[(usize, usize)])) {
    // The other axes of an empty array may be of any length.
    if call.count() == 0 || call.array(0).is_empty() {
        return;
    }
    let [strides, pads, dilations] = [2, 3, 4].map(|at| call.each(at, Args::size));
    let sizes = &call.array(0).shape()[2..];
    let mut position = 0;
    for_each_index(&call.shape[2..], |output| {
        let mut taps = Vec::new();
        let mut tap = 0;
        for_each_index(window, |within| {
            let offset = (0..sizes.len()).try_fold(0, |offset, axis| {
                let at = (output[axis] * strides[axis] + within[axis] * dilations[axis])
                    .checked_sub(pads[axis])?;
                if at >= sizes[axis] {
                    return None;
                }
                Some(offset * sizes[axis] + at)
            });
            taps.extend(offset.map(|offset| (tap, offset)));
            tap += 1;
        });
        visit(position, &taps);
        position += 1;
    });
}

/// The number of elements in one channel of one image.
fn plane(shape: &[usize]) -> usize {
    shape[2..].iter().product()
}

fn conv<W: Wide>(call: &Eval) -> Result<Tensor> {
    let x_shape = call.array(0).shape();
    let w_shape = call.array(1).shape();
    let x = call.array(0).widen::<W>()?;
    let weights = call.array(1).widen::<W>()?;
    let outputs = w_shape[0];
    let inputs = w_shape[1];
    let mut result = allocate(call.count())?;
    result.resize(call.count(), W::default());
    for_each_window(call, &w_shape[2..], |position, taps| {
        for (image, output) in
            (0..x_shape[0]).flat_map(|image| (0..outputs).map(move |o| (image, o)))
        {
            let first = image * x_shape[1] + output / (outputs / call.size(5)) * inputs;
            let sum = (0..inputs).fold(W::default(), |sum, input| {
                let x = &x[(first + input) * plane(x_shape)..];
                let w = &weights[(output * inputs + input) * plane(w_shape)..];
                taps.iter().fold(sum, |sum, &(tap, offset)| {
                    sum.plus_product(x[offset], w[tap])
                })
            });
            result[(image * outputs + output) * plane(&call.shape) + position] = sum;
        }
    });
    call.result(&result)
}

/// Integers of up to 32 bits are exact in `f64`, so one loop serves every dtype that pools take.
fn reduce_windows(call: &Eval, identity: f64) -> Result<Tensor> {
    let x = call.array(0).widen::<f64>()?;
    let combine = call.op.scalar.real.expect("pools take floats");
    let mut result = allocate(call.count())?;
    result.resize(call.count(), identity);
    for_each_window(call, &call.sizes(1), |position, taps| {
        for channel in 0..call.shape[0] * call.shape[1] {
            let values = taps
                .iter()
                .map(|&(_, offset)| x[channel * plane(call.array(0).shape()) + offset]);
            result[channel * plane(&call.shape) + position] = values.fold(identity, combine);
        }
    });
    call.result(&result)
}
