//! The attention of a lone query in each head, as in a step of decoding, where a band would fill one lane.
//!
//! This is bound by reading the cache. So a task takes a span of keys for all the heads, which is
//! one run of memory in a cache that grows, and the spans' results are weighed together at the end.

use std::ops::Range;

use super::{Attention, head};
use crate::kernel::norm::exponentiate;
use crate::kernel::simd::{Isa, MAX_LANES, Vector, dispatch, prefetch};
use crate::kernel::{Cpu, Matrix, with_scratch};

/// Keys in a span: those of one head stay in the first-level cache for the other heads of its group.
const SPAN: usize = 64;

/// Keys, or vectors of a value, that are taken at once, which hides the latency of their sums.
const TOGETHER: usize = 4;

/// Floats in a cache line.
const LINE: usize = 16;

/// What a span gives for a head after its weighted values: its largest score and its total weight.
const TRAILER: usize = 2;

impl Attention<'_> {
    /// Whether [`Self::compute_single`] takes these operands on vectors of `lanes`.
    pub(super) fn is_single(&self, lanes: usize) -> bool {
        let fits = [&self.query, &self.key, &self.value]
            .iter()
            .all(|view| view.layout.strides[3] == 1 && view.layout.shape[3].is_multiple_of(lanes));
        self.query.layout.shape[2] == 1 && fits
    }

    /// Fills `out`, which is `[batch, heads, width]`.
    pub(super) fn compute_single(&self, cpu: &Cpu, out: &mut [f32]) {
        let heads = self.query.layout.shape[1];
        let depth = self.query.layout.shape[3];
        let [batches, _, keys, width] = self.value.layout.shape[..] else {
            panic!("a value has four axes")
        };
        let spans = keys.div_ceil(SPAN);
        let part_len = width + TRAILER;
        let span_len = heads * part_len;
        with_scratch(batches * spans * span_len, |parts: &mut [f32]| {
            let grain = cpu.grain(batches * spans, heads * SPAN * (depth + width) / 8);
            cpu.chunks(parts, grain * span_len, |offset, parts| {
                for (index, parts) in (offset / span_len..).zip(parts.chunks_mut(span_len)) {
                    let first = index % spans * SPAN;
                    let span = first..keys.min(first + SPAN);
                    dispatch!(cpu.level(), isa => self.attend_span(isa, index / spans, span, parts));
                }
            });
            for (index, out) in out.chunks_mut(width).enumerate() {
                let own = &parts[index / heads * spans * span_len + index % heads * part_len..];
                let own = own
                    .chunks(span_len)
                    .take(spans)
                    .map(|part| &part[..part_len]);
                dispatch!(cpu.level(), _isa => self.join(own, out));
            }
        });
    }

    /// Fills a part of `parts` for each head.
    #[inline(always)]
    fn attend_span<I: Isa>(&self, isa: I, batch: usize, span: Range<usize>, parts: &mut [f32]) {
        let heads = self.query.layout.shape[1];
        let group_size = heads / self.key.layout.shape[1];
        for (index, part) in parts.chunks_mut(parts.len() / heads).enumerate() {
            let (sums, trailer) = part.split_at_mut(part.len() - TRAILER);
            let keys = head(&self.key, batch, index / group_size);
            let values = head(&self.value, batch, index / group_size);
            let seen = self.count_seen(batch, index, 0).unwrap_or(span.end);
            let span = span.start..seen.clamp(span.start, span.end);
            let keys = keys.part(span.clone(), 0..keys.columns());
            let values = values.part(span.clone(), 0..sums.len());
            let mask = head(&self.mask, batch, index).part(0..1, span.clone());

            let mut scores = [0.0; SPAN + MAX_LANES];
            let query = head(&self.query, batch, index).row(0);
            multiply_keys(
                isa,
                query,
                keys,
                (index % group_size == 0).then_some(values),
                &mut scores,
            );
            let scores = &mut scores[..span.len()];
            let mut top = f32::NEG_INFINITY;
            for (key, score) in scores.iter_mut().enumerate() {
                *score = *score * self.scale + mask.at(0, key);
                // A NaN is lost here, but not from the weights.
                top = if *score > top { *score } else { top };
            }
            // Where every key is hidden, all weights are zero.
            let level = if top == f32::NEG_INFINITY { 0.0 } else { top };
            let total = exponentiate(isa, None, level, scores);
            trailer.copy_from_slice(&[top, total]);

            let mut first = 0;
            while first + 2 * TOGETHER * I::LANES <= sums.len() {
                mix_values::<I, { 2 * TOGETHER }>(isa, scores, values, first, sums);
                first += 2 * TOGETHER * I::LANES;
            }
            while first + TOGETHER * I::LANES <= sums.len() {
                mix_values::<I, TOGETHER>(isa, scores, values, first, sums);
                first += TOGETHER * I::LANES;
            }
            for first in (first..sums.len()).step_by(I::LANES) {
                mix_values::<I, 1>(isa, scores, values, first, sums);
            }
        }
    }

    /// Fills `out` from the part that each span gave for one head.
    #[inline(always)]
    fn join<'a>(&self, parts: impl Iterator<Item = &'a [f32]> + Clone, out: &mut [f32]) {
        let width = out.len();
        let top = parts
            .clone()
            .map(|part| part[width])
            .fold(f32::NEG_INFINITY, f32::max);
        let mut total = 0.0;
        out.fill(0.0);
        for part in parts {
            let factor = (part[width] - top).exp();
            total += factor * part[width + 1];
            for (sum, term) in out.iter_mut().zip(part) {
                *sum += factor * term;
            }
        }
        for sum in out {
            *sum /= total;
        }
    }
}

/// Writes the product of `query` with each of `keys`, and meanwhile fetches the rows of `upcoming`.
#[inline(always)]
fn multiply_keys<I: Isa>(
    isa: I,
    query: &[f32],
    keys: Matrix,
    upcoming: Option<Matrix>,
    scores: &mut [f32],
) {
    assert!(keys.has_dense_rows() && keys.columns() == query.len());
    for first in (0..keys.rows()).step_by(TOGETHER) {
        let mut rows = [keys.as_ptr(); TOGETHER];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = row.wrapping_add((first + index).min(keys.rows() - 1) * keys.row_stride());
            if let Some(upcoming) = upcoming {
                let start = upcoming
                    .as_ptr()
                    .wrapping_add((first + index) * upcoming.row_stride());
                for column in (0..upcoming.columns()).step_by(LINE) {
                    prefetch(start.wrapping_add(column));
                }
            }
        }
        let mut sums = [isa.splat(0.0); TOGETHER];
        for (index, query) in query.chunks_exact(I::LANES).enumerate() {
            let query = isa.load(query);
            for (sum, row) in sums.iter_mut().zip(rows) {
                // SAFETY: it is a row of `keys`, which is as long as the query.
                *sum = query.mul_add(unsafe { isa.read(row.add(index * I::LANES)) }, *sum);
            }
        }
        for (score, sum) in scores[first..][..TOGETHER].iter_mut().zip(sums) {
            *score = sum.reduce_sum();
        }
    }
}

/// Writes `VECTORS` of `sums` from `first` on: those columns of `values`, each row times its weight.
#[inline(always)]
fn mix_values<I: Isa, const VECTORS: usize>(
    isa: I,
    weights: &[f32],
    values: Matrix,
    first: usize,
    sums: &mut [f32],
) {
    assert!(values.has_dense_rows() && values.rows() == weights.len());
    assert!(first + VECTORS * I::LANES <= values.columns());
    let mut vectors = [isa.splat(0.0); VECTORS];
    let mut row = values.as_ptr().wrapping_add(first);
    for &weight in weights {
        let weight = isa.splat(weight);
        for (index, sum) in vectors.iter_mut().enumerate() {
            // SAFETY: the assertions cover these columns of a row for each weight.
            *sum = weight.mul_add(unsafe { isa.read(row.add(index * I::LANES)) }, *sum);
        }
        row = row.wrapping_add(values.row_stride());
    }
    for (index, sum) in vectors.into_iter().enumerate() {
        isa.store(sum, &mut sums[first + index * I::LANES..]);
    }
}
