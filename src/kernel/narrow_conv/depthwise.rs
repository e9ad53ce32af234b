//! Convolutions of each channel by itself.
//!
//! Each panel has its own canvas. A word of that holds one channel of two or four pixels, a tap
//! apart, so that one instruction takes as many taps of a row.

use super::Job;
use super::patch::{Patch, Pixels};
use super::tile::{Arithmetic, Grid, Windows};
use crate::kernel::conv::tile::VECTORS;
use crate::kernel::simd::{Narrow, Words, dispatch};
use crate::kernel::{Cpu, with_scratch};

/// The pixels of a patch, for each channel of a panel: CPUs with wider registers have larger caches.
/// Fewer would draw too many of its rows twice. Fitted to MobileNetV2.
const PIXELS_PER_CHANNEL: usize = 28;

/// The channels of `pixels` must be adjacent. `flip` makes terms of them, and `zero` is one already.
pub fn convolve(cpu: &Cpu, job: &Job, pixels: Pixels<u8>, (flip, zero): (u8, u8)) {
    assert!(pixels.strides[3] == 1 || pixels.shape[3] == 1);
    let filters = job.filters;
    let arithmetic = filters.arithmetic;
    let width = filters.width;
    let [down, across] = job.slides;
    // Windows start a stride apart and their words an even number of taps, so no other pixel starts a word.
    let step = if across.stride % 2 == 0 { 2 } else { 1 };
    let word_step = arithmetic.terms() * across.dilation / step;
    job.share_out(cpu, PIXELS_PER_CHANNEL * width, 1, &|patch, panels| {
        let pixel_bytes = 4 * width;
        let last_window = (patch.sides()[1] - 1) * across.stride / step;
        let columns = last_window + (filters.runs()[1] - 1) * word_step + 1;
        let row_bytes = columns * pixel_bytes;
        let starts = Grid {
            sides: patch.sides(),
            steps: [down.stride * row_bytes, across.stride / step * pixel_bytes],
        };
        let runs = Grid {
            sides: filters.runs(),
            steps: [down.dilation * row_bytes, word_step * pixel_bytes],
        };
        let windows = Windows::new(starts, runs, width);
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
                    dispatch!(job.level, isa => canvas.draw(isa, arithmetic, channels.start, words));
                    arithmetic.multiply_channelwise(job.level, &windows, words, filters.panel(panel), sums);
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
    /// Input pixels from one column to the next, and from one term of a word to the next.
    step: usize,
    apart: usize,
    flip: u8,
    zero: u8,
}

impl Canvas<'_> {
    /// Fills `words` with one panel of channels, from `first` on.
    #[inline(always)]
    fn draw<I: Narrow>(self, isa: I, arithmetic: Arithmetic, first: usize, words: &mut [u32]) {
        match (arithmetic, self.step, self.apart) {
            (Arithmetic::Quads, 1, 1) => self.slide::<I, 4, 1>(isa, first, words),
            (Arithmetic::Quads, 2, 1) => self.slide::<I, 4, 2>(isa, first, words),
            (Arithmetic::Pairs, 1, 1) => self.slide::<I, 2, 1>(isa, first, words),
            (Arithmetic::Pairs, ..) => self.slide::<I, 2, 2>(isa, first, words),
            _ => unreachable!("dilated filters are packed in pairs"),
        }
    }

    /// Makes each word of `TERMS` from the one before it, by shifting in `FRESH` pixels.
    #[inline(always)]
    fn slide<I: Narrow, const TERMS: usize, const FRESH: usize>(
        self,
        isa: I,
        first: usize,
        words: &mut [u32],
    ) {
        let panel = VECTORS * I::LANES;
        let [_, height, width, _] = self.pixels.shape;
        let [image_step, row_step, pixel_step, _] = self.pixels.strides;
        let in_each_term = if TERMS == 4 { 0x0101_0101 } else { 0x0001_0001 };
        let flips = u32::from(self.flip) * in_each_term;
        'rows: for (row, line) in words.chunks_exact_mut(self.columns * panel).enumerate() {
            let y = self.patch.origin(0).wrapping_add(row);
            if y >= height || width == 0 {
                line.fill(u32::from(self.zero) * in_each_term);
                continue;
            }
            let from = &self.pixels.values[self.patch.image * image_step + y * row_step + first..];
            let mut terms = [isa.words(0); VECTORS];
            let mut x = self.patch.origin(1);
            for _ in FRESH..TERMS {
                shift_in::<I, TERMS>(&mut terms, self.load(isa, from, x));
                x = x.wrapping_add(1);
            }
            // The columns whose fresh pixels have a whole panel each need no checks.
            let whole = (from.len() + pixel_step).saturating_sub(panel);
            let whole = whole.checked_div(pixel_step).unwrap_or(0).min(width);
            let whole = whole.saturating_sub((FRESH - 1) * self.apart);
            let mut places = line.chunks_exact_mut(panel);
            while let Some(mut place) = places.next() {
                while x < whole {
                    for fresh in 0..FRESH {
                        let pixel = from
                            .as_ptr()
                            .wrapping_add((x + fresh * self.apart) * pixel_step);
                        // SAFETY: `whole` leaves room for a panel at each of these pixels.
                        shift_in::<I, TERMS>(&mut terms, unsafe { read_panel(isa, pixel) });
                    }
                    store(isa, terms, flips, place);
                    x += self.step;
                    match places.next() {
                        Some(next) => place = next,
                        None => continue 'rows,
                    }
                }
                for fresh in 0..FRESH {
                    let pixel = self.load(isa, from, x.wrapping_add(fresh * self.apart));
                    shift_in::<I, TERMS>(&mut terms, pixel);
                }
                store(isa, terms, flips, place);
                x = x.wrapping_add(self.step);
            }
        }
    }

    /// A panel of pixel `x` of a row, which is padding if there is no such pixel.
    #[inline(always)]
    fn load<I: Narrow>(self, isa: I, row: &[u8], x: usize) -> [Words<I>; VECTORS] {
        if x < self.pixels.shape[2] {
            isa.load_bytes(&row[x * self.pixels.strides[2]..])
        } else {
            [isa.words((self.zero ^ self.flip).into()); VECTORS]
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

/// Drops the first term of each word, and makes `pixel` its last.
#[inline(always)]
fn shift_in<I: Narrow, const TERMS: usize>(
    terms: &mut [Words<I>; VECTORS],
    pixel: [Words<I>; VECTORS],
) {
    let bits = u32::BITS / TERMS as u32;
    for (terms, pixel) in terms.iter_mut().zip(pixel) {
        *terms = (*terms >> bits) + (pixel << (u32::BITS - bits));
    }
}

#[inline(always)]
fn store<I: Narrow>(isa: I, terms: [Words<I>; VECTORS], flips: u32, to: &mut [u32]) {
    for (vector, terms) in terms.into_iter().enumerate() {
        isa.store_words(terms ^ flips, &mut to[vector * I::LANES..]);
    }
}
