//! Windows that keep channels apart: depthwise convolution and pooling.
//!
//! Each output folds the taps that fall inside the image, so padding is never read or built.

use super::output::Output;
use super::{Images, Slide};
use crate::kernel::simd::{Isa, MAX_LANES, Vector, dispatch};
use crate::kernel::{Cpu, Epilogue, math};

/// Vectors of channels folded at once, to hide the latency of each fold.
const VECTORS: usize = 4;

/// What a pooling window computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest value, or NaN if there is one. Padding is minus infinity.
    Max,
    /// The sum. Padding is zero.
    Sum,
}

/// Pools `input` into the channels-last `out`.
pub fn pool(cpu: &Cpu, pooling: Pooling, input: Images, slides: [Slide; 2], out: &mut [f32]) {
    assert_eq!(out.len(), input.batch * slides[0].outputs * slides[1].outputs * input.channels);
    if out.is_empty() {
        return;
    }
    Output::fill(cpu, out, input.channels, Epilogue::default(), |output| match pooling {
        Pooling::Max => slide(cpu, Max, input, slides, output),
        Pooling::Sum => slide(cpu, Sum, input, slides, output),
    });
}

/// Convolves each channel with its own filter. `weights` has a row of channels for each tap.
pub(super) fn convolve(cpu: &Cpu, input: Images, weights: &[f32], slides: [Slide; 2], output: Output) {
    assert!(weights.len() >= slides[0].taps * slides[1].taps * input.channels + MAX_LANES);
    slide(cpu, Weighted(weights), input, slides, output);
}

/// How the taps of a window combine.
trait Fold: Copy + Sync {
    const START: f32;

    /// Takes in `values`, whose weights, if any, are a vector from index `at`.
    ///
    /// # Safety
    /// `at` must be a tap times the channels, plus a channel.
    unsafe fn fold<I: Isa>(self, isa: I, so_far: I::Vector, values: I::Vector, at: usize) -> I::Vector;
}

#[derive(Clone, Copy)]
struct Max;

impl Fold for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    unsafe fn fold<I: Isa>(self, isa: I, so_far: I::Vector, values: I::Vector, _: usize) -> I::Vector {
        math::max(isa, so_far, values)
    }
}

#[derive(Clone, Copy)]
struct Sum;

impl Fold for Sum {
    const START: f32 = 0.0;

    #[inline(always)]
    unsafe fn fold<I: Isa>(self, _: I, so_far: I::Vector, values: I::Vector, _: usize) -> I::Vector {
        so_far + values
    }
}

/// A row of channels for each tap, and a spare vector.
#[derive(Clone, Copy)]
struct Weighted<'a>(&'a [f32]);

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;

    #[inline(always)]
    unsafe fn fold<I: Isa>(self, isa: I, so_far: I::Vector, values: I::Vector, at: usize) -> I::Vector {
        // SAFETY: the caller's promise, and the spare vector.
        values.mul_add(unsafe { isa.read(self.0.as_ptr().add(at)) }, so_far)
    }
}

fn slide<F: Fold>(cpu: &Cpu, fold: F, input: Images, slides: [Slide; 2], output: Output) {
    let [rows, columns] = slides;
    let pixels = input.batch * rows.outputs * columns.outputs;
    let grain = cpu.grain(pixels, input.channels.saturating_mul(rows.taps.saturating_mul(columns.taps)) / 4);
    input.with_dense(cpu, |input| {
        let sliding = Sliding { fold, input, slides, output };
        cpu.run(pixels.div_ceil(grain), &|task| {
            let (mut start, end) = (task * grain, pixels.min((task + 1) * grain));
            while start < end {
                let count = (end - start).min(columns.outputs - start % columns.outputs);
                dispatch!(cpu.level(), isa => sliding.run(isa, start, count));
                start += count;
            }
        });
    });
}

#[derive(Clone, Copy)]
struct Sliding<'a, F> {
    fold: F,
    input: Images<'a>,
    slides: [Slide; 2],
    output: Output<'a>,
}

/// The part of a window that lies inside the image.
struct Window<'a> {
    pixel: usize,
    /// From the first channel of its first tap to the last channel of its last.
    values: &'a [f32],
    first_tap: usize,
    rows: usize,
    columns: usize,
}

impl<F: Fold> Sliding<'_, F> {
    /// Computes `count` pixels of one row, from `start`. No two calls may overlap.
    #[inline(always)]
    fn run<I: Isa>(self, isa: I, start: usize, count: usize) {
        let Self { input, slides: [rows, columns], .. } = self;
        let (row, first) = (start / columns.outputs, start % columns.outputs);
        let (image, y) = (row / rows.outputs, row % rows.outputs);
        let down = rows.taps_inside(y, input.height);
        for (pixel, x) in (start..start + count).zip(first..) {
            let across = columns.taps_inside(x, input.width);
            let mut window = Window {
                pixel,
                values: &[],
                first_tap: down.start * columns.taps + across.start,
                rows: 0,
                columns: across.len(),
            };
            if !down.is_empty() && !across.is_empty() {
                let first =
                    input.offset(image, rows.position(y, down.start), columns.position(x, across.start));
                let last =
                    input.offset(image, rows.position(y, down.end - 1), columns.position(x, across.end - 1));
                (window.values, window.rows) = (&input.values[first..last + input.channels], down.len());
            }
            let mut channel = 0;
            while channel + VECTORS * I::LANES <= input.channels {
                self.vectors::<I, VECTORS, true>(isa, &window, channel);
                channel += VECTORS * I::LANES;
            }
            while channel + I::LANES <= input.channels {
                self.vectors::<I, 1, true>(isa, &window, channel);
                channel += I::LANES;
            }
            if channel < input.channels {
                self.vectors::<I, 1, false>(isa, &window, channel);
            }
        }
    }

    /// Folds `COUNT` vectors of a window from `channel`, which are `WHOLE` unless the channels end.
    #[inline(always)]
    fn vectors<I: Isa, const COUNT: usize, const WHOLE: bool>(
        &self,
        isa: I,
        window: &Window,
        channel: usize,
    ) {
        let Self { fold, input, slides: [rows, columns], output } = self;
        let mut folded = [isa.splat(F::START); COUNT];
        for row in 0..window.rows {
            for column in 0..window.columns {
                let at = input.offset(0, row * rows.dilation, column * columns.dilation) + channel;
                let weights = (window.first_tap + row * columns.taps + column) * input.channels + channel;
                for (vector, folded) in folded.iter_mut().enumerate() {
                    // SAFETY: the window was sliced to the end of its last tap, whole vectors lie
                    // within a pixel, and the tap is one of the filter's.
                    unsafe {
                        let values = match WHOLE {
                            true => isa.read(window.values.as_ptr().add(at + vector * I::LANES)),
                            false => isa.load_padded(&window.values[at..], 0.0),
                        };
                        *folded = fold.fold(isa, *folded, values, weights + vector * I::LANES);
                    }
                }
            }
        }
        let len = if WHOLE { I::LANES } else { input.channels - channel };
        for (vector, folded) in folded.into_iter().enumerate() {
            // SAFETY: this call of `run` alone has the pixel.
            unsafe { output.store(isa, window.pixel, channel + vector * I::LANES, len, folded) };
        }
    }
}
