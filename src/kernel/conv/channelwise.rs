//! Windows that keep channels apart: depthwise convolution and pooling.
//!
//! Each output folds the taps that fall inside the image, so padding is never read or built.

use super::output::Output;
use super::{Images, Slide};
use crate::kernel::simd::{Isa, MAX_LANES, Vector, dispatch};
use crate::kernel::{Cpu, Epilogue, math};

/// Windows folded at once. They share their weights, and hide the latency of each other's folds.
const PIXELS: usize = 4;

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
    assert_eq!(
        out.len(),
        input.batch * slides[0].outputs * slides[1].outputs * input.channels
    );
    if out.is_empty() {
        return;
    }
    Output::fill(
        cpu,
        out,
        input.channels,
        Epilogue::default(),
        |output| match pooling {
            Pooling::Max => slide(cpu, Max, input, slides, output),
            Pooling::Sum => slide(cpu, Sum, input, slides, output),
        },
    );
}

/// Convolves each channel with its own filter. `weights` has a row of channels for each tap.
pub(super) fn convolve(
    cpu: &Cpu,
    input: Images,
    weights: &[f32],
    slides: [Slide; 2],
    output: Output,
) {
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
    unsafe fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        at: usize,
    ) -> I::Vector;
}

#[derive(Clone, Copy)]
struct Max;

impl Fold for Max {
    const START: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    unsafe fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        _: usize,
    ) -> I::Vector {
        math::max(isa, so_far, values)
    }
}

#[derive(Clone, Copy)]
struct Sum;

impl Fold for Sum {
    const START: f32 = 0.0;

    #[inline(always)]
    unsafe fn fold<I: Isa>(
        self,
        _: I,
        so_far: I::Vector,
        values: I::Vector,
        _: usize,
    ) -> I::Vector {
        so_far + values
    }
}

/// A row of channels for each tap, and a spare vector.
#[derive(Clone, Copy)]
struct Weighted<'a>(&'a [f32]);

impl Fold for Weighted<'_> {
    const START: f32 = 0.0;

    #[inline(always)]
    unsafe fn fold<I: Isa>(
        self,
        isa: I,
        so_far: I::Vector,
        values: I::Vector,
        at: usize,
    ) -> I::Vector {
        // SAFETY: the caller's promise, and the spare vector.
        values.mul_add(unsafe { isa.read(self.0.as_ptr().add(at)) }, so_far)
    }
}

fn slide<F: Fold>(cpu: &Cpu, fold: F, input: Images, slides: [Slide; 2], output: Output) {
    let [rows, columns] = slides;
    let pixels = input.batch * rows.outputs * columns.outputs;
    let grain = cpu.grain(
        pixels,
        input
            .channels
            .saturating_mul(rows.taps.saturating_mul(columns.taps))
            / 4,
    );
    input.with_dense(cpu, |input| {
        let sliding = Sliding {
            fold,
            input,
            slides,
            output,
        };
        cpu.run(pixels.div_ceil(grain), &|task| {
            let mut start = task * grain;
            let end = pixels.min((task + 1) * grain);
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

/// The part that lies inside the image of a window, or of a few side by side that have the same taps.
struct Window<'a> {
    pixel: usize,
    /// From the first channel of the first tap to the last channel of the last.
    values: &'a [f32],
    first_tap: usize,
    rows: usize,
    columns: usize,
}

impl<F: Fold> Sliding<'_, F> {
    /// Computes `count` pixels of one row, from `start`. No two calls may overlap.
    #[inline(always)]
    fn run<I: Isa>(self, isa: I, start: usize, count: usize) {
        let Self {
            input,
            slides: [rows, columns],
            ..
        } = self;
        let row = start / columns.outputs;
        let first = start % columns.outputs;
        let image = row / rows.outputs;
        let y = row % rows.outputs;
        let down = rows.taps_inside(y, input.height);
        let mut x = first;
        while x < first + count {
            let across = columns.taps_inside(x, input.width);
            let alike = x + PIXELS <= first + count
                && columns.taps_inside(x + PIXELS - 1, input.width) == across;
            let pixels = if alike { PIXELS } else { 1 };
            let mut window = Window {
                pixel: start + x - first,
                values: &[],
                first_tap: down.start * columns.taps + across.start,
                rows: 0,
                columns: across.len(),
            };
            if !down.is_empty() && !across.is_empty() {
                let left = columns.position(x, across.start);
                let right = columns.position(x + pixels - 1, across.end - 1);
                let first = input.offset(image, rows.position(y, down.start), left);
                let last = input.offset(image, rows.position(y, down.end - 1), right);
                window.values = &input.values[first..last + input.channels];
                window.rows = down.len();
            }
            match alike {
                true if const { I::REGISTERS >= 32 } => self.channels::<I, PIXELS, 4>(isa, &window),
                true => self.channels::<I, PIXELS, 2>(isa, &window),
                false => self.channels::<I, 1, 4>(isa, &window),
            }
            x += pixels;
        }
    }

    /// Folds every channel of `ACROSS` windows, `COUNT` vectors at a time while they last.
    #[inline(always)]
    fn channels<I: Isa, const ACROSS: usize, const COUNT: usize>(&self, isa: I, window: &Window) {
        let mut channel = 0;
        while channel + COUNT * I::LANES <= self.input.channels {
            self.vectors::<I, ACROSS, COUNT, true>(isa, window, channel);
            channel += COUNT * I::LANES;
        }
        while channel + I::LANES <= self.input.channels {
            self.vectors::<I, ACROSS, 1, true>(isa, window, channel);
            channel += I::LANES;
        }
        if channel < self.input.channels {
            self.vectors::<I, ACROSS, 1, false>(isa, window, channel);
        }
    }

    /// Folds `COUNT` vectors of `ACROSS` windows from `channel`. They are `WHOLE` unless the channels end.
    #[inline(always)]
    fn vectors<I: Isa, const ACROSS: usize, const COUNT: usize, const WHOLE: bool>(
        &self,
        isa: I,
        window: &Window,
        channel: usize,
    ) {
        let Self {
            fold,
            input,
            slides: [rows, columns],
            output,
        } = self;
        let len = if WHOLE {
            I::LANES
        } else {
            input.channels - channel
        };
        let mut folded = [[isa.splat(F::START); COUNT]; ACROSS];
        for row in 0..window.rows {
            for column in 0..window.columns {
                let weights =
                    (window.first_tap + row * columns.taps + column) * input.channels + channel;
                for (pixel, folded) in folded.iter_mut().enumerate() {
                    let at = input.offset(
                        0,
                        row * rows.dilation,
                        column * columns.dilation + pixel * columns.stride,
                    );
                    for (vector, folded) in folded.iter_mut().enumerate() {
                        // SAFETY: the window was sliced to the end of its last tap, `len` values lie
                        // within a pixel, and the tap is one of the filter's.
                        unsafe {
                            let from = window.values.as_ptr().add(at + channel + vector * I::LANES);
                            let values =
                                isa.load_padded(std::slice::from_raw_parts(from, len), 0.0);
                            *folded = fold.fold(isa, *folded, values, weights + vector * I::LANES);
                        }
                    }
                }
            }
        }
        for vector in 0..COUNT {
            let first = channel + vector * I::LANES;
            let mut sums = [isa.splat(0.0); ACROSS];
            for (sum, folded) in sums.iter_mut().zip(&folded) {
                *sum = folded[vector];
            }
            // SAFETY: this call of `run` alone has the pixels.
            unsafe { output.store(isa, (window.pixel, 1), first..first + len, &sums) };
        }
    }
}
