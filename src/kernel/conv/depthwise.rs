//! Depthwise convolution with the windows that networks have: 3, 5 or 7 taps across, at a stride of
//! 1 or 2. Others go to `channelwise`.
//!
//! A tile is a few pixels of one row, by one vector of channels. It keeps a row of taps in registers,
//! so that each input is loaded once for all the windows that it lies in.

use std::ops::Range;

use super::output::Output;
use super::tile::LINE;
use super::{Images, Slide};
use crate::kernel::Cpu;
use crate::kernel::simd::{Isa, Vector, dispatch, prefetch};

/// Pixels in a tile. With the widest row of taps and one input, they fill 16 registers.
const PIXELS: usize = 8;

/// Whether this kernel can do the convolution.
pub(super) fn takes(cpu: &Cpu, channels: usize, [_, columns]: [Slide; 2]) -> bool {
    let is_usual = matches!((columns.taps, columns.stride), (3 | 5, 1 | 2) | (7, 1));
    is_usual && columns.dilation == 1 && channels >= cpu.level().lanes()
}

/// `weights` has a row of channels for each tap.
pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    weights: &[f32],
    slides: [Slide; 2],
    output: Output,
) {
    let [rows, columns] = slides;
    assert!(takes(cpu, input.channels, slides));
    assert!(weights.len() >= rows.taps * columns.taps * input.channels);
    let across = columns.outputs.div_ceil(PIXELS);
    let tiles = input.batch * rows.outputs * across;
    let grain = cpu.grain(
        tiles,
        PIXELS * input.channels * rows.taps * columns.taps / 6,
    );
    input.with_dense(cpu, |input| {
        let depthwise = Depthwise {
            input,
            weights,
            slides,
            output,
        };
        cpu.run(tiles.div_ceil(grain), &|task| {
            let tiles = task * grain..tiles.min((task + 1) * grain);
            match (columns.taps, columns.stride) {
                (3, 1) => dispatch!(cpu.level(), isa => depthwise.run::<_, 3, 1>(isa, tiles)),
                (3, _) => dispatch!(cpu.level(), isa => depthwise.run::<_, 3, 2>(isa, tiles)),
                (5, 1) => dispatch!(cpu.level(), isa => depthwise.run::<_, 5, 1>(isa, tiles)),
                (5, _) => dispatch!(cpu.level(), isa => depthwise.run::<_, 5, 2>(isa, tiles)),
                _ => dispatch!(cpu.level(), isa => depthwise.run::<_, 7, 1>(isa, tiles)),
            }
        });
    });
}

#[derive(Clone, Copy)]
struct Depthwise<'a> {
    input: Images<'a>,
    weights: &'a [f32],
    slides: [Slide; 2],
    output: Output<'a>,
}

/// What the windows of a tile cover of the image.
struct Tile {
    /// The first row inside, at the leftmost column of the first window, which may lie outside.
    inputs: *const f32,
    /// The taps for that row.
    weights: *const f32,
    rows: usize,
    /// A bit for each column from there on that lies inside.
    inside: u32,
}

impl Depthwise<'_> {
    /// Computes some tiles, which are counted along rows. No two calls may overlap.
    #[inline(always)]
    fn run<I: Isa, const TAPS: usize, const STRIDE: usize>(self, isa: I, tiles: Range<usize>) {
        let Self {
            input,
            slides: [rows, columns],
            output,
            ..
        } = self;
        let channels = input.channels;
        let row_step = self.row_step();
        let span = (PIXELS - 1) * STRIDE + TAPS;
        let across = columns.outputs.div_ceil(PIXELS);
        assert!(input.values.len() >= input.batch * input.height * input.width * channels);
        for number in tiles {
            let row = number / across;
            let x = number % across * PIXELS;
            let y = row % rows.outputs;
            let down = rows.taps_inside(y, input.height);
            let top = if down.is_empty() {
                0
            } else {
                rows.position(y, down.start)
            };
            // Columns are counted from the start of the padding here.
            let left = x * STRIDE;
            let first = columns.before.saturating_sub(left).min(span);
            let end = (columns.before + input.width)
                .saturating_sub(left)
                .min(span);
            let corner = input.offset(row / rows.outputs, top, 0) + left * channels;
            let tile = Tile {
                inputs: input
                    .values
                    .as_ptr()
                    .wrapping_add(corner)
                    .wrapping_sub(columns.before.wrapping_mul(channels)),
                weights: self
                    .weights
                    .as_ptr()
                    .wrapping_add(down.start * TAPS * channels),
                rows: down.len(),
                inside: (1 << end) - (1 << first),
            };
            let pixels = (row * columns.outputs + x, 1);
            let count = PIXELS.min(columns.outputs - x);
            // A tile goes through its pixels once for each vector, which the CPU does not foresee. The
            // last rows of the next one are new to the cache, and so is its output.
            let newest = tile
                .inputs
                .wrapping_add(tile.rows.saturating_sub(1) * row_step + span * channels);
            let next_output = output.address(pixels.0 + PIXELS);
            for start in (0..channels).step_by(I::LANES) {
                for line in 0..PIXELS * STRIDE * I::LANES / LINE {
                    let ahead = newest.wrapping_add(start * PIXELS * STRIDE + line * LINE);
                    prefetch(ahead);
                    if rows.stride > 1 {
                        prefetch(ahead.wrapping_sub(row_step));
                    }
                }
                for line in 0..PIXELS * I::LANES / LINE {
                    prefetch(next_output.wrapping_add(start * PIXELS + line * LINE));
                }
                // The last vector overlaps the one before it, and gives the same values there.
                let channel = start.min(channels - I::LANES);
                // SAFETY: the tile has only rows and columns that lie inside, and this call alone has it.
                unsafe {
                    let sums = self.sums::<I, TAPS, STRIDE>(isa, &tile, channel);
                    if count == PIXELS {
                        output.store(isa, pixels, channel..channel + I::LANES, &sums);
                    } else {
                        let spilled = sums;
                        output.store(isa, pixels, channel..channel + I::LANES, &spilled[..count]);
                    }
                }
            }
        }
    }

    /// Floats from one row of a window to the next. If that overflows, no second row lies inside.
    #[inline(always)]
    fn row_step(&self) -> usize {
        let row_len = self.input.width * self.input.channels;
        self.slides[0].dilation.wrapping_mul(row_len)
    }

    /// # Safety
    /// The rows and columns of `tile` must lie inside the image, and have a whole vector from `channel` on.
    #[inline(always)]
    unsafe fn sums<I: Isa, const TAPS: usize, const STRIDE: usize>(
        &self,
        isa: I,
        tile: &Tile,
        channel: usize,
    ) -> [I::Vector; PIXELS] {
        let channels = self.input.channels;
        let row_step = self.row_step();
        let mut sums = [isa.splat(0.0); PIXELS];
        let mut inputs = tile.inputs.wrapping_add(channel);
        let mut weights = tile.weights.wrapping_add(channel);
        for _ in 0..tile.rows {
            let mut taps = [isa.splat(0.0); TAPS];
            for tap in &mut taps {
                // SAFETY: the row is one of the filter's.
                *tap = unsafe { isa.read(weights) };
                weights = weights.wrapping_add(channels);
            }
            let mut pixel = inputs;
            // Written out, so that every index is a constant and the sums stay in registers.
            macro_rules! columns {
                ($($column:literal)*) => {$(
                    if $column < (PIXELS - 1) * STRIDE + TAPS && tile.inside & (1 << $column) != 0 {
                        // SAFETY: the caller's promise.
                        let value = unsafe { isa.read(pixel) };
                        for (window, sum) in sums.iter_mut().enumerate() {
                            if let Some(&tap) = taps.get(usize::wrapping_sub($column, window * STRIDE)) {
                                *sum = value.mul_add(tap, *sum);
                            }
                        }
                    }
                    pixel = pixel.wrapping_add(channels);
                )*};
            }
            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
            let _ = pixel;
            inputs = inputs.wrapping_add(row_step);
        }
        sums
    }
}
