//! Softmax, layer norm and RMS norm: a few passes over each row while it is in the cache.

use super::copy::copy_matrix;
use super::reduce::{fold, sum_of};
use super::simd::{Isa, Vector, dispatch};
use super::{Cpu, Level, Matrix, MatrixMut, math};

/// The work on one element, in elements of a simple loop.
const WORK: usize = 3;

/// The longest rows that a softmax takes side by side, one in each lane, and how many at once.
const MAX_SHORT: usize = 32;
const SIDE_BY_SIDE: usize = 64;

/// Rows whose statistics are found together, as each is one long chain of dependent steps.
const OVERLAPPED: usize = 4;

/// The longest rows for which that pays, and whose sums need no more than single precision.
const MAX_OVERLAPPED: usize = 512;

/// What is done to each row.
#[derive(Clone, Copy, Debug)]
pub enum Norm<'a> {
    /// `e^x / sum(e^x)`.
    Softmax,
    /// `x - log(sum(e^x))`.
    LogSoftmax,
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
    Layer {
        scale: &'a [f32],
        bias: &'a [f32],
        epsilon: f32,
    },
    /// `x / sqrt(mean(x^2) + epsilon) * scale`.
    Rms { scale: &'a [f32], epsilon: f32 },
}

/// Normalizes each run of `width` elements of `from`.
pub fn normalize(cpu: &Cpu, norm: Norm, from: &[f32], width: usize, out: &mut [f32]) {
    assert_eq!(from.len(), out.len());
    if out.is_empty() {
        return;
    }
    let grain = cpu.grain(out.len() / width, WORK * width);
    cpu.chunks(out, grain * width, |start, out| {
        let from = &from[start..][..out.len()];
        let is_short = width <= MAX_OVERLAPPED && width.is_multiple_of(cpu.level().lanes());
        match norm {
            Norm::Softmax if width <= MAX_SHORT => {
                softmax_of_short_rows(cpu.level(), from, width, out)
            }
            Norm::Layer {
                scale,
                bias,
                epsilon,
            } if is_short => dispatch!(cpu.level(), isa => {
                let len = OVERLAPPED * width;
                for (from, out) in from.chunks(len).zip(out.chunks_mut(len)) {
                    layer_norm_of_short_rows(isa, from, [scale, bias], epsilon, out);
                }
            }),
            _ => dispatch!(cpu.level(), isa => {
                for (from, out) in from.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
                    normalize_row(isa, norm, from, out);
                }
            }),
        }
    });
}

/// Transposes the rows, so that no vector is left part empty and none is summed across its lanes.
fn softmax_of_short_rows(level: Level, from: &[f32], width: usize, out: &mut [f32]) {
    let mut block = [[0.0; SIDE_BY_SIDE]; MAX_SHORT];
    let block = &mut block[..width];
    let len = SIDE_BY_SIDE * width;
    for (from, out) in from.chunks(len).zip(out.chunks_mut(len)) {
        let rows = from.len() / width;
        let lanes = MatrixMut::strided(block.as_flattened_mut(), width, rows, SIDE_BY_SIDE);
        copy_matrix(level, Matrix::new(from, rows, width).transposed(), lanes);
        dispatch!(level, isa => softmax_of_lanes(isa, block, rows));
        let lanes = Matrix::strided(block.as_flattened(), width, rows, SIDE_BY_SIDE, 1);
        copy_matrix(level, lanes.transposed(), MatrixMut::new(out, rows, width));
    }
}

/// The softmax down each of the first `count` columns of `block`.
#[inline(always)]
fn softmax_of_lanes<I: Isa>(isa: I, block: &mut [[f32; SIDE_BY_SIDE]], count: usize) {
    for left in (0..count).step_by(I::LANES) {
        let mut top = isa.splat(f32::NEG_INFINITY);
        for line in block.iter() {
            top = top.max(isa.load(&line[left..]));
        }
        let mut total = isa.splat(0.0);
        for line in block.iter_mut() {
            let weights = math::exp_weight(isa, isa.load(&line[left..]) - top);
            isa.store(weights, &mut line[left..]);
            total += weights;
        }
        let factor = isa.splat(1.0) / total;
        for line in block.iter_mut() {
            isa.store(isa.load(&line[left..]) * factor, &mut line[left..]);
        }
    }
}

/// The layer norm of up to [`OVERLAPPED`] rows, each of whole vectors.
#[inline(always)]
fn layer_norm_of_short_rows<I: Isa>(
    isa: I,
    from: &[f32],
    [scale, bias]: [&[f32]; 2],
    epsilon: f32,
    out: &mut [f32],
) {
    let width = scale.len();
    assert!(width.is_multiple_of(I::LANES) && bias.len() == width && from.len() >= width);
    // Where there are fewer rows, the last one is read again.
    let rows: [_; OVERLAPPED] =
        std::array::from_fn(|row| from[(row * width).min(from.len() - width)..].as_ptr());
    let mut sums = [isa.splat(0.0); OVERLAPPED];
    for at in (0..width).step_by(I::LANES) {
        for (sum, row) in sums.iter_mut().zip(rows) {
            // SAFETY: each row has `width` elements.
            *sum += unsafe { isa.read(row.add(at)) };
        }
    }
    let mut means = [0.0; OVERLAPPED];
    for (mean, sum) in means.iter_mut().zip(&mut sums) {
        *mean = sum.reduce_sum() / width as f32;
        *sum = isa.splat(0.0);
    }
    for at in (0..width).step_by(I::LANES) {
        for row in 0..OVERLAPPED {
            // SAFETY: as above.
            let centered = unsafe { isa.read(rows[row].add(at)) } - means[row];
            sums[row] = centered.mul_add(centered, sums[row]);
        }
    }
    let mut factors = [0.0; OVERLAPPED];
    for (factor, squares) in factors.iter_mut().zip(sums) {
        *factor = 1.0 / (squares.reduce_sum() / width as f32 + epsilon).sqrt();
    }
    for (row, out) in out.chunks_exact_mut(width).enumerate() {
        for at in (0..width).step_by(I::LANES) {
            // SAFETY: all four have `width` elements.
            unsafe {
                let normal = (isa.read(rows[row].add(at)) - means[row]) * factors[row];
                let scaled = normal.mul_add(
                    isa.read(scale.as_ptr().add(at)),
                    isa.read(bias.as_ptr().add(at)),
                );
                isa.write(scaled, out.as_mut_ptr().add(at));
            }
        }
    }
}

#[inline(always)]
fn normalize_row<I: Isa>(isa: I, norm: Norm, from: &[f32], out: &mut [f32]) {
    let share = 1.0 / from.len() as f64;
    match norm {
        Norm::Softmax => {
            let factor = 1.0 / exponentiate(isa.paired(), Some(from), largest(isa, from), out);
            for weight in out.iter_mut() {
                *weight *= factor;
            }
        }
        Norm::LogSoftmax => {
            let top = largest(isa, from);
            let logarithm = exponentiate(isa.paired(), Some(from), top, out).ln();
            for (out, x) in out.iter_mut().zip(from) {
                *out = (x - top) - logarithm;
            }
        }
        Norm::Layer {
            scale,
            bias,
            epsilon,
        } => {
            let mean = (sum_of(
                isa,
                from,
                0.0,
                #[inline(always)]
                |sum, x| sum + x,
            ) * share) as f32;
            let squares = sum_of(
                isa,
                from,
                mean,
                #[inline(always)]
                |sum, x| (x - mean).mul_add(x - mean, sum),
            );
            let factor = 1.0 / ((squares * share) as f32 + epsilon).sqrt();
            assert!(scale.len() == out.len() && bias.len() == out.len());
            for ((out, x), (scale, bias)) in out.iter_mut().zip(from).zip(scale.iter().zip(bias)) {
                *out = (x - mean) * factor * scale + bias;
            }
        }
        Norm::Rms { scale, epsilon } => {
            let squares = sum_of(
                isa,
                from,
                0.0,
                #[inline(always)]
                |sum, x| x.mul_add(x, sum),
            );
            let factor = 1.0 / ((squares * share) as f32 + epsilon).sqrt();
            assert_eq!(scale.len(), out.len());
            for ((out, x), scale) in out.iter_mut().zip(from).zip(scale) {
                *out = x * factor * scale;
            }
        }
    }
}

/// The largest of `values`. With a NaN among them it is unspecified, as the weights are NaN anyway.
#[inline(always)]
fn largest<I: Isa>(isa: I, values: &[f32]) -> f32 {
    let lowest = (f32::NEG_INFINITY, f32::NEG_INFINITY);
    fold(
        isa,
        values,
        lowest,
        #[inline(always)]
        |a, b| a.max(b),
        #[inline(always)]
        |a, b| a.max(b),
    )
    .reduce_max()
}

/// Sets each of `out` to `e^(x - top)`, where `x` is from `from` or else from `out` itself, and
/// returns their sum.
#[inline(always)]
pub(super) fn exponentiate<I: Isa>(isa: I, from: Option<&[f32]>, top: f32, out: &mut [f32]) -> f32 {
    /// The most elements that are summed in single precision.
    const RUN: usize = 2048;
    let mut total = 0.0;
    for (index, out) in out.chunks_mut(RUN).enumerate() {
        let from = from.map(|from| &from[index * RUN..]);
        let whole = out.len() / I::LANES * I::LANES;
        let mut sum = isa.splat(0.0);
        for (index, out) in out.chunks_exact_mut(I::LANES).enumerate() {
            let values = from.map_or(&*out, |from| &from[index * I::LANES..]);
            let weights = math::exp_weight(isa, isa.load(values) - top);
            isa.store(weights, out);
            sum += weights;
        }
        if whole < out.len() {
            let rest = isa.load_padded(&from.unwrap_or(out)[whole..], f32::NEG_INFINITY);
            let weights = math::exp_weight(isa, rest - top);
            isa.store_clipped(weights, &mut out[whole..]);
            sum += weights;
        }
        total += f64::from(sum.reduce_sum());
    }
    total as f32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::{assert_close, cpus, noise, softmax};

    fn plain(norm: Norm, row: &[f32]) -> Vec<f32> {
        let row: Vec<f64> = row.iter().map(|&x| x.into()).collect();
        let len = row.len() as f64;
        let (mean, scale, bias, epsilon) = match norm {
            Norm::LogSoftmax => return softmax(&row).iter().map(|&x| x.ln() as f32).collect(),
            Norm::Softmax => return softmax(&row).iter().map(|&x| x as f32).collect(),
            Norm::Layer {
                scale,
                bias,
                epsilon,
            } => (row.iter().sum::<f64>() / len, scale, Some(bias), epsilon),
            Norm::Rms { scale, epsilon } => (0.0, scale, None, epsilon),
        };
        let deviation =
            (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len + f64::from(epsilon)).sqrt();
        let element = |(index, x): (usize, &f64)| {
            ((x - mean) / deviation) as f32 * scale[index] + bias.map_or(0.0, |bias| bias[index])
        };
        row.iter().enumerate().map(element).collect()
    }

    #[test]
    fn norms_match_their_definitions() {
        for width in [1, 3, 8, 15, 16, 17, 65, 3000] {
            let scale = &noise(width, 1);
            let bias = &noise(width, 2);
            let mut values = noise(7 * width, 3);
            for x in &mut values[..width] {
                *x += 100.0;
            }
            values[width] = f32::NAN;
            values[2 * width] = f32::NEG_INFINITY;
            values[3 * width] = f32::INFINITY;
            for norm in [
                Norm::Softmax,
                Norm::LogSoftmax,
                Norm::Layer {
                    scale,
                    bias,
                    epsilon: 1e-5,
                },
                Norm::Rms {
                    scale,
                    epsilon: 1e-5,
                },
            ] {
                let expected: Vec<f32> = values
                    .chunks(width)
                    .flat_map(|row| plain(norm, row))
                    .collect();
                for cpu in cpus() {
                    let mut out = vec![0.0; values.len()];
                    normalize(&cpu, norm, &values, width, &mut out);
                    // The mean of the row near 100 is rounded to 1e-5.
                    assert_close(&cpu, &out, &expected, 5e-5, width);
                }
            }
        }
    }
}
