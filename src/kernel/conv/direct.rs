//! Convolution as a product whose left operand is never built.
//!
//! In a padded channels-last image every window is the same few runs of adjacent floats, at fixed
//! offsets from its corner. A tile walks those runs for a few windows at once.

use std::ops::Range;

use smallvec::SmallVec;

use super::output::Output;
use super::tile::{self, LINE, MAX_ROWS, STEPS_PER_PREFETCH, VECTORS, with_rows};
use super::{Filters, Images, Slide};
use crate::kernel::Cpu;
use crate::kernel::simd::{Isa, dispatch};

/// The most pixels that meet one panel before the next: their input stays in L2, and the panel is
/// fetched once for all of them.
const BLOCK_PIXELS: usize = 240;

/// About how many floats of a large image are padded at once, so that they stay in the second-level cache.
const BAND_FLOATS: usize = 48 << 10;

struct Direct<'a> {
    /// Padded.
    input: Images<'a>,
    filters: &'a Filters,
    slides: [Slide; 2],
    /// Where each run starts, from the corner of its window. Ascending.
    runs: &'a [usize],
    run_len: usize,
    output: Output<'a>,
}

pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    filters: &Filters,
    slides: [Slide; 2],
    output: Output,
) {
    let [rows, columns] = slides;
    let row_floats = rows
        .stride
        .saturating_mul(input.width * input.channels)
        .max(1);
    let band_rows = (BAND_FLOATS / row_floats)
        .max(BLOCK_PIXELS.div_ceil(columns.outputs))
        .max(rows.taps);
    let bands = rows.outputs.div_ceil(band_rows);
    if input.batch * bands < 2 * cpu.threads() || bands == 1 {
        return convolve_whole(cpu, input, filters, slides, output);
    }
    let bands = bands.next_multiple_of(cpu.threads()).min(rows.outputs);
    cpu.run(input.batch * bands, &|task| {
        let image = task / bands;
        let [top, bottom] =
            [task % bands, task % bands + 1].map(|band| rows.outputs * band / bands);
        let (band, slide) = input.band(image, rows, top..bottom);
        let output = output.starting_at((image * rows.outputs + top) * columns.outputs);
        convolve_whole(&cpu.alone(), band, filters, [slide, columns], output);
    });
}

fn convolve_whole(cpu: &Cpu, input: Images, filters: &Filters, slides: [Slide; 2], output: Output) {
    let [rows, columns] = slides;
    let pixels = input.batch * rows.outputs * columns.outputs;
    let adjacent = filters.groups == 1 && columns.dilation == 1;
    let taps_per_run = if adjacent { columns.taps } else { 1 };
    input.with_padding(cpu, slides, |input| {
        let runs: SmallVec<[usize; 64]> = (0..rows.taps * columns.taps)
            .step_by(taps_per_run)
            .map(|tap| {
                input.offset(
                    0,
                    tap / columns.taps * rows.dilation,
                    tap % columns.taps * columns.dilation,
                )
            })
            .collect();
        let run_len = taps_per_run * filters.inputs;
        let direct = Direct {
            input,
            filters,
            slides,
            runs: &runs,
            run_len,
            output,
        };

        let panels = filters.panels();
        let blocks = pixels
            .div_ceil(BLOCK_PIXELS)
            .max(cpu.threads().div_ceil(panels));
        let block = pixels.div_ceil(blocks).next_multiple_of(MAX_ROWS);
        let items = pixels.div_ceil(block) * panels;
        let grain = cpu.grain(items, block * runs.len() * run_len);
        cpu.run(items.div_ceil(grain), &|task| {
            for item in task * grain..items.min((task + 1) * grain) {
                let start = item / panels * block;
                let block = start..pixels.min(start + block);
                dispatch!(cpu.level(), isa => direct.block(isa, block, item % panels));
            }
        });
    });
}

impl Direct<'_> {
    /// Computes the channels of one panel for `pixels`. No two calls may overlap.
    #[inline(always)]
    fn block<I: Isa>(&self, isa: I, pixels: Range<usize>, panel: usize) {
        let Self {
            input,
            slides: [rows, columns],
            output,
            ..
        } = *self;
        let step = input.offset(0, 0, columns.stride);
        let weights = self.filters.panel(panel);
        let (group, channels) = self.filters.channels_of(panel);
        let is_half = channels.len() <= I::LANES;
        let next = self.filters.panel((panel + 1) % self.filters.panels());
        let mut prefetched = 0;

        let mut x = pixels.start % columns.outputs;
        let row = pixels.start / columns.outputs;
        let mut y = row % rows.outputs;
        let mut image = row / rows.outputs;
        let first_channel = group * self.filters.inputs;
        let mut next_corner =
            input.offset(image, y * rows.stride, x * columns.stride) + first_channel;
        let mut pixel = pixels.start;
        let mut sums = [[isa.splat(0.0); MAX_ROWS]; VECTORS];
        while pixel < pixels.end {
            let height = tile::next_height::<I>(pixels.end - pixel);
            let mut corners = [0; MAX_ROWS];
            for corner in &mut corners[..height] {
                *corner = next_corner;
                next_corner += step;
                x += 1;
                if x == columns.outputs {
                    x = 0;
                    y += 1;
                    if y == rows.outputs {
                        y = 0;
                        image += 1;
                    }
                    next_corner = input.offset(image, y * rows.stride, 0) + first_channel;
                }
            }
            let ahead = next.get(prefetched..).unwrap_or(weights).as_ptr();
            prefetched += weights.len() / (VECTORS * I::LANES * STEPS_PER_PREFETCH) * LINE;
            with_rows!(I, height, ROWS => isa.enter(#[inline(always)] || self.tile::<I, ROWS>(isa, &corners, (weights, is_half), ahead, &mut sums)));
            for (sums, channel) in sums.iter().zip(channels.clone().step_by(I::LANES)) {
                // SAFETY: this call alone has this panel of these pixels.
                unsafe { output.store(isa, (pixel, 1), channel..channels.end, &sums[..height]) };
            }
            pixel += height;
        }
    }

    /// The sums of the windows at the first `ROWS` of `corners`.
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize>(
        &self,
        isa: I,
        corners: &[usize; MAX_ROWS],
        (weights, is_half): (&[f32], bool),
        ahead: *const f32,
        out: &mut [[I::Vector; MAX_ROWS]; VECTORS],
    ) {
        let reach = self.runs[self.runs.len() - 1] + self.run_len;
        let windows: [_; ROWS] =
            std::array::from_fn(|row| self.input.values[corners[row]..][..reach].as_ptr());
        let weights_per_run = self.run_len * VECTORS * I::LANES;
        assert_eq!(weights.len(), self.runs.len() * weights_per_run);
        let mut sums = [[isa.splat(0.0); VECTORS]; ROWS];
        for (index, &run) in self.runs.iter().enumerate() {
            let rows = windows.map(|window| window.wrapping_add(run));
            let panel = weights.as_ptr().wrapping_add(index * weights_per_run);
            let ahead = ahead.wrapping_add(index * self.run_len * (LINE / STEPS_PER_PREFETCH));
            // SAFETY: each window was sliced to the end of the last run, and the weights counted.
            unsafe {
                tile::accumulate_part(isa, &mut sums, rows, (panel, is_half), self.run_len, ahead)
            };
        }
        for (row, [low, high]) in sums.into_iter().enumerate() {
            out[0][row] = low;
            out[1][row] = high;
        }
    }
}
