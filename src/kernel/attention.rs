//! Scaled dot-product attention, a band of queries at a time.
//!
//! Heads are read where they lie, under any strides. Only the scores of one band exist at once,
//! and each of its rows is whole, so the softmax rounds as it does when it is spelled out.

use fearless_simd::prelude::*;

use super::cpu::l2_cache_bytes;
use super::gemm::{Packed, gemm, packed_len};
use super::norm::exponentiate;
use super::simd::{Isa, dispatch};
use super::{Cpu, Epilogue, Matrix, MatrixMut, View, with_scratch};

/// Bounds on the queries in a band: enough to pay for a pass over the keys, and few enough to keep
/// short rows of scores in the first-level cache.
const BAND: std::ops::RangeInclusive<usize> = 24..=48;

/// `softmax(scale * query * transposed key + mask) * value`.
pub struct Attention<'a> {
    /// `[batch, heads, queries, depth]`.
    pub query: View<'a, f32>,
    /// `[batch, groups, keys, depth]`. Consecutive heads share a group.
    pub key: View<'a, f32>,
    /// `[batch, groups, keys, width]`.
    pub value: View<'a, f32>,
    /// `[batch, heads, queries, keys]`, dense along the keys.
    pub mask: View<'a, f32>,
    pub scale: f32,
    /// Whether probabilities that are NaN become zero.
    pub guard: bool,
}

/// The matrix of one head.
fn head<'a>(view: &View<'a, f32>, batch: usize, head: usize) -> Matrix<'a> {
    let (shape, strides) = (&view.layout.shape, &view.layout.strides);
    let start = view.layout.offset + batch * strides[0] + head * strides[1];
    Matrix::strided(view.values.get(start..).unwrap_or_default(), shape[2], shape[3], strides[2], strides[3])
}

impl Attention<'_> {
    /// Writes the result as `[batch, queries, heads, width]`, the order in which models go on to use it.
    pub fn compute(&self, cpu: &Cpu, out: &mut [f32]) {
        let [batches, heads, queries, depth] = self.query.layout.shape[..] else {
            panic!("a query has four axes")
        };
        let [_, groups, keys, width] = self.value.layout.shape[..] else { panic!("a value has four axes") };
        if out.is_empty() || keys == 0 {
            return out.fill(0.0);
        }
        let (count, group_size) = (batches * groups, heads / groups);
        // The queries of a head are split only when there are too few heads to share out evenly.
        let uneven = !count.is_multiple_of(cpu.threads()) && count < 4 * cpu.threads();
        let parts = if uneven { cpu.threads().min(queries.div_ceil(*BAND.end())) } else { 1 };
        let work = (group_size * queries / parts / 8 + 1) * keys * (depth + width);
        let grain = cpu.grain(count * parts, work);
        let out = MatrixMut::new(out, batches * queries, heads * width);
        cpu.run((count * parts).div_ceil(grain), &|task| {
            for item in task * grain..(count * parts).min((task + 1) * grain) {
                let (batch, group, part) = (item / parts / groups, item / parts % groups, item % parts);
                let (first, end) = (queries * part / parts, queries * (part + 1) / parts);
                let rows = batch * queries + first..batch * queries + end;
                let columns = group * group_size * width..(group + 1) * group_size * width;
                // SAFETY: each item has its own queries of its own group of heads.
                self.compute_group(&cpu.alone(), (batch, group, first), unsafe { out.alias(rows, columns) });
            }
        });
    }

    /// Fills `out` with the heads of one group, for the queries from `first` on.
    fn compute_group(&self, cpu: &Cpu, (batch, group, first): (usize, usize, usize), mut out: MatrixMut) {
        let (key, value) = (head(&self.key, batch, group).transposed(), head(&self.value, batch, group));
        let (depth, keys, width) = (key.rows(), value.rows(), value.columns());
        let (key_len, value_len) =
            (packed_len(cpu.level(), depth, keys), packed_len(cpu.level(), keys, width));
        let padded = packed_len(cpu.level(), 1, keys);
        let band = (l2_cache_bytes() / 3 / (4 * padded) / 6 * 6).clamp(*BAND.start(), *BAND.end());
        let group_size = out.columns() / width;
        with_scratch(key_len + value_len + band * padded, |scratch| {
            let (key_scratch, scratch) = scratch.split_at_mut(key_len);
            let (value_scratch, scores) = scratch.split_at_mut(value_len);
            let key = Packed::within(cpu, key, key_scratch).padded();
            let value = Packed::within(cpu, value, value_scratch);
            for member in 0..group_size {
                let [query, mask] =
                    [&self.query, &self.mask].map(|view| head(view, batch, group * group_size + member));
                for top in (0..out.rows()).step_by(band) {
                    let height = band.min(out.rows() - top);
                    let rows = first + top..first + top + height;
                    let (query, mask) = (query.part(rows.clone(), 0..depth), mask.part(rows, 0..keys));
                    gemm(cpu, query, &key, MatrixMut::new(scores, height, padded), &Epilogue::default());
                    let mut factors = [0.0; *BAND.end()];
                    let factors = &mut factors[..height];
                    dispatch!(cpu.level(), isa => self.weigh(isa.paired(), MatrixMut::new(scores, height, padded), mask, factors));
                    let mut out = out.part(top..top + height, member * width..(member + 1) * width);
                    let weights = Matrix::strided(scores, height, keys, padded, 1);
                    gemm(cpu, weights, &value, out.part(0..height, 0..width), &Epilogue::default());
                    dispatch!(cpu.level(), _isa => {
                        for (row, factor) in factors.iter().enumerate() {
                            out.row(row).iter_mut().for_each(|sum| *sum *= factor);
                        }
                    });
                }
            }
        });
    }

    /// Turns padded rows of products into weights, which `factors` would make probabilities.
    #[inline(always)]
    fn weigh<I: Isa>(&self, isa: I, mut scores: MatrixMut, mask: Matrix, factors: &mut [f32]) {
        let keys = mask.columns();
        let (whole, padded) = (keys / I::LANES * I::LANES, keys.next_multiple_of(I::LANES));
        let lanes = I::Vector::from_fn(isa.token(), |lane| lane as f32);
        let real = lanes.simd_lt((keys - whole) as f32);
        let mut last_terms = isa.splat(0.0);
        // One pass for all rows and then the next, so that the latencies of short rows overlap.
        for (row, top) in factors.iter_mut().enumerate() {
            let (scores, terms) = (scores.row(row), mask.row(row));
            let mut largest = isa.splat(f32::NEG_INFINITY);
            for (scores, terms) in scores.chunks_exact_mut(I::LANES).zip(terms.chunks_exact(I::LANES)) {
                let masked = isa.load(scores) * self.scale + isa.load(terms);
                isa.store(masked, scores);
                largest = largest.max(masked);
            }
            if whole < keys {
                if row == 0 || mask.row_stride() != 0 {
                    last_terms = isa.load_padded(&terms[whole..], 0.0);
                }
                let masked = isa.load(&scores[whole..]) * self.scale + last_terms;
                let masked = real.select(masked, isa.splat(f32::NEG_INFINITY));
                isa.store(masked, &mut scores[whole..]);
                largest = largest.max(masked);
            }
            *top = largest.reduce_max();
        }
        for (row, factor) in factors.iter_mut().enumerate() {
            let scores = &mut scores.row(row)[..padded];
            *factor = 1.0 / exponentiate(isa, None, *factor, scores);
            if self.guard && factor.is_nan() {
                scores.fill(0.0);
                *factor = 1.0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Layout;
    use crate::kernel::testing::{assert_close, cpus, noise, softmax};

    fn plain(attention: &Attention) -> Vec<f32> {
        let shape = &attention.query.layout.shape;
        let group_size = shape[1] / attention.key.layout.shape[1];
        let mut out = Vec::new();
        for index in 0..shape[0] * shape[2] * shape[1] {
            let (batch, row, own) =
                (index / shape[1] / shape[2], index / shape[1] % shape[2], index % shape[1]);
            let [query, mask] = [&attention.query, &attention.mask].map(|view| head(view, batch, own));
            let [key, value] =
                [&attention.key, &attention.value].map(|view| head(view, batch, own / group_size));
            let product = |at| (0..shape[3]).map(|k| query.at(row, k) * key.at(at, k)).sum::<f32>();
            let scores: Vec<f64> =
                (0..key.rows()).map(|at| (product(at) * attention.scale + mask.at(row, at)).into()).collect();
            let guarded = |weight: f64| {
                if attention.guard && weight.is_nan() { 0.0 } else { weight as f32 }
            };
            let weights: Vec<f32> = softmax(&scores).into_iter().map(guarded).collect();
            let mix = |column| {
                weights.iter().enumerate().map(|(at, weight)| weight * value.at(at, column)).sum::<f32>()
            };
            out.extend((0..value.columns()).map(mix));
        }
        out
    }

    #[test]
    fn attention_matches_its_definition() {
        // batch, heads, groups, queries, keys, depth, width
        let cases = [
            [1, 1, 1, 1, 1, 1, 1],
            [2, 2, 2, 0, 3, 4, 4],
            [1, 2, 1, 3, 0, 4, 4],
            [2, 4, 2, 5, 17, 8, 9],
            [1, 1, 1, 110, 65, 32, 16],
        ];
        for case @ [batch, heads, groups, queries, keys, depth, width] in cases {
            let values = noise(8000, 1);
            let view = |shape: [usize; 4], offset| View {
                values: &values,
                layout: Layout { offset, ..Layout::dense(&shape).permuted(&[0, 2, 1, 3]) },
            };
            for (hidden, guard) in [(f32::MIN, false), (f32::NEG_INFINITY, false), (f32::NEG_INFINITY, true)]
            {
                // Query 0 sees nothing, and each later one a key more.
                let mask: Vec<f32> =
                    (0..queries * keys).map(|at| if at % keys < at / keys { 0.0 } else { hidden }).collect();
                let attention = Attention {
                    query: view([batch, queries, heads, depth], 0),
                    key: view([batch, keys, groups, depth], 1000),
                    value: view([batch, keys, groups, width], 2001),
                    mask: View {
                        values: &mask,
                        layout: Layout::dense(&[queries, keys]).broadcast(&[batch, heads, queries, keys]),
                    },
                    scale: 0.7,
                    guard,
                };
                let expected = plain(&attention);
                for cpu in cpus() {
                    let mut out = vec![1.0; expected.len()];
                    attention.compute(&cpu, &mut out);
                    assert_close(&cpu, &out, &expected, 1e-5, (case, hidden, guard));
                }
            }
        }
    }
}
