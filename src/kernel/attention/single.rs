//! The attention of a lone query, as in each step of decoding, where a band would fill one lane.

use super::band::Band;
use crate::kernel::norm::exponentiate;
use crate::kernel::simd::{Isa, Vector};

/// Keys or values taken at once, which hides the latency of their sums.
const TOGETHER: usize = 4;

impl Band<'_> {
    /// Whether [`Self::compute_single`] takes these operands on vectors of `lanes`.
    pub fn is_single(&self, lanes: usize) -> bool {
        let fits = [self.query, self.key, self.value]
            .iter()
            .all(|matrix| matrix.has_dense_rows() && matrix.columns().is_multiple_of(lanes));
        self.query.rows() == 1 && fits && self.seen != [0]
    }

    /// Fills `out`. `scores` is scratch, with a place for each key.
    #[inline(always)]
    pub fn compute_single<I: Isa>(&self, isa: I, scores: &mut [f32], out: &mut [f32]) {
        let (query, mut top) = (self.query.row(0), f32::NEG_INFINITY);
        for (key, score) in scores.iter_mut().enumerate() {
            let mut sum = isa.splat(0.0);
            for (query, key) in query
                .chunks_exact(I::LANES)
                .zip(self.key.row(key).chunks_exact(I::LANES))
            {
                sum = isa.load(query).mul_add(isa.load(key), sum);
            }
            *score = sum.reduce_sum() * self.scale + self.mask.at(0, key);
            top = if *score > top { *score } else { top };
        }
        let mut factor = 1.0 / exponentiate(isa, None, top, scores);
        if self.guard && factor.is_nan() {
            scores.fill(0.0);
            factor = 1.0;
        }
        out.fill(0.0);
        let (groups, rest) = scores.as_chunks::<TOGETHER>();
        for (index, &weights) in groups.iter().enumerate() {
            self.add_values(isa, index * TOGETHER, weights, out);
        }
        for (index, &weight) in rest.iter().enumerate() {
            self.add_values(isa, groups.len() * TOGETHER + index, [weight], out);
        }
        out.iter_mut().for_each(|sum| *sum *= factor);
    }

    /// Adds to `sums` the values from `first` on, times `weights`.
    #[inline(always)]
    fn add_values<I: Isa, const N: usize>(
        &self,
        isa: I,
        first: usize,
        weights: [f32; N],
        sums: &mut [f32],
    ) {
        let values: [_; N] = std::array::from_fn(|index| self.value.row(first + index));
        for (index, sums) in sums.chunks_exact_mut(I::LANES).enumerate() {
            let mut sum = isa.load(sums);
            for (value, weight) in values.iter().zip(weights) {
                sum = isa
                    .load(&value[index * I::LANES..])
                    .mul_add(isa.splat(weight), sum);
            }
            isa.store(sum, sums);
        }
    }
}
