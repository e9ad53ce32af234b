//! Scaled dot-product attention, a band of queries at a time.
//!
//! Heads are read where they lie, under any strides. Only the scores of one band of queries with one
//! block of keys exist at once.

mod band;
mod single;

use std::ops::Range;

use band::{Band, max_queries, scratch_len};

use super::copy::copy_matrix;
use super::simd::dispatch;
use super::{Cpu, Level, Matrix, MatrixMut, View, with_scratch};

/// `softmax(scale * query * transposed key + mask) * value`.
pub struct Attention<'a> {
    /// `[batch, heads, queries, depth]`.
    pub query: View<'a, f32>,
    /// `[batch, groups, keys, depth]`. Consecutive heads share a group.
    pub key: View<'a, f32>,
    /// `[batch, groups, keys, width]`.
    pub value: View<'a, f32>,
    /// `[batch, heads, queries, keys]`.
    pub mask: View<'a, f32>,
    /// `[batch, heads, queries, 1]`: the last key that each query sees, if it does not see them all.
    pub last_keys: Option<View<'a, i64>>,
    pub scale: f32,
    /// Whether probabilities that are NaN become zero.
    pub guard: bool,
}

/// The matrix of one head.
fn head<'a>(view: &View<'a, f32>, batch: usize, head: usize) -> Matrix<'a> {
    let (shape, strides) = (&view.layout.shape, &view.layout.strides);
    let start = view.layout.offset + batch * strides[0] + head * strides[1];
    Matrix::strided(
        view.values.get(start..).unwrap_or_default(),
        shape[2],
        shape[3],
        strides[2],
        strides[3],
    )
}

impl Attention<'_> {
    /// Writes the result as `[batch, queries, heads, width]`, the order in which models go on to use it.
    pub fn compute(&self, cpu: &Cpu, out: &mut [f32]) {
        let [batches, heads, queries, depth] = self.query.layout.shape[..] else {
            panic!("a query has four axes")
        };
        let [_, groups, keys, width] = self.value.layout.shape[..] else {
            panic!("a value has four axes")
        };
        if out.is_empty() || keys == 0 {
            return out.fill(0.0);
        }
        if self.is_single(cpu.level().lanes()) {
            self.compute_single(cpu, out);
            // Which NaNs the guard hides takes a closer look, and there seldom are any.
            if !self.guard || !out.iter().any(|value| value.is_nan()) {
                return;
            }
        }
        let (count, group_size) = (batches * groups, heads / groups);
        // The queries of a head are split only when there are too few heads to share out evenly.
        let uneven = !count.is_multiple_of(cpu.threads()) && count < 4 * cpu.threads();
        let parts = if uneven {
            cpu.threads()
                .min(queries.div_ceil(max_queries(cpu.level())))
        } else {
            1
        };
        let work = (group_size * queries / parts / 16 + 1) * keys * (depth + width);
        let grain = cpu.grain(count * parts, work);
        let out = MatrixMut::new(out, batches * queries, heads * width);
        cpu.run((count * parts).div_ceil(grain), &|task| {
            for item in task * grain..(count * parts).min((task + 1) * grain) {
                let (batch, group, part) =
                    (item / parts / groups, item / parts % groups, item % parts);
                let (first, end) = (queries * part / parts, queries * (part + 1) / parts);
                let rows = batch * queries + first..batch * queries + end;
                let columns = group * group_size * width..(group + 1) * group_size * width;
                // SAFETY: each item has its own queries of its own group of heads.
                self.compute_group(cpu.level(), (batch, group, first), unsafe {
                    out.alias(rows, columns)
                });
            }
        });
    }

    /// How many keys a query sees, unless all queries see them all.
    fn count_seen(&self, batch: usize, head: usize, query: usize) -> Option<usize> {
        let View { values, layout } = self.last_keys.as_ref()?;
        let keys = self.key.layout.shape[2] as i64;
        let start = layout.offset + batch * layout.strides[0] + head * layout.strides[1];
        let last = values[start + query * layout.strides[2]];
        Some((last.clamp(-1, keys - 1) + 1) as usize)
    }

    /// How many keys each of some queries sees, or nothing if they see them all.
    fn keys_seen(&self, batch: usize, head: usize, queries: Range<usize>) -> Vec<usize> {
        let counts = queries.map_while(|query| self.count_seen(batch, head, query));
        counts.collect()
    }

    /// Fills `out` with the heads of one group, for the queries from `first` on.
    fn compute_group(
        &self,
        level: Level,
        (batch, group, first): (usize, usize, usize),
        mut out: MatrixMut,
    ) {
        let (key, value) = (
            head(&self.key, batch, group),
            head(&self.value, batch, group),
        );
        let (keys, depth, width) = (key.rows(), key.columns(), value.columns());
        let (queries, group_size, lanes) = (out.rows(), out.columns() / width, level.lanes());
        let (vectors, bands) = (
            queries.div_ceil(lanes),
            queries.div_ceil(max_queries(level)),
        );
        // Rows that lie far apart crowd a few sets of the cache, so those that are read often are copied.
        let copied = if bands * group_size > 2 { keys } else { 0 };
        let band_len = scratch_len(level, depth, width);
        with_scratch(band_len + copied * (depth + width), |scratch| {
            let (scratch, copies) = scratch.split_at_mut(band_len);
            let (key_copy, value_copy) = copies.split_at_mut(copied * depth);
            let (key, value) = (
                compact(level, key, key_copy),
                compact(level, value, value_copy),
            );
            for member in 0..group_size {
                let [query, mask] = [&self.query, &self.mask]
                    .map(|view| head(view, batch, group * group_size + member));
                for index in 0..bands {
                    let [top, end] =
                        [index, index + 1].map(|at| queries.min(vectors * at / bands * lanes));
                    let rows = first + top..first + end;
                    let seen = self.keys_seen(batch, group * group_size + member, rows.clone());
                    // A band needs one key, even if all its queries are blind to that.
                    let keys = seen.iter().max().map_or(keys, |&most| most.max(1));
                    let band = Band {
                        level,
                        query: query.part(rows.clone(), 0..depth),
                        key: key.part(0..keys, 0..depth),
                        value: value.part(0..keys, 0..width),
                        mask: mask.part(rows, 0..keys),
                        seen: &seen,
                        scale: self.scale,
                        guard: self.guard,
                    };
                    let out = out.part(top..end, member * width..(member + 1) * width);
                    dispatch!(level, isa => band.compute(isa, scratch, out));
                }
            }
        });
    }
}

/// A dense copy of `matrix` in `room`, or the matrix itself if there is no room.
fn compact<'a>(level: Level, matrix: Matrix<'a>, room: &'a mut [f32]) -> Matrix<'a> {
    if room.is_empty() {
        return matrix;
    }
    copy_matrix(
        level,
        matrix,
        MatrixMut::new(room, matrix.rows(), matrix.columns()),
    );
    Matrix::new(room, matrix.rows(), matrix.columns())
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
            let (batch, row, own) = (
                index / shape[1] / shape[2],
                index / shape[1] % shape[2],
                index % shape[1],
            );
            let [query, mask] =
                [&attention.query, &attention.mask].map(|view| head(view, batch, own));
            let [key, value] =
                [&attention.key, &attention.value].map(|view| head(view, batch, own / group_size));
            let product = |at| {
                (0..shape[3])
                    .map(|k| query.at(row, k) * key.at(at, k))
                    .sum::<f32>()
            };
            let scores: Vec<f64> = (0..key.rows())
                .map(|at| (product(at) * attention.scale + mask.at(row, at)).into())
                .collect();
            let guarded = |weight: f64| {
                if attention.guard && weight.is_nan() {
                    0.0
                } else {
                    weight as f32
                }
            };
            let weights: Vec<f32> = softmax(&scores).into_iter().map(guarded).collect();
            let mix = |column| {
                weights
                    .iter()
                    .enumerate()
                    .map(|(at, weight)| weight * value.at(at, column))
                    .sum::<f32>()
            };
            out.extend((0..value.columns()).map(mix));
        }
        out
    }

    #[test]
    fn last_keys_hide_what_a_mask_would() {
        let values = noise(8000, 1);
        let view = |shape: [usize; 4], offset| View {
            values: &values,
            layout: Layout {
                offset,
                ..Layout::dense(&shape)
            },
        };
        // queries, keys, and the last key that the first query sees
        for case @ (queries, keys, first) in [
            (150, 160, 10),
            (70, 70, -3),
            (1, 80, 40),
            (1, 9, -1),
            (1, 200, 130),
            (5, 3, 0),
        ] {
            let last: Vec<i64> = (first..).take(queries).collect();
            let hidden = |at: usize| (at % keys) as i64 > last[at / keys];
            let mask = (0..queries * keys).map(|at| {
                if hidden(at) {
                    f32::NEG_INFINITY
                } else {
                    values[at % keys]
                }
            });
            let mask: Vec<f32> = mask.collect();
            let scores = [1, 2, queries, keys];
            let mut attention = Attention {
                query: view([1, 2, queries, 16], 0),
                key: view([1, 1, keys, 16], 1000),
                value: view([1, 1, keys, 16], 2001),
                mask: View {
                    values: &mask,
                    layout: Layout::dense(&[queries, keys]).broadcast(&scores),
                },
                last_keys: None,
                scale: 0.7,
                guard: true,
            };
            let expected = plain(&attention);
            attention.mask = View {
                values: &values,
                layout: Layout::dense(&[keys]).broadcast(&scores),
            };
            attention.last_keys = Some(View {
                values: &last,
                layout: Layout::dense(&[queries, 1]).broadcast(&[1, 2, queries, 1]),
            });
            for cpu in cpus() {
                let mut out = vec![1.0; expected.len()];
                attention.compute(&cpu, &mut out);
                assert_close(&cpu, &out, &expected, 1e-5, case);
            }
        }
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
            [1, 2, 1, 150, 151, 7, 11],
            [1, 1, 1, 20, 80, 0, 3],
            [2, 2, 1, 1, 23, 32, 16],
            [1, 4, 2, 1, 131, 16, 16],
            [1, 1, 1, 1, 27, 16, 208],
        ];
        for case @ [batch, heads, groups, queries, keys, depth, width] in cases {
            let values = noise(8000, 1);
            let view = |shape: [usize; 4], offset| View {
                values: &values,
                layout: Layout {
                    offset,
                    ..Layout::dense(&shape).permuted(&[0, 2, 1, 3])
                },
            };
            let masks = [
                (-0.5, false),
                (f32::MIN, false),
                (f32::NEG_INFINITY, false),
                (f32::NEG_INFINITY, true),
            ];
            for (hidden, guard) in masks {
                // Query 0 sees nothing, and each later one a key more, from the last back.
                let mask: Vec<f32> = (0..queries * keys)
                    .map(|at| {
                        if at % keys + at / keys >= keys {
                            0.0
                        } else {
                            hidden
                        }
                    })
                    .collect();
                let attention = Attention {
                    query: view([batch, queries, heads, depth], 0),
                    key: view([batch, keys, groups, depth], 1000),
                    value: view([batch, keys, groups, width], 2001),
                    mask: View {
                        values: &mask,
                        layout: Layout::dense(&[queries, keys])
                            .broadcast(&[batch, heads, queries, keys]),
                    },
                    last_keys: None,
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
