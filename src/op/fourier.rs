//! Discrete Fourier transforms over any axes, of any length.
//!
//! Each axis of length `n` becomes `y[k] = sum of x[j] * exp(±2πi jk/n)`, with the minus sign if
//! `forward`. The normalization is NumPy's: it names the direction that divides by the product of
//! the lengths, and `"ortho"` divides both by its square root.

use super::Sort::{self, Axes, Bool, Dim, Tensor as Operand, Text};
use super::{Args, Complex, Eval, Infer, Primitive, Type};
use crate::error::{Result, bail, ensure, error};
use crate::tensor::{Tensor, collect};

const PARAMS: &[(&str, Sort)] = &[
    ("x", Operand),
    ("axes", Axes),
    ("normalization", Text),
    ("forward", Bool),
    ("size", Dim),
];

pub static OPS: &[Primitive] = &[
    transform(
        "fft-c2c",
        "The Fourier transform over `axes`. `normalization` is `\"backward\"`, `\"ortho\"` or `\"forward\"`.",
        PARAMS.split_at(4).0,
        |call| Ok(checked(call, true)?.0),
        |call| by_definition(call, call.array(0).shape()),
    ),
    transform(
        "fft-r2c",
        "The Fourier transform of reals. The last of `axes` keeps its first `n // 2 + 1` bins.",
        PARAMS.split_at(4).0,
        |call| {
            let (x, last) = checked(call, false)?;
            let dtype = x
                .dtype
                .complex()
                .ok_or_else(|| error!(Model, "`fft-r2c` does not take {}", x.dtype))?;
            let bins = x.shape[last].floor_div(&2.into()) + 1;
            Ok(Type {
                dtype,
                ..x.with(last, bins)
            })
        },
        |call| by_definition(call, call.array(0).shape()),
    ),
    transform(
        "fft-c2r",
        "The Fourier transform to reals. The last of `axes` gets `size` entries, from its first \
         `size // 2 + 1` bins and their conjugates.",
        PARAMS,
        |call| {
            let (x, last) = checked(call, true)?;
            let size = call.dim(4);
            call.require(size.at_least(0), || format!("the size {size} is negative"))?;
            call.require(
                (size.floor_div(&2.into()) + 1).at_most(&x.shape[last]),
                || format!("axis {last} of {x} has too few bins for a signal of {size}"),
            )?;
            Ok(Type {
                dtype: x.dtype.real(),
                ..x.with(last, size.clone())
            })
        },
        |call| by_definition(call, &call.shape),
    ),
];

const fn transform(
    name: &'static str,
    doc: &'static str,
    params: &'static [(&'static str, Sort)],
    infer: fn(&mut Infer) -> Result<Type>,
    eval: fn(&Eval) -> Result<Tensor>,
) -> Primitive {
    // A fast transform takes `5 log2 n` operations an element; this is that at a length of 1024.
    Primitive {
        flops: |_, result| 50.0 * result.iter().product::<f64>(),
        ..Primitive::new(name, doc, params, infer, eval)
    }
}

/// What the result of a transform is multiplied by, when its signal has this shape.
pub fn fourier_scale(args: Args, signal: &[usize]) -> f64 {
    let count: f64 = args
        .sizes(1)
        .into_iter()
        .map(|axis| signal[axis].max(1) as f64)
        .product();
    match (args.text(2), args.flag(3)) {
        ("ortho", _) => count.sqrt().recip(),
        ("backward", false) | ("forward", true) => count.recip(),
        _ => 1.0,
    }
}

/// The type of the operand, and the last of the axes.
fn checked(call: &Infer, complex: bool) -> Result<(Type, usize)> {
    let x = call.ty(0)?;
    let normalization = call.text(2);
    ensure!(
        x.dtype.is_complex() == complex,
        Model,
        "`{}` does not take {}",
        call.op.name,
        x.dtype
    );
    let known = ["backward", "ortho", "forward"].contains(&normalization);
    ensure!(
        known,
        Model,
        "the normalization is {normalization:?}, not \"backward\", \"ortho\" or \"forward\""
    );
    let Some(last) = call.axes(1, &x)?.pop() else {
        bail!(Model, "there is no axis to transform")
    };
    Ok((x, last))
}

/// Sums the series along one axis after another.
fn by_definition(call: &Eval, signal: &[usize]) -> Result<Tensor> {
    let mut values = call.array(0).widen::<Complex>()?;
    let mut shape = call.array(0).shape().to_vec();
    if values.is_empty() || call.count() == 0 {
        return Tensor::filled(call.dtype, &call.shape, 0.0);
    }
    let axes = call.sizes(1);
    for &axis in &axes {
        let to_real = !call.dtype.is_complex() && Some(&axis) == axes.last();
        let from = shape[axis];
        let to = call.shape[axis];
        let inner = shape[axis + 1..].iter().product::<usize>();
        let length = if to_real { to } else { from };
        let turn = std::f64::consts::TAU / length as f64 * if call.flag(3) { -1.0 } else { 1.0 };
        let roots = collect(
            length,
            (0..length).map(|step| Complex::cis(turn * step as f64)),
        )?;
        let bin = |at: usize| {
            let slab = at / inner / to;
            let bin = at / inner % to;
            let lane = at % inner;
            let stored = |step: usize| values[(slab * from + step) * inner + lane];
            // The spectrum of a real signal is its own mirror image, conjugated.
            let entry = |step: usize| {
                if to_real && (step == 0 || 2 * step == length) {
                    stored(step).re.into()
                } else if to_real && 2 * step > length {
                    stored(length - step).conj()
                } else {
                    stored(step)
                }
            };
            (0..length)
                .map(|step| entry(step) * roots[step * bin % length])
                .sum()
        };
        shape[axis] = to;
        let count = shape.iter().product();
        values = collect(count, (0..count).map(bin))?;
    }
    let scale = fourier_scale(call.args, signal);
    for value in &mut values {
        *value *= scale;
    }
    call.result(&values)
}
