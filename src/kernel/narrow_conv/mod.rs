//! Convolutions of bytes, exact in 32 bits, and of floats that are rounded to `bf16`.
//!
//! A task takes a `patch` of output pixels, and draws the inputs that those read on a canvas, as the
//! terms that the instruction set multiplies. Then, for one panel of channels after another, a `tile`
//! makes the sums, which `finish` turns into the output while they are in the first-level cache.
//! `winograd` and `depthwise` are other ways to make the sums.
//!
//! Bytes are multiplied as they are, padding as the zero point `p`, and `p·Σw` is taken off at the end.

mod depthwise;
mod filters;
mod finish;
mod patch;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;

use std::ops::Range;

pub use filters::{NarrowFilters, Window};
pub use finish::Finish;
pub use patch::Pixels;
pub use tile::has_bf16;

use super::conv::Slide;
use super::conv::tile::MAX_ROWS;
use super::cpu::Disjoint;
use super::integer::dot::{self, dispatch_dot};
use super::simd::dispatch;
use super::{Cpu, Epilogue, Level, with_scratch};
use filters::Method;
use finish::Output;
use patch::{Patch, Patches};
use tile::{Arithmetic, Grid, Windows};

/// About how many bytes the canvas of a patch takes, if its pixels allow: part of the second-level cache.
const CANVAS_BYTES: usize = 64 << 10;

/// The pixels of a patch: enough to pay for reading the weights, and few enough for their sums to
/// stay in the first-level cache.
const PATCH_PIXELS: std::ops::RangeInclusive<usize> = 60..=240;

/// Bytes after a canvas, for the last word of a run to reach into. It meets weights of zero there.
const SLACK: usize = 4;

/// Images of bytes, less their zero point.
#[derive(Clone, Copy)]
pub struct ByteImages<'a> {
    pub pixels: Pixels<'a, u8>,
    /// Whether the bytes and the zero point are really `i8`.
    pub signed: bool,
    pub zero_point: u8,
}

/// Convolves `images` into the channels-last `out`, which holds what `finish` makes.
pub fn convolve_bytes(
    cpu: &Cpu,
    images: ByteImages,
    filters: &NarrowFilters,
    slides: [Slide; 2],
    finish: Finish,
    out: &mut [u8],
) {
    let level = cpu.level();
    let is_quads = filters.arithmetic == Arithmetic::Quads;
    let are_terms_signed = is_quads && dispatch_dot!(level, isa => dot::has_signed_inputs(isa));
    let flip = if images.signed == are_terms_signed {
        0
    } else {
        0x80
    };
    let zero = images.zero_point ^ flip;
    let number = if are_terms_signed {
        zero.cast_signed().into()
    } else {
        i32::from(zero)
    };
    let mut corrections: Vec<i32> = filters
        .sums
        .iter()
        .map(|sum| sum.wrapping_mul(-number))
        .collect();
    for (correction, bias) in corrections.iter_mut().zip(finish.bias.unwrap_or_default()) {
        *correction = correction.wrapping_add(*bias);
    }
    let (pixels, slides) = images.pixels.flattened(slides);
    let job = Job::new(
        level,
        pixels.shape,
        filters,
        slides,
        Some(&corrections),
        finish,
        out,
    );
    if filters.method == Method::Depthwise {
        return depthwise::convolve(cpu, &job, pixels, (flip, zero));
    }
    job.run(cpu, &|patch, canvas| {
        dispatch!(level, _isa => if is_quads {
            patch.draw(pixels, filters.pitch(), canvas, zero, #[inline(always)] |byte| byte ^ flip);
        } else {
            let canvas = bytemuck::cast_slice_mut(canvas);
            patch.draw(pixels, filters.pitch(), canvas, zero.into(), #[inline(always)] |byte| u16::from(byte ^ flip));
        });
    });
}

/// Convolves `pixels`, rounded to `bf16`, into the channels-last `out`. Sums are `f32`.
pub fn convolve_bf16(
    cpu: &Cpu,
    pixels: Pixels<f32>,
    filters: &NarrowFilters,
    slides: [Slide; 2],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    assert_eq!(filters.arithmetic, Arithmetic::Bf16);
    let finish = Finish {
        epilogue,
        ..Finish::default()
    };
    let (pixels, slides) = pixels.flattened(slides);
    let out = bytemuck::cast_slice_mut(out);
    let job = Job::new(
        cpu.level(),
        pixels.shape,
        filters,
        slides,
        None,
        finish,
        out,
    );
    job.run(cpu, &|patch, canvas| {
        let canvas = bytemuck::cast_slice_mut(canvas);
        dispatch!(cpu.level(), _isa => patch.draw(pixels, filters.pitch(), canvas, 0, tile::to_bf16));
    });
}

/// What the tasks of one convolution share.
struct Job<'a> {
    level: Level,
    batch: usize,
    filters: &'a NarrowFilters,
    slides: [Slide; 2],
    output: Output<'a>,
}

impl<'a> Job<'a> {
    fn new(
        level: Level,
        [batch, .., inputs]: [usize; 4],
        filters: &'a NarrowFilters,
        slides: [Slide; 2],
        corrections: Option<&'a [i32]>,
        finish: Finish<'a>,
        out: &'a mut [u8],
    ) -> Self {
        let window = &filters.window;
        let [channels, group_inputs, ..] = window.shape;
        assert_eq!(filters.width, tile::panel_width(level));
        assert_eq!(inputs, window.groups * group_inputs);
        assert_eq!(slides.map(|slide| slide.taps), window.taps());
        assert_eq!(slides.map(|slide| slide.stride), window.strides);
        assert_eq!(slides.map(|slide| slide.dilation), window.dilations);
        let count = batch * slides[0].outputs * slides[1].outputs * channels;
        assert_eq!(out.len(), count * finish.element_bytes());
        Self {
            level,
            batch,
            filters,
            slides,
            output: Output {
                finish,
                corrections,
                channels,
                bytes: Disjoint::new(out),
            },
        }
    }

    /// Calls `body` with each patch of about `pixels` and some of the panels, in parallel. The sides
    /// of a patch are whole `unit`s, but at the edge of the output.
    fn share_out(
        &self,
        cpu: &Cpu,
        pixels: usize,
        unit: usize,
        body: &(dyn Fn(&Patch, Range<usize>) + Sync),
    ) {
        let patches = Patches::new(self.batch, self.slides, pixels, unit);
        let panels = self.filters.panels();
        let count = patches.count();
        if count == 0 {
            return;
        }
        // Each part of the panels draws its own canvas, so they are split only to share out evenly.
        let panel_work = patches.pixels() * (self.filters.line_len() / 2 + 8);
        let wanted = (count * panels).div_ceil(cpu.grain(count * panels, panel_work));
        let is_even = count.is_multiple_of(cpu.threads()) && self.filters.is_small();
        let parts = if is_even {
            1
        } else {
            wanted.div_ceil(count).min(panels)
        };
        let grain = cpu.grain(count * parts, panel_work * panels / parts);
        cpu.run((count * parts).div_ceil(grain), &|task| {
            for item in task * grain..(count * parts).min((task + 1) * grain) {
                // Threads take different pixels, and so find the last layer's in their own caches,
                // unless it saves more for them to take different weights.
                let (patch, part) = if self.filters.is_small() {
                    (item / parts, item % parts)
                } else {
                    (item % count, item / count)
                };
                body(
                    &patches.at(patch),
                    panels * part / parts..panels * (part + 1) / parts,
                );
            }
        });
    }

    /// Computes the whole output from the canvases that `draw` fills.
    fn run(&self, cpu: &Cpu, draw: &(dyn Fn(&Patch, &mut [u8]) + Sync)) {
        let pixel_bytes = self.filters.pixel_bytes();
        let is_winograd = self.filters.method == Method::Winograd;
        let (pixels, unit) = if is_winograd {
            (winograd::patch_pixels(pixel_bytes), winograd::SIDE)
        } else {
            let fitting = CANVAS_BYTES / pixel_bytes;
            (fitting.clamp(*PATCH_PIXELS.start(), *PATCH_PIXELS.end()), 1)
        };
        self.share_out(cpu, pixels, unit, &|patch, panels| {
            let len = patch.canvas[0] * patch.canvas[1] * pixel_bytes;
            with_scratch(len + SLACK, |canvas| {
                draw(patch, &mut canvas[..len]);
                if is_winograd {
                    winograd::convolve(self, patch, canvas, panels);
                } else {
                    self.convolve_directly(patch, canvas, panels);
                }
            });
        });
    }

    fn convolve_directly(&self, patch: &Patch, canvas: &[u8], panels: Range<usize>) {
        let filters = self.filters;
        let [down, across] = self.slides;
        let pixel_bytes = filters.pixel_bytes();
        let row_bytes = patch.canvas[1] * pixel_bytes;
        let starts = Grid {
            sides: patch.sides(),
            steps: [down.stride * row_bytes, across.stride * pixel_bytes],
        };
        let runs = Grid {
            sides: filters.runs(),
            steps: [down.dilation * row_bytes, across.dilation * pixel_bytes],
        };
        let windows = Windows::new(starts, runs, filters.run_words());
        let group_bytes = filters.window.shape[1] * filters.arithmetic.term_bytes();
        self.with_sums(patch, |sums| {
            for panel in panels {
                let (group, channels) = filters.channels_of(panel);
                let inputs = &canvas[group * group_bytes..];
                filters.arithmetic.multiply(
                    self.level,
                    &windows,
                    inputs,
                    filters.panel(panel),
                    sums,
                );
                self.output.finish(self.level, patch, channels, sums);
            }
        });
    }

    /// Lends `body` room for the sums of one panel over `patch`.
    fn with_sums(&self, patch: &Patch, body: impl FnOnce(&mut [u32])) {
        let [rows, columns] = patch.sides();
        with_scratch((rows * columns + MAX_ROWS) * self.filters.width, body);
    }
}
