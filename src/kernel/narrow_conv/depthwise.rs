//! Convolutions of each channel by itself.
//!
//! Each panel has its own canvas. A word of that holds one channel of two pixels, a tap apart, so
//! that one instruction takes two taps of a row.

use super::Job;
use super::patch::{Patch, Pixels};
use super::tile::{self, Windows};
use crate::kernel::conv::tile::VECTORS;
use crate::kernel::simd::{Narrow, Words, dispatch};
use crate::kernel::{Cpu, with_scratch};

/// The pixels of a patch. More would push the canvas out of the first-level cache, and fewer would
/// draw too many of its rows twice. Fitted to MobileNetV2.
const PATCH_PIXELS: usize = 448;

/// The channels of `pixels` must be adjacent. `flip` makes them unsigned, and `zero` is so already.
pub fn convolve(cpu: &Cpu, job: &Job, pixels: Pixels<u8>, (flip, zero): (u8, u8)) {
    assert!(pixels.strides[3] == 1 || pixels.shape[3] == 1);
    let filters = job.filters;
    let width = filters.width;
    let [down, across] = job.slides;
    // Windows start a stride apart and their pairs two taps apart, so no other pixel starts a pair.
    let step = if across.stride % 2 == 0 { 2 } else { 1 };
    job.share_out(cpu, PATCH_PIXELS, 1, &|patch, panels| {
        let columns = patch.canvas[1].div_ceil(step);
        let pixel_bytes = 4 * width;
        let row_bytes = columns * pixel_bytes;
        let windows = Windows::new(
            tile::grid(patch.sides(), [down.stride * row_bytes, across.stride / step * pixel_bytes]),
            tile::grid(filters.runs(), [down.dilation * row_bytes, 2 * across.dilation / step * pixel_bytes]),
            width,
        );
        let canvas = Canvas {
            pixels,
            patch,
            columns,
            step,
            apart: across.dilation,
            flip,
            zero,
        };
        with_scratch(patch.canvas[0] * columns * width, |words| {
            job.with_sums(patch, |sums| {
                for panel in panels {
                    let (_, channels) = filters.channels_of(panel);
                    dispatch!(job.level, isa => canvas.draw(isa, channels.start, words));
                    dispatch!(job.level, isa => windows.multiply_channelwise(isa, words, filters.panel(panel), sums));
                    job.output.finish(job.level, patch, channels, sums);
                }
            });
        });
    });
}

#[derive(Clone, Copy)]
struct Canvas<'a> {
    pixels: Pixels<'a, u8>,
    patch: &'a Patch,
    columns: usize,
    /// Input pixels from one column to the next, and from the first of a pair to the second.
    step: usize,
    apart: usize,
    flip: u8,
    zero: u8,
}

impl Canvas<'_> {
    /// A panel of pixel `x` of a row, which is padding if there is no such pixel.
    #[inline(always)]
    fn load<I: Narrow>(self, isa: I, row: &[u8], x: usize) -> [Words<I>; VECTORS] {
        if x < self.pixels.shape[2] {
            isa.load_bytes(&row[x * self.pixels.strides[2]..])
        } else {
            [isa.words((self.zero ^ self.flip).into()); VECTORS]
        }
    }

    /// Fills `words` with one panel of channels, from `first` on.
    #[inline(always)]
    fn draw<I: Narrow>(self, isa: I, first: usize, words: &mut [u32]) {
        let panel = VECTORS * I::LANES;
        let [_, height, width, _] = self.pixels.shape;
        let [image_step, row_step, pixel_step, _] = self.pixels.strides;
        let flips = u32::from(self.flip) * 0x0001_0001;
        'rows: for (row, line) in words.chunks_exact_mut(self.columns * panel).enumerate() {
            let y = self.patch.origin(0).wrapping_add(row);
            if y >= height || width == 0 {
                line.fill(u32::from(self.zero) * 0x0001_0001);
                continue;
            }
            let from = &self.pixels.values[self.patch.image * image_step + y * row_step + first..];
            // The columns that have two pixels with a whole panel each need no checks.
            let whole = (from.len() + pixel_step)
                .saturating_sub(panel)
                .checked_div(pixel_step);
            let whole = whole.unwrap_or(0).min(width).saturating_sub(self.apart);
            let mut x = self.patch.origin(1);
            let mut pairs = line.chunks_exact_mut(panel);
            while let Some(mut pair) = pairs.next() {
                while x < whole {
                    let left = from.as_ptr().wrapping_add(x * pixel_step);
                    let right = left.wrapping_add(self.apart * pixel_step);
                    // SAFETY: both pixels are below `whole + apart`.
                    let (left, right) = unsafe { (read_panel(isa, left), read_panel(isa, right)) };
                    store_pairs(isa, left, right, flips, pair);
                    x += self.step;
                    match pairs.next() {
                        Some(next) => pair = next,
                        None => continue 'rows,
                    }
                }
                let left = self.load(isa, from, x);
                let right = self.load(isa, from, x.wrapping_add(self.apart));
                store_pairs(isa, left, right, flips, pair);
                x = x.wrapping_add(self.step);
            }
        }
    }
}

/// # Safety
/// `from` must be valid for reading a panel of bytes.
#[inline(always)]
unsafe fn read_panel<I: Narrow>(isa: I, from: *const u8) -> [Words<I>; VECTORS] {
    // SAFETY: the caller's promise.
    unsafe { [isa.read_bytes(from), isa.read_bytes(from.add(I::LANES))] }
}

#[inline(always)]
fn store_pairs<I: Narrow>(
    isa: I,
    left: [Words<I>; VECTORS],
    right: [Words<I>; VECTORS],
    flips: u32,
    to: &mut [u32],
) {
    for vector in 0..VECTORS {
        let both = (left[vector] + (right[vector] << 16)) ^ flips;
        isa.store_words(both, &mut to[vector * I::LANES..]);
    }
}
