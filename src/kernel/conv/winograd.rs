//! Winograd's F(4x4, 3x3): a patch of 4x4 outputs for 36 multiplications a channel pair, not 144.
//!
//! Inputs and filters are seen as polynomials, evaluated at six points along each axis, multiplied
//! point by point, and interpolated back. Evaluated filters are four times the size of plain ones
//! and would come from main memory, so they are never stored: each panel is evaluated as it is
//! needed, a row of points at a time, into L1. The direct kernel thus shares the packed weights.

use std::ops::Range;

use super::output::Output;
use super::tile::{self, LINE, MAX_ROWS, VECTORS, with_rows};
use super::{Filters, Images, Slide};
use crate::kernel::cpu::Disjoint;
use crate::kernel::simd::{Isa, Vector, dispatch};
use crate::kernel::{Cpu, with_scratch};

/// Outputs along a side of a patch.
const PATCH: usize = 4;
/// Points along an axis: 0, ±[`NEAR`], ±[`FAR`] and infinity.
const SIDE: usize = 6;
const POINTS: usize = SIDE * SIDE;
/// These two round several times less than the textbook's 1 and 2, and have exact squares.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;

/// Input channels multiplied at once: a row of evaluated filters fills most of L1.
const DEPTH: usize = 64;
/// The most patches that share one evaluation of the filters: their sums stay in L2.
const BLOCK_PATCHES: usize = 64;
/// What evaluating the filters costs, in patches. Fitted to `cargo bench --bench conv`.
const FILTER_COST: usize = 4;
/// What the two transforms of a patch cost, in channels on either side. Fitted likewise.
const TRANSFORM_COST: usize = 12;

/// Whether this kernel can do the convolution, and in less time than the direct one.
pub(super) fn pays(batch: usize, filters: &Filters, slides: [Slide; 2]) -> bool {
    let fits = |slide: &Slide| (slide.taps, slide.stride, slide.dilation) == (3, 1, 1);
    let [rows, columns] = slides.map(|slide| slide.outputs);
    let patches = batch * rows.div_ceil(PATCH) * columns.div_ceil(PATCH);
    let pairs = (filters.inputs * filters.outputs) as f64;
    let transforms = (TRANSFORM_COST * (filters.inputs + filters.outputs)) as f64;
    let cost = (patches.max(4) + FILTER_COST) as f64 * pairs + patches as f64 * transforms;
    filters.groups == 1
        && slides.iter().all(fits)
        && POINTS as f64 * cost < (9 * batch * rows * columns) as f64 * pairs
}

pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    filters: &Filters,
    slides: [Slide; 2],
    output: Output,
) {
    let patches =
        input.batch * slides[0].outputs.div_ceil(PATCH) * slides[1].outputs.div_ceil(PATCH);
    input.with_dense(cpu, |input| {
        let run = |cpu: &Cpu, index: usize, blocks: usize| {
            let patches = patches * index / blocks..patches * (index + 1) / blocks;
            Block {
                input,
                filters,
                slides,
                patches,
                output,
            }
            .run(cpu);
        };
        // Threads take whole blocks if there are enough, and otherwise share the panels of each.
        let blocks = patches.div_ceil(BLOCK_PATCHES);
        if blocks >= cpu.threads() {
            let blocks = blocks.next_multiple_of(cpu.threads());
            cpu.run(blocks, &|index| run(&cpu.alone(), index, blocks));
        } else {
            for index in 0..blocks {
                run(cpu, index, blocks);
            }
        }
    });
}

/// Some patches, counted along rows and then through the batch.
///
/// Its evaluated inputs are laid out `[slab of DEPTH channels][point][patch][DEPTH]`, and the sums
/// of a panel `[point][patch][panel width]`.
struct Block<'a> {
    input: Images<'a>,
    filters: &'a Filters,
    slides: [Slide; 2],
    patches: Range<usize>,
    output: Output<'a>,
}

impl Block<'_> {
    fn run(&self, cpu: &Cpu) {
        let level = cpu.level();
        let count = self.patches.len();
        let slabs = self.filters.inputs.div_ceil(DEPTH);
        // A tile may read rows past the last patch. Their sums are dropped.
        let len = slabs * POINTS * self.point_stride(DEPTH) + MAX_ROWS * DEPTH;
        with_scratch(len, |inputs: &mut [f32]| {
            let shared = Disjoint::new(inputs);
            let grain = cpu.grain(count * slabs, POINTS * DEPTH);
            cpu.run((count * slabs).div_ceil(grain), &|task| {
                for item in task * grain..(count * slabs).min((task + 1) * grain) {
                    dispatch!(level, isa => self.evaluate_patch(isa, item / count, item % count, &shared));
                }
            });
            let width = self.filters.width;
            let weights_len = SIDE * (DEPTH * width + LINE);
            cpu.run(self.filters.panels(), &|panel| {
                with_scratch(
                    weights_len + POINTS * self.point_stride(width),
                    |scratch: &mut [f32]| {
                        let (weights, sums) = scratch.split_at_mut(weights_len);
                        dispatch!(level, isa => self.multiply(isa, panel, inputs, weights, sums));
                        dispatch!(level, isa => self.interpolate(isa, panel, sums));
                    },
                );
            });
        });
    }

    /// Floats from one point to the next, at `width` a patch. An odd number of lines spreads the
    /// points over the sets of the cache.
    #[inline(always)]
    fn point_stride(&self, width: usize) -> usize {
        ((self.patches.len() * width).div_ceil(LINE) | 1) * LINE
    }

    /// The image, row and column of the first output of a patch.
    #[inline(always)]
    fn corner(&self, patch: usize) -> (usize, usize, usize) {
        let down = self.slides[0].outputs.div_ceil(PATCH);
        let across = self.slides[1].outputs.div_ceil(PATCH);
        let row = (self.patches.start + patch) / across;
        let column = (self.patches.start + patch) % across;
        (row / down, row % down * PATCH, column * PATCH)
    }

    /// Evaluates one slab of one patch. No two calls may name the same.
    #[inline(always)]
    fn evaluate_patch<I: Isa>(&self, isa: I, slab: usize, patch: usize, inputs: &Disjoint<f32>) {
        static PADDING: [f32; DEPTH] = [0.0; DEPTH];
        let (image, top, left) = self.corner(patch);
        let depth = DEPTH.min(self.input.channels - slab * DEPTH);
        let mut pixels = [[&PADDING[..depth]; SIDE]; SIDE];
        for (row, pixels) in pixels.iter_mut().enumerate() {
            let y = (top + row).wrapping_sub(self.slides[0].before);
            for (column, pixel) in pixels.iter_mut().enumerate() {
                let x = (left + column).wrapping_sub(self.slides[1].before);
                if y < self.input.height && x < self.input.width {
                    *pixel = &self.input.values[self.input.offset(image, y, x) + slab * DEPTH..]
                        [..depth];
                }
            }
        }
        let stride = self.point_stride(DEPTH);
        let mut across = [[isa.splat(0.0); SIDE]; SIDE];
        for channel in (0..depth).step_by(I::LANES) {
            for (pixels, across) in pixels.iter().zip(&mut across) {
                let mut values = [isa.splat(0.0); SIDE];
                for (value, pixel) in values.iter_mut().zip(pixels) {
                    *value = if channel + I::LANES <= depth {
                        // SAFETY: every pixel was sliced to `depth`.
                        unsafe { isa.read(pixel.as_ptr().add(channel)) }
                    } else {
                        isa.load_padded(&pixel[channel..], 0.0)
                    };
                }
                *across = evaluate_input(isa, values);
            }
            for column in 0..SIDE {
                let values = evaluate_input(isa, column_of(&across, column));
                for (row, value) in values.into_iter().enumerate() {
                    let at =
                        (slab * POINTS + row * SIDE + column) * stride + patch * DEPTH + channel;
                    // SAFETY: this call alone has this slab of this patch.
                    isa.store(value, unsafe { inputs.slice(at..at + I::LANES) });
                }
            }
        }
    }

    /// Sums, at every point and patch, the products with one panel of filters.
    #[inline(always)]
    fn multiply<I: Isa>(
        &self,
        isa: I,
        panel: usize,
        inputs: &[f32],
        weights: &mut [f32],
        sums: &mut [f32],
    ) {
        let width = VECTORS * I::LANES;
        let channels = self.filters.inputs;
        let count = self.patches.len();
        let input_stride = self.point_stride(DEPTH);
        let sum_stride = self.point_stride(width);
        let plain = self.filters.panel(panel);
        let is_half = self.filters.channels_of(panel).1.len() <= I::LANES;
        for (slab, first) in (0..channels).step_by(DEPTH).enumerate() {
            let depth = DEPTH.min(channels - first);
            let taps = &plain[first * width..];
            let next = if first + depth < channels {
                (first + depth) * width
            } else {
                plain.len()
            };
            for row in 0..SIDE {
                isa.enter(
                    #[inline(always)]
                    || evaluate_filters(isa, taps, channels * width, depth * width, row, weights),
                );
                for (column, weights) in weights.chunks_exact(DEPTH * width + LINE).enumerate() {
                    let point = row * SIDE + column;
                    let inputs = &inputs[(slab * POINTS + point) * input_stride..];
                    let sums = &mut sums[point * sum_stride..][..count * width];
                    // The 36 points fetch the next slab's nine taps, a quarter of a tap each.
                    let ahead = next + (point / 4 * channels + point % 4 * DEPTH / 4) * width;
                    let mut ahead = plain.as_ptr().wrapping_add(ahead);
                    let mut patch = 0;
                    while patch < count {
                        let height = tile::next_height::<I>(count - patch);
                        let inputs = &inputs[patch * DEPTH..];
                        let sums = &mut sums[patch * width..][..height * width];
                        let weights = &weights[..depth * width];
                        with_rows!(I, height, ROWS => multiply_tile::<I, ROWS>(isa, inputs, (weights, is_half), sums, slab > 0, ahead));
                        ahead = ahead.wrapping_add(if width > LINE && patch == 0 {
                            DEPTH / 4 * LINE
                        } else {
                            0
                        });
                        patch += height;
                    }
                }
            }
        }
    }

    /// Turns the sums of one panel into outputs. No two calls may name the same panel.
    #[inline(always)]
    fn interpolate<I: Isa>(&self, isa: I, panel: usize, sums: &[f32]) {
        let width = VECTORS * I::LANES;
        let stride = self.point_stride(width);
        assert!(sums.len() >= POINTS * stride);
        let rows = self.slides[0].outputs;
        let columns = self.slides[1].outputs;
        let (_, channels) = self.filters.channels_of(panel);
        let output = self.output;
        let mut across = [[isa.splat(0.0); PATCH]; SIDE];
        for patch in 0..self.patches.len() {
            let (image, top, left) = self.corner(patch);
            for (vector, start) in channels.clone().step_by(I::LANES).enumerate() {
                for (row, across) in across.iter_mut().enumerate() {
                    let mut values = [isa.splat(0.0); SIDE];
                    for (column, value) in values.iter_mut().enumerate() {
                        let at = (row * SIDE + column) * stride + patch * width + vector * I::LANES;
                        // SAFETY: the stride holds a panel's width for every patch, and `sums`
                        // a stride for every point.
                        *value = unsafe { isa.read(sums.as_ptr().add(at)) };
                    }
                    *across = interpolate(isa, values);
                }
                for column in 0..PATCH.min(columns - left) {
                    let values = interpolate(isa, column_of(&across, column));
                    let pixels = ((image * rows + top) * columns + left + column, columns);
                    // SAFETY: patches do not overlap, and this call alone has this panel.
                    unsafe {
                        output.store(
                            isa,
                            pixels,
                            start..channels.end,
                            &values[..PATCH.min(rows - top)],
                        )
                    };
                }
            }
        }
    }
}

#[inline(always)]
fn column_of<T: Copy, const WIDTH: usize>(rows: &[[T; WIDTH]; SIDE], column: usize) -> [T; SIDE] {
    let [a, b, c, d, e, f] = rows;
    [
        a[column], b[column], c[column], d[column], e[column], f[column],
    ]
}

/// Sets `sums` to the product of some patches and `weights`, or adds that to them if `resume`.
#[inline(always)]
fn multiply_tile<I: Isa, const ROWS: usize>(
    isa: I,
    inputs: &[f32],
    (weights, is_half): (&[f32], bool),
    sums: &mut [f32],
    resume: bool,
    ahead: *const f32,
) {
    let width = VECTORS * I::LANES;
    let depth = DEPTH.min(weights.len() / width);
    let inputs = inputs[..ROWS * DEPTH].as_ptr();
    let rows = std::array::from_fn(|row| inputs.wrapping_add(row * DEPTH));
    let mut tile = [[isa.splat(0.0); VECTORS]; ROWS];
    for (row, tile) in tile.iter_mut().enumerate() {
        if resume && let Some(sums) = sums.get(row * width..(row + 1) * width) {
            *tile = [isa.load(sums), isa.load(&sums[I::LANES..])];
        }
    }
    // SAFETY: `inputs` was sliced to `ROWS` rows of `DEPTH`, and `depth` is what `weights` holds.
    unsafe {
        tile::accumulate_part(
            isa,
            &mut tile,
            rows,
            (weights.as_ptr(), is_half),
            depth,
            ahead,
        )
    };
    for (row, [low, high]) in tile.into_iter().enumerate() {
        if let Some(sums) = sums.get_mut(row * width..(row + 1) * width) {
            isa.store(low, sums);
            isa.store(high, &mut sums[I::LANES..]);
        }
    }
}

/// Evaluates a slab of filters at one `row` of points. Its nine `taps` are `len` long and `apart`.
#[inline(always)]
fn evaluate_filters<I: Isa>(
    isa: I,
    taps: &[f32],
    apart: usize,
    len: usize,
    row: usize,
    out: &mut [f32],
) {
    let stride = DEPTH * VECTORS * I::LANES + LINE;
    assert!(taps.len() >= 8 * apart + len && len <= stride && out.len() >= SIDE * stride);
    let point = isa.splat([0.0, NEAR, -NEAR, FAR, -FAR, 0.0][row]);
    macro_rules! each {
        ($tap:ident, $column:ident => $down:expr) => {
            for vector in 0..len / I::LANES {
                let at = vector * I::LANES;
                let mut $tap = [point; 9];
                for (tap, value) in $tap.iter_mut().enumerate() {
                    // SAFETY: every tap has `len` values.
                    *value = unsafe { isa.read(taps.as_ptr().add(tap * apart + at)) };
                }
                let mut values = [point; 3];
                for ($column, value) in values.iter_mut().enumerate() {
                    *value = $down;
                }
                for (column, value) in evaluate_filter(isa, values).into_iter().enumerate() {
                    // SAFETY: `out` has `SIDE` strides, each at least `len`.
                    unsafe { isa.write(value, out.as_mut_ptr().add(column * stride + at)) };
                }
            }
        };
    }
    match row {
        0 => each!(tap, column => tap[column]),
        5 => each!(tap, column => tap[6 + column]),
        _ => {
            each!(tap, column => tap[6 + column].mul_add(point, tap[3 + column]).mul_add(point, tap[column]))
        }
    }
}

/// `even ± point * odd`: a polynomial at a point and at its negative.
#[inline(always)]
fn mirrored<I: Isa>(isa: I, even: I::Vector, odd: I::Vector, point: f32) -> (I::Vector, I::Vector) {
    (
        odd.mul_add(isa.splat(point), even),
        odd.mul_add(isa.splat(-point), even),
    )
}

/// The polynomial with these coefficients at the six points.
#[inline(always)]
fn evaluate_filter<I: Isa>(isa: I, [first, middle, last]: [I::Vector; 3]) -> [I::Vector; SIDE] {
    let near = mirrored(
        isa,
        last.mul_add(isa.splat(NEAR * NEAR), first),
        middle,
        NEAR,
    );
    let far = mirrored(isa, last.mul_add(isa.splat(FAR * FAR), first), middle, FAR);
    [first, near.0, near.1, far.0, far.1, last]
}

/// For each point, the inputs weighted by the polynomial that vanishes at the other points.
#[inline(always)]
fn evaluate_input<I: Isa>(isa: I, x: [I::Vector; SIDE]) -> [I::Vector; SIDE] {
    let near = isa.splat(-NEAR * NEAR);
    let far = isa.splat(-FAR * FAR);
    let odd_near = x[1].mul_add(far, x[3]);
    let odd_far = x[1].mul_add(near, x[3]);
    let even_near = x[2].mul_add(far, x[4]);
    let even_far = x[2].mul_add(near, x[4]);
    let zero = x[0].mul_add(far, x[2]).mul_add(near, even_near);
    let infinity = odd_near.mul_add(near, x[3].mul_add(far, x[5]));
    let near = mirrored(isa, even_near, odd_near, NEAR);
    let far = mirrored(isa, even_far, odd_far, FAR);
    [zero, near.0, near.1, far.0, far.1, infinity]
}

/// Four outputs from the products at the six points. Each product is first divided by the value
/// at its point of the polynomial that vanishes at the others.
#[inline(always)]
fn interpolate<I: Isa>(isa: I, x: [I::Vector; SIDE]) -> [I::Vector; PATCH] {
    const GAP: f32 = FAR * FAR - NEAR * NEAR;
    let zero = isa.splat(1.0 / (NEAR * NEAR * FAR * FAR));
    let near = -0.5 / (NEAR * NEAR * GAP);
    let far = 0.5 / (FAR * FAR * GAP);
    let even_near = x[1] + x[2];
    let odd_near = x[1] - x[2];
    let even_far = x[3] + x[4];
    let odd_far = x[3] - x[4];
    [
        x[0].mul_add(
            zero,
            even_near.mul_add(isa.splat(near), even_far * isa.splat(far)),
        ),
        odd_near.mul_add(isa.splat(near * NEAR), odd_far * isa.splat(far * FAR)),
        (even_far - even_near) * isa.splat(0.5 / GAP),
        odd_near.mul_add(
            isa.splat(-0.5 * NEAR / GAP),
            odd_far.mul_add(isa.splat(0.5 * FAR / GAP), x[5]),
        ),
    ]
}
