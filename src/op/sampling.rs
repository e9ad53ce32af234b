//! Ops that read a tensor between its elements.

use std::ops::{AddAssign, Mul};

use super::Sort::{Axis, Tensor as Operand, Text};
use super::layout::position;
use super::{Eval, Exactness, Infer, Primitive, Type};
use crate::error::{Result, bail, ensure};
use crate::tensor::{DType, Element, Tensor, collect, strides};

pub static OPS: &[Primitive] = &[
    Primitive {
        flops: |operands, result| 2.0 * result.iter().product::<f64>() * operands[1][1],
        ..Primitive::new(
            "blend",
            "Replaces an axis by weighted sums: entry `i` adds up the entries `taps[i]`, times `weights[i]`.",
            &[
                ("x", Operand),
                ("taps", Operand),
                ("weights", Operand),
                ("axis", Axis),
            ],
            blend_type,
            |call| {
                if call.dtype == DType::F64 {
                    blend::<f64>(call)
                } else {
                    blend::<f32>(call)
                }
            },
        )
    },
    Primitive {
        exactness: |_, args| match args.text(2) {
            "nearest" => Exactness::Jumps,
            _ => Exactness::Inexact,
        },
        flops: |_, result| 8.0 * result.iter().product::<f64>(),
        ..Primitive::new(
            "sample",
            "`[batch, channels, count]`: images `x` at `points` `[batch, count, spatial axes]`, given as indices. \
             `kernel` is `\"nearest\"`, `\"linear\"` or `\"cubic\"`. Past the edge lie `\"zeros\"`, the `\"border\"`, \
             or a mirror image about the edge (`\"mirror\"`) or about the last element (`\"reflect\"`).",
            &[
                ("x", Operand),
                ("points", Operand),
                ("kernel", Text),
                ("outside", Text),
            ],
            sample_type,
            sample,
        )
    },
];

fn blend_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let taps = call.ty(1)?;
    let weights = call.ty(2)?;
    ensure!(
        call.common_dtype([&x, &weights])?.is_float(),
        Model,
        "`blend` does not take {}",
        x.dtype
    );
    let problem =
        || format!("the taps {taps} and the weights {weights} are not matrices of one shape");
    ensure!(
        taps.dtype.is_integer() && taps.rank() == 2 && weights.rank() == 2,
        Model,
        "{}",
        problem()
    );
    for (tap, weight) in taps.shape.iter().zip(&weights.shape) {
        call.require_equal(tap, weight, problem)?;
    }
    let axis = call.axis(3, &x)?;
    Ok(x.with(axis, taps.shape[0].clone()))
}

/// Works in `T`, not in a wide type: upsampling layers spend their time here.
fn blend<T: Element + bytemuck::Pod + AddAssign + Mul<Output = T>>(call: &Eval) -> Result<Tensor> {
    let x = call.array(0).cast(T::DTYPE)?;
    let weights = call.array(2).cast(T::DTYPE)?;
    let axis = call.size(3);
    let size = x.shape()[axis];
    let inner = strides(x.shape())[axis];
    let width = weights.shape()[1];
    let taps = call
        .array(1)
        .integers()?
        .into_iter()
        .map(|tap| position(tap, size));
    let taps = taps.collect::<Result<Vec<_>>>()?;
    let x = x.values::<T>();
    let weights = weights.values::<T>();
    let mut result = collect(call.count(), std::iter::repeat_n(T::zeroed(), call.count()))?;
    let blocks = result
        .chunks_mut((call.shape[axis] * inner).max(1))
        .zip(x.chunks((size * inner).max(1)));
    for (result, x) in blocks {
        let terms = taps.chunks(width.max(1)).zip(weights.chunks(width.max(1)));
        for (sums, (taps, weights)) in result.chunks_mut(inner).zip(terms) {
            for (&tap, &weight) in taps.iter().zip(weights) {
                match sums {
                    [sum] => *sum += x[tap] * weight,
                    _ => {
                        for (sum, &x) in sums.iter_mut().zip(&x[tap * inner..]) {
                            *sum += x * weight;
                        }
                    }
                }
            }
        }
    }
    Tensor::new(&call.shape, result)?.cast(call.dtype)
}

fn sample_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let points = call.ty(1)?;
    kernel(call.text(2))?;
    Outside::named(call.text(3))?;
    let problem = || format!("{points} is not a list of points for each image of {x}");
    let fits = x.dtype.is_float() && points.dtype.is_float() && x.rank() > 2 && points.rank() == 3;
    ensure!(fits, Model, "{}", problem());
    call.require_equal(&points.shape[0], &x.shape[0], problem)?;
    call.require_equal(&points.shape[2], &(x.rank() - 2).into(), problem)?;
    Ok(Type::new(
        x.dtype,
        vec![
            x.shape[0].clone(),
            x.shape[1].clone(),
            points.shape[1].clone(),
        ],
    ))
}

/// The weight of a neighbour at a distance.
type Weight = fn(f64) -> f64;

/// How many neighbours count along each axis, and their weights.
fn kernel(name: &str) -> Result<(usize, Weight)> {
    const A: f64 = -0.75;
    Ok(match name {
        "nearest" => (1, |_| 1.0),
        "linear" => (2, |d| 1.0 - d),
        "cubic" => (4, |d| {
            if d <= 1.0 {
                ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0
            } else {
                (((d - 5.0) * d + 8.0) * d - 4.0) * A
            }
        }),
        other => bail!(Unsupported, "the kernel `{other}` is not supported"),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    /// A mirror stands this far beyond the first and the last element.
    Mirror(f64),
}

impl Outside {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "zeros" => Self::Zeros,
            "border" => Self::Border,
            "mirror" => Self::Mirror(0.5),
            "reflect" => Self::Mirror(0.0),
            other => bail!(Unsupported, "the padding `{other}` is not supported"),
        })
    }

    /// The element that stands at a whole `index` of an axis, unless that is a zero.
    fn element(self, index: f64, size: usize) -> Option<usize> {
        let last = size.checked_sub(1)? as f64;
        let within = match self {
            Self::Zeros if !(0.0..=last).contains(&index) => return None,
            Self::Zeros | Self::Border => index,
            Self::Mirror(gap) => {
                let span = last + 2.0 * gap;
                span - ((index + gap).rem_euclid(2.0 * span) - span).abs() - gap
            }
        };
        Some(within.clamp(0.0, last) as usize)
    }
}

fn sample(call: &Eval) -> Result<Tensor> {
    let (reach, weigh) = kernel(call.text(2))?;
    let outside = Outside::named(call.text(3))?;
    let sizes = &call.array(0).shape()[2..];
    let channels = call.shape[1];
    let count = call.shape[2];
    let x = call.array(0).widen::<f64>()?;
    let points = call.array(1).widen::<f64>()?;
    let plane: usize = sizes.iter().product();
    let mut result = collect(call.count(), std::iter::repeat_n(0.0, call.count()))?;
    let mut taps = Vec::new();
    let mut fewer = Vec::new();
    for (at, point) in points.chunks(sizes.len()).enumerate() {
        // The offsets and weights of the neighbours, one more axis at a time.
        taps.clear();
        taps.push((0, 1.0));
        for (&index, &size) in point.iter().zip(sizes) {
            // Far from a border every neighbour is the same, and an infinity has none.
            let limit = if outside == Outside::Border {
                (size + reach) as f64
            } else {
                f64::INFINITY
            };
            let index = index.clamp(-limit, limit);
            let first = if reach == 1 {
                index.round_ties_even()
            } else {
                index.floor() + 1.0 - (reach / 2) as f64
            };
            std::mem::swap(&mut taps, &mut fewer);
            taps.clear();
            for neighbour in (0..reach).map(|step| first + step as f64) {
                let Some(element) = outside.element(neighbour, size) else {
                    continue;
                };
                let weight = weigh((index - neighbour).abs());
                taps.extend(
                    fewer
                        .iter()
                        .map(|&(offset, so_far)| (offset * size + element, so_far * weight)),
                );
            }
        }
        for channel in (0..channels).map(|channel| at / count * channels + channel) {
            let terms = taps
                .iter()
                .map(|&(offset, weight)| x[channel * plane + offset] * weight);
            result[channel * count + at % count] = terms.fold(0.0, |sum, term| sum + term);
        }
    }
    call.result(&result)
}
