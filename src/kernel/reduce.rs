//! Sums and extremes along one axis. Long sums stay accurate: floats are added in short runs, and
//! the runs in double precision.

use super::simd::{Isa, MAX_LANES, Vector, dispatch};
use super::{Cpu, math};

/// The most terms that one single-precision sum takes.
const RUN: usize = 32;

/// Independent vectors of partial results, which hide the latency of an addition.
const CHAINS: usize = 4;

/// Columns reduced together when the axis is not the last.
const COLUMNS: usize = 256;

/// How elements combine. `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Max,
    Min,
}

impl Reduction {
    fn identity(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn combine(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sum => a + b,
            Self::Max if a > b || a.is_nan() => a,
            Self::Min if a < b || a.is_nan() => a,
            _ => b,
        }
    }

    #[inline(always)]
    fn combine_vectors<I: Isa>(self, isa: I, a: I::Vector, b: I::Vector) -> I::Vector {
        match self {
            Self::Sum => a + b,
            Self::Max => math::max(isa, a, b),
            Self::Min => math::min(isa, a, b),
        }
    }
}

/// Folds `values`, padded with `padding`, into one vector. `start` must not change a `merge`.
#[inline(always)]
pub(super) fn fold<I: Isa>(
    isa: I,
    values: &[f32],
    (start, padding): (f32, f32),
    step: impl Fn(I::Vector, I::Vector) -> I::Vector,
    merge: impl Fn(I::Vector, I::Vector) -> I::Vector,
) -> I::Vector {
    let mut chains = [isa.splat(start); CHAINS];
    let mut groups = values.chunks_exact(CHAINS * I::LANES);
    for group in &mut groups {
        for (index, chain) in chains.iter_mut().enumerate() {
            *chain = step(*chain, isa.load(&group[index * I::LANES..]));
        }
    }
    let mut total = merge(merge(chains[0], chains[1]), merge(chains[2], chains[3]));
    for rest in groups.remainder().chunks(I::LANES) {
        total = step(total, isa.load_padded(rest, padding));
    }
    total
}

/// The sum of a term for each of `values`, which `add` adds to a partial sum. The term of `padding`
/// must be zero.
#[inline(always)]
pub(super) fn sum_of<I: Isa>(
    isa: I,
    values: &[f32],
    padding: f32,
    add: impl Fn(I::Vector, I::Vector) -> I::Vector + Copy,
) -> f64 {
    let mut total = 0.0;
    for run in values.chunks(RUN * CHAINS * I::LANES) {
        total += f64::from(
            fold(
                isa,
                run,
                (0.0, padding),
                add,
                #[inline(always)]
                |a, b| a + b,
            )
            .reduce_sum(),
        );
    }
    total
}

/// Reduces the middle axis of `from`, whose shape is `[_, size, inner]`.
pub fn reduce(
    cpu: &Cpu,
    reduction: Reduction,
    from: &[f32],
    (size, inner): (usize, usize),
    out: &mut [f32],
) {
    assert_eq!(from.len(), out.len() * size);
    if size == 0 {
        return out.fill(reduction.identity());
    }
    cpu.chunks(out, cpu.grain(out.len(), size), |start, out| {
        if inner == 1 {
            let from = &from[start * size..][..out.len() * size];
            dispatch!(cpu.level(), isa => reduce_rows(isa, reduction, from, size, out));
        } else {
            dispatch!(cpu.level(), isa => reduce_columns(isa, reduction, from, (size, inner), start, out));
        }
    });
}

#[inline(always)]
fn reduce_rows<I: Isa>(isa: I, reduction: Reduction, from: &[f32], size: usize, out: &mut [f32]) {
    // The squared magnitude of complex numbers is common enough for a loop of its own.
    if (reduction, size) == (Reduction::Sum, 2) {
        for (out, [a, b]) in out.iter_mut().zip(from.as_chunks().0) {
            *out = a + b;
        }
        return;
    }
    let identity = reduction.identity();
    let scalar = |values: &[f32]| {
        values.iter().fold(identity.into(), |total, &x| {
            reduction.combine(total, x.into())
        })
    };
    for (out, row) in out.iter_mut().zip(from.chunks_exact(size)) {
        *out = if size < MAX_LANES {
            scalar(row)
        } else if reduction == Reduction::Sum {
            sum_of(
                isa,
                row,
                0.0,
                #[inline(always)]
                |a, b| a + b,
            )
        } else {
            let mut lanes = [identity; MAX_LANES];
            fold(
                isa,
                row,
                (identity, identity),
                #[inline(always)]
                |a, b| reduction.combine_vectors(isa, a, b),
                #[inline(always)]
                |a, b| reduction.combine_vectors(isa, a, b),
            )
            .store(&mut lanes);
            scalar(&lanes[..I::LANES])
        } as f32;
    }
}

/// Sets the first `width` of `out` to the reduction of that column of `rows` rows, which lie `stride` apart.
#[inline(always)]
fn reduce_run<I: Isa>(
    isa: I,
    reduction: Reduction,
    values: &[f32],
    (rows, stride): (usize, usize),
    out: &mut [f32; COLUMNS],
    width: usize,
) {
    // Lanes past `width` take in neighbours, and are not kept. The chains of the vectors overlap.
    for left in (0..width).step_by(I::LANES) {
        let mut partial = isa.splat(reduction.identity());
        for row in 0..rows {
            let next = isa.load_padded(&values[row * stride + left..], 0.0);
            partial = reduction.combine_vectors(isa, partial, next);
        }
        isa.store(partial, &mut out[left..]);
    }
}

/// Computes the results from number `start` on.
#[inline(always)]
fn reduce_columns<I: Isa>(
    isa: I,
    reduction: Reduction,
    from: &[f32],
    (size, inner): (usize, usize),
    mut start: usize,
    mut out: &mut [f32],
) {
    while !out.is_empty() {
        let block = start / inner;
        let column = start % inner;
        let width = COLUMNS.min(inner - column).min(out.len());
        let mut totals = [f64::from(reduction.identity()); COLUMNS];
        for top in (0..size).step_by(RUN) {
            let mut partial = [reduction.identity(); COLUMNS];
            let values = &from[(block * size + top) * inner + column..];
            let rows = RUN.min(size - top);
            // Each case has its own loop, with no choice left in it.
            match reduction {
                Reduction::Sum => reduce_run(
                    isa,
                    Reduction::Sum,
                    values,
                    (rows, inner),
                    &mut partial,
                    width,
                ),
                Reduction::Max => reduce_run(
                    isa,
                    Reduction::Max,
                    values,
                    (rows, inner),
                    &mut partial,
                    width,
                ),
                Reduction::Min => reduce_run(
                    isa,
                    Reduction::Min,
                    values,
                    (rows, inner),
                    &mut partial,
                    width,
                ),
            }
            for (total, &partial) in totals.iter_mut().zip(&partial[..width]) {
                *total = reduction.combine(*total, partial.into());
            }
        }
        let (done, rest) = out.split_at_mut(width);
        for (out, &total) in done.iter_mut().zip(&totals) {
            *out = total as f32;
        }
        start += width;
        out = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::{assert_close, cpus, noise};

    #[test]
    fn reductions_match_the_plain_loop() {
        let shapes = [
            (0, 3, 2),
            (2, 0, 3),
            (1, 1, 1),
            (37, 2, 1),
            (3, 15, 1),
            (3, 17, 1),
            (9, 4099, 1),
            (3, 33, 7),
            (2, 70, 300),
        ];
        for (outer, size, inner) in shapes {
            let mut values = noise(outer * size * inner, 1);
            if let Some(value) = values.get_mut(1) {
                *value = f32::NAN;
            }
            for reduction in [Reduction::Sum, Reduction::Max, Reduction::Min] {
                let plain = |index: usize| {
                    let line = (0..size).map(|row| {
                        f64::from(values[(index / inner * size + row) * inner + index % inner])
                    });
                    (match reduction {
                        _ if line.clone().any(f64::is_nan) => f64::NAN,
                        Reduction::Sum => line.sum(),
                        Reduction::Max => line.fold(f64::NEG_INFINITY, f64::max),
                        Reduction::Min => line.fold(f64::INFINITY, f64::min),
                    }) as f32
                };
                let expected: Vec<f32> = (0..outer * inner).map(plain).collect();
                for cpu in cpus() {
                    let mut out = vec![0.0; outer * inner];
                    reduce(&cpu, reduction, &values, (size, inner), &mut out);
                    // Runs of 32 terms round at about 1e-6 each.
                    assert_close(&cpu, &out, &expected, 1e-5, (reduction, outer, size, inner));
                }
            }
        }
    }

    #[test]
    fn a_long_sum_does_not_drift() {
        let values = vec![0.1; 1 << 25];
        for inner in [1, 16] {
            for cpu in cpus() {
                let size = values.len() / inner;
                let mut out = vec![0.0; inner];
                reduce(&cpu, Reduction::Sum, &values, (size, inner), &mut out);
                assert_close(&cpu, &[out[0] / size as f32], &[0.1], 1e-7, inner);
            }
        }
    }
}
