//! Winograd's F(2x2, 3x3) in 16-bit integers: 16 products for 4 outputs, not 36, and still exact.
//!
//! The filter's transform is doubled along each axis, to be whole numbers, so the sums come out four
//! times too large. It pays where bytes must be widened to be multiplied, as then the transforms'
//! few more bits are free.

use std::ops::{Add, Range, Sub};

use super::Job;
use super::patch::Patch;
use super::tile::{Grid, Windows};
use crate::kernel::conv::tile::{MAX_ROWS, VECTORS};
use crate::kernel::simd::{Narrow, dispatch};
use crate::kernel::with_scratch;

/// Outputs along each side of a square, and the inputs that they read.
pub const SIDE: usize = 2;
pub const SPAN: usize = 4;

/// With fewer input channels, the transforms take longer than they save.
pub const MIN_INPUTS: usize = 16;

/// Channels that are transformed at once: a register of AVX2.
const RUN: usize = 16;

/// About how many bytes the transformed inputs of a patch take: half of the second-level cache.
const PATCH_BYTES: usize = 256 << 10;

/// Whether four times any sum fits an `i32`, if no channel's weights add up to more in magnitude.
pub fn is_exact(heaviest: u64) -> bool {
    4 * 255 * heaviest < 1 << 31
}

pub fn patch_pixels(pixel_bytes: usize) -> usize {
    SIDE * SIDE * (PATCH_BYTES / (SPAN * SPAN * pixel_bytes)).clamp(24, 60)
}

/// Fills `line`, as `[point][input]`, from the `weights` of one channel.
pub fn transform_filter(weights: &[i16], line: &mut [i16]) {
    let along = |[a, b, c]: [i16; 3]| [2 * a, a + b + c, a - b + c, 2 * c];
    let len = line.len() / (SPAN * SPAN);
    for (input, taps) in weights.as_chunks::<9>().0.iter().enumerate() {
        let rows = [0, 3, 6].map(|first| along([taps[first], taps[first + 1], taps[first + 2]]));
        for column in 0..SPAN {
            for (row, term) in along(rows.map(|row| row[column])).into_iter().enumerate() {
                line[(row * SPAN + column) * len + input] = term;
            }
        }
    }
}

/// Computes some `panels` of `patch`.
pub fn convolve(job: &Job, patch: &Patch, canvas: &[u8], panels: Range<usize>) {
    let filters = job.filters;
    let width = filters.width;
    let squares = patch.sides().map(|side| side.div_ceil(SIDE));
    let count = squares[0] * squares[1];
    let pitch = filters.pitch().next_multiple_of(RUN);
    // The spare line keeps the points out of one another's sets of the cache.
    let point_len = count * pitch + 2 * RUN;
    let products_len = (count + MAX_ROWS) * width;
    let starts = Grid {
        sides: [1, count],
        steps: [0, 2 * pitch],
    };
    let windows = Windows::new(starts, Grid::POINT, filters.run_words());
    with_scratch(SPAN * SPAN * point_len, |points: &mut [i16]| {
        let canvas = bytemuck::cast_slice(canvas);
        dispatch!(job.level, _isa => transform_inputs(canvas, patch, filters.pitch(), points));
        with_scratch(SPAN * SPAN * products_len, |products: &mut [u32]| {
            job.with_sums(patch, |sums| {
                for panel in panels {
                    let weights = filters.panel(panel).chunks(filters.run_words() * width);
                    for ((inputs, weights), products) in points.chunks(point_len).zip(weights).zip(products.chunks_mut(products_len)) {
                        let inputs = bytemuck::cast_slice(inputs);
                        filters.arithmetic.multiply(job.level, &windows, inputs, weights, products);
                    }
                    dispatch!(job.level, isa => transform_outputs(isa, products, patch.sides(), sums));
                    job.output.finish(job.level, patch, filters.channels_of(panel).1, sums);
                }
            });
        });
    });
}

/// Some channels of a pixel, in a form that compilers vectorize.
#[derive(Clone, Copy)]
struct Terms([i16; RUN]);

impl Add for Terms {
    type Output = Self;

    #[inline(always)]
    fn add(mut self, other: Self) -> Self {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.wrapping_add(other);
        }
        self
    }
}

impl Sub for Terms {
    type Output = Self;

    #[inline(always)]
    fn sub(mut self, other: Self) -> Self {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.wrapping_sub(other);
        }
        self
    }
}

/// The transform of inputs along one axis.
#[inline(always)]
fn to_points([a, b, c, d]: [Terms; SPAN]) -> [Terms; SPAN] {
    [a - c, b + c, c - b, b - d]
}

/// The transform of products along one axis.
#[inline(always)]
fn from_points<T: Copy + Add<Output = T> + Sub<Output = T>>([a, b, c, d]: [T; SPAN]) -> [T; SIDE] {
    [a + b + c, b - c - d]
}

/// Fills `points`, as `[point][square][channel]`, from a canvas of at least [`RUN`] `channels`.
#[inline(always)]
fn transform_inputs(canvas: &[i16], patch: &Patch, channels: usize, points: &mut [i16]) {
    let [down, across] = patch.sides().map(|side| side.div_ceil(SIDE));
    let pitch = channels.next_multiple_of(RUN);
    let point_len = points.len() / (SPAN * SPAN);
    let row_len = patch.canvas[1] * channels;
    for square in 0..down * across {
        let corner = square / across * SIDE * row_len + square % across * SIDE * channels;
        for first in (0..channels).step_by(RUN) {
            // The last run ends at the last channel, and so may do some again.
            let first = first.min(channels - RUN);
            let mut rows = [[Terms([0; RUN]); SPAN]; SPAN];
            for (y, row) in rows.iter_mut().enumerate() {
                for (x, terms) in row.iter_mut().enumerate() {
                    terms.0.copy_from_slice(
                        &canvas[corner + y * row_len + x * channels + first..][..RUN],
                    );
                }
                *row = to_points(*row);
            }
            #[expect(clippy::needless_range_loop, reason = "it walks the columns")]
            for x in 0..SPAN {
                let column = to_points([rows[0][x], rows[1][x], rows[2][x], rows[3][x]]);
                for (y, terms) in column.into_iter().enumerate() {
                    let place = (y * SPAN + x) * point_len + square * pitch + first;
                    points[place..][..RUN].copy_from_slice(&terms.0);
                }
            }
        }
    }
}

/// Fills `sums`, which has a row for each pixel, from `products` as `[point][square][channel]`.
#[inline(always)]
fn transform_outputs<I: Narrow>(
    isa: I,
    products: &[u32],
    [rows, columns]: [usize; 2],
    sums: &mut [u32],
) {
    let width = VECTORS * I::LANES;
    let point_len = products.len() / (SPAN * SPAN);
    assert!(rows.div_ceil(SIDE) * columns.div_ceil(SIDE) * width <= point_len);
    let mut square = products.as_ptr();
    for top in (0..rows).step_by(SIDE) {
        for left in (0..columns).step_by(SIDE) {
            for vector in 0..VECTORS {
                let mut halves = [[isa.words(0); SIDE]; SPAN];
                for (y, half) in halves.iter_mut().enumerate() {
                    let mut row = [isa.words(0); SPAN];
                    for (x, words) in row.iter_mut().enumerate() {
                        let place = (y * SPAN + x) * point_len + vector * I::LANES;
                        // SAFETY: the assertion gives each point a row for each square.
                        *words = unsafe { isa.read_words(square.add(place)) };
                    }
                    *half = from_points(row);
                }
                #[expect(clippy::needless_range_loop, reason = "it walks the columns")]
                for x in 0..SIDE {
                    let column =
                        from_points([halves[0][x], halves[1][x], halves[2][x], halves[3][x]]);
                    for (y, fourfold) in column.into_iter().enumerate() {
                        if top + y < rows && left + x < columns {
                            // A signed shift, by way of an unsigned one.
                            let sum = ((fourfold ^ (1 << 31)) >> 2) - (1 << 29);
                            let place =
                                ((top + y) * columns + left + x) * width + vector * I::LANES;
                            isa.store_words(sum, &mut sums[place..]);
                        }
                    }
                }
            }
            square = square.wrapping_add(width);
        }
    }
}
