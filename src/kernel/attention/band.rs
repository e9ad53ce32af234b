//! The attention of a few vectors of queries to all keys.
//!
//! Everything is transposed, so that each lane is a query. Then the softmax needs no sum across
//! lanes, keys and values are read a number at a time where they lie, and no size but the count of
//! queries is padded. Keys come in blocks; when a block raises a query's largest score, what has
//! been summed so far is scaled down to match.

use std::ops::Range;

use crate::kernel::copy::copy_matrix;
use crate::kernel::simd::{Isa, Mask, Vector};
use crate::kernel::{Level, Matrix, MatrixMut, math};

/// Keys in a block: its scores, and the queries or the sums, fit the first-level cache together.
const BLOCK: usize = 72;

/// The most queries in a band.
pub fn max_queries(level: Level) -> usize {
    level.registers() / 8 * level.lanes()
}

/// The floats of scratch memory that a band needs.
pub fn scratch_len(level: Level, depth: usize, width: usize) -> usize {
    (depth + width + 2 * BLOCK) * max_queries(level)
}

/// Some queries of one head. The operands are as in [`super::Attention`].
pub struct Band<'a> {
    pub level: Level,
    pub query: Matrix<'a>,
    pub key: Matrix<'a>,
    pub value: Matrix<'a>,
    pub mask: Matrix<'a>,
    /// How many keys each query sees. It is empty if they all see every key.
    pub seen: &'a [usize],
    pub scale: f32,
    pub guard: bool,
}

impl Band<'_> {
    /// Fills `out`, which has a row for each query.
    #[inline(always)]
    pub fn compute<I: Isa>(&self, isa: I, scratch: &mut [f32], out: MatrixMut) {
        match self.query.rows().div_ceil(I::LANES) {
            1 => self.attend::<I, 1>(isa, scratch, out),
            3 if const { I::REGISTERS == 32 } => self.attend::<I, 3>(isa, scratch, out),
            4 if const { I::REGISTERS == 32 } => self.attend::<I, 4>(isa, scratch, out),
            _ => self.attend::<I, 2>(isa, scratch, out),
        }
    }

    #[inline(always)]
    fn attend<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        scratch: &mut [f32],
        mut out: MatrixMut,
    ) {
        let (count, depth, keys) = (self.query.rows(), self.query.columns(), self.key.rows());
        let (lanes, width) = (VECTORS * I::LANES, self.value.columns());
        let (queries, scratch) = scratch.split_at_mut(depth * lanes);
        let (sums, scratch) = scratch.split_at_mut(width * lanes);
        let (scores, terms) = scratch.split_at_mut(BLOCK * lanes);
        self.spread(self.query, queries, lanes);
        sums.fill(0.0);
        let mut tops = [isa.splat(f32::NEG_INFINITY); VECTORS];
        let mut totals = [isa.splat(0.0); VECTORS];
        for first in (0..keys).step_by(BLOCK) {
            let block = first..keys.min(first + BLOCK);
            let (scores, terms) = (
                &mut scores[..block.len() * lanes],
                &mut terms[..block.len() * lanes],
            );
            multiply::<I, VECTORS>(
                isa,
                self.key.part(block.clone(), 0..depth),
                queries,
                None,
                scores,
            );
            let before = tops;
            self.mask_scores(isa, block.clone(), terms, scores, &mut tops);
            let kept = weigh(isa, scores, before, tops, &mut totals);
            let values = self.value.part(block, 0..width).transposed();
            multiply(isa, values, scores, Some(kept), sums);
        }
        for (vector, total) in totals.into_iter().enumerate() {
            let factor = isa.splat(1.0) / total;
            for sums in sums.chunks_exact_mut(lanes) {
                let sums = &mut sums[vector * I::LANES..];
                isa.store(isa.load(sums) * factor, sums);
            }
            isa.store(total, &mut scores[vector * I::LANES..]);
        }
        copy_matrix(
            self.level,
            Matrix::strided(sums, count, width, 1, lanes),
            out.part(0..count, 0..width),
        );
        if self.guard {
            self.ignore_undefined(&scores[..count], out);
        }
    }

    /// Writes the transpose of `matrix`, which has a row for each query, in rows of `lanes`.
    fn spread(&self, matrix: Matrix, to: &mut [f32], lanes: usize) {
        if matrix.rows() < lanes {
            to.fill(0.0);
        }
        let to = MatrixMut::strided(to, matrix.columns(), matrix.rows(), lanes);
        copy_matrix(self.level, matrix.transposed(), to);
    }

    /// Scales `scores`, adds the mask of a `block` of keys to them, and raises `tops` to the largest. `terms` is scratch.
    #[inline(always)]
    fn mask_scores<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        block: Range<usize>,
        terms: &mut [f32],
        scores: &mut [f32],
        tops: &mut [I::Vector; VECTORS],
    ) {
        let lanes = VECTORS * I::LANES;
        let mask = self.mask.part(0..self.query.rows(), block.clone());
        let is_all_seen = self.seen.iter().all(|&seen| seen >= block.end);
        let shared = is_all_seen && (mask.row_stride() == 0 || mask.rows() == 1);
        if !shared {
            self.spread(mask, terms, lanes);
        }
        for (query, &seen) in self.seen.iter().enumerate() {
            for key in seen.max(block.start)..block.end {
                terms[(key - block.start) * lanes + query] = f32::NEG_INFINITY;
            }
        }
        let scale = isa.splat(self.scale);
        for (key, (scores, terms)) in scores
            .chunks_exact_mut(lanes)
            .zip(terms.chunks_exact(lanes))
            .enumerate()
        {
            let common = isa.splat(mask.at(0, key));
            for (vector, top) in tops.iter_mut().enumerate() {
                let at = vector * I::LANES;
                let term = if shared {
                    common
                } else {
                    isa.load(&terms[at..])
                };
                let masked = isa.load(&scores[at..]).mul_add(scale, term);
                isa.store(masked, &mut scores[at..]);
                // A NaN may be lost here, but not from the weights.
                *top = top.max(masked);
            }
        }
    }

    /// Gives weights of zero to the queries whose probabilities are NaN, as their `totals` show.
    fn ignore_undefined(&self, totals: &[f32], mut out: MatrixMut) {
        for (query, _) in totals
            .iter()
            .enumerate()
            .filter(|&(_, &total)| total.is_nan() || total == 0.0)
        {
            let sums = out.row(query);
            sums.fill(0.0);
            for key in 0..self.value.rows() {
                sums.iter_mut()
                    .enumerate()
                    .for_each(|(at, sum)| *sum += 0.0 * self.value.at(key, at));
            }
        }
    }
}

/// Turns `scores` into weights beside `tops`, and adds them to `totals`. Returns the factors that
/// bring to the same scale what was weighed beside the tops `before`.
#[inline(always)]
fn weigh<I: Isa, const VECTORS: usize>(
    isa: I,
    scores: &mut [f32],
    before: [I::Vector; VECTORS],
    mut tops: [I::Vector; VECTORS],
    totals: &mut [I::Vector; VECTORS],
) -> [I::Vector; VECTORS] {
    let (mut kept, mut added) = (before, [isa.splat(0.0); VECTORS]);
    for (top, kept) in tops.iter_mut().zip(&mut kept) {
        // While every key so far is hidden, all weights are zero.
        *top = top.simd_eq(f32::NEG_INFINITY).select(isa.splat(0.0), *top);
        *kept = math::exp_weight(isa, *kept - *top);
    }
    for scores in scores.chunks_exact_mut(VECTORS * I::LANES) {
        for vector in 0..VECTORS {
            let scores = &mut scores[vector * I::LANES..];
            let weights = math::exp_weight(isa, isa.load(scores) - tops[vector]);
            isa.store(weights, scores);
            added[vector] += weights;
        }
    }
    for vector in 0..VECTORS {
        totals[vector] = totals[vector].mul_add(kept[vector], added[vector]);
    }
    kept
}

/// `out = left * right`, plus `kept` times what `out` held. Rows of `right` and `out` are `VECTORS` wide.
#[inline(always)]
fn multiply<I: Isa, const VECTORS: usize>(
    isa: I,
    left: Matrix,
    right: &[f32],
    kept: Option<[I::Vector; VECTORS]>,
    out: &mut [f32],
) {
    let mut top = 0;
    macro_rules! tiles {
        ($rows:literal, $count:expr) => {
            let (first, count) = (top, $count);
            top += $rows * count;
            if count > 0 {
                isa.enter(
                    #[inline(always)]
                    || {
                        for top in (first..top).step_by($rows) {
                            let left = left.part(top..top + $rows, 0..left.columns());
                            multiply_tile::<I, $rows, VECTORS>(
                                isa,
                                left,
                                right,
                                &kept,
                                &mut out[top * VECTORS * I::LANES..],
                            );
                        }
                    },
                );
            }
        };
    }
    let rows = left.rows();
    if const { 8 * VECTORS <= I::REGISTERS / 2 } {
        tiles!(8, rows / 8);
    } else {
        // Two tiles of four rows are faster than one of six and two of one.
        tiles!(
            6,
            (rows / 6).saturating_sub(usize::from(matches!(rows % 6, 2 | 3)))
        );
    }
    tiles!(4, (rows - top) / 4);
    tiles!(1, rows - top);
}

#[inline(always)]
fn multiply_tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    left: Matrix,
    right: &[f32],
    kept: &Option<[I::Vector; VECTORS]>,
    out: &mut [f32],
) {
    let (lanes, depth) = (VECTORS * I::LANES, left.columns());
    assert!(left.rows() == ROWS && right.len() >= depth * lanes && out.len() >= ROWS * lanes);
    let mut sums = [[isa.splat(0.0); VECTORS]; ROWS];
    let (mut column, apart) = (left.as_ptr(), left.row_stride());
    for step in 0..depth {
        let mut factors = [isa.splat(0.0); VECTORS];
        for (vector, factor) in factors.iter_mut().enumerate() {
            // SAFETY: `right` has `depth` rows.
            *factor = unsafe { isa.read(right.as_ptr().add(step * lanes + vector * I::LANES)) };
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: `left` has `ROWS` rows, and this is one of its columns.
            let number = isa.splat(unsafe { *column.add(row * apart) });
            for (sum, factor) in sums.iter_mut().zip(factors) {
                *sum = number.mul_add(factor, *sum);
            }
        }
        column = column.wrapping_add(left.column_stride());
    }
    for (row, sums) in sums.into_iter().enumerate() {
        for (vector, sum) in sums.into_iter().enumerate() {
            // SAFETY: `out` has `ROWS` rows.
            unsafe {
                let to = out.as_mut_ptr().add(row * lanes + vector * I::LANES);
                isa.write(
                    if let Some(kept) = kept {
                        isa.read(to).mul_add(kept[vector], sum)
                    } else {
                        sum
                    },
                    to,
                );
            }
        }
    }
}
